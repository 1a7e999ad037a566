"""Converts the nodes that work position by position along time, with only the description of their axes to go by."""

from collections.abc import Sequence

from opgraph import ops
from opgraph.dims import Dim
from opgraph.dims.expr import as_dim
from opgraph.graph import Node, Value
from opgraph.graph.adoption import copy_node
from opgraph.graph.axes import Factor, FactorKind
from opgraph.graph.axis_map import AxisMap, axis_map
from opgraph.graph.traits import is_data_input
from opgraph.transforms.common import describe_dispute
from opgraph.transforms.static.harmless import may_hold_minus_one
from opgraph.transforms.stream.builder import Builder
from opgraph.transforms.stream.reshaping import reshape
from opgraph.transforms.stream.streamed import CannotStream, Converted, Streamed
from opgraph.types import TensorType

_NEEDS_WHOLE_INPUT = {
    FactorKind.REDUCTION: "it combines all positions along time, so it needs the whole input",
    FactorKind.OPAQUE: "it may read every position along time, so it needs the whole input",
    FactorKind.SCAN: "it carries a state along time that cannot be passed from step to step",
    FactorKind.WINDOW: "its window along time cannot be moved in steps",
}


def real_dims(builder: Builder, old: Value) -> tuple[Dim, ...]:
    """Return the shape of a value of the old model."""
    if not isinstance(old.local_type, TensorType) or old.tensor_type.known_dims is None:
        raise CannotStream(f"only tensors of known rank can stream, found {old.local_type}")
    return tuple(builder.timeline.facts.simplify(as_dim(dim)) for dim in old.shape.dims)


def describe_axes(builder: Builder, node: Node) -> AxisMap | None:
    """Return the description of a node's axes in the old model, or None if it has none."""

    def real_type(value: Value) -> TensorType:
        dims = real_dims(builder, value)
        return value.tensor_type if value.tensor_type.known_dims == dims else value.tensor_type.like(dims)

    if node.subgraphs:
        return None
    inputs = [None if value is None else real_type(value) for value in node.inputs]
    return axis_map(node.op, inputs, list(map(real_type, node.outputs)))


def available(x: Converted | None) -> Streamed | Value | None:
    """Return an input, or raise the reason why the step cannot have it."""
    if isinstance(x, CannotStream):
        raise x
    return x


def run_pointwise(builder: Builder, node: Node, inputs: Sequence[Converted | None]) -> list[Converted]:
    """Return the outputs of a copy of the node on chunks, or raise `CannotStream`."""
    if node.op.is_view and isinstance(inputs[0], Streamed):
        return [reshape(builder, inputs[0], real_dims(builder, node.inputs[0]), real_dims(builder, node.outputs[0]))]
    operands = list(map(available, inputs))
    streams = {index: x for index, x in enumerate(operands) if isinstance(x, Streamed)}
    if node.subgraphs:
        raise CannotStream("a loop, or an If whose branch is not known in advance, cannot work on a stream")
    axes = describe_axes(builder, node)
    if axes is None:
        reason = "the op does not describe its axes, so it may need the whole input"
        raise CannotStream(describe_dispute(node) or reason)
    factor = _factor_of_time(axes, streams)
    for place in factor.inputs:
        if place.tensor not in streams and real_dims(builder, node.inputs[place.tensor])[place.axis] != 1:
            raise CannotStream(f"its input {place.tensor} has a value for each position of a recording of one length")

    streams = _line_up(builder, node, factor, streams)
    values = [x if x is None or isinstance(x, Value) else x.value for x in operands]
    for index, x in streams.items():
        values[index] = _safe_operand(builder, node, index, x)
    is_uniform = not is_random(node) and all(values[index] in builder.uniform_chunks for index in streams)

    first, output_axes = next(iter(streams.values())), {place.tensor: place.axis for place in factor.outputs}
    outputs: list[Converted] = []
    for index, value in enumerate(copy_node(node, values).outputs):
        if index not in output_axes:
            outputs.append(CannotStream(f"its output {index} depends on where in the whole input a position lies"))
            continue
        outputs.append(first._replace(value=value, axis=output_axes[index]))
        if is_uniform:
            builder.uniform_chunks.add(value)
    return outputs


