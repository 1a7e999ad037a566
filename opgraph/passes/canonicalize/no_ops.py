"""Rules for nodes that provably do nothing, or less than they seem to."""

from collections import Counter

import numpy as np

from opgraph import ops
from opgraph.dims import Dim, equal
from opgraph.dims.expr import as_dim
from opgraph.graph import Node, Op, Value
from opgraph.ops.elementwise.base import Variadic
from opgraph.ops.numerical.reductions import Reduction
from opgraph.passes.rewrite.patterns import Const, Maybe, Pattern, Uniform, UserOf
from opgraph.passes.rewrite.rules import Match, Rule, rule
from opgraph.passes.scope import uniform_value
from opgraph.types.shape import pad_to_same_rank

_MAX_MERGED = 64  # inputs of a Concat that is merged into another
_MAX_MOVES = 6  # nodes between a state and the zeros that it is made of
_MAX_STATE_BYTES = 1 << 22
_STATES = slice(5, 7)  # among a recurrent op's inputs
_MAX_TRIED = 8  # inputs of one node that are tried without their Expand


def operand(m: Match) -> Value:
    return m["x"]


@rule(Pattern(ops.Dropout, "x", Maybe("ratio"), Maybe("training")))
def dropout_in_inference(m: Match) -> Value | None:
    return m["x"] if "training" not in m or uniform_value(m["training"]) is False else None


def same_shape(m: Match) -> Value | None:
    return m["x"] if m.keeps_shape(m["x"]) else None


@rule(Pattern(ops.Slice, "x"))
def whole_slice(m: Match) -> Value | None:
    steps = m.node.input(4)
    forward = steps is None or min(steps.tensor_type.values or [-1]) > 0
    return m["x"] if forward and m.keeps_shape(m["x"]) else None


@rule(Pattern(ops.Pad, "x", "pads"))
def empty_pad(m: Match) -> Value | None:
    amounts = m["pads"].tensor_type.elements
    nothing = amounts is not None and all(x is not None and m.proves(equal(x, 0)) for x in amounts)
    return m["x"] if nothing else None


@rule(Pattern(ops.Concat))
def concat_of_empty_or_nested(m: Match) -> Value | None:
    parts, counts = list[Value](), Counter(m.node.inputs)
    for part in m.node.inputs:
        dims = part.tensor_type.known_dims
        if part.node.op == m.op and part.has_one_user and counts[part] == 1 and len(part.node.inputs) < _MAX_MERGED:
            parts += part.node.inputs
        elif not dims or dims[m.op.axis] != 0:
            parts.append(part)
    return m.op(*parts) if parts and tuple(parts) != m.node.inputs else None


@rule(Pattern(ops.CastLike, "x", "target"))
def cast_like(m: Match) -> Value | None:
    return m.op.decompose(m["x"], m["target"])


@rule(Pattern(ops.Cast, "x"))
def cast_to_same(m: Match) -> Value | None:
    return m["x"] if m["x"].dtype is m.op.to else None


@rule(Pattern(ops.Cast, Pattern(ops.Cast, "x", bind="middle", shared=True)))
def cast_through_wider(m: Match) -> Value | None:
    source, middle, target = m["x"].dtype.numpy, m["middle"].dtype.numpy, m.op.to.numpy
    # A cast to one of the types that numpy lacks, such as the 8-bit floats, may saturate.
    if not all(dtype.kind in "biuf" and dtype.isbuiltin == 1 for dtype in (source, middle, target)):
        return None
    # An integer that goes through a float keeps its value only if it fits, and would no longer wrap around.
    exact = np.can_cast(source, middle) and (source.kind == "b" or (source.kind == "f") == (middle.kind == "f"))
    return m.op(m["x"]) if exact else None


@rule(Pattern(Op, "x", Uniform("other"), only=lambda op: op.right_identity is not None))
def neutral_operand(m: Match) -> Value | None:
    number = uniform_value(m["other"])
    if number is None or number != m.op.right_identity or not m.keeps_shape(m["x"]):
        return None
    if m["x"].node.op.sums_products:
        return m["x"]  # the sign of a zero sum depends on the runtime's order of summing anyway
    if isinstance(number, float) and number == 0:
        # Adding 0.0 turns -0.0 into 0.0; adding -0.0 changes nothing.
        keeps_sign = np.signbit(m.op.compute(np.array(-0.0), np.array(number)))
        return m["x"] if keeps_sign else None
    return m["x"]


@rule(Pattern(ops.Where, "condition", "a", "b"))
def known_choice(m: Match) -> Value | None:
    answer = True if m["a"] is m["b"] else uniform_value(m["condition"])
    chosen = m["a" if answer else "b"]
    return chosen if answer is not None and m.keeps_shape(chosen) else None


@rule(Pattern(ops.Where, Pattern(ops.Not, "condition"), "a", "b"))
def negated_choice(m: Match) -> Value:
    return m.op(m["condition"], m["b"], m["a"])


@rule(Pattern((ops.Not, ops.Neg), Pattern((ops.Not, ops.Neg), "x", bind="inner", shared=True)))
def undone_twice(m: Match) -> Value | None:
    return m["x"] if m["inner"].node.op == m.op else None


