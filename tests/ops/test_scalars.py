"""Scalars are computed as vectors are. numpy 1 picks the type of a result by a scalar's value, and numpy 2 does not."""

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from opgraph.ops.elementwise.base import Binary, Unary

ELEMENTWISE = [
    op_class
    for op_class in (getattr(ops, name) for name in ops.__all__)
    if isinstance(op_class, type) and issubclass(op_class, Unary | Binary)
    if op_class.__name__ not in ("BitShift", "BitCast", "Cast", "CastLike")  # These have required attributes.
]
NUMBERS = {"float16": (0.3, 1.7), "float32": (0.3, 1.7), "int8": (127, 3), "uint64": (2**64 - 2, 3)}


@pytest.mark.parametrize("dtype", NUMBERS)
def test_an_elementwise_op_gives_a_scalar_the_bits_that_it_gives_a_vector(dtype):
    for op_class in ELEMENTWISE:
        if og.ElementType(dtype) in op_class.element_types:
            scalars = [np.array(number, dtype) for number in NUMBERS[dtype][: 1 if issubclass(op_class, Unary) else 2]]
            with np.errstate(all="ignore"):
                found = np.asarray(op_class().compute(*scalars))
                expected = op_class().compute(*(scalar.reshape(1) for scalar in scalars))
            assert (found.dtype, found.tobytes()) == (expected.dtype, expected.tobytes()), op_class


def test_a_scalar_base_keeps_its_precision():
    powers = ops.Pow().compute(np.array(0.1), np.float32([3, 4]))
    np.testing.assert_allclose(powers, [0.1**3, 0.1**4], 1e-14)


@pytest.mark.parametrize(("data", "dtype"), [(300, "uint8"), ([[1], [-1]], "uint32"), ([2**31], "int32")])
def test_a_python_integer_that_does_not_fit_is_refused(data, dtype):
    with pytest.raises(og.errors.UsageError, match="out of bounds"):
        og.Tensor(data, dtype)
