"""Finds the axes in which an op can carry a batch without being changed.

An axis is parallel if the op computes each position along it separately and in the same way. The rows of a MatMul's
first input are an example, and so is every axis of a Softmax but the one that it normalizes. Samples that are laid
side by side along such an axis cannot affect each other.

The axes follow from `Op.axis_links`. A `Link` ties an axis of an input to an axis of the outputs. If it has a `reach`,
an output position reads a window or a shifted position of the input, as in a Conv, and the axis is not parallel.
"""

from collections.abc import Sequence
from typing import NamedTuple

from opgraph import ops
from opgraph.graph import Link, Node, Value
from opgraph.graph.axis_map import links_of
from opgraph.graph.node import as_value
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


def input_types(node: Node) -> list[TensorType | None]:
    """Return the types of a node's inputs as `Op.axis_links` takes them, with None for an omitted input."""
    return [None if value is None else value.tensor_type for value in node.inputs]


def find_parallel_axes(node: Node, types: Sequence[TensorType | None] | None = None) -> list[ParallelAxis]:
    """Return the axes that are parallel in all outputs of a node, in the order of the first output's axes.

    The links are those for the node's own input types, unless other `types` are given.

    An output that nothing uses, as is usual for a MaxPool's indices, need not have the axis. If it has no links and has
    the shape of the first output, it is given the axes of that one.
    """
    if types is None:
        types = input_types(node)
    links = links_of(node.op, types, [value.tensor_type for value in node.outputs]) or ()

    # For each output, this has the links that end in each of its axes. A link whose `output` is None is for all.
    links_by_output: list[dict[int, list[Link]]] = []
    for index, value in enumerate(node.outputs):
        links_by_axis = _group_by_output_axis([link for link in links if link.output in (None, index)])
        if index > 0 and not links_by_axis and _is_unused_with_same_shape(value, node.outputs[0]):
            links_by_axis = links_by_output[0]
        links_by_output.append(links_by_axis)

    parallel_axes = []
    for incoming in links_by_output[0].values():
        sources = _source_axes(incoming)
        if any(link.reach is not None for link in links if (link.input, link.axis) in sources):
            continue
        output_axes = _output_axes_fed_by(sources, links_by_output)
        if output_axes is not None:
            parallel_axes.append(ParallelAxis({link.input: link for link in incoming}, output_axes))
    return sorted(parallel_axes, key=lambda parallel: parallel.output_axes)


def update_resize_sizes(node: Node, inputs: list[Value | None], output_dims: Dims) -> list[Value | None]:
    """Return the inputs for a copy of a node whose parallel axis changes its length, giving these output dims.

    Only a Resize needs a change. Its input `sizes` also states the sizes of the axes that it leaves alone.
    """
    op = node.op
    if not isinstance(op, ops.Resize):
        return inputs
    sizes = node.input(_RESIZE_SIZES)
    if sizes is None or sizes.tensor_type.size == 0:
        return inputs
    axes = op.axes or range(len(output_dims))
    return [*inputs[:_RESIZE_SIZES], as_value([output_dims[axis] for axis in axes])]


def _is_unused_with_same_shape(value: Value, first_output: Value) -> bool:
    """Return whether an output is known to be unused, and has the shape of the first one."""
    has_same_shape = value.tensor_type.known_dims == first_output.tensor_type.known_dims
    # Uses are counted only for a node that belongs to a graph.
    return has_same_shape and value.node.graph is not None and not value.is_used


def _group_by_output_axis(links: Sequence[Link]) -> dict[int, list[Link]]:
    groups: dict[int, list[Link]] = {}
    for link in links:
        groups.setdefault(link.output_axis, []).append(link)
    return groups


def _source_axes(links: Sequence[Link]) -> set[tuple[int, int]]:
    """Return the pairs of an input's index and its axis at which these links start."""
    return {(link.input, link.axis) for link in links}


def _output_axes_fed_by(
    sources: set[tuple[int, int]], links_by_output: Sequence[dict[int, list[Link]]]
) -> tuple[int, ...] | None:
    """Return the axis of each output that is linked to exactly these input axes, or None if an output has none."""
    output_axes = []
    for links_by_axis in links_by_output:
        matches = [axis for axis, links in links_by_axis.items() if _source_axes(links) == sources]
        if not matches:
            return None
        output_axes.append(matches[0])
    return tuple(output_axes)
