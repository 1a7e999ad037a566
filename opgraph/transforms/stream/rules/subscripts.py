"""Rewrites the forms in which PyTorch exports indexing, where they hide that it works position by position along time.

The assignment `x[..., :3] = y` is a ScatterND whose indices are a full grid: for each axis, a vector of positions is
expanded to the shape of `y`, and these coordinates are stacked. Time is thus indexed, but only by `0, 1, ..., T-1`.
Such an axis can be moved behind the indexed ones, where ScatterND copies it whole. The grid then has no time in it.

`x.unbind(1)` is a sequence of tensors, whose items can be taken straight from `x`.
"""

from opgraph import ops
from opgraph.conversion.lowerings.sequences import sequence_at_from_source
from opgraph.dims.expr import ONE
from opgraph.graph import Node, Value
from opgraph.transforms.batch.batch_dim import Dims, reshape_to
from opgraph.transforms.stream.rules.tables import REWRITES

REWRITES.add([ops.SequenceAt], lambda node: sequence_at_from_source(node.op, *node.inputs))


@REWRITES.register(ops.ScatterND)
def _without_counted_axes(node: Node) -> Value | None:
    x, indices, updates = node.inputs
    stack, grid = indices.made_by(ops.Concat), indices.tensor_type.dims[:-1]
    if stack is None or stack.axis % indices.ndim != len(grid):
        return None
    if any(part.tensor_type.dims[-1] != 1 for part in indices.node.inputs):
        return None
    coordinates = list(map(_before_expansion, indices.node.inputs))
    shapes = [(ONE,) * (len(grid) - value.ndim) + value.tensor_type.dims for value in coordinates]

    counted: dict[int, int] = {}  # For each axis of `x` that is only counted through, its axis in the grid.
    for axis, (value, shape) in enumerate(zip(coordinates, shapes)):
        size = x.tensor_type.dims[axis]
        if not size.is_static and _counts_from_zero(value) and [dim for dim in shape if dim != 1] == [size]:
            grid_axis = shape.index(size)
            if grid[grid_axis] == size and sum(other[grid_axis] != 1 for other in shapes) == 1:
                counted[axis] = grid_axis
    indexed = [axis for axis in range(len(coordinates)) if axis not in counted]
    if not counted or not indexed:
        return None

    kept = [axis for axis in range(len(grid)) if axis not in counted.values()]

    def on_kept_axes(dims: Dims) -> Dims:
        return *(dims[axis] for axis in kept), ONE

    columns = [reshape_to(coordinates[axis], on_kept_axes(shapes[axis])) for axis in indexed]
    new_indices = ops.Concat(axis=-1)(*(ops.Expand()(column, list(on_kept_axes(grid))) for column in columns))
    order = [*indexed, *counted, *range(len(coordinates), x.ndim)]
    updates = updates.transpose(*kept, *counted.values(), *range(len(grid), updates.ndim))
    return node.op(x.transpose(*order), new_indices, updates).transpose(*map(order.index, range(x.ndim)))


def _before_expansion(part: Value) -> Value:
    """Return the smallest tensor at hand that broadcasts to one coordinate of the grid, without the stacking axis."""
    grid = part.tensor_type.dims[:-1]
    if not part.node.op.is_view or part.node.inputs[0].tensor_type.known_dims != grid:
        return ops.Squeeze()(part, [-1])
    value = part.node.inputs[0]
    return value.node.inputs[0] if value.made_by(ops.Expand) else value


def _counts_from_zero(x: Value) -> bool:
    """Return whether a tensor's elements are 0, 1, 2 and so on."""
    while x.node.op.is_view:
        x = x.node.inputs[0]
    if not x.made_by(ops.Range):
        return False
    start, _, delta = x.node.inputs
    return start.tensor_type.values == (0,) and delta.tensor_type.values == (1,)
