"""Proves that the samples of a symbolic batch stay apart, whatever their number is.

A symbol on the batch axis may just as well be a sequence length. It is a batch only if each sample's part of every
output is computed from that sample alone, and depends neither on the number of samples nor on the sample's position.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opgraph import ops
from opgraph.analysis.value_range import Frame
from opgraph.dims import Condition, Dim, at_least, symbol
from opgraph.dims.expr import ONE, ZERO, as_dim, product
from opgraph.errors import AdaptationError, OpgraphError
from opgraph.graph import Graph, Node, Value, parameter
from opgraph.graph.inference.session import depends_only_on_inputs
from opgraph.graph.transformer import Transformer
from opgraph.transforms.batch.batch_dim import Dims, Place, place_in, quotient
from opgraph.transforms.batch.parallel_axes import lanes_of
from opgraph.transforms.common import refusal
from opgraph.types import ElementType
from opgraph.types.value_types import ValueRange

_MIXES = "the samples are not known to stay apart here"
_COUNTS = "its result may depend on the number of samples"


class _Numbering(NamedTuple):
    """The elements of sample `i` are `i*stride` plus something within `span`, as those of `arange(batch)` are.

    With a `column`, that holds only for this position on the last axis. If it `is_regular`, what is added to
    `i*stride` is the same for all samples. Such a tensor may serve only as indices.
    """

    stride: Dim
    span: ValueRange
    column: int | None = None
    is_regular: bool = True


class _Samples(NamedTuple):
    """A tensor whose `axis` is `[outer, batch, rest]`, and in which each sample's part depends on no other."""

    axis: int
    outer: Dim = ONE
    numbering: _Numbering | None = None


class _Count:
    """A tensor that is computed from the number of samples, such as a shape."""


_COUNT = _Count()
_State = _Samples | _Count | None  # None for a tensor that has nothing to do with the batch


class _AnyInputs(Frame):
    """Gives bounds that hold for all inputs. By default, a model's integer inputs are taken for masks."""

    def is_from_caller(self, value: Value) -> bool:
        return False


def check_independence(graph: Graph, count: Dim, axes: Mapping[Value, int]) -> None:
    """Raise an `AdaptationError` unless the samples stay apart.

    Args:
        graph: The model.
        count: The symbol for the number of samples.
        axes: The batch axis of each input and output that has one. All other outputs must be free of the batch.
    """
    prover = _Prover(count, _AnyInputs(graph.infer(hints=False)))
    for value in graph.inputs:
        prover.results[value] = _Samples(axes[value]) if value in axes and value.shape[axes[value]] == count else None
    prover.run(graph.nodes)
    for value in graph.outputs:
        found, name = prover.results[value], value.name
        if value not in axes:
            if found is not None:
                raise refusal(value.node, f"the output {name!r} depends on the batch, so it cannot be shared")
        elif found is None:
            raise refusal(value.node, f"the output {name!r} is the same for any batch, but is not named as shared")
        elif not isinstance(found, _Samples) or found.numbering is not None:
            raise refusal(value.node, _COUNTS)
        elif found != _Samples(axes[value]):
            raise refusal(value.node, f"the samples of the output {name!r} lie along its axis {found.axis}")


def output_places(node: Node, inputs: Mapping[int, tuple[Dims, Place]]) -> list[Place] | None:
    """Where the batch lies in each output of a node, or None if its samples may not stay apart.

    `inputs` has one sample's dims, and the place of the batch, for each input that is to hold a batch.
    """
    count = symbol("number of samples", 1)
    prover, operands = _Prover(count, None), list(node.inputs)
    prover.results.update((value, None) for value in operands if value is not None)
    for at, (dims, place) in inputs.items():
        operands[at] = parameter(f"input_{at}", node.inputs[at].tensor_type.like(place.shape(dims, count)))
        prover.results[operands[at]] = _Samples(place.axis or 0, place.outer)
    try:
        trial = Node(node.op, operands, outputs=len(node.outputs))
        prover.run([trial])
    except OpgraphError:
        return None
    states = [prover.results[value] for value in trial.outputs]
    places = [Place(each.axis, each.outer) for each in states if isinstance(each, _Samples) and not each.numbering]
    return places if len(places) == len(states) else None


