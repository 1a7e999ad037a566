"""The smallest steps of which every edit to a graph is made.

Each step keeps some of the graph's tables consistent and checks nothing. Steps that can affect types append to
`graph._touched`, and an edit ends with `publish`, which reports those nodes to the graph's *watchers*: the `Inference`
objects that hold types for it, and will infer those nodes again.

A node is *detached* while it belongs to no graph. Within a graph, its *order index* is a number that is greater than
that of every node upstream; `opgraph.graph.traversal` explains how those are chosen. The inputs have the
lowest index, `LEAF_INDEX`. The *sink* is a hidden last node whose operands are the graph's outputs.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from opgraph.graph.inheritance import ADOPTED, settle_copies
from opgraph.graph.node import Node
from opgraph.graph.traversal import INDEX_GAP, LEAF_INDEX, REMOVED_INDEX, make_room
from opgraph.graph.value import Value

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph


# Adding and removing nodes.


def adopt_nodes(graph: Graph, nodes: Sequence[Node]) -> None:
    """Make a graph the owner of detached nodes, whose operands are among them or in the graph already.

    The caller must then give the nodes order indices and names.
    """
    register_nodes(graph, nodes)
    for node in nodes:
        node._link()
        for value in node.outputs:
            if graph._values_by_name is not None:
                graph._values_by_name.add(value._name, value)
            if value._clone_origin is not None:  # A value and its copies in other graphs share this token.
                graph._by_clone_origin.setdefault(value._clone_origin, value)
            # Nodes that stay detached stop counting as users, and must get their types from the graph.
            for user, index in tuple(value._uses):
                if user._owner is not graph:
                    value._drop_use((user, index))
                    user._link_detached_capture(index)
                    user._invalidate_types()
    graph._touched += nodes


def register_nodes(graph: Graph, nodes: Sequence[Node]) -> None:
    """Record nodes as members of a graph.

    This part of `adopt_nodes` suffices for a new graph whose nodes are also new and linked only to each other.
    """
    for node in nodes:
        node._owner, node._detached_types = graph, None
        graph._members[node] = None
        if node._op.subgraphs or node._op.reads_hints:
            register_op(graph, node)


def register_op(graph: Graph, node: Node) -> None:
    """Record whether a member's op has subgraphs, and whether it reads the types that a file declares (hints)."""
    graph._nodes_with_subgraphs.pop(node, None)
    for subgraph in node._op.subgraphs:
        graph._nodes_with_subgraphs[node] = None
        # The subgraph gets its types from this graph, so what it inferred while it stood alone does not apply.
        subgraph._inference_cache.models.clear()
        subgraph._inference_cache.invalidate_detached_users()
    if node._op.reads_hints or any(subgraph._has_hints for subgraph in node._op.subgraphs):
        for enclosing in graph._self_and_enclosing():
            enclosing._has_hints = True


def remove_node(graph: Graph, node: Node) -> None:
    """Remove a node that nothing uses. It keeps its operands, and can be adopted again."""
    if node._operands:
        node._unlink()
    node._owner, node._order_index = None, REMOVED_INDEX
    node._replacement_counts = None  # If it is adopted again, its operands do not follow any `Graph.replace`.
    del graph._members[node]
    graph._nodes_with_subgraphs.pop(node, None)
    for value in node.outputs:
        if graph._values_by_name is not None:
            graph._values_by_name.remove(value._name, value)
        if value._clone_origin is not None and graph._by_clone_origin.get(value._clone_origin) is value:
            del graph._by_clone_origin[value._clone_origin]
    graph._touched.append(node)


def remove_unused(graph: Graph, nodes: Iterable[Node]) -> None:
    """Remove those of the nodes that are not needed, and then whatever only they used. Inputs and placeholders stay."""
    stack = list(nodes)
    while stack:
        node = stack.pop()
        if node._owner is graph and node._order_index != LEAF_INDEX and not is_needed(node):
            remove_node(graph, node)
            for value in node._operands:
                if value is not None and not value._uses:
                    stack.append(value.node)


def is_needed(node: Node) -> bool:
    """Return whether a node has a used output or a side effect."""
    for value in node.outputs:
        if value._uses:
            return True
    return node._op.has_effects


def with_nested_nodes(node: Node) -> list[Node]:
    """Return a node, followed by all the nodes in its subgraphs at any depth."""
    nodes = [node]
    for subgraph in node._op.subgraphs:
        for nested in subgraph.walk():
            nodes += nested._members
    return nodes


# Changing operands.


def set_operand(graph: Graph, node: Node, index: int, value: Value) -> None:
    """Replace one operand of a node by a value of the same graph that precedes the node."""
    node._set_operand(index, value)
    graph._touched.append(node)


