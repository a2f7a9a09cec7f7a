"""Measures int8 against float32 on real checkpoints, and exits 1 if a bound is missed."""

import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import sacrebleu

from measure import checkpoints, metrics
from measure.command_line import Table, make_parser, tessera_of
from measure.samples import Samples
from measure.server import Client, Input, Output, Tessera, call_each

IN_FLIGHT = 16
WINDOW_TOKENS = 512
IMAGENET_CLASSES = 1000
MAX_MEAN_KL = 0.006


@dataclass(frozen=True)
class Result:
    measure: str
    inputs: str
    value: float
    at_least: float = -math.inf
    at_most: float = math.inf

    @property
    def holds(self) -> bool:
        return self.at_least <= self.value <= self.at_most

    @property
    def bound(self) -> str:
        limits = [(">=", self.at_least), ("<=", self.at_most)]
        return ", ".join(f"{sign} {limit:g}" for sign, limit in limits if math.isfinite(limit))


@dataclass(frozen=True)
class Subject:
    tessera: Tessera
    source: str
    int8_source: str  # The same, or what `tessera quantize` made of it.

    def answers(
        self, call: Callable[[Client, Input], Output], inputs: Sequence[Input]
    ) -> tuple[list[Output], list[Output]]:
        """Gives float32's answers and int8's."""

        def run(source: str, precision: str) -> list[Output]:
            with self.tessera.serve(source, precision) as client:
                return call_each(lambda item: call(client, item), inputs, IN_FLIGHT)

        return run(self.source, "float32"), run(self.int8_source, "int8")


def translation(subject: Subject, samples: Samples) -> Iterator[Result]:
    references = samples.news("de")
    exact, rounded = (
        sacrebleu.corpus_bleu(texts, [references]).score
        for texts in subject.answers(Client.to_german, samples.news("en"))
    )
    measure = f"BLEU change, {exact:.2f} to {rounded:.2f}"
    yield Result(measure, f"{len(references)} sentences", rounded - exact, at_least=-0.4)


def language_modelling(subject: Subject, samples: Samples) -> Iterator[Result]:
    # In process, because gRPC does not give the whole vocabulary's probabilities.
    text = samples.running_text()
    tokens = samples.limit * WINDOW_TOKENS if samples.limit else text.stat().st_size
    flags = ["--window", WINDOW_TOKENS, "--max-tokens", tokens, "--quantized", subject.int8_source]
    report = subject.tessera.compare(subject.source, text, *flags)
    inputs = f"{report['tokens']} tokens"
    exact, rounded = report["perplexity_float32"], report["perplexity_int8"]
    measure = f"% perplexity change, {exact:.2f} to {rounded:.2f}"
    yield Result(measure, inputs, 100 * (rounded / exact - 1), at_least=-1, at_most=1)
    yield Result("mean KL", inputs, report["mean_kl"], at_most=MAX_MEAN_KL)


def text_labels(subject: Subject, samples: Samples) -> Iterator[Result]:
    exact, rounded = subject.answers(Client.best_label, samples.reviews())
    same = 100 * metrics.agreement(exact, rounded)
    yield Result("% labels the same", f"{len(exact)} sentences", same, at_least=99)


def image_labels(subject: Subject, samples: Samples) -> Iterator[Result]:
    exact, rounded = subject.answers(
        lambda client, photo: client.classify(photo, IMAGENET_CLASSES), samples.photos("imagenet")
    )
    mean_kl = statistics.fmean(map(metrics.kl_divergence, exact, rounded))
    yield Result("mean KL", f"{len(exact)} photos", mean_kl, at_most=MAX_MEAN_KL)


def detection(subject: Subject, samples: Samples) -> Iterator[Result]:
    def detect(client: Client, photo: bytes) -> list[metrics.Detection]:
        objects = client.call("Detect", image=photo, threshold=0.5).objects
        return [metrics.Detection.from_message(found) for found in objects]

    exact, rounded = subject.answers(detect, samples.photos("coco"))
    matched, total = metrics.sure_boxes_matched(exact, rounded)
    share = 100 * matched / total if total else math.nan
    yield Result(
        f"% boxes matched, {matched} of {total}", f"{len(exact)} photos", share, at_least=95
    )


ROWS = {
    "t5": (checkpoints.T5, translation),
    "flan-t5": (checkpoints.FLAN_T5, translation),
    "smollm2": (checkpoints.SMOLLM2, language_modelling),
    "gpt2": (checkpoints.GPT2, language_modelling),
    "distilbert": (checkpoints.DISTILBERT, text_labels),
    "vit": (checkpoints.VIT, image_labels),
    "resnet": (checkpoints.RESNET, image_labels),
    "detr": (checkpoints.DETR, detection),
}


def main() -> int:
    parser = make_parser("quality", __doc__, list(ROWS))
    parser.add_argument("--quantized", action="store_true", help="serve `tessera quantize` folders")
    options = parser.parse_args()
    tessera = tessera_of(options)
    samples = Samples(options.data, options.limit)
    table = Table({"Model": 10, "Inputs": 13, "Measure": 35, "int8": 9, "Bound": 11, "Holds": 0})
    all_hold = True
    for name in options.only:
        source, measure = ROWS[name]
        with tempfile.TemporaryDirectory() as folder:
            if options.quantized:
                subprocess.check_output([tessera.binary, "quantize", source, folder])
            subject = Subject(tessera, source, folder if options.quantized else source)
            results = list(measure(subject, samples))
        for result in results:
            value, verdict = f"{result.value:.4g}", "yes" if result.holds else "NO"
            table.add([name, result.inputs, result.measure, value, result.bound, verdict])
            all_hold &= result.holds
    return 0 if all_hold else 1


if __name__ == "__main__":
    sys.exit(main())
