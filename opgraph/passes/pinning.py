"""Finds the *pinned* nodes: those that passes leave alone, as ONNX Runtime would notice an equivalent rewrite.

There are two reasons to pin a node.

1. A runtime checks a model with `onnx`'s shape inference when it loads it, and that inference is wrong about a few
   nodes that run well. We call those nodes *misread*. A model with one loads only while the inference knows too few
   sizes to find a contradiction. Folding a Reshape's target, say, would tell it more. So the nodes that hide sizes
   around a misread node are pinned.

   For example, `onnx` may count 4 windows for a MaxPool that really has 3. If the result is added to a tensor that is
   reshaped to 3 by a computed target, the model loads. With that target folded, `onnx` sees 4 + 3 and refuses it.

2. A BatchNormalization in training mode writes its new statistics over its inputs. So those inputs must keep their own
   memory: they may not be merged with equal values, nor become constants, which would carry over from run to run.

Below, a node is *disputed* if inference has found that the runtimes and the spec disagree on its result, and the
*bodies* of a node are the inference results of the subgraphs or the function that it can run without error.
"""

from collections.abc import Callable, Iterable, Iterator

from opgraph import ops
from opgraph.dims import Dim
from opgraph.dims.atoms import Origin
from opgraph.graph import Graph, Node, Op, Value
from opgraph.graph.graph import nodes_with_subgraphs, non_constant_nodes, select_nodes
from opgraph.graph.inference.engine import Inference
from opgraph.graph.op_table import OpClassCache
from opgraph.graph.traits import is_data_input
from opgraph.graph.traversal import ancestors
from opgraph.graph.window import PadType, RoundingType
from opgraph.ops.foreign import Call
from opgraph.ops.pooling.sliding import Pool
from opgraph.types import TensorType
from opgraph.types.value_types import inner_tensor_type

_NodeTest = Callable[[Node, Inference, int], bool]  # The arguments are a node, the types of its graph, and the opset.

_OPSET_ALLOWING_UNEQUAL_BRANCHES = 11  # From this opset on, an If's branches may differ in shape.
_OPSET_DROPPING_LAST_WINDOW = 22  # From this opset on, `onnx` drops a window that starts in the padding.
_OPS_SIZED_BY_FLOATS = (ops.Resize, ops.Range, ops.OneHot)
_GREATEST_INTEGERS = (2**31 - 1, 2**63 - 1)


def nodes_hiding_sizes(types: Inference, opset: int) -> set[Node]:
    """Return the nodes that keep `onnx`'s inference from finding a contradiction in a model that runs."""
    misread = _find_nodes(_is_misread, types, opset)
    if not misread:
        return set()
    # A wrong size travels downstream, and may meet a right one from any other input of the nodes there.
    region = ancestors(_with_descendants(misread, types.graph.nodes))
    hiding = set(misread)
    for node in region:
        if _bodies(node, types) or node.subgraphs:  # A subgraph or a function may use any operand as a size.
            size_operands = [value for value in node.operands if value is not None]
        else:
            size_operands = list(_size_inputs(node))
        size_producers = [value.node for value in size_operands if value.tensor is None]
        if size_producers or node.subgraphs or not node.op.is_registered:
            hiding.update([node, *size_producers])
    # Folding further down could also write a hidden size into the model, so the region is pinned from there on.
    return {node for node in _with_descendants(hiding, region) if node.operands}


def nodes_with_misread_sizes(types: Inference, opset: int) -> list[Node]:
    """Return the nodes to whose outputs `onnx` gives the right rank but a wrong size. Subgraphs are not searched."""
    size_tests = (_may_drop_its_last_window, _adds_to_same_padding, _scales_by_rounding_up)
    misread = []
    for node in types.graph.cached(_suspect_nodes):
        test = _MISREAD_TESTS.get(node.op.name)
        if test in size_tests and test(node, types, opset):
            misread.append(node)
    return misread


def nodes_sharing_overwritten_memory(types: Inference, opset: int) -> set[Node]:
    """Return the nodes that overwrite an input, and those whose outputs lie in that input's memory."""
    pinned = set(_find_nodes(_overwrites_statistics, types, opset))
    overwritten: list[Value | None] = []
    for node in pinned:
        if _overwrites_statistics(node, types, opset):
            overwritten += node.inputs[3:]  # These are the running mean and variance.
        else:  # The BatchNormalization lies in a subgraph or function, which may pass any of the operands to it.
            overwritten += node.operands

    while overwritten:
        value = overwritten.pop()
        if value is None or value.node in pinned:
            continue
        producer = value.node
        pinned.add(producer)
        # These producers may hand on the memory of an operand without copying it.
        if producer.op.is_view or producer.op.is_a(ops.Dropout):
            overwritten.append(producer.inputs[0])
        elif producer.subgraphs or isinstance(producer.op, Call):
            overwritten += producer.operands
    return pinned


