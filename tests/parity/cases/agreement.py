"""When results agree with a peer's. Every bound comes from the peer's answer alone."""

import numpy as np

from cases.row import normal

# About 80 roundings of float32, of an array's largest element. The longest sums here have some
# thousand terms, whose errors add up as their square root.
TOLERANCE = 1e-5
# Below this share of the other arrays, an array is only the rounding of float64.
VANISHED = 1e-12


def scales(answer):
    """The size of each array, against which its errors are measured.

    One that cancels to zero, as the gradient of attention's key bias does, is as inexact as its
    terms. The largest of the other arrays stands in for those, up to 1.
    """
    sizes = {key: float(np.abs(x.astype(np.float64)).max(initial=0)) for key, x in answer.items()}
    assert np.isfinite(list(sizes.values())).all(), "the answer is not finite"
    largest = max((sizes[key] for key, x in answer.items() if x.dtype.kind == "f"), default=0.0)
    terms = min(largest, 1.0)
    return {key: size if size > VANISHED * largest else terms for key, size in sizes.items()}


def check(results, answer):
    """Returns the largest error, as a share of its array's size."""
    assert sorted(results) == sorted(answer)
    worst = 0.0
    for key, scale in scales(answer).items():
        got, expected = results[key], answer[key]
        assert got.shape == expected.shape, key
        assert got.dtype.kind == expected.dtype.kind, key
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(got, expected, key)
            continue
        np.testing.assert_allclose(got, expected, 0, TOLERANCE * scale, err_msg=key)
        worst = max(worst, np.abs(got - expected).max(initial=0) / (scale or 1))
    return worst


def projection(key, array):
    """One number that depends on the array's name, its shape and each of its elements."""
    direction = normal(f"{key} {array.shape}", array.shape).astype(np.float64)
    return float((array * direction).sum() / np.sqrt(max(np.square(direction).sum(), 1e-300)))


def fingerprint(answer):
    """A projection and a size for each array, so that no large array hides a small one."""
    return {
        key: [float(f"{projection(key, answer[key]):.8g}"), float(f"{scale:.2g}")]
        for key, scale in scales(answer).items()
    }


def check_fingerprint(results, recorded):
    assert sorted(results) == sorted(recorded)
    for key, (expected, scale) in recorded.items():
        assert np.isfinite(results[key]).all(), key
        assert abs(projection(key, results[key]) - expected) <= TOLERANCE * scale, key
