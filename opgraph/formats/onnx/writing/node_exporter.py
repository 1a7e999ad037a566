"""Converts one node to a NodeProto at a given opset.

`to_standard_form` works out the ONNX op type, attributes and inputs of a built-in op through the op's adapter (see
`op_mapping`). Some inputs of built-in ops were attributes at older opsets, such as the `axes` of Squeeze. At such an
opset these "moved attributes" are filled in from constant inputs.

`NodeWriter` writes the messages. A node that was read from ONNX remembers its NodeProto in a `NodeSource`, and as much
of that message as still applies is copied.
"""

import enum
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, SparseTensorProto, helper

from opgraph import ops
from opgraph.errors import FormatError
from opgraph.formats.onnx.adapters import adapter_for
from opgraph.formats.onnx.op_mapping import OP_CLASSES, NodeForm
from opgraph.formats.onnx.reading.functions import ForeignNode
from opgraph.formats.onnx.schemas import OpSpec, decode_attribute, find_runtime_spec, find_spec, op_spec
from opgraph.formats.onnx.sources import NodeSource, decode_text
from opgraph.formats.onnx.tensors import TensorWriter, dtype_code
from opgraph.formats.onnx.value_types import write_type
from opgraph.graph import AttributeKind, Graph, Node, Op, Value
from opgraph.graph.attributes import collect_attributes
from opgraph.graph.editing.rewriting import InheritedSources
from opgraph.graph.names import name_of
from opgraph.graph.op import STANDARD_DOMAIN
from opgraph.ops.foreign import Foreign
from opgraph.types import ElementType, Tensor, ValueType

# The written name of each value. None, which stands for an omitted input, has the empty name.
ValueNames = dict[Value | None, str]
# Writes a subgraph into a message, and returns whether the subgraph is just as it was read.
_SubgraphWriter = Callable[[Graph, GraphProto], bool]

_LIST_ATTRIBUTE_TYPES = {
    AttributeKind.INTS: AttributeProto.INTS,
    AttributeKind.FLOATS: AttributeProto.FLOATS,
    AttributeKind.STRINGS: AttributeProto.STRINGS,
}


class StandardForm(NamedTuple):
    """A node of a built-in op, in the terms of one ONNX opset."""

    spec: OpSpec
    """The version of the ONNX op that the node is written as."""
    attributes: dict[str, Any]
    """The attributes to write, by their ONNX names."""
    inputs: list[Value | None]
    """The inputs that remain inputs at this opset. None stands for an omitted one."""


def to_standard_form(node: Node, opset: int, for_runtime: bool = False) -> StandardForm:
    """Return how a node of a built-in op is written at an opset.

    With `for_runtime`, the few ops that ONNX Runtime accepts before the opset that introduced them are allowed too.

    Raises:
        FormatError: The opset lacks the op, or cannot express its attributes or its number of inputs and outputs.
    """
    op, inputs = node.op, list(node.inputs)
    adapter = adapter_for(type(op))
    op_type = adapter.op_type(op, opset)
    spec = find_runtime_spec(op_type, opset) if for_runtime else None
    if spec is None:
        spec = op_spec(op_type, opset)
    fields = {attribute.name: value for attribute, value in collect_attributes(node)}
    if isinstance(op, ops.Constant):
        return StandardForm(spec, fields, [])

    input_count = len([value for value in inputs if value is not None])
    attributes = adapter.to_attributes(op, fields, spec, NodeForm(opset, input_count, len(node.outputs)))
    if adapter.lacks_second_input(opset):
        del inputs[1:2]
    if moved_names := adapter.moved_attributes(spec):
        for name, value in zip(moved_names, inputs[1:]):
            if value is not None:
                attributes[name] = _input_to_attribute(name, value, spec._attribute_types[name], opset)
        inputs[1 : 1 + len(moved_names)] = [None] * len(moved_names)

    min_inputs, max_inputs = spec.inputs
    min_outputs, max_outputs = spec.outputs
    # Some kernels of ONNX Runtime fail if the last input is given as an empty name.
    while len(inputs) > min_inputs and inputs[-1] is None:
        inputs.pop()
    if not (min_inputs <= len(inputs) <= max_inputs and min_outputs <= len(node.outputs) <= max_outputs):
        raise FormatError(f"it cannot have {len(inputs)} inputs and {len(node.outputs)} outputs at opset {opset}")
    return StandardForm(spec, attributes, inputs)


