import warnings

import numpy as np
import pytest
from wordpiece import TOKENS, bert_normalizer, special, tokenizer_json

import oarlock as ol
from oarlock import io


def tokenizer(**changes):
    return io.Tokenizer.from_json(tokenizer_json(**changes))


def spelt(ids):
    return " ".join([*TOKENS, "<new>"][number] for number in ids)


def sequence(*types):
    return {"type": "Sequence", "normalizers": [{"type": name} for name in types]}


@pytest.mark.parametrize(
    ("changes", "text", "tokens"),
    [
        ({}, "The  Oarlocks,\trowing!", "the oar ##lock ##s , row ##ing !"),
        ({}, "CAFÉ cafe\u0301 ro\u00adw\x00s", "cafe cafe row ##s"),
        ({}, "a水船b", "a 水 船 b"),
        ({}, "rowx rowerserss rowersersss", "[UNK] row ##er ##s ##er ##s ##s [UNK]"),
        ({}, "a[MASK]b [mask]", "a [MASK] b [UNK] [UNK] [UNK]"),
        ({}, "", ""),
        ({"normalizer": bert_normalizer(lowercase=False)}, "Row café", "Row café"),
        ({"normalizer": bert_normalizer(strip_accents=False)}, "CAFÉ", "café"),
        ({"normalizer": sequence("NFKD", "Lowercase", "StripAccents")}, "\uff32ÓW", "row"),
        ({"pre_tokenizer": {"type": "Whitespace"}}, "a, b,, 12", "a , b [UNK] 1 ##2"),
        ({"added_tokens": [special("Keel", normalized=True)]}, "aKEELb", "a <new> b"),
        ({"added_tokens": [special("keel", single_word=True)]}, "keel, keels", "<new> , [UNK]"),
    ],
)
def test_text_becomes_pieces(changes, text, tokens):
    assert spelt(tokenizer(**changes).encode(text, add_special_tokens=False).ids) == tokens


def test_truncation_keeps_the_special_tokens():
    short = tokenizer(truncation={"max_length": 6, "strategy": "LongestFirst"})
    assert spelt(short.encode("a b a b a b").ids) == "[CLS] a b a b [SEP]"
    assert len(short.encode("a b a b a b", max_length=0).ids) == 8
    pair = short.encode("a a a a", "b b b")
    assert (spelt(pair.ids), pair.type_ids) == ("[CLS] a a [SEP] b [SEP]", [0, 0, 0, 0, 1, 1])
    assert (short.token_to_id("boat"), short.token_to_id("ship")) == (6, None)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model": {"vocab": {}, "unk_token": "a"}}, "'WordLevel'"),
        ({"model": None}, "no tokenizer.json"),
        ({"normalizer": sequence("NFD", "Nmt")}, "'Nmt'"),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, "UnicodeScripts"),
        ({"post_processor": {"type": "TemplateProcessing"}}, "'single' not found"),
        ({"truncation": {"max_length": -1}}, "-1"),
    ],
)
def test_what_would_change_the_ids_is_refused(changes, words):
    with pytest.raises(ol.Error, match=words):
        tokenizer(**changes)


def test_a_batch_is_padded_only_to_its_longest_text():
    fields = ["token_type_ids", "input_ids", "attention_mask"]
    texts = io.Texts(["a", "a b a", "", "b"], [5, 6, 7, 8], tokenizer=tokenizer(), fields=fields)
    first, second = io.DataLoader(texts, batch_size=2)
    assert [spelt(row) for row in first[1]] == ["[CLS] a [SEP] [PAD] [PAD]", "[CLS] a b a [SEP]"]
    assert not first[0].any()
    assert second[2].tolist() == [[1, 1, 0], [1, 1, 1]]
    assert second[3].tolist() == [7, 8]


def read(tmp_path, content, **options):
    path = tmp_path / "table.csv"
    path.write_bytes(content.encode())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", io.DataWarning)
        data = io.open_data(path, tokenizer=tokenizer(), **options)
    return data, [spelt(data[i][0][1:-1]) for i in range(len(data))]


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"a, b;\n""row""",x\n,y\n\'-1,x\n',
        'id;Review;mood\r\n1;"a, b;\r\n""row""";x\r\n2;"";y\r\n3;\'-1;x\r\n',
        'label\ttext\nx\ta, b; "row"\ny\t\nx\t\'-1\n',
        'Reviews\n\nreview,mood\n"a, b; ""row""",x\n,y\n\'-1,x\n',
        'x,"a, b; ""row"""\ny,\nx,\'-1\n',
    ],
)
def test_a_table_of_text_as_people_save_it(tmp_path, content):
    data, texts = read(tmp_path, content)
    assert texts == ['a , b ; " row "', "", "' - 1"]
    assert (data.classes, [int(data[i][-1]) for i in range(3)]) == (["x", "y"], [0, 1, 0])


def test_a_lone_column_keeps_its_commas_and_its_empty_texts(tmp_path):
    assert read(tmp_path, 'text\na, b\n""\nb, a\n', labels="none")[1] == ["a , b", "", "b , a"]


def test_two_columns_are_a_pair(tmp_path):
    fields = ["input_ids", "token_type_ids"]
    data, texts = read(tmp_path, "q,p,label\na,b,1\n", inputs=["p", "q"], fields=fields)
    assert texts == ["b [SEP] a"]
    np.testing.assert_array_equal(data[0][1], [0, 0, 0, 1, 1])


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis", "utf-16be"])
def test_a_table_is_read_in_the_encoding_that_is_named(tmp_path, encoding):
    path = tmp_path / "table.csv"
    path.write_bytes(("x,label\n" + "1,水\n2,船\n" * 3000).encode(encoding))
    data = io.open_data(path, encoding=encoding)
    assert (data.classes, len(data)) == (["水", "船"], 6000)
    with pytest.raises(ol.Error, match="--encoding"):
        io.open_data(path)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("text,label\na,x\na, b,y\nb,x\n", "line 3, column 3"),
        ("text,stars,checked\na,1,yes\nb,1,yes\n", "any of 'stars', 'checked'"),
        ("id,text,label\n1,a,1\n2,b,1\nTotal,,2\n", "line 4.*sums up"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, content, words):
    with pytest.raises(ol.Error, match=words):
        read(tmp_path, content)
