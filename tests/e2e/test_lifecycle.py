"""Starting and stopping the server."""

import contextlib
import shlex
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from harness import (
    BINARY,
    MODELS,
    PATIENCE,
    Server,
    endless,
    fails_with,
    pb,
    picture,
    run,
    wait_for,
)

ANY_PORTS = ("--grpc-port", 0, "--metrics-port", 0)
COMMIT = "0123456789abcdef" * 2 + "01234567"


def test_a_loading_server_is_live_but_not_ready(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
            "HF_TOKEN": "",
        }
        with Server("--model", "owner/name", env=env, wait=False) as server:
            assert server.get("/livez")[0] == 200
            assert server.get("/readyz")[0] == 503
            assert not server.is_serving()
            with fails_with("UNAVAILABLE", "loading"):
                server.stub.Generate(endless())
            with fails_with("UNAVAILABLE", "loading"):
                server.stub.ListModels(pb.ListModelsRequest())
            server.process.terminate()
            assert server.process.wait(PATIENCE) == 0


def test_defaults_that_cannot_be_fetched_are_left_out(tmp_path):
    nothing = run("serve", *ANY_PORTS, "--cache-dir", tmp_path)
    assert nothing.code == 1
    assert "no default model could be fetched" in nothing.err

    cached = tmp_path / "models--google-t5--t5-small"
    shutil.copytree(MODELS / "t5", cached / "snapshots" / COMMIT)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(COMMIT)
    with Server("--cache-dir", tmp_path) as server:
        assert server.log.count("Left out the default model") == 5
        reply = server.stub.Tokenize(pb.TokenizeRequest(text="a"))
        assert (reply.model, reply.revision) == ("google-t5/t5-small", COMMIT)


@pytest.mark.parametrize("source", ["owner/name", "./missing", MODELS])
def test_a_named_model_must_load(tmp_path, source):
    models = ("--model", MODELS / "bert", "--model", f"mine={source}")
    result = run("serve", *ANY_PORTS, "--cache-dir", tmp_path, *models)
    assert result.code == 1
    assert "cannot load mine" in result.err


def test_a_port_in_use_is_an_error(server):
    grpc_port, metrics_port = (url.split(":")[-1] for url in (server.address, server.metrics_url))
    for ports, flag in (((grpc_port, 0), "--grpc-port"), ((0, metrics_port), "--metrics-port")):
        result = run("serve", "--grpc-port", ports[0], "--metrics-port", ports[1])
        assert result.code == 1
        assert flag in result.err


def test_the_suggested_calls_work(server, tmp_path):
    (tmp_path / "photo.jpg").write_bytes(picture(kind="JPEG"))
    server.wait_for_log(" segment --server .*\n")
    suggestions = [shlex.split(line) for line in server.log.split("Try:\n")[1].splitlines()]
    assert {words[0] for words in suggestions} == {str(BINARY)}
    tasks = {words[1] for words in suggestions}
    assert tasks == {"translate", "generate", "classify", "detect", "segment"}
    for words in suggestions:
        result = run(*words[1:], cwd=tmp_path)
        assert result.code == 0, result.err


def test_calls_are_accepted_during_the_drain_delay(long_model):
    with Server("--model", long_model, "--drain-delay", "1h") as server:
        assert server.get("/readyz")[0] == 200
        server.process.terminate()
        wait_for(lambda: server.get("/readyz")[0] == 503)
        assert not server.is_serving()
        assert server.get("/livez")[0] == 200
        assert server.stub.Generate(endless(max_tokens=2)).token_ids
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE) == 130


def test_draining_refuses_new_calls_and_finishes_accepted_ones(long_model):
    with Server("--model", long_model, "--drain-timeout", "1h") as server:
        holder = server.stub.Generate.future(endless())
        wait_for(lambda: server.metric("requests_running") == 1)
        accepted = server.stub.GenerateStream(endless(max_tokens=2000))
        tokens = len(next(accepted).token_ids)
        server.process.terminate()
        wait_for(lambda: server.stub.ListModels.future(pb.ListModelsRequest()).exception())
        with fails_with("UNAVAILABLE", "draining"):
            server.stub.Generate(endless())
        assert tokens + sum(len(part.token_ids) for part in accepted) == 2000
        assert not holder.done()
        holder.cancel()
        assert server.process.wait(PATIENCE) == 0


def test_every_call_gets_a_status_when_the_drain_times_out(long_model):
    with Server("--model", long_model, "--drain-timeout", 0.1) as server:
        running = server.stub.Generate.future(endless())
        unread = server.stub.GenerateStream(endless())
        wait_for(lambda: server.metric("requests_running") == 2)
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
        assert running.code() == grpc.StatusCode.UNAVAILABLE
        with fails_with("UNAVAILABLE"):
            list(unread)


def test_steady_traffic_sees_only_answers_and_unavailable(long_model):
    def codes_until_exit(_):
        codes = set()
        while server.process.poll() is None:
            codes.add(server.stub.Generate.future(endless(max_tokens=4)).code().name)
        return codes

    with Server("--model", long_model) as server, ThreadPoolExecutor(16) as pool:
        seen = pool.map(codes_until_exit, range(16))
        try:
            wait_for(lambda: server.metric("requests_total", code="OK") > 100)
        finally:
            server.process.terminate()
        assert set().union(*seen) == {"OK", "UNAVAILABLE"}
        assert server.process.returncode == 0


def test_probes_are_answered_beside_silent_connections(server):
    host, port = server.metrics_url.removeprefix("http://").split(":")
    with contextlib.ExitStack() as silent:
        for _ in range(100):
            silent.enter_context(socket.create_connection((host, int(port))))
        assert server.get("/readyz?verbose") == (200, "ok\n")


def test_both_ports_can_listen_on_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with Server("--model", MODELS / "bert", "--host", "::1") as server:
        assert server.address.startswith("[::1]:")
        assert server.is_serving()
        assert server.get("/readyz")[0] == 200


def test_a_prompt_that_can_never_fit_the_kv_pool_is_not_worth_a_retry(long_model):
    with Server("--model", long_model, "--kv-cache-bytes", "64KiB") as server:
        with fails_with("INVALID_ARGUMENT", "KV"):
            server.stub.Generate(endless(prompt="a b " * 5000, max_tokens=1))
        assert server.stub.Generate(endless(max_tokens=4)).usage.completion_tokens == 4
