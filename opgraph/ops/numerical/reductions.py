"""The ops that reduce or accumulate along axes: the Reduce family, ArgMax and ArgMin, CumSum and CumProd.

Each of the three families has a base class with the shape rule and most of the kernel. Some ops add optional hooks:

- `can_fold` is False for constant inputs on which runtimes differ, so that folding cannot change what a model gives.
- `propagate_data` reduces a vector of symbolic sizes, so that `ReduceProd(Shape(x))` is known to be `N*H*W`.
- `element_bounds` limits the integers that the op gives, with which `valid_sizes` proves that indices are in range.
- `axis_links` says which axes are reduced and what is neutral there, and where the others end up in the output.

In a shape rule, `x.like(dims)` is the type of `x` with other dims. For a small tensor, `x.elements` has a number, a
formula or None for each element, and `x.values` is the same if all of them are numbers, and otherwise None.
"""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from opgraph.dims import Dim, at_least
from opgraph.dims.expr import ONE, ZERO, as_dim, product, total
from opgraph.dims.facts import Facts
from opgraph.graph import Context, Op
from opgraph.graph.axes import AxisLinks, identity_links_except, reduction, scan
from opgraph.ops.common.arrays import cast_like, finite_range, full_range, has_nan, widen_floats
from opgraph.ops.common.checks import expect_nonempty, read_axes, read_scalar, unknown_dims
from opgraph.ops.common.value_ranges import InputBounds
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import BOOLS, NUMBERS
from opgraph.types.value_types import ValueRange

_NumpyAxes = tuple[int, ...] | None  # As in numpy, None stands for all axes, and an empty tuple for none.
_FLOAT64_EXACT_LIMIT = 2**53  # float64 holds every integer up to this one.


def _reduced_dims(dims: Sequence[Dim], axes: Sequence[int], keepdims: bool) -> list[Dim]:
    """Return the shape that is left after reducing some axes, which are counted from the front."""
    if keepdims:
        return [ONE if axis in axes else dim for axis, dim in enumerate(dims)]
    return [dim for axis, dim in enumerate(dims) if axis not in axes]


def _reduction_links(x: TensorType, axes: Sequence[int], keepdims: bool, neutral: float | None) -> AxisLinks:
    """Return a reduction for each of these axes of the input, and link every other to its place in the output."""
    links = identity_links_except(x, *axes)
    reduced_axes = sorted(set(range(x.rank)) - {link.axis for link in links})
    if not keepdims:
        links = [link._replace(output_axis=output_axis) for output_axis, link in enumerate(links)]
    return [*links, *(reduction([(0, axis)], neutral) for axis in reduced_axes)]


def _integers_as_floats(x: Array) -> Array:
    """Convert integers to float64, for an intermediate sum that may overflow although the final result fits."""
    return x.astype(np.float64) if x.dtype.kind in "iu" else x


