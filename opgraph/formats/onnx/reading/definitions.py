"""Lets a built-in op borrow its shape rule and kernel, and the names of its inputs, from the `onnx` package.

Some rare built-in ops (see `opgraph.ops.onnx_defined`) declare only their attributes and inputs, and have no shape rule
or kernel of their own. `foreign_op_for` turns such an op into an ONNX node at the newest opset, and wraps that node in
a foreign op, as the importer does for a node that has no class. The foreign op then infers and computes for the rare
one, through ONNX's function body if there is one, and otherwise through the `onnx` package's own code.
"""

from onnx import IR_VERSION, NodeProto, helper

from opgraph.errors import FormatError
from opgraph.formats.onnx.installed import needs_release
from opgraph.formats.onnx.op_mapping import OP_TYPES, onnx_attribute_name
from opgraph.formats.onnx.reading.delegation import Delegated
from opgraph.formats.onnx.reading.functions import ForeignNode, FunctionCall, FunctionTable
from opgraph.formats.onnx.reading.importer import read_function_body
from opgraph.formats.onnx.schemas import NEWEST_OPSET, OpSpec, check_attribute_is_installed, find_spec, op_spec
from opgraph.formats.onnx.sources import ReadSettings
from opgraph.formats.onnx.tensors import dtype_code
from opgraph.graph import Op
from opgraph.ops.foreign import Foreign
from opgraph.types import ElementType


def input_names(op_class: type[Op]) -> list[str]:
    """Return ONNX's names for the inputs of an op, other than variadic ones. An op that ONNX lacks has none."""
    spec = find_spec(OP_TYPES.get(op_class, op_class.__name__), NEWEST_OPSET)
    if spec is None:
        return []
    return [formal.name for formal in spec._schema.inputs if formal.option.name != "Variadic"]


def foreign_op_for(op: Op, present_inputs: tuple[bool, ...], output_count: int | None) -> Foreign:
    """Return a foreign op that infers and computes for `op`, on a node with these inputs and this many outputs.

    `present_inputs` says for each input whether the node has it. An `output_count` of None stands for all the outputs
    that the installed `onnx` defines. The result is cached on `op`, so the function bodies that it instantiates last as
    long as the op does.
    """
    cache: dict[object, Foreign] = op.__dict__.setdefault("_definitions", {})
    key = present_inputs, output_count
    if key not in cache:
        cache[key] = _make_foreign_op(op, present_inputs, output_count)
    return cache[key]


def _make_foreign_op(op: Op, present_inputs: tuple[bool, ...], output_count: int | None) -> Foreign:
    # A subclass of a built-in op has the definition of that op.
    op_type = next(OP_TYPES[base] for base in type(op).__mro__ if base in OP_TYPES)
    spec = op_spec(op_type)
    if output_count is None:
        output_count = min(op.outputs[1], spec.outputs[1])
    elif output_count > spec.outputs[1]:
        raise FormatError(f"{op_type} with {output_count} outputs {needs_release(None)}")
    node = _make_node(op, spec, present_inputs, output_count)
    # The node belongs to no model, so it gets a table without functions, which only caches ONNX's bodies.
    # The two settings are about a model file's dim names and its poolings, and get their neutral values.
    settings = ReadSettings(IR_VERSION, plain_labels=frozenset(), overhang=False)
    functions = FunctionTable([], settings, read_function_body)
    payload = ForeignNode.from_proto(node, NEWEST_OPSET, {"": NEWEST_OPSET}, functions)
    foreign_class = FunctionCall if payload.has_standard_body else Delegated
    return foreign_class(op_type=op_type, payload=payload)


def _make_node(op: Op, spec: OpSpec, present_inputs: tuple[bool, ...], output_count: int) -> NodeProto:
    """Return an ONNX node that has the op's fields as its attributes. The names of its tensors mean nothing."""
    inputs = ["in" if is_present else "" for is_present in present_inputs]
    while not inputs[-1]:
        inputs.pop()
    node = helper.make_node(spec.name, inputs, ["out"] * output_count)
    defaults = {attribute.name: attribute.default for attribute in op.declared_attributes()}
    for field, value in op.field_values().items():
        name = onnx_attribute_name(field)
        if value != defaults[field]:
            check_attribute_is_installed(spec.name, name)
        if name in spec.defaults and value is not None:  # `defaults` has every attribute of the schema as a key.
            onnx_value = dtype_code(value) if isinstance(value, ElementType) else value
            node.attribute.append(helper.make_attribute(name, onnx_value, attr_type=spec._attribute_types[name]))
    return node
