"""The work before and after a single forward pass, for ONNX Runtime and OpenVINO.

OpenCV decodes and resizes, which is faster than Pillow and nearly the same. Exported models take
its bytes as they are, blue first, and normalise them themselves.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from measure.metrics import Detection
from measure.peers.text import load_tokenizer
from measure.workloads import LOWEST_SCORE, Run, Workload

cv2.setNumThreads(1)  # Its pool would fight the peer's for the cores.

Feeds = dict[str, Any]
Size = tuple[int, int]  # Width and height.
Forward = Callable[[Feeds], Sequence[Any]]

SQUARE_SIDES = {"vit": 224, "resnet": 224, "segformer": 512}


def resize(image: Any, size: Size) -> Any:
    shrinks = size[0] < image.shape[1]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def fit(model: str, image: Any) -> Any:
    """Follows the checkpoint's preprocessor_config.json."""
    height, width = image.shape[:2]
    if model == "detr":
        scale = min(800 / min(width, height), 1333 / max(width, height))
        return resize(image, (int(width * scale), int(height * scale)))
    if model == "resnet":
        side = round(0.875 * min(width, height))
        image = image[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
    return resize(image, (SQUARE_SIDES[model],) * 2)


def preparer(workload: Workload, folder: Path) -> Callable[[Sequence[Any]], tuple[Feeds, Any]]:
    """Gives what makes a batch's feeds, and for images their sizes as they came."""
    if workload.task == "classify_text":
        tokenizer = load_tokenizer(folder)
        tokenizer.enable_padding()

        def prepare_texts(texts: Sequence[str]) -> tuple[Feeds, None]:
            encoded = tokenizer.encode_batch_fast(texts)
            ids = np.array([encoding.ids for encoding in encoded])
            mask = np.array([encoding.attention_mask for encoding in encoded])
            return {"input_ids": ids, "attention_mask": mask}, None

        return prepare_texts

    def prepare_photos(photos: Sequence[bytes]) -> tuple[Feeds, list[Size]]:
        images = [cv2.imdecode(np.frombuffer(p, np.uint8), cv2.IMREAD_COLOR) for p in photos]
        pixels = np.stack([fit(workload.model, image) for image in images])
        return {"pixels": pixels}, [(image.shape[1], image.shape[0]) for image in images]

    return prepare_photos


def detections(probabilities: Any, boxes: Any, size: Size) -> list[Detection]:
    objects = probabilities[:, :-1]
    centres, halves = boxes[:, :2] * size, boxes[:, 2:] * size / 2
    corners = np.hstack([centres - halves, centres + halves])
    return [
        Detection(int(objects[i].argmax()), float(objects[i].max()), *corners[i].tolist())
        for i in np.flatnonzero(objects.max(1) > LOWEST_SCORE)
    ]


def bilinear_taps(source: int, target: int) -> tuple[Any, Any]:
    """For each target position, the first of its two neighbours, and the second one's weight."""
    at = ((np.arange(target) + 0.5) * source / target - 0.5).clip(0, source - 1)
    first = np.minimum(at.astype(int), source - 2)
    return first, (at - first).astype(np.float32)


def full_size_mask(logits: Any, size: Size) -> bytes:
    """Upsamples [height, width, labels] a row at a time, in cache, and keeps the best labels."""
    left, right_weight = bilinear_taps(logits.shape[1], size[0])
    right_weight = np.repeat(right_weight[:, None], logits.shape[2], 1)

    def widen(row: Any) -> Any:
        wide = np.diff(row, axis=0).take(left, 0)
        wide *= right_weight
        wide += row.take(left, 0)
        return wide

    mask = np.empty(size[::-1], np.uint8)
    tops, weights = bilinear_taps(logits.shape[0], size[1])
    below, blend = widen(logits[0]), np.empty_like(right_weight)
    for top in range(logits.shape[0] - 1):
        above, below = below, widen(logits[top + 1])
        for y in np.flatnonzero(tops == top):
            weight = float(weights[y])
            mask[y] = cv2.addWeighted(above, 1 - weight, below, weight, 0, blend).argmax(1)
    return mask.tobytes()


def end_to_end(workload: Workload, folder: Path, forward: Forward) -> Run:
    prepare = preparer(workload, folder)

    def run(inputs: Sequence[Any]) -> Any:
        feeds, sizes = prepare(inputs)
        outputs = forward(feeds)
        if workload.task == "detect":
            return list(map(detections, outputs[0], outputs[1], sizes))
        if workload.task == "segment":
            return list(map(full_size_mask, outputs[0], sizes))
        return outputs[0].argmax(-1).tolist()

    return run
