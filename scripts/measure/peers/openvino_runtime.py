"""OpenVINO in int8."""

import openvino

from measure.peers.encoders import SQUARE_SIDES, end_to_end
from measure.peers.job import Job
from measure.workloads import Run

COMPILES_EACH_SHAPE = True


def load(job: Job) -> list[Run]:
    core, layout = openvino.Core(), job.layout
    model = core.read_model(job.folder / "model.xml")
    if side := SQUARE_SIDES.get(job.workload.model):
        model.reshape([1 if layout.batch == 1 else -1, side, side, 3])
    properties = {
        "PERFORMANCE_HINT": "LATENCY" if layout.streams == 1 else "THROUGHPUT",
        "NUM_STREAMS": str(layout.streams),
        "INFERENCE_NUM_THREADS": layout.streams * layout.threads,
    }
    if job.workload.task == "classify_text":
        properties["INFERENCE_PRECISION_HINT"] = "f32"  # Between int8 layers; bfloat16 is slower.
    compiled = core.compile_model(model, "CPU", properties)

    def stream() -> Run:
        request = compiled.create_infer_request()
        return end_to_end(
            job.workload,
            job.folder,
            lambda feeds: request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple(),
        )

    return [stream() for _ in range(layout.streams)]
