"""When two sets of results agree."""

import numpy as np

from cases.row import normal

# About 80 roundings of float32, of an array's largest element or of 1 if that is more. The longest
# sums here have some thousand terms, whose errors add up as their square root.
TOLERANCE = 1e-5


def scale(array):
    return max(1.0, float(np.abs(array.astype(np.float64)).max(initial=0)))


def check(ours, theirs):
    """Returns the largest error, in the unit of TOLERANCE's definition."""
    assert sorted(ours) == sorted(theirs)
    worst = 0.0
    for key, expected in theirs.items():
        assert ours[key].shape == expected.shape, key
        assert ours[key].dtype.kind == expected.dtype.kind, key
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(ours[key], expected, key)
            continue
        bound = TOLERANCE * scale(expected)
        np.testing.assert_allclose(ours[key], expected, 0, bound, equal_nan=False, err_msg=key)
        worst = max(worst, np.abs(ours[key] - expected).max(initial=0) / scale(expected))
    return worst


def fingerprint(results):
    """A random projection: one number that depends on every name, shape and element."""
    return float(
        sum(
            (x * normal(f"{key} {x.shape}", x.shape).astype(np.float64)).sum() / np.sqrt(x.size)
            for key, x in results.items()
        )
    )


def check_fingerprint(results, recorded):
    bound = TOLERANCE * max(map(scale, results.values()))
    assert abs(fingerprint(results) - recorded) <= bound
