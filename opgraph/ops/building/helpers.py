"""Small builders of nodes that decompositions share. A size that is not static is read from the tensor itself."""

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
    return x if x.dtype is dtype else Cast(to=dtype)(x)


def upcast_floats(x: Value) -> Value:
    """Floats narrower than 32 bits as float32, in which kernels compute them."""
    return cast_to(x, ElementType.FLOAT32) if x.dtype.is_float and x.dtype.bits < 32 else x


def as_scalar(x: Value) -> Value:
    return x if x.shape.rank == 0 else Reshape()(x, int64_constant([]))


def size_of(x: Value, axis: int) -> Value:
    """The size of an axis, as a scalar."""
    size = x.shape[axis].value if x.shape.rank else None
    return Gather()(Shape()(x), int64_constant(axis)) if size is None else int64_constant(size)


def sizes_of(x: Value) -> list[Value]:
    return [size_of(x, axis) for axis in range(len(x.shape))]


def stack_sizes(sizes: Sequence[Value | int]) -> Value:
    """A vector of int64 scalars."""
    scalars = [size if isinstance(size, Value) else int64_constant(size) for size in sizes]
    numbers = [number for size in scalars for number in size.tensor_type.values or ()]
    if len(numbers) == len(scalars):
        return int64_constant(numbers)
    return Concat(axis=0)(*(Unsqueeze()(size, [0]) for size in scalars))


def reshape_to_sizes(x: Value, sizes: Sequence[Value | int]) -> Value:
    return x.reshape(stack_sizes(sizes))


def arange(count: Value) -> Value:
    return Range()(0, count, 1)


def unsqueeze_to_axis(vector: Value, axis: int, rank: int) -> Value:
    """A vector shaped to broadcast along one axis."""
    trailing = rank - 1 - axis % rank
    return Unsqueeze()(vector, list(range(1, trailing + 1))) if trailing else vector


def positions_along(x: Value, axis: int) -> Value:
    """0, 1, 2 and so on along an axis of `x`, shaped to broadcast against it."""
    return unsqueeze_to_axis(arange(size_of(x, axis)), axis, len(x.shape))


def full(sizes: Sequence[Value | int], number: object, dtype: ElementType) -> Value:
    return Expand()(constant(number, dtype), stack_sizes(sizes))


def repeat_to_size(x: Value, axis: int, size: Value) -> Value:
    """Each slice along an axis repeated as often as it takes to make `size` of them."""
    return Gather(axis=axis)(x, arange(size) * size_of(x, axis) / size)
