"""The ops that change a tensor's element type: Cast, CastLike and BitCast.

The ops come first. Three groups of helpers follow:

- `cast_array` is the kernel, for every pair of element types.
- `_is_well_defined` tells whether the spec and ONNX Runtime agree on a cast of given numbers. Only then is it folded.
- `_cast_element` converts one symbolic element of a small tensor, so that inference can follow a size that a model
  takes through floats and back, as in `Cast(Floor(Cast(H, float32) / 2), int64)`.
"""

from collections.abc import Sequence

import numpy as np

from opgraph.dims import Condition, Dim, equal
from opgraph.dims.conditions import indicator
from opgraph.dims.facts import Facts
from opgraph.dims.ratio import Ratio
from opgraph.graph import Context, Op, Value
from opgraph.graph.axes import AxisLinks, identity_links_except
from opgraph.graph.inference.rules import infer_output_types
from opgraph.graph.traits import Prefer
from opgraph.ops.common.arrays import finite_range, widen_floats
from opgraph.ops.common.attributes import check_choice
from opgraph.ops.common.value_ranges import InputBounds
from opgraph.ops.elementwise.arithmetic import truncated_quotient
from opgraph.ops.elementwise.base import fold_scalars, map_elements
from opgraph.types import Array, ElementType, Tensor, TensorType, ValueType
from opgraph.types.element_type import element_type_from_numpy
from opgraph.types.rounding import prepare_rounding
from opgraph.types.value_types import ValueRange, is_all_zeros_or_ones

# The element types in which a symbolic size is tracked: as a `Dim` in integers, and as a `Ratio` of dims in floats.
_DIM_TYPES = (ElementType.INT64, ElementType.INT32)
_RATIO_TYPES = (ElementType.FLOAT32, ElementType.FLOAT64)

# A float8_e8m0fnu is a bare exponent: the byte `code` stands for `2**(code - 127)`, except that 255 is NaN.
_E8M0_BIAS = 127
_E8M0_MAX_CODE = 254
_E8M0_NAN_CODE = 255


class _Conversion(Op):
    """The base class of Cast and CastLike, with the attributes that they share."""

    data_inputs = slice(None)  # No input is an index, so no integer can make the op fail.
    saturate: bool = True
    round_mode: str = "up"

    def validate(self) -> None:
        check_choice(self, "round_mode", "up", "down", "nearest")

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        return bounds[0]  # The caller discards bounds that do not fit the output's type.


class Cast(_Conversion):
    """Converts each element to the element type `to`.

    Attributes:
        to: The element type of the output.
        saturate: Whether a number that is out of range for an 8-bit float becomes the nearest finite one.
        round_mode: How a number is rounded to float8_e8m0fnu, which holds only powers of two: `"up"`, `"down"` or
            `"nearest"`. Other types ignore it.

    Example:
        >>> ops.Cast(to="int64")(og.parameter("x", "float32", ["N"])).type
        int64[N]
    """

    is_elementwise = True
    to: ElementType

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        if x.dtype is self.to:
            return x
        if x.dtype is ElementType.STRING:
            ctx.doubt("a string may be no number")
        # The range of the elements is tracked in the types that hold indices. Every type holds 0 and 1.
        keeps_range = self.to in _DIM_TYPES or is_all_zeros_or_ones(x)
        return x.like(dtype=self.to).with_elements(value_ranges=x.value_ranges if keeps_range else None)

    def compute(self, x: Array) -> Array:
        return cast_array(x, self.to, self.saturate, self.round_mode)

    def can_fold(self, x: Tensor) -> bool:
        return _is_well_defined(x, self.to, self.saturate)

    def propagate_data(self, ctx: Context, x: TensorType) -> Array:
        return map_elements(lambda element: _cast_element(ctx, element, x.dtype, self), x)


