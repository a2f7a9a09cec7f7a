"""The peers: how each is installed, exported and laid out, and the search for its best."""

import functools
import hashlib
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from measure.peers.job import Job, Layout
from measure.samples import ROOT
from measure.timing import Timing
from measure.worker import call_in, run_or_explain
from measure.workloads import CACHE, Inputs, Workload

EXPORT_VERSION = 1  # Raise it when an exporter changes what it writes.


@dataclass(frozen=True)
class Plan:
    """A layout to try, for any number of cores."""

    batch: int  # At most; a stream gets no more than its share of the inputs in flight.
    stream_per_core: bool = False
    continuous: bool = False

    def layout(self, cores: int, in_flight: int) -> Layout:
        streams = min(cores, in_flight) if self.stream_per_core else 1
        batch = min(self.batch, in_flight // streams)
        return Layout(streams, cores // streams, batch, self.continuous)


def both(batch: int, continuous: bool = False) -> list[Plan]:
    return [Plan(batch, False, continuous), Plan(batch, True, continuous)]


@dataclass(frozen=True)
class Peer:
    title: str
    module: str  # In measure.peers.
    environment: str | None  # Made from scripts/NAME-requirements.txt. None is this one.
    exporter: str | None  # In measure.exports.
    plans: Mapping[str, list[Plan]]  # For each row that it can run.


ENCODER_PLANS = {
    "distilbert": both(16),
    "vit": both(1),
    "resnet": both(1),
    "detr": both(1),
    "segformer": both(1),
}
# DETR takes one photo at a time, since photos of different shapes would be padded.
PYTORCH_BATCHES = {"t5": 16, "smollm2-1": 1, "smollm2-16": 16, "distilbert": 16, "vit": 4}
PYTORCH_BATCHES |= {"resnet": 4, "detr": 1, "segformer": 1}

PEERS = {
    "pytorch": Peer(
        "PyTorch float32",
        "pytorch",
        None,
        None,
        {row: [Plan(batch)] for row, batch in PYTORCH_BATCHES.items()},
    ),
    "ctranslate2": Peer(
        "CTranslate2 int8",
        "ctranslate",
        "peer",
        "decoders.for_ctranslate",
        {"t5": both(16), "smollm2-1": [Plan(1)], "smollm2-16": both(16)},
    ),
    "llama.cpp": Peer(
        "llama.cpp Q8_0",
        "llama",
        "llama",
        "decoders.for_llama",
        {"smollm2-1": [Plan(1)], "smollm2-16": both(16, continuous=True)},
    ),
    "genai": Peer(
        "OpenVINO GenAI int8",
        "openvino_llm",
        "peer",
        "decoders.for_openvino",
        {"smollm2-1": [Plan(1), Plan(1, continuous=True)], "smollm2-16": both(16, continuous=True)},
    ),
    "onnxruntime": Peer(
        "ONNX Runtime int8", "onnx_runtime", "peer", "encoders.for_onnx_runtime", ENCODER_PLANS
    ),
    "openvino": Peer(
        "OpenVINO int8", "openvino_runtime", "peer", "encoders.for_openvino", ENCODER_PLANS
    ),
}


def requirements_of(environment: str) -> Path:
    return ROOT / "scripts" / f"{environment}-requirements.txt"


@functools.cache
def interpreter(environment: str | None) -> str:
    if environment is None:
        return sys.executable
    print(f"Checking build/venv/{environment}; installing it takes minutes", file=sys.stderr)
    script = 'source "$0" && venv "$@"'
    arguments = [ROOT / "scripts" / "common.sh", environment, requirements_of(environment)]
    return run_or_explain(["bash", "-c", script, *map(str, arguments)]).strip() + "/python"


def make_once(folder: Path, environment: str | None, function: str, *arguments: object) -> None:
    """Has `function` fill a folder, which appears whole or not at all."""
    if folder.is_dir():
        return
    python = interpreter(environment)
    print(f"Making {folder}", file=sys.stderr)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch) / folder.name
        draft.mkdir()
        call_in(python, function, draft, *arguments)
        draft.rename(folder)


def exported(peer: Peer, workload: Workload, inputs: Inputs) -> Path:
    versions = hashlib.sha256(requirements_of("peer").read_bytes()).hexdigest()[:8]
    folder = CACHE / f"exports-{EXPORT_VERSION}-{versions}" / f"{workload.model}-{peer.module}"
    if peer.exporter:
        make_once(folder, "peer", f"exports.{peer.exporter}", workload, inputs.spare)
    return folder


def best_timing(
    peer: Peer, row: str, workload: Workload, inputs: Inputs, cores: int, seconds: float
) -> Timing:
    """Tries each layout in a fresh process. Raises ChildProcessError if the peer cannot run."""
    folder = exported(peer, workload, inputs)
    inputs = replace(inputs, spare=[])
    timings: list[Timing] = []
    for layout in dict.fromkeys(plan.layout(cores, workload.in_flight) for plan in peer.plans[row]):
        arguments = peer.module, Job(workload, folder, layout), inputs, seconds
        timings.append(call_in(interpreter(peer.environment), "peers.job.time_peer", *arguments))
    lone = min((t.lone_seconds for t in timings if t.lone_seconds), default=None)
    return replace(min(timings, key=lambda timing: timing.seconds), lone_seconds=lone)
