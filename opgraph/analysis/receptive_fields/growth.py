"""Follows one axis of a tensor back to the inputs, as if it had no borders."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from opgraph.analysis.axis_flow import Shape, Wiring, WiringStep
from opgraph.graph import Node, Reach
from opgraph.types import Array


class Trace(NamedTuple):
    """What some output positions read of a tensor, whose axis is seen as `[outer, size, rest]`."""

    axis: int
    outer: int
    size: int
    first: Array
    last: Array
    stride: Fraction | None  # None where it is not the same along every path, or at every size
    finest: frozenset[Fraction]  # the strides of all the tensors on the way

    def scaled(self, reach: Reach, size: int) -> "Trace":
        """Through a window, onto an axis of this size."""
        kind = object if reach.divisor > 2**24 else np.int64  # a scale such as 0.7 is a fraction of large numbers
        ends = [x.astype(kind) * reach.stride for x in (self.first, self.last)][:: 1 if reach.stride >= 0 else -1]
        first, last = (
            ((x + more) // reach.divisor).astype(np.int64) for x, more in zip(ends, (reach.first, reach.last))
        )
        stride = self.stride * Fraction(reach.stride, reach.divisor) if self.stride and reach.is_regular else None
        return self._replace(
            size=size, first=first, last=last, stride=stride, finest=self.finest | {stride or Fraction(1)}
        )

    def whole_axis(self, size: int) -> "Trace | None":
        """With the rest of its axis taken in."""
        if self.outer != 1:
            return None
        rest = size // self.size
        return self if rest == 1 else self.scaled(Reach(rest, 0, rest - 1), size)


Reached = Trace | Node  # or the node from which on it is all of the tensor


def traced(wiring: Wiring, tensor: int, axis: int, positions: Array) -> dict[int, Reached]:
    one = Fraction(1)
    found: dict[int, Reached] = {
        tensor: Trace(axis, 1, wiring.shape(tensor)[axis], positions, positions, one, frozenset([one]))
    }
    for step in reversed(wiring.steps):
        for output, number in enumerate(step.outputs):
            if number in found and not step.reads_only_shapes:
                for source, reached in _sources(wiring, step, output, found[number]):
                    found[source] = _joined(found.get(source), reached, wiring.shape(source), step.node)
    return found


def _sources(wiring: Wiring, step: WiringStep, output: int, reached: Reached) -> Iterator[tuple[int, Reached]]:
    for at, source in enumerate(step.inputs):
        if source is not None and wiring.holds_data[source]:
            before = _before(wiring, step, at, output, reached) if isinstance(reached, Trace) else reached
            yield source, _cause(wiring, step, source, reached) if before is None else before


def _cause(wiring: Wiring, step: WiringStep, source: int, lost: Reached) -> Node:
    """Where an axis is lost by broadcasting, the node upstream that has pooled it is to blame."""
    is_broadcast = any(link.broadcasts and step.inputs[link.input] == source for link in step.links)
    if is_broadcast and isinstance(lost, Trace):
        for earlier in reversed(wiring.steps):
            if source in earlier.outputs and earlier.inputs and (first := earlier.inputs[0]) is not None:
                linked = {link.axis for link in earlier.links if link.input == 0}
                pooled = [size for axis, size in enumerate(wiring.shape(first)) if axis not in linked]
                if lost.size in pooled and math.prod(wiring.shape(source)) * lost.size <= math.prod(
                    wiring.shape(first)
                ):
                    return earlier.node
                source = first
    return step.node


def _before(wiring: Wiring, step: WiringStep, at: int, output: int, trace: Trace) -> Trace | None:
    old, new = wiring.shape(step.inputs[at] or 0), wiring.shape(step.outputs[output])
    if step.is_view and at == 0:
        return _before_a_view(trace, new, old)
    link = next((link for link in step.links_of(at, output) if link.output_axis == trace.axis), None)
    if link is None or (link.reach is None and old[link.axis] != new[trace.axis]):
        return None
    if link.reach is None:
        return trace._replace(axis=link.axis)
    whole = trace.whole_axis(new[trace.axis])
    return whole and whole.scaled(link.reach, old[link.axis])._replace(axis=link.axis)


def factor_at(shape: Shape, position: int, is_one: bool) -> tuple[int, int] | None:
    """The axis in which a factor starts that has so many elements before it, and how many of them are in that axis."""
    for axis, size in enumerate(shape):
        outer, remainder = divmod(position, math.prod(shape[:axis]) or 1)
        if outer and not remainder and size % outer == 0 and (size > outer or (is_one and size == 1)):
            return axis, outer
    return None


def _before_a_view(trace: Trace, new: Shape, old: Shape) -> Trace | None:
    if (found := factor_at(old, math.prod(new[: trace.axis]) * trace.outer, trace.size == 1)) is None:
        return None
    moved, rest = trace._replace(axis=found[0], outer=found[1]), old[found[0]] // found[1]
    if rest % trace.size == 0:
        return moved
    return moved.scaled(Reach(1, 0, 0, trace.size // rest), rest) if trace.size % rest == 0 else None


def _joined(a: Reached | None, b: Reached, shape: Shape, node: Node) -> Reached:
    if a is None or not isinstance(b, Trace):
        return a if isinstance(a, Node) else b
    if not isinstance(a, Trace):
        return a
    if a.size != b.size:
        a, b = a.whole_axis(shape[a.axis]) or a, b.whole_axis(shape[b.axis]) or b
    if a[:3] != b[:3]:
        return node
    first, last = np.minimum(a.first, b.first), np.maximum(a.last, b.last)
    return a._replace(
        first=first, last=last, stride=a.stride if a.stride == b.stride else None, finest=a.finest | b.finest
    )
