"""Builds the node for a call of an op, such as `ops.Resize(mode="nearest")(image, scales=[1, 1, 2, 2])`.

The inputs of such a call come by position or by keyword, and may be plain Python numbers. `Node` turns numbers into
constants, of the element types that the op's `input_dtypes` asks for.
"""

from collections.abc import Mapping, Sequence

from opgraph.errors import ArityError, CallError, InputTypeError, ShapeError
from opgraph.graph.call_errors import (
    is_list_of_tensors,
    misplaced_attribute_error,
    packed_inputs_error,
    with_right_call,
)
from opgraph.graph.input_dtypes import PythonNumbers
from opgraph.graph.node import Node, as_value
from opgraph.graph.op import Op
from opgraph.graph.signatures import bind_arguments
from opgraph.graph.value import Value
from opgraph.types import ElementType


def call_op(
    op: Op, inputs: Sequence[object], named: Mapping[str, object], name: str, output_count: int | None
) -> Sequence[Value]:
    """Build a node that applies the op, and return its outputs.

    Args:
        op: The op to apply.
        inputs: The inputs that were passed by position.
        named: The inputs that were passed by keyword.
        name: The name of the node.
        output_count: The number of outputs, or None for the op's default.
    """
    if named:
        inputs = _bind_inputs(op, inputs, named)
    if len(inputs) == 1 and type(inputs[0]) is not Value and is_list_of_tensors(inputs[0]):
        # Such a list can be one tensor, so `Sum()([a, b])` would not fail, but give its only input instead of `a + b`.
        signature = op.declared_inputs()
        if signature.min_count > 1 or signature.variadic is not None:
            raise packed_inputs_error(op, inputs[0])
    try:
        return Node(op, inputs, name=name, outputs=output_count).outputs
    except ArityError as error:
        signature = op.declared_inputs()
        if signature.min_count <= len(inputs) <= signature.max_count:
            raise
        raise with_right_call(error, op, len(inputs)) from None
    except InputTypeError:
        # A custom op need not declare `input_dtypes`, so its plain numbers may have got a type that its rule rejects.
        converted = None if op.is_builtin else _convert_numbers_like_first_value(inputs)
        if converted is None:
            raise
    except ShapeError as error:
        is_from_conversion = error.node is None and bool(inputs) and is_list_of_tensors(inputs[-1])
        if is_from_conversion and (len(inputs) == 1 or op.declared_inputs().variadic is not None):
            raise packed_inputs_error(op, inputs[-1]) from None
        raise
    return Node(op, converted, name=name, outputs=output_count).outputs


def input_positions(op_class: type[Op]) -> dict[str, int]:
    """Return the index of the input that each keyword stands for. A built-in op takes ONNX's names besides its own."""
    names = op_class.declared_inputs().names
    positions = {name: index for index, name in enumerate(names)}
    if not op_class.is_builtin:
        return positions
    # Only the ONNX format, a higher layer, can read its schemas.
    from opgraph.formats.onnx.reading.definitions import input_names

    return dict(zip(input_names(op_class), range(len(names)))) | positions


def _convert_numbers_like_first_value(inputs: Sequence[object]) -> list[object] | None:
    """Turn the Python numbers among the inputs into constants with the element type of the first `Value` among them.

    Returns None if there are no numbers, or no such type, or if the type cannot hold them all.
    """
    dtype = next((x.dtype for x in inputs if isinstance(x, Value)), ElementType.DYNAMIC)
    numbers = {}
    for index, x in enumerate(inputs):
        group = PythonNumbers.of(x)
        if group is not None:
            numbers[index] = group
    if dtype is ElementType.DYNAMIC or not numbers or not all(group.fit(dtype) for group in numbers.values()):
        return None
    return [as_value(x, dtype) if index in numbers else x for index, x in enumerate(inputs)]


def _bind_inputs(op: Op, inputs: Sequence[object], named: Mapping[str, object]) -> list[object]:
    """Return all the inputs in order, with None for each that is left out. Optional ones at the end are dropped."""
    signature = op.declared_inputs()
    positions = {name: index for index, name in enumerate(signature.names)}
    if not named.keys() <= positions.keys():
        positions = input_positions(type(op))
    try:
        arguments = bind_arguments(inputs, named, positions)
    except CallError as error:
        raise misplaced_attribute_error(op, named, positions) or error.add_location(op.name) from None
    last_present = max((index for index, argument in arguments.items() if argument is not None), default=-1)
    return [arguments.get(index) for index in range(max(last_present + 1, signature.min_count))]
