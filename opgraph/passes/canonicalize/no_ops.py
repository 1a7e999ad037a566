"""The rules of the pass `remove-no-ops`, for nodes that provably do nothing, or less than they seem to.

Each rule's docstring shows what it matches and what that becomes, and says why the two are equal. A rule returns the
replacement, or None if it cannot prove that. `RULES`, at the end, gives the order in which they are tried.

In a `Pattern`, a string names an input, and None requires it to be absent. `bind` names the node's output, `only` tests
the op's class, and `shared=True` lets an inner node have other users too. `match[name]` is the value of that name, and
`match.op` the outermost op. `uniform_value` gives the one number that fills a constant, or None.
"""

import numpy as np

from opgraph import ops
from opgraph.dims import Dim, equal
from opgraph.dims.expr import as_dim
from opgraph.graph import Node, Op, Value
from opgraph.ops.elementwise.base import Variadic
from opgraph.ops.numerical.reductions import Reduction
from opgraph.passes.rewrite.patterns import Const, Maybe, Pattern, Uniform, UserOf
from opgraph.passes.rewrite.predicates import uniform_value
from opgraph.passes.rewrite.rules import Match, Rule, rule
from opgraph.types.shape import pad_to_same_rank

_MAX_MERGED_INPUTS = 64  # A Concat with this many inputs is not merged into another.
_MAX_EXPANDS_TRIED = 8  # Only this many of a node's first inputs are tried without their Expand.
_STATE_POSITIONS = (5, 6)  # These inputs of a recurrent op are its initial hidden state and cell state.
_MAX_ZERO_SEARCH_DEPTH = 6  # An initial state is followed back through this many nodes in search of zeros.
_MAX_STATE_BYTES = 1 << 22  # A larger constant is not read to see whether it is all zeros.


# Nodes that return their input.


def operand(match: Match) -> Value:
    """Identity(x) -> x

    This also serves the other patterns in `RULES` that do nothing whatever their input is: a Transpose that keeps the
    order of the axes, and a Concat, Sum, Max or the like with a single input.
    """
    return match["x"]


def same_shape(match: Match) -> Value | None:
    """Reshape(x) -> x, if the result has the shape of x. Likewise for other views, and for Expand, Tile and Split.

    A view (Reshape, Flatten, Squeeze or Unsqueeze) keeps the order of the elements. The other three can change them
    only by changing the shape.
    """
    x = match["x"]
    return x if match.keeps_shape(x) else None


@rule(Pattern(ops.Dropout, "x", Maybe("ratio"), Maybe("training")))
def dropout_in_inference(match: Match) -> Value | None:
    """Dropout(x) -> x, if `training_mode` is left out or is a constant false. It drops only in training."""
    is_inference = "training" not in match or uniform_value(match["training"]) is False
    return match["x"] if is_inference else None


@rule(Pattern(ops.Slice, "x"))
def whole_slice(match: Match) -> Value | None:
    """Slice(x) -> x, if it keeps the shape and goes forward. A backward slice of the same shape would reverse x."""
    steps = match.node.input(4)
    if steps is not None:
        step_values = steps.tensor_type.values
        if not step_values or min(step_values) <= 0:
            return None
    return match["x"] if match.keeps_shape(match["x"]) else None


@rule(Pattern(ops.Pad, "x", "pads"))
def empty_pad(match: Match) -> Value | None:
    """Pad(x, [0, ..., 0]) -> x

    Keeping the shape would not be enough: pads of 1 and -1 on one axis shift the data.
    """
    amounts = match["pads"].tensor_type.elements
    if amounts is None:
        return None
    all_zero = all(amount is not None and match.proves(equal(amount, 0)) for amount in amounts)
    return match["x"] if all_zero else None


@rule(Pattern(Op, "x", Uniform("other"), only=lambda cls: cls.right_identity is not None))
def neutral_operand(match: Match) -> Value | None:
    """x * 1 -> x, and likewise for each op and its identity, if the constant does not broadcast x to a larger shape.

    A float zero needs care. `-0.0 + 0.0` is `0.0`, so `x + 0.0` stays, while `x + -0.0` and `x - 0.0` go.
    """
    x, number = match["x"], uniform_value(match["other"])
    if number is None or number != match.op.right_identity or not match.keeps_shape(x):
        return None
    if x.node.op.sums_products:  # It comes from an op such as MatMul or Conv.
        return x  # The sign of a sum that is zero depends on the runtime's order of summing anyway.
    if isinstance(number, float) and number == 0:
        keeps_negative_zero = np.signbit(match.op.compute(np.array(-0.0), np.array(number)))
        return x if keeps_negative_zero else None
    return x


# Casts.


