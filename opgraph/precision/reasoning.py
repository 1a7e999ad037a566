"""Finds the nodes that must stay in float32 at some size that the model accepts, without running it.

`estimation` works out how far sizes and constants move each tensor away from ordinary data. From that:

- A tensor that float16 cannot hold keeps its producer and its users. So a sum stays until it is divided by its count,
  positions until their Sin, and a mask's -3.4e38 until the Softmax.
- A tensor that is only *tentatively* extreme stays if it reaches a node that shows the extreme to be real, such as a
  division by a count. If it reaches a layer of the network first, it is taken to be ordinary.
- An epsilon keeps the nodes from itself to the Sqrt, Log or Div that it protects.
- An angle that may be large keeps the arithmetic that it comes from, since the error of a frequency grows with it.
  If the network predicts that frequency, the layers stay too. So do those that predict durations, whose running sum is
  then compared with positions.
- The exponential of a position, as in a decay, keeps the products and quotients that it enters.

`rounding` adds what is rounded to an integer.
"""

from collections.abc import Callable, Iterable

from opgraph import ops
from opgraph.graph import Graph, Node, Value
from opgraph.precision.choices import Cause, Choices
from opgraph.precision.estimate_rules import PERIODIC, SATURATING, SOFTMAXES, is_product
from opgraph.precision.estimates import MAX_PHASE, MAX_TERMS, Estimate, Origin, Source, lengths_of
from opgraph.precision.estimation import Estimation
from opgraph.precision.rounding import Upstream, computing_nodes, is_float, keep_rounded
from opgraph.types import ElementType

_COMPARISONS = (ops.Equal, ops.Less, ops.LessOrEqual, ops.Greater, ops.GreaterOrEqual)
_SINGULAR = (ops.Sqrt, ops.Log, ops.Log1p, ops.ReduceLogSum, ops.Div, ops.Reciprocal, ops.Pow, ops.Atanh, *_COMPARISONS)
_SCALINGS = (ops.Mul, ops.Div, ops.Reciprocal, ops.Log, ops.Sqrt, ops.Neg, ops.Identity, ops.Cast, ops.CumSum)
_LEAST_EPSILON_ATTRIBUTE = 5e-7  # Float16 rounds this by 5%, and anything below 3e-8 to zero.


def keep_by_reasoning(graph: Graph, choices: Choices) -> None:
    """Add to `choices` the nodes that float16 would break at some size that the graph's symbols allow."""
    estimation = Estimation(graph)
    upstream = Upstream(estimation, choices)
    keep_rounded(graph, estimation, upstream)
    reasoner = _Reasoner(estimation, choices, upstream)
    for each in graph.walk():
        for node in computing_nodes(each.nodes):
            reasoner.keep_if_extreme(node)
            reasoner.keep_if_exponential(node)
            for part in estimation.parts.get(node, [node]):
                reasoner.keep_what_reaches(node, part)
            if epsilon := _epsilon_at_risk(node):
                choices.keep([node], Cause.EXTREME_CONSTANT, f"has an epsilon of {epsilon:.2g}")
    choices.keep(computing_nodes(estimation.accumulators), Cause.GROWING_SUM, "adds to a sum in each trip of a loop")
    reasoner.keep_tentative(None, graph.outputs)
    reasoner.keep_epsilon_paths(None, graph.outputs)


def _epsilon_at_risk(node: Node) -> float | None:
    """Return a node's epsilon if that is tiny, and if ONNX does not oblige a runtime to add it in float32."""
    epsilon = node.attributes.get("epsilon")
    if not isinstance(epsilon, float) or node.attributes.get("stash_type") is ElementType.FLOAT32:
        return None
    return epsilon if 0 < epsilon < _LEAST_EPSILON_ATTRIBUTE else None


