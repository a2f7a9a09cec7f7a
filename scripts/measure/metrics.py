"""How far two sets of answers differ."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

SMALLEST_FLOAT32 = 2.0**-149


class Detection(NamedTuple):
    label: int
    score: float
    x_min: float
    y_min: float
    x_max: float
    y_max: float

    @property
    def area(self) -> float:
        return (self.x_max - self.x_min) * (self.y_max - self.y_min)


def agreement(a: Sequence[object], b: Sequence[object]) -> float:
    return sum(x == y for x, y in zip(a, b, strict=True)) / len(a)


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