def _overwrites_statistics(node: Node, types: Inference, opset: int) -> bool:
    return _is_training(node.op)


def _is_training(op: Op) -> bool:
    return isinstance(op, ops.BatchNormalization) and op.training_mode


# Searching the graph.


def _find_nodes(
    test: _NodeTest, types: Inference, opset: int, searched: dict[Inference, list[Node]] | None = None
) -> list[Node]:
    """Return the nodes that pass a test, or that run a subgraph or a function in which some node does.

    `searched` has the answer for each body so far. Equal calls of a function share one, which is then searched once.
    """
    searched = {} if searched is None else searched
    if types not in searched:
        found = []
        for node in types.graph.cached(non_constant_nodes if types.has_disputes else _suspect_nodes):
            op = node.op
            bodies = _bodies(node, types) if op.subgraphs or isinstance(op, Call) else ()
            if test(node, types, opset) or (bodies and any(_find_nodes(test, x, opset, searched) for x in bodies)):
                found.append(node)
        searched[types] = found
    return searched[types]


def _suspect_nodes(graph: Graph) -> list[Node]:
    """Return the few nodes that can be a reason for pinning in a model where no node is disputed."""
    suspects = [node for node in select_nodes(graph, _MAY_BE_SUSPECT) if _is_suspect(node)]
    return list(dict.fromkeys([*suspects, *nodes_with_subgraphs(graph)]))


def _is_suspect(node: Node) -> bool:
    op = node.op
    if type(op) is ops.Slice:
        return _may_have_negative_step(node)
    return op.name in _MISREAD_TESTS or isinstance(op, Call) or _is_training(op)


def _may_have_negative_step(node: Node) -> bool:
    """Return False if a Slice has no steps, or constant ones of which none is negative."""
    steps = node.input(4)
    if steps is None:
        return False
    numbers = None if steps.tensor is None else steps.tensor.type.values
    return numbers is None or min(numbers, default=0) < 0


def _may_be_suspect(op_class: type[Op]) -> bool:
    has_own_names = op_class.name is not Op.name  # Otherwise each op is named after its class.
    return has_own_names or op_class.__name__ in _MISREAD_TESTS or issubclass(op_class, Call | ops.BatchNormalization)


_MAY_BE_SUSPECT = OpClassCache(_may_be_suspect)


def _with_descendants(roots: Iterable[Node], sorted_nodes: Iterable[Node]) -> list[Node]:
    """Return those of the topologically sorted nodes that are among the roots, or downstream of one."""
    reached = set(roots)
    result = []
    for node in sorted_nodes:
        if node in reached or any(value is not None and value.node in reached for value in node.operands):
            reached.add(node)
            result.append(node)
    return result


def _size_inputs(node: Node) -> Iterator[Value]:
    """Yield the inputs whose values may decide an output's shape, such as a Reshape's target or a Resize's scales."""
    op = node.op
    if op.is_elementwise or op.sums_products:
        return
    for position, value in enumerate(node.inputs):
        if value is None or is_data_input(op, position):
            continue
        tensor_type = inner_tensor_type(value.local_type)
        may_be_list = tensor_type.known_dims is None or tensor_type.rank <= 1
        if may_be_list and (tensor_type.dtype.is_integer or op.is_a(_OPS_SIZED_BY_FLOATS)):
            yield value


def _bodies(node: Node, types: Inference) -> list[Inference]:
    """Return the types of the node's local function, or of those of its subgraphs that can run without error."""
    if isinstance(node.op, Call) and node.op.is_local:
        bodies = [types.callee(node)]
    else:
        bodies = [types.body(node, subgraph) for subgraph in node.subgraphs]
    return [body for body in bodies if body is not None]


def _tensor_type(value: Value, types: Inference) -> TensorType:
    """Return the type of a tensor, or of the tensors in a sequence or an optional."""
    return inner_tensor_type(types.type(value))


def _known_dims(value: Value, types: Inference) -> tuple[Dim, ...] | None:
    return _tensor_type(value, types).known_dims


# What `onnx` infers wrongly. `_MISREAD_TESTS`, at the end, says which test is for which op.


def _is_misread(node: Node, types: Inference, opset: int) -> bool:
    """Return whether `onnx` may reject the node, or give it wrong shapes, once it sees the sizes of its inputs."""
    if types.has_disputes and types.result_for(node).is_disputed and _has_disputed_shape(node, types):
        return True
    test = _MISREAD_TESTS.get(node.op.name)
    return test is not None and test(node, types, opset)


