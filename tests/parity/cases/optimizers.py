"""Optimizers and schedules, written once for Oarlock and Paddle."""

from dataclasses import dataclass

import numpy as np

from cases.row import normal
from cases.static_graph import evaluate, fresh_programs, stored

STEPS = 6
SHAPES = {"w": (5, 7), "b": (7,), "v": (7, 3)}
MOMENTS = ["velocity", "moment1", "moment2"]


@dataclass(frozen=True)
class Training:
    optimizer: str
    # The ParamAttr arguments of `w`.
    attr: str = ""
    # The same optimizer in PyTorch, as a second opinion.
    torch: str = ""
    # Stepped after each update, and known to `optimizer` by this name.
    schedule: str = ""

    @property
    def name(self):
        return " ".join(filter(None, [self.optimizer, self.attr, self.schedule]))


KINDS = ["SGD(0.1", "Momentum(0.1, 0.8", "Adam(0.05", "AdamW(0.05"]
CLIPS = ["ClipGradByValue(0.1, -0.05)", "ClipGradByNorm(0.5)", "ClipGradByGlobalNorm(0.5)"]

TRAININGS = [
    Training("SGD()", torch="SGD(p, 0.001)"),
    Training("SGD(0.1, weight_decay=0.1)", torch="SGD(p, 0.1, weight_decay=0.1)"),
    Training("Momentum(0.1)", torch="SGD(p, 0.1, 0.9)"),
    Training(
        "Momentum(0.1, 0.7, use_nesterov=True, weight_decay=0.1)",
        torch="SGD(p, 0.1, 0.7, nesterov=True, weight_decay=0.1)",
    ),
    Training("Adam()", torch="Adam(p)"),
    Training("Adam(0.05, 0.7, 0.9, 1e-2)", torch="Adam(p, 0.05, (0.7, 0.9), 1e-2)"),
    Training("Adam(0.05, weight_decay=0.1)", torch="Adam(p, 0.05, weight_decay=0.1)"),
    Training("AdamW(0.05)", torch="AdamW(p, 0.05)"),
    Training(
        "AdamW(0.05, 0.7, 0.9, weight_decay=0.3)", torch="AdamW(p, 0.05, (0.7, 0.9), 1e-8, 0.3)"
    ),
    Training("AdamW(0.05, weight_decay=0.3, apply_decay_param_fun=lambda name: name != 'b')"),
    Training("SGD(0.1, grad_clip=nn.ClipGradByGlobalNorm(100.0))"),
    *(Training(f"{kind}, grad_clip=nn.{clip})") for kind in KINDS for clip in CLIPS),
    *(
        Training(f"{kind}, weight_decay=ol.regularizer.{decay}(0.1))")
        for kind in KINDS[:3]
        for decay in ["L1Decay", "L2Decay"]
    ),
    *(
        Training(f"{kind}, weight_decay=0.2, grad_clip=nn.ClipGradByGlobalNorm(0.5))", attr)
        for kind in KINDS
        for attr in [
            "",
            "learning_rate=0.3",
            "regularizer=ol.regularizer.L1Decay(0.05)",
            "regularizer=ol.regularizer.L2Decay(0.05)",
            "need_clip=False",
            "trainable=False",
        ]
    ),
    *(
        Training(f"{kind}(schedule)", schedule="StepDecay(0.1, 2, 0.5)")
        for kind in ["SGD", "Momentum", "AdamW"]
    ),
    Training("Adam(schedule)", "learning_rate=2.0", schedule="LinearWarmup(0.05, 3, 0.0, 0.05)"),
]

SCHEDULES = [
    "StepDecay(0.5, 4)",
    "StepDecay(0.5, 3, 0.7)",
    "MultiStepDecay(0.5, [2, 3, 11], 0.4)",
    "PiecewiseDecay([3, 8], [0.5, 0.2, 0.3])",
    "ExponentialDecay(0.5, 0.9)",
    "CosineAnnealingDecay(0.5, 20)",
    "CosineAnnealingDecay(0.5, 6, 0.1)",
    "LinearWarmup(0.4, 5, 0.1, 0.5)",
    "LinearWarmup(lr.CosineAnnealingDecay(0.5, 9), 4, 0.0, 0.5)",
    "LinearWarmup(lr.StepDecay(0.5, 3, 0.5), 4, 0.0, 0.5)",
    "PolynomialDecay(0.5, 9)",
    "PolynomialDecay(0.5, 6, 0.1, 2.0, cycle=True)",
    "LambdaDecay(0.5, lambda epoch: 1 / (1 + epoch))",
    "StepDecay(0.5, 3, 0.7, last_epoch=4)",
]


def batch(step):
    return {"x": normal(f"x {step}", (8, 5)), "y": normal(f"y {step}", (8, 3))}


def loss_of(tanh, x, y, w, b, v):
    return ((tanh(x @ w + b) @ v - y) ** 2).mean()


def train(ol, training, dtype="float32"):
    """The losses, and the parameters and moments after the last step."""
    with fresh_programs(ol) as (main, startup):
        values = {name: ol.static.data(name, x.shape, dtype) for name, x in batch(0).items()}
        for name, shape in SHAPES.items():
            attr = f"ol.ParamAttr('{name}', {training.attr if name == 'w' else ''})"
            values[name] = ol.static.create_parameter(shape, dtype, attr=evaluate(attr, ol))
        loss = loss_of(ol.tanh, **values)
        schedule = _schedule(ol, training.schedule) if training.schedule else None
        evaluate(f"ol.optimizer.{training.optimizer}", ol, schedule=schedule).minimize(loss)
        executor = ol.static.Executor(ol.CPUPlace())
        executor.run(startup)
        for name, shape in SHAPES.items():
            stored(ol, name).set(normal(name, shape).astype(dtype), ol.CPUPlace())
        losses = []
        for step in range(STEPS):
            feed = {name: x.astype(dtype) for name, x in batch(step).items()}
            losses += executor.run(main, feed, [loss])
            if schedule:
                schedule.step()
        results = {"losses": np.array(losses)} | {n: np.array(stored(ol, n)) for n in SHAPES}
        for variable in main.list_vars():
            owner, _, rest = variable.name.partition("_")
            if variable.persistable and (moment := rest.partition("_")[0]) in MOMENTS:
                results[f"{moment} of {owner}"] = np.array(stored(ol, variable.name))
        return results


def rates(ol, expression):
    schedule, seen = _schedule(ol, expression), []
    for _ in range(25):
        seen.append(schedule())
        schedule.step()
    return {"rates": np.array(seen)}


def _schedule(ol, expression):
    return evaluate(f"lr.{expression}", ol, lr=ol.optimizer.lr)
