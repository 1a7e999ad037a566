"""The ops that read or write elements at given indices: the gathers and the scatters.

An index that is out of range makes a node fail, so the shape rules call `require_valid_indices`. If the indices' range
is known, that gives a condition on the sizes. If not, it *doubts* the node, which marks it as one that may fail.

Each op's `axis_links` tells batching and tiling how its axes correspond. A `Link(input, axis, output_axis)` says that
an axis of an input runs along an axis of the output, position by position. An axis that has no link, such as the one
that is indexed, is taken to be read whole.

Class attributes without an annotation are traits (see `graph.traits`), and a `slice` there selects inputs by position.
`moved_inputs` are those whose elements are only copied, and `data_inputs` those that may hold any integers. In
`input_dtypes`, None allows any type and a number `i` means "the type of input `i`".
"""

from collections.abc import Sequence

import numpy as np

from opgraph.dims import Dim, at_least, equal
from opgraph.errors import ShapeError
from opgraph.graph import Context, Link, Op
from opgraph.graph.axes import identity_links
from opgraph.graph.inference.session import Strength
from opgraph.ops.common.arrays import align_to_axis, cast_like, widen_floats
from opgraph.ops.common.attributes import check_choice
from opgraph.ops.common.checks import require_min_rank, require_shape
from opgraph.ops.common.value_ranges import require_valid_indices
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.shape import UnknownRankError
from opgraph.types.value_types import Elements

_REDUCTIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
_INT64_MAX = 2**63 - 1


class Gather(Op):
    """Takes the slices of `x` at the given indices along `axis`, as numpy's `take` does.

    In the output, the axes of `indices` take the place of that axis. A negative index counts from the end.

    Example:
        >>> table = og.parameter("table", "float32", [1000, 64])
        >>> print(ops.Gather()(table, og.parameter("ids", "int64", ["N", "S"])).shape)
        [N, S, 64]
    """

    input_dtypes = (None, ElementType.INT64)
    moved_inputs = slice(1)
    axis_attributes = ("axis",)
    axis: int = 0

    def infer(self, ctx: Context, x: TensorType, indices: TensorType) -> TensorType:
        axis = ctx.axis(self.axis, x.rank)
        require_valid_indices(ctx, indices, x.dims[axis])
        return x.like([*x.dims[:axis], *indices.dims, *x.dims[axis + 1 :]])

    def compute(self, x: Array, indices: Array) -> Array:
        return np.take(x, indices, self.axis)

    def pick_elements(self, x: TensorType, indices: TensorType) -> Elements | None:
        if x.elements is None or indices.values is None or x.rank != 1 or not indices.dtype.is_integer:
            return None
        return tuple(map(x.elements.__getitem__, indices.values))

    def may_take_rows_of_strings(self, x: TensorType) -> bool:
        """Return whether an index may pick several strings at once. ONNX Runtime then copies only the first of them."""
        if x.dtype is not ElementType.STRING or self.axis == -1:
            return False
        return x.known_dims is None or any(size != 1 for size in x.dims[self.axis + 1 :])

    def can_fold(self, x: Tensor, indices: Tensor) -> bool:
        return not self.may_take_rows_of_strings(x.type)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        x, indices = inputs
        indexed_axis = self.axis % x.rank
        leading = identity_links(0, range(indexed_axis))
        from_indices = [Link(1, axis, indexed_axis + axis) for axis in range(indices.rank)]
        trailing = [Link(0, axis, axis + indices.rank - 1) for axis in range(indexed_axis + 1, x.rank)]
        return [*leading, *from_indices, *trailing]


class GatherElements(Op):
    """Takes one element of `x` for each index, as numpy's `take_along_axis` does, but without broadcasting.

    The output has the shape of `indices`. For matrices and `axis=0`, it is `y[i, j] = x[indices[i, j], j]`. On the
    other axes `indices` may be shorter than `x`.
    """

    input_dtypes = (None, ElementType.INT64)
    moved_inputs = slice(1)
    axis_attributes = ("axis",)
    axis: int = 0

    def infer(self, ctx: Context, x: TensorType, indices: TensorType) -> TensorType:
        _require_element_indices(ctx, x, indices, self.axis)
        return x.like(indices.dims)

    def compute(self, x: Array, indices: Array) -> Array:
        return x[_element_index(indices, self.axis)]

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        x, indices = inputs
        shared_axes = _shared_axes(x, indices, self.axis)
        return [*identity_links(0, shared_axes), *identity_links(1, [*shared_axes, self.axis % x.rank])]


