"""Finds the nodes that cannot run in float16, and for the others, which of their tensors then change their type."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from opgraph import ops
from opgraph.errors import FormatError, OpgraphError
from opgraph.graph import Graph, Node, Value, parameter
from opgraph.graph.graph import non_constant_nodes
from opgraph.graph.target import DEFAULT_OPSET
from opgraph.ops.foreign import Foreign
from opgraph.precision.choices import Cause, Choices, has_float32
from opgraph.types import ElementType, OptionalType, SequenceType, TensorType

if TYPE_CHECKING:
    from opgraph.formats.onnx.float16_forms import Float16Form

_FLOAT32 = ElementType.FLOAT32


def keep_unconvertible(graph: Graph, choices: Choices) -> None:
    """Keep the nodes that have no float16 form, and those that share a sequence with a node that is kept."""
    forms = graph.cached(float16_forms)
    for node, form in forms.items():
        if isinstance(form, str):
            choices.keep([node], Cause.NO_FLOAT16_FORM, form)
    for group in graph.cached(_nodes_sharing_sequences):
        for node in group:
            if node in choices.kept or isinstance(forms[node], str):
                cause = choices.kept[node].cause if node in choices.kept else Cause.NO_FLOAT16_FORM
                choices.keep(group, cause, f"it shares a sequence with {node}")
                break


def float16_forms(graph: Graph) -> dict[Node, Float16Form | str]:
    """Return the float16 form of each node that reads or gives float32, or the reason why it has none."""
    opset = graph.opsets.get("", DEFAULT_OPSET)
    forms: dict[Node, Float16Form | str] = {}
    sealed: set[Graph] = set()  # The subgraphs of ops that are not known, which may run them in any way.
    for scope in graph.walk():
        for node in non_constant_nodes(scope):
            if scope in sealed or not node.op.is_registered or not node.op.is_builtin:
                sealed.update(node.subgraphs)
            # In a branch that can never run, not even the captured values have types.
            if has_float32(node) or any(_sequences_of(node)):
                forms[node] = "it lies inside an op that is not known" if scope in sealed else _form(node, opset)
    return forms


def _form(node: Node, opset: int) -> Float16Form | str:
    # This import loads the `onnx` package, which `from opgraph import *` must not.
    from opgraph.formats.onnx.float16_forms import foreign_float16_form, standard_float16_form, whole_form

    op = node.op
    if not op.is_builtin:
        return "it is a custom op"
    inner_values = [value for subgraph in node.subgraphs for value in (*subgraph.inputs, *subgraph.outputs)]
    used_outputs = [value for value in node.outputs if value.is_used]
    values = [value for value in (*node.inputs, *used_outputs, *inner_values) if value is not None]
    if reason := _why_types_must_stay(values):
        return "the op is not known" if type(op) is ops.Opaque else reason
    if _is_quantized(node):
        return "it is part of a quantised computation"
    if isinstance(op, Foreign):
        return foreign_float16_form(node)
    if op.is_a(ops.BitCast):
        return "it depends on the bits of float32"
    if op.is_a((ops.Cast, ops.CastLike)) and node.outputs[0].dtype is ElementType.STRING:
        return "it writes the digits of float32"
    if node.subgraphs or op.is_a((ops.Cast, ops.CastLike, ops.ConstantOfShape)):
        return whole_form(node)
    try:
        return standard_float16_form(node, opset)
    except FormatError:
        return _form_by_inference(node)


def _why_types_must_stay(values: list[Value]) -> str | None:
    """Return why a node with these inputs and outputs cannot change its types, whatever its op is, or None."""
    for value in values:
        value_type = value.local_type
        if value.dtype is ElementType.DYNAMIC:
            return f"the type of {value.name!r} is not known"
        if value.dtype is not _FLOAT32 or isinstance(value_type, TensorType):
            continue
        if not isinstance(value_type, SequenceType):
            return f"no Cast takes {'an optional' if isinstance(value_type, OptionalType) else 'a map'}"
        origin = captured_value(value)
        if origin.is_output or value.is_output or origin in origin.node.graph.inputs:
            return "no Cast takes a sequence, and this one enters or leaves a graph"
    return None


def _is_quantized(node: Node) -> bool:
    """Return whether a node quantises or dequantises, or lies between two such nodes and so stands for an integer op.

    A runtime replaces such a pattern by one integer kernel, and would no longer find it if a Cast lay within it.
    """
    if node.op.dequantizes or _quantizes(node):
        return True
    activations = (ops.Relu, ops.Clip)  # Runtimes fold these into the quantisation that follows.
    first, last = node, node
    if node.op.is_a(activations) and not node.inputs[0].node.op.dequantizes:
        first = node.inputs[0].node
    elif len(users := _users(node)) == 1 and users[0].op.is_a(activations):
        last = users[0]
    computed = [x for x in first.inputs if x is not None and x.dtype is _FLOAT32 and x.tensor is None]
    if not computed or not all(x.node.op.dequantizes for x in computed):
        return False
    return bool(users := _users(last)) and all(map(_quantizes, users))


def _quantizes(node: Node) -> bool:
    return node.op.name == "QuantizeLinear"  # ONNX Runtime has an op of this name too.


def _users(node: Node) -> list[Node]:
    return [user for value in node.outputs for user in value.users]


def _form_by_inference(node: Node) -> Float16Form | str:
    """Return the form of a built-in op that ONNX lacks, by trying it on float16 data. Saving it as ONNX lowers it."""
    from opgraph.formats.onnx.float16_forms import Float16Form, whole_form

    declared = node.op.input_dtypes
    data = {i for i in whole_form(node).inputs if i == 0 or declared[min(i, len(declared) - 1)] == 0}
    inputs = list(node.inputs)
    for index, value in enumerate(inputs):
        if value is not None:
            value_type = value.tensor_type.like(dtype=ElementType.FLOAT16) if index in data else value.local_type
            inputs[index] = parameter(f"input_{index}", value_type)
    try:
        results = Node(node.op, inputs, outputs=len(node.outputs)).outputs
    except OpgraphError:
        return "it takes no float16"
    outputs = frozenset(i for i in whole_form(node).outputs if results[i].dtype is ElementType.FLOAT16)
    return Float16Form(frozenset(data), outputs) if data else "it takes no float16"


def captured_value(value: Value) -> Value:
    """Return the value of an enclosing graph that a subgraph's placeholder stands for. Others stand for themselves."""
    while (graph := value.node.graph).parent is not None and value in (captures := graph.cached(_capture_indices)):
        value = graph.captures[captures[value]]
    return value


def _capture_indices(subgraph: Graph) -> dict[Value, int]:
    return {placeholder: index for index, placeholder in enumerate(subgraph.placeholders)}


def _nodes_sharing_sequences(graph: Graph) -> list[list[Node]]:
    """Group the nodes that are connected by sequences of float32. No Cast takes one, so a group has one type."""
    nodes_by_sequence: dict[Value, list[Node]] = {}
    for node in graph.cached(float16_forms):
        for sequence in _sequences_of(node):
            nodes_by_sequence.setdefault(sequence, []).append(node)
    groups = []
    while nodes_by_sequence:
        _, pending = nodes_by_sequence.popitem()
        group: dict[Node, None] = {}
        while pending:
            node = pending.pop()
            group[node] = None
            for sequence in _sequences_of(node):
                pending += nodes_by_sequence.pop(sequence, ())
        groups.append(list(group))
    return groups


def _sequences_of(node: Node) -> Iterator[Value]:
    inner_outputs = [value for subgraph in node.subgraphs for value in subgraph.outputs]
    for value in (*node.inputs, *node.outputs, *inner_outputs):
        if value is not None:
            origin = captured_value(value)
            if isinstance(origin.local_type, SequenceType) and origin.dtype is _FLOAT32:
                yield origin
