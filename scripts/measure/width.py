"""Times every feature, through gRPC and the command line, on small and large inputs.

Each model has an int8 server of its own. A time is the median for all of a row's calls together.
"Added MB" is the row's peak above what the server held before it. BERT-base and DINOv2 have seeded
random heads; the other models are as published.
"""

import argparse
import functools
import io
import itertools
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image

from measure import checkpoints
from measure.command_line import make_parser, tessera_of
from measure.samples import Samples
from measure.seeded_heads import add_head
from measure.server import Tessera
from measure.timing import peak_memory
from measure.width_bench import Bench, Cost, WidthTable, cpu_seconds
from measure.workloads import CACHE, sentences

PICTURE_SIZES = [(128, 96), (400, 300), (1265, 949), (4000, 3000)]


class Material:
    """Inputs. Prompts do not repeat, so that no cache can answer for the model."""

    def __init__(self, samples: Samples) -> None:
        self.photos = samples.photos("coco")
        self.reviews = itertools.cycle(samples.reviews())
        self.news = itertools.cycle(sentences(samples))
        self.prose = samples.running_text().read_text()
        self.starts = itertools.cycle(range(0, len(self.prose) // 2, 101))
        self.picture = functools.cache(self._picture)

    def text(self, characters: int) -> str:
        start = next(self.starts)
        return (self.prose * (2 + characters // len(self.prose)))[start : start + characters]

    def tokens(self, bench: Bench, count: int) -> str:
        """The longest run of words with at most `count` tokens."""
        words = self.text(8 * count).split()
        low, high = 1, len(words)
        while low < high:
            middle = (low + high + 1) // 2
            fits = (
                len(bench.client.call("Tokenize", text=" ".join(words[:middle])).token_ids) <= count
            )
            low, high = (middle, high) if fits else (low, middle - 1)
        return " ".join(words[:low])

    def _picture(self, size: tuple[int, int], kind: str) -> bytes:
        """A mosaic of photos, which has a real photo's detail where an enlargement would not."""
        canvas, photos = Image.new("RGB", size), itertools.cycle(self.photos)
        tile = min(size[0], 500), min(size[1], 375)
        for corner in itertools.product(range(0, size[0], tile[0]), range(0, size[1], tile[1])):
            canvas.paste(Image.open(io.BytesIO(next(photos))).resize(tile), corner)
        exif = Image.Exif()
        exif[0x112] = 6 if kind == "JPEG on its side" else 1
        file = io.BytesIO()
        canvas.save(file, kind.split()[0], quality=90, compress_level=1, exif=exif)
        return file.getvalue()


def tokenising(bench: Bench, material: Material) -> None:
    for kilobytes in (0.03, 300, 3000):
        text = material.text(int(1000 * kilobytes))
        bench.call("Tokenize", kilobytes, "kB", "Tokenize", text=text)
    bench.call("Tokenize one word", 1000, "kB", "Tokenize", text="ab" * 500_000)
    request = bench.client.messages.TokenizeRequest(text=material.text(60_000_000))
    bench.refusal("Refuse to tokenise a huge text", "Tokenize", request.SerializeToString())


def text_lengths(bench: Bench, material: Material) -> None:
    for count in (8, 40, 400):
        inputs = [{"text": material.tokens(bench, count)}]
        bench.call("Classify a text", count, "tokens", "Classify", inputs=inputs)


def text_classifier(bench: Bench, material: Material) -> None:
    text_lengths(bench, material)
    inputs = [{"text": material.text(20_000)}]
    bench.call("Classify a text, truncated", 20, "kB", "Classify", inputs=inputs, truncate=True)
    inputs = [{"text": next(material.reviews)} for _ in range(256)]
    for count in (1, 26, 256):
        requests = [{"inputs": [item]} for item in inputs[:count]]
        bench.calls("Classify, a call each", count, "in flight", "Classify", requests.copy)
    for count in (26, 256):
        bench.call("Classify in one call", count, "texts", "Classify", inputs=inputs[:count])
    for count in (1, 26, 256):
        lines = "\n".join(item["text"] for item in inputs[:count])
        bench.command("`classify --server`", count, "lines", ["classify", "--lines", "-"], lines)
    bench.command_in_process("`classify` in process", ["classify", "--text", "A fine film."])
    bench.call_after_pause("Classify a text after a quiet second", "Classify", inputs=inputs[:1])
    tokenising(bench, material)
    bench.calls("Tokenize, a call each", 256, "in flight", "Tokenize", lambda: inputs)
    for kind, text in {"prose": material.text(60_000_000), "spaces": " " * 60_000_000}.items():
        request = bench.client.messages.ClassifyRequest(inputs=[{"text": text}])
        bench.refusal(f"Refuse to classify huge {kind}", "Classify", request.SerializeToString())
    bench.refusal("Refuse a list of empty items", "Classify", b"\x12\x00" * 30_000_000)


def generator(bench: Bench, material: Material) -> None:
    def row(case: str, size: int, unit: str, method: str = "Generate", **changes: Any) -> None:
        fields = {"max_tokens": 64, "temperature": 0, "ignore_eos": True} | changes
        length, calls = fields.pop("length", 8), fields.pop("calls", 1)

        def requests() -> list[dict[str, Any]]:
            return [{"prompt": material.tokens(bench, length), **fields} for _ in range(calls)]

        bench.calls(case, size, unit, method, requests)

    for count in (8, 400, 4000):
        row("Read a prompt", count, "tokens", length=count, max_tokens=1)
    for count in (64, 640):
        row("Generate, greedy", count, "new tokens", max_tokens=count)
    row("Generate, `top_p` 0.9", 64, "new tokens", temperature=1, top_p=0.9, top_k=0, seed=1)
    row("Generate, `logprobs`", 64, "new tokens", logprobs=True)
    row("Generate, 4 beams", 64, "new tokens", beam_size=4)
    row("GenerateStream, greedy", 64, "new tokens", "GenerateStream")
    for method, count in itertools.product(("Generate", "GenerateStream"), (26, 256)):
        row(
            f"{method} 16 tokens, a call each",
            count,
            "in flight",
            method,
            calls=count,
            max_tokens=16,
        )
    words = ["generate", "--max-tokens", "64", "--ignore-eos", "--temperature", "0", "It was"]
    bench.command("`generate --server`", 64, "new tokens", words)
    turns = [{"role": "user", "content": material.text(15_000)}] * 4000
    request = bench.client.messages.GenerateRequest(messages=turns)
    bench.refusal("Refuse a huge chat", "Generate", request.SerializeToString())
    tokenising(bench, material)


def translator(bench: Bench, material: Material) -> None:
    def document(count: int) -> dict[str, Any]:
        text = " ".join(itertools.islice(material.news, count))
        return {"texts": [text], "source_language": "en", "target_language": "de", "beam_size": 4}

    for count in (1, 20, 200):
        request = document(count)
        bench.call("Translate a document, 4 beams", count, "sentences", "Translate", **request)
    for count in (26, 256):
        requests = [document(1) for _ in range(count)]
        bench.calls(
            "Translate, 4 beams, a call each", count, "in flight", "Translate", requests.copy
        )
    tokenising(bench, material)


def summariser(bench: Bench, material: Material) -> None:
    for count in (100, 1000):
        fields = {"prompt": material.tokens(bench, count), "max_tokens": 60}
        bench.call("Summarise in 60 tokens, 4 beams", count, "tokens", "Generate", **fields)


def image_request(method: str, image: bytes) -> dict[str, Any]:
    return {"inputs": [{"image": image}]} if method == "Classify" else {"image": image}


def picture_sizes(method: str, bench: Bench, material: Material) -> None:
    sizes = {"JPEG": PICTURE_SIZES, "PNG": PICTURE_SIZES[2:]}
    if method == "Classify":
        sizes |= {"JPEG on its side": PICTURE_SIZES[3:], "WebP": PICTURE_SIZES[2:3]}
    for kind in sizes:
        for width, height in sizes[kind]:
            request = image_request(method, material.picture((width, height), kind))
            bench.call(
                f"{method} a {kind}", round(width * height / 1e6, 3), "Mpx", method, **request
            )


def image_classifier(bench: Bench, material: Material) -> None:
    picture_sizes("Classify", bench, material)
    photos = list(itertools.islice(itertools.cycle(material.photos), 256))
    for count in (1, 26, 256):
        requests = [image_request("Classify", photo) for photo in photos[:count]]
        bench.calls("Classify, a call each", count, "in flight", "Classify", requests.copy)
    for count in (26, 256):
        inputs = [{"image": photo} for photo in photos[:count]]
        bench.call("Classify in one call", count, "photos", "Classify", inputs=inputs)
    with tempfile.TemporaryDirectory() as folder:
        for index, photo in enumerate(photos[:26]):
            Path(folder, f"{index}.jpg").write_bytes(photo)
        bench.command("`classify --server`", 26, "photos", ["classify", folder])


def patch_budgets(bench: Bench, material: Material) -> None:
    for count in (20, 200, 2000):
        request = image_request("Classify", material.photos[0]) | {"max_patches": count}
        bench.call("Classify with `max_patches`", count, "patches", "Classify", **request)


MODELS: dict[str, tuple[str, str, Callable[[Bench, Material], None]]] = {
    "distilbert": ("DistilBERT", checkpoints.DISTILBERT, text_classifier),
    "bert": ("BERT-base", "google-bert/bert-base-uncased", text_lengths),
    "smollm2": ("SmolLM2", checkpoints.SMOLLM2, generator),
    "t5": ("T5-small", checkpoints.T5, translator),
    "bart": ("BART-large", "facebook/bart-large-cnn", summariser),
    "resnet": ("ResNet-50", checkpoints.RESNET, image_classifier),
    "vit": ("ViT-B/16", checkpoints.VIT, patch_budgets),
    "detr": ("DETR-R50", checkpoints.DETR, functools.partial(picture_sizes, "Detect")),
    "dinov2": ("DINOv2-S", "facebook/dinov2-small", functools.partial(picture_sizes, "Segment")),
}
SEEDED_HEADS = {
    "bert": ("BertForSequenceClassification", 2),
    "dinov2": ("Dinov2ForSemanticSegmentation", 150),
}


def fetch(tessera: Tessera, name: str, source: str) -> str:
    """Gives a folder, so that no download counts as loading."""
    folder = subprocess.check_output([tessera.binary, "pull", source], text=True).strip()
    if name not in SEEDED_HEADS:
        return folder
    add_head(Path(folder), CACHE / f"{name}-seeded-head", *SEEDED_HEADS[name])
    return str(CACHE / f"{name}-seeded-head")


def measure_model(
    name: str, options: argparse.Namespace, material: Material, table: WidthTable
) -> None:
    title, source, rows = MODELS[name]
    tessera = tessera_of(options)
    source = fetch(tessera, name, source)
    with tessera.serve(source, "int8"):  # Fills the weight cache.
        pass
    start = time.perf_counter()
    with tessera.serve(source, "int8") as client:
        pid = client.server_pid
        cost = Cost(time.perf_counter() - start, cpu_seconds(pid), peak_memory(pid))
        table.add(title, "Start until ready, weights cached", 1, "", cost)
        rows(Bench(tessera, client, title, source, table, options.cases), material)


def main() -> None:
    parser = make_parser("width", __doc__, MODELS)
    parser.add_argument("--cases", type=re.compile, default="", help="a pattern that picks cases")
    options = parser.parse_args()
    material, table = Material(Samples(options.data, options.limit)), WidthTable()
    for name in options.only:
        measure_model(name, options, material, table)


if __name__ == "__main__":
    main()
