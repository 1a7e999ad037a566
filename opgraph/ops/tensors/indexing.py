"""Gathers and scatters."""

from collections.abc import Sequence

import numpy as np

from opgraph.dims import Dim, at_least, equal
from opgraph.errors import ShapeError
from opgraph.graph import Context, Link, Op
from opgraph.graph.axes import identity_links
from opgraph.graph.inference.session import Strength
from opgraph.ops.common.arrays import align_to_axis
from opgraph.ops.common.attributes import check_choice
from opgraph.ops.common.checks import require_min_rank, require_shape
from opgraph.ops.common.value_ranges import require_valid_indices
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.shape import UnknownRankError

_REDUCTIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _equally_long(inputs: Sequence[TensorType], but: int) -> list[int]:
    """The axes on which the data and the indices have one size."""
    pairs = enumerate(zip(inputs[0].dims, inputs[1].dims))
    return [axis for axis, (a, b) in pairs if a.is_known and a == b and axis != but % inputs[0].rank]


class Gather(Op):
    """numpy's `take`."""

    input_dtypes = (None, ElementType.INT64)
    moved_inputs = slice(1)
    axis: int = 0

    def infer(self, ctx: Context, x: TensorType, indices: TensorType) -> TensorType:
        axis = ctx.axis(self.axis, x.rank)
        require_valid_indices(ctx, indices, x.dims[axis])
        return x.like([*x.dims[:axis], *indices.dims, *x.dims[axis + 1 :]])

    def compute(self, x: Array, indices: Array) -> Array:
        return np.take(x, indices, self.axis)

    def may_take_rows_of_strings(self, x: TensorType) -> bool:
        """Whether an index may pick several strings at once. ONNX Runtime then copies only the first of them."""
        if x.dtype is not ElementType.STRING or self.axis == -1:
            return False
        return x.known_dims is None or any(size != 1 for size in x.dims[self.axis :][1:])

    def can_fold(self, x: Tensor, indices: Tensor) -> bool:
        return not self.may_take_rows_of_strings(x.type)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        x, indices = inputs
        axis = self.axis % x.rank
        behind = [Link(0, at, at + indices.rank - 1) for at in range(axis + 1, x.rank)]
        return [*identity_links(0, range(axis)), *(Link(1, at, axis + at) for at in range(indices.rank)), *behind]


def _check_elements(ctx: Context, x: TensorType, indices: TensorType, axis: int) -> None:
    if x.known_dims is not None:
        axis = ctx.axis(axis, x.rank)
        for at, (size, used) in enumerate(zip(x.dims, ctx.dims(indices, x.rank, "the indices"))):
            if at != axis:
                ctx.require(at_least(size, used), f"on axis {at} the indices have size {used}, the data only {size}")
        require_valid_indices(ctx, indices, x.dims[axis])


def _element_index(indices: Array, axis: int) -> tuple[Array, ...]:
    rank = indices.ndim
    return tuple(
        indices if at == axis % rank else align_to_axis(np.arange(n), at, rank) for at, n in enumerate(indices.shape)
    )


class GatherElements(Op):
    """numpy's `take_along_axis`, without broadcasting."""

    input_dtypes = (None, ElementType.INT64)
    moved_inputs = slice(1)
    axis: int = 0

    def infer(self, ctx: Context, x: TensorType, indices: TensorType) -> TensorType:
        _check_elements(ctx, x, indices, self.axis)
        return x.like(indices.dims)

    def compute(self, x: Array, indices: Array) -> Array:
        return x[_element_index(indices, self.axis)]

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        shared = _equally_long(inputs, self.axis)
        return [*identity_links(0, shared), *identity_links(1, [*shared, self.axis % inputs[0].rank])]


def _addressed_dims(ctx: Context, x: TensorType, indices: TensorType, skipped: int) -> list[Dim]:
    """The shape of what rows of indices pick from `x`, after its first `skipped` axes."""
    *rows, width = require_min_rank(indices, max(skipped, 0) + 1, "the indices")
    if width.value is None:
        raise UnknownRankError("the length of an index is not static")
    if skipped < 0 or skipped + width.value > x.rank:
        raise ShapeError(f"indices of length {width} do not fit rank {x.rank}")
    for size, row in zip(x.dims[:skipped], rows):
        ctx.expect(equal(size, row), f"the batch sizes must be equal, found {size} and {row}", Strength.SPEC)
    for column, size in enumerate(x.dims[skipped : skipped + width.value]):
        require_valid_indices(ctx, indices, size, column)
    return [*rows, *x.dims[skipped + width.value :]]


class GatherND(Op):
    """Picks slices by rows of indices."""

    input_dtypes = (None, ElementType.INT64)
    moved_inputs = slice(1)
    batch_dims: int = 0

    def infer(self, ctx: Context, x: TensorType, indices: TensorType) -> TensorType:
        return x.like(_addressed_dims(ctx, x, indices, self.batch_dims))

    def compute(self, x: Array, indices: Array) -> Array:
        rank = indices.ndim - 1
        batch = [align_to_axis(np.arange(size), at, rank) for at, size in enumerate(x.shape[: self.batch_dims])]
        if not indices.shape[-1]:  # an empty row picks all
            x, indices = np.expand_dims(x, self.batch_dims), _zero_rows(indices)
        return x[(*batch, *np.moveaxis(indices, -1, 0))]

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        x, indices = inputs
        depth, shared = indices.dims[-1].value, self.batch_dims
        if depth is None:
            return []
        behind = [Link(0, at, at - shared - depth + indices.rank - 1) for at in range(shared + depth, x.rank)]
        return [*identity_links(0, range(shared)), *identity_links(1, range(indices.rank - 1)), *behind]


