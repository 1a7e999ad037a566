"""One node to protobuf, at a given opset."""

import enum
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, SparseTensorProto, helper

from opgraph import ops
from opgraph.errors import FormatError
from opgraph.formats.onnx.adapters import adapter_for
from opgraph.formats.onnx.op_mapping import OP_CLASSES, NodeForm
from opgraph.formats.onnx.reading.functions import ForeignNode
from opgraph.formats.onnx.schemas import OpSpec, decode_attribute, find_runtime_spec, find_spec, op_spec
from opgraph.formats.onnx.sources import NodeSource, decode_text
from opgraph.formats.onnx.tensors import CODES, TensorWriter
from opgraph.formats.onnx.value_types import write_type
from opgraph.graph import AttributeKind, Graph, Node, Op, Value
from opgraph.graph.attributes import collect_attributes
from opgraph.graph.editing.rewriting import InheritedSources
from opgraph.graph.op import STANDARD_DOMAIN
from opgraph.ops.foreign import Foreign
from opgraph.types import ElementType, Tensor, ValueType

ValueNames = dict[Value | None, str]
_WriteGraph = Callable[[Graph, GraphProto], bool]  # says whether the graph is just as it was read
_Subgraph = Callable[[Graph, GraphProto], None]
_LIST_KINDS = {
    AttributeKind.INTS: AttributeProto.INTS,
    AttributeKind.FLOATS: AttributeProto.FLOATS,
    AttributeKind.STRINGS: AttributeProto.STRINGS,
}


@functools.cache
def _with_moved_attributes(opset: int) -> frozenset[type[Op]]:
    return frozenset(
        kind for name, kind in OP_CLASSES.items() if adapter_for(kind).moved_attributes(find_spec(name, opset))
    )


def to_standard_form(
    node: Node, opset: int, for_runtime: bool = False
) -> tuple[OpSpec, dict[str, Any], list[Value | None]]:
    """A standard node's spec, attributes and inputs at an opset. An error if it has no such form."""
    op, inputs, spelling = node.op, list(node.inputs), adapter_for(type(node.op))
    name = spelling.op_type(op, opset)
    spec = (find_runtime_spec(name, opset) if for_runtime else None) or op_spec(name, opset)
    fields = {attribute.name: value for attribute, value in collect_attributes(node)}
    if isinstance(op, ops.Constant):
        return spec, fields, []
    form = NodeForm(opset, sum(x is not None for x in inputs), len(node.outputs))
    attributes = spelling.to_attributes(op, fields, spec, form)
    if spelling.lacks_second_input(opset):
        del inputs[1:2]
    if moved := spelling.moved_attributes(spec):
        for name, value in zip(moved, inputs[1:]):
            if value is not None:
                attributes[name] = _as_attribute(name, value, spec._kinds[name], opset)
        inputs[1 : 1 + len(moved)] = [None] * len(moved)
    while len(inputs) > spec.inputs[0] and inputs[-1] is None:  # some kernels of ONNX Runtime fail on an empty last one
        inputs.pop()
    if not (
        spec.inputs[0] <= len(inputs) <= spec.inputs[1] and spec.outputs[0] <= len(node.outputs) <= spec.outputs[1]
    ):
        raise FormatError(f"it cannot have {len(inputs)} inputs and {len(node.outputs)} outputs at opset {opset}")
    return spec, attributes, inputs


def _as_attribute(name: str, value: Value, kind: int, opset: int) -> object:
    array, is_list = value.constant, kind in _LIST_KINDS.values()
    if array is None or (not is_list and array.size != 1):
        raise FormatError(f"{name} must be a constant at opset {opset}")
    if is_list:
        return tuple(array.ravel().tolist())
    return float(array.item()) if kind == AttributeProto.FLOAT else array.item()


def _inherit_notes(proto: NodeProto, inherited: InheritedSources) -> None:
    """Where the nodes that a rewrite has replaced say different things, the first is right."""
    originals = [source.proto for source in inherited.sources if isinstance(source, NodeSource)]
    entries = {entry.key: entry for original in reversed(originals) for entry in original.metadata_props}
    proto.metadata_props.extend(entries.values())
    if text := next((original.doc_string for original in originals if original.doc_string), ""):
        proto.doc_string = decode_text(text)


