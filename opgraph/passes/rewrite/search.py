"""Finds the matches of a pattern in a graph, without rewriting anything."""

from opgraph.dims.facts import NO_FACTS
from opgraph.errors import UsageError
from opgraph.graph import Graph, Node, Value
from opgraph.graph.argument_checks import check_graph
from opgraph.graph.inference.cache import rewriting, working_types
from opgraph.passes.rewrite.patterns import AnyOf, Pattern
from opgraph.passes.rewrite.rules import Match, Patterns, Rule
from opgraph.passes.scope import Scope


def find_matches(graph: Graph, pattern: Patterns | Rule, *more: Pattern | AnyOf) -> list[Match]:
    """Return each place where a pattern matches, and leave the graph as it is.

    A pattern means what it does in a rule. So its result must be used, and its inner nodes must have no users outside
    the match unless they are marked `shared=True`. Matches may overlap. Where a pattern fits one result in several
    ways, as around a commutative op, the first way counts.

    Args:
        graph: The graph to search, with all its subgraphs.
        pattern: A `Pattern`, a function that builds the ops to look for, or a `Rule`, whose function is not called.
        *more: Further patterns that must match too. Each shares a name with one before it.

    Returns:
        The matches, in the order of their outermost nodes in `graph.nodes`. Those in subgraphs follow, in the order of
        `graph.walk()`.

    Raises:
        UsageError: If an argument is none of the above.
        OpgraphError: If inference finds an error in the graph.

    Example:
        >>> x = og.parameter("x", "float32", ["N"])
        >>> graph = og.Graph([x], [ops.Relu()(x + 1, name="act")])
        >>> (match,) = og.passes.find_matches(graph, lambda a, b: ops.Relu()(a + b))
        >>> match.node, match["a"], match["b"].constant
        (<Node Relu 'act'>, <Value x: float32[N]>, array(1., dtype=float32))
    """
    check_graph(graph, "find_matches(GRAPH, pattern)")
    if isinstance(pattern, Rule) and not more:
        rule = pattern
    else:
        rule = Rule((pattern, *more) if more else pattern, lambda match: None)  # type: ignore[arg-type]
    matches: list[Match] = []
    with rewriting(graph) as is_outermost:  # This makes the pattern see the types that it would see in a rewriter.
        types = graph.infer() if is_outermost else working_types(graph)
        scopes = {graph: Scope(graph, types, graph.target, NO_FACTS)}
        for current in graph.walk():
            scope = scopes[current]
            for node in current.nodes:
                matches += _matches_at(node, rule, scope)
                scopes.update((subgraph, _inner_scope(scope, node, subgraph)) for subgraph in node.subgraphs)
    return matches


def _matches_at(node: Node, rule: Rule, scope: Scope) -> list[Match]:
    """Return the matches that have this node outermost, one for each set of results."""
    if not node.outputs or not rule._can_start_at(type(node.op)) or not rule._roots[0]._may_match(node.outputs[0]):
        return []
    by_results: dict[frozenset[Value], Match] = {}
    for pattern_match, results in rule._matches(node):
        by_results.setdefault(frozenset(results), _FoundMatch(node, pattern_match, scope, results))
    return list(by_results.values())


def _inner_scope(scope: Scope, node: Node, subgraph: Graph) -> Scope:
    """Return the scope of a subgraph. One that has no types, such as a dead branch, knows only the outer facts."""
    types = scope.types.body(node, subgraph) if node.graph is scope.graph else None
    return scope if types is None or types.has_errors() else Scope(subgraph, types, scope.target, scope.facts)


class _FoundMatch(Match):
    """A match that no rewriter is waiting to apply."""

    def replace(self, old: Value, new: Value) -> None:
        raise UsageError("match.replace works only inside a rule; after a search, write graph.replace(old, new)")
