"""Arithmetic with broadcasting."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from opgraph.dims import Condition, Dim, at_least
from opgraph.dims.expr import ZERO, product, total
from opgraph.dims.facts import Facts
from opgraph.dims.ratio import FloatFormat, Ratio
from opgraph.graph import Context, Link, Value, constant
from opgraph.graph.axes import identity_links_except
from opgraph.graph.leaves import Identity
from opgraph.graph.traits import Prefer
from opgraph.ops.common.arrays import cast_like, finite_range, has_nan, widen_floats
from opgraph.ops.common.checks import require_scalar
from opgraph.ops.common.value_ranges import InputBounds, value_range_of, with_value_range
from opgraph.ops.elementwise.base import Binary, Elementwise, Variadic
from opgraph.ops.elementwise.logic import Where
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import FLOATS, NUMBERS, element_type_of
from opgraph.types.value_types import Elements, ValueRange

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class _Monotonic(Binary):
    """Keeps track of the range of index tensors."""

    def _span(self, facts: Facts, a: ValueRange, b: ValueRange) -> ValueRange | None:
        """The results at the operands' ends, between which all others lie."""
        raise NotImplementedError

    def infer(self, ctx: Context, a: TensorType, b: TensorType) -> TensorType:
        result = super().infer(ctx, a, b)
        if not (a.value_ranges or b.value_ranges):
            return result
        left, right = value_range_of(a), value_range_of(b)
        # The extremes meet only if the operands vary along different axes.
        apart = all(x == 1 or y == 1 for x, y in zip(reversed(a.dims), reversed(b.dims)))
        return with_value_range(result, self._span(ctx.facts, left, right) if left and right and apart else None)

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        a, b = bounds
        return None if a is None or b is None else self._span(facts, a, b)


class Add(_Monotonic):
    """`a + b`."""

    is_commutative = True
    right_identity = 0
    _function = np.add

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Dim:
        return a + b

    def _propagate_ratios(self, ctx: Context, floats: FloatFormat, a: Ratio, b: Ratio) -> Ratio | None:
        return floats.plus(a, b)

    def _span(self, facts: Facts, a: ValueRange, b: ValueRange) -> ValueRange:
        return ValueRange(a.low + b.low, a.high + b.high)


class Sub(_Monotonic):
    """`a - b`."""

    right_identity = 0
    _function = np.subtract

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Dim:
        return a - b

    def _propagate_ratios(self, ctx: Context, floats: FloatFormat, a: Ratio, b: Ratio) -> Ratio | None:
        return floats.plus(a, b.negated())

    def _span(self, facts: Facts, a: ValueRange, b: ValueRange) -> ValueRange:
        return ValueRange(a.low - b.high, a.high - b.low)


class Mul(_Monotonic):
    """`a * b`."""

    is_commutative = True
    right_identity = 1
    _function = np.multiply

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Dim:
        return a * b

    def _propagate_floats(self, ctx: Context, floats: FloatFormat, items: Elements) -> Ratio | Condition | None:
        size, factor = sorted(items, key=lambda item: isinstance(item, float))
        if isinstance(factor, float) and size.bottom == 1 and not size.rounded:
            return floats.scaled(size.top, factor)
        return super()._propagate_floats(ctx, floats, items)

    def _propagate_ratios(self, ctx: Context, floats: FloatFormat, a: Ratio, b: Ratio) -> Ratio | None:
        return a.times(b)

    def _span(self, facts: Facts, a: ValueRange, b: ValueRange) -> ValueRange:
        if facts.decide(at_least(a.low, 0) & at_least(b.low, 0)):
            return ValueRange(a.low * b.low, a.high * b.high)
        corners = [x * y for x in a for y in b]
        return ValueRange(facts.minimum(*corners), facts.maximum(*corners))


def truncated_quotient(ctx: Context, a: Dim, b: Dim) -> Dim | None:
    """`a / b` rounded toward zero. None unless the sign of `b` is known."""
    if ctx.decide(at_least(b, 0)):
        negative = ctx.facts.reduce(at_least(-1, a))
        if ctx.decide(negative) is None and not ctx.decide(at_least(0, a)):
            return ctx.maximum(a, 0) // b - ctx.maximum(-a, 0) // b
        return a // b if ctx.decide(negative) is False else -(-a // b)
    return truncated_quotient(ctx, -a, -b) if ctx.decide(at_least(0, b)) else None


class _Division(Binary):
    data_inputs = slice(1)

    def infer(self, ctx: Context, a: TensorType, b: TensorType) -> TensorType:
        result = super().infer(ctx, a, b)
        if b.dtype.is_integer:
            ctx.require_divisor(b, result.size)
        return result

    def can_fold(self, a: Tensor, b: Tensor) -> bool:
        if not b.dtype.is_integer:
            return True
        divisors = b.read()
        overflows = np.any(divisors == -1) and np.any(a.read() == finite_range(a.dtype.numpy)[0])
        return not overflows and bool(divisors.all())


