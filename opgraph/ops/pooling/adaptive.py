"""Pooling to a given output size."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from opgraph.dims import Dim, at_least, equal
from opgraph.dims.conditions import all_of
from opgraph.errors import InvalidAttributeError
from opgraph.graph import Context, Link, Op, Value, constant
from opgraph.graph.axes import identity_links
from opgraph.graph.window import Taps
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.common.arrays import cast_like, is_above_lowest, widen_floats
from opgraph.ops.common.attributes import check_positive
from opgraph.ops.common.checks import expect_nonempty, require_min_rank
from opgraph.ops.elementwise.arithmetic import Pow
from opgraph.ops.elementwise.unary import Abs
from opgraph.ops.numerical.reductions import ReduceMax, ReduceMean, ReduceSum
from opgraph.ops.pooling import kernels
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import BOOLS, NUMBERS

_Size = TypeVar("_Size", Dim, int)


def _pooled(ctx: Context, x: TensorType, dims: Sequence[Dim], sizes: Sequence[Dim | int]) -> TensorType:
    ctx.require(all_of(at_least(size, 1) for size in dims[2:]), "the spatial axes must not be empty")
    return x.like([*dims[:2], *sizes])


def spatial_axes(x: Value) -> Value:
    return int64_constant(range(2, len(x.shape)))


class _Global(Op):
    data_inputs = slice(1)
    element_types = NUMBERS | BOOLS

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        dims = require_min_rank(x, 2)
        expect_nonempty(ctx, dims[1:2], "the channels", unless=equal(dims[0], 0))
        if x.rank == 2:
            ctx.doubt("ONNX Runtime wants a spatial axis")
        return _pooled(ctx, x, dims, [1] * (x.rank - 2))

    def _reduce(self, planes: Array) -> Array:
        raise NotImplementedError

    def compute(self, x: Array) -> Array:
        return cast_like(self._reduce(kernels.rows(widen_floats(x))), x).reshape(*x.shape[:2], *[1] * (x.ndim - 2))

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links(0, [0, 1])


class GlobalAveragePool(_Global):
    """The mean of each channel."""

    def _reduce(self, planes: Array) -> Array:
        return kernels.row_sums(planes) / planes.shape[1]

    def decompose(self, x: Value) -> Value:
        return ReduceMean()(x, spatial_axes(x))


class GlobalMaxPool(_Global):
    """The greatest element of each channel."""

    def _reduce(self, planes: Array) -> Array:
        return planes.max(1)

    def can_fold(self, x: Tensor) -> bool:
        return is_above_lowest(x)

    def decompose(self, x: Value) -> Value:
        return ReduceMax()(x, spatial_axes(x))


class GlobalLpPool(_Global):
    """The `p`-norm of each channel."""

    p: int = 2

    def validate(self) -> None:
        check_positive(self, "p")

    def _reduce(self, planes: Array) -> Array:
        return np.linalg.norm(planes, self.p, 1)

    def decompose(self, x: Value) -> Value:
        sums = ReduceSum()(Pow()(Abs()(x), constant(self.p, x.dtype)), spatial_axes(x))
        return Pow()(sums, constant(1 / self.p, x.dtype))


class AdaptivePool(Op):
    """Output `i` of `m` covers the inputs from `floor(i*n/m)` up to `ceil((i + 1)*n/m)`. A size of -1 keeps `n`."""

    element_types = NUMBERS | BOOLS
    data_inputs = slice(1)
    output_size: tuple[int, ...]

    def validate(self) -> None:
        if not self.output_size or any(size < 1 and size != -1 for size in self.output_size):
            raise InvalidAttributeError(f"output_size must be positive or -1, found {list(self.output_size)}")

    def output_sizes(self, sizes: Iterable[_Size]) -> list[_Size | int]:
        return [size if wanted == -1 else wanted for size, wanted in zip(sizes, self.output_size, strict=True)]

    def infer(self, ctx: Context, x: TensorType) -> Any:
        dims = ctx.dims(x, len(self.output_size) + 2, f"the input of a {len(self.output_size)}-D pooling")
        return _pooled(ctx, x, dims, self.output_sizes(dims[2:]))

    def _taps(self, x: Array) -> list[Taps]:
        edges = [(np.arange(m + 1) * n, m) for n, m in zip(x.shape[2:], self.output_sizes(x.shape[2:]))]
        return [Taps(edge[:-1] // m, -(-edge[1:] // m) - edge[:-1] // m) for edge, m in edges]

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links(0, [0, 1])


class AdaptiveAvgPool(AdaptivePool):
    """The mean of each of `output_size` bins."""

    def compute(self, x: Array) -> Array:
        return kernels.means(x, self._taps(x))


class AdaptiveMaxPool(AdaptivePool):
    """The greatest element of each of `output_size` bins and, `with_indices`, its position in the channel."""

    outputs = (1, 2)
    with_indices: bool = False
    index_element_type: ElementType = ElementType.INT64

    def default_output_count(self) -> int:
        return 2 if self.with_indices else 1

    def infer(self, ctx: Context, x: TensorType) -> list[TensorType]:
        values = super().infer(ctx, x)
        return [values, values.like(dtype=self.index_element_type)][: self.default_output_count()]

    def compute(self, x: Array) -> Array | tuple[Array, Array]:
        if not self.with_indices:
            return kernels.maxima(x, self._taps(x))
        return kernels.maxima_with_indices(x, self._taps(x), self.index_element_type, 2)
