"""The ops that make a tensor from a shape or a few numbers: ConstantOfShape, Range, EyeLike and OneHot.

The sizes of their outputs mostly come from the elements of their inputs. Inference tracks those for small tensors. Each
is a Python number, None if it is unknown, or a formula of the model's input sizes: a `Dim` in a tensor of integers, and
a `Ratio` of dims in one of floats. A size that cannot be worked out from them is a new symbol, from `ctx.data_size`.

ConstantOfShape and Range also record the *value range* of their output, which is its least and greatest element. A
Gather that uses the output as indices learns from that how large its table has to be.

Class attributes without an annotation are traits (see `graph.traits`), and a `slice` there selects inputs by position.
`data_inputs` are those that may hold any integers without making the node fail; any other integer input that a rule
does not check leaves a *doubt* that the node runs. In `input_dtypes` and `output_dtypes`, a number `i` means "the type
of input `i`", and the last entry repeats.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.dims import Dim, at_least
from opgraph.dims.expr import as_dim
from opgraph.dims.facts import Facts
from opgraph.dims.ratio import Ratio, exact_ratio
from opgraph.graph import Context, Link, Op, Value
from opgraph.ops.common.arrays import align_to_axis, cast_like
from opgraph.ops.common.attributes import check_choice
from opgraph.ops.common.checks import require_scalar, require_shape
from opgraph.ops.common.value_ranges import InputBounds, value_range_of, with_fill_value, with_value_range
from opgraph.ops.elementwise.base import as_ratio
from opgraph.ops.tensors.rearranging import Expand
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import BOOLS, INTEGERS, NUMBERS, element_type_from_numpy
from opgraph.types.value_types import ValueRange, tensor_type


class ConstantOfShape(Op):
    """Makes a tensor of the given shape that is filled with `value`, which by default is a float32 zero.

    Attributes:
        value: A tensor of one element. It also gives the output its element type.
    """

    input_dtypes = (ElementType.INT64,)
    list_inputs = slice(1)
    element_types = INTEGERS
    size_inputs = (0,)
    value: Tensor | None = None

    def infer(self, ctx: Context, shape: TensorType) -> TensorType:
        ctx.require(self.value is None or self.value.size == 1, "value must have one element")
        if shape.known_dims is not None and shape.rank != 1:
            ctx.doubt("the shape is no vector")
        dtype = ElementType.FLOAT32 if self.value is None else self.value.dtype
        dims = None if shape.static_shape is None else ctx.sizes(shape, "the shape")
        result = tensor_type(dtype, dims)
        # The elements of a dynamic result cannot be listed, but that they are all one number can be recorded.
        numbers = (0,) if self.value is None else self.value.type.values
        if numbers and result.static_shape is None:
            return with_fill_value(result, numbers[0])
        return result

    def compute(self, shape: Array) -> Array:
        return np.full(shape.ravel().tolist(), self._fill_scalar())

    def decompose(self, shape: Value) -> Value:
        return Expand()(self._fill_scalar(), shape)

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        return None if self.value is None else value_range_of(self.value.type)

    def _fill_scalar(self) -> Array | np.float32:
        return np.float32(0) if self.value is None else self.value.numpy().reshape(())


class Range(Op):
    """Makes the vector of the numbers from `start` up to, but not including, `limit`, in steps of `delta`.

    Attributes:
        stash_type: The type in which a range of float16 or bfloat16 is computed: float32 or float64. It has no effect
            on other types.

    Example:
        >>> x = og.parameter("x", "float32", ["N"])
        >>> print(ops.Range()(0, x.shape[0], 2).shape)
        [(N + 1)//2]
    """

    input_dtypes = (0,)
    element_types = NUMBERS
    data_inputs = slice(None)  # A step that may be 0 needs no doubt, because it leaves the size unknown.
    size_inputs = (0, 1, 2)
    stash_type: ElementType = ElementType.FLOAT32

    def _working_dtype(self, dtype: ElementType) -> ElementType:
        """Return the type in which a range of this type is computed."""
        if not dtype.is_float or dtype.bits >= 32:
            return dtype
        check_choice(self, "stash_type", "float32", "float64")
        return self.stash_type

    def infer(self, ctx: Context, start: TensorType, limit: TensorType, delta: TensorType) -> TensorType:
        dtype = ctx.same_dtype(start, limit, delta)
        working_dtype = self._working_dtype(dtype)
        for x in start, limit, delta:
            require_scalar(ctx, x, "each input")
        elements = [_only_element(x) for x in (start, limit, delta)]
        ctx.require(elements[2] != 0, "delta must not be 0")
        if dtype.is_float and all(type(element) is float and math.isfinite(element) for element in elements):
            return tensor_type(dtype, [_float_range_length(ctx, elements, working_dtype)])

        first, end, step = [_as_whole_number(element, dtype) for element in elements]
        if first is None or end is None or step is None:
            return tensor_type(dtype, [ctx.data_size("range")])
        if ctx.decide(at_least(step, 1)):
            length = ctx.maximum((end - first + step - 1) // step, 0)
            value_range = ValueRange(first, first + (length - 1) * step)
        elif ctx.decide(at_least(-1, step)):
            length = ctx.maximum((first - end - step - 1) // -step, 0)
            value_range = ValueRange(first + (length - 1) * step, first)
        else:
            return tensor_type(dtype, [ctx.data_size("range")])
        return with_value_range(tensor_type(dtype, [length]), value_range if dtype.is_integer else None)

    def compute(self, start: Array, limit: Array, delta: Array) -> Array:
        dtype = self._working_dtype(element_type_from_numpy(start.dtype))
        first, end, step = (x.astype(dtype.numpy).reshape(()) for x in (start, limit, delta))
        length = _range_length(first.item(), end.item(), step.item())
        return cast_like(first + np.arange(length, dtype=first.dtype) * step, start)

    def can_fold(self, start: Tensor, limit: Tensor, delta: Tensor) -> bool:
        """Refuse floats unless the start and the step are simple fractions that a float holds exactly.

        ONNX Runtime adds the step again and again, where the spec multiplies it. The two may round differently. It
        also rounds twice, through float32, on the way from a `stash_type` of float64 to a narrow float.
        """
        if start.dtype is not ElementType.FLOAT64 and self._working_dtype(start.dtype) is ElementType.FLOAT64:
            return False
        return not start.dtype.is_float or all(exact_ratio(float(x.read().item())) for x in (start, delta))

    def propagate_data(self, ctx: Context, *inputs: TensorType) -> Array | None:
        start, _, delta = inputs
        first, step = _only_element(start), _only_element(delta)
        if first is None or step is None or not start.dtype.is_integer:
            return None
        length = int(self.infer(ctx, *inputs).size)  # This hook is called only if the output's shape is static.
        return np.fromiter((first + index * step for index in range(length)), object, length)


def _only_element(x: TensorType) -> Any:
    """Return the number or the formula in a tensor of one element, or None if it is not known."""
    return x.elements[0] if x.elements else None


def _range_length(first: float, end: float, step: float) -> int:
    """Return the length of a Range of Python numbers. Integers are divided exactly, however large they are."""
    length = int(-((first - end) // step)) if isinstance(step, int) else math.ceil((end - first) / step)
    return max(length, 0)


def _float_range_length(ctx: Context, numbers: list[float], dtype: ElementType) -> Dim | int:
    """Return the length of a Range whose start, limit and step are these floats, or an unknown dim if that is unclear.

    The spec does not say in which precision the length is computed, so all the likely ways must agree.
    """
    first, end, step = np.array(numbers, dtype.numpy)
    with np.errstate(all="ignore"):
        in_own_type = (end - first) / step
        divided_in_float64 = float(end - first) / float(step)
        other_lengths = {max(np.ceil(quotient), 0) for quotient in (in_own_type, divided_in_float64)}
    length = _range_length(*numbers)  # This is all in float64.
    return length if other_lengths == {length} else ctx.unknown("it depends on how a runtime rounds")


def _as_whole_number(element: Dim | Ratio | float | None, dtype: ElementType) -> Dim | None:
    """Return an element of a tensor of this type as a dim, or None unless it is known to be exactly a whole number."""
    if element is None:
        return None
    if not dtype.is_float:
        return as_dim(element) if isinstance(element, Dim | int) else None
    ratio = None if isinstance(element, Dim) else as_ratio(element)
    if ratio is None or ratio.denominator != 1 or ratio.rounded:
        return None
    return ratio.numerator


class EyeLike(Op):
    """Makes a matrix of the input's shape that has ones on diagonal `k`, and zeros elsewhere.

    Attributes:
        dtype: The element type of the output. By default it is the input's.
        k: The diagonal. It is 0 for the main one, and positive for those above it.
    """

    element_types = NUMBERS | BOOLS
    data_inputs = slice(1)
    dtype: ElementType | None = None
    k: int = 0

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        return x.like(ctx.dims(x, 2), self.dtype)

    def compute(self, x: Array) -> Array:
        return np.eye(x.shape[0], x.shape[1], self.k, self.dtype.numpy if self.dtype else x.dtype)


class OneHot(Op):
    """Turns each index into a vector of length `depth` along a new axis, which holds `values[1]` at that index and
    `values[0]` elsewhere.

    A negative index counts from the end. The indices and the depth may be floats, and are then truncated.
    """

    element_types = NUMBERS
    output_dtypes = (2,)
    data_inputs = slice(None)  # An index that is out of range is no error. Its vector holds only `values[0]`.
    axis_attributes = ("axis",)
    size_inputs = (1,)
    axis: int = -1

    def infer(self, ctx: Context, indices: TensorType, depth: TensorType, values: TensorType) -> TensorType:
        axis = ctx.axis(self.axis, indices.rank + 1)
        require_scalar(ctx, depth, "the depth")
        require_shape(ctx, values, [2], "the values")
        if depth.values and math.isfinite(depth.values[0]):
            size = as_dim(int(depth.values[0]))
        elif depth.dtype.is_integer and depth.elements:
            size = ctx.sizes(depth, "the depth")[0]
        else:
            size = ctx.data_size("depth")
        ctx.require(at_least(size, 1), "the depth must be positive")
        return values.like([*indices.dims[:axis], size, *indices.dims[axis:]])

    def compute(self, indices: Array, depth: Array, values: Array) -> Array:
        size = int(depth.item())
        hot_positions = np.expand_dims(indices.astype(np.int64), self.axis)
        hot_positions = np.where(hot_positions < 0, hot_positions + size, hot_positions)
        positions = align_to_axis(np.arange(size), self.axis, hot_positions.ndim)
        return np.where(hot_positions == positions, values[1:], values[:1])

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        """Link each axis of the indices to its place in the output. Those from the new axis on move up by one."""
        new_axis = self.axis % outputs[0].rank
        return [Link(0, axis, axis if axis < new_axis else axis + 1) for axis in range(inputs[0].rank)]
