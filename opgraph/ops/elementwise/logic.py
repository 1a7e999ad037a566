"""Comparisons, boolean and bitwise ops, and selection."""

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
    output_dtypes = (ElementType.BOOL,)

    def _propagate_ratios(self, ctx: Context, floats: FloatFormat, a: Ratio, b: Ratio) -> Condition | None:
        return None if a.rounded or b.rounded else self._propagate_dims(ctx, a.top * b.bottom, b.top * a.bottom)


class Equal(_Comparison):
    """`a == b`."""

    is_commutative = True
    element_types = ALL_TYPES
    _function = np.equal

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Condition:
        return equal(a, b)

    def decompose(self, a: Value, b: Value) -> Value | None:
        if a.dtype is ElementType.BOOL:
            return ~(a ^ b)
        return ~((a < b) | (a > b) | IsNaN()(a) | IsNaN()(b)) if a.dtype.is_float else None


class Less(_Comparison):
    """`a < b`."""

    _function = np.less

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Condition:
        return at_least(b, a + 1)


class LessOrEqual(_Comparison):
    """`a <= b`."""

    _function = np.less_equal

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Condition:
        return at_least(b, a)

    def decompose(self, a: Value, b: Value) -> Value:
        return (a < b) | Equal()(a, b) if a.dtype.is_float else ~(a > b)


class Greater(_Comparison):
    """`a > b`."""

    _function = np.greater

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Condition:
        return at_least(a, b + 1)


class GreaterOrEqual(_Comparison):
    """`a >= b`."""

    _function = np.greater_equal

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Condition:
        return at_least(a, b)

    def decompose(self, a: Value, b: Value) -> Value:
        return (a > b) | Equal()(a, b) if a.dtype.is_float else ~(a < b)


class And(Binary):
    """Logical and."""

    is_commutative = True
    right_identity = True
    element_types = BOOLS
    _function = np.logical_and

    def _propagate_conditions(self, a: Condition, b: Condition) -> Condition:
        return a & b


class Or(Binary):
    """Logical or."""

    is_commutative = True
    right_identity = False
    element_types = BOOLS
    _function = np.logical_or

    def _propagate_conditions(self, a: Condition, b: Condition) -> Condition:
        return a | b


class Xor(Binary):
    """Logical exclusive or."""

    is_commutative = True
    right_identity = False
    element_types = BOOLS
    _function = np.logical_xor

    def _propagate_conditions(self, a: Condition, b: Condition) -> Condition:
        return (a & ~b) | (~a & b)


class Not(Unary):
    """Logical not."""

    element_types = BOOLS
    _function = np.logical_not

    def _propagate_conditions(self, x: Condition) -> Condition:
        return ~x


class IsNaN(Unary):
    """Whether each element is NaN."""

    output_dtypes = (ElementType.BOOL,)
    _function = np.isnan


class IsInf(Unary):
    """Whether each element is infinite."""

    output_dtypes = (ElementType.BOOL,)
    detect_negative: bool = True
    detect_positive: bool = True

    def _apply(self, x: Array) -> Array:
        return ((x == np.inf) & self.detect_positive) | ((x == -np.inf) & self.detect_negative)

    def decompose(self, x: Value) -> Value:
        most = float(finite_range(x.dtype.numpy)[1])
        return (x > (most if self.detect_positive else np.inf)) | (x < -(most if self.detect_negative else np.inf))


class BitwiseAnd(Binary):
    """`a & b`."""

    is_commutative = True
    element_types = INTEGERS
    _function = np.bitwise_and


class BitwiseOr(Binary):
    """`a | b`."""

    is_commutative = True
    element_types = INTEGERS
    _function = np.bitwise_or


class BitwiseXor(Binary):
    """`a ^ b`."""

    is_commutative = True
    element_types = INTEGERS
    _function = np.bitwise_xor


class BitwiseNot(Unary):
    """`~x`."""

    element_types = INTEGERS
    _function = np.invert

    def decompose(self, x: Value) -> Value:
        return constant(~np.zeros((), x.dtype.numpy)) - x


class BitShift(Binary):
    """`a << b` or `a >> b`, as `direction` is `"LEFT"` or `"RIGHT"`."""

    element_types = INTEGERS
    direction: str

    def validate(self) -> None:
        check_choice(self, "direction", "LEFT", "RIGHT")

    def compute(self, a: Array, b: Array) -> Array:
        return a << b if self.direction == "LEFT" else a >> b

    def can_fold(self, a: Tensor, b: Tensor) -> bool:
        shifts = b.read()
        return bool(np.all((shifts >= 0) & (shifts < a.dtype.bits)))


class Where(Op):
    """`a` where the condition holds, `b` elsewhere."""

    input_dtypes = (ElementType.BOOL, 1)
    is_elementwise = takes_condition = True
    element_types = BOOLS
    output_dtypes = (1,)
    data_inputs = slice(None)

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
        def element(condition: Any, a: Dim | int | None, b: Dim | int | None) -> Dim | int | None:
            answer = ctx.decide(condition) if isinstance(condition, Condition) else condition
            if answer is not None:
                return a if answer else b
            if condition is None or a is None or b is None or not inputs[1].dtype.is_integer:
                return None
            return choose(ctx.facts, condition, as_dim(a), as_dim(b))

        return map_elements(element, *inputs)
