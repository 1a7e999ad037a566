"""Common subexpression elimination: the `merge-duplicates` pass.

Constants are merged first, so that nodes which read equal constants come to have the very same inputs. One sweep in
topological order then merges the nodes, and with them whole duplicated chains, as each merge makes the next visible.
"""

import functools
import hashlib
import operator
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np

from opgraph.graph import Node, Value
from opgraph.graph.editing.rewriting import can_merge, merge_constants, substitute
from opgraph.graph.graph import non_constant_nodes, select_nodes
from opgraph.graph.leaves import IN_ATTRIBUTE, Constant
from opgraph.graph.op_table import OpClassCache
from opgraph.passes.canonicalize.checker_fixes import is_declared_without_length
from opgraph.passes.constant_folding import Deferred
from opgraph.passes.randomness import is_deterministic
from opgraph.passes.scope import Scope, ScopedPass
from opgraph.types import ElementType, Tensor, TensorType

_PREFIX_LENGTH = 64  # Tensors are compared by this many leading elements before they are hashed in full.
_IS_CONSTANT = OpClassCache(lambda op_class: op_class is Constant)

_TensorKey = Callable[[Tensor], Hashable]
# The pass runs several times on a graph. This keeps the keys of each node's tensor, so that weights are read once.
_keys_by_node = weakref.WeakKeyDictionary[Node, tuple[Tensor, dict[_TensorKey, Hashable]]]()


class MergeDuplicates(ScopedPass):
    """Replaces each value that is computed twice by the first of the two.

    It merges equal constants, equal ops on the same inputs, and tensors whose elements are the same formulas. For
    example, `Shape(x)` and `Shape(Relu(x))` both hold `[N, 3]`. Random nodes and nodes with subgraphs are never merged.
    """

    def _run(self, scope: Scope) -> None:
        _merge_equal_constants(scope)
        first_nodes: dict[Hashable, Node] = {}
        first_values: dict[TensorType, Value] = {}
        for node in scope.graph.cached(non_constant_nodes):
            op, outputs = node.op, node.outputs
            if node.graph is None or not op.deterministic or op.subgraphs or not outputs or node in scope.pinned:
                continue

            # The slower `is_deterministic` is asked last, as few nodes get that far. Twins have the same answer.
            inputs = tuple(sorted(node.inputs, key=id)) if op.is_commutative else node.inputs
            earlier = first_nodes.setdefault((op, len(outputs), inputs), node)
            if earlier is not node and earlier.graph is not None and all(map(can_merge, outputs, earlier.outputs)):
                # An output that the earlier node leaves unused may be one that its file does not ask it to compute.
                is_computed = all(new.is_used or not old.is_used for old, new in zip(outputs, earlier.outputs))
                if is_computed and is_deterministic(node):
                    substitute(outputs, earlier.outputs)
                    scope.changed = True
            elif len(outputs) == 1:
                # An exact type lists every element, as a number or a formula, so equal types mean equal tensors.
                output_type = scope.types.result_for(node).types[0]
                if type(output_type) is not TensorType or output_type.elements is None:
                    continue
                if output_type.is_exact and is_deterministic(node):
                    first = first_values.setdefault(output_type, outputs[0])
                    if can_merge(outputs[0], first) and first.node.graph is not None:
                        scope.replace(outputs[0], first)


def _merge_equal_constants(scope: Scope) -> None:
    """Replace each constant by the first one in the graph that has the same contents."""
    # An output that is declared without its length must not gain users; `is_declared_without_length` says why.
    excluded = scope.pinned.union(value.node for value in scope.graph.outputs if is_declared_without_length(value))
    values = [node.outputs[0] for node in select_nodes(scope.graph, _IS_CONSTANT) if node not in excluded]

    replacements = {}
    for first, *duplicates in _groups_of_equal_constants(values):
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


def _groups_of_equal_constants(constants: list[Value]) -> Iterator[list[Value]]:
    """Yield each group of two or more constants with equal contents.

    Weights are large, so the constants are told apart as cheaply as possible: first by type, then by their leading
    elements, and only then by a hash of all their data.
    """
    for same_type in _group_by(constants, operator.attrgetter("local_type")):
        if same_type[0].tensor_type.is_constant:  # The type of a small tensor lists all its elements.
            yield same_type
            continue
        for same_prefix in _group_by(same_type, functools.partial(_key_of_contents, _prefix)):
            first = same_prefix[0].tensor
            assert first is not None
            if first.size <= _PREFIX_LENGTH or all(constant.tensor is first for constant in same_prefix):
                yield same_prefix
            else:
                yield from _group_by(same_prefix, functools.partial(_key_of_contents, _digest))


def _group_by(constants: Iterable[Value], key: Callable[[Value], Hashable]) -> list[list[Value]]:
    """Group the constants by a key, and drop the groups of one."""
    groups = defaultdict(list)
    for constant in constants:
        groups[key(constant)].append(constant)
    return [group for group in groups.values() if len(group) > 1]


def _key_of_contents(make_key: _TensorKey, constant: Value) -> Hashable:
    """Return a key of a constant's tensor, which is made only if no earlier run has made it."""
    tensor = constant.tensor
    assert tensor is not None
    if isinstance(tensor.source, Deferred) and not tensor.is_loaded:
        return id(tensor)  # Folding has put off computing this tensor, and comparing it would force that.
    entry = _keys_by_node.get(constant.node)
    if entry is None or entry[0] is not tensor:
        entry = _keys_by_node[constant.node] = tensor, {}
    _, keys = entry
    if make_key not in keys:
        keys[make_key] = make_key(tensor)
    return keys[make_key]


def _prefix(tensor: Tensor) -> Hashable:
    """Return a key of the tensor's leading elements."""
    data = next(tensor.read_chunks(_PREFIX_LENGTH), None)
    if data is None:
        return None
    return tuple(data) if tensor.dtype is ElementType.STRING else data.tobytes()


def _digest(tensor: Tensor) -> Hashable:
    """Return a key of all the tensor's elements."""
    if tensor.dtype is ElementType.STRING:
        return tuple(tensor.read().reshape(-1))
    digest = hashlib.blake2b()
    for chunk in tensor.read_chunks():
        digest.update(np.ascontiguousarray(chunk).view(np.uint8).data)
    return digest.digest()