class GatherND(Op):
    """Takes the slices of `x` that the index tuples in the last axis of `indices` address.

    A tuple of length `k` indexes the first `k` axes of `x`. So `x` of shape `[A, B, C]` and `indices` of shape `[N, 2]`
    give `[N, C]`.

    Attributes:
        batch_dims: The number of leading axes that `x` and `indices` share. The tuples index the axes after those.
    """

    input_dtypes = (None, ElementType.INT64)
    moved_inputs = slice(1)
    batch_dims: int = 0

    def infer(self, ctx: Context, x: TensorType, indices: TensorType) -> TensorType:
        return x.like(_addressed_dims(ctx, x, indices, self.batch_dims))

    def compute(self, x: Array, indices: Array) -> Array:
        batch_index = [
            align_to_axis(np.arange(size), axis, indices.ndim - 1)
            for axis, size in enumerate(x.shape[: self.batch_dims])
        ]
        if indices.shape[-1] == 0:
            # An empty tuple addresses everything. numpy needs an index, so it gets a new axis of size 1 to index at 0.
            x, indices = np.expand_dims(x, self.batch_dims), _zero_tuples(indices)
        return x[(*batch_index, *np.moveaxis(indices, -1, 0))]

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        x, indices = inputs
        tuple_length = indices.dims[-1].value
        if tuple_length is None:
            return []
        batch = identity_links(0, range(self.batch_dims))
        from_indices = identity_links(1, range(indices.rank - 1))
        first_trailing_axis = self.batch_dims + tuple_length
        shift = indices.rank - 1 - first_trailing_axis
        trailing = [Link(0, axis, axis + shift) for axis in range(first_trailing_axis, x.rank)]
        return [*batch, *from_indices, *trailing]


class _Scatter(Op):
    """The base class of ScatterElements and ScatterND, which differ only in how their indices address `x`."""

    input_dtypes = (0, ElementType.INT64, 0)
    data_inputs = slice(0, 3, 2)  # These are `x` and `updates`.
    reduction: str = "none"

    def validate(self) -> None:
        check_choice(self, "reduction", "none", "mean", *_REDUCTIONS)

    def _numpy_index(self, indices: Array) -> tuple[Array, ...]:
        """Return the index for which `x[index]` has the shape of the updates, and holds the elements they replace."""
        raise NotImplementedError

    def compute(self, x: Array, indices: Array, updates: Array) -> Array:
        index = self._numpy_index(indices)
        if self.reduction == "mean":
            sums, counts = x.astype(np.float64), np.ones(x.shape)
            np.add.at(sums, index, updates)
            np.add.at(counts, index, 1)
            means = sums // counts if x.dtype.kind in "iu" else sums / counts
            return means.astype(x.dtype)
        result = x.copy()
        if self.reduction == "none":
            result[index] = updates
        else:
            combined = widen_floats(result)  # A float16 sum of ones would stop growing at 2,048.
            _REDUCTIONS[self.reduction].at(combined, index, widen_floats(updates))
            result = cast_like(combined, result)
        return result

    def can_fold(self, x: Tensor, indices: Tensor, updates: Tensor) -> bool:
        """Refuse to overwrite one element twice, since it is up to the runtime which of the updates wins."""
        if self.reduction != "none":
            return True
        index = np.broadcast_arrays(*self._numpy_index(indices.read()))
        # Each update gets a row with its coordinates. The `%` makes negative indices positive.
        targets = np.stack([positions.ravel() % max(size, 1) for positions, size in zip(index, x.shape)], 1)
        return len(np.unique(targets, axis=0)) == len(targets)

    def _scatter_symbolic(self, x: TensorType, indices: TensorType, updates: TensorType) -> Array | None:
        """Run the kernel on the symbolic elements of small tensors, if it only overwrites them at constant indices."""
        if self.reduction != "none" or indices.values is None:
            return None
        # `can_fold` looks for repeated indices. It reads only the shape of `x`, and ignores the updates.
        dummy = Tensor.sharing(np.zeros(x.static_shape or ()))
        if not self.can_fold(dummy, Tensor.of_type(indices), dummy):
            return None
        return self.compute(x.to_objects(), indices.to_array(), updates.to_objects())


