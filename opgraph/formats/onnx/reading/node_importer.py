"""One ONNX node as a checked op."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto

from opgraph import ops
from opgraph.errors import FormatError, InvalidAttributeError, UnexpectedAttributeError
from opgraph.formats.onnx.adapters import adapter_for
from opgraph.formats.onnx.op_mapping import NodeForm
from opgraph.formats.onnx.schemas import OpSpec, decode_attribute
from opgraph.formats.onnx.tensors import TensorReader, dtype_of
from opgraph.formats.onnx.value_types import read_type
from opgraph.graph import Attribute, AttributeVisitor, Graph, Op
from opgraph.graph.leaves import constant_op
from opgraph.types import ElementType, Tensor


class ImportedOp(NamedTuple):
    """How to build a node: its op, and constants for the attributes that are inputs here."""

    op: Op
    moved: tuple[Tensor | None, ...] = ()


class _Supplier(AttributeVisitor):
    def __init__(self, values: dict[str, object]) -> None:
        self.values = values

    def visit(self, attribute: Attribute, value: object) -> object:
        found = self.values.pop(attribute.name, None)
        if attribute.type is ElementType and isinstance(found, int):
            return dtype_of(found) if found else None
        return found


def read_attributes(
    node: NodeProto, tensors: TensorReader, read_graph: Callable[[GraphProto], Graph]
) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for attribute in node.attribute[:]:
        if attribute.ref_attr_name or attribute.name in values or not attribute.type:
            raise InvalidAttributeError(f"attribute {attribute.name!r} is repeated, or has no value")
        match attribute.type:
            case AttributeProto.TENSOR:
                values[attribute.name] = tensors.read(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                values[attribute.name] = tensors.read_sparse(attribute.sparse_tensor)
            case AttributeProto.GRAPH:
                values[attribute.name] = read_graph(attribute.g)
            case AttributeProto.GRAPHS:
                values[attribute.name] = tuple(map(read_graph, attribute.graphs))
            case AttributeProto.TENSORS:
                values[attribute.name] = tuple(map(tensors.read, attribute.tensors))
            case AttributeProto.TYPE_PROTO:
                values[attribute.name] = read_type(attribute.tp)
            case _:
                values[attribute.name] = decode_attribute(attribute)
    return values


def import_op(kind: type[Op], node: NodeProto, values: dict[str, Any], spec: OpSpec | None, opset: int) -> ImportedOp:
    if kind is ops.Constant:
        if len(values) != 1:
            raise FormatError(f"expected one attribute, found {len(values)}")
        ((name, value),) = values.items()
        return ImportedOp(constant_op(value) if isinstance(value, Tensor) else kind(**{name: value}))
    spelling = adapter_for(kind)
    moved = [values.pop(name, None) for name in spelling.moved_attributes(spec)]
    while moved and moved[-1] is None:
        moved.pop()
    inputs = sum(map(bool, node.input)) + len(moved)
    supplier = _Supplier(
        values if kind.domain else spelling.to_fields(kind, values, NodeForm(opset, inputs, len(node.output)))
    )
    op = kind.from_visitor(supplier)
    if supplier.values:
        raise UnexpectedAttributeError(f"unexpected attribute {min(supplier.values)!r}")
    op.validate()
    return ImportedOp(op, tuple(None if value is None else _tensor(value) for value in moved))


def _tensor(value: object) -> Tensor:
    array = np.array([value] if isinstance(value, int) else value)
    return Tensor(array, "float32" if array.dtype.kind == "f" and array.size else "int64")
