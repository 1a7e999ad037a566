"""The axes along which an op works on each position by itself, so that a batch may lie in them."""

from collections.abc import Sequence
from typing import NamedTuple

from ..graph import Link, Op
from ..types import TensorType


class Lane(NamedTuple):
    """One such axis: the link of each input that has it, and its number in each output."""

    inputs: dict[int, Link]
    axes: tuple[int, ...]


def lanes_of(op: Op, inputs: Sequence[TensorType | None], outputs: Sequence[TensorType]) -> list[Lane]:
    links = op.axis_links(inputs, outputs) or ()
    by_output = [_by_axis([link for link in links if link.output in (None, at)]) for at in range(len(outputs))]
    found = []
    for own in by_output[0].values():
        sources = _sources(own)
        axes = [next((axis for axis, other in each.items() if _sources(other) == sources), None) for each in by_output]
        is_pointwise = all(link.reach is None for link in links if (link.input, link.axis) in sources)
        if is_pointwise and None not in axes:
            found.append(Lane({link.input: link for link in own}, tuple(axis or 0 for axis in axes)))
    return sorted(found, key=lambda lane: lane.axes)


def _by_axis(links: Sequence[Link]) -> dict[int, list[Link]]:
    groups: dict[int, list[Link]] = {}
    for link in links:
        groups.setdefault(link.output_axis, []).append(link)
    return groups


def _sources(links: Sequence[Link]) -> set[tuple[int, int]]:
    return {(link.input, link.axis) for link in links}
