"""What each node costs, with the subgraphs that it runs."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

import attrs
import sympy

from opgraph.dims import Dim, maximum
from opgraph.dims.atoms import Origin, Symbol
from opgraph.dims.conditions import indicator
from opgraph.dims.expr import ZERO, as_dim, product, replace_symbols, total
from opgraph.graph import Graph, Node, Op, Value
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.session import SubgraphRuns, depends_only_on_inputs
from opgraph.graph.leaves import Constant, Parameter
from opgraph.types import ElementType, MapSequenceType, MapType, SequenceType, Tensor, ValueType
from opgraph.types.shape import UnknownRankError
from opgraph.types.value_types import dims_in, inner_tensor_type


@attrs.frozen
class NodeCost:
    """One node's share. `macs` is None where the op is not counted, and `activation_bytes` where a size is unknown."""

    node: Node
    parameters: int
    macs_dim: Dim | None = attrs.field(alias="macs")
    """`macs` as a dim."""
    bytes_dim: Dim | None = attrs.field(alias="bytes")
    """`activation_bytes` as a dim."""
    bodies: tuple[BodyCost, ...] = ()
    """The subgraphs that can run. Their parameters and multiply-accumulates are in the node's."""

    @property
    def macs(self) -> sympy.Expr:
        """Multiply-accumulates, as a sympy expression."""
        return None if self.macs_dim is None else self.macs_dim.to_sympy()

    @property
    def activation_bytes(self) -> sympy.Expr:
        """Bytes of the node's outputs, as a sympy expression."""
        return None if self.bytes_dim is None else self.bytes_dim.to_sympy()


@attrs.frozen
class BodyCost:
    """One run of a branch or a loop's body. `name` is that of the attribute that holds it."""

    name: str
    graph: Graph
    nodes: tuple[NodeCost, ...]
    _runs: SubgraphRuns = attrs.field(repr=False)

    @property
    def runs(self) -> Dim:
        """How often it runs, if it does."""
        return self._runs.times

    def over_all_runs(self, amount: Dim) -> Dim | None:
        """The sum of what each run takes; None if that changes from run to run in a way that is not known."""
        return _summed(amount, self._runs, self._born_inside(amount))

    def at_the_ends(self, size: Dim) -> tuple[Dim, Dim]:
        """A size in the first run, and in the last."""
        first, last = (replace_symbols(size, _in_run(self._runs, run)) for run in (ZERO, maximum(self.runs - 1, 0)))
        return first, last

    def _born_inside(self, amount: Dim) -> set[Symbol]:
        outside = {s for value in self.graph.captures for s in _symbols_of(value)}
        return {s for s in amount.variables if s.origin is not Origin.INPUT} - outside


def _symbols_of(value: Value) -> Iterator[Symbol]:
    sizes = (*dims_in(value.local_type), *(value.tensor_type.elements or ()))
    return (symbol for size in sizes if isinstance(size, Dim) for symbol in size.variables)


def _in_run(runs: SubgraphRuns, number: Dim) -> dict[Symbol, Dim]:
    return {symbol: first + step * number for symbol, (first, step) in runs.steps.items()}


