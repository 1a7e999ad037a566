"""Rewrite rules, and the `Match` through which a rule's function sees what its pattern has matched.

A `Rule` is a pattern and a function. The pattern's root matches the *outermost* node, whose output is the *result* to
be replaced; the other matched nodes lie upstream of it. A rule may also have several patterns, and so several results.
The underscored members of both classes are hidden from users, and are there for the rewriter.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import attrs

from opgraph.arguments import wrong_kind_error
from opgraph.dims import Condition, Dim
from opgraph.dims.conditions import as_condition
from opgraph.errors import ArgumentTypeError, UsageError, unknown_name_error
from opgraph.graph import Node, Op, Value
from opgraph.passes.manager import takes_one_argument
from opgraph.passes.rewrite.patterns import (
    EMPTY_MATCH,
    AnyOf,
    PartialMatch,
    Pattern,
    ValuePattern,
    names_in,
    subpatterns,
)
from opgraph.passes.rewrite.tracing import GENERATED_NAME_PREFIX, PatternFunction, trace_patterns
from opgraph.passes.scope import Scope

# A rule's function returns a value, a node whose outputs are the values, a value or None for each result, or None.
Replacement: TypeAlias = Value | Node | Sequence[Value | None] | None
Patterns: TypeAlias = Pattern | AnyOf | Sequence[Pattern | AnyOf] | PatternFunction
_MatchAndResults: TypeAlias = tuple[PartialMatch, Sequence[Value]]


class Match:
    """What a rule's function is given, and `find_matches` returns: the matched values, and ways to ask about sizes.

    `match["x"]` is the value that the pattern has bound to "x", and `"x" in match` says whether there is one.

    Attributes:
        target: The ops and opsets that the model may use, as in `match.target.has(ops.Gelu(), dtype)`.
        facts: The conditions on sizes that hold whenever the model runs.
    """

    def __init__(self, node: Node, pattern_match: PartialMatch, scope: Scope, results: Sequence[Value]) -> None:
        self.target = scope.target
        self.facts = scope.facts
        self._node = node
        self._bindings = pattern_match.bindings
        self._matched_nodes = pattern_match.nodes
        self._scope = scope
        self._results = results
        self._extra_replacements: dict[Value, Value] = {}
        # These are the nodes that the rule has been handed, and whose inputs it may therefore have read. If its
        # replacement omits one of those inputs, `checks.drops_an_input` allows that it may have done so on purpose.
        self._exposed_nodes: set[Node] = set()

    @property
    def node(self) -> Node:
        """The outermost node, which the root of the pattern has matched."""
        self._exposed_nodes.add(self._node)
        return self._node

    @property
    def nodes(self) -> tuple[Node, ...]:
        """All the nodes that the pattern's ops have matched, the outermost first."""
        nodes = tuple(dict.fromkeys(matched.node for matched in self._matched_nodes))
        self._exposed_nodes.update(nodes)
        return nodes

    @property
    def bindings(self) -> dict[str, Value]:
        """The value that each of the pattern's names is bound to."""
        return {name: self[name] for name in self._bindings if not name.startswith(GENERATED_NAME_PREFIX)}

    @property
    def op(self) -> Any:
        """The outermost node's op."""
        return self._node.op

    @property
    def output(self) -> Value:
        """The value to be replaced, or the first of them if there are several."""
        return self.outputs[0]

    @property
    def outputs(self) -> tuple[Value, ...]:
        """The values to be replaced: one for each pattern, or all outputs if the pattern's `bind=` is a tuple."""
        self._exposed_nodes.update(value.node for value in self._results)
        return tuple(self._results)

    @property
    def opset(self) -> int:
        """The version of the standard ONNX ops that the model uses."""
        return self.target.opsets.get("", 1)

    def __getitem__(self, name: str) -> Value:
        value = self._bindings[name]
        self._exposed_nodes.add(value.node)
        return value

    def __contains__(self, name: str) -> bool:
        return name in self._bindings

    def get(self, name: str) -> Value | None:
        """Return a bound value, or None if the name is in a part of the pattern that did not take part in the match."""
        return self[name] if name in self._bindings else None

    def proves(self, condition: Condition) -> bool:
        """Return whether the condition provably holds whenever the model runs."""
        return self._scope.proves(as_condition(condition))

    def dims(self, value: Value) -> tuple[Dim, ...]:
        """Return a tensor's dims. If its rank is unknown, the rule ends at this call, and the node stays as it is."""
        return self._scope.dims(value)

    def same_dims(self, a: Sequence[Dim], b: Sequence[Dim]) -> bool:
        """Return whether two shapes are provably equal."""
        return self._scope.same_dims(a, b)

    def keeps_shape(self, value: Value) -> bool:
        """Return whether the value to be replaced provably has the shape of `value`."""
        dims, output_dims = value.tensor_type.known_dims, self._results[0].tensor_type.known_dims
        return dims is not None and output_dims is not None and self.same_dims(dims, output_dims)

    def replace(self, old: Value, new: Value) -> None:
        """Also replace `old`, which is not the matched output, by the equal value `new` when the rule returns."""
        self._extra_replacements[old] = new

    def __repr__(self) -> str:
        shown = [name for name in self._bindings if not name.startswith(GENERATED_NAME_PREFIX)]
        bindings = ", ".join(f"{name}={self._bindings[name].name}" for name in shown)
        return f"<Match {self._node}: {bindings}>"


