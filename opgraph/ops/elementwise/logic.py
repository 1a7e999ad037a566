"""Comparisons, boolean and bitwise ops, and Where.

Most of these inherit their shape rule and kernel from `Unary` or `Binary`. Their `_propagate_*` methods apply them to
the symbolic elements that inference tracks in small tensors (see `base`). Comparing two sizes gives a `Condition`, such
as `H >= 3`; the boolean ops combine conditions; and Where turns a condition back into a formula for a size.

An op's `decompose` builds it from other ops, for a format or an opset that lacks the op or one of its element types.
It returns None if it has nothing to offer for the inputs at hand.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.dims import Condition, Dim, at_least, equal
from opgraph.dims.expr import as_dim
from opgraph.dims.facts import Facts
from opgraph.dims.ratio import FloatFormat, Ratio
from opgraph.dims.simplify import choose
from opgraph.graph import Context, Op, Value, constant
from opgraph.ops.common.arrays import finite_range
from opgraph.ops.common.attributes import check_choice
from opgraph.ops.common.value_ranges import InputBounds
from opgraph.ops.elementwise.base import Binary, Unary, map_elements
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import ALL_TYPES, BOOLS, INTEGERS
from opgraph.types.value_types import ValueRange, covering_range


class _Comparison(Binary):
    """The base class of the ops that compare two tensors and give booleans."""

    output_dtypes = (ElementType.BOOL,)

    def _propagate_ratios(self, ctx: Context, float_format: FloatFormat, a: Ratio, b: Ratio) -> Condition | None:
        if a.rounded or b.rounded:  # The floats may compare differently from the fractions that they are near.
            return None
        # Denominators are positive, so cross-multiplying keeps the order.
        return self._propagate_dims(ctx, a.numerator * b.denominator, b.numerator * a.denominator)


class Equal(_Comparison):
    """Tests `a == b` for each pair of elements, with broadcasting."""

    is_commutative = True
    element_types = ALL_TYPES
    _function = np.equal

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Condition:
        return equal(a, b)

    def decompose(self, a: Value, b: Value) -> Value | None:
        if a.dtype is ElementType.BOOL:
            return ~(a ^ b)
        if a.dtype.is_float:
            return ~((a < b) | (a > b) | IsNaN()(a) | IsNaN()(b))
        return None


class Less(_Comparison):
    """Tests `a < b` for each pair of elements, with broadcasting."""

    _function = np.less

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Condition:
        return at_least(b, a + 1)


class LessOrEqual(_Comparison):
    """Tests `a <= b` for each pair of elements, with broadcasting."""

    _function = np.less_equal

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Condition:
        return at_least(b, a)

    def decompose(self, a: Value, b: Value) -> Value:
        if a.dtype.is_float:  # Negating the opposite test would give True for NaN.
            return (a < b) | Equal()(a, b)
        return ~(a > b)


class Greater(_Comparison):
    """Tests `a > b` for each pair of elements, with broadcasting."""

    _function = np.greater

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Condition:
        return at_least(a, b + 1)


class GreaterOrEqual(_Comparison):
    """Tests `a >= b` for each pair of elements, with broadcasting."""

    _function = np.greater_equal

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Condition:
        return at_least(a, b)

    def decompose(self, a: Value, b: Value) -> Value:
        if a.dtype.is_float:  # Negating the opposite test would give True for NaN.
            return (a > b) | Equal()(a, b)
        return ~(a < b)


class And(Binary):
    """Computes the logical *and* of two boolean tensors, with broadcasting."""

    is_commutative = True
    right_identity = True
    element_types = BOOLS
    _function = np.logical_and

    def _propagate_conditions(self, a: Condition, b: Condition) -> Condition:
        return a & b


class Or(Binary):
    """Computes the logical *or* of two boolean tensors, with broadcasting."""

    is_commutative = True
    right_identity = False
    element_types = BOOLS
    _function = np.logical_or

    def _propagate_conditions(self, a: Condition, b: Condition) -> Condition:
        return a | b


class Xor(Binary):
    """Computes the exclusive *or* of two boolean tensors, with broadcasting."""

    is_commutative = True
    right_identity = False
    element_types = BOOLS
    _function = np.logical_xor

    def _propagate_conditions(self, a: Condition, b: Condition) -> Condition:
        return (a & ~b) | (~a & b)


class Not(Unary):
    """Inverts each element of a boolean tensor."""

    element_types = BOOLS
    _function = np.logical_not

    def _propagate_conditions(self, x: Condition) -> Condition:
        return ~x


class IsNaN(Unary):
    """Tests whether each element is NaN."""

    output_dtypes = (ElementType.BOOL,)
    _function = np.isnan


class IsInf(Unary):
    """Tests whether each element is infinite.

    Attributes:
        detect_negative: Whether -inf counts.
        detect_positive: Whether +inf counts.
    """

    output_dtypes = (ElementType.BOOL,)
    detect_negative: bool = True
    detect_positive: bool = True

    def _apply(self, x: Array) -> Array:
        return ((x == np.inf) & self.detect_positive) | ((x == -np.inf) & self.detect_negative)

    def decompose(self, x: Value) -> Value:
        # Only an infinity lies beyond the greatest finite number, and nothing lies beyond an infinity.
        greatest = float(finite_range(x.dtype.numpy)[1])
        upper_limit = greatest if self.detect_positive else np.inf
        lower_limit = -greatest if self.detect_negative else -np.inf
        return (x > upper_limit) | (x < lower_limit)


class BitwiseAnd(Binary):
    """Computes `a & b` on the bits of integers, with broadcasting."""

    is_commutative = True
    element_types = INTEGERS
    _function = np.bitwise_and


class BitwiseOr(Binary):
    """Computes `a | b` on the bits of integers, with broadcasting."""

    is_commutative = True
    element_types = INTEGERS
    _function = np.bitwise_or


class BitwiseXor(Binary):
    """Computes `a ^ b` on the bits of integers, with broadcasting."""

    is_commutative = True
    element_types = INTEGERS
    _function = np.bitwise_xor


class BitwiseNot(Unary):
    """Inverts the bits of each integer, as `~x` does."""

    element_types = INTEGERS
    _function = np.invert

    def decompose(self, x: Value) -> Value:
        all_bits_set = constant(~np.zeros((), x.dtype.numpy))
        return all_bits_set - x


class BitShift(Binary):
    """Computes `a << b` if `direction` is `"LEFT"`, and `a >> b` if it is `"RIGHT"`, with broadcasting."""

    element_types = INTEGERS
    direction: str

    def validate(self) -> None:
        check_choice(self, "direction", "LEFT", "RIGHT")

    def compute(self, a: Array, b: Array) -> Array:
        return a << b if self.direction == "LEFT" else a >> b

    def can_fold(self, a: Tensor, b: Tensor) -> bool:
        # What a shift by a negative amount, or by the whole width or more, gives is up to the machine.
        shifts = b.read()
        return bool(np.all((shifts >= 0) & (shifts < a.dtype.bits)))


class Where(Op):
    """Takes each element from `a` where the condition is true, and from `b` elsewhere. All three inputs broadcast.

    Example:
        >>> x = og.parameter("x", "float32", ["N", 3])
        >>> print(ops.Where()(x > 0, x, 0).shape)
        [N, 3]
    """

    input_dtypes = (ElementType.BOOL, 1)  # The condition is boolean, and both choices have the type of input 1.
    is_elementwise = True
    takes_condition = True
    element_types = BOOLS
    output_dtypes = (1,)  # The output has the element type of input 1.
    data_inputs = slice(None)  # No input is an index, so no element can make the op fail.

    def infer(self, ctx: Context, condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
        return a.like(ctx.broadcast(condition.dims, a.dims, b.dims), ctx.same_dtype(a, b))

    def compute(self, condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition, a, b)

    def decompose(self, condition: Value, a: Value, b: Value) -> Value | None:
        return (condition & a) | (~condition & b) if a.dtype is ElementType.BOOL else None

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        return covering_range(facts, bounds[1:])

    def propagate_data(self, ctx: Context, *inputs: TensorType) -> Array:
        def output_element(condition: Any, a: Dim | int | None, b: Dim | int | None) -> Dim | int | None:
            answer = ctx.decide(condition) if isinstance(condition, Condition) else condition
            if answer is not None:
                return a if answer else b
            if condition is None or a is None or b is None or not inputs[1].dtype.is_integer:
                return None
            # The choice depends on the sizes, so the result is one formula that covers both cases.
            return choose(ctx.facts, condition, as_dim(a), as_dim(b))

        return map_elements(output_element, *inputs)
