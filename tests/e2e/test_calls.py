"""Each call of the service: its answers and its statuses."""

import io
from collections import Counter

import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from harness import fails_with, pb, picture
from PIL import Image

GERMAN = {"source_language": "en", "target_language": "de"}


def test_translate(stub):
    texts = ["The house is small.", "", "Good night."]
    reply = stub.Translate(pb.TranslateRequest(texts=texts, **GERMAN))
    alone = stub.Translate(pb.TranslateRequest(texts=texts[2:], **GERMAN))
    assert (reply.model, reply.revision) == ("t5", "")
    assert reply.translations[1].text == ""
    assert reply.translations[2] == alone.translations[0]
    assert reply.translations[0].score < 0
    assert reply.usage.prompt_tokens > alone.usage.prompt_tokens > 0


def test_a_language_that_every_pair_shares_may_be_left_out(stub):
    request = pb.TranslateRequest(texts=["Good night."], **GERMAN)
    expected = stub.Translate(request).translations
    request.ClearField("source_language")
    assert stub.Translate(request).translations == expected


def test_translate_marks_what_it_cuts(stub):
    request = pb.TranslateRequest(texts=["Hi.", "house " * 400], max_tokens=1, **GERMAN)
    with fails_with("INVALID_ARGUMENT", "texts[1]"):
        stub.Translate(request)
    request.truncate = True
    reply = stub.Translate(request)
    assert [translation.truncated for translation in reply.translations] == [False, True]
    assert reply.translations[1].finish_reason == pb.FINISH_REASON_LENGTH


def test_generate(stub):
    prompt = "The old bridge"
    reply = stub.Generate(
        pb.GenerateRequest(
            prompt=prompt, max_tokens=9, ignore_eos=True, logprobs=True, prompt_logprobs=True
        )
    )
    ids = stub.Tokenize(pb.TokenizeRequest(model="llama", text=prompt)).token_ids
    assert reply.model == "llama"
    assert reply.finish_reason == pb.FINISH_REASON_LENGTH
    assert len(reply.token_ids) == len(reply.logprobs) == reply.usage.completion_tokens == 9
    assert len(reply.prompt_logprobs) + 1 == reply.usage.prompt_tokens == len(ids)


def test_every_sampling_option_reaches_the_model(stub):
    def tokens(**options):
        request = pb.GenerateRequest(prompt="The", max_tokens=24, ignore_eos=True, **options)
        return list(stub.Generate(request).token_ids)

    greedy = tokens(temperature=0)
    sampled = tokens(temperature=5, seed=1)
    assert sampled == tokens(temperature=5, seed=1)
    assert greedy != sampled != tokens(temperature=5, seed=2)
    for narrowed in ({"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1}):
        assert tokens(temperature=5, seed=1, **narrowed) == greedy
    assert tokens(temperature=0, repetition_penalty=0.05) != greedy


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 2, "seed": 7, "logprobs": True, "prompt_logprobs": True},
        {"temperature": 2, "seed": 7, "stop": ["e", "a"]},
        {"beam_size": 3},
        {"model": "t5"},
    ],
)
def test_a_stream_adds_up_to_the_whole_answer(stub, options):
    request = pb.GenerateRequest(prompt="The old bridge", max_tokens=60, **options)
    parts = list(stub.GenerateStream(request))
    assert not any(part.HasField("usage") or part.finish_reason for part in parts[:-1])
    joined = pb.GenerateResponse()
    for part in parts:
        joined.MergeFrom(part)
    joined.text = "".join(part.text for part in parts)
    assert joined == stub.Generate(request)
    assert not any(stop in joined.text for stop in request.stop)


def test_classify_finds_the_model_by_the_kind_of_input(stub):
    texts = stub.Classify(
        pb.ClassifyRequest(inputs=[{"text": "a"}, {"text": "a", "text_pair": "b"}])
    )
    images = stub.Classify(pb.ClassifyRequest(inputs=[{"image": picture()}]))
    assert (texts.model, images.model) == ("bert", "vit")
    assert texts.results[0] != texts.results[1]
    assert sum(label.score for label in texts.results[0].labels) == pytest.approx(1)
    scores = [label.score for label in images.results[0].labels]
    assert len(scores) == 5
    assert scores == sorted(scores, reverse=True)
    native = pb.ClassifyRequest(inputs=[{"image": picture()}], max_patches=6, top_k=2)
    labels = stub.Classify(native).results[0].labels
    assert len(labels) == 2
    assert labels[0].score != scores[0]


def test_a_model_has_its_own_precision_and_labels(stub):
    def labels(model):
        reply = stub.Classify(pb.ClassifyRequest(model=model, inputs=[{"text": "the house"}]))
        return sorted(reply.results[0].labels, key=lambda label: label.label_id)

    assert [label.name for label in labels("exact")] == ["bad", "fair", "good"]
    assert labels("exact")[0].score != labels("bert")[0].score
    assert labels("exact")[0].score == pytest.approx(labels("bert")[0].score, abs=0.05)


def test_detect(stub):
    reply = stub.Detect(pb.DetectRequest(image=picture(90, 60, kind="JPEG"), threshold=0))
    assert (reply.model, reply.width, reply.height) == ("detr", 90, 60)
    assert reply.objects
    for found in reply.objects:
        assert found.name
        assert found.box.x_min <= found.box.x_max
        assert found.box.y_min <= found.box.y_max
    assert not stub.Detect(pb.DetectRequest(image=picture(), threshold=1)).objects


