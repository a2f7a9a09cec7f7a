"""Trains the tiny tokenizers in tests/data/tokenizers, and records their reference results.

Whole tokenizers are run through transformers, and single steps through `tokenizers`.
"""

import base64
import io
import json
import random
import shutil
import tempfile
import unicodedata
from pathlib import Path

import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import AddedToken, Regex, Tokenizer, models, trainers
from tokenizers import decoders as dec
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from tokenizers import processors as post
from transformers import AutoTokenizer

OUT = Path(__file__).resolve().parents[1] / "data" / "tokenizers"

CORPUS = """\
The gate is shut, and the keeper doesn't answer. Come back at 9, or don't come at all!
Count: one two three. It's 1000 steps to the tower; we've walked 200 and they're tired.
A ferry crosses the river twice a day, carrying letters, apples and the morning papers.
Der Fährmann zählt die Körbe, während über dem Fluß die Möwen kreisen.
Le café du marché ouvre tôt, même en hiver. Łódź, Čačak, naïve İzmir 東京.
for (int i = 0; i < 10; ++i) total += weights[i] * inputs[i];
""".splitlines()

TEXTS = [
    "",
    " ",
    "  the  gate \t is\r\nshut \n\n",
    "It's 1000 steps, and we've walked 200. Don't ' stop ' now , do not !",
    "Łódź, Čačak, naïve İzmir 東京",
    unicodedata.normalize("NFD", "Łódź, Čačak, naïve İzmir 東京"),
    "a𓂀b\n\n",
    "눈🦉é ΟΔΟΣ ﬁne Ａ① \u200b\ufeff\x00\x1c\x85\u180e\ufffd▁x",
    "<s>the</s> gate <mask> is[MASK] <|endoftext|> [SEP]<unk><extra_id_1> shut",
    "a <left> b <right> c word swordfish word, FERRY ferry<lef",
    ">>deu<< the gate",
    "e" * 101 + " " + "e" * 100,
    "\u166d a\u1734\u1885\ua9bd\u1cf2\U000111c9b",
]

# Old enough that every version of ICU and PCRE2 agrees on them.
BLOCKS = [(0, 0x250), (0x300, 0x370), (0x391, 0x3CF), (0x900, 0x970), (0x2000, 0x2060)]
BLOCKS += [(0x3041, 0x3097), (0x4E00, 0x4F00), (0xAC00, 0xAD00), (0xFF01, 0xFF9F)]
BLOCKS += [(0x1F600, 0x1F640)]

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
BERT_SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]


def random_text(rng):
    words = " ".join(CORPUS).split()
    choices = [
        lambda: rng.choice(words),
        lambda: rng.choice([" ", " ", "  ", "\n", "</s>"]),
        lambda: chr(rng.randrange(*rng.choice(BLOCKS))),
    ]
    return "".join(rng.choice(choices)() for _ in range(rng.randrange(1, 14)))


def write_json(file, value):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n")


def train_sentencepiece(corpus, **options):
    with tempfile.NamedTemporaryFile("w", suffix=".tsv") as rules:
        rules.write("9\t20\nA\t20\nD\t20\nFB01\t66 69\nFF21\t41\n6F 301\tF3\n69 308\tEF\n200B\t\n")
        rules.flush()
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(corpus),
            model_writer=model,
            vocab_size=120,
            hard_vocab_limit=False,
            normalization_rule_tsv=rules.name,
            minloglevel=2,
            **options,
        )
    proto = sentencepiece_model_pb2.ModelProto.FromString(model.getvalue())
    proto.normalizer_spec.ClearField("normalization_rule_tsv")  # A temporary path.
    return proto


def train(model, trainer, **steps):
    tokenizer = Tokenizer(model)
    for name, step in steps.items():
        setattr(tokenizer, name, step)
    tokenizer.train_from_iterator(CORPUS, trainer)
    return json.loads(tokenizer.to_str())


def train_bpe(size, specials, alphabet=(), affixes=None, **steps):
    affixes = affixes or {}
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=specials, initial_alphabet=list(alphabet), **affixes
    )
    return train(models.BPE(**affixes), trainer, **steps)


def edit(description, added=(), **steps):
    tokenizer = Tokenizer.from_str(json.dumps(description))
    tokenizer.add_tokens(list(added))
    for name, step in steps.items():
        setattr(tokenizer, name, step)
    return json.loads(tokenizer.to_str())


def with_model(description, **options):
    return {**description, "model": {**description["model"], **options}}


def lines(items):
    return "".join(f"{item}\n" for item in items).encode()


