"""What scripts/benchmark times, and what it needs of an engine."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from measure import checkpoints
from measure.samples import ROOT, Samples

Task = Literal["translate", "generate", "classify_text", "classify_image", "detect", "segment"]

BEAM_SIZE = 4
NEW_TOKENS = 48  # Greedy, and end tokens do not stop it, so that every engine writes as many.
DETECTION_THRESHOLD = 0.9
RANDOM_SEGFORMER = ROOT / "build" / "benchmark" / "segformer-b0-random"

# From raw texts or image files to answers that engines can be compared by: the translation, the
# first new token, the best label, the set of labels detected, or the largest segment's label.
Run = Callable[[Sequence[Any]], Sequence[object]]


@dataclass(frozen=True)
class Workload:
    task: Task
    source: str
    inputs: Callable[[Samples], Sequence[Any]]
    count: int  # Enough for a few seconds of PyTorch on two cores.
    in_flight: int  # Inputs that an engine may work on at once.
    unit: str
    units_per_input: int = 1


class Engine(Protocol):
    name: str

    def load(self, workload: Workload) -> AbstractContextManager[dict[str, Run]]:
        """Gives a Run for each setting worth trying, by name; the fastest is reported."""


def english(samples: Samples) -> list[str]:
    return samples.news("en")


def imagenet(samples: Samples) -> list[bytes]:
    return samples.photos("imagenet")


def coco(samples: Samples) -> list[bytes]:
    return samples.photos("coco")


WORKLOADS = {
    "t5": Workload("translate", checkpoints.T5, english, 32, 32, "sentences"),
    "smollm2-1": Workload("generate", checkpoints.SMOLLM2, english, 3, 1, "tokens", NEW_TOKENS),
    "smollm2-16": Workload("generate", checkpoints.SMOLLM2, english, 16, 16, "tokens", NEW_TOKENS),
    "distilbert": Workload(
        "classify_text", checkpoints.DISTILBERT, Samples.reviews, 256, 64, "texts"
    ),
    "vit": Workload("classify_image", checkpoints.VIT, imagenet, 16, 8, "images"),
    "resnet": Workload("classify_image", checkpoints.RESNET, imagenet, 48, 8, "images"),
    "detr": Workload("detect", checkpoints.DETR, coco, 4, 4, "images"),
    "segformer": Workload("segment", str(RANDOM_SEGFORMER), coco, 8, 4, "images"),
}
