"""Runs the nodes that a rule has matched, and their replacement, on the same random data.

Only those few nodes are run, and not the model. The values that feed them from outside are the trial's *inputs*. An
input that is a constant, or whose elements inference knows, keeps its real contents. Any other is made up from its
type, with small sizes that satisfy the `facts`: the conditions that hold whenever the model runs.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np

from opgraph.dims import Dim
from opgraph.dims.atoms import Symbol
from opgraph.dims.expr import evaluate_dim
from opgraph.dims.facts import Facts, find_example
from opgraph.dims.ratio import Ratio
from opgraph.errors import EvaluationError, UsageError
from opgraph.graph import Node, Value
from opgraph.graph.execution.interpreter import Interpreter
from opgraph.graph.leaves import Sizes
from opgraph.graph.traversal import ancestors, nodes_between, nodes_upstream
from opgraph.passes.randomness import is_deterministic
from opgraph.passes.rewrite.predicates import uniform_value
from opgraph.types import ElementType, OptionalType, SequenceType, TensorType, ValueType
from opgraph.types.tensor import Datum
from opgraph.types.value_types import dims_in

_RANKS_TO_TRY = (2, 4, 3, 1, 5)  # An input of unknown rank gets the first of these at which the old nodes run.
_SIZE_AT_UNKNOWN_RANK = 3
_MIN_SIZES = (3, 5)  # Successive pairs of scales take turns to have sizes from these on.
_MAX_DISTANCE = 8  # One input is found to depend on another if it is up to this many nodes downstream of it.
_MAX_INTEGER = 8  # Integers go up to this at a scale above 1. Otherwise they are 0 or 1, which suit any index.


class RewriteTrial:
    """An experiment that computes both the old and the new values of a rewrite, from the same inputs.

    Args:
        replacements: The new value for each old one. The new nodes are not in any graph yet.
        matched_nodes: The nodes of the graph that are to be run.
        facts: The conditions that the chosen sizes must satisfy.
    """

    def __init__(self, replacements: Mapping[Value, Value], matched_nodes: Collection[Node], facts: Facts) -> None:
        self._replacements = replacements
        self._facts = facts
        old_values, new_values = list(replacements), list(replacements.values())
        graph_nodes = {*matched_nodes, *(old.node for old in old_values)}

        # A rule may look beyond its pattern, and build on what one of the matched inputs is computed from. Making up
        # both would break their connection, so the nodes between them are run too.
        new_inputs = {value for value in _inputs_of(new_values, graph_nodes) if value.tensor is None}
        graph_nodes |= _nodes_connecting(new_inputs, _inputs_of(old_values + new_values, graph_nodes))

        self._inputs = _inputs_of(old_values + new_values, graph_nodes)
        self._old_nodes = nodes_between(self._inputs, old_values)
        self._new_nodes = nodes_between(self._inputs, new_values)

    @property
    def can_run(self) -> bool:
        """Whether there is a way to compute each of the old and the new nodes."""
        nodes = (*self._old_nodes, *self._new_nodes)
        return all(node.op.has_kernel or isinstance(node.op, Sizes) for node in nodes)

    def runs(self, scales: Sequence[float]) -> Iterator[tuple[Value, Datum, Datum]]:
        """Run on random data of each scale, and yield each old value with its data and that of its replacement.

        A scale at which the old nodes fail is skipped. If only the new nodes fail, the error is yielded as their data.
        The scales come in pairs, such as `1, -1`, and both of a pair get the same sizes and random numbers.
        """
        symbols = {symbol for dim in self._dims_to_evaluate() for symbol in dim.variables}
        are_ranks_known = all(value.shape.rank is not None for value in self._inputs)
        ranks = _RANKS_TO_TRY[:1] if are_ranks_known else _RANKS_TO_TRY
        for index, scale in enumerate(scales):
            pair_number = index // 2
            sizes = find_example(self._facts, symbols, _MIN_SIZES[pair_number % len(_MIN_SIZES)])
            if sizes is None:
                continue
            for rank in ranks:
                rng = np.random.default_rng(pair_number)
                try:
                    with np.errstate(all="ignore"):
                        data = {value: _input_data(value, rank, sizes, scale, rng) for value in self._inputs}
                    before = _TrialInterpreter(data, sizes).run(self._old_nodes)
                except EvaluationError:
                    continue
                try:
                    after = _TrialInterpreter(data, sizes).run(self._new_nodes)
                except EvaluationError as error:
                    after = dict.fromkeys(self._replacements.values(), error)
                for old, new in self._replacements.items():
                    yield old, before[old], after[new]
                break

    def _dims_to_evaluate(self) -> Iterator[Dim]:
        """Yield the formulas that need numbers: the inputs' dims, and the dims that are used as elements of tensors."""
        for value in self._inputs:
            yield from dims_in(value.local_type)
        for node in self._new_nodes:
            if isinstance(node.op, Sizes):
                yield from node.op.dims
        for value in self._inputs:
            for element in value.tensor_type.elements or ():
                if isinstance(element, Dim):
                    yield element
                elif isinstance(element, Ratio):
                    yield from (element.numerator, element.denominator)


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


