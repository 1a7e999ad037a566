"""The *fusion patterns* of runtimes: groups of nodes that a runtime recognizes and runs as one kernel.

A runtime finds such a group by its exact shape. Folding GELU's factor of 0.5 into the next weights saves one node, but
the runtime then no longer sees a GELU, and runs all its other nodes one by one. So the built-in rules run in a
`FusionPreservingRewriter`, which refuses a rewrite that would take a node out of one of the patterns below.

The patterns are only used to hold a rewrite back. They may therefore be loose: a false match costs a missed
simplification, and never a wrong result.
"""

from collections.abc import Iterator

from opgraph import ops
from opgraph.graph import Node, Op, Value
from opgraph.passes.rewrite.index import PatternIndex
from opgraph.passes.rewrite.patterns import (
    EMPTY_MATCH,
    AnyOf,
    Const,
    PartialMatch,
    Pattern,
    PatternLike,
    ValuePattern,
)
from opgraph.passes.rewrite.rewriter import BuiltinRewriter
from opgraph.passes.rewrite.rules import Match, Rule

_MAX_VALUES_TRIED = 24  # This many values downstream of a node are tried as the result of a pattern.
_MAX_USES = 24  # The search does not go on from a value that has this many uses.


def _maybe_cast(inner: PatternLike) -> Pattern:
    return Pattern(ops.Cast, inner, optional=True)


# GELU is 0.5 * x * (1 + erf(x / sqrt(2))), or with tanh(slope * (x + cubic * x**3)) in the place of the erf.


def _half_products(x: PatternLike, gate: PatternLike) -> list[Pattern]:
    """Return a pattern for each way to bracket `0.5 * x * gate`."""
    orders: list[tuple[PatternLike, PatternLike, PatternLike]] = [(x, gate, 0.5), (x, 0.5, gate), (gate, 0.5, x)]
    return [Pattern(ops.Mul, Pattern(ops.Mul, first, second), third) for first, second, third in orders]


_ERF = Pattern(ops.Erf, Pattern(ops.Div, "x", Const("divisor")) | Pattern(ops.Mul, "x", Const("factor")))
_CUBIC_TERM = Pattern(ops.Mul, Pattern(ops.Pow, "x", 3), Const("cubic"))
_TANH = Pattern(ops.Tanh, Pattern(ops.Mul, Pattern(ops.Add, "x", _CUBIC_TERM), Const("slope")))
# These exact forms are for `composites`, which replaces them by a Gelu where the opset has one.
GELU_PATTERNS = _half_products("x", Pattern(ops.Add, _ERF | _TANH, 1))
# These leave open how the argument of the erf or tanh is written.
_LOOSE_GELU_PATTERNS = _half_products("x", Pattern(ops.Add, Pattern((ops.Erf, ops.Tanh)), 1))

# A layer norm or an RMS norm is x / sqrt(mean(...) + epsilon) * scale, with or without a bias.
_DEVIATION = Pattern(ops.Sqrt, Pattern(ops.Add, Pattern(ops.ReduceMean), Const("epsilon")))
_INVERSE_DEVIATION = Pattern(ops.Reciprocal, _DEVIATION) | Pattern(ops.Div, 1, _DEVIATION)
_NORMALIZED = Pattern(ops.Div, "x", _DEVIATION) | Pattern(ops.Mul, "x", _INVERSE_DEVIATION)
_NORM = Pattern(ops.Add, Pattern(ops.Mul, _maybe_cast(_NORMALIZED), Const("scale")), Const("bias"), optional=True)

# Attention weights are the softmax of scaled scores, which may be masked by an Add or a Where.
_SCORES = Pattern((ops.Div, ops.Mul), Pattern(ops.MatMul), Const("scale"))
_MASKED_SCORES = Pattern(ops.Add, _SCORES, "mask", optional=True) | Pattern(ops.Where, "keep", _SCORES, "fill_value")
_ATTENTION_WEIGHTS = Pattern(ops.Softmax, _MASKED_SCORES)


def _projected_heads(bias_name: str) -> Pattern:
    """Return a pattern for a linear projection that is then split into attention heads."""
    projection = Pattern(ops.Add, Pattern(ops.MatMul), Const(bias_name))
    return Pattern(ops.Transpose, Pattern(ops.Reshape, projection))


# BERT's whole attention is softmax(Q @ K / scale + mask) @ V, with the three projections.
_QUERY_KEY_PRODUCT = Pattern(ops.MatMul, _projected_heads("q"), _projected_heads("k"))
_ATTENTION = Pattern(
    ops.MatMul,
    Pattern(ops.Softmax, Pattern(ops.Add, Pattern(ops.Div, _QUERY_KEY_PRODUCT, Const("scale")), "mask")),
    _projected_heads("v"),
)

