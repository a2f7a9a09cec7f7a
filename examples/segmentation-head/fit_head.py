"""Fits a linear segmentation head on a frozen DINOv2, and writes a folder that Tessera serves."""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from PIL import Image, ImageOps
from pycocotools.coco import COCO

BACKGROUND = "background"


class Dinov2ForSemanticSegmentation(transformers.Dinov2PreTrainedModel):
    """Exists to be saved: its name and its two attributes are the layout that Tessera loads."""

    def __init__(self, backbone: Any, head: torch.nn.Linear, names: list[str]) -> None:
        backbone.config.id2label = dict(enumerate(names))
        backbone.config.label2id = {name: label for label, name in enumerate(names)}
        super().__init__(backbone.config)
        self.dinov2 = backbone
        self.classifier = head


@dataclass
class Photo:
    name: str
    features: torch.Tensor  # [grid, grid, hidden]: the patch tokens after the final norm.
    shares: torch.Tensor  # [grid, grid, labels]: how much of each patch has each label.
    truth: torch.Tensor  # [height, width]: each pixel's label.


def paint_truth(coco: COCO, image: dict[str, Any], labels: dict[int, int]) -> torch.Tensor:
    """Paints large objects first, so that a tie is not hidden by its wearer."""
    truth = torch.zeros(image["height"], image["width"], dtype=torch.int16)
    masks = [
        (torch.from_numpy(coco.annToMask(found)).bool(), labels[found["category_id"]])
        for found in coco.imgToAnns[image["id"]]
    ]
    for mask, label in sorted(masks, key=lambda pair: -int(pair[0].sum())):
        truth[mask] = label
    return truth


def patch_shares(truth: torch.Tensor, grid: int, labels: int) -> torch.Tensor:
    shares = torch.zeros(grid, grid, labels)
    for label in truth.unique().tolist():
        shares[..., label] = F.adaptive_avg_pool2d((truth == label).float()[None], grid)[0]
    return shares


@torch.no_grad()
def read_photos(folder: Path, backbone: Any, processor: Any) -> tuple[list[Photo], list[str]]:
    """Returns the photos, and the names of the labels: the categories that occur in them."""
    coco = COCO(folder / "instances.json")
    if not coco.anns or not all(found.get("segmentation") for found in coco.anns.values()):
        sys.exit(f"{folder / 'instances.json'} needs annotations, each with a segmentation")
    categories = sorted({found["category_id"] for found in coco.anns.values()})
    labels = {category: label for label, category in enumerate(categories, start=1)}
    names = [BACKGROUND] + [coco.cats[category]["name"] for category in categories]

    photos = []
    for image in sorted(coco.imgs.values(), key=lambda image: str(image["file_name"])):
        name = image["file_name"]
        picture = ImageOps.exif_transpose(Image.open(folder / "images" / name)).convert("RGB")
        if picture.size != (image["width"], image["height"]):
            sys.exit(f"{name} is {picture.width}x{picture.height}, unlike its annotation")
        pixels = processor(picture, return_tensors="pt").pixel_values
        grid = pixels.shape[-1] // backbone.config.patch_size
        features = backbone(pixels).last_hidden_state[0, 1:].unflatten(0, (grid, grid))
        truth = paint_truth(coco, image, labels)
        photos.append(Photo(name, features, patch_shares(truth, grid, len(names)), truth))
        print(f"\rRead {len(photos)} of {len(coco.imgs)} photos", end="", file=sys.stderr)
    print(file=sys.stderr)
    return photos, names


def fit(photos: list[Photo], weight_decay: float) -> torch.nn.Linear:
    """Softmax regression from zero weights. It is convex, so it needs no seed."""
    features = torch.cat([photo.features.flatten(0, 1) for photo in photos])
    shares = torch.cat([photo.shares.flatten(0, 1) for photo in photos])
    head = torch.nn.Linear(features.shape[1], shares.shape[1])
    torch.nn.init.zeros_(head.weight)
    torch.nn.init.zeros_(head.bias)
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        value = F.cross_entropy(head(features), shares) + weight_decay * head.weight.square().sum()
        value.backward()
        return value

    optimiser.step(loss)
    return head


@torch.no_grad()
def report(title: str, photos: list[Photo], head: torch.nn.Linear, names: list[str]) -> None:
    """Scores masks made as the server makes them: logits resized bilinearly, then the largest."""
    count = len(names)
    confusion = torch.zeros(count, count)
    for photo in photos:
        logits = head(photo.features).permute(2, 0, 1)[None]
        guess = F.interpolate(logits, photo.truth.shape, mode="bilinear")[0].argmax(0)
        pairs = (photo.truth.long() * count + guess).flatten()
        confusion += pairs.bincount(minlength=count * count).view(count, count)
    right, true, guessed = confusion.diag(), confusion.sum(1), confusion.sum(0)
    overlap = {
        name: float(right[label] / (true[label] + guessed[label] - right[label]))
        for label, name in enumerate(names)
        if true[label] > 0
    }
    print(
        f"{title} ({len(photos)} photos): {right.sum() / true.sum():.1%} of pixels right, against "
        f"{true[0] / true.sum():.1%} for all {BACKGROUND}; mean IoU "
        f"{sum(overlap.values()) / len(overlap):.2f} over the {len(overlap)} labels present"
    )
    print("  " + ", ".join(f"{name} {value:.2f}" for name, value in overlap.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with instances.json and images/")
    parser.add_argument("output", type=Path, help="a new or empty folder")
    parser.add_argument("--backbone", default="facebook/dinov2-small")
    parser.add_argument("--grid", type=int, default=32, help="patches along each side")
    parser.add_argument("--weight-decay", type=float, default=1e-3)
    parser.add_argument(
        "--hold-out", type=int, default=5, metavar="N", help="test on every Nth photo; 0 for none"
    )
    args = parser.parse_args()
    if args.output.exists() and any(args.output.iterdir()):
        parser.error(f"{args.output} is not empty")
    if args.grid < 1 or args.hold_out < 0 or args.hold_out == 1:
        parser.error("--grid must be positive, and --hold-out 0 or at least 2")

    backbone = transformers.Dinov2Model.from_pretrained(args.backbone).eval()
    side = args.grid * backbone.config.patch_size
    # A mask has to cover the whole photo, so it is squashed and not cropped.
    processor = transformers.BitImageProcessorPil.from_pretrained(
        args.backbone, size={"height": side, "width": side}, do_center_crop=False
    )
    photos, names = read_photos(args.data, backbone, processor)
    held_out = photos[args.hold_out - 1 :: args.hold_out] if args.hold_out else []
    held_out_names = {photo.name for photo in held_out}
    fitted = [photo for photo in photos if photo.name not in held_out_names]

    head = fit(fitted, args.weight_decay)
    report("Fitted", fitted, head, names)
    if held_out:
        report("Held out", held_out, head, names)
    Dinov2ForSemanticSegmentation(backbone, head, names).save_pretrained(args.output)
    processor.save_pretrained(args.output)
    print(f"Serve it with: tessera serve --model {args.output}")


if __name__ == "__main__":
    main()
