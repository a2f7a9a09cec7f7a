"""Times one peer, in one layout, in this process."""

import importlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measure.timing import Timing, fastest_pass, lone_latency, peak_memory
from measure.workloads import Inputs, Prompt, Run, Workload


@dataclass(frozen=True)
class Layout:
    streams: int
    threads: int  # Of each stream.
    batch: int  # Inputs that a stream works on at once.
    continuous: bool = False  # The stream is handed all its inputs, and refills its own batch.

    def __str__(self) -> str:
        batch = "continuous batch" if self.continuous else "batch"
        return f"{self.streams} x {self.threads} threads, {batch} {self.batch}"


@dataclass(frozen=True)
class Job:
    workload: Workload
    folder: Path  # The exported model.
    layout: Layout


def length_of(item: Any, layout: Layout) -> int:
    if not isinstance(item, Prompt):
        return len(item)
    return item.new_tokens if layout.continuous else len(item.text)


def sorted_batches(inputs: Sequence[Any], layout: Layout) -> list[list[int]]:
    """Indices of like lengths, for the least padding; longest first, so streams end together."""
    order = sorted(range(len(inputs)), key=lambda i: length_of(inputs[i], layout), reverse=True)
    if layout.continuous:
        return [order[start :: layout.streams] for start in range(min(layout.streams, len(order)))]
    return [order[start : start + layout.batch] for start in range(0, len(order), layout.batch)]


def across_streams(streams: Sequence[Run], layout: Layout) -> Run:
    pool = ThreadPoolExecutor(len(streams))

    def run(inputs: Sequence[Any]) -> list[Any]:
        answers: dict[int, Any] = {}
        batches: Iterator[list[int]] = iter(sorted_batches(inputs, layout))

        def drain(stream: Run) -> None:
            for batch in batches:
                answers.update(zip(batch, stream([inputs[i] for i in batch]), strict=True))

        if len(streams) == 1:
            drain(streams[0])
        else:
            list(pool.map(drain, streams))
        return [answers[index] for index in range(len(inputs))]

    return run


def time_peer(module: str, job: Job, inputs: Inputs, seconds: float) -> Timing:
    peer = importlib.import_module(f"measure.peers.{module}")
    run = across_streams(peer.load(job), job.layout)
    run(inputs.warm_up)
    if getattr(peer, "COMPILES_EACH_SHAPE", False):  # A long-running one would have done so.
        run(inputs.timed)
        lone_latency(run, inputs)
    timing = fastest_pass(str(job.layout), run, inputs, seconds, None)
    if job.layout.streams == 1:
        timing.lone_seconds = lone_latency(run, inputs)
    timing.peak_bytes = peak_memory(os.getpid())
    return timing
