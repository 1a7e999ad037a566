"""Follows axes through a whole model at fixed input sizes.

Receptive fields, tiling and padding all ask which input positions an output position reads. `AxisFlow` flattens a model
into a list of steps, each with the description of its axes (an `AxisMap`). An op that describes none is replaced by the
steps of its decomposition, if it has one. Tensors are identified by number rather than by `Value`. Two flows of one
model at different sizes thus give a tensor the same number, as long as its ops decompose in the same way, and can be
compared step by step.

`AxisTracker` walks forward over those steps. It starts from some axes, and finds the parts of later tensors' axes that
hold their positions. Each such part is a `Track`. For an axis T of 8 positions:

    Tensor                    Shape        Tracks
    x                         [3, 8]       all of axis 1
    y = x[:, ::2]             [3, 4]       all of axis 1, after a window with a stride of 2
    z = Reshape(y, [6, 2])    [6, 2]       2 positions of axis 0 after an outer size of 3, and all of axis 1
    Reshape(y, [4, 3])        [4, 3]       both axes, in an unknown order. The track stops, as it is cut unevenly.
    ReduceSum(y, axes=[1])    [3, 1]       none. The track stops, as it is reduced.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from opgraph import ops
from opgraph.dims.keys import SymbolLike, by_name
from opgraph.errors import UsageError, unknown_name_error
from opgraph.graph import Graph, Link, Node, Op, Value
from opgraph.graph.axes import FactorKind
from opgraph.graph.axis_map import AxisMap, Passage, axis_map
from opgraph.graph.sub_axes import SubAxis, axes_spanned, split_sub_axis
from opgraph.graph.transformer import Transformer
from opgraph.passes.randomness import is_random
from opgraph.types import TensorType

StaticShape = tuple[int, ...]
Payload = TypeVar("Payload")

_SHAPE_READERS = (ops.Shape, ops.Size)


class FlowStep(NamedTuple):
    """One node of the model, which may be a Constant, or one node of its decomposition.

    Attributes:
        node: The model's own node, which is the one to name in a report or an error.
        op: The op of this step. Within a decomposition it differs from `node.op`.
        inputs: The numbers of the tensors that the step reads, with None for an omitted input.
        outputs: The numbers of the tensors that it gives.
        axes: The description of its axes. If the op gives none, or a shape is not static, every axis is opaque.
        is_random: Whether it gives other numbers in each run.
    """

    node: Node
    op: Op
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    axes: AxisMap
    is_random: bool

    @property
    def links(self) -> Sequence[Link]:
        """How the axes are linked. If there are none, the step reads all of every input, unless it is a view."""
        return self.axes.links

    @property
    def is_view(self) -> bool:
        """Whether the step has no links and only reshapes its first input, keeping the order of the elements."""
        return self.axes.is_reshape

    @property
    def reads_only_shapes(self) -> bool:
        """Whether the outputs depend on the shape of the input, but not on its elements."""
        return self.op.is_a(_SHAPE_READERS)

    def input_tensor(self, index: int) -> int:
        """Return the number of the tensor at an input that is known not to be omitted."""
        tensor = self.inputs[index]
        assert tensor is not None
        return tensor

    def links_between(self, input_index: int, output_index: int) -> list[Link]:
        """Return the links from one input to one output. A link whose `output` is None is for all outputs."""
        return self.axes.links_between(input_index, output_index)


def validate_sizes(graph: Graph, sizes: Mapping[SymbolLike, int]) -> dict[str, int]:
    """Return the sizes as plain integers. Raise a `UsageError` unless each is positive and names an input symbol."""
    sizes = by_name(sizes)
    symbols = dict.fromkeys(graph.symbols)
    for name, size in sizes.items():
        if name not in symbols:
            raise unknown_name_error("symbol", name, symbols)
        if isinstance(size, bool) or not hasattr(size, "__index__") or size < 1:
            raise UsageError(f"{name} must be an integer from 1 on, found {size!r}")
    return {name: int(size) for name, size in sizes.items()}


class AxisFlow(Transformer[int]):
    """The steps of a model at fixed sizes.

    The constructor walks a private copy of the model. The base class calls `visit` for each node, and keeps what that
    returns in `results`, which thus maps each value of the copy to its tensor number.

    Args:
        model: The model, which is not changed.
        sizes: A size for every symbol of its inputs.

    Attributes:
        sizes: The same sizes, as plain integers.
        steps: The steps, in topological order.
        types: The type of each tensor, by number.
        holds_data: For each tensor, whether it depends on the elements of the inputs. Weights and shapes do not.
        inputs: The number of each required input, by name.
        outputs: The numbers of the model's outputs, in order.
    """

    def __init__(self, model: Graph, sizes: Mapping[SymbolLike, int]) -> None:
        super().__init__()
        self.sizes = validate_sizes(model, sizes)
        missing = [name for name in model.symbols if name not in self.sizes]
        if missing:
            raise UsageError(f"a size is needed for {', '.join(missing)}")
        self._graph = graph = copy_at_sizes(model, self.sizes)
        self.steps: list[FlowStep] = []
        self.types: list[TensorType] = []
        self.holds_data: list[bool] = []

        required_inputs = set(graph.required_inputs)
        for value in graph.inputs:
            self.results[value] = self._add_tensor(value, holds_data=value in required_inputs)
        for node, original in zip(graph.nodes, model.nodes):
            self._model_node = original  # The steps of a decomposition are attributed to it as well.
            self.run([node])
        self.inputs = {value.name: self.results[value] for value in graph.required_inputs}
        self.outputs = [self.results[value] for value in graph.outputs]

    def find_tensor(self, name: str) -> int:
        """Return the number of the model's tensor of this name."""
        value = self._graph.value(name)
        if value not in self.results:
            raise UsageError(f"{name!r} lies in a loop, or in a branch that may not run, and so has no field")
        return self.results[value]

    def shape(self, tensor: int) -> StaticShape:
        """Return the shape of a tensor, or `()` if it is not static. A tensor that has links has a static shape."""
        return self.types[tensor].static_shape or ()

    def visit(self, node: Node) -> Sequence[int]:
        """Add the step or the steps for a node, and return the numbers of its outputs."""
        op, inputs = node.op, tuple(self.results_of(node.operands))
        input_types = [None if value is None else value.tensor_type for value in node.operands]
        output_types = [value.tensor_type for value in node.outputs]
        all_types = (*input_types, *output_types)
        is_static = not node.subgraphs and all(x is None or x.static_shape is not None for x in all_types)
        axes = axis_map(op, input_types, output_types) if is_static and inputs else None
        reads_data = any(self.holds_data[tensor] for tensor in inputs if tensor is not None)
        holds_data = reads_data and not op.is_a(_SHAPE_READERS)

        if holds_data and is_static and axes is None:
            decomposed_outputs = self.decompose(node)  # The list is empty if the op has no decomposition.
            if len(decomposed_outputs) >= len(node.outputs):
                return self.run_decomposition(decomposed_outputs)
        outputs = tuple(self._add_tensor(value, holds_data) for value in node.outputs)
        axes = axes or AxisMap(input_types, output_types, ())
        self.steps.append(FlowStep(self._model_node, op, inputs, outputs, axes, is_random(node)))
        return outputs

    def _add_tensor(self, value: Value, holds_data: bool) -> int:
        """Record a tensor, and return its number."""
        self.types.append(value.tensor_type)
        self.holds_data.append(holds_data)
        return len(self.types) - 1


