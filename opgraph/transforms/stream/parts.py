"""Finds the largest part of a model that could stream, for a refusal to name.

The converter is run once more. Behind each obstacle, it starts afresh at the first tensor that runs along time, as if
that were an input. A tensor's *stage* is the greatest number of such restarts on a path that leads to it:

    x -> Conv -> InstanceNormalization -> Conv -> Conv -> Softmax over time -> y
    0    0       1                        1       1       2

The nodes of one stage form a part. Before a part is suggested, it is cut out of the caller's model and converted.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from opgraph import ops
from opgraph.analysis import Cost
from opgraph.analysis.sizes.requirements import with_named_dims
from opgraph.errors import AdaptationError, OpgraphError
from opgraph.graph import Graph, Node, Value, parameter
from opgraph.transforms.cutting import CutPoints, cut_options, nearest_values
from opgraph.transforms.stream.conversion import Conversion, at_fitting_chunk, least_chunk
from opgraph.transforms.stream.source import Source, prepare_source
from opgraph.transforms.stream.streamed import CannotStream, Streamed
from opgraph.types import TensorType

_MAX_TRIED_PARTS = 4


class Part(NamedTuple):
    """A part of a model.

    Attributes:
        starts: The inner tensors that become its inputs.
        ends: Its outputs.
        macs: Its multiply-accumulates at typical sizes.
        nodes: The number of its nodes that run along time.
    """

    starts: list[str]
    ends: list[str]
    macs: int
    nodes: int


class NotStreamableError(AdaptationError):
    """A node keeps the model from streaming.

    Attributes:
        part: The largest part that could stream, or None.
    """

    part: Part | None = None


def with_largest_part(error: AdaptationError, original: Graph, source: Source) -> AdaptationError:
    """Return an error that also names the largest part that could stream, and whose `node` is the caller's."""
    if error.node is None:
        return error
    original_points = CutPoints(original)
    macs, total = _macs_by_tensor(source.graph)
    try:
        parts = at_fitting_chunk(lambda chunk: _Stages(source, chunk, original_points)).parts(macs)
    except AdaptationError:
        parts = []
    parts.sort(key=lambda part: (part.macs, part.nodes), reverse=True)
    named = with_named_dims(original)
    candidates = (_without_stray_inputs(named, part) for part in parts[:_MAX_TRIED_PARTS])
    part = next((part for part in candidates if _can_stream(named, part, source.symbol.name)), None)

    if part is None:
        advice = "no part that could stream was found before or after it"
    else:
        share = f", with {_percent(part.macs, total)} of the multiply-accumulates," if part.macs and total else ""
        options = cut_options(part.starts, part.ends)
        advice = f"the largest part that could stream{share} is what `opgraph cut` gives with {options}"
    advised = NotStreamableError(f"{error}; {advice}")
    advised.node, advised.part = original_points.original_node(error.node) or error.node, part
    for note in getattr(error, "__notes__", ()):
        advised.add_note(note)
    return advised


def _percent(part: int, total: int) -> str:
    """Return a share in percent. It is rounded down, so that 100% means all."""
    return f"{100 * part // total}%"


def _macs_by_tensor(graph: Graph) -> tuple[dict[str, int], int | None]:
    """Return the multiply-accumulates of each node at typical sizes, by the name of its first output, and their sum.

    The sum is None if those of some node are unknown.
    """
    cost = Cost(graph)
    sizes = cost.valid_sizes.typical() or {}
    counts = {row.node.outputs[0].name: row.macs_dim.evaluate(sizes) for row in cost.nodes if row.macs_dim}
    known = {name: count for name, count in counts.items() if count is not None}
    is_complete = len(known) == len(counts) and not cost.omitted_macs
    return known, sum(known.values()) if is_complete else None


