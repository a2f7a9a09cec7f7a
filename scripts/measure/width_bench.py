"""Times calls and commands against one running server, for scripts/width."""

import ctypes
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from measure.command_line import Table
from measure.load_generator import keep_in_flight
from measure.report import figure
from measure.server import Client, Tessera
from measure.timing import peak_memory

SECONDS_PER_ROW = 0.3  # A row is repeated until it has taken this long.


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float | None = None
    peak_bytes: int | None = None
    added_bytes: int | None = None  # The peak, less what the server held before.


class WidthTable:
    """A row with the same case as the one above it also shows its growth from there."""

    def __init__(self) -> None:
        columns = {"Model": 11, "Case": 41, "Size": 16, "ms": 6, "Server CPU ms": 0, "Peak MB": 0}
        self.table = Table(columns | {"Added MB": 0, "Size grew": 0, "Time grew": 0})
        self.above: tuple[str, str, float, Cost] | None = None

    def add(self, model: str, case: str, size: float, unit: str, cost: Cost) -> None:
        cells = [model, case, f"{size:,g} {unit}" if unit else "", figure(1e3 * cost.seconds)]
        cells.append(figure(cost.cpu_seconds and 1e3 * cost.cpu_seconds))
        cells += [
            "" if n is None else f"{n / 1e6:.0f}" for n in (cost.peak_bytes, cost.added_bytes)
        ]
        growth = ["", ""]
        if self.above and self.above[:2] == (model, case):
            ratios = size / self.above[2], cost.seconds / self.above[3].seconds
            growth = [f"{ratio:.1f}x" for ratio in ratios]
        self.table.add(cells + growth)
        self.above = model, case, size, cost


def cpu_seconds(pid: int) -> float:
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) != 0:
        raise ProcessLookupError(pid)
    return time.clock_gettime(clock.value)


@dataclass(frozen=True)
class Bench:
    tessera: Tessera
    client: Client
    model: str
    source: str
    table: WidthTable
    cases: re.Pattern[str]

    def time(
        self, case: str, size: float, unit: str, prepare: Callable[[], Callable[[], Any]]
    ) -> None:
        """Reports the median run. `prepare` is not timed, and gives what is."""
        if not self.cases.search(case):
            return
        pid = self.client.server_pid
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.
        held = peak_memory(pid)
        walls: list[float] = []
        cpus: list[float] = []
        until = time.perf_counter() + SECONDS_PER_ROW
        while time.perf_counter() < until:
            run = prepare()
            cpu, start = cpu_seconds(pid), time.perf_counter()
            run()
            walls.append(time.perf_counter() - start)
            cpus.append(cpu_seconds(pid) - cpu)
        peak = peak_memory(pid)
        cost = Cost(statistics.median_low(walls), statistics.median_low(cpus), peak, peak - held)
        self.table.add(self.model, case, size, unit, cost)

    def calls(
        self,
        case: str,
        size: float,
        unit: str,
        method: str,
        requests: Callable[[], Sequence[dict[str, Any]]],
    ) -> None:
        """Has all of `requests` in flight at once. They are made anew for each run."""
        path = f"/tessera.v1.Inference/{method}"
        message = getattr(self.client.messages, f"{method.removesuffix('Stream')}Request")
        unary, stream = (
            self.client.channel.unary_unary(path),
            self.client.channel.unary_stream(path),
        )

        def prepare() -> Callable[[], Any]:
            wire = [message(**fields).SerializeToString() for fields in requests()]
            if method.endswith("Stream"):
                return lambda: [list(parts) for parts in [stream(request) for request in wire]]
            return lambda: keep_in_flight(unary, len(wire), wire)

        self.time(case, size, unit, prepare)

    def call(self, case: str, size: float, unit: str, method: str, **fields: object) -> None:
        self.calls(case, size, unit, method, lambda: [fields])

    def call_after_pause(self, case: str, method: str, **fields: object) -> None:
        def requests() -> list[dict[str, Any]]:
            time.sleep(1.02)
            return [fields]

        self.calls(case, 1, "", method, requests)

    def refusal(self, case: str, method: str, request: bytes) -> None:
        call = self.client.channel.unary_unary(f"/tessera.v1.Inference/{method}")

        def run() -> None:
            try:
                call(request)
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.INVALID_ARGUMENT:
                    raise
            else:
                raise ValueError(f"{self.model} accepted the request of {case!r}")

        self.time(case, round(len(request) / 1e6), "MB", lambda: run)

    def command(
        self, case: str, size: int, unit: str, words: Sequence[str], text: str = ""
    ) -> None:
        """Runs a task command, and with it the C++ client, against the server."""
        line = [str(self.tessera.binary), *words, "--server", self.client.address]
        self.time(case, size, unit, lambda: lambda: run_quietly(line, text))

    def command_in_process(self, case: str, words: Sequence[str]) -> None:
        if self.cases.search(case):
            start = time.perf_counter()
            run_quietly(self.tessera.command(*words, "--model", self.source), "")
            self.table.add(self.model, case, 1, "", Cost(time.perf_counter() - start))


def run_quietly(line: Sequence[str], text: str) -> None:
    done = subprocess.run(line, input=text, text=True, capture_output=True, check=False)
    if done.returncode != 0:
        raise ChildProcessError(done.stderr)
