"""Calling an op: inputs by position and by keyword."""

from collections.abc import Mapping, Sequence

from opgraph.errors import CallError, InputTypeError, unknown_name_error
from opgraph.graph.input_dtypes import PythonNumbers
from opgraph.graph.node import Node, as_value
from opgraph.graph.op import Op
from opgraph.graph.value import Value
from opgraph.types import ElementType
from opgraph.upcalls import Upcalls


def _add_node(
    op: Op, inputs: Sequence[object], named: Mapping[str, object], name: str, outputs: int | None
) -> Sequence[Value]:
    if named:
        inputs = _in_order(op, inputs, named)
    try:
        return Node(op, inputs, name=name, outputs=outputs).outputs
    except InputTypeError:
        # A user's op need not declare its `input_dtypes`. If it objects to plain numbers, they follow its first value.
        dtype = next((x.dtype for x in inputs if isinstance(x, Value)), ElementType.DYNAMIC)
        numbers = {at: found for at, x in enumerate(inputs) if (found := PythonNumbers.of(x))}
        if op.is_builtin or dtype is ElementType.DYNAMIC or not numbers:
            raise
        if not all(each.fit(dtype) for each in numbers.values()):
            raise
    converted = [as_value(x, dtype) if at in numbers else x for at, x in enumerate(inputs)]
    return Node(op, converted, name=name, outputs=outputs).outputs


def _in_order(op: Op, inputs: Sequence[object], named: Mapping[str, object]) -> list[object]:
    names = op.declared_inputs().names
    places = {name: at for at, name in enumerate(names)}
    if op.is_builtin and not named.keys() <= places.keys():
        places = dict(zip(Upcalls.onnx_inputs(type(op)), range(len(names)))) | places
    given = dict(enumerate(inputs))
    for name, value in named.items():
        if name not in places:
            raise CallError(str(unknown_name_error("input", name, places))).add_location(op.name)
        if places[name] in given:
            raise CallError(f"input {name!r} is given twice").add_location(op.name)
        given[places[name]] = value
    last = max((at for at, value in given.items() if value is not None), default=-1)
    return [given.get(at) for at in range(max(last + 1, op.declared_inputs().required))]


Op._add_node = _add_node
