"""Compares the outputs of two runs of a random model."""

import numpy as np

from tests.fuzzing import runtime


def describe_difference(actual, expected):
    """Return a description of the first difference between two dicts of outputs, or "" if they agree.

    `actual` may also be a runtime's `Failure`. Floats may differ by a small share of the largest expected element.
    """
    if isinstance(actual, runtime.Failure):
        return str(actual)
    for name, expected_output in expected.items():
        actual_output = actual[name]
        if isinstance(expected_output, list):
            if len(actual_output) != len(expected_output) or describe_difference(
                dict(enumerate(actual_output)), dict(enumerate(expected_output))
            ):
                return f"the sequence {name} differs"
            continue
        if (actual_output.shape, actual_output.dtype) != (expected_output.shape, expected_output.dtype):
            actual_type = f"{actual_output.dtype}{actual_output.shape}"
            return f"{name} is {actual_type}, not {expected_output.dtype}{expected_output.shape}"
        if expected_output.dtype.kind == "f":
            tolerance = 2e-2 if expected_output.itemsize == 2 else 2e-3
            scale = abs(expected_output[np.isfinite(expected_output)]).max(initial=1)
            same = np.isclose(actual_output, expected_output, tolerance, tolerance * scale, equal_nan=True)
        else:
            same = np.asarray(actual_output == expected_output)
        if not same.all():
            return f"{name} has {actual_output[~same][:4]}, not {expected_output[~same][:4]}"
    return ""
