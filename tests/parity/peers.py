"""The peers' answers. They compute in float64, so a difference is Oarlock's own rounding."""

import re
from contextlib import contextmanager

import numpy as np
import torch

import oarlock
from cases import optimizers
from cases.row import first_value, normal
from cases.scripts import run_script
from cases.static_graph import as_list, evaluate, fresh_programs, output_weights, run_row

# isort: split
# Imported before PyTorch, Paddle can make it crash.
import paddle

paddle.enable_static()


@contextmanager
def paddle_in_float64():
    paddle.set_default_dtype("float64")
    try:
        yield
    finally:
        paddle.set_default_dtype("float32")


@paddle_in_float64()
def answer_row(row):
    return _torch_row(row) if row.torch else run_row(paddle, row, "float64")


def answer_training(training):
    # Paddle has ClipGradByNorm in float32 only.
    dtype = "float32" if "ClipGradByNorm" in training.optimizer else "float64"
    answer = optimizers.train(paddle, training, dtype)
    # Paddle keeps beta2 as a float32, so its 1 - 0.999 is 1.3e-5 short, and so is its moment.
    given = re.match(r"AdamW?\([^,]+, [\d.]+, ([\d.]+)", training.optimizer)
    beta2 = float(given[1]) if given else 0.999
    factor = (1 - beta2) / (1 - float(np.float32(beta2)))
    return {key: x * factor if key.startswith("moment2") else x for key, x in answer.items()}


def answer_schedule(expression):
    return optimizers.rates(paddle, expression)


def answer_script(path):
    """In float32, which is what the scripts ask for."""
    return run_script(paddle, path)


def torch_training(training):
    weights = {name: _leaf(normal(name, shape)) for name, shape in optimizers.SHAPES.items()}
    optimizer = eval(f"optim.{training.torch}", {"optim": torch.optim, "p": weights.values()})
    losses = []
    for step in range(optimizers.STEPS):
        batch = {name: _leaf(x) for name, x in optimizers.batch(step).items()}
        loss = optimizers.loss_of(torch.tanh, **batch, **weights)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    moments = {"momentum_buffer": "velocity", "exp_avg": "moment1", "exp_avg_sq": "moment2"}
    results = {"losses": np.array(losses)}
    for name, weight in weights.items():
        results[name] = weight.detach().numpy()
        for key, value in optimizer.state[weight].items():
            if key in moments:
                results[f"{moments[key]} of {name}"] = value.numpy()
    return results


def _leaf(array):
    tensor = torch.tensor(array)
    return tensor.double().requires_grad_() if tensor.is_floating_point() else tensor


def _run_recurrent(layer, parameters, x, states, lengths):
    """The parameters must have the names and shapes of PyTorch's own."""
    rnn = torch.nn.utils.rnn
    steps = x.shape[1 if layer.batch_first else 0]
    if lengths is not None:
        x = rnn.pack_padded_sequence(x, lengths, layer.batch_first, enforce_sorted=False)
    y, last = torch.func.functional_call(layer.double(), parameters, (x, states), strict=True)
    if lengths is not None:
        y = rnn.pad_packed_sequence(y, layer.batch_first, total_length=steps)[0]
    return y, last


def _torch_row(row):
    state = {key: first_value(key, shape) for key, shape in _parameter_shapes(row).items()}
    values = {name: _leaf(x) for name, x in (row.inputs | state).items()}
    names = {"torch": torch, "F": torch.nn.functional, "run_recurrent": _run_recurrent, **values}
    outputs = as_list(eval(row.torch, names | {"parameters": {key: values[key] for key in state}}))
    results = {f"output {i}": output.detach().numpy() for i, output in enumerate(outputs)}
    terms = [
        (output * torch.tensor(output_weights(i, output.shape))).sum()
        for i, output in enumerate(outputs)
        if output.requires_grad
    ]
    if terms:
        sum(terms).backward()
        sources = [*row.differentiable(), *state]
        results |= {f"gradient of {name}": values[name].grad.numpy() for name in sources}
    return results


def _parameter_shapes(row):
    if not row.layer:
        return {}
    with fresh_programs(oarlock):
        return {key: tuple(p.shape) for key, p in evaluate(row.layer, oarlock).named_parameters()}
