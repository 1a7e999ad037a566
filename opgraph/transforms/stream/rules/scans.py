"""Rules for the ops that carry a state along time: forward recurrent layers, and running sums and products.

The state after one step's last position is kept for the next step. The start needs care if the input has a delay,
because its first chunks then hold positions from before the recording. A running sum masks those with 0, but no input
leaves a recurrent layer's state as it is. So the chunk is cut where the recording will start, the layer runs on each
piece, and until the start its state is reset at the cut. With 4 positions per step and a delay of 5:

    Step    First piece    State at the cut    Second piece
    0       -5             the initial one     -4 -3 -2
    1       -1             the initial one      0  1  2
    2        3             carried over         4  5  6

This adds no delay and no work. It also avoids `sequence_lens`, which OpenVINO ignores if the batch size is dynamic.
"""

from collections.abc import Sequence

from opgraph import ops
from opgraph.dims.expr import ONE
from opgraph.graph import Node, Value, constant
from opgraph.ops.building.helpers import cast_to, upcast_floats
from opgraph.ops.neural.recurrent import Recurrent
from opgraph.transforms.batch.batch_dim import with_dim
from opgraph.transforms.static.builder import number_as_array, select
from opgraph.transforms.stream.builder import Builder, slice_axis
from opgraph.transforms.stream.clock import Span
from opgraph.transforms.stream.pointwise import available, real_dims
from opgraph.transforms.stream.rules.sliding import require_own_axis
from opgraph.transforms.stream.rules.tables import RULES
from opgraph.transforms.stream.streamed import CannotStream, Converted, Streamed
from opgraph.types import ElementType

_LENGTHS = 4  # The position of `sequence_lens` among a recurrent layer's inputs. The initial states follow it.


@RULES.register(Recurrent)
def _recurrent(builder: Builder, node: Node, x: Converted, *others: Converted | None) -> list[Converted] | None:
    op = node.op
    assert isinstance(op, Recurrent)
    if not isinstance(x, Streamed) or x.axis != int(op.layout) or not node.outputs:
        return None  # With time in its batch, a layer of any direction works position by position.
    if op.direction != "forward":
        raise CannotStream(f"its direction is {op.direction!r}, so it starts at the end and needs the whole input")
    require_own_axis(x)
    state_count = op.default_output_count() - 1
    w, r, bias, _, *initial_and_peepholes = _layer_parameters(node, [x, *others], x)
    initial, peepholes = initial_and_peepholes[:state_count], initial_and_peepholes[2:]

    def run(piece: Value, states: Sequence[Value]) -> Sequence[Value]:
        inputs = [piece, w, r, bias, None, *states, *(value for value in peepholes if value is not None)]
        return Node(op, inputs, outputs=1 + state_count, name=node.name).outputs

    x = builder.delayed(x)
    state_dims = [dim for axis, dim in enumerate(real_dims(builder, node.outputs[0])) if axis != x.axis]
    kept = [builder.states.new(name, x.value.dtype, state_dims) for name in ("hidden", "cell")[:state_count]]
    cut, states, pieces = x.delay % x.per_step, kept, []
    if cut:
        y, *states = run(slice_axis(x.value, x.axis, 0, cut), states)
        pieces.append(y)
    rest = Span(x.per_step, cut - x.delay, x.per_step - cut)
    states = [reset_until_start(builder, rest, state, first) for state, first in zip(states, initial)]
    y, *states = run(slice_axis(x.value, x.axis, cut, rest.count), states)
    for state, value in zip(kept, states):
        builder.states.update(state, value)

    y = ops.Concat(axis=x.axis)(*pieces, y) if pieces else y
    last_state = CannotStream("its state after the last position is used, which needs the whole input")
    return [x._replace(value=y), *[last_state] * (len(node.outputs) - 1)]


def _layer_parameters(node: Node, inputs: list[Converted | None], x: Streamed) -> list[Value | None]:
    """Return the seven inputs that may follow a recurrent layer's first, with None for `sequence_lens`."""
    inputs = inputs + [None] * (8 - len(inputs))
    if inputs[_LENGTHS] is not None:
        if set(_before_copying(node.inputs[_LENGTHS]).tensor_type.elements or ()) != {x.length}:
            raise CannotStream("its sequence_lens may end a sample before the recording ends")
        inputs[_LENGTHS] = None
    parameters = []
    for value in map(available, inputs[1:]):
        if isinstance(value, Streamed):
            raise CannotStream("its weights or its initial state run along time too")
        parameters.append(value)
    return parameters


def reset_until_start(builder: Builder, span: Span, state: Value, initial: Value | None) -> Value:
    """Return the state in front of a span: the initial one (zeros by default) until the span has passed position 0."""
    if initial is None or _is_zero(initial):
        if span.first == 0 and state.made_by(ops.Parameter):
            return state  # It starts as zeros anyway.
        initial = constant(number_as_array(0, state.dtype))
    return select(ops.Less()([0], builder.clock.start(span)), state, initial)


def _is_zero(x: Value) -> bool:
    """Return whether a tensor is known to hold only zeros, even if its shape is symbolic."""
    x = _before_copying(x)
    if isinstance(x.node.op, ops.ConstantOfShape):
        return x.node.op.value is None or not x.node.op.value.read().any()
    return x.constant is not None and not x.constant.any()


def _before_copying(x: Value) -> Value:
    """Return the tensor from which all of this one's numbers are taken, perhaps as integers of another width."""
    while x.made_by((ops.Expand, ops.Tile, ops.Slice)) or (x.made_by(ops.Cast) and x.dtype is ElementType.INT32):
        x = x.node.inputs[0]
    return x


@RULES.register(ops.CumSum, ops.CumProd)
def _cumulative(builder: Builder, node: Node, x: Converted, axis: Converted) -> Streamed | None:
    """Put the total so far in front of the chunk, so that numbers are combined in the same order as in a whole run."""
    op, axes = node.op, node.inputs[1].tensor_type.values
    assert isinstance(op, ops.CumSum | ops.CumProd)
    if not isinstance(x, Streamed) or not isinstance(axis, Value) or not axes or axes[0] % x.value.ndim != x.axis:
        return None
    if op.reverse:
        raise CannotStream("it runs backward from the end, so it needs the whole input")
    require_own_axis(x)
    x, neutral = builder.delayed(x), int(isinstance(op, ops.CumProd))
    terms = upcast_floats(builder.masked(x, x.newest, neutral, at_end=False))  # A float16 total would stop growing.
    total = state = builder.states.new("total", terms.dtype, with_dim(terms.tensor_type.dims, x.axis, ONE))
    if neutral:
        total = reset_until_start(builder, x.newest, state, constant(number_as_array(neutral, state.dtype)))
    totals = op.evolve(exclusive=False)(ops.Concat(axis=x.axis)(total, terms), axis)
    builder.states.update(state, slice_axis(totals, x.axis, x.per_step, 1))

    # An exclusive total does not need its own position, so it can be ready one position earlier.
    is_early = op.exclusive and x.delay > builder.least_delay(x, x.per_step, x.length)
    value = slice_axis(totals, x.axis, 0 if op.exclusive and not is_early else 1, x.per_step)
    return x._replace(value=cast_to(value, x.value.dtype), delay=x.delay - int(is_early))
