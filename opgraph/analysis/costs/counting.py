"""Counts the cost of each node: its parameters, its multiply-accumulates, and the bytes of its outputs.

The amounts are dims, that is, formulas of the input sizes. None stands for an amount that is not known. A node's
multiply-accumulates come from its op's `macs` method, or else from the function or decomposition that computes it.

A node with subgraphs, such as If or Loop, has a `BodyCost` for one run of each. Inference says how often and under
which condition each runs, and from that the runs are summed, even where a size in a loop grows from trip to trip.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import attrs
import sympy

from opgraph.dims import Condition, Dim, maximum
from opgraph.dims.atoms import Origin, Symbol
from opgraph.dims.conditions import indicator
from opgraph.dims.expr import ZERO, Function, as_dim, product, replace_symbols, total
from opgraph.graph import Graph, Node, Op, Value
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.session import SubgraphRuns, depends_only_on_inputs
from opgraph.graph.leaves import Constant, Parameter
from opgraph.ops import Opaque
from opgraph.types import ElementType, MapSequenceType, MapType, SequenceType, Tensor, ValueType
from opgraph.types.shape import UnknownRankError
from opgraph.types.value_types import dims_in, inner_tensor_type


@attrs.frozen
class NodeCost:
    """One node's share of a model's cost.

    Attributes:
        node: The node.
        parameters: The number of elements in the weights that this node is the first to use.
        macs_dim: The multiply-accumulates as a dim, or None if the op is not counted.
        bytes_dim: The bytes of the node's outputs as a dim, or None if a size is unknown.
        bodies: The node's subgraphs that can run. Their parameters and multiply-accumulates are included in the node's.
        omits_macs: Whether the node may do multiply-accumulates that `macs_dim` leaves out, because a size or the op
            is unknown. It is False for an op such as Relu, which does none.
        omits_subgraph: Whether the node has a subgraph that may run, but is missing from `bodies`.
    """

    node: Node
    parameters: int
    macs_dim: Dim | None = attrs.field(alias="macs")
    bytes_dim: Dim | None = attrs.field(alias="bytes")
    bodies: tuple[BodyCost, ...] = ()
    omits_macs: bool = False
    omits_subgraph: bool = False

    @property
    def omits_bytes(self) -> bool:
        """Whether some bytes of the node's outputs, or all those of its subgraphs, are not known."""
        return self.bytes_dim is None or self.omits_subgraph or subgraph_bytes(self) is None

    @property
    def macs(self) -> sympy.Expr:
        """The multiply-accumulates as a sympy expression, or None if the op is not counted."""
        return None if self.macs_dim is None else self.macs_dim.to_sympy()

    @property
    def activation_bytes(self) -> sympy.Expr:
        """The bytes of the node's outputs as a sympy expression, or None if a size is unknown."""
        return None if self.bytes_dim is None else self.bytes_dim.to_sympy()


@attrs.frozen
class BodyCost:
    """The cost of one run of a branch, or of one trip of a loop.

    Attributes:
        name: The name of the attribute that holds the subgraph, such as `then_branch`.
        graph: The subgraph.
        nodes: The cost of each of its nodes.
    """

    name: str
    graph: Graph
    nodes: tuple[NodeCost, ...]
    _runs: SubgraphRuns = attrs.field(repr=False)

    @property
    def runs(self) -> Dim:
        """How often the subgraph runs, if it runs at all."""
        return self._runs.times

    @property
    def when(self) -> Condition:
        """The condition under which the subgraph runs."""
        return self._runs.when


def walk_node_costs(node_costs: Iterable[NodeCost]) -> Iterator[NodeCost]:
    """Yield each node's cost, followed by those of the nodes in its subgraphs."""
    for node_cost in node_costs:
        yield node_cost
        for body in node_cost.bodies:
            yield from walk_node_costs(body.nodes)


def subgraph_attribute_name(node: Node, graph: Graph) -> str:
    """Return the name of the node's attribute that holds this subgraph, or else the subgraph's own name."""
    return next((name for name, field in node.op.field_values().items() if field is graph), graph.name)


class _MacCount(NamedTuple):
    """The multiply-accumulates of some nodes, or None if none is counted, and whether there may be more."""

    amount: Dim | None
    is_partial: bool


