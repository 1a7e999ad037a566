"""Rebuilds shape arithmetic from its formulas."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .. import ops
from ..dims import ONE, ZERO, Dim, Origin, at_least, equal, wrap
from ..graph import Constant, Node, Op, Value, ancestors, discard, infer_ancestors, raw_node
from ..types import ElementType
from ._formulas import FormulaBuilder, UnavailableError
from ._support import Scope, ScopedPass, dims_of

_REST, _END = wrap(-1), wrap(2**63 - 1)


def reshape_targets(scope: Scope, have: Sequence[Dim], want: Sequence[Dim]) -> Iterator[tuple[list[Dim], bool]]:
    """Targets, each with its `allowzero`, that provably turn one shape into the other."""
    positive = [bool(scope.facts.decide(at_least(dim, 1))) for dim in want]
    copied = [
        at < len(have)
        and not (dim.is_static and dim != 0)
        and (have[at] == dim or bool(scope.facts.decide(equal(have[at], dim))))
        for at, dim in enumerate(want)
    ]
    computed = [at for at, dim in enumerate(want) if not dim.is_static and not copied[at]]
    for rest in None, *computed:
        others = [at for at in range(len(want)) if at != rest]
        if all(positive[at] or (copied[at] and rest is None) for at in others):
            yield [_REST if at == rest else ZERO if copied[at] else dim for at, dim in enumerate(want)], False
    if all(positive):
        yield list(want), False
    elif scope.opset >= 14:
        yield list(want), True


class _Option(NamedTuple):
    """Contents that one input of a node may have, and the op that then goes with them."""

    items: tuple[Dim, ...]
    op: Op


def _formulas(scope: Scope, value: Value | None) -> tuple[Dim, ...] | None:
    """The contents of a computed int64 tensor, if they are all formulas of sizes."""
    kind = value and value._type
    items = getattr(kind, "elements", None)
    if not items or kind.dtype is not ElementType.INT64 or None in items or type(value.node._op) is Constant:  # type: ignore[union-attr]
        return None
    dims = tuple(scope.facts.simplify(wrap(item)) for item in items)
    return None if any(s.origin is Origin.VALUE for dim in dims for s in dim.variables) else dims


def _options(scope: Scope, node: Node, at: int, items: tuple[Dim, ...]) -> list[_Option]:
    op, options = node._op, [_Option(items, node._op)]
    have, want = (dims_of(value) if value else None for value in (node._inputs[0], (*node.outputs, None)[0]))
    if have is None or want is None:
        return options
    have, want = ([scope.facts.simplify(dim) for dim in dims] for dims in (have, want))
    if type(op) is ops.Reshape and at == 1:
        options += [_Option(tuple(t), ops.Reshape(allowzero=zero)) for t, zero in reshape_targets(scope, have, want)]
    elif type(op) is ops.Expand and at == 1:
        padded = [None] * (len(items) - len(have)) + have[-len(items) :]
        options.append(_Option(tuple(ONE if item == dim else item for item, dim in zip(items, padded)), op))
    elif type(op) is ops.Slice and at == 2:
        axes, steps = (x and x._type.values for x in node._padded_inputs(5)[3:])
        if len(node.inputs) > 3 and axes and min(steps or [1 if len(node.inputs) < 5 else -1]) > 0:
            ends = (_END if scope.facts.decide(at_least(end, have[axis])) else end for end, axis in zip(items, axes))
            options.append(_Option(tuple(ends), op))
    return options


class RebuildShapes(ScopedPass):
    """Computes each size once, from the earliest tensor that has it, wherever that takes fewer nodes."""

    def _run(self, scope: Scope) -> None:
        # First only what needs no node at all, which is always a gain.
        for constants_only in True, False:
            _Plan(scope, constants_only).apply_if_smaller()


class _Plan:
    def __init__(self, scope: Scope, constants_only: bool) -> None:
        self._scope, self._made, self._edits = scope, list[Node](), list[tuple[Node, int, Value, Op]]()
        self._builder = builder = FormulaBuilder(scope.opset, self._make)
        graph = scope.graph
        known = {v: found for node in graph.nodes for v in node.outputs if (found := _formulas(scope, v)) is not None}
        if not known:
            return
        # Reading a size must not keep alive a tensor that is there only for its shape.
        needed = set(ancestors([graph._sink], lambda value: value not in known))
        for value in graph._leaves():
            builder.offer(value)
        for node in (node for node in (*graph.nodes, graph._sink) if node in needed):
            for at, source in enumerate(node._inputs):
                if source in known:
                    self._choose(node, at, _options(scope, node, at, known[source]), constants_only)
            for value in node.outputs:
                builder.offer(value)

    def _make(self, op: Op, *inputs: Value) -> Value:
        self._made.append(raw_node(op, list(inputs)))
        return self._made[-1].outputs[0]

    def _choose(self, node: Node, at: int, options: list[_Option], constants_only: bool) -> None:
        old: Any = node._inputs[at]
        for items, op in sorted(options, key=lambda option: self._builder.cost(option.items)):
            if constants_only and not all(item.is_static for item in items):
                return
            try:
                return self._edits.append((node, at, self._builder.tensor(items, old._type.static_shape), op))
            except UnavailableError:
                continue

    def _gain(self) -> int:
        """Nodes that the edits leave unused, less those that they add."""
        added = set(ancestors([new.node for _, _, new, _ in self._edits], lambda value: value._type is None))
        unused = set(self._made) - added
        remaining: dict[Node, int] = {}
        stack = [node._inputs[at].node for node, at, _, _ in self._edits]  # type: ignore[union-attr]
        gain = -len(added.intersection(self._made))
        while stack:
            node = stack.pop()
            if node not in remaining:
                remaining[node] = sum(
                    user._inputs.count(v) for v in node.outputs for user in v._uses if user not in unused
                )
            remaining[node] -= 1
            if not remaining[node] and node._inputs:
                gain += 1
                stack += [value.node for value in node._inputs if value is not None]
        return gain

    def apply_if_smaller(self) -> None:
        scope = self._scope
        if self._edits and (not self._made or self._gain() > 0):
            for node, at, new, op in self._edits:
                old: Any = node._inputs[at]
                infer_ancestors(new.node)
                if node is scope.graph._sink:
                    scope.replace(old, new)
                else:
                    node._op = op
                    node._rewire([*node._inputs[:at], new, *node._inputs[at + 1 :]])
                    discard([old.node])
            scope.changed = True
        discard(self._made)
