"""Poolings whose output size is fixed, and whose windows follow from the size of the input.

A global pooling reduces each channel to one element. An adaptive pooling divides each spatial axis into a given number
of bins. All of them take and give `[batch, channels, *spatial]`.
"""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from opgraph.dims import Dim, at_least, equal
from opgraph.dims.conditions import all_of
from opgraph.errors import InvalidAttributeError
from opgraph.graph import Context, Link, Op, Value, constant
from opgraph.graph.axes import identity_links
from opgraph.graph.window import Taps
from opgraph.ops.building.constants import spatial_axes
from opgraph.ops.common.arrays import cast_like, is_above_lowest, widen_floats
from opgraph.ops.common.attributes import check_choice, check_positive
from opgraph.ops.common.checks import expect_nonempty, require_min_rank
from opgraph.ops.elementwise.arithmetic import Pow
from opgraph.ops.elementwise.unary import Abs
from opgraph.ops.numerical.reductions import ReduceMax, ReduceMean, ReduceSum
from opgraph.ops.pooling import kernels
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import BOOLS, NUMBERS

_Size = TypeVar("_Size", Dim, int)

_KEEP_SIZE = -1  # In `output_size`, this leaves an axis as long as it is.


def _pooled_type(ctx: Context, x: TensorType, dims: Sequence[Dim], output_sizes: Sequence[Dim | int]) -> TensorType:
    """Return the type of `x`, whose dims are `dims`, with new spatial sizes. The old ones are required not to be 0."""
    ctx.require(all_of(at_least(size, 1) for size in dims[2:]), "the spatial axes must not be empty")
    return x.like([*dims[:2], *output_sizes])


class _GlobalPool(Op):
    """The base of the poolings that reduce each channel to one element. A subclass defines `_reduce`."""

    element_types = NUMBERS | BOOLS
    data_inputs = slice(1)  # An integer input is plain data, with no index in it that could be out of range.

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

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        """Say that samples and channels are pooled one by one. The spatial axes are read whole."""
        return identity_links(0, [0, 1])


class GlobalAveragePool(_GlobalPool):
    """Takes the mean of each channel. The spatial axes stay, with size 1."""

    def _reduce(self, planes: Array) -> Array:
        return kernels.sum_rows(planes) / planes.shape[1]

    def decompose(self, x: Value) -> Value:
        return ReduceMean()(x, spatial_axes(x))


class GlobalMaxPool(_GlobalPool):
    """Takes the greatest element of each channel. The spatial axes stay, with size 1."""

    def _reduce(self, planes: Array) -> Array:
        return planes.max(1)

    def decompose(self, x: Value) -> Value:
        return ReduceMax()(x, spatial_axes(x))

    def can_fold(self, x: Tensor) -> bool:
        """Refuse to fold NaN and -inf, on which ONNX Runtime differs from the kernel."""
        return is_above_lowest(x)


class GlobalLpPool(_GlobalPool):
    """Takes the `p`-norm of each channel. The spatial axes stay, with size 1."""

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

    Attributes:
        output_size: The number of bins along each spatial axis, or -1 to keep the size of the input.
    """

    output_size: tuple[int, ...]

    element_types = NUMBERS | BOOLS
    data_inputs = slice(1)

    def validate(self) -> None:
        if not self.output_size or any(size < 1 and size != _KEEP_SIZE for size in self.output_size):
            raise InvalidAttributeError(f"output_size must be positive or -1, found {list(self.output_size)}")

    def output_sizes(self, sizes: Iterable[_Size]) -> list[_Size | int]:
        """Return `output_size`, with each -1 replaced by the input's size on that axis, from `sizes`."""
        return [size if wanted == _KEEP_SIZE else wanted for size, wanted in zip(sizes, self.output_size, strict=True)]

    def infer(self, ctx: Context, x: TensorType) -> Any:
        spatial_rank = len(self.output_size)
        dims = ctx.dims(x, spatial_rank + 2, f"the input of a {spatial_rank}-D pooling")
        return _pooled_type(ctx, x, dims, self.output_sizes(dims[2:]))

    def _bins(self, x: Array) -> list[Taps]:
        """Return the start and the length of every bin, for each spatial axis."""
        bins = []
        for size, bin_count in zip(x.shape[2:], self.output_sizes(x.shape[2:])):
            scaled_edges = np.arange(bin_count + 1) * size  # These are `bin_count` times the true, fractional edges.
            starts = scaled_edges[:-1] // bin_count
            ends = -(-scaled_edges[1:] // bin_count)  # This rounds up.
            bins.append(Taps(starts, ends - starts))
        return bins

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        """Say that samples and channels are pooled one by one. The spatial axes count as read whole."""
        return identity_links(0, [0, 1])


class AdaptiveAvgPool(AdaptivePool):
    """Divides the spatial axes into `output_size` bins, and takes the mean of each. A size of -1 keeps an axis.

    Example:
        >>> ops.AdaptiveAvgPool(output_size=[3]).compute(np.float32([[[1, 2, 3, 4, 5]]])).tolist()
        [[[1.5, 3.0, 4.5]]]
    """

    def compute(self, x: Array) -> Array:
        return kernels.average_pool(x, self._bins(x))


class AdaptiveMaxPool(AdaptivePool):
    """Divides the spatial axes into `output_size` bins, and takes the greatest element of each. With `with_indices`, a
    second output has the position of each within its channel.

    Attributes:
        output_size: The number of bins along each spatial axis, or -1 to keep the size of the input.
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

    def infer(self, ctx: Context, x: TensorType) -> list[TensorType]:
        values = super().infer(ctx, x)
        return [values, values.like(dtype=self.index_element_type)] if self.with_indices else [values]

    def compute(self, x: Array) -> Array | tuple[Array, Array]:
        if self.with_indices:
            return kernels.max_pool_with_indices(x, self._bins(x), self.index_element_type, index_axis=2)
        return kernels.max_pool(x, self._bins(x))
