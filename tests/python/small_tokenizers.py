"""Each family's form of tokenizer.json, around a vocabulary of a few words.

`./dev parity --record` writes what `tokenizers` makes of them into recorded_tokens.json.
"""

import base64
import json
import struct

from wordpiece import tokenizer_json

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
TEXTS = [
    "row the boat, rowing rows",
    "  ROW'S 12345 oar\n\n row  ",
    "cafe\u0301 café ﬁ 水船🚣 a\u00adb",
    "<s>row <mask> the</s> boat<mask>",
    "row\u180e \u3000oar\x04 row.....",
    ["the boat", " row"],
    "",
]


def step(kind, **settings):
    return {"type": kind} | settings


def sequence(key, *steps):
    return step("Sequence", **{key: list(steps)})


def added(content, number=0, **flags):
    off = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": number, "content": content, "special": True} | off | flags


def byte_level(**changes):
    return step("ByteLevel", add_prefix_space=False, trim_offsets=True, use_regex=True) | changes


def metaspace(scheme="always", split=True):
    return step("Metaspace", replacement="▁", prepend_scheme=scheme, split=split)


def split(behavior="Isolated", invert=False, **pattern):
    return step("Split", pattern=pattern, behavior=behavior, invert=invert)


def replace(content, **pattern):
    return step("Replace", pattern=pattern, content=content)


def starting_with(token, number):
    """The template that puts one special token before each text."""
    pieces = [
        {kind: {"id": name, "type_id": index}}
        for index, text in enumerate("AB")
        for kind, name in [("SpecialToken", token), ("Sequence", text)]
    ]
    special = {token: {"id": token, "ids": [number], "tokens": [token]}}
    return step("TemplateProcessing", single=pieces[:2], pair=pieces, special_tokens=special)


def byte_level_forms(model):
    """The families whose BPE `model` spells bytes as GPT-2 does."""
    size = len(model["vocab"])
    tokens = [added("<s>"), added("</s>"), added("<mask>", lstrip=True, normalized=True)]
    common = {"model": model, "added_tokens": tokens, "decoder": byte_level()}

    def cut(pattern):
        return sequence("pretokenizers", split(Regex=pattern), byte_level(use_regex=False))

    ends = {"cls": ["<s>", size], "sep": ["</s>", size + 1], "trim_offsets": True}
    digits = step("Digits", individual_digits=True)
    untrimmed = byte_level(trim_offsets=False)
    forms = {
        "gpt2": {"pre_tokenizer": byte_level(), "post_processor": untrimmed},
        "roberta": {
            "pre_tokenizer": byte_level(add_prefix_space=True),
            "post_processor": step("RobertaProcessing", add_prefix_space=True, **ends),
        },
        "smollm2": {"pre_tokenizer": sequence("pretokenizers", digits, byte_level())},
        "qwen": {
            "normalizer": step("NFC"),
            "pre_tokenizer": cut(LLAMA3_PATTERN.replace("{1,3}", "")),
            "post_processor": untrimmed,
        },
        "llama3": {
            "model": model | {"ignore_merges": True},
            "pre_tokenizer": cut(LLAMA3_PATTERN),
            "post_processor": sequence("processors", untrimmed, starting_with("<s>", size)),
        },
    }
    return {name: common | form for name, form in forms.items()}


def sentencepiece_forms(model):
    """The families whose BPE `model` spells a space as a marker, and has a token for each byte."""
    restore = [replace(" ", String="▁"), step("ByteFallback"), step("Fuse")]
    mark = replace("▁", String=" ")
    common = {
        "model": model | {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True},
        "added_tokens": [added("<unk>"), added("<s>"), added("</s>", rstrip=True)],
        "post_processor": starting_with("<s>", model["vocab"]["<s>"]),
        "decoder": sequence("decoders", *restore, step("Strip", content=" ", start=1, stop=0)),
    }
    forms = {
        "llama2": {"normalizer": sequence("normalizers", step("Prepend", prepend="▁"), mark)},
        "mistral": {"pre_tokenizer": metaspace("first", split=False)},
        "gemma3": {
            "normalizer": mark,
            "pre_tokenizer": split("MergedWithPrevious", String=" "),
            "added_tokens": [*common["added_tokens"], added("\n\n", special=False)],
            "decoder": sequence("decoders", *restore),
        },
        "unknown runs": {"model": common["model"] | {"byte_fallback": False}},
        "unknown characters": {"model": model | {"unk_token": "<unk>"}, "decoder": None},
    }
    return {name: common | form for name, form in forms.items()}


