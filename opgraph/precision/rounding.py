"""Keeps in float32 what is rounded to an integer, or used as an index, a size or a sampling coordinate.

Rounding turns the least error into a whole step, so only an unchanged input gives an unchanged result. How far
upstream nodes must stay depends on what a step would do:

- If the rounded number becomes a size, an index, a term of a count or an integer output, a step changes a shape or
  shifts all that follows, as the durations of a speech model do. Everything upstream stays, whole networks too.
- Otherwise a step changes one element a little, as when pixels are rounded or a box is assigned to a level of a
  pyramid. The same holds for sampling coordinates, which are interpolated. The arithmetic since the last layer stays.
- A grid that the network predicts as a fraction of the image is off by more pixels the larger the image is. If the
  image may be large, the layers stay too.

Nothing is kept for an op that selects among candidates: ArgMax, TopK, NonMaxSuppression, a threshold on data, or
QuantizeLinear. Its result changes only between candidates that were nearly tied, which `search` deals with. So a walk
upstream ends at such a result.
"""

from collections.abc import Iterable, Iterator

from opgraph import ops
from opgraph.graph import Graph, Node, Value
from opgraph.precision.choices import Cause, Choices
from opgraph.precision.estimates import Source, largest, tensor_type_of
from opgraph.precision.estimation import Estimation, is_wide_integer
from opgraph.types import ElementType

_ROUNDINGS = (ops.Floor, ops.Ceil, ops.Round)
_CASTS = (ops.Cast, ops.CastLike)
_SELECTIONS = (ops.ArgMax, ops.ArgMin, ops.NonZero, ops.NonMaxSuppression, ops.Unique, ops.Multinomial)
_COORDINATE_INPUTS = {ops.GridSample: 1, ops.RoiAlign: 1, ops.MaxRoiPool: 1, ops.DeformConv: 2, ops.OneHot: 0}
_MAX_IMAGE_SIDE = 256  # Up to here, a fraction in float16 is off by at most 0.03 pixels.
_KEEPING_WHOLE = (*_CASTS, ops.Identity, ops.Clip, ops.Max, ops.Min, ops.Relu, ops.Where)


def is_float(value: Value) -> bool:
    """Return whether a value holds floats."""
    return tensor_type_of(value).dtype.is_float


class Upstream:
    """Keeps the nodes that compute some floats."""

    def __init__(self, estimation: Estimation, choices: Choices) -> None:
        self._estimation = estimation
        self._choices = choices
        self._seen: dict[bool, set[Value]] = {False: set(), True: set()}

    def keep(self, node: Node, values: list[Value], cause: Cause, detail: str, *, with_layers: bool = False) -> None:
        """Keep a node, and what computes these inputs of it: all of that, or only what follows the last layers."""
        flow = self._estimation.flow

        def enter(value: Value) -> bool:
            estimate = self._estimation.of(value)
            if value.node in self._estimation.layers and not with_layers:
                return estimate.is_large or estimate.source < Source.LAYERS
            return is_float(value)

        found = flow.upstream(values, enter, self._seen[with_layers])
        self._choices.keep([node, *computing_nodes(map(flow.producer, found))], cause, detail)


def computing_nodes(nodes: Iterable[Node]) -> list[Node]:
    """Return the nodes without the constants and the inputs, which follow their users."""
    return [node for node in nodes if not node.op.is_a((ops.Constant, ops.Parameter))]


