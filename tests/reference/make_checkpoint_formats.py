"""Saves one small state dict in each file format, into tests/data/checkpoint_formats.

expected.json holds every floating tensor's shape and values as PyTorch widens them.
"""

import argparse
import json
import os
import shutil
from collections import OrderedDict
from pathlib import Path

import torch
from safetensors.torch import save_file

OUTPUT = Path(__file__).resolve().parents[1] / "data" / "checkpoint_formats"


class Trap:
    """Unpickling this makes a folder."""

    def __reduce__(self):
        return os.mkdir, ("pickled-code-ran",)


def state_dict():
    torch.manual_seed(0)
    shared = torch.randn(4, 6)
    return OrderedDict(
        embedding=shared,
        tied=shared,
        rows=shared[1:3],
        transposed=shared.T,
        strided=shared[1::2, 1::2],
        channels_last=torch.randn(2, 3, 2, 2).half().to(memory_format=torch.channels_last),
        expanded=torch.randn(3, 1).double().expand(3, 2),
        bfloat16=torch.randn(5).bfloat16(),
        parameter=torch.nn.Parameter(torch.randn(3)),
        scalar=torch.tensor(2.5),
        empty=torch.zeros(0, 3),
        positions=torch.arange(7).expand(1, -1),
    )


def path(folder, name):
    (OUTPUT / folder).mkdir(parents=True, exist_ok=True)
    return OUTPUT / folder / name


def save_safetensors(tensors, file):
    save_file({name: t.detach().contiguous().clone() for name, t in tensors.items()}, file)


def save_shards(tensors, folder, stem, extension, save):
    weight_map = {}
    for shard in range(2):
        name = f"{stem}-{shard + 1:05}-of-00002.{extension}"
        part = dict(list(tensors.items())[shard::2])
        save(part, path(folder, name))
        weight_map |= dict.fromkeys(part, name)
    index = json.dumps({"weight_map": weight_map}, indent=1)
    path(folder, f"{stem}.{extension}.index.json").write_text(index + "\n")


def main():
    shutil.rmtree(OUTPUT, ignore_errors=True)
    tensors = state_dict()
    save_safetensors(tensors, path("safetensors", "model.safetensors"))
    save_shards(tensors, "safetensors_shards", "model", "safetensors", save_safetensors)
    torch.save(tensors, path("zip", "pytorch_model.bin"))
    save_shards(tensors, "zip_shards", "pytorch_model", "bin", torch.save)
    torch.save(tensors, path("legacy", "pytorch_model.bin"), _use_new_zipfile_serialization=False)

    training = {
        "args": argparse.Namespace(rate=1e-4, names={"a"}, seed=2**70, shift=-3, raw=b"x"),
        "optimizer": {"state": {0: {"step": torch.tensor(3)}}},
        "trap": Trap(),
    }
    torch.save({**training, "model": tensors}, path("training", "last.pth"), pickle_protocol=4)
    torch.save(
        {**training, "state_dict": tensors},
        path("training_legacy", "last.pth"),
        _use_new_zipfile_serialization=False,
    )

    expected = {
        name: {"shape": list(t.shape), "values": t.float().flatten().tolist()}
        for name, t in tensors.items()
        if t.is_floating_point()
    }
    (OUTPUT / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
