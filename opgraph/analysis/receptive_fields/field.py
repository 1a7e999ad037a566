"""Defines `receptive_field`, which tells what part of a model's inputs each element of a tensor depends on.

The answers are worked out at fixed sizes on an `AxisFlow`, which lists the model's steps and how each links its axes.
It refers to tensors by number. The size, stride and offset for each axis come from `growth.follow_axis`, and exact
regions from `regions.find_regions_read`.
"""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from functools import cached_property

import attrs
import numpy as np

from opgraph.analysis.axis_flow import AxisFlow, StaticShape, validate_sizes
from opgraph.analysis.receptive_fields.growth import AxisReads, follow_axis
from opgraph.analysis.receptive_fields.regions import Positions, enclosing_range, find_regions_read
from opgraph.analysis.sizes.requirements import with_named_dims
from opgraph.analysis.sizes.valid import ValidSizes
from opgraph.arguments import check_int, check_kind
from opgraph.dims.keys import SymbolLike, by_name
from opgraph.errors import ShapeError, UsageError
from opgraph.graph import Graph, Link, Node
from opgraph.graph.argument_checks import check_graph
from opgraph.types import Array

# How many positions are followed along an axis. Their reads are periodic, and longer periods are not seen whole.
_SAMPLED_POSITIONS = 4096


@attrs.frozen
class AxisField:
    """What the positions along one axis of a tensor read of one input, away from the borders.

    Position `i` reads at most `size` positions of `input_axis`, none before `offset + i*stride`. If some node lets it
    read all of the input, that node is the `cause`, and the attributes after `cause` are None.
    """

    axis: int
    """The axis of the tensor."""
    input: str
    """The name of the model's input."""
    cause: Node | None = None
    """The node that makes each position depend on all of the input, or None if the field is bounded."""
    input_axis: int | None = None
    """The axis of the input along which the field lies."""
    size: int | None = None
    """The most input positions that one position spans."""
    stride: Fraction | None = None
    """How far the field moves from one position to the next. It is below 1 after upsampling."""
    offset: int | None = None
    """Where the field of position 0 starts. Padding makes it negative."""
    halo: tuple[int, int] | None = None
    """How far position `i` reads before `i*stride`, and past `(i + 1)*stride - 1`. The second is its look-ahead."""
    grid: int | None = None
    """Shifting the input by a multiple of this only shifts the output. None if there is no such number."""

    @property
    def is_causal(self) -> bool:
        """Whether no position reads a later input than its own."""
        return self.halo is not None and self.halo[1] == 0

    def __str__(self) -> str:
        if self.halo is None:
            return f"axis {self.axis}: all of {self.input}, from {self.cause}"
        figures = f"size {self.size}, stride {self.stride}, offset {self.offset}"
        if self.size != 1:
            figures += ", causal" if self.is_causal else f", look-ahead {self.halo[1]}"
        return f"axis {self.axis}: {figures}, along axis {self.input_axis} of {self.input}"


