"""Shape inference, dead nodes, duplicates, and explicit pads."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..graph import IN_ATTRIBUTE, Constant, Graph, Node, Value, ancestors, can_merge, discard, redirect
from ..ops import Add, And, Convolution, ConvTranspose, Equal, Mul, Or, PadType, Pool, QLinearConv
from ..types import ElementType, Tensor, TensorType
from ._folding import Deferred
from ._manager import Pass
from ._support import Scope, ScopedPass, dims_of

COMMUTATIVE = (Add, Mul, And, Or, Equal)


class InferShapes(Pass):
    """Infers every type, and has them written when the graph is saved. It changes no node."""

    def run(self, graph: Graph) -> bool:
        graph._infer()
        graph._annotated = True
        return False


class RemoveDeadNodes(Pass):
    """Removes the nodes, constants and captures that no output needs."""

    def run(self, graph: Graph) -> bool:
        changed = False
        for inner in reversed(list(graph._walk())):
            for node in inner.nodes:
                if node._op.subgraphs and not hasattr(node._op, "graphs"):
                    changed |= _drop_unused_captures(node)
            live = set(ancestors([inner._sink]))
            if dead := [node for node in inner.nodes if node not in live]:
                inner._nodes = [node for node in inner.nodes if node in live]
                inner._cache.clear()
                discard(dead)
                changed = True
        return changed


def _drop_unused_captures(node: Node) -> bool:
    before = [value.node for value in node._inputs[node._arity :] if value]
    for graph in node.subgraphs:
        used = [(inner, outer) for inner, outer in zip(graph._placeholders, graph._captured) if inner._uses]
        graph._placeholders, graph._captured = [inner for inner, _ in used], [outer for _, outer in used]
    if len(before) == sum(len(graph._captured) for graph in node.subgraphs):
        return False
    node._relink(node._op, node.inputs)
    return True


class MergeDuplicates(ScopedPass):
    """Makes one value of equal constants, of equal nodes on equal inputs, and of equal symbolic contents."""

    def _run(self, scope: Scope) -> None:
        nodes = scope.graph.nodes
        for first, *others in _equal_constants([node for node in nodes if type(node._op) is Constant]):
            for node in others:
                if can_merge(node.outputs[0], first.outputs[0]):
                    before = scope.changed
                    scope.replace(node.outputs[0], first.outputs[0])
                    scope.changed = before or IN_ATTRIBUTE not in (node._source, first._source)  # no file would differ
        seen: dict[Any, Node] = {}
        holders: dict[TensorType, Value] = {}
        for node in nodes:
            op = node._op
            if node._removed or type(op) is Constant or op.subgraphs or not op.deterministic:
                continue
            key = (op, len(node.outputs), frozenset(node._inputs) if type(op) in COMMUTATIVE else tuple(node._inputs))
            twin = seen.setdefault(key, node)
            if twin is not node and not twin._removed and all(map(can_merge, node.outputs, twin.outputs)):
                if all(new._uses or not old._uses for old, new in zip(node.outputs, twin.outputs)):
                    for old, new in zip(node.outputs, twin.outputs):
                        redirect(scope.graph, old, new)
                    discard([node])
                    scope.changed = True
            elif len(node.outputs) == 1 and getattr((value := node.outputs[0])._type, "is_exact", False):
                holder = holders.setdefault(value._type, value)
                if can_merge(value, holder) and not holder.node._removed:
                    scope.replace(value, holder)


def _groups(nodes: Iterable[Node], key: Callable[[Tensor], Any]) -> list[list[Node]]:
    groups = defaultdict(list)
    for node in nodes:
        groups[key(node._op.value)].append(node)  # type: ignore[attr-defined]
    return [group for group in groups.values() if len(group) > 1]


def _digest(tensor: Tensor, limit: int | None = None) -> Any:
    if tensor._array is None and type(tensor.source) is Deferred:
        return id(tensor)  # comparing would mean computing it
    data = tensor.read().reshape(-1)[:limit]
    if tensor.dtype is ElementType.STRING:
        return tuple(data)
    return hashlib.blake2b(np.ascontiguousarray(data).view(np.uint8).data).digest()


def _equal_constants(nodes: list[Node]) -> Iterable[list[Node]]:
    """Reads a large tensor whole only if another has the same shape and beginning."""
    for alike in _groups(nodes, lambda tensor: tensor.type):
        if alike[0].outputs[0]._type.is_constant:
            yield alike
        else:
            for similar in _groups(alike, lambda tensor: _digest(tensor, 64)):
                yield from _groups(similar, _digest)


class MakePadsExplicit(ScopedPass):
    """Replaces auto-pad by numbers wherever they are the same at every input size."""

    def _run(self, scope: Scope) -> None:
        for node in scope.graph.nodes:
            op = node._op
            if (
                not isinstance(op, Pool | Convolution)
                or op.auto_pad is PadType.EXPLICIT
                or isinstance(op, ConvTranspose)
            ):
                continue
            dims = dims_of(node.inputs[0])
            if isinstance(op, Pool):
                window = op.window
            else:
                weights = node.inputs[3 if isinstance(op, QLinearConv) else 1]._type.static_shape
                window = op.window_for(op.kernel or weights[2:]) if op.kernel or weights else None  # type: ignore[assignment]
            if window is None or dims is None or len(dims) != window.rank + 2:
                continue
            begin, end = ([scope.facts.simplify(pad).value for pad in side] for side in window.pads(dims[2:]))
            if None not in (*begin, *end):
                rounding = {"rounding_type": "floor"} if isinstance(op, Pool) and window.is_same else {}
                node._relink(op.evolve(auto_pad="explicit", pads_begin=begin, pads_end=end, **rounding), node.inputs)
                scope.changed = True