def copy_at_sizes(model: Graph, sizes: Mapping[str, int]) -> Graph:
    """Return a copy of the model with its symbols fixed, or raise a `ShapeError` if it does not run at these sizes."""
    graph = model.clone()
    # The types that the file declares (the hints) may be for other sizes. They stay only where a shape rule needs them.
    for subgraph in graph.walk():
        for node in subgraph.nodes:
            for value in node.outputs:
                if value.hint is not None and not node.op.reads_hints:
                    value.hint = None
    graph.assume(sizes)
    graph.infer()
    return graph


class Track(NamedTuple, Generic[Payload]):
    """A part of an axis that holds tracked positions.

    Attributes:
        part: Where they lie in their tensor.
        payload: What the tracker's user knows about them, or None if their order has been lost.
    """

    part: SubAxis[int]
    payload: Payload | None


Tracks: TypeAlias = list[Track[Payload]]
"""The tracks of one axis, outermost first."""

# For each output of a step and each of its axes, this has the tracks that come from the various input axes.
_Arrivals: TypeAlias = list[list[list[Tracks[Payload]]]]


class Stop(NamedTuple):
    """A place where tracked positions cannot be followed in order.

    Attributes:
        step: The step that reads them.
        input: The index of the input that has them.
        passage: Which part of that input stops (`start`), and why: its `kind` says how the op treats that part.
    """

    step: FlowStep
    input: int
    passage: Passage[int]


