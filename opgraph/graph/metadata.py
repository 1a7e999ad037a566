"""The metadata of nodes: a dict that holds only text, and the functions that read and pass it on.

A node has no dict until `Node.metadata` is used. Until then its metadata is whatever its `source` says, so loading a
model decodes none. A format supports this by giving its record of a node a method `metadata`, which returns a dict.
"""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from opgraph.arguments import check_kind
from opgraph.errors import UsageError

if TYPE_CHECKING:
    from opgraph.graph.node import Node

_RIGHT_CALL = 'node.metadata["layer"] = "3"'


class Metadata(dict[str, str]):
    """A dict that refuses any key or value that a model file could not hold."""

    __slots__ = ()

    def __setitem__(self, key: str, value: str) -> None:
        _check_entry(key, value)
        super().__setitem__(key, value)

    def setdefault(self, key: str, default: Any = None, /) -> str:
        """Return the value of a key, after setting it to `default` if it has none."""
        if key not in self:
            self[key] = default
        return self[key]

    def update(self, *others: Any, **named: str) -> None:
        """Set several entries as `dict.update` does, or none if one of them is refused."""
        entries = dict(*others, **named)
        for key, value in entries.items():
            _check_entry(key, value)
        super().update(entries)

    def __ior__(self, other: Any) -> Self:  # type: ignore[override,misc]
        self.update(other)
        return self


def _check_entry(key: str, value: str) -> None:
    check_kind(key, str, "a key of a node's metadata", "text", _RIGHT_CALL)
    check_kind(value, str, f"the metadata {reprlib.repr(key)}", "text", _RIGHT_CALL)
    for text in key, value:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise UsageError(f"metadata is saved as UTF-8, which cannot encode {reprlib.repr(text)}") from None


def checked_metadata(entries: Mapping[str, str]) -> Metadata:
    """Return a copy of the entries that a user assigns to `Node.metadata`, or raise if they are not all text."""
    check_kind(entries, Mapping, "a node's metadata", "a dict of strings", 'node.metadata = {"layer": "3"}')
    metadata = Metadata()
    metadata.update(entries)
    return metadata


def metadata_as_read(node: Node) -> Mapping[str, str]:
    """Return the metadata that the node has in the file that it was read from."""
    read = getattr(node.source, "metadata", None)
    return {} if read is None else read()


def metadata_of(node: Node) -> Mapping[str, str]:
    """Return a node's metadata for reading. Unlike `Node.metadata`, this does not store a dict in the node."""
    return metadata_as_read(node) if node._metadata is None else node._metadata


def has_edited_metadata(node: Node) -> bool:
    """Return whether a node's metadata differs from what its file says, or it has some and comes from no file."""
    return node._metadata is not None and node._metadata != metadata_as_read(node)


def inherit_metadata(olds: Sequence[Node], news: Iterable[Node]) -> None:
    """Give new nodes the entries of the nodes that they replace. A node's own entry wins, and then the first old's."""
    entries: dict[str, str] = {}
    for old in reversed(olds):
        entries.update(metadata_of(old))
    if entries:
        for node in news:
            node._metadata = Metadata({**entries, **metadata_of(node)})