class _Prover(Transformer[_State]):
    """Follows the batch through the nodes, and raises at the first one at which the samples may meet."""

    def __init__(self, count: Dim, frame: Frame | None) -> None:
        super().__init__()
        self._count, self._frame = count, frame

    def visit(self, node: Node) -> list[_State]:
        pairs = zip(node.outputs, self._outputs(node), strict=True)
        return [None if state is _COUNT and self._is_known_without_count(value) else state for value, state in pairs]

    def _has_count(self, formula: Dim | Condition) -> bool:
        return not self._count.variables.isdisjoint(formula.variables)

    def _is_known_without_count(self, value: Value) -> bool:
        """Whether all elements have formulas, none of which has the number of samples in it."""
        elements = value.tensor_type.elements
        for item in (None,) if elements is None else elements:
            if isinstance(item, Dim | Condition):
                if self._has_count(item) or not depends_only_on_inputs(item):
                    return False
            elif not isinstance(item, int | float):
                return False
        return True

    def _outputs(self, node: Node) -> Sequence[_State]:
        op, states = node.op, [x and self.results[x] for x in node.operands]
        if not node.operands:  # a constant, or sizes that are read from the inputs
            return [_COUNT if self._mentions_count(value) else None for value in node.outputs]
        if all(state is None for state in states):
            return [None] * len(node.outputs)
        if node.subgraphs and not op.has_decomposition:
            return self._of_control_flow(node)
        if not op.is_registered and not op.has_decomposition:
            raise refusal(node, "the op is unknown, and so is what it would make of a batch")
        for value in filter(None, (*node.inputs, *node.outputs)):
            if value.tensor_type.known_dims is None:
                raise refusal(node, f"{value.name!r} must be a tensor of known rank, found {value.local_type}")
        if op.is_a((ops.Shape, ops.Size)):
            return [_COUNT]
        samples = {at: state for at, state in enumerate(states) if isinstance(state, _Samples)}
        if not samples:
            return self._of_sizes(node)
        if (picked := self._picked(node, samples)) is not None:
            return [picked]
        if any(state is _COUNT and not _gives_only_a_shape(node, at) for at, state in enumerate(states)):
            return self._decomposed(node, _COUNTS)
        found = self._viewed(node, samples) if op.is_view else self._in_a_lane(node, samples)
        if found is None or not all(self._fits(node, value, state) for value, state in zip(node.outputs, found)):
            return self._decomposed(node, _MIXES)
        if any(state.numbering for state in samples.values()):
            return [found[0]._replace(numbering=self._numbering(node, samples))]
        return found

    def _mentions_count(self, value: Value) -> bool:
        return any(isinstance(x, Dim | Condition) and self._has_count(x) for x in value.tensor_type.elements or ())

    def _fits(self, node: Node, value: Value, state: _Samples) -> bool:
        """Whether one sample's part of an output has the same shape for any number of samples."""
        dims = list(value.tensor_type.dims)
        rest = quotient(dims[state.axis], state.outer * self._count)
        if rest is None:
            return False
        dims[state.axis] = rest
        needs_formulas = any(self.results[x] is _COUNT for x in node.inputs if x is not None)
        return not any(self._has_count(dim) or (needs_formulas and not depends_only_on_inputs(dim)) for dim in dims)

    def _of_sizes(self, node: Node) -> Sequence[_State]:
        """For a node that takes the number of samples but no samples. It may make a tensor with a part for each."""
        op, value = node.op, node.outputs[0]
        dims = [dim for output in node.outputs for dim in output.tensor_type.dims]
        if all(depends_only_on_inputs(dim) and not self._has_count(dim) for dim in dims):
            return [_COUNT] * len(node.outputs)
        made = _Samples(next((axis for axis, dim in enumerate(value.tensor_type.dims) if self._has_count(dim)), 0))
        if value.tensor_type.rank and self._fits(node, value, made):
            has_plain_data = self.results[node.inputs[0]] is None
            if op.is_a(ops.ConstantOfShape) or (op.is_a((ops.Expand, ops.Tile)) and has_plain_data):
                if not op.is_a(ops.Expand) or self._is_broadcast(node, made.axis):
                    return [made]
            elif op.is_a(ops.Range) and (numbering := self._of_range(node)) is not None:
                return [made._replace(numbering=numbering)]
        return self._decomposed(node, _COUNTS)

    @staticmethod
    def _is_broadcast(expand: Node, axis: int) -> bool:
        before, after = expand.inputs[0].tensor_type, expand.outputs[0].tensor_type
        own_axis = axis - (after.rank - before.rank)
        return own_axis < 0 or before.dims[own_axis] == 1

    def _of_range(self, node: Node) -> _Numbering | None:
        start, step = self._scalar(node.inputs[0]), self._scalar(node.inputs[2])
        if start is None or step is None or step.lower < 0:
            return None
        each = node.outputs[0].tensor_type.dims[0] // self._count
        return _Numbering(step * each, ValueRange(start, start + step * (each - 1)))

    def _scalar(self, value: Value) -> Dim | None:
        """The formula for a single integer that has nothing to do with the batch."""
        kind = value.tensor_type
        if self.results[value] is not None or not kind.dtype.is_integer or len(kind.elements or ()) != 1:
            return None
        (item,) = kind.elements or ()
        return as_dim(item) if isinstance(item, int | Dim) else None

    def _viewed(self, node: Node, samples: Mapping[int, _Samples]) -> list[_Samples] | None:
        if list(samples) != [0]:
            return None
        x, dims = samples[0], node.outputs[0].tensor_type.dims
        position = product(node.inputs[0].tensor_type.dims[: x.axis]) * x.outer
        for axis in (axis for axis, dim in enumerate(dims) if self._has_count(dim)):
            if (place := place_in(axis, dims, position)) is not None:
                return [_Samples(axis, place.outer)]
        return None

    def _in_a_lane(self, node: Node, samples: Mapping[int, _Samples]) -> list[_Samples] | None:
        outers = {state.outer for state in samples.values()}
        for lane in lanes_of(node) if len(outers) == 1 else ():
            if any(at not in lane.inputs or lane.inputs[at].axis != state.axis for at, state in samples.items()):
                continue
            sizes = {at: node.inputs[at].tensor_type.dims[link.axis] for at, link in lane.inputs.items()}
            length = node.outputs[0].tensor_type.dims[lane.axes[0]]
            if all(
                size == length if at in samples else size == 1 and lane.inputs[at].broadcasts
                for at, size in sizes.items()
            ):
                return [_Samples(axis, next(iter(outers))) for axis in lane.axes]
        return None

    def _numbering(self, node: Node, samples: Mapping[int, _Samples]) -> _Numbering:
        """What a node makes of the numbers of the samples, on their way to being used as indices."""
        op, result = node.op, node.outputs[0].tensor_type
        (at, numbering), *more = [(at, state.numbering) for at, state in samples.items() if state.numbering]
        if not more and numbering.column is None and result.dtype in (ElementType.INT32, ElementType.INT64):
            low, high = numbering.span
            if at == 0 and (op.is_view or op.is_a((ops.Expand, ops.Transpose, ops.Cast))):
                return numbering
            if op.is_a(ops.Mul) and (factor := self._scalar(node.inputs[1 - at])) is not None and factor.lower >= 0:
                return numbering._replace(
                    stride=numbering.stride * factor, span=ValueRange(low * factor, high * factor)
                )
            if op.is_a(ops.Add) and (span := self._bounds(node.inputs[1 - at])) is not None:
                is_regular = numbering.is_regular and 1 - at not in samples
                return numbering._replace(span=ValueRange(low + span[0], high + span[1]), is_regular=is_regular)
            joins_columns = isinstance(op, ops.Concat) and op.axis % result.rank == result.rank - 1
            if joins_columns and all(x.tensor_type.dims[-1] == 1 for x in node.inputs):
                return numbering._replace(column=at)
        raise refusal(node, "its result may depend on a sample's position in the batch")

    def _bounds(self, value: Value) -> ValueRange | None:
        frame = self._frame
        return frame.bounds(value) if frame is not None and value.node.graph is frame.types.graph else None

    def _picked(self, node: Node, samples: Mapping[int, _Samples]) -> _Samples | None:
        """For a Gather, a GatherND or a ScatterND in which each sample's indices point into that very sample."""
        op, x, indices = node.op, samples.get(0), samples.get(1)
        if x is None or x.numbering or x.outer != 1 or indices is None or indices.numbering is None:
            return None
        stride, (low, high), column, is_regular = indices.numbering
        data = node.inputs[0].tensor_type
        if isinstance(op, ops.Gather) and column is None and op.axis % data.rank == x.axis:
            result = _Samples(x.axis + indices.axis, indices.outer)
        elif isinstance(op, ops.GatherND) and not op.batch_dims and column == x.axis:
            result = _Samples(indices.axis, indices.outer)
        elif op.is_a(ops.ScatterND) and column == x.axis and samples.get(2) == indices._replace(numbering=None):
            result = x
        else:
            return None
        # If regular indices reached into the next sample, the last sample's would be out of range and the model fail.
        inside = at_least(low, ZERO) if is_regular else at_least(low, ZERO) & at_least(stride - 1, high)
        stays_inside = node.outputs[0].facts.decide(inside)
        return result if stays_inside and stride * self._count == data.dims[x.axis] else None

    def _decomposed(self, node: Node, reason: str) -> Sequence[_State]:
        values = self.decompose(node)
        if len(values) < len(node.outputs):
            raise refusal(node, reason)
        try:
            return self.run_decomposition(values)[: len(node.outputs)]
        except AdaptationError:
            raise refusal(node, reason) from None

    def _of_control_flow(self, node: Node) -> Sequence[_State]:
        """All samples must take the same course, and the batch must lie in the same place on every path."""
        op, given = node.op, [x and self.results[x] for x in node.inputs]
        if op.is_a(ops.If) and given == [None]:
            first, second = (self._of_subgraph(branch, []) for branch in node.subgraphs)
            if first == second:
                return first
        elif op.is_a(ops.Loop) and not any(given[:2]):
            carried = given[2:]
            goes_on, *results = self._of_subgraph(node.subgraphs[0], [None, None, *carried])
            if goes_on is None and results[: len(carried)] == carried:
                return [*carried, *(_stacked(state) for state in results[len(carried) :])]
        elif type(op) is ops.Scan and (found := self._of_scan(node, op, given)) is not None:
            return found
        raise refusal(node, "its course may depend on the samples, or they are not known to stay apart in it")

    def _of_scan(self, node: Node, op: ops.Scan, given: list[_State]) -> list[_State] | None:
        """None if it steps along the batch, or if the batch does not stay in its place in the carried values."""
        first_scanned = len(given) - op.num_scan_inputs
        carried, slices = given[:first_scanned], list[_State]()
        for at, axis in enumerate(op.scan_input_axes or [0] * op.num_scan_inputs, first_scanned):
            state = given[at]
            if isinstance(state, _Samples) and not state.numbering:
                axis %= node.inputs[at].tensor_type.rank
                if axis == state.axis:
                    return None
                state = state._replace(axis=state.axis - (axis < state.axis))
            elif state is not None:
                return None
            slices.append(state)
        body = node.subgraphs[0]
        results = self._of_subgraph(body, [*carried, *slices])
        if results[:first_scanned] != carried or any(isinstance(x, _Samples) and x.numbering for x in results):
            return None
        for at, axis in enumerate(op.scan_output_axes or [0] * (len(results) - first_scanned), first_scanned):
            if isinstance(results[at], _Samples):
                results[at] = _stacked(results[at], axis % (body.outputs[at].tensor_type.rank + 1))
        return results[: len(node.outputs)]

    def _of_subgraph(self, graph: Graph, inputs: Sequence[_State]) -> list[_State]:
        self.results.update(zip(graph.placeholders, [self.results[value] for value in graph.captures]))
        self.results.update(zip(graph.inputs, inputs))
        self.run(graph.nodes)
        return [self.results[value] for value in graph.outputs]


def _stacked(state: _State, axis: int = 0) -> _State:
    """The state of a scan output, which has a new axis for the trips."""
    return state._replace(axis=state.axis + (axis <= state.axis)) if isinstance(state, _Samples) else state


def _gives_only_a_shape(node: Node, at: int) -> bool:
    """Whether an input has no other effect than on the shape of the output."""
    op = node.op
    if op.is_view or op.is_a((ops.Expand, ops.Tile)):
        return at > 0
    return (op.is_a(ops.Slice) and at == 2) or (op.is_a(ops.Resize) and at == 3)
