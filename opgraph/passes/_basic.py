"""Shape inference, dead nodes, duplicates, and explicit pads."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from ..graph import (
    IN_ATTRIBUTE,
    Graph,
    Node,
    PadType,
    Value,
    can_merge,
    remove_dead_captures,
    remove_dead_nodes,
    substitute,
)
from ..types import ElementType, Tensor, TensorType
from ._folding import Deferred
from ._manager import Pass
from ._support import Scope, ScopedPass

_Constant = tuple[Value, Tensor]


class InferShapes(Pass):
    """Infers every type, and has them written when the graph is saved. It changes no node."""

    def run(self, graph: Graph) -> bool:
        graph.infer()
        graph.saves_shapes = True
        return False


class RemoveDeadNodes(Pass):
    """Removes the nodes, constants and captures that no output needs."""

    def run(self, graph: Graph) -> bool:
        changed = False
        for inner in reversed(list(graph.walk())):
            for node in inner.nodes:
                for subgraph in node.subgraphs if node.op.is_understood else ():
                    changed |= remove_dead_captures(subgraph)
            changed |= remove_dead_nodes(inner)
        return changed


class MergeDuplicates(ScopedPass):
    """Makes one value of equal constants, of equal nodes on equal inputs, and of equal symbolic contents."""

    def _run(self, scope: Scope) -> None:
        _merge_constants(scope)
        seen: dict[Hashable, Node] = {}
        holders: dict[TensorType, Value] = {}
        for node in scope.graph.nodes:
            op, inputs = node.op, node.inputs
            if node.graph is None or op.subgraphs or not node.outputs or node.outputs[0].tensor or not op.deterministic:
                continue
            key = op, len(node.outputs), tuple(sorted(inputs, key=id)) if op.is_commutative else inputs
            twin = seen.setdefault(key, node)
            if twin is not node and twin.graph is not None and all(map(can_merge, node.outputs, twin.outputs)):
                if all(new.is_used or not old.is_used for old, new in zip(node.outputs, twin.outputs)):
                    substitute(node.outputs, twin.outputs)
                    scope.changed = True
            elif len(node.outputs) == 1 and (value := node.outputs[0]).tensor_type.is_exact:
                holder = holders.setdefault(value.tensor_type, value)
                if can_merge(value, holder) and holder.node.graph is not None:
                    scope.replace(value, holder)


def _merge_constants(scope: Scope) -> None:
    constants = [(value, value.tensor) for node in scope.graph.nodes for value in node.outputs if value.tensor]
    for (first, _), *others in _equal_constants(constants):
        for value, _ in others:
            if can_merge(value, first):
                substitute([value], [first])
                scope.changed |= IN_ATTRIBUTE not in (value.node.source, first.node.source)  # or no file would differ


def _groups(constants: Iterable[_Constant], key: Callable[[Tensor], Hashable]) -> list[list[_Constant]]:
    groups = defaultdict(list)
    for value, tensor in constants:
        groups[key(tensor)].append((value, tensor))
    return [group for group in groups.values() if len(group) > 1]


def _digest(tensor: Tensor, limit: int | None = None) -> Hashable:
    if not tensor.is_loaded and isinstance(tensor.source, Deferred):
        return id(tensor)  # comparing would mean computing it
    data = tensor.read().reshape(-1)[:limit]
    if tensor.dtype is ElementType.STRING:
        return tuple(data)
    return hashlib.blake2b(np.ascontiguousarray(data).view(np.uint8).data).digest()


def _equal_constants(constants: list[_Constant]) -> Iterable[list[_Constant]]:
    """Reads a large tensor whole only if another has the same shape and beginning."""
    for alike in _groups(constants, lambda tensor: tensor.type):
        if alike[0][1].type.is_constant:
            yield alike
        else:
            for similar in _groups(alike, lambda tensor: _digest(tensor, 64)):
                yield from _groups(similar, _digest)


class MakePadsExplicit(ScopedPass):
    """Replaces auto-pad by numbers wherever they are the same at every input size."""

    def _run(self, scope: Scope) -> None:
        for node in scope.graph.nodes:
            types = [value.tensor_type for value in node.inputs if value is not None]
            window = node.op.sliding_window(types)
            if window is None or window.auto_pad is PadType.EXPLICIT:
                continue
            dims, fields = types[0].known_dims, node.op.field_values()
            if (
                dims is None
                or len(dims) != window.rank + 2
                or not {"auto_pad", "pads_begin", "pads_end"} <= fields.keys()
            ):
                continue
            begin, end = ([scope.facts.simplify(pad).value for pad in side] for side in window.pads(dims[2:]))
            if None not in (*begin, *end):
                op = node.op.evolve(auto_pad="explicit", pads_begin=begin, pads_end=end)
                if window.is_same and "rounding_type" in fields:
                    op = op.evolve(rounding_type="floor")
                scope.restate(node, op, node.inputs)