class CostCounter:
    """Counts the nodes of one model. Each weight counts once, and each call of a function counts at its own sizes.

    Args:
        simplify: Returns the simplest form of a dim, given all that the model needs of its input sizes.

    Attributes:
        weights: The weights that have been met so far, with their data.
        converted_weights: The values that are weights in another form, such as dequantised ones. They do not count as
            activations.
    """

    def __init__(self, simplify: Callable[[Dim], Dim]) -> None:
        self.weights: dict[Value, Tensor] = {}
        self.converted_weights: set[Value] = set()
        self._simplify = simplify
        self._outer_values: dict[Value, Value] = {}  # For each placeholder, the outermost value that it stands for.
        self._macs_of_calls: dict[Inference, _MacCount] = {}  # Equal calls of a function share one `Inference`.

    def count_graph(self, inference: Inference, in_function: bool = False) -> tuple[NodeCost, ...]:
        """Return the cost of each node in a graph, other than the constants.

        Args:
            inference: The inferred types of the graph.
            in_function: Whether the graph is, or lies in, the body of a function or a decomposition. Only
                multiply-accumulates are counted there.
        """
        graph = inference.graph
        for placeholder, captured in zip(graph.placeholders, graph.captures):
            self._outer_values[placeholder] = self._outer_values.get(captured, captured)
        nodes = (node for node in graph.nodes if not node.op.is_a(Constant))
        return tuple(self._count_node(inference, node, in_function) for node in nodes)

    def _count_node(self, inference: Inference, node: Node, in_function: bool) -> NodeCost:
        bodies = tuple(self._count_subgraphs(inference, node, in_function))
        macs, omits_macs = self._count_macs(inference, node, bodies, in_function)
        omits_subgraph = bool(node.subgraphs) and _omits_subgraph(inference, node, bodies)
        omits_macs |= omits_subgraph
        if in_function:
            return NodeCost(node, parameters=0, macs=macs, bytes=None, bodies=bodies, omits_macs=omits_macs)

        operands = [self._outer_values.get(value, value) for value in node.operands if value is not None]
        parameters = self._count_new_weights(node, operands)
        parameters += sum(inner.parameters for body in bodies for inner in body.nodes)
        if self._only_converts_weights(node, operands):
            self.converted_weights.update(node.outputs)
            return NodeCost(node, parameters, macs, bytes=ZERO, omits_macs=omits_macs)
        known_sizes = [size for size in output_bytes(node, bodies) if size is not None]
        all_bytes = total(known_sizes) if len(known_sizes) == len(node.outputs) else None
        return NodeCost(node, parameters, macs, all_bytes, bodies, omits_macs, omits_subgraph)

    def _count_subgraphs(self, inference: Inference, node: Node, in_function: bool) -> Iterator[BodyCost]:
        """Yield the cost of each subgraph that can run, and for which inference knows how often it does."""
        for graph in node.subgraphs:
            body, runs = inference.body(node, graph), inference.runs(node).get(graph)
            if body is not None and runs is not None:
                runs = runs._replace(times=self._simplify(runs.times))
                yield BodyCost(subgraph_attribute_name(node, graph), graph, self.count_graph(body, in_function), runs)

    def _count_new_weights(self, node: Node, operands: Sequence[Value]) -> int:
        """Record the weights that a node is the first to use, and return their number of elements.

        The node also takes the weights in its subgraphs that no node there has taken, as in a branch that never runs.
        """
        candidates = list(operands)
        for subgraph in node.subgraphs:
            for graph in subgraph.walk():
                candidates += [value for inner in graph.nodes for value in inner.outputs]
        element_count = 0
        for value in candidates:
            if value not in self.weights and (tensor := weight_tensor(value)) is not None:
                self.weights[value] = tensor
                element_count += tensor.size
        return element_count

    def _only_converts_weights(self, node: Node, operands: Sequence[Value]) -> bool:
        """Return whether a node could be computed ahead of time, from weights and other constants."""
        others = [value for value in operands if value not in self.weights and value not in self.converted_weights]
        has_weights = len(others) < len(operands)
        others_are_constant = all(value.tensor is not None for value in others)
        return has_weights and others_are_constant and node.op.has_kernel and not node.subgraphs

    def _count_macs(self, inference: Inference, node: Node, bodies: Sequence[BodyCost], in_function: bool) -> _MacCount:
        """Return a node's multiply-accumulates: those of its subgraphs, of its op, or of the function that it calls."""
        inner_costs = [inner for body in bodies for inner in body.nodes]
        if any(inner.macs_dim is not None or inner.omits_macs for inner in inner_costs):
            macs = _sum_over_bodies(bodies, lambda body: _sum_macs(body.nodes) or ZERO)
            return _MacCount(macs, is_partial=macs is None or any(inner.omits_macs for inner in inner_costs))

        def type_of(value: Value) -> ValueType:
            # The types in a function differ from call to call. Elsewhere `Value.type` has them in their simplest form.
            return inference.type(value) if in_function else value.type

        macs = None
        has_count = type(node.op).macs is not Op.macs  # Most ops have none, and their types need not be looked up.
        if has_count:
            with contextlib.suppress(UnknownRankError):
                input_types = [None if value is None else type_of(value) for value in node.operands]
                macs = node.op.macs(input_types, list(map(type_of, node.outputs)))
        is_partial = macs is None and (has_count or type(node.op) is Opaque)
        if macs is None and (callee := inference.callee(node)) is not None:
            if callee not in self._macs_of_calls:
                inner_costs = list(self.count_graph(callee, in_function=True))
                omits_macs = any(inner.omits_macs for inner in inner_costs)
                self._macs_of_calls[callee] = _MacCount(_sum_macs(inner_costs), omits_macs)
            macs, is_partial = self._macs_of_calls[callee]
            if macs:
                macs = self._simplify(macs)
        if macs is not None and not macs.is_known:
            return _MacCount(None, is_partial=True)
        return _MacCount(macs, is_partial)


