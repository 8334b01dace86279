"""The same ids, offsets and text as Hugging Face's `tokenizers`, on published files and others."""

import json
import pydoc_data.topics
import random
import unicodedata
from functools import cache
from pathlib import Path

import pytest
import small_tokenizers as small
import tokenizers
from huggingface_hub import hf_hub_download

from oarlock import io

MODELS = [
    "Xenova/all-MiniLM-L6-v2",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "google-t5/t5-small",
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]
# These families' settings, around GPT-2's vocabulary or one that is trained here.
FORMS = ["roberta", "qwen", "llama3", "llama2", "mistral", "gemma3", "unknown runs"]
PHRASES = [
    "Déjà vu: l'œuvre naïve d'Ångström, à São Paulo… İstanbul'da IŞIK, STRAẞE, ǅungla",
    "ΟΔΥΣΣΕΥΣ, ἄνθρωπος; Ёлка и йод; Tiếng Việt có dấu; ﬁnal ½ ² ㍿ Ⅻ",
    "東京タワーは333メートル。ｶﾞｷﾞ 한국어 문장 𠀀𫠠𫤠 ไม้เอก हिन्दी भाषा مَرْحَبًا שָׁלוֹם",
    "👩‍👩‍👧 🇳🇴 ❤️ a\u200db\u00adc\ufeff\ufffd\x00\x7f\x85\u2028\u3000\t\r\n e\u0323\u0301\u0345",
    "[CLS] [MASK][SEP]x[PAD] [mask] [UNK ## ##ing <Keel> a<keel>b keel keels _keel $1,000.50 a@b.c",
    "<s> <mask>x</s>  <unk><|endoftext|><|im_start|>",
    "I'M he'll '\u017f ▁ Ġ <0x41> \x04\u180e\n\n  \t 1234567",
    " ".join(mark * count for mark in ".0-!" for count in range(2, 24)),
    f"{'a' * 100} {'a' * 101} {'é' * 100} {'ab' * 400}",
    "",
    "   ",
]
# Planes 4 to 13 are empty, and 15 and 16 are private throughout.
EDGES = [0x40000, 0xF0000, 0xFFFFD, 0xFFFFE, 0x10FFFD, 0x10FFFF]
CODES = [*range(0xD800), *range(0xE000, 0x33480), *range(0xE0000, 0xE0200), *EDGES]
CODE_POINTS = [chr(code) for code in CODES]


@cache
def published(model):
    return json.loads(Path(hf_hub_download(model, "tokenizer.json")).read_text(encoding="utf-8"))


@cache
def varied_texts():
    draw = random.Random(0)
    prose = [part for text in pydoc_data.topics.topics.values() for part in text.split("\n\n")]
    words = " ".join(PHRASES).split(" ")
    letters = "".join(PHRASES[:7])
    mixed = [draw.choice(["", " "]).join(draw.choices(words, k=8)) for _ in range(500)]
    noise = ["".join(draw.choices(letters, k=draw.randrange(40))) for _ in range(1000)]
    return PHRASES + mixed + noise + prose


@cache
def forms():
    trained = tokenizers.Tokenizer(tokenizers.models.BPE())
    trained.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    special = ["<unk>", "<s>", "</s>", *small.BYTE_TOKENS]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=4000, limit_alphabet=150, special_tokens=special, show_progress=False
    )
    trained.train_from_iterator(varied_texts(), trainer)
    gpt2 = published("openai-community/gpt2")["model"]
    marked = json.loads(trained.to_str())["model"]
    return small.byte_level_forms(gpt2) | small.sentencepiece_forms(marked)


def file_of(name):
    return published(name) if name in MODELS else forms()[name]


def both(file):
    text = json.dumps(file | {"padding": None})
    return io.Tokenizer.from_json(text), tokenizers.Tokenizer.from_str(text)


def differences(file, samples):
    ours, theirs = both(file)
    return [ascii(x) for x in samples if small.answer(ours, x) != small.answer(theirs, x)]


@pytest.mark.parametrize("name", MODELS + FORMS)
def test_varied_text(name, note):
    texts = varied_texts()
    pairs = list(zip(texts[:1000], texts[-1000:], strict=True))
    assert differences(file_of(name), texts + pairs) == []
    note(f"{name}: the same results for {len(texts)} texts and {len(pairs)} pairs")


@pytest.mark.parametrize("name", [MODELS[0], "FacebookAI/roberta-base", "llama2"])
def test_without_special_tokens(name):
    ours, theirs = both(file_of(name))
    for text in PHRASES:
        wanted = theirs.encode(text, " a", add_special_tokens=False)
        got = ours.encode(text, " a", add_special_tokens=False)
        assert got == io.Encoding(wanted.ids, wanted.type_ids, wanted.offsets)


@pytest.mark.parametrize("name", ["openai-community/gpt2", "llama2", "google-t5/t5-small"])
def test_decoding_any_ids(name):
    ours, theirs = both(file_of(name))
    draw = random.Random(0)
    for limit in [300, theirs.get_vocab_size() + 50] * 5000:
        ids = draw.choices(range(limit), k=draw.randrange(8))
        assert ours.decode(ids) == theirs.decode(ids), ids


def around_each(characters):
    return [
        " ".join(f"{c} a{c}b" for c in characters[start : start + 16])
        for start in range(0, len(characters), 16)
    ]