def keep_rounded(graph: Graph, estimation: Estimation, upstream: Upstream) -> None:
    """Keep the nodes that decide a rounded number, a size or a sampling coordinate."""
    nodes = [node for each in graph.walk() for node in each.nodes]
    decisive = _find_decisive_values(graph, nodes, estimation)
    for node in nodes:
        op = node.op
        if op.is_a(_ROUNDINGS) or (op.is_a(_CASTS) and tensor_type_of(node.outputs[0]).dtype.is_integer):
            values, with_layers = [node.inputs[0]], node.outputs[0] in decisive
        elif sizes := [value for value in _size_inputs(node) if is_float(value)]:
            values, with_layers = sizes, True
        else:
            indices = [index for op_class, index in _COORDINATE_INPUTS.items() if op.is_a(op_class)]
            values, with_layers = [node.inputs[index] for index in indices], False
            if op.is_a(ops.GridSample):
                with_layers = _may_be_large_image(node.inputs[0]) and _is_predicted_fraction(values[0], estimation)
        values = [value for value in values if is_float(value) and not estimation.of(value).is_exact]
        if values and op.is_a((ops.Resize, ops.Upsample)):
            # Their scales are float32 whatever the data is, so only what computes those has to stay.
            for value in values:
                for producer in computing_nodes([estimation.flow.producer(value)]):
                    upstream.keep(producer, [value], Cause.ROUNDED, f"decides {node}", with_layers=True)
        elif values:
            upstream.keep(node, values, Cause.ROUNDED, f"decides {node}", with_layers=with_layers)


def _may_be_large_image(image: Value) -> bool:
    """Return whether an image has a side that can be long. A fixed side does not count, as measurement covers it."""
    dims = tensor_type_of(image).known_dims
    return dims is None or any(dim.value is None and largest(dim) > _MAX_IMAGE_SIDE for dim in dims[2:])


def _is_predicted_fraction(grid: Value, estimation: Estimation) -> bool:
    """Return whether a layer's result reaches a grid without being divided by a size, as an offset in pixels is."""

    def is_fraction(value: Value) -> bool:
        x = estimation.of(value)
        is_scaled = value.made_by((ops.Div, ops.Mul)) and any(map(depends_on_size, value.node.inputs))
        return is_float(value) and x.source is Source.LAYERS and not (x.is_large or x.is_small or is_scaled)

    def depends_on_size(value: Value) -> bool:
        return estimation.of(value).source is Source.SIZES

    return any(value.node in estimation.layers for value in estimation.flow.upstream([grid], is_fraction, set()))


def _size_inputs(node: Node) -> list[Value]:
    """Return the inputs whose numbers are sizes. Those of a selection are data, although they decide a size too."""
    if node.op.is_a(_SELECTIONS):
        return []
    return [value for value in map(node.input, node.op.size_inputs) if value is not None]


def _find_decisive_values(graph: Graph, nodes: list[Node], estimation: Estimation) -> set[Value]:
    """Return the values from which sizes, indices, counts and whole outputs follow by arithmetic alone."""

    def is_arithmetic(value: Value) -> bool:
        node = value.node
        is_selection = node.op.is_a((*_SELECTIONS, ops.TopK)) or tensor_type_of(value).dtype is ElementType.BOOL
        return not is_selection and node not in estimation.layers

    def is_still_whole(value: Value) -> bool:
        op = value.node.op
        is_copy = op.is_view or op.moved_inputs is not None or value in estimation.flow.passed_from
        return is_float(value) and (is_copy or op.is_a((*_KEEPING_WHOLE, *_ROUNDINGS)))

    starts = [value for value in graph.outputs if is_wide_integer(value)]
    for node in nodes:
        starts += _numbers_that_count(node)
    decisive = set(estimation.flow.upstream(starts, is_arithmetic, set()))
    return decisive | set(estimation.flow.upstream(graph.outputs, is_still_whole, set()))


def _numbers_that_count(node: Node) -> Iterator[Value]:
    """Yield the inputs that a node uses as sizes or as indices, or adds up to positions."""
    yield from _size_inputs(node)
    op = node.op
    if op.is_a((ops.Gather, ops.GatherElements, ops.GatherND, ops.ScatterElements, ops.ScatterND)):
        yield node.inputs[1]
    elif op.is_a((ops.CumSum, ops.OneHot, ops.Loop)) and node.input(0) is not None:
        yield node.inputs[0]
