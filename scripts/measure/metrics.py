"""How far two sets of answers differ."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

SMALLEST_FLOAT32 = 2.0**-149


class Detection(NamedTuple):
    label: int
    score: float
    x_min: float
    y_min: float
    x_max: float
    y_max: float

    @classmethod
    def from_message(cls, found: Any) -> "Detection":
        box = found.box
        return cls(found.label_id, found.score, box.x_min, box.y_min, box.x_max, box.y_max)

    @property
    def area(self) -> float:
        return (self.x_max - self.x_min) * (self.y_max - self.y_min)


def agreement(a: Sequence[object], b: Sequence[object]) -> float:
    return sum(x == y for x, y in zip(a, b, strict=True)) / len(a)


def common_start(a: Sequence[object], b: Sequence[object]) -> float:
    """The share of two equally long sequences that comes before their first difference."""
    differences = [index for index, (x, y) in enumerate(zip(a, b, strict=True)) if x != y]
    return min(differences, default=len(a)) / len(a)


def kl_divergence(p: Mapping[int, float], q: Mapping[int, float]) -> float:
    """KL(p || q) in nats. Both hold every label's probability."""
    return sum(
        x * math.log(x / max(q[label], SMALLEST_FLOAT32)) for label, x in p.items() if x != 0
    )


def intersection_over_union(a: Detection, b: Detection) -> float:
    width = min(a.x_max, b.x_max) - max(a.x_min, b.x_min)
    height = min(a.y_max, b.y_max) - max(a.y_min, b.y_min)
    if width <= 0 or height <= 0:
        return 0
    return width * height / (a.area + b.area - width * height)


def count_matches(wanted: Sequence[Detection], found: Sequence[Detection], min_iou: float) -> int:
    """Pairs boxes of one class, closest first, using each box once."""
    overlaps = [
        (intersection_over_union(a, b), i, j)
        for i, a in enumerate(wanted)
        for j, b in enumerate(found)
        if a.label == b.label
    ]
    pairs: dict[int, int] = {}
    for overlap, i, j in sorted(overlaps, reverse=True):
        if overlap >= min_iou and i not in pairs and j not in pairs.values():
            pairs[i] = j
    return len(pairs)


def sure_boxes_matched(
    exact: Sequence[Sequence[Detection]], rounded: Sequence[Sequence[Detection]]
) -> tuple[int, int]:
    """Of the boxes in `exact` that score over 0.9: how many match at IoU 0.8, and how many."""
    sure = [[box for box in boxes if box.score > 0.9] for boxes in exact]
    matched = sum(count_matches(a, b, 0.8) for a, b in zip(sure, rounded, strict=True))
    return matched, sum(map(len, sure))
