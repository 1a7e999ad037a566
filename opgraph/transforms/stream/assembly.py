"""Puts the converted nodes together into the step, and names its new inputs and outputs.

    Inputs     the model's own    the real count    the states
    Outputs    the model's own    the ranges        the next states, in the order of the states

The first two states are the counters. The others follow in the order of the nodes that need them.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opgraph.errors import AdaptationError
from opgraph.graph import Graph, Node, Value
from opgraph.graph.window import ceil_div
from opgraph.transforms.common import assemble_model, check_onnx_agrees, correct_misread_sizes, refusal
from opgraph.transforms.stream.conversion import Conversion
from opgraph.transforms.stream.streamed import Streamed

_MAX_LABEL_LENGTH = 80


class Step(NamedTuple):
    """The model of one step, and the names that have been added to its interface.

    Attributes:
        graph: The model.
        count_input: The input that says how much of the chunk is real.
        ranges: For each output that runs along time, the output that says which of its positions are real.
        states: For each state's input, the output to feed back.
    """

    graph: Graph
    count_input: str
    ranges: dict[str, str]
    states: dict[str, str]


def assemble_step(conversion: Conversion, outputs: Sequence[Streamed | Value]) -> Step:
    """Return the step that computes these outputs of a conversion."""
    model, clock, time = conversion.source.graph, conversion.builder.clock, conversion.source.symbol.name
    names = _Names(model)
    conversion.real_count.name = names.take(time)

    streamed = {old.name: x for old, x in zip(model.outputs, outputs) if isinstance(x, Streamed)}
    ranges = {name: names.take(f"{name}_range") for name in streamed}
    further_outputs = {ranges[name]: clock.real_range(x.newest, x.length) for name, x in streamed.items()}
    overhang = conversion.timeline.overhang
    clock.finish(max(ceil_div(x.delay + overhang(x.length), x.per_step) + 1 for x in streamed.values()))

    results = list(map(_value_of, outputs))
    next_states = _needed_states(conversion.builder.states.pairs, [*results, *further_outputs.values()])
    for state, value in next_states.items():
        owner = conversion.state_owners.get(state)
        _check_shape_is_known(state, owner, model)
        state.name = names.take(_state_name(state, owner), also_with_prefix="next_")
        further_outputs[f"next_{state.name}"] = value

    inputs = [*map(_value_of, conversion.inputs.values()), conversion.real_count, *next_states]
    # The step never sees the recording's length, so it is left to the caller to check the conditions on that.
    assumed = [condition for condition in model.assumed if time not in condition.symbols]
    graph = assemble_model(model, inputs, results, assumed, further_outputs)
    correct_misread_sizes(graph)
    check_onnx_agrees(graph, "the step")
    return Step(graph, conversion.real_count.name, ranges, {x.name: f"next_{x.name}" for x in next_states})


def _value_of(x: Streamed | Value) -> Value:
    return x.value if isinstance(x, Streamed) else x


def _needed_states(pairs: Mapping[Value, Value | None], results: Sequence[Value]) -> dict[Value, Value]:
    """Return the states that can reach the results in some later step, each with its next value.

    The others belong to an attempt that the converter gave up, or to a tensor of which only the shape is used.
    """
    seen, pending = set(results), list(results)
    while pending:
        value = pending.pop()
        for source in (pairs[value],) if value in pairs else value.node.operands:
            if source is not None and source not in seen:
                seen.add(source)
                pending.append(source)
    return {state: value for state, value in pairs.items() if state in seen and value is not None}


def _check_shape_is_known(state: Value, owner: Node | None, model: Graph) -> None:
    """Raise an `AdaptationError` unless a caller can work out the shape of a state from the shapes of the inputs."""
    dims = state.tensor_type.dims
    if not all(dim.is_known and dim.symbols.issubset(model.symbols) for dim in dims):
        reason = f"it needs a state of the shape {state.shape}, which does not follow from the shapes of the inputs"
        raise AdaptationError(reason) if owner is None else refusal(owner, reason)


def _state_name(state: Value, owner: Node | None) -> str:
    """Return a name such as `state_encoder_0_Conv_history`, from the name of the node and the state's purpose."""
    label = "" if owner is None else owner.name or owner.outputs[0].name
    words = re.findall(r"[A-Za-z0-9]+", label[-_MAX_LABEL_LENGTH:])
    return "_".join(["state", *words, state.name])


class _Names:
    """Hands out names for new inputs and outputs. A tensor inside the main graph gives way, but no other does."""

    def __init__(self, model: Graph) -> None:
        self._taken = {value.name for value in (*model.inputs, *model.outputs)}
        for graph in itertools.islice(model.walk(), 1, None):
            self._taken.update(value.name for value in graph.inputs)
            self._taken.update(value.name for node in graph.nodes for value in node.outputs)

    def take(self, wanted: str, also_with_prefix: str = "") -> str:
        """Reserve and return a name, with a number at its end if it is taken, or is taken with the prefix in front."""
        name, numbers = wanted, itertools.count(2)
        while name in self._taken or also_with_prefix + name in self._taken:
            name = f"{wanted}_{next(numbers)}"
        self._taken.update([name, also_with_prefix + name])
        return name