def test_segment(stub):
    reply = stub.Segment(pb.SegmentRequest(image=picture(77, 51)))
    mask = Image.open(io.BytesIO(reply.mask))
    assert (mask.mode, mask.size) == ("I;16", (77, 51))
    assert mask.size == (reply.width, reply.height)
    areas = Counter(memoryview(mask.tobytes()).cast("H"))
    assert areas == {segment.segment_id: segment.area for segment in reply.segments}


def test_list_models(stub):
    models = {model.name: model for model in stub.ListModels(pb.ListModelsRequest()).models}
    assert models["t5"].tasks == ["translate", "generate"]
    assert pb.LanguagePair(source="en", target="fr") in models["t5"].languages
    assert (models["bert"].precision, models["exact"].precision) == ("int8", "float32")
    assert (models["bert"].is_default, models["exact"].is_default) == (True, False)
    assert (models["bert"].max_input_tokens, models["llama"].max_context) == (64, 512)
    assert (models["vit"].input, models["vit"].patch_size) == ("image", 8)
    assert (models["narrow"].max_queue, models["long"].max_queue) == (1, 1024)


@pytest.mark.parametrize(
    ("method", "fields", "text"),
    [
        ("Translate", {"texts": ["a"]}, "language"),
        ("Translate", {"texts": ["a"], "beam_size": 0, **GERMAN}, "beam_size"),
        ("Translate", {"texts": ["a"], "length_penalty": 1e9, **GERMAN}, "length_penalty"),
        ("Translate", {"model": "vit", "texts": ["a"]}, '"vit" cannot translate'),
        ("Generate", {}, "prompt"),
        ("Generate", {"prompt": "a", "max_tokens": 0}, "max_tokens"),
        ("Generate", {"prompt": "a", "temperature": float("nan")}, "temperature"),
        ("Generate", {"prompt": "a " * 2000}, "511"),
        ("Classify", {}, "inputs"),
        ("Classify", {"inputs": [{"text": ""}] * 4097}, "4097 items, and the limit is 4096"),
        ("Classify", {"inputs": [{}]}, "inputs[0]"),
        ("Classify", {"inputs": [{"text": "a"}, {"image": picture()}]}, "inputs[1]"),
        ("Classify", {"inputs": [{"image": picture()}, {"image": b"text"}]}, "inputs[1]"),
        ("Classify", {"inputs": [{"text": "a"}], "top_k": -1}, "top_k"),
        ("Detect", {"image": picture()[:200]}, "image"),
        ("Detect", {"image": picture(), "threshold": 2}, "threshold"),
        ("Segment", {}, "image"),
        ("Tokenize", {"text": "a"}, "name one of t5, llama"),
        ("Tokenize", {"model": "t5", "text": " " * (5 << 20)}, "bytes, and the limit is 4194304"),
    ],
)
def test_bad_input_names_its_cause(stub, method, fields, text):
    with fails_with("INVALID_ARGUMENT", text):
        getattr(stub, method)(getattr(pb, f"{method}Request")(**fields))


@pytest.mark.parametrize("name", ["nobody", "é" * 50_000], ids=["short", "long"])
def test_an_unknown_model_lists_the_loaded_ones(stub, name):
    with fails_with("NOT_FOUND", "t5, llama, long"):
        stub.Detect(pb.DetectRequest(model=name))
    with fails_with("NOT_FOUND", "t5, llama, long"):
        list(stub.GenerateStream(pb.GenerateRequest(model=name)))


@pytest.mark.parametrize(
    ("method", "wire", "text"),
    [
        ("Classify", b"\x12\x00" * 70_000, "inputs brings the request past the limit of 65536"),
        ("Classify", (b"\x12\x64" + b"\x78\x00" * 50) * 1400, "inputs brings"),
        ("ListModels", b"\x7a\x00" * 70_000, "an unknown field brings"),
        ("Detect", b"\x7b" + b"\x7a\x00" * 70_000 + b"\x7c", "not a valid"),
        ("Tokenize", b"\x12\x01\xff", "not UTF-8"),
        ("GenerateStream", b"\x12\x05a", "not a valid tessera.v1.GenerateRequest"),
    ],
    ids=["items", "nested", "unknown", "group", "encoding", "cut"],
)
def test_a_request_is_checked_before_it_is_parsed(server, method, wire, text):
    with fails_with("INVALID_ARGUMENT", text):
        server.channel.unary_unary(f"/tessera.v1.Inference/{method}")(wire)


def test_a_request_may_be_64_mib(stub):
    with fails_with("INVALID_ARGUMENT", "image"):
        stub.Detect(pb.DetectRequest(image=bytes((64 << 20) - 16)))
    with fails_with("RESOURCE_EXHAUSTED", "67108864"):
        stub.Detect(pb.DetectRequest(image=bytes(64 << 20)))


def test_health_and_reflection(server):
    assert server.is_serving()
    assert server.is_serving("tessera.v1.Inference")
    database = ProtoReflectionDescriptorDatabase(server.channel)
    assert "tessera.v1.Inference" in database.get_services()
    file = database.FindFileContainingSymbol("tessera.v1.Inference")
    assert "GenerateStream" in [method.name for method in file.service[0].method]
    health = database.FindFileContainingSymbol("grpc.health.v1.Health")
    assert [method.name for method in health.service[0].method] == ["Check", "Watch"]
