"""The cache of packed weights, and the folders that `tessera quantize` writes."""

import json
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import BINARY, MODELS, ROOT, Server, pb, picture, records, run

VERSION_1 = ROOT / "tests/data/int8_version_1"
WEIGHTS = "tessera-int8.safetensors"
PROMPT = "The old bridge was closed."
GENERATE = ("generate", "--max-tokens", 4, "--prompt-logprobs", PROMPT)
# Twice the most by which int8 moves a log probability of the tiny GPT-2 from float32's.
INT8_NOISE = 0.3
UNCACHED = ("--weight-cache-bytes", 0)


def answer(model, *flags, call=GENERATE, stdin=b"", env=None):
    arguments = (*call, "--json", "--device", "cpu", "--model", f"m={model}", *flags)
    result = run(*arguments, stdin=stdin, env=env or {})
    assert result.code == 0, result.err
    return records(result)[0]


def entries(cache):
    return set((cache / "packed-weights").glob("*"))


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(MODELS / "llama", tmp_path / "llama")


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def retrain(model):
    """Negates some weights in place, and keeps the file's size and time of modification."""
    file = model / "model.safetensors"
    before = file.stat()
    data = bytearray(file.read_bytes())
    length = int.from_bytes(data[:8], "little")
    tensor = json.loads(data[8 : 8 + length])["model.layers.0.self_attn.o_proj.weight"]
    begin, end = (8 + length + offset for offset in tensor["data_offsets"])
    for sign in range(begin + 3, end, 4):
        data[sign] ^= 0x80
    file.write_bytes(data)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("gpt2", GENERATE),
        ("t5", ("translate", "--from", "en", "--to", "de", "--max-tokens", 4, PROMPT)),
        ("bert", ("classify", "--text", PROMPT)),
        ("detr-panoptic", ("segment", "-")),
    ],
)
def test_cached_weights_give_the_same_bits(name, call, cache):
    def ask(*flags):
        return answer(MODELS / name, "--cache-dir", cache, *flags, call=call, stdin=picture())

    expected = ask(*UNCACHED)
    assert not cache.exists()
    assert ask() == expected
    (entry,) = entries(cache)
    written = entry.stat()
    assert ask("--threads", 1) == expected
    assert (entry.stat().st_ino, entry.stat().st_mtime) == (written.st_ino, written.st_mtime)


def test_each_precision_and_instruction_set_has_its_own_entry(model, cache):
    for flags, env in [
        ((), {}),
        (("--precision", "float32"), {}),
        ((), {"TESSERA_CPU_ISA": "portable"}),
    ]:
        expected = answer(model, *UNCACHED, *flags, env=env)
        assert answer(model, "--cache-dir", cache, *flags, env=env) == expected


def test_a_retrained_checkpoint_is_not_served_stale(model, cache):
    before = answer(model, "--cache-dir", cache)
    retrain(model)
    assert answer(model, "--cache-dir", cache) == answer(model, *UNCACHED) != before


@pytest.mark.parametrize("kept", [0, 0.5, 1])
def test_a_damaged_entry_is_replaced(model, cache, kept):
    expected = answer(model, "--cache-dir", cache)
    (entry,) = entries(cache)
    whole = entry.read_bytes()
    entry.write_bytes((bytes(4096) + whole[4096:])[: int(kept * len(whole))])
    assert answer(model, "--cache-dir", cache) == expected
    assert entry.read_bytes()[:-8] == whole[:-8]


def test_the_cache_drops_what_was_used_longest_ago(tmp_path, cache):
    a, b, c = (shutil.copytree(MODELS / "llama", tmp_path / name) for name in "abc")
    answer(a, "--cache-dir", cache)
    (first,) = entries(cache)
    flags = ("--cache-dir", cache, "--weight-cache-bytes", 2 * first.stat().st_size)
    answer(b, *flags)
    (second,) = entries(cache) - {first}
    answer(a, *flags)
    answer(c, *flags)
    assert len(entries(cache)) == 2 and first.exists() and not second.exists()


def test_processes_may_start_at_once(model, cache):
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: answer(model, "--cache-dir", cache), range(4)))
    assert answers == 4 * [answer(model, *UNCACHED)]
    assert len(entries(cache)) == 1


def test_an_unwritable_cache_is_reported_and_done_without(model, cache):
    cache.write_text("a file")
    with Server("--model", model, "--device", "cpu", "--cache-dir", cache) as server:
        assert "packed weights are not cached" in server.log
        request = pb.GenerateRequest(prompt=PROMPT, max_tokens=2, ignore_eos=True)
        assert len(server.stub.Generate(request).token_ids) == 2


