"""Rules that move transposes through elementwise ops, wherever that leaves fewer of them."""

from opgraph import ops
from opgraph.graph import Node, Op, Value, constant
from opgraph.graph.traversal import ancestors
from opgraph.passes.canonicalize.chains import transpose_order
from opgraph.passes.rewrite.patterns import Pattern, UserOf
from opgraph.passes.rewrite.rules import Match, rule

_MAX_REGION = 12  # elementwise nodes
_MAX_CONSTANT_BYTES = 1 << 16  # of one that is copied in another order


def _ignores_layout(op: type[Op]) -> bool:
    return op.is_builtin and (op.is_elementwise or op.is_a(ops.Clip))


def _region(end: Value) -> list[Node]:
    """The elementwise nodes of full rank that nothing needs but this value, producers first."""
    inside, pending, rank = {end.node}, [end.node], len(end.tensor_type.dims)
    for node in pending:
        for x in filter(None, node.inputs):
            if x.node in inside or len(inside) >= _MAX_REGION or not _ignores_layout(type(x.node.op)):
                continue
            is_private = x.use_count <= _MAX_REGION and not x.is_output and inside.issuperset(x.users)
            if is_private and len(x.node.outputs) == 1 and len(x.tensor_type.dims) == rank:
                inside.add(x.node)
                pending.append(x.node)
    return ancestors([end.node], lambda value: value.node in inside)


def _is_one_number(value: Value, rank: int) -> bool:
    return value.tensor_type.size == 1 and value.tensor_type.rank <= rank


def _is_cheap(value: Value, rank: int) -> bool:
    """Whether it can be had in another order for nothing, once constants are folded."""
    return _is_one_number(value, rank) or (value.tensor is not None and value.tensor.nbytes <= _MAX_CONSTANT_BYTES)


def _reordered(value: Value, order: list[int]) -> Value:
    if _is_one_number(value, len(order)):
        return value
    if value.constant is not None:
        array = value.constant.reshape((1,) * (len(order) - value.constant.ndim) + value.constant.shape)
        return constant(array.transpose(order).copy())
    first = transpose_order(value)
    assert first is not None
    both, source = [first[axis] for axis in order], value.node.inputs[0]
    return source if both == sorted(both) else ops.Transpose(perm=tuple(both))(source)


def _rebuilt(m: Match, nodes: list[Node], order: list[int], saved: int) -> Value | None:
    """The last node's result with its axes in this order, if that and the `saved` transposes make for fewer."""
    inside = set(nodes)
    leaves = dict.fromkeys(x for node in nodes for x in node.inputs if x is not None and x.node not in inside)
    for leaf in (leaf for leaf in leaves if not _is_cheap(leaf, len(order))):
        if (first := transpose_order(leaf)) is None or len(first) != len(order):
            return None
        goes = not leaf.is_output and leaf.use_count <= _MAX_REGION and inside.issuperset(leaf.users)
        saved += goes - ([first[axis] for axis in order] != sorted(order))
    if saved <= 0 or all(_is_cheap(leaf, len(order)) for leaf in leaves) or any(map(m._scope.is_near_a_dispute, nodes)):
        return None
    if not m._scope.pinned.isdisjoint([*nodes, *(leaf.node for leaf in leaves)]):
        return None
    made = {leaf: _reordered(leaf, order) for leaf in leaves}
    for node in nodes:
        made[node.outputs[0]] = node.op(*(x and made[x] for x in node.inputs))
    return made[nodes[-1].outputs[0]]


@rule(Pattern(ops.Transpose, Pattern(Op, bind="x", only=_ignores_layout)))
def transposes_around_elementwise(m: Match) -> Value | None:
    order = transpose_order(m.output)
    return None if order is None else _rebuilt(m, _region(m["x"]), order, saved=1)


@rule(UserOf(ops.Transpose, only=_ignores_layout))
def transposes_before_elementwise(m: Match) -> Value | None:
    """Several inputs that were transposed alike need only the result transposed."""
    if len(m.node.outputs) > 1:
        return None
    order = next(filter(None, (transpose_order(x) for x in m.node.inputs if x is not None)), None)
    if order is None or len(order) != len(m.dims(m.output)):
        return None
    back = sorted(range(len(order)), key=order.__getitem__)
    result = _rebuilt(m, _region(m.output), back, saved=-1)
    return None if result is None else ops.Transpose(perm=tuple(order))(result)


RULES = [transposes_around_elementwise, transposes_before_elementwise]
