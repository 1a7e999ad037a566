"""Two helpers for names: one generates fresh names, and the other looks objects up by name."""

from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

_T = TypeVar("_T")


class Namer:
    """A generator of numbered names, with a separate counter for each stem.

    Args:
        taken: Names to skip.
        preferred: Maps a generated name to the name to return in its place.
        mark: Text to put before each number, which keeps the names of two generators apart.

    Example:
        >>> namer = Namer(taken=["relu_1"])
        >>> namer.name("relu"), namer.name("relu"), namer.name("add")
        ('relu_0', 'relu_2', 'add_0')
    """

    def __init__(self, taken: Iterable[str] = (), preferred: Mapping[str, str] | None = None, mark: str = "") -> None:
        self._preferred = preferred or {}
        self._mark = mark
        self._taken = {*taken, *self._preferred.values()}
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
