"""Writes the tiny text checkpoints in tests/data/models: seeded toy weights, real file formats.

Run text_goldens.py afterwards.
"""

import collections
import io
import json
import re
import shutil
import string
import zlib
from pathlib import Path

import sentencepiece
import torch
import transformers as hf
from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

MODELS = Path(__file__).resolve().parents[1] / "data" / "models"

CORPUS = """\
The gate is shut, and the keeper has gone home for the night.
Dr. Lee has two keys, but neither of them fits the lock on the garden door.
Come back in the morning, when the bakery opens and the street smells of bread.
Name a fruit that grows in the north: an apple, a pear or a plum.
This film is not bad at all, though the second half is slow.
Good morning! Good night. Thanks for the tea, and for the long story.
How many boats are in the harbour today? Count them: one two three four five.
The river runs past the old mill and under the stone bridge to the sea.
translate English to German: Das Tor ist geschlossen und der Garten ist still.
translate English to French: La porte est fermée et le jardin est calme.
The system answers the user, and the assistant writes what the user asks for.
""".splitlines()
ALPHABET = string.ascii_letters + string.digits + string.punctuation

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ message['role'] + ': ' + message['content'] + eos_token + '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def save_tokenizer(folder, tokenizer, **config):
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_json(
        folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast", **config}
    )
    return tokenizer.get_vocab_size()


