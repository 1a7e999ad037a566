"""The interface between the legalizer and a file format.

A format describes itself as a `ConversionTarget`. It calls a node *legal* if it can write the node as it is, and
otherwise explains why not in an `Illegality`. If the legalizer cannot replace some illegal nodes, it raises an
`IllegalNodesError`, which the format turns into the message that the user sees.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from opgraph.conversion.lowerings.common import Lowering
from opgraph.errors import FormatError
from opgraph.graph import Node
from opgraph.graph.op_table import OpTable
from opgraph.types import ElementType
from opgraph.wording import join_first

_MAX_NODES_PER_LINE = 3


class Illegality(NamedTuple):
    """The reason why a target cannot write a node.

    Attributes:
        reason: The explanation for the user, such as "OpenVINO has no such layer".
        inputs: If element types are the problem, the indices of the inputs that must share one of the `allowed` types.
            The legalizer then also tries casting those inputs.
        allowed: The element types that the target accepts for those inputs.
        is_final: True if no lowering could be trusted, so that the legalizer must not try any.
    """

    reason: str
    inputs: tuple[int, ...] = ()
    allowed: frozenset[ElementType] = frozenset()
    is_final: bool = False


class ConversionTarget(Protocol):
    """A description of what one version of a format can write, such as one ONNX opset."""

    lowerings: OpTable[Lowering]
    """The target's own rewrites of illegal nodes, which are tried before the common ones."""

    def why_illegal(self, node: Node) -> Illegality | None:
        """Return the reason why the node cannot be written as it is, or None if it can."""


class IllegalNodesError(Exception):
    """Raised by the legalizer when some nodes are illegal and no lowering helps.

    The user never sees this error. The format catches it, and may try another target or call `to_format_error`.

    Attributes:
        nodes: The nodes that could not be replaced.
    """

    def __init__(self, reasons: Sequence[tuple[Node, str]]) -> None:
        self._reasons = reasons
        self.nodes = [node for node, _ in reasons]

    def to_format_error(self, title: str, advice: Callable[[list[Node]], str] = lambda _: "") -> FormatError:
        """Return an error for the user, with one line for each combination of op and reason.

        Args:
            title: The start of the message, without a colon.
            advice: A function that is given the nodes of one line, and returns text to append to that line.
        """
        groups: dict[tuple[str, str], list[Node]] = {}
        for node, reason in self._reasons:
            groups.setdefault((node.op.name, reason), []).append(node)
        lines = [f"{_format_nodes(nodes)}: {reason}{advice(nodes)}" for (_, reason), nodes in groups.items()]
        separator = " " if len(lines) == 1 else "\n  "
        error = FormatError(separator.join([f"{title}:", *lines]))
        error.node = self.nodes[0]
        return error


def _format_nodes(nodes: Sequence[Node]) -> str:
    """Return text that names the first few nodes and counts the rest."""
    return join_first([str(node) for node in nodes], _MAX_NODES_PER_LINE)