# Choosing the nodes to run.


def _inputs_of(results: Sequence[Value], graph_nodes: Collection[Node]) -> dict[Value, None]:
    """Return, as an ordered set, the values that are needed to compute `results` by the new nodes and `graph_nodes`."""

    def is_computed(value: Value) -> bool:
        is_new = value.node.graph is None and value.tensor is None
        return value.node in graph_nodes or is_new

    needed = list(results)
    for node in nodes_upstream(results, is_computed):
        needed += [operand for operand in node.operands if operand is not None]
    return dict.fromkeys(value for value in needed if not is_computed(value))


def _nodes_connecting(sources: set[Value], values: Collection[Value]) -> set[Node]:
    """Return the runnable nodes that lie downstream of the `sources` and a short way upstream of the `values`."""
    nearby = {value.node for value in values}
    for _ in range(_MAX_DISTANCE):
        nearby |= {operand.node for node in nearby for operand in node.operands if operand is not None}
    connecting: set[Node] = set()
    for node in ancestors((value.node for value in values), lambda value: value.node in nearby):
        if not node.op.has_kernel or not is_deterministic(node):
            continue
        operands = [operand for operand in node.operands if operand is not None]
        if any(operand in sources or operand.node in connecting for operand in operands):
            connecting.add(node)
    return connecting


# Making up the data.


def _input_data(
    value: Value, rank: int, sizes: Mapping[Symbol, int], scale: float, rng: "np.random.Generator"
) -> Datum:
    """Return the data for one input: its real contents if those are known, and otherwise random numbers.

    `rank` is used if the value's own is unknown. A negative `scale` negates numbers and inverts booleans.
    """
    if value.tensor is not None:
        return value.constant
    value_type: ValueType = value.local_type
    if isinstance(value_type, TensorType):
        dtype = ElementType.FLOAT32 if value_type.dtype is ElementType.DYNAMIC else value_type.dtype
        if value_type.elements is not None and None not in value_type.elements:
            numbers = [_evaluate_element(element, sizes) for element in value_type.elements]
            return np.array(numbers, dtype.numpy).reshape(value_type.static_shape or ())
        dims = [_SIZE_AT_UNKNOWN_RANK] * rank if value_type.known_dims is None else value_type.dims
        value_type = TensorType(dtype, dims)
    elif value.shape.rank is None:
        raise EvaluationError(f"cannot make up data of type {value_type}")

    data = _random_datum(value_type, lambda dim: int(evaluate_dim(dim, sizes)), rng)
    if not isinstance(data, np.ndarray) or value.dtype is ElementType.STRING:
        return data
    fill = uniform_value(value)
    if fill is not None:  # The value is a ConstantOfShape, of which only the shape was open.
        return np.full_like(data, fill)
    if value.dtype is ElementType.BOOL:
        return np.asarray(~data if scale < 0 else data)
    if value.dtype.is_integer and abs(scale) > 1:
        data = rng.integers(0, _MAX_INTEGER + 1, data.shape).astype(data.dtype)
        scale = np.sign(scale)
    return np.asarray(data * scale).astype(data.dtype)


def _evaluate_element(element: object, sizes: Mapping[Symbol, int]) -> object:
    """Return the number for an element that inference knows as a formula, a ratio of two, or already a number."""
    if isinstance(element, Ratio):
        return np.divide(evaluate_dim(element.numerator, sizes), evaluate_dim(element.denominator, sizes))
    return evaluate_dim(element, sizes) if isinstance(element, Dim) else element


def _random_datum(value_type: ValueType, size_of: Callable[[Dim], int], rng: "np.random.Generator") -> Datum:
    """Return random data of a type, whose tensors must have a known rank and element type."""
    if isinstance(value_type, OptionalType | SequenceType):
        item = _random_datum(value_type.element, size_of, rng)
        return [item] * size_of(value_type.length) if isinstance(value_type, SequenceType) else item
    if not isinstance(value_type, TensorType):
        raise UsageError(f"no random value can be made for {value_type}")
    shape = [size_of(dim) for dim in value_type.dims]
    if value_type.dtype is ElementType.STRING:
        return rng.integers(0, 9, shape).astype(str).astype(object)
    # 0 and 1 are valid as token ids, masks and segment ids alike.
    numbers = rng.standard_normal(shape) if value_type.dtype.is_float else rng.integers(0, 2, shape)
    return np.asarray(numbers).astype(value_type.dtype.numpy)
