"""Makes one value of equal ones."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from opgraph.graph import Node, Value
from opgraph.graph.editing.rewriting import can_merge, merge_constants, substitute
from opgraph.graph.leaves import IN_ATTRIBUTE, Constant
from opgraph.passes.canonicalize.checker_fixes import hides_its_length
from opgraph.passes.constant_folding import Deferred
from opgraph.passes.randomness import is_deterministic
from opgraph.passes.scope import Scope, ScopedPass
from opgraph.types import ElementType, Tensor, TensorType

_Constant = tuple[Value, Tensor]
_BEGINNING = 64  # elements


class MergeDuplicates(ScopedPass):
    """Makes one value of equal constants, of equal nodes on equal inputs, and of equal symbolic contents."""

    def _run(self, scope: Scope) -> None:
        _merge_constants(scope)
        seen: dict[Hashable, Node] = {}
        holders: dict[TensorType, Value] = {}
        for node in scope.graph.nodes:
            op = node.op
            if (
                type(op) is Constant
                or node.graph is None
                or op.subgraphs
                or not node.outputs
                or not is_deterministic(node)
            ):
                continue
            if node in scope.pinned:
                continue
            inputs = node.inputs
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
    kept = scope.pinned.union(value.node for value in scope.graph.outputs if hides_its_length(value))
    nodes = [node for node in scope.graph.nodes if node not in kept]
    constants = [(node.outputs[0], op.value) for node in nodes if type(op := node.op) is Constant]
    copies = {}
    for (first, _), *others in _equal_constants(constants):
        for value, _ in others:
            if not can_merge(value, first):
                continue
            if value.is_output:
                substitute([value], [first])
            else:
                copies[value] = first
            scope.changed |= IN_ATTRIBUTE not in (value.node.source, first.node.source)  # or no file would differ
    merge_constants(scope.graph, copies)


def _groups(constants: Iterable[_Constant], key: Callable[[Tensor], Hashable]) -> list[list[_Constant]]:
    groups = defaultdict(list)
    for value, tensor in constants:
        groups[key(tensor)].append((value, tensor))
    return [group for group in groups.values() if len(group) > 1]


def _beginning(tensor: Tensor) -> Hashable:
    if not tensor.is_loaded and isinstance(tensor.source, Deferred):
        return id(tensor)  # comparing would mean computing it
    data = tensor.read().reshape(-1)[:_BEGINNING]
    return tuple(data) if tensor.dtype is ElementType.STRING else data.tobytes()


def _digest(tensor: Tensor) -> Hashable:
    data = tensor.read().reshape(-1)
    if tensor.dtype is ElementType.STRING:
        return tuple(data)
    return hashlib.blake2b(np.ascontiguousarray(data).view(np.uint8).data).digest()


def _equal_constants(constants: list[_Constant]) -> Iterable[list[_Constant]]:
    """Reads a large tensor whole only if another has the same shape and beginning."""
    for alike in _groups(constants, lambda tensor: tensor.type):
        if alike[0][1].type.is_constant:
            yield alike
            continue
        for similar in _groups(alike, _beginning):
            first = similar[0][1]
            if first.size <= _BEGINNING or all(tensor is first for _, tensor in similar):
                yield similar
            else:
                yield from _groups(similar, _digest)