def wordpiece_checkpoints():
    bert = train(
        models.WordPiece(unk_token="[UNK]"),
        trainers.WordPieceTrainer(vocab_size=170, special_tokens=BERT_SPECIALS),
        normalizer=norm.BertNormalizer(),
        pre_tokenizer=pre.BertPreTokenizer(),
        decoder=dec.WordPiece(),
        post_processor=post.BertProcessing(("[SEP]", 3), ("[CLS]", 2)),
    )
    vocab = bert["model"]["vocab"]
    flagged = [
        AddedToken("<left>", lstrip=True, normalized=False),
        AddedToken("<right>", rstrip=True, normalized=False),
        AddedToken("Word", single_word=True),
        AddedToken("FERRY"),
    ]
    yield "wordpiece", edit(bert, flagged), {"clean_up_tokenization_spaces": True}, {}
    files = {"vocab.txt": lines(sorted(vocab, key=vocab.get))}
    yield "vocab_txt", None, {"tokenizer_class": "BertTokenizer"}, files
    cased = {"tokenizer_class": "BertTokenizer", "do_lower_case": False, "truncation_side": "left"}
    yield "bert_class", bert, cased, {}
    words = {"type": "WordLevel", "vocab": vocab, "unk_token": "[UNK]"}
    yield "word_level", {**bert, "model": words, "decoder": None}, {}, {}


def byte_level_checkpoints():
    gpt2 = train_bpe(
        340,
        ["<s>", "<pad>", "</s>", "<unk>"],
        pre.ByteLevel.alphabet(),
        pre_tokenizer=pre.ByteLevel(add_prefix_space=False),
        decoder=dec.ByteLevel(),
    )
    merges = [" ".join(pair) for pair in gpt2["model"]["merges"]]
    llama3 = edit(
        gpt2,
        [AddedToken("<mask>", lstrip=True, special=True), AddedToken("<right>", rstrip=True)],
        normalizer=norm.NFC(),
        pre_tokenizer=pre.Sequence(
            [pre.Split(Regex(LLAMA3_WORDS), "isolated"), pre.ByteLevel(False, use_regex=False)]
        ),
        post_processor=post.Sequence(
            [post.ByteLevel(), post.TemplateProcessing("<s> $A", "<s> $A <s>:1 $B:1", [("<s>", 0)])]
        ),
    )
    yield "byte_level", with_model(llama3, merges=merges, ignore_merges=True), {}, {}
    roberta = edit(gpt2, post_processor=post.RobertaProcessing(("</s>", 2), ("<s>", 0)))
    yield "roberta", roberta, {"split_special_tokens": True}, {}
    files = {"vocab.json": gpt2["model"]["vocab"], "merges.txt": lines(["#version: 0.2", *merges])}
    yield "merges_txt", None, {"tokenizer_class": "GPT2Tokenizer", "add_bos_token": True}, files
    files = {**files, "added_tokens.json": {"<left>": len(gpt2["model"]["vocab"])}}
    files["special_tokens_map.json"] = {"mask_token": {"content": "<mask>", "lstrip": True}}
    yield "bart_class", None, {"tokenizer_class": "BartTokenizer", "add_prefix_space": True}, files


def character_bpe_checkpoints():
    llama = train_bpe(400, ["<unk>", "<s>", "</s>", *BYTES], pre_tokenizer=pre.Metaspace())
    llama["added_tokens"] = llama["added_tokens"][:3]
    llama["pre_tokenizer"] = None
    llama = edit(
        with_model(llama, byte_fallback=True, fuse_unk=True, unk_token="<unk>"),
        normalizer=norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")]),
        decoder=dec.Sequence(
            [dec.Replace("▁", " "), dec.ByteFallback(), dec.Fuse(), dec.Strip(" ", 1)]
        ),
        post_processor=post.TemplateProcessing("<s> $A", "<s> $A <s>:1 $B:1", [("<s>", 1)]),
    )
    yield "byte_fallback", llama, {}, {}
    yield "llama_class", llama, {"tokenizer_class": "LlamaTokenizer"}, {}
    for name, affixes, decoder in [
        ("suffixes", {"end_of_word_suffix": "</w>"}, dec.BPEDecoder()),
        ("prefixes", {"continuing_subword_prefix": "##"}, dec.WordPiece(cleanup=False)),
    ]:
        bpe = train_bpe(
            170, ["<unk>"], (), affixes, pre_tokenizer=pre.Whitespace(), decoder=decoder
        )
        yield name, with_model(bpe, unk_token="<unk>", fuse_unk=name == "prefixes"), {}, {}


def sentencepiece_checkpoints(t5):
    scores = [(piece.piece, piece.score) for piece in t5.pieces]
    unigram = edit(
        json.loads(Tokenizer(models.Unigram(scores, 2)).to_str()),
        [AddedToken("</s>", special=True)],
        normalizer=norm.Precompiled(t5.normalizer_spec.precompiled_charsmap),
        pre_tokenizer=pre.Metaspace(),
        decoder=dec.Metaspace(),
    )
    with_bytes = scores + [(byte, 0.0) for byte in BYTES[:0xF0]]
    yield "unigram", with_model(unigram, vocab=with_bytes, byte_fallback=True), {}, {}
    config = {"tokenizer_class": "T5Tokenizer", "extra_ids": 3}
    yield "t5_class", unigram, {**config, "clean_up_tokenization_spaces": True}, {}
    yield "spiece_model", None, config, {"spiece.model": t5.SerializeToString()}

    target = train_sentencepiece(CORPUS[3:])
    for name, kind in [("marian", "unigram"), ("marian_bpe", "bpe")]:
        source = train_sentencepiece(CORPUS[:3], model_type=kind)
        pieces = sorted({piece.piece for piece in [*source.pieces[3:], *target.pieces[3:]]})
        tokens = ["</s>", "<unk>", ">>deu<<", *pieces, "<pad>"]
        files = {
            "source.spm": source.SerializeToString(),
            "target.spm": target.SerializeToString(),
            "vocab.json": {token: i for i, token in enumerate(tokens)},
        }
        yield name, None, {"tokenizer_class": "MarianTokenizer"}, files


