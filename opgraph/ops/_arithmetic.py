"""Arithmetic with broadcasting."""

from functools import reduce

import numpy as np

from ..dims import Condition, Dim, Ratio, at_least, indicator, product, scaled, total
from ..graph import Context, Identity, Value
from ..types import FLOATS, NUMBERS, Array, Elements, ElementType, Span, TensorType
from ._elementwise import Binary, Elementwise, Variadic
from ._numeric import like, wide
from ._spans import span_of, with_span


class _Monotonic(Binary):
    """Keeps track of the range of index tensors."""

    def _span(self, ctx: Context, a: Span, b: Span) -> tuple[Dim, Dim] | None:
        raise NotImplementedError

    def infer(self, ctx: Context, a: TensorType, b: TensorType) -> TensorType:
        result = super().infer(ctx, a, b)
        if not (a.spans or b.spans):
            return result
        left, right = span_of(a), span_of(b)
        if not (left and right):
            counted = left or right  # positions that are counted along a mask are then multiplied by it
            return with_span(result, counted if counted and not counted.exact and isinstance(self, Mul) else None)
        # The extremes meet only if the operands vary along different axes.
        apart = all(x == 1 or y == 1 for x, y in zip(reversed(a.dims), reversed(b.dims)))
        ends = self._span(ctx, left, right) if apart else None
        return with_span(result, ends and Span(*ends, left.exact and right.exact))


class Add(_Monotonic):
    """`a + b`."""

    is_commutative = True
    right_identity = 0
    _function = np.add

    def _on_dims(self, ctx: Context, a: Dim, b: Dim) -> Dim:
        return a + b

    def _on_ratios(self, ctx: Context, a: Ratio, b: Ratio) -> Ratio | None:
        return a.plus(b)

    def _span(self, ctx: Context, a: Span, b: Span) -> tuple[Dim, Dim]:
        return a[0] + b[0], a[1] + b[1]


class Sub(_Monotonic):
    """`a - b`."""

    right_identity = 0
    _function = np.subtract

    def _on_dims(self, ctx: Context, a: Dim, b: Dim) -> Dim:
        return a - b

    def _on_ratios(self, ctx: Context, a: Ratio, b: Ratio) -> Ratio | None:
        return a.plus(b.negated())

    def _span(self, ctx: Context, a: Span, b: Span) -> tuple[Dim, Dim]:
        return a[0] - b[1], a[1] - b[0]


class Mul(_Monotonic):
    """`a * b`."""

    is_commutative = True
    right_identity = 1
    _function = np.multiply

    def _on_dims(self, ctx: Context, a: Dim, b: Dim) -> Dim:
        return a * b

    def _on_floats(self, ctx: Context, dtype: ElementType, items: Elements) -> Ratio | Condition | None:
        size, factor = sorted(items, key=lambda item: isinstance(item, float))
        if isinstance(factor, float) and size.bottom == 1 and not size.rounded:
            return scaled(size.top, factor, dtype.numpy)
        return super()._on_floats(ctx, dtype, items)

    def _on_ratios(self, ctx: Context, a: Ratio, b: Ratio) -> Ratio | None:
        return a.times(b)

    def _span(self, ctx: Context, a: Span, b: Span) -> tuple[Dim, Dim] | None:
        return (a[0] * b[0], a[1] * b[1]) if ctx.decide(at_least(a[0], 0) & at_least(b[0], 0)) else None


def truncated(ctx: Context, a: Dim, b: Dim) -> Dim | None:
    """`a / b` rounded toward zero. None unless the sign of `b` is known."""
    if ctx.decide(at_least(b, 0)):
        negative = ctx.facts.reduce(at_least(-1, a))
        if ctx.decide(negative) is None and not ctx.decide(at_least(0, a)):
            return ctx.maximum(a, 0) // b - ctx.maximum(-a, 0) // b
        return a // b if ctx.decide(negative) is False else -(-a // b)
    return truncated(ctx, -a, -b) if ctx.decide(at_least(0, b)) else None


def _require_divisor(ctx: Context, b: Dim) -> None:
    ctx.require(at_least(b, 1) | at_least(-1, b), f"the divisor {b} must not be 0")


class Div(Binary):
    """`a / b`. Integers round toward zero."""

    right_identity = 1

    def compute(self, a: Array, b: Array) -> Array:
        return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b

    def _on_dims(self, ctx: Context, a: Dim, b: Dim) -> Dim | None:
        _require_divisor(ctx, b)
        return truncated(ctx, a, b)

    def _on_ratios(self, ctx: Context, a: Ratio, b: Ratio) -> Ratio | None:
        if ctx.decide(at_least(b.top, 1)):
            return a.over(b)
        return a.negated().over(b.negated()) if ctx.decide(at_least(-1, b.top)) else None


