"""Helps a transform to tell the caller where to cut a model.

A transform works on a simplified copy. Its advice must use the names in the caller's model, so it takes the nearest
tensors that both have.
"""

import shlex
from collections.abc import Callable, Iterable, Sequence

from opgraph.graph import Graph, Node, Value
from opgraph.types import ElementType, TensorType


class CutPoints:
    """The tensors that the caller's model computes, to be looked up by the values of a copy."""

    def __init__(self, original: Graph) -> None:
        self._tensors = {value.name: value for node in original.nodes for value in node.outputs if node.operands}

    def has(self, value: Value) -> bool:
        """Return whether the caller's model can be cut at a tensor of this value's name."""
        own = self._tensors.get(value.name)
        return own is not None and isinstance(own.local_type, TensorType) and own.dtype is not ElementType.DYNAMIC

    def original_node(self, node: Node) -> Node | None:
        """Return the caller's node that makes one of this node's outputs, if there is any."""
        return next((self._tensors[value.name].node for value in node.outputs if value.name in self._tensors), None)


def nearest_values(
    starts: Iterable[Value | None],
    is_wanted: Callable[[Value], bool],
    step: Callable[[Value], Iterable[Value | None]],
) -> list[Value]:
    """Return the first wanted value on each path that leads from the starts by repeated steps."""
    queue = list(dict.fromkeys(starts))
    seen, found = set(queue), []
    for value in queue:
        if value is not None and is_wanted(value):
            found.append(value)
        elif value is not None:
            further = [other for other in dict.fromkeys(step(value)) if other not in seen]
            seen.update(further)
            queue += further
    return found


def cut_options(starts: Sequence[str], ends: Sequence[str]) -> str:
    """Return the options of `opgraph cut` for the part between these tensors, quoted for a shell."""
    options = [*(f"--from {shlex.quote(name)}" for name in starts), *(f"--to {shlex.quote(name)}" for name in ends)]
    return " ".join(options)