class Reduction(Op):
    """The base class of the Reduce ops. A subclass defines `_reduce`.

    The optional input `axes` lists the axes to reduce. If it is left out or empty, all axes are reduced.

    Attributes:
        keepdims: Whether each reduced axis stays in the output, with size 1.
        noop_with_empty_axes: Whether missing or empty `axes` reduce no axis, rather than all.
    """

    input_dtypes = (None, ElementType.INT64)  # `x` may have any of the `element_types`, and `axes` holds integers.
    list_inputs = slice(1, None)  # `axes` may be written as `1` in place of `[1]`.
    element_types = NUMBERS
    data_inputs = slice(1)  # `x` is plain data, with no index in it that could be out of range.
    axis_inputs = (1,)
    size_inputs = (1,)
    _neutral: ClassVar[float | None] = None
    """The number that may join the elements without changing the result, if there is one."""
    _is_neutral_for_integers: ClassVar[bool] = True
    keepdims: bool = True
    noop_with_empty_axes: bool = False

    def infer(self, ctx: Context, x: TensorType, axes: TensorType | None = None) -> TensorType:
        if axes is not None and axes.values is None and axes.size != 0:
            # The axes are known only at run time, but their number still gives the output's rank.
            rank = x.rank if self.keepdims else x.rank - len(ctx.integers(axes))
            return x.like(unknown_dims(ctx, rank, "the axes are not known"))
        listed_axes = None if axes is None else read_axes(ctx, axes, x.rank, may_repeat=True)
        if x.dtype is ElementType.BOOL:  # ONNX Runtime may fail on an empty one, although the spec allows it.
            expect_nonempty(ctx, x.dims, "a reduced tensor of booleans")
        if not listed_axes and not self.noop_with_empty_axes:
            return x.like([1] * x.rank if self.keepdims else [])
        return x.like(_reduced_dims(x.dims, listed_axes or [], self.keepdims))

    def compute(self, x: Array, axes: Array | None = None) -> Array:
        numpy_axes = self._numpy_axes(axes)
        if numpy_axes:  # ONNX Runtime allows an axis to be named twice, and numpy does not.
            numpy_axes = tuple({axis + x.ndim if axis < 0 else axis for axis in numpy_axes})
        return cast_like(self._reduce(widen_floats(x), numpy_axes), x)

    def _numpy_axes(self, axes: Array | None) -> _NumpyAxes:
        """Return the input `axes` in the form that numpy's reductions take."""
        listed_axes = () if axes is None else tuple(axes.ravel().tolist())
        return listed_axes if listed_axes or self.noop_with_empty_axes else None

    def _reduce(self, x: Array, axes: _NumpyAxes) -> Array:
        """Reduce an array, heeding `keepdims`. `compute` widens narrow floats first, and converts the result back."""
        raise NotImplementedError

    def can_fold(self, x: Tensor, axes: Tensor | None = None) -> bool:
        """Refuse empty tensors and NaN, on which runtimes differ, and integer results that overflow or are not whole.

        Runtimes reduce integers through floats or wider integers, so they agree only where nothing wraps or is rounded.
        """
        if not x.dtype.is_integer:
            return x.size > 0 and not has_nan(x)
        with np.errstate(all="ignore"):
            in_float64 = self.compute(x.read().astype(np.float64), None if axes is None else axes.read())
        limit = min(finite_range(x.dtype.numpy)[1], _FLOAT64_EXACT_LIMIT)
        return x.size > 0 and bool(np.all((np.abs(in_float64) <= limit) & (in_float64 == np.rint(in_float64))))

    def propagate_data(self, ctx: Context, *inputs: TensorType) -> Array | None:
        x = inputs[0]
        axes = inputs[1] if len(inputs) > 1 else None
        # Only a vector of int64 whose elements are all known is followed, such as the output of Shape.
        if x is None or x.rank != 1 or x.dtype is not ElementType.INT64 or not x.elements or None in x.elements:
            return None
        if axes is not None and axes.values is None:
            return None
        numpy_axes = self._numpy_axes(None if axes is None else axes.to_array())
        if numpy_axes == ():  # No axis is reduced.
            return None
        return self._propagate_dims(ctx, [as_dim(element) for element in x.elements])

    def _propagate_dims(self, ctx: Context, dims: list[Dim]) -> Dim | None:
        """Return a formula for the reduction of a vector of symbolic integers, or None if there is none."""
        return None

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        x = inputs[0]
        axes = inputs[1] if len(inputs) > 1 else None
        reduced_axes: Sequence[int] | None = () if axes is None or axes.size == 0 else axes.values
        if reduced_axes is None:  # Any axis may be reduced.
            return []
        if not reduced_axes and not self.noop_with_empty_axes:
            reduced_axes = range(x.rank)
        neutral = self._neutral if x.dtype.is_float or self._is_neutral_for_integers else None
        return _reduction_links(x, reduced_axes, self.keepdims, neutral)


class ReduceSum(Reduction):
    """Sums the elements along the given axes, or by default along all.

    Example:
        >>> x = og.parameter("x", "float32", ["N", 3, "W"])
        >>> print(ops.ReduceSum()(x, [1]).shape, ops.ReduceSum(keepdims=False)(x, [1]).shape)
        [N, 1, W] [N, W]
    """

    _neutral = 0

    def _reduce(self, x: Array, axes: _NumpyAxes) -> Array:
        return x.sum(axes, keepdims=self.keepdims)

    def _propagate_dims(self, ctx: Context, dims: list[Dim]) -> Dim:
        return total(dims)

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        x, x_bounds = inputs[0], bounds[0]
        axes = inputs[1].values if len(inputs) > 1 and inputs[1] is not None else None
        if x_bounds is None or not axes or x.rank == 0:
            return None
        distinct_axes = {axis % x.rank for axis in axes}
        term_count = product(x.dims[axis] for axis in distinct_axes)
        return ValueRange(x_bounds.low * term_count, x_bounds.high * term_count)


