"""Times Tessera through gRPC beside its peers in process, from raw text or image bytes to answers.

Systems take turns on the same inputs and cores. Each goes through the inputs until --seconds have
passed, and its fastest pass counts; a peer does so in each of its layouts. Loading and warming up
are not timed. Agreement is with PyTorch float32: identical translations, the first 8 new tokens up
to a difference, best labels, boxes over 0.9 matched at IoU 0.8, and pixels. SegFormer has random
weights: its speed is real and its masks mean nothing. Exits 1 if a system is missing.
"""

import argparse
import dataclasses
import hashlib
import json
import os
import pickle
import statistics
import sys
from collections.abc import Sequence
from typing import Any

import grpc

from measure import metrics
from measure.command_line import add_choices, make_parser, tessera_of
from measure.limits import Hardware, cost_of
from measure.load_generator import time_tessera
from measure.report import TESSERA, Details, Result, Row, print_summary
from measure.samples import Samples
from measure.systems import PEERS, best_timing, make_once
from measure.timing import Timing
from measure.workloads import CACHE, RANDOM_SEGFORMER, WORKLOADS, Task

COMPARED_TOKENS = 8  # Greedy texts part for good at their first near tie.


def agreement(task: Task, exact: Sequence[Any], answers: Sequence[Any]) -> float | None:
    pairs = zip(exact, answers, strict=True)
    match task:
        case "generate":
            starts = ((a[:COMPARED_TOKENS], b[:COMPARED_TOKENS]) for a, b in pairs)
            return statistics.fmean(metrics.common_start(a, b) for a, b in starts)
        case "detect":
            matched, total = metrics.sure_boxes_matched(exact, answers)
            return matched / total if total else None
        case "segment":
            return statistics.fmean(metrics.agreement(a, b) for a, b in pairs)
    return metrics.agreement(exact, answers)


class RowRun:
    """Measures the systems of one row."""

    def __init__(self, name: str, options: argparse.Namespace, hardware: Hardware) -> None:
        self.options, self.hardware = options, hardware
        self.workload = WORKLOADS[name]
        self.inputs = self.workload.inputs(Samples(options.data), options.limit)
        self.units = self.workload.units(self.inputs.timed)
        self.row = Row(name, self.workload.unit, len(self.inputs.timed))
        # PyTorch's answers are kept, so that a run without it still shows agreement.
        key = hashlib.sha256(repr(self.inputs.timed).encode()).hexdigest()[:16]
        self.exact_file = CACHE / f"answers-{name}-{key}.pickle"

    def time_tessera(self) -> Timing:
        timing, responses = time_tessera(
            tessera_of(self.options), self.workload, self.inputs, self.options.seconds
        )
        costs = [cost_of(self.workload, response) for response in responses]
        self.row.limit = self.units / self.hardware.least_seconds(costs, self.workload.in_flight)
        self.row.client_share = timing.own_cpu_seconds / timing.seconds / self.options.threads
        return timing

    def time_peer(self, system: str) -> Timing:
        budget = self.options.threads, self.options.seconds
        timing = best_timing(PEERS[system], self.row.name, self.workload, self.inputs, *budget)
        if system == "pytorch":
            CACHE.mkdir(parents=True, exist_ok=True)
            self.exact_file.write_bytes(pickle.dumps(timing.answers))
        return timing

    def result_of(self, timing: Timing) -> Result:
        same, lone = None, timing.lone_seconds
        if self.exact_file.exists():
            exact = pickle.loads(self.exact_file.read_bytes())
            same = agreement(self.workload.task, exact, timing.answers)
        if self.workload.in_flight == 1:
            lone = timing.seconds / self.row.inputs
        rate = self.units / timing.seconds
        return Result(timing.setting, rate, lone and 1000 * lone, same, timing.peak_bytes / 1e6)

    def measure(self, system: str) -> None:
        title = PEERS[system].title if system in PEERS else TESSERA
        try:
            timing = self.time_peer(system) if system in PEERS else self.time_tessera()
            if self.workload.task == "generate":
                asked = [prompt.new_tokens for prompt in self.inputs.timed]
                if list(map(len, timing.answers)) != asked:
                    raise ChildProcessError("it did not write as many tokens as were asked for")
            self.row.results[title] = self.result_of(timing)
        except (ChildProcessError, grpc.RpcError) as error:
            self.row.missing[title] = " ".join(str(error).split())


def main() -> int:
    parser = make_parser("benchmark", __doc__, list(WORKLOADS))
    # PyTorch is first, because the others' answers are compared with its own.
    add_choices(parser, "--systems", "SYSTEM", list(dict.fromkeys(["pytorch", "tessera", *PEERS])))
    parser.add_argument("--seconds", type=float, default=2, help="to time each layout for (2)")
    parser.add_argument("--json", type=argparse.FileType("w"), help="also write the results here")
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    if options.threads > len(cores):
        parser.error(f"--threads is {options.threads}, and there are {len(cores)} cores")
    os.sched_setaffinity(0, cores[: options.threads])  # Every system inherits these.
    if "segformer" in options.only:
        make_once(RANDOM_SEGFORMER, None, "peers.pytorch.save_random_segformer")

    hardware = Hardware.measure(options.threads)
    print(
        f"{options.threads} cores: {hardware.operations_per_second / 1e9:.0f} int8 GOP/s with "
        f"{hardware.instructions}, and {hardware.bytes_per_second / 1e9:.0f} GB/s from memory.\n"
    )
    details, rows = Details(), []
    for name in options.only:
        run = RowRun(name, options, hardware)
        for system in options.systems:
            if system not in PEERS or name in PEERS[system].plans:
                run.measure(system)
        details.add(run.row)
        rows.append(run.row)
    print()
    print_summary(rows)
    if options.json:
        results = {"hardware": hardware, "cores": options.threads, "rows": rows}
        json.dump(results, options.json, indent=1, default=dataclasses.asdict)
    return 1 if any(row.missing for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
