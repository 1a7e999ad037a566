"""Rules for the ops that read sizes, and those that make a tensor as long as the recording.

The step cannot know the recording's length, so it cannot compute a shape that holds it. But inference has a formula for
each element of such a shape. The converter rebuilds the sizes that do not depend on time from those formulas, and the
rules here take the shape of their result from the old node, rather than from its size input.
"""

import numpy as np

from opgraph import ops
from opgraph.dims import Dim
from opgraph.dims.expr import ONE, as_dim, replace_symbols
from opgraph.graph import Node, Value
from opgraph.graph.inference.session import depends_only_on_inputs
from opgraph.graph.leaves import Sizes
from opgraph.graph.sub_axes import exact_quotient
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import as_scalar, cast_to
from opgraph.transforms.batch.batch_dim import with_dim
from opgraph.transforms.stream.builder import Builder
from opgraph.transforms.stream.pointwise import real_dims, stretched
from opgraph.transforms.stream.rules.tables import REWRITES, RULES
from opgraph.transforms.stream.streamed import CannotStream, Converted, Streamed
from opgraph.types import ElementType

_READS_LENGTH = "it reads the length of the whole input, and the result depends on that"


@RULES.register(ops.Shape, ops.Size)
def _shape(_builder: Builder, _node: Node, x: Converted) -> Converted | None:
    if not isinstance(x, Streamed):
        return None
    return CannotStream(_READS_LENGTH)


@RULES.register(Sizes)
def _sizes(builder: Builder, node: Node) -> Converted | None:
    assert isinstance(node.op, Sizes)
    return CannotStream(_READS_LENGTH) if _time_axes(builder, node.op.dims) else None


@RULES.register(ops.ConstantOfShape)
def _constant_of_shape(builder: Builder, node: Node, shape: Converted) -> Streamed | None:
    if isinstance(shape, Value):
        return None
    return _repeat_along_time(builder, node, node.op(int64_constant([1])))


@RULES.register(ops.Expand)
def _expand(builder: Builder, node: Node, x: Converted, shape: Converted) -> Streamed | None:
    if isinstance(shape, Value) or isinstance(x, CannotStream):
        return None
    if isinstance(x, Value):
        return _repeat_along_time(builder, node, x)
    dims = real_dims(builder, node.outputs[0])
    axis = x.axis + len(dims) - x.value.ndim
    if _time_axes(builder, dims) != [axis] or not _follows_from_inputs(node):
        return None
    x = builder.delayed(stretched(builder, x, dims[axis], broadcasts=True))
    value = ops.Expand()(x.value, list(with_dim(dims, axis, ONE)))
    return x._replace(value=value, axis=axis)


@RULES.register(ops.Tile)
def _tile(builder: Builder, node: Node, x: Converted, repeats: Converted) -> Streamed | None:
    """Repeat a tensor along time, as `embedding.repeat(1, T, 1)` does."""
    counts = node.inputs[1].tensor_type.elements
    if not isinstance(x, Value) or isinstance(repeats, Value) or counts is None:
        return None
    others = [1 if builder.timeline.depends_on_time(as_dim(count)) else count for count in counts]
    return _repeat_along_time(builder, node, ops.Tile()(x, others))


def _repeat_along_time(builder: Builder, node: Node, x: Value) -> Streamed | None:
    """Return `x` broadcast to the output's shape, or None unless time is one axis, in which `x` has size 1."""
    if not _follows_from_inputs(node):
        return None
    dims = real_dims(builder, node.outputs[0])
    axes = _time_axes(builder, dims)
    if len(axes) != 1 or ((ONE,) * len(dims) + x.tensor_type.dims)[axes[0] - len(dims)] != 1:
        return None
    # The axis may hold a batch as well, as in `N*T`. Their order does not matter, since all positions are alike.
    size = dims[axes[0]]
    length = replace_symbols(size, dict.fromkeys(size.variables - {builder.timeline.symbol}, ONE))
    outer = exact_quotient(size, length)
    if outer is None or builder.timeline.depends_on_time(outer):
        return None
    per_step = builder.timeline.per_step(length)
    value = ops.Expand()(x, list(with_dim(dims, axes[0], outer * per_step)))
    builder.uniform_chunks.add(value)
    return Streamed(value, axes[0], per_step, max(builder.timeline.least_delay(length), 0), length, outer)


@RULES.register(ops.Range)
def _range(builder: Builder, node: Node, start: Converted, limit: Converted, delta: Converted) -> Streamed | None:
    """Count positions in a state of their own, since the clock's counters stop.

    The count is an int64, so the numbers overflow or lose precision only where those of a whole run would.
    """
    if isinstance(limit, Value) or not isinstance(start, Value) or not isinstance(delta, Value):
        return None
    (length,) = real_dims(builder, node.outputs[0])
    if length.variables != {builder.timeline.symbol}:
        return None
    per_step, delay = builder.timeline.per_step(length), max(builder.timeline.least_delay(length), 0)
    count = builder.states.new("position", ElementType.INT64, [1])
    builder.states.update(count, count + per_step)
    positions = cast_to(count + int64_constant(np.arange(per_step) - delay), start.dtype)
    return Streamed(positions * as_scalar(delta) + as_scalar(start), 0, per_step, delay, length)


@REWRITES.register(ops.Slice)
def _rows_of_table(node: Node) -> Value | None:
    """Express `table[:T]`, as in a positional encoding, by looking up each position."""
    table, starts, axes, steps = node.inputs[0], node.inputs[1], node.input(3), node.input(4)
    if table.tensor_type.static_shape is None or starts.tensor_type.values != (0,):
        return None
    sliced_axes = (0,) if axes is None else axes.tensor_type.values
    if not sliced_axes or (steps is not None and steps.tensor_type.values != (1,)):
        return None
    count = node.outputs[0].tensor_type.dims[sliced_axes[0]]
    if not depends_only_on_inputs(count):
        return None
    return ops.Gather(axis=sliced_axes[0])(table, ops.Range()(0, count, 1))


def _time_axes(builder: Builder, dims: tuple[Dim, ...]) -> list[int]:
    return [axis for axis, dim in enumerate(dims) if builder.timeline.depends_on_time(dim)]


def _follows_from_inputs(node: Node) -> bool:
    """Return whether inference has a formula for each element of the node's size input, which is its last."""
    return node.inputs[-1].tensor_type.elements is not None
