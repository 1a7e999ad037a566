"""The depth-first search for a legal replacement of one node.

A node is *legal* if the conversion target can write it as it is. A *lowering* is a function that builds other nodes
with the same outputs. The search tries an illegal node's lowerings one after another, and keeps the first whose nodes
are all legal or can be lowered in turn. All those nodes are *detached*: they read the graph's values but belong to no
graph, so a failed attempt needs no undoing. `legalizer` has an example, and puts the results into the graph.

A node's *operands* are its inputs, followed by the outer values that its subgraphs read.
"""

from collections.abc import Collection, Container, Hashable, Iterator, Sequence

import numpy as np

from opgraph import ops
from opgraph.conversion.casting import with_casts
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, Lowering, Outputs
from opgraph.conversion.target import ConversionTarget, Illegality
from opgraph.errors import OpgraphError
from opgraph.graph import Node, Op, Value, constant
from opgraph.graph.adoption import copy_node
from opgraph.graph.execution.interpreter import Interpreter
from opgraph.graph.execution.kernels import folding
from opgraph.graph.leaves import Sizes
from opgraph.graph.transformer import MAX_DECOMPOSITION_DEPTH, build_decomposition
from opgraph.graph.traversal import nodes_upstream
from opgraph.graph.value import as_values
from opgraph.passes.randomness import is_deterministic
from opgraph.types import Tensor, TensorType

Replacements = dict[int, Value]
"""The values that stand for a node's outputs, by output index. Outputs that are not needed may be missing."""

# These are the most elements that a folded constant may have. The first limit is for the nodes that a lowering builds,
# and the second for a node that cannot be written in any other way.
_NEW_NODE_FOLD_LIMIT = 4096
_LAST_RESORT_FOLD_LIMIT = 1 << 28


def is_left_for_later(node: Node) -> bool:
    """Return whether the search accepts this new node unchecked, so that the legalizer must look at the graph again.

    A Sizes node holds formulas such as `H//2`, and a graph replaces it with nodes that compute them. A SplitToSequence
    may turn out to be dead, because the ops that read its sequence can be lowered to ops on its input.
    """
    return node.op.is_a((Sizes, ops.SplitToSequence))


