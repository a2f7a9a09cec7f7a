"""Tessera as its users meet it: int8, through gRPC, one request per input.

The client shares the server's cores, so requests are serialised before the clock starts and
responses are parsed after it stops.
"""

import dataclasses
import io
import queue
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from measure.metrics import Detection
from measure.server import Tessera, compile_proto
from measure.timing import Timing, fastest_pass, lone_latency, peak_memory
from measure.workloads import BEAM_SIZE, LOWEST_SCORE, Inputs, Task, Workload


def request_for(task: Task, item: Any) -> Any:
    messages = compile_proto()[0]
    match task:
        case "translate":
            return messages.TranslateRequest(
                texts=[item], source_language="en", target_language="de", beam_size=BEAM_SIZE
            )
        case "generate":
            return messages.GenerateRequest(
                prompt=item.text, max_tokens=item.new_tokens, temperature=0, ignore_eos=True
            )
        case "classify_text":
            return messages.ClassifyRequest(inputs=[{"text": item}], top_k=1)
        case "classify_image":
            return messages.ClassifyRequest(inputs=[{"image": item}], top_k=1)
        case "detect":
            return messages.DetectRequest(image=item, threshold=LOWEST_SCORE)
        case "segment":
            return messages.SegmentRequest(image=item)


def answer_in(task: Task, response: Any) -> object:
    match task:
        case "translate":
            return response.translations[0].text
        case "generate":
            return list(response.token_ids)
        case "classify_text" | "classify_image":
            return response.results[0].labels[0].label_id
        case "detect":
            return [Detection.from_message(found) for found in response.objects]
        case "segment":
            labels = np.full(1 << 16, 255, np.uint8)
            for segment in response.segments:
                labels[segment.segment_id] = segment.label_id
            return labels[np.asarray(Image.open(io.BytesIO(response.mask)))].tobytes()


def keep_in_flight(call: Any, count: int, requests: Sequence[bytes]) -> list[bytes]:
    """Sends the next request from the thread that hears of a response, which wakes no other."""
    if count == 1 or len(requests) == 1:
        return [call(request) for request in requests]
    waiting = enumerate(requests)
    futures: list[Any] = [None] * len(requests)
    ended: queue.SimpleQueue[None] = queue.SimpleQueue()

    def send_next(_: object = None) -> None:
        index, request = next(waiting, (None, None))
        if index is None:
            ended.put(None)
        else:
            futures[index] = call.future(request)
            futures[index].add_done_callback(send_next)

    for _ in range(count):
        send_next()
    for _ in range(count):
        ended.get()
    return [future.result() for future in futures]


def time_tessera(
    tessera: Tessera, workload: Workload, inputs: Inputs, seconds: float
) -> tuple[Timing, list[Any]]:
    """Also gives the responses, which say how many tokens and pixels there were."""
    request_of = partial(request_for, workload.task)
    method = request_of(inputs.timed[0]).DESCRIPTOR.name.removesuffix("Request")
    parts: list[Sequence[Any]] = [inputs.warm_up, inputs.lone, inputs.timed, []]
    requests = Inputs(*([request_of(item).SerializeToString() for item in part] for part in parts))
    client: Any = None
    call: Any = None

    def run(batch: Sequence[bytes]) -> list[bytes]:
        return keep_in_flight(call, workload.in_flight, batch)

    with ExitStack() as running:

        def restart() -> None:
            nonlocal client, call
            running.close()
            client = running.enter_context(tessera.serve(workload.source, "int8"))
            call = client.channel.unary_unary(f"/tessera.v1.Inference/{method}")
            run(requests.warm_up)

        restart()
        # A server that had seen a text before could answer from its prefix cache.
        between = restart if workload.task in ("translate", "generate") else None
        timing = fastest_pass(f"{workload.in_flight} in flight", run, requests, seconds, between)
        timing.lone_seconds = lone_latency(run, requests)
        timing.peak_bytes = peak_memory(client.server_pid)

    parse = getattr(compile_proto()[0], f"{method}Response").FromString
    responses = [parse(reply) for reply in timing.answers]
    answers = [answer_in(workload.task, response) for response in responses]
    return dataclasses.replace(timing, answers=answers), responses
