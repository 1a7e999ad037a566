"""Tells where a graph and its nodes came from: the file, the program that wrote it, and the modules of the network.

An importer leaves a record of its own format in `graph.source` and `node.source`. The functions here read those records
by duck typing, so that they need not import any format's library.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from opgraph.graph import Graph, Node
from opgraph.graph.editing.rewriting import InheritedSources
from opgraph.graph.names import name_of

# This matches the names that PyTorch gives to parameters, such as `encoder.layer.0.dense.weight`.
_PARAMETER_NAME = re.compile(r"[\w.]+\.(weight|bias)\w*")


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


def module_paths(nodes: Sequence[Node]) -> list[list[str]]:
    """Return for each node the modules of the original network that it lies in, such as `["encoder", "layer", "0"]`.

    Three kinds of evidence are tried in turn: the scopes that the exporter recorded, the nodes' names, and the names of
    their weights. The first that places any node is used for all, and a node that it does not place gets an empty list.
    """
    for find_modules in _modules_from_scope, _modules_from_name, _modules_from_weights:
        paths = [find_modules(node) for node in nodes]
        if any(paths):
            break
    return paths


def _modules_from_scope(node: Node) -> list[str]:
    """Split the dotted scope that the exporter recorded. A node built by a pass has those of the nodes it replaced."""
    sources = node.source.sources if isinstance(node.source, InheritedSources) else [node.source]
    for source in sources:
        if hasattr(source, "scope") and (scope := source.scope()):
            return scope.split(".")
    return []


def _modules_from_name(node: Node) -> list[str]:
    """Split a name such as `/encoder/layer.0/MatMul`, whose last part names the node itself."""
    parts = [part for part in name_of(node).split("/") if part]
    return parts[:-1]


def _modules_from_weights(node: Node) -> list[str]:
    """Split the name of the first constant input that is named like a PyTorch parameter."""
    for value in node.inputs:
        if value is not None and value.tensor is not None and _PARAMETER_NAME.fullmatch(value.name):
            return value.name.split(".")[:-1]
    return []