@rule(Pattern(ops.CastLike, "x", "target"))
def cast_like(match: Match) -> Value | None:
    """CastLike(x, target) -> Cast(x, to=target.dtype), since only the element type of `target` is used."""
    return match.op.decompose(match["x"], match["target"])


@rule(Pattern(ops.Cast, "x"))
def cast_to_same(match: Match) -> Value | None:
    """Cast(x, to=x.dtype) -> x"""
    return match["x"] if match["x"].dtype is match.op.to else None


@rule(Pattern(ops.Cast, Pattern(ops.Cast, "x", bind="middle", shared=True)))
def cast_through_wider(match: Match) -> Value | None:
    """Cast(Cast(x, to=wider), to=target) -> Cast(x, to=target), if the first cast keeps every value of x exactly."""
    source, middle, target = match["x"].dtype.numpy, match["middle"].dtype.numpy, match.op.to.numpy
    # A cast to one of the types that numpy lacks, such as the 8-bit floats, may saturate. `isbuiltin` is 2 for those.
    if not all(dtype.kind in "biuf" and dtype.isbuiltin == 1 for dtype in (source, middle, target)):
        return None
    # An integer that goes through a float keeps its value only if it fits, and would no longer wrap around.
    is_integer_through_float = source.kind in "iu" and middle.kind == "f"
    if not np.can_cast(source, middle) or is_integer_through_float:
        return None
    return match.op(match["x"])


# Selections and activations.


@rule(Pattern(ops.Where, "condition", "a", "b"))
def known_choice(match: Match) -> Value | None:
    """Where(true, a, b) -> a, Where(false, a, b) -> b, and Where(condition, a, a) -> a

    The chosen input must have the result's shape already, or the Where would still be needed to broadcast it.
    """
    condition = True if match["a"] is match["b"] else uniform_value(match["condition"])
    if condition is None:
        return None
    chosen = match["a"] if condition else match["b"]
    return chosen if match.keeps_shape(chosen) else None


@rule(Pattern(ops.Where, Pattern(ops.Not, "condition"), "a", "b"))
def negated_choice(match: Match) -> Value:
    """Where(Not(condition), a, b) -> Where(condition, b, a)"""
    return match.op(match["condition"], match["b"], match["a"])


@rule(Pattern((ops.Not, ops.Neg), Pattern((ops.Not, ops.Neg), "x", bind="inner", shared=True)))
def undone_twice(match: Match) -> Value | None:
    """Not(Not(x)) -> x, and Neg(Neg(x)) -> x. Each op is its own inverse."""
    return match["x"] if match["inner"].node.op == match.op else None


@rule(Pattern(ops.Relu, Pattern(ops.Relu, bind="inner", shared=True)))
def relu_twice(match: Match) -> Value:
    """Relu(Relu(x)) -> Relu(x), since the first leaves nothing negative for the second."""
    return match["inner"]


@rule(Pattern(ops.Clip, Pattern(ops.Relu, "x"), Const("low")))
def relu_before_clip(match: Match) -> Value | None:
    """Clip(Relu(x), low, high) -> Clip(x, low, high), if low >= 0. The Clip then removes the negatives by itself."""
    low = uniform_value(match["low"])
    if low is None or not low >= 0:  # This also refuses a NaN.
        return None
    return match.op(match["x"], *match.node.inputs[1:])


# Axes of size 1 that are added and removed again.


@rule(Pattern(ops.Squeeze, Pattern(ops.Gather, "x", Const("index"), bind="picked"), Const("axes")))
def gather_one_then_squeeze(match: Match) -> Value | None:
    """Squeeze(Gather(x, [i], axis=a), [a]) -> Gather(x, i, axis=a), since a scalar index drops the axis by itself."""
    gather, index_type = match["picked"].node, match["index"].tensor_type
    rank, squeezed_axes = len(match.dims(match["x"])), match["axes"].tensor_type.values
    if not squeezed_axes or index_type.static_shape != (1,):
        return None
    if [axis % rank for axis in squeezed_axes] != [gather.attributes["axis"] % rank]:
        return None
    return gather.op(match["x"], index_type.to_array().reshape(()))


@rule(Pattern((ops.Squeeze, ops.Unsqueeze), Pattern(Reduction, "x", Const("axes"), bind="reduced"), Const("again")))
def reduce_then_reshape(match: Match) -> Value | None:
    """Squeeze(Reduce(x, axes, keepdims=1), axes) -> Reduce(x, axes, keepdims=0), and the reverse for Unsqueeze.

    `keepdims` decides just whether those axes stay with size 1.
    """
    rank = len(match.dims(match["x"]))
    reduced_axes, reshaped_axes = match["axes"].tensor_type.values, match["again"].tensor_type.values
    if not rank or not reduced_axes or not reshaped_axes:
        return None
    if sorted(axis % rank for axis in reduced_axes) != sorted(axis % rank for axis in reshaped_axes):
        return None
    reduction, new_keepdims = match["reduced"].node, match.op.is_a(ops.Unsqueeze)
    if reduction.attributes["keepdims"] == new_keepdims:  # The outer node does not undo what `keepdims` did.
        return None
    return reduction.op.evolve(keepdims=new_keepdims)(match["x"], match["axes"])