@pytest.mark.parametrize("name", [*MODELS[:3], "FacebookAI/xlm-roberta-base"])
def test_every_code_point(name):
    assert differences(published(name) | {"truncation": None}, around_each(CODE_POINTS)) == []


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "qwen"])
def test_every_character_that_the_system_knows(name):
    """Which characters are letters or digits in a pattern depends on the system's Unicode."""
    known = [c for c in CODE_POINTS if unicodedata.category(c) != "Cn"]
    assert differences(file_of(name), around_each(known)) == []


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_normal_forms_of_piled_marks(form):
    draw = random.Random(0)
    marks = [c for c in CODE_POINTS if unicodedata.combining(c)]
    composed = [c for c in CODE_POINTS if unicodedata.decomposition(c)]
    pools = [marks, marks[:60], composed, "aeoAEOu\u03b1ω", "가각\u1100\u1161\u11a7\u11a8"]
    texts = ["".join(draw.choice(draw.choice(pools)) for _ in range(8)) for _ in range(5000)]
    texts += [unicodedata.normalize("NFD", c) for c in composed]
    assert differences(small.FORMS["llama2"] | normalizers(form), texts) == []


def normalizers(*steps):
    steps = [{"type": step} if isinstance(step, str) else step for step in steps]
    return {"normalizer": {"type": "Sequence", "normalizers": steps}}


def splitters(*steps):
    steps = [{"type": step} if isinstance(step, str) else step for step in steps]
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


def bert(**flags):
    on = dict.fromkeys(["clean_text", "handle_chinese_chars", "lowercase"], True)
    return normalizers({"type": "BertNormalizer", "strip_accents": None} | on | flags)


def added(content, **flags):
    off = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"added_tokens": [{"id": 30522, "content": content} | off | flags]}


def truncation(length, strategy="LongestFirst", direction="Right"):
    settings = {"max_length": length, "strategy": strategy, "direction": direction, "stride": 0}
    return {"truncation": settings}


ENDS = {"cls": ["[CLS]", 101], "sep": ["[SEP]", 102]}
VARIATIONS = [
    bert(strip_accents=False),
    bert(strip_accents=True, lowercase=False),
    bert(clean_text=False, handle_chinese_chars=False),
    normalizers("NFD", "Lowercase", "StripAccents"),
    normalizers("NFKD", "StripAccents", "NFC", "Lowercase"),
    normalizers("NFKC", {"type": "Replace", "pattern": {"String": "the"}, "content": "a "}),
    normalizers({"type": "Strip", "strip_left": True, "strip_right": True}) | splitters(),
    {"normalizer": None, "post_processor": None},
    splitters("Whitespace", {"type": "Digits", "individual_digits": True}),
    splitters("WhitespaceSplit", "Punctuation", {"type": "Digits", "individual_digits": False}),
    added("<Keel>", normalized=True),
    added("<keel>", lstrip=True, rstrip=True) | splitters(),
    added("keel", single_word=True) | {"pre_tokenizer": {"type": "WhitespaceSplit"}},
    truncation(12),
    truncation(13, direction="Left"),
    {"post_processor": {"type": "BertProcessing"} | ENDS},
    {
        "post_processor": {"type": "RobertaProcessing", "trim_offsets": True}
        | {"add_prefix_space": False}
        | ENDS
    },
]


@pytest.mark.parametrize("changes", VARIATIONS, ids=lambda changes: "+".join(changes))
def test_other_settings(changes):
    texts = varied_texts()[:2000]
    pairs = list(zip(texts[:200], texts[-200:], strict=True))
    assert differences(published(MODELS[0]) | changes, texts + pairs) == []


@pytest.mark.parametrize("strategy", ["OnlyFirst", "OnlySecond"])
def test_shortening_one_text_of_a_pair(strategy):
    pairs = [(PHRASES[0], "a b"), ("a b", "c")]
    pairs = pairs if strategy == "OnlyFirst" else [pair[::-1] for pair in pairs]
    assert differences(published(MODELS[0]) | truncation(9, strategy), pairs) == []


BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
PATTERNS = [r"\s", r"\d*", r"^.|.$", r"[\p{Han}\u3040-\u30FF]+|\p{Lu}\p{Ll}*", r"(?<=a)|[^\S\n]+"]
BPE_VARIATIONS = [
    *(
        splitters(small.split(behavior, invert, Regex=pattern))
        for behavior in BEHAVIORS
        for invert in (False, True)
        for pattern in PATTERNS
    ),
    *(splitters({"type": "Punctuation", "behavior": behavior}) for behavior in BEHAVIORS),
    *(
        splitters("WhitespaceSplit", small.metaspace(scheme)) | {"decoder": small.metaspace(scheme)}
        for scheme in ["always", "first", "never"]
    ),
    normalizers(small.replace("_", Regex=r"\s+"), "NFKC", small.replace("", String="a")),
    {"added_tokens": [small.added("<s>", normalized=True), small.added("he", single_word=True)]},
    {"added_tokens": [small.added(x, lstrip=True, rstrip=True) for x in ["<s>", "<mask>", "x"]]},
    {"post_processor": small.byte_level(add_prefix_space=True)} | truncation(9, direction="Left"),
]


@pytest.mark.parametrize("changes", BPE_VARIATIONS, ids=lambda changes: "+".join(changes))
def test_other_settings_of_bpe(changes):
    assert differences(forms()["llama2"] | changes, varied_texts()[:700]) == []
