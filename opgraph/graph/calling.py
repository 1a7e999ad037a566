"""Builds the node for a call of an op, such as `ops.Resize(mode="nearest")(image, scales=[1, 1, 2, 2])`.

The inputs of such a call come by position or by keyword, and may be plain Python numbers. `Node` turns numbers into
constants, of the element types that the op's `input_dtypes` asks for.
"""

from collections.abc import Mapping, Sequence

from opgraph.errors import CallError, InputTypeError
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
    try:
        return Node(op, inputs, name=name, outputs=output_count).outputs
    except InputTypeError:
        # A custom op need not declare `input_dtypes`, so its plain numbers may have got a type that its rule rejects.
        converted = None if op.is_builtin else _convert_numbers_like_first_value(inputs)
        if converted is None:
            raise
    return Node(op, converted, name=name, outputs=output_count).outputs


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
    if op.is_builtin and not named.keys() <= positions.keys():
        # ONNX's own names for the inputs work too. Only the ONNX format, a higher layer, can read its schemas.
        from opgraph.formats.onnx.reading.definitions import input_names

        onnx_positions = dict(zip(input_names(type(op)), range(len(signature.names))))
        positions = onnx_positions | positions
    try:
        arguments = bind_arguments(inputs, named, positions)
    except CallError as error:
        raise error.add_location(op.name) from None
    last_present = max((index for index, argument in arguments.items() if argument is not None), default=-1)
    return [arguments.get(index) for index in range(max(last_present + 1, signature.min_count))]
