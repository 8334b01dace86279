"""Exports a row. Both Oarlock's own loader and ONNX Runtime are tried on the result."""

import oarlock as ol
from cases.row import first_value
from cases.static_graph import _declare, as_list, evaluate, fresh_programs, stored


def export_row(row, path, free):
    """Writes `path`, and returns the feed and the outputs of the row's eval graph."""
    with fresh_programs(ol) as (main, startup):
        inputs = {name: _declare(ol, name, x, free) for name, x in row.inputs.items()}
        layer = evaluate(row.layer, ol) if row.layer else None
        outputs = as_list(evaluate(row.call, ol, layer=layer, **inputs))
        executor = ol.static.Executor()
        executor.run(startup)
        state = [*layer.named_parameters(), *layer.named_buffers()] if row.layer else []
        for key, parameter in state:
            stored(ol, parameter.name).set(first_value(key, tuple(parameter.shape)), ol.CPUPlace())
        # Each under a name of its own, also where a row gives one variable twice.
        outputs = [ol.assign(output) for output in outputs]
        ol.static.save_inference_model(path, list(inputs.values()), outputs, executor)
        return row.inputs, executor.run(main.clone(for_test=True), row.inputs, outputs)


def by_position(arrays):
    return {f"output {i}": array for i, array in enumerate(arrays)}
