"""Converts the nodes that work position by position along time, with only the description of their axes to go by."""

from collections.abc import Sequence

from opgraph import ops
from opgraph.dims import Dim
from opgraph.dims.expr import as_dim
from opgraph.graph import Node, Value
from opgraph.graph.adoption import copy_node
from opgraph.graph.axes import Factor, FactorKind
from opgraph.graph.axis_map import AxisMap, axis_map
from opgraph.graph.sub_axes import SubAxis, exact_quotient, locate_sub_axis
from opgraph.graph.traits import is_data_input
from opgraph.transforms.batch.batch_dim import reshape_to, with_dim
from opgraph.transforms.stream.builder import Builder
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
        return [_reshape(builder, node, inputs[0])]
    operands = list(map(available, inputs))
    streams = {index: x for index, x in enumerate(operands) if isinstance(x, Streamed)}
    factor = _factor_of_time(describe_axes(builder, node), streams)
    first = next(iter(streams.values()))
    for x in streams.values():
        if (x.outer, x.inner) != (first.outer, first.inner) or not builder.timeline.are_equal(x.length, first.length):
            raise CannotStream(f"its inputs, of lengths {first.length} and {x.length}, are not proved to line up")
    for place in factor.inputs:
        if place.tensor not in streams and real_dims(builder, node.inputs[place.tensor])[place.axis] != 1:
            raise CannotStream(f"its input {place.tensor} has a value for each position of a recording of one length")

    delay = max(max(x.delay, builder.least_delay(x, x.per_step, x.length)) for x in streams.values())
    values = [x if x is None or isinstance(x, Value) else x.value for x in operands]
    for index, x in streams.items():
        values[index] = _safe_operand(builder, node, index, builder.delayed(x, delay))

    output_axes = {place.tensor: place.axis for place in factor.outputs}
    outputs: list[Converted] = []
    for index, value in enumerate(copy_node(node, values).outputs):
        if index in output_axes:
            outputs.append(first._replace(value=value, axis=output_axes[index], delay=delay, border=None))
        else:
            outputs.append(CannotStream(f"its output {index} depends on where in the whole input a position lies"))
    return outputs


def _factor_of_time(axes: AxisMap | None, streams: dict[int, Streamed]) -> Factor:
    """Return the one pointwise factor in which all streamed inputs have time, or raise `CannotStream`."""
    if axes is None:
        raise CannotStream("the op does not describe its axes, so it may need the whole input")
    factors = {factor for index, x in streams.items() for factor in axes.factors_of_input(index, x.axis)}
    for kind, reason in _NEEDS_WHOLE_INPUT.items():
        if any(factor.kind is kind for factor in factors):
            raise CannotStream(reason)
    if len(factors) != 1:
        raise CannotStream("it pairs each position in time with every other, as attention does")
    return factors.pop()


def _safe_operand(builder: Builder, node: Node, index: int, x: Streamed) -> Value:
    """Return a chunk. If it holds indices or divisors, those outside the recording are made harmless."""
    if not x.value.dtype.is_integer or is_data_input(node.op, index):
        return x.value
    if not x.has_own_axis:
        raise CannotStream(f"its input {index} holds indices, in an axis that holds more than time")
    return builder.masked(x, x.newest, fill=int(node.op.is_elementwise))


def _reshape(builder: Builder, node: Node, x: Streamed) -> Streamed:
    """Reshape a chunk. Time must end up within one axis."""
    source, target = real_dims(builder, node.inputs[0]), real_dims(builder, node.outputs[0])
    timed = [axis for axis, dim in enumerate(target) if builder.timeline.depends_on_time(dim)]
    # Time is given a size of its own here, since its formula may be written differently in the two shapes.
    found = None
    if len(timed) == 1 and exact_quotient(target[timed[0]], x.length, builder.timeline.facts) is not None:
        source = with_dim(source, x.axis, x.outer * x.length * x.inner)
        target = with_dim(target, timed[0], target[timed[0]] // x.length * x.length)
        found = locate_sub_axis(SubAxis(x.axis, x.outer, x.length), source, target)
    if found is None:
        raise CannotStream(f"it spreads time over several axes of the shape {list(target)}")
    x, inner = builder.delayed(x), found.rest(target)
    dims = with_dim(target, found.axis, found.outer * inner * x.per_step)
    value = ops.Identity()(x.value) if x.value.tensor_type.dims == dims else reshape_to(x.value, dims)
    return x._replace(value=value, axis=found.axis, outer=found.outer, inner=inner)
