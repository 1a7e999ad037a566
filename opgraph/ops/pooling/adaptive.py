"""Poolings whose output size is given, and whose windows follow from the size of the input.

A global pooling reduces each channel to one element. An adaptive pooling divides each spatial axis into a given number
of bins. All of them take and give `[batch, channels, *spatial]`.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Never, Self, TypeVar

import numpy as np

from opgraph.dims import Dim, at_least, equal
from opgraph.dims.conditions import all_of
from opgraph.dims.expr import ZERO, product
from opgraph.dims.facts import Facts
from opgraph.errors import CallError, InvalidAttributeError, MissingAttributeError, OpgraphError, ShapeError
from opgraph.graph import Context, Link, Op, Value, constant
from opgraph.graph.axes import AxisLinks, identity_links, reduction
from opgraph.graph.node import as_value
from opgraph.ops.building.constants import spatial_axes
from opgraph.ops.building.helpers import size_of
from opgraph.ops.common.arrays import cast_like, is_above_lowest, widen_floats
from opgraph.ops.common.attributes import check_choice, check_positive
from opgraph.ops.common.checks import expect_nonempty, require_min_rank
from opgraph.ops.common.value_ranges import InputBounds
from opgraph.ops.elementwise.arithmetic import Pow
from opgraph.ops.elementwise.unary import Abs
from opgraph.ops.numerical.reductions import ReduceMax, ReduceMean, ReduceSum
from opgraph.ops.pooling import kernels
from opgraph.ops.pooling.axes import Axes, Bins
from opgraph.ops.pooling.output_size import is_vector, known_dims_of, parse_output_size, size_vector
from opgraph.ops.pooling.sliding import check_indices_output
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import BOOLS, NUMBERS
from opgraph.types.value_types import ValueRange

_Size = TypeVar("_Size", Dim, int)

KEEP_SIZE = -1
"""The entry of the attribute `output_size` that leaves an axis as long as it is."""


def _pooled_type(ctx: Context, x: TensorType, dims: Sequence[Dim], output_sizes: Sequence[Dim | int]) -> TensorType:
    """Return the type of `x`, whose dims are `dims`, with new spatial sizes. The old ones are required not to be 0."""
    ctx.require(all_of(at_least(size, 1) for size in dims[2:]), "the spatial axes must not be empty")
    return x.like([*dims[:2], *output_sizes])


class _GlobalPool(Op):
    """The base of the poolings that reduce each channel to one element. A subclass defines `_reduce`."""

    element_types = NUMBERS | BOOLS
    data_inputs = slice(1)  # An integer input is plain data, with no index in it that could be out of range.
    _neutral: ClassVar[float | None] = None
    """The number that may join the elements of a channel without changing the result, if there is one."""

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        dims = require_min_rank(x, 2)
        expect_nonempty(ctx, dims[1:2], "the channels", unless=equal(dims[0], 0))
        if x.rank == 2:
            # A doubt does not reject the node, but keeps `valid_sizes` from promising that it runs.
            ctx.doubt("ONNX Runtime wants a spatial axis")
        return _pooled_type(ctx, x, dims, [1] * (x.rank - 2))

    def compute(self, x: Array) -> Array:
        pooled = self._reduce(kernels.flatten_planes(widen_floats(x)))
        output_shape = x.shape[:2] + (1,) * (x.ndim - 2)
        return cast_like(pooled, x).reshape(output_shape)

    def _reduce(self, planes: Array) -> Array:
        """Reduce each row of a matrix, which holds one channel of one sample, to a number."""
        raise NotImplementedError

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        spatial_factors = [reduction([(0, axis)], self._neutral) for axis in range(2, inputs[0].rank)]
        return [*identity_links(0, [0, 1]), *spatial_factors]


class GlobalAveragePool(_GlobalPool):
    """Takes the mean of each channel. The spatial axes stay, with size 1."""

    def _reduce(self, planes: Array) -> Array:
        return kernels.sum_rows(planes) / planes.shape[1]

    def decompose(self, x: Value) -> Value:
        return ReduceMean()(x, spatial_axes(x))


class GlobalMaxPool(_GlobalPool):
    """Takes the greatest element of each channel. The spatial axes stay, with size 1."""

    _neutral = -math.inf

    def _reduce(self, planes: Array) -> Array:
        return kernels.max_rows(planes)

    def decompose(self, x: Value) -> Value:
        return ReduceMax()(x, spatial_axes(x))

    def can_fold(self, x: Tensor) -> bool:
        """Refuse to fold NaN and -inf, on which ONNX Runtime differs from the kernel."""
        return is_above_lowest(x)


class GlobalLpPool(_GlobalPool):
    """Takes the `p`-norm of each channel. The spatial axes stay, with size 1."""

    _neutral = 0
    p: int = 2

    def validate(self) -> None:
        check_positive(self, "p")

    def _reduce(self, planes: Array) -> Array:
        return np.linalg.norm(planes, self.p, axis=1)

    def decompose(self, x: Value) -> Value:
        powers = Pow()(Abs()(x), constant(self.p, x.dtype))
        sums = ReduceSum()(powers, spatial_axes(x))
        return Pow()(sums, constant(1 / self.p, x.dtype))


class AdaptivePool(Op):
    """The base of the poolings that divide each spatial axis into a given number of bins.

    With `n` inputs and `m` bins, bin `i` covers the inputs from `floor(i*n/m)` up to, but not including,
    `ceil((i + 1)*n/m)`. So bins may overlap and differ in length: 5 inputs in 3 bins give `0:2`, `1:4` and `3:5`.

    A node has the numbers of bins either as the attribute `output_size`, or as a second input of that name, which is an
    integer vector. A 0 in that vector gives an empty axis, as in OpenVINO and PyTorch. Code may pass any of the forms
    in `opgraph.ops.pooling.output_size` in either place. If the constructor is given more than a list of numbers, the
    op holds it only until it is applied, and the node gets it as an input.

    Attributes:
        output_size: The number of bins along each spatial axis, or -1 or None to keep the size of the input. It is
            empty if the size is an input.
    """

    output_size: tuple[int, ...] = ()

    element_types = NUMBERS | BOOLS
    input_dtypes = (None, ElementType.INT64)
    data_inputs = slice(1)
    size_inputs = (1,)

    def __init__(self, *misplaced: Never, **attributes: Any) -> None:
        if misplaced:
            advice = f"write ops.{self.name}(output_size=[7, 7])(x)"
            raise CallError(f"{self.name} takes its attributes by keyword and its inputs in a second call; {advice}")
        super().__init__(**(attributes | {"output_size": ()}))
        size = parse_output_size(attributes.get("output_size", ()))
        if isinstance(size, tuple):
            size = tuple(KEEP_SIZE if entry is None else entry for entry in size)
        self.__dict__["output_size"] = KEEP_SIZE if size is None else size  # Plain assignment would raise.

    def expand_shorthands(self, inputs: Iterable[object]) -> tuple[Self, Iterable[object]]:
        """Make an `output_size` that is no list of numbers the second input, and turn that input into a vector."""
        op, operands = self, list(inputs)
        if len(operands) == 2 and operands[1] is None:
            del operands[1]
        if len(operands) == 1 and not self._has_plain_size():
            op, operands = self.evolve(output_size=()), [*operands, self.output_size]
        if len(operands) == 2 and operands[0] is not None:
            try:
                x = as_value(operands[0])
                operands = [x, _size_input(x, operands[1])]
            except OpgraphError as error:
                raise error.add_location(self.name) from None
        return op, operands

    def _has_plain_size(self) -> bool:
        return isinstance(self.output_size, tuple) and all(type(size) is int for size in self.output_size)

    def validate(self) -> None:
        if not self._has_plain_size():
            raise InvalidAttributeError("output_size is given both to the constructor and as an input")
        if any(size < 1 and size != KEEP_SIZE for size in self.output_size):
            raise InvalidAttributeError(f"output_size must be positive or -1, found {list(self.output_size)}")

    def output_sizes(self, sizes: Iterable[_Size]) -> list[_Size | int]:
        """Return the attribute `output_size`, with each -1 replaced by the input's size on that axis, from `sizes`."""
        return [size if wanted == KEEP_SIZE else wanted for size, wanted in zip(sizes, self.output_size, strict=True)]

    def infer(self, ctx: Context, x: TensorType, output_size: TensorType | None = None) -> Any:
        if output_size is not None:
            if self.output_size:
                raise InvalidAttributeError("output_size is given both to the constructor and as an input")
            bin_counts = _read_bin_counts(ctx, x, output_size)
            return _pooled_type(ctx, x, _input_dims(ctx, x, len(bin_counts)), bin_counts)
        if not self.output_size:
            calls = f"ops.{self.name}(output_size=[7, 7])(x) or ops.{self.name}()(x, sizes)"
            raise MissingAttributeError(f"the output size is missing; write {calls}")
        dims = _input_dims(ctx, x, len(self.output_size))
        return _pooled_type(ctx, x, dims, self.output_sizes(dims[2:]))

    def _fixed_bin_counts(self, sizes: Sequence[int]) -> list[int]:
        """Return the numbers of bins that the attribute gives. An op that no node holds may have it in any form."""
        size: object = self.output_size
        op = self.evolve(output_size=[size] * len(sizes)) if isinstance(size, int) else self
        if not op._has_plain_size() or len(op.output_size) != len(sizes):
            expected = f"a number for each of the {len(sizes)} spatial axes, found output_size={size}"
            raise CallError(f"{self.name}.compute needs {expected}; pass the sizes, as in op.compute(x, sizes)")
        op.validate()
        return op.output_sizes(sizes)

    def _bins(self, x: Array, output_size: Array | None) -> Axes:
        """Return the bins of each spatial axis."""
        bin_counts = self._fixed_bin_counts(x.shape[2:]) if output_size is None else output_size.tolist()
        return tuple(Bins(size, bin_count) for size, bin_count in zip(x.shape[2:], bin_counts, strict=True))

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        """Say that samples and channels are pooled one by one. The spatial axes count as read whole."""
        return identity_links(0, [0, 1])


