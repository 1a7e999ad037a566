"""A small pattern rewriter."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import attrs

from ..graph import Node, Op, Value, can_merge, discard
from ..ops import Identity
from ._basic import COMMUTATIVE
from ._support import Scope, ScopedPass, tensor_of

_MAX_REWRITES = 16  # of one node in one run; rules that undo each other then show as no fixed point


@attrs.frozen
class Const:
    """Matches a constant, and binds it to a name."""

    name: str


class Pattern:
    """Matches the first output of a node whose op is of a class, and whose first inputs match in turn.

    An input is a `Pattern`, a `Const`, or a name, which matches any value, and the same one wherever it appears.
    `bind` names the matched value. An inner node must have no other user unless it is `shared`.
    Add, Mul, And, Or and Equal match their inputs in either order.
    """

    def __init__(
        self,
        op: type[Op] | tuple[type[Op], ...],
        *inputs: "Pattern | Const | str",
        bind: str = "",
        shared: bool = False,
    ) -> None:
        self._op, self._inputs, self._bind, self._shared = op, inputs, bind, shared

    def _matches(self, value: Value, bound: dict[str, Value]) -> Iterator[dict[str, Value]]:
        node = value.node
        if not isinstance(node._op, self._op) or value.index or node._arity < len(self._inputs):
            return
        if self._bind:
            if bound.get(self._bind, value) is not value:
                return
            bound = {**bound, self._bind: value}
        orders = [node._inputs, node._inputs[::-1]] if type(node._op) in COMMUTATIVE else [node._inputs]
        for inputs in orders:
            found = [bound]
            for wanted, actual in zip(self._inputs, inputs):
                found = [more for partial in found for more in _match(wanted, actual, partial)]
            yield from found


def _match(wanted: Pattern | Const | str, value: Value | None, bound: dict[str, Value]) -> Iterable[dict[str, Value]]:
    if value is None:
        return ()
    if isinstance(wanted, Pattern):
        alone = len(value._uses) == 1 and not any(other._uses for other in value.node.outputs[1:])
        return wanted._matches(value, bound) if wanted._shared or alone else ()
    if isinstance(wanted, Const):
        if tensor_of(value) is None:
            return ()
        wanted = wanted.name
    return [{**bound, wanted: value}] if bound.get(wanted, value) is value else ()


class Match:
    """What a rule is given: `match["x"]` is a bound value, `node` the outermost node, `opset` the model's."""

    def __init__(self, node: Node, bound: dict[str, Value], scope: Scope) -> None:
        self.node, self.opset = node, scope.opset
        self._bound, self._scope = bound, scope

    @property
    def op(self) -> Any:
        """The outermost node's op."""
        return self.node._op

    def __getitem__(self, name: str) -> Value:
        return self._bound[name]


@attrs.frozen
class Rule:
    """A pattern, and a function that returns an equal value to put in its place, or None to leave it."""

    pattern: Pattern
    rewrite: Callable[[Match], Value | None]


def rule(pattern: Pattern) -> Callable[[Callable[[Match], Any]], Rule]:
    """Decorates a function to make a `Rule`."""
    return lambda rewrite: Rule(pattern, rewrite)


class Rewriter(ScopedPass):
    """A pass that tries rules on each node, in subgraphs too. The first rule that returns a value wins."""

    def __init__(self, rules: Iterable[Rule], name: str = "rewrite") -> None:
        self._rules, self._name = list(rules), name
        self._by_class: dict[type, list[Rule]] = defaultdict(list)

    @property
    def name(self) -> str:
        """The name that it was given."""
        return self._name

    def _run(self, scope: Scope) -> None:
        for node in scope.graph.nodes:
            for _ in range(_MAX_REWRITES):
                if node._removed or (new := self._replacement(node, scope)) is None:
                    break
                is_new = not new._uses
                scope.replace(node.outputs[0], new)
                if not is_new:
                    break
                node = new.node

    def _replacement(self, node: Node, scope: Scope) -> Value | None:
        kind = type(node._op)
        if kind not in self._by_class:
            self._by_class[kind] = [each for each in self._rules if issubclass(kind, each.pattern._op)]
        rules = self._by_class[kind]
        if not rules or not node.outputs or not node.outputs[0]._uses or any(v._uses for v in node.outputs[1:]):
            return None
        old = node.outputs[0]
        for each in rules:
            for bound in each.pattern._matches(old, {}):
                new = each.rewrite(Match(node, bound, scope))
                if new is not None and new is not old:
                    if kind is not Identity or can_merge(old, new):
                        return new
                    discard([new.node])
        return None
