"""The jobs on a language model, against its forward pass in NumPy."""

import json

import numpy as np
import pytest
import tiny_language
from numpy.testing import assert_allclose
from test_ranks import BUILD, finished, mpirun

import oarlock as ol

ROWS = [("Name a river.", "Po"), ("Name a knot.", "The reef knot"), ("?", "!")] * 2 + [("a", "b")]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("language")
    tiny_language.write(root / "base")
    rows = [json.dumps({"prompt": prompt, "completion": answer}) for prompt, answer in ROWS]
    (root / "rows.jsonl").write_text("\n".join(rows))
    return root


def test_the_loss_is_the_mean_over_the_answers_and_their_end_tokens(files):
    losses = []
    for prompt, answer in ROWS:
        asked = [256, *f"user\n{prompt}".encode(), 257, 256, *b"assistant\n"]
        ids = [*asked, *answer.encode(), 257]
        logits = tiny_language.logits_of(ids)
        for at in range(len(asked), len(ids)):
            losses.append(np.log(np.exp(logits[at - 1]).sum()) - logits[at - 1][ids[at]])
    found = ol.job.evaluate(files / "base", files / "rows.jsonl", batch_size=3, verbose=0)
    assert found.tokens == len(losses)
    assert_allclose(found.results["loss"], np.mean(losses), rtol=1e-5)


def test_an_onnx_export_gives_the_logits(files):
    ol.job.export(files / "base", files / "model.onnx")
    predictor = ol.inference.create_predictor(ol.inference.Config(str(files / "model.onnx")))
    ids = [5, 99, 256, 7, 7]
    (logits,) = predictor.run([np.array([ids])])
    assert_allclose(logits[0], tiny_language.logits_of(ids), atol=1e-4)


def test_a_sample_is_shown_with_its_trained_tokens(files):
    shown = ol.profiling.inspect_data(files / "base", files / "rows.jsonl", 2)
    assert "from line 2" in shown
    assert "⟦The reef knot<|end|>⟧" in shown


def test_ranks_train_as_one_process_does(files):
    def losses(name, launch, batch_size):
        flags = f"--lora 2 --epochs 2 --optimizer sgd --lr 0.1 --batch-size {batch_size}".split()
        train = ["train", files / "base", "--data", files / "rows.jsonl", "--log", files / name]
        done = launch(BUILD / "oarlock", *train, *flags)
        assert done.returncode == 0, done.stderr
        assert "tokens/s" in done.stdout
        events = map(json.loads, (files / name).read_text().splitlines())
        return [event["loss"] for event in events if event["event"] == "step"]

    # The last step of an epoch has one sample, so two ranks have none.
    ranks = losses("ranks.jsonl", lambda *command: mpirun(3, *command), 2)
    assert_allclose(ranks, losses("one.jsonl", finished, 6), rtol=2e-5)
