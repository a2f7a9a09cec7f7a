"""The command line, against a server and in process."""

import base64
import json
import math
import re
import socket

import pytest
from google.protobuf import json_format
from harness import MODELS, pb, picture, records, run
from PIL import Image

GERMAN = ("--from", "en", "--to", "de")


@pytest.fixture
def call(server, tmp_path):
    def command(task, *arguments, **options):
        return run(task, "--server", server.address, *arguments, cwd=tmp_path, **options)

    return command


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos/sub").mkdir(parents=True)
    (tmp_path / "photos/a.png").write_bytes(picture(seed=1))
    (tmp_path / "photos/sub/a.png").write_bytes(picture(60, 40, seed=2))
    return tmp_path / "photos"


def response(record, kind):
    return json_format.ParseDict(record, kind(), ignore_unknown_fields=True)


def test_help_version_and_usage_errors():
    assert re.fullmatch(r"tessera \d+\.\d+\.\d+\n", run("--version").out)
    assert "Examples:" in run("--help").out
    assert "tessera detect photo.jpg" in run("detect", "--help").out
    for arguments, cause in [
        ((), "Examples"),
        (("translate",), "INPUT"),
        (("generate", "--seed", "-1", "a"), "--seed"),
        (("generate", "--top-k", "1.5", "a"), "--top-k"),
        (("detect", "--draw", "a.png"), "--output"),
        (("classify", "--server", "127.0.0.1:1", "--precision", "int8", "a"), "--server"),
        (("serve", "--precision", "int4"), "int8 or float32"),
    ]:
        result = run(*arguments)
        assert (result.code, result.out) == (2, "")
        assert cause in result.err


@pytest.mark.parametrize("task", ["Translate", "Generate", "Classify", "Detect", "Segment"])
def test_every_option_of_a_request_has_a_flag(task):
    fields = set(getattr(pb, f"{task}Request").DESCRIPTOR.fields_by_name)
    flags = set(re.findall(r"--([\w-]+)", run(task.lower(), "--help").out))
    assert {name.replace("_", "-") for name in fields - {"texts", "inputs", "image"}} <= flags


def test_inputs_keep_their_order_and_are_never_guessed(call, tmp_path):
    (tmp_path / "a.txt").write_text("One.\nTwo.\n")
    arguments = ["a.txt", "--file", "a.txt", "[a, b]", "--text", "-", "-", "serve", "--", "--x"]
    result = call("translate", *GERMAN, "--json", "--lines", *arguments, stdin=b"Piped.\n")
    inputs = [record["input"] for record in records(result)]
    assert inputs == ["a.txt", "One.", "Two.", "[a, b]", "-", "Piped.", "serve", "--x"]

    missing = run("classify", "A fine film.")
    assert missing.code == 1
    assert "No such file" in missing.err
    assert "--text" in missing.err


def test_translate_prints_what_the_service_answers(call, stub, tmp_path):
    texts = ["The house.", "", "Good night."]
    request = pb.TranslateRequest(
        texts=texts, source_language="en", target_language="de", beam_size=2, max_tokens=7
    )
    expected = "".join(f"{one.text}\n" for one in stub.Translate(request).translations)
    flags = (*GERMAN, "--beam-size", 2, "--max-tokens", 7, "--file", "a.txt")
    for saved in ("\n".join(texts), "\ufeff" + "\r\n".join(texts) + "\r\n"):
        (tmp_path / "a.txt").write_bytes(saved.encode())
        assert call("translate", *flags).out == expected
        assert call("translate", *flags, "--lines", "--output", "out").out == expected
        assert (tmp_path / "out/a.txt").read_bytes().decode() == expected


