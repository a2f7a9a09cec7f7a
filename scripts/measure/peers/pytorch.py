"""transformers on PyTorch in float32, on the CPU and in process, with pre- and post-processing."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from measure.metrics import Detection
from measure.peers.job import Job
from measure.workloads import BEAM_SIZE, LOWEST_SCORE, Prompt, Run, Task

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
    model.generation_config.eos_token_id = None

    def run(prompts: Sequence[Prompt]) -> Any:
        batch = tokenizer([prompt.text for prompt in prompts], padding=True, return_tensors="pt")
        longest = max(prompt.new_tokens for prompt in prompts)
        rows = model.generate(**batch, do_sample=False, max_new_tokens=longest)[:, -longest:]
        tokens = [row[: p.new_tokens] for row, p in zip(rows.tolist(), prompts, strict=True)]
        tokenizer.batch_decode(tokens)
        return tokens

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
        found = model.processor.post_process_object_detection(output, LOWEST_SCORE, sizes)
        columns = (
            [objects[key].tolist() for key in ("labels", "scores", "boxes")] for objects in found
        )
        return [
            [Detection(label, score, *box) for label, score, box in zip(*c, strict=True)]
            for c in columns
        ]

    return run


def segmenter(source: str) -> Run:
    model = ImageModel(transformers.AutoModelForSemanticSegmentation, source)

    def run(photos: Sequence[bytes]) -> Any:
        masks = model.processor.post_process_semantic_segmentation(*model(photos))
        return [mask.to(torch.uint8).numpy().tobytes() for mask in masks]

    return run


LOADERS: dict[Task, Callable[[str], Run]] = {
    "translate": translator,
    "generate": generator,
    "classify_text": text_classifier,
    "classify_image": image_classifier,
    "detect": detector,
    "segment": segmenter,
}


def load(job: Job) -> list[Run]:
    torch.set_num_threads(job.layout.threads)
    return [torch.inference_mode()(LOADERS[job.workload.task](job.workload.source))]
