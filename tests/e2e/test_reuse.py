"""The prefix cache and drafting save work, and change no answer."""

import json
import shutil

import pytest
from harness import MODELS, Server, fails_with, pb, records, run

OFF = ("--prefix-cache-bytes", 0, "--max-draft-tokens", 0)
TRAINED_LENGTH = 64
TEXT = "The house is wonderful, and so is the garden. "


@pytest.fixture(scope="module")
def models(tmp_path_factory, long_model):
    dynamic = shutil.copytree(MODELS / "llama", tmp_path_factory.mktemp("models") / "dynamic")
    config = json.loads((dynamic / "config.json").read_text()) | {
        "max_position_embeddings": TRAINED_LENGTH,
        "rope_scaling": {"type": "dynamic", "factor": 16},
    }
    (dynamic / "config.json").write_text(json.dumps(config))
    return ("--model", long_model, "--model", dynamic, "--model", MODELS / "t5")


@pytest.fixture(scope="module")
def on(models):
    with Server(*models) as server:
        yield server


@pytest.fixture(scope="module")
def generate(on, models):
    """Gives the usage of a call, whose answer must be that of a server with both features off."""

    def call(**fields):
        fields = {"max_tokens": 8, "ignore_eos": True, "logprobs": True} | fields
        answer, plain = (s.stub.Generate(pb.GenerateRequest(**fields)) for s in (on, off))
        plain.usage.cached_tokens += answer.usage.cached_tokens
        assert answer == plain
        return answer.usage

    with Server(*models, *OFF) as off:
        yield call
        assert off.metric("draft_tokens_total") == 0


def whole_pages(usage):
    return (usage.prompt_tokens - 1) // 16 * 16


def test_a_prompt_is_cached_for_those_with_the_same_salt(on, generate):
    for salt in ("", "one", "two"):
        assert generate(model="long", prompt=TEXT * 8, cache_salt=salt).cached_tokens == 0
        again = generate(model="long", prompt=TEXT * 8, cache_salt=salt)
        assert again.cached_tokens == whole_pages(again) > 0
    assert generate(model="long", prompt=TEXT * 8, prompt_logprobs=True).cached_tokens == 0
    on.wait_until_idle()

    with fails_with("INVALID_ARGUMENT", "cache_salt has 1025 bytes"):
        generate(model="long", prompt=TEXT, cache_salt="s" * 1025)


def test_past_its_trained_length_dynamic_rope_shares_only_between_equally_long_prompts(generate):
    short = generate(model="dynamic", prompt=TEXT, max_tokens=100)
    assert 16 < short.prompt_tokens < TRAINED_LENGTH - 8
    assert generate(model="dynamic", prompt=TEXT + "Yes").cached_tokens > 0
    for prompt in (TEXT * 8, TEXT * 9):
        assert generate(model="dynamic", prompt=prompt).cached_tokens == 0
        again = generate(model="dynamic", prompt=prompt)
        assert again.cached_tokens == whole_pages(again) > TRAINED_LENGTH


@pytest.mark.parametrize("model", ["long", "dynamic", "t5"])
def test_drafts_are_counted(on, generate, model):
    # Random weights soon fall into a loop.
    for sampling in ({"temperature": 0}, {"temperature": 0.1, "seed": 1}):
        generate(model=model, prompt=TEXT, max_tokens=400, **sampling)
    accepted = on.metric("draft_tokens_accepted_total", model=model)
    assert 0 < accepted <= on.metric("draft_tokens_total", model=model)


def test_the_command_line_takes_a_salt(on):
    def cached(salt):
        flags = ("--server", on.address, "--model", "long", "--max-tokens", 1, "--json")
        (record,) = records(run("generate", *flags, "--cache-salt", salt, TEXT * 4))
        return record["usage"].get("cached_tokens", 0)

    assert [cached(salt) > 0 for salt in "aab"] == [False, True, False]
