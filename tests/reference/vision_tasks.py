"""Makes tests/data/images/tasks: the labels, boxes and masks that transformers gives for a file.

The models are the tiny ones of vision_models.py, with random weights. Run this again after
changing them.

Usage: python tests/reference/vision_tasks.py
"""

import io
import json
from types import SimpleNamespace

import numpy as np
import torch
import torch.nn.functional as F
import transformers as hf
import vision_models
from images import FOLDER, encode, exif, get_image_size_for_max_num_patches, write_lists
from PIL import Image, ImageDraw, ImageOps

TASKS = FOLDER / "tasks"


def scene():
    """517x333 once upright, with a diagonal edge. It is stored on its side."""
    image = Image.new("RGB", (517, 333), (30, 90, 200))
    draw = ImageDraw.Draw(image)
    draw.polygon([(0, 0), (517, 333), (0, 333)], (240, 200, 40))
    draw.ellipse((300, 30, 450, 160), (200, 20, 30))
    draw.rectangle((40, 200, 150, 300), (10, 10, 10))
    return encode(image.transpose(Image.ROTATE_90), "PNG", exif=exif(6, "<"), optimize=True)


def load(name):
    case = vision_models.seeded(name)
    settings = json.loads((vision_models.MODELS / name / "preprocessor_config.json").read_text())
    return case, getattr(hf, settings["image_processor_type"] + "Pil").from_dict(settings)


def pixels(processor, image, **options):
    return processor(image, return_tensors="pt", **options).pixel_values


def rounded(values):
    return [round(value, 6) for value in values.flatten().tolist()]


def save_mask(name, mask):
    Image.fromarray(mask.numpy().astype(np.uint16)).save(TASKS / f"{name}.png", optimize=True)
    return f"{name}.png"


def classify(name, image, max_patches=None):
    case, processor = load(name)
    options = {}
    if max_patches:
        size = get_image_size_for_max_num_patches(image.height, image.width, 8, max_patches)
        options = {"size": {"height": size[0], "width": size[1]}}
    best = case.run(case.model, pixels(processor, image, **options))["logits"].softmax(-1).topk(5)
    labels, scores = best.indices[0].tolist(), rounded(best.values)
    return {"model": name, "max_patches": max_patches, "labels": labels, "scores": scores}


def detect(name, image, threshold):
    case, processor = load(name)
    outputs = case.model(pixels(processor, image))
    (found,) = processor.post_process_object_detection(outputs, threshold, [image.size[::-1]])
    order = found["scores"].argsort(descending=True)
    return {
        "model": name,
        "threshold": threshold,
        "labels": found["labels"][order].tolist(),
        "scores": rounded(found["scores"][order]),
        "boxes": rounded(found["boxes"][order]),
    }


def semantic(name, image):
    case, processor = load(name)
    logits = case.run(case.model, pixels(processor, image))["logits"].permute(2, 0, 1)[None]
    size = image.size[::-1]
    (mask,) = hf.SegformerImageProcessorPil().post_process_semantic_segmentation(
        SimpleNamespace(logits=logits), [size]
    )
    probabilities = F.interpolate(logits.softmax(1), size, mode="bilinear")[0]
    labels = mask.unique()
    return {
        "model": name,
        "mask": save_mask(name, mask + 1),
        "ids": (labels + 1).tolist(),
        "labels": labels.tolist(),
        "scores": rounded(torch.stack([probabilities[k][mask == k].mean() for k in labels])),
    }


def panoptic_answer(name, outputs, size):
    (found,) = hf.DetrImageProcessor().post_process_panoptic_segmentation(
        outputs, label_ids_to_fuse=set(), target_sizes=[size[::-1]]
    )
    segments = found["segments_info"]
    assert segments, "an empty answer would show nothing"
    return {
        "mask": save_mask(name, found["segmentation"]),
        "ids": [segment["id"] for segment in segments],
        "labels": [segment["label_id"] for segment in segments],
        "scores": [segment["score"] for segment in segments],
    }


def panoptic(name, image):
    case, processor = load(name)
    outputs = case.model(pixels(processor, image))
    return {"model": name, **panoptic_answer(name, outputs, image.size)}


def discs():
    """Made-up outputs that take every branch, which a model with random weights does not."""
    queries = [  # Class logits with "no object" last; then a disc's x, y and radius.
        ([4, 0, 0], 3, 3, 2.6),
        ([3, 0, 0], 3.5, 3, 2.2),  # Mostly hidden by the first.
        ([0, 0, 5], 8, 2, 3),  # No object.
        ([0.3, 0, 0], 8, 6, 3),  # Unsure.
        ([0, 3, 0], 9, 5, 2.4),
        ([0, 5, 0], 9, 0, -0.3),  # Wins pixels, but is nowhere above the mask threshold.
        ([3, 0, 0], 1, 7, 1.5),  # The first one's label again.
    ]
    y, x = torch.meshgrid(torch.arange(8.0), torch.arange(12.0), indexing="ij")
    logits = torch.tensor([query[0] for query in queries])
    masks = torch.stack([2 * (r - torch.hypot(x - cx, y - cy)) for _, cx, cy, r in queries])
    masks = (masks * 64).round() / 64
    outputs = SimpleNamespace(logits=logits[None], pred_masks=masks[None])
    inputs = {"class_logits": rounded(logits), "mask_logits": rounded(masks)}
    return {**inputs, **panoptic_answer("discs", outputs, (101, 67))}


@torch.no_grad()
def main():
    TASKS.mkdir(exist_ok=True)
    (TASKS / "scene.png").write_bytes(scene())
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(scene())))
    classified = [classify(name, image) for name in ("vit", "navit", "resnet")]
    classified += [classify("vit", image, 40), classify("navit", image, 24)]
    segmented = [semantic(name, image) for name in ("segformer", "dinov2")]
    golden = {
        "classify": classified,
        "detect": [detect("detr", image, 0.0), detect("detr-panoptic", image, 0.5)],
        "segment": [*segmented, panoptic("detr-panoptic", image)],
        "discs": [discs()],
    }
    write_lists(TASKS / "golden.json", golden)


if __name__ == "__main__":
    main()