class CastLike(_Conversion):
    """Converts each element of `x` to the element type of `target`, whose elements are not read.

    The attributes `saturate` and `round_mode` are those of Cast.
    """

    input_dtypes = (Prefer(1), None)  # A Python number for `x` takes the element type of `target`, if that can hold it.

    def infer(self, ctx: Context, x: TensorType, target: TensorType) -> ValueType:
        # Inferring a whole Cast gives the output's elements too, however large or unknown `target` is.
        cast = Cast(to=target.dtype, saturate=self.saturate, round_mode=self.round_mode)
        return infer_output_types(cast, [x], ctx)[0]

    def compute(self, x: Array, target: Array) -> Array:
        return cast_array(x, element_type_from_numpy(target.dtype), self.saturate, self.round_mode)

    def decompose(self, x: Value, target: Value) -> Value | None:
        if target.dtype is ElementType.DYNAMIC:
            return None
        return Cast(to=target.dtype, **self.field_values())(x)

    def can_fold(self, x: Tensor, target: Tensor) -> bool:
        return _is_well_defined(x, target.dtype, self.saturate)


class BitCast(Op):
    """Reinterprets the bits of each element as the element type `to`, which must have the same width."""

    data_inputs = slice(1)
    to: ElementType

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        ctx.require(x.dtype is ElementType.DYNAMIC or x.dtype.bits == self.to.bits, "the widths must be equal")
        return x.like(dtype=self.to)

    def compute(self, x: Array) -> Array:
        return x.view(self.to.numpy)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        return identity_links_except(inputs[0])


# The kernel.


def cast_array(x: Array, to: ElementType, saturate: bool = True, round_mode: str = "up") -> Array:
    """Convert an array to another element type as Cast does. Strings are held in arrays of Python objects."""
    if x.dtype == to.numpy:
        return x
    if to is ElementType.STRING:
        numbers = x.astype(np.uint8) if x.dtype == bool else widen_floats(x)  # True is written as "1".
        return numbers.astype(str).astype(object)
    if x.dtype == object:
        parses_as_integers = to.is_integer and not any("." in text for text in x.flat)
        x = x.astype(np.int64 if parses_as_integers else np.float64)
    # Narrow floats and the 2-bit and 4-bit integers do not all convert to each other, so they go through float32.
    is_bool_or_native_integer = x.dtype.kind in "biu"
    if x.dtype.itemsize < 4 and not is_bool_or_native_integer:
        x = x.astype(np.float32)
    if to is ElementType.FLOAT8_E8M0FNU:
        return _to_power_of_two(x, saturate, round_mode)
    if to.is_integer and to.bits < 8 and x.dtype.kind != "f":
        return x.astype(np.int64).astype(to.numpy)
    if to.is_float and to.bits == 8 and saturate:
        low, high = finite_range(to.numpy)
        x = np.clip(x, float(low), float(high))
    return prepare_rounding(x, to).astype(to.numpy)


def _to_power_of_two(x: Array, saturate: bool, round_mode: str) -> Array:
    """Convert an array to float8_e8m0fnu, which has no sign, no zero and no infinity."""
    # `abs(x)` is `fraction * 2**exponent` with `0.5 <= fraction < 1`, so rounding down gives `2**(exponent - 1)`.
    fraction, exponent = np.frexp(np.abs(x.astype(np.float64)))
    rounds_up = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[round_mode]
    code = np.where(rounds_up, exponent, exponent - 1) + _E8M0_BIAS
    # Zero and infinity get codes that are just out of range, and are then treated as any other such number.
    code = np.where(x == 0, -1, code)
    code = np.where(np.isinf(x), _E8M0_MAX_CODE + 1, code)
    if saturate:
        code = np.clip(code, 0, _E8M0_MAX_CODE)
    else:
        code = np.where((code < 0) | (code > _E8M0_MAX_CODE), _E8M0_NAN_CODE, code)
    code = np.where(np.isnan(x), _E8M0_NAN_CODE, code)
    return code.astype(np.uint8).view(ElementType.FLOAT8_E8M0FNU.numpy)


