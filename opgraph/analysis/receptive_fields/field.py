"""The receptive field of a tensor."""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from functools import cached_property

import attrs
import numpy as np

from opgraph.analysis.axis_flow import Wiring, checked_sizes
from opgraph.analysis.receptive_fields.growth import Trace, traced
from opgraph.analysis.receptive_fields.regions import Positions, regions_read
from opgraph.analysis.sizes.requirements import with_named_inputs
from opgraph.analysis.sizes.valid import ValidSizes
from opgraph.errors import ShapeError, UsageError
from opgraph.graph import Graph, Node

_POSITIONS = 4096  # that are followed along an axis, which covers any period up to that


@attrs.frozen
class AxisField:
    """What the positions along one `axis` of a tensor read of one `input`, away from the borders.

    Position `i` reads at most `size` positions of `input_axis`, none before `offset + i*stride`. If some node lets it
    read them all, that is the `cause`, and the figures are None.
    """

    axis: int
    input: str
    cause: Node | None = None
    input_axis: int | None = None
    size: int | None = None
    stride: Fraction | None = None
    offset: int | None = None
    halo: tuple[int, int] | None = None
    """How far a position reads before, and after, the inputs that it stands for. The second is its look-ahead."""
    grid: int | None = None
    """Shifting the input by a multiple of this shifts the output alike. None if no shift does."""

    @property
    def is_causal(self) -> bool:
        """Whether no position reads a later input than its own."""
        return self.halo is not None and self.halo[1] == 0

    def __str__(self) -> str:
        if self.halo is None:
            return f"axis {self.axis}: all of {self.input}, from {self.cause}"
        ahead = "" if self.size == 1 else ", causal" if self.is_causal else f", look-ahead {self.halo[1]}"
        figures = f"size {self.size}, stride {self.stride}, offset {self.offset}{ahead}"
        return f"axis {self.axis}: {figures}, along axis {self.input_axis} of {self.input}"


