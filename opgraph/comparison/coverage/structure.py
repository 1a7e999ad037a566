"""Finds nodes that stand in the same place in two models and differ, although no run has shown it.

Random inputs may never reach one row of a table, one leaf of a tree, the cap on a loop, or the upper bound of a Clip
deep in a network. If the node that holds such a difference gave the same results in both models, the runs say
nothing about it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.comparison.comparator import Comparator
from opgraph.comparison.coverage.attributes import MAX_SETTING_SIZE, Change, changed_settings
from opgraph.comparison.dependence import dependent_on_data
from opgraph.comparison.differences import distances, result_of
from opgraph.comparison.model_pair import ModelPair, have_same_op
from opgraph.errors import OpgraphError
from opgraph.graph import Graph, Node, Value, evaluate, parameter
from opgraph.ops.common.arrays import finite_range
from opgraph.ops.foreign import Foreign
from opgraph.types import Array, Tensor

_SAME_RESULT = 1e-6  # the relative error up to which a change of weights has had no effect

_NodePairs = list[tuple[Node, Node]]


def unseen_differences(examination: Comparator) -> Iterator[str]:
    """Describe the first pair of nodes, if any, whose difference has had no effect on their own results."""
    unequal = _unequal_nodes(examination.pair)
    for node, difference in chain(
        _unseen_weights_and_functions(unequal, examination), _unseen_settings(unequal, examination)
    ):
        yield f"the models differ at {node}, {difference}, but no run has shown an effect of that"
        return


def _unseen_weights_and_functions(unequal: _NodePairs, examination: Comparator) -> Iterator[tuple[Node, str]]:
    for ours, theirs in unequal:
        if difference := _unseen_weights(ours, theirs, examination) or _unseen_function(ours, theirs, examination):
            yield ours, difference


def _unseen_settings(unequal: _NodePairs, examination: Comparator) -> Iterator[tuple[Node, str]]:
    """Settings that have had no effect on their nodes' results, or none on the outputs, as the fill value of a mask."""
    pair, tolerance = examination.pair, examination.tolerance
    is_same_structure = _structure(pair.first) == _structure(pair.second)
    alike = [(x, y) for x, y in unequal if _op_names(x) == _op_names(y) and _consumers(x) == _consumers(y)]
    changes = {(x, y): found for x, y in alike if (found := _changes(x, y, tolerance, modes=is_same_structure))}
    # Of several different changes, one may make up for another, as when a factor has moved into a weight.
    is_sole_change = (
        is_same_structure
        and len({(each.first, each.second) for found in changes.values() for each in found}) == 1
        and not any(_difference_in_weights(x, y, tolerance) for x, y in alike)
    )
    outputs = (x for trial in examination.trials for x in trial.outputs)
    has_no_effect = is_sole_change and all(x.relative <= _SAME_RESULT for x in outputs)
    for (ours, theirs), found in changes.items():
        if has_no_effect or _have_same_results(ours, theirs, examination):
            yield ours, str(found[0])


def _structure(graph: Graph) -> Counter[str]:
    variables = _variables(graph)
    nodes = (node for node in graph.nodes if any(x in variables for x in node.operands))
    return Counter(node.op.name for node in nodes if not node.op.is_a(ops.Identity))


def _changes(ours: Node, theirs: Node, tolerance: float | None, *, modes: bool) -> list[Change]:
    """The settings that differ in two nodes, or in their subgraphs."""
    graphs = [inner for node in (ours, theirs) for subgraph in node.subgraphs for inner in subgraph.walk()]
    captured = {leaf: outer for inner in graphs for leaf, outer in zip(inner.placeholders, inner.captures)}

    def constant(value: Value) -> Tensor | None:
        while value in captured:
            value = captured[value]
        return value.tensor if value.node.graph in graphs else _constant(value)

    nodes = zip([ours, *_inner_nodes(ours)], [theirs, *_inner_nodes(theirs)])
    return [change for x, y in nodes for change in changed_settings(x, y, constant, tolerance, modes=modes)]


def _have_same_results(ours: Node, theirs: Node, examination: Comparator) -> bool:
    results = {x.name: y.name for x, y in zip(ours.outputs, theirs.outputs) if x.is_used}
    return bool(results) and _have_agreed(results, examination, _SAME_RESULT)


