"""Finds the few patterns of a list that are worth trying at a node.

Most attempts to match fail at the node's own op class, or at the op classes that produce its inputs. A model has few
combinations of those, so the patterns that pass are worked out once for each combination.
"""

from collections.abc import Sequence
from typing import NamedTuple

from opgraph.graph import Node
from opgraph.graph.op_table import OpClassCache
from opgraph.graph.traversal import op_class_key
from opgraph.passes.rewrite.patterns import Pattern, ValuePattern, subpatterns

_MAX_KEYS = 4096  # An index forgets what it has worked out when it holds this many combinations.


class Candidate(NamedTuple):
    """A pattern that may match at a node.

    Attributes:
        position: Its place in the list of patterns.
        pattern: The pattern itself.
        is_deep: Whether it has several nodes, so that `_may_match` can still rule it out by looking further upstream.
    """

    position: int
    pattern: ValuePattern
    is_deep: bool


class PatternIndex:
    """A list of patterns, indexed by op classes. It holds nothing of any graph.

    Attributes:
        by_root_class: For each op class, the patterns whose outermost node can have such an op.
    """

    def __init__(self, patterns: Sequence[ValuePattern]) -> None:
        candidates = [Candidate(position, pattern, _is_deep(pattern)) for position, pattern in enumerate(patterns)]
        self.by_root_class = OpClassCache(
            lambda op_class: [candidate for candidate in candidates if candidate.pattern._can_start_at(op_class)]
        )
        self._by_key: dict[tuple[object, ...], list[Candidate]] = {}

    def candidates(self, node: Node) -> list[Candidate]:
        """Return, in order, the patterns that the op classes of a node with outputs and of its inputs allow."""
        key = op_class_key(node)
        found = self._by_key.get(key)
        if found is None:
            if len(self._by_key) >= _MAX_KEYS:
                self._by_key.clear()
            # At this depth, `_may_match` looks at nothing but what the key holds.
            found = self._by_key[key] = [
                candidate
                for candidate in self.by_root_class[type(node.op)]
                if candidate.pattern._may_match(node.outputs[0], depth=1)
            ]
        return found


def _is_deep(root: ValuePattern) -> bool:
    return any(isinstance(pattern, Pattern) and pattern is not root for pattern in subpatterns(root))