def _input_to_attribute(name: str, value: Value, attribute_type: int, opset: int) -> object:
    """Return a constant input as the value of the attribute that takes its place at this opset."""
    array = value.constant
    is_list = attribute_type in _LIST_ATTRIBUTE_TYPES.values()
    if array is None or (not is_list and array.size != 1):
        raise FormatError(f"{name} must be a constant at opset {opset}")
    if is_list:
        return tuple(array.ravel().tolist())
    return float(array.item()) if attribute_type == AttributeProto.FLOAT else array.item()


@functools.cache
def _ops_with_moved_attributes(opset: int) -> frozenset[type[Op]]:
    """Return the op classes of which some inputs are attributes at this opset."""
    return frozenset(
        op_class
        for op_type, op_class in OP_CLASSES.items()
        if adapter_for(op_class).moved_to_inputs and adapter_for(op_class).moved_attributes(find_spec(op_type, opset))
    )


def has_fixed_attributes(op: Op, opset: int) -> bool:
    """Return whether the op's ONNX attributes are the same whatever its inputs are, so that they can be cached.

    The answer is also False for an op that would be slow to compare, because it holds a subgraph or a tensor.
    """
    if not op.is_builtin or op.subgraphs or isinstance(op, Foreign) or "value" in vars(op):
        return False
    op_class = type(op)
    return op_class not in _ops_with_moved_attributes(opset) and not adapter_for(op_class).lacks_second_input(opset)


