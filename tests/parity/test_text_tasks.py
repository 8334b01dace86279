"""Tagging against Transformers, and pairs against sentence-transformers."""

import csv
import json

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from numpy.testing import assert_allclose
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import losses, modules

import oarlock as ol
from test_folders import WORDS, tiny, tiny_sentences

SENTENCES = [["the", "rowers", "row", "."], ["ferry"], ["at", "the", "rowersers"]]
TAGS = [["O", "B-PER", "I-PER", "O"], ["B-LOC"], ["O", "O", "B-PER"]]
NO_DROPOUT = dict.fromkeys(
    ["hidden_dropout_prob", "attention_probs_dropout_prob", "dropout", "attention_dropout"], 0.0
)
ONE_STEP = {"epochs": 1, "optimizer": "sgd", "learning_rate": 1.0, "verbose": 0}


def assert_one_step_apart(before, after):
    """`before` has the gradients that its own library computed."""
    tuned = dict(after.named_parameters())
    for name, weight in before.named_parameters():
        wanted = weight if weight.grad is None else weight - weight.grad
        assert_allclose(tuned[name].detach(), wanted.detach(), atol=2e-4, err_msg=name)


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
@pytest.mark.parametrize("auto", ["AutoModel", "AutoModelForSequenceClassification"])
def test_a_tagger_takes_the_step_that_transformers_takes(family, auto, tmp_path):
    tiny(family, tmp_path / "model", auto, pad_token_id=0, **NO_DROPOUT)
    tokenizer = transformers.BertTokenizer({word: i for i, word in enumerate(WORDS)})
    tokenizer.save_pretrained(tmp_path / "model")
    data = tmp_path / "t.jsonl"
    records = zip(SENTENCES, TAGS, strict=True)
    data.write_text("\n".join(json.dumps({"tokens": w, "tags": t}) for w, t in records))
    ol.job.train(tmp_path / "model", data, out=tmp_path / "first", **ONE_STEP)
    ol.job.train(tmp_path / "first", data, out=tmp_path / "second", **ONE_STEP)

    load = transformers.AutoModelForTokenClassification.from_pretrained
    peer, problems = load(tmp_path / "first", output_loading_info=True)
    assert not any(problems.values()), problems
    batch = tokenizer(SENTENCES, is_split_into_words=True, padding=True, return_tensors="pt")
    labels = torch.full_like(batch.input_ids, -100)
    for row, tags in enumerate(TAGS):
        for word, tag in enumerate(tags):
            labels[row, batch.word_to_tokens(row, word).start] = peer.config.label2id[tag]
    peer(batch.input_ids, attention_mask=batch.attention_mask, labels=labels).loss.backward()
    assert_one_step_apart(peer, load(tmp_path / "second"))


def test_a_published_tagger_gives_transformers_tags(tmp_path):
    folder = snapshot_download(
        "dslim/bert-base-NER", allow_patterns=["*.json", "*.txt", "*.safetensors"]
    )
    text = "Émile Schleswigsen rowed from New York to Reykjavík for Oarlock Inc ."
    words = text.split()
    (tmp_path / "t.conll").write_text("\n".join(words))
    ol.job.predict(folder, tmp_path / "t.conll", tmp_path / "p.csv", verbose=0)
    with (tmp_path / "p.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))

    peer = transformers.AutoModelForTokenClassification.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(words, is_split_into_words=True, return_tensors="pt")
    firsts = [batch.word_to_tokens(word).start for word in range(len(words))]
    wanted = peer(**batch).logits[0, firsts].softmax(-1).detach().numpy()
    tags = [peer.config.id2label[number] for number in range(wanted.shape[1])]
    assert [row["class"] for row in rows] == [tags[best] for best in wanted.argmax(1)]
    assert_allclose(
        np.array([[row[tag] for tag in tags] for row in rows], float), wanted, atol=1e-4
    )


def test_pairs_take_the_step_that_sentence_transformers_takes(tmp_path):
    folder = tiny_sentences(tmp_path, modules.Pooling(16), modules.Normalize())
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | NO_DROPOUT))
    pairs = [("the ferry", "row at the ferry ."), ("rowers", "row"), ("at .", "the rowers row")]
    data = tmp_path / "t.jsonl"
    data.write_text("\n".join(json.dumps({"anchor": a, "positive": b}) for a, b in pairs))
    ol.job.train(folder, data, loss="contrastive", out=tmp_path / "tuned", **ONE_STEP)

    peer = SentenceTransformer(str(folder), device="cpu")
    features = [peer.preprocess(list(texts)) for texts in zip(*pairs, strict=True)]
    losses.MultipleNegativesRankingLoss(peer)(features, None).backward()
    assert_one_step_apart(peer, SentenceTransformer(str(tmp_path / "tuned"), device="cpu"))
