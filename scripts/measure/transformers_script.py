"""One answer from transformers, as a user's short script would get it: TASK SOURCE INPUT."""

import sys

import torch
import transformers
from PIL import Image

NEW_TOKENS = 16


def answer(task: str, source: str, given: str) -> object:
    if task in ("translate", "generate"):
        translates = task == "translate"
        kind = "AutoModelForSeq2SeqLM" if translates else "AutoModelForCausalLM"
        tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        prefix = "translate English to German: " if translates else ""
        model = getattr(transformers, kind).from_pretrained(source)
        tokens = model.generate(
            **tokenizer(prefix + given, return_tensors="pt"),
            max_new_tokens=NEW_TOKENS,
            num_beams=4 if translates else 1,
            do_sample=False,
        )
        return tokenizer.decode(tokens[0])
    if task == "classify_text":
        inputs = transformers.AutoTokenizer.from_pretrained(source)(given, return_tensors="pt")
        kind = "AutoModelForSequenceClassification"
    else:
        processor = transformers.AutoImageProcessor.from_pretrained(source)
        inputs = processor(Image.open(given).convert("RGB"), return_tensors="pt")
        kind = {
            "classify_image": "AutoModelForImageClassification",
            "detect": "AutoModelForObjectDetection",
            "segment": "AutoModelForSemanticSegmentation",
        }[task]
    logits = getattr(transformers, kind).from_pretrained(source)(**inputs).logits
    return logits.argmax(1 if task == "segment" else -1).unique().tolist()


if __name__ == "__main__":
    with torch.inference_mode():
        print(answer(*sys.argv[1:]))
