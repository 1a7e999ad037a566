"""Tells where a graph came from: the file, and the program that wrote it.

An importer leaves a record of its own format in `graph.source`. The functions here read it by duck typing, so that
they need not import any format's library.
"""

from pathlib import Path
from typing import Protocol, runtime_checkable

from opgraph.graph import Graph


@runtime_checkable
class _HasOrigin(Protocol):
    """A graph's source record that can name its format and its producer."""

    def origin(self) -> tuple[str, str]: ...


def format_and_producer(graph: Graph) -> tuple[str, str]:
    """Return the format of the graph's file, and the program that wrote it. Either is empty if it is not known."""
    return graph.source.origin() if isinstance(graph.source, _HasOrigin) else ("", "")


def source_path(graph: Graph) -> Path | None:
    """Return the ONNX file that the graph was loaded from, if any."""
    return getattr(graph.source, "path", None)
