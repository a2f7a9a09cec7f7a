"""CTranslate2 in int8."""

from collections.abc import Sequence
from typing import Any

import ctranslate2

from measure.peers.job import Job
from measure.peers.text import from_text, load_tokenizer
from measure.workloads import BEAM_SIZE, Run

T5_PREFIX = "translate English to German: "


def open_model(kind: Any, job: Job) -> Any:
    threads = {"inter_threads": job.layout.streams, "intra_threads": job.layout.threads}
    return kind(str(job.folder), compute_type="int8", **threads)


def translator(job: Job) -> Run:
    tokenizer = load_tokenizer(job.folder)
    model = open_model(ctranslate2.Translator, job)

    def run(texts: Sequence[str]) -> Any:
        sources = [e.tokens for e in tokenizer.encode_batch([T5_PREFIX + text for text in texts])]
        results = model.translate_batch(sources, beam_size=BEAM_SIZE)
        return [tokenizer.decoder.decode(result.hypotheses[0]) for result in results]

    return run


def generator(job: Job) -> Run:
    tokenizer = load_tokenizer(job.folder)
    model = open_model(ctranslate2.Generator, job)

    def continue_ids(prompts: list[list[int]], counts: list[int]) -> list[list[int]]:
        written: list[list[int]] = [[] for _ in prompts]

        def is_done(step: Any) -> bool:
            """A finished prompt leaves its batch."""
            written[step.batch_id].append(step.token_id)
            return bool(len(written[step.batch_id]) == counts[step.batch_id])

        model.generate_batch(
            [[tokenizer.id_to_token(token) for token in prompt] for prompt in prompts],
            max_length=max(counts) + max(map(len, prompts)),
            include_prompt_in_result=False,
            end_token=[],
            callback=is_done,
        )
        return written

    return from_text(job.folder, continue_ids)


def load(job: Job) -> list[Run]:
    run = translator(job) if job.workload.task == "translate" else generator(job)
    return [run] * job.layout.streams
