"""Rules for nodes that provably do nothing, or less than they seem to."""

from collections import Counter
from typing import Any

import numpy as np

from .. import ops
from ..dims import equal, wrap
from ..graph import Value
from ..ops import Binary, Reduction, Variadic, View
from ..types import ElementType, aligned
from ._rewriter import Const, Match, Pattern, rule
from ._support import dims_of, tensor_of


def same_dims(m: Match, a: Any, b: Any) -> bool:
    if a is None or b is None or len(a) != len(b):
        return False
    facts = m._scope.facts
    return all(x == y or facts.decide(equal(facts.simplify(x), facts.simplify(y))) for x, y in zip(a, b))


def keeps_shape(m: Match, x: Value) -> bool:
    return same_dims(m, dims_of(x), dims_of(m.node.outputs[0]))


def uniform(value: Value | None) -> Any:
    """The number that fills a tensor, if one is known to."""
    if value is not None and type(op := value.node._op) is ops.ConstantOfShape:
        return op.value.numpy().item() if op.value else 0.0
    tensor = tensor_of(value)
    if tensor is None or not 0 < tensor.size <= 4096 or tensor.dtype is ElementType.STRING:
        return None
    items = tensor.type.values or tensor.numpy().ravel().tolist()
    return items[0] if all(repr(item) == repr(items[0]) for item in items) else None


@rule(Pattern(ops.Identity, "x"))
def identity(m: Match) -> Value:
    return m["x"]


@rule(Pattern(ops.Dropout, "x"))
def dropout_in_inference(m: Match) -> Value | None:
    training = m.node._padded_inputs(3)[2]
    return m["x"] if training is None or uniform(training) is False else None


@rule(Pattern((View, ops.Expand, ops.Tile, ops.Split), "x"))
def same_shape(m: Match) -> Value | None:
    return m["x"] if keeps_shape(m, m["x"]) else None


@rule(Pattern(ops.Slice, "x"))
def whole_slice(m: Match) -> Value | None:
    steps = m.node._padded_inputs(5)[4]
    forward = steps is None or min(steps._type.values or [-1]) > 0
    return m["x"] if forward and keeps_shape(m, m["x"]) else None


@rule(Pattern(ops.Pad, "x", "pads"))
def empty_pad(m: Match) -> Value | None:
    amounts = m["pads"]._type.elements
    nothing = amounts is not None and all(x is not None and m._scope.facts.decide(equal(x, 0)) for x in amounts)
    return m["x"] if nothing else None


@rule(Pattern(ops.Transpose, "x"))
def identity_transpose(m: Match) -> Value | None:
    return m["x"] if m.op.perm is not None and list(m.op.perm) == sorted(m.op.perm) else None


@rule(Pattern((Variadic, ops.Concat), "x"))
def single_operand(m: Match) -> Value | None:
    return m["x"] if len(m.node.inputs) == 1 else None


@rule(Pattern(ops.Concat))
def concat_of_empty_or_nested(m: Match) -> Any:
    parts, counts = [], Counter(m.node.inputs)
    for part in m.node.inputs:
        if part.node._op == m.op and len(part._uses) == 1 and counts[part] == 1 and part.node._arity < 64:
            parts += part.node.inputs
        elif not dims_of(part) or dims_of(part)[m.op.axis] != 0:
            parts.append(part)
    return m.op(*parts) if parts and tuple(parts) != m.node.inputs else None


@rule(Pattern(ops.CastLike, "x", "target"))
def cast_like(m: Match) -> Any:
    to = m["target"].dtype
    return None if to is ElementType.DYNAMIC else ops.Cast(to=to, **m.node.attributes)(m["x"])


@rule(Pattern(ops.Cast, "x"))
def cast_to_same(m: Match) -> Value | None:
    return m["x"] if m["x"].dtype is m.op.to else None


@rule(Pattern(ops.Cast, Pattern(ops.Cast, "x", bind="middle", shared=True)))
def cast_through_wider(m: Match) -> Any:
    source, middle, target = m["x"].dtype.numpy, m["middle"].dtype.numpy, m.op.to.numpy
    if not all(dtype.kind in "biuf" for dtype in (source, middle, target)):
        return None
    # An integer that goes through a float keeps its value only if it fits, and would no longer wrap around.
    exact = np.can_cast(source, middle) and (source.kind == "b" or (source.kind == "f") == (middle.kind == "f"))
    return m.op(m["x"]) if exact else None


_NEUTRAL = {ops.Add: 0, ops.Sub: 0, ops.Mul: 1, ops.Div: 1, ops.Pow: 1, ops.And: True, ops.Or: False}