def _summed(amount: Dim, runs: SubgraphRuns, changing: set[Symbol]) -> Dim | None:
    if runs.times == 1 and not runs.steps:
        return amount
    if not changing <= runs.steps.keys():
        return None
    if any(atom.depth and atom.symbols & changing for atoms in amount.terms for atom in atoms):
        return None  # it is no polynomial in the number of the run
    degree = max((sum(atom in changing for atom in atoms) for atoms in amount.terms), default=0)
    # Newton's formula: the k-th difference at the first run counts `times` choose k + 1 times.
    values = [replace_symbols(amount, _in_run(runs, as_dim(run))) for run in range(degree + 1)]
    scale, result = math.factorial(degree + 1), ZERO
    for order in range(1, degree + 2):
        result += values[0] * product(runs.times - at for at in range(order)) * (scale // math.factorial(order))
        values = [after - before for before, after in itertools.pairwise(values)]
    return result // scale


def of_bodies(bodies: Sequence[BodyCost], amount_of: Callable[[BodyCost], Dim]) -> Dim | None:
    """What a node's subgraphs take together. Of branches that the data chooses between, the dearer counts."""
    certain, choices = ZERO, []
    for body in bodies:
        amount, when = body.over_all_runs(amount_of(body)), body._runs.when
        if amount is None:
            return None
        if depends_only_on_inputs(when):
            certain += amount * indicator(when)
        else:
            choices.append(amount)
    result = certain + maximum(*choices) if choices else certain
    return result if result.is_known else None


def walk_node_costs(rows: Iterable[NodeCost]) -> Iterator[NodeCost]:
    """Each row, followed by those of its subgraphs."""
    for row in rows:
        yield row
        for body in row.bodies:
            yield from walk_node_costs(body.nodes)


def bytes_inside(row: NodeCost) -> Dim | None:
    """Bytes of all that the node's subgraphs make."""

    def of_one_run(body: BodyCost) -> Dim:
        return total((each.bytes_dim or ZERO) + (bytes_inside(each) or ZERO) for each in body.nodes)

    return of_bodies(row.bodies, of_one_run) if row.bodies else ZERO


def bytes_of(value: Value) -> Dim | None:
    return _bytes_in(value.type)


@lru_cache(1024)
def _bytes_in(kind: ValueType) -> Dim | None:
    item = inner_tensor_type(kind)
    if item.known_dims is None or item.dtype is ElementType.DYNAMIC or isinstance(kind, MapType | MapSequenceType):
        return None
    size = item.size * item.dtype.numpy.itemsize * (kind.length if isinstance(kind, SequenceType) else 1)
    return size if size.is_known else None


def output_bytes(node: Node, bodies: Sequence[BodyCost]) -> list[Dim | None]:
    """For each output. Of branches that the data chooses between, the one that gives more counts."""
    sizes = list(map(bytes_of, node.outputs))
    if not bodies or any(depends_only_on_inputs(body._runs.when) for body in bodies):
        return sizes
    for at, size in enumerate(sizes):
        if size is None or not depends_only_on_inputs(size):
            options = [option for body in bodies if (option := bytes_of(body.graph.outputs[at])) is not None]
            sizes[at] = maximum(*options) if len(options) == len(bodies) else size
    return sizes


def weight(value: Value) -> Tensor | None:
    parameter = value.made_by(Parameter)
    tensor = value.tensor if parameter is None else parameter.default
    return tensor if tensor and tensor.shape and tensor.dtype not in (ElementType.INT64, ElementType.BOOL) else None


class Counter:
    """Makes the rows. Each weight counts once, at its first use, and each call of a function at its own sizes."""

    def __init__(self, simplest: Callable[[Dim], Dim]) -> None:
        self.weights: dict[Value, Tensor] = {}
        self.from_weights: set[Value] = set()
        """Weights in another form, such as dequantised ones. They are no activations."""
        self._simplest = simplest
        self._outer: dict[Value, Value] = {}
        self._calls: dict[Inference, Dim | None] = {}

    def rows(self, types: Inference, is_called: bool = False) -> tuple[NodeCost, ...]:
        graph = types.graph
        self._outer |= {x: self._outer.get(outer, outer) for x, outer in zip(graph.placeholders, graph.captures)}
        return tuple(self._row(types, node, is_called) for node in graph.nodes if not node.op.is_a(Constant))

    def _row(self, types: Inference, node: Node, is_called: bool) -> NodeCost:
        bodies = tuple(self._bodies(types, node, is_called))
        macs = self._macs(types, node, bodies, types.type if is_called else lambda value: value.type)
        if is_called:
            return NodeCost(node, 0, macs, None, bodies)
        used = [self._outer.get(value, value) for value in node.operands if value is not None]
        nested = (inner for sub in node.subgraphs for each in sub.walk() for inner in each.nodes)
        candidates = (*used, *(value for inner in nested for value in inner.outputs))
        new = {value: tensor for value in candidates if value not in self.weights and (tensor := weight(value))}
        self.weights |= new
        parameters = sum(tensor.size for tensor in new.values())
        parameters += sum(row.parameters for body in bodies for row in body.nodes)
        if self._only_converts_weights(node, used):
            self.from_weights.update(node.outputs)
            return NodeCost(node, parameters, macs, ZERO)
        sizes = [size for size in output_bytes(node, bodies) if size is not None]
        return NodeCost(node, parameters, macs, total(sizes) if len(sizes) == len(node.outputs) else None, bodies)

    def _only_converts_weights(self, node: Node, used: Sequence[Value]) -> bool:
        held = [value in self.weights or value in self.from_weights for value in used]
        is_fixed = all(is_held or value.tensor is not None for is_held, value in zip(held, used))
        return any(held) and is_fixed and node.op.has_kernel and not node.subgraphs

    def _bodies(self, types: Inference, node: Node, is_called: bool) -> Iterator[BodyCost]:
        for graph in node.subgraphs:
            body, runs = types.body(node, graph), types.runs(node).get(graph)
            if body is not None and runs is not None:
                runs = runs._replace(times=self._simplest(runs.times))
                yield BodyCost(subgraph_attribute_name(node, graph), graph, self.rows(body, is_called), runs)

    def _macs(
        self, types: Inference, node: Node, bodies: Sequence[BodyCost], type_of: Callable[[Value], ValueType]
    ) -> Dim | None:
        if any(row.macs_dim is not None for body in bodies for row in body.nodes):
            return of_bodies(bodies, lambda body: _all_macs(body.nodes) or ZERO)
        count = None
        if type(node.op).macs is not Op.macs:
            with contextlib.suppress(UnknownRankError):
                count = node.op.macs([x and type_of(x) for x in node.operands], list(map(type_of, node.outputs)))
        if count is None and (called := types.callee(node)) is not None:
            if called not in self._calls:
                self._calls[called] = _all_macs(self.rows(called, is_called=True))
            count = self._calls[called]
            count = count and self._simplest(count)
        return count if count is None or count.is_known else None


def _all_macs(rows: Iterable[NodeCost]) -> Dim | None:
    counts = [row.macs_dim for row in rows if row.macs_dim is not None]
    return total(counts) if counts else None


def subgraph_attribute_name(node: Node, graph: Graph) -> str:
    return next((name for name, held in node.op.field_values().items() if held is graph), graph.name)