class ReceptiveField:
    """The answer of `receptive_field`."""

    def __init__(self, graph: Graph, tensor: str | None = None, sizes: Mapping[str, int] | None = None) -> None:
        named = with_named_inputs(graph)
        self._graph = graph.clone() if named is graph else named
        if tensor is None and not graph.outputs:
            raise UsageError("the model has no output")
        self.tensor = self._graph.outputs[0].name if tensor is None else self._graph.value(tensor).name
        """Its name."""
        self._given = checked_sizes(self._graph, sizes or {})
        self._last: Wiring | None = None

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The input sizes at which `axes` are worked out: those that were given, and otherwise usual ones."""
        if self._given.keys() >= set(self._graph.symbols):
            return self._given
        valid = ValidSizes(self._graph)
        usual = valid.typical(batch=2, scale=2) or {}
        found = valid.recommended(usual | self._given) if self._given else usual
        if not found:
            raise ShapeError("no valid input sizes were found, so give some")
        return found | self._given

    def _wiring(self, sizes: Mapping[str, int]) -> Wiring:
        if self._last is None or self._last.sizes != sizes:
            self._last = Wiring(self._graph, sizes)
        return self._last

    def _number(self, wiring: Wiring) -> int:
        number = wiring.number(self.tensor)
        if wiring.types[number].static_shape is None:
            raise ShapeError(
                f"the shape of {self.tensor!r} does not follow from the input sizes: {wiring.types[number]}"
            )
        return number

    @cached_property
    def axes(self) -> tuple[AxisField, ...]:
        """For each axis of the tensor, and each input that it depends on."""
        wiring = self._wiring(self.sizes)
        return tuple(_axis_fields(wiring, self._number(wiring)))

    def layers(self) -> list[tuple[Node, tuple[AxisField, ...]]]:
        """How it grows: each node upstream that reads more than one position along an axis, with its own field."""
        wiring = self._wiring(self.sizes)
        upstream = regions_read(wiring, self._number(wiring), None)
        found = {}
        for step in wiring.steps:
            is_wide = any(
                link.reach and link.reach[:4] != (1, link.reach.first, link.reach.first, 1) for link in step.links
            )
            if is_wide and step.outputs[0] in upstream:
                found[step.node] = tuple(_axis_fields(wiring, step.outputs[0]))
        return list(found.items())

    def region(
        self, where: Mapping[int, range], sizes: Mapping[str, int] | None = None
    ) -> dict[str, tuple[range, ...]]:
        """For each input, a range on each of its axes outside which nothing can change these elements of the tensor.

        `where` has a range for some axes; the others are whole. The ranges of an input that has no say are empty.
        """
        wiring = self._wiring(self.sizes if sizes is None else sizes)
        shape = wiring.shape(number := self._number(wiring))
        region: list[Positions] = list(map(range, shape))
        for axis, part in where.items():
            if not -len(shape) <= axis < len(shape):
                raise UsageError(f"{self.tensor!r} has the shape {list(shape)}, and so no axis {axis}")
            if not isinstance(part, range) or (
                part and not 0 <= min(part[0], part[-1]) <= max(part[0], part[-1]) < shape[axis]
            ):
                raise UsageError(f"expected a range within the {shape[axis]} positions of axis {axis}, found {part!r}")
            region[axis] = part[:: 1 if part.step > 0 else -1]
        regions = regions_read(wiring, number, region) if all(map(len, region)) else {}
        return {
            name: tuple(range(int(x[0]), int(x[-1]) + 1) for x in regions[tensor] or ())
            if tensor in regions
            else (range(0),) * len(wiring.shape(tensor))
            for name, tensor in wiring.inputs.items()
        }

    def __str__(self) -> str:
        return "\n".join(map(str, self.axes)) or f"{self.tensor} has no axis that depends on an input"

    def __repr__(self) -> str:
        return f"<ReceptiveField of {self.tensor!r}>"


def _axis_fields(wiring: Wiring, tensor: int) -> Iterator[AxisField]:
    for axis, size in enumerate(wiring.shape(tensor)):
        positions = np.arange(_POSITIONS)
        found = traced(wiring, tensor, axis, positions)
        if any(isinstance(trace := found.get(x), Trace) and trace.stride is None for x in wiring.inputs.values()):
            positions = np.unique(np.linspace(0, size - 1, _POSITIONS).astype(np.int64))  # it drifts along the axis
            found = traced(wiring, tensor, axis, positions)
        for name, number in wiring.inputs.items():
            if isinstance(reached := found.get(number), Trace):
                length = wiring.shape(number)[reached.axis]
                if (trace := reached.whole_axis(length)) is not None:
                    yield _figures(AxisField(axis, name), trace, positions, Fraction(length, max(size, 1)))
                    continue
                reached = next(step.node for step in wiring.steps if step.is_view and step.outputs[0] in found)
            if reached is not None:
                yield AxisField(axis, name, reached)


def _figures(field: AxisField, trace: Trace, positions: np.ndarray, ratio: Fraction) -> AxisField:
    stride = ratio if trace.stride is None else trace.stride
    own_first = positions * stride.numerator // stride.denominator
    own_last = -(-(positions + 1) * stride.numerator // stride.denominator) - 1
    offset, ahead = int((trace.first - own_first).min()), int((trace.last - own_last).max())
    grid = math.lcm(*((each / stride).denominator for each in trace.finest)) if trace.stride else None
    size, halo = int((trace.last - trace.first).max()) + 1, (max(-offset, 0), max(ahead, 0))
    return attrs.evolve(field, input_axis=trace.axis, size=size, stride=stride, offset=offset, halo=halo, grid=grid)


def receptive_field(
    graph: Graph, tensor: str | None = None, *, sizes: Mapping[str, int] | None = None
) -> ReceptiveField:
    """What part of the inputs each element of a tensor depends on; by default, of the first output."""
    return ReceptiveField(graph, tensor, sizes)
