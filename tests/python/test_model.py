import json
import os
import signal
import threading

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(4, 16)
        self.act = nn.ReLU()
        self.drop = nn.Dropout(0.1)
        self.down = nn.Linear(16, 3)

    def forward(self, x):
        return self.down(self.drop(self.act(self.up(x))))


class Samples(ol.io.Dataset):
    x = np.random.default_rng(0).normal(size=(60, 4))
    y = x[:, :3].argmax(1)

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.x[index], self.y[index]


class Hits(ol.metric.Metric):
    def name(self):
        return "hits"

    def compute(self, logits, label):
        return (logits.argmax(-1) == label).sum()

    def update(self, hits):
        self.hits += int(hits)

    def accumulate(self):
        return self.hits

    def reset(self):
        self.hits = 0


def classifier(seed=0, metrics=None, amp=None):
    ol.seed(seed)
    model = ol.Model(Net())
    rate = ol.optimizer.lr.LambdaDecay(0.05, lambda step: 0.99**step)
    adam = ol.optimizer.Adam(rate, grad_clip=nn.ClipGradByGlobalNorm(1))
    model.prepare(adam, nn.functional.cross_entropy, metrics, amp)
    return model


@pytest.mark.parametrize("amp", [None, "O2"])
def test_fit_evaluate_and_predict_agree(amp):
    model = classifier(metrics=[ol.metric.Accuracy((1, 2)), Hits()], amp=amp)
    assert model.fit(Samples(), batch_size=16, epochs=8, verbose=0, num_workers=1).updates == 32
    result = model.evaluate(Samples(), batch_size=7, verbose=0)
    (logits,) = model.predict(Samples(), batch_size=7, stack_outputs=True, verbose=0)
    hits = (logits.argmax(1) == Samples.y).sum()
    assert result["hits"] == hits > 50
    assert result["acc_top1"] == hits / 60
    loss = np.log(np.exp(logits).sum(1)) - logits[np.arange(60), Samples.y]
    assert result["loss"] == pytest.approx([loss.mean()], rel=1e-5)
    losses, (accuracies, count) = model.eval_batch(Samples.x, Samples.y)
    assert (len(losses), len(accuracies), count) == (1, 2, hits)


@pytest.mark.parametrize("penalty", [0, 0.5])
@pytest.mark.parametrize("positive", [0, 0.2, 1])
def test_a_batch_whose_count_is_below_its_minimum_is_part_of_the_loss(positive, penalty):
    x = np.random.default_rng(0).normal(size=(12, 4)).astype("float32")
    y = np.zeros((12, 1), "float32")
    y[[4, 5, 7]] = positive
    net = nn.Linear(4, 1)

    def loss(out, label):
        mean = (out - label).square().sum() / (2 * label.sum().clip(min=1))
        return 3 * (mean + penalty * net.weight.square().sum()) if penalty else 3 * mean

    model = ol.Model(net, ol.static.InputSpec([None, 4], name="x"))
    model.prepare(ol.optimizer.SGD(0.0), loss)
    data = ol.io.TensorDataset([x, y])
    reported = model.fit(data, batch_size=4, shuffle=False, verbose=0).train["loss"]
    weight, bias = (np.array(net.state_dict()[name]) for name in ("weight", "bias"))
    mean = np.square(x @ weight + bias - y).sum() / (2 * max(y.sum(), 1))
    expected = pytest.approx(3 * (mean + penalty * np.square(weight).sum()), rel=1e-5)
    assert reported[0] == expected
    for size in (1, 5, 12):
        assert model.evaluate(data, batch_size=size, verbose=0)["loss"][0] == expected


class Pause(ol.callbacks.Callback):
    def __init__(self, at):
        self.at, self.batches = at, 0

    def on_train_batch_end(self, step, logs=None):
        self.batches += 1
        if self.batches == self.at:
            self.model.save_and_stop()

    def state_dict(self):
        return {"batches": self.batches}

    def set_state_dict(self, state_dict):
        self.batches = int(state_dict["batches"])


@pytest.mark.parametrize(
    "amp", [None, {"level": "O2", "dtype": "float16", "incr_every_n_steps": 2}]
)
def test_resume_gives_the_same_bits(tmp_path, amp):
    def fit(name, seed, pause):
        model = classifier(seed, amp=amp)
        listeners = [pause, ol.callbacks.JsonLog(tmp_path / f"{name}.jsonl")]
        model.fit(
            Samples(), Samples(), 16, 3, verbose=0, callbacks=listeners, resume=tmp_path / name
        )
        return pause.batches

    assert [fit("whole", 0, Pause(0)), fit("parts", 0, Pause(6)), fit("parts", 1, Pause(6))] == [
        12,
        6,
        12,
    ]
    whole, parts = (tmp_path / name / "last.safetensors" for name in ("whole", "parts"))
    assert whole.read_bytes() == parts.read_bytes()
    lines = (tmp_path / "parts.jsonl").read_text().splitlines()
    assert [json.loads(line).get("step") for line in lines[3:6]] == [4, None, 5]


def test_habits_from_elsewhere_are_refused_with_advice():
    model = classifier()
    with pytest.raises(TypeError, match="TensorDataset"):
        model.fit((Samples.x, Samples.y))
    merged = ol.optimizer.GradientMerge(ol.optimizer.SGD(), 4)
    with pytest.raises(ol.Error, match="accumulate_grad_batches"):
        model.prepare(merged, nn.CrossEntropyLoss())


def test_a_ready_callback_can_be_subclassed():
    class Noisy(ol.callbacks.EarlyStopping):
        def on_eval_end(self, logs=None):
            super().on_eval_end({"loss": [self.params["epoch"]]})

    stopping = Noisy(patience=2, verbose=0)
    classifier().fit(Samples(), Samples(), 60, epochs=9, verbose=0, callbacks=stopping)
    assert (stopping.stopped_epoch, stopping.best_value) == (2, 0)


def test_ctrl_c_ends_a_long_fit_and_leaves_the_model_usable():
    model = classifier()
    data = ol.io.TensorDataset([Samples.x, Samples.y])
    model.fit(data, batch_size=60, verbose=0)
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            model.fit(data, epochs=10**9, verbose=0, accumulate_grad_batches=7)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert model.fit(data, batch_size=60, verbose=0).updates == 1


def test_summary_save_and_load(tmp_path, capsys):
    model = classifier()
    totals = model.summary((5, 4))
    assert (totals["total_params"], totals["flops"]) == (131, 2 * 5 * (64 + 48))
    assert "act (ReLU)      [5, 16]" in capsys.readouterr().out
    model.train_batch(Samples.x, Samples.y)
    assert model.train_report().arena_bytes > 0
    model.save(tmp_path / "net")
    other = ol.Model(Net())
    other.load(tmp_path / "net")
    np.testing.assert_array_equal(other.predict_batch(Samples.x), model.predict_batch(Samples.x))
    assert ol.load_weights(Net(), tmp_path / "net.safetensors") == ([], [])