class ReceptiveField:
    """The receptive field of one tensor, as `receptive_field` returns it. Each part is worked out when it is asked for.

    It holds a copy of the model, so later edits to the graph do not affect it.
    """

    def __init__(self, graph: Graph, tensor: str | None = None, sizes: Mapping[SymbolLike, int] | None = None) -> None:
        check_graph(graph, "og.receptive_field(GRAPH)")
        named = with_named_dims(graph)
        self._graph = graph.clone() if named is graph else named
        if tensor is None and not graph.outputs:
            raise UsageError("the model has no output")
        self.tensor = self._graph.outputs[0].name if tensor is None else self._graph.value(tensor).name
        """The name of the tensor."""
        self._requested_sizes = validate_sizes(self._graph, {} if sizes is None else sizes)
        self._latest_flow: AxisFlow | None = None

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The input sizes at which `axes` are worked out: those that were given, and typical ones for the rest."""
        requested = self._requested_sizes
        if requested.keys() >= set(self._graph.symbols):
            return requested
        valid = ValidSizes(self._graph)
        typical = valid.typical(batch=2, scale=2) or {}  # These aim at twice the common sizes, such as 448 for images.
        sizes = valid.recommended(typical | requested) if requested else typical  # This finds valid sizes nearby.
        if not sizes:
            raise ShapeError("no valid input sizes were found, so give some")
        return sizes | requested

    @cached_property
    def axes(self) -> tuple[AxisField, ...]:
        """The field of each axis of the tensor, in each input that it depends on."""
        flow = self._flow_at(self.sizes)
        return tuple(_axis_fields(flow, self._find_tensor(flow)))

    def layers(self) -> list[tuple[Node, tuple[AxisField, ...]]]:
        """Return how the field grows: each node upstream that widens or rescales it, with that node's own field."""
        flow = self._flow_at(self.sizes)
        upstream = find_regions_read(flow, self._find_tensor(flow), None)
        fields = {}
        for step in flow.steps:
            if any(map(_widens_or_rescales, step.links)) and step.outputs[0] in upstream:
                # Of the steps that one node decomposes into, the last one counts.
                fields[step.node] = tuple(_axis_fields(flow, step.outputs[0]))
        return list(fields.items())

    def region(
        self, where: Mapping[int, range], sizes: Mapping[SymbolLike, int] | None = None
    ) -> dict[str, tuple[range, ...]]:
        """Return the part of each input that can affect the chosen elements of the tensor.

        Nothing outside that part can change them. Unlike `axes`, this takes the borders into account.

        Args:
            where: A range of positions for some axes of the tensor. The other axes are taken whole.
            sizes: A size for every symbol of the inputs. The default is the attribute `sizes`.

        Returns:
            For each input by name, a range on each of its axes. The ranges of an input that has no effect are empty.

        Raises:
            UsageError: An axis does not exist, or a range does not lie within its axis.
        """
        flow = self._flow_at(self.sizes if sizes is None else by_name(sizes))
        tensor = self._find_tensor(flow)
        region = self._parse_region(where, flow.shape(tensor))
        is_empty = any(len(positions) == 0 for positions in region)
        regions = {} if is_empty else find_regions_read(flow, tensor, region)
        ranges = {}
        for name, source in flow.inputs.items():
            if source in regions:
                ranges[name] = tuple(map(enclosing_range, regions[source] or ()))
            else:
                ranges[name] = (range(0),) * len(flow.shape(source))
        return ranges

    def __str__(self) -> str:
        return "\n".join(map(str, self.axes)) or f"{self.tensor} has no axis that depends on an input"

    def __repr__(self) -> str:
        return f"<ReceptiveField of {self.tensor!r}>"

    def _flow_at(self, sizes: Mapping[str, int]) -> AxisFlow:
        """Return the model's axis flow at these sizes, reusing the latest one if it fits."""
        if self._latest_flow is None or self._latest_flow.sizes != sizes:
            self._latest_flow = AxisFlow(self._graph, sizes)
        return self._latest_flow

    def _find_tensor(self, flow: AxisFlow) -> int:
        """Return the tensor's number in a flow, and check that its shape is static there."""
        tensor = flow.find_tensor(self.tensor)
        tensor_type = flow.types[tensor]
        if tensor_type.static_shape is None:
            raise ShapeError(f"the shape of {self.tensor!r} does not follow from the input sizes: {tensor_type}")
        return tensor

    def _parse_region(self, where: Mapping[int, range], shape: StaticShape) -> list[Positions]:
        """Check the caller's ranges, and return an ascending range for every axis."""
        call = "field.region({2: range(0, 8)})"
        check_kind(where, Mapping, "where", "a dict from axes to ranges", call)
        region: list[Positions] = [range(size) for size in shape]
        for axis, part in where.items():
            if not -len(shape) <= check_int(axis, "an axis", call) < len(shape):
                raise UsageError(f"{self.tensor!r} has the shape {list(shape)}, and so no axis {axis}")
            if not isinstance(part, range) or not _lies_within(part, shape[axis]):
                raise UsageError(f"expected a range within the {shape[axis]} positions of axis {axis}, found {part!r}")
            region[axis] = part if part.step > 0 else part[::-1]
        return region


