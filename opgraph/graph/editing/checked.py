"""A user's edits to nodes, which may change what a graph computes: `Graph.replace` and the setters of `Node`.

`replace` is a transaction. It makes the edit, lets inference follow it downstream, and rolls it back if a node that
had no error gets one. `rebuild`, which implements the setters, accepts any edit and leaves errors for the next read.

Both must deal with *hints*, the types that a model's file declares. The output types of an unknown op come from its
hints, which were written for its old inputs. So when an edit changes the types of those inputs, the hints are
weakened: they lose their sizes, and if need be their rank and element type.

An `Inference` holds the types of one graph or subgraph, and a `ModelInference` is that of the outermost graph.
Both update themselves once `primitives.publish` has reported an edit to them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from opgraph.arguments import check_kind, wrong_kind_error
from opgraph.errors import GraphError, OpgraphError
from opgraph.graph.adoption import locate
from opgraph.graph.editing import primitives
from opgraph.graph.editing.interface import redeclare
from opgraph.graph.editing.mutation import Replacement, rewire, roll_back
from opgraph.graph.inference.elements import OperandTypes
from opgraph.graph.inference.engine import EditEffects, Inference
from opgraph.graph.leaves import Parameter
from opgraph.graph.node import Node, Operand, as_value
from opgraph.graph.op import Op
from opgraph.graph.traversal import LEAF_INDEX, REMOVED_INDEX
from opgraph.graph.value import ReplacementRecord, Value
from opgraph.types import ValueType
from opgraph.types.value_types import inner_tensor_type, without_shape, without_sizes

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph


def replace(graph: Graph, old: Value | Node, new: Operand) -> None:
    """Implement `Graph.replace`: move the users of `old` to `new`, or raise and leave the graph as it was."""
    call = "graph.replace(graph.value(name), ops.Relu()(x))"
    check_kind(old, Value | Node, "old", "a Value or a Node", call)
    if isinstance(new, str | Op):  # Text would become a constant, though it is far more likely to be a name.
        raise wrong_kind_error(new, "new", "a Value or a Node", call)
    olds = old.outputs if isinstance(old, Node) else (old,)
    news = new.outputs if isinstance(new, Node) else (as_value(new),)
    try:
        olds = tuple(locate(graph, value) for value in olds)  # The graph may hold copies of the caller's values.
    except GraphError:
        if olds[0].node._order_index == REMOVED_INDEX:
            return  # An earlier edit has removed the node, so it has no users to move.
        raise
    if any(value.is_used for value in olds[len(news) :]):
        raise GraphError(f"{old} has {len(olds)} outputs, but its replacement has {len(news)}, and another is in use")
    if not olds or not news:
        return

    replacement = Replacement(olds, news)
    owner = replacement.graph  # This is `graph` or one of its subgraphs.
    revisions = [(enclosing, enclosing._revision) for enclosing in owner._self_and_enclosing()]
    try:
        effects = _apply_and_check(owner, replacement)
    except BaseException:
        roll_back(owner, replacement.undo_log)
        for enclosing, revision in revisions:
            enclosing._revision = revision
        raise
    # Nodes that were built on an old value but are in no graph yet will follow these records when they are adopted.
    for old_value, new_value in zip(replacement.olds, replacement.news):
        if old_value is not new_value:
            record = ReplacementRecord(new_value, earlier_count=len(new_value._replacements), graph=owner)
            old_value._replacements += (record,)
    replacement.finish()
    _after_edit(owner, effects)


def _apply_and_check(graph: Graph, replacement: Replacement) -> EditEffects:
    """Make the reversible steps of a replacement, and raise if inference now fails at a node where it did not."""
    inference = graph._inference_cache.current(even_if_failed=True)
    replacement.add_nodes()
    primitives.publish(graph)
    if inference is not None and inference._is_stale:  # The subgraph has gained captures, and so is inferred anew.
        inference = graph._inference_cache.current(even_if_failed=True)

    types_change = False
    if inference is not None:
        for old, new in zip(replacement.olds, replacement.news):
            # Every pair is compared, since the comparison also raises for an error in the new value.
            if not _infers_the_same(inference, old, new):
                types_change = True
    if not types_change:
        replacement.redirect_uses()
        return EditEffects()

    with _collect_effects(graph) as effects:
        replacement.redirect_uses()
        primitives.publish(graph)
    if effects.broken:
        raise effects.broken[0].error()
    return effects


def _infers_the_same(inference: Inference, old: Value, new: Value) -> bool:
    """Return whether two values have the same type and the same known facts about sizes.

    An error in the new value is raised. One in the old value is not, as this edit may be its repair.
    """
    new_type_and_facts = inference.type(new), inference.result_for(new.node).facts
    try:
        return new_type_and_facts == (inference.type(old), inference.result_for(old.node).facts)
    except OpgraphError:
        return False


@contextlib.contextmanager
def _collect_effects(graph: Graph) -> Iterator[EditEffects]:
    """Record what the edits within the block do to the types downstream. The record is complete after the block."""
    model_inference = graph._inference_cache.root().model()
    model_inference._update()  # The effects of earlier edits must not be counted.
    effects = model_inference._session.effects = EditEffects()
    try:
        yield effects
        model_inference._update()
    finally:
        model_inference._session.effects = None


def rebuild(graph: Graph, node: Node, op: Op, inputs: Sequence[Value | None]) -> None:
    """Implement `Node.rebuild` for a node of a graph: give it another op and other inputs."""
    is_input = node._order_index == LEAF_INDEX and node.outputs and node.outputs[0] in graph.leaves
    if is_input:
        if type(op) is not Parameter or inputs:
            raise GraphError(f"the input {node.outputs[0].name!r} must stay a parameter; use `Graph.replace`")
        redeclare(graph, {node.outputs[0]: op})
        return

    effects = EditEffects()
    has_hints = any(enclosing._has_hints for enclosing in graph._self_and_enclosing())
    if not has_hints:  # No hint can go out of date, so nothing is inferred.
        rewire(node, op, inputs)
        _after_edit(graph, effects)
        return

    is_rewired = False
    try:
        with _collect_effects(graph) as effects:
            rewire(node, op, inputs)
            is_rewired = True
    except GraphError:
        if not graph._may_have_cycle:
            raise
        # The graph had a cycle before the edit, or has one after it. Types cannot be followed through a cycle, so
        # every hint may be out of date.
        if not is_rewired:
            rewire(node, op, inputs)
        for nested in graph._inference_cache.root().graph.walk():
            _weaken_hints(nested._members)
    _after_edit(graph, effects)


def _after_edit(graph: Graph, effects: EditEffects) -> None:
    """Drop what an edit may have made untrue: the file's declared types, and equalities between data-dependent sizes.

    `effects.retyped` has the nodes that may rely on hints and were inferred again, each with its old operand types.
    """
    for enclosing in graph._self_and_enclosing():
        enclosing._redeclared = True  # The exporter then stops trusting the file's types.
        # Equal nodes share the symbol for a data-dependent size, but after the edit they may not be equal.
        for model_inference in enclosing._inference_cache.models.values():
            model_inference._unshare_symbols()
    # Weakening a hint may change the inputs of further nodes that have hints, so this repeats until nothing changes.
    while effects.retyped and graph._inference_cache.root().graph._has_hints:
        retyped = effects.retyped
        with _collect_effects(graph) as effects:
            for node, old_types in retyped:
                if node._owner is not None:
                    _weaken_outdated_hints(node, old_types)


def _weaken_outdated_hints(node: Node, old_types: OperandTypes) -> None:
    """Weaken the hints of a node, and of those in its subgraphs, as far as the types of its operands have changed."""
    try:
        new_types = [None if value is None else value.local_type for value in node._operands]
    except OpgraphError:
        new_types = []  # Inference fails upstream, so the change is not known, and only the sizes are dropped.
    if new_types == old_types:
        return
    nodes = primitives.with_nested_nodes(node)
    if not new_types:
        _weaken_hints(nodes)
        return
    old_tensors = [inner_tensor_type(value_type) for value_type in old_types if value_type is not None]
    new_tensors = [inner_tensor_type(value_type) for value_type in new_types if value_type is not None]
    same_dtypes = [tensor.dtype for tensor in old_tensors] == [tensor.dtype for tensor in new_tensors]
    same_ranks = [tensor.shape.rank for tensor in old_tensors] == [tensor.shape.rank for tensor in new_tensors]
    _weaken_hints(nodes, keep_dtype=same_dtypes, keep_rank=same_ranks)


def _weaken_hints(nodes: Iterable[Node], keep_dtype: bool = True, keep_rank: bool = True) -> None:
    """Remove the sizes from the hints that these nodes' ops read.

    Without `keep_rank` the whole shape goes, and without `keep_dtype` the whole hint.
    """
    for node in list(nodes):
        if not node._op.reads_hints:
            continue
        for value in node.outputs:
            if value._hint is None:
                continue
            weaker: ValueType | None = None
            if keep_dtype:
                weaker = without_sizes(value._hint) if keep_rank else without_shape(value._hint)
            if str(weaker) != str(value._hint):  # The text is compared because no two unknown dims are equal.
                value.hint = weaker