def _explain(x: Estimate) -> tuple[Cause, str]:
    """Return the cause and the detail to report for a tensor with this estimate."""
    if x.origin is Origin.CONSTANT:
        return Cause.EXTREME_CONSTANT, f"carries a constant of magnitude {x.magnitude:.2g}"
    if x.origin is Origin.INTEGER_INPUT:
        return Cause.SIZES, "from an integer input, which may hold positions"
    cause = Cause.SIZES if x.origin in (Origin.POSITION, Origin.SCALED) else Cause.GROWING_SUM
    return cause, "shrinks as a size grows" if x.is_small else ""


class _Reasoner:
    """Turns estimates into choices."""

    def __init__(self, estimation: Estimation, choices: Choices, upstream: Upstream) -> None:
        self._estimation = estimation
        self._choices = choices
        self._upstream = upstream
        self._seen_tentative: set[Value] = set()
        self._seen_epsilons: set[Value] = set()
        self._exponentials: set[Value] = set()

    def keep_if_extreme(self, node: Node) -> None:
        """Keep a node that reads or gives a tensor that must be float32."""
        if node.op.is_a((ops.Shape, ops.Size)):
            return
        inputs = node.inputs[:1] if node.op.is_a(ops.CastLike) else node.inputs
        for value in (*node.outputs, *inputs):
            if value is None or not is_float(value):
                continue
            x = self._estimation.of(value)
            # A product of data with an integer input applies a mask, in all likelihood.
            is_applied_mask = node.op.is_a(ops.Mul) and value.node is not node
            is_unknown = x.origin is Origin.INTEGER_INPUT and x.source is Source.SIZES and not is_applied_mask
            if x.needs_float32 or (is_unknown and node not in self._estimation.layers):
                self._choices.keep([node], *_explain(x))

    def keep_if_exponential(self, node: Node) -> None:
        """Keep a node that raises a number to the power of a position, or that scales data by such a power."""
        op = node.op
        is_power = False
        if op.is_a((ops.Exp, ops.Pow)):
            exponent = self._estimation.of(node.inputs[-1])
            is_power = exponent.source <= Source.SIZES and _is_far_position(exponent)
        scaled_inputs = sum(value in self._exponentials for value in node.inputs)
        only_scales = op.is_view or op.moved_inputs is not None or op.is_a((*_SCALINGS, ops.Where, ops.Trilu))
        # A product of queries and keys that are both scaled holds the ratios of the scales, which are as extreme.
        passes_on = only_scales or scaled_inputs > 1
        if is_power or (scaled_inputs and (passes_on or is_product(op))):
            self._choices.keep([node], Cause.SIZES, "grows or shrinks exponentially with a position")
            if is_power or passes_on:
                self._exponentials.update(filter(is_float, node.outputs))

    def keep_what_reaches(self, node: Node, part: Node) -> None:
        """Keep the nodes that lead to a sensitive op. `part` is the node itself, or one of its decomposition."""
        op, of = part.op, self._estimation.of
        inputs = [value for value in part.inputs if value is not None and is_float(value)]
        if not inputs or part.subgraphs or op.is_a((ops.Shape, ops.Size)):
            return
        if op.is_a(PERIODIC) and part is node and _may_be_large_angle(of(inputs[0])):
            with_layers = _error_accumulates(of(inputs[0]))
            self._upstream.keep(node, inputs, Cause.SIZES, f"computes the phase for {node}", with_layers=with_layers)
        elif op.is_a((ops.Sub, *_COMPARISONS)) and part is node and self._aligns_sum_with_positions(inputs):
            self._upstream.keep(node, inputs, Cause.SIZES, f"computes the positions for {node}", with_layers=True)
        elif op.is_a(_COMPARISONS) and part is node and _compare_inexact_sizes([of(value) for value in inputs]):
            self._upstream.keep(node, inputs, Cause.SIZES, f"decides {node}")

        if op.is_a(SOFTMAXES):
            self.keep_tentative(node, inputs)
        elif not (of(part.outputs[0]).is_large or is_product(op) or op.is_a(SATURATING)):
            # The model brings these back to an ordinary range, so it expects them to be large.
            origins = Origin.SUM, Origin.SCALED, Origin.CONSTANT
            self.keep_tentative(node, [value for value in inputs[:2] if of(value).origin in origins])

        if op.is_a(_SINGULAR):
            self.keep_epsilon_paths(node, inputs)
        elif op.is_a(ops.Mul):  # The reciprocal of an epsilon must be finite, so that its product with zero is zero.
            self.keep_epsilon_paths(node, [value for value in inputs if (of(value).epsilon or 0) > MAX_TERMS])

    def _aligns_sum_with_positions(self, operands: list[Value]) -> bool:
        """Return whether one operand is a growing sum of the network's results, and the other holds positions."""
        of = self._estimation.of
        has_positions = any(_is_far_position(of(x)) and max(lengths_of(x), default=1) > MAX_PHASE for x in operands)
        return has_positions and any(of(x).origin is Origin.SUM and _error_accumulates(of(x)) for x in operands)

    def keep_tentative(self, end: Node | None, values: Iterable[Value]) -> None:
        """Keep the nodes by which tentatively large values arrive at a node, or at the model's outputs."""

        def is_large(x: Estimate) -> bool:
            return x.is_large or x.origin is Origin.INTEGER_INPUT

        self._keep_path(end, values, is_large, _explain, self._seen_tentative)

    def keep_epsilon_paths(self, end: Node | None, values: Iterable[Value]) -> None:
        """Keep the nodes by which the effect of an epsilon arrives at a node, or at the model's outputs."""

        def explain(x: Estimate) -> tuple[Cause, str]:
            if (x.epsilon or 0) > 1:
                return Cause.EXTREME_CONSTANT, "is too large until it is scaled"
            return Cause.EXTREME_CONSTANT, f"carries an epsilon of {x.epsilon:.2g}"

        self._keep_path(end, values, lambda x: x.has_extreme_epsilon, explain, self._seen_epsilons)

    def _keep_path(
        self,
        end: Node | None,
        values: Iterable[Value],
        holds: Callable[[Estimate], bool],
        explain: Callable[[Estimate], tuple[Cause, str]],
        seen: set[Value],
    ) -> None:
        """Keep the producers of the floats upstream, for as long as something holds of their estimates."""
        estimation = self._estimation

        def enter(value: Value) -> bool:
            return holds(estimation.of(value)) and is_float(value)

        starts = list(filter(enter, values))
        if end in estimation.parts:
            # What arises and ends within one node is the runtime's concern. Only the node's own inputs count.
            inside = estimation.flow.upstream(starts, lambda x: enter(x) and x.node.graph is None, set())
            reached = {*starts, *(operand for value in inside for operand in value.node.operands)}
            starts = [value for value in end.inputs if value in reached and value is not None and enter(value)]
        if starts and end is not None:
            self._choices.keep([end], *explain(estimation.of(starts[0])))
        for value in estimation.flow.upstream(starts, enter, seen):
            self._choices.keep(computing_nodes([estimation.flow.producer(value)]), *explain(estimation.of(value)))


def _may_be_large_angle(x: Estimate) -> bool:
    """Return whether an angle may be many turns. One that comes straight from an input may be a time or a position."""
    return x.magnitude > MAX_PHASE or x.origin is Origin.INTEGER_INPUT or x.source is Source.INPUTS


def _is_far_position(x: Estimate) -> bool:
    return x.origin is Origin.POSITION and x.magnitude > MAX_PHASE


def _error_accumulates(x: Estimate) -> bool:
    """Return whether a layer's result has been added up over a long axis, or multiplied by a large position.

    Rounded weights give each term the same bias, so the absolute error grows in proportion to the length.
    """
    return x.source is Source.LAYERS and x.origin in (Origin.SUM, Origin.SCALED) and x.is_large and not x.is_tentative


def _compare_inexact_sizes(operands: list[Estimate]) -> bool:
    return max(x.source for x in operands) is Source.SIZES and not all(x.is_exact for x in operands)
