"""Puts a random head on a published backbone. The result is only good for timing."""

import json
import struct
from pathlib import Path

import numpy as np


def tensor_names(file: Path) -> list[str]:
    with file.open("rb") as stream:
        (length,) = struct.unpack("<Q", stream.read(8))
        return [name for name in json.loads(stream.read(length)) if name != "__metadata__"]


def save_head(file: Path, labels: int, channels: int) -> None:
    weight = np.random.default_rng(0).normal(0, 0.02, (labels, channels)).astype("<f4")
    header, data = {}, b""
    for name, values in {"weight": weight, "bias": np.zeros(labels, "<f4")}.items():
        offsets = [len(data), len(data) + values.nbytes]
        header[f"classifier.{name}"] = {
            "dtype": "F32",
            "shape": values.shape,
            "data_offsets": offsets,
        }
        data += values.tobytes()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.write_bytes(struct.pack("<Q", len(text)) + text + data)


def add_head(backbone: Path, folder: Path, architecture: str, labels: int) -> None:
    """Makes `folder` a checkpoint of two shards: a link to the backbone's weights, and the head."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in backbone.iterdir():
        link = folder / file.name.replace("model.safetensors", "backbone.safetensors")
        link.unlink(missing_ok=True)
        link.symlink_to(file)

    def rewrite(name: str, **changes: object) -> None:
        (folder / name).unlink()
        (folder / name).write_text(json.dumps(json.loads((backbone / name).read_text()) | changes))

    names = {label: f"class {label}" for label in range(labels)}
    rewrite("config.json", architectures=[architecture], id2label=names)
    if architecture.endswith("Segmentation"):  # A mask has to cover the whole picture.
        size = {"height": 448, "width": 448}
        rewrite("preprocessor_config.json", size=size, do_center_crop=False)
    channels = json.loads((folder / "config.json").read_text())["hidden_size"]
    save_head(folder / "head.safetensors", labels, channels)
    shards = ["backbone.safetensors", "head.safetensors"]
    index = {name: shard for shard in shards for name in tensor_names(folder / shard)}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
