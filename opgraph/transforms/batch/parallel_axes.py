"""Finds the axes in which an op can carry a batch without being changed.

An axis is parallel if the op computes each position along it separately and in the same way. The rows of a MatMul's
first input are an example, and so is every axis of a Softmax but the one that it normalizes. Samples that are laid
side by side along such an axis cannot affect each other.

Such an axis is a pointwise factor of the node's `AxisMap` that runs through all the outputs.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opgraph import ops
from opgraph.dims import Dim
from opgraph.graph import Link, Node, Value
from opgraph.graph.axes import Factor, FactorKind
from opgraph.graph.axis_map import AxisMap, axis_map
from opgraph.graph.node import as_value
from opgraph.graph.sub_axes import SubAxis
from opgraph.transforms.batch.batch_dim import Dims
from opgraph.types import TensorType

_RESIZE_SIZES = 3  # The index of Resize's input `sizes`.


class ParallelAxis(NamedTuple):
    """One parallel axis of a node. It may be axis 0 of one tensor and axis 1 of another.

    Attributes:
        input_links: For each input that has the axis, by index, the link from it. `Link.axis` is the input's axis.
        output_axes: The axis in each output.
    """

    input_links: dict[int, Link]
    output_axes: tuple[int, ...]

    def carry(self, parts: Mapping[int, SubAxis[Dim]]) -> list[SubAxis[Dim]] | None:
        """Return where the batch lies in each output, given where it lies in some inputs, by index.

        The result is None unless all of those have it at the same place in this axis.
        """
        first = next(iter(parts.values()))
        for index, part in parts.items():
            if index not in self.input_links or part != first._replace(axis=self.input_links[index].axis):
                return None
        return [first._replace(axis=axis) for axis in self.output_axes]


def input_types(node: Node) -> list[TensorType | None]:
    """Return the types of a node's inputs as `Op.axis_links` takes them, with None for an omitted input."""
    return [None if value is None else value.tensor_type for value in node.inputs]


def node_axes(node: Node, types: Sequence[TensorType | None] | None = None) -> AxisMap:
    """Describe a node's axes, for its own input types unless other `types` are given. All ranks must be known."""
    inputs = input_types(node) if types is None else types
    outputs = [value.tensor_type for value in node.outputs]
    return axis_map(node.op, inputs, outputs) or AxisMap(inputs, outputs, ())


def find_parallel_axes(node: Node, types: Sequence[TensorType | None] | None = None) -> list[ParallelAxis]:
    """Return the axes that are parallel in all outputs of a node, in the order of the first output's axes.

    `types` is as for `node_axes`. An output that nothing uses, as is usual for a MaxPool's indices, need not have the
    axis. If it has no links and has the shape of the first output, it is given the axes of that one.
    """
    axes = node_axes(node, types)
    if not axes.links:
        return []
    output_indices = [0 if _may_follow_first_output(value, axes) else value.index for value in node.outputs]
    parallel_axes = []
    for factor in axes.factors:
        if factor.kind is FactorKind.POINTWISE and all(_is_parallel_in(factor, index) for index in output_indices):
            output_axes = {place.tensor: place.axis for place in factor.outputs}
            input_links = {link.input: link for link in factor.links}
            parallel_axes.append(ParallelAxis(input_links, tuple(output_axes[index] for index in output_indices)))
    return sorted(parallel_axes, key=lambda parallel: parallel.output_axes)


def with_output_dims(node: Node, inputs: list[Value | None], output_dims: Dims) -> list[Value | None]:
    """Return the inputs for a copy of a node whose parallel axis changes its length, giving these output dims.

    Only an Expand and a Resize need a change, since they also state the sizes of the axes that they leave alone.
    """
    op = node.op
    if op.is_a(ops.Expand):
        return [inputs[0], as_value(list(output_dims))]
    if not isinstance(op, ops.Resize):
        return inputs
    sizes = node.input(_RESIZE_SIZES)
    if sizes is None or sizes.tensor_type.size == 0:
        return inputs
    axes = op.axes or range(len(output_dims))
    return [*inputs[:_RESIZE_SIZES], as_value([output_dims[axis] for axis in axes])]


def _is_parallel_in(factor: Factor, output: int) -> bool:
    """Return whether a factor is one axis of an output, which is linked to one axis of each input that has it."""
    links = [link for link in factor.links if link.output in (None, output)]
    return len({link.output_axis for link in links}) == 1 and len({link.input for link in links}) == len(factor.inputs)


def _may_follow_first_output(value: Value, axes: AxisMap) -> bool:
    """Return whether an output is known to be unused, has no links, and has the shape of the first one."""
    if value.node.graph is None or value.is_used:  # Uses are counted only for a node that belongs to a graph.
        return False
    has_links = any(link.output in (None, value.index) for link in axes.links)
    return not has_links and value.tensor_type.known_dims == axes.output_types[0].known_dims
