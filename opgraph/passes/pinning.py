"""Finds the nodes that passes must leave as they are, because ONNX Runtime would notice an equivalent rewrite.

There are two reasons to pin a node.

A runtime checks a model with `onnx`'s shape inference when it loads it, and that inference is wrong about a few nodes
that run well. Such a model loads only while the inference knows too few sizes to find a contradiction. Folding a
Reshape's target, say, would tell it more. So the nodes that hide sizes around such a node are pinned.

A BatchNormalization in training mode writes its new statistics over its inputs. So those inputs must keep their own
memory: they may not be merged with equal values, nor become constants, which would carry over from run to run.
"""

import functools
from collections.abc import Callable, Iterable, Iterator

from opgraph import ops
from opgraph.dims import Dim
from opgraph.dims.atoms import Origin
from opgraph.graph import Graph, Node, Value
from opgraph.graph.inference.engine import Inference
from opgraph.graph.traits import is_data_input
from opgraph.graph.traversal import ancestors
from opgraph.graph.window import PadType, RoundingType
from opgraph.ops.foreign import Call
from opgraph.ops.pooling.sliding import Pool
from opgraph.types import TensorType
from opgraph.types.value_types import inner_tensor_type

_Test = Callable[[Node, Inference, int], bool]  # given a node, the types of its graph, and the opset
_UNEQUAL_BRANCHES = 11  # the first opset that allows an If's branches to differ in shape
_LAST_WINDOW_DROPPED = 22  # the first opset at which `onnx` drops a window that starts in the padding
_SIZED_BY_FLOATS = (ops.Resize, ops.Range, ops.OneHot)
_GREATEST_INTEGERS = (2**31 - 1, 2**63 - 1)


def nodes_hiding_sizes(types: Inference, opset: int) -> set[Node]:
    """The nodes that keep `onnx`'s inference from finding a contradiction in a model that runs."""
    misread = _nodes_where(_is_misread, types, opset)
    if not misread:
        return set()
    # A wrong size travels downstream, and may meet a right one from any other input of the nodes there.
    region = ancestors(_with_descendants(misread, types.graph.nodes))
    hiding = set(misread)
    for node in region:
        # A subgraph or a function may use any operand as a size.
        operands = filter(None, node.operands) if _bodies(node, types) or node.subgraphs else _size_operands(node)
        computed = [value.node for value in operands if value.tensor is None]
        if computed or node.subgraphs or not node.op.is_registered:
            hiding.update([node, *computed])
    return {node for node in _with_descendants(hiding, region) if node.operands}


def nodes_with_misread_sizes(types: Inference, opset: int) -> list[Node]:
    """The graph's own nodes to whose outputs `onnx` gives the right rank, but a wrong size."""
    tests = (_may_drop_its_last_window, _adds_to_same_padding, _scales_by_rounding_up)
    suspects = ((node, _MISREAD.get(node.op.name)) for node in types.graph.cached(_suspects))
    return [node for node, test in suspects if test in tests and test(node, types, opset)]


def _with_descendants(roots: Iterable[Node], ordered: Iterable[Node]) -> list[Node]:
    """Those of the ordered nodes that are among the roots, or downstream of one."""
    reached, found = set(roots), []
    for node in ordered:
        if node in reached or any(value is not None and value.node in reached for value in node.operands):
            reached.add(node)
            found.append(node)
    return found


def _size_operands(node: Node) -> Iterator[Value]:
    """The inputs whose values may decide the shape of an output, such as a Reshape's target or a Resize's scales."""
    op = node.op
    if op.is_elementwise or op.sums_products:
        return
    for at, value in enumerate(node.inputs):
        if value is None or is_data_input(op, at):
            continue
        kind = inner_tensor_type(value.local_type)
        is_list = kind.known_dims is None or kind.rank <= 1
        if is_list and (kind.dtype.is_integer or op.is_a(_SIZED_BY_FLOATS)):
            yield value


def _nodes_where(test: _Test, types: Inference, opset: int) -> list[Node]:
    """The nodes that pass a test, or that run a subgraph or a function in which some node does."""

    @functools.cache  # equal calls of a function share one body
    def search(types: Inference) -> list[Node]:
        candidates = types.graph.cached(_computing_nodes if types.has_disputes else _suspects)
        return [node for node in candidates if test(node, types, opset) or any(map(search, _bodies(node, types)))]

    return search(types)


def _computing_nodes(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if type(node.op) is not ops.Constant]


def _suspects(graph: Graph) -> list[Node]:
    """The few nodes that are worth testing where none is disputed."""
    return [
        node
        for node in _computing_nodes(graph)
        if node.op.name in _MISREAD or node.subgraphs or isinstance(node.op, Call | ops.BatchNormalization)
    ]