def _unseen_weights(ours: Node, theirs: Node, examination: Comparator) -> str | None:
    if _op_names(ours) != _op_names(theirs) or _consumers(ours) != _consumers(theirs):
        return None
    difference = _difference_in_weights(ours, theirs, examination.tolerance)
    return difference if difference and _have_same_results(ours, theirs, examination) else None


def _unseen_function(ours: Node, theirs: Node, examination: Comparator) -> str | None:
    first, second = _activation(ours), _activation(theirs)
    if first is None or second is None or first.operand.dtype is not second.operand.dtype:
        return None
    if _consumers(first.nodes[-1]) != _consumers(second.nodes[-1]):
        return None
    difference = _difference_in_function(first, second, examination.tolerance)
    if difference and first.operand not in dependent_on_data(examination.pair.first):
        return None  # it follows from the sizes, and so cannot be just any number
    ends = {first.operand.name: second.operand.name, first.result.name: second.result.name}
    return difference if difference and _have_agreed(ends, examination, np.inf) else None


def _unequal_nodes(pair: ModelPair) -> _NodePairs:
    """The nodes that read corresponding tensors, and differ in their ops, their constants or the ops that they feed."""
    our_variables, their_variables = _variables(pair.first), _variables(pair.second)
    readers = defaultdict[frozenset[str], list[Node]](list)
    for node in pair.second.nodes:
        readers[frozenset(x.name for x in node.operands if x in their_variables)].append(node)

    renamed = dict(pair.inputs)  # any other tensor goes with the one of its own name
    copies, found = set[Node](), list[tuple[Node, Node]]()
    for node in pair.first.nodes:
        read = frozenset(renamed.get(x.name, x.name) for x in node.operands if x in our_variables)
        candidates = readers[read] if read else []
        alike = [other for other in candidates if other.op.name == node.op.name]
        copy = next((other for other in alike if _is_copy(node, other)), None)
        if copy is None:
            found += [(node, other) for other in candidates]
        elif _consumers(node) == _consumers(copy):
            copies.add(copy)
        else:
            found.append((node, copy))
        namesakes = (other for other in alike if other.outputs[0].name == node.outputs[0].name)
        if counterpart := copy or next(chain(namesakes, alike), None):
            renamed |= {x.name: y.name for x, y in zip(node.outputs, counterpart.outputs)}
    return [(ours, theirs) for ours, theirs in found if theirs not in copies]


def _variables(graph: Graph) -> set[Value]:
    """The tensors that depend on the inputs' elements or sizes."""
    found = set(graph.required_inputs)
    for node in graph.nodes:
        if any(value in found for value in node.operands):
            found.update(node.outputs)
    return found


def _consumers(node: Node) -> set[str]:
    return {user.op.name for value in node.outputs for user, _ in value.uses if not user.op.is_a(ops.Identity)}


def _is_copy(ours: Node, theirs: Node) -> bool:
    is_same_op = _op_names(ours) == _op_names(theirs) if ours.subgraphs else have_same_op(ours, theirs)
    if not is_same_op or _constants(ours) != _constants(theirs):
        return False
    return not ours.subgraphs or not _changes(ours, theirs, 0, modes=True)


def _op_names(node: Node) -> list[str]:
    return [each.op.name for each in (node, *_inner_nodes(node))]


def _inner_nodes(node: Node) -> list[Node]:
    return [each for subgraph in node.subgraphs for inner in subgraph.walk() for each in inner.nodes]


def _constants(node: Node) -> list[Tensor | None]:
    """The data of each operand, or None if it is not constant, and then the constants in the node's subgraphs."""
    inner = [value.tensor for each in _inner_nodes(node) for value in each.outputs]
    return [*map(_constant, node.operands), *inner]


def _constant(value: Value | None) -> Tensor | None:
    """The data of a constant, even if it is yet to be computed, as by dequantising."""
    if value is None or value.tensor is not None:
        return None if value is None else value.tensor
    graph = value.node.graph
    if graph is None or value in graph.cached(_variables):
        return None
    try:
        data = evaluate(graph, {}, [value])[value.name]
    except OpgraphError:
        return None
    return Tensor.sharing(data) if isinstance(data, np.ndarray) else None