def receptive_field(
    graph: Graph, tensor: str | None = None, *, sizes: Mapping[SymbolLike, int] | None = None
) -> ReceptiveField:
    """Return what part of the inputs each element of a tensor depends on.

    Args:
        graph: The model.
        tensor: The name of any tensor outside its subgraphs. The default is the first output.
        sizes: The sizes of some input symbols, at which to work the field out. The others get typical sizes.

    Raises:
        UsageError: The model has no output, or a size is not a positive integer for one of its symbols.

    Example:
        >>> x = og.parameter("x", "float32", [1, 1, "T"])
        >>> y = ops.Conv(strides=[2])(x, np.ones((1, 1, 5), "float32"))
        >>> field = og.receptive_field(og.Graph([x], [y]))
        >>> print(field.axes[2])
        axis 2: size 5, stride 2, offset 0, look-ahead 3, along axis 2 of x
        >>> field.region({2: range(3, 4)}, {"T": 20})["x"][2]
        range(6, 11)
    """
    return ReceptiveField(graph, tensor, sizes)


def _lies_within(positions: range, size: int) -> bool:
    return not positions or (0 <= positions[0] < size and 0 <= positions[-1] < size)


def _widens_or_rescales(link: Link) -> bool:
    """Return whether a link does more than copy or shift positions."""
    reach = link.reach
    return reach is not None and (reach.stride != 1 or reach.divisor != 1 or reach.first != reach.last)


def _axis_fields(flow: AxisFlow, tensor: int) -> Iterator[AxisField]:
    """Yield the field of each axis of a tensor, in each input that it depends on."""
    for axis, size in enumerate(flow.shape(tensor)):
        positions = np.arange(_SAMPLED_POSITIONS)
        dependences = follow_axis(flow, tensor, axis, positions)
        on_inputs = (dependences.get(source) for source in flow.inputs.values())
        if any(isinstance(reads, AxisReads) and reads.stride is None for reads in on_inputs):
            # Without a fixed stride the field drifts along the axis, so sample the axis from end to end instead.
            positions = np.unique(np.linspace(0, size - 1, _SAMPLED_POSITIONS).astype(np.int64))
            dependences = follow_axis(flow, tensor, axis, positions)

        for name, source in flow.inputs.items():
            dependence = dependences.get(source)
            if isinstance(dependence, AxisReads):
                input_length = flow.shape(source)[dependence.axis]
                reads = dependence.on_whole_axis(input_length)
                if reads is not None:
                    yield _measure_field(axis, name, reads, positions, Fraction(input_length, max(size, 1)))
                else:  # A reshape has scattered the reads over the input's axis. The earliest one is named.
                    reshapes = (step for step in flow.steps if step.is_view and step.outputs[0] in dependences)
                    yield AxisField(axis, name, cause=next(reshapes).node)
            elif dependence is not None:
                yield AxisField(axis, name, cause=dependence)


def _measure_field(axis: int, input_name: str, reads: AxisReads, positions: Array, size_ratio: Fraction) -> AxisField:
    """Return the size, stride and offset of a field, given what some positions along the axis read of the input.

    `size_ratio` is the length of the input's axis over that of the tensor's. It stands in for a stride that varies.
    """
    stride = size_ratio if reads.stride is None else reads.stride
    # Position `i` stands for the inputs from `floor(i*stride)` to `ceil((i + 1)*stride) - 1`.
    own_first = positions * stride.numerator // stride.denominator
    own_last = ((positions + 1) * stride.numerator - 1) // stride.denominator
    offset = int((reads.first - own_first).min())
    look_ahead = int((reads.last - own_last).max())
    grid = None
    if reads.stride:
        # A shift of the input must move every tensor on the way by a whole number of positions. A shift of 1
        # moves a tensor by `path_stride / stride`, so the shift must be a multiple of each such denominator.
        grid = math.lcm(*((path_stride / stride).denominator for path_stride in reads.path_strides))
    return AxisField(
        axis,
        input_name,
        input_axis=reads.axis,
        size=int((reads.last - reads.first).max()) + 1,
        stride=stride,
        offset=offset,
        halo=(max(-offset, 0), max(look_ahead, 0)),
        grid=grid,
    )
