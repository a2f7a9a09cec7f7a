"""transformers on PyTorch in float32, on the CPU and in process, with pre- and post-processing."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from measure.workloads import BEAM_SIZE, DETECTION_THRESHOLD, NEW_TOKENS, Run, Task, Workload

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def save_random_segformer(folder: Path) -> None:
    """Saves SegFormer-B0 for 150 classes, with seeded random weights."""
    torch.manual_seed(0)
    config = transformers.SegformerConfig(num_labels=150)
    transformers.SegformerForSemanticSegmentation(config).save_pretrained(folder)
    transformers.SegformerImageProcessor().save_pretrained(folder)


def load_model(auto_class: Any, source: str) -> Any:
    return auto_class.from_pretrained(source, dtype=torch.float32).eval()


def translator(source: str) -> Run:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = load_model(transformers.AutoModelForSeq2SeqLM, source)
    settings = model.config.task_specific_params["translation_en_to_de"] | {"num_beams": BEAM_SIZE}
    prefix = settings.pop("prefix")

    def run(texts: Sequence[str]) -> Any:
        batch = tokenizer([prefix + text for text in texts], padding=True, return_tensors="pt")
        return tokenizer.batch_decode(model.generate(**batch, **settings), skip_special_tokens=True)

    return run


def generator(source: str) -> Run:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, padding_side="left")
    model = load_model(transformers.AutoModelForCausalLM, source)

    def run(prompts: Sequence[str]) -> Any:
        batch = tokenizer(list(prompts), padding=True, return_tensors="pt")
        tokens = model.generate(
            **batch, do_sample=False, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS
        )
        tokenizer.batch_decode(tokens[:, -NEW_TOKENS:])
        return tokens[:, -NEW_TOKENS].tolist()

    return run


def text_classifier(source: str) -> Run:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = load_model(transformers.AutoModelForSequenceClassification, source)

    def run(texts: Sequence[str]) -> Any:
        batch = tokenizer(list(texts), padding=True, return_tensors="pt")
        return model(**batch).logits.softmax(-1).argmax(-1).tolist()

    return run


class ImageModel:
    def __init__(self, auto_class: Any, source: str) -> None:
        self.processor = transformers.AutoImageProcessor.from_pretrained(source)
        # oneDNN's convolutions are fastest in this layout.
        self.model = load_model(auto_class, source).to(memory_format=torch.channels_last)

    def __call__(self, photos: Sequence[bytes]) -> tuple[Any, list[tuple[int, int]]]:
        images = [Image.open(io.BytesIO(photo)).convert("RGB") for photo in photos]
        batch = self.processor(images=images, return_tensors="pt")
        batch["pixel_values"] = batch["pixel_values"].to(memory_format=torch.channels_last)
        return self.model(**batch), [(image.height, image.width) for image in images]


def image_classifier(source: str) -> Run:
    model = ImageModel(transformers.AutoModelForImageClassification, source)
    return lambda photos: model(photos)[0].logits.softmax(-1).argmax(-1).tolist()


def detector(source: str) -> Run:
    model = ImageModel(transformers.AutoModelForObjectDetection, source)

    def run(photos: Sequence[bytes]) -> Any:
        output, sizes = model(photos)
        found = model.processor.post_process_object_detection(output, DETECTION_THRESHOLD, sizes)
        return [set(objects["labels"].tolist()) for objects in found]

    return run


def segmenter(source: str) -> Run:
    model = ImageModel(transformers.AutoModelForSemanticSegmentation, source)

    def run(photos: Sequence[bytes]) -> Any:
        masks = model.processor.post_process_semantic_segmentation(*model(photos))
        return [mask.flatten().bincount().argmax().item() for mask in masks]

    return run


# With the batch sizes to try. Photos of different shapes would be padded, so DETR takes one.
LOADERS: dict[Task, tuple[Callable[[str], Run], list[int]]] = {
    "translate": (translator, [8, 32]),
    "generate": (generator, [16]),
    "classify_text": (text_classifier, [16, 64]),
    "classify_image": (image_classifier, [1, 8]),
    "detect": (detector, [1]),
    "segment": (segmenter, [1, 4]),
}


def in_sorted_batches(run: Run, size: int, inputs: Sequence[Any]) -> list[object]:
    """Batches inputs of like length, for the least padding."""
    order = sorted(range(len(inputs)), key=lambda index: len(inputs[index]))
    answers: dict[int, object] = {}
    with torch.inference_mode():
        for start in range(0, len(order), size):
            batch = order[start : start + size]
            answers.update(zip(batch, run([inputs[index] for index in batch]), strict=True))
    return [answers[index] for index in range(len(inputs))]


class PyTorchEngine:
    name = "PyTorch float32"

    def __init__(self, threads: int) -> None:
        torch.set_num_threads(threads)

    @contextmanager
    def load(self, workload: Workload) -> Iterator[dict[str, Run]]:
        loader, batch_sizes = LOADERS[workload.task]
        run = loader(workload.source)
        sizes = sorted({min(size, workload.in_flight) for size in batch_sizes})
        yield {f"batches of {size}": partial(in_sorted_batches, run, size) for size in sizes}
