"""Works out how much memory a run takes, as formulas of the input sizes.

`memory_changes` replays what the evaluator does: a node allocates its outputs, and a tensor is freed after its last
use. Weights are left out. `cache_bytes_per_token` recognises a decoder's key-value cache, which takes more memory with
each token.

Amounts of bytes are `Dim`s, the same integer formulas that shapes are made of.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from opgraph.analysis.costs.counting import (
    BodyCost,
    NodeCost,
    output_bytes,
    size_in_first_and_last_run,
    value_bytes,
    weight_tensor,
)
from opgraph.dims import Dim, at_least
from opgraph.dims.atoms import Symbol
from opgraph.dims.expr import ZERO, product
from opgraph.dims.facts import NO_FACTS
from opgraph.graph import Graph, Value
from opgraph.graph.execution.interpreter import last_uses
from opgraph.ops import If
from opgraph.types import TensorType

_CacheKey = tuple[tuple[Dim, ...], Symbol, tuple[Dim, ...]]  # The dims before an axis, a symbol on it, and those after.


class MemoryChange(NamedTuple):
    """What one step of a run does to the memory in use. A tensor of unknown size counts as 0 bytes.

    Attributes:
        allocated: The bytes of each tensor that the step allocates.
        freed: The bytes of each tensor that is freed after that.
    """

    allocated: list[Dim]
    freed: list[Dim]


def memory_changes(
    graph: Graph, node_costs: Sequence[NodeCost], converted_weights: Collection[Value]
) -> list[MemoryChange]:
    """Return the steps of a run: first the allocation of the inputs, which are never freed, and then each node.

    Args:
        graph: The model.
        node_costs: The costs of its nodes, which say how their subgraphs run.
        converted_weights: The values that are weights in another form, such as dequantised ones. They are left out.
    """
    # An input with a default may count as a weight, and is then left out.
    input_bytes = [value_bytes(value) or ZERO for value in graph.inputs if weight_tensor(value) is None]
    return [MemoryChange(input_bytes, freed=[]), *_changes_of_nodes(graph, node_costs, converted_weights)]


def _changes_of_nodes(
    graph: Graph, node_costs: Sequence[NodeCost], converted_weights: Collection[Value]
) -> Iterator[MemoryChange]:
    """Yield the change for each node of a graph, after the changes inside that node's subgraphs."""
    # A view, such as the result of a Reshape, shares the buffer of its source. A buffer is named by the value that
    # allocated it, and is freed once no live value shares it.
    buffer_of: dict[Value, Value] = {}
    reference_counts = Counter[Value]()
    sizes: dict[Value, Dim | None] = {}
    cost_of = {node_cost.node: node_cost for node_cost in node_costs}
    for node, dead_values in last_uses(graph).items():
        node_cost = cost_of.get(node)  # A constant has none.
        bodies = () if node_cost is None else node_cost.bodies
        for body in bodies:
            yield from _changes_of_body(body, converted_weights)

        change = MemoryChange(allocated=[], freed=[])
        if node_cost is not None and len(node.outputs) == 1:
            sizes[node.outputs[0]] = node_cost.bytes_dim  # These have been counted already.
        else:
            sizes.update(zip(node.outputs, output_bytes(node, bodies)))
        for value in node.outputs:
            if value.tensor is not None or value in converted_weights:
                continue
            buffer = buffer_of.get(node.inputs[0]) if node.op.is_view else value
            if buffer is None:
                continue  # This is a view of an input or of a weight, whose memory is not tracked here.
            buffer_of[value] = buffer
            reference_counts[buffer] += 1
            if buffer is value:
                change.allocated.append(sizes[value] or ZERO)
        for value in dead_values:
            if value in buffer_of:
                buffer = buffer_of[value]
                reference_counts[buffer] -= 1
                if not reference_counts[buffer]:
                    change.freed.append(sizes[buffer] or ZERO)
        yield change


