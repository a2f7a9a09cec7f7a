"""The models of one forward pass, in int8 for ONNX Runtime and OpenVINO."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nncf
import onnx
import openvino
import torch
import transformers
from onnxruntime import quantization
from onnxruntime.transformers import optimizer

from measure.exports.decoders import save_tokenizer
from measure.peers.encoders import Feeds, preparer
from measure.workloads import Workload

CALIBRATION_INPUTS = {"distilbert": 64, "vit": 16, "resnet": 16, "detr": 4, "segformer": 4}
AUTO_CLASSES = {
    "classify_text": transformers.AutoModelForSequenceClassification,
    "classify_image": transformers.AutoModelForImageClassification,
    "detect": transformers.AutoModelForObjectDetection,
    "segment": transformers.AutoModelForSemanticSegmentation,
}


class TextModel(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


class ImageModel(torch.nn.Module):
    """Takes OpenCV's bytes, and gives its outputs as peers/encoders.py wants them."""

    def __init__(self, model: Any, workload: Workload) -> None:
        super().__init__()
        self.model, self.task = model, workload.task
        processor = transformers.AutoImageProcessor.from_pretrained(workload.source)
        self.mean = 255 * torch.tensor(processor.image_mean).flip(0).view(3, 1, 1)
        self.scale = 1 / (255 * torch.tensor(processor.image_std).flip(0).view(3, 1, 1))
        first = next(m for m in model.modules() if getattr(m, "in_channels", None) == 3)
        first.weight.data = first.weight.data.flip(1)

    def forward(self, pixels: Any) -> Any:
        output = self.model((pixels.permute(0, 3, 1, 2).float() - self.mean) * self.scale)
        if self.task == "detect":
            return output.logits.softmax(-1), output.pred_boxes
        return output.logits.permute(0, 2, 3, 1) if self.task == "segment" else output.logits


def calibration_set(folder: Path, workload: Workload, spare: Sequence[Any]) -> list[Feeds]:
    if workload.task == "classify_text":
        save_tokenizer(workload, folder)
    prepare = preparer(workload, folder)
    return [prepare([item])[0] for item in spare[: CALIBRATION_INPUTS[workload.model]]]


def load_float(workload: Workload, attention: str) -> Any:
    model = AUTO_CLASSES[workload.task].from_pretrained(workload.source)
    model.config._attn_implementation = attention  # DETR's backbone refuses it as an option.
    is_text = workload.task == "classify_text"
    return (TextModel(model) if is_text else ImageModel(model, workload)).eval()


def free_axes(workload: Workload) -> list[int]:
    return {"classify_text": [0, 1], "detect": [1, 2]}.get(workload.task, [0])


def for_openvino(folder: Path, workload: Workload, spare: Sequence[Any]) -> None:
    samples = calibration_set(folder, workload, spare)
    shapes = {
        name: [-1 if axis in free_axes(workload) else size for axis, size in enumerate(x.shape)]
        for name, x in samples[0].items()
    }
    example = {name: torch.from_numpy(x) for name, x in samples[0].items()}
    with torch.no_grad():
        model = openvino.convert_model(
            load_float(workload, "sdpa"), example_input=example, input=shapes
        )
    kind = None if workload.model == "resnet" else nncf.ModelType.TRANSFORMER
    model = nncf.quantize(model, nncf.Dataset(samples), subset_size=len(samples), model_type=kind)
    openvino.save_model(model, folder / "model.xml", compress_to_fp16=False)


class FusedAttention(torch.autograd.Function):
    """ONNX Runtime's own kernel. Its optimiser does not recognise this transformers' attention."""

    @staticmethod
    def forward(_: Any, q: Any, k: Any, v: Any, heads: int, scale: float, mask: Any) -> Any:
        return q.clone()  # Tracing needs only the shape.

    @staticmethod
    def symbolic(graph: Any, q: Any, k: Any, v: Any, heads: int, scale: float, mask: Any) -> Any:
        inputs = [q, k, v]
        if mask is not None:
            no_bias = graph.op("prim::Constant").setType(torch.OptionalType.ofTensor())
            inputs += [no_bias, mask]
        name = "com.microsoft::MultiHeadAttention"
        return graph.op(name, *inputs, num_heads_i=heads, scale_f=scale).setType(q.type())


def fused_attention(_: Any, q: Any, k: Any, v: Any, mask: Any, scaling: float, **__: Any) -> Any:
    heads = int(q.shape[1])
    rows = (x.transpose(1, 2).flatten(2) for x in (q, k, v))
    return FusedAttention.apply(*rows, heads, scaling, mask), None


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples: Sequence[Feeds]) -> None:
        self.samples = iter(samples)

    def get_next(self) -> Feeds | None:
        return next(self.samples, None)


def quantize_convolutions(file: Path, model: str, samples: Sequence[Feeds]) -> None:
    """Static scales. A ResNet stays in int8 from one convolution to the next."""
    between = ("Add", "Relu", "MaxPool", "GlobalAveragePool")
    nodes = [
        node
        for node in onnx.load(file).graph.node
        if node.op_type == "Conv"
        or (node.op_type in between and (model == "resnet" or "/backbone/" in node.name))
    ]
    quantization.quantize_static(
        file,
        file,
        Reader(samples),
        quant_format=quantization.QuantFormat.QOperator,
        op_types_to_quantize=list({node.op_type for node in nodes}),
        nodes_to_quantize=[node.name for node in nodes],
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def for_onnx_runtime(folder: Path, workload: Workload, spare: Sequence[Any]) -> None:
    samples = calibration_set(folder, workload, spare)
    file = folder / "model.onnx"
    is_padded = workload.task == "classify_text"
    transformers.AttentionInterface.register("fused", fused_attention)
    transformers.AttentionMaskInterface.register(
        "fused", lambda attention_mask, **_: attention_mask.int() if is_padded else None
    )
    with torch.no_grad():
        torch.onnx.export(
            load_float(workload, "fused"),
            tuple(map(torch.from_numpy, samples[0].values())),
            file,
            input_names=list(samples[0]),
            dynamic_axes={
                name: {a: f"axis{a}" for a in free_axes(workload)} for name in samples[0]
            },
            opset_version=17,
            dynamo=False,
        )
    kind = "bert" if workload.task == "classify_text" else "vit"
    fused = optimizer.optimize_model(str(file), kind, opt_level=1)
    fused.save_model_to_file(str(file))
    if workload.model in ("resnet", "detr", "segformer"):
        quantize_convolutions(file, workload.model, samples)
    quantization.quantize_dynamic(
        file,
        file,
        op_types_to_quantize=["MatMul"],
        per_channel=True,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
