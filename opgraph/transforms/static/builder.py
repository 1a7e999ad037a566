"""Builds the masks, and the nodes that move positions along an axis of a padded tensor.

A position has two numbers. Its *real index* is the one that it has in the old model, and its *stored index* is where it
lies in the padded tensor. They differ only in an axis that has several extents. In the layout `(Extent(N, 3),
Extent(T, 4))` at T = 3, the position with the real index 4 has the stored index 5.

Nearly everything that depends on a real size comes down to two operations. `mask` overwrites the padding with a number,
by a Where. `take` picks positions by their real indices, which are computed at run time, by a Gather.
"""

import functools
import math
from collections.abc import Iterable

import numpy as np

from opgraph import ops
from opgraph.dims import Dim, maximum
from opgraph.graph import Value, constant
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import cast_to
from opgraph.transforms.static.padded import AxisLayout, Extent, Fill, Padded, capacity, has_padding, real_size
from opgraph.transforms.static.sizes import RealSizes
from opgraph.types import Array, ElementType


def number_as_array(number: float, dtype: ElementType) -> Array:
    """Return a scalar of an element type. An infinity becomes the extreme of an integer type, or True or False."""
    if dtype is ElementType.BOOL:
        return np.array(number > 0)
    if dtype.is_integer and math.isinf(number):
        limits = np.iinfo(dtype.numpy)  # type: ignore[type-var]
        return np.array(limits.max if number > 0 else limits.min, dtype.numpy)
    return np.array(number, dtype.numpy)


def along_axis(vector: Value, axis: int, rank: int) -> Value:
    """Reshape a vector of fixed length so that it broadcasts along one axis of a tensor of this rank."""
    trailing = rank - 1 - axis
    return ops.Reshape()(vector, [int(vector.tensor_type.size), *[1] * trailing]) if trailing else vector


def select(condition: Value, x: Value, otherwise: Value) -> Value:
    """Return `Where(condition, x, otherwise)`, in a form that runtimes have for the element type."""
    if x.dtype is ElementType.BOOL:
        return (condition & x) | (~condition & otherwise)
    if x.dtype.is_integer and x.dtype.bits < 32 and x.dtype is not ElementType.UINT8:
        wide = ops.Where()(condition, cast_to(x, ElementType.INT32), cast_to(otherwise, ElementType.INT32))
        return cast_to(wide, x.dtype)
    if x.dtype.is_float and x.dtype.bits < 32 and x.dtype is not ElementType.FLOAT16:
        wide = ops.Where()(condition, cast_to(x, ElementType.FLOAT32), cast_to(otherwise, ElementType.FLOAT32))
        return cast_to(wide, x.dtype)
    return ops.Where()(condition, x, otherwise)


