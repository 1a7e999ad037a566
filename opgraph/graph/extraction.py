"""Copying the part of a graph between some values, for `Graph.extract`.

The copy is made by walking upstream from the part's outputs until its inputs are reached. The walk may start inside a
subgraph. It then leaves that through the *placeholders*, the parameters that stand there for captured outer values, and
the copies all end up in one graph. So a tensor of an If's branch is computed as it would be if that branch were taken.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from opgraph.arguments import check_list
from opgraph.dims.atoms import Origin
from opgraph.dims.conditions import Condition, ConditionKind
from opgraph.dims.declarations import interval
from opgraph.dims.expr import Dim, as_dim
from opgraph.errors import GraphError, UsageError
from opgraph.graph.adoption import locate
from opgraph.graph.assumed import conditions_on, parity_conditions
from opgraph.graph.clone import copy_nodes
from opgraph.graph.inference.cache import refinement_of
from opgraph.graph.leaves import Parameter
from opgraph.graph.metadata import inherit_metadata
from opgraph.graph.node import Node, parameter, raw_node
from opgraph.graph.traversal import cycle_error, topological_sort
from opgraph.graph.value import Value, annotations_or_none
from opgraph.types.value_types import ValueType, dims_in, map_dims

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph

Tensors = str | Value | Node | Iterable[str | Value | Node]
"""One tensor or several. Each is a value, a node that stands for its outputs, or the name of either."""


def copy_between(graph: Graph, inputs: Tensors, outputs: Tensors) -> tuple[list[Value], list[Value]]:
    """Return the parameters and the results of a copy of a part of a graph, as nodes that belong to no graph."""
    outer_values = _outer_values(graph)
    starts = dict.fromkeys(outer_values.get(value, value) for value in find_tensors(graph, inputs, "inputs"))
    ends = [outer_values.get(value, value) for value in find_tensors(graph, outputs, "outputs")] or graph.outputs
    needed = set(ends)

    def producers(node: Node) -> list[Node]:
        operands = [outer_values.get(value, value) for value in node._operands if value is not None]
        needed.update(operands)
        return [value.node for value in operands if value not in starts]

    nodes = topological_sort([value.node for value in ends if value not in starts], producers, cycle_error)
    _check_cut(graph, starts, nodes, needed)

    # Inputs that were not listed follow in the graph's order.
    input_types = _input_types([*starts, *(leaf for leaf in graph.leaves if leaf in needed)])
    parameters = {value: _as_input(value, input_type) for value, input_type in input_types.items()}
    inner_nodes = [node for node in nodes if type(node._op) is not Parameter]
    return list(parameters.values()), copy_nodes(inner_nodes, parameters, ends, outer_values)


def conditions_of_part(graph: Graph, part: Graph) -> list[Condition]:
    """Return what a part has to assume of its inputs' sizes, since the model that it was cut from relies on it."""
    lost = [variable for name, variable in graph._symbols().items() if name not in part.symbols]
    equations = []
    if lost and (graph.assumed or parity_conditions(lost)):
        # Where the nodes need two sizes to be equal, the part's inputs may show either of them.
        for relation in refinement_of(graph, hints=False).facts.relations:
            if relation.kind is ConditionKind.EQ and all(x.origin is Origin.INPUT for x in relation.variables):
                equations.append(relation)
    return conditions_on(graph, part.symbols, equations)


def _outer_values(graph: Graph) -> dict[Value, Value]:
    """Map each placeholder in the graph's subgraphs to the value that it stands for, however far out that lies."""
    outer_values: dict[Value, Value] = {}
    for subgraph in graph.walk():  # A graph comes before its subgraphs.
        if subgraph is not graph:
            for placeholder, captured in zip(subgraph.placeholders, subgraph.captures):
                outer_values[placeholder] = outer_values.get(captured, captured)
    return outer_values


