"""The one stopwatch, for Tessera and for every peer."""

import math
import re
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measure.workloads import Inputs, Run


@dataclass
class Timing:
    setting: str
    seconds: float  # For all the timed inputs, in the fastest pass.
    own_cpu_seconds: float  # What this process used in that pass.
    answers: Sequence[Any]
    lone_seconds: float | None = None
    peak_bytes: int = 0


def fastest_pass(
    setting: str, run: Run, inputs: Inputs, seconds: float, between: Callable[[], None] | None
) -> Timing:
    """Goes through the timed inputs, again and again until that has taken `seconds`."""
    best = Timing(setting, math.inf, 0, [])
    while True:
        start, cpu_start = time.perf_counter(), time.process_time()
        answers = run(inputs.timed)
        took, cpu = time.perf_counter() - start, time.process_time() - cpu_start
        if took < best.seconds:
            best = Timing(setting, took, cpu, answers)
        seconds -= took
        if seconds <= 0:
            return best
        if between:
            between()


def lone_latency(run: Run, inputs: Inputs) -> float | None:
    """The median time of an input that has the machine to itself."""
    times = []
    for item in inputs.lone:
        start = time.perf_counter()
        run([item])
        times.append(time.perf_counter() - start)
    return statistics.median(times) if times else None


def peak_memory(pid: int) -> int:
    """The most bytes that a live process has had resident, mapped files included."""
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0])