def record_checkpoint(folder, texts, rng):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(texts)["input_ids"]
    # The reference discards the good characters in a broken run of fallback bytes, and we do not.
    vocab = sorted(i for token, i in tokenizer.get_vocab().items() if token not in BYTES)
    shuffled = [rng.choices(vocab, k=12) for _ in range(8)]
    golden = {
        "ids": ids,
        "bare_ids": tokenizer(texts[3], add_special_tokens=False)["input_ids"],
        "shuffled": shuffled,
        "decoded": tokenizer.batch_decode(ids + shuffled, skip_special_tokens=True),
        "truncated": tokenizer(texts[3], truncation=True, max_length=9)["input_ids"],
        "pairs": [],
    }
    if tokenizer.is_fast:  # Marian translates single texts only.
        golden["with_specials"] = tokenizer.decode(ids[8])
        for first, second in [(2, 3), (3, 2), (3, 3), (6, 3), (3, 6)]:
            for limit in (13, 24):
                pair = tokenizer(
                    texts[first],
                    texts[second],
                    truncation=True,
                    max_length=limit,
                    return_token_type_ids=True,
                )
                golden["pairs"].append(
                    [first, second, limit, pair["input_ids"], pair["token_type_ids"]]
                )
    write_json(folder / "golden.json", golden)


def record_steps(texts, character_map):
    normalizers = [
        *(step() for step in (norm.NFC, norm.NFD, norm.NFKC, norm.NFKD, norm.Lowercase, norm.Nmt)),
        norm.StripAccents(),
        norm.BertNormalizer(),
        norm.BertNormalizer(False, False, True, False),
        norm.Strip(left=False),
        norm.Sequence([norm.Strip(), norm.Replace(Regex(r"\s{2,}"), "_"), norm.Prepend(">")]),
        norm.Precompiled(character_map),
    ]
    pre_tokenizers = [
        *(pre.Split(Regex(r"[e\s]"), behavior) for behavior in BEHAVIORS),
        pre.Split(Regex(r"\w+|[^\w\s]"), "removed", invert=True),
        pre.Split(Regex(r"(?=\d)"), "isolated"),
        pre.Split(Regex(r" ?[^(\s|[.,!?])]+"), "isolated"),
        pre.Split(".", "merged_with_previous"),
        *(step() for step in (pre.Whitespace, pre.BertPreTokenizer, pre.Punctuation, pre.Digits)),
        pre.Sequence([pre.Digits(individual_digits=True), pre.ByteLevel()]),
        pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace(prepend_scheme="first")]),
        pre.Metaspace(prepend_scheme="never", split=False),
        pre.CharDelimiterSplit("e"),
    ]

    def describe(step):
        description = json.loads(step.__getstate__())
        if "precompiled_charsmap" in description:
            description["precompiled_charsmap"] = base64.b64encode(character_map).decode()
        return json.dumps(description)

    def cut(step, text):
        return [piece for piece, _ in step.pre_tokenize_str(text)]

    return {
        "normalizers": [[describe(s), [s.normalize_str(t) for t in texts]] for s in normalizers],
        "pre_tokenizers": [[describe(s), [cut(s, t) for t in texts]] for s in pre_tokenizers],
    }


def main():
    shutil.rmtree(OUT, ignore_errors=True)
    rng = random.Random(7)
    texts = TEXTS + [random_text(rng) for _ in range(20)]
    t5 = train_sentencepiece(CORPUS, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    write_json(OUT / "texts.json", texts)
    write_json(OUT / "steps.json", record_steps(texts, t5.normalizer_spec.precompiled_charsmap))
    for name, description, config, files in [
        *wordpiece_checkpoints(),
        *byte_level_checkpoints(),
        *character_bpe_checkpoints(),
        *sentencepiece_checkpoints(t5),
    ]:
        folder = OUT / name
        config = {"tokenizer_class": "PreTrainedTokenizerFast", **config}
        write_json(folder / "tokenizer_config.json", config)
        if description:
            write_json(folder / "tokenizer.json", description)
        for file, content in files.items():
            if isinstance(content, bytes):
                (folder / file).write_bytes(content)
            else:
                write_json(folder / file, content)
        record_checkpoint(folder, texts, rng)


if __name__ == "__main__":
    main()
