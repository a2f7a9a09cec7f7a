"""The least time in which this machine could run the textbook models.

Only matrix products and convolutions count, attention's among them, and all at the int8 rate.
Weights take a byte each, and are read once for all the inputs in flight.
"""

import json
import math
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from measure.samples import ROOT
from measure.workloads import BEAM_SIZE, Workload


class Cost(NamedTuple):
    """Of one input."""

    multiply_adds: float
    weight_bytes: float


@dataclass(frozen=True)
class Hardware:
    instructions: str
    operations_per_second: float
    bytes_per_second: float

    @classmethod
    def measure(cls, threads: int) -> "Hardware":
        program = ROOT / "build" / "release" / "bin" / "hardware_limits"
        return cls(**json.loads(subprocess.check_output([program, str(threads)])))

    def least_seconds(self, costs: Sequence[Cost], in_flight: int) -> float:
        arithmetic = 2 * sum(cost.multiply_adds for cost in costs) / self.operations_per_second
        reading = sum(cost.weight_bytes for cost in costs) / self.bytes_per_second
        return max(arithmetic, reading / min(in_flight, len(costs)))


def encoder(layers: int, width: int, inner: int, tokens: int) -> Cost:
    weights = layers * (4 * width * width + 2 * width * inner)
    return Cost(tokens * (weights + layers * 2 * width * tokens), weights)


def t5_small(source: int, steps: int) -> Cost:
    layers, width, inner, vocabulary = 6, 512, 2048, 32128
    read = encoder(layers, width, inner, source)
    cross_keys = layers * 2 * width * width
    step = layers * (6 * width * width + 2 * width * inner) + width * vocabulary
    attention = layers * 2 * width * (source + steps / 2)
    return Cost(
        read.multiply_adds + source * cross_keys + BEAM_SIZE * steps * (step + attention),
        read.weight_bytes + cross_keys + steps * step,
    )


def smollm2(prompt: int, new: int) -> Cost:
    layers, width, key_width, inner, vocabulary = 30, 576, 192, 1536, 49152
    body, head = layers * width * (2 * width + 2 * key_width + 3 * inner), width * vocabulary
    tokens = prompt + new - 1
    return Cost(tokens * (body + layers * width * tokens) + new * head, new * (body + head))


def vit_base() -> Cost:
    body, patch, head = encoder(12, 768, 3072, 197), 768 * 768, 768 * 1000
    return Cost(body.multiply_adds + 196 * patch + head, body.weight_bytes + patch + head)


def resnet50(pixels: float) -> Cost:
    """Without its classifier."""
    layers = [(pixels / 4, 7 * 7 * 3 * 64)]  # Each has its positions and its weights.
    channels, positions = 64, pixels / 16
    for width, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        layers.append((positions, channels * width))
        positions /= 1 if width == 64 else 4
        shortcut = channels * 4 * width
        layers.append((positions, shortcut + (13 * blocks + 4 * (blocks - 1)) * width * width))
        channels = 4 * width
    return Cost(sum(count * weights for count, weights in layers), sum(w for _, w in layers))


def detr(photo_width: int, photo_height: int) -> Cost:
    layers, width, inner, queries = 6, 256, 2048, 100
    sides = photo_width, photo_height
    scale = min(800 / min(sides), 1333 / max(sides))
    tokens = math.prod(math.ceil(side * scale / 32) for side in sides)
    square = layers * 2 * width * width
    parts = [
        resnet50(math.prod(sides) * scale**2),
        Cost(tokens * 2048 * width, 2048 * width),
        encoder(layers, width, inner, tokens),
        encoder(layers, width, inner, queries),  # The decoder, and next its cross-attention.
        Cost((tokens + queries) * square + layers * 2 * width * tokens * queries, 2 * square),
    ]
    return Cost(*map(sum, zip(*parts, strict=True)))


def segformer_b0() -> Cost:
    """At 512 by 512 pixels, for 150 classes."""
    keys, head_width = 256, 256
    layers = [(128 * 128, head_width * (4 * head_width + 150))]  # As in resnet50.
    attention, channels = 0, 3
    for width, side, kernel in [(32, 128, 7), (64, 64, 3), (160, 32, 3), (256, 16, 3)]:
        tokens = side * side
        reduction = 0 if tokens == keys else tokens // keys
        layers.append((tokens, width * (kernel * kernel * channels + head_width)))
        layers += 2 * [(tokens, width * (10 * width + 4 * 9)), (keys, (2 + reduction) * width**2)]
        attention += 2 * 2 * tokens * keys * width
        channels = width
    products = sum(count * weights for count, weights in layers)
    return Cost(products + attention, sum(weights for _, weights in layers))


def cost_of(workload: Workload, response: Any) -> Cost:
    """Takes an input's size from Tessera's response to it."""
    match workload.model:
        case "t5":  # One more step writes the end token.
            return t5_small(response.usage.prompt_tokens, response.usage.completion_tokens + 1)
        case "smollm2":
            return smollm2(response.usage.prompt_tokens, response.usage.completion_tokens)
        case "distilbert":
            return encoder(6, 768, 3072, response.usage.prompt_tokens)
        case "detr":
            return detr(response.width, response.height)
    return {"vit": vit_base(), "resnet": resnet50(224 * 224), "segformer": segformer_b0()}[
        workload.model
    ]