@attrs.frozen(repr=False)
class Rule:
    """A pattern, and a function that builds an equal value to put in its place. The `rule` decorator makes one.

    Args:
        pattern: A `Pattern`; or several that share a name, and must all match; or a function that builds the ops to
            look for.
        rewrite: The function, which returns a new value for each pattern, or None to leave the graph as it is. It takes
            the `Match`. If the pattern is a function, then those parameters that are named like the pattern's get the
            matched values, and one other parameter may take the `Match`.

    Raises:
        UsageError: If `pattern` is none of these, or several patterns share no name.
    """

    pattern: Patterns
    rewrite: Callable[..., Replacement]
    _roots: Sequence[ValuePattern] = attrs.field(init=False, eq=False)  # These are the patterns, as a list.
    _parameters: Sequence[str] | None = attrs.field(init=False, eq=False)  # None if `rewrite` takes only the match.

    def __attrs_post_init__(self) -> None:
        patterns, parameters = self.pattern, None
        if isinstance(self.rewrite, type | Op) or not callable(self.rewrite):
            call = "Rule(pattern, lambda match: ops.Relu()(match['x']))"
            raise wrong_kind_error(self.rewrite, "rewrite", "a function that builds the replacement", call)
        if inspect.isfunction(patterns) or inspect.ismethod(patterns):
            patterns = trace_patterns(patterns)
            parameters = list(inspect.signature(self.rewrite).parameters)
        candidates = patterns if isinstance(patterns, Sequence) else [patterns]
        roots = [root for root in candidates if isinstance(root, Pattern | AnyOf)]
        if not roots or len(roots) < len(candidates):
            expected = "a Pattern, several, or a function that builds ops"
            raise wrong_kind_error(patterns, "pattern", expected, "Pattern(ops.Relu, 'x') or lambda x: ops.Relu()(x)")
        if parameters is None and not takes_one_argument(self.rewrite):
            raise ArgumentTypeError(
                f"with a Pattern, the function takes only the match; write def {self.name}(match), and match['x'] in it"
            )

        names = names_in(roots[0])
        for root in roots[1:]:
            if names.isdisjoint(names_in(root)):
                raise UsageError(f"{root!r} shares no name with the patterns before it")
            names |= names_in(root)
        unbound = [name for name in parameters or () if name not in names]
        if len(unbound) > 1:  # One parameter may take the match. A second is likely to be a misspelled name.
            choices = (name for name in names if not name.startswith(GENERATED_NAME_PREFIX))
            raise unknown_name_error("input", unbound[-1], choices).add_location(self.name)

        object.__setattr__(self, "_roots", roots)  # The class is frozen.
        object.__setattr__(self, "_parameters", parameters)

    @property
    def name(self) -> str:
        """The name of the rule's function."""
        return getattr(self.rewrite, "__name__", "rule")

    def _can_start_at(self, op_class: type[Op]) -> bool:
        """Return whether the outermost node of a match can have an op of this class."""
        return self._roots[0]._can_start_at(op_class)

    def _has_nested_matches(self) -> bool:
        """Return whether the outermost node of one match may be an inner node of a longer one.

        For example, with an optional Add after a MatMul, the MatMul matches both by itself and within `MatMul + Add`.
        """
        root = self._roots[0]
        return isinstance(root, AnyOf) or (isinstance(root, Pattern) and root._optional)

    def _matches(self, node: Node) -> Iterator[_MatchAndResults]:
        """Yield each match that has this node outermost and is worth replacing, with the values to be replaced."""
        for value in node.outputs:
            for first in self._roots[0]._matches(value, use=None, partial=EMPTY_MATCH):
                if not first.nodes:  # All the optional nodes are missing, so there is nothing to rewrite.
                    continue
                candidates: Iterable[_MatchAndResults]
                if len(self._roots) > 1:
                    candidates = self._match_remaining_roots(first, [value])
                else:
                    pattern = first.nodes[0].pattern
                    replaces_all_outputs = isinstance(pattern._bind, tuple) and pattern._output is None
                    candidates = [(first, node.outputs if replaces_all_outputs else [value])]
                for pattern_match, results in candidates:
                    is_used = value.is_used or any(result.is_used for result in results)
                    if is_used and _is_self_contained(pattern_match, results):
                        yield pattern_match, results

    def _match_remaining_roots(self, partial: PartialMatch, results: list[Value]) -> Iterator[_MatchAndResults]:
        """Extend a match of the first patterns, which have matched `results`, to all the rule's patterns.

        The next pattern shares a name with those before it, so its outermost node lies a short way downstream of a
        value that is bound already. The search starts from the one with the fewest uses.
        """
        if len(results) == len(self._roots):
            yield partial, results
            return
        root = self._roots[len(results)]
        shared = [partial.bindings[name] for name in sorted(names_in(root)) if name in partial.bindings]
        if not shared:
            return
        start = min(shared, key=lambda value: value.use_count)
        max_distance = sum(isinstance(pattern, Pattern) for pattern in subpatterns(root))
        for value in _values_downstream(start, max_distance):
            if value in results:
                continue
            for extended in root._matches(value, use=None, partial=partial):
                yield from self._match_remaining_roots(extended, [*results, value])

    def _apply(self, match: Match) -> Replacement:
        """Call the rule's function on a match."""
        if self._parameters is None:
            return self.rewrite(match)
        # The one parameter whose name the pattern does not bind takes the match.
        values = [match.get(name) for name in self._parameters]
        return self.rewrite(*(match if value is None else value for value in values))

    def __repr__(self) -> str:
        return f"<Rule {self.name}: {', '.join(map(repr, self._roots))}>"


