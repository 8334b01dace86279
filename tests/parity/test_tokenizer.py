"""The same ids as Hugging Face's `tokenizers`, on published tokenizers and variations of them."""

import json
import pydoc_data.topics
import random
from functools import cache
from pathlib import Path

import pytest
import tokenizers
from huggingface_hub import hf_hub_download

from oarlock import io

MODELS = [
    "Xenova/all-MiniLM-L6-v2",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
]
PHRASES = [
    "Déjà vu: l'œuvre naïve d'Ångström, à São Paulo… İstanbul'da IŞIK, STRAẞE, ǅungla",
    "ΟΔΥΣΣΕΥΣ, ἄνθρωπος; Ёлка и йод; Tiếng Việt có dấu; ﬁnal ½ ² ㍿ Ⅻ",
    "東京タワーは333メートル。ｶﾞｷﾞ 한국어 문장 𠀀𫠠𫤠 ไม้เอก हिन्दी भाषा مَرْحَبًا שָׁלוֹם",
    "👩‍👩‍👧 🇳🇴 ❤️ a\u200db\u00adc\ufeff\ufffd\x00\x7f\x85\u2028\u3000\t\r\n e\u0323\u0301\u0345",
    "[CLS] [MASK][SEP]x[PAD] [mask] [UNK ## ##ing <Keel> a<keel>b keel keels _keel $1,000.50 a@b.c",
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
    letters = "".join(PHRASES[:5])
    mixed = [draw.choice(["", " "]).join(draw.choices(words, k=8)) for _ in range(500)]
    noise = ["".join(draw.choices(letters, k=draw.randrange(40))) for _ in range(1000)]
    return PHRASES + mixed + noise + prose


def differences(file, samples, **options):
    text = json.dumps(file | {"padding": None})
    ours, theirs = io.Tokenizer.from_json(text), tokenizers.Tokenizer.from_str(text)
    return [
        ascii(sample)
        for sample, wanted in zip(samples, theirs.encode_batch(samples, **options), strict=True)
        if ours.encode(*([sample] if isinstance(sample, str) else sample), **options)
        != io.Encoding(wanted.ids, wanted.type_ids)
    ]


@pytest.mark.parametrize("model", MODELS)
def test_varied_text(model, note):
    texts = varied_texts()
    pairs = list(zip(texts[:1000], texts[-1000:], strict=True))
    assert differences(published(model), texts + pairs) == []
    assert differences(published(model), PHRASES, add_special_tokens=False) == []
    note(f"{model}: the same ids for {len(texts)} texts and {len(pairs)} pairs")


@pytest.mark.parametrize("model", MODELS)
def test_every_code_point(model):
    texts = [
        " ".join(f"{c} a{c}b" for c in CODE_POINTS[start : start + 16])
        for start in range(0, len(CODE_POINTS), 16)
    ]
    assert differences(published(model) | {"truncation": None}, texts) == []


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
