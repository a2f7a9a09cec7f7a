"""llama.cpp in Q8_0, batched continuously through its C interface."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import llama_cpp as llama
import numpy as np

from measure.peers.job import Job, Layout
from measure.peers.text import from_text
from measure.workloads import Run

SLOT_TOKENS = 512  # Holds the longest prompt with its output.


@dataclass
class Sequence:
    unread: list[int]
    written: list[int]
    count: int
    position: int = 0
    last_row: int = 0


class Batcher:
    def __init__(self, model: Any, layout: Layout) -> None:
        settings = llama.llama_context_default_params()
        settings.n_seq_max = self.slots = layout.batch
        settings.n_ctx = settings.n_batch = SLOT_TOKENS * layout.batch
        settings.n_threads = settings.n_threads_batch = layout.threads
        settings.kv_unified = True  # Faster for sequences of mixed lengths.
        self.context = llama.llama_init_from_model(model, settings)
        self.batch = llama.llama_batch_init(settings.n_batch, 0, 1)
        self.vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def __call__(self, prompts: list[list[int]], counts: list[int]) -> list[list[int]]:
        sequences = [Sequence(p, [], count) for p, count in zip(prompts, counts, strict=True)]
        waiting = deque(sequences)
        running: dict[int, Sequence] = {}
        while waiting or running:
            for slot in range(self.slots):
                if waiting and slot not in running:
                    llama.llama_memory_seq_rm(llama.llama_get_memory(self.context), slot, -1, -1)
                    running[slot] = waiting.popleft()
            self.step(running)
            running = {slot: s for slot, s in running.items() if len(s.written) < s.count}
        return [sequence.written for sequence in sequences]

    def step(self, running: dict[int, Sequence]) -> None:
        batch, row = self.batch, 0
        for slot, sequence in sorted(running.items()):
            for token in sequence.unread:
                batch.token[row], batch.pos[row], batch.logits[row] = token, sequence.position, 0
                batch.n_seq_id[row], batch.seq_id[row][0] = 1, slot
                sequence.position += 1
                row += 1
            sequence.last_row = row - 1
            batch.logits[row - 1] = 1
        batch.n_tokens = row
        if status := llama.llama_decode(self.context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        for sequence in running.values():
            logits = llama.llama_get_logits_ith(self.context, sequence.last_row)
            sequence.unread = [int(np.ctypeslib.as_array(logits, (self.vocabulary,)).argmax())]
            sequence.written += sequence.unread


def load(job: Job) -> list[Run]:
    llama.llama_backend_init()
    file = bytes(job.folder / "model.gguf")
    model = llama.llama_model_load_from_file(file, llama.llama_model_default_params())
    if not model:
        raise RuntimeError(f"llama.cpp cannot load {job.folder}")
    return [from_text(job.folder, Batcher(model, job.layout)) for _ in range(job.layout.streams)]
