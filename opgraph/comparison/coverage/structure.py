"""Finds nodes that stand in the same place in two models and differ, although no trial has shown it.

A trial runs both models on the same inputs. Random inputs may never reach one element of a weight, one leaf of a
decision tree, the cap on a loop, or the upper bound of a Clip deep in a network. So the graphs themselves are compared.
Nodes that read corresponding tensors are paired, and may differ in three ways: in their weights, in the activation
function that they start, or in their *settings*, which are attributes and small constants.

Such a difference need not be a fault. Folding a factor into a MatMul's weights changes the weights, and the MatMul's
result with them, but not the model's outputs; the trials have then exercised the change and found it harmless. What is
reported is a difference that left the results of its own node unchanged, for the trials say nothing about that one.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from opgraph import ops
from opgraph.comparison.comparator import Comparator
from opgraph.comparison.coverage.activations import find_activation, find_differing_point
from opgraph.comparison.coverage.settings import MAX_SETTING_SIZE, ChangedSetting, changed_settings
from opgraph.comparison.dependence import constant_data, data_dependent_values, non_constant_values
from opgraph.comparison.differences import element_errors, flatten_result
from opgraph.comparison.model_pair import ModelPair, have_same_op
from opgraph.errors import OpgraphError
from opgraph.graph import Graph, Node, Value
from opgraph.ops.foreign import Foreign
from opgraph.types import Array, Tensor

_NO_EFFECT = 1e-6  # A change has had no effect on results whose relative error is at most this.

_NodePairs = list[tuple[Node, Node]]


def describe_unseen_difference(comparator: Comparator) -> str | None:
    """Describe the first pair of nodes whose difference has had no effect in the trials, or return None."""
    pairs = _pair_unequal_nodes(comparator.pair)
    unseen = _find_unseen_weights_or_activation(pairs, comparator) or _find_unseen_setting(pairs, comparator)
    if unseen is None:
        return None
    node, difference = unseen
    return f"the models differ at {node}, {difference}, but no run has shown an effect of that"


# Pairing the nodes.


def _pair_unequal_nodes(models: ModelPair) -> _NodePairs:
    """Return pairs of nodes that read corresponding tensors, but differ in their ops, constants or users' ops.

    The first model is walked in running order. A node's candidates are the second model's nodes that read the same
    non-constant tensors. If none is an exact copy, the node is paired with each of them. Either way, its outputs then
    correspond to those of its best candidate, so that the walk can go on even where the models' names differ.
    """
    first_non_constants, second_non_constants = non_constant_values(models.first), non_constant_values(models.second)
    second_nodes_by_operands = defaultdict[frozenset[str], list[Node]](list)
    for node in models.second.nodes:
        operand_names = frozenset(value.name for value in node.operands if value in second_non_constants)
        second_nodes_by_operands[operand_names].append(node)

    name_in_second = dict(models.inputs)  # A tensor that is not listed corresponds to the one of its own name.
    unchanged: set[Node] = set()  # These nodes of the second model are exact copies, with the same ops as users.
    pairs: _NodePairs = []
    for node in models.first.nodes:
        names = [value.name for value in node.operands if value in first_non_constants]
        if not names:
            continue
        candidates = second_nodes_by_operands[frozenset(name_in_second.get(name, name) for name in names)]
        same_op = [other for other in candidates if other.op.name == node.op.name]
        exact_copy = next((other for other in same_op if _is_exact_copy(node, other)), None)
        if exact_copy is None:
            pairs += [(node, other) for other in candidates]
        elif _user_ops(node) == _user_ops(exact_copy):
            unchanged.add(exact_copy)
        else:
            # An activation that starts here may go on differently, as when one model has a Min after its Relu.
            pairs.append((node, exact_copy))

        if same_op:
            best = exact_copy
            if best is None:
                same_name = (other for other in same_op if other.outputs[0].name == node.outputs[0].name)
                best = next(same_name, same_op[0])
            name_in_second |= {x.name: y.name for x, y in zip(node.outputs, best.outputs)}
    # A node that is the unchanged copy of one node is not also a changed version of another.
    return [(first, second) for first, second in pairs if second not in unchanged]


def _is_exact_copy(first: Node, second: Node) -> bool:
    """Return whether two nodes have equal ops and equal constants, including those in their subgraphs."""
    is_same_op = _op_names(first) == _op_names(second) if first.subgraphs else have_same_op(first, second)
    if not is_same_op or _constants(first) != _constants(second):
        return False
    return not first.subgraphs or not _all_changed_settings(first, second, tolerance=0, all_attributes=True)


def _have_same_role(first: Node, second: Node) -> bool:
    """Return whether two nodes are of the same op and feed the same ops, and so should give the same results."""
    return _op_names(first) == _op_names(second) and _user_ops(first) == _user_ops(second)


def _user_ops(node: Node) -> set[str]:
    """Return the names of the ops that use a node's outputs, apart from Identity."""
    return {user.op.name for value in node.outputs for user, _ in value.uses if not user.op.is_a(ops.Identity)}


