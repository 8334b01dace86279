"""A small tokenizer.json for the tests."""

import json

VOCABULARY = (
    "[PAD] [UNK] [CLS] [SEP] [MASK] the boat row ##s ##ing ##er oar ##lock cafe café Row "
    "a b , . ! ' \" - ; 水 船 good bad 1 ##2"
)
TOKENS = VOCABULARY.split()


def special(token, **flags):
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    number = TOKENS.index(token) if token in TOKENS else len(TOKENS)
    return {"id": number, "content": token, "special": True} | plain | flags


def bert_normalizer(**changes):
    usual = {"clean_text": True, "handle_chinese_chars": True, "lowercase": True}
    return {"type": "BertNormalizer", "strip_accents": None} | usual | changes


def tokenizer_json(**changes):
    file = {
        "version": "1.0",
        "truncation": None,
        "padding": {"strategy": {"Fixed": 128}, "direction": "Right", "pad_id": 0},
        "added_tokens": [special(token) for token in TOKENS[:5]],
        "normalizer": bert_normalizer(),
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 10,
            "vocab": {token: number for number, token in enumerate(TOKENS)},
        },
    }
    return json.dumps(file | changes)
