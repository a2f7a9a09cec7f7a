"""OpenVINO GenAI with int8 weights: its stateful pipeline, or continuous batching."""

from collections import deque
from typing import Any

import numpy as np
import openvino
import openvino_genai as genai

from measure.peers.job import Job
from measure.peers.text import Continue, from_text
from measure.workloads import Run


def greedy(count: int) -> Any:
    return genai.GenerationConfig(max_new_tokens=count, ignore_eos=True)


def as_tensor(prompt: list[int]) -> Any:
    return openvino.Tensor(np.array([prompt], np.int64))


def stateful(job: Job, properties: dict[str, object]) -> Continue:
    pipeline = genai.LLMPipeline(job.folder, "CPU", ATTENTION_BACKEND="SDPA", **properties)
    return lambda prompts, counts: [
        pipeline.generate(as_tensor(prompt), greedy(count)).tokens[0]
        for prompt, count in zip(prompts, counts, strict=True)
    ]


def continuous(job: Job, properties: dict[str, object]) -> Continue:
    scheduler = genai.SchedulerConfig()
    scheduler.enable_prefix_caching = False  # Passes repeat their prompts.
    scheduler.num_kv_blocks = 16 * job.layout.batch  # Of 32 tokens each.
    pipeline = genai.ContinuousBatchingPipeline(job.folder, scheduler, "CPU", properties)

    def continue_ids(prompts: list[list[int]], counts: list[int]) -> list[list[int]]:
        waiting = deque(range(len(prompts)))
        running: dict[int, Any] = {}
        written: list[list[int]] = [[] for _ in prompts]
        while waiting or running:
            while waiting and len(running) < job.layout.batch:
                i = waiting.popleft()
                running[i] = pipeline.add_request(i, as_tensor(prompts[i]), greedy(counts[i]))
            pipeline.step()
            for i, handle in list(running.items()):
                if handle.get_status() != genai.GenerationStatus.RUNNING:
                    written[i] = running.pop(i).read_all()[0].generated_ids
        return written

    return continue_ids


def load(job: Job) -> list[Run]:
    properties: dict[str, object] = {"INFERENCE_NUM_THREADS": job.layout.threads}
    if job.layout.streams > 1:
        properties["ENABLE_CPU_PINNING"] = False  # Each pipeline would take the first core.
    make = continuous if job.layout.continuous else stateful
    return [from_text(job.folder, make(job, properties)) for _ in range(job.layout.streams)]