def _without_stray_inputs(original: Graph, part: Part) -> Part:
    """Start a part behind the reshapes with which it begins, if it then needs fewer inputs.

    A group norm ends by reshaping to the shape of its own input. A part that began before that Reshape would keep the
    model's inputs, only to work out the shape.
    """
    starts = []
    for value in map(original.value, part.starts):
        while len(value.users) == 1 and value.users[0].op.is_view and not value.is_output:
            value = value.users[0].outputs[0]
        starts.append(value.name)
    try:
        before, after = (len(original.extract(names, part.ends).inputs) for names in (part.starts, starts))
    except OpgraphError:
        return part
    return part._replace(starts=starts) if after < before else part


def _can_stream(original: Graph, part: Part, name: str) -> bool:
    try:
        graph = original.extract(part.starts, part.ends)
        least_chunk(prepare_source(graph, name))
    except OpgraphError:
        return False
    return True


class _Stages:
    """Converts a model with a restart behind each obstacle, and divides it into parts."""

    def __init__(self, source: Source, chunk: int, points: CutPoints) -> None:
        self._graph, self._points = source.graph, points
        self._conversion = Conversion(source, chunk, {})
        self._results = self._conversion.converter.results
        self._stages = dict.fromkeys(self._graph.inputs, 0)
        self._restarts: set[Value] = set()
        for node in self._graph.nodes:
            self._conversion.convert_node(node)
            stage = max((self._stages[value] for value in _data_operands(node)), default=0)
            for value in node.outputs:
                self._stages[value] = stage + self._restart_at(value)

    def parts(self, macs: dict[str, int]) -> list[Part]:
        """Return the part of each stage that computes anything. `macs` holds the count for each node."""
        members: dict[int, list[Value]] = defaultdict(list)
        for node in self._graph.nodes:
            for value in filter(self._is_computed_in_steps, node.outputs):
                members[self._stages[value]].append(value)
        return [part for stage, values in members.items() if (part := self._part(stage, values, macs)).ends]

    def _restart_at(self, value: Value) -> bool:
        """Put a new input in the place of a value that cannot stream, if possible, and return whether that was done."""
        is_obstacle = isinstance(self._results[value], CannotStream)
        if not is_obstacle or not self._points.has(value) or value.tensor_type.known_dims is None:
            return False
        whole = TensorType(value.dtype, [self._conversion.source.facts.simplify(x) for x in value.tensor_type.dims])
        try:
            self._results[value] = self._conversion.as_chunk(parameter(value.name, whole), whole)
        except AdaptationError:
            return False
        self._restarts.add(value)
        return True

    def _is_computed_in_steps(self, value: Value) -> bool:
        is_input = value in self._restarts or value.made_by(ops.Parameter)
        return isinstance(self._results[value], Streamed) and not is_input

    def _part(self, stage: int, values: list[Value], macs: dict[str, int]) -> Part:
        members = set(values)

        def is_needed_outside(value: Value) -> bool:
            readers = [user for user in value.users if value in _data_operands(user)]
            return value.is_output or any(members.isdisjoint(user.outputs) for user in readers)

        def can_end_at(value: Value) -> bool:
            return value in members and self._points.has(value) and self._can_be_output(value)

        def can_start_at(value: Value) -> bool:
            return value not in members and isinstance(self._results[value], Streamed) and self._points.has(value)

        def upstream_within(value: Value) -> Iterable[Value]:
            return _data_operands(value.node) if value in members else ()

        ends = nearest_values([value for value in values if is_needed_outside(value)], can_end_at, upstream_within)
        starts = nearest_values(ends, can_start_at, lambda value: _data_operands(value.node)) if stage else []
        return Part(
            starts=[value.name for value in starts],
            ends=[value.name for value in ends],
            macs=sum(macs.get(value.name, 0) for value in values),
            nodes=len(values),
        )

    def _can_be_output(self, value: Value) -> bool:
        try:
            self._conversion.output(value)
        except AdaptationError:
            return False
        return True


def _data_operands(node: Node) -> list[Value]:
    """Return the operands of which a node reads more than the shape."""
    return [] if node.op.is_a((ops.Shape, ops.Size)) else [value for value in node.operands if value is not None]
