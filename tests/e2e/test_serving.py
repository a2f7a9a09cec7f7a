"""Many calls at once, and calls that end early."""

import contextlib
import subprocess

import grpc
from google.rpc import error_details_pb2
from grpc_status import rpc_status
from harness import BINARY, endless, environment, fails_with, pb, picture, rpc, wait_for


@contextlib.contextmanager
def full_queue(server):
    """Has the model "narrow" decode all the sequences that it can, with one more call waiting."""
    calls = []
    try:
        while len(calls) < 256 // 32:
            calls.append(server.stub.Generate.future(endless("narrow", beam_size=32)))
            wait_for(lambda: server.metric("requests_running", model="narrow") == len(calls))
        calls.append(server.stub.Generate.future(endless("narrow", beam_size=32)))
        wait_for(lambda: server.metric("requests_waiting", model="narrow") == 1)
        yield
    finally:
        for call in calls:
            call.cancel()


def test_an_answer_does_not_depend_on_the_calls_beside_it(server, stub):
    calls = []
    for i in range(8):
        text = "The house by the old bridge is small. "[: 4 + 4 * i]
        image = picture(40 + 9 * i, 70 - 4 * i, seed=i)
        languages = {"source_language": "en", "target_language": "fr"}
        sampling = {"temperature": i % 2, "seed": i, "logprobs": True}
        calls += [
            (stub.Translate, pb.TranslateRequest(texts=[text], **languages)),
            (stub.Generate, pb.GenerateRequest(prompt=text, max_tokens=30, **sampling)),
            (stub.Classify, pb.ClassifyRequest(inputs=[{"text": text}])),
            (stub.Classify, pb.ClassifyRequest(inputs=[{"image": image}], max_patches=5 + i)),
            (stub.Detect, pb.DetectRequest(image=image, threshold=0)),
            (stub.Segment, pb.SegmentRequest(image=image)),
        ]
    for method, request in calls:
        method(request)  # From here on, `cached_tokens` stays the same.
    alone = [method(request) for method, request in calls]

    def shared_batches():
        return server.metric("batch_items_sum") - server.metric("batch_items_count")

    before = shared_batches()
    futures = [method.future(request) for method, request in calls * 2]
    bad = stub.Classify.future(pb.ClassifyRequest(inputs=[{"image": b"not an image"}]))
    assert [future.result() for future in futures] == alone * 2
    assert bad.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert shared_batches() > before


def test_cancelling_frees_the_pages(server, stub):
    before = server.metric("requests_total", model="long", code="CANCELLED")
    stream = stub.GenerateStream(endless())
    unary = stub.Generate.future(endless(beam_size=2))
    assert next(stream).token_ids
    wait_for(lambda: server.metric("requests_running", model="long") == 2)
    assert server.metric("kv_cache_usage_ratio", model="long") > 0
    # A short call is not stuck behind them.
    assert stub.Generate(endless(max_tokens=3)).usage.completion_tokens == 3
    stream.cancel()
    unary.cancel()
    server.wait_until_idle()
    assert server.metric("requests_total", model="long", code="CANCELLED") == before + 2


def test_a_deadline_ends_the_work(server, stub):
    with fails_with("DEADLINE_EXCEEDED"):
        stub.Generate(endless(), timeout=0.5)
    with fails_with("DEADLINE_EXCEEDED"):
        list(stub.GenerateStream(endless(), timeout=0.5))
    server.wait_until_idle()
    assert server.metric("requests_total", model="long", code="DEADLINE_EXCEEDED") > 0


def test_calls_that_end_at_every_stage_leave_nothing_behind(server, stub):
    calls = [
        method(endless(prompt="a b " * (1 + i % 40)), timeout=i / 2000)
        for i in range(200)
        for method in (stub.Generate.future, stub.GenerateStream)
    ]
    for call in calls[::3]:
        call.cancel()
    for call in calls[1::2]:
        with contextlib.suppress(grpc.RpcError):
            list(call)
    assert {call.code().name for call in calls} <= {"CANCELLED", "DEADLINE_EXCEEDED"}
    server.wait_until_idle()


