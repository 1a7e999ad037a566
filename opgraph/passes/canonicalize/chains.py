"""Rules that shorten chains of reshapes, transposes and slices."""

from collections.abc import Sequence

from opgraph import ops
from opgraph.dims import Dim, equal
from opgraph.graph import Node, Op, Value
from opgraph.passes.rewrite.patterns import Const, Pattern
from opgraph.passes.rewrite.rules import Match, rule
from opgraph.passes.shape_arithmetic import reshape_targets
from opgraph.types import SequenceType

_MAX_CHAIN = 8
_MAX_SIBLINGS = 64


def transpose_order(value: Value) -> list[int] | None:
    """The order of the axes, if a Transpose of known rank makes this value."""
    op = value.made_by(ops.Transpose)
    if op is None or (dims := value.tensor_type.known_dims) is None:
        return None
    return [axis % len(dims) for axis in op.perm or range(len(dims))[::-1]]


def _keeps_order(value: Value) -> bool:
    """Whether the node that makes this value leaves the elements in their order."""
    if (order := transpose_order(value)) is not None:
        moved = [axis for axis, dim in zip(order, value.tensor_type.dims) if dim != 1]
        return moved == sorted(moved)
    return _reshapes(type(value.node.op))


def _reshapes(op: type[Op]) -> bool:
    return op.is_view and not op.is_elementwise  # which leaves out Identity


def _extra_ones(short: Sequence[Dim], long: Sequence[Dim]) -> list[int] | None:
    """The axes of size 1 that make one shape into the other."""
    rest, axes = list(short), []
    for axis, dim in enumerate(long):
        if rest and rest[0] == dim:
            del rest[0]
        elif dim == 1:
            axes.append(axis)
        else:
            return None
    return None if rest else axes


def _one_view(m: Match, x: Value) -> Value | None:
    """One node with only constant arguments that gives `x` the matched node's shape."""
    if x.tensor_type.known_dims is None or m.output.tensor_type.known_dims is None:
        return None
    have, want = m.dims(x), m.dims(m.output)
    if m.same_dims(have, want):
        return x
    if axes := _extra_ones(have, want):
        return ops.Unsqueeze()(x, axes)
    if axes := _extra_ones(want, have):
        return ops.Squeeze()(x, axes)
    for target, reshape in reshape_targets(m.facts, m.target, have, want):
        if all(size.is_static for size in target):
            return reshape(x, target)
    return None


@rule(Pattern(Op, "x", only=lambda op: _reshapes(op) or op.is_a(ops.Transpose)))
def chain_of_views(m: Match) -> Value | None:
    if not _keeps_order(m.output):
        return None
    sources = [m["x"]]
    while _keeps_order(sources[-1]) and len(sources) < _MAX_CHAIN:
        sources.append(sources[-1].node.inputs[0])
    for source in sources[:0:-1]:
        if (made := _one_view(m, source)) is not None:
            return made
    if not m.op.is_a(ops.Reshape):
        return None
    shape = m.node.inputs[1]
    if not shape.tensor_type.is_constant and (made := _one_view(m, m["x"])) is not None:
        return made
    # A target without zeros to copy means the same whatever shape its input has.
    sizes = shape.tensor_type.elements
    has_no_zero = sizes is not None and all(size is not None and m.proves(~equal(size, 0)) for size in sizes)
    return m.op(sources[-1], shape) if len(sources) > 1 and (m.op.allowzero or has_no_zero) else None


@rule(Pattern(ops.Transpose, Pattern(ops.Transpose, "x", bind="inner", shared=True)))
def two_transposes(m: Match) -> Value | None:
    first, second = transpose_order(m["inner"]), transpose_order(m.output)
    if first is None or second is None:
        return None
    both = [first[axis] for axis in second]
    return m["x"] if both == sorted(both) else ops.Transpose(perm=tuple(both))(m["x"])


def _cuts(value: Value) -> dict[int, tuple[int, int, int]] | None:
    """A constant Slice as `{axis: (start, end, step)}`."""
    x, given = value.node.inputs[0], [value.node.input(at) for at in range(1, 5)]
    if x.tensor_type.known_dims is None or any(v is not None and not v.tensor_type.values for v in given):
        return None
    starts, ends, axes, steps = ((v and v.tensor_type.values) or () for v in given)
    columns = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts))
    return {axis % x.tensor_type.rank: (start, end, step) for axis, start, end, step in columns}


