"""Rebuilds shape arithmetic from its formulas."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opgraph import ops
from opgraph.dims import Dim, at_least, equal
from opgraph.dims.atoms import Origin
from opgraph.dims.expr import ONE, ZERO, as_dim
from opgraph.dims.facts import Facts
from opgraph.graph import Node, Op, Target, Value
from opgraph.graph.traversal import detached_nodes
from opgraph.ops.building.formulas import FormulaBuilder, UnavailableError
from opgraph.passes.fusion.runtime_patterns import is_position_embedding_length
from opgraph.passes.scope import Scope, ScopedPass
from opgraph.types import ElementType, TensorType

_Known = dict[Value, tuple[Dim, ...]]  # the contents of the tensors of sizes that nodes compute
_REST, _END = as_dim(-1), as_dim(2**63 - 1)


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


def _formulas(facts: Facts, kind: TensorType) -> tuple[Dim, ...] | None:
    """The contents of an int64 tensor, if they are all formulas of sizes."""
    if not kind.elements or kind.dtype is not ElementType.INT64 or any(item is None for item in kind.elements):
        return None
    dims = tuple(facts.simplify(as_dim(item)) for item in kind.elements)
    return None if any(s.origin is Origin.VALUE for dim in dims for s in dim.variables) else dims


def _computed_sizes(scope: Scope) -> _Known:
    formulas, known = functools.cache(functools.partial(_formulas, scope.facts)), {}
    for node in scope.graph.nodes:
        if node in scope.pinned:
            continue
        for value, kind in (
            zip(node.outputs, scope.types.result_for(node).types) if type(node.op) is not ops.Constant else ()
        ):
            if (
                type(kind) is TensorType
                and kind.elements
                and (dims := formulas(kind))
                and not is_position_embedding_length(value)
            ):
                known[value] = dims
    return known


def _options(scope: Scope, node: Node, at: int, items: tuple[Dim, ...]) -> Iterator[_Option]:
    op, x = node.op, node.input(0)
    yield _Option(items, op)
    if x is None or not node.outputs or scope.types.result_for(node).is_disputed:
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
        known = _computed_sizes(scope)
        if known and _apply_if_a_gain(scope, list(_plan(scope, known, constants_only=True))):
            known = _computed_sizes(scope)
        if known:
            _apply_if_a_gain(scope, list(_plan(scope, known, constants_only=False)))


def _apply_if_a_gain(scope: Scope, edits: list[_Edit]) -> bool:
    if not edits or not (all(edit.new.tensor for edit in edits) or _gain(edits) > 0):
        return False
    for edit in edits:
        _apply(scope, edit)
    return True


def _plan(scope: Scope, known: _Known, constants_only: bool) -> Iterator[_Edit]:
    graph, builder = scope.graph, FormulaBuilder(scope.target, scope.facts)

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
    needed = {value.node for value in graph.outputs if value not in known}
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update([value.node for value in node.operands if value is not None and value not in known])
    for value in graph.leaves:
        builder.offer(value, value.tensor_type.known_dims)
    for node in graph.nodes:
        operands = node.operands if node in needed else ()
        for at, old in enumerate(operands if node not in scope.pinned else ()):
            if old in known and (found := cheapest(old, _options(scope, node, at, known[old]))):
                yield _Edit(old, found[0], node, at, found[1])
        for value in node.outputs if operands and not constants_only else ():
            builder.offer(value, value.tensor_type.known_dims)
    taken = set()
    for old in dict.fromkeys(graph.outputs):
        if old in known and (found := cheapest(old, iter([_Option(known[old], old.node.op)]))):
            # Each output needs a node of its own for its name.
            yield _Edit(old, Node(ops.Identity(), [found[0]], lazy=True).outputs[0] if found[0] in taken else found[0])
            taken.add(found[0])


def _gain(edits: list[_Edit]) -> int:
    """Nodes that the edits leave unused, less those that they add."""
    added = [node for node in detached_nodes(edit.new for edit in edits) if node.inputs]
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