def _op_names(node: Node) -> list[str]:
    """Return the name of a node's op, and then those of the ops in its subgraphs."""
    return [node.op.name, *(inner.op.name for inner in _nested_nodes(node))]


def _nested_graphs(node: Node) -> list[Graph]:
    return [graph for subgraph in node.subgraphs for graph in subgraph.walk()]


def _nested_nodes(node: Node) -> list[Node]:
    return [inner for graph in _nested_graphs(node) for inner in graph.nodes]


def _constants(node: Node) -> list[Tensor | None]:
    """Return the data of each operand and then of each tensor in the node's subgraphs, or None where not constant."""
    nested = [value.tensor for inner in _nested_nodes(node) for value in inner.outputs]
    return [*map(constant_data, node.operands), *nested]


# Weights and activations.


def _find_unseen_weights_or_activation(pairs: _NodePairs, comparator: Comparator) -> tuple[Node, str] | None:
    """Return the first model's node and a description, for the first such difference that has had no effect."""
    for first, second in pairs:
        difference = _unseen_weights(first, second, comparator) or _unseen_activation(first, second, comparator)
        if difference:
            return first, difference
    return None


def _unseen_weights(first: Node, second: Node, comparator: Comparator) -> str | None:
    """Say where two nodes' weights differ, if the nodes have nevertheless given the same results."""
    if not _have_same_role(first, second):
        return None
    difference = _describe_changed_weights(first, second, comparator.tolerance)
    return difference if difference and _gave_same_results(first, second, comparator) else None


def _describe_changed_weights(first: Node, second: Node, tolerance: float | None) -> str | None:
    """Say where two nodes of one op hold different numbers: in a large constant, or in an ai.onnx.ml attribute."""
    for a, b in zip(_constants(first), _constants(second)):
        if a is None or b is None or a.shape != b.shape or a.size <= MAX_SETTING_SIZE or a == b:
            continue
        index = _first_differing_index(a.read(), b.read(), tolerance)
        if index is not None:
            return f"in element {list(map(int, np.unravel_index(index, a.shape)))} of a constant"
    # Decision trees and the like keep their weights in attributes. `Foreign` stands for an op without its own class.
    if isinstance(first.op, Foreign) and first.op.op_domain == "ai.onnx.ml":
        first_attributes, second_attributes = first.op.undeclared_attributes(), second.op.undeclared_attributes()
        for name in sorted(first_attributes.keys() & second_attributes.keys()):
            x, y = np.asarray(first_attributes[name]), np.asarray(second_attributes[name])
            if x.shape != y.shape or _first_differing_index(x, y, tolerance) is not None:
                return f"in the attribute {name!r}"
    return None


def _first_differing_index(a: Array, b: Array, tolerance: float | None) -> int | None:
    """Return the flat index of the first element that differs by more than the tolerance, or None."""
    unequal = np.flatnonzero(a != b)
    expected, actual = flatten_result(a.ravel()[unequal]), flatten_result(b.ravel()[unequal])
    allowed = expected.allowed_error(tolerance, flatten_result(a).scales)
    differing = unequal[element_errors(expected, actual) > allowed]
    return int(differing[0]) if differing.size else None


def _unseen_activation(first_node: Node, second_node: Node, comparator: Comparator) -> str | None:
    """Say where the activations that start at two nodes differ, if their operands and results have agreed so far."""
    first, second = find_activation(first_node), find_activation(second_node)
    if first is None or second is None or first.operand.dtype is not second.operand.dtype:
        return None
    if _user_ops(first.nodes[-1]) != _user_ops(second.nodes[-1]):
        return None
    point = find_differing_point(first, second, comparator.tolerance)
    if point is None:
        return None
    if first.operand not in data_dependent_values(comparator.pair.first):
        return None  # The operand follows from the sizes, and so cannot be just any number.
    tensors = {first.operand.name: second.operand.name, first.result.name: second.result.name}
    return f"for an operand of {point:g}" if _tensors_agree(tensors, comparator) else None


