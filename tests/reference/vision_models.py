"""Makes the tiny vision checkpoints in tests/data/models, with their golden outputs.

The weights are seeded random numbers, not trained ones. Outputs come from transformers and
vit-pytorch in float32, one image at a time. Each model's golden/model.safetensors holds, for
images 0 and 1, `N.pixels` [height, width, 3] and the outputs that `Case.run` names.

Usage: python tests/reference/vision_models.py [NAME...]
"""

import functools
import json
import shutil
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import timm
import torch
import transformers as hf
from safetensors.torch import save_file
from vit_pytorch.na_vit import NaViT

MODELS = Path(__file__).resolve().parents[1] / "data" / "models"
NAMES = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu"]
LABELS = {"id2label": dict(enumerate(NAMES)), "label2id": {n: i for i, n in enumerate(NAMES)}}
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


@dataclass
class Case:
    model: torch.nn.Module
    run: Callable  # (model, pixels [1, 3, height, width]) -> {name: [rows..., channels]}
    sizes: list[tuple[int, int]]
    preprocessor: dict
    config: dict | None = None  # For a model that does not save its own.


def randomise(model):
    """Leaves no tensor at its default, and every value exact in float16."""
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point() or name.endswith(".beta"):  # NaViT's beta is always 0.
            continue
        if name.endswith(("running_var", "gamma", "lambda1")) or (
            tensor.ndim == 1 and name.endswith("weight")
        ):
            tensor.uniform_(0.6, 1.4)
        elif name.endswith(("bias", "running_mean")):
            tensor.normal_(0, 0.2)
        elif "query_position" in name or "class_labels" in name:
            # Large enough that DETR's queries differ, and that some are sure of their class.
            tensor.normal_(0, 2 if "query" in name else 0.7)
        elif name.endswith("weight"):
            tensor.normal_(0, tensor[0].numel() ** -0.5)
        else:
            tensor.normal_(0, 0.7)
        tensor.copy_(tensor.half())


def processor(kind, size, **settings):
    return {"image_processor_type": kind, "do_resize": True, "size": size, **IMAGENET, **settings}


def grid(maps):
    return maps[0].permute(1, 2, 0)


def vit():
    config = hf.ViTConfig(
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=96,
        image_size=32,
        patch_size=8,
        **LABELS,
    )
    return Case(
        hf.ViTForImageClassification(config),
        lambda model, x: {"logits": model(x, interpolate_pos_encoding=True).logits},
        [(32, 32), (27, 59)],
        processor("ViTImageProcessor", {"height": 32, "width": 32}, **HALVES),
    )


def navit():
    settings = {
        "image_size": [48, 64],
        "patch_size": 8,
        "num_classes": len(NAMES),
        "dim": 48,
        "depth": 2,
        "heads": 2,
        "dim_head": 16,
        "mlp_dim": 64,
    }
    return Case(
        NaViT(**{**settings, "image_size": tuple(settings["image_size"])}),
        lambda model, x: {"logits": model([[x[0]]])},
        [(40, 24), (24, 64)],
        processor("ViTImageProcessor", {"height": 48, "width": 48}, **HALVES),
        {"architectures": ["NaViT"], **settings, **LABELS},
    )


def resnet(**settings):
    config = hf.ResNetConfig(embedding_size=16, **settings, **LABELS)
    return Case(
        hf.ResNetForImageClassification(config),
        lambda model, x: {"logits": model(x).logits},
        [(45, 61), (67, 33)],
        processor("ConvNextImageProcessor", {"shortest_edge": 48}, crop_pct=0.875, resample=3),
    )


def detr_config(backbone, **settings):
    defaults = {
        "d_model": 32,
        "num_queries": 10,
        "encoder_layers": 2,
        "decoder_layers": 2,
        "encoder_attention_heads": 2,
        "decoder_attention_heads": 4,
        "encoder_ffn_dim": 32,
        "decoder_ffn_dim": 48,
    }
    return hf.DetrConfig(backbone_config=backbone, **{**defaults, **settings}, **LABELS)


def run_detr(model, x):
    out = model(x)
    results = {"logits": out.logits[0], "boxes": out.pred_boxes[0]}
    if "pred_masks" in out:
        results["masks"] = out.pred_masks[0]  # [queries, height, width]
    return results


def detr_case(model):
    size = {"shortest_edge": 64, "longest_edge": 96}
    sizes = [(67, 97), (75, 41)]
    return Case(model, run_detr, sizes, processor("DetrImageProcessor", size))