def test_generate_streams_the_same_text_in_process(call, stub):
    request = pb.GenerateRequest(prompt="The", max_tokens=20, temperature=1.5, seed=2**63)
    flags = ("--max-tokens", 20, "--temperature", 1.5, "--seed", 2**63, "The")
    expected = stub.Generate(request)
    assert response(records(call("generate", "--json", *flags))[0], type(expected)) == expected
    assert call("generate", *flags).out == expected.text + "\n"
    local = run("generate", "--model", MODELS / "llama", *flags)
    assert (local.code, local.out, local.err) == (0, expected.text + "\n", "")


def test_chat_flags_build_the_messages(call, stub, tmp_path):
    turns = [("system", "Be brief."), ("user", "a=b"), ("assistant", "Yes."), ("user", "Why?")]
    messages = [{"role": role, "content": content} for role, content in turns]
    (tmp_path / "chat.json").write_text(json.dumps(messages))
    request = pb.GenerateRequest(messages=messages, max_tokens=8, temperature=0)
    stub.Generate(request)  # From here on, `cached_tokens` stays the same.
    expected = stub.Generate(request)
    for flags in (
        ["--messages", "chat.json"],
        ["--system", "Be brief.", "--message", "user=a=b", "--message", "assistant=Yes.", "Why?"],
    ):
        result = call("generate", "--json", "--max-tokens", 8, "--temperature", 0, *flags)
        assert response(records(result)[0], type(expected)) == expected


def test_classify_takes_texts_and_images(call, photos, tmp_path):
    (tmp_path / "review.txt").write_text("the house\n")
    (tmp_path / "review").write_text("the house\n")
    expected = records(call("classify", "--json", "--text", "the house"))[0]["results"]
    for arguments in (["review.txt"], ["review", "--model", "bert"], ["review", "--lines"], ["-"]):
        result = call("classify", "--json", *arguments, stdin=b"the house\n")
        assert records(result)[0]["results"] == expected
    assert records(call("classify", "--json", "-", stdin=picture()))[0]["model"] == "vit"
    assert re.fullmatch(
        r"photos/a.png\t\w+ 0\.\d{4}\n", call("classify", "--top-k=1", "photos/a.png").out
    )


def test_a_bad_input_does_not_stop_the_rest(call, photos):
    (photos / "notes.txt").write_text("not an image")
    result = call("classify", "--json", "photos", "missing.png", "photos/a.png")
    assert result.code == 1
    assert [(record["input"], record.get("code")) for record in records(result)] == [
        ("photos/a.png", None),
        ("photos/notes.txt", "INVALID_ARGUMENT"),
        ("photos/sub/a.png", None),
        ("missing.png", "NOT_FOUND"),
        ("photos/a.png", None),
    ]
    assert "2 of 5 inputs failed" in result.err


def test_output_mirrors_draws_and_resumes(call, server, photos, tmp_path):
    def calls_made(*flags):
        before = server.metric("requests_total", model="detr")
        assert call("detect", "photos", "--output", "out", *flags).code == 0
        return server.metric("requests_total", model="detr") - before

    assert calls_made("--threshold", 0) == 2
    assert json.loads((tmp_path / "out/photos/sub/a.png.json").read_text())["width"] == 60
    assert calls_made("--threshold", 0, "--draw") == 0
    with Image.open(tmp_path / "out/photos/sub/a.png.boxes.png") as drawn:
        assert drawn.size == (60, 40)
    (photos / "b.png").write_bytes(picture())
    assert calls_made("--threshold", 0) == 1
    assert calls_made("--threshold", 0.9) == 3


def test_segment_saves_its_mask(call, photos, tmp_path):
    record = records(call("segment", "photos/a.png", "--json", "--output", ".", "--draw"))[0]
    assert (photos / "a.png.mask.png").read_bytes() == base64.b64decode(record["mask"])
    assert (photos / "a.png.segments.png").exists()
    assert "% of the image" in call("segment", "photos/a.png").out


def test_output_never_overwrites_an_input(call, tmp_path):
    (tmp_path / "a.txt").write_text("Hello.")
    result = call("translate", *GERMAN, "--file", "a.txt", "--output", ".")
    assert result.code == 1
    assert "overwrite" in result.err
    assert (tmp_path / "a.txt").read_text() == "Hello."