class ScatterElements(_Scatter):
    """Gives a copy of `x` in which `updates` are written to the elements that GatherElements would read.

    For matrices and `axis=0`, it sets `y[indices[i, j], j] = updates[i, j]`.

    Attributes:
        reduction: `"none"` overwrites an element. `"add"`, `"mul"`, `"max"`, `"min"` and `"mean"` combine it with all
            of its updates.
        axis: The axis that is indexed.
    """

    axis_attributes = ("axis",)
    axis: int = 0

    def infer(self, ctx: Context, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        if indices.known_dims is not None and updates.known_dims is not None:
            _require_element_indices(ctx, x, indices, self.axis)
            ctx.same_dims(indices.dims, updates.dims, "indices and updates")
        return x.like()

    def _numpy_index(self, indices: Array) -> tuple[Array, ...]:
        return _element_index(indices, self.axis)

    def propagate_data(self, ctx: Context, *inputs: TensorType) -> Array | None:
        x, indices, updates = inputs
        return self._scatter_symbolic(x, indices, updates) if indices.rank >= 1 else None

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        shared_axes = _shared_axes(inputs[0], inputs[1], self.axis)
        return [*identity_links(0, shared_axes), *identity_links(1, shared_axes), *identity_links(2, shared_axes)]


class ScatterND(_Scatter):
    """Gives a copy of `x` in which `updates` are written to the slices that GatherND would read.

    Attributes:
        reduction: `"none"` overwrites an element. `"add"`, `"mul"`, `"max"`, `"min"` and `"mean"` combine it with all
            of its updates.
    """

    def infer(self, ctx: Context, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        if indices.known_dims and indices.dims[-1].is_static and updates.known_dims is not None:
            addressed_dims = _addressed_dims(ctx, x, indices, batch_dims=0)
            ctx.same_dims(addressed_dims, updates.dims, "the addressed slices and the updates")
        return x.like()

    def _numpy_index(self, indices: Array) -> tuple[Array, ...]:
        return tuple(np.moveaxis(indices, -1, 0))

    def compute(self, x: Array, indices: Array, updates: Array) -> Array:
        if indices.shape[-1] == 0:
            return super().compute(x[None], _zero_tuples(indices), updates)[0, ...]
        return super().compute(x, indices, updates)

    def can_fold(self, x: Tensor, indices: Tensor, updates: Tensor) -> bool:
        return indices.shape[-1] > 0 and super().can_fold(x, indices, updates)

    def propagate_data(self, ctx: Context, *inputs: TensorType) -> Array | None:
        x, indices, updates = inputs
        return self._scatter_symbolic(x, indices, updates) if indices.rank >= 2 else None

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        x, indices, updates = inputs
        tuple_length = indices.dims[-1].value
        if tuple_length is None:
            return []
        # The axes that the tuples do not index are the last ones of both `x` and the updates.
        trailing_axes = range(tuple_length, x.rank)
        from_updates = [Link(2, axis + updates.rank - x.rank, axis) for axis in trailing_axes]
        return [*identity_links(0, trailing_axes), *from_updates]


class TensorScatter(Op):
    """Gives a copy of `cache` in which `update` is written along `axis`, at a separate offset for each batch entry.

    Decoders use it to append to a key or value cache of fixed size. The batch is on axis 0. The optional input `at`,
    which is ONNX's `write_indices`, has the first position for each batch entry; by default that is 0.

    Attributes:
        axis: The axis of the sequence.
        mode: With `"linear"`, the update must end inside the cache. With `"circular"`, it wraps around.
    """

    input_dtypes = (0, 0, ElementType.INT64)
    data_inputs = slice(2)
    axis_attributes = ("axis",)
    axis: int = -2
    mode: str = "linear"

    def validate(self) -> None:
        check_choice(self, "mode", "linear", "circular")

    def infer(self, ctx: Context, cache: TensorType, update: TensorType, at: TensorType | None = None) -> TensorType:
        axis = ctx.axis(self.axis, cache.rank)
        cache_length = cache.dims[axis]
        update_length = ctx.dims(update, cache.rank, "the update")[axis]
        require_shape(ctx, update, [*cache.dims[:axis], update_length, *cache.dims[axis + 1 :]], "the update")
        ctx.require(at_least(cache_length, update_length), "the update must fit the cache")
        if at is not None:
            require_shape(ctx, at, cache.dims[:1], "the positions")
            last_start = _INT64_MAX if self.mode == "circular" else cache_length - update_length
            ctx.require_range(at, 0, last_start, "the positions")
        return cache.like()

    def compute(self, cache: Array, update: Array, at: Array | None = None) -> Array:
        positions = align_to_axis(np.arange(update.shape[self.axis]), self.axis, cache.ndim)
        if at is not None:
            positions = positions + align_to_axis(at, 0, cache.ndim)
        if self.mode == "circular":
            positions %= cache.shape[self.axis]
        result = cache.copy()
        np.put_along_axis(result, np.broadcast_to(positions, update.shape), update, self.axis)
        return result


# What GatherElements and ScatterElements share.


def _require_element_indices(ctx: Context, x: TensorType, indices: TensorType, axis: int) -> None:
    """Require `indices` to have the rank of `x`, to be in range for `axis`, and to be no longer on the other axes."""
    if x.known_dims is None:
        return
    axis = ctx.axis(axis, x.rank)
    index_dims = ctx.dims(indices, x.rank, "the indices")
    for other_axis, (size, index_size) in enumerate(zip(x.dims, index_dims)):
        if other_axis != axis:
            reason = f"on axis {other_axis} the indices have size {index_size}, the data only {size}"
            ctx.require(at_least(size, index_size), reason)
    require_valid_indices(ctx, indices, x.dims[axis])


def _element_index(indices: Array, indexed_axis: int) -> tuple[Array, ...]:
    """Return a numpy index that has `indices` on one axis, and each element's own position on all the others."""
    rank = indices.ndim
    return tuple(
        indices if axis == indexed_axis % rank else align_to_axis(np.arange(size), axis, rank)
        for axis, size in enumerate(indices.shape)
    )


def _shared_axes(x: TensorType, indices: TensorType, indexed_axis: int) -> list[int]:
    """Return the axes, other than the indexed one, on which the data and the indices are known to have one size."""
    axes = []
    for axis, (size, index_size) in enumerate(zip(x.dims, indices.dims)):
        if size.is_known and size == index_size and axis != indexed_axis % x.rank:
            axes.append(axis)
    return axes


# What GatherND and ScatterND share.


def _addressed_dims(ctx: Context, x: TensorType, indices: TensorType, batch_dims: int) -> list[Dim]:
    """Require index tuples to fit `x` after its first `batch_dims` axes, and return the shape of what they address."""
    *outer_dims, tuple_length = require_min_rank(indices, max(batch_dims, 0) + 1, "the indices")
    if tuple_length.value is None:
        raise UnknownRankError("the length of an index is not static")
    first_trailing_axis = batch_dims + tuple_length.value
    if batch_dims < 0 or first_trailing_axis > x.rank:
        raise ShapeError(f"indices of length {tuple_length} do not fit rank {x.rank}")
    for size, index_size in zip(x.dims[:batch_dims], outer_dims):
        # Only the spec demands this, and a runtime may do without it, so later rules must not rely on it.
        reason = f"the batch sizes must be equal, found {size} and {index_size}"
        ctx.expect(equal(size, index_size), reason, Strength.SPEC)
    for column, size in enumerate(x.dims[batch_dims:first_trailing_axis]):
        require_valid_indices(ctx, indices, size, column)
    return [*outer_dims, *x.dims[first_trailing_axis:]]


def _zero_tuples(indices: Array) -> Array:
    """Return indices with the tuple `(0,)` in place of each empty tuple.

    An empty tuple addresses the whole tensor. numpy can do that once the tensor has a new axis of size 1 to index.
    """
    return np.zeros((*indices.shape[:-1], 1), np.int64)
