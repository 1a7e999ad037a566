"""The `Rewriter`, a pass that applies rules.

One run is one sweep over the graph. At each node the rewriter takes the rules that can start at its op, and calls each
rule's function on each match, until one returns a replacement that passes the checks. The replacement's nodes stay
detached from the graph until then, so a rejected one leaves no trace. If the replacement ends in a new node, the rules
are tried on that node at once. Any other match that an edit uncovers waits for the next run.
"""

import functools
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from opgraph.arguments import check_kind, check_list
from opgraph.errors import RewriteError
from opgraph.graph import Graph, Node, Value
from opgraph.graph.editing.rewriting import can_merge
from opgraph.graph.graph import select_nodes
from opgraph.graph.traversal import detached_nodes
from opgraph.graph.value import as_operand, have_clashing_annotations
from opgraph.ops import Identity
from opgraph.passes.rewrite import checks
from opgraph.passes.rewrite.index import Candidate, PatternIndex
from opgraph.passes.rewrite.patterns import PartialMatch, ValuePattern
from opgraph.passes.rewrite.rules import Match, Replacement, Rule
from opgraph.passes.scope import Scope, ScopedPass
from opgraph.types.shape import UnknownRankError

# One run rewrites one place at most this often, so that it ends even if rules undo each other. It then reports a change
# every time, which is how a caller that repeats the pass can notice such rules.
_MAX_REWRITES_PER_NODE = 16


class _Rewrite(NamedTuple):
    """An edit that has passed the checks.

    Attributes:
        replacements: The new value for each old one. The outermost node's result comes last.
        matched_nodes: The nodes that the new ones stand for, the outermost first.
    """

    replacements: dict[Value, Value]
    matched_nodes: list[Node]


class Rewriter(ScopedPass):
    """A pass that tries rules on each node, in subgraphs too. The first rule that returns a replacement wins.

    Running the pass raises `RewriteError` if a replacement has another element type or shape than what it replaces.

    Args:
        rules: The rules, in the order in which to try them.
        name: The pass's name in reports.
        verify: Also run the old and the new nodes on random data, and raise `RewriteError` if the results differ.

    Example:
        >>> @og.passes.rule(og.passes.Pattern(ops.Abs, og.passes.Pattern(ops.Neg, "x")))
        ... def abs_of_negated(match):
        ...     return ops.Abs()(match["x"])
        >>> x = og.parameter("x", "float32", ["N"])
        >>> graph = og.Graph([x], [ops.Abs()(-x)])
        >>> og.passes.Rewriter([abs_of_negated], verify=True).run(graph)
        True
    """

    def __init__(self, rules: Iterable[Rule], name: str = "rewrite", *, verify: bool = False) -> None:
        call = "Rewriter([my_rule]), where my_rule is a function with the decorator @rule(pattern)"
        self._rules: list[Rule] = check_list(rules, Rule, "rules", "a list of rules", call)
        check_kind(name, str, "name", "a str", "Rewriter([first_rule, second_rule], name='mine')")
        self._name = name
        self._verify = verify
        self._index = self._make_index(tuple(rule._roots[0] for rule in self._rules))
        # Going backward meets the longer match before the one inside it.
        self._goes_backward = any(rule._has_nested_matches() for rule in self._rules)
        # A rule that wraps its match in new nodes would match again for ever. This holds, by the id of each such rule,
        # the nodes that it has wrapped or added, on which it is not tried again.
        self._wrapped_nodes = defaultdict[int, weakref.WeakSet[Node]](weakref.WeakSet)

    @property
    def name(self) -> str:
        """The name that the pass was given."""
        return self._name

    @property
    def rules(self) -> tuple[Rule, ...]:
        """The rules, in the order in which they are tried."""
        return tuple(self._rules)

    def __repr__(self) -> str:
        return f"<Rewriter {self._name}: {', '.join(rule.name for rule in self._rules)}>"

    def _make_index(self, patterns: tuple[ValuePattern, ...]) -> PatternIndex:
        return PatternIndex(patterns)

    def _nodes_to_visit(self, graph: Graph) -> Sequence[Node]:
        return graph.nodes

    def _run(self, scope: Scope) -> None:
        nodes = self._nodes_to_visit(scope.graph)
        for node in reversed(nodes) if self._goes_backward else nodes:
            self._rewrite_repeatedly(node, scope)

    def _rewrite_repeatedly(self, node: Node, scope: Scope) -> None:
        """Rewrite a node, then the new node that takes its place, and so on while some rule applies."""
        for _ in range(_MAX_REWRITES_PER_NODE):
            candidates = self._index.candidates(node) if node.outputs else ()
            rewrite = self._find_rewrite(node, candidates, scope) if candidates else None
            if rewrite is None:
                return
            *_, new_result = rewrite.replacements.values()
            was_in_use = new_result.is_used
            scope.replace_all(rewrite.replacements, rewrite.matched_nodes)
            if was_in_use:  # The replacement is an existing node, which has its own turn in the sweep.
                return
            node = new_result.node

    def _find_rewrite(self, node: Node, candidates: Iterable[Candidate], scope: Scope) -> _Rewrite | None:
        """Return the first acceptable rewrite that has this node outermost, or None."""
        if node.graph is not scope.graph:
            return None
        for position, pattern, is_deep in candidates:
            if is_deep and not pattern._may_match(node.outputs[0]):
                continue
            rule = self._rules[position]
            if self._wrapped_nodes and node in self._wrapped_nodes[id(rule)]:
                continue
            for pattern_match, results in rule._matches(node):
                # A node is disputed if runtimes disagree on its result. No rewrite of it or of a user of it could keep
                # the result for all of them.
                if scope.is_near_a_dispute(node):
                    return None
                match = Match(node, pattern_match, scope, results)
                try:
                    replacements = _pair_with_old_values(match, rule._apply(match))
                    if replacements and self._accepts(rule, replacements, pattern_match, match):
                        return _Rewrite(replacements, [matched.node for matched in pattern_match.nodes])
                except UnknownRankError:  # The rule has asked for dims that are not known, which means no match.
                    continue
                except RewriteError as error:
                    raise node.attach_location(error.add_location(f"the rule {rule.name}")) from None
        return None

    def _accepts(self, rule: Rule, replacements: dict[Value, Value], pattern_match: PartialMatch, match: Match) -> bool:
        """Return whether to make the replacements. Raise `RewriteError` if they show that the rule is wrong."""
        if checks.drops_an_input(replacements, pattern_match, match._exposed_nodes, match.facts):
            return False
        checks.check_types(replacements, match.facts)
        if self._verify:
            checks.verify(replacements, pattern_match, match.facts)
        added = detached_nodes(replacements.values())
        if _wraps_the_match(added, replacements, pattern_match):
            self._wrapped_nodes[id(rule)].update([pattern_match.nodes[0].node, *added])
        return True