class ReduceProd(Reduction):
    """Multiplies the elements along the given axes, or by default along all."""

    _neutral = 1

    def _reduce(self, x: Array, axes: _NumpyAxes) -> Array:
        return x.prod(axes, keepdims=self.keepdims)

    def _propagate_dims(self, ctx: Context, dims: list[Dim]) -> Dim:
        return product(dims)


class ReduceMax(Reduction):
    """Takes the greatest element along the given axes, or by default along all."""

    element_types = NUMBERS | BOOLS
    _neutral = -math.inf

    def _reduce(self, x: Array, axes: _NumpyAxes) -> Array:
        lowest, _ = full_range(x.dtype)  # This is the result for an empty axis.
        return x.max(axes, keepdims=self.keepdims, initial=lowest)

    def _propagate_dims(self, ctx: Context, dims: list[Dim]) -> Dim:
        return ctx.maximum(*dims)


class ReduceMin(Reduction):
    """Takes the least element along the given axes, or by default along all."""

    element_types = NUMBERS | BOOLS
    _neutral = math.inf

    def _reduce(self, x: Array, axes: _NumpyAxes) -> Array:
        _, highest = full_range(x.dtype)  # This is the result for an empty axis.
        return x.min(axes, keepdims=self.keepdims, initial=highest)

    def _propagate_dims(self, ctx: Context, dims: list[Dim]) -> Dim:
        return ctx.minimum(*dims)


class ReduceMean(Reduction):
    """Averages the elements along the given axes, or by default along all. The mean of no elements is 0, as in ONNX
    Runtime.
    """

    def _reduce(self, x: Array, axes: _NumpyAxes) -> Array:
        sums = _integers_as_floats(x).sum(axes, keepdims=self.keepdims)
        if not x.size:
            return sums
        term_count = x.size // sums.size
        return sums / term_count


class ReduceSumSquare(Reduction):
    """Sums the squares of the elements along the given axes, or by default along all."""

    _neutral = 0

    def _reduce(self, x: Array, axes: _NumpyAxes) -> Array:
        return np.square(x).sum(axes, keepdims=self.keepdims)


class ReduceL1(Reduction):
    """Sums the absolute values of the elements along the given axes, or by default along all."""

    _neutral = 0

    def _reduce(self, x: Array, axes: _NumpyAxes) -> Array:
        return np.abs(x).sum(axes, keepdims=self.keepdims)


class ReduceL2(Reduction):
    """Computes the Euclidean norm `sqrt(sum(x*x))` along the given axes, or by default along all."""

    _neutral = 0

    def _reduce(self, x: Array, axes: _NumpyAxes) -> Array:
        return np.sqrt(np.square(_integers_as_floats(x)).sum(axes, keepdims=self.keepdims))


class ReduceLogSum(Reduction):
    """Computes `log(sum(x))` along the given axes, or by default along all."""

    _neutral = 0

    def _reduce(self, x: Array, axes: _NumpyAxes) -> Array:
        return np.log(x.sum(axes, keepdims=self.keepdims))


class ReduceLogSumExp(Reduction):
    """Computes `log(sum(e**x))` along the given axes, or by default along all."""

    _neutral = -math.inf
    _is_neutral_for_integers = False  # Subtracting the maximum from the least integer overflows.

    def _reduce(self, x: Array, axes: _NumpyAxes) -> Array:
        # Subtracting the maximum keeps the exponentials from overflowing. An infinite maximum is not subtracted, since
        # `inf - inf` is NaN.
        lowest, _ = full_range(x.dtype)
        maxima = x.max(axes, keepdims=True, initial=lowest)
        shifts = np.where(np.isfinite(maxima), maxima, 0)
        sums = np.exp(x - shifts).sum(axes, keepdims=self.keepdims)
        return np.log(sums) + shifts.reshape(np.shape(sums))

    def can_fold(self, x: Tensor, axes: Tensor | None = None) -> bool:
        return x.dtype.is_float and super().can_fold(x, axes)