def set_captures(subgraph: Graph, pairs: Iterable[tuple[Value, Value]]) -> None:
    """Set what a subgraph inside a graph captures, given as pairs of a placeholder and its outer value."""
    parent_node, parent, captures = subgraph._parent_node, subgraph.parent, dict(pairs)
    assert parent_node is not None and parent is not None
    subgraph._placeholders, subgraph._captured = tuple(captures), list(captures.values())
    parent_node._assign(parent_node._op, parent_node.inputs)  # This takes the new captures as operands.
    parent._touched.append(parent_node)
    subgraph._inference_cache.invalidate_all()


# Order indices.


def renumber(graph: Graph, nodes: Iterable[Node]) -> None:
    """Give evenly spaced order indices to all of a graph's nodes, which are passed in topological order."""
    leaf_nodes = {value.node for value in graph.leaves}
    for position, node in enumerate(nodes, 1):
        node._order_index = LEAF_INDEX if node in leaf_nodes else position * INDEX_GAP


def insert_in_order(graph: Graph, new_nodes: Sequence[Node], after: int, users: Iterable[Node]) -> dict[Node, int]:
    """Give new nodes order indices above `after` and below those of their future users, moving users if necessary.

    Returns:
        The previous index of each existing node that had to move, with which `set_order_indices` can undo the move.
    """
    indices = make_room(new_nodes, after, users)
    indices.pop(graph._sink, None)  # The sink always keeps its index.
    previous = {node: node._order_index for node in indices}
    set_order_indices(graph, indices)
    for node in new_nodes:
        del previous[node]
    return previous


def set_order_indices(graph: Graph, indices: Mapping[Node, int]) -> None:
    """Move nodes in the order. They count as touched, because inference queues its pending nodes by index."""
    for node, index in indices.items():
        node._order_index = index
    graph._touched += indices


# Names.


def set_name(graph: Graph, value: Value, name: str) -> None:
    """Set a value's name, and update the graph's index of names."""
    if graph._values_by_name is not None:
        graph._values_by_name.remove(value._name, value)
        graph._values_by_name.add(name, value)
    value._name = name


def generate_names(graph: Graph, nodes: Iterable[Node]) -> None:
    """Name each unnamed output of those of the nodes that are in the graph.

    A copy that was made by calling a graph gets its old name, if that is free. Any other gets one such as `relu_0`.
    """
    unnamed, copies = [], []
    for node in nodes:
        if node._owner is graph:
            if node._call is not None and node._call is not ADOPTED:
                copies.append(node)
            for value in node.outputs:
                if not value._name:
                    unnamed.append(value)
    if copies:
        for value, name in settle_copies(graph, copies).items():
            set_name(graph, value, name)
    for value in unnamed:
        if not value._name:
            stem = value.node._op.name.lower()
            name = graph._namer.name(stem)
            while name in graph._name_table():
                name = graph._namer.name(stem)
            set_name(graph, value, name)


# Ending an edit.


def publish(graph: Graph, can_wait: Sequence[Node] = ()) -> None:
    """End an edit by reporting the touched nodes to the watchers of this graph and of those around it.

    Args:
        graph: The edited graph.
        can_wait: Touched nodes that need not be inferred again yet, because their operands have kept their types.
    """
    touched = dict.fromkeys(graph._touched)
    graph._touched = []
    outputs_changed = graph._sink in touched
    touched.pop(graph._sink, None)
    for node in can_wait:
        touched.pop(node, None)
    for inference in graph._inference_cache.watchers:
        if can_wait:
            inference._postpone(can_wait)
        inference._invalidate(touched)
    if outputs_changed:
        for model_inference in graph._inference_cache.models.values():
            model_inference._invalidate_outputs()
    graph._nodes = None  # This is the cached result of `Graph.nodes`.
    bump_revision(graph)
    if graph._parent_node is None:
        graph._inference_cache.invalidate_detached_users()
    else:
        _publish_outward(graph)


def _publish_outward(graph: Graph) -> None:
    """Report an edit inside a subgraph, which may change the types of its parent node, and so on outward."""
    is_pass_edit = any(enclosing._is_being_rewritten for enclosing in graph._self_and_enclosing())
    for enclosing in graph._self_and_enclosing():
        enclosing._inference_cache.invalidate_detached_users()
        parent_node = enclosing._parent_node
        if parent_node is None:
            continue
        if parent_node._owner is None:
            parent_node._invalidate_types()
        else:
            for inference in parent_node._owner._inference_cache.watchers:
                inference._invalidate_subgraph(parent_node, enclosing, is_pass_edit)


def bump_revision(graph: Graph) -> None:
    """Count an edit in a graph and those around it, and clear what `Graph.cached` holds for them."""
    for enclosing in (graph,) if graph._parent_node is None else graph._self_and_enclosing():
        enclosing._revision += 1
        enclosing._cached.clear()
