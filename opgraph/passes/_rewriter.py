"""A small pattern rewriter."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import attrs

from ..dims import Condition, Dim
from ..graph import Node, Op, Value, can_merge
from ..ops import Identity
from ..types import UnknownRankError
from ._support import Scope, ScopedPass

_MAX_REWRITES = 16  # of one node in one run; rules that undo each other then show as no fixed point

_Bound = dict[str, Value]


@attrs.frozen
class Const:
    """Matches a constant, and binds it to a name."""

    name: str


class Pattern:
    """Matches the first output of a node whose op `is_a` class, and whose first inputs match in turn.

    An input is a `Pattern`, a `Const`, or a name, which matches any value, and the same one wherever it appears.
    `bind` names the matched value. An inner node must have no other user unless it is `shared`. `only` narrows the
    classes by their traits, as in `lambda op: op.is_view`. A commutative op matches its inputs in either order.
    """

    def __init__(
        self,
        op: type[Op] | tuple[type[Op], ...],
        *inputs: "Pattern | Const | str",
        bind: str = "",
        shared: bool = False,
        only: Callable[[type[Op]], bool] | None = None,
    ) -> None:
        self._op, self._inputs, self._bind, self._shared, self._only = op, inputs, bind, shared, only
        self._admitted: dict[type[Op], bool] = {}

    def _admits(self, kind: type[Op]) -> bool:
        if kind not in self._admitted:
            self._admitted[kind] = kind.is_a(self._op) and (self._only is None or self._only(kind))
        return self._admitted[kind]

    def _matches(self, value: Value, bound: _Bound) -> Iterator[_Bound]:
        """The ways to match a value whose op is admitted."""
        op = value.node.op
        if value.index:
            return
        if self._bind:
            if bound.get(self._bind, value) is not value:
                return
            bound = {**bound, self._bind: value}
        inputs = value.node.inputs
        if len(inputs) < len(self._inputs):
            return
        for order in (inputs, inputs[::-1]) if op.is_commutative else (inputs,):
            found = [bound]
            for wanted, actual in zip(self._inputs, order):
                if not (found := [more for partial in found for more in _match(wanted, actual, partial)]):
                    break
            yield from found


def _match(wanted: Pattern | Const | str, value: Value | None, bound: _Bound) -> Iterable[_Bound]:
    if value is None:
        return ()
    if isinstance(wanted, Pattern):
        if not wanted._admits(type(value.node.op)):
            return ()
        is_free = wanted._shared or (value.has_one_user and not _others_are_used(value.node))
        return wanted._matches(value, bound) if is_free else ()
    if isinstance(wanted, Const):
        if value.tensor is None:
            return ()
        wanted = wanted.name
    return [{**bound, wanted: value}] if bound.get(wanted, value) is value else ()


def _others_are_used(node: Node) -> bool:
    return len(node.outputs) > 1 and any(value.is_used for value in node.outputs[1:])


class Match:
    """What a rule is given: `match["x"]` is a bound value, and `node` the outermost node.

    `target` tells which ops the model may have, and `facts` what holds of the sizes whenever it runs.
    """

    def __init__(self, node: Node, bound: dict[str, Value], scope: Scope) -> None:
        self.node, self.target, self.facts = node, scope.target, scope.facts
        self._bound, self._scope = bound, scope

    @property
    def op(self) -> Any:
        """The outermost node's op."""
        return self.node.op

    @property
    def output(self) -> Value:
        """The value to be replaced."""
        return self.node.outputs[0]

    @property
    def opset(self) -> int:
        """The model's version of the standard ops."""
        return self.target.opsets.get("", 1)

    def __getitem__(self, name: str) -> Value:
        return self._bound[name]

    def __contains__(self, name: str) -> bool:
        return name in self._bound

    def proves(self, condition: Condition) -> bool:
        """Whether the condition provably holds whenever the model runs."""
        return self._scope.proves(condition)

    def dims(self, value: Value) -> tuple[Dim, ...]:
        """A tensor's dims. If its rank is unknown, the rule ends there, and leaves the node as it is."""
        return self._scope.dims(value)

    def same_dims(self, a: Sequence[Dim], b: Sequence[Dim]) -> bool:
        """Whether two shapes are provably equal."""
        return self._scope.same_dims(a, b)

    def keeps_shape(self, value: Value) -> bool:
        """Whether the output provably has this value's shape."""
        have, want = value.tensor_type.known_dims, self.output.tensor_type.known_dims
        return have is not None and want is not None and self.same_dims(have, want)

    def replace(self, old: Value, new: Value) -> None:
        """Put an equal value in the place of another than the output, as the last thing before the rule returns."""
        self._scope.replace(old, new)


@attrs.frozen
class Rule:
    """A pattern, and a function that returns an equal value to put in its place, or None to leave it."""

    pattern: Pattern
    rewrite: Callable[[Match], Value | None]


def rule(pattern: Pattern) -> Callable[[Callable[[Match], Value | None]], Rule]:
    """Decorates a function to make a `Rule`."""
    return lambda rewrite: Rule(pattern, rewrite)


class Rewriter(ScopedPass):
    """A pass that tries rules on each node, in subgraphs too. The first rule that returns a value wins."""

    def __init__(self, rules: Iterable[Rule], name: str = "rewrite") -> None:
        self._rules, self._name = list(rules), name
        self._by_class: dict[type[Op], list[Rule]] = {}

    @property
    def name(self) -> str:
        """The name that it was given."""
        return self._name

    @property
    def rules(self) -> tuple[Rule, ...]:
        """The rules, in the order in which they are tried."""
        return tuple(self._rules)

    def _run(self, scope: Scope) -> None:
        for node in scope.graph.nodes:
            for _ in range(_MAX_REWRITES):
                if (new := self._replacement(node, scope)) is None:
                    break
                is_new = not new.is_used
                scope.replace(node.outputs[0], new)
                if not is_new:
                    break
                node = new.node

    def _replacement(self, node: Node, scope: Scope) -> Value | None:
        kind = type(node.op)
        if kind not in self._by_class:
            self._by_class[kind] = [each for each in self._rules if each.pattern._admits(kind)]
        rules = self._by_class[kind]
        if not rules or node.graph is not scope.graph:
            return None
        if not node.outputs or not node.outputs[0].is_used or _others_are_used(node):
            return None
        old = node.outputs[0]
        for each in rules:
            for bound in each.pattern._matches(old, {}):
                if scope.is_near_a_dispute(node):
                    return None
                try:
                    new = each.rewrite(Match(node, bound, scope))
                except UnknownRankError:
                    continue
                # An Identity that gives an output its name would only come back.
                if new is not None and new is not old and (not kind.is_a(Identity) or can_merge(old, new)):
                    return new
        return None