def unordered(axis: int, size: int) -> Tracks[Payload]:
    """Return the tracks of an axis that holds tracked positions in an unknown order."""
    return [Track(SubAxis(axis, 1, size), None)] if size > 1 else []


class AxisTracker(Generic[Payload]):
    """Follows parts of axes forward through a flow. Call `seed` for each of them, and then `run`.

    A payload, such as a name, is passed on unchanged. A subclass whose payload says more about the positions overrides
    `payload_of_piece`, `through_window` and `common_payload`.

    Attributes:
        flow: The flow.
        tracks: For each tensor that holds tracked positions, by its number, the tracks of each axis. The list is empty
            for a tensor whose shape is not static.
        stops: The places where a track ends or loses its order, in the order of the steps.
    """

    def __init__(self, flow: AxisFlow) -> None:
        self.flow = flow
        self.tracks: dict[int, list[Tracks[Payload]]] = {}
        self.stops: list[Stop] = []

    def seed(self, tensor: int, part: SubAxis[int], payload: Payload | None) -> None:
        """Start a track in a tensor that no step gives, such as an input. Its shape must be static."""
        axes = self.tracks.setdefault(tensor, [[] for _ in self.flow.shape(tensor)])
        axes[part.axis] = sorted([*axes[part.axis], Track(part, payload)], key=lambda track: track.part)

    def run(self) -> None:
        """Fill in `tracks` and `stops`."""
        for step in self.flow.steps:
            if not step.reads_only_shapes and any(tensor in self.tracks for tensor in step.inputs):
                self.follow(step)

    def tracked_inputs(self, step: FlowStep) -> dict[int, int]:
        """Return the number of each tensor with tracked positions that a step reads, by the index of the input."""
        return {index: x for index, x in enumerate(step.inputs) if x is not None and x in self.tracks}

    def follow(self, step: FlowStep) -> None:
        """Record the tracks of a step's outputs."""
        sources = self.tracked_inputs(step)
        if step.is_view and list(sources) == [0]:
            self._store(step.outputs[0], self.reshape(step, sources[0], step.outputs[0]))
            return
        arrivals: _Arrivals[Payload] = [[[] for _ in self.flow.shape(y)] for y in step.outputs]
        for index, source in sources.items():
            if not self.tracks[source] or step.is_view:
                self._scatter(step, index, arrivals, range(len(arrivals)))
                continue
            for tracks in filter(None, self.tracks[source]):
                self._follow_axis(step, index, tracks, arrivals)
        for tensor, by_axis in zip(step.outputs, arrivals):
            axes = [SubAxis(axis, 1, size) for axis, size in enumerate(self.flow.shape(tensor))]
            self._store(tensor, [self.merge(step, axis, parts) if parts else [] for axis, parts in zip(axes, by_axis)])

    def reshape(self, step: FlowStep, source: int, target: int) -> list[Tracks[Payload]]:
        """Return the tracks of the tensor `target`, which has the elements of `source` in the same order."""
        before, after = self.flow.shape(source), self.flow.shape(target)
        if before == after:
            return list(self.tracks[source])
        if 0 in after:
            return [unordered(axis, size) for axis, size in enumerate(after)]
        axes: list[Tracks[Payload]] = [[] for _ in after]
        scrambled: set[int] = set()
        for track in itertools.chain(*self.tracks[source]):
            pieces = self._split(track, before, after) if track.part.size > 1 else []
            if pieces is None:
                self.stops.append(Stop(step, 0, Passage(FactorKind.OPAQUE, track.part, tensor=0)))
                scrambled.update(axes_spanned(track.part.position(before), track.part.size, after))
            for piece in pieces or ():
                axes[piece.part.axis].append(piece)
        return [unordered(axis, size) if axis in scrambled else axes[axis] for axis, size in enumerate(after)]

    def merge(self, step: FlowStep, axis: SubAxis[int], arrivals: Sequence[Tracks[Payload]]) -> Tracks[Payload]:
        """Return the tracks of a whole output axis, from those that one or more input axes bring to it."""
        if all(tracks == arrivals[0] for tracks in arrivals):
            return arrivals[0]
        # All tracks are cut at each other's edges, by reshaping the axis so that each edge ends an axis.
        tracks = list(itertools.chain(*arrivals))
        edges = {edge for part, _ in tracks for edge in (part.outer, part.outer * part.size)}
        spans = list(itertools.pairwise(sorted({1, axis.size, *edges})))
        if axis.size < 2 or any(end % start for start, end in spans):
            return unordered(axis.axis, axis.size)
        shape = [end // start for start, end in spans]
        payloads: dict[SubAxis[int], list[Payload | None]] = {}
        for part, payload in tracks:
            for piece in self._split(Track(part._replace(axis=0), payload), [axis.size], shape) or ():
                outer, _ = spans[piece.part.axis]
                payloads.setdefault(SubAxis(axis.axis, outer, piece.part.size), []).append(piece.payload)
        return [Track(part, self.common_payload(payloads[part])) for part in sorted(payloads)]

    def payload_of_piece(self, payload: Payload, whole: SubAxis[int], piece: SubAxis[int]) -> Payload | None:
        """Return the payload of one piece of a part that is split. Both are given as they lie in the same axis."""
        return payload

    def through_window(self, tracks: Tracks[Payload], size: int, passage: Passage[int]) -> Payload | None:
        """Return the payload of an output axis after a window has slid over an axis with these tracks and this size."""
        return tracks[0].payload if tracks[0].part.size == size else None

    def common_payload(self, payloads: Sequence[Payload | None]) -> Payload | None:
        """Return the payload of positions that each read several tracks, or None if those do not agree."""
        return payloads[0] if all(payload == payloads[0] for payload in payloads) else None

    def _store(self, tensor: int, axes: list[Tracks[Payload]]) -> None:
        if any(axes) or self.flow.types[tensor].static_shape is None:
            self.tracks[tensor] = axes

    def _split(self, track: Track[Payload], before: Sequence[int], after: Sequence[int]) -> Tracks[Payload] | None:
        """Return the pieces of a track after a reshape, or None if that cuts it unevenly."""
        part, payload = track
        tracks: Tracks[Payload] = []
        for start, end in split_sub_axis(part, before, after):
            if end is None:
                return None
            if payload is None or start == part:
                tracks.append(Track(end, payload))
            else:
                tracks.append(Track(end, self.payload_of_piece(payload, part, start)))
        return tracks

    def _follow_axis(self, step: FlowStep, index: int, tracks: Tracks[Payload], arrivals: _Arrivals[Payload]) -> None:
        """Add what one axis of an input brings to the `arrivals` at the outputs."""
        axis = tracks[0].part.axis
        size = self.flow.shape(step.input_tensor(index))[axis]
        passages = step.axes.forward(index, SubAxis(axis, 1, size))
        for passage in passages:
            arrived = self._through_passage(tracks, size, passage)
            if arrived is None:
                self.stops.append(Stop(step, index, passage))
            output_axis = passage.axis
            if passage.tensor is None or output_axis is None:
                continue
            if arrived is None:
                arrived = unordered(output_axis, self.flow.shape(step.outputs[passage.tensor])[output_axis])
            if arrived:
                arrivals[passage.tensor][output_axis].append(arrived)
        if not any(passage.kind in (FactorKind.REDUCTION, FactorKind.SCAN) for passage in passages):
            reached = {passage.tensor for passage in passages}
            self._scatter(step, index, arrivals, [output for output in range(len(arrivals)) if output not in reached])

    def _through_passage(self, tracks: Tracks[Payload], size: int, passage: Passage[int]) -> Tracks[Payload] | None:
        """Return the tracks that an axis of this size brings to the end of a passage, or None if they stop."""
        end, reach = passage.end, passage.link and passage.link.reach
        if end is None:
            is_broadcast = size == 1 and passage.tensor is not None
            return [] if is_broadcast else None
        if not reach or (end.size == size and (reach.stride, reach.divisor, reach.first, reach.last) == (1, 1, 0, 0)):
            return [Track(SubAxis(end.axis, part.outer, part.size), payload) for part, payload in tracks]
        payload = self.through_window(tracks, size, passage)
        return None if payload is None else [Track(end, payload)]

    def _scatter(self, step: FlowStep, index: int, arrivals: _Arrivals[Payload], outputs: Sequence[int]) -> None:
        """Note that positions of an input may turn up on any axis of some outputs that no axis of that input feeds."""
        for output in outputs:
            fed = step.axes.output_axes_fed_by(index, output)
            for axis, size in enumerate(self.flow.shape(step.outputs[output])):
                if axis not in fed and size > 1:
                    arrivals[output][axis].append(unordered(axis, size))
