"""Defines `receptive_field`, which tells what part of a model's inputs each element of a tensor depends on.

The answers are worked out at fixed sizes on an `AxisFlow`, which lists the model's steps and how each links its axes.
It refers to tensors by number. The size, stride and offset for each axis come from `parts.FieldFinder`, and exact
regions from `regions.find_regions_read`.
"""

from collections.abc import Mapping
from functools import cached_property

from opgraph.analysis.axis_flow import AxisFlow, StaticShape, copy_at_sizes, validate_sizes
from opgraph.analysis.receptive_fields.axis_field import AxisField
from opgraph.analysis.receptive_fields.data_sizes import unknown_shape_error
from opgraph.analysis.receptive_fields.parts import FieldFinder
from opgraph.analysis.receptive_fields.regions import Positions, enclosing_range, find_regions_read
from opgraph.analysis.sizes.requirements import with_named_dims
from opgraph.analysis.sizes.valid import ValidSizes, sizes_from_metadata
from opgraph.arguments import check_int, check_kind
from opgraph.dims.keys import SymbolLike, by_name
from opgraph.errors import ShapeError, UsageError
from opgraph.graph import Graph, Link, Node
from opgraph.graph.argument_checks import check_graph
from opgraph.graph.graph import nodes_with_subgraphs
from opgraph.passes.inliner import with_known_branches_taken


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
        self._latest: tuple[dict[str, int], AxisFlow] | None = None

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The input sizes at which `axes` are worked out: those that were given, and typical ones for the rest."""
        requested = self._requested_sizes
        if requested.keys() >= set(self._graph.symbols):
            return requested
        valid = ValidSizes(self._graph)
        # Unless the model's metadata states its sizes, these aim at twice the common ones, such as 448 for images.
        typical = valid.typical(batch=2, scale=1 if sizes_from_metadata(valid) else 2) or {}
        sizes = valid.recommended(typical | requested) if requested else typical  # This finds valid sizes nearby.
        if not sizes:
            raise ShapeError("no valid input sizes were found, so give some")
        return sizes | requested

    @cached_property
    def axes(self) -> tuple[AxisField, ...]:
        """The field of each axis of the tensor, in each input that it depends on."""
        flow = self._flow_at(self.sizes)
        return FieldFinder(flow).axis_fields(self._find_tensor(flow))

    @cached_property
    def shape(self) -> StaticShape:
        """The shape of the tensor at `sizes`."""
        flow = self._flow_at(self.sizes)
        return flow.shape(self._find_tensor(flow))

    def layers(self) -> list[tuple[Node, tuple[AxisField, ...]]]:
        """Return how the field grows: each node upstream that widens or rescales it, with that node's own field."""
        flow = self._flow_at(self.sizes)
        upstream = find_regions_read(flow, self._find_tensor(flow), None)
        finder, fields = FieldFinder(flow), {}
        for step in flow.steps:
            if any(map(_widens_or_rescales, step.links)) and step.outputs[0] in upstream:
                # Of the steps that one node decomposes into, the last one counts.
                fields[step.node] = finder.axis_fields(step.outputs[0])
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
        if self._latest is not None and self._latest[0] == sizes:
            return self._latest[1]
        graph, open_sizes = self._graph, sizes
        if nodes_with_subgraphs(graph) and sizes.keys() >= set(graph.symbols):
            # A constant or the sizes may decide an If. Only the nodes of its branch then tell what is read.
            graph, open_sizes = copy_at_sizes(graph, validate_sizes(graph, sizes)), {}
            value = graph.value(self.tensor)
            if value.node.graph is graph and not value.is_output:
                graph.add_output(value)  # It stays, even if only a branch that cannot run has used it.
            graph = with_known_branches_taken(graph)
            if not _has_tensor(graph, self.tensor):
                raise UsageError(f"{self.tensor!r} lies in a branch that does not run, and so has no field")
        self._latest = dict(sizes), AxisFlow(graph, open_sizes)
        return self._latest[1]

    def _find_tensor(self, flow: AxisFlow) -> int:
        """Return the tensor's number in a flow, and check that its shape is static there."""
        tensor = flow.find_tensor(self.tensor)
        if flow.types[tensor].static_shape is None:
            raise unknown_shape_error(flow, self.tensor)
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
        tensor: The name of a tensor. The default is the first output. It may lie in a branch of an If, provided that
            constants or the sizes select that branch.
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


def _has_tensor(graph: Graph, name: str) -> bool:
    try:
        graph.value(name)
    except UsageError:
        return False
    return True


def _lies_within(positions: range, size: int) -> bool:
    return not positions or (0 <= positions[0] < size and 0 <= positions[-1] < size)


def _widens_or_rescales(link: Link) -> bool:
    """Return whether a link does more than copy or shift positions."""
    reach = link.reach
    return reach is not None and (reach.stride != 1 or reach.divisor != 1 or reach.first != reach.last)
