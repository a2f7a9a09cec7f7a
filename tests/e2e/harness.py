"""Starts the real binary, and talks to it through stubs generated from the .proto file."""

import contextlib
import io
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import types
import urllib.error
import urllib.request
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_tools import protoc
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TESSERA_BINARY", ROOT / "build/release/bin/tessera"))
MODELS = ROOT / "tests/data/models"
SAMPLE_DATA = Path(os.environ.get("TESSERA_SAMPLE_DATA", ROOT.parent / "shared/data"))
# Only a hung test waits this long.
PATIENCE = 120
OFFLINE = {"HF_HUB_OFFLINE": "1"}


def _generate_stubs():
    with tempfile.TemporaryDirectory() as out:
        flags = [f"-I{ROOT / 'proto'}", f"--python_out={out}", f"--grpc_python_out={out}"]
        assert protoc.main(["protoc", *flags, "tessera/v1/inference.proto"]) == 0
        sys.path.insert(0, out)
        from tessera.v1 import inference_pb2, inference_pb2_grpc

        sys.path.remove(out)
    return inference_pb2, inference_pb2_grpc


pb, rpc = _generate_stubs()
_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def environment(changes):
    return os.environ | {"no_proxy": "127.0.0.1", "no_grpc_proxy": "127.0.0.1"} | changes


def wait_for(condition, patience=PATIENCE):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


def run(*arguments, stdin=b"", cwd=None, env=OFFLINE):
    result = subprocess.run(
        [BINARY, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        cwd=cwd,
        env=environment(env),
        timeout=PATIENCE,
    )
    return types.SimpleNamespace(
        code=result.returncode, out=result.stdout.decode(), err=result.stderr.decode()
    )


def records(result):
    return [json.loads(line) for line in result.out.split("\n")[:-1]]


@contextlib.contextmanager
def fails_with(code, text=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code, caught.value.details()
    assert text in caught.value.details()


def picture(width=48, height=36, seed=0, kind="PNG"):
    blocks = Image.frombytes("RGB", (4, 3), random.Random(seed).randbytes(36))
    file = io.BytesIO()
    blocks.resize((width, height), Image.Resampling.BILINEAR).save(file, kind)
    return file.getvalue()


def copy_with_long_context(folder):
    """The tiny Llama with room for `endless` requests."""
    shutil.copytree(MODELS / "llama", folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 1 << 18}))
    return folder


def endless(model="long", **options):
    """A request that would take many minutes."""
    options = {"prompt": "a", "max_tokens": 250_000, "ignore_eos": True} | options
    return pb.GenerateRequest(model=model, **options)


class Server:
    """`tessera serve` on free loopback ports."""

    def __init__(self, *arguments, env=OFFLINE, wait=True, patience=PATIENCE):
        command = [BINARY, "serve", "--grpc-port", "0", "--metrics-port", "0", *map(str, arguments)]
        self.process = subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=environment(env)
        )
        self.log = ""
        self._reader = threading.Thread(target=self._read_log)
        self._reader.start()
        self.channel = None
        try:
            self.address, self.metrics_url = self.wait_for_log(
                r"gRPC on (\S+), metrics on (\S+)/metrics"
            ).groups()
            if wait:
                self.wait_for_log("Ready", patience)
        except BaseException:
            self.__exit__()
            raise
        self.channel = self.connect()
        self.stub = rpc.InferenceStub(self.channel)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.channel is not None:
            self.channel.close()
        self.process.kill()
        self.process.wait()
        self._reader.join()

    def _read_log(self):
        with self.process.stderr as lines:
            for line in lines:
                self.log += line

    def wait_for_log(self, pattern, patience=PATIENCE):
        wait_for(lambda: re.search(pattern, self.log) or not self._reader.is_alive(), patience)
        found = re.search(pattern, self.log)
        assert found, self.log
        return found

    def connect(self, *options):
        return grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0), *options])

    def get(self, path, method="GET"):
        """The HTTP status and body."""
        request = urllib.request.Request(self.metrics_url + path, method=method)
        try:
            with _http.open(request, timeout=PATIENCE) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()

    def families(self):
        return list(text_string_to_metric_families(self.get("/metrics")[1]))

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        return sum(
            sample.value
            for family in self.families()
            for sample in family.samples
            if sample.name == f"tessera_{name}" and labels.items() <= sample.labels.items()
        )

    def is_serving(self, service=""):
        request = health_pb2.HealthCheckRequest(service=service)
        reply = health_pb2_grpc.HealthStub(self.channel).Check(request)
        return reply.status == health_pb2.HealthCheckResponse.SERVING

    def wait_until_idle(self):
        gauges = ("requests_waiting", "requests_running", "kv_cache_usage_ratio")
        wait_for(lambda: not any(self.metric(name) for name in gauges))