def test_a_full_queue_says_when_to_retry_and_spares_other_models(server, stub):
    with full_queue(server):
        refused = stub.Generate.future(endless("narrow")).exception()
        assert refused.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        retry = error_details_pb2.RetryInfo()
        assert rpc_status.from_call(refused).details[0].Unpack(retry)
        assert retry.retry_delay.ToNanoseconds() > 0
        assert stub.Generate(endless(max_tokens=1)).token_ids
        assert server.get("/livez")[0] == 200
    server.wait_until_idle()
    assert stub.Generate(endless("narrow", max_tokens=1)).token_ids


def test_the_commands_retry_overload(server):
    def refusals():
        return server.metric("requests_total", model="narrow", code="RESOURCE_EXHAUSTED")

    flags = ["--server", server.address, "--model", "narrow", "--max-tokens", "2"]
    before = refusals()
    with full_queue(server):
        command = subprocess.Popen([BINARY, "generate", *flags, "a"], env=environment({}))
        wait_for(lambda: refusals() >= before + 2 or command.poll() is not None)
    assert command.wait() == 0


def test_a_stream_that_nobody_reads_is_cancelled_and_holds_up_no_other(server, stub):
    small_window = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 64)]
    with server.connect(*small_window) as channel:
        unread = rpc.InferenceStub(channel).GenerateStream(endless())
        next(unread)
        parts = stub.GenerateStream(endless(max_tokens=300))
        assert sum(len(part.token_ids) for part in parts) == 300
        server.wait_until_idle()
        with fails_with("CANCELLED"):
            list(unread)


def test_metrics_count_calls_and_tokens(server, stub):
    def counts():
        return [
            server.metric("requests_total", model="llama", task="generate", code="OK"),
            server.metric("requests_total", model="llama", code="INVALID_ARGUMENT"),
            server.metric("request_duration_seconds_count", model="llama"),
            server.metric("tokens_total", model="llama", kind="prompt"),
            server.metric("tokens_total", model="llama", kind="completion"),
            server.metric("queue_duration_seconds_count", model="llama"),
            server.metric("time_to_first_token_seconds_count", model="llama"),
            server.metric("inter_token_latency_seconds_count", model="llama"),
        ]

    before = counts()
    usage = stub.Generate(endless("llama", prompt="The house", max_tokens=6)).usage
    with fails_with("INVALID_ARGUMENT"):
        stub.Generate(pb.GenerateRequest())
    added = [after - earlier for after, earlier in zip(counts(), before, strict=True)]
    assert added == [1, 1, 2, usage.prompt_tokens, 6, 1, 1, 5]


def test_metrics_all_carry_a_model_that_no_request_chose(server, stub):
    with fails_with("NOT_FOUND"):
        stub.Detect(pb.DetectRequest(model="invented"))
    families = server.families()
    assert {family.name.removeprefix("tessera_"): family.type for family in families} == {
        "requests": "counter",
        "tokens": "counter",
        "draft_tokens": "counter",
        "draft_tokens_accepted": "counter",
        "requests_waiting": "gauge",
        "requests_running": "gauge",
        "kv_cache_usage_ratio": "gauge",
        "request_duration_seconds": "histogram",
        "queue_duration_seconds": "histogram",
        "time_to_first_token_seconds": "histogram",
        "inter_token_latency_seconds": "histogram",
        "batch_items": "histogram",
        "batch_rows": "histogram",
    }
    labels = {sample.labels["model"] for family in families for sample in family.samples}
    loaded = {model.name for model in stub.ListModels(pb.ListModelsRequest()).models}
    assert labels == loaded | {"(none)"}
    assert server.get("/metrics", "HEAD") == (200, "")
    assert server.get("/metrics", "POST")[0] == 405
    assert server.get("/other")[0] == 404
