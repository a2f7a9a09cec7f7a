"""Times Tessera beside its peers, on the same inputs, from raw text or image bytes to answers.

Engines take turns, so each has the whole machine. Loading and one warm-up input are not timed.
SegFormer has random weights: its speed is real and its masks mean nothing.
"""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from measure import metrics
from measure.command_line import Table, make_parser, positive, tessera_of
from measure.pytorch_engine import PyTorchEngine, save_random_segformer
from measure.samples import Samples
from measure.tessera_engine import TesseraEngine
from measure.workloads import RANDOM_SEGFORMER, WORKLOADS, Engine, Workload


@dataclass(frozen=True)
class Timing:
    setting: str
    seconds: float
    answers: Sequence[object]


def best_timing(
    engine: Engine, workload: Workload, warm_up: object, inputs: Sequence[Any], repeats: int
) -> Timing:
    timings = []
    with engine.load(workload) as runs:
        for setting, run in runs.items():
            run([warm_up])
            seconds = []
            for _ in range(repeats):
                start = time.perf_counter()
                answers = run(inputs)
                seconds.append(time.perf_counter() - start)
            timings.append(Timing(setting, statistics.median(seconds), answers))
    return min(timings, key=lambda timing: timing.seconds)


def main() -> None:
    parser = make_parser("benchmark", __doc__, list(WORKLOADS))
    parser.add_argument("--repeats", type=positive, default=1, help="report the median of these")
    options = parser.parse_args()
    if "segformer" in options.only:
        save_random_segformer(RANDOM_SEGFORMER)
    engines: list[Engine] = [TesseraEngine(tessera_of(options)), PyTorchEngine(options.threads)]

    columns = {"Workload": 10, "Inputs": 0, "Engine": 15, "Setting": 13, "Rate": 19}
    table = Table(columns | {"Tessera's speed-up": 0, "Same answers": 0})
    for name in options.only:
        workload = WORKLOADS[name]
        count = min(workload.count, options.limit or workload.count)
        warm_up, *inputs = workload.inputs(Samples(options.data, count + 1))
        ours = None
        for engine in engines:
            timing = best_timing(engine, workload, warm_up, inputs, options.repeats)
            rate = len(inputs) * workload.units_per_input / timing.seconds
            cells = [
                name,
                len(inputs),
                engine.name,
                timing.setting,
                f"{rate:.2f} {workload.unit}/s",
            ]
            if ours is None:
                ours = timing
                table.add([*cells, "", ""])
            else:
                same = metrics.agreement(ours.answers, timing.answers)
                table.add([*cells, f"{timing.seconds / ours.seconds:.2f}x", f"{same:.0%}"])


if __name__ == "__main__":
    main()