class Builder:
    """Builds nodes of the static model. Equal masks and indices are built once.

    Attributes:
        sizes: The real sizes.
    """

    def __init__(self, sizes: RealSizes) -> None:
        self.sizes = sizes
        self._masked: dict[tuple[Value, tuple[AxisLayout, ...], frozenset[int], float], Value] = {}
        self._zeroed: dict[Padded, Padded] = {}
        self.is_real = functools.cache(self._build_is_real)
        self.real_indices = functools.cache(self._build_real_indices)
        self._real_elements = functools.cache(self._build_real_elements)
        self._moves = functools.cache(self._build_move)

    # Masks.

    def mask(self, x: Padded, axes: Iterable[int], number: float) -> Padded:
        """Return the tensor with a number in its padding along these axes. No node is added if it is there already."""
        wanted = x.padded_axes.intersection(axes)
        done = x.fill.axes if x.fill is not None and x.fill.number == number else frozenset()
        missing = wanted - done
        if not missing:
            return x
        key = (x.value, x.layout, missing, number)
        if key not in self._masked:
            filler = constant(number_as_array(number, x.value.dtype))
            self._masked[key] = select(self.real_elements(x, missing), x.value, filler)
        masked = Padded(self._masked[key], x.layout, Fill(done | wanted, number))
        if number == 0:
            self._zeroed.setdefault(x, masked)
        return masked

    def zeroed_if_at_hand(self, x: Padded) -> Padded:
        """Return a form of the tensor that is masked with zeros along some axes, if one has been built.

        That may save later masks. Its `fill` says which axes they are. Without such a form, `x` is returned.
        """
        return self._zeroed.get(x, x)

    def real_elements(self, x: Padded, axes: Iterable[int]) -> Value:
        """Return a bool tensor that broadcasts against `x`, and is True where a position is real along these axes."""
        return self._real_elements(tuple((axis - x.rank, x.layout[axis]) for axis in sorted(axes)))

    def _build_real_elements(self, layouts: tuple[tuple[int, AxisLayout], ...]) -> Value:
        """Build `real_elements`. The axes count from the end, so that tensors of different ranks share the result."""
        vectors = [along_axis(self.is_real(layout), axis, 0) for axis, layout in layouts]
        return functools.reduce(ops.And(), vectors)

    def _build_is_real(self, layout: AxisLayout) -> Value:
        """Build a bool vector that says of each stored position of an axis whether it is real."""
        tests = []
        for extent, coordinates in zip(layout, _coordinates(layout)):
            if extent.is_padded or not has_padding(layout):
                tests.append(ops.Less()(int64_constant(coordinates), self.sizes.vector(extent.size)))
        return functools.reduce(ops.And(), tests)

    # Indices.

    def _build_real_indices(self, layout: AxisLayout) -> Value:
        """Build the real index of each stored position of an axis. At the padding it is some number from 0 on."""
        outermost, *others = map(int64_constant, _coordinates(layout))
        indices = outermost
        for extent, coordinates in zip(layout[1:], others):
            indices = indices * self.sizes.vector(extent.size) + coordinates
        return indices

    def stored_indices(self, layout: AxisLayout, real_indices: Value) -> Value:
        """Return where the positions of these real indices are stored. Any other number gives an index within range."""
        remaining = ops.Max()(cast_to(real_indices, ElementType.INT64), int64_constant(0))
        offsets, stride = [], 1
        for extent in reversed(layout[1:]):
            size = self.sizes.tensor([maximum(extent.size, 1)], ())
            quotient = ops.Div()(remaining, size)
            offsets.append((remaining - quotient * size) * stride)
            remaining, stride = quotient, stride * extent.capacity
        outermost = ops.Min()(remaining, int64_constant(layout[0].capacity - 1))
        return functools.reduce(ops.Add(), offsets, outermost * stride if offsets else outermost)

    # Moving positions.

    def take(self, x: Padded, axis: int, real_indices: Value, layout: AxisLayout) -> Padded:
        """Pick positions along an axis by their real indices.

        Args:
            x: The tensor.
            axis: The axis, counted from 0.
            real_indices: A vector with an index into `x` for each stored position of the result. For the result's
                padding it may hold any number.
            layout: The layout of that axis in the result.
        """
        stored = self.stored_indices(x.layout[axis], real_indices)
        return x.with_axis(ops.Gather(axis=axis)(x.value, stored), axis, layout)

    def relayout(self, x: Padded, axis: int, layout: AxisLayout) -> Padded:
        """Return the same real tensor with another layout along an axis. Its real size must be the same."""
        current = x.layout[axis]
        if self.are_alike(current, layout):
            return x._replace(layout=(*x.layout[:axis], layout, *x.layout[axis + 1 :]))
        if len(current) == len(layout) == 1:
            return self._resize(x, axis, layout[0])
        return x.with_axis(ops.Gather(axis=axis)(x.value, self._moves(current, layout)), axis, layout)

    def compact(self, x: Padded, axes: Iterable[int]) -> Padded:
        """Return the same real tensor with all the padding of these axes at their ends."""
        for axis in axes:
            if len(x.layout[axis]) > 1:
                x = self.relayout(x, axis, self.sizes.layout_for(real_size(x.layout[axis])))
        return x

    def repeat_last(self, x: Padded, axis: int, layout: AxisLayout) -> Padded:
        """Return the tensor with a new layout along an axis, where each position past the last real one repeats it."""
        last = self.sizes.vector(real_size(x.layout[axis]) - 1)
        return self.take(x, axis, ops.Min()(self.real_indices(layout), last), layout)

    def are_alike(self, a: AxisLayout, b: AxisLayout) -> bool:
        """Return whether two layouts are proved to have their real positions in the same places."""
        return len(a) == len(b) and all(
            first.capacity == second.capacity and self.sizes.are_equal(first.size, second.size)
            for first, second in zip(a, b)
        )

    def _build_move(self, source: AxisLayout, target: AxisLayout) -> Value:
        return self.stored_indices(source, self.real_indices(target))

    def _resize(self, x: Padded, axis: int, extent: Extent) -> Padded:
        """Give an axis that has its padding at the end another capacity."""
        stored = x.shape[axis]
        if extent.capacity <= stored:
            value = x.value if extent.capacity == stored else ops.Slice()(x.value, [0], [extent.capacity], [axis])
            return x.with_axis(value, axis, (extent,))._replace(fill=x.fill)
        # Unlike Pad, Gather takes every element type.
        indices = int64_constant(np.minimum(np.arange(extent.capacity), stored - 1))
        return x.with_axis(ops.Gather(axis=axis)(x.value, indices), axis, (extent,))

    def real_count(self, size: Dim, dtype: ElementType) -> Value:
        """Return a real size as a scalar of an element type, such as the count by which a mean divides."""
        return cast_to(self.sizes.tensor([size], ()), dtype)


def _coordinates(layout: AxisLayout) -> tuple[Array, ...]:
    """Return, for each extent of an axis, the position within that extent of every stored position."""
    return np.unravel_index(np.arange(capacity(layout)), [extent.capacity for extent in layout])
