"""Helpers for names, which generate fresh ones, look objects up by name, and give a node's name as text."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Generic, TypeVar

from opgraph.arguments import wrong_kind_error

if TYPE_CHECKING:
    from opgraph.graph.node import Node

_T = TypeVar("_T")


class Namer:
    """A generator of numbered names, with a separate counter for each stem.

    Args:
        taken: Names to skip.
        preferred: Maps a generated name to the name to return in its place. The numbering stays as it is without this,
            and a generated name that is preferred for another gives way to one that the mapping has freed.
        mark: Text to put before each number, which keeps the names of two generators apart.

    Example:
        >>> namer = Namer(taken=["relu_1"])
        >>> namer.name("relu"), namer.name("relu"), namer.name("add")
        ('relu_0', 'relu_2', 'add_0')
    """

    def __init__(self, taken: Iterable[str] = (), preferred: Mapping[str, str] | None = None, mark: str = "") -> None:
        self._preferred = dict(preferred or {})
        replaced = {new: old for old, new in self._preferred.items()}
        for name in replaced.keys() - self._preferred.keys():
            freed = replaced[name]
            while freed in replaced:
                freed = replaced[freed]
            self._preferred[name] = freed
        self._mark = mark
        self._taken = set(taken)
        self._last_numbers: dict[str, int] = {}

    def name(self, stem: str) -> str:
        """Return the next free name that starts with `stem`."""
        while True:
            number = self._last_numbers.get(stem, -1) + 1
            self._last_numbers[stem] = number
            name = f"{stem}_{self._mark}{number}"
            if name not in self._taken:
                return self._preferred.get(name, name)


class NameTable(Generic[_T]):
    """A multimap from names to objects.

    Objects seldom share a name, so the first of each name is stored directly and only the others need a container.
    """

    def __init__(self) -> None:
        self._first: dict[str, _T] = {}
        self._others: dict[str, dict[_T, None]] = {}

    def add(self, name: str, item: _T) -> None:
        """Register an object under a name, unless the name is empty."""
        if name and self._first.setdefault(name, item) is not item:
            self._others.setdefault(name, {})[item] = None

    def remove(self, name: str, item: _T) -> None:
        """Unregister an object, if it is registered under this name."""
        others = self._others.get(name, {})
        if self._first.get(name) is not item:
            others.pop(item, None)
        elif others:
            self._first[name], _ = others.popitem()
        else:
            del self._first[name]

    def find(self, name: str) -> list[_T]:
        """Return all the objects of this name."""
        if name not in self._first:
            return []
        return [self._first[name], *self._others.get(name, ())]

    def __contains__(self, name: str) -> bool:
        return name in self._first


def name_of(node: "Node") -> str:
    """Return a node's name as text, in order to save or show it.

    `Node.name` is a plain attribute, so that loading pays for no check. It holds whatever was assigned, and bytes if
    the name in an ONNX file is not valid UTF-8.

    Raises:
        ArgumentTypeError: If the name is not text, bytes or None, which stands for no name.
    """
    name: object = node.name
    if isinstance(name, str):
        return name
    if isinstance(name, bytes):
        return name.decode(errors="replace")
    if name is None:
        return ""
    output = next((f" (output {value._name!r})" for value in node.outputs if value._name), "")
    raise wrong_kind_error(name, f"the name of the node {node.op.name}{output}", "text", "node.name = 'conv1'")
