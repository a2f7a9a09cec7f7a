"""Measures the time and memory of a first answer, from exec to exit, beside a transformers script;
an idle server's CPU time; and the size of what `tessera quantize` writes."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from measure import checkpoints
from measure.command_line import Table, make_parser, positive, tessera_of
from measure.server import Tessera
from measure.systems import make_once
from measure.workloads import RANDOM_SEGFORMER

SENTENCE = "The old bridge was closed for a week after the storm."
IDLE_SECONDS = 10
ROWS = {
    "t5": ("translate", checkpoints.T5),
    "smollm2": ("generate", checkpoints.SMOLLM2),
    "gpt2": ("generate", checkpoints.GPT2),
    "distilbert": ("classify_text", checkpoints.DISTILBERT),
    "vit": ("classify_image", checkpoints.VIT),
    "resnet": ("classify_image", checkpoints.RESNET),
    "detr": ("detect", checkpoints.DETR),
    "segformer": ("segment", str(RANDOM_SEGFORMER)),
}
COMMANDS = {
    "translate": "translate --from en --to de --beam-size 4 --max-tokens 16",
    "generate": "generate --temperature 0 --max-tokens 16",
    "classify_text": "classify --text",
    "classify_image": "classify",
    "detect": "detect",
    "segment": "segment",
}


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # The peak resident set, mapped files included.


def cost_of(command: Sequence[str], runs: int) -> Cost:
    """The medians. A child's peak counts its parent's, so GNU time stands between them."""
    seconds, megabytes = [], []
    for _ in range(runs):
        start = time.perf_counter()
        result = subprocess.run(["time", "-f", "%M", *command], capture_output=True, text=True)
        seconds.append(time.perf_counter() - start)
        if result.returncode != 0:
            raise ChildProcessError(result.stderr)
        megabytes.append(int(result.stderr.split()[-1]) * 1024 / 1e6)
    return Cost(statistics.median(seconds), statistics.median(megabytes))


def first_answers(tessera: Tessera, name: str, photo: Path, runs: int) -> list[str]:
    task, source = ROWS[name]
    given = SENTENCE if task in ("translate", "generate", "classify_text") else str(photo)
    ours = tessera.command(*COMMANDS[task].split(), given, "--model", source)
    cold, warm = cost_of(ours, 1), cost_of(ours, runs)
    script = ["env", "HF_HUB_OFFLINE=1", f"OMP_NUM_THREADS={tessera.threads}", sys.executable]
    script += ["-m", "measure.transformers_script", task, source, given]
    cost_of(script, 1)  # Its files are in the page cache too.
    theirs = cost_of(script, runs)
    return [
        *(f"{cost.seconds:.3f} s, {cost.megabytes:.0f} MB" for cost in (cold, warm, theirs)),
        f"{theirs.seconds / warm.seconds:.1f}x",
        f"{warm.megabytes / theirs.megabytes:.0%}",
    ]


def quantized_size(tessera: Tessera, source: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        report = subprocess.check_output([tessera.binary, "quantize", source, folder], text=True)
    return ", ".join(re.findall(r"[\d.]+(?: MB|%)", report)[:2])


def idle_milliseconds(tessera: Tessera) -> float:
    """CPU time of all threads, per second."""
    with tessera.serve(checkpoints.SMOLLM2, "int8") as client:

        def nanoseconds() -> int:
            threads = Path(f"/proc/{client.server_pid}/task").glob("*/schedstat")
            return sum(int(thread.read_text().split()[0]) for thread in threads)

        client.call("Generate", prompt=SENTENCE, max_tokens=4)
        time.sleep(1)
        before = nanoseconds()
        time.sleep(IDLE_SECONDS)
        return (nanoseconds() - before) / 1e6 / IDLE_SECONDS


def main() -> None:
    parser = make_parser("footprint", __doc__, list(ROWS))
    parser.add_argument("--runs", type=positive, default=3, help="of each command (3)")
    options = parser.parse_args()
    tessera = tessera_of(options)
    photo = min((options.data / "coco/images").glob("*.jpg"))
    widths = {"Model": 10, "Cold": 16, "Warm": 16, "transformers": 17, "Sooner": 0, "Memory": 0}
    table = Table(widths | {"Quantized": 16})
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TESSERA_WEIGHT_CACHE"] = cache
        for name in options.only:
            if name == "segformer":
                make_once(RANDOM_SEGFORMER, None, "peers.pytorch.save_random_segformer")
            costs = first_answers(tessera, name, photo, options.runs)
            table.add([name, *costs, quantized_size(tessera, ROWS[name][1])])
        print(f"\nAn idle server uses {idle_milliseconds(tessera):.3f} ms of CPU time per second.")


if __name__ == "__main__":
    main()
