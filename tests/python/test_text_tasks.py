"""Tagging, pairs and JSON lines, on an encoder small enough to follow in NumPy."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import tiny_models as tiny
from numpy.testing import assert_allclose
from wordpiece import TOKENS, tokenizer_json

import oarlock as ol
from oarlock import io

ENCODER = "encoder.onnx --tokenizer tokenizer.json"


@pytest.fixture(autouse=True)
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.encoder(tmp_path)
    Path("tokenizer.json").write_text(tokenizer_json())
    return tiny.Command(tmp_path)


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def read(name, content, **options):
    Path(name).write_text(content)
    return io.open_data(name, tokenizer=io.Tokenizer.from_file("tokenizer.json"), **options)


def tagged(data):
    """Each sample as `token/tag`, from one padded batch."""
    ids, mask, labels = next(iter(io.DataLoader(data, batch_size=100)))
    assert (labels[mask == 0] == -100).all()
    names = data.classes or list(map(str, range(10)))

    def spelt(token, label):
        return TOKENS[token] + ("" if label == -100 else "/" + names[label])

    return [
        " ".join(map(spelt, row[kept == 1], tags[kept == 1]))
        for row, kept, tags in zip(ids, mask, labels, strict=True)
    ]


def rows_of(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


CONLL = "Café B-LOC\noarlocks I-LOC\n, O\n\nrowing B-ACT\n"
WORDS = [["Café", "oarlocks", ","], ["rowing"]]
TAGS = [["B-LOC", "I-LOC", "O"], ["B-ACT"]]
SPANS = [("Café oarlocks,", (0, 13, "LOC")), (" rowing", (1, 7, "ACT"))]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("t.conll", CONLL, {}),
        (
            "t.txt",
            "-DOCSTART- -X- O\r\n\r\n" + CONLL.replace(" ", "  NN ").replace("\n", "\r\n"),
            {},
        ),
        ("t.iob", "# a remark\n" + CONLL.replace(" ", "\t") + "\n\n", {}),
        (
            "t.conll",
            "1 Café B-LOC x\n2 oarlocks I-LOC x\n3 , O x\n\n1 rowing B-ACT x",
            {"inputs": ["2"], "label": "3"},
        ),
        (
            "t.conllu",
            "1-2\tx\t_\t_\n1\tCafé\t_\tB-LOC\n2\toarlocks\t_\tI-LOC\n3\t,\t_\tO\n\n"
            "# text = rowing\n1\trowing\t_\tB-ACT\n",
            {},
        ),
        (
            "t.jsonl",
            lines(*({"tokens": w, "ner_tags": t} for w, t in zip(WORDS, TAGS, strict=True))),
            {},
        ),
        ("t.jsonl", lines(*({"text": text, "label": [span]} for text, span in SPANS)), {}),
        (
            "t.jsonl",
            lines(
                *(
                    {"text": t, "spans": [{"start": a, "end": b, "label": c}]}
                    for t, (a, b, c) in SPANS
                )
            ),
            {},
        ),
    ],
)
def test_each_format_puts_a_words_tag_at_its_first_token(name, content, options):
    assert tagged(read(name, content, **options)) == [
        "[CLS] cafe/B-LOC oar/I-LOC ##lock ##s ,/O [SEP]",
        "[CLS] row/B-ACT ##ing [SEP]",
    ]


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_long_sentence_is_read_in_parts_and_loses_no_word(side):
    with pytest.warns(io.DataWarning, match="2 more samples"):
        data = read("t.conll", "a x\nrows y\noarlocks z\nb x\n", max_length=5, padding_side=side)
    assert tagged(data) == [
        "[CLS] a/x row/y ##s [SEP]",
        "[CLS] oar/z ##lock ##s [SEP]",
        "[CLS] b/x [SEP]",
    ]


def test_odd_words_keep_the_tags_in_step():
    with pytest.warns(io.DataWarning, match="without a token"):
        data = read("t.conll", "\u00ad x\n# y\na z\n")
    assert tagged(data) == ["[CLS] [UNK]/y a/z [SEP]"]
    with pytest.warns(io.DataWarning, match="widened to whole words: 1, first on line 1"):
        data = read("t.jsonl", lines({"text": "水船 rows", "entities": [[1, 6, "X"]]}))
    assert tagged(data) == ["[CLS] 水/O 船/B-X row/I-X ##s [SEP]"]
    numbered = read("t.jsonl", lines({"tokens": ["a", "b"], "tags": [3, 0]}))
    assert tagged(numbered) == ["[CLS] a/3 b/0 [SEP]"]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("t.txt", "a x\nrow the boat\n", "line 2: it has 3 columns"),
        ("t.txt", "a\nb\n", "line 1: the word 'a' has no tag"),
        ("t.txt", "1 a x\n2 b y\n", "--columns 2"),
        ("t.txt", "\n", "no words"),
        ("t.txt", "good boat\t1\nbad oar\t0\n", "whole texts"),
        ("t.txt", "row the good boat\n", "whole texts"),
        ("t.jsonl", lines({"tokens": ["a", "b"], "tags": ["x"]}), "line 1: it has 2 words, but 1"),
        ("t.jsonl", lines({"tokens": ["a"], "tags": ["x"]}) + "{", "line 2: this is no JSON"),
        ("t.jsonl", lines({"tokens": ["a"], "pos": ["x"]}), "--label"),
        ("t.jsonl", lines({"text": "é", "entities": [[0, 2, "X"]]}), "text's 1 characters"),
        (
            "t.jsonl",
            lines({"text": "a b", "entities": [[0, 3, "X"], [2, 3, "Y"]]}),
            "share the word",
        ),
    ],
)
def test_bad_tagging_data_is_refused_with_its_line(name, content, words):
    with pytest.raises(ol.Error, match=words):
        read(name, content)


def test_a_tagger_learns_is_scored_by_entities_and_predicts_words(cli):
    sentences = [
        "good B-X\nboat I-X\na O\n",
        "a O\nrows B-Y\n",
        "b O\ngood B-X\nboat I-X\nrows B-Y\n",
    ]
    Path("t.conll").write_text("\n".join(sentences))
    cli(f"train {ENCODER} --data t.conll --classes 4 --epochs 80 --lr 0.05 --out m.onnx")
    assert ol.job.evaluate("m.onnx", "t.conll", verbose=0).scorecard.scores[0].name == "entity_f1"
    assert cli.json("eval m.onnx --data t.conll")["accuracy"] == 1

    cli("predict m.onnx --data t.conll --out p.csv")
    predicted = [f"{row['word']} {row['class']}" for row in rows_of("p.csv")]
    assert predicted == "".join(sentences).splitlines()
    Path("new.csv").write_text("text\na  rows\nb good boat\n")
    cli("predict m.onnx --data new.csv --out p.csv")
    assert [
        [row[key] for key in ("line", "word", "start", "end", "class")] for row in rows_of("p.csv")
    ] == [
        ["2", "a", "0", "1", "O"],
        ["2", "rows", "3", "7", "B-Y"],
        ["3", "b", "0", "1", "O"],
        ["3", "good", "2", "6", "B-X"],
        ["3", "boat", "7", "11", "I-X"],
    ]
    Path("bad.csv").write_text("text,id\na,1\nb\na rows,3\n")
    good = [lines({"id": 1, "text": "a"}), lines({"tokens": ["a", "rows"], "id": "3"})]
    Path("bad.jsonl").write_text("\n" + '{"text": "b\n'.join(good))
    for name in ["bad.csv", "bad.jsonl"]:
        assert "line 3" in cli(f"predict m.onnx --data {name} --out p.csv", status=1)
        assert [
            (row["id"], row["word"], row["class"], "line 3" in row["problem"])
            for row in rows_of("p.csv")
        ] == [
            ("1", "a", "O", False),
            ("", "", "", True),
            ("3", "a", "O", False),
            ("3", "rows", "B-Y", False),
        ]
    Path("gaps.csv").write_text("text,id\na,1\n,2\n")
    notes = []
    ol.job.predict("m.onnx", "gaps.csv", verbose=0, on_note=notes.append)
    assert "gaps.csv: texts without words get no rows: 1, first on line 3" in notes
    Path("other.conll").write_text("a B-Z\n")
    assert "'B-Z' is none of" in cli("eval m.onnx --data other.conll", status=1)


def test_a_damaged_json_line_costs_only_its_own_prediction(cli):
    first, last = lines({"id": 7, "text": "a"}), lines({"id": 9, "text": "good boat"})
    Path("good.jsonl").write_text(first + last)
    Path("bad.jsonl").write_text(first + '{"id": 8, "te\n' + last)
    good, bad = (
        ol.job.predict("encoder.onnx", name, tokenizer="tokenizer.json", pool="mean", verbose=0)
        for name in ["good.jsonl", "bad.jsonl"]
    )
    assert bad.ids == {"id": ["7", "", "9"]}
    assert bad.problems == {1: "bad.jsonl, line 2: this is no JSON object, which each line must be"}
    (expected,), (got,) = good.outputs.values(), bad.outputs.values()
    assert_allclose(got[[0, 2]], expected)
    assert "line 2" in cli(f"train {ENCODER} --data bad.jsonl --pool mean --classes 2", status=1)


PAIRS = [("a", "the boat"), ("b row", "good"), ("bad", "good"), ("oar", "b row"), ("a", "1")]


def embedding_of(text):
    mean = tiny.states_of([2, *map(TOKENS.index, text.split()), 3]).mean(0)
    return mean / np.linalg.norm(mean)


def test_pairs_rank_their_partners_and_skip_those_that_share_a_text(cli):
    Path("t.csv").write_text("question,answer\n" + "".join(f"{a},{b}\n" for a, b in PAIRS))
    first, second = (np.array([embedding_of(pair[side]) for pair in PAIRS]) for side in (0, 1))
    scores = 20 * first @ second.T
    scores[[1, 2, 0, 4, 1, 3], [2, 1, 4, 0, 3, 1]] = -np.inf
    options = f"{ENCODER} --data t.csv --pool mean --loss contrastive"
    losses = cli.losses(f"{options} --epochs 30 --lr 0.05 --out m.onnx")
    assert_allclose(losses[0], tiny.cross_entropy(scores, np.arange(5)), rtol=1e-4)

    untrained = {"tokenizer": "tokenizer.json", "pool": "mean", "loss": "contrastive"}
    recall, mrr = ol.job.evaluate("encoder.onnx", "t.csv", verbose=0, **untrained).scorecard.scores
    ranks = (scores >= scores.diagonal()[:, None]).sum(1)
    assert_allclose([recall.value, mrr.value], [np.mean(ranks == 1), np.mean(1 / ranks)])
    assert_allclose(recall.baseline, np.mean(1 / np.isfinite(scores).sum(1)))
    assert ol.job.evaluate("m.onnx", "t.csv", verbose=0).scorecard.scores[0].value == 1

    # The export takes single texts.
    (questions,) = cli.predict("m.onnx --data t.csv --columns question").values()
    (answers,) = cli.predict("m.onnx --data t.csv --columns answer").values()
    both = "predict m.onnx --data t.csv --columns question,answer --out p.npz"
    assert "one text at a time" in cli(both, status=1)
    assert (questions[3] @ (answers.T / np.linalg.norm(answers, axis=1)))[[0, 3, 4]].argmax() == 1


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        ("a,b,score\nrow,boat,0\n", "--pool mean", "--columns A,B"),
        ("text,label\nrow,good\n", "--pool mean", "--columns A,B"),
        ("text,other\nrow,good\nboat,\n", "--pool mean", "line 3"),
        ("text,other\nrow,good\n", "", "--pool mean"),
        ("text,other\nrow,good\n", "--pool mean --classes 2", "--classes"),
        (
            "text,other\n" + "row,good\na,b\n" * 2,
            "--pool mean --batch-size 2 --accumulate 2",
            "batch",
        ),
    ],
)
def test_what_is_no_pair_is_refused(cli, content, flags, words):
    Path("t.csv").write_text(content)
    assert words in cli(
        f"train {ENCODER} --data t.csv --loss contrastive --epochs 1 {flags}", status=1
    )


def test_json_lines_are_a_table_of_texts():
    content = lines({"text": 'a "b"\nrow', "label": "y"}, {"label": "x", "id": 4, "text": "水"})
    data = read("t.jsonl", content.replace("\n", "\n\n", 1))
    assert [[TOKENS[token] for token in data[i][0][1:-1]] for i in (0, 1)] == [
        ["a", '"', "b", '"', "row"],
        ["水"],
    ]
    assert (data.classes, [int(data[i][-1]) for i in (0, 1)]) == (["x", "y"], [1, 0])
    with pytest.raises(ol.Error, match=r"line 4.*missing label"):
        read("t.jsonl", content + "\n" + lines({"text": "a"}))


def test_a_tagger_remembers_the_key_of_its_tags(cli):
    Path("t.jsonl").write_text(lines({"tokens": ["a", "b"], "ner_tags": [0, 1], "pos": [1, 0]}))
    cli(
        f"train {ENCODER} --data t.jsonl --label pos --classes 2 --epochs 30 --lr 0.05 --out m.onnx"
    )
    assert cli.json("eval m.onnx --data t.jsonl")["accuracy"] == 1
    assert cli.json("eval m.onnx --data t.jsonl --label ner_tags")["accuracy"] == 0


def test_a_flag_for_each_class_is_not_taken_for_a_list_of_classes():
    content = lines(*({"text": "a", "label": flags} for flags in np.eye(3, dtype=int).tolist()))
    with pytest.raises(ol.Error, match="lists a class twice"):
        read("t.jsonl", content, labels="binary")


def test_the_automatic_recipe_takes_words_and_pairs(cli):
    cli.recipe = True
    Path("t.conll").write_text("good B-X\nboat I-X\na O\n\nrows B-Y\n\n" * 60)
    assert "entity F1" in cli(f"train {ENCODER} --data t.conll --classes 4")
    words = ["the", "boat", "row", "oar", "cafe", "good", "bad", "a", "b", "1"]
    Path("t.csv").write_text(
        "text,other\n" + "".join(f"{a} {b},{b} . {a}\n" for a in words for b in words)
    )
    assert "recall at 1" in cli(f"train {ENCODER} --data t.csv --pool mean --loss contrastive")