def _bodies(node: Node, types: Inference) -> list[Inference]:
    if isinstance(node.op, Call) and node.op.is_local:
        bodies = [types.callee(node)]
    else:
        bodies = [types.body(node, inner) for inner in node.subgraphs]
    return [body for body in bodies if body is not None]


def _dims(value: Value, types: Inference) -> tuple[Dim, ...] | None:
    return inner_tensor_type(types.type(value)).known_dims


# What `onnx` infers wrongly.


def _is_misread(node: Node, types: Inference, opset: int) -> bool:
    """Whether `onnx` may reject the node, or give it other shapes than it has, once the sizes of its inputs show."""
    if types.has_disputes and types.result_for(node).is_disputed and _has_disputed_shape(node, types):
        return True
    test = _MISREAD.get(node.op.name)
    return test is not None and test(node, types, opset)


def _has_disputed_shape(node: Node, types: Inference) -> bool:
    """A disputed node has only the sizes that both sides agree on. Its integer inputs may also be ones to reject."""
    if any(value.tensor is None and value.dtype.is_integer for value in _size_operands(node)):
        return True
    known = {dim for kind in types.operand_types(node) if kind for dim in inner_tensor_type(kind).known_dims or ()}
    shapes = [inner_tensor_type(kind).known_dims for kind in types.result_for(node).types]
    return any(dims is None or not all(dim.is_known or dim in known for dim in dims) for dims in shapes)


def _has_misread_branches(node: Node, types: Inference, opset: int) -> bool:
    """Whether an old If's branches differ in shape, or a branch that is at fault may run all the same."""
    branches = _bodies(node, types)
    if len(branches) < 2:
        faulty = [body.graph for body in types.result_for(node).bodies if body not in branches]
        return any(may_contain_pooling(branch) for branch in node.subgraphs if branch in faulty)
    if opset >= _UNEQUAL_BRANCHES:
        return False
    then, otherwise = ([_dims(y, body) for y in body.graph.outputs] for body in branches)
    return then != otherwise or None in then


def may_contain_pooling(body: Graph) -> bool:
    """A pooling window that does not fit is a fault by the spec, but ONNX Runtime lets it overhang."""
    return any(isinstance(node.op, Pool | Call) for inner in body.walk() for node in inner.nodes)


def _has_a_body_that_cannot_run(node: Node, types: Inference, opset: int) -> bool:
    """The runtime checks the body of a loop even if it makes no trip."""
    return not _bodies(node, types) and not is_idle_loop(node, types)


def is_idle_loop(node: Node, types: Inference) -> bool:
    """Whether it is a Loop that can make no trip, and of which only the carried values are used. It can be removed."""
    if not node.op.is_a(ops.Loop) or _bodies(node, types):
        return False
    condition, carried = node.input(1), node.inputs[2:]
    never_starts = condition is not None and inner_tensor_type(types.type(condition)).values == (False,)
    may_start = not never_starts and node.op.max_trip_count(types.operand_types(node)) > 0
    if may_start and may_contain_pooling(node.subgraphs[0]):
        return False
    return bool(carried) and not any(value.is_used for value in node.outputs[len(carried) :])


def _may_turn_out_disputed(node: Node, types: Inference, opset: int) -> bool:
    """Whether only folding would tell if a Slice goes backward to the greatest integer."""
    ends, steps = node.input(2), node.input(4)
    if ends is None or steps is None:
        return False
    return _may_fold_to(steps, types, lambda step: step < 0) and _may_fold_to(
        ends, types, _GREATEST_INTEGERS.__contains__
    )


def _may_fold_to(value: Value, types: Inference, test: Callable[[int], bool]) -> bool:
    """Whether an element that passes the test is known, or may be found by folding what inference does not trace."""
    kind = inner_tensor_type(types.type(value))
    if kind.values is not None:
        return any(map(test, kind.values))
    items = kind.elements or [None]
    if any(isinstance(item, int) and test(item) for item in items):
        return True
    symbols = (symbol for item in items for symbol in getattr(item, "variables", ()))
    is_untraced = any(item is None for item in items) or any(symbol.origin is Origin.VALUE for symbol in symbols)
    return is_untraced and set(ancestors([value.node])).isdisjoint(x.node for x in types.graph.inputs)


def _has_values_of_hidden_width(node: Node, types: Inference, opset: int) -> bool:
    """`onnx` takes a size of the values that it does not know for 0: the width at rank 3, and the scores' length."""
    if not node.op.is_a(ops.Attention):
        return False
    values = node.inputs[2]
    dims = _dims(values, types)
    if dims is None or len(node.outputs) > 3:
        return True
    return len(dims) == 3 and not (dims[2].is_static and _has_plain_width(values, types))


