"""Tells which modules of the original network each node came from.

An importer leaves a record of its own format in `node.source`. It is read by duck typing, since the formats are a
higher layer.
"""

import re
from collections.abc import Sequence

from opgraph.graph import Node
from opgraph.graph.editing.rewriting import InheritedSources
from opgraph.graph.names import name_of

# This matches the names that PyTorch gives to parameters, such as `encoder.layer.0.dense.weight`.
_PARAMETER_NAME = re.compile(r"[\w.]+\.(weight|bias)\w*")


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