def is_random(node: Node) -> bool:
    """Return whether a node may give other results in each run."""
    return not node.op.is_deterministic_for([None if value is None else value.local_type for value in node.operands])


def _factor_of_time(axes: AxisMap, streams: dict[int, Streamed]) -> Factor:
    """Return the `Factor` (a group of corresponding axes) that holds time in all streamed inputs.

    Raises `CannotStream` unless there is exactly one, and the op works position by position along it.
    """
    factors = {factor for index, x in streams.items() for factor in axes.factors_of_input(index, x.axis)}
    for kind, reason in _NEEDS_WHOLE_INPUT.items():
        if any(factor.kind is kind for factor in factors):
            raise CannotStream(reason)
    if len(factors) != 1:
        raise CannotStream("it pairs each position in time with every other, as attention does")
    return factors.pop()


def _line_up(builder: Builder, node: Node, factor: Factor, streams: dict[int, Streamed]) -> dict[int, Streamed]:
    """Return the streamed inputs with the same layout, length and delay, and without borders."""
    varying = {index: x for index, x in streams.items() if not builder.is_uniform(x)} or streams
    lead, place = next(iter(varying.values())), factor.outputs[0]
    size = real_dims(builder, node.outputs[place.tensor])[place.axis]
    broadcasting = {link.input for link in factor.links if link.broadcasts}
    lined_up = {}
    for index, x in streams.items():
        if index not in varying and x.outer * x.length * x.inner == lead.outer * lead.length * lead.inner:
            x = x._replace(per_step=lead.per_step, length=lead.length, outer=lead.outer, inner=lead.inner, delay=0)
        if (x.outer, x.inner) != (lead.outer, lead.inner):
            raise CannotStream("its inputs have time merged with other sizes in different ways")
        lined_up[index] = stretched(builder, x, size, index in broadcasting)

    delay = max(max(x.delay, builder.least_delay(x, x.per_step, x.length)) for x in lined_up.values())
    return {index: builder.delayed(x, delay) for index, x in lined_up.items()}


def stretched(builder: Builder, x: Streamed, size: Dim, broadcasts: bool) -> Streamed:
    """Return `x` with the size that an op's result has along time, or raise `CannotStream` if they may differ.

    An input that `broadcasts` may also have a single position. So `x + upsample(downsample(x))` runs if the length is
    even, but also if it is 1, and then adds `x` to both of the other input's positions. An edge border does the same.
    """
    timeline = builder.timeline
    if size == x.outer * x.length * x.inner:
        return x
    length = size // (x.outer * x.inner)
    missing = timeline.difference_range(length, x.length)
    if missing is None or (missing != (0, 0) and not (broadcasts and x.has_own_axis)):
        raise CannotStream(f"its input of length {x.length} is not proved to line up with its result, of {length}")
    return x if missing == (0, 0) else builder.with_border(x, 0, length, "edge")


def _safe_operand(builder: Builder, node: Node, index: int, x: Streamed) -> Value:
    """Return a chunk. If it holds indices or divisors, those outside the recording are made harmless."""
    # Dividing the least integer by -1 overflows, which stops the processor as dividing by 0 does.
    may_overflow = node.op.is_a((ops.Div, ops.Mod)) and index == 0 and may_hold_minus_one(node.inputs[1])
    if not x.value.dtype.is_integer or builder.is_uniform(x) or (is_data_input(node.op, index) and not may_overflow):
        return x.value
    return builder.masked(x, x.newest, 1 if node.op.is_elementwise else 0)  # 1 is a safe divisor, and 0 a safe index.
