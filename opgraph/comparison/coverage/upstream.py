"""Settles an output on which agreement shows nothing, by comparing the tensors that it is computed from.

A detector finds nothing in noise, and a classifier may give all noise one label, so two such models agree on random
inputs whatever their weights are. But suppose that both compute the output with the very same ops, from scores that do
vary and do agree. Then the outputs agree on any input for which the scores do, and the output is *settled*.

There are three steps. Both graphs are walked up from the output for as long as their ops are the same. The earlier
trials (runs of both models) are repeated, with the tensors that the walk has met as outputs. Then the findings are
carried down again to the output.
"""

from collections.abc import Collection
from typing import NamedTuple

from opgraph.comparison.comparator import Comparator
from opgraph.comparison.model_pair import ModelPair, have_same_op
from opgraph.errors import OpgraphError
from opgraph.graph import Value
from opgraph.ops import Identity

_MAX_TENSORS = 400  # The walk stops after this many, which are those nearest to the outputs.


class _TensorPair(NamedTuple):
    """A tensor of the first model, and the one in the same place in the second."""

    first: Value
    second: Value


def outputs_settled_upstream(comparator: Comparator, outputs: Collection[str]) -> set[str]:
    """Return those of the outputs that both models compute in the same way from tensors that are seen to agree."""
    models = comparator.pair
    output_pairs = {
        name: _skip_identities(models.first.value(name), models.second.value(models.outputs[name])) for name in outputs
    }
    operands_of = _walk_up_equal_ops(list(output_pairs.values()))
    all_operands = [operand for operands in operands_of.values() for operand in operands]
    visited = dict.fromkeys([*operands_of, *all_operands])
    # A node's other outputs count too. If the values of a TopK have varied, then its input has, and so its indices are
    # vouched for.
    siblings_of = {pair: _outputs_of_same_nodes(pair) for pair in operands_of}
    siblings = [sibling for pairs in siblings_of.values() for sibling in pairs]
    agreeing, varying = _compare_tensors(comparator, list(filter(_is_computed, [*visited, *siblings])))
    # An input that the models share counts as varying, without being compared.
    varying |= {
        pair
        for pair in visited
        if pair.first in models.first.required_inputs and _is_same_input_or_constant(models, pair)
    }

    # The keys are the pairs that are known to be equal in both models. Each value says whether that rests on an input
    # or on a tensor that has varied, and so is more than an agreement between constants.
    rests_on_data = {
        pair: pair in varying for pair in visited if pair in agreeing or _is_same_input_or_constant(models, pair)
    }
    running_order = {node: index for index, node in enumerate(models.first.nodes)}
    for pair in sorted(operands_of, key=lambda pair: running_order[pair.first.node]):
        operands = operands_of[pair]
        if pair not in varying and all(operand in rests_on_data for operand in operands):
            has_varying_sibling = any(sibling in varying for sibling in siblings_of[pair])
            rests_on_data[pair] = has_varying_sibling or any(rests_on_data[operand] for operand in operands)
    return {name for name, pair in output_pairs.items() if rests_on_data.get(pair)}


def _skip_identities(first: Value, second: Value) -> _TensorPair:
    """Pair two tensors, after going up through any Identity nodes, which one model may have and the other lack."""
    while first.made_by(Identity):
        first = first.node.inputs[0]
    while second.made_by(Identity):
        second = second.node.inputs[0]
    return _TensorPair(first, second)


def _walk_up_equal_ops(outputs: list[_TensorPair]) -> dict[_TensorPair, list[_TensorPair]]:
    """Walk up both graphs for as long as their ops are the same. Map each pair of results to the pairs of operands."""
    operands_of: dict[_TensorPair, list[_TensorPair]] = {}
    pending = list(outputs)
    for pair in pending:  # The list grows, which makes the walk breadth first.
        if len(operands_of) == _MAX_TENSORS:
            break
        first, second = pair
        if pair not in operands_of and first.index == second.index and have_same_op(first.node, second.node):
            operands = zip(first.node.operands, second.node.operands)
            operands_of[pair] = [_skip_identities(x, y) for x, y in operands if x is not None and y is not None]
            pending += operands_of[pair]
    return operands_of


def _outputs_of_same_nodes(pair: _TensorPair) -> list[_TensorPair]:
    return [_TensorPair(x, y) for x, y in zip(pair.first.node.outputs, pair.second.node.outputs)]


def _is_computed(pair: _TensorPair) -> bool:
    """Return whether at least one of the tensors is computed from others, rather than being an input or a constant."""
    return any(value.node.operands for value in pair)


def _is_same_input_or_constant(models: ModelPair, pair: _TensorPair) -> bool:
    """Return whether the tensors are corresponding inputs, or equal constants."""
    first, second = pair
    if first in models.first.required_inputs:
        return second in models.second.required_inputs and models.inputs.get(first.name) == second.name
    if first in models.first.inputs and second in models.second.inputs:
        return first.name == second.name and first.node.op == second.node.op  # The ops hold the inputs' defaults.
    return first.tensor is not None and first.tensor == second.tensor


def _compare_tensors(comparator: Comparator, pairs: list[_TensorPair]) -> tuple[set[_TensorPair], set[_TensorPair]]:
    """Repeat the comparator's trials with these tensors as the outputs.

    Returns:
        The pairs that agree in a way that shows something, because they have varied or do not depend on the data at
        all; and those among them that have varied. Both sets are empty if the trials cannot be repeated.
    """
    by_name = {pair.first.name: pair for pair in pairs}
    if not by_name:
        return set(), set()
    try:
        inner_models = comparator.pair.with_outputs({name: pair.second.name for name, pair in by_name.items()})
        inner = comparator.for_pair(inner_models)
    except OpgraphError:
        return set(), set()
    for inputs in comparator.representative_inputs():
        inner.run_trial(inputs)
    if not inner.trials or any(trial.failure for trial in inner.trials):
        return set(), set()

    differing = {output.tensor for trial in inner.trials for output in trial.outputs if not output.is_tolerated}
    data_dependent = inner.data_dependent_outputs
    varying = {name for name in data_dependent - differing if inner.evidence[name].why_uninformative() is None}
    constant = by_name.keys() - data_dependent - differing
    return {by_name[name] for name in varying | constant}, {by_name[name] for name in varying}