def run_with_small_disk(*arguments, killed):
    """A write past 8 KiB fails, or else kills the process in the middle of its file."""
    # Not preexec_fn, which would run gRPC's fork handlers in a copy of this process.
    ignore = "" if killed else "trap '' XFSZ; "
    shell = ["sh", "-c", ignore + 'ulimit -c 0; ulimit -f 16; exec "$@"', "sh"]
    return subprocess.run([*shell, BINARY, *map(str, arguments)], capture_output=True).returncode


@pytest.mark.parametrize("killed", [False, True])
def test_an_interrupted_write_leaves_nothing(model, cache, tmp_path, killed):
    flags = ("--model", model, "--device", "cpu", "--cache-dir", cache)
    assert run_with_small_disk(*GENERATE, *flags, killed=killed) == -signal.SIGXFSZ * killed
    assert not [entry for entry in entries(cache) if entry.suffix != ".partial"]

    out = tmp_path / "out"
    code = run_with_small_disk("quantize", MODELS / "resnet", out, killed=killed)
    assert code == (-signal.SIGXFSZ if killed else 1)
    assert not list(out.glob("[!.]*")) if killed else not out.exists()


@pytest.mark.parametrize("flags", [(), UNCACHED])
def test_a_running_server_needs_neither_checkpoint_nor_cache(model, cache, flags):
    request = pb.GenerateRequest(prompt=PROMPT, max_tokens=4, prompt_logprobs=True)
    with Server("--model", model, "--device", "cpu", "--cache-dir", cache, *flags) as server:
        expected = server.stub.Generate(request).prompt_logprobs
        for file in [*model.iterdir(), *entries(cache)]:
            file.write_bytes(b"")
            file.unlink()
        assert server.stub.Generate(request).prompt_logprobs == expected


def test_no_thread_of_an_idle_server_spins(model):
    def cpu_seconds():
        fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    with Server("--model", model, "--device", "cpu") as server:
        server.stub.Generate(pb.GenerateRequest(prompt=PROMPT, max_tokens=2))
        time.sleep(0.5)
        before = cpu_seconds()
        time.sleep(1)
        assert cpu_seconds() - before < 0.03


def test_a_quantized_folder_serves_alone(model, tmp_path):
    out = tmp_path / "new/int8"
    expected = answer(model)["prompt_logprobs"]
    assert run("quantize", model, out).code == 0
    (tmp_path / "text.txt").write_text(PROMPT * 4)
    compared = run(
        "compare", model, "--quantized", out, "--inputs", tmp_path / "text.txt", "--json"
    )
    assert 0 < json.loads(compared.out)["mean_kl"] < 0.05
    shutil.rmtree(model)
    assert answer(out)["prompt_logprobs"] == pytest.approx(expected, abs=INT8_NOISE)


def test_what_quantize_refuses(model, tmp_path):
    before = {file: file.read_bytes() for file in model.iterdir()}
    for source, target, cause in [
        (model, model, "not empty"),
        (model, model / "config.json", "not a folder"),
        (VERSION_1 / "gpt2", tmp_path / "out", "quantized already"),
        (tmp_path, tmp_path / "out", "config.json"),
    ]:
        result = run("quantize", source, target)
        assert result.code == 1 and cause in result.err
    assert before == {file: file.read_bytes() for file in model.iterdir()}
    assert not (tmp_path / "out").exists()


def test_a_quantized_folder_does_not_pretend_to_be_float32():
    result = run(*GENERATE, "--model", VERSION_1 / "gpt2", "--precision", "float32")
    assert result.code == 1 and "holds int8 weights" in result.err


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"version":"1"', b'"version":"2"', "version 2 of the tessera-int8 format"),
        (b'"I8"', b'"U8"', "no such matrix"),
        (b":row_scales", b":row_scalez", "row_scales is missing"),
        (b'\\"rotation\\":32', b'\\"rotation\\":64', "does not fit"),
    ],
)
def test_a_later_or_broken_file_is_refused(tmp_path, old, new, cause):
    folder = shutil.copytree(VERSION_1 / "gpt2", tmp_path / "gpt2")
    (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes().replace(old, new))
    result = run(*GENERATE, "--model", folder)
    assert result.code == 1 and cause in result.err


def test_version_1_still_gives_its_answers():
    """These folders must never be written again: they stand for those that users have."""
    recorded = json.loads((VERSION_1 / "answers.json").read_text())
    logprobs = answer(VERSION_1 / "gpt2")["prompt_logprobs"]
    assert logprobs == pytest.approx(recorded["gpt2"], abs=INT8_NOISE)
    result = answer(VERSION_1 / "resnet", call=("classify", "-"), stdin=picture())["results"][0]
    scores = {label["name"]: label["score"] for label in result["labels"]}
    assert scores == pytest.approx(recorded["resnet"], abs=0.01)
