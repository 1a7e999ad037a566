"""Explains why a tensor whose shape depends on the data has no receptive field, and what to ask about instead.

A speech synthesiser first predicts durations, which set the length of all that follows. Its decoder is convolutional
all the same, and has a field once it is cut out of the model. A detector ends in a selection of boxes, and it is the
tensors before that which have a field.
"""

import shlex

from opgraph import ops
from opgraph.analysis.axis_flow import AxisFlow, FlowStep
from opgraph.errors import ShapeError
from opgraph.graph import Node, Value
from opgraph.graph.traversal import ancestors
from opgraph.types import TensorType
from opgraph.types.value_types import dims_in

_CONVOLUTIONS = (ops.Conv, ops.ConvTranspose)


def unknown_shape_error(flow: AxisFlow, name: str) -> ShapeError:
    """Return the error for asking about a tensor whose shape is not static in a flow."""
    message = f"{name!r} has no receptive field, as its shape does not follow from the input sizes"
    # The walk goes back through the tensors of unknown shape. Where just one is pending, the model can be cut there.
    pending = {flow.find_tensor(name)}
    origin: FlowStep | None = None
    has_convolution, cut = False, None
    for step in reversed(flow.steps):
        if pending.isdisjoint(step.outputs):
            continue
        origin = step
        has_convolution |= step.op.is_a(_CONVOLUTIONS)
        pending.difference_update(step.outputs)
        pending.update(x for x in step.inputs if x is not None and flow.types[x].static_shape is None)
        first = step.node.inputs[0] if step.node.inputs else None
        if has_convolution and first is not None and pending == {flow.find_tensor(first.name)}:
            cut = first.name if step.op.is_a(_CONVOLUTIONS) else cut
    if origin is None:
        return ShapeError(f"{message}; declare the shape of the input")

    message += f". Shapes are unknown from {origin.node} onward"
    advice = branch_advice(origin.node)
    if advice is not None:
        return ShapeError(f"{message}. {advice}")
    error = ShapeError(message)
    earlier = _last_known_tensor(flow, name, origin)
    if earlier is not None:
        error.add_note("Ask about an earlier tensor:")
        error.add_note(f"  opgraph field MODEL {shlex.quote(earlier.name)}")
    if cut is not None:
        error.add_note("For the field of the last layers, cut them out:")
        error.add_note(f"  opgraph cut MODEL part.onnx --from {shlex.quote(cut)} --to {shlex.quote(name)}")
        error.add_note("  opgraph field part.onnx")
    return error


def branch_advice(node: Node) -> str | None:
    """If a node is an If whose branch one input of the model chooses, return how to have the field follow a branch."""
    option = branch_option(node)
    return None if option is None else f"An input chooses the branch of an If. To look inside it, add {option}"


def branch_option(node: Node) -> str | None:
    """If a node is an If whose branch one input of the model chooses, return the option that fixes that input."""
    condition = node.inputs[0] if node.op.is_a(ops.If) else None
    if condition is None or node.graph is None:
        return None
    upstream = set(ancestors([condition.node]))
    inputs = [value for value in node.graph.required_inputs if value.node in upstream]
    if len(inputs) != 1:
        return None
    (value,) = inputs
    if value is not condition and any(dim.value != 1 for dim in dims_in(value.type)):
        return None  # That is the model's data, such as an image, and no switch.
    is_flag = isinstance(value.type, TensorType) and value.type.dtype.numpy.kind == "b"
    return f"--value {shlex.quote(value.name)}={'true (or false)' if is_flag else 'VALUE'}"


def _last_known_tensor(flow: AxisFlow, name: str, origin: FlowStep) -> Value | None:
    """Return the output of the last convolution of known shape before a tensor, or else an input of `origin`."""
    needed: set[int | None] = {flow.find_tensor(name)}
    candidates = origin.node.operands
    for step in reversed(flow.steps):
        if not needed.isdisjoint(step.outputs):
            if step.op.is_a(_CONVOLUTIONS) and step.links and flow.holds_data[step.outputs[0]]:
                candidates = step.node.outputs
                break
            needed.update(step.inputs)
    for value in candidates:
        if value is not None and value.name not in flow.inputs:
            tensor = flow.find_tensor(value.name)
            if flow.holds_data[tensor] and flow.shape(tensor):
                return value
    return None
