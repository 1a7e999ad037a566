"""The rule for RNN, GRU and LSTM, which stop at the real length through their own input `sequence_lens`."""

from opgraph import ops
from opgraph.graph import Node
from opgraph.graph.adoption import copy_node
from opgraph.ops.building.helpers import cast_to
from opgraph.ops.neural.recurrent import Recurrent
from opgraph.transforms.static.builder import Builder
from opgraph.transforms.static.padded import Padded, capacity, unpadded_axis
from opgraph.transforms.static.rules.tables import RULES, output_dims
from opgraph.types import ElementType

_LENGTHS = 4  # The position of `sequence_lens` among the inputs.
_INITIAL_STATES = (5, 6)


@RULES.register(Recurrent)
def _recurrent(builder: Builder, node: Node, *inputs: Padded | None) -> list[Padded] | None:
    op, x = node.op, inputs[0]
    assert isinstance(op, Recurrent) and x is not None
    time_axis = int(op.layout)
    needs_states = node.graph is None or any(state.is_used for state in node.outputs[1:])
    if time_axis not in x.padded_axes or (op.direction == "forward" and not needs_states):
        return None  # No real result reads the padding.
    return run_to_real_length(builder, node, inputs, time_axis)


def run_to_real_length(
    builder: Builder, node: Node, inputs: tuple[Padded | None, ...], time_axis: int
) -> list[Padded] | None:
    """Copy a layer with the real length as `sequence_lens`. Return None if more than steps and batch are padded."""
    batch_axis = 1 - time_axis
    given = {index: x for index, x in enumerate(inputs) if x is not None}
    batch_axes = {0: batch_axis, _LENGTHS: 0, **dict.fromkeys(_INITIAL_STATES, batch_axis)}
    for index, x in given.items():
        if x.padded_axes - {batch_axes.get(index), time_axis if index == 0 else None}:
            return None

    given[0] = builder.compact(given[0], [time_axis])
    steps, batch = given[0].layout[time_axis], given[0].layout[batch_axis]
    for index in given.keys() & batch_axes.keys():
        given[index] = builder.relayout(given[index], batch_axes[index], batch)
    if _LENGTHS in given:
        lengths = builder.mask(given[_LENGTHS], [0], 1).value
    else:
        lengths = cast_to(builder.sizes.vector(steps[0].size), ElementType.INT32)
        if capacity(batch) != 1:
            lengths = ops.Expand()(lengths, [capacity(batch)])
    operands = {index: x.value for index, x in given.items()} | {_LENGTHS: lengths}
    values = [operands.get(index) for index in range(max(operands) + 1)]
    if len(values) == len(inputs):
        outputs = copy_node(node, values).outputs
    else:
        outputs = Node(node.op, values, outputs=len(node.outputs), name=node.name).outputs

    if not outputs:
        return []
    history_dims = output_dims(builder, node)
    directions, hidden = unpadded_axis(int(history_dims[1 + time_axis])), unpadded_axis(int(history_dims[3]))
    if time_axis == 0:
        history, state = (steps, directions, batch, hidden), (directions, batch, hidden)
    else:
        history, state = (batch, steps, directions, hidden), (batch, directions, hidden)
    return [Padded(value, layout) for value, layout in zip(outputs, (history, state, state))]
