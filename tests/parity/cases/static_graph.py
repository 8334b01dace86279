"""Runs a row as a static graph. `ol` is the package: oarlock or paddle."""

from contextlib import contextmanager

import numpy as np

from cases.row import first_value, normal


@contextmanager
def fresh_programs(ol):
    main, startup = ol.static.Program(), ol.static.Program()
    with ol.static.scope_guard(ol.static.Scope()), ol.static.program_guard(main, startup):
        yield main, startup


def evaluate(expression, ol, **names):
    return eval(expression, {"ol": ol, "nn": ol.nn, "F": ol.nn.functional, "np": np, **names})


def stored(ol, name):
    return ol.static.global_scope().find_var(name).get_tensor()


def as_list(outputs):
    if isinstance(outputs, (list, tuple)):
        return [leaf for output in outputs for leaf in as_list(output)]
    return [outputs]


def output_weights(index, shape):
    """Gradients are those of sum(output * these), so that a misplaced element shows."""
    return normal(f"output {index}", tuple(shape))


def run_row(ol, row, dtype="float32", free=False):
    """Outputs, gradients, and the layer's state after the run, each by name."""
    feed = {name: x.astype(dtype) if x.dtype.kind == "f" else x for name, x in row.inputs.items()}
    with fresh_programs(ol) as (main, startup):
        inputs = {name: _declare(ol, name, x, free) for name, x in feed.items()}
        sources = {name: inputs[name] for name in row.differentiable()}
        for variable in sources.values():
            variable.stop_gradient = False
        layer = evaluate(row.layer, ol) if row.layer else None
        if not row.training:
            layer.eval()
        state = dict([*layer.named_parameters(), *layer.named_buffers()]) if row.layer else {}
        outputs = as_list(evaluate(row.call, ol, layer=layer, **inputs))
        executor = ol.static.Executor(ol.CPUPlace())

        def run(fetch):
            for key, parameter in state.items():
                value = first_value(key, tuple(parameter.shape)).astype(dtype)
                stored(ol, parameter.name).set(value, ol.CPUPlace())
            return dict(zip(fetch, executor.run(main, feed, list(fetch.values())), strict=True))

        executor.run(startup)
        fetch = {f"output {i}": output for i, output in enumerate(outputs)}
        results = run(fetch)
        terms = []
        for i, (output, value) in enumerate(zip(outputs, results.values(), strict=True)):
            if value.dtype.kind == "f":
                name = f"weights_{i}"
                feed[name] = output_weights(i, value.shape).astype(value.dtype)
                terms.append(ol.sum(output * _declare(ol, name, feed[name], False)))
        sources |= {key: parameter for key, parameter in state.items() if parameter.trainable}
        if terms and sources:
            gradients = ol.static.gradients([ol.add_n(terms)], list(sources.values()))
            for (key, source), gradient in zip(sources.items(), gradients, strict=True):
                fetch[f"gradient of {key}"] = (
                    ol.zeros_like(source) if gradient is None else gradient
                )
            results = run(fetch)
        return results | {
            key: np.array(stored(ol, parameter.name))
            for key, parameter in state.items()
            if not parameter.trainable
        }


def _declare(ol, name, array, free):
    # An axis of size 1 stays known, since it may broadcast.
    shape = [None if free and size > 1 else size for size in array.shape]
    return ol.static.data(name, shape, str(array.dtype))
