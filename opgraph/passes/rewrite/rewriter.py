"""The pass that applies rules."""

import weakref
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from opgraph.errors import RewriteError, UsageError
from opgraph.graph import Node, Op, Value
from opgraph.graph.editing.rewriting import can_merge
from opgraph.graph.traversal import detached_nodes
from opgraph.graph.value import as_operand, have_clashing_annotations
from opgraph.ops import Identity
from opgraph.passes.rewrite import checks
from opgraph.passes.rewrite.patterns import PartialMatch
from opgraph.passes.rewrite.rules import Match, Replacement, Rule
from opgraph.passes.scope import OpClassCache, Scope, ScopedPass
from opgraph.types.shape import UnknownRankError

_MAX_REWRITES = 16  # of one node in one run; rules that undo each other then show as no fixed point


class _Rewrite(NamedTuple):
    pairs: dict[Value, Value]  # the new value for each old one; the outermost is last
    matched: list[Node]


class Rewriter(ScopedPass):
    """A pass that tries rules on each node, in subgraphs too. The first rule that returns a value wins.

    A replacement of another type is an error. With `verify`, so is one that gives other numbers on the evaluator.
    """

    def __init__(self, rules: Iterable[Rule], name: str = "rewrite", *, verify: bool = False) -> None:
        self._rules, self._name, self._verify = list(rules), name, verify
        for each in self._rules:
            if not isinstance(each, Rule):
                raise UsageError(f"expected a rule, found {each!r}; decorate a function with `rule(pattern)`")
        self._rules_for = OpClassCache(self._admitting)
        self._wrapped = defaultdict[int, weakref.WeakSet[Node]](weakref.WeakSet)  # by the id of the rule

    @property
    def name(self) -> str:
        """The name that it was given."""
        return self._name

    @property
    def rules(self) -> tuple[Rule, ...]:
        """The rules, in the order in which they are tried."""
        return tuple(self._rules)

    def __repr__(self) -> str:
        return f"<Rewriter {self._name}: {', '.join(each.name for each in self._rules)}>"

    def _run(self, scope: Scope) -> None:
        longest_first = any(each._may_stop_short() for each in self._rules)
        for node in scope.graph.nodes[::-1] if longest_first else scope.graph.nodes:
            if self._rules_for[type(node.op)]:
                self._rewrite_again_and_again(node, scope)

    def _admitting(self, kind: type[Op]) -> list[Rule]:
        return [each for each in self._rules if each._admits(kind)]

    def _rewrite_again_and_again(self, node: Node, scope: Scope) -> None:
        for _ in range(_MAX_REWRITES):
            if (rewrite := self._rewrite_of(node, scope)) is None:
                return
            *_, last = rewrite.pairs.values()
            is_new = not last.is_used
            scope.replace_all(rewrite.pairs, rewrite.matched)
            if not is_new:
                return
            node = last.node

    def _rewrite_of(self, node: Node, scope: Scope) -> _Rewrite | None:
        if node.graph is not scope.graph or not node.outputs:
            return None
        for each in self._rules_for[type(node.op)]:
            if not each._roots[0]._may_match(node.outputs[0]):
                continue
            if self._wrapped and node in self._wrapped[id(each)]:
                continue
            for found, results in each._matches(node):
                if scope.is_near_a_dispute(node):
                    return None
                match = Match(node, found.bound, scope)
                match._results = results
                try:
                    pairs = _paired(match, each._apply(match))
                    if pairs and self._allows(each, pairs, found, match):
                        return _Rewrite(pairs, [hit.node for hit in found.hits])
                except UnknownRankError:
                    continue
                except RewriteError as error:
                    raise node.attach_location(error.add_location(f"the rule {each.name}")) from None
        return None

    def _allows(self, rule: Rule, pairs: dict[Value, Value], found: PartialMatch, match: Match) -> bool:
        if checks.drops_an_input(pairs, found, match._seen, match.facts):
            return False
        checks.check_types(pairs, match.facts)
        if self._verify:
            checks.verify(pairs, found, match.facts)
        added = detached_nodes(pairs.values())
        if _wraps(added, pairs, found):  # which would match for ever
            self._wrapped[id(rule)].update([found.hits[0].node, *added])
        return True


class BuiltinRewriter(Rewriter):
    """For our own rules, which prove what they need, and are tested with all the checks on.

    They leave pinned nodes alone, unless they are said to be `only_fusing`: a fusion keeps the inputs that decide a
    shape, and its result has memory of its own.
    """

    def __init__(self, rules: Iterable[Rule], name: str = "rewrite", *, only_fusing: bool = False) -> None:
        super().__init__(rules, name)
        self._only_fusing = only_fusing

    def _allows(self, rule: Rule, pairs: dict[Value, Value], found: PartialMatch, match: Match) -> bool:
        pinned = set() if self._only_fusing else match._scope.pinned
        return not pinned or pinned.isdisjoint([*(hit.node for hit in found.hits), *(old.node for old in pairs)])


def _wraps(added: Sequence[Node], olds: Collection[Value], found: PartialMatch) -> bool:
    """Whether the new nodes are put around the match, or around a copy of its only node."""
    used = {x for node in added for x in node.operands}
    if not used.isdisjoint(olds):
        return True
    old, computing = found.hits[0].node, [node for node in added if node.operands]
    if len(found.hits) > 1 or len(computing) < 2 or not used.issuperset(old.inputs):
        return False
    return any(node.op == old.op and _shapes(node) == _shapes(old) for node in computing)


def _shapes(node: Node) -> list[object]:
    return [x and x.tensor_type.known_dims for x in node.inputs]


def _paired(match: Match, made: Replacement) -> dict[Value, Value]:
    """The values that change."""
    if made is None:
        return match._also
    olds = match._results
    news: Sequence[object] = made.outputs[: len(olds)] if isinstance(made, Node) else [made]
    if isinstance(made, list | tuple):
        news = made
    news = [as_operand(new) for new in news]
    if len(news) > len(olds) or not all(new is None or isinstance(new, Value) for new in news):
        expected = "a value" if len(olds) == 1 else f"{len(olds)} values"
        raise RewriteError(f"it must return {expected} or None, found {made!r}")
    pairs = dict(match._also)
    for old, new in reversed(list(zip(olds, news))):
        if not isinstance(new, Value) or new is old or not old.is_used or have_clashing_annotations(old, new):
            continue
        if not old.node.op.is_a(Identity) or can_merge(old, new):  # one that names an output would only come back
            pairs[old] = new
    return pairs