def _changes_of_body(body: BodyCost, converted_weights: Collection[Value]) -> Iterator[MemoryChange]:
    """Yield the changes in one run of a subgraph, that is, of a branch or of one trip of a loop.

    If a loop's sizes change from trip to trip, both its first trip and its last are yielded. Each ends by freeing all
    that it has allocated, since its results are counted again as the outputs of the parent node.
    """
    changes = list(_changes_of_nodes(body.graph, body.nodes, converted_weights))
    allocations = Counter(size for change in changes for size in change.allocated)
    left_over = allocations.copy()
    left_over.subtract(size for change in changes for size in change.freed)
    changes.append(MemoryChange(allocated=[], freed=list(left_over.elements())))

    in_first_run, in_last_run = {}, {}
    for size in allocations:
        in_first_run[size], in_last_run[size] = size_in_first_and_last_run(body, size)
    runs = [in_first_run] if in_first_run == in_last_run else [in_first_run, in_last_run]
    for in_run in runs:
        for allocated, freed in changes:
            yield MemoryChange([in_run[size] for size in allocated], [in_run[size] for size in freed])


# A decoder's key-value cache.


def cache_bytes_per_token(graph: Graph) -> Dim | None:
    """Return the bytes by which a decoder's cache grows with each token, or None if the model has no cache.

    The cache is recognised by shapes alone: an input such as `[N, 8, past, 64]` comes back as an output that is longer
    along one axis, such as `[N, 8, past + new, 64]`. Each output is matched with one input at most.
    """
    # As in exported decoders, a cache is called `past` as an input and `present` as an output.
    present_types = [_possible_types(value) for value in graph.outputs]
    # An output can only continue an input that has all its dims but one, and whose symbol it has on that axis.
    outputs_by_key = defaultdict[_CacheKey, list[int]](list)
    for index, types in enumerate(present_types):
        for key in dict.fromkeys(key for present in types for key in _cache_keys(present)):
            outputs_by_key[key].append(index)

    total = ZERO
    for value in graph.required_inputs:
        past = value.tensor_type
        for index in heapq.merge(*(outputs_by_key[key] for key in _cache_keys(past))):
            token_axis = _growing_axis(past, present_types[index])
            if token_axis is not None:
                other_dims = (dim for axis, dim in enumerate(past.dims) if axis != token_axis)
                total += product(other_dims) * past.dtype.numpy.itemsize
                present_types[index] = []
                break
    return total or None


def _cache_keys(tensor_type: TensorType) -> Iterator[_CacheKey]:
    """Yield a key for each symbol on each axis of a type, if it may be that of a cache."""
    dims = tensor_type.known_dims or ()
    if len(dims) > 2:  # Token ids or a mask of shape `[N, past]` may grow in the same way, but are no cache.
        for axis, dim in enumerate(dims):
            for symbol in dim.variables:
                yield dims[:axis], symbol, dims[axis + 1 :]


def _possible_types(output: Value) -> list[TensorType]:
    """Return an output's tensor type, and its type in each branch if an If produces it.

    Some decoders are one large If, with a branch for the first token, which has no cache, and one for the later ones.
    """
    values = [output]
    if output.made_by(If):
        values += [branch.outputs[output.index] for branch in output.node.subgraphs]
    types = [value.type for value in values]
    return [value_type for value_type in types if isinstance(value_type, TensorType) and value_type.known_dims]


def _growing_axis(past: TensorType, present_types: list[TensorType]) -> int | None:
    """Return the axis along which one of the output types is the input's type with something appended, or None."""
    for present in present_types:
        if (present.dtype, present.rank) != (past.dtype, past.rank):
            continue
        changed_axes = [axis for axis in range(past.rank) if past.dims[axis] != present.dims[axis]]
        if len(changed_axes) != 1:
            continue
        (axis,) = changed_axes
        before, after = past.dims[axis], present.dims[axis]
        is_bare_symbol = isinstance(before.as_atom(), Symbol)
        includes_past = is_bare_symbol and before.variables <= after.variables  # These are sets of symbols.
        # A model that only scales its input, as an upsampler does, has no second symbol for the new tokens.
        includes_new_tokens = len(after.variables) > 1
        # With `NO_FACTS`, the inequality is proved from the two formulas alone.
        if includes_past and includes_new_tokens and NO_FACTS.decide(at_least(after, before)):
            return axis
    return None
