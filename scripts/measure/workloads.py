"""What scripts/benchmark times."""

import itertools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from measure import checkpoints
from measure.samples import Samples

Task = Literal["translate", "generate", "classify_text", "classify_image", "detect", "segment"]

BEAM_SIZE = 4
LOWEST_SCORE = 0.5  # Of the detections that are kept.

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tessera-benchmark"
RANDOM_SEGFORMER = CACHE / "segformer-b0-random"

# From raw texts or image files to answers: a translation, new token ids, the best label, a list
# of Detections, or a label byte for every pixel.
Run = Callable[[Sequence[Any]], Sequence[Any]]


class Prompt(NamedTuple):
    text: str
    new_tokens: int  # Greedy, and end tokens do not stop it, so that every system writes as many.


@dataclass(frozen=True)
class Inputs:
    """No item is in two of these."""

    warm_up: Sequence[Any]
    lone: Sequence[Any]
    timed: Sequence[Any]
    spare: Sequence[Any]  # For calibration.


@dataclass(frozen=True)
class Workload:
    task: Task
    model: str
    source: str
    items: Callable[[Samples], Sequence[Any]]
    unit: str
    in_flight: int  # Inputs that a system may work on at once.
    warm_up: int
    lone: int
    timed: int

    def inputs(self, samples: Samples, limit: int | None = None) -> Inputs:
        items = iter(self.items(samples))
        counts = [self.warm_up, self.lone, self.timed]
        warm_up, lone, timed = (list(itertools.islice(items, count)) for count in counts)
        if len(timed) < self.timed:
            raise ValueError(f"{samples.folder} has under {sum(counts)} inputs for {self.model}")
        return Inputs(warm_up, lone[:limit], timed[:limit], list(items))

    def units(self, inputs: Sequence[Any]) -> int:
        return sum(item.new_tokens for item in inputs) if self.task == "generate" else len(inputs)


def sentences(samples: Samples) -> list[str]:
    """Lines of one sentence, since Tessera would split the others and its peers would not."""
    lines = dict.fromkeys(samples.news("en"))
    return [line for line in lines if not re.search(r"[.?!]\W* ", line)]


def prompts(samples: Samples, shapes: Sequence[tuple[int, int]]) -> list[Prompt]:
    """News that breaks off in mid-sentence. A shape is a number of sentences and of new tokens."""
    lines = (line for line in sentences(samples) if len(line.split()) > 10)
    made = []
    for count, new_tokens in itertools.cycle(shapes):
        words = " ".join(itertools.islice(lines, count)).split()
        if not words:
            break
        made.append(Prompt(" ".join(words[:-3]), new_tokens))
    return made


def short_prompts(samples: Samples) -> list[Prompt]:
    return prompts(samples, [(1, 64)])


def mixed_prompts(samples: Samples) -> list[Prompt]:
    return prompts(samples, [(1 + index % 5, 16 + index * 24 % 56) for index in range(35)])


def imagenet(samples: Samples) -> list[bytes]:
    return samples.photos("imagenet")


def coco(samples: Samples) -> list[bytes]:
    return samples.photos("coco")


# fmt: off
WORKLOADS = {
    "t5": Workload(
        "translate", "t5", checkpoints.T5, sentences, "sentences",
        in_flight=32, warm_up=4, lone=5, timed=64),
    "smollm2-1": Workload(
        "generate", "smollm2", checkpoints.SMOLLM2, short_prompts, "tokens",
        in_flight=1, warm_up=1, lone=0, timed=3),
    "smollm2-16": Workload(
        "generate", "smollm2", checkpoints.SMOLLM2, mixed_prompts, "tokens",
        in_flight=16, warm_up=2, lone=0, timed=32),
    "distilbert": Workload(
        "classify_text", "distilbert", checkpoints.DISTILBERT, Samples.reviews, "texts",
        in_flight=64, warm_up=32, lone=31, timed=300),
    "vit": Workload(
        "classify_image", "vit", checkpoints.VIT, imagenet, "images",
        in_flight=8, warm_up=4, lone=5, timed=24),
    "resnet": Workload(
        "classify_image", "resnet", checkpoints.RESNET, imagenet, "images",
        in_flight=8, warm_up=8, lone=9, timed=64),
    "detr": Workload(
        "detect", "detr", checkpoints.DETR, coco, "images",
        in_flight=4, warm_up=2, lone=1, timed=4),
    "segformer": Workload(
        "segment", "segformer", str(RANDOM_SEGFORMER), coco, "images",
        in_flight=4, warm_up=2, lone=3, timed=8),
}
# fmt: on
