"""Rules that shorten chains of reshapes, transposes and slices."""

from typing import Any

from .. import ops
from ..dims import equal
from ..graph import Node, Value
from ..ops import View
from ._formulas import ints
from ._no_ops import same_dims
from ._rewriter import Const, Match, Pattern, rule
from ._shape_arithmetic import reshape_targets
from ._support import dims_of, used_once


def permutation(value: Value) -> list[int] | None:
    op: Any = value.node._op
    dims = dims_of(value)
    return None if dims is None else [axis % len(dims) for axis in op.perm or range(len(dims))[::-1]]


def _keeps_order(value: Value) -> bool:
    """Whether the node that makes this value leaves the elements in their order."""
    op, dims = value.node._op, dims_of(value)
    if type(op) is ops.Transpose and dims is not None:
        moved = [axis for axis, dim in zip(permutation(value) or (), dims) if dim != 1]
        return moved == sorted(moved)
    return isinstance(op, View)


def _extra_ones(short: Any, long: Any) -> list[int] | None:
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


def _one_view(m: Match, x: Value) -> Any:
    """One node with only constant arguments that gives `x` the matched node's shape."""
    have, want = dims_of(x), dims_of(m.node.outputs[0])
    if have is None or want is None:
        return None
    if same_dims(m, have, want):
        return x
    have, want = ([m._scope.facts.simplify(dim) for dim in dims] for dims in (have, want))
    if axes := _extra_ones(have, want):
        return ops.Unsqueeze()(x, ints(axes))
    if axes := _extra_ones(want, have):
        return ops.Squeeze()(x, ints(axes))
    for target, allowzero in reshape_targets(m._scope, have, want):
        if all(size.is_static for size in target):
            return ops.Reshape(allowzero=allowzero)(x, ints([int(size) for size in target]))
    return None


@rule(Pattern((View, ops.Transpose), "x"))
def chain_of_views(m: Match) -> Any:
    if not _keeps_order(m.node.outputs[0]):
        return None
    sources = [m["x"]]
    while _keeps_order(sources[-1]) and len(sources) < 8:
        sources.append(sources[-1].node.inputs[0])
    for source in sources[:0:-1]:
        if (made := _one_view(m, source)) is not None:
            return made
    if type(m.op) is not ops.Reshape:
        return None
    shape = m.node.inputs[1]
    if not shape._type.is_constant and (made := _one_view(m, m["x"])) is not None:
        return made
    sizes = shape._type.elements
    # A target without zeros to copy means the same whatever shape its input has.
    facts = m._scope.facts
    absolute = m.op.allowzero or (
        sizes is not None and all(x is not None and facts.decide(equal(x, 0)) is False for x in sizes)
    )
    return m.op(sources[-1], shape) if absolute and len(sources) > 1 else None


@rule(Pattern(ops.Transpose, Pattern(ops.Transpose, "x", bind="inner", shared=True)))
def two_transposes(m: Match) -> Any:
    first, second = permutation(m["inner"]), permutation(m.node.outputs[0])
    if first is None or second is None:
        return None
    both = [first[axis] for axis in second]
    return m["x"] if both == sorted(both) else ops.Transpose(perm=tuple(both))(m["x"])


def _cuts(value: Value) -> dict[int, tuple[int, int, int]] | None:
    """A constant Slice as `{axis: (start, end, step)}`."""
    x, *given = value.node._padded_inputs(5)
    starts, ends, axes, steps = (v._type.values if v else () for v in given)
    if dims_of(x) is None or any(v is not None and not v._type.values for v in given):
        return None
    columns = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts))
    return {axis % len(dims_of(x)): (start, end, step) for axis, start, end, step in columns}


@rule(Pattern(ops.Slice, Pattern(ops.Slice, "x", bind="inner")))
def two_slices(m: Match) -> Any:
    cuts, then = _cuts(m["inner"]), _cuts(m.node.outputs[0])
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
    extra = [ints(steps)] if set(steps) != {1} else []
    return ops.Slice()(m["x"], ints(starts), ints(ends), ints(list(cuts)), *extra)