_shared_index = functools.lru_cache(16)(PatternIndex)  # Each call of `simplify` makes rewriters for the same rules.


class BuiltinRewriter(Rewriter):
    """The rewriter for the built-in rules. It skips the checks, which the tests apply to those rules instead.

    It leaves alone the *pinned* nodes, where even an equivalent rewrite could make ONNX Runtime refuse the model or
    overwrite shared memory (see `passes.pinning`).

    Args:
        rules: The rules, in the order in which to try them.
        name: The pass's name in reports.
        only_fusing: The rules only fuse nodes, and so may rewrite pinned ones too. A fusion causes neither problem:
            it keeps the inputs that decide a shape, and its result is a new tensor.
    """

    def __init__(self, rules: Iterable[Rule], name: str = "rewrite", *, only_fusing: bool = False) -> None:
        super().__init__(rules, name)
        self._only_fusing = only_fusing

    def _make_index(self, patterns: tuple[ValuePattern, ...]) -> PatternIndex:
        return _shared_index(patterns)

    def _nodes_to_visit(self, graph: Graph) -> Sequence[Node]:
        # A built-in rule never changes the op of a node, so those at which no rule can start are known beforehand.
        return select_nodes(graph, self._index.by_root_class)

    def _accepts(self, rule: Rule, replacements: dict[Value, Value], pattern_match: PartialMatch, match: Match) -> bool:
        pinned = match._scope.pinned
        if self._only_fusing or not pinned:
            return True
        affected = [matched.node for matched in pattern_match.nodes] + [old.node for old in replacements]
        return pinned.isdisjoint(affected)


def _pair_with_old_values(match: Match, returned: Replacement) -> dict[Value, Value]:
    """Pair what a rule returned with the values that it replaces, leaving out the pairs that would change nothing.

    Those from `Match.replace` come first, and the outermost node's result last.
    """
    if returned is None:
        return match._extra_replacements
    old_values = match._results
    new_values = [returned] if type(returned) is Value else _as_new_values(returned, len(old_values))
    replacements = dict(match._extra_replacements)
    for old, new in reversed(list(zip(old_values, new_values))):
        if new is None or new is old or not old.is_used or have_clashing_annotations(old, new):
            continue
        # An Identity that is there to give an output its name would only be put back.
        if old.node.op.is_a(Identity) and not can_merge(old, new):
            continue
        replacements[old] = new
    return replacements


def _as_new_values(returned: Replacement, count: int) -> Sequence[Value | None]:
    """Return what a rule returned as a list. Raise `RewriteError` unless that has at most `count` values or Nones."""
    items: Sequence[object]
    if isinstance(returned, Node):
        items = returned.outputs[:count]
    elif isinstance(returned, list | tuple):
        items = returned
    else:
        items = [returned]
    new_values = [as_operand(item) for item in items]
    if len(new_values) > count or not all(new is None or isinstance(new, Value) for new in new_values):
        expected = "a value" if count == 1 else f"{count} values"
        raise RewriteError(f"it must return {expected} or None, found {returned!r}")
    return new_values


def _wraps_the_match(added: Sequence[Node], old_values: Collection[Value], pattern_match: PartialMatch) -> bool:
    """Return whether the added nodes are put around the match, or around a copy of its only node.

    `Relu(x) -> Cast(Relu(Cast(x)))` is such a rule: its replacement contains a match for it again.
    """
    operands = {value for node in added for value in node.operands}
    if not operands.isdisjoint(old_values):  # The added nodes read the very values that they replace.
        return True
    old_node = pattern_match.nodes[0].node
    non_constants = [node for node in added if node.operands]
    has_grown_from_one_node = len(pattern_match.nodes) == 1 and len(non_constants) >= 2
    if not has_grown_from_one_node or not operands.issuperset(old_node.inputs):
        return False
    return any(node.op == old_node.op and _input_shapes(node) == _input_shapes(old_node) for node in non_constants)


def _input_shapes(node: Node) -> list[object]:
    return [None if value is None else value.tensor_type.known_dims for value in node.inputs]