def _name(proto: NodeProto, node: Node, outputs: list[str]) -> None:
    proto.output.extend(outputs)
    if node.name or proto.name:
        proto.name = node.name


def has_fixed_attributes(op: Op, opset: int) -> bool:
    """Whether the inputs' values make no difference to the attributes, and the op is cheap to compare."""
    kind = type(op)
    if not op.is_builtin or op.subgraphs or isinstance(op, Foreign) or "value" in vars(op):
        return False
    return kind not in _with_moved_attributes(opset) and not adapter_for(kind).lacks_second_input(opset)


class NodeWriter:
    def __init__(self, opset: int, tensors: TensorWriter) -> None:
        self._opset, self._tensors = opset, tensors
        self._with_moved = _with_moved_attributes(opset)
        self._spelled: dict[tuple[object, ...], NodeProto] = {}
        self.domains: dict[str, int] = {}
        self.functions: dict[tuple[str, str, str], FunctionProto] = {}
        self.custom: dict[type[Op], Node] = {}  # a node of each class that has a domain

    def only_feeds_attributes(self, value: Value) -> bool:
        if not self._with_moved or not value.is_used or value.is_output:
            return False
        return all(type(node.op) in self._with_moved and at > 0 for node, at in value.uses)

    def write(self, node: Node, graph: GraphProto, names: ValueNames, write_subgraph: _WriteGraph) -> bool:
        """Append the node, and say whether it is just as it was read."""
        op, source = node.op, node.source if isinstance(node.source, NodeSource) else None
        if op.domain not in ("", STANDARD_DOMAIN):
            self.custom.setdefault(type(op), node)
        outputs = [names[value] for value in node.outputs]
        if source is None:
            proto = graph.node.add()
            if isinstance(node.source, InheritedSources):
                _inherit_notes(proto, node.source)
            self._spell_new(node, proto, names, write_subgraph)
            _name(proto, node, outputs)
            return False
        same_op = source.op is op and source.opset == self._opset
        stays = same_op and not op.subgraphs and not isinstance(op, Foreign) and self._inline(op)
        old_inputs, old_outputs = source.proto.input[:], source.proto.output[:]
        if "" in old_outputs:
            outputs = [name if old or v.is_used else "" for name, old, v in zip(outputs, old_outputs, node.outputs)]
        keeps_names = outputs == old_outputs and node.name == source.proto.name
        inputs = [names[value] for value in node.operands]
        if stays and keeps_names and inputs == old_inputs:
            graph.node.append(source.proto)
            return True
        proto = graph.node.add()
        proto.CopyFrom(source.proto)
        proto.ClearField("output")
        if stays and list(map(bool, inputs)) == list(map(bool, old_inputs)):
            proto.input[:] = inputs
            _name(proto, node, outputs)
            return False
        for field in "input", "attribute":
            proto.ClearField(field)
        inner_ones_are_untouched = self._spell(node, proto, names, write_subgraph, source if same_op else None)
        _name(proto, node, outputs)
        return same_op and inner_ones_are_untouched and keeps_names and proto.input[:] == old_inputs

    def _spell_new(self, node: Node, proto: NodeProto, names: ValueNames, write_subgraph: _WriteGraph) -> None:
        """Equal ops are spelled once, unless an input's value goes into the spelling."""
        op, inputs = node.op, [names[value] for value in node.inputs]
        if "" in inputs or not has_fixed_attributes(op, self._opset):
            self._spell(node, proto, names, write_subgraph, None)
            return
        key = type(node), op, len(inputs), len(node.outputs)
        if key not in self._spelled:
            self._spell(node, template := NodeProto(), names, write_subgraph, None)
            template.ClearField("input")
            self._spelled[key] = template
        proto.MergeFrom(self._spelled[key])
        proto.input.extend(inputs)

    def _spell(
        self, node: Node, proto: NodeProto, names: ValueNames, write_subgraph: _WriteGraph, source: NodeSource | None
    ) -> bool:
        """Fill in the op, attributes and inputs, and say whether the subgraphs are just as they were read.

        `source` is given if it has the same op at the same opset.
        """
        op = node.op
        values: Sequence[Value | None] = node.inputs
        untouched = []

        def subgraph(inner: Graph, target: GraphProto) -> None:
            untouched.append(write_subgraph(inner, target))

        if isinstance(op, Foreign):
            self._foreign(op, proto, subgraph)
        else:
            if op.domain:
                proto.op_type = op.name
                if op.domain != STANDARD_DOMAIN:
                    proto.domain = op.domain
                attributes = {a.name: value for a, value in collect_attributes(node) if value is not None}
                kinds: Mapping[str, int | None] = {a.name: _LIST_KINDS.get(a.kind) for a in op.declared_attributes()}
            else:
                spec, attributes, values = to_standard_form(node, self._opset, for_runtime=True)
                proto.op_type, kinds = spec.name, spec._kinds
            # The file's own attributes keep their order and their spelled-out defaults.
            for old in source.proto.attribute if source else ():
                moved = not op.domain and old.name in adapter_for(type(op)).moved_attributes(spec)
                if isinstance(op, ops.Constant) and old.name != "value":
                    attributes.clear()
                value = attributes.pop(old.name, None)
                if isinstance(value, Graph | Tensor) or (
                    moved and value is not None and repr(value) != repr(decode_attribute(old))
                ):
                    self._attribute(proto, old.name, value, old.type, subgraph)
                elif value is not None or not moved:
                    proto.attribute.append(old)
            for name, value in attributes.items():
                self._attribute(proto, name, value, kinds.get(name), subgraph)
        proto.input.extend(names[value] for value in values)
        return all(untouched)

    def _inline(self, op: Op) -> bool:
        """Whether the node's tensor, if any, stays inside the model."""
        tensor = op.__dict__.get("value")
        return tensor is None or type(tensor) is not Tensor or tensor.source is None or not self._tensors.moves(tensor)

    def _foreign(self, op: Foreign, proto: NodeProto, subgraph: _Subgraph) -> None:
        if not isinstance(op.payload, ForeignNode):
            raise FormatError(f"the op {op.op_type} is unknown, so it cannot be converted to ONNX")
        bare, graphs = op.payload.node, iter(op.graphs)
        self.domains.setdefault(op.op_domain, op.payload.opset)
        if op.payload.functions.find(bare) is not None:  # it may come from another model, and call others in turn
            self.functions.update(op.payload.functions.protos)
        for field in "input", "output":
            bare.ClearField(field)
        if not bare.domain:
            bare.ClearField("domain")
        proto.MergeFrom(bare)
        for attribute in proto.attribute:
            for target in [attribute.g] if attribute.type == AttributeProto.GRAPH else attribute.graphs:
                target.Clear()
                subgraph(next(graphs), target)

    def _attribute(self, proto: NodeProto, name: str, value: object, kind: Any, subgraph: _Subgraph) -> None:
        if isinstance(value, Graph):
            subgraph(value, proto.attribute.add(name=name, type=AttributeProto.GRAPH).g)
        elif isinstance(value, Tensor) and isinstance(value.source, SparseTensorProto):
            proto.attribute.append(helper.make_attribute("sparse_value", value.source))
        elif isinstance(value, Tensor):
            self._tensors.write(value, proto.attribute.add(name=name, type=AttributeProto.TENSOR).t)
        else:
            if isinstance(value, enum.Enum):
                value = CODES[value] if isinstance(value, ElementType) else value.name
            elif isinstance(value, ValueType):
                value = write_type(value)
            try:
                with np.errstate(over="ignore"):
                    proto.attribute.append(helper.make_attribute(name, value, attr_type=kind))
            except (TypeError, ValueError) as error:
                raise FormatError(f"attribute {name!r} cannot be written: {error}") from None