def _size_input(x: Value, output_size: object) -> Value:
    """Return the second input of an adaptive pooling of `x`, for a size in any form."""
    size = parse_output_size(output_size)
    if is_vector(size):
        return as_value(size)
    dims = known_dims_of(x)
    if not isinstance(size, tuple):
        if dims is None:
            raise ShapeError("the input's rank is unknown, so output_size must list a size for each spatial axis")
        size = (size,) * (len(dims) - 2)
    entries = [None if type(entry) is int and entry == KEEP_SIZE else entry for entry in size]
    if dims is not None and len(dims) != len(entries) + 2:  # Check this first, as `size_of` needs the axes to exist.
        raise ShapeError(f"output_size must have a size for each spatial axis of {x.type}, found {len(entries)}")
    return size_vector(entries, default=lambda index: size_of(x, index + 2))


def _input_dims(ctx: Context, x: TensorType, spatial_rank: int) -> tuple[Dim, ...]:
    return ctx.dims(x, spatial_rank + 2, f"the input of a {spatial_rank}-D pooling")


def _read_bin_counts(ctx: Context, x: TensorType, output_size: TensorType) -> list[Dim]:
    """Return the sizes that the input `output_size` holds. If its length is not static, the rank of `x` tells it."""
    (length,) = ctx.dims(output_size, 1, "output_size")
    ctx.require(at_least(length, 1), "output_size must have a size for each spatial axis, but is empty")
    if length.value is not None:
        return ctx.sizes(output_size, "output_size")
    spatial_rank = len(require_min_rank(x, 3)) - 2
    ctx.same(length, spatial_rank, "the length of output_size and the number of spatial axes")
    return [ctx.unknown("output_size is not known") for _ in range(spatial_rank)]