def bpe(alphabet, merges, whole_words=()):
    pairs = [merge.split() for merge in merges.split(",")]
    tokens = dict.fromkeys([*alphabet, *map("".join, pairs), *whole_words])
    return step("BPE", vocab={token: n for n, token in enumerate(tokens)}, merges=pairs)


def charsmap(replacements):
    """SentencePiece's table, as a double array in which each node has 256 units of its own."""
    keys = {key.encode(): value.encode() + b"\0" for key, value in replacements.items()}
    nodes = sorted({key[:size] for key in keys for size in range(len(key) + 1)})
    blocks = {node: 256 * (number + 1) for number, node in enumerate(nodes)}
    units, values = [0] * (256 * (len(nodes) + 1)), b""
    for node, block in blocks.items():
        place, label = (blocks[node[:-1]] ^ node[-1], node[-1]) if node else (0, 0)
        units[place] = (place ^ block) << 10 | (node in keys) << 8 | label
        if node in keys:
            units[block] = 1 << 31 | len(values)
            values += keys[node]
    table = struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + values
    return step("Precompiled", precompiled_charsmap=base64.b64encode(table).decode())


def unigram_forms():
    pieces = "<unk> <s> </s> ▁ . .. o r w a b t h e s é f i ▁row ▁r ow ing ▁the ▁bo at oat oar"
    scores = [[piece, -3.0 - number % 7 / 4] for number, piece in enumerate(pieces.split())]
    model = step("Unigram", unk_id=0, vocab=scores)
    table = charsmap({"ﬁ": "fi", "e\u0301": "é", "\u00ad": "", "\u3000": " ", "\n": " "})
    common = {"model": model, "added_tokens": [added("<s>"), added("<mask>", lstrip=True)]}
    with_bytes = {"vocab": scores + [[token, 0.0] for token in BYTE_TOKENS], "byte_fallback": True}
    forms = {
        "xlm-r": {
            "normalizer": sequence("normalizers", table, replace(" ", Regex=" {2,}")),
            "pre_tokenizer": metaspace(),
            "post_processor": starting_with("<s>", 1),
            "decoder": metaspace(),
        },
        "unigram with bytes": {
            "model": model | with_bytes,
            "normalizer": step("NFKC"),
            "pre_tokenizer": metaspace("never"),
            "decoder": sequence("decoders", step("ByteFallback"), metaspace("never")),
        },
    }
    return {name: common | form for name, form in forms.items()}


# As in SmolLM2, a byte is missing: U+0104 would spell the byte 4.
BYTE_ALPHABET = [chr(code) for code in range(33, 324) if chr(code).isprintable() and code != 0x104]
MERGES = "o w,r ow,_ r,_ row,t h,th e,_ the,o a,oa t,b oat,_ _,. .,.. ..,1 2,12 3,3 4,i n,in g"
FORMS = {
    "bert": json.loads(tokenizer_json(padding=None))
    | {"decoder": step("WordPiece", prefix="##", cleanup=True)},
    **byte_level_forms(bpe(BYTE_ALPHABET, MERGES.replace("_", "Ġ") + ",Ã ©", ["Ġrowing"])),
    **sentencepiece_forms(
        bpe(
            ["<unk>", "<s>", "</s>", *BYTE_TOKENS, *"▁owrtheabing.1234水"], MERGES.replace("_", "▁")
        )
    ),
    **unigram_forms(),
}


def answer(tokenizer, sample):
    """What Oarlock's tokenizer, or that of `tokenizers`, makes of a text or a pair."""
    encoding = tokenizer.encode(*([sample] if isinstance(sample, str) else sample))
    ids = encoding.ids
    return {
        "ids": ids,
        "type_ids": encoding.type_ids,
        "offsets": [list(offsets) for offsets in encoding.offsets],
        # Every other id leaves characters unfinished.
        "decoded": [
            tokenizer.decode(ids),
            tokenizer.decode(ids, False),
            tokenizer.decode(ids[::2]),
        ],
    }
