"""The edits that passes make.

The caller promises that each edit keeps what the graph computes. So, unlike `Graph.replace`, these are not checked and
cannot be undone, and the types that the model's file declares stay valid. Each edit ends with `primitives.publish`,
which tells inference of the nodes that it has touched.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from opgraph.graph.editing import primitives
from opgraph.graph.editing.mutation import Replacement, has_interface_name, rewire
from opgraph.graph.leaves import Constant
from opgraph.graph.metadata import inherit_metadata
from opgraph.graph.node import Node
from opgraph.graph.op import Op
from opgraph.graph.traversal import ancestors
from opgraph.graph.value import Value, have_clashing_annotations, propagate_annotations

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph

_MAX_INHERITED_SOURCES = 8  # This keeps the sources from growing with each rewrite of a rewrite.


class InheritedSources(NamedTuple):
    """The `Node.source` of a node that a rewrite has made: what the file said about the nodes that it replaces."""

    sources: tuple[object, ...]


def propagate_metadata(olds: Sequence[Node], news: Sequence[Value]) -> None:
    """Give the nodes that a rewrite has built the name, metadata and sources of the nodes that they will replace.

    Args:
        olds: The nodes to be replaced. The first is the one whose outputs `news` replace, and it gives up its name.
        news: The replacement values. The nodes that compute them and are in no graph yet receive the metadata.
    """
    new_roots = [value.node for value in news if value.node._owner is None and value.tensor is None]
    if not new_roots:
        return
    # Nodes without operands, such as constants, get nothing, so the search need not enter them.
    new_nodes = ancestors(new_roots, lambda value: value.node._owner is None and bool(value.node._operands))

    # The name passes on only if the old node will be removed, since two nodes must not share it.
    old_root = olds[0]
    feeds_new_nodes = any(
        value is not None and value.node is old_root for node in new_nodes for value in node._operands
    )
    has_other_uses = any(value.is_used for value in old_root.outputs[len(news) :])
    if not feeds_new_nodes and not has_other_uses and not new_roots[0].name:
        new_roots[0].name = old_root.name

    heirs = [node for node in new_nodes if node._operands]
    inherit_metadata(olds, heirs)
    sources_by_id = {}  # Sources need not be hashable.
    for node in olds:
        sources = node.source.sources if isinstance(node.source, InheritedSources) else (node.source,)
        for source in sources:
            if source is not None:
                sources_by_id[id(source)] = source
    if sources_by_id:
        inherited = InheritedSources(tuple(sources_by_id.values())[:_MAX_INHERITED_SOURCES])
        for node in heirs:
            if node.source is None:
                node.source = inherited


def can_merge(old: Value, new: Value) -> bool:
    """Return whether replacing a value by an equal one achieves anything and loses nothing.

    It achieves nothing if both names must stay, as the result would only be an Identity. It loses something if the two
    have contradictory annotations, such as quantization scales.
    """
    if old is new:
        return False
    both_names_stay = old.is_output and has_interface_name(new)
    return not both_names_stay and not have_clashing_annotations(old, new)


def substitute(olds: Sequence[Value], news: Sequence[Value]) -> None:
    """Replace outputs of one node by equal values, and remove the nodes that are no longer needed."""
    replacement = Replacement(olds, news)
    graph = replacement.graph
    replacement.add_nodes(is_final=True)
    # If the types stay the same, a running pass need not have the nodes downstream inferred again yet.
    keeps_types = graph._inference_cache.root().graph._is_being_rewritten
    if keeps_types:
        for old, new in zip(olds, replacement.news):
            if graph._touched and type(new.node._op) is not Constant:
                primitives.publish(graph)  # Inference must know of the new nodes before their types are read.
            old_type, new_type = old.local_type, new.local_type
            if old_type is not new_type and old_type != new_type:
                keeps_types = False
                break
    replacement.redirect_uses()
    replacement.finish(keeps_types)


def merge_constants(graph: Graph, duplicates: Mapping[Value, Value]) -> None:
    """Replace many constants at once, each by an equal constant that comes earlier. None may be a graph output."""
    for old, new in duplicates.items():
        for user, index in list(old._uses):
            user._set_operand(index, new)  # No type changes, so the user is not marked for inference.
        propagate_annotations(old, new)
        primitives.remove_node(graph, old.node)
    if duplicates:
        primitives.publish(graph)


def modify_in_place(node: Node, op: Op, inputs: Sequence[Value | None]) -> None:
    """Give a node an op and inputs that compute the same outputs, and remove the nodes that are no longer needed."""
    old_producers = [value.node for value in node._operands if value is not None]
    rewire(node, op, inputs)
    _remove_and_publish(node.graph, old_producers)


def remove_dead_nodes(graph: Graph) -> bool:
    """Remove the nodes that no output and no side effect needs, and return whether there were any."""
    # Nearly every node's first output is used, and testing that here spares a call for each.
    suspects = [node for node in graph.nodes if not (node.outputs and node.outputs[0]._uses)]
    unused = [node for node in suspects if not primitives.is_needed(node)]
    _remove_and_publish(graph, unused)
    return bool(unused)


def _remove_and_publish(graph: Graph, nodes: Iterable[Node]) -> None:
    """Remove those of the nodes that are not needed, and whatever only they used, as a complete edit."""
    primitives.remove_unused(graph, nodes)
    if graph._touched:
        primitives.publish(graph)


def remove_dead_captures(subgraph: Graph) -> bool:
    """Stop a subgraph from capturing outer values that it does not use, and return whether there were any."""
    unused = [placeholder for placeholder in subgraph.placeholders if not placeholder._uses]
    if not unused:
        return False
    captures = zip(subgraph.placeholders, subgraph.captures)
    primitives.set_captures(subgraph, [(placeholder, outer) for placeholder, outer in captures if placeholder._uses])
    for placeholder in unused:
        primitives.remove_node(subgraph, placeholder.node)
    assert subgraph.parent is not None
    primitives.publish(subgraph.parent)
    primitives.publish(subgraph)
    return True
