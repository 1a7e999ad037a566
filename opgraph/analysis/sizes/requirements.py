"""Gathers from shape inference all that a model needs of its input sizes, and all that cannot be checked.

Inference runs without the types that the model's file declares (its hints), since they may be wrong. It may
run in several rounds: each later round assumes what the earlier ones require, and so can resolve more shapes.
"""

from collections.abc import Iterable, Mapping, Sequence

from opgraph.analysis.sizes.assumptions import symbolic_shapes, tightest_assumptions
from opgraph.analysis.sizes.constraints import AssumedCondition, Constraint
from opgraph.analysis.sizes.doubts import DoubtAnalysis
from opgraph.analysis.sizes.unchecked import Gap, Unchecked
from opgraph.dims import Condition, Dim, at_least
from opgraph.dims.atoms import INF, Symbol
from opgraph.dims.conditions import conjuncts, declared_condition
from opgraph.graph import Graph, Node
from opgraph.graph.assumed import over_symbols
from opgraph.graph.editing.interface import input_symbols, name_anonymous_dims
from opgraph.graph.inference.assumptions import RecordedAssumption, gather_assumptions
from opgraph.graph.inference.cache import refinement_of
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.places import depends_on_data
from opgraph.graph.inference.session import Requirement, Strength, depends_only_on_inputs
from opgraph.graph.node import parameter_op
from opgraph.types import TensorType, ValueType
from opgraph.types.value_types import dims_in, inner_tensor_type

_NodeRequirement = tuple[Node, Requirement]


def with_named_dims(graph: Graph) -> Graph:
    """Return the graph if no input tensor has an anonymous dim, and otherwise a copy in which such dims have names."""
    declared_types = [parameter_op(value).type for value in graph.inputs]
    tensor_types = [value_type for value_type in declared_types if isinstance(value_type, TensorType)]
    all_dims_are_named = all(dim.is_known for tensor_type in tensor_types for dim in dims_in(tensor_type))
    if all_dims_are_named:
        return graph
    graph = graph.clone()
    name_anonymous_dims(graph)
    return graph


def data_dependent_symbols(inference: Inference) -> tuple[str, ...]:
    """Return the sorted names of the sizes and trip counts that depend on the data, including in nested graphs."""
    dims: set[Dim] = set()
    for nested in inference.with_nested():
        for value_type in nested.all_types():
            dims.update(dims_in(value_type))
        for node in nested.graph.nodes:
            if node.subgraphs:
                trip_counts = [runs.times for runs in nested.runs(node).values()]  # Each subgraph has one.
                dims.update(trip_counts)
    return tuple(sorted({symbol.name for dim in dims for symbol in dim.variables if depends_on_data(symbol)}))


def inference_rounds(graph: Graph) -> Sequence[Inference]:
    """Return each round of inference, without hints. A subgraph has only one."""
    first = graph.infer(hints=False)  # This also raises the model's first error, if it has one.
    return refinement_of(graph, hints=False).rounds if graph.parent is None else [first]