def _has_no_bins(output_size: Array | None) -> bool:
    return output_size is not None and not output_size.all()


def _empty_result(x: Array, bins: Axes) -> Array:
    """Return the result of a pooling that has no bins along some axis."""
    return np.empty([*x.shape[:2], *(axis.outputs for axis in bins)], x.dtype)


class AdaptiveAvgPool(AdaptivePool):
    """Divides the spatial axes into `output_size` bins, and takes the mean of each. The size may be symbolic or a
    tensor, and None or -1 in a list keeps an axis.

    Example:
        >>> ops.AdaptiveAvgPool(output_size=[3]).compute(np.float32([[[1, 2, 3, 4, 5]]])).tolist()
        [[[1.5, 3.0, 4.5]]]
        >>> x = og.parameter("x", "float32", ["N", 3, "H", "W"])
        >>> print(ops.AdaptiveAvgPool(output_size=[x.shape[2] // 2, None])(x).shape)
        [N, 3, H//2, W]
    """

    def compute(self, x: Array, output_size: Array | None = None) -> Array:
        bins = self._bins(x, output_size)
        return _empty_result(x, bins) if _has_no_bins(output_size) else kernels.average_pool(x, bins)


class AdaptiveMaxPool(AdaptivePool):
    """Divides the spatial axes into `output_size` bins, and takes the greatest element of each. With `with_indices`, a
    second output has the position of each within its channel.

    Attributes:
        output_size: The number of bins along each spatial axis, in any form that `AdaptiveAvgPool` takes.
        with_indices: Whether there is a second output.
        index_element_type: The element type of the indices: int32 or int64.
    """

    with_indices: bool = False
    index_element_type: ElementType = ElementType.INT64

    outputs = (1, 2)

    def validate(self) -> None:
        super().validate()
        check_choice(self, "index_element_type", "int32", "int64")

    def default_output_count(self) -> int:
        return 2 if self.with_indices else 1

    def infer(self, ctx: Context, x: TensorType, output_size: TensorType | None = None) -> list[TensorType]:
        check_indices_output(ctx, self.with_indices)
        values = super().infer(ctx, x, output_size)
        return [values, values.like(dtype=self.index_element_type)] if self.with_indices else [values]

    def compute(self, x: Array, output_size: Array | None = None) -> Array | tuple[Array, Array]:
        bins = self._bins(x, output_size)
        if _has_no_bins(output_size):
            values = _empty_result(x, bins)
            return (values, np.empty(values.shape, self.index_element_type.numpy)) if self.with_indices else values
        if self.with_indices:
            return kernels.max_pool_with_indices(x, bins, self.index_element_type, index_axis=2)
        return kernels.max_pool(x, bins)

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        """Return the range of the indices, so that an op that uses them can be proved to stay in bounds."""
        if output != 1 or inputs[0].known_dims is None:
            return None
        return ValueRange(ZERO, product(inputs[0].dims[2:]) - 1)
