"""Gives every tensor of a model an `Estimate`, in one pass that enters subgraphs and decompositions."""

import math
from collections.abc import Sequence

import numpy as np

from opgraph import ops
from opgraph.dims import Dim
from opgraph.errors import OpgraphError
from opgraph.graph import Graph, Node, Value
from opgraph.graph.transformer import Transformer
from opgraph.precision.dataflow import Carried, Dataflow
from opgraph.precision.estimate_rules import NORMALIZATIONS, RULES, any_of, is_layer, is_product, product, summed
from opgraph.precision.estimates import (
    FLOAT16_MAX,
    MAX_PHASE,
    MAX_TERMS,
    ORDINARY,
    UNBOUNDED,
    Estimate,
    Origin,
    Source,
    estimate_constant,
    largest,
    lengths_of,
    tensor_type_of,
)
from opgraph.types import ElementType

_WIDE_INTEGERS = (ElementType.INT32, ElementType.INT64, ElementType.UINT32, ElementType.UINT64)
# The integer results of the first ops count along one axis of their input. Those of the others count all its elements.
_AXIS_INDEX_OPS = (ops.ArgMax, ops.ArgMin, ops.TopK, ops.NonZero, ops.NonMaxSuppression, ops.Shape)
_FLAT_INDEX_OPS = (ops.MaxPool, ops.Unique, ops.Size)
_ADDITIONS = (ops.Add, ops.Sub, ops.Sum)


def is_wide_integer(value: Value) -> bool:
    """Return whether a value has a type for sizes and indices. Narrower integers hold pixels, samples and the like."""
    return tensor_type_of(value).dtype in _WIDE_INTEGERS


class Estimation(Transformer[Estimate]):
    """The estimates for one model, which are in `results`.

    Attributes:
        flow: The model's data flow.
        parts: For each node that was decomposed, the nodes that it was decomposed into.
        layers: The nodes that make up the network proper: products with data, normalisations and recurrent ops.
        accumulators: The nodes with which a loop adds to a carried value, if it may do so many times.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.flow = Dataflow(graph)
        self.parts: dict[Node, list[Node]] = {}
        self.layers: set[Node] = set()
        self.accumulators: list[Node] = []
        self._decomposed: Node | None = None  # The node of the model whose decomposition is being visited.
        for value in graph.leaves:
            self.results[value] = _estimate_input(value)
        self.run(graph.nodes)

    def of(self, value: Value) -> Estimate:
        """Return a value's estimate."""
        return self.results.get(value, ORDINARY)

    def visit(self, node: Node) -> Sequence[Estimate]:
        if self._decomposed is not None:
            self.parts[self._decomposed].append(node)
        if node.op.is_a(ops.Constant):
            return [_estimate_stored(node.outputs[0])]
        inputs = [self.of(value) for value in node.inputs if value is not None]
        estimates = self._visit_subgraphs(node) if node.subgraphs else self._apply_rule(node, inputs)
        return [_refined(value, x, inputs).normalized() for value, x in zip(node.outputs, estimates)]

    def _apply_rule(self, node: Node, inputs: Sequence[Estimate]) -> list[Estimate]:
        op, count = node.op, len(node.outputs)
        source = max((x.source for x in inputs), default=Source.LAYERS)
        if op.is_a((*NORMALIZATIONS, ops.LSTM, ops.GRU, ops.RNN)) or is_layer(node, inputs):
            self.layers.add(self._decomposed or node)
        if op.dequantizes:
            return [Estimate(Source.CONSTANTS if source is Source.CONSTANTS else Source.LAYERS)] * count
        if op.is_a((ops.MatMulInteger, ops.ConvInteger)):
            # These sums exceed float16 until they are multiplied by their scale, as the reciprocal of an epsilon does.
            return [Estimate(epsilon=2 * FLOAT16_MAX)]
        if is_product(op):
            return [product(node, inputs)] * count
        if op.is_a(ops.ConstantOfShape):
            fill = node.attributes["value"]
            estimate = estimate_constant(np.zeros(1) if fill is None else fill.numpy())
            return [estimate._replace(source=min(source, Source.SIZES))]
        if op.is_a(ops.Range):
            magnitude = max(lengths_of(node.outputs[0])[0], *(x.magnitude for x in inputs))
            return [Estimate(source, magnitude, Origin.POSITION, is_exact=all(x.is_exact for x in inputs))]
        if rules := RULES.matching(op):
            return [rules[-1](node, inputs)] * count
        if op.is_view or op.moved_inputs is not None:
            return [self._moved(node, source)] * count
        if not op.is_elementwise and (estimates := self._through_decomposition(node)):
            return estimates
        # Whatever else an op does, its result is taken to be as large as the floats that it reads.
        floats = [self.of(value) for value in node.inputs if value is not None and not is_wide_integer(value)]
        result = any_of(inputs if op.is_elementwise or (op.takes_non_tensors and not floats) else floats)
        return [result._replace(source=source, is_exact=False)] * count

    def _moved(self, node: Node, source: Source) -> Estimate:
        moved = node.inputs[node.op.moved_inputs or slice(1)]
        result = any_of([self.of(value) for value in moved if value is not None])
        is_lookup = node.op.is_a((ops.Gather, ops.GatherElements, ops.GatherND)) and source > result.source
        if is_lookup and result.source is Source.CONSTANTS:
            return result._replace(source=max(source, Source.INPUTS))
        return result

    def _through_decomposition(self, node: Node) -> list[Estimate]:
        """Return the estimates that a node's decomposition gives, or an empty list if it has none."""
        try:
            outputs = self.decompose(node)
        except OpgraphError:
            return []
        if len(outputs) < len(node.outputs):
            return []
        outer = self._decomposed
        if outer is None:
            self._decomposed, self.parts[node] = node, []
        try:
            return self.run_decomposition(outputs)
        finally:
            self._decomposed = outer

    # Control flow.

    def _visit_subgraphs(self, node: Node) -> list[Estimate]:
        trips = _count_trips(node)
        for body in node.subgraphs:
            for value in body.leaves:
                self.results[value] = self._passed(value)
            if node.op.is_a(ops.Loop):
                trip_number = Estimate(Source.SIZES, trips, Origin.POSITION, is_exact=True)
                self.results[body.inputs[0]] = trip_number.normalized()
            self.run(body.nodes)
            # The first run stands for the first trip. A second stands for the last, if that starts from other values.
            last = {state.before: self._after_trips(state, trips) for state in self.flow.carried[node]}
            if any(estimate != self.results[value] for value, estimate in last.items()):
                self.results.update(last)
                self.run(body.nodes)
        return [self._passed(value) for value in node.outputs]

    def _passed(self, value: Value) -> Estimate:
        sources = self.flow.passed_from.get(value, ())
        return any_of([self.results[source] for source in sources if source in self.results]).normalized()

    def _after_trips(self, state: Carried, trips: float) -> Estimate:
        """Return the estimate for a carried value at the start of the last trip."""
        estimate = self._passed(state.before)
        path = self._accumulating_path(state)
        if trips <= MAX_PHASE or not any(value.node.op.is_a(_ADDITIONS) for value in path):
            return estimate
        self.accumulators += [self.flow.producer(value) for value in path]
        total = summed(estimate, trips)
        # A state that feeds the network whose result is added to it is being refined, and need not grow.
        feeds_layer = any(user in self.layers for value in path for user in value.users)
        return total._replace(is_tentative=feeds_layer and not estimate.needs_float32).normalized()

    def _accumulating_path(self, state: Carried) -> list[Value]:
        """Return the values by which a carried value reaches the next trip with nothing but additions done to it."""

        def passes_on(value: Value) -> bool:
            op = value.node.op
            is_copy = op.is_view or value in self.flow.passed_from or op.is_a((ops.Identity, ops.Cast, ops.Where))
            # A phase that is wrapped in each trip stays small, but its errors still add up.
            return value is not state.before and (is_copy or op.is_a((*_ADDITIONS, ops.Mod)))

        candidates = list(self.flow.upstream([state.after], passes_on, set()))
        path = {state.before: None}
        count = 0
        while count < len(path):
            count = len(path)
            for value in reversed(candidates):
                if any(source in path for source in self.flow.passed_from.get(value, value.node.operands)):
                    path[value] = None
        return list(path) if state.after in path else []