def timm_detr(name, width, output_stride=32, **settings):
    """timm's own network of that name, made narrow so that the file is small."""
    backbone = hf.TimmBackboneConfig(
        backbone=name, out_indices=[1, 2, 3, 4], output_stride=output_stride
    )
    narrow = functools.partial(timm.create_model, channels=(width, width, width, 2 * width))
    with mock.patch("timm.create_model", narrow):
        model = hf.DetrForObjectDetection(detr_config(backbone, **settings))
    return detr_case(model)


def detr_panoptic():
    backbone = hf.ResNetConfig(
        embedding_size=8, hidden_sizes=[16, 24, 32, 48], depths=[1] * 4, out_indices=[1, 2, 3, 4]
    )
    config = detr_config(
        backbone,
        d_model=64,
        num_queries=6,
        encoder_layers=1,
        decoder_layers=1,
        encoder_attention_heads=8,
    )
    return detr_case(hf.DetrForSegmentation(config))


def segformer():
    config = hf.SegformerConfig(
        depths=[1, 2, 1, 1],
        hidden_sizes=[16, 16, 24, 32],
        num_attention_heads=[1, 2, 3, 2],
        mlp_ratios=[2] * 4,
        decoder_hidden_size=32,
        **LABELS,
    )
    return Case(
        hf.SegformerForSemanticSegmentation(config),
        lambda model, x: {"logits": grid(model(x).logits)},
        [(67, 75), (29, 71)],
        processor("SegformerImageProcessor", {"height": 64, "width": 64}),
    )


class Dinov2ForSemanticSegmentation(hf.Dinov2PreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.dinov2 = hf.Dinov2Model(config)
        self.classifier = torch.nn.Linear(config.hidden_size, config.num_labels)
        self.post_init()

    def forward(self, x):
        patches = self.dinov2(x).last_hidden_state[0, 1:]
        return self.classifier(patches).unflatten(0, (x.shape[2] // self.config.patch_size, -1))


def dinov2(**settings):
    config = hf.Dinov2Config(
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        mlp_ratio=2,
        image_size=35,
        patch_size=7,
        **settings,
        **LABELS,
    )
    return Case(
        Dinov2ForSemanticSegmentation(config),
        lambda model, x: {"logits": model(x)},
        [(23, 51), (45, 15)],
        processor("BitImageProcessor", {"height": 42, "width": 42}, do_center_crop=False),
    )


CASES = {
    "vit": vit,
    "navit": navit,
    "resnet": lambda: resnet(hidden_sizes=[32, 64, 64, 96], depths=[2, 1, 2, 1]),
    "resnet-basic": lambda: resnet(
        layer_type="basic", hidden_sizes=[16, 24], depths=[2, 2], downsample_in_first_stage=True
    ),
    "resnet-v1": lambda: resnet(
        hidden_sizes=[16, 32], depths=[1, 2], downsample_in_bottleneck=True, hidden_act="silu"
    ),
    "detr": lambda: timm_detr("resnet26", 8),
    "detr-dc5": lambda: timm_detr("resnet26", 4, 16, auxiliary_loss=True),
    "detr-basic": lambda: timm_detr("resnet18", 8, 16, encoder_layers=1, decoder_layers=1),
    "detr-panoptic": detr_panoptic,
    "segformer": segformer,
    "dinov2": dinov2,
    "dinov2-swiglu": lambda: dinov2(use_swiglu_ffn=True, qkv_bias=False),
}


def write_json(path, value):
    path.write_text(json.dumps(value, indent=2) + "\n")


@torch.no_grad()
def seeded(name):
    torch.manual_seed(zlib.crc32(name.encode()))
    case = CASES[name]()
    randomise(case.model.eval())
    return case


@torch.no_grad()
def make(name):
    case = seeded(name)
    golden = {}
    for i, size in enumerate(case.sizes):
        pixels = torch.randn(1, 3, *size).half()
        results = {"pixels": grid(pixels), **case.run(case.model, pixels.float())}
        golden |= {f"{i}.{key}": value.contiguous() for key, value in results.items()}

    folder = MODELS / name
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "golden").mkdir(parents=True)
    save_file(golden, folder / "golden" / "model.safetensors")
    write_json(folder / "preprocessor_config.json", case.preprocessor)
    if case.config:
        write_json(folder / "config.json", case.config)
        save_file(case.model.half().state_dict(), folder / "model.safetensors")
    else:
        case.model.half().save_pretrained(folder)


if __name__ == "__main__":
    for wanted in sys.argv[1:] or CASES:
        make(wanted)