class ModelRequirements:
    """All that a model needs of its input sizes, as inference has recorded it and before any solving.

    Args:
        graph: The model, after `with_named_dims`.
        rounds: Its `inference_rounds`.

    Attributes:
        symbols: The symbols of the model's inputs, by name.
        data_symbols: The names of the sizes that depend on the data.
        input_types: The tensor types of the inputs that a caller must supply.
        constraints: The bounds that the inputs declare, the conditions that the graph assumes, and then each distinct
            condition that a node needs.
        weak_constraints: The constraints whose violation need not make the model fail, such as where a runtime is more
            lenient than the spec.
        first_round_conditions: The nodes and conditions that the first round recorded. Each of these relies only on
            the nodes upstream of its own.
        node_input_types: The types of the inputs of each constrained node of the main graph.
        assumptions: The limits on sizes past which some node's formulas do not hold, such as `H <= 2**24`.
        size_limits: How large inference expected any size to be. It relied on this in deciding what to assume.
        shapes: Each symbolic shape in the model, with the first node that produces it.
        checks: The index and divisor checks that can only be made at given sizes.
        unknowns: Each reason why the model may fail that cannot be checked at all.
    """

    def __init__(self, graph: Graph, rounds: Sequence[Inference]) -> None:
        first, last = rounds[0], rounds[-1]
        self.symbols = input_symbols(graph)
        self.input_types = [inner_tensor_type(first.type(value)) for value in graph.required_inputs]
        self.data_symbols = data_dependent_symbols(first)

        doubts = DoubtAnalysis(last)
        # The last round assumes what the earlier ones need of the inputs, and so does not record that again. It does
        # record anew whatever they could only state in terms of other symbols.
        requirements = [
            (node, requirement)
            for earlier in rounds[:-1]
            for node, requirement in earlier.requirements()
            if depends_only_on_inputs(requirement.condition)
        ]
        requirements += _merge_in_node_order(graph, last.requirements(), doubts.requirements)
        self.first_round_conditions = {(node, requirement.condition) for node, requirement in first.requirements()}

        node_constraints: dict[tuple[Condition, Strength], Constraint] = {}
        for node, (condition, reason, strength) in requirements:
            if (condition, strength) not in node_constraints:
                node_constraints[condition, strength] = Constraint(condition, node, reason)
        self.constraints = (
            *_declared_bounds(graph, first, self.symbols.values()),
            *_assumed_conditions(graph, self.symbols),
            *_non_negative_input_dims(graph, first),
            *node_constraints.values(),
        )
        self.weak_constraints = {
            constraint for (_, strength), constraint in node_constraints.items() if strength is not Strength.ALWAYS
        }

        self.assumptions: list[RecordedAssumption] = []
        for inference in rounds:
            self.assumptions += gather_assumptions(inference, doubts.assumptions)
        self.size_limits = last.limits
        self.shapes = symbolic_shapes(last)
        self.checks = doubts.checks
        uncheckable = [limit for limit in self.assumptions if not depends_only_on_inputs(limit.condition)]
        self.unknowns = list(doubts.unknowns)
        self.unknowns += [
            Unchecked(Gap.DATA_SIZE, limit.node, str(limit)) for limit in tightest_assumptions(uncheckable)
        ]

        self.node_input_types: dict[Node, list[ValueType]] = {}
        constrained_nodes = [constraint.node for constraint in node_constraints.values()]
        for node in dict.fromkeys([*constrained_nodes, *(check.node for check in self.checks)]):
            if node.graph is first.graph:
                self.node_input_types[node] = [first.type(value) for value in node.inputs if value is not None]


def _declared_bounds(graph: Graph, inference: Inference, symbols: Iterable[Symbol]) -> list[Constraint]:
    """Return a constraint for each symbol that is declared with bounds or a parity, the last symbol first."""
    first_inputs = {
        symbol: value
        for value in reversed(graph.inputs)
        for dim in dims_in(inference.type(value))
        for symbol in dim.variables
    }
    constraints = [
        Constraint(declared_condition(symbol), first_inputs[symbol].node, "it is declared so")
        for symbol in symbols
        if symbol.lower or symbol.upper < INF or symbol.parity is not None
    ]
    return constraints[::-1]


def _assumed_conditions(graph: Graph, symbols: Mapping[str, Symbol]) -> list[Constraint]:
    """Return a constraint for each condition that the graph assumes, and that its symbols' bounds do not imply."""
    parts = [part for stated in graph.assumed for part in conjuncts(over_symbols(stated, symbols))]
    return [AssumedCondition(part, input_node_for(graph, part), "it is assumed") for part in parts]


def input_node_for(graph: Graph, condition: Condition) -> Node:
    """Return the node of the first input that has a symbol of the condition, or else of any input or output."""
    for value in graph.inputs:
        if any(dim.symbols & condition.symbols for dim in dims_in(parameter_op(value).type)):
            return value.node
    return (*graph.inputs, *graph.outputs)[0].node


def _non_negative_input_dims(graph: Graph, inference: Inference) -> list[Constraint]:
    """Return a constraint for each input dim whose formula could be negative, such as `T - 1`."""
    constraints = {}
    for value in graph.inputs:
        for dim in dims_in(inference.type(value)):
            if dim.lower < 0:
                constraints[dim] = Constraint(at_least(dim, 0), value.node, "a size must not be negative")
    return list(constraints.values())


def _merge_in_node_order(
    graph: Graph, from_rules: list[_NodeRequirement], from_doubts: list[_NodeRequirement]
) -> list[_NodeRequirement]:
    """Merge two lists of requirements by their nodes' positions in the graph. Nodes of nested graphs go last."""
    if not from_doubts:
        return from_rules
    positions = {node: position for position, node in enumerate(graph.nodes)}
    return sorted([*from_rules, *from_doubts], key=lambda pair: positions.get(pair[0], len(positions)))
