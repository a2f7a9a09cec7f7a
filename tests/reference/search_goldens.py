"""Writes tests/data/searches.json: what transformers' generate() does with a table of logits."""

import json
import random
from pathlib import Path

import torch
import transformers as hf
from transformers.modeling_outputs import CausalLMOutput

OUTPUT = Path(__file__).resolve().parents[1] / "data" / "searches.json"
VOCABULARY = 20
ROWS = 31
SAMPLERS = [
    {"temperature": 1.0},
    {"temperature": 0.5},
    {"temperature": 2.0, "top_k": 5},
    {"temperature": 1.5, "top_p": 0.6},
    {"temperature": 3.0, "top_p": 0.9},
    {"temperature": 2.0, "min_p": 0.3},
    {"temperature": 4.0, "top_k": 10, "top_p": 0.7},
    {"temperature": 2.0, "top_p": 0.8, "min_p": 0.2},
    {"temperature": 3.0, "top_k": 12, "top_p": 0.95, "min_p": 0.45},
    {"temperature": 1.0, "top_p": 0.0},
]


class TableModel(hf.PreTrainedModel, hf.GenerationMixin):
    """The logits are the row of a table that a hash of all the tokens picks."""

    config_class = hf.GPT2Config

    def __init__(self, table):
        super().__init__(hf.GPT2Config(vocab_size=VOCABULARY, bos_token_id=None, eos_token_id=None))
        self.table = torch.nn.Parameter(table)

    def forward(self, input_ids, **_):
        row = torch.zeros(len(input_ids), dtype=torch.long)
        for column in input_ids.T:
            row = (row * 7 + column + 1) % ROWS
        return CausalLMOutput(logits=self.table[row][:, None])


def random_options(rng):
    options = {
        "num_beams": rng.choice([1, 2, 3, 4, 4, 5]),
        "max_new_tokens": rng.choice([1, 4, 9, 14, 20]),
        "eos_token_id": rng.choice([[2], [2], [2, 7]]),
    }
    if options["num_beams"] > 1:
        options["length_penalty"] = rng.choice([-0.5, 0.0, 0.6, 1.0, 1.0, 2.0])
        options["early_stopping"] = rng.choice([False, True, "never"])
    optional = {
        "repetition_penalty": rng.choice([0.8, 1.4]),
        "no_repeat_ngram_size": rng.choice([2, 3]),
        "min_new_tokens": min(5, options["max_new_tokens"] - 1),
        "bad_words_ids": [[2], [rng.randrange(8, 20)], [rng.randrange(20), rng.randrange(8, 20)]],
        "suppress_tokens": rng.sample(range(8, 20), 3),
        "forced_bos_token_id": 5,
        "forced_eos_token_id": 2,
        "renormalize_logits": True,
    }
    return options | {key: value for key, value in optional.items() if rng.random() < 0.25}


def search(model, prompt, options):
    output = model.generate(
        torch.tensor([prompt]),
        use_cache=False,
        pad_token_id=0,
        return_dict_in_generate=True,
        output_scores=True,
        **options,
    )
    case = options | {"prompt": prompt, "tokens": output.sequences[0, len(prompt) :].tolist()}
    if options["num_beams"] > 1:
        case |= {"score": round(output.sequences_scores.item(), 6), "steps": len(output.scores)}
    # A key with one type is easier to read back.
    case["early_stopping"] = str(options.get("early_stopping", False)).lower()
    if "bad_words_ids" in case:
        case["bad_words_ids"] = [{"ids": ids} for ids in case["bad_words_ids"]]
    return case


def distribution(model, options):
    output = model.generate(
        torch.tensor([[3]]),
        use_cache=False,
        do_sample=True,
        max_new_tokens=1,
        return_dict_in_generate=True,
        output_scores=True,
        **({"top_k": 0} | options),
    )
    probabilities = output.scores[0][0].softmax(-1).tolist()
    return options | {"prompt": [3], "probabilities": [float(f"{p:.5g}") for p in probabilities]}


def main():
    rng = random.Random(1)
    # End tokens are likely enough for hypotheses of many lengths to compete.
    table = [
        [round(rng.gauss(1.5 * (token == 2), 1.5), 3) for token in range(VOCABULARY)]
        for _ in range(ROWS)
    ]
    model = TableModel(torch.tensor(table)).eval()
    searches = []
    for _ in range(200):
        prompt = [rng.randrange(3, VOCABULARY) for _ in range(rng.choice([1, 1, 6]))]
        searches.append(search(model, prompt, random_options(rng)))
    lists = {
        "table": [{"logits": row} for row in table],
        "searches": searches,
        "samplers": [distribution(model, options) for options in SAMPLERS],
    }
    parts = [
        f'"{name}": [\n' + ",\n".join(json.dumps(x, separators=(",", ":")) for x in entries) + "]"
        for name, entries in lists.items()
    ]
    OUTPUT.write_text("{" + ",\n".join(parts) + "}\n")


if __name__ == "__main__":
    main()
