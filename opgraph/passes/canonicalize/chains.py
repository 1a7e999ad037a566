"""The rules of the pass `shorten-chains` that replace several reshapes, transposes or slices by one node.

Each rule's docstring shows what it matches and what that becomes, and says why the two are equal. A rule returns the
replacement, or None if it cannot prove that. `RULES`, at the end, gives the order in which they are tried.

In a `Pattern`, a string names an input, `bind` names the node's output, `only` tests the op's class, and `shared=True`
lets an inner node have other users too. `match[name]` is the value of that name, and `match.op` the outermost op.

A *view* here is a node that changes only the shape, and leaves the elements in their order: a Reshape, Flatten,
Squeeze or Unsqueeze, or a Transpose that moves only axes of size 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

from opgraph import ops
from opgraph.dims import Dim, equal
from opgraph.graph import Node, Op, Value, constant
from opgraph.passes.rewrite.patterns import Const, MadeBy, Pattern
from opgraph.passes.rewrite.rules import Match, Rule, rule
from opgraph.passes.scope import Scope
from opgraph.passes.shape_arithmetic import reshape_targets
from opgraph.types import ElementType, SequenceType, Tensor, TensorType

_MAX_CHAIN_LENGTH = 8  # One rewrite replaces at most this many views.
_MAX_SIBLINGS = 64  # The users of a value with more uses than this are not searched for slices.
_MAX_INT32 = 2**31 - 1


# Transposes and views.


def transpose_order(value: Value) -> list[int] | None:
    """Return the `perm`, without negative axes, of the Transpose that makes a value of known rank. Otherwise None."""
    transpose = value.made_by(ops.Transpose)
    if transpose is None:
        return None
    dims = value.tensor_type.known_dims
    if dims is None:
        return None
    perm = transpose.perm or reversed(range(len(dims)))
    return [axis % len(dims) for axis in perm]


def merge_transposes(x: Value, first: Sequence[int], second: Sequence[int]) -> Value:
    """Return `x` transposed by `first` and then by `second`, with one Transpose, or with none if the two cancel."""
    combined = [first[axis] for axis in second]
    return x if combined == sorted(combined) else ops.Transpose(perm=tuple(combined))(x)


@rule(Pattern(ops.Transpose, Pattern(ops.Transpose, "x", bind="inner", shared=True)))
def two_transposes(match: Match) -> Value | None:
    """Transpose(Transpose(x, p), q) -> Transpose(x, p[q]), or x itself if that moves no axis."""
    first, second = transpose_order(match["inner"]), transpose_order(match.output)
    if first is None or second is None:
        return None
    return merge_transposes(match["x"], first, second)


def _is_reshape_class(op_class: type[Op]) -> bool:
    return op_class.is_view and not op_class.is_elementwise  # The second test leaves out Identity.


def _is_made_by_view(value: Value) -> bool:
    order = transpose_order(value)
    if order is None:
        return _is_reshape_class(type(value.node.op))
    axes_with_data = [axis for axis, dim in zip(order, value.tensor_type.dims) if dim != 1]
    return axes_with_data == sorted(axes_with_data)


def _may_be_view(op_class: type[Op]) -> bool:
    return _is_reshape_class(op_class) or op_class.is_a(ops.Transpose)


# There is something to gain only after another view, or else for a Reshape whose target is computed.
_VIEW_OF_A_VIEW = Pattern(Op, MadeBy("x", _may_be_view), only=_may_be_view)
_COMPUTED_RESHAPE = Pattern(
    ops.Reshape, MadeBy("x", lambda cls: not _may_be_view(cls)), MadeBy("shape", lambda cls: cls is not ops.Constant)
)


def chain_of_views(match: Match) -> Value | None:
    """Reshape(Unsqueeze(Flatten(x))) -> Reshape(x), or one Squeeze or Unsqueeze, or x itself. Likewise for any views.

    No view changes the order of the elements, so only the last shape matters. A single Reshape whose target is computed
    is also replaced, if a constant target does the same.
    """
    if not _is_made_by_view(match.output):
        return None
    sources = [match["x"]]  # These are the inputs of the views in the chain, the nearest first.
    while _is_made_by_view(sources[-1]) and len(sources) < _MAX_CHAIN_LENGTH:
        sources.append(sources[-1].node.inputs[0])
    for source in reversed(sources[1:]):
        view = _single_view(match, source)
        if view is not None:
            return view

    if not match.op.is_a(ops.Reshape):
        return None
    shape = match.node.inputs[1]
    if not shape.tensor_type.is_constant:
        view = _single_view(match, match["x"])
        if view is not None:
            return view
    # The Reshape can also keep its own target. One without zeros to copy means the same whatever its input's shape is.
    sizes = shape.tensor_type.elements
    has_no_zero = sizes is not None and all(size is not None and match.proves(~equal(size, 0)) for size in sizes)
    if len(sources) > 1 and (match.op.allowzero or has_no_zero):
        return match.op(sources[-1], shape)
    return None


def _single_view(match: Match, x: Value) -> Value | None:
    """Return `x` in the shape of the matched output, by at most one node with constant arguments. Otherwise None."""
    view = match._scope.memoized(_view_between, x.tensor_type, match.output.tensor_type)
    if view is None:
        return None
    if view.op is None:
        return x
    # The node is right by construction, so its types can wait until it is in the graph.
    return Node(view.op, [x, constant(view.argument)], lazy=True).outputs[0]


class _View(NamedTuple):
    """An op that changes a shape, and its axes or target. Both are None if the shape is right already."""

    op: Op | None = None
    argument: Tensor | None = None


def _view_between(scope: Scope, input_type: TensorType, output_type: TensorType) -> _View | None:
    """Return the view with constant arguments that turns the one shape into the other, or None if there is none."""
    if input_type.known_dims is None or output_type.known_dims is None:
        return None
    input_dims, output_dims = scope.dims_of(input_type), scope.dims_of(output_type)
    if scope.same_dims(input_dims, output_dims):
        return _View()
    if added_axes := _inserted_unit_axes(input_dims, output_dims):
        return _View(ops.Unsqueeze(), Tensor(added_axes, ElementType.INT64))
    if removed_axes := _inserted_unit_axes(output_dims, input_dims):
        return _View(ops.Squeeze(), Tensor(removed_axes, ElementType.INT64))
    for shape, reshape in reshape_targets(scope.facts, scope.target, input_dims, output_dims):
        if all(size.is_static for size in shape):
            return _View(reshape, Tensor([int(size) for size in shape], ElementType.INT64))
    return None


def _inserted_unit_axes(short: Sequence[Dim], long: Sequence[Dim]) -> list[int] | None:
    """Return the axes of `long` that remain if `short` is taken out of it, or None unless they all have size 1."""
    unmatched = list(short)
    axes = []
    for axis, dim in enumerate(long):
        if unmatched and unmatched[0] == dim:
            del unmatched[0]
        elif dim == 1:
            axes.append(axis)
        else:
            return None
    return None if unmatched else axes


_ROWS = Pattern(Op, "x", bind="rows", only=_is_reshape_class)
_GEMM = Pattern(ops.Gemm, _ROWS, Const("w"), Const("bias"), bind="product", alpha=1, beta=1, trans_a=False)


@rule(Pattern(Op, _GEMM, only=_is_reshape_class))
def gemm_between_reshapes(match: Match) -> Value | None:
    """Reshape(Gemm(Reshape(x, [-1, K]), w, bias), [..., M]) -> x @ w + bias

    The reshapes only flatten the leading axes of x and restore them, and MatMul takes such axes as they are. The
    weights must have no other user, as transposing them would make a second copy.
    """
    x, weights, bias, product = match["x"], match["w"], match["bias"], match["product"]
    if not weights.has_one_user or len(match.dims(bias)) > 1:
        return None
    x_dims, rows_dims = match.dims(x), match.dims(match["rows"])
    if len(x_dims) < 3 or x_dims[-1] != rows_dims[-1]:
        return None
    matmul_dims = [*x_dims[:-1], match.dims(product)[-1]]
    if not match.same_dims(matmul_dims, match.dims(match.output)):
        return None
    if product.node.attributes["trans_b"]:
        weights = weights.T
    return x @ weights + bias


# Slices and splits.


class _AxisSlice(NamedTuple):
    """What a Slice takes along one axis. The numbers are as the node has them, and may be negative or out of range."""

    start: int
    end: int
    step: int


def _constant_slices(value: Value) -> dict[int, _AxisSlice] | None:
    """Return, by axis, what the Slice that makes this value takes, or None unless all its arguments are known."""
    node = value.node
    x_type = node.inputs[0].tensor_type
    if x_type.known_dims is None:
        return None
    arguments: list[Sequence[int]] = []
    for position in range(1, 5):
        argument = node.input(position)
        if argument is None:
            arguments.append(())
        elif argument.tensor_type.values:
            arguments.append(argument.tensor_type.values)
        else:
            return None
    starts, ends, axes, steps = arguments
    rows = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts))
    return {axis % x_type.rank: _AxisSlice(start, end, step) for axis, start, end, step in rows}


@rule(Pattern(ops.Slice, Pattern(ops.Slice, "x", bind="inner")))
def two_slices(match: Match) -> Value | None:
    """x[2:10][1:4] -> x[3:6], and x[2:10][:, 1:4] -> x[2:10, 1:4]

    Slices of different axes are independent. Two of one axis are merged only where the result does not depend on the
    size of the axis: no bound counts from the end, the first has step 1, and the second goes forward.
    """
    merged, outer_slices = _constant_slices(match["inner"]), _constant_slices(match.output)
    if merged is None or outer_slices is None:
        return None
    for axis, outer in outer_slices.items():
        inner = merged.get(axis)
        if inner is None:
            merged[axis] = outer
            continue
        if inner.step != 1 or outer.step < 1 or min(inner.start, inner.end, outer.start, outer.end) < 0:
            return None
        start = inner.start + outer.start
        if start >= _MAX_INT32:  # Such a bound stands for "the end", and a sum of two could overflow.
            return None
        merged[axis] = _AxisSlice(start, min(inner.end, inner.start + outer.end), outer.step)
    starts, ends, steps = zip(*merged.values())
    axes = list(merged)
    if set(steps) == {1}:
        return ops.Slice()(match["x"], starts, ends, axes)
    return ops.Slice()(match["x"], starts, ends, axes, steps)


@rule(Pattern(ops.Slice, "x"))
def slices_that_make_a_split(match: Match) -> Value | None:
    """x[0:2], x[2:5] -> Split(x, [2, 3]), if the slices cover an axis of static size without a gap or an overlap."""
    x = match["x"]
    own_slices = _constant_slices(match.output) if 1 < x.use_count <= _MAX_SIBLINGS else None
    if own_slices is None or len(own_slices) != 1:
        return None
    (axis,) = own_slices
    size = x.tensor_type.dims[axis].value
    if not size:
        return None
    parts = _contiguous_slices(x, axis, size)
    if len(parts) < 2 or match.output not in parts.values():
        return None
    ranges = sorted(parts)
    starts, stops = zip(*ranges)
    if (0, *stops) != (*starts, size):  # Each part must start where the one before it stops.
        return None
    sizes = [stop - start for start, stop in ranges]
    return _replace_by_split(match, axis, sizes, [[parts[bounds]] for bounds in ranges])


def _contiguous_slices(x: Value, axis: int, size: int) -> dict[tuple[int, int], Value]:
    """Return, by start and stop, the Slices of `x` that take a non-empty range of this axis and all of the others."""
    parts = {}
    for user in x.users:
        if not user.op.is_a(ops.Slice) or user.inputs[0] is not x:
            continue
        slices = _constant_slices(user.outputs[0])
        if slices is None or list(slices) != [axis] or slices[axis].step != 1:
            continue
        covered = range(size)[slices[axis].start : slices[axis].end]  # Python clamps the bounds as Slice does.
        if covered:
            parts[covered.start, covered.stop] = user.outputs[0]
    return parts


@rule(Pattern(ops.SequenceAt, Pattern(ops.SplitToSequence, "x", "split", bind="parts", shared=True), Const("position")))
def items_of_a_split(match: Match) -> Value | None:
    """SequenceAt(SplitToSequence(x, split), i) -> Split(x, sizes)[i], for all the users of the sequence at once.

    The parts must have static sizes, and every user must take a known item, so that the sequence is no longer needed.
    """
    sequence = match["parts"]
    sequence_type, axis = sequence.local_type, sequence.node.attributes["axis"]
    item_types = sequence_type.items if isinstance(sequence_type, SequenceType) else None
    if not item_types or sequence.is_output or not all(item.dims[axis].is_static for item in item_types):
        return None
    values_by_part: list[list[Value]] = [[] for _ in item_types]
    for user in sequence.users:
        position = user.inputs[1].tensor_type.values if user.op.is_a(ops.SequenceAt) else None
        if not position:
            return None
        values_by_part[position[0] % len(item_types)].append(user.outputs[0])
    sizes = [int(item.dims[axis]) for item in item_types]
    return _replace_by_split(match, axis, sizes, values_by_part)


def _replace_by_split(match: Match, axis: int, sizes: list[int], values_by_part: list[list[Value]]) -> Value:
    """Build a Split of "x", whose parts replace the listed values. Return the part for the matched output."""
    parts = Node(ops.Split(axis=axis), [match["x"], sizes], outputs=len(sizes)).outputs
    replacements = {}
    for old_values, part in zip(values_by_part, parts):
        replacements.update(dict.fromkeys(old_values, part))
    own_part = replacements.pop(match.output)
    for old, new in replacements.items():
        match.replace(old, new)
    return own_part


@rule(Pattern(ops.Concat, MadeBy("first", lambda cls: cls.is_a(ops.Split))))
def concat_of_a_split(match: Match) -> Value | None:
    """Concat(*Split(x)) -> x, if the Concat takes all the parts, in order, along the axis on which they were split."""
    first = match["first"]
    split = first.made_by(ops.Split)
    if split is None or first.node.outputs != match.node.inputs:
        return None
    rank = len(match.dims(match.output))
    return first.node.inputs[0] if split.axis % rank == match.op.axis % rank else None


RULES = [
    two_transposes,
    Rule(_VIEW_OF_A_VIEW, chain_of_views),
    Rule(_COMPUTED_RESHAPE, chain_of_views),
    two_slices,
    slices_that_make_a_split,
    items_of_a_split,
    concat_of_a_split,
    gemm_between_reshapes,
]
