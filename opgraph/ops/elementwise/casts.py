"""Changes of element type."""

from collections.abc import Sequence

import numpy as np

from opgraph.dims import Condition, Dim, equal
from opgraph.dims.conditions import indicator
from opgraph.dims.facts import Facts
from opgraph.dims.ratio import Ratio
from opgraph.graph import Context, Op, Value
from opgraph.graph.inference.rules import infer_output_types
from opgraph.graph.traits import Prefer
from opgraph.ops.common.arrays import finite_range, widen_floats
from opgraph.ops.common.attributes import check_choice
from opgraph.ops.common.value_ranges import InputBounds
from opgraph.ops.elementwise.arithmetic import truncated_quotient
from opgraph.ops.elementwise.base import fold_scalars, map_elements
from opgraph.types import Array, ElementType, Tensor, TensorType, ValueType
from opgraph.types.element_type import element_type_of
from opgraph.types.value_types import ValueRange, is_all_zeros_or_ones

_HOLD_SIZES = (ElementType.INT64, ElementType.INT32)
_HOLD_RATIOS = (ElementType.FLOAT32, ElementType.FLOAT64)


def cast_array(x: Array, to: ElementType, saturate: bool = True, round_mode: str = "up") -> Array:
    if x.dtype == to.numpy:
        return x
    if to is ElementType.STRING:
        return (x.astype(np.uint8) if x.dtype == bool else widen_floats(x)).astype(str).astype(object)
    if x.dtype == object:
        x = x.astype(np.int64 if to.is_integer and not any("." in text for text in x.flat) else np.float64)
    if x.dtype.kind not in "biuc" and x.dtype.itemsize < 4:  # the narrow types do not all convert to each other
        x = x.astype(np.float32)
    if to is ElementType.FLOAT8_E8M0FNU:
        return _to_power_of_two(x, saturate, round_mode)
    if to.is_integer and to.bits < 8 and x.dtype.kind != "f":
        return x.astype(np.int64).astype(to.numpy)
    if to.is_float and to.bits == 8 and saturate:
        low, high = finite_range(to.numpy)
        x = np.clip(x, float(low), float(high))
    return x.astype(to.numpy)


def _to_power_of_two(x: Array, saturate: bool, round_mode: str) -> Array:
    fraction, exponent = np.frexp(np.abs(x.astype(np.float64)))
    up = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[round_mode]
    code = np.where(np.isinf(x), 255, np.where(x == 0, -1, exponent + 126 + up))
    code = np.clip(code, 0, 254) if saturate else np.where((code < 0) | (code > 254), 255, code)
    return np.where(np.isnan(x), 255, code).astype(np.uint8).view(ElementType.FLOAT8_E8M0FNU.numpy)


def is_narrowing_well_defined(x: Array, to: ElementType, saturate: bool) -> bool:
    """Whether every version of the spec and ONNX Runtime agree on these numbers in a float type of under 32 bits."""
    with np.errstate(all="ignore"):
        if x.dtype.itemsize >= 4 and x.dtype != np.float32:  # the runtime goes through float32, and so rounds twice
            once, twice = (widen_floats(cast_array(each, to, saturate)) for each in (x, x.astype(np.float32)))
            if not np.array_equal(once, twice, equal_nan=True):
                return False
        if to.bits > 8:
            return True
        numbers = x.astype(np.float64)
    low, high = map(float, finite_range(to.numpy))
    if to is ElementType.FLOAT8_E8M0FNU:  # it has no sign and no zero, and the spec leaves open what becomes of those
        is_in_range = (numbers >= low) & (numbers <= high)
        return not np.signbit(numbers).any() and (saturate or bool(is_in_range.all()))
    if to.bits < 8:  # these have no NaN
        return not np.isnan(numbers).any()
    if saturate:  # an infinity becomes NaN in the types without a negative zero, by the spec before opset 24 only
        return not (to.endswith("fnuz") and np.isinf(numbers).any())
    return not np.any(np.isfinite(numbers) & (np.abs(numbers) > high))  # the runtime departs from the spec's table