class LoweringSearch:
    """A search for legal replacements, for one target.

    The methods return None if there is no legal replacement. Their parameter `needed` holds the indices of the outputs
    that must be replaced. `lower` and `legalize_new_nodes` call each other, once for each lowering within a lowering.
    """

    def __init__(self, target: ConversionTarget) -> None:
        self._target = target
        self._in_progress: list[Hashable] = []  # The op and operand types of each node that is being lowered.

    def legalize_node(self, node: Node, needed: Collection[int]) -> Replacements | None:
        """Return the node's own outputs if it is legal, and otherwise those of a legal replacement."""
        if node.graph is None and is_left_for_later(node):
            return dict(enumerate(node.outputs))
        illegality = self._target.why_illegal(node)
        if illegality is None:
            return dict(enumerate(node.outputs))
        return self.lower(node, illegality, needed)

    def lower(self, node: Node, illegality: Illegality, needed: Collection[int]) -> Replacements | None:
        """Return the outputs of the first legal replacement for an illegal node."""
        if illegality.is_final:  # The target trusts no lowering of this node.
            return None

        # A format often needs a constant where the node has a computed input. Inference may know that input's elements.
        operands = [*map(_constant_if_known, node.inputs), *node.operands[len(node.inputs) :]]
        if operands != list(node.operands) and not node.subgraphs:
            copy = _nameless_copy(node, operands)
            remaining_illegality = self._target.why_illegal(copy)
            if remaining_illegality is None:
                return dict(enumerate(copy.outputs))
            return self.lower(copy, remaining_illegality, needed)

        # Lowerings may undo one another. Meeting the same op on the same types again means that they went in a circle.
        signature = (node.op, *(None if x is None else x.local_type for x in operands))
        if signature in self._in_progress or len(self._in_progress) >= MAX_DECOMPOSITION_DEPTH:
            return None
        self._in_progress.append(signature)
        try:
            for candidate in self._candidates(node, illegality):
                outputs = as_values(candidate)  # This is empty for None.
                if max(needed, default=0) >= len(outputs):
                    continue  # The lowering did not apply, or it lacks a needed output.
                replacements = self.legalize_new_nodes({index: outputs[index] for index in needed}, set(node.operands))
                if replacements is not None:
                    return replacements
            return None
        finally:
            self._in_progress.pop()

    def _candidates(self, node: Node, illegality: Illegality) -> Iterator[Outputs | None]:
        """Yield the result of each way to replace the node, which is None if that way does not apply.

        The order is: the target's own lowerings, the common ones, the op's `decompose`, and constant folding. If
        element types are the problem, casting comes before the common lowerings for floats, and after `decompose`
        otherwise.
        """

        def cast_inputs(op: Op, *inputs: Value | None) -> Outputs | None:
            return with_casts(node, illegality)

        op = node.op
        lowerings: list[Lowering] = [*COMMON_LOWERINGS.matching(op), build_decomposition]
        if op.is_builtin and illegality.inputs:
            # Casting floats comes first, as it avoids splitting the op into several. For integers, a decomposition is
            # more likely to be exact and quick.
            if all(node.inputs[index].dtype.is_float for index in illegality.inputs):
                lowerings.insert(0, cast_inputs)
            else:
                lowerings.append(cast_inputs)
        # Built-in lowerings also take the outer values that subgraphs read. An op that a user or a file defines takes
        # only its inputs.
        arguments = node.operands if op.is_builtin and op.is_registered else node.inputs
        for lowering in (*self._target.lowerings.matching(op), *lowerings):
            try:
                yield lowering(op, *arguments)
            except OpgraphError:
                # A built-in lowering raises if it needs something unknown, such as a rank, and so does not apply. An
                # error from a custom op's code is for its author to see.
                if not op.is_builtin:
                    raise
        yield _fold(node, _LAST_RESORT_FOLD_LIMIT)

    def legalize_new_nodes(self, outputs: Replacements, available: Container[Value | None]) -> Replacements | None:
        """Return equivalents of `outputs` that are computed by legal nodes only.

        This goes through the detached nodes between the `available` values and `outputs`, producers first. Each is
        folded if it gives a small constant, and otherwise kept if it is legal, or else lowered.
        """

        def is_new(value: Value) -> bool:
            return value.node.graph is None and value not in available

        nodes = nodes_upstream(outputs.values(), is_new)
        used_values = {*outputs.values(), *(x for node in nodes for x in node.operands)}
        legal_values: dict[Value | None, Value] = {}  # This maps the outputs of `nodes` to their legal equivalents.
        for node in nodes:
            operands = [legal_values.get(x, x) for x in node.operands]
            updated = node if operands == list(node.operands) else _nameless_copy(node, operands)
            constants = None if _decompresses_weights(updated) else _fold(updated, _NEW_NODE_FOLD_LIMIT)
            needed = [value.index for value in node.outputs if value in used_values]
            replacements = (
                self.legalize_node(updated, needed) if constants is None else self._constants_if_legal(constants)
            )
            if replacements is None:
                return None
            legal_values.update((node.outputs[index], replacements[index]) for index in needed)
        return {index: legal_values.get(value, value) for index, value in outputs.items()}

    def _constants_if_legal(self, constants: Sequence[Value]) -> Replacements | None:
        """Return the constants by index, unless the target cannot write one, as for an element type that it lacks."""
        if any(self._target.why_illegal(value.node) for value in constants):
            return None
        return dict(enumerate(constants))


def _constant_if_known(value: Value | None) -> Value | None:
    """Return a constant for a computed value whose elements inference knows. Anything else is returned unchanged."""
    if value is None or value.tensor is not None or not value.tensor_type.is_constant:
        return value
    return constant(Tensor.of_type(value.tensor_type))


def _fold(node: Node, max_elements: int) -> list[Value] | None:
    """Return the node's outputs as constants, or None if it cannot be folded.

    Either inference knows the outputs' elements already, or the kernel is run. That takes constant inputs, and outputs
    of at most `max_elements` elements each.
    """
    output_types = [value.tensor_type for value in node.outputs]
    if not node.operands or node.subgraphs or not node.op.has_kernel or not is_deterministic(node):
        return None
    if all(output_type.is_constant for output_type in output_types):
        return [constant(Tensor.of_type(output_type)) for output_type in output_types]
    if any(x is not None and x.tensor is None for x in node.inputs):
        return None
    if any(output_type.static_shape is None or int(output_type.size) > max_elements for output_type in output_types):
        return None
    try:
        with folding():  # Within this block, an op may refuse inputs that are not safe to fold.
            arrays = Interpreter({x: x.constant for x in node.inputs if x is not None}).run([node])
    except OpgraphError:
        return None
    return [constant(Tensor.sharing(np.asarray(arrays[value]))) for value in node.outputs]


def _decompresses_weights(node: Node) -> bool:
    """Return whether the node widens a tensor of static shape, other than a single number, to at most 32 bits.

    That is how quantized and half-precision weights are unpacked, so folding the node would undo their compression.
    """
    first_input = node.input(0)
    input_type = TensorType() if first_input is None else first_input.tensor_type
    widens = input_type.dtype.bits < node.outputs[0].dtype.bits <= 32
    return widens and input_type.static_shape is not None and input_type.size != 1


def _nameless_copy(node: Node, operands: Sequence[Value | None]) -> Node:
    """Return a detached copy of the node on other operands, without its names or its link to the file it came from."""
    copy = copy_node(node, operands)
    copy.name, copy.source = "", None
    for value in copy.outputs:
        value.name = ""
    return copy