class _ArgExtremum(Op):
    """The base class of ArgMax and ArgMin.

    Attributes:
        axis: The axis to search.
        keepdims: Whether that axis stays in the output, with size 1.
        select_last_index: Whether the last of several equal elements wins, rather than the first.
    """

    element_types = NUMBERS
    output_dtypes = (ElementType.INT64,)
    data_inputs = slice(1)
    axis_attributes = ("axis",)
    _array_method: ClassVar[str]
    """The name of the method of numpy's arrays that does the search."""
    _worst: ClassVar[float]
    """The number that beats no other."""
    axis: int = 0
    keepdims: bool = True
    select_last_index: bool = False

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        axis = ctx.axis(self.axis, x.rank)
        dims = _reduced_dims(x.dims, [axis], self.keepdims)
        # An empty axis has no index to give, which matters unless the output is empty too.
        is_output_empty = at_least(0, product(dims))
        ctx.require(at_least(x.dims[axis], 1) | is_output_empty, "the reduced axis must not be empty")
        return x.like(dims, ElementType.INT64)

    def compute(self, x: Array) -> Array:
        if not x.size:  # numpy refuses to search an empty axis. A sum has the right shape.
            return x.sum(self.axis, keepdims=self.keepdims).astype(np.int64)
        searched = widen_floats(np.flip(x, self.axis) if self.select_last_index else x)
        indices = getattr(searched, self._array_method)(self.axis, keepdims=self.keepdims).astype(np.int64)
        return x.shape[self.axis] - 1 - indices if self.select_last_index else indices

    def can_fold(self, x: Tensor) -> bool:
        return not has_nan(x)

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange:
        return ValueRange(ZERO, inputs[0].dims[self.axis] - 1)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        # A further position may tie with the best one, and so is neutral only if the first of them wins.
        neutral = None if self.select_last_index else self._worst
        return _reduction_links(inputs[0], [self.axis], self.keepdims, neutral)


class ArgMax(_ArgExtremum):
    """Gives the index of the greatest element along `axis`. A tie goes to the first, unless `select_last_index`."""

    _array_method = "argmax"
    _worst = -math.inf


class ArgMin(_ArgExtremum):
    """Gives the index of the least element along `axis`. A tie goes to the first, unless `select_last_index`."""

    _array_method = "argmin"
    _worst = math.inf


class _Cumulative(Op):
    """The base class of CumSum and CumProd. The axis is their second input, a scalar."""

    input_dtypes = (None, ElementType.INT64)
    element_types = NUMBERS
    data_inputs = slice(1)
    axis_inputs = (1,)
    _function: ClassVar[np.ufunc]
    """The function that combines the result so far with the next element."""
    exclusive: bool = False
    reverse: bool = False

    def infer(self, ctx: Context, x: TensorType, axis: TensorType) -> TensorType:
        axis_number = read_scalar(ctx, axis, "the axis")
        if axis_number is not None:
            is_in_range = at_least(axis_number, -x.rank) & at_least(x.rank - 1, axis_number)
            ctx.require(is_in_range, f"axis {axis_number} is out of range for rank {x.rank}")
        return x.like()

    def compute(self, x: Array, axis: Array) -> Array:
        direction = -1 if self.reverse else 1
        axis_first = np.moveaxis(widen_floats(x), axis.item(), 0)[::direction]
        result = self._function.accumulate(axis_first, 0)
        if self.exclusive:
            initial = np.full_like(result[:1], self._function.identity)
            result = np.concatenate([initial, result[:-1]])
        return cast_like(np.moveaxis(result[::direction], 0, axis.item()), x)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        x, axis = inputs
        if not axis.values:
            return []
        scanned = [(0, axis.values[0] % x.rank)]
        return [*identity_links_except(x, *axis.values), scan(scanned, scanned, self._function.identity, self.reverse)]


class CumSum(_Cumulative):
    """Computes running sums along an axis, so that `[1, 2, 3]` gives `[1, 3, 6]`.

    Attributes:
        exclusive: Whether each sum leaves out the element at its own position, which gives `[0, 1, 3]`.
        reverse: Whether the sums run from the end of the axis, which gives `[6, 5, 3]`.
    """

    _function = np.add

    def element_bounds(
        self, facts: Facts, inputs: Sequence[TensorType], bounds: InputBounds, output: int
    ) -> ValueRange | None:
        x, axis = inputs
        x_bounds = bounds[0]
        if x_bounds is None or not axis.values:
            return None
        # A sum has anything from no terms up to one for each position on the axis.
        max_terms = x.dims[axis.values[0]]
        return ValueRange(facts.minimum(x_bounds.low, 0) * max_terms, facts.maximum(x_bounds.high, 0) * max_terms)


class CumProd(_Cumulative):
    """Computes running products along an axis. `exclusive` and `reverse` work as for CumSum."""

    _function = np.multiply