def _has_disputed_shape(node: Node, types: Inference) -> bool:
    """Return whether the dispute over a node may concern its output shapes, and not only its numbers.

    Inference gives a disputed node only the sizes that both sides agree on, so a new unknown size shows a disagreement.
    """
    # A computed list of integers may also turn out to be one that `onnx` rejects.
    if any(value.tensor is None and value.dtype.is_integer for value in _size_inputs(node)):
        return True
    operand_dims: set[Dim] = set()
    for operand_type in types.operand_types(node):
        if operand_type is not None:
            operand_dims.update(inner_tensor_type(operand_type).known_dims or ())
    for output_type in types.result_for(node).types:
        dims = inner_tensor_type(output_type).known_dims
        if dims is None or not all(dim.is_known or dim in operand_dims for dim in dims):
            return True
    return False


def _has_misread_branches(node: Node, types: Inference, opset: int) -> bool:
    """Return whether an If has a faulty branch that may run anyway, or branches of unequal shapes at an old opset."""
    branches = _bodies(node, types)
    if len(branches) < 2:
        faulty = [body.graph for body in types.result_for(node).bodies if body not in branches]
        return any(may_contain_pooling(branch) for branch in node.subgraphs if branch in faulty)
    if opset >= _OPSET_ALLOWING_UNEQUAL_BRANCHES:
        return False
    then_branch, else_branch = branches
    then_shapes = [_known_dims(value, then_branch) for value in then_branch.graph.outputs]
    else_shapes = [_known_dims(value, else_branch) for value in else_branch.graph.outputs]
    return then_shapes != else_shapes or None in then_shapes


def may_contain_pooling(body: Graph) -> bool:
    """Return whether the graph or one of its subgraphs has a pooling, or calls a function, which might have one.

    Such a graph may run although inference finds an error in it: a pooling window that does not fit is an error by the
    spec, but ONNX Runtime lets it overhang.
    """
    return any(isinstance(node.op, Pool | Call) for graph in body.walk() for node in graph.nodes)


def _has_a_body_that_cannot_run(node: Node, types: Inference, opset: int) -> bool:
    """Return whether a Loop or Scan has a body that cannot run, and that cannot be removed either.

    The runtime checks the body of a loop even if the loop makes no trip.
    """
    return not _bodies(node, types) and not is_idle_loop(node, types)


def is_idle_loop(node: Node, types: Inference) -> bool:
    """Return whether the node is a Loop that can be replaced by the initial values of what it carries.

    That is so if the Loop can complete no trip, and none of its scan outputs is used.
    """
    if not node.op.is_a(ops.Loop) or _bodies(node, types):
        return False
    condition, carried = node.input(1), node.inputs[2:]
    never_starts = condition is not None and _tensor_type(condition, types).values == (False,)
    may_start = not never_starts and node.op.max_trip_count(types.operand_types(node)) > 0
    if may_start and may_contain_pooling(node.subgraphs[0]):
        return False
    scan_outputs = node.outputs[len(carried) :]
    return bool(carried) and not any(value.is_used for value in scan_outputs)


def _may_turn_out_disputed(node: Node, types: Inference, opset: int) -> bool:
    """Return whether folding may reveal that a Slice goes backward to the greatest integer, which is disputed."""
    ends, steps = node.input(2), node.input(4)
    if ends is None or steps is None:
        return False
    may_go_backward = _may_fold_to(steps, types, lambda step: step < 0)
    return may_go_backward and _may_fold_to(ends, types, lambda end: end in _GREATEST_INTEGERS)


def _may_fold_to(value: Value, types: Inference, test: Callable[[int], bool]) -> bool:
    """Return whether an element of the value is known to pass the test, or might be once constants are folded."""
    tensor_type = _tensor_type(value, types)
    if tensor_type.values is not None:
        return any(map(test, tensor_type.values))
    elements = tensor_type.elements or [None]
    if any(isinstance(element, int) and test(element) for element in elements):
        return True
    # Folding can find an element that inference could not track, but only if it depends on no input of the graph.
    if not any(map(_is_untracked, elements)):
        return False
    upstream = set(ancestors([value.node]))
    return upstream.isdisjoint(graph_input.node for graph_input in types.graph.inputs)


def _is_untracked(element: object) -> bool:
    """Return whether inference knows nothing of an element, or only a formula of some tensor's unknown elements."""
    return element is None or any(symbol.origin is Origin.VALUE for symbol in getattr(element, "variables", ()))


