"""Reductions and scans along axes."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from opgraph.dims import Dim, at_least
from opgraph.dims.expr import ONE, ZERO, as_dim, product, total
from opgraph.dims.facts import Facts
from opgraph.graph import Context, Link, Op
from opgraph.graph.axes import identity_links_except
from opgraph.ops.common.arrays import cast_like, finite_range, full_range, has_nan, widen_floats
from opgraph.ops.common.checks import expect_nonempty, read_axes, read_scalar, unknown_dims
from opgraph.ops.common.value_ranges import InputBounds
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import BOOLS, NUMBERS
from opgraph.types.value_types import ValueRange

_Axes = tuple[int, ...] | None  # None is all of them


def _reduced(dims: Sequence[Dim], axes: Sequence[int], keep: bool) -> list[Dim]:
    return [ONE if axis in axes else dim for axis, dim in enumerate(dims) if keep or axis not in axes]


def _kept_links(x: TensorType, axes: Sequence[int], keep: bool) -> list[Link]:
    links = identity_links_except(x, *axes)
    return links if keep else [link._replace(output_axis=at) for at, link in enumerate(links)]


def _as_floats(x: Array) -> Array:
    """Integers as float64, for sums that may overflow although the result fits."""
    return x.astype(np.float64) if x.dtype.kind in "iu" else x


class Reduction(Op):
    """Reduces the given axes, or all of them."""

    input_dtypes = (None, ElementType.INT64)
    list_inputs = slice(1, None)
    element_types = NUMBERS
    data_inputs = slice(1)
    keepdims: bool = True
    noop_with_empty_axes: bool = False

    def infer(self, ctx: Context, x: TensorType, axes: TensorType | None = None) -> TensorType:
        if axes is not None and axes.values is None and axes.size != 0:
            rank = x.rank if self.keepdims else x.rank - len(ctx.integers(axes))
            return x.like(unknown_dims(ctx, rank, "the axes are not known"))
        given = (axes and read_axes(ctx, axes, x.rank, may_repeat=True)) or []
        if x.dtype is ElementType.BOOL:
            expect_nonempty(ctx, x.dims, "a reduced tensor of booleans")
        if not given and not self.noop_with_empty_axes:
            return x.like([1] * x.rank if self.keepdims else [])
        return x.like(_reduced(x.dims, given, self.keepdims))

    def _axes(self, axes: Array | None) -> _Axes:
        given = () if axes is None else tuple(axes.ravel().tolist())
        return given if given or self.noop_with_empty_axes else None

    def _reduce(self, x: Array, axes: _Axes) -> Array:
        raise NotImplementedError

    def compute(self, x: Array, axes: Array | None = None) -> Array:
        chosen = self._axes(axes)
        distinct = chosen and tuple({axis + x.ndim if axis < 0 else axis for axis in chosen})
        return cast_like(self._reduce(widen_floats(x), distinct), x)

    def can_fold(self, x: Tensor, axes: Tensor | None = None) -> bool:
        """Runtimes differ on empty tensors and NaN, and take integers through floats or wider integers."""
        if x.dtype.is_integer:
            with np.errstate(all="ignore"):
                exact = self.compute(x.read().astype(np.float64), axes and axes.read())
            limit = min(finite_range(x.dtype.numpy)[1], 2**53)
            return x.size > 0 and bool(np.all((np.abs(exact) <= limit) & (exact == np.rint(exact))))
        return x.size > 0 and not has_nan(x)

    def _propagate_dims(self, ctx: Context, dims: list[Dim]) -> Dim | None:
        return None

    def propagate_data(self, ctx: Context, *inputs: TensorType) -> Array | None:
        x, axes = (*inputs, None)[:2]
        if x is None or x.rank != 1 or not x.elements or None in x.elements or x.dtype is not ElementType.INT64:
            return None
        if (axes is not None and axes.values is None) or self._axes(axes and axes.to_array()) == ():
            return None
        return self._propagate_dims(ctx, list(map(as_dim, x.elements)))

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        x, axes = inputs[0], inputs[1] if len(inputs) > 1 else None
        given = () if axes is None or axes.size == 0 else axes.values
        if given is None or not (given or self.noop_with_empty_axes):
            return []
        return _kept_links(x, given, self.keepdims)


class ReduceSum(Reduction):
    """Sums."""

    def _reduce(self, x: Array, axes: _Axes) -> Array:
        return x.sum(axes, keepdims=self.keepdims)

    def _propagate_dims(self, ctx: Context, dims: list[Dim]) -> Dim:
        return total(dims)

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        axes = inputs[1].values if len(inputs) > 1 and inputs[1] is not None else None
        if bounds[0] is None or not axes or not inputs[0].rank:
            return None
        count = product(inputs[0].dims[axis] for axis in {axis % inputs[0].rank for axis in axes})
        return ValueRange(bounds[0].low * count, bounds[0].high * count)


class ReduceProd(Reduction):
    """Products."""

    def _reduce(self, x: Array, axes: _Axes) -> Array:
        return x.prod(axes, keepdims=self.keepdims)

    def _propagate_dims(self, ctx: Context, dims: list[Dim]) -> Dim:
        return product(dims)


class ReduceMax(Reduction):
    """Maxima."""

    element_types = NUMBERS | BOOLS

    def _reduce(self, x: Array, axes: _Axes) -> Array:
        return x.max(axes, keepdims=self.keepdims, initial=full_range(x.dtype)[0])

    def _propagate_dims(self, ctx: Context, dims: list[Dim]) -> Dim:
        return ctx.maximum(*dims)


class ReduceMin(Reduction):
    """Minima."""

    element_types = NUMBERS | BOOLS

    def _reduce(self, x: Array, axes: _Axes) -> Array:
        return x.min(axes, keepdims=self.keepdims, initial=full_range(x.dtype)[1])

    def _propagate_dims(self, ctx: Context, dims: list[Dim]) -> Dim:
        return ctx.minimum(*dims)


class ReduceMean(Reduction):
    """Means. That of no elements is 0, as in ONNX Runtime."""

    def _reduce(self, x: Array, axes: _Axes) -> Array:
        sums = _as_floats(x).sum(axes, keepdims=self.keepdims)
        return sums / (x.size // sums.size) if x.size else sums


class ReduceSumSquare(Reduction):
    """Sums of squares."""

    def _reduce(self, x: Array, axes: _Axes) -> Array:
        return np.square(x).sum(axes, keepdims=self.keepdims)


class ReduceL1(Reduction):
    """Sums of absolute values."""

    def _reduce(self, x: Array, axes: _Axes) -> Array:
        return np.abs(x).sum(axes, keepdims=self.keepdims)


class ReduceL2(Reduction):
    """Euclidean norms."""

    def _reduce(self, x: Array, axes: _Axes) -> Array:
        return np.sqrt(np.square(_as_floats(x)).sum(axes, keepdims=self.keepdims))


class ReduceLogSum(Reduction):
    """Logarithms of sums."""

    def _reduce(self, x: Array, axes: _Axes) -> Array:
        return np.log(x.sum(axes, keepdims=self.keepdims))


class ReduceLogSumExp(Reduction):
    """Logarithms of sums of exponentials."""

    def _reduce(self, x: Array, axes: _Axes) -> Array:
        peak = x.max(axes, keepdims=True, initial=full_range(x.dtype)[0])
        peak = np.where(np.isfinite(peak), peak, 0)
        sums = np.exp(x - peak).sum(axes, keepdims=self.keepdims)
        return np.log(sums) + peak.reshape(np.shape(sums))

    def can_fold(self, x: Tensor, axes: Tensor | None = None) -> bool:
        return x.dtype.is_float and super().can_fold(x, axes)


class _ArgExtreme(Op):
    element_types = NUMBERS
    output_dtypes = (ElementType.INT64,)
    data_inputs = slice(1)
    _method: ClassVar[str]
    axis: int = 0
    keepdims: bool = True
    select_last_index: bool = False

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        axis = ctx.axis(self.axis, x.rank)
        dims = _reduced(x.dims, [axis], self.keepdims)
        ctx.require(at_least(x.dims[axis], 1) | at_least(0, product(dims)), "the reduced axis must not be empty")
        return x.like(dims, ElementType.INT64)

    def can_fold(self, x: Tensor) -> bool:
        return not has_nan(x)

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange:
        return ValueRange(ZERO, inputs[0].dims[self.axis] - 1)

    def compute(self, x: Array) -> Array:
        if not x.size:
            return x.sum(self.axis, keepdims=self.keepdims).astype(np.int64)
        source = widen_floats(np.flip(x, self.axis) if self.select_last_index else x)
        found = getattr(source, self._method)(self.axis, keepdims=self.keepdims).astype(np.int64)
        return x.shape[self.axis] - 1 - found if self.select_last_index else found

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return _kept_links(inputs[0], [self.axis], self.keepdims)


class ArgMax(_ArgExtreme):
    """Positions of maxima."""

    _method = "argmax"


class ArgMin(_ArgExtreme):
    """Positions of minima."""

    _method = "argmin"


class _Cumulative(Op):
    input_dtypes = (None, ElementType.INT64)
    element_types = NUMBERS
    data_inputs = slice(1)
    _function: ClassVar[np.ufunc]
    exclusive: bool = False
    reverse: bool = False

    def infer(self, ctx: Context, x: TensorType, axis: TensorType) -> TensorType:
        if (at := read_scalar(ctx, axis, "the axis")) is not None:
            ctx.require(
                at_least(at, -x.rank) & at_least(x.rank - 1, at), f"axis {at} is out of range for rank {x.rank}"
            )
        return x.like()

    def compute(self, x: Array, axis: Array) -> Array:
        order = slice(None, None, -1 if self.reverse else 1)
        result = self._function.accumulate(np.moveaxis(widen_floats(x), axis.item(), 0)[order], 0)
        if self.exclusive:
            result = np.concatenate([np.full_like(result[:1], self._function.identity), result[:-1]])
        return cast_like(np.moveaxis(result[order], 0, axis.item()), x)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links_except(inputs[0], *inputs[1].values) if inputs[1].values else []


class CumSum(_Cumulative):
    """Running sums."""

    _function = np.add

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        x, axis = bounds[0], inputs[1].values
        if x is None or not axis:
            return None
        count = inputs[0].dims[axis[0]]
        return ValueRange(facts.minimum(x.low, 0) * count, facts.maximum(x.high, 0) * count)


class CumProd(_Cumulative):
    """Running products."""

    _function = np.multiply