@rule(Pattern(tuple(_NEUTRAL), "x", "other"))
def neutral_operand(m: Match) -> Value | None:
    number = uniform(m["other"])
    if number != _NEUTRAL[type(m.op)] or not keeps_shape(m, m["x"]):
        return None
    if isinstance(m["x"].node._op, ops.MatMul | ops.Gemm | ops.Conv | ops.ConvTranspose):
        return m["x"]  # the sign of a zero sum depends on the runtime's order of summing anyway
    # Adding 0.0 turns -0.0 into 0.0; adding -0.0 changes nothing.
    changes_sign = isinstance(number, float) and not number and np.signbit(number) != (type(m.op) is ops.Add)
    return None if changes_sign else m["x"]


@rule(Pattern(ops.Where, "condition", "a", "b"))
def known_choice(m: Match) -> Value | None:
    answer = True if m["a"] is m["b"] else uniform(m["condition"])
    chosen = m["a" if answer else "b"]
    return chosen if answer is not None and keeps_shape(m, chosen) else None


@rule(Pattern(ops.Where, Pattern(ops.Not, "condition"), "a", "b"))
def negated_choice(m: Match) -> Any:
    return m.op(m["condition"], m["b"], m["a"])


@rule(Pattern((ops.Not, ops.Neg, ops.Relu), Pattern((ops.Not, ops.Neg, ops.Relu), "x", bind="inner", shared=True)))
def applied_twice(m: Match) -> Value | None:
    return None if m["inner"].node._op != m.op else m["inner" if type(m.op) is ops.Relu else "x"]


@rule(Pattern(ops.Clip, Pattern(ops.Relu, "x"), Const("low")))
def relu_before_clip(m: Match) -> Any:
    low = uniform(m["low"])
    return m.op(m["x"], *m.node.inputs[1:]) if low is not None and low >= 0 else None


@rule(Pattern(ops.Squeeze, Pattern(ops.Gather, "x", Const("index"), bind="picked"), Const("axes")))
def gather_one_then_squeeze(m: Match) -> Any:
    gather: Any = m["picked"].node._op
    dims, axes, index = dims_of(m["x"]), m["axes"]._type.values, m["index"]._type
    if (
        dims
        and axes
        and index.static_shape == (1,)
        and [axis % len(dims) for axis in axes] == [gather.axis % len(dims)]
    ):
        return gather(m["x"], index.to_array().reshape(()))
    return None


@rule(Pattern((ops.Squeeze, ops.Unsqueeze), Pattern(Reduction, "x", Const("axes"), bind="reduced"), Const("again")))
def reduce_then_reshape(m: Match) -> Any:
    reduce: Any = m["reduced"].node._op
    dims, lists = dims_of(m["x"]), [m[name]._type.values for name in ("axes", "again")]
    if not dims or not all(lists) or reduce.keepdims != (type(m.op) is ops.Squeeze) or len(lists[0]) != len(lists[1]):
        return None
    same = {axis % len(dims) for axis in lists[0]} == {axis % len(dims) for axis in lists[1]}
    return reduce.evolve(keepdims=not reduce.keepdims)(m["x"], m["axes"]) if same else None


@rule(Pattern((Binary, ops.Where, ops.Max, ops.Min, ops.Sum, ops.Expand)))
def expand_that_broadcasting_does(m: Match) -> Any:
    inputs, result = list(m.node.inputs), dims_of(m.node.outputs[0])
    for at, value in enumerate(inputs[:8]):
        if type(value.node._op) is ops.Expand and result is not None and (type(m.op) is not ops.Expand or not at):
            trial = [*inputs[:at], value.node.inputs[0], *inputs[at + 1 :]]
            shapes = [dims_of(x) for x in trial]
            if type(m.op) is ops.Expand:
                target = inputs[1]._type.elements
                shapes[1] = None if target is None or None in target else tuple(map(wrap, target))
            if None not in shapes and len((columns := aligned(shapes))[0]) == len(result):
                pairs = zip(result, zip(*columns))
                if all(any(same_dims(m, [size], [dim]) for dim in column) for size, column in pairs):
                    return m.op(*trial)
    return None


RULES = [
    identity,
    dropout_in_inference,
    same_shape,
    whole_slice,
    empty_pad,
    identity_transpose,
    single_operand,
    concat_of_empty_or_nested,
    cast_like,
    cast_to_same,
    cast_through_wider,
    neutral_operand,
    known_choice,
    negated_choice,
    applied_twice,
    relu_before_clip,
    gather_one_then_squeeze,
    reduce_then_reshape,
    expand_that_broadcasting_does,
]
