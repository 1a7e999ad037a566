"""Edits for passes. Each keeps what the graph computes, so it is not checked, and what a file declares still holds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, cast

from opgraph.graph.editing.steps import Replacement, keeps_its_name, rewire
from opgraph.graph.node import Node, ancestors
from opgraph.graph.op import Op
from opgraph.graph.store import Store, is_needed
from opgraph.graph.typed_store import TypedStore
from opgraph.graph.value import Value, have_clashing_annotations, propagate_annotations

_MAX_SOURCES = 8


class InheritedSources(NamedTuple):
    """The source of a node that a rewrite has made: those of the nodes that it stands for."""

    sources: tuple[object, ...]


def propagate_metadata(olds: Sequence[Node], news: Sequence[Value]) -> None:
    """Give the new nodes behind these values the old nodes' metadata, and the last of them the first one's name."""
    is_new = [value.node for value in news if value.node._owner is None and value.tensor is None]
    if not is_new:
        return
    added = ancestors(is_new, lambda value: value.node._owner is None)
    stays = any(x is not None and x.node is olds[0] for node in added for x in node._operands)
    if not stays and not any(value.is_used for value in olds[0].outputs[len(news) :]):
        is_new[0].name = is_new[0].name or olds[0].name
    groups = (node.source.sources if isinstance(node.source, InheritedSources) else [node.source] for node in olds)
    sources = {id(source): source for group in groups for source in group if source is not None}
    if sources:
        inherited = InheritedSources(tuple(sources.values())[:_MAX_SOURCES])
        for node in added:
            if node.source is None and node._operands:
                node.source = inherited


def can_merge(old: Value, new: Value) -> bool:
    """False where both names must stay, so that the replacement would only be an Identity, or both annotations."""
    return old is not new and not (old.is_output and keeps_its_name(new)) and not have_clashing_annotations(old, new)


def substitute(olds: Sequence[Value], news: Sequence[Value]) -> None:
    """Put equal values in the place of some outputs of one node, and remove what nothing needs any more."""
    replacement = Replacement(olds, news)
    graph = cast(TypedStore, replacement.graph)
    replacement.add()
    keeps_types = False
    if graph._root()._is_being_rewritten:
        if graph._touched:
            graph._publish()
        keeps_types = all(old.local_type == new.local_type for old, new in zip(olds, replacement.news))
    replacement.redirect()
    replacement.finish(keeps_types)


def merge_constants(graph: Store, copies: Mapping[Value, Value]) -> None:
    """Put an earlier, equal constant in the place of each of these, none of which is an output. No type changes."""
    for old, new in copies.items():
        for user, at in list(old._uses):
            user._set_operand(at, new)
        propagate_annotations(old, new)
        graph._remove(old.node)
    if copies:
        graph._publish()


def modify_in_place(node: Node, op: Op, inputs: Sequence[Value | None]) -> None:
    """Give a node an op and inputs that compute the same, and remove what nothing needs any more."""
    before = [value.node for value in node._operands if value is not None]
    rewire(node, op, inputs)
    discard(node.graph, before)


def discard(graph: Store, nodes: Iterable[Node]) -> None:
    """Remove those of the nodes that nothing uses, and then whatever only they used."""
    graph._discard(nodes)
    if graph._touched:
        graph._publish()


def remove_dead_nodes(graph: Store) -> bool:
    """Remove the nodes that no output needs, and say whether there were any."""
    unused = [node for node in graph.nodes if not is_needed(node)]
    discard(graph, unused)
    return bool(unused)


def remove_dead_captures(graph: Store) -> bool:
    """Stop a subgraph from capturing what it does not use, and say whether there was anything."""
    unused = [inner for inner in graph.placeholders if not inner._uses]
    if not unused:
        return False
    graph._recapture((inner, outer) for inner, outer in zip(graph.placeholders, graph.captures) if inner._uses)
    for inner in unused:
        graph._remove(inner.node)
    cast(Store, graph.parent)._publish()
    graph._publish()
    return True
