"""Small builders of nodes, which decompositions and lowerings share.

Each takes and returns `Value`s. A size is passed around as an int64 scalar `Value`: a constant if the size is static,
and otherwise read from the tensor's shape at run time. So one piece of code serves static and dynamic shapes:

    >>> x = og.parameter("x", "float32", ["N", 6])
    >>> print(full([size_of(x, 0), 2], 1, x.dtype).type)
    float32[N, 2]
"""

from collections.abc import Sequence

from opgraph.graph import Value, constant
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.elementwise.casts import Cast
from opgraph.ops.tensors.creation import Range
from opgraph.ops.tensors.indexing import Gather
from opgraph.ops.tensors.rearranging import Expand
from opgraph.ops.tensors.reshaping import Reshape, Unsqueeze
from opgraph.ops.tensors.shapes import Shape
from opgraph.ops.tensors.slicing import Concat
from opgraph.types import ElementType


def cast_to(x: Value, dtype: ElementType) -> Value:
    """Return `x` in this element type. No Cast is added if it has that type already."""
    return x if x.dtype is dtype else Cast(to=dtype)(x)


def upcast_floats(x: Value) -> Value:
    """Cast floats of fewer than 32 bits to float32, in which the kernels compute them. Leave other types alone."""
    return cast_to(x, ElementType.FLOAT32) if x.dtype.is_float and x.dtype.bits < 32 else x


def as_scalar(x: Value) -> Value:
    """Reshape a tensor of one element to rank 0."""
    return x if x.shape.rank == 0 else Reshape()(x, int64_constant([]))


def size_of(x: Value, axis: int) -> Value:
    """Return the size of an axis as an int64 scalar, which is a constant if the size is static."""
    static_size = x.shape[axis].value if x.shape.rank else None
    if static_size is not None:
        return int64_constant(static_size)
    return Gather()(Shape()(x), int64_constant(axis))


def sizes_of(x: Value) -> list[Value]:
    """Return `size_of` each axis. The rank must be known."""
    return [size_of(x, axis) for axis in range(len(x.shape))]


def stack_sizes(sizes: Sequence[Value | int]) -> Value:
    """Return an int64 vector of these scalars, which is a single constant if all of them are known numbers."""
    scalars = [size if isinstance(size, Value) else int64_constant(size) for size in sizes]
    known_numbers: list[int] = []
    for scalar in scalars:
        known_numbers.extend(scalar.tensor_type.values or ())
    if len(known_numbers) == len(scalars):
        return int64_constant(known_numbers)
    return Concat(axis=0)(*(Unsqueeze()(scalar, [0]) for scalar in scalars))


def reshape_to_sizes(x: Value, sizes: Sequence[Value | int]) -> Value:
    """Reshape `x` to these sizes. As in numpy, one of them may be -1, and 0 means an empty axis."""
    return x.reshape(stack_sizes(sizes))


def arange(count: Value) -> Value:
    """Return the vector `[0, 1, ..., count - 1]`."""
    return Range()(0, count, 1)


def unsqueeze_to_axis(vector: Value, axis: int, rank: int) -> Value:
    """Append axes of size 1 to a vector, so that it broadcasts along `axis` of a tensor of this rank.

    For axis 1 of rank 4, a vector `[C]` becomes `[C, 1, 1]`.
    """
    trailing_axes = rank - 1 - axis % rank
    return Unsqueeze()(vector, list(range(1, trailing_axes + 1))) if trailing_axes else vector


def positions_along(x: Value, axis: int) -> Value:
    """Return 0, 1, 2 and so on along an axis of `x`, shaped to broadcast against it."""
    return unsqueeze_to_axis(arange(size_of(x, axis)), axis, len(x.shape))


def full(sizes: Sequence[Value | int], number: object, dtype: ElementType) -> Value:
    """Return a tensor of these sizes that is filled with one number."""
    return Expand()(constant(number, dtype), stack_sizes(sizes))


def repeat_to_size(x: Value, axis: int, size: Value) -> Value:
    """Repeat each slice along an axis until there are `size` slices: `[a, b]` to size 4 gives `[a, a, b, b]`."""
    sources = arange(size) * size_of(x, axis) / size  # On integers, `/` builds a Div, which drops the fraction.
    return Gather(axis=axis)(x, sources)
