"""Tessera as its users meet it: int8, through gRPC, one request per input."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from measure.server import Client, Tessera, call_each
from measure.workloads import BEAM_SIZE, DETECTION_THRESHOLD, NEW_TOKENS, Run, Task, Workload


def generate(client: Client, prompt: str) -> object:
    response = client.call(
        "Generate", prompt=prompt, max_tokens=NEW_TOKENS, temperature=0, ignore_eos=True
    )
    if response.usage.completion_tokens != NEW_TOKENS:
        raise RuntimeError(f"asked for {NEW_TOKENS} tokens, got {response.usage.completion_tokens}")
    return response.token_ids[0]


def detect(client: Client, photo: bytes) -> object:
    response = client.call("Detect", image=photo, threshold=DETECTION_THRESHOLD)
    return {found.label_id for found in response.objects}


def segment(client: Client, photo: bytes) -> object:
    return max(client.call("Segment", image=photo).segments, key=lambda part: part.area).label_id


CALLS: dict[Task, Callable[[Client, Any], object]] = {
    "translate": partial(Client.to_german, beam_size=BEAM_SIZE),
    "generate": generate,
    "classify_text": Client.best_label,
    "classify_image": Client.best_label,
    "detect": detect,
    "segment": segment,
}


class TesseraEngine:
    name = "Tessera int8"

    def __init__(self, tessera: Tessera) -> None:
        self.tessera = tessera

    @contextmanager
    def load(self, workload: Workload) -> Iterator[dict[str, Run]]:
        with self.tessera.serve(workload.source, "int8") as client:
            call = partial(CALLS[workload.task], client)
            run = partial(call_each, call, in_flight=workload.in_flight)
            yield {f"{workload.in_flight} in flight": run}
