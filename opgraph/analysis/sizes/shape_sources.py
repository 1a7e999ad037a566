"""Follows a size that a node takes as an input, such as an entry of a Reshape's target, back to where it comes from."""

from opgraph import ops
from opgraph.analysis.sizes.grown_types import known_elements
from opgraph.graph import Node, Value
from opgraph.graph.inference.engine import Inference
from opgraph.graph.leaves import Constant
from opgraph.types import TensorType

_SLICE_ENDS, _SLICE_AXES = 2, 3  # The indices of these inputs of Slice.
_RESIZE_SIZES = 3


def size_entry(node: Node, axis: int, inference: Inference) -> tuple[int, int] | None:
    """Return the index of the input that states the size of an output axis, and the position in it, if there is one.

    For a Slice, that is the end on this axis.
    """
    op, output = node.op, inference.type(node.outputs[0])
    if not isinstance(output, TensorType) or output.known_dims is None:
        return None
    if op.is_a((ops.Reshape, ops.Expand, ops.ConstantOfShape)):
        index = len(node.inputs) - 1
        axes = list(range(-len(_integers(node.input(index), inference)), 0))
    elif isinstance(op, ops.Resize):
        index, axes = _RESIZE_SIZES, list(op.axes or range(output.rank))
    elif op.is_a(ops.Slice):
        stated_axes = node.input(_SLICE_AXES)
        index, axes = _SLICE_ENDS, _integers(stated_axes, inference) if stated_axes else list(range(output.rank))
    else:
        return None
    count = len(_integers(node.input(index), inference))
    return next(((index, at) for at, stated in enumerate(axes[:count]) if stated % output.rank == axis), None)


def source_of_entry(value: Value, position: int, inference: Inference) -> tuple[Node, int] | Value | None:
    """Return where an element of a small integer tensor comes from.

    Returns:
        The Shape node and the axis that it reads, or the constant that has the element, or None if neither is found.
        Arithmetic with a constant is passed through, so the element need not be equal to its source.
    """
    while True:
        node, op = value.node, value.node.op
        if isinstance(op, Constant):
            return value
        if isinstance(op, ops.Shape):
            data = inference.type(node.inputs[0])
            axes = range(len(data.known_dims or ()) if isinstance(data, TensorType) else 0)[op.start : op.end]
            return (node, axes[position]) if position < len(axes) else None
        inputs = [_integers(operand, inference) for operand in node.inputs]
        if not inputs or not inputs[0] or position >= len(_integers(value, inference)):
            return None
        index = 0
        if op.is_a(ops.Concat):
            while position >= len(inputs[index]):
                position, index = position - len(inputs[index]), index + 1
        elif op.is_a(ops.Gather) and position < len(inputs[1]):
            position = inputs[1][position] % len(inputs[0])
        elif op.is_a(ops.Slice) and inputs[1] and inputs[4:] in ([], [[]], [[1]]):
            position += len(inputs[0][: inputs[1][0]])
        elif op.is_elementwise or op.is_a(ops.Cast):
            if op.is_a(ops.Where):
                index = 1 if inputs[0][position % len(inputs[0])] else 2
            else:
                index = next((at for at, x in enumerate(node.inputs) if x and reads_shapes(x, inference)), 0)
            position %= len(inputs[index]) or 1
        elif not op.is_view:
            return None
        value = node.inputs[index]


def reads_shapes(value: Value, inference: Inference) -> bool:
    """Return whether a small tensor is computed from the shape of another, other than that of a constant."""
    pending, seen = [value], {value}
    while pending:
        node = pending.pop().node
        if node.op.is_a((ops.Shape, ops.Size)):
            if not isinstance(node.inputs[0].node.op, Constant):
                return True
            continue
        for operand in node.inputs:
            if operand is not None and operand not in seen and _integers(operand, inference):
                seen.add(operand)
                pending.append(operand)
    return False


def _integers(value: Value | None, inference: Inference) -> list[int]:
    """Return the elements of a small tensor, with 0 for any that is no integer. It is empty if they are not tracked."""
    elements = () if value is None else known_elements(inference.type(value))
    return [element if isinstance(element, int) else 0 for element in elements]