def _difference_in_weights(ours: Node, theirs: Node, tolerance: float | None) -> str | None:
    """Where two nodes of one op hold other numbers: in a table or a weight, or in the attributes of a tree."""
    for a, b in zip(_constants(ours), _constants(theirs)):
        if a is None or b is None or a.shape != b.shape or a.size <= MAX_SETTING_SIZE or a == b:
            continue
        if (index := _first_difference(a.read(), b.read(), tolerance)) is not None:
            return f"in element {list(map(int, np.unravel_index(index, a.shape)))} of a constant"
    if isinstance(ours.op, Foreign) and ours.op.op_domain == "ai.onnx.ml":  # their weights are attributes
        mine, other = ours.op.undeclared_attributes(), theirs.op.undeclared_attributes()
        for name in sorted(mine.keys() & other.keys()):
            x, y = np.asarray(mine[name]), np.asarray(other[name])
            if x.shape != y.shape or _first_difference(x, y, tolerance) is not None:
                return f"in the attribute {name!r}"
    return None


def _first_difference(a: Array, b: Array, tolerance: float | None) -> int | None:
    """The flat index of the first element that differs by more than the tolerance."""
    unequal = np.flatnonzero(a != b)
    expected, found = result_of(a.ravel()[unequal]), result_of(b.ravel()[unequal])
    allowed = expected.allowed_error(tolerance, result_of(a).scales)
    wrong = unequal[distances(expected, found) > allowed]
    return int(wrong[0]) if wrong.size else None


class _Activation(NamedTuple):
    """Elementwise nodes in a row that compute one function of a float tensor, as Relu and Min with 6 do."""

    operand: Value
    nodes: list[Node]

    @property
    def result(self) -> Value:
        return self.nodes[-1].outputs[0]

    def applied_to(self, points: Array) -> Array:
        last = x = parameter("x", self.operand.dtype, points.shape)
        for node in self.nodes:
            scalars = [None if tensor is None else tensor.numpy().reshape(()) for tensor in _constants(node)]
            operands = [
                last if value is not None and data is None else data for value, data in zip(node.inputs, scalars)
            ]
            last = node.op(*operands)
        return np.asarray(evaluate(Graph([x], [last]), {"x": points})[last.name])


def _activation(node: Node) -> _Activation | None:
    """The longest one that starts at this node."""
    if (operand := _sole_operand(node)) is None:
        return None
    found = _Activation(operand, [node])
    while len(users := {user for user, _ in found.result.uses}) == 1 and not found.result.is_output:
        if _sole_operand(user := users.pop()) is None:
            break
        found.nodes.append(user)
    return found


def _sole_operand(node: Node) -> Value | None:
    """The one float tensor that an elementwise node reads, if all its other operands are constant scalars."""
    if not (node.op.is_elementwise or node.op.is_a(ops.Clip)) or not node.outputs[0].dtype.is_float:
        return None
    given = [(value, tensor) for value, tensor in zip(node.inputs, _constants(node)) if value is not None]
    variables = {value for value, tensor in given if tensor is None}
    if len(variables) != 1 or any(tensor is not None and tensor.size != 1 for _, tensor in given):
        return None
    (operand,) = variables
    return operand if operand.dtype is node.outputs[0].dtype else None


def _difference_in_function(ours: _Activation, theirs: _Activation, tolerance: float | None) -> str | None:
    """Where two activations give other finite numbers. They are tried at powers of two."""
    dtype = ours.operand.dtype.numpy
    sizes = 2.0 ** np.arange(-10, int(np.log2(float(finite_range(dtype)[1]))) - 1)
    points = np.stack([sizes, -sizes], axis=1).ravel().astype(dtype)
    try:
        expected, found = result_of(ours.applied_to(points)), result_of(theirs.applied_to(points))
    except OpgraphError:
        return None
    apart = distances(expected, found)
    # A rewrite may multiply the constants in another order, which large operands magnify.
    is_rounding = apart <= expected.allowed_error(tolerance, np.maximum(np.abs(points.astype(np.float64)), 1))
    wrong = points[np.isfinite(apart) & ~is_rounding]
    return f"for an operand of {float(wrong[0]):g}" if wrong.size else None


def _have_agreed(tensors: Mapping[str, str], examination: Comparator, relative_error: float) -> bool:
    """Whether these tensors of the first model agree with their counterparts in the runs, and at least this closely."""
    try:
        inner = examination.of(examination.pair.with_outputs(tensors))
    except OpgraphError:
        return False
    for run in examination.runs_of_each_kind():
        trial = inner.attempt(run)
        if trial is not None and not (trial.passed and all(x.relative <= relative_error for x in trial.outputs)):
            return False
    return bool(inner.trials)