def _omits_subgraph(inference: Inference, node: Node, bodies: Sequence[BodyCost]) -> bool:
    """Return whether inference says nothing of a node's subgraphs, or not how often one of them runs."""
    inferred = [graph for graph in node.subgraphs if inference.body(node, graph) is not None]
    return not bodies or len(bodies) < len(inferred)


def _sum_macs(node_costs: Iterable[NodeCost]) -> Dim | None:
    """Return the multiply-accumulates of the nodes that are counted, or None if none of them is."""
    counts = [node_cost.macs_dim for node_cost in node_costs if node_cost.macs_dim is not None]
    return total(counts) if counts else None


def weight_tensor(value: Value) -> Tensor | None:
    """Return the data of a weight, or None for any other value.

    A weight is a constant or an input's default. Scalars, int64 and bool are left out, as they are settings, shapes and
    masks rather than learned.
    """
    parameter = value.made_by(Parameter)
    tensor = value.tensor if parameter is None else parameter.default
    if tensor is None or not tensor.shape or tensor.dtype in (ElementType.INT64, ElementType.BOOL):
        return None
    return tensor


# Bytes.


def value_bytes(value: Value) -> Dim | None:
    """Return the bytes that a tensor or a sequence takes, or None if that is not known."""
    return _type_bytes(value.type)


@lru_cache(1024)
def _type_bytes(value_type: ValueType) -> Dim | None:
    if isinstance(value_type, SequenceType) and value_type.length == 0:
        return ZERO
    tensor_type = inner_tensor_type(value_type)
    is_map = isinstance(value_type, MapType | MapSequenceType)
    if tensor_type.known_dims is None or tensor_type.dtype is ElementType.DYNAMIC or is_map:
        return None
    size = tensor_type.size * tensor_type.dtype.numpy.itemsize
    if isinstance(value_type, SequenceType):
        size *= value_type.length
    return size if size.is_known else None


def output_bytes(node: Node, bodies: Sequence[BodyCost]) -> list[Dim | None]:
    """Return the bytes of each of a node's outputs.

    If the data chooses between branches, an output's size may depend on that choice. The larger one then counts.
    """
    sizes = list(map(value_bytes, node.outputs))
    if not bodies or any(depends_only_on_inputs(body._runs.when) for body in bodies):
        return sizes
    for index, size in enumerate(sizes):
        if size is None or not depends_only_on_inputs(size):
            branch_sizes = [value_bytes(body.graph.outputs[index]) for body in bodies]
            known_sizes = [branch_size for branch_size in branch_sizes if branch_size is not None]
            if len(known_sizes) == len(bodies):
                sizes[index] = maximum(*known_sizes)
    return sizes