def _is_settled(x: Tensor, to: ElementType, saturate: bool) -> bool:
    """Whether the spec says what the cast gives. It leaves open how numbers are spelled, and floats that do not fit."""
    if x.dtype is to:
        return True
    if ElementType.STRING in (x.dtype, to):
        return x.dtype.is_integer
    if to.is_float and to.bits < 32:
        return is_narrowing_well_defined(x.read(), to, saturate)
    if not (x.dtype.is_float and to.is_integer):
        return True
    (low, high), numbers = finite_range(to.numpy), x.read().astype(np.float64)
    if to.bits < 8 and np.any(numbers != np.rint(numbers)):  # ONNX Runtime rounds these, and truncates all others
        return False
    return bool(np.all((np.trunc(numbers) >= low) & (numbers < float(int(high) + 1))))


def _cast_element(ctx: Context, item: object, source: ElementType, op: "Cast") -> object:
    to = op.to
    if isinstance(item, Condition):
        item = indicator(item)
    if isinstance(item, Ratio):
        if to in _HOLD_RATIOS:  # rounding again could take it to an integer
            return item._replace(is_nearest=False) if not item.rounded or to.bits > source.bits else None
        if not to.is_integer:
            return None
        item = truncated_quotient(ctx, item.top, item.bottom)
    if not isinstance(item, Dim):
        return None if item is None else fold_scalars(op, [Tensor(item, source)])
    if to is ElementType.BOOL:
        return ~equal(item, 0)
    return item if to in _HOLD_SIZES else Ratio(item) if to in _HOLD_RATIOS else None


class _Conversion(Op):
    data_inputs = slice(None)
    saturate: bool = True
    round_mode: str = "up"

    def validate(self) -> None:
        check_choice(self, "round_mode", "up", "down", "nearest")

    def _converted(self, ctx: Context, x: TensorType, to: ElementType) -> TensorType:
        if x.dtype is to:
            return x
        if x.dtype is ElementType.STRING:
            ctx.doubt("a string may be no number")
        return x.like(dtype=to).with_elements(
            value_ranges=x.value_ranges if to in _HOLD_SIZES or is_all_zeros_or_ones(x) else None
        )


class Cast(_Conversion):
    """Converts to the element type `to`."""

    is_elementwise = True
    to: ElementType

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        return self._converted(ctx, x, self.to)

    def compute(self, x: Array) -> Array:
        return cast_array(x, self.to, self.saturate, self.round_mode)

    def propagate_data(self, ctx: Context, x: TensorType) -> Array:
        return map_elements(lambda item: _cast_element(ctx, item, x.dtype, self), x)

    def can_fold(self, x: Tensor) -> bool:
        return _is_settled(x, self.to, self.saturate)

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        return bounds[0]


class CastLike(_Conversion):
    """Converts to the element type of a second tensor."""

    input_dtypes = (Prefer(1), None)

    def infer(self, ctx: Context, x: TensorType, target: TensorType) -> ValueType:
        from_cast = Cast(to=target.dtype, saturate=self.saturate, round_mode=self.round_mode)
        return infer_output_types(from_cast, [x], ctx)[0]

    def compute(self, x: Array, target: Array) -> Array:
        return cast_array(x, element_type_of(target.dtype), self.saturate, self.round_mode)

    def can_fold(self, x: Tensor, target: Tensor) -> bool:
        return _is_settled(x, target.dtype, self.saturate)

    def decompose(self, x: Value, target: Value) -> Value | None:
        return None if target.dtype is ElementType.DYNAMIC else Cast(to=target.dtype, **self.field_values())(x)


class BitCast(Op):
    """Reads the same bits as another element type of equal width."""

    data_inputs = slice(1)
    to: ElementType

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        ctx.require(x.dtype is ElementType.DYNAMIC or x.dtype.bits == self.to.bits, "the widths must be equal")
        return x.like(dtype=self.to)

    def compute(self, x: Array) -> Array:
        return x.view(self.to.numpy)