# Which casts may be folded.


def _is_well_defined(x: Tensor, to: ElementType, saturate: bool) -> bool:
    """Return whether the spec says what casting this tensor gives, and ONNX Runtime agrees.

    The spec leaves open how most numbers are written as strings, and what becomes of a float that does not fit an
    integer type.
    """
    if x.dtype is to:
        return True
    if ElementType.STRING in (x.dtype, to):
        return x.dtype.is_integer
    if to.is_float and to.bits < 32:
        return is_narrowing_well_defined(x.read(), to, saturate)
    if not (x.dtype.is_float and to.is_integer):
        return True
    low, high = finite_range(to.numpy)
    numbers = x.read().astype(np.float64)
    # ONNX Runtime rounds a fraction on its way to an integer of under 8 bits, but truncates it for all others.
    if to.bits < 8 and np.any(numbers != np.rint(numbers)):
        return False
    # `high + 1` is a power of two, and so is exact as a float even where `high` is not.
    return bool(np.all((np.trunc(numbers) >= low) & (numbers < float(int(high) + 1))))


def is_narrowing_well_defined(x: Array, to: ElementType, saturate: bool) -> bool:
    """Return whether all versions of the spec, and ONNX Runtime, agree on a cast of `x` to a float of under 32 bits."""
    with np.errstate(all="ignore"):
        if x.dtype.itemsize >= 4 and x.dtype != np.float32:
            # The runtime goes through float32, and so rounds twice.
            rounded_once = widen_floats(cast_array(x, to, saturate))
            rounded_twice = widen_floats(cast_array(x.astype(np.float32), to, saturate))
            if not np.array_equal(rounded_once, rounded_twice, equal_nan=True):
                return False
        if to.bits > 8:
            return True
        numbers = x.astype(np.float64)
    low, high = map(float, finite_range(to.numpy))
    if to is ElementType.FLOAT8_E8M0FNU:
        # This type has no sign and no zero, and the spec leaves open what becomes of those.
        is_in_range = (numbers >= low) & (numbers <= high)
        return not np.signbit(numbers).any() and (saturate or bool(is_in_range.all()))
    if to.bits < 8:  # These types have no NaN.
        return not np.isnan(numbers).any()
    if saturate:
        # In the "fnuz" types, which have no negative zero, the spec turns an infinity into NaN before opset 24 only.
        return not (to.endswith("fnuz") and np.isinf(numbers).any())
    # Without saturation, the runtime departs from the spec's table for finite numbers that are out of range.
    return not np.any(np.isfinite(numbers) & (np.abs(numbers) > high))


# Symbolic elements.


def _cast_element(ctx: Context, element: object, source: ElementType, op: Cast) -> object:
    """Return what a Cast makes of one element of the type `source`, or None if that is not known.

    The element is a Python number, None, or a formula: a `Dim` for an integer, a `Ratio` for a float, or a `Condition`
    for a bool. Inference checks afterwards that a resulting formula fits the new type.
    """
    to = op.to
    if isinstance(element, Condition):
        element = indicator(element)  # This is a dim that is 1 where the condition holds, and 0 elsewhere.
    if isinstance(element, Ratio):
        if to in _RATIO_TYPES:
            if element.rounded and to.bits <= source.bits:  # Rounding it again could take it to an integer.
                return None
            return element._replace(is_nearest=False)
        if not to.is_integer:
            return None
        element = truncated_quotient(ctx, element.numerator, element.denominator)
    if element is None:
        return None
    if not isinstance(element, Dim):
        return fold_scalars(op, [Tensor(element, source)])
    if to is ElementType.BOOL:
        return ~equal(element, 0)
    if to in _DIM_TYPES:
        return element
    return Ratio(element) if to in _RATIO_TYPES else None
