"""What a file says of where it, and each of its nodes, came from."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from opgraph.graph import Graph, Node
from opgraph.graph.editing.rewriting import InheritedSources


@runtime_checkable
class _Described(Protocol):
    def origin(self) -> tuple[str, str]: ...


def format_and_producer(graph: Graph) -> tuple[str, str]:
    """The format, and the program that wrote the file. Either may be empty."""
    return graph.source.origin() if isinstance(graph.source, _Described) else ("", "")


def source_path(graph: Graph) -> Path | None:
    """The ONNX file that the graph was loaded from, if any."""
    return getattr(graph.source, "path", None)


def module_paths(nodes: Sequence[Node]) -> list[list[str]]:
    """The modules that each node lies in, outermost first: by the exporter's scopes, or its own or weights' names."""
    for modules_of in _by_scope, _by_name, _by_weights:
        paths = list(map(modules_of, nodes))
        if any(paths):
            break
    return paths


def _by_scope(node: Node) -> list[str]:
    sources = node.source.sources if isinstance(node.source, InheritedSources) else [node.source]
    for source in sources:
        if hasattr(source, "scope") and (scope := source.scope()):
            return scope.split(".")
    return []


def _by_name(node: Node) -> list[str]:
    return list(filter(None, node.name.split("/")))[:-1]


def _by_weights(node: Node) -> list[str]:
    names = (value.name for value in node.inputs if value is not None and value.tensor is not None)
    return next((name.split(".")[:-1] for name in names if re.fullmatch(r"[\w.]+\.(weight|bias)\w*", name)), [])