@rule(Pattern(ops.Relu, Pattern(ops.Relu, bind="inner", shared=True)))
def relu_twice(m: Match) -> Value:
    return m["inner"]


@rule(Pattern(ops.Clip, Pattern(ops.Relu, "x"), Const("low")))
def relu_before_clip(m: Match) -> Value | None:
    low = uniform_value(m["low"])
    return m.op(m["x"], *m.node.inputs[1:]) if low is not None and low >= 0 else None


@rule(Pattern(ops.Squeeze, Pattern(ops.Gather, "x", Const("index"), bind="picked"), Const("axes")))
def gather_one_then_squeeze(m: Match) -> Value | None:
    gather, index = m["picked"].node, m["index"].tensor_type
    rank, axes = len(m.dims(m["x"])), m["axes"].tensor_type.values
    if not axes or index.static_shape != (1,) or [axis % rank for axis in axes] != [gather.attributes["axis"] % rank]:
        return None
    return gather.op(m["x"], index.to_array().reshape(()))


@rule(Pattern((ops.Squeeze, ops.Unsqueeze), Pattern(Reduction, "x", Const("axes"), bind="reduced"), Const("again")))
def reduce_then_reshape(m: Match) -> Value | None:
    rank, axes, again = len(m.dims(m["x"])), m["axes"].tensor_type.values, m["again"].tensor_type.values
    if not rank or not axes or not again or sorted(a % rank for a in axes) != sorted(a % rank for a in again):
        return None
    reduce, should_keep = m["reduced"].node, m.op.is_a(ops.Unsqueeze)
    if reduce.attributes["keepdims"] == should_keep:
        return None
    return reduce.op.evolve(keepdims=should_keep)(m["x"], m["axes"])


def _is_all_zeros(value: Value) -> bool:
    for _ in range(_MAX_MOVES):
        if not value.made_by((ops.Expand, ops.Tile, ops.Slice, ops.Gather, ops.Split)) and not value.node.op.is_view:
            break
        value = value.node.inputs[0]
    if value.tensor is not None:
        return value.tensor.nbytes <= _MAX_STATE_BYTES and not value.tensor.read().any()
    return uniform_value(value) == 0


@rule(Pattern((ops.RNN, ops.GRU, ops.LSTM), bind=("y",)))
def zero_initial_states(m: Match) -> Node | None:
    """A state that is left out starts at zero."""
    inputs: list[Value | None] = list(m.node.inputs)
    for at in range(len(inputs))[_STATES]:
        if (state := inputs[at]) is not None and _is_all_zeros(state):
            inputs[at] = None
    if tuple(inputs) == m.node.inputs:
        return None
    while inputs[-1] is None:
        inputs.pop()
    return Node(m.op, inputs, outputs=len(m.node.outputs))


def _gives_the_output(m: Match, shapes: list[tuple[Dim, ...]]) -> bool:
    """Whether these shapes provably broadcast to that of the output."""
    result, columns = m.dims(m.output), list(zip(*pad_to_same_rank(shapes)))
    if len(columns) != len(result):
        return False
    return all(any(m.same_dims([size], [dim]) for dim in column) for size, column in zip(result, columns))


@rule(UserOf(ops.Expand, only=lambda op: op.is_elementwise))
def expand_that_broadcasting_does(m: Match) -> Value | None:
    inputs = m.node.inputs
    if not getattr(m.op, "broadcasts", True):  # as Sum and Max before opset 8
        return None
    for at, value in enumerate(inputs[:_MAX_TRIED]):
        if value.made_by(ops.Expand):
            trial = [*inputs[:at], value.node.inputs[0], *inputs[at + 1 :]]
            if _gives_the_output(m, [m.dims(x) for x in trial]):
                return m.op(*trial)
    return None


@rule(Pattern(ops.Expand, Pattern(ops.Expand, "x", shared=True), "shape"))
def two_expands(m: Match) -> Value | None:
    shape = m["shape"].tensor_type.elements
    if shape is None or None in shape or not _gives_the_output(m, [m.dims(m["x"]), tuple(map(as_dim, shape))]):
        return None
    return m.op(m["x"], m["shape"])


RULES = [
    Rule(Pattern(ops.Identity, "x"), operand),
    dropout_in_inference,
    Rule(Pattern(Op, "x", only=lambda op: op.is_view), same_shape),
    Rule(Pattern((ops.Expand, ops.Tile, ops.Split), "x"), same_shape),
    whole_slice,
    empty_pad,
    Rule(Pattern(ops.Transpose, "x", perm=lambda perm: perm is not None and list(perm) == sorted(perm)), operand),
    Rule(Pattern((Variadic, ops.Concat), "x", None), operand),
    concat_of_empty_or_nested,
    cast_like,
    cast_to_same,
    cast_through_wider,
    neutral_operand,
    known_choice,
    negated_choice,
    undone_twice,
    relu_twice,
    relu_before_clip,
    gather_one_then_squeeze,
    reduce_then_reshape,
    expand_that_broadcasting_does,
    two_expands,
    zero_initial_states,
]
