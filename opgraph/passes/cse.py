"""Common subexpression elimination: the `merge-duplicates` pass.

Constants are merged first, so that nodes which read equal constants come to have the very same inputs. One sweep in
topological order then merges the nodes, and with them whole duplicated chains, as each merge makes the next visible.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from opgraph.graph import Node, Value
from opgraph.graph.editing.rewriting import can_merge, merge_constants, substitute
from opgraph.graph.leaves import IN_ATTRIBUTE, Constant
from opgraph.passes.canonicalize.checker_fixes import is_declared_without_length
from opgraph.passes.constant_folding import Deferred
from opgraph.passes.randomness import is_deterministic
from opgraph.passes.scope import Scope, ScopedPass
from opgraph.types import ElementType, Tensor, TensorType

_PREFIX_LENGTH = 64  # Tensors are compared by this many leading elements before they are hashed in full.


class MergeDuplicates(ScopedPass):
    """Replaces each value that is computed twice by the first of the two.

    It merges equal constants, equal ops on the same inputs, and tensors whose elements are the same formulas. For
    example, `Shape(x)` and `Shape(Relu(x))` both hold `[N, 3]`. Random nodes and nodes with subgraphs are never merged.
    """

    def _run(self, scope: Scope) -> None:
        _merge_equal_constants(scope)
        first_nodes: dict[Hashable, Node] = {}
        first_values: dict[TensorType, Value] = {}
        for node in scope.graph.nodes:
            op = node.op
            if type(op) is Constant or node.graph is None or op.subgraphs or not node.outputs:
                continue
            if not is_deterministic(node) or node in scope.pinned:
                continue

            inputs = tuple(sorted(node.inputs, key=id)) if op.is_commutative else node.inputs
            earlier = first_nodes.setdefault((op, len(node.outputs), inputs), node)
            if earlier is not node and earlier.graph is not None and all(map(can_merge, node.outputs, earlier.outputs)):
                # An output that the earlier node leaves unused may be one that its file does not ask it to compute.
                if all(new.is_used or not old.is_used for old, new in zip(node.outputs, earlier.outputs)):
                    substitute(node.outputs, earlier.outputs)
                    scope.changed = True
            elif len(node.outputs) == 1 and node.outputs[0].tensor_type.is_exact:
                # An exact type lists every element, as a number or a formula, so equal types mean equal tensors.
                value = node.outputs[0]
                first = first_values.setdefault(value.tensor_type, value)
                if can_merge(value, first) and first.node.graph is not None:
                    scope.replace(value, first)


class _Constant(NamedTuple):
    """The output of a Constant node, and the tensor that it holds."""

    value: Value
    tensor: Tensor


def _merge_equal_constants(scope: Scope) -> None:
    """Replace each constant by the first one in the graph that has the same contents."""
    # An output that is declared without its length must not gain users; `is_declared_without_length` says why.
    excluded = scope.pinned.union(value.node for value in scope.graph.outputs if is_declared_without_length(value))
    constants = []
    for node in scope.graph.nodes:
        op = node.op
        if type(op) is Constant and node not in excluded:
            constants.append(_Constant(node.outputs[0], op.value))

    replacements = {}
    for group in _groups_of_equal_constants(constants):
        first, *duplicates = (constant.value for constant in group)
        for duplicate in duplicates:
            if not can_merge(duplicate, first):
                continue
            if duplicate.is_output:  # The quick way below cannot keep an output's name.
                substitute([duplicate], [first])
            else:
                replacements[duplicate] = first
            # A constant that stands for an attribute is saved as one again, so merging it changes no file.
            if IN_ATTRIBUTE not in (duplicate.node.source, first.node.source):
                scope.changed = True
    merge_constants(scope.graph, replacements)


def _groups_of_equal_constants(constants: list[_Constant]) -> Iterator[list[_Constant]]:
    """Yield each group of two or more constants with equal contents.

    Weights are large, so the constants are told apart as cheaply as possible: first by type, then by their leading
    elements, and only then by a hash of all their data.
    """
    for same_type in _group_by(constants, lambda tensor: tensor.type):
        if same_type[0].tensor.type.is_constant:  # The type of a small tensor lists all its elements.
            yield same_type
            continue
        for same_prefix in _group_by(same_type, _prefix):
            first = same_prefix[0].tensor
            if first.size <= _PREFIX_LENGTH or all(constant.tensor is first for constant in same_prefix):
                yield same_prefix
            else:
                yield from _group_by(same_prefix, _digest)


def _group_by(constants: Iterable[_Constant], key: Callable[[Tensor], Hashable]) -> list[list[_Constant]]:
    """Group the constants by a key of their tensors, and drop the groups of one."""
    groups = defaultdict(list)
    for constant in constants:
        groups[key(constant.tensor)].append(constant)
    return [group for group in groups.values() if len(group) > 1]


def _prefix(tensor: Tensor) -> Hashable:
    """Return a key of the tensor's leading elements."""
    if not tensor.is_loaded and isinstance(tensor.source, Deferred):
        return id(tensor)  # Folding has put off computing this tensor, and comparing it would force that.
    data = next(tensor.read_chunks(_PREFIX_LENGTH), np.empty(0))
    return tuple(data) if tensor.dtype is ElementType.STRING else data.tobytes()


def _digest(tensor: Tensor) -> Hashable:
    """Return a key of all the tensor's elements."""
    if tensor.dtype is ElementType.STRING:
        return tuple(tensor.read().reshape(-1))
    digest = hashlib.blake2b()
    for chunk in tensor.read_chunks():
        digest.update(np.ascontiguousarray(chunk).view(np.uint8).data)
    return digest.digest()