# Settings.


def _find_unseen_setting(pairs: _NodePairs, comparator: Comparator) -> tuple[Node, str] | None:
    """Return the first model's node and a description, for the first changed setting that has had no effect.

    That means no effect on the node's own results. If the setting is the only change between the models, it is enough
    that it had none on the outputs, as when the fill value of a mask goes from -1e30 to minus infinity.
    """
    models, tolerance = comparator.pair, comparator.tolerance
    # If the op counts differ, one model is a rewrite of the other, and may express the same in other attributes.
    have_same_ops = _count_non_constant_ops(models.first) == _count_non_constant_ops(models.second)
    pairs = [(first, second) for first, second in pairs if _have_same_role(first, second)]
    changes: dict[tuple[Node, Node], list[ChangedSetting]] = {}
    for first, second in pairs:
        if settings := _all_changed_settings(first, second, tolerance, all_attributes=have_same_ops):
            changes[first, second] = settings

    # Of several different changes, one may make up for another, as when a factor has moved into a weight.
    distinct_changes = {(setting.first, setting.second) for settings in changes.values() for setting in settings}
    is_only_change = (
        have_same_ops
        and len(distinct_changes) == 1
        and not any(_describe_changed_weights(first, second, tolerance) for first, second in pairs)
    )
    outputs_are_equal = all(output.relative <= _NO_EFFECT for trial in comparator.trials for output in trial.outputs)
    for (first, second), settings in changes.items():
        if (is_only_change and outputs_are_equal) or _gave_same_results(first, second, comparator):
            return first, str(settings[0])
    return None


def _count_non_constant_ops(graph: Graph) -> Counter[str]:
    """Count by op the nodes that depend on an input, apart from Identity. Folding constants changes no count."""
    non_constants = non_constant_values(graph)
    nodes = (node for node in graph.nodes if any(value in non_constants for value in node.operands))
    return Counter(node.op.name for node in nodes if not node.op.is_a(ops.Identity))


def _all_changed_settings(
    first: Node, second: Node, tolerance: float | None, *, all_attributes: bool
) -> list[ChangedSetting]:
    """Return the settings that differ between two nodes, or between the nodes of their subgraphs."""
    subgraphs = [*_nested_graphs(first), *_nested_graphs(second)]
    outer_values: dict[Value, Value] = {}
    for graph in subgraphs:
        outer_values.update(zip(graph.placeholders, graph.captures))

    def constant_of(value: Value) -> Tensor | None:
        """Return a value's data if it is constant. A subgraph's placeholder has that of the value it captures."""
        while value in outer_values:
            value = outer_values[value]
        if value.node.graph in subgraphs:
            return value.tensor  # `constant_data` would try to run the subgraph without its parent.
        return constant_data(value)

    settings: list[ChangedSetting] = []
    for x, y in zip([first, *_nested_nodes(first)], [second, *_nested_nodes(second)]):
        settings += changed_settings(x, y, constant_of, tolerance, all_attributes=all_attributes)
    return settings


# Repeating the trials for inner tensors.


def _gave_same_results(first: Node, second: Node, comparator: Comparator) -> bool:
    """Return whether two nodes' own results are all but equal on the inputs of the trials."""
    results = {x.name: y.name for x, y in zip(first.outputs, second.outputs) if x.is_used}
    return bool(results) and _tensors_agree(results, comparator, max_relative_error=_NO_EFFECT)


def _tensors_agree(tensors: Mapping[str, str], comparator: Comparator, max_relative_error: float = np.inf) -> bool:
    """Repeat the trials with other outputs, and return whether those agree. Return False if no trial can be run.

    Args:
        tensors: The new outputs, as a mapping from their names in the first model to those in the second.
        comparator: The comparator that has run the trials.
        max_relative_error: A limit that applies in addition to the comparator's tolerance.
    """
    try:
        inner = comparator.for_pair(comparator.pair.with_outputs(tensors))
    except OpgraphError:
        return False
    for inputs in comparator.representative_inputs():
        trial = inner.run_trial(inputs)
        if trial is None:
            continue
        if not (trial.passed and all(output.relative <= max_relative_error for output in trial.outputs)):
            return False
    return bool(inner.trials)