def _count_trips(node: Node) -> float:
    types = [None if value is None else tensor_type_of(value) for value in node.inputs]
    limit = types[0] if node.op.is_a(ops.Loop) and types else None
    if limit is not None and limit.elements and isinstance(limit.elements[0], Dim):
        return largest(limit.elements[0])
    return min(node.op.max_trip_count(types), UNBOUNDED)


def _estimate_input(value: Value) -> Estimate:
    if is_wide_integer(value):
        return Estimate(Source.SIZES, origin=Origin.INTEGER_INPUT)
    default = value.node.attributes.get("default")
    if default is not None and default.type.is_small:  # An epsilon or a mask's constant may be an input's default.
        return estimate_constant(default.numpy())._replace(is_exact=False)
    return Estimate(Source.INPUTS if default is None else Source.CONSTANTS)


def _estimate_stored(value: Value) -> Estimate:
    """Return the estimate for a constant. The weights of layers are not read."""
    array = None
    if math.prod(lengths_of(value)) <= MAX_TERMS or not all(is_product(user.op) for user in value.users):
        array = value.constant
    return Estimate(Source.CONSTANTS) if array is None else estimate_constant(array)


def _refined(value: Value, estimate: Estimate, inputs: Sequence[Estimate]) -> Estimate:
    """Return a rule's estimate for an output, or a better one if the output's type tells more."""
    tensor_type, node = tensor_type_of(value), value.node
    if tensor_type.is_constant:
        known = estimate_constant(tensor_type.to_array())
        return known._replace(
            epsilon=known.epsilon or (estimate.epsilon if estimate.source is Source.CONSTANTS else None)
        )
    source = max((x.source for x in inputs), default=estimate.source)
    if tensor_type.dtype is ElementType.BOOL:
        return Estimate(max(source, Source.SIZES), is_exact=True)
    if not is_wide_integer(value):
        return Estimate(estimate.source) if tensor_type.dtype.is_integer else estimate
    sizes = tensor_type.elements or [end for each in tensor_type.value_ranges or () for end in each]
    if sizes and all(isinstance(size, int | Dim) for size in sizes):
        magnitude = max(largest(size) if isinstance(size, Dim) else abs(size) for size in sizes)
        return Estimate(Source.SIZES, magnitude, Origin.POSITION, is_exact=True)
    if node.op.is_a(_FLAT_INDEX_OPS):
        return Estimate(Source.SIZES, math.prod(lengths_of(node.inputs[0])), Origin.POSITION, is_exact=True)
    if node.op.is_a(_AXIS_INDEX_OPS):
        return Estimate(Source.SIZES, max(lengths_of(node.inputs[0]), default=1), Origin.POSITION, is_exact=True)
    if node.op.is_a((ops.Cast, ops.CastLike)) and tensor_type_of(node.inputs[0]).dtype.is_float and not estimate.origin:
        return Estimate(source, origin=Origin.INTEGER_INPUT)  # Rounded data is as unknown as an input.
    return estimate
