"""Finds the class of a custom op by its ONNX domain, name and version.

Every subclass of `Op` that sets a `domain` is added to `op.CUSTOM_OPS` when it is defined, and the ONNX importer looks
there for the nodes that it reads.
"""

from typing import Generic, TypeVar

_Entry = TypeVar("_Entry")


class Registry(Generic[_Entry]):
    """A table by domain, name and version. As in ONNX, an entry also serves later versions, until there is a newer one.

    Example:
        >>> registry = Registry()
        >>> registry.add("com.example", "Blur", 2, "old")
        >>> registry.add("com.example", "Blur", 5, "new")
        >>> [registry.find("com.example", "Blur", version) for version in (1, 4, 9)]
        [None, 'old', 'new']
    """

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], dict[int, _Entry]] = {}

    def add(self, domain: str, name: str, version: int, entry: _Entry) -> None:
        """Add an entry, in place of any earlier one for the same version."""
        self._entries.setdefault((domain, name), {})[version] = entry

    def find(self, domain: str, name: str, version: int) -> _Entry | None:
        """Return the newest entry that is not newer than this version of the domain, or None if there is none."""
        by_version = self._entries.get((domain, name), {})
        usable = [since for since in by_version if since <= version]
        return by_version[max(usable)] if usable else None
