"""The nodes that keep a graph from being written."""

from collections.abc import Callable, Sequence

from opgraph.errors import FormatError
from opgraph.graph import Node

_MAX_NAMED = 3  # nodes in one line


class IllegalNodesError(Exception):
    """Each node that no lowering helps, with the objection to it. The format makes the error for the user of it."""

    def __init__(self, blocked: Sequence[tuple[Node, str]]) -> None:
        self._blocked = blocked
        self.nodes = [node for node, _ in blocked]

    def to_format_error(self, title: str, advice: Callable[[list[Node]], str] = lambda _: "") -> FormatError:
        """With a line for each op and reason."""
        groups: dict[tuple[str, str], list[Node]] = {}
        for node, reason in self._blocked:
            groups.setdefault((node.op.name, reason), []).append(node)
        lines = []
        for (_, reason), nodes in groups.items():
            more = f" and {len(nodes) - _MAX_NAMED} more" if len(nodes) > _MAX_NAMED else ""
            lines.append(f"{', '.join(map(str, nodes[:_MAX_NAMED]))}{more}: {reason}{advice(nodes)}")
        error = FormatError(f"{title}: {lines[0]}" if len(lines) == 1 else "\n  ".join([f"{title}:", *lines]))
        error.node = self.nodes[0]
        return error