# BERT's padding mask is (1 - mask[:, None, None]) * fill_value, where that value is a large negative number.
_UNSQUEEZED_MASK = Pattern(ops.Unsqueeze, Pattern(ops.Unsqueeze, "mask"))
_PADDING_MASK = Pattern(ops.Mul, Pattern(ops.Sub, 1, _maybe_cast(_UNSQUEEZED_MASK)), Const("fill_value"))

# BERT's embedding layer is LayerNormalization(words + positions + segments), with positions = table[ids[start:length]].
_SEQUENCE_LENGTH = Pattern(ops.Unsqueeze, Pattern(ops.Gather, Pattern(ops.Shape)))
_POSITION_IDS = Pattern(ops.Slice, Const("ids"), Const("start"), _SEQUENCE_LENGTH)
_POSITION_EMBEDDINGS = Pattern(ops.Gather, Const("table"), _POSITION_IDS)
_WORD_EMBEDDINGS = Pattern(ops.Gather, Const("words"))
_EMBEDDING_SUM = Pattern(
    ops.LayerNormalization, Pattern(ops.Add, Pattern(ops.Add, _WORD_EMBEDDINGS, "positions"), "segments")
)

# A quantized op lies between a DequantizeLinear and a QuantizeLinear, or is a MatMul with dequantized weights.
_DEQUANTIZED = Pattern(ops.DequantizeLinear)
_QUANTIZED_OP = AnyOf(
    Pattern(ops.QuantizeLinear, Pattern(Op, _DEQUANTIZED, only=lambda op: op.is_elementwise or op.sums_products)),
    Pattern(ops.MatMul, "x", _DEQUANTIZED),
)

_FUSION_PATTERNS: list[ValuePattern] = [
    *_LOOSE_GELU_PATTERNS,
    _NORM,
    _ATTENTION_WEIGHTS,
    _ATTENTION,
    _PADDING_MASK,
    _POSITION_EMBEDDINGS,
    _EMBEDDING_SUM,
    _QUANTIZED_OP,
]
# Matching starts at the last node of a pattern, which computes its result, and goes upstream.
_INDEX = PatternIndex(_FUSION_PATTERNS)
# Of the ops in the patterns, these are the ones that the built-in rules would take away.
_OPS_AT_RISK = (ops.Add, ops.Mul, ops.Div, ops.MatMul, ops.Unsqueeze)


def is_in_fusion_pattern(node: Node) -> bool:
    """Return whether a runtime needs this node in order to recognize a GELU, a norm, attention or the like."""
    if not node.op.is_a(_OPS_AT_RISK):
        return False
    # The node may lie anywhere in a pattern, so each value shortly after it is tried as the pattern's result.
    for result in _values_downstream(node):
        for _, pattern, _ in _INDEX.candidates(result.node):
            if not pattern._may_match(result):
                continue
            matches = pattern._matches(result, use=None, partial=EMPTY_MATCH)
            if any(_relies_on(match, node) for match in matches):
                return True
    return False


def _relies_on(match: PartialMatch, node: Node) -> bool:
    """Return whether the node is matched by a pattern that also describes its inputs.

    A bare `Pattern(ops.MatMul)` does not count, since it still matches after a factor is folded into the weights.
    """
    return any(matched.node is node and matched.pattern._children() for matched in match.nodes)


def _values_downstream(node: Node) -> Iterator[Value]:
    """Yield the node's first output, and then those of the nodes after it, breadth first, up to a fixed number."""
    queue = [node.outputs[0]]
    for value in queue:  # The queue grows while it is read.
        yield value
        if value.use_count < _MAX_USES:
            room = _MAX_VALUES_TRIED - len(queue)
            queue += [user.outputs[0] for user in value.users if user.outputs][:room]


def is_position_embedding_length(value: Value) -> bool:
    """Return whether the value is the sequence length at which BERT's position ids are sliced.

    A runtime recognizes the embedding layer by the nodes that compute this length, so they must not be rebuilt.
    """
    if not value.made_by(ops.Unsqueeze) or value.use_count >= _MAX_USES:
        return False
    is_end_of_slice = any(user.op.is_a(ops.Slice) and user.input(2) is value for user in value.users)
    return is_end_of_slice and is_in_fusion_pattern(value.node)


class FusionPreservingRewriter(BuiltinRewriter):
    """A rewriter that refuses each rewrite that would take a node out of a runtime's fusion pattern."""

    def _accepts(self, rule: Rule, replacements: dict[Value, Value], structure: PartialMatch, match: Match) -> bool:
        if not super()._accepts(rule, replacements, structure, match):
            return False
        new_values = set(replacements.values())
        for matched in structure.nodes:
            survives = matched.node.outputs[0] in new_values
            if not survives and is_in_fusion_pattern(matched.node):
                return False
        return True