class NodeWriter:
    """Writes the nodes of one model, and collects what the model has to declare for them.

    Attributes:
        foreign_domains: The version of each domain of a foreign op, which is an op that only its file defines.
        foreign_nodes: The first node of each foreign op of another domain than the standard one, by domain, version
            and op type. Calls of a model's own functions are left out, as no version changes what they mean.
        functions: The functions that the written nodes may call, by domain, name and overload.
        custom_nodes: The first node of each custom op class that has a domain of its own.
    """

    def __init__(self, opset: int, tensors: TensorWriter) -> None:
        self._opset = opset
        self._tensors = tensors
        self._ops_with_moved_attributes = _ops_with_moved_attributes(opset)
        self._templates: dict[tuple[object, ...], NodeProto] = {}
        self.foreign_domains: dict[str, int] = {}
        self.foreign_nodes: dict[tuple[str, int, str], Node] = {}
        self.functions: dict[tuple[str, str, str], FunctionProto] = {}
        self.custom_nodes: dict[type[Op], Node] = {}

    def values_in_attributes(self, graph: Graph) -> set[Value]:
        """Return the values of which every use becomes an attribute. Such a constant need not be written."""
        classes = self._ops_with_moved_attributes
        operands = {value for node in graph.nodes if type(node.op) in classes for value in node.inputs[1:]}
        return {
            value
            for value in operands
            if value is not None
            and not value.is_output
            and all(type(user.op) in classes and index > 0 for user, index in value.uses)
        }

    def write(self, node: Node, proto: NodeProto, names: ValueNames, write_subgraph: _SubgraphWriter) -> bool:
        """Fill in the empty message `proto`, and return whether the node is just as it was read."""
        op, source = node.op, node.source
        if op.domain not in ("", STANDARD_DOMAIN):
            self.custom_nodes.setdefault(type(op), node)
        written_name = names.__getitem__
        outputs = list(map(written_name, node.outputs))
        if not isinstance(source, NodeSource):
            if isinstance(source, InheritedSources):
                _inherit_doc_string(proto, source)
            self._write_new_op(node, proto, names, write_subgraph)
            _write_name_and_outputs(proto, node, outputs)
            return False

        has_same_op = source.op is op and source.opset == self._opset
        keeps_attributes = has_same_op and not op.subgraphs and not isinstance(op, Foreign)
        if keeps_attributes and "value" in op.__dict__:
            keeps_attributes = self._keeps_tensor_as_read(op)
        old_inputs, old_outputs = source.proto.input[:], source.proto.output[:]
        if "" in old_outputs:  # An output that the file omitted stays omitted, unless it has gained a user.
            outputs = [
                name if old_name or value.is_used else ""
                for name, old_name, value in zip(outputs, old_outputs, node.outputs)
            ]
        keeps_names = outputs == old_outputs and node.name == source.name
        inputs = list(map(written_name, node.operands))
        proto.CopyFrom(source.proto)
        if keeps_attributes and keeps_names and inputs == old_inputs:
            return True

        if keeps_attributes and list(map(bool, inputs)) == list(map(bool, old_inputs)):
            # The same inputs are present, so only names differ.
            proto.ClearField("input")
            proto.input.extend(inputs)
            if not keeps_names:
                proto.ClearField("output")
                _write_name_and_outputs(proto, node, outputs)
            return False

        proto.ClearField("output")
        proto.ClearField("input")
        proto.ClearField("attribute")
        old_attributes = source.proto.attribute if has_same_op else ()
        subgraphs_unchanged = self._write_op(node, proto, names, write_subgraph, old_attributes)
        _write_name_and_outputs(proto, node, outputs)
        return has_same_op and subgraphs_unchanged and keeps_names and proto.input[:] == old_inputs

    def _keeps_tensor_as_read(self, op: Op) -> bool:
        """Return False if the op's `value` is a tensor from the file that has to be stored in another way now."""
        tensor = op.__dict__["value"]
        return type(tensor) is not Tensor or tensor.source is None or not self._tensors.changes_storage(tensor)

    def _write_new_op(self, node: Node, proto: NodeProto, names: ValueNames, write_subgraph: _SubgraphWriter) -> None:
        """Do as `_write_op` for a node that has no source. Equal ops are converted once and then copied."""
        op, inputs = node.op, [names[value] for value in node.inputs]
        if "" in inputs or not has_fixed_attributes(op, self._opset):
            self._write_op(node, proto, names, write_subgraph)
            return
        key = type(node), op, len(inputs), len(node.outputs)
        if key not in self._templates:
            template = NodeProto()
            self._write_op(node, template, names, write_subgraph)
            template.ClearField("input")
            self._templates[key] = template
        proto.MergeFrom(self._templates[key])
        proto.input.extend(inputs)

    def _write_op(
        self,
        node: Node,
        proto: NodeProto,
        names: ValueNames,
        write_subgraph: _SubgraphWriter,
        old_attributes: Sequence[AttributeProto] = (),
    ) -> bool:
        """Fill in the op type, attributes and inputs, and return whether the subgraphs are just as they were read.

        `old_attributes` are those in the file, if the file had the same op at the same opset. They keep their order,
        and they stay even where they only repeat a default.
        """
        op = node.op
        if isinstance(op, Foreign):
            subgraphs_unchanged = self._write_foreign_op(node, op, proto, write_subgraph)
            proto.input.extend(names[value] for value in node.inputs)
            return subgraphs_unchanged

        inputs: Sequence[Value | None]
        attribute_types: Mapping[str, int | None]
        moved_names: tuple[str, ...] = ()
        if op.domain:  # A custom op is written under its own name, with its fields as the attributes.
            proto.op_type = op.name
            if op.domain != STANDARD_DOMAIN:
                proto.domain = op.domain
            inputs = node.inputs
            attributes = {field.name: value for field, value in collect_attributes(node) if value is not None}
            attribute_types = {field.name: _LIST_ATTRIBUTE_TYPES.get(field.kind) for field in op.declared_attributes()}
        else:
            spec, attributes, inputs = to_standard_form(node, self._opset, for_runtime=True)
            proto.op_type, attribute_types = spec.name, spec._attribute_types
            if old_attributes:
                moved_names = adapter_for(type(op)).moved_attributes(spec)

        subgraphs_unchanged = True
        for old in old_attributes:
            if isinstance(op, ops.Constant) and old.name != "value":
                attributes.clear()  # The file's own form, such as `value_ints`, already holds the tensor.
            value = attributes.pop(old.name, None)
            # The op is the same, but a moved attribute comes from an input, which may have been replaced or removed.
            is_moved = old.name in moved_names
            if is_moved and value is None:
                continue
            if isinstance(value, Graph | Tensor) or (is_moved and repr(value) != repr(decode_attribute(old))):
                subgraphs_unchanged &= self._write_attribute(proto, old.name, value, old.type, write_subgraph)
            else:
                proto.attribute.append(old)
        for name, value in attributes.items():
            subgraphs_unchanged &= self._write_attribute(proto, name, value, attribute_types.get(name), write_subgraph)
        proto.input.extend(names[value] for value in inputs)
        return subgraphs_unchanged

    def _write_foreign_op(self, node: Node, op: Foreign, proto: NodeProto, write_subgraph: _SubgraphWriter) -> bool:
        """Write the op type and attributes as they were read, and return whether the subgraphs are unchanged."""
        payload = op.payload
        if not isinstance(payload, ForeignNode):
            raise FormatError(f"the op {op.op_type} is unknown, so it cannot be converted to ONNX")
        original = payload.node
        self.foreign_domains.setdefault(op.op_domain, payload.opset)
        if payload.functions.find(original) is not None:
            # The function may come from another model, and may call that model's other functions in turn.
            self.functions.update(payload.functions.protos)
        elif op.op_domain:
            self.foreign_nodes.setdefault((op.op_domain, payload.opset, op.op_type), node)
        original.ClearField("input")
        original.ClearField("output")
        if not original.domain:
            original.ClearField("domain")
        proto.MergeFrom(original)

        # The subgraphs may have been edited, so they are written anew.
        subgraphs = iter(op.graphs)
        subgraphs_unchanged = True
        for attribute in proto.attribute:
            targets = [attribute.g] if attribute.type == AttributeProto.GRAPH else attribute.graphs
            for target in targets:
                target.Clear()
                subgraphs_unchanged &= write_subgraph(next(subgraphs), target)
        return subgraphs_unchanged

    def _write_attribute(
        self, proto: NodeProto, name: str, value: object, attribute_type: Any, write_subgraph: _SubgraphWriter
    ) -> bool:
        """Append an attribute to the node. Return False only if it is a subgraph that is not as it was read."""
        if isinstance(value, Graph):
            return write_subgraph(value, proto.attribute.add(name=name, type=AttributeProto.GRAPH).g)
        if isinstance(value, Tensor) and isinstance(value.source, SparseTensorProto):
            proto.attribute.append(helper.make_attribute("sparse_value", value.source))
        elif isinstance(value, Tensor):
            self._tensors.write(value, proto.attribute.add(name=name, type=AttributeProto.TENSOR).t)
        else:
            if isinstance(value, enum.Enum):
                value = dtype_code(value) if isinstance(value, ElementType) else value.name
            elif isinstance(value, ValueType):
                value = write_type(value)
            try:
                with np.errstate(over="ignore"):  # A number that is too large for float32 becomes infinite.
                    proto.attribute.append(helper.make_attribute(name, value, attr_type=attribute_type))
            except (TypeError, ValueError) as error:
                raise FormatError(f"attribute {name!r} cannot be written: {error}") from None
        return True


def _inherit_doc_string(proto: NodeProto, inherited: InheritedSources) -> None:
    """Copy the first doc string among the nodes that a rewrite has replaced."""
    originals = [source.proto for source in inherited.sources if isinstance(source, NodeSource)]
    for original in originals:
        if original.doc_string:
            proto.doc_string = decode_text(original.doc_string)
            break


def _write_name_and_outputs(proto: NodeProto, node: Node, outputs: list[str]) -> None:
    proto.output.extend(outputs)
    # Setting the name anyway would add an empty field that the source lacked, or alter a name that is not UTF-8.
    if node.name != proto.name:
        proto.name = name_of(node)
