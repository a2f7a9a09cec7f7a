"""Starts `tessera serve` and calls it over gRPC."""

import functools
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import grpc

from measure.samples import ROOT

Input = TypeVar("Input")
Output = TypeVar("Output")

CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
]


@functools.cache
def compile_proto() -> tuple[Any, Any]:
    sys.path.append(str(ROOT / "proto"))
    messages, services = grpc.protos_and_services("tessera/v1/inference.proto")
    return messages, services


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


def call_each(
    call: Callable[[Input], Output], inputs: Sequence[Input], in_flight: int
) -> list[Output]:
    with ThreadPoolExecutor(in_flight) as pool:
        return list(pool.map(call, inputs))


class Client:
    """Calls a server's only model, with one input per request. Thread-safe."""

    def __init__(self, channel: Any, address: str, server_pid: int) -> None:
        self.channel = channel
        self.address = address
        self.server_pid = server_pid
        self.messages, services = compile_proto()
        self.stub = services.InferenceStub(channel)

    def call(self, method: str, **fields: object) -> Any:
        return getattr(self.stub, method)(getattr(self.messages, f"{method}Request")(**fields))

    def is_ready(self) -> bool:
        try:
            return bool(self.call("ListModels").models)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE:
                raise
            return False

    def to_german(self, text: str, beam_size: int = 4) -> str:
        response = self.call(
            "Translate",
            texts=[text],
            source_language="en",
            target_language="de",
            beam_size=beam_size,
        )
        return str(response.translations[0].text)

    def classify(self, item: str | bytes, top_k: int = 1) -> dict[int, float]:
        """Gives scores by label id, best first."""
        field = "text" if isinstance(item, str) else "image"
        response = self.call("Classify", inputs=[{field: item}], top_k=top_k)
        return {label.label_id: label.score for label in response.results[0].labels}

    def best_label(self, item: str | bytes) -> int:
        return next(iter(self.classify(item)))


@dataclass(frozen=True)
class Tessera:
    binary: Path
    device: str
    threads: int

    def command(self, *arguments: object) -> list[str]:
        words = [self.binary, *arguments, "--device", self.device, "--threads", self.threads]
        return [str(word) for word in words]

    @contextmanager
    def serve(self, source: str, precision: str, *flags: str) -> Iterator[Client]:
        port, metrics_port = free_ports(2)
        command = self.command("serve", "--model", source, "--precision", precision, *flags)
        command += ["--grpc-port", str(port), "--metrics-port", str(metrics_port)]
        with (
            tempfile.TemporaryFile("a+") as log,
            subprocess.Popen(command, stdout=log, stderr=log) as server,
            grpc.insecure_channel(f"127.0.0.1:{port}", CHANNEL_OPTIONS) as channel,
        ):
            try:
                client = Client(channel, f"127.0.0.1:{port}", server.pid)
                while not client.is_ready():
                    if server.poll() is not None:
                        raise ChildProcessError(f"tessera exited with status {server.returncode}")
                    time.sleep(0.05)
                yield client
            except Exception:
                log.seek(0)
                sys.stderr.write(log.read())
                raise
            finally:
                server.kill()  # There is nothing to drain.

    def compare(self, source: str, inputs: Path, *flags: object) -> dict[str, float]:
        command = self.command("compare", source, "--inputs", inputs, "--json", *flags)
        report: dict[str, float] = json.loads(subprocess.check_output(command))
        return report
