"""Builds an op from the attributes of one ONNX node.

`read_attributes` decodes the attributes into Python values. `import_op` then has the op's adapter (see `op_mapping`)
turn those into the op's fields, and constructs and validates the op.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto

from opgraph import ops
from opgraph.errors import FormatError, InvalidAttributeError, UnexpectedAttributeError
from opgraph.formats.onnx.adapters import adapter_for
from opgraph.formats.onnx.op_mapping import NodeForm
from opgraph.formats.onnx.schemas import OpSpec, decode_attribute
from opgraph.formats.onnx.tensors import TensorReader, dtype_from_code
from opgraph.formats.onnx.value_types import read_type
from opgraph.graph import Attribute, AttributeVisitor, Graph, Op
from opgraph.graph.leaves import constant_op
from opgraph.types import ElementType, Tensor

# Most attributes have one of these types, so they are tested for first.
_INTEGER_TYPES = (AttributeProto.INT, AttributeProto.INTS)


class ImportedOp(NamedTuple):
    """An op, and the inputs that a node of it needs besides those that the file lists."""

    op: Op
    constant_inputs: tuple[Tensor | None, ...] = ()
    """Inputs of the op that the file's opset has as attributes, such as the `axes` of a Squeeze before opset 13.

    They follow the node's own inputs. None stands for one that is omitted.
    """


def read_attributes(
    node: NodeProto, tensors: TensorReader, read_graph: Callable[[GraphProto], Graph]
) -> dict[str, Any]:
    """Return the node's attributes by name, as numbers, strings, tensors, types, graphs, or tuples of these."""
    values: dict[str, Any] = {}
    for attribute in node.attribute[:]:
        # A reference to a function's attribute has been filled in by now, unless it stands outside any function.
        name, attribute_type = attribute.name, attribute.type
        if attribute.ref_attr_name or name in values or not attribute_type:
            raise InvalidAttributeError(f"attribute {name!r} is repeated, or has no value")
        if attribute_type in _INTEGER_TYPES:
            values[name] = decode_attribute(attribute)
            continue
        match attribute_type:
            case AttributeProto.TENSOR:
                values[name] = tensors.read(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                values[name] = tensors.read_sparse(attribute.sparse_tensor)
            case AttributeProto.GRAPH:
                values[name] = read_graph(attribute.g)
            case AttributeProto.GRAPHS:
                values[name] = tuple(map(read_graph, attribute.graphs))
            case AttributeProto.TENSORS:
                values[name] = tuple(map(tensors.read, attribute.tensors))
            case AttributeProto.TYPE_PROTO:
                values[name] = read_type(attribute.tp)
            case _:
                values[name] = decode_attribute(attribute)
    return values


def import_op(
    op_class: type[Op], node: NodeProto, attributes: dict[str, Any], spec: OpSpec | None, opset: int
) -> ImportedOp:
    """Build and validate the op for a node.

    Args:
        op_class: The class of the op, built-in or custom.
        node: The node. Only the numbers of its inputs and outputs are used.
        attributes: What `read_attributes` has returned. Entries may be removed from it.
        spec: The version of the ONNX op that the node has, if it has a schema.
        opset: The version of the node's domain.

    Raises:
        InvalidAttributeError: An attribute is unexpected, missing or has a wrong value.
    """
    if op_class is ops.Constant:
        # The one attribute is `value`, or a short form such as `value_ints`.
        if len(attributes) != 1:
            raise FormatError(f"expected one attribute, found {len(attributes)}")
        ((name, value),) = attributes.items()
        return ImportedOp(constant_op(value) if isinstance(value, Tensor) else op_class(**{name: value}))

    adapter = adapter_for(op_class)
    moved_values = [attributes.pop(name, None) for name in adapter.moved_attributes(spec)]
    while moved_values and moved_values[-1] is None:
        moved_values.pop()
    if op_class.domain:  # The fields of a custom op are its attributes as they stand.
        fields = attributes
    else:
        for name in "to", "dtype":  # Unlike `output_dtype`, these do not take 0 to mean the default.
            if name in attributes and attributes[name] == 0:
                raise InvalidAttributeError(f"the attribute {name!r} is 0 (UNDEFINED), but must be an element type")
        input_count = sum(map(bool, node.input[:])) + len(moved_values)
        fields = adapter.to_fields(op_class, attributes, NodeForm(opset, input_count, len(node.output)))

    supplier = _FieldSupplier(fields)
    op = op_class.from_visitor(supplier)
    if supplier.unused:
        raise UnexpectedAttributeError(f"unexpected attribute {min(supplier.unused)!r}")
    op.validate()
    if not moved_values:
        return ImportedOp(op)
    return ImportedOp(op, tuple(None if value is None else _attribute_to_tensor(value) for value in moved_values))


class _FieldSupplier(AttributeVisitor):
    """Gives `Op.from_visitor` the value of each field that it asks for. What it never asks for stays in `unused`."""

    def __init__(self, fields: dict[str, object]) -> None:
        self.unused = fields

    def visit(self, attribute: Attribute, value: object) -> object:
        supplied = self.unused.pop(attribute.name, None)
        if attribute.type is ElementType and isinstance(supplied, int):
            return dtype_from_code(supplied) if supplied else None  # The code 0 is ONNX's UNDEFINED.
        return supplied


def _attribute_to_tensor(value: object) -> Tensor:
    """Return an attribute as the input that later replaced it. An integer, such as TopK's `k`, becomes a vector."""
    array = np.array([value] if isinstance(value, int) else value)
    has_floats = array.dtype.kind == "f" and array.size > 0  # numpy takes an empty list for floats.
    return Tensor(array, "float32" if has_floats else "int64")
