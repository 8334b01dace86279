import json
import re
from pathlib import Path

import numpy as np
import pytest
from small_tokenizers import FORMS, TEXTS, answer, charsmap, sequence, split, step

import oarlock as ol
from oarlock import io

RECORDED = json.loads(Path(__file__).with_name("recorded_tokens.json").read_text())


def tokenizer(form, model=None, **changes):
    file = FORMS[form] | changes
    return io.Tokenizer.from_json(json.dumps(file | {"model": file["model"] | (model or {})}))


@pytest.mark.parametrize("form", FORMS)
def test_ids_offsets_and_text_are_those_of_the_tokenizers_package(form):
    ours = tokenizer(form)
    for number, sample in enumerate(TEXTS):
        assert answer(ours, sample) == RECORDED[f"{form} {number}"], sample


def test_old_files_name_no_model_and_write_a_merge_as_one_string():
    merges = ["#version: 0.2", *map(" ".join, FORMS["gpt2"]["model"]["merges"])]
    old = tokenizer("gpt2", {"type": None, "merges": merges})
    assert answer(old, TEXTS[0]) == RECORDED["gpt2 0"]
    assert answer(tokenizer("xlm-r", {"type": None}), TEXTS[0]) == RECORDED["xlm-r 0"]


def test_tokens_and_ids():
    llama = tokenizer("llama3")
    for token in ["Ġrow", "<mask>"]:
        assert llama.id_to_token(llama.token_to_id(token)) == token
    assert [llama.id_to_token(number) for number in (-1, 9999, 2**32)] == [None] * 3
    assert llama.decode(np.array([*llama.encode("row").ids, 9999])) == "row"
    with pytest.raises(ol.Error, match="the id -100"):
        llama.decode([-100])


def test_an_unknown_decoder_stops_only_decoding():
    ctc = tokenizer("gpt2", decoder=step("CTC"))
    assert ctc.encode(TEXTS[0]).ids == RECORDED["gpt2 0"]["ids"]
    with pytest.raises(ol.Error, match="the decoder 'CTC' is not supported"):
        ctc.decode([1])


@pytest.mark.parametrize(
    ("form", "changes", "words"),
    [
        ("gpt2", {"model": {"type": "WordLevel"}}, "'WordLevel'"),
        ("gpt2", {"model": {"dropout": 0.1}}, "dropout"),
        ("gpt2", {"model": {"end_of_word_suffix": "</w>"}}, "end_of_word_suffix"),
        ("gpt2", {"model": {"merges": [["o", "x"]]}}, "lacks 'ox'"),
        ("gpt2", {"model": {"merges": ["o w l"]}}, "not two tokens"),
        ("gpt2", {"pre_tokenizer": split("Sideways", String=" ")}, "'Sideways'"),
        ("gpt2", {"padding": {"direction": "Up", "pad_id": 0}}, "'Up'"),
        ("xlm-r", {"model": {"unk_id": 99}}, "unk_id 99"),
        ("xlm-r", {"model": {"unk_id": None}}, "no token for '水'"),
        ("xlm-r", {"normalizer": step("Precompiled", precompiled_charsmap="AAAB")}, "damaged"),
        ("xlm-r", {"normalizer": charsmap({"a": "b" * 65})}, "65 characters in a replacement"),
        ("xlm-r", {"normalizer": sequence("normalizers", step("Nmt"))}, "'Nmt'"),
    ],
)
def test_a_setting_that_is_not_built_is_refused_by_name(form, changes, words):
    with pytest.raises(ol.Error, match=words):
        tokenizer(form, **changes).encode("水")


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        (r"\h+", r"'\h'"),
        (r"\w+", r"'\w'"),
        (r"\xE9", r"'\xE'"),
        ("[a[bc]]", "a class inside a class"),
        ("[a-z&&b]", "'&&'"),
        ("a(?i)b|c", "'(?i)'"),
        ("a{1,2}+", "'{1,2}+'"),
        ("a{,2}", "'{,2}'"),
        ("(a", "missing closing parenthesis"),
    ],
)
def test_a_pattern_that_pcre2_would_read_differently_is_refused(pattern, words):
    with pytest.raises(ol.Error, match=re.escape(words)):
        tokenizer("gpt2", pre_tokenizer=split(Regex=pattern))


def test_batches_are_padded_on_the_side_that_the_file_names():
    left = tokenizer("bert", padding={"direction": "Left", "pad_id": 4})
    assert (left.pad_id, left.padding_side) == (4, "left")
    fields = ["input_ids", "attention_mask", "token_type_ids"]

    def first_row(**options):
        texts = io.Texts(["a", "a b a"], pairs=["b", "b"], tokenizer=left, fields=fields, **options)
        return [field[0].tolist() for field in next(iter(io.DataLoader(texts, batch_size=2)))]

    ids, mask, types = [2, 16, 3, 17, 3], [1] * 5, [0, 0, 0, 1, 1]
    assert first_row() == [[4, 4, *ids], [0, 0, *mask], [0, 0, *types]]
    assert first_row(padding_side="right") == [[*ids, 4, 4], [*mask, 0, 0], [*types, 0, 0]]
