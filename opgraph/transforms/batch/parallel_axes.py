"""The axes along which an op works on each position by itself, so that a batch may lie in them."""

from collections.abc import Sequence
from typing import NamedTuple

from opgraph.graph import Link, Node, Value
from opgraph.types import TensorType


class Lane(NamedTuple):
    """One such axis: the link of each input that has it, and its number in each output."""

    inputs: dict[int, Link]
    axes: tuple[int, ...]


def lanes_of(node: Node, inputs: Sequence[TensorType | None] | None = None) -> list[Lane]:
    """The node's lanes, for its own input types unless others are given.

    An output that nothing uses, as is usual for a MaxPool's indices, need not have the lane. If it has no links, it is
    given the axis of the first output.
    """
    if inputs is None:
        inputs = [x and x.tensor_type for x in node.inputs]
    links = node.op.axis_links(inputs, [value.tensor_type for value in node.outputs]) or ()
    by_output: list[dict[int, list[Link]]] = []
    for at, value in enumerate(node.outputs):
        axes_of_output = _by_axis([link for link in links if link.output in (None, at)])
        is_spare = at > 0 and not axes_of_output and _is_unused_twin(value, node.outputs[0])
        by_output.append(by_output[0] if is_spare else axes_of_output)
    found = []
    for own in by_output[0].values():
        sources = _sources(own)
        axes = [next((axis for axis, other in each.items() if _sources(other) == sources), None) for each in by_output]
        is_pointwise = all(link.reach is None for link in links if (link.input, link.axis) in sources)
        if is_pointwise and None not in axes:
            found.append(Lane({link.input: link for link in own}, tuple(axis or 0 for axis in axes)))
    return sorted(found, key=lambda lane: lane.axes)


def _is_unused_twin(value: Value, first: Value) -> bool:
    """Whether an output is unused and has the shape of the first one. Only a graph counts uses."""
    has_same_shape = value.tensor_type.known_dims == first.tensor_type.known_dims
    return has_same_shape and value.node.graph is not None and not value.is_used


def _by_axis(links: Sequence[Link]) -> dict[int, list[Link]]:
    groups: dict[int, list[Link]] = {}
    for link in links:
        groups.setdefault(link.output_axis, []).append(link)
    return groups


def _sources(links: Sequence[Link]) -> set[tuple[int, int]]:
    return {(link.input, link.axis) for link in links}
