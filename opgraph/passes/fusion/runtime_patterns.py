"""Groups of nodes that runtimes fuse into one kernel. A rewrite that saved a node of one would cost all the others."""

from collections.abc import Iterator

from opgraph import ops
from opgraph.graph import Node, Op, Value
from opgraph.passes.rewrite.patterns import EMPTY_MATCH, AnyOf, Const, PartialMatch, Pattern, PatternLike, ValuePattern
from opgraph.passes.rewrite.rewriter import BuiltinRewriter
from opgraph.passes.rewrite.rules import Match, Rule
from opgraph.passes.scope import OpClassCache

_MAX_VISITED = 24  # values that are tried as the end of an idiom


def _cast(inner: PatternLike) -> Pattern:
    return Pattern(ops.Cast, inner, optional=True)


_CUBE = Pattern(ops.Mul, Pattern(ops.Pow, "x", 3), Const("cubic"))
_ERF = Pattern(ops.Erf, Pattern(ops.Div, "x", Const("divisor")) | Pattern(ops.Mul, "x", Const("factor")))
_GATE = Pattern(ops.Add, _ERF | Pattern(ops.Tanh, Pattern(ops.Mul, Pattern(ops.Add, "x", _CUBE), Const("slope"))), 1)


def _products(x: PatternLike, gate: PatternLike) -> list[Pattern]:
    orders: list[tuple[PatternLike, PatternLike, PatternLike]] = [(x, gate, 0.5), (x, 0.5, gate), (gate, 0.5, x)]
    return [Pattern(ops.Mul, Pattern(ops.Mul, a, b), c) for a, b, c in orders]


GELU = _products("x", _GATE)
_ANY_GELU = _products("x", Pattern(ops.Add, Pattern((ops.Erf, ops.Tanh)), 1))  # whatever its argument's spelling

_ROOT = Pattern(ops.Sqrt, Pattern(ops.Add, Pattern(ops.ReduceMean), Const("epsilon")))
_INVERSE = Pattern(ops.Reciprocal, _ROOT) | Pattern(ops.Div, 1, _ROOT)
_NORMALISED = Pattern(ops.Div, "x", _ROOT) | Pattern(ops.Mul, "x", _INVERSE)
_NORM = Pattern(ops.Add, Pattern(ops.Mul, _cast(_NORMALISED), Const("scale")), Const("bias"), optional=True)


def _heads(name: str) -> Pattern:
    projection = Pattern(ops.Add, Pattern(ops.MatMul), Const(name))
    return Pattern(ops.Transpose, Pattern(ops.Reshape, projection))


_SCORES = Pattern((ops.Div, ops.Mul), Pattern(ops.MatMul), Const("scale"))
_MASKED = Pattern(ops.Add, _SCORES, "mask", optional=True) | Pattern(ops.Where, "keep", _SCORES, "filler")
_WEIGHTS = Pattern(ops.Softmax, _MASKED)
_PROJECTED = Pattern(ops.MatMul, _heads("q"), _heads("k"))
_ATTENTION = Pattern(
    ops.MatMul,
    Pattern(ops.Softmax, Pattern(ops.Add, Pattern(ops.Div, _PROJECTED, Const("scale")), "mask")),
    _heads("v"),
)

_SPREAD = Pattern(ops.Unsqueeze, Pattern(ops.Unsqueeze, "mask"))
_PADDING = Pattern(ops.Mul, Pattern(ops.Sub, 1, _cast(_SPREAD)), Const("filler"))

_LENGTH = Pattern(ops.Unsqueeze, Pattern(ops.Gather, Pattern(ops.Shape)))
_PLACES = Pattern(ops.Gather, Const("table"), Pattern(ops.Slice, Const("ids"), Const("start"), _LENGTH))
_ROWS = Pattern(ops.Gather, Const("words"))
_EMBEDDINGS = Pattern(ops.LayerNormalization, Pattern(ops.Add, Pattern(ops.Add, _ROWS, "places"), "segments"))

_DEQUANTISED = Pattern(ops.DequantizeLinear)
_QUANTISED = AnyOf(
    Pattern(ops.QuantizeLinear, Pattern(Op, _DEQUANTISED, only=lambda op: op.is_elementwise or op.sums_products)),
    Pattern(ops.MatMul, "x", _DEQUANTISED),
)

_IDIOMS: list[ValuePattern] = [*_ANY_GELU, _NORM, _WEIGHTS, _ATTENTION, _PADDING, _PLACES, _EMBEDDINGS, _QUANTISED]
_ENDING_IN = OpClassCache(lambda kind: [idiom for idiom in _IDIOMS if idiom._admits(kind)])
_AT_RISK = (ops.Add, ops.Mul, ops.Div, ops.MatMul, ops.Unsqueeze)  # what our rules would take away


def is_in_fusion_pattern(node: Node) -> bool:
    """Whether it is one of the nodes by which a runtime knows a GELU, a norm, attention and the like."""
    if not node.op.is_a(_AT_RISK):
        return False
    likely = ((end, idiom) for end in _ends(node) for idiom in _ENDING_IN[type(end.node.op)])
    matches = (x for end, idiom in likely if idiom._may_match(end) for x in idiom._matches(end, None, EMPTY_MATCH))
    # A product whose inputs the idiom leaves open may have them changed.
    return any(hit.node is node and hit.pattern._parts() for found in matches for hit in found.hits)


def is_position_embedding_length(value: Value) -> bool:
    """Whether it is the length by which a runtime knows a sum of embeddings."""
    if not value.made_by(ops.Unsqueeze) or value.use_count >= _MAX_VISITED:
        return False
    return any(user.op.is_a(ops.Slice) and user.input(2) is value for user in value.users) and is_in_fusion_pattern(
        value.node
    )


def _ends(node: Node) -> Iterator[Value]:
    values = [node.outputs[0]]
    for value in values:
        yield value
        if value.use_count < _MAX_VISITED:
            values += [user.outputs[0] for user in value.users if user.outputs][: _MAX_VISITED - len(values)]


class FusionPreservingRewriter(BuiltinRewriter):
    """Leaves out each rewrite that would take a node from an idiom."""

    def _allows(self, rule: Rule, pairs: dict[Value, Value], found: PartialMatch, match: Match) -> bool:
        if not super()._allows(rule, pairs, found, match):
            return False
        return not any(
            is_in_fusion_pattern(hit.node) for hit in found.hits if hit.node.outputs[0] not in pairs.values()
        )
