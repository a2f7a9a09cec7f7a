"""Text to token ids and back, with the Rust tokenizer that every export holds."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from measure.workloads import Prompt, Run

# From each prompt's ids and its number of new tokens, to the new ids.
Continue = Callable[[list[list[int]], list[int]], list[list[int]]]


def load_tokenizer(folder: Path) -> Any:
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def from_text(folder: Path, continue_ids: Continue) -> Run:
    tokenizer = load_tokenizer(folder)

    def run(prompts: Sequence[Prompt]) -> list[list[int]]:
        encoded = tokenizer.encode_batch_fast([prompt.text for prompt in prompts])
        counts = [prompt.new_tokens for prompt in prompts]
        tokens = continue_ids([encoding.ids for encoding in encoded], counts)
        tokenizer.decode_batch(tokens)
        return tokens

    return run
