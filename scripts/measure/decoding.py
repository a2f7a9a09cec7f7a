"""Times the prefix cache, drafting, and a stream beside heavy work, through gRPC."""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from measure.checkpoints import DETR, SMOLLM2
from measure.command_line import Table, make_parser, tessera_of
from measure.samples import Samples
from measure.server import Client, Tessera

# What is measured, its baseline, the figure with the feature or the load, and their ratio's target.
Result = tuple[str, float, float, str]

QUESTIONS = (
    "Why is the sky blue?",
    "Write a short story about a lighthouse keeper.",
    "How do I make a good cup of tea?",
)
GREEDY = {"model": "chat", "temperature": 0}


def seconds_of(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def passage(client: Client, samples: Samples, tokens: int) -> str:
    """Running text of about that many tokens."""
    text = samples.running_text().read_text(encoding="utf-8")
    length = 4 * tokens
    for _ in range(3):
        found = len(client.call("Tokenize", model="chat", text=text[:length]).token_ids)
        length = length * tokens // found
    return text[:length]


def prefix(tessera: Tessera, samples: Samples, rounds: int) -> Iterator[Result]:
    with tessera.serve(f"chat={SMOLLM2}", "int8") as client:
        text = passage(client, samples, 1000)

        def first_token(salt: int, question: str) -> float:
            fields = GREEDY | {"prompt": f"{text}\n{question}", "cache_salt": str(salt)}
            return seconds_of(partial(client.call, "Generate", max_tokens=1, **fields))[0]

        times = [[first_token(salt, q) for q in QUESTIONS[:2]] for salt in range(rounds)]
    new, repeated = (1000 * statistics.median(column) for column in zip(*times, strict=True))
    yield "first token after 1,000, new and repeated (ms)", new, repeated, "at most 0.1"


def drafting(tessera: Tessera, samples: Samples, rounds: int) -> Iterator[Result]:
    serve = partial(tessera.serve, f"chat={SMOLLM2}", "int8", "--prefix-cache-bytes", "0")
    with serve("--max-draft-tokens", "0") as off, serve() as on:
        text = " ".join(samples.news("en")[:6])
        copying = [{"prompt": f"Text: {text}\n\nThe same text again: {text[:40]}"}]
        chat = [{"messages": [{"role": "user", "content": question}]} for question in QUESTIONS]

        def write(client: Client, requests: list[Any]) -> list[int]:
            calls = (client.call("Generate", max_tokens=96, **GREEDY, **r) for r in requests)
            return [token for response in calls for token in response.token_ids]

        for name, requests, target in (("copying", copying, "above 1"), ("chat", chat, "1")):
            runs = [
                seconds_of(partial(write, client, requests))
                for _ in range(rounds)
                for client in (off, on)
            ]
            if any(tokens != runs[0][1] for _, tokens in runs):
                raise RuntimeError("drafting changed a token")
            rates = [len(tokens) / seconds for seconds, tokens in runs]
            yield (
                f"{name}, drafting off and on (tokens/s)",
                max(rates[::2]),
                max(rates[1::2]),
                target,
            )


def stream_beside(client: Client, load: Callable[[], object]) -> tuple[float, float]:
    """Tokens per second alone, and for as long as a load lasts, over the same text."""
    fields = GREEDY | {"prompt": "Once upon a time", "ignore_eos": True}
    stream = client.stub.GenerateStream(client.messages.GenerateRequest(**fields))
    tokens = (token for message in stream for token in message.token_ids)
    next(tokens)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(seconds_of, load)
        count = sum(1 for _ in itertools.takewhile(lambda _: not running.done(), tokens))
        stream.cancel()
    alone = seconds_of(partial(client.call, "Generate", max_tokens=count, **fields))[0]
    return count / alone, count / running.result()[0]


def sharing(tessera: Tessera, samples: Samples, rounds: int) -> Iterator[Result]:
    # Drafts would make the pace depend on the text, and the cache would skip a repeated load.
    flags = ("--model", DETR, "--max-draft-tokens", "0", "--prefix-cache-bytes", "0")
    with tessera.serve(f"chat={SMOLLM2}", "int8", *flags) as client:
        prompt = passage(client, samples, 4000)
        loads = {
            "4,000 tokens": partial(client.call, "Generate", prompt=prompt, max_tokens=1, **GREEDY),
            "DETR": partial(client.call, "Detect", image=samples.photos("coco")[0]),
        }
        for name, load in loads.items():
            runs = [stream_beside(client, load) for _ in range(rounds)]
            alone, beside = sorted(runs, key=lambda run: run[1] / run[0])[rounds // 2]
            yield f"a stream, alone and beside {name} (tokens/s)", alone, beside, "at least 0.33"


ROWS = {"prefix": prefix, "drafting": drafting, "sharing": sharing}


def main(options: argparse.Namespace) -> None:
    table = Table({"Measurement": 52, "First": 7, "Second": 7, "Ratio": 5, "Target": 13})
    for row in options.only:
        results = ROWS[row](tessera_of(options), Samples(options.data), options.limit or 3)
        for name, first, second, target in results:
            table.add([name, f"{first:.1f}", f"{second:.1f}", f"{second / first:.3f}", target])


if __name__ == "__main__":
    parser = make_parser("benchmark-decoding", __doc__, ROWS)
    parser.epilog = "Here --limit is the number of rounds (3)."
    main(parser.parse_args())
