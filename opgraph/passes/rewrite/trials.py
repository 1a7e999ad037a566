"""Runs a few nodes, and what is to replace them, on made-up data."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from opgraph.dims import Dim
from opgraph.dims.atoms import Symbol
from opgraph.dims.examples import find_example
from opgraph.dims.expr import evaluate_dim
from opgraph.dims.facts import Facts
from opgraph.dims.ratio import Ratio
from opgraph.errors import EvaluationError
from opgraph.graph import Node, Value
from opgraph.graph.execution.interpreter import Interpreter
from opgraph.graph.leaves import Sizes
from opgraph.graph.traversal import ancestors, nodes_between, nodes_upstream
from opgraph.passes.randomness import is_deterministic
from opgraph.passes.rewrite.random_data import random_datum
from opgraph.passes.scope import uniform_value
from opgraph.types import ElementType, TensorType, ValueType
from opgraph.types.tensor import Datum
from opgraph.types.value_types import dims_in

_RANKS = (2, 4, 3, 1, 5)  # that are tried where one is unknown
_MAX_REACH = 8  # nodes
_GREATEST_INTEGER = 8  # at a scale above 1; otherwise integers are 0 or 1, which suit any index


class Trial:
    """The `inside` nodes and the new ones are run. Whatever else feeds them is made up, from its type."""

    def __init__(self, pairs: Mapping[Value, Value], inside: Collection[Node], facts: Facts) -> None:
        self._pairs, self._facts = pairs, facts
        ends = [*pairs, *pairs.values()]
        inside = {*inside, *(old.node for old in pairs)}
        # A rule may look beyond its pattern, and build on what one of its inputs is computed from.
        sources = {value for value in _feeding(list(pairs.values()), inside) if value.tensor is None}
        inside |= _computed_from(sources, _feeding(ends, inside))
        self._free = _feeding(ends, inside)
        self._old_nodes, self._new_nodes = (self._nodes_for(values) for values in (pairs, pairs.values()))

    def _nodes_for(self, values: Collection[Value]) -> list[Node]:
        return nodes_between(self._free, values)

    def runs(self, scales: Sequence[float]) -> Iterator[tuple[Value, Datum, Datum]]:
        """Each old value with its data and the new one's, on data of each scale on which the old nodes run.

        If only the new nodes fail, the error stands in for their data.
        """
        symbols = {s for value in self._free for dim in dims_in(value.local_type) for s in dim.variables}
        symbols |= {s for dim in self._dims_as_data() for s in dim.variables}
        has_ranks = all(value.shape.rank is not None for value in self._free)
        for number, scale in enumerate(scales):
            pair = number // 2  # a scale and its negative get the same numbers
            if (sizes := find_example(self._facts, symbols, 5 if pair % 2 else 3)) is None:
                continue
            for rank in _RANKS[:1] if has_ranks else _RANKS:
                rng = np.random.default_rng(pair)
                try:
                    with np.errstate(all="ignore"):
                        data = {value: _made_up(value, rank, sizes, scale, rng) for value in self._free}
                    before = _TrialInterpreter(data, sizes).run(self._old_nodes)
                except EvaluationError:
                    continue
                try:
                    after = _TrialInterpreter(data, sizes).run(self._new_nodes)
                except EvaluationError as error:
                    after = dict.fromkeys(self._pairs.values(), error)
                yield from ((old, before[old], after[new]) for old, new in self._pairs.items())
                break

    def _dims_as_data(self) -> Iterator[Dim]:
        for node in self._new_nodes:
            yield from node.op.dims if isinstance(node.op, Sizes) else ()
        for value in self._free:
            for element in value.tensor_type.elements or ():
                if isinstance(element, Dim | Ratio):
                    yield from [element] if isinstance(element, Dim) else [element.top, element.bottom]

    @property
    def can_run(self) -> bool:
        nodes = (*self._old_nodes, *self._new_nodes)
        return all(node.op.has_kernel or isinstance(node.op, Sizes) for node in nodes)


def _feeding(values: Sequence[Value], inside: Collection[Node]) -> dict[Value, None]:
    def is_run(value: Value) -> bool:
        return value.node in inside or (value.node.graph is None and value.tensor is None)

    nodes = nodes_upstream(values, is_run)
    used = [*values, *(x for node in nodes for x in node.operands if x is not None)]
    return dict.fromkeys(value for value in used if not is_run(value))


def _computed_from(sources: set[Value], values: Collection[Value]) -> set[Node]:
    near = {value.node for value in values}
    for _ in range(_MAX_REACH):
        near |= {x.node for node in near for x in node.operands if x is not None}
    found: set[Node] = set()
    for node in ancestors((value.node for value in values), lambda value: value.node in near):
        can_run = node.op.has_kernel and is_deterministic(node)
        if can_run and any(x is not None and (x in sources or x.node in found) for x in node.operands):
            found.add(node)
    return found


def _made_up(value: Value, rank: int, sizes: Mapping[Symbol, int], scale: float, rng: np.random.Generator) -> Datum:
    if value.tensor is not None:
        return value.constant
    kind: ValueType = value.local_type
    if isinstance(kind, TensorType):
        dtype = ElementType.FLOAT32 if kind.dtype is ElementType.DYNAMIC else kind.dtype
        if kind.elements is not None and None not in kind.elements:
            return np.array([_number(x, sizes) for x in kind.elements], dtype.numpy).reshape(kind.static_shape or ())
        kind = TensorType(dtype, [3] * rank if kind.known_dims is None else kind.dims)
    elif value.shape.rank is None:
        raise EvaluationError(f"cannot make up data of type {kind}")
    data = random_datum(kind, lambda dim: int(evaluate_dim(dim, sizes)), rng)
    if not isinstance(data, np.ndarray) or value.dtype is ElementType.STRING:
        return data
    if (number := uniform_value(value)) is not None:
        return np.full_like(data, number)
    if value.dtype is ElementType.BOOL:
        return np.asarray(data ^ (scale < 0))
    if value.dtype.is_integer and abs(scale) > 1:
        data = rng.integers(0, _GREATEST_INTEGER + 1, data.shape).astype(data.dtype)
        scale = np.sign(scale)
    return np.asarray(data * scale).astype(data.dtype)


def _number(element: object, sizes: Mapping[Symbol, int]) -> object:
    if isinstance(element, Ratio):
        return np.divide(evaluate_dim(element.top, sizes), evaluate_dim(element.bottom, sizes))
    return evaluate_dim(element, sizes) if isinstance(element, Dim) else element


class _TrialInterpreter(Interpreter):
    """Also runs `Sizes` nodes, which have no kernel, by putting the trial's numbers into their formulas."""

    def __init__(self, inputs: Mapping[Value, Datum], sizes: Mapping[Symbol, int]) -> None:
        super().__init__(inputs)
        self._sizes = sizes

    def run_node(self, node: Node) -> Sequence[Datum]:
        op = node.op
        if not isinstance(op, Sizes):
            return super().run_node(node)
        numbers = [evaluate_dim(dim, self._sizes) for dim in op.dims]
        return [np.array(numbers, op.dtype.numpy).reshape(op.shape)]
