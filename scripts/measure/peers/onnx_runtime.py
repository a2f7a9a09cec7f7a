"""ONNX Runtime in int8."""

from functools import partial

import onnxruntime

from measure.peers.encoders import end_to_end
from measure.peers.job import Job
from measure.workloads import Run


def load(job: Job) -> list[Run]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.layout.threads
    session = onnxruntime.InferenceSession(
        job.folder / "model.onnx", options, providers=["CPUExecutionProvider"]
    )
    return [end_to_end(job.workload, job.folder, partial(session.run, None))] * job.layout.streams