def test_timeouts_and_absent_servers_and_models_are_errors(call):
    flags = ("--model", "long", "--ignore-eos", "--max-tokens", 250_000, "--timeout", "200ms")
    assert records(call("generate", "--json", *flags, "a"))[0]["code"] == "DEADLINE_EXCEEDED"
    unknown = call("generate", "--model", "nobody", "a", "b")
    assert (unknown.code, unknown.err.count("the loaded models are")) == (1, 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        result = run("generate", "--server", address, "--json", "a")
    assert (result.code, records(result)[0]["code"]) == (1, "UNAVAILABLE")
    assert address in result.err


def test_models(call):
    assert re.search(r"\nt5 +translate, generate +text +yes ", call("models").out)
    assert records(call("models", "--json"))[1]["max_context"] == 512


def test_pull_prints_folders_and_goes_on_after_a_failure(tmp_path):
    result = run("pull", "--cache-dir", tmp_path, "owner/name", MODELS / "bert")
    assert (result.code, result.out) == (1, f"{MODELS / 'bert'}\n")
    assert "owner/name" in result.err


@pytest.mark.parametrize("model", ["t5", "llama", "bert", "vit", "detr", "detr-panoptic"])
def test_inspect_prints_graphs_memory_and_times(model):
    result = run("inspect", MODELS / model)
    assert result.code == 0, result.err
    assert "ARENA BYTES" in result.out
    assert re.search(r"\nLinear \(int8\) +[1-9]\d* +\d+\.\d+", result.out)


def test_inspect_can_skip_the_passes():
    def nodes(*flags):
        return int(re.search(r"(\d+) nodes", run("inspect", MODELS / "bert", *flags).out)[1])

    assert nodes("--no-passes") > nodes()


def test_selftest():
    result = run("selftest", "--device", "cpu")
    assert result.code == 0, result.err
    assert re.search(r"All [1-9]\d* checks passed", result.out)


def test_compare_agrees_with_the_services_own_log_probabilities(stub, tmp_path):
    text = "The old bridge was closed for a week after the storm."
    (tmp_path / "a.txt").write_text(text)
    request = pb.GenerateRequest(prompt=text, max_tokens=1, prompt_logprobs=True)
    logprobs = stub.Generate(request).prompt_logprobs
    flags = (MODELS / "llama", "--inputs", tmp_path / "a.txt", "--json")
    (figures,) = records(run("compare", *flags))
    assert figures["tokens"] == len(logprobs)
    expected = math.exp(-sum(logprobs) / len(logprobs))
    assert figures["perplexity_int8"] == pytest.approx(expected, rel=1e-4)
    assert figures["perplexity_float32"] != figures["perplexity_int8"]
    assert 0 < figures["mean_kl"] < 0.05
    assert records(run("compare", *flags, "--window", 4, "--max-tokens", 7))[0]["tokens"] == 7


def test_compare_classifiers_and_translators(stub, photos, tmp_path):
    def scores(model):
        reply = stub.Classify(pb.ClassifyRequest(model=model, inputs=[{"text": "the house"}]))
        return [one.score for one in sorted(reply.results[0].labels, key=lambda x: x.label_id)]

    def compare(model, inputs):
        return records(run("compare", MODELS / model, "--inputs", inputs, "--json"))[0]

    (tmp_path / "a.txt").write_text("the house\n\nthe house\n")
    figures = compare("bert", tmp_path / "a.txt")
    kl = sum(p * math.log(p / q) for p, q in zip(scores("exact"), scores("bert"), strict=True))
    assert (figures["inputs"], figures["mean_kl"]) == (2, pytest.approx(kl, rel=1e-4))
    assert compare("vit", photos)["inputs"] == 2
    assert compare("t5", tmp_path / "a.txt")["mean_kl"] > 0
    assert "neither" in run("compare", MODELS / "detr", "--inputs", photos).err