class Mod(Binary):
    """The remainder, with the divisor's sign; under `fmod`, with the dividend's."""

    fmod: bool = False

    def compute(self, a: Array, b: Array) -> Array:
        return like((np.fmod if self.fmod else np.mod)(wide(a), wide(b)), a)

    def _on_dims(self, ctx: Context, a: Dim, b: Dim) -> Dim | None:
        _require_divisor(ctx, b)
        quotient = truncated(ctx, a, b) if self.fmod else a // b
        return None if quotient is None else a - quotient * b


class Pow(Elementwise):
    """`a ** b`, in the element type of `a`."""

    is_elementwise = True
    right_identity = 1
    element_types = NUMBERS

    def infer(self, ctx: Context, a: TensorType, b: TensorType) -> TensorType:
        return a.like(ctx.broadcast(a.dims, b.dims))

    def compute(self, a: Array, b: Array) -> Array:
        if b.size == 1 and b.ndim <= a.ndim and b.item() == 2:
            return a * a
        if a.dtype.kind in "iu" and (b.dtype.kind not in "iu" or np.any(b < 0)):
            return like(np.power(a.astype(np.float64), wide(b)), a)
        return like(np.power(wide(a), b.astype(a.dtype) if a.dtype.kind in "iu" else wide(b)), a)

    def _on_dims(self, ctx: Context, a: Dim, b: Dim) -> Dim | None:
        return product([a] * b.value) if b.value is not None and 0 <= b.value <= 4 else None


class Sum(Variadic):
    """The sum of any number of tensors."""

    _function = np.add

    def _on_dims(self, ctx: Context, *dims: Dim) -> Dim:
        return total(dims)

    def decompose(self, first: Value, *others: Value) -> Value:
        return reduce(Add(), others, first) if others else Identity()(first)


class Mean(Variadic):
    """The mean of any number of tensors."""

    element_types = FLOATS
    _function = np.add

    def compute(self, *inputs: Array) -> Array:
        return like(super().compute(*map(wide, inputs)) / len(inputs), inputs[0])

    def decompose(self, *inputs: Value) -> Value:
        return reduce(Add(), inputs) / len(inputs)


class _Extreme(Variadic):
    def _on_ratios(self, ctx: Context, *ratios: Ratio) -> Ratio | None:
        bottom = product({ratio.bottom for ratio in ratios})
        tops = (ratio.top * (bottom // ratio.bottom) for ratio in ratios)
        return Ratio(self._on_dims(ctx, *tops), bottom, any(ratio.rounded for ratio in ratios))


class Max(_Extreme):
    """The greatest of any number of tensors."""

    _function = np.maximum

    def _on_dims(self, ctx: Context, *dims: Dim) -> Dim:
        return ctx.maximum(*dims)


class Min(_Extreme):
    """The least of any number of tensors."""

    _function = np.minimum

    def _on_dims(self, ctx: Context, *dims: Dim) -> Dim:
        return ctx.minimum(*dims)


class Clip(Elementwise):
    """`x` limited to `[low, high]`. Either bound may be left out."""

    element_types = NUMBERS

    def infer(
        self, ctx: Context, x: TensorType, low: TensorType | None = None, high: TensorType | None = None
    ) -> TensorType:
        return x.like()

    def compute(self, x: Array, low: Array | None = None, high: Array | None = None) -> Array:
        result = x if low is None else np.maximum(x, like(low, x).reshape(()))
        return result if high is None else np.minimum(result, like(high, x).reshape(()))

    def trace_elements(self, ctx: Context, *inputs: TensorType) -> Array | None:
        x, *bounds = inputs
        for op, bound in zip((Max(), Min()), bounds):
            if bound is not None:
                if (elements := op.trace_elements(ctx, x, bound)) is None:
                    return None
                x = x.with_elements(tuple(elements.flat))
        return x.to_objects()

    def decompose(self, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
        x = x if low is None else Max()(x, low)
        return Identity()(x) if high is None else Min()(x, high)


def select(ctx: Context, condition: Condition, a: Dim, b: Dim) -> Dim:
    """`a` where the condition holds and `b` elsewhere, as one formula."""
    for chosen, other, case in (a, b, ~condition), (b, a, condition):
        if ctx.facts.learn(case).decide(at_least(chosen, other) & at_least(other, chosen)):
            return chosen
    return b + (a - b) * indicator(condition)