@rule(Pattern(ops.Slice, "x"))
def slices_that_make_a_split(m: Match) -> Any:
    """Sibling slices that tile a static axis."""
    mine = _cuts(m.node.outputs[0])
    if mine is None or len(mine) != 1 or len(m["x"]._uses) > 64:
        return None
    (axis,) = mine
    size, parts = dims_of(m["x"])[axis].value, {}
    for user in m["x"]._uses if size else ():
        cuts = _cuts(user.outputs[0]) if type(user._op) is ops.Slice and user.inputs[0] is m["x"] else None
        if cuts and list(cuts) == [axis] and cuts[axis][2] == 1 and (covered := range(size)[slice(*cuts[axis])]):
            parts[covered.start, covered.stop] = user.outputs[0]
    edges = sorted(parts)
    tiles = len(edges) > 1 and [0, *(stop for _, stop in edges)] == [*(start for start, _ in edges), size]
    if not tiles or m.node.outputs[0] not in parts.values():
        return None
    return _split(m, axis, [stop - start for start, stop in edges], [[parts[edge]] for edge in edges])


def _split(m: Match, axis: int, sizes: list[int], readers: list[list[Value]]) -> Any:
    """Make one Split serve all these values, and return the part for the matched one."""
    made = Node(ops.Split(axis=axis), [m["x"], ints(sizes)], outputs=len(sizes)).outputs
    pairs = {old: new for olds, new in zip(readers, made) for old in olds}
    mine = pairs.pop(m.node.outputs[0])
    for old, new in pairs.items():
        m._scope.replace(old, new)
    return mine


@rule(Pattern(ops.SequenceAt, Pattern(ops.SplitToSequence, "x", "split", bind="parts", shared=True), Const("at")))
def items_of_a_split(m: Match) -> Any:
    items, split = m["parts"]._type.items, m["parts"].node._op
    users = list(m["parts"]._uses)
    if not items or not all(type(user._op) is ops.SequenceAt and user.inputs[1]._type.values for user in users):
        return None
    sizes = [item.dims[split.axis].value for item in items]  # type: ignore[attr-defined]
    readers = [
        [u.outputs[0] for u in users if u.inputs[1]._type.values[0] % len(items) == at] for at in range(len(items))
    ]
    return None if None in sizes else _split(m, split.axis, sizes, readers)  # type: ignore[attr-defined]


@rule(Pattern(ops.Concat))
def concat_of_a_split(m: Match) -> Value | None:
    split, dims = m.node.inputs[0].node, dims_of(m.node.outputs[0])
    undone = type(split._op) is ops.Split and split.outputs == m.node.inputs and dims
    return split.inputs[0] if undone and (split._op.axis - m.op.axis) % len(dims) == 0 else None


@rule(Pattern(View, Pattern(ops.Gemm, Pattern(View, "x", bind="rows"), Const("w"), Const("bias"), bind="product")))
def gemm_between_reshapes(m: Match) -> Any:
    gemm: Any = m["product"].node._op
    have, rows, want, bias = dims_of(m["x"]), dims_of(m["rows"]), dims_of(m.node.outputs[0]), dims_of(m["bias"])
    if gemm != ops.Gemm(trans_b=gemm.trans_b) or not (have and rows and want) or len(have) < 3 or len(bias) > 1:
        return None
    if have[-1] != rows[-1] or not same_dims(m, [*have[:-1], dims_of(m["product"])[-1]], want) or not used_once(m["w"]):
        return None
    return m["x"] @ (ops.Transpose()(m["w"]) if gemm.trans_b else m["w"]) + m["bias"]


RULES = [
    two_transposes,
    chain_of_views,
    two_slices,
    slices_that_make_a_split,
    items_of_a_split,
    concat_of_a_split,
    gemm_between_reshapes,
]
