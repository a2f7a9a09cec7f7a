"""Writes tests/data/text_models: what transformers gives, in float32, for the tiny checkpoints."""

import json
import shutil
import tempfile
import warnings
from pathlib import Path

import torch
import transformers as hf

DATA = Path(__file__).resolve().parents[1] / "data"

STORY = (
    "The river runs past the old mill, and 2 boats wait at the gate. Who has the keys? "
    "Dr. Lee said: come back in the morning, when the bakery opens! "
) * 8
PROMPTS = ["The gate is", "Good morning!", "Name a fruit", "Dr. Lee has two keys, but", "How many"]
SOURCES = ["The gate is shut.", "Good morning!", "Name a fruit", "The river runs past the old mill"]


def load(name, config=None, generation=None):
    """The checkpoint and its tokenizer, with some keys of its two configs replaced."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(shutil.copytree(DATA / "models" / name, Path(temporary) / name))
        for file, keys in (("config.json", config), ("generation_config.json", generation)):
            if keys:
                path = folder / file
                path.write_text(json.dumps(json.loads(path.read_text()) | keys))
        model_class = getattr(hf, hf.AutoConfig.from_pretrained(folder).architectures[0])
        model = model_class.from_pretrained(folder, dtype=torch.float32)
        return model.eval(), hf.AutoTokenizer.from_pretrained(folder)


def rounded(values):
    return [round(value, 5) for value in values.flatten().tolist()]


def logits_case(name, checkpoint, config=None, length=24, source_length=20, enlarged=None):
    """Some of the logits at every position. `enlarged` names a tensor to multiply by 2^17."""
    model, tokenizer = load(checkpoint, config)
    case = {"name": name, "model": checkpoint, "config": json.dumps(config or {})}
    if enlarged:
        model.get_parameter(enlarged).mul_(2**17)
        case["enlarged"] = enlarged
    story = tokenizer(STORY).input_ids
    ids = story[:length]
    if model.config.is_encoder_decoder:
        case["source"] = story[5 : 5 + source_length]
        ids = [model.config.decoder_start_token_id, *ids[:-1]]
        output = model(torch.tensor([case["source"]]), decoder_input_ids=torch.tensor([ids]))
    else:
        output = model(torch.tensor([ids]))
    logits = output.logits[0]
    columns = list(range(3, logits.shape[1], logits.shape[1] // (8 if length < 50 else 3)))
    spread = round((logits.max() - logits.min()).item(), 3)
    return case | {
        "ids": ids,
        "range": spread,
        "columns": columns,
        "logits": rounded(logits[:, columns]),
    }


def logits_cases():
    for name in ("llama", "gpt2", "t5", "t5-gated", "bart", "marian", "mbart", "pegasus"):
        yield logits_case(name.replace("-", "_"), name)
    for name in ("bart", "marian", "mbart", "pegasus"):
        config = {"scale_embedding": name != "marian"}
        yield logits_case(f"{name}_other_embedding_scale", name, config)
    unscaled = {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True}
    yield logits_case("gpt2_attention_scales", "gpt2", unscaled)
    yield logits_case("t5_every_bucket", "t5", length=140, source_length=150)
    overflowing = "encoder.block.0.layer.1.DenseReluDense.wo.weight"
    yield logits_case("t5_past_float16", "t5", enlarged=overflowing)

    def legacy(scaling):
        return {"rope_parameters": None, "rope_scaling": scaling, "rope_theta": 10000}

    llama3 = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    llama3 |= {"original_max_position_embeddings": 64}
    for name, config in {
        "null": legacy(None),
        "default": legacy({"rope_type": "default"}),
        "linear_type": legacy({"type": "linear", "factor": 2}),
        "linear_rope_type": legacy({"rope_type": "linear", "factor": 2}),
        "linear_parameters": {"rope_parameters": {"rope_type": "linear", "factor": 2}},
        "dynamic_short": legacy({"type": "dynamic", "factor": 4}),
        "dynamic_long": legacy({"type": "dynamic", "factor": 4}) | {"max_position_embeddings": 24},
        "llama3": legacy(llama3),
    }.items():
        yield logits_case(f"rope_{name}", "llama", config, length=60)
    base = {"rope_theta": 250000}
    yield logits_case("rope_base_outside", "llama", {"rope_parameters": None} | base, length=200)
    yield logits_case("rope_base_inside", "llama", {"rope_parameters": base}, length=200)


def classifier_cases():
    texts = [
        ("not bad at all", None),
        ("Name a fruit", "An apple, a pear or a PLUM."),
        (STORY, None),
    ]
    for name in ("bert", "distilbert", "llama-classifier"):
        model, tokenizer = load(name)
        padded = [("Good night.<pad><pad>", None)] if name == "llama-classifier" else []
        for text, pair in texts + padded:
            inputs = tokenizer(text, pair, truncation=True, max_length=64, return_tensors="pt")
            if name != "bert":
                inputs.pop("token_type_ids", None)
            case = {"model": name, "text": text, "text_pair": pair}
            yield case | {
                "ids": inputs.input_ids[0].tolist(),
                "logits": rounded(model(**inputs).logits),
            }


def generate(model, tokenizer, ids, **options):
    output = model.generate(
        torch.tensor([ids]), return_dict_in_generate=True, output_scores=True, **options
    )
    sequence = output.sequences[0].tolist()
    prompt = [] if model.config.is_encoder_decoder else ids
    tokens = sequence[len(prompt) or 1 :]
    ends = torch.tensor(model.generation_config.eos_token_id).flatten().tolist()
    ended = tokens[-1] in ends
    if ended:
        tokens.pop()
    text = tokenizer.decode(tokens, skip_special_tokens=True)
    result = {"tokens": tokens, "text": text, "ended": ended}
    if getattr(output, "sequences_scores", None) is not None:
        result["score"] = round(output.sequences_scores[0].item(), 5)
    return result


def generation_cases():
    beams = {"num_beams": 4}
    searches = {
        "greedy": {},
        "penalties": {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2, "min_new_tokens": 9},
        "min_length": {"min_length": 14},
        "banned": {"suppress_tokens": [273], "bad_words_ids": [[300, 324], [82, 82]]},
        "beams": beams,
        "beams_no_length_penalty": beams | {"length_penalty": 0.0},
        "beams_penalties": beams
        | {"no_repeat_ngram_size": 2, "repetition_penalty": 1.3, "min_length": 12},
    }
    short = {"max_new_tokens": 16}
    cases = [(f"llama_{name}", "llama", None, keys | short) for name, keys in searches.items()]
    cases += [
        (f"gpt2_{name}", "gpt2", None, searches[name] | short) for name in ("greedy", "beams")
    ]
    # Each way of stopping gives another answer to each prompt.
    patient = {"num_beams": 3, "length_penalty": 2.0, "max_new_tokens": 24}
    cases += [
        (f"gpt2_early_stopping_{mode}".lower(), "gpt2", None, patient | {"early_stopping": mode})
        for mode in (True, False, "never")
    ]
    dynamic = {
        "rope_parameters": {"rope_type": "dynamic", "factor": 16},
        "max_position_embeddings": 4,
    }
    cases += [
        ("llama_dynamic_rope", "llama", dynamic, short | {"min_new_tokens": 16}),
        ("llama_end_tokens", "llama", None, short | {"eos_token_id": [2, 14, 16]}),
        ("bart_defaults", "bart", None, {}),
        ("bart_greedy", "bart", None, {"num_beams": 1}),
        ("bart_forced_end", "bart", None, {"max_length": 8}),
        ("marian_defaults", "marian", None, {}),
        ("mbart_beams", "mbart", None, beams | short),
        ("pegasus_greedy", "pegasus", None, short),
        ("t5_greedy", "t5", None, short),
    ]
    for name, checkpoint, config, keys in cases:
        outputs = []
        for prompt in PROMPTS:
            if config or not outputs:  # Dynamic RoPE remembers the longest sequence so far.
                model, tokenizer = load(checkpoint, config, keys)
            outputs.append(
                {"prompt": prompt} | generate(model, tokenizer, tokenizer(prompt).input_ids)
            )
        case = {"name": name, "model": checkpoint, "config": json.dumps(config or {})}
        yield case | {"generation": json.dumps(keys), "outputs": outputs}


def translation_cases():
    for name in ("t5", "t5-gated", "marian"):
        model, tokenizer = load(name)
        tasks = getattr(model.config, "task_specific_params", None) or {}
        defaults = dict(tasks.get("translation_en_to_de", {}))
        prefix = defaults.pop("prefix", "")
        for beams, penalty in ((None, None), (1, None), (4, 0.0), (4, 0.6), (3, 2.0)):
            chosen = {"num_beams": beams, "length_penalty": penalty}
            options = defaults | {key: value for key, value in chosen.items() if value is not None}
            outputs = [
                {"source": text}
                | generate(model, tokenizer, tokenizer(prefix + text).input_ids, **options)
                for text in SOURCES
            ]
            yield {"model": name, "beam_size": beams, "length_penalty": penalty, "outputs": outputs}


def chat_cases():
    model, tokenizer = load("llama")
    messages = [{"role": "user", "content": "Name a fruit"}]
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    result = generate(model, tokenizer, ids, max_new_tokens=8)
    sequence = torch.tensor(ids + result["tokens"])
    logprobs = model(sequence[None]).logits[0, :-1].log_softmax(-1).gather(1, sequence[1:, None])
    yield result | {"ids": ids, "logprobs": rounded(logprobs)}


def main():
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    for name, cases in {
        "logits": logits_cases,
        "classifiers": classifier_cases,
        "generation": generation_cases,
        "translation": translation_cases,
        "chat": chat_cases,
    }.items():
        lines = ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases())
        (DATA / "text_models" / f"{name}.json").write_text(f'{{"cases": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    main()