def _zero_rows(indices: Array) -> Array:
    return np.zeros((*indices.shape[:-1], 1), np.int64)


class _Scatter(Op):
    input_dtypes = (0, ElementType.INT64, 0)
    data_inputs = slice(0, 3, 2)
    reduction: str = "none"

    def validate(self) -> None:
        check_choice(self, "reduction", "none", "mean", *_REDUCTIONS)

    def _index(self, indices: Array) -> tuple[Array, ...]:
        raise NotImplementedError

    def compute(self, x: Array, indices: Array, updates: Array) -> Array:
        return self._scatter(x, self._index(indices), updates)

    def can_fold(self, x: Tensor, indices: Tensor, updates: Tensor) -> bool:
        """Which of two updates of one element wins is up to the runtime."""
        if self.reduction != "none":
            return True
        index = np.broadcast_arrays(*self._index(indices.read()))
        places = np.stack([part.ravel() % max(size, 1) for part, size in zip(index, x.shape)], 1)
        return len(np.unique(places, axis=0)) == len(places)

    def _scatter(self, x: Array, index: tuple[Array, ...], updates: Array) -> Array:
        result = x.copy()
        if self.reduction == "none":
            result[index] = updates
        elif self.reduction == "mean":
            sums, counts = x.astype(np.float64), np.ones(x.shape)
            np.add.at(sums, index, updates)
            np.add.at(counts, index, 1)
            return (sums // counts if x.dtype.kind in "iu" else sums / counts).astype(x.dtype)
        else:
            _REDUCTIONS[self.reduction].at(result, index, updates)
        return result


class ScatterElements(_Scatter):
    """Writes where GatherElements reads."""

    axis: int = 0

    def infer(self, ctx: Context, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        if indices.known_dims is not None and updates.known_dims is not None:
            _check_elements(ctx, x, indices, self.axis)
            ctx.same_dims(indices.dims, updates.dims, "indices and updates")
        return x.like()

    def _index(self, indices: Array) -> tuple[Array, ...]:
        return _element_index(indices, self.axis)

    def propagate_data(self, ctx: Context, *inputs: TensorType) -> Array | None:
        return _scatter_elements(self, 1, *inputs)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return [link for at in range(3) for link in identity_links(at, _equally_long(inputs, self.axis))]


class ScatterND(_Scatter):
    """Writes where GatherND reads."""

    def infer(self, ctx: Context, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        if indices.known_dims and indices.dims[-1].is_static and updates.known_dims is not None:
            ctx.same_dims(_addressed_dims(ctx, x, indices, 0), updates.dims, "the addressed slices and the updates")
        return x.like()

    def _index(self, indices: Array) -> tuple[Array, ...]:
        return tuple(np.moveaxis(indices, -1, 0))

    def compute(self, x: Array, indices: Array, updates: Array) -> Array:
        if not indices.shape[-1]:
            return super().compute(x[None], _zero_rows(indices), updates)[0, ...]
        return super().compute(x, indices, updates)

    def can_fold(self, x: Tensor, indices: Tensor, updates: Tensor) -> bool:
        return indices.shape[-1] > 0 and super().can_fold(x, indices, updates)

    def propagate_data(self, ctx: Context, *inputs: TensorType) -> Array | None:
        return _scatter_elements(self, 2, *inputs)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        x, indices, updates = inputs
        depth = indices.dims[-1].value
        behind = range(x.rank if depth is None else depth, x.rank)
        return [*identity_links(0, behind), *(Link(2, at + updates.rank - x.rank, at) for at in behind)]


def _scatter_elements(
    op: _Scatter, least_rank: int, x: TensorType, indices: TensorType, updates: TensorType
) -> Array | None:
    if op.reduction != "none" or indices.values is None or indices.rank < least_rank:
        return None
    places = Tensor.of_type(indices)
    if not op.can_fold(Tensor.sharing(np.zeros(x.static_shape or ())), places, places):
        return None
    return op.compute(x.to_objects(), indices.to_array(), updates.to_objects())


class TensorScatter(Op):
    """Writes `update` into a cache along `axis`, from each batch entry's own position."""

    input_dtypes = (0, 0, ElementType.INT64)
    data_inputs = slice(2)
    axis: int = -2
    mode: str = "linear"

    def infer(self, ctx: Context, cache: TensorType, update: TensorType, at: TensorType | None = None) -> TensorType:
        axis = ctx.axis(self.axis, cache.rank)
        added, length = ctx.dims(update, cache.rank, "the update")[axis], cache.dims[axis]
        require_shape(ctx, update, [*cache.dims[:axis], added, *cache.dims[axis + 1 :]], "the update")
        ctx.require(at_least(length, added), "the update must fit the cache")
        if at is not None:
            require_shape(ctx, at, cache.dims[:1], "the positions")
            ctx.require_range(at, 0, 2**63 - 1 if self.mode == "circular" else length - added, "the positions")
        return cache.like()

    def compute(self, cache: Array, update: Array, at: Array | None = None) -> Array:
        index = align_to_axis(np.arange(update.shape[self.axis]), self.axis, cache.ndim)
        index = index + (0 if at is None else align_to_axis(at, 0, cache.ndim))
        if self.mode == "circular":
            index %= cache.shape[self.axis]
        result = cache.copy()
        np.put_along_axis(result, np.broadcast_to(index, update.shape), update, self.axis)
        return result
