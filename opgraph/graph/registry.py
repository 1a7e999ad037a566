"""Op classes by domain, name and version."""

from typing import Generic, TypeVar

_T = TypeVar("_T")


class Registry(Generic[_T]):
    """As in ONNX, a version of an op holds for each later version of its domain, until there is a newer one."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], dict[int, _T]] = {}

    def add(self, domain: str, name: str, version: int, entry: _T) -> None:
        self._entries.setdefault((domain, name), {})[version] = entry

    def find(self, domain: str, name: str, version: int) -> _T | None:
        entries = self._entries.get((domain, name), {})
        usable = [since for since in entries if since <= version]
        return entries[max(usable)] if usable else None
