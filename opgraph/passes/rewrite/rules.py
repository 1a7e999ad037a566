"""Rules: what they are made of, where they match, and what they are given."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import attrs

from opgraph.dims import Condition, Dim
from opgraph.errors import UsageError, unknown_name_error
from opgraph.graph import Node, Op, Value
from opgraph.passes.rewrite.patterns import (
    EMPTY_MATCH,
    AnyOf,
    PartialMatch,
    Pattern,
    ValuePattern,
    all_parts,
    is_self_contained,
    names_in,
)
from opgraph.passes.rewrite.tracing import PatternFunction, trace_patterns
from opgraph.passes.scope import Scope

Replacement: TypeAlias = Value | Node | Sequence[Value | None] | None
_Patterns: TypeAlias = Pattern | AnyOf | Sequence[Pattern | AnyOf] | PatternFunction


class Match:
    """What a rule is given: `match["x"]` is a bound value, and `node` the outermost node.

    `target` tells which ops the model may have, and `facts` what holds of the sizes whenever it runs.
    """

    def __init__(self, node: Node, bound: dict[str, Value], scope: Scope) -> None:
        self.target, self.facts = scope.target, scope.facts
        self._node, self._bound, self._scope = node, bound, scope
        self._results: Sequence[Value] = node.outputs[:1]
        self._also: dict[Value, Value] = {}
        self._seen: set[Node] = set()  # the nodes whose inputs the rule may have read

    @property
    def node(self) -> Node:
        """The outermost node."""
        self._seen.add(self._node)
        return self._node

    @property
    def op(self) -> Any:
        """The outermost node's op."""
        return self._node.op

    @property
    def output(self) -> Value:
        """The value to be replaced; of several, the first."""
        return self.outputs[0]

    @property
    def outputs(self) -> tuple[Value, ...]:
        """The values to be replaced: one for each of several patterns, or all of a node's that `bind` names."""
        self._seen.update(value.node for value in self._results)
        return tuple(self._results)

    @property
    def opset(self) -> int:
        """The model's version of the standard ops."""
        return self.target.opsets.get("", 1)

    def __getitem__(self, name: str) -> Value:
        self._seen.add(self._bound[name].node)
        return self._bound[name]

    def __contains__(self, name: str) -> bool:
        return name in self._bound

    def get(self, name: str) -> Value | None:
        """A bound value, or None if the part of the pattern that names it is missing."""
        return self[name] if name in self._bound else None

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
        have, want = value.tensor_type.known_dims, self._results[0].tensor_type.known_dims
        return have is not None and want is not None and self.same_dims(have, want)

    def replace(self, old: Value, new: Value) -> None:
        """Put an equal value in the place of another than the output, as soon as the rule returns."""
        self._also[old] = new

    def __repr__(self) -> str:
        names = (f"{name}={value.name}" for name, value in self._bound.items() if not name.startswith("#"))
        return f"<Match {self._node}: {', '.join(names)}>"


@attrs.frozen(repr=False)
class Rule:
    """A pattern, and a function that returns an equal value to put in its place, or None to leave it.

    Several patterns that share a name match together, and the function returns a value for each. A function that
    builds ops is a pattern too. The rule's parameters of the same names then get those values, and any other the match.
    """

    pattern: _Patterns
    rewrite: Callable[..., Replacement]
    _roots: Sequence[ValuePattern] = attrs.field(init=False, eq=False)
    _parameters: Sequence[str] | None = attrs.field(init=False, eq=False)

    def __attrs_post_init__(self) -> None:
        given, parameters = self.pattern, None
        if inspect.isfunction(given) or inspect.ismethod(given):
            given, parameters = trace_patterns(given), list(inspect.signature(self.rewrite).parameters)
        listed = given if isinstance(given, Sequence) else [given]
        roots = [root for root in listed if isinstance(root, Pattern | AnyOf)]
        if not roots or len(roots) < len(listed):
            raise UsageError(f"a rule needs a Pattern, several, or a function that builds ops, found {given!r}")
        names = names_in(roots[0])
        for root in roots[1:]:
            if names.isdisjoint(names_in(root)):
                raise UsageError(f"{root!r} shares no name with the patterns before it")
            names |= names_in(root)
        if len(unknown := [name for name in parameters or () if name not in names]) > 1:
            raise unknown_name_error(
                "input", unknown[-1], (name for name in names if not name.startswith("#"))
            ).add_location(self.name)
        object.__setattr__(self, "_roots", roots)
        object.__setattr__(self, "_parameters", parameters)

    @property
    def name(self) -> str:
        """The function's name."""
        return getattr(self.rewrite, "__name__", "rule")

    def _admits(self, kind: type[Op]) -> bool:
        return self._roots[0]._admits(kind)

    def _may_stop_short(self) -> bool:
        """Whether it has matches that end inside longer ones."""
        first = self._roots[0]
        return isinstance(first, AnyOf) or (isinstance(first, Pattern) and first._optional)

    def _matches(self, node: Node) -> Iterator[tuple[PartialMatch, Sequence[Value]]]:
        """Each way to match with this node outermost, and the values to be replaced."""
        for value in node.outputs:
            for found in self._roots[0]._matches(value, None, EMPTY_MATCH):
                if not found.hits:
                    continue
                ways: Iterable[tuple[PartialMatch, Sequence[Value]]]
                if len(self._roots) > 1:
                    ways = self._with_the_others(found, [value])
                else:
                    pattern = found.hits[0].pattern
                    is_whole = isinstance(pattern._bind, tuple) and pattern._output is None
                    ways = [(found, node.outputs if is_whole else [value])]
                for whole, results in ways:
                    is_used = value.is_used or any(result.is_used for result in results)
                    if is_used and is_self_contained(whole, results):
                        yield whole, results

    def _with_the_others(
        self, found: PartialMatch, results: list[Value]
    ) -> Iterator[tuple[PartialMatch, Sequence[Value]]]:
        if len(results) == len(self._roots):
            yield found, results
            return
        root = self._roots[len(results)]
        shared = [found.bound[name] for name in sorted(names_in(root)) if name in found.bound]
        depth = sum(isinstance(part, Pattern) for part in all_parts(root))
        for value in _downstream(min(shared, key=lambda value: value.use_count), depth) if shared else ():
            for more in root._matches(value, None, found) if value not in results else ():
                yield from self._with_the_others(more, [*results, value])

    def _apply(self, match: Match) -> Replacement:
        if self._parameters is None:
            return self.rewrite(match)
        return self.rewrite(*(match.get(name) or match for name in self._parameters))

    def __repr__(self) -> str:
        return f"<Rule {self.name}: {', '.join(map(repr, self._roots))}>"


def _downstream(start: Value, depth: int) -> Iterator[Value]:
    """The outputs of the value's own node, and of those up to so many steps after it."""
    seen, level = {start.node}, list(start.node.outputs)
    for _ in range(depth + 1):
        yield from level
        nodes = dict.fromkeys(user for value in level for user in value.users if user not in seen)
        seen.update(nodes)
        level = [value for node in nodes for value in node.outputs]


def rule(pattern: _Patterns, *more: Pattern | AnyOf) -> Callable[[Callable[..., Replacement]], Rule]:
    """Decorates a function to make a `Rule`."""
    patterns: Any = (pattern, *more) if more else pattern
    return lambda rewrite: Rule(patterns, rewrite)