@rule(Pattern(ops.Slice, Pattern(ops.Slice, "x", bind="inner")))
def two_slices(m: Match) -> Value | None:
    cuts, then = _cuts(m["inner"]), _cuts(m.output)
    if cuts is None or then is None:
        return None
    for axis, (start, end, step) in then.items():
        if axis in cuts:
            first, last, stride = cuts[axis]
            if stride != 1 or step < 1 or min(first, last, start, end) < 0 or first + start >= 2**31 - 1:
                return None
            start, end = first + start, min(last, first + end)
        cuts[axis] = start, end, step
    starts, ends, steps = zip(*cuts.values())
    inputs = [starts, ends, list(cuts)] if set(steps) == {1} else [starts, ends, list(cuts), steps]
    return ops.Slice()(m["x"], *inputs)


@rule(Pattern(ops.Slice, "x"))
def slices_that_make_a_split(m: Match) -> Value | None:
    """Sibling slices that tile a static axis."""
    mine = _cuts(m.output)
    if mine is None or len(mine) != 1 or m["x"].use_count > _MAX_SIBLINGS:
        return None
    (axis,) = mine
    if not (size := m["x"].tensor_type.dims[axis].value):
        return None
    parts = {}
    for user in m["x"].users:
        cuts = _cuts(user.outputs[0]) if user.op.is_a(ops.Slice) and user.inputs[0] is m["x"] else None
        if cuts and list(cuts) == [axis] and cuts[axis][2] == 1 and (covered := range(size)[slice(*cuts[axis])]):
            parts[covered.start, covered.stop] = user.outputs[0]
    edges = sorted(parts)
    tiles = len(edges) > 1 and [0, *(stop for _, stop in edges)] == [*(start for start, _ in edges), size]
    if not tiles or m.output not in parts.values():
        return None
    return _split(m, axis, [stop - start for start, stop in edges], [[parts[edge]] for edge in edges])


def _split(m: Match, axis: int, sizes: list[int], readers: list[list[Value]]) -> Value:
    """Make one Split serve all these values, and return the part for the matched one."""
    made = Node(ops.Split(axis=axis), [m["x"], sizes], outputs=len(sizes)).outputs
    pairs = {old: new for olds, new in zip(readers, made) for old in olds}
    mine = pairs.pop(m.output)
    for old, new in pairs.items():
        m.replace(old, new)
    return mine


@rule(Pattern(ops.SequenceAt, Pattern(ops.SplitToSequence, "x", "split", bind="parts", shared=True), Const("at")))
def items_of_a_split(m: Match) -> Value | None:
    sequence, axis = m["parts"].local_type, m["parts"].node.attributes["axis"]
    items = sequence.items if isinstance(sequence, SequenceType) else None
    if not items or m["parts"].is_output or not all(item.dims[axis].is_static for item in items):
        return None
    readers: list[list[Value]] = [[] for _ in items]
    for user in m["parts"].users:
        if not user.op.is_a(ops.SequenceAt) or not (position := user.inputs[1].tensor_type.values):
            return None
        readers[position[0] % len(items)].append(user.outputs[0])
    return _split(m, axis, [int(item.dims[axis]) for item in items], readers)


@rule(Pattern(ops.Concat, "first"))
def concat_of_a_split(m: Match) -> Value | None:
    split = m["first"].made_by(ops.Split)
    if split is None or m["first"].node.outputs != m.node.inputs:
        return None
    return m["first"].node.inputs[0] if (split.axis - m.op.axis) % len(m.dims(m.output)) == 0 else None


_ROWS = Pattern(Op, "x", bind="rows", only=_reshapes)
_GEMM = Pattern(ops.Gemm, _ROWS, Const("w"), Const("bias"), bind="product", alpha=1, beta=1, trans_a=False)


@rule(Pattern(Op, _GEMM, only=_reshapes))
def gemm_between_reshapes(m: Match) -> Value | None:
    if not m["w"].has_one_user or len(m.dims(m["bias"])) > 1:
        return None
    have, rows = m.dims(m["x"]), m.dims(m["rows"])
    if len(have) < 3 or have[-1] != rows[-1]:
        return None
    if not m.same_dims([*have[:-1], m.dims(m["product"])[-1]], m.dims(m.output)):
        return None
    return m["x"] @ (m["w"].T if m["product"].node.attributes["trans_b"] else m["w"]) + m["bias"]


RULES = [
    two_transposes,
    chain_of_views,
    two_slices,
    slices_that_make_a_split,
    items_of_a_split,
    concat_of_a_split,
    gemm_between_reshapes,
]