def subgraph_bytes(node_cost: NodeCost) -> Dim | None:
    """Return the bytes of all the activations inside a node's subgraphs, over all their runs."""

    def bytes_of_one_run(body: BodyCost) -> Dim:
        return total((inner.bytes_dim or ZERO) + (subgraph_bytes(inner) or ZERO) for inner in body.nodes)

    return _sum_over_bodies(node_cost.bodies, bytes_of_one_run) if node_cost.bodies else ZERO


# Summing over the runs of subgraphs.


def _sum_over_bodies(bodies: Sequence[BodyCost], amount_per_run: Callable[[BodyCost], Dim]) -> Dim | None:
    """Return what a node's subgraphs take together, or None if that is not known.

    A branch that the input sizes choose counts when its condition holds. Of those that the data chooses between, the
    costliest counts.
    """
    result = ZERO
    chosen_by_data = []
    for body in bodies:
        amount = _sum_over_runs(body, amount_per_run(body))
        if amount is None:
            return None
        condition = body._runs.when
        if depends_only_on_inputs(condition):
            result += amount * indicator(condition)
        else:
            chosen_by_data.append(amount)
    if chosen_by_data:
        result += maximum(*chosen_by_data)
    return result if result.is_known else None


def _sum_over_runs(body: BodyCost, amount: Dim) -> Dim | None:
    """Return the sum of an amount over all the runs of a subgraph, or None if it changes in a way that is not known.

    The amount may have symbols that grow by a fixed step with each run, such as the length of a decoder's cache. It is
    then a polynomial in the number of the run, and Newton's formula sums it: the k-th forward difference at the first
    run is multiplied by `binomial(number of runs, k + 1)`.

    For example, an amount that is 3, 5, 7 and so on has the differences 3 and 2. Over `T` runs its sum is
    `3*T + 2*T*(T - 1)/2`.
    """
    runs = body._runs
    if runs.times == 1 and not runs.steps:
        return amount
    # A symbol may change between runs unless it comes from the model's inputs or from a captured value.
    outer_symbols = {symbol for value in body.graph.captures for symbol in _symbols_of(value)}
    changing = {symbol for symbol in amount.variables if symbol.origin is not Origin.INPUT} - outer_symbols
    if not changing <= runs.steps.keys():
        return None
    factors = (atom for atoms in amount.terms for atom in atoms)
    if any(isinstance(factor, Function) and factor.symbols & changing for factor in factors):
        return None  # With a changing symbol inside a floor division, a min or the like, the amount is no polynomial.

    degree = 0
    for atoms in amount.terms:
        changing_factors = [atom for atom in atoms if atom in changing]
        degree = max(degree, len(changing_factors))
    differences = [_size_in_run(amount, runs, as_dim(run)) for run in range(degree + 1)]
    # The binomials are brought to a common denominator, so that there is only one division, and an exact one.
    denominator = math.factorial(degree + 1)
    numerator = ZERO
    for order in range(1, degree + 2):
        falling_factorial = product(runs.times - index for index in range(order))
        numerator += differences[0] * falling_factorial * (denominator // math.factorial(order))
        differences = [after - before for before, after in itertools.pairwise(differences)]
    return numerator // denominator


def size_in_first_and_last_run(body: BodyCost, size: Dim) -> tuple[Dim, Dim]:
    """Return what a size inside a subgraph is in its first run, and in its last."""
    last_run = maximum(body.runs - 1, 0)
    return _size_in_run(size, body._runs, ZERO), _size_in_run(size, body._runs, last_run)


def _size_in_run(size: Dim, runs: SubgraphRuns, run: Dim) -> Dim:
    """Return what a size is in the run of this number, counted from 0."""
    return replace_symbols(size, {symbol: first + step * run for symbol, (first, step) in runs.steps.items()})


def _symbols_of(value: Value) -> Iterator[Symbol]:
    """Yield the symbols in a value's dims, and in the sizes that it holds as elements."""
    for size in (*dims_in(value.local_type), *(value.tensor_type.elements or ())):
        if isinstance(size, Dim):
            yield from size.variables
