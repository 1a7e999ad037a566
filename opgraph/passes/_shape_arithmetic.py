"""Rebuilds shape arithmetic from its formulas."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .. import ops
from ..dims import ONE, ZERO, Dim, Facts, Origin, at_least, equal, wrap
from ..graph import Node, Op, Target, Value, ancestors
from ..ops import FormulaBuilder, UnavailableError
from ..types import ElementType
from ._idioms import counts_positions
from ._support import Scope, ScopedPass

_REST, _END = wrap(-1), wrap(2**63 - 1)


def reshape_targets(
    facts: Facts, target: Target, have: Sequence[Dim], want: Sequence[Dim]
) -> Iterator[tuple[tuple[Dim, ...], ops.Reshape]]:
    """Target shapes, each with its op, that provably turn one shape into the other."""
    positive = [facts.decide(at_least(dim, 1)) is True for dim in want]
    copied = [
        at < len(have)
        and not (dim.is_static and dim != 0)
        and (have[at] == dim or facts.decide(equal(have[at], dim)) is True)
        for at, dim in enumerate(want)
    ]
    computed = [at for at, dim in enumerate(want) if not dim.is_static and not copied[at]]
    for rest in None, *computed:
        others = [at for at in range(len(want)) if at != rest]
        if all(positive[at] or (copied[at] and rest is None) for at in others):
            yield tuple(_REST if at == rest else ZERO if copied[at] else dim for at, dim in enumerate(want)), _PLAIN
    if all(positive):
        yield tuple(want), _PLAIN
    elif target.has(_LITERAL):
        yield tuple(want), _LITERAL


_PLAIN, _LITERAL = ops.Reshape(), ops.Reshape(allowzero=True)


class _Option(NamedTuple):
    """Contents that one input of a node may have, and the op that then goes with them."""

    items: tuple[Dim, ...]
    op: Op


class _Edit(NamedTuple):
    """Another value for one operand of a node or, where there is no node, for an output of the graph."""

    old: Value
    new: Value
    node: Node | None = None
    at: int = 0
    op: Op | None = None


def _formulas(scope: Scope, value: Value) -> tuple[Dim, ...] | None:
    """The contents of a computed int64 tensor, if they are all formulas of sizes."""
    if value.tensor is not None:
        return None
    kind = value.tensor_type
    if not kind.elements or kind.dtype is not ElementType.INT64 or None in kind.elements:
        return None
    dims = tuple(scope.facts.simplify(wrap(item)) for item in kind.elements)
    return None if any(s.origin is Origin.VALUE for dim in dims for s in dim.variables) else dims


def _options(scope: Scope, node: Node, at: int, items: tuple[Dim, ...]) -> Iterator[_Option]:
    op, x = node.op, node.input(0)
    yield _Option(items, op)
    if x is None or not node.outputs or scope.types.of(node).is_disputed:
        return
    if None in (x.tensor_type.known_dims, node.outputs[0].tensor_type.known_dims):
        return
    have = scope.dims(x)
    if at == 1 and op.is_a(ops.Reshape):
        yield from map(_Option._make, reshape_targets(scope.facts, scope.target, have, scope.dims(node.outputs[0])))
    elif at == 1 and op.is_a(ops.Expand):
        padded = (None,) * (len(items) - len(have)) + have[-len(items) :]
        yield _Option(tuple(ONE if item == dim else item for item, dim in zip(items, padded)), op)
    elif at == 2 and op.is_a(ops.Slice) and (axes := _forward_axes(node)):
        yield _Option(tuple(_END if scope.proves(at_least(end, have[a])) else end for end, a in zip(items, axes)), op)


def _forward_axes(node: Node) -> Sequence[int] | None:
    """The axes of a Slice, if they are given and it goes forward along each."""
    axes, steps = node.input(3), node.input(4)
    if axes is None or (steps is not None and min(steps.tensor_type.values or [-1]) <= 0):
        return None
    return axes.tensor_type.values


class RebuildShapes(ScopedPass):
    """Computes each size once, from the earliest tensor that has it, wherever that takes fewer nodes."""

    def _run(self, scope: Scope) -> None:
        # First only what needs no node at all, which is always a gain.
        for constants_only in True, False:
            edits = list(_plan(scope, constants_only))
            if all(edit.new.tensor for edit in edits) or _gain(edits) > 0:
                for edit in edits:
                    _apply(scope, edit)


def _plan(scope: Scope, constants_only: bool) -> Iterator[_Edit]:
    graph, builder = scope.graph, FormulaBuilder(scope.target, scope.facts)
    known = {v: dims for node in graph.nodes for v in node.outputs if (dims := _formulas(scope, v)) is not None}
    known = {value: dims for value, dims in known.items() if not counts_positions(value)}
    if not known:
        return

    def cheapest(old: Value, options: Iterator[_Option]) -> tuple[Value, Op] | None:
        for items, op in sorted(options, key=lambda option: builder.cost(option.items)):
            if constants_only and not all(item.is_static for item in items):
                return None
            try:
                return builder.tensor(items, old.tensor_type.static_shape or ()), op
            except UnavailableError:
                continue
        return None

    # Reading a size must not keep alive a tensor that is there only for its shape.
    needed = set(ancestors([v.node for v in graph.outputs if v not in known], lambda value: value not in known))
    for value in graph.leaves:
        builder.offer(value, value.tensor_type.known_dims)
    for node in (node for node in graph.nodes if node in needed):
        for at, old in enumerate(node.operands):
            if old in known and (found := cheapest(old, _options(scope, node, at, known[old]))):
                yield _Edit(old, found[0], node, at, found[1])
        for value in node.outputs if node.operands else ():
            builder.offer(value, value.tensor_type.known_dims)
    taken = set()
    for old in dict.fromkeys(graph.outputs):
        if old in known and (found := cheapest(old, iter([_Option(known[old], old.node.op)]))):
            # Each output needs a node of its own for its name.
            yield _Edit(old, Node(ops.Identity(), [found[0]], lazy=True).outputs[0] if found[0] in taken else found[0])
            taken.add(found[0])


def _gain(edits: list[_Edit]) -> int:
    """Nodes that the edits leave unused, less those that they add."""
    added = [n for n in ancestors([edit.new.node for edit in edits], lambda v: v.node.graph is None) if n.inputs]
    remaining = Counter(value.node for node in added for value in node.inputs)
    counted: set[Node] = set()
    gain, stack = -len(added), [edit.old.node for edit in edits]
    while stack:
        node = stack.pop()
        if node not in counted:
            counted.add(node)
            remaining[node] += sum(value.use_count for value in node.outputs)
        remaining[node] -= 1
        if not remaining[node] and node.operands:
            gain += 1
            stack += [value.node for value in node.operands if value is not None]
    return gain


def _apply(scope: Scope, edit: _Edit) -> None:
    node = edit.node
    if node is None or edit.op is None or edit.at >= len(node.inputs):  # an output, or a capture
        if edit.old.node.graph is not None:
            scope.replace(edit.old, edit.new)
    elif node.graph is not None:
        scope.restate(node, edit.op, [*node.inputs[: edit.at], edit.new, *node.inputs[edit.at + 1 :]])
