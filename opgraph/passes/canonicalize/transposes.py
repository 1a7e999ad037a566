"""The rules of the pass `shorten-chains` that move transposes through elementwise ops, if that leaves fewer of them.

An elementwise op treats all positions alike, so transposing its result equals transposing each of its inputs. Both
rules apply that to a *region*: a connected group of elementwise nodes of which only the last is used outside. The
region is built again with its axes in another order. That is possible if each of its inputs is a Transpose, which
merges with the new one and often cancels it, or a scalar or small constant, which is reordered at no run-time cost.

An *order* is a Transpose's `perm` without negative axes. `transpose_order(value)` gives that of the Transpose which
makes the value, or None if there is none.
"""

from opgraph import ops
from opgraph.graph import Node, Op, Value, constant
from opgraph.graph.traversal import ancestors
from opgraph.passes.canonicalize.chains import merge_transposes, transpose_order
from opgraph.passes.rewrite.patterns import Pattern, UserOf
from opgraph.passes.rewrite.rules import Match, rule

_MAX_REGION_SIZE = 12  # A region has at most this many nodes.
_MAX_CONSTANT_BYTES = 1 << 16  # A larger constant is not copied in another order.


def _ignores_layout(op_class: type[Op]) -> bool:
    """Return whether transposing the op's inputs just transposes its result. A custom op is not trusted to."""
    return op_class.is_builtin and (op_class.is_elementwise or op_class.is_a(ops.Clip))


@rule(Pattern(ops.Transpose, Pattern(Op, bind="x", only=_ignores_layout)))
def transposes_around_elementwise(match: Match) -> Value | None:
    """Transpose(Relu(Transpose(x, p)), q) -> Relu(x), where q undoes p. Likewise for any region.

    The outer Transpose moves up to the region's inputs.
    """
    order = transpose_order(match.output)
    if order is None:
        return None
    return _transpose_region(match, _region_ending_in(match["x"]), order, transposes_saved=1)


# This matches an elementwise node with several inputs, one of which comes from a Transpose.
@rule(UserOf(ops.Transpose, only=_ignores_layout))
def transposes_before_elementwise(match: Match) -> Value | None:
    """Transpose(a, p) + Transpose(b, p) -> Transpose(a + b, p). Likewise for any region.

    The region is built in the order that its first transposed input had before, and one Transpose is added after it.
    """
    if len(match.node.outputs) > 1:
        return None
    input_orders = (transpose_order(value) for value in match.node.inputs if value is not None)
    order = next(filter(None, input_orders), None)
    if order is None or len(order) != len(match.dims(match.output)):
        return None
    inverse = sorted(range(len(order)), key=lambda axis: order[axis])
    result = _transpose_region(match, _region_ending_in(match.output), inverse, transposes_saved=-1)
    return None if result is None else ops.Transpose(perm=tuple(order))(result)


def _region_ending_in(result: Value) -> list[Node]:
    """Return the elementwise nodes of the result's rank that nothing needs except for the result, producers first."""
    rank = len(result.tensor_type.dims)
    region = {result.node}
    queue = [result.node]
    for node in queue:  # The queue grows while it is read.
        for value in node.inputs:
            if value is None or value.node in region or len(region) >= _MAX_REGION_SIZE:
                continue
            producer = value.node
            if not _ignores_layout(type(producer.op)) or not _is_used_only_by(value, region):
                continue
            if len(producer.outputs) == 1 and len(value.tensor_type.dims) == rank:
                region.add(producer)
                queue.append(producer)
    return ancestors([result.node], lambda value: value.node in region)


def _is_used_only_by(value: Value, nodes: set[Node]) -> bool:
    # Testing the count first avoids listing the users of a value that has very many.
    return not value.is_output and value.use_count <= _MAX_REGION_SIZE and nodes.issuperset(value.users)


def _transpose_region(match: Match, region: list[Node], order: list[int], transposes_saved: int) -> Value | None:
    """Return the region's result with its axes in this order, or None unless that leaves fewer Transpose nodes.

    `transposes_saved` is how many the calling rule removes after the region, and is negative if it adds one there.
    """
    members = set(region)
    operands = (value for node in region for value in node.inputs)
    inputs = list(dict.fromkeys(value for value in operands if value is not None and value.node not in members))

    run_time_inputs = [value for value in inputs if not _is_free_to_transpose(value, len(order))]
    for value in run_time_inputs:
        existing_order = transpose_order(value)
        if existing_order is None or len(existing_order) != len(order):
            return None
        if _is_used_only_by(value, members):  # Its present Transpose goes away.
            transposes_saved += 1
        combined_order = [existing_order[axis] for axis in order]
        if combined_order != list(range(len(order))):  # The two orders do not cancel, so it needs a new Transpose.
            transposes_saved -= 1
    if transposes_saved <= 0 or not run_time_inputs:
        return None

    # A node must be left alone if runtimes disagree on it or on one of its inputs (a dispute), or if ONNX Runtime would
    # notice even an equivalent rewrite (it is pinned). The rewriter checks that only for the nodes of the pattern.
    scope = match._scope
    if any(scope.is_near_a_dispute(node) for node in region):
        return None
    if not scope.pinned.isdisjoint([*region, *(value.node for value in inputs)]):
        return None

    transposed = {value: _transpose_input(value, order) for value in inputs}
    for node in region:
        new_inputs = [None if value is None else transposed[value] for value in node.inputs]
        transposed[node.outputs[0]] = node.op(*new_inputs)
    return transposed[region[-1].outputs[0]]


def _is_scalar_like(value: Value, rank: int) -> bool:
    """Return whether the value broadcasts like a scalar against tensors of this rank, and so needs no transposing."""
    return value.tensor_type.size == 1 and value.tensor_type.rank <= rank


def _is_free_to_transpose(value: Value, rank: int) -> bool:
    """Return whether the value can be transposed without adding a node: it is a scalar or a small constant."""
    return _is_scalar_like(value, rank) or (value.tensor is not None and value.tensor.nbytes <= _MAX_CONSTANT_BYTES)


def _transpose_input(value: Value, order: list[int]) -> Value:
    """Return an input of a region with its axes in this order. It is one number, a constant, or a Transpose."""
    if _is_scalar_like(value, len(order)):
        return value
    array = value.constant
    if array is not None:
        full_rank_shape = (1,) * (len(order) - array.ndim) + array.shape
        return constant(array.reshape(full_rank_shape).transpose(order).copy())
    existing_order = transpose_order(value)
    assert existing_order is not None
    return merge_transposes(value.node.inputs[0], existing_order, order)


RULES = [transposes_around_elementwise, transposes_before_elementwise]
