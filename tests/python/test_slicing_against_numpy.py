"""Random indices against NumPy: values and gradients, with fixed and with free sizes."""

import numpy as np
import pytest

import oarlock as ol
from cases.agreement import check
from cases.row import generator, normal, row
from cases.static_graph import output_weights, run_row

X = normal("x", (4, 5, 6))


def random_index(seed):
    rng = generator(f"index {seed}")

    def pick(*choices):
        return choices[rng.randint(len(choices))]

    def item(size):
        start, stop = (pick("", "", *range(-size - 2, size + 3)) for _ in range(2))
        span = f"{start}:{stop}:{pick('', '', 2, 3, 7, -1, -2, -7)}"
        positions = rng.randint(-size, size, pick(3, (2, 1))).tolist()
        return pick(span, span, span, ":", str(rng.randint(-size, size)), f"np.array({positions})")

    items = [item(size) for size in X.shape]
    if rng.rand() < 0.3:
        items[rng.randint(3)] = "..."
    if rng.rand() < 0.3:
        items.insert(rng.randint(4), "None")
    return f"x[{', '.join(items)}]"


@pytest.mark.parametrize("free", [False, True])
def test_indexing(free):
    for call in map(random_index, range(150)):
        positions = np.asarray(eval(call, {"np": np, "x": np.arange(X.size).reshape(X.shape)}))
        gradient = np.zeros(X.size)
        np.add.at(gradient, positions, output_weights(0, positions.shape))
        expected = {"output 0": X.ravel()[positions], "gradient of x": gradient.reshape(X.shape)}
        try:
            check(run_row(ol, row(call, x=X), free=free), expected)
        except Exception as error:
            error.add_note(f"in {call}")
            raise
