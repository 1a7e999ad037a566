"""Elementwise arithmetic with broadcasting: Add, Sub, Mul, Div, Mod, Pow, Sum, Mean, Max, Min and Clip.

Most of these inherit their shape rule and kernel from `Binary` or `Variadic`. Models also use them to compute sizes and
indices, so much of this module tells inference what becomes of those:

- `_propagate_dims` and `_propagate_ratios` apply an op to symbolic sizes, held in integers or in floats; see `base`.
- `element_bounds` limits the integers that an op gives, with which `valid_sizes` proves that indices are in range.

`can_fold` is False for constant inputs on which runtimes differ, so that folding cannot change what a model gives.
`decompose` builds an op from others, for a format that lacks it, and returns None if it has nothing to offer.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from opgraph.dims import Condition, Dim, at_least
from opgraph.dims.expr import ZERO, product, total
from opgraph.dims.facts import Facts
from opgraph.dims.ratio import FloatFormat, Ratio
from opgraph.graph import Context, Link, Value, constant
from opgraph.graph.axes import identity_links
from opgraph.graph.leaves import Identity
from opgraph.graph.traits import Prefer
from opgraph.ops.common.arrays import cast_like, finite_range, has_nan, widen_floats
from opgraph.ops.common.checks import require_scalar
from opgraph.ops.common.value_ranges import InputBounds, value_range_of, with_value_range
from opgraph.ops.elementwise.base import Binary, Elementwise, Variadic
from opgraph.ops.elementwise.logic import Where
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import FLOATS, NUMBERS, element_type_from_numpy
from opgraph.types.value_types import Elements, ValueRange

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FLOAT64_EXACT_LIMIT = 2**53  # float64 holds every integer up to this one.
_MAX_SYMBOLIC_EXPONENT = 3  # A higher power of a size is left unknown.


class _RangeArithmetic(Binary):
    """A binary op whose least and greatest results come from the least and greatest elements of its operands.

    Such an op passes on the value ranges of index tensors: adding 2 to the range 0 to `N` gives 2 to `N + 2`. It does
    so in two ways. `infer` gives the output type an exact range, both of whose ends some element reaches, whereas
    `element_bounds` gives one that merely contains all the elements.
    """

    def _result_range(self, facts: Facts, a: ValueRange, b: ValueRange) -> ValueRange | None:
        """Return the range of the results for operands in these ranges, or None if it is not known."""
        raise NotImplementedError

    def infer(self, ctx: Context, a: TensorType, b: TensorType) -> TensorType:
        result = super().infer(ctx, a, b)
        if not (a.value_ranges or b.value_ranges):
            return result
        a_range, b_range = value_range_of(a), value_range_of(b)
        # The result's range is exact only if the operands' extremes meet. They are sure to if each element of one is
        # paired with each element of the other, that is, if they vary along different axes.
        all_pairs_meet = all(x == 1 or y == 1 for x, y in zip(reversed(a.dims), reversed(b.dims)))
        if a_range is None or b_range is None or not all_pairs_meet:
            return result
        return with_value_range(result, self._result_range(ctx.facts, a_range, b_range))

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        a, b = bounds
        return None if a is None or b is None else self._result_range(facts, a, b)


class Add(_RangeArithmetic):
    """Computes `a + b`, with broadcasting.

    Example:
        >>> a, b = og.parameter("a", "float32", ["N", 1]), og.parameter("b", "float32", [3])
        >>> print(ops.Add()(a, b).shape)
        [N, 3]
    """

    is_commutative = True
    right_identity = 0
    _function = np.add

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Dim:
        return a + b

    def _propagate_ratios(self, ctx: Context, float_format: FloatFormat, a: Ratio, b: Ratio) -> Ratio | None:
        return float_format.plus(a, b)

    def _result_range(self, facts: Facts, a: ValueRange, b: ValueRange) -> ValueRange:
        return ValueRange(a.low + b.low, a.high + b.high)


class Sub(_RangeArithmetic):
    """Computes `a - b`, with broadcasting."""

    right_identity = 0
    _function = np.subtract

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Dim:
        return a - b

    def _propagate_ratios(self, ctx: Context, float_format: FloatFormat, a: Ratio, b: Ratio) -> Ratio | None:
        return float_format.plus(a, b.negated())

    def _result_range(self, facts: Facts, a: ValueRange, b: ValueRange) -> ValueRange:
        return ValueRange(a.low - b.high, a.high - b.low)


class Mul(_RangeArithmetic):
    """Computes `a * b`, with broadcasting."""

    is_commutative = True
    right_identity = 1
    _function = np.multiply

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Dim:
        return a * b

    def _propagate_floats(
        self, ctx: Context, float_format: FloatFormat, elements: Elements
    ) -> Ratio | Condition | None:
        # A whole size times a constant can be tracked even if the constant, like 1/3, is only near a simple fraction.
        size, factor = elements
        if isinstance(size, float):
            size, factor = factor, size
        if isinstance(factor, float) and size.denominator == 1 and not size.rounded:
            return float_format.scaled(size.numerator, factor)
        return super()._propagate_floats(ctx, float_format, elements)

    def _propagate_ratios(self, ctx: Context, float_format: FloatFormat, a: Ratio, b: Ratio) -> Ratio | None:
        return a.times(b)

    def _result_range(self, facts: Facts, a: ValueRange, b: ValueRange) -> ValueRange:
        if facts.decide(at_least(a.low, 0) & at_least(b.low, 0)):
            return ValueRange(a.low * b.low, a.high * b.high)
        corners = [a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high]
        return ValueRange(facts.minimum(*corners), facts.maximum(*corners))


def truncated_quotient(ctx: Context, a: Dim, b: Dim) -> Dim | None:
    """Return `a / b` rounded toward zero, as Div does it, or None if the sign of `b` is not known.

    `a // b` on dims rounds down, so it is right only where the quotient is not negative.
    """
    if not ctx.decide(at_least(b, 0)):
        return truncated_quotient(ctx, -a, -b) if ctx.decide(at_least(0, b)) else None
    is_negative = ctx.decide(ctx.facts.reduce(at_least(-1, a)))  # This is None if it cannot be proved either way.
    if is_negative is False:
        return a // b
    if is_negative or ctx.decide(at_least(0, a)):
        return -(-a // b)
    # `a` may have either sign. Whichever it has, one of these two terms is 0.
    return ctx.maximum(a, 0) // b - ctx.maximum(-a, 0) // b


class _Division(Binary):
    """The base class of Div and Mod, whose divisor must not be 0 if it is an integer."""

    data_inputs = slice(1)  # The dividend is never checked, but the divisor is.

    def infer(self, ctx: Context, a: TensorType, b: TensorType) -> TensorType:
        result = super().infer(ctx, a, b)
        if b.dtype.is_integer:
            ctx.require_divisor(b, count=result.size)  # A divisor of 0 does no harm if the result is empty.
        return result

    def can_fold(self, a: Tensor, b: Tensor) -> bool:
        """Refuse an integer division by 0, and one of the least integer by -1, whose quotient overflows."""
        if not b.dtype.is_integer:
            return True
        divisors = b.read()
        may_overflow = np.any(divisors == -1) and np.any(a.read() == finite_range(a.dtype.numpy)[0])
        return not may_overflow and bool(divisors.all())


class Div(_Division, _RangeArithmetic):
    """Computes `a / b`, with broadcasting. A quotient of integers is rounded toward zero.

    Example:
        >>> ops.Div().compute(np.array([7, -7]), np.array(2))
        array([ 3, -3])
    """

    right_identity = 1

    def compute(self, a: Array, b: Array) -> Array:
        if a.dtype.kind in "iu":
            # numpy's `//` rounds down. Taking off the remainder first leaves it nothing to round.
            return (a - np.fmod(a, b)) // b
        return a / b

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Dim | None:
        return truncated_quotient(ctx, a, b)

    def _propagate_ratios(self, ctx: Context, float_format: FloatFormat, a: Ratio, b: Ratio) -> Ratio | None:
        # A ratio's denominator must be positive, so the sign of the divisor has to be known.
        if ctx.decide(at_least(b.numerator, 1)):
            return a.divided_by(b)
        if ctx.decide(at_least(-1, b.numerator)):
            return a.negated().divided_by(b.negated())
        return None

    def _result_range(self, facts: Facts, a: ValueRange, b: ValueRange) -> ValueRange | None:
        if facts.decide(at_least(a.low, 0) & at_least(b.low, 1)):
            return ValueRange(a.low // b.high, a.high // b.low)
        return None


class Mod(_Division):
    """Computes the remainder of `a / b`, with broadcasting. It has the sign of `b`, or with `fmod` that of `a`.

    So -7 and 3 give 2, as Python's `%` does; with `fmod` they give -1, as in C.
    """

    fmod: bool = False

    def infer(self, ctx: Context, a: TensorType, b: TensorType) -> TensorType:
        if a.dtype.is_float and not self.fmod:
            ctx.doubt("floats need fmod before ONNX's opset 28")  # A doubt notes that the node may fail.
        return super().infer(ctx, a, b)

    def compute(self, a: Array, b: Array) -> Array:
        remainder = np.fmod if self.fmod else np.mod
        return cast_like(remainder(widen_floats(a), widen_floats(b)), a)

    def decompose(self, a: Value, b: Value) -> Value | None:
        if not self.fmod:
            return fmod_to_mod(Mod(fmod=True)(a, b))
        if not a.dtype.is_integer:
            return None
        quotient = a / b  # This is a Div, which rounds toward zero.
        return a - quotient * b

    def can_fold(self, a: Tensor, b: Tensor) -> bool:
        # A runtime may compute `fmod` in float64, which rounds the largest 64-bit integers.
        if self.fmod and a.dtype.is_integer and a.dtype.bits == 64 and not _are_exact_in_float64(a, b):
            return False
        return super().can_fold(a, b)

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Dim | None:
        quotient = truncated_quotient(ctx, a, b) if self.fmod else a // b
        return None if quotient is None else a - quotient * b

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        a, b = bounds
        if b is None or not facts.decide(at_least(b.low, 1)):
            return None
        may_be_negative = self.fmod and (a is None or not facts.decide(at_least(a.low, 0)))
        return ValueRange(1 - b.high if may_be_negative else ZERO, b.high - 1)


def fmod_to_mod(remainder: Value) -> Value:
    """Given the output of a `Mod(fmod=True)` node, build the remainder that has the sign of its divisor."""
    divisor = remainder.node.inputs[1]
    has_wrong_sign = ((remainder < 0) ^ (divisor < 0)) & (remainder != 0)
    return Where()(has_wrong_sign, remainder + divisor, remainder)


def _are_exact_in_float64(*tensors: Tensor) -> bool:
    """Return whether the integers in these tensors are all small enough that float64 does not round them."""
    return all(np.all(np.abs(tensor.read().astype(np.float64)) < _FLOAT64_EXACT_LIMIT) for tensor in tensors)


class Pow(Elementwise):
    """Computes `a ** b`, with broadcasting. The result has the element type of `a`, and `b` may have another."""

    input_dtypes = (Prefer(1), Prefer(0))  # A Python number takes the other input's element type, if that can hold it.
    is_elementwise = True
    right_identity = 1
    element_types = NUMBERS

    def infer(self, ctx: Context, a: TensorType, b: TensorType) -> TensorType:
        return a.like(ctx.broadcast(a.dims, b.dims))

    def compute(self, a: Array, b: Array) -> Array:
        if b.size == 1 and b.ndim <= a.ndim and b.item() == 2:  # Squares are common, and a product is faster.
            return a * a
        if a.dtype.kind not in "iu":
            base, exponent = widen_floats(a), widen_floats(b)
            # numpy 1 would not widen an array to the type of a scalar.
            powers = np.power(base, exponent, dtype=np.promote_types(base.dtype, exponent.dtype))
        elif b.dtype.kind in "iu" and not np.any(b < 0):
            powers = np.power(a, b.astype(a.dtype))
        else:  # An integer to a negative or fractional power need not be whole, so it is computed in floats.
            powers = np.power(a.astype(np.float64), widen_floats(b))
        return cast_like(powers, a)

    def can_fold(self, a: Tensor, b: Tensor) -> bool:
        """Refuse integer powers that are too large for their type, or to be exact in float64.

        ONNX Runtime computes them in float64, and what it makes of a result that does not fit is undefined.
        """
        if not a.dtype.is_integer:
            return True
        with np.errstate(all="ignore"):
            powers = np.power(a.read().astype(np.float64), b.read().astype(np.float64))
        limit = min(finite_range(a.dtype.numpy)[1], _FLOAT64_EXACT_LIMIT - 1)
        return bool(np.all(np.abs(powers) <= limit))

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Dim | None:
        if b.value is not None and 0 <= b.value <= _MAX_SYMBOLIC_EXPONENT:
            return product([a] * b.value)
        return None


class Sum(Variadic):
    """Adds any number of tensors element by element, with broadcasting."""

    _function = np.add

    def compute(self, *inputs: Array) -> Array:
        return cast_like(super().compute(*map(widen_floats, inputs)), inputs[0])

    def decompose(self, first: Value, *others: Value) -> Value:
        return reduce(Add(), others, first) if others else Identity()(first)

    def _propagate_dims(self, ctx: Context, *dims: Dim) -> Dim:
        return total(dims)


class Mean(Variadic):
    """Averages any number of tensors element by element, with broadcasting."""

    element_types = FLOATS
    _function = np.add

    def compute(self, *inputs: Array) -> Array:
        sums = super().compute(*map(widen_floats, inputs))
        return cast_like(sums / len(inputs), inputs[0])

    def decompose(self, *inputs: Value) -> Value:
        dtype = inputs[0].dtype
        if dtype.bits < 32:  # In a narrow float the sum may overflow where the mean does not.
            widened = [x.astype(ElementType.FLOAT32) for x in inputs]
            return self(*widened).astype(dtype)
        return reduce(Add(), inputs) / len(inputs)


def _extremum_bounds(facts: Facts, bounds: InputBounds, is_max: bool) -> ValueRange | None:
    """Return bounds on the elementwise maximum or minimum of some tensors, or None unless each of them has bounds."""
    ranges = [value_range for value_range in bounds if value_range is not None]
    if len(ranges) < len(bounds):
        return None
    extremum = facts.maximum if is_max else facts.minimum
    lows, highs = zip(*ranges)
    return ValueRange(extremum(*lows), extremum(*highs))


class _Extremum(Variadic):
    """The base class of Max and Min."""

    def decompose(self, first: Value, *others: Value) -> Value | None:
        """Build a chain of this op on two inputs at a time; or, for two inputs of integers, a Where."""
        if not others:
            return Identity()(first)
        if len(others) > 1:
            return reduce(self, others, first)
        if not first.dtype.is_integer:  # A comparison would lose a NaN.
            return None
        (second,) = others
        first_wins = first > second if isinstance(self, Max) else first < second
        return Where()(first_wins, first, second)

    def _propagate_ratios(self, ctx: Context, float_format: FloatFormat, *ratios: Ratio) -> Ratio | None:
        # Over a common denominator, it is enough to compare the numerators.
        denominator = product({ratio.denominator for ratio in ratios})
        numerators = [ratio.numerator * (denominator // ratio.denominator) for ratio in ratios]
        is_rounded = any(ratio.rounded for ratio in ratios)
        return Ratio(self._propagate_dims(ctx, *numerators), denominator, is_rounded)

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        return _extremum_bounds(facts, bounds, is_max=isinstance(self, Max))


class Max(_Extremum):
    """Takes the greatest of any number of tensors element by element, with broadcasting."""

    _function = np.maximum

    def _propagate_dims(self, ctx: Context, *dims: Dim) -> Dim:
        return ctx.maximum(*dims)


class Min(_Extremum):
    """Takes the least of any number of tensors element by element, with broadcasting."""

    _function = np.minimum

    def _propagate_dims(self, ctx: Context, *dims: Dim) -> Dim:
        return ctx.minimum(*dims)


class Clip(Elementwise):
    """Limits each element to a range, as `min(max(x, low), high)`. A bound that is left out is the least or greatest
    finite number of the element type.

    The bounds are scalars, and are ONNX's inputs `min` and `max`. As in ONNX Runtime, one that is NaN limits nothing.

    Attributes:
        float32_defaults: Whether a missing bound limits nothing for floats narrower than float32, so that an infinity
            stays infinite. ONNX Runtime does that before opset 12, where the default bounds are those of float32.
    """

    input_dtypes = (0,)  # The bounds have the element type of `x`,
    converts_scalars = True  # except that a constant bound may have another, and is converted.
    element_types = NUMBERS
    float32_defaults: bool = False

    def default_bounds(self, dtype: ElementType) -> tuple[Array, Array]:
        """Return the scalars that stand for a missing `low` and a missing `high`, for an input of this element type."""
        is_unlimited = self.float32_defaults and dtype.is_float and dtype.bits < 32
        low, high = (-np.inf, np.inf) if is_unlimited else finite_range(dtype.numpy)
        return np.array(low, dtype.numpy), np.array(high, dtype.numpy)

    def infer(
        self, ctx: Context, x: TensorType, low: TensorType | None = None, high: TensorType | None = None
    ) -> TensorType:
        for bound in low, high:
            if bound is not None:
                require_scalar(ctx, bound, "a bound")
        return x.like()

    def compute(self, x: Array, low: Array | None = None, high: Array | None = None) -> Array:
        default_low, default_high = self.default_bounds(element_type_from_numpy(x.dtype))
        low = default_low if low is None else cast_like(low, x).reshape(())
        high = default_high if high is None else cast_like(high, x).reshape(())
        if not np.isnan(low):
            x = np.maximum(x, low)
        if not np.isnan(high):
            x = np.minimum(x, high)
        return x

    def decompose(self, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
        if x.dtype.is_float:  # The default bounds change infinities, whereas they change no integer.
            default_low, default_high = self.default_bounds(x.dtype)
            low = constant(default_low) if low is None else low
            high = constant(default_high) if high is None else high
        result = x
        for op, bound in (Max(), low), (Min(), high):
            if bound is None or (bound.tensor is not None and has_nan(bound.tensor)):
                continue
            result = op(result, _as_scalar_of_type(bound, x.dtype))
        return Identity()(x) if result is x else result

    def can_fold(self, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> bool:
        """Refuse a bound that is NaN, on which the spec is silent, and elements that an unclear default would change.

        Old opsets give the defaults in float32, and do not say what they are for other floats.
        """
        bounds = [bound for bound in (low, high) if bound is not None]
        if has_nan(*bounds):
            return False
        has_unclear_default = self.float32_defaults and len(bounds) < 2 and x.dtype is not ElementType.FLOAT32
        return not (has_unclear_default and np.any(np.abs(widen_floats(x.read())) > _FLOAT32_MAX))

    def propagate_data(self, ctx: Context, *inputs: TensorType) -> Array | None:
        # Max and Min do the work. They know nothing of the default bounds and treat NaN differently, so this gives up
        # on any float for which that could matter.
        if any(x is not None and _has_huge_float_or_nan(x) for x in inputs):
            return None
        x, *bounds = inputs
        for op, bound in zip((Max(), Min()), bounds):
            if bound is not None:
                elements = op.propagate_data(ctx, x, bound)
                if elements is None:
                    return None
                x = x.with_elements(tuple(elements.flat))
        return x.to_objects()

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        result = bounds[0]
        for index in range(1, len(inputs)):
            if inputs[index] is not None:
                is_low = index == 1
                result = _extremum_bounds(facts, [result, bounds[index]], is_max=is_low)
        return result

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links(0, range(inputs[0].rank))


def _has_huge_float_or_nan(x: TensorType) -> bool:
    """Return whether one of the tracked elements is NaN, or lies beyond the finite range of float32."""
    return any(type(element) is float and not abs(element) <= _FLOAT32_MAX for element in x.elements or ())


def _as_scalar_of_type(bound: Value, dtype: ElementType) -> Value:
    """Convert a value of one element to this element type and to rank 0, adding only the nodes that are needed."""
    if bound.dtype is not dtype:
        bound = bound.astype(dtype)
    return bound if bound.shape.rank == 0 else bound.reshape(())
