"""Where a batch lies in a tensor, and the nodes that move it elsewhere."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opgraph import ops
from opgraph.dims import Dim
from opgraph.dims.expr import ONE, product
from opgraph.graph import Value

Dims = tuple[Dim, ...]


class Place(NamedTuple):
    """The batch is merged into an axis, which is seen as `[outer, batch, rest]`; or has one of its own in front."""

    axis: int | None
    outer: Dim = ONE

    def position(self, dims: Dims) -> Dim:
        """The product of the sizes before the batch. Places that agree in this are only a reshape apart."""
        return product(dims[: self.axis or 0]) * self.outer

    def shape(self, dims: Dims, size: Dim) -> Dims:
        """That of `size` samples of these dims."""
        if self.axis is None:
            return size, *dims
        return *dims[: self.axis], dims[self.axis] * size, *dims[self.axis + 1 :]


FRONT = Place(None)


def quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b`, if that is a whole number whatever the symbols are."""
    if b == 0:
        return None
    result = a // b
    return result if result * b == a else None


def place_in(axis: int, dims: Dims, position: Dim) -> Place | None:
    """The place in one axis that has this position."""
    outer = quotient(position, product(dims[:axis]))
    return None if outer is None or quotient(dims[axis], outer) is None else Place(axis, outer)


def places_at(dims: Dims, position: Dim) -> Iterator[Place]:
    """Those with this position, the likeliest first: an axis of size 1, then the start of an axis."""
    found = filter(None, (place_in(axis, dims, position) for axis in range(len(dims))))
    yield from sorted(found, key=lambda place: (dims[place.axis or 0] != 1, place.outer != 1))
    if position == 1:
        yield FRONT


def reshaped(x: Value, dims: Sequence[Dim]) -> Value:
    if x.tensor_type.known_dims == tuple(dims):
        return x
    if x.node.graph is None and x.made_by(ops.Reshape):
        return reshaped(x.node.inputs[0], dims)
    open_ones = [at for at, dim in enumerate(dims) if not dim.is_static]
    if len(open_ones) == 1 and 0 not in dims:  # then no size has to be computed
        return ops.Reshape()(x, [-1 if at in open_ones else dim for at, dim in enumerate(dims)])
    return ops.Reshape()(x, list(dims))


class Batched(NamedTuple):
    """A value that holds `size` samples, each of which has these `dims`."""

    value: Value
    dims: Dims
    place: Place
    size: Dim

    @classmethod
    def spread(cls, shared: Value, dims: Dims, place: Place, size: Dim) -> "Batched":
        """Copies of a tensor that all samples share."""
        first = place if place.axis is not None and dims[place.axis] == 1 else FRONT
        return cls(ops.Expand()(shared, list(first.shape((ONE,) * len(dims), size))), dims, first, size).moved(place)

    @property
    def position(self) -> Dim:
        return self.place.position(self.dims)

    def viewed(self, dims: Dims, place: Place | None = None) -> "Batched":
        """With each sample reshaped, and the batch at `place` or else wherever it comes to lie."""
        place = place or next(places_at(dims, self.position), FRONT)
        value = self.value if place.position(dims) == self.position else self._transposed(place.position(dims))
        return Batched(reshaped(value, place.shape(dims, self.size)), dims, place, self.size)

    def moved(self, place: Place) -> "Batched":
        return self if place == self.place else self.viewed(self.dims, place)

    def expanded(self, dims: Dims) -> "Batched":
        """With each sample broadcast to dims of the same rank."""
        counts = tuple(ONE if old == new else new for old, new in zip(self.dims, dims))
        if all(count == 1 for count in counts):
            return self
        source = self.moved(FRONT) if self.place.axis is not None and counts[self.place.axis] != 1 else self
        return source._replace(value=ops.Expand()(source.value, list(counts)), dims=dims)

    def _transposed(self, position: Dim) -> Value:
        """The elements in the order that they have with the batch at another position."""
        value, count = self.value, product(self.dims)
        if self.position != 1:
            value = reshaped(value, [self.position, self.size, count // self.position]).transpose(1, 0, 2)
        if position != 1:
            value = reshaped(value, [self.size, position, count // position]).transpose(1, 0, 2)
        return value