def _has_values_of_hidden_width(node: Node, types: Inference, opset: int) -> bool:
    """Return whether `onnx` may not know a size of an Attention's input V, which it then takes to be 0.

    It does that with the width of a V of rank 3, and with the sequence length in the fourth output, the scores.
    """
    if not node.op.is_a(ops.Attention):
        return False
    values = node.inputs[2]
    dims = _known_dims(values, types)
    if dims is None or len(node.outputs) > 3:
        return True
    return len(dims) == 3 and not (dims[2].is_static and _is_width_visible_to_onnx(values, types))


def _is_width_visible_to_onnx(value: Value, types: Inference) -> bool:
    """Return whether `onnx` too will know the static last dim of a value of rank 3, once constants are folded.

    It will if the dim comes straight from the weights of a MatMul, or if no computed size lies upstream of it.
    """

    def has_constant_size_inputs(node: Node) -> bool:
        return node.op.is_registered and all(_tensor_type(size, types).is_constant for size in _size_inputs(node))

    def may_supply_width(operand: Value | None) -> bool:
        dims = None if operand is None else _known_dims(operand, types)
        return dims is not None and len(dims) == 3 and dims[2].is_static and dims[2] != 1

    while has_constant_size_inputs(value.node):
        node = value.node
        if node.op.is_a(ops.MatMul) and node.inputs[1].tensor is not None:
            return True
        source = next(filter(may_supply_width, node.inputs), None)
        if source is None:
            break
        value = source
    return all(map(has_constant_size_inputs, ancestors([value.node])))


def _has_statistics_of_several_axes(node: Node, types: Inference, opset: int) -> bool:
    """Return whether a SimplifiedLayerNormalization has its second output, and may normalize several axes.

    ONNX Runtime infers the shape of that output as if only one axis were normalized.
    """
    axis = node.op.undeclared_attributes().get("axis", -1)
    dims = _known_dims(node.inputs[0], types)
    is_last_axis = axis == -1 or (dims is not None and axis == len(dims) - 1)
    return len(node.outputs) > 1 and not is_last_axis


def _adds_to_same_padding(node: Node, types: Inference, opset: int) -> bool:
    """Return whether a ConvTranspose has SAME padding and an `output_padding`, which `onnx` wrongly adds on."""
    op = node.op
    if not isinstance(op, ops.ConvTranspose) or op.output_shape:
        return False
    return op.auto_pad in (PadType.SAME_UPPER, PadType.SAME_LOWER) and any(op.output_padding)


def _scales_by_rounding_up(node: Node, types: Inference, opset: int) -> bool:
    """Return whether `onnx` gets another size for a Resize than a runtime does.

    A runtime scales a size in float32, and `onnx` in float64. So 10 times 0.7 is 7 for the one and 6 for the other.
    """
    op, scales = node.op, node.input(2)
    input_dims, output_dims = _known_dims(node.inputs[0], types), _known_dims(node.outputs[0], types)
    if not isinstance(op, ops.Resize) or scales is None or input_dims is None or output_dims is None:
        return False
    axes = op.axes or range(len(input_dims))
    for axis, scale in zip(axes, _tensor_type(scales, types).values or ()):
        size, scaled_size = input_dims[axis].value, output_dims[axis].value
        if size is not None and scaled_size is not None and not scaled_size <= size * scale < scaled_size + 1:
            return True
    return False


def _may_drop_its_last_window(node: Node, types: Inference, opset: int) -> bool:
    """Return whether `onnx` counts one window too many for a pooling with `ceil_mode`.

    Runtimes drop a last window that starts after the end of the input. At older opsets, `onnx` counts it.
    """
    input_type = types.type(node.inputs[0])
    if opset >= _OPSET_DROPPING_LAST_WINDOW or not isinstance(input_type, TensorType):
        return False
    window = node.op.sliding_window([input_type])
    output_type = _tensor_type(node.outputs[0], types)
    if window is None or window.rounding_type is RoundingType.FLOOR:
        return False
    if input_type.known_dims is None or output_type.known_dims is None:
        return False
    sizes, window_counts = input_type.dims[2:], output_type.dims[2:]
    axes = zip(sizes, window_counts, *window.pads(sizes), window.extents, window.strides)
    for size, window_count, pad_begin, pad_end, extent, stride in axes:
        room_to_slide = (size + pad_begin + pad_end - extent).value
        if room_to_slide is None:
            continue
        count_by_onnx = (room_to_slide + stride - 1) // stride + 1
        if window_count != count_by_onnx:
            return True
    return False


# These are properties of `onnx` and ONNX Runtime, and not of the ops, so they are listed here and not as traits.
_MISREAD_TESTS: dict[str, _NodeTest] = {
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