class Div(_Division, _Monotonic):
    """`a / b`. Integers round toward zero."""

    right_identity = 1

    def compute(self, a: Array, b: Array) -> Array:
        return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Dim | None:
        return truncated_quotient(ctx, a, b)

    def _span(self, facts: Facts, a: ValueRange, b: ValueRange) -> ValueRange | None:
        return (
            ValueRange(a.low // b.high, a.high // b.low)
            if facts.decide(at_least(a.low, 0) & at_least(b.low, 1))
            else None
        )

    def _propagate_ratios(self, ctx: Context, floats: FloatFormat, a: Ratio, b: Ratio) -> Ratio | None:
        if ctx.decide(at_least(b.top, 1)):
            return a.over(b)
        return a.negated().over(b.negated()) if ctx.decide(at_least(-1, b.top)) else None


class Mod(_Division):
    """The remainder, with the divisor's sign; under `fmod`, with the dividend's."""

    fmod: bool = False

    def infer(self, ctx: Context, a: TensorType, b: TensorType) -> TensorType:
        if a.dtype.is_float and not self.fmod:
            ctx.doubt("floats need fmod before ONNX's opset 28")
        return super().infer(ctx, a, b)

    def compute(self, a: Array, b: Array) -> Array:
        return cast_like((np.fmod if self.fmod else np.mod)(widen_floats(a), widen_floats(b)), a)

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Dim | None:
        quotient = truncated_quotient(ctx, a, b) if self.fmod else a // b
        return None if quotient is None else a - quotient * b

    def decompose(self, a: Value, b: Value) -> Value | None:
        if self.fmod:
            return a - a / b * b if a.dtype.is_integer else None
        return fmod_to_mod(Mod(fmod=True)(a, b))

    def can_fold(self, a: Tensor, b: Tensor) -> bool:
        if self.fmod and a.dtype.is_integer and a.dtype.bits == 64 and not _are_exact_as_doubles(a, b):
            return False
        return super().can_fold(a, b)

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        a, b = bounds
        if b is None or not facts.decide(at_least(b.low, 1)):
            return None
        keeps_sign = self.fmod and not (a and facts.decide(at_least(a.low, 0)))
        return ValueRange(1 - b.high if keeps_sign else ZERO, b.high - 1)


def fmod_to_mod(rest: Value) -> Value:
    """For the output of a Mod with `fmod`, what one without it gives."""
    divisor = rest.node.inputs[1]
    return Where()(((rest < 0) ^ (divisor < 0)) & (rest != 0), rest + divisor, rest)


def _are_exact_as_doubles(*tensors: Tensor) -> bool:
    return all(np.all(np.abs(tensor.read().astype(np.float64)) < 2**53) for tensor in tensors)


class Pow(Elementwise):
    """`a ** b`, in the element type of `a`."""

    input_dtypes = (Prefer(1), Prefer(0))
    is_elementwise = True
    right_identity = 1
    element_types = NUMBERS

    def infer(self, ctx: Context, a: TensorType, b: TensorType) -> TensorType:
        return a.like(ctx.broadcast(a.dims, b.dims))

    def compute(self, a: Array, b: Array) -> Array:
        if b.size == 1 and b.ndim <= a.ndim and b.item() == 2:
            return a * a
        if a.dtype.kind in "iu" and (b.dtype.kind not in "iu" or np.any(b < 0)):
            return cast_like(np.power(a.astype(np.float64), widen_floats(b)), a)
        return cast_like(np.power(widen_floats(a), b.astype(a.dtype) if a.dtype.kind in "iu" else widen_floats(b)), a)

    def _propagate_dims(self, ctx: Context, a: Dim, b: Dim) -> Dim | None:
        return product([a] * b.value) if b.value is not None and 0 <= b.value <= 3 else None

    def can_fold(self, a: Tensor, b: Tensor) -> bool:
        """ONNX Runtime takes integers through doubles, and what it makes of a result that does not fit is undefined."""
        if not a.dtype.is_integer:
            return True
        with np.errstate(all="ignore"):
            powers = np.power(a.read().astype(np.float64), b.read().astype(np.float64))
        return bool(np.all(np.abs(powers) <= min(finite_range(a.dtype.numpy)[1], 2**53 - 1)))


class Sum(Variadic):
    """The sum of any number of tensors."""

    _function = np.add

    def compute(self, *inputs: Array) -> Array:
        return cast_like(super().compute(*map(widen_floats, inputs)), inputs[0])

    def _propagate_dims(self, ctx: Context, *dims: Dim) -> Dim:
        return total(dims)

    def decompose(self, first: Value, *others: Value) -> Value:
        return reduce(Add(), others, first) if others else Identity()(first)


class Mean(Variadic):
    """The mean of any number of tensors."""

    element_types = FLOATS
    _function = np.add

    def compute(self, *inputs: Array) -> Array:
        return cast_like(super().compute(*map(widen_floats, inputs)) / len(inputs), inputs[0])

    def decompose(self, *inputs: Value) -> Value:
        dtype = inputs[0].dtype
        if dtype.bits < 32:  # the sum may overflow where the mean does not
            return self(*(x.astype(ElementType.FLOAT32) for x in inputs)).astype(dtype)
        return reduce(Add(), inputs) / len(inputs)


def _either_end(facts: Facts, bounds: InputBounds, is_max: bool) -> ValueRange | None:
    known = [span for span in bounds if span is not None]
    if len(known) < len(bounds):
        return None
    pick = facts.maximum if is_max else facts.minimum
    return ValueRange(pick(*(span.low for span in known)), pick(*(span.high for span in known)))


class _Extreme(Variadic):
    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        return _either_end(facts, bounds, isinstance(self, Max))

    def _propagate_ratios(self, ctx: Context, floats: FloatFormat, *ratios: Ratio) -> Ratio | None:
        bottom = product({ratio.bottom for ratio in ratios})
        tops = (ratio.top * (bottom // ratio.bottom) for ratio in ratios)
        return Ratio(self._propagate_dims(ctx, *tops), bottom, any(ratio.rounded for ratio in ratios))

    def decompose(self, first: Value, *others: Value) -> Value | None:
        if len(others) != 1:
            return reduce(self, others, first) if others else Identity()(first)
        if not first.dtype.is_integer:  # a comparison would lose a NaN
            return None
        (second,) = others
        return Where()(first > second if isinstance(self, Max) else first < second, first, second)


class Max(_Extreme):
    """The greatest of any number of tensors."""

    _function = np.maximum

    def _propagate_dims(self, ctx: Context, *dims: Dim) -> Dim:
        return ctx.maximum(*dims)


class Min(_Extreme):
    """The least of any number of tensors."""

    _function = np.minimum

    def _propagate_dims(self, ctx: Context, *dims: Dim) -> Dim:
        return ctx.minimum(*dims)


class Clip(Elementwise):
    """`min(max(x, low), high)`. A bound that is left out is the least or greatest finite number of the element type.

    With `float32_defaults`, as in ONNX Runtime before opset 12, narrower floats take those of float32, and so keep
    their infinities. As in ONNX Runtime, a bound that is NaN limits nothing.
    """

    input_dtypes = (0,)
    converts_scalars = True
    element_types = NUMBERS
    float32_defaults: bool = False

    def default_bounds(self, dtype: ElementType) -> tuple[Array, Array]:
        """The scalars that stand for a missing `low` and a missing `high`."""
        is_unlimited = self.float32_defaults and dtype.is_float and dtype.bits < 32
        low, high = (-np.inf, np.inf) if is_unlimited else finite_range(dtype.numpy)
        return np.array(low, dtype.numpy), np.array(high, dtype.numpy)

    def infer(
        self, ctx: Context, x: TensorType, low: TensorType | None = None, high: TensorType | None = None
    ) -> TensorType:
        for bound in filter(None, (low, high)):
            require_scalar(ctx, bound, "a bound")
        return x.like()

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        result = bounds[0]
        for at in range(1, len(inputs)):
            if inputs[at] is not None:
                result = _either_end(facts, [result, bounds[at]], is_max=at == 1)
        return result

    def compute(self, x: Array, low: Array | None = None, high: Array | None = None) -> Array:
        least, greatest = self.default_bounds(element_type_of(x.dtype))
        for limit, bound, default in (np.maximum, low, least), (np.minimum, high, greatest):
            number = default if bound is None else cast_like(bound, x).reshape(())
            if not np.isnan(number):
                x = limit(x, number)
        return x

    def can_fold(self, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> bool:
        """The spec is silent on a bound that is NaN, and old opsets are unclear on the defaults of other floats."""
        bounds = [bound for bound in (low, high) if bound is not None]
        if self.float32_defaults and len(bounds) < 2 and x.dtype is not ElementType.FLOAT32:
            return not has_nan(*bounds) and not np.any(np.abs(widen_floats(x.read())) > _FLOAT32_MAX)
        return not has_nan(*bounds)

    def propagate_data(self, ctx: Context, *inputs: TensorType) -> Array | None:
        x, *bounds = inputs
        items = [item for each in inputs if each is not None for item in each.elements or ()]
        if any(type(item) is float and not abs(item) <= _FLOAT32_MAX for item in items):
            return None  # Max and Min know nothing of the default bounds, and treat NaN otherwise
        for op, bound in zip((Max(), Min()), bounds):
            if bound is not None:
                if (elements := op.propagate_data(ctx, x, bound)) is None:
                    return None
                x = x.with_elements(tuple(elements.flat))
        return x.to_objects()

    def decompose(self, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
        if x.dtype.is_float:
            least, greatest = self.default_bounds(x.dtype)
            low, high = low or constant(least), high or constant(greatest)
        result = x
        for limit, bound in (Max(), low), (Min(), high):
            if bound is not None and not (bound.tensor is not None and has_nan(bound.tensor)):
                result = limit(result, _as_bound(bound, x.dtype))
        return Identity()(x) if result is x else result

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links_except(inputs[0])


def _as_bound(bound: Value, dtype: ElementType) -> Value:
    bound = bound if bound.dtype is dtype else bound.astype(dtype)
    return bound if bound.shape.rank == 0 else bound.reshape(())