def byte_pairs(folder, template=None, **config):
    """Byte-level BPE with <s>, <pad> and </s> as 0, 1 and 2."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=["<s>", "<pad>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    if template:
        tokenizer.post_processor = processors.TemplateProcessing(
            single=template, pair=f"{template} $B:1", special_tokens=[("<s>", 0), ("</s>", 2)]
        )
    return save_tokenizer(
        folder, tokenizer, bos_token="<s>", pad_token="<pad>", eos_token="</s>", **config
    )


def word_pieces(folder, tokenizer_class):
    words = collections.Counter(re.findall(r"[a-z]{2,}", " ".join(CORPUS).lower()))
    letters = string.ascii_lowercase + string.digits
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *string.punctuation]
    vocabulary += [f"##{letter}" for letter in letters]
    vocabulary += [word for word, _ in words.most_common(60)]
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n")
    write_json(
        folder / "tokenizer_config.json",
        {"tokenizer_class": tokenizer_class, "do_lower_case": True},
    )
    return len(vocabulary)


def train_sentencepiece():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*CORPUS, " ".join(ALPHABET)]),
        model_writer=model,
        vocab_size=200,
        hard_vocab_limit=False,
        character_coverage=1,
        normalization_rule_name="identity",
        num_threads=1,
        minloglevel=2,
    )
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return model.getvalue(), [
        (pieces.id_to_piece(i), pieces.get_score(i)) for i in range(3, len(pieces))
    ]


def unigram(folder):
    """As T5 has it, with <pad>, </s> and <unk> as 0, 1 and 2."""
    specials = ["<pad>", "</s>", "<unk>"]
    pieces = [(token, 0.0) for token in specials] + train_sentencepiece()[1]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=2))
    tokenizer.add_special_tokens(specials)
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="$A </s>", pair="$A </s> $B </s>", special_tokens=[("</s>", 1)]
    )
    return save_tokenizer(folder, tokenizer, pad_token="<pad>", eos_token="</s>", unk_token="<unk>")


def marian_pieces(folder):
    """As opus-mt has it, with </s> first and <pad> last."""
    model, pieces = train_sentencepiece()
    for name in ("source.spm", "target.spm"):
        (folder / name).write_bytes(model)
    tokens = ["</s>", "<unk>", *(piece for piece, _ in pieces), "<pad>"]
    write_json(folder / "vocab.json", {token: i for i, token in enumerate(tokens)})
    write_json(
        folder / "tokenizer_config.json",
        {"tokenizer_class": "MarianTokenizer", "source_lang": "en", "target_lang": "de"},
    )
    return len(tokens)


@torch.no_grad()
def randomise(model, name, embedding_std):
    """Gives every tensor a value that matters."""
    torch.manual_seed(zlib.crc32(name.encode()))
    for key, tensor in model.named_parameters():
        if not tensor.requires_grad:  # Sinusoids.
            continue
        if tensor.ndim == 1:
            tensor.normal_(0 if key.endswith("bias") else 1, 0.15)
        elif "relative_attention_bias" in key:
            tensor.normal_(0, 1)
        elif re.search("embed|shared|wte|wpe", key):
            tensor.normal_(0, embedding_std)
        elif "lm_head" in key:
            tensor.normal_(0, 0.35)
        else:
            inputs = tensor.shape[0 if ".c_" in key else 1]
            unscaled_query = key.endswith(".q.weight")  # T5 does not divide by sqrt(head_dim).
            tensor.normal_(0, (0.4 if unscaled_query else 1.2) / inputs**0.5)
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias.normal_(0, 0.5)


def train_briefly(model, tokenizer):
    """Half teaches the model to write, or to copy, runs of words from the corpus.

    Random weights repeat one token for ever. These give varied output that ends at varied lengths,
    with close rivals for a beam search to choose between.
    """
    words = " ".join(CORPUS).split()
    end, pad = model.config.eos_token_id, model.config.pad_token_id
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    model.eval()  # No dropout.
    for _ in range(120):
        starts, lengths = torch.randint(len(words), (12,)), torch.randint(2, 10, (12,))
        texts = [" ".join(words[at : at + n]) for at, n in zip(starts, lengths, strict=True)]
        rows = [ids if ids[-1] == end else [*ids, end] for ids in tokenizer(texts).input_ids]
        ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, pad)
        loss = model(ids, attention_mask=ids != pad, labels=ids.masked_fill(ids == pad, -100)).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def save(name, make_tokenizer, model_class, config, generation=None, embedding_std=0.35):
    folder = MODELS / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    size = make_tokenizer(folder)
    if model_class is hf.MarianMTModel:
        config |= {"pad_token_id": size - 1, "decoder_start_token_id": size - 1}
        generation |= {"bad_words_ids": [[size - 1]]}
    model = model_class(model_class.config_class(vocab_size=size, **config))
    if config.get("tie_word_embeddings") is False:
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    randomise(model, name, embedding_std)
    if model.can_generate():
        train_briefly(model, hf.AutoTokenizer.from_pretrained(folder))
    if generation:
        model.generation_config.update(**generation)
    model.to(torch.bfloat16).save_pretrained(folder)
    if config.get("tie_word_embeddings") is False:  # As T5 1.1 was published.
        saved = json.loads((folder / "config.json").read_text())
        del saved["scale_decoder_outputs"]
        write_json(folder / "config.json", saved | {"tie_word_embeddings": False})


def labels(*names):
    return {"id2label": dict(enumerate(names))}


def main():
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    special = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    encoder = {"max_position_embeddings": 64}
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}

    save(
        "bert",
        lambda folder: word_pieces(folder, "BertTokenizer"),
        hf.BertForSequenceClassification,
        shape | encoder | {"num_attention_heads": 2} | labels("negative", "neutral", "positive"),
    )
    save(
        "distilbert",
        lambda folder: word_pieces(folder, "DistilBertTokenizer"),
        hf.DistilBertForSequenceClassification,
        {"dim": 32, "hidden_dim": 64, "n_layers": 2, "n_heads": 2} | encoder,
    )

    llama = shape | special | {"num_attention_heads": 4, "num_key_value_heads": 2}
    save(
        "llama",
        lambda folder: byte_pairs(folder, "<s> $A", chat_template=CHAT_TEMPLATE),
        hf.LlamaForCausalLM,
        llama | {"head_dim": 16, "max_position_embeddings": 512, "tie_word_embeddings": True},
    )
    save(
        "llama-classifier",
        lambda folder: byte_pairs(folder, "<s> $A"),
        hf.LlamaForSequenceClassification,
        llama | encoder | {"attention_bias": True, "mlp_bias": True} | labels("no", "maybe", "yes"),
    )
    save(
        "gpt2",
        byte_pairs,
        hf.GPT2LMHeadModel,
        special | {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 128},
    )

    tasks = {
        f"translation_en_to_{code}": {
            "prefix": f"translate English to {language}: ",
            "num_beams": 4,
            "early_stopping": True,
            "max_length": 24,
        }
        for code, language in (("de", "German"), ("fr", "French"))
    }
    t5 = {"d_model": 32, "d_ff": 64, "d_kv": 16, "num_layers": 2, "decoder_start_token_id": 0}
    t5 |= {"n_positions": 160, "task_specific_params": tasks}
    save("t5", unigram, hf.T5ForConditionalGeneration, t5 | {"num_heads": 2}, embedding_std=0.7)
    gated = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    gated |= {"relative_attention_num_buckets": 16, "relative_attention_max_distance": 20}
    gated |= {"num_heads": 3, "num_decoder_layers": 1}
    save("t5-gated", unigram, hf.T5ForConditionalGeneration, t5 | gated)

    bart = {"d_model": 32, "max_position_embeddings": 64, "encoder_layers": 1, "decoder_layers": 2}
    bart |= {"encoder_ffn_dim": 64, "decoder_ffn_dim": 48}
    bart |= {"encoder_attention_heads": 4, "decoder_attention_heads": 2}
    summary = {"num_beams": 3, "length_penalty": 2.0, "early_stopping": True, "max_length": 20}
    summary |= {"min_length": 6, "no_repeat_ngram_size": 2, "forced_bos_token_id": 0}
    framed = special | {"decoder_start_token_id": 2, "forced_eos_token_id": 2}
    for name, model_class, generation in (
        ("bart", hf.BartForConditionalGeneration, summary),
        ("mbart", hf.MBartForConditionalGeneration, None),
        ("pegasus", hf.PegasusForConditionalGeneration, None),
    ):
        save(
            name,
            lambda folder: byte_pairs(folder, "<s> $A </s>"),
            model_class,
            bart | framed,
            generation,
        )
    save(
        "marian",
        marian_pieces,
        hf.MarianMTModel,
        bart | {"activation_function": "swish", "scale_embedding": True},
        {"num_beams": 4, "max_length": 24, "renormalize_logits": True},
    )


if __name__ == "__main__":
    main()
