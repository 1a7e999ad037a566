"""Conversions to the types of ml_dtypes give the same result in every version of that package."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import opgraph as og
from opgraph import ops

NARROW_FLOATS = [t for t in og.ElementType if t.is_float and t.bits <= 16 and t not in ("float16", "float8_e8m0fnu")]


def converted(x, dtype):
    """Return the numbers that Cast gives, having checked that a constant gets the same."""
    result = ops.Cast(to=dtype).compute(x)
    assert result.tobytes() == og.Tensor(x, dtype).read().tobytes()
    return result.astype(np.float64).tolist()


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_a_float64_near_the_middle_of_two_narrow_floats_goes_to_the_nearer(dtype):
    codes = np.arange(2 ** (dtype.bits - 1), dtype=f"u{dtype.numpy.itemsize}")
    with np.errstate(invalid="ignore"):
        numbers = codes.view(dtype.numpy).astype(np.float64)
    numbers = numbers[np.isfinite(numbers)]
    for sign in 1, -1:
        lower, upper = sign * numbers[:-1], sign * numbers[1:]
        middle = (lower + upper) / 2
        assert converted(np.nextafter(middle, lower), dtype) == lower.tolist()
        assert converted(np.nextafter(middle, upper), dtype) == upper.tolist()
        assert converted(middle, dtype) == np.where(np.arange(len(middle)) % 2, upper, lower).tolist()


@pytest.mark.parametrize("source", ["int32", "uint32", "int64", "uint64"])
def test_an_integer_is_rounded_to_bfloat16_once(source):
    limits = np.iinfo(source)
    middles = [sign * (odd << shift) for sign in (1, -1) for odd in (257, 259, 511) for shift in range(56)]
    numbers = [n + step for n in middles for step in (-1, 0, 1) if limits.min <= n + step <= limits.max]
    numbers += [limits.min, limits.max, 0, 1]
    units = [2 ** max(abs(n).bit_length() - 8, 0) for n in numbers]  # A bfloat16 has 8 significant bits.
    expected = [round(Fraction(n, unit)) * unit for n, unit in zip(numbers, units)]
    assert converted(np.array(numbers, source), "bfloat16") == expected


def test_special_numbers_and_scalars():
    x = np.array([np.inf, -np.inf, 1e300, -1e-300, -0.0, np.nan])
    assert str(converted(x, "bfloat16")) == "[inf, -inf, inf, -0.0, -0.0, nan]"
    assert converted(np.array(3), "bfloat16") == 3


@pytest.mark.parametrize("name", ["float8_e3m4", "float8_e4m3", "float8_e5m3fnu", "int1", "complex32"])
def test_a_type_that_onnx_lacks_is_refused_by_name(name):
    with pytest.raises(og.errors.UsageError, match=name):
        og.ElementType(getattr(ml_dtypes, name, name))