# Inputs that add nothing.


@rule(Pattern(ops.Concat))
def concat_of_empty_or_nested(match: Match) -> Value | None:
    """Concat(a, Concat(b, c), empty) -> Concat(a, b, c), where both Concats have the same axis.

    An inner Concat is merged only if this is its one use, so that it goes away.
    """
    op, inputs = match.op, match.node.inputs
    parts: list[Value] = []
    for part in inputs:
        inner_op = part.node.op
        is_nested = type(inner_op) is type(op) and inner_op == op and part.use_count == 1
        if is_nested and len(part.node.inputs) < _MAX_MERGED_INPUTS:
            parts += part.node.inputs
            continue
        dims = part.tensor_type.known_dims
        if not dims or dims[op.axis] != 0:
            parts.append(part)
    if not parts or tuple(parts) == inputs:
        return None
    return op(*parts)


@rule(Pattern((ops.RNN, ops.GRU, ops.LSTM), bind=("y",)))
def zero_initial_states(match: Match) -> Node | None:
    """LSTM(x, ..., zeros, zeros) -> LSTM(x, ...), and likewise for RNN and GRU. A state that is left out is zero."""
    inputs: list[Value | None] = list(match.node.inputs)
    for position in _STATE_POSITIONS:
        state = match.node.input(position)
        if state is not None and _is_all_zeros(state):
            inputs[position] = None
    if tuple(inputs) == match.node.inputs:
        return None
    while inputs[-1] is None:
        inputs.pop()
    return Node(match.op, inputs, outputs=len(match.node.outputs))


def _is_all_zeros(value: Value) -> bool:
    """Return whether the value is a constant of zeros, or is made from one by ops that only move elements."""
    for _ in range(_MAX_ZERO_SEARCH_DEPTH):
        if not value.made_by((ops.Expand, ops.Tile, ops.Slice, ops.Gather, ops.Split)) and not value.node.op.is_view:
            break
        value = value.node.inputs[0]
    if value.tensor is not None:
        return value.tensor.nbytes <= _MAX_STATE_BYTES and not value.tensor.read().any()
    return uniform_value(value) == 0


# Expands that something else makes needless.


@rule(UserOf(ops.Expand, only=lambda cls: cls.is_elementwise))
def expand_that_broadcasting_does(match: Match) -> Value | None:
    """Expand(a, shape) + b -> a + b, for any elementwise op, if broadcasting alone gives the same shape."""
    if not getattr(match.op, "broadcasts", True):  # Sum and Max, for example, do not broadcast before opset 8.
        return None
    inputs = match.node.inputs
    for position, value in enumerate(inputs[:_MAX_EXPANDS_TRIED]):
        if value.made_by(ops.Expand):
            new_inputs = [*inputs[:position], value.node.inputs[0], *inputs[position + 1 :]]
            if _broadcasts_to_output(match, [match.dims(new_input) for new_input in new_inputs]):
                return match.op(*new_inputs)
    return None


@rule(Pattern(ops.Expand, Pattern(ops.Expand, "x", shared=True), "shape"))
def two_expands(match: Match) -> Value | None:
    """Expand(Expand(x, first), shape) -> Expand(x, shape), if that alone gives the same shape."""
    sizes = match["shape"].tensor_type.elements
    if sizes is None or None in sizes:
        return None
    if not _broadcasts_to_output(match, [match.dims(match["x"]), tuple(map(as_dim, sizes))]):
        return None
    return match.op(match["x"], match["shape"])


def _broadcasts_to_output(match: Match, shapes: list[tuple[Dim, ...]]) -> bool:
    """Return whether the shapes provably broadcast to the output's: on each axis, one of them has the output's size."""
    output_dims = match.dims(match.output)
    dims_by_axis = list(zip(*pad_to_same_rank(shapes)))
    if len(dims_by_axis) != len(output_dims):
        return False
    for output_dim, dims in zip(output_dims, dims_by_axis):
        if not any(match.same_dims([output_dim], [dim]) for dim in dims):
            return False
    return True


RULES = [
    Rule(Pattern(ops.Identity, "x"), operand),
    dropout_in_inference,
    Rule(Pattern(Op, "x", only=lambda cls: cls.is_view), same_shape),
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