def rule(pattern: Patterns, *more: Pattern | AnyOf) -> Callable[[Callable[..., Replacement]], Rule]:
    """Return a decorator that makes a `Rule` of a function.

    Args:
        pattern: A `Pattern`, or a function that builds the ops to look for.
        *more: Further patterns that must match too. Each shares a name with one before it, and the decorated function
            returns a value for each pattern.

    Example:
        >>> @og.passes.rule(lambda a, b: a + -b)
        ... def add_negated(a, b):
        ...     return a - b
        >>> x = og.parameter("x", "float32", ["N"])
        >>> graph = og.Graph([x], [x + -x])
        >>> og.passes.Rewriter([add_negated]).run(graph)
        True
        >>> [node.op.name for node in graph.nodes]
        ['Sub']
    """
    patterns: Any = (pattern, *more) if more else pattern
    return lambda rewrite: Rule(patterns, rewrite)


def _values_downstream(start: Value, max_distance: int) -> Iterator[Value]:
    """Yield the outputs of the value's own node, and of the nodes up to `max_distance` steps downstream of that."""
    visited = {start.node}
    level = list(start.node.outputs)
    for _ in range(max_distance + 1):
        yield from level
        users = dict.fromkeys(user for value in level for user in value.users if user not in visited)
        visited.update(users)
        level = [value for user in users for value in user.outputs]


def _is_self_contained(pattern_match: PartialMatch, results: Sequence[Value]) -> bool:
    """Return whether replacing the results frees the matched nodes, because nothing outside the match uses them.

    `Pattern(shared=True)` waives this for an inner node. The other outputs of an outermost node may be in use if its
    pattern has `output=`, or a tuple for `bind=`.
    """
    if len(pattern_match.nodes) == 1 and len(pattern_match.nodes[0].node.outputs) == 1:
        return True
    inside = {matched.node for matched in pattern_match.nodes}
    replaced, outermost = set(results), {value.node for value in results}
    for pattern, node, _ in pattern_match.nodes:
        if node in outermost:
            is_waived = len(node.outputs) == 1 or pattern._output is not None or isinstance(pattern._bind, tuple)
        else:
            is_waived = pattern._shared
        if is_waived:
            continue
        for value in node.outputs:
            # If an inner node has a single output with a single use, that is the use through which it was matched.
            if value in replaced or value.use_count <= (1 if len(node.outputs) == 1 else 0):
                continue
            # Comparing the counts first avoids listing the users of a value that has very many.
            max_uses_inside = sum(len(member.operands) for member in inside)
            if value.is_output or value.use_count > max_uses_inside or not inside.issuperset(value.users):
                return False
    return True