def _check_cut(graph: Graph, starts: Collection[Value], nodes: Sequence[Node], needed: Collection[Value]) -> None:
    """Raise unless the part that has these nodes makes use of each start, and needs no other input of a subgraph."""
    copied = set(nodes)
    for value in starts:
        for scope in value.node.graph._self_and_enclosing():
            if scope._parent_node in copied:
                raise UsageError(
                    f"{value.name!r} lies inside {scope._parent_node}, which the outputs need as a whole; "
                    "to cut there, choose outputs that lie inside it too"
                )
        if value not in needed and value not in graph.leaves:
            raise UsageError(f"cannot cut at {value.name!r}: no output needs it, or another input stands in the way")
    for node in nodes:
        if type(node._op) is Parameter and node.graph is not graph:
            raise GraphError(
                f"the outputs need {node.outputs[0].name!r}, which {node.graph._parent_node} passes to its body on "
                "each run of it; make that an input too"
            )


def _is_model_input(value: Value) -> bool:
    owner = value.node.graph
    return owner.parent is None and value in owner.inputs


def _input_types(values: list[Value]) -> dict[Value, ValueType]:
    """Return the type to declare for each value that becomes an input.

    The nodes that narrowed an anonymous dim's bounds are cut off, so such a dim is declared as a new interval with
    those bounds. If another of the dims depends on the same unknown size, the formula stays, as it relates the two.
    """
    types = {value: value.local_type if _is_model_input(value) else value.type for value in values}
    dims = [dim for value_type in types.values() for dim in dims_in(value_type)]
    symbol_uses = Counter(symbol for dim in dims for symbol in dim.variables)

    def with_own_bounds(dim: Dim) -> Dim:
        is_independent = all(symbol_uses[symbol] == 1 for symbol in dim.variables)
        if dim.is_known or not is_independent or dim.bounds == as_dim(dim).bounds:
            return dim
        return interval(int(dim.lower), dim.bounds[1])

    # A caller may feed any data, so what inference knew of the elements does not carry over. `map_dims` drops it.
    return {value: map_dims(value_type, with_own_bounds) for value, value_type in types.items()}


def _as_input(value: Value, input_type: ValueType) -> Value:
    """Return a new parameter to take the place of a value. An input of the model stays as it was declared."""
    if _is_model_input(value):
        (new_input,) = raw_node(value.node._op, [], name=value.node.name).outputs
        new_input._name = value._name
        inherit_metadata([value.node], [new_input.node])
    else:
        new_input = parameter(value._name, input_type)
    new_input.source = annotations_or_none(value)
    return new_input


# Finding the tensors that a caller means.


def find_tensors(graph: Graph, tensors: Tensors, argument: str) -> list[Value]:
    """Return the graph's own values for some tensors, without repeats. `argument` is their name in an error."""
    items = [tensors] if isinstance(tensors, str | Value | Node) else tensors
    expected = "a tensor or a list of tensors, given as values or by name"
    values = []
    for item in check_list(items, (str, Value, Node), argument, expected, 'graph.extract(["hidden"], ["y"])'):
        if isinstance(item, str):
            values.append(_find_by_name(graph, item))
        else:
            values += [locate(graph, value) for value in (item.outputs if isinstance(item, Node) else [item])]
    return list(dict.fromkeys(values))


def _find_by_name(graph: Graph, name: str) -> Value:
    """Return the tensor of this name, or else the output of the node of this name, which is what viewers show."""
    try:
        value = graph.value(name)
    except UsageError:
        nodes = [node for scope in graph.walk() for node in scope.nodes if name and node.name == name]
        nodes = [node for node in nodes if node.graph is graph] or nodes
        candidates = [output for node in nodes for output in node.outputs]
        if not candidates:
            raise
    else:
        if value.node.graph is graph:
            return value
        matches = [match for scope in graph.walk() for match in scope._name_table().find(name)]
        candidates = [match for match in matches if match not in match.node.graph.placeholders] or [value]
    if len(candidates) == 1:
        return candidates[0]

    # The two branches of an If often have the same names. A branch that is known not to run is not meant.
    candidates = [value for value in candidates if value.node.graph._inference_cache.current()] or candidates
    if len(candidates) == 1:
        return candidates[0]
    if all(value.name == name for value in candidates):
        advice = "for the branches of an If, first fix the inputs of its condition with `bind` or --value"
        raise UsageError(f"{len(candidates)} tensors in branches or bodies are named {name!r}; {advice}")
    names = ", ".join(repr(value.name) for value in candidates)
    raise UsageError(f"{name!r} is no tensor, but names the producer of several; choose among {names}")
