"""Making names, and finding things by them."""

from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

_T = TypeVar("_T")


class Namer:
    """Makes `stem_0`, `stem_1` and so on, skipping what is taken. `preferred` puts other names in place of some."""

    def __init__(self, taken: Iterable[str] = (), preferred: Mapping[str, str] | None = None, mark: str = "") -> None:
        self._preferred, self._mark = preferred or {}, mark
        self._taken = {*taken, *self._preferred.values()}
        self._counts: dict[str, int] = {}

    def name(self, stem: str) -> str:
        while True:
            number = self._counts[stem] = self._counts.get(stem, -1) + 1
            if (name := f"{stem}_{self._mark}{number}") not in self._taken:
                return self._preferred.get(name, name)


class NameTable(Generic[_T]):
    """Things by name. Several may share one, which is rare."""

    def __init__(self) -> None:
        self._first: dict[str, _T] = {}
        self._others: dict[str, dict[_T, None]] = {}

    def add(self, name: str, thing: _T) -> None:
        if name and self._first.setdefault(name, thing) is not thing:
            self._others.setdefault(name, {})[thing] = None

    def remove(self, name: str, thing: _T) -> None:
        others = self._others.get(name, {})
        if self._first.get(name) is not thing:
            others.pop(thing, None)
        elif others:
            self._first[name] = others.popitem()[0]
        else:
            del self._first[name]

    def find(self, name: str) -> list[_T]:
        return [self._first[name], *self._others.get(name, ())] if name in self._first else []

    def __contains__(self, name: str) -> bool:
        return name in self._first
