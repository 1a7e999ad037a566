"""What the `onnx` package knows of an op class: its inputs' names and, for a rare op, its whole definition."""

from onnx import IR_VERSION, helper

from opgraph.formats.onnx.op_mapping import OP_TYPES, onnx_attribute_name
from opgraph.formats.onnx.reading.delegation import Delegated
from opgraph.formats.onnx.reading.functions import ForeignNode, FunctionCall, FunctionTable
from opgraph.formats.onnx.reading.importer import read_function_body
from opgraph.formats.onnx.schemas import NEWEST_OPSET, find_spec, op_spec
from opgraph.formats.onnx.sources import ReadSettings
from opgraph.formats.onnx.tensors import CODES
from opgraph.graph import Op
from opgraph.ops.foreign import Foreign
from opgraph.types import ElementType


def input_names(kind: type[Op]) -> list[str]:
    spec = find_spec(OP_TYPES.get(kind, kind.__name__), NEWEST_OPSET)
    return [formal.name for formal in spec._schema.inputs if formal.option.name != "Variadic"] if spec else []


def definition_of(op: Op, present: tuple[bool, ...], outputs: int) -> Foreign:
    """An op that infers and computes for this one. The op keeps it, and with it the function bodies made so far."""
    kept: dict[object, Foreign] = op.__dict__.setdefault("_definitions", {})
    if (present, outputs) not in kept:
        kept[present, outputs] = _defined(op, present, outputs)
    return kept[present, outputs]


def _defined(op: Op, present: tuple[bool, ...], outputs: int) -> Foreign:
    spec = op_spec(next(OP_TYPES[kind] for kind in type(op).__mro__ if kind in OP_TYPES))
    inputs = ["in" if is_present else "" for is_present in present]
    while not inputs[-1]:
        inputs.pop()
    node = helper.make_node(spec.name, inputs, ["out"] * outputs)
    for field, value in op.field_values().items():
        if (name := onnx_attribute_name(field)) in spec.defaults and value is not None:
            code = CODES[value] if isinstance(value, ElementType) else value
            node.attribute.append(helper.make_attribute(name, code, attr_type=spec._attribute_types[name]))
    functions = FunctionTable([], ReadSettings(IR_VERSION, frozenset(), overhang=False), read_function_body)
    definition = ForeignNode.from_proto(node, NEWEST_OPSET, {"": NEWEST_OPSET}, functions)
    return (FunctionCall if definition.has_standard_body else Delegated)(op_type=spec.name, payload=definition)
