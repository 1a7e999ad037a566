"""Edits that may change what a graph computes, and with that what its file declares."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

from opgraph.errors import GraphError, OpgraphError
from opgraph.graph.adoption import counterpart
from opgraph.graph.editing.declarations import redeclare
from opgraph.graph.editing.steps import Replacement, rewire, take_back
from opgraph.graph.inference.engine import EditEffects, Inference
from opgraph.graph.inference.rules import OperandTypes
from opgraph.graph.leaves import Parameter
from opgraph.graph.node import REMOVED, Node, as_value
from opgraph.graph.op import Op
from opgraph.graph.typed_store import TypedStore
from opgraph.graph.value import Successor, Value
from opgraph.types import ValueType
from opgraph.types.value_types import inner_tensor_type, without_shape, without_sizes


def locate(graph: TypedStore, value: Value) -> Value:
    """What stands for a value in this graph or one of its subgraphs."""
    owner = cast("TypedStore | None", value.node._owner)
    if owner is not None and graph in owner._scopes():
        return value
    for inner in graph.walk():
        if (found := counterpart(inner, value)) is not None:
            return found
    raise GraphError(f"{value.name or str(value.node)!r} is not part of the graph {graph.name!r}")


def replace(graph: TypedStore, old: Value | Node, new: Value | Node) -> None:
    olds = old.outputs if isinstance(old, Node) else (old,)
    news = new.outputs if isinstance(new, Node) else (as_value(new),)
    try:
        olds = tuple(locate(graph, value) for value in olds)
    except GraphError:
        if olds[0].node._order_index == REMOVED:
            return  # an earlier edit has left it without uses
        raise
    if any(value.is_used for value in olds[len(news) :]):
        raise GraphError(f"{old} has {len(olds)} outputs in use, but its replacement has {len(news)}")
    if not olds or not news:
        return
    replacement = Replacement(olds, news)
    inner = cast(TypedStore, replacement.graph)
    revisions = [(each, each._revision) for each in inner._scopes()]
    try:
        effects = _try(inner, replacement)
    except BaseException:
        take_back(inner, replacement.undo)
        for each, revision in revisions:
            each._revision = revision
        raise
    for before, after in zip(replacement.olds, replacement.news):
        if before is not after:
            before._successors += (Successor(after, len(after._successors), inner),)
    replacement.finish()
    _after_edit(inner, effects)


def _try(graph: TypedStore, replacement: Replacement) -> EditEffects:
    """Make all of a replacement that can be taken back. An error if a node that was sound is no longer."""
    result = graph._result(even_if_faulty=True)
    replacement.add()
    graph._publish()
    if result is not None and result._is_stale:  # it captures more now
        result = graph._result(even_if_faulty=True)
    pairs = zip(replacement.olds, replacement.news)
    if result is None or all([_is_same_type(result, old, new) for old, new in pairs]):  # noqa: C419 - each may raise
        replacement.redirect()
        return EditEffects()
    with _watching(graph) as effects:
        replacement.redirect()
        graph._publish()
    for fault in effects.broken:
        raise fault.error()
    return effects


def _is_same_type(result: Inference, old: Value, new: Value) -> bool:
    """An error if the new value is at fault. The old one may be, as this edit may be its repair."""
    after = result.type(new), result.result_for(new.node).facts
    try:
        return after == (result.type(old), result.result_for(old.node).facts)
    except OpgraphError:
        return False


@contextlib.contextmanager
def _watching(graph: TypedStore) -> Iterator[EditEffects]:
    """Collects what the edits made inside do to the types downstream."""
    model = graph._root()._model()
    model._update()
    effects = model._session.effects = EditEffects()
    try:
        yield effects
        model._update()
    finally:
        model._session.effects = None


def rebuild(graph: TypedStore, node: Node, op: Op, inputs: Sequence[Value | None]) -> None:
    if not node._order_index and node.outputs and node.outputs[0] in graph.leaves:
        if type(op) is not Parameter or inputs:
            raise GraphError(f"the input {node.outputs[0].name!r} must stay a parameter; use `Graph.replace`")
        return redeclare(graph, {node.outputs[0]: op})
    if not any(each._has_hints for each in graph._scopes()):
        rewire(node, op, inputs)
        return _after_edit(graph, EditEffects())
    effects, done = EditEffects(), False
    try:
        with _watching(graph) as effects:
            rewire(node, op, inputs)
            done = True
    except GraphError:
        if not graph._may_have_cycle:
            raise
        if not done:
            rewire(node, op, inputs)
        for each in graph._root().walk():  # the types cannot be followed through a cycle
            _weaken_hints(each._members)
    return _after_edit(graph, effects)


def _after_edit(graph: TypedStore, effects: EditEffects) -> None:
    for each in graph._scopes():
        each._redeclared = True
        for result in each._results.values():
            result._unshare_symbols()
    # What a file declares of an unknown op's outputs was for its old inputs. Dropping that may change more types.
    while effects.retyped and graph._root()._has_hints:
        retyped = effects.retyped
        with _watching(graph) as effects:
            for node, before in retyped:
                if node._owner is not None:
                    _drop_outdated_hints(node, before)


def _drop_outdated_hints(node: Node, before: OperandTypes) -> None:
    try:
        after = [value and value.local_type for value in node._operands]
    except OpgraphError:
        after = []
    if after == before:
        return
    nodes = [node, *(inner for graph in node._op.subgraphs for each in graph.walk() for inner in each._members)]
    if not after:
        _weaken_hints(nodes)
        return
    old, new = ([inner_tensor_type(kind) for kind in kinds if kind is not None] for kinds in (before, after))
    same_dtypes = [kind.dtype for kind in old] == [kind.dtype for kind in new]
    _weaken_hints(nodes, same_dtypes, [kind.shape.rank for kind in old] == [kind.shape.rank for kind in new])


def _weaken_hints(nodes: Iterable[Node], keep_dtype: bool = True, keep_rank: bool = True) -> None:
    for value in (value for node in list(nodes) if node._op.reads_hints for value in node.outputs):
        if value._hint is not None:
            weaker: ValueType | None = None
            if keep_dtype:
                weaker = without_sizes(value._hint) if keep_rank else without_shape(value._hint)
            if str(weaker) != str(value._hint):
                value.hint = weaker