def _has_plain_width(value: Value, types: Inference) -> bool:
    """Whether `onnx` too will know the static last dim of a value, once constants are folded."""

    def has_known_sizes(node: Node) -> bool:
        return node.op.is_registered and all(inner_tensor_type(types.type(x)).is_constant for x in _size_operands(node))

    def is_like_the_value(x: Value | None) -> bool:
        dims = x and _dims(x, types)
        return dims is not None and len(dims) == 3 and dims[2].is_static and dims[2] != 1

    while has_known_sizes(node := value.node):
        if node.op.is_a(ops.MatMul) and node.inputs[1].tensor is not None:
            return True
        if (earlier := next(filter(is_like_the_value, node.inputs), None)) is None:
            break
        value = earlier
    return all(map(has_known_sizes, ancestors([value.node])))


def _has_statistics_of_several_axes(node: Node, types: Inference, opset: int) -> bool:
    """ONNX Runtime infers the second output of its SimplifiedLayerNormalization as if one axis were normalised."""
    axis, dims = node.op.undeclared_attributes().get("axis", -1), _dims(node.inputs[0], types)
    return len(node.outputs) > 1 and axis != -1 and (dims is None or axis != len(dims) - 1)


def _adds_to_same_padding(node: Node, types: Inference, opset: int) -> bool:
    """With SAME padding, `onnx` adds a ConvTranspose's `output_padding` to the size that the spec prescribes."""
    op = node.op
    if not isinstance(op, ops.ConvTranspose) or op.output_shape:
        return False
    return op.auto_pad in (PadType.SAME_UPPER, PadType.SAME_LOWER) and any(op.output_padding)


def _scales_by_rounding_up(node: Node, types: Inference, opset: int) -> bool:
    """A runtime scales a size in float32, and `onnx` in float64. So 10 times 0.7 is 7 for one and 6 for the other."""
    op, given = node.op, node.input(2)
    before, after = _dims(node.inputs[0], types), _dims(node.outputs[0], types)
    if not isinstance(op, ops.Resize) or given is None or before is None or after is None:
        return False
    for axis, scale in zip(op.axes or range(len(before)), inner_tensor_type(types.type(given)).values or ()):
        size, scaled = before[axis].value, after[axis].value
        if size is not None and scaled is not None and not scaled <= size * scale < scaled + 1:
            return True
    return False


def _may_drop_its_last_window(node: Node, types: Inference, opset: int) -> bool:
    """With `ceil_mode`, runtimes drop a last window that starts after the input. At first, `onnx` counted it."""
    x = types.type(node.inputs[0])
    if opset >= _LAST_WINDOW_DROPPED or not isinstance(x, TensorType):
        return False
    window, y = node.op.sliding_window([x]), inner_tensor_type(types.type(node.outputs[0]))
    if window is None or window.rounding_type is RoundingType.FLOOR or None in (x.known_dims, y.known_dims):
        return False
    axes = zip(x.dims[2:], y.dims[2:], *window.pads(x.dims[2:]), window.extents, window.strides)
    for size, count, before, after, extent, stride in axes:
        room = (size + before + after - extent).value
        if room is not None and count != -(-room // stride) + 1:
            return True
    return False


# These are facts about `onnx` and ONNX Runtime, and not about the ops, so they are listed here, by op name.
_MISREAD: dict[str, _Test] = {
    "Attention": _has_values_of_hidden_width,
    "AvgPool": _may_drop_its_last_window,
    "ConvTranspose": _adds_to_same_padding,
    "If": _has_misread_branches,
    "Loop": _has_a_body_that_cannot_run,
    "LpPool": _may_drop_its_last_window,
    "MaxPool": _may_drop_its_last_window,
    "Resize": _scales_by_rounding_up,
    "Scan": _has_a_body_that_cannot_run,
    "SimplifiedLayerNormalization": _has_statistics_of_several_axes,
    "Slice": _may_turn_out_disputed,
}


# What ONNX Runtime overwrites.


def _overwrites_statistics(node: Node, types: Inference, opset: int) -> bool:
    return isinstance(node.op, ops.BatchNormalization) and node.op.training_mode


def nodes_sharing_overwritten_memory(types: Inference, opset: int) -> set[Node]:
    """The nodes that overwrite an input, and those whose outputs lie in that input's memory."""
    found = set(_nodes_where(_overwrites_statistics, types, opset))
    pending: list[Value | None] = []
    for node in found:
        # A node that holds such a BatchNormalization may pass any of its operands to it.
        pending += node.inputs[3:] if _overwrites_statistics(node, types, opset) else node.operands
    while pending:
        value = pending.pop()
        if value is not None and value.node not in found:
            found.add(value.node)
            if value.node.op.is_view or value.node.op.is_a(ops.Dropout):
                pending.append(value.node.inputs[0])
            elif value.node.subgraphs or isinstance(value.node.op, Call):
                pending += value.node.operands
    return found
