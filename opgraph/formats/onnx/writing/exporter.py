"""Converts a `Graph` to an ONNX ModelProto.

`write_model` takes one of two routes. If the graph has not changed since it was read, the source model is copied
whole. Otherwise the graph is legalized for an opset and the model is rebuilt: `_GraphWriter` names the values and
writes the nodes, initializers and declarations of each graph, and the fields that opgraph does not interpret are
copied from the source model, if there is one.

A graph is "redeclared" once an edit may have made the shapes and element types in its file out of date. A
*foreign* op is one that only its file defines, whereas a *custom* op is a subclass of `Op` outside the built-in set.
"""

from __future__ import annotations

import math
from collections import Counter
from operator import attrgetter

from google.protobuf.message import Message
from onnx import FunctionProto, GraphProto, ModelProto, SparseTensorProto, TensorProto, helper

from opgraph import __version__
from opgraph.errors import FormatError, OpgraphError
from opgraph.formats.onnx.annotations import annotations_of, write_quantization
from opgraph.formats.onnx.installed import IR_VERSION_BY_DTYPE
from opgraph.formats.onnx.large_tensors import restore_stubs
from opgraph.formats.onnx.schemas import find_spec
from opgraph.formats.onnx.sources import (
    GraphSource,
    InitializerSource,
    NodeSource,
    decode_text,
    read_metadata,
    read_opsets,
    source_model,
)
from opgraph.formats.onnx.tensors import TensorWriter
from opgraph.formats.onnx.value_types import PRODUCER, mark_formulas, write_assumptions
from opgraph.formats.onnx.writing.declarations import DeclarationWriter
from opgraph.formats.onnx.writing.node_exporter import NodeWriter, ValueNames
from opgraph.formats.onnx.writing.node_metadata import NODE_METADATA_IR_VERSION, has_new_metadata, write_node_metadata
from opgraph.formats.onnx.writing.opset_selection import prepare_for_export
from opgraph.graph import Graph, Node, Value
from opgraph.graph.editing.interface import is_redeclared
from opgraph.graph.garbage_collection import gc_paused
from opgraph.graph.graph import is_retyped, is_wrapper
from opgraph.graph.leaves import Parameter
from opgraph.graph.metadata import has_edited_metadata
from opgraph.graph.names import Namer
from opgraph.graph.node import parameter_op
from opgraph.graph.op import CUSTOM_OPS
from opgraph.graph.traits import is_data_input
from opgraph.graph.value import type_or_none
from opgraph.types import ElementType, Tensor
from opgraph.types.value_types import inner_tensor_type

# A list of integers that has more bytes than this is taken for data, such as a table of indices.
_MAX_SHAPE_OPERAND_BYTES = 1 << 24
# The fields of ModelProto and GraphProto that are written from the graph. All others are copied from the source.
_REBUILT_FIELDS = {
    "graph",
    "node",
    "initializer",
    "sparse_initializer",
    "input",
    "output",
    "value_info",
    "quantization_annotation",
}


@gc_paused()
def write_model(graph: Graph, tensors: TensorWriter | None = None, opset: int | None = None) -> ModelProto:
    """Return the graph as a ModelProto.

    Args:
        graph: The graph to write. If it has to be legalized, a copy of it is rewritten.
        tensors: The writer that decides which weights become external data. By default the model holds them all.
        opset: The opset to convert to. By default `prepare_for_export` chooses one.

    Raises:
        FormatError: The graph cannot be expressed in ONNX, or not at that opset.
    """
    if graph.placeholders:
        raise FormatError("a subgraph that captures values cannot be saved by itself")
    source = source_model(graph)
    if graph.saves_shapes or source is None:
        graph.infer()
    if source is not None and tensors is None and opset is None and _can_copy_source(graph):
        model = _copy_model(graph, source)
    else:
        model = _build_model(graph, source, tensors or TensorWriter(), opset)
    _write_metadata(graph, model)
    mark_formulas(graph, model)  # This records which `dim_param` labels are formulas and which are names.
    write_assumptions(graph, model)
    return model


def _can_copy_source(graph: Graph) -> bool:
    """Return whether a copy of the source model will do, because nothing has been edited or renamed since."""
    if not isinstance(graph.source, GraphSource) or not graph.source.is_copyable or not is_as_read(graph):
        return False
    return not graph.saves_shapes or not _may_repeat_node_names(graph)


def is_as_read(graph: Graph) -> bool:
    """Return whether the graph was read from an ONNX model, and has not been edited or renamed since."""
    source = graph.source
    if not isinstance(source, GraphSource) or source.model is None:
        return False
    if graph.revision or is_redeclared(graph) or graph.name != decode_text(source.proto.name):
        return False
    for node in (*(value.node for value in graph.inputs), *(node for scope in graph.walk() for node in scope.nodes)):
        if has_edited_metadata(node) or (isinstance(node.source, NodeSource) and node.source.name != node.name):
            return False
    return graph.opsets == read_opsets(source.model.opset_import)


def _copy_model(graph: Graph, source: ModelProto) -> ModelProto:
    """Return a copy of the source of an unchanged graph, with the inferred shapes if the graph saves those."""
    model = ModelProto()
    model.CopyFrom(source)
    assert isinstance(graph.source, GraphSource)
    restore_stubs(model.graph, graph.source.embedded)
    if graph.saves_shapes:
        for field in "input", "output", "value_info":
            model.graph.ClearField(field)
        declarations = DeclarationWriter(
            graph, attrgetter("name"), writes_all_types=True, is_unchanged=True, is_redeclared=False
        )
        declarations.write(model.graph, [value.name for value in graph.outputs], constant_inputs=[])
    return model


def _build_model(
    graph: Graph, source: ModelProto | None, tensors: TensorWriter, requested_opset: int | None
) -> ModelProto:
    """Legalize the graph and write it node by node. `source` is the model that it was read from, if any."""
    graph, opset = prepare_for_export(graph, requested_opset)
    is_from_another_format = source is None and graph.source is not None
    if is_from_another_format:
        _require_ranks(graph)

    model = ModelProto()
    if source is not None:
        _copy_other_fields(source, model)
        if not graph.functions:  # Any functions of the source have been inlined.
            model.ClearField("functions")
        if is_wrapper(graph):  # Training information refers to the inputs of the model that is wrapped.
            model.ClearField("training_info")
    else:
        model.producer_name, model.producer_version = PRODUCER, __version__

    opsets = dict(graph.opsets)
    if "" in opsets or requested_opset:
        opsets[""] = opset
    source_opsets = {} if source is None else read_opsets(source.opset_import)
    if requested_opset or opsets != source_opsets or is_wrapper(graph):
        # A conversion may lower the IR version too, unless the model has functions, which may need the source's.
        is_converted = requested_opset or opsets.get("") != source_opsets.get("")
        needed_ir_version = _min_ir_version(graph, opsets)
        may_lower = is_converted and not graph.functions
        model.ir_version = needed_ir_version if may_lower else max(model.ir_version, needed_ir_version)
    if model.ir_version < 4 and opset < 9 and _needs_subgraph_initializers(graph):
        model.ir_version = 4
    if model.ir_version < NODE_METADATA_IR_VERSION and has_new_metadata(graph, source):
        model.ir_version = NODE_METADATA_IR_VERSION

    writer = _GraphWriter(graph, opset, model.ir_version, tensors)
    writer.write(graph, model.graph, outer_names={}, visible_names=set())
    if source is not None:
        _check_training_info(source, model)
    _write_functions_and_opsets(graph, model, writer.node_writer, opsets)
    return model


def _copy_other_fields(source: Message, target: Message) -> None:
    """Copy the fields of a ModelProto or a GraphProto that are not rebuilt from the graph."""
    for field, value in source.ListFields():
        if field.name not in _REBUILT_FIELDS:
            if isinstance(value, str | bytes):
                setattr(target, field.name, decode_text(value))
            elif isinstance(value, int):
                setattr(target, field.name, value)
            else:
                getattr(target, field.name).MergeFrom(value)


def _write_metadata(graph: Graph, model: ModelProto) -> None:
    """Replace the model's metadata with the graph's, if they differ."""
    if graph.metadata == read_metadata(model):
        return
    model.ClearField("metadata_props")
    for key, value in graph.metadata.items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise FormatError(f"metadata must be text, found {key!r}: {value!r}")
        model.metadata_props.add(key=key, value=value)


def _require_ranks(graph: Graph) -> None:
    """Raise if an input or an output has unknown rank. Another format may allow that, but ONNX does not."""
    for side, values in ("input", graph.inputs), ("output", graph.outputs):
        for value in values:
            if value.shape.rank is None:
                advice = "; give its shape with `reshape` or --input" if side == "input" else ""
                raise FormatError(f"ONNX needs the rank of the {side} {value.name!r}, which is not known{advice}")


def _min_ir_version(graph: Graph, opsets: dict[str, int]) -> int:
    """Return the oldest IR version from 4 on that has these opsets and all of the graph's element types."""
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    ir_version = max(4, helper.find_min_ir_version_for(imports, ignore_unknown=True))
    value_types = [type_or_none(value) for value in _all_node_outputs(graph)]
    value_types += [parameter_op(value).type for value in graph.inputs]
    dtypes = {inner_tensor_type(value_type).dtype for value_type in value_types if value_type is not None}
    return max([ir_version, *(IR_VERSION_BY_DTYPE.get(dtype, 0) for dtype in dtypes)])


def _all_node_outputs(graph: Graph) -> list[Value]:
    """Return the outputs of every node, including the nodes in subgraphs."""
    return [value for subgraph in graph.walk() for node in subgraph.nodes for value in node.outputs]


def _needs_subgraph_initializers(graph: Graph) -> bool:
    """Return whether a subgraph has a new constant that is not of floats.

    Before opset 9 a Constant node holds only floats, so such a constant has to be an initializer, and before IR
    version 4 a subgraph cannot have any.
    """
    for subgraph in graph.walk():
        if subgraph is graph:
            continue
        new_values = (value for node in subgraph.nodes if node.source is None for value in node.outputs)
        if any(value.tensor is not None and not value.tensor.dtype.is_float for value in new_values):
            return True
    return False


def _write_functions_and_opsets(
    graph: Graph, model: ModelProto, node_writer: NodeWriter, opsets: dict[str, int]
) -> None:
    """Add the functions that the model lacks, and import every domain that its nodes and those functions use."""
    existing = {(function.domain, function.name, function.overload) for function in model.functions}
    needed = dict(node_writer.functions)
    for key, function in graph.functions.items():
        if isinstance(function.source, FunctionProto):
            needed[key] = function.source
    for key, proto in needed.items():
        if key not in existing:
            model.functions.append(proto)
            opsets = read_opsets(proto.opset_import) | opsets

    opsets = _add_custom_domains(node_writer.foreign_domains | opsets, node_writer, model)
    _check_foreign_versions(opsets, node_writer)
    if opsets != read_opsets(model.opset_import):
        model.ClearField("opset_import")
        model.opset_import.extend(helper.make_opsetid(domain, version) for domain, version in sorted(opsets.items()))


def _check_foreign_versions(opsets: dict[str, int], node_writer: NodeWriter) -> None:
    """Raise if nodes from several models need different versions of a domain, of which a model imports only one."""
    versions = Counter(domain for domain, _ in {(domain, version) for domain, version, _ in node_writer.foreign_nodes})
    for (domain, version, op_type), node in node_writer.foreign_nodes.items():
        if versions[domain] > 1 and version != opsets[domain]:
            old_spec, new_spec = find_spec(op_type, version, domain), find_spec(op_type, opsets[domain], domain)
            if old_spec is None or new_spec is None or old_spec.opsets != new_spec.opsets:
                problem = f"it needs version {version} of the domain {domain!r}, but the model has {opsets[domain]}"
                raise node.attach_location(FormatError(problem))


def _add_custom_domains(opsets: dict[str, int], node_writer: NodeWriter, model: ModelProto) -> dict[str, int]:
    """Return the opsets with each domain of a custom op at the highest version that any of its ops has.

    Raises:
        FormatError: A custom op would be read back as something else. A model imports a domain at one version, so
            looking an op's name up at that version must find the op's own version, and not a function.
    """
    new_opsets = dict(opsets)
    for op_class in node_writer.custom_nodes:
        new_opsets[op_class.domain] = max(new_opsets.get(op_class.domain, 0), op_class.version)

    function_names = {(function.domain, function.name) for function in model.functions if not function.overload}
    for op_class, node in node_writer.custom_nodes.items():
        domain, version = op_class.domain, new_opsets[op_class.domain]
        if (domain, node.op.name) in function_names:
            raise node.attach_location(
                FormatError("the model has a function of the same name, which would take its place")
            )
        was_read_at_this_version = version == opsets.get(domain) and isinstance(node.source, NodeSource)
        if was_read_at_this_version:
            continue
        class_when_read = CUSTOM_OPS.find(domain, node.op.name, version) or op_class
        if class_when_read.version != op_class.version or node_writer.foreign_domains.get(domain, version) != version:
            raise node.attach_location(FormatError(f"the graph mixes several versions of the domain {domain!r}"))
    return new_opsets


def _check_training_info(source: ModelProto, model: ModelProto) -> None:
    """Raise if an edit has removed a tensor to which the model's training information refers by name."""
    if not model.training_info:
        return
    removed = _tensor_names(source.graph) - _tensor_names(model.graph)
    for training in model.training_info:
        bound = [entry.key for entry in (*training.initialization_binding, *training.update_binding)]
        used = [name for node in training.algorithm.node for name in node.input]
        if missing := removed.intersection([*bound, *used]):
            name = next(iter(missing))
            raise FormatError(f"the model's training information needs the tensor {name!r}, which has been removed")


def _tensor_names(proto: GraphProto) -> set[str]:
    names = {info.name for info in proto.input} | {tensor.name for tensor in proto.initializer}
    return names.union(name for node in proto.node for name in node.output if name)


class _GraphWriter:
    """Writes the main graph of one model and, as their nodes are reached, its subgraphs."""

    def __init__(self, main_graph: Graph, opset: int, ir_version: int, tensors: TensorWriter) -> None:
        self._main_graph = main_graph
        self._ir_version = ir_version
        self._tensors = tensors
        self.node_writer = NodeWriter(opset, tensors)

    def write(self, graph: Graph, proto: GraphProto, outer_names: ValueNames, visible_names: set[str]) -> bool:
        """Fill in `proto`, and return whether the graph is just as it was read.

        Args:
            graph: The main graph or a subgraph.
            proto: The empty message to write to.
            outer_names: The written names of the values in the enclosing graph.
            visible_names: The names in all enclosing graphs, which this graph must not use again.
        """
        source = graph.source if isinstance(graph.source, GraphSource) else None
        if source is not None:
            _copy_other_fields(source.proto, proto)
        if source is None or graph.name != decode_text(source.proto.name):
            proto.name = graph.name or "graph"
        names, taken_names = _name_values(graph, outer_names, visible_names)
        # If the main graph was built in code, a subgraph from a file may be given other types than the file declared.
        redeclared = is_redeclared(graph) or source_model(self._main_graph) is None
        is_unchanged = source is not None and source.node_count == len(graph.nodes) and not redeclared
        is_unchanged &= not is_retyped(graph)

        initializers: list[tuple[Value, Tensor]] = []
        for value in graph.inputs:
            if (default := parameter_op(value).default) is not None:
                initializers.append((value, default))

        def write_subgraph(subgraph: Graph, target: GraphProto) -> bool:
            return self.write(subgraph, target, names, taken_names)

        if self._tensors.external:
            self._keep_shape_operands_inline(graph)
        allows_initializers = self._ir_version >= 4 or graph is self._main_graph
        values_in_attributes = self.node_writer.values_in_attributes(graph)
        add_node = proto.node.add
        for node in graph.nodes:
            if len(node.outputs) == 1 and (tensor := node.outputs[0].tensor) is not None:
                is_unchanged &= node.source is not None
                if node.outputs[0] in values_in_attributes:
                    continue
                # A constant that the file had as a Constant node stays one. Any other becomes an initializer.
                if allows_initializers and not isinstance(node.source, NodeSource):
                    initializers.append((node.outputs[0], tensor))
                    continue
            node_proto = add_node()
            try:
                is_unchanged &= self.node_writer.write(node, node_proto, names, write_subgraph)
            except OpgraphError as error:
                raise node.attach_location(error) from None
            write_node_metadata(node, node_proto)
        if (not is_unchanged or self._main_graph.saves_shapes) and _may_repeat_node_names(graph):
            _make_node_names_unique(proto)

        initializers.sort(key=lambda entry: _position_in_file(entry[0].node))
        for value, tensor in initializers:
            initializer = self._write_initializer(tensor, names[value], proto)
            if value.tensor is not None:  # The metadata of an input goes with its declaration.
                write_node_metadata(value.node, initializer)
        self._write_quantization(graph, proto, names, taken_names)

        output_names = _name_outputs(graph, proto, names, taken_names)
        constant_inputs = []
        if self._ir_version < 4:  # Until then, every initializer had to be listed as an input too.
            constant_inputs = [value for value, _ in initializers if value.tensor is not None]
        declarations = DeclarationWriter(
            graph,
            names.__getitem__,
            writes_all_types=self._main_graph.saves_shapes,
            is_unchanged=is_unchanged,
            is_redeclared=redeclared,
        )
        declarations.write(proto, output_names, constant_inputs)
        return is_unchanged

    def _keep_shape_operands_inline(self, graph: Graph) -> None:
        """Keep operands such as the sizes of a Split out of the external data.

        Runtimes infer shapes before they load external data, and refuse a model in which such an operand is external.
        """
        for value in (*graph.inputs, *(value for node in graph.nodes for value in node.outputs)):
            tensor = _stored_tensor(value)
            if tensor is not None and _may_be_shape_operand(value, tensor):
                self._tensors.keep_inline(tensor)

    def _write_initializer(self, tensor: Tensor, name: str, proto: GraphProto) -> TensorProto:
        """Add an initializer, and return its message, or for a sparse one that of its values."""
        if isinstance(tensor.source, SparseTensorProto):
            proto.sparse_initializer.append(tensor.source)
            initializer = proto.sparse_initializer[-1].values
        else:
            initializer = proto.initializer.add()
            self._tensors.write(tensor, initializer)
        initializer.name = name
        return initializer

    def _write_quantization(self, graph: Graph, proto: GraphProto, names: ValueNames, taken_names: set[str]) -> None:
        """Write the quantization annotations, and any scale or zero point of theirs that the graph does not hold."""
        with_source = [value for value in names if value is not None and value.source is not None]
        annotated = [value for value in with_source if annotations_of(value).quantization]
        if not annotated:
            return
        written_names = {tensor.name for tensor in proto.initializer}
        written_names.update(name for node in proto.node for name in node.output)
        written_names.update(names[value] for value in graph.inputs)
        written = {value: name for value, name in names.items() if value is not None and name in written_names}
        names_by_tensor_id = {id(_stored_tensor(value)): name for value, name in written.items()}

        def store_tensor(tensor: Tensor, name: str) -> str:
            if id(tensor) not in names_by_tensor_id:
                names_in_use = taken_names.union(value.name for value in _all_node_outputs(graph))
                if name in names_in_use:
                    name = Namer(names_in_use).name(name)
                names_by_tensor_id[id(tensor)] = name
                taken_names.add(name)
                self._write_initializer(tensor, name, proto)
            return names_by_tensor_id[id(tensor)]

        named_values = [(value, written[value]) for value in annotated if value in written]
        write_quantization(proto, named_values, store_tensor)


def _name_values(graph: Graph, outer_names: ValueNames, visible_names: set[str]) -> tuple[ValueNames, set[str]]:
    """Give each value a name that no other value in scope has. Inputs and outputs get the first choice.

    Returns:
        The name of each value, and all the names that are now taken, including `visible_names`.
    """
    names: ValueNames = {None: ""}
    for placeholder, captured in zip(graph.placeholders, graph.captures):
        names[placeholder] = outer_names[captured]
    taken_names = set(visible_names)
    clashing = {}
    for value in (*graph.inputs, *graph.outputs, *[value for node in graph.nodes for value in node.outputs]):
        if value not in names:
            names[value] = name = value.name
            if name in taken_names:
                clashing[value] = name
            taken_names.add(name)
    if clashing:
        namer = Namer(taken_names)
        names.update((value, namer.name(name)) for value, name in clashing.items())
        taken_names.update(names.values())
    return names, taken_names


def _name_outputs(graph: Graph, proto: GraphProto, names: ValueNames, taken_names: set[str]) -> list[str]:
    """Return the names of the graph's outputs, after adding an Identity node for each that is a captured value.

    Runtimes want a subgraph to produce its own outputs.
    """
    output_names = [names[value] for value in graph.outputs]
    for index, value in enumerate(graph.outputs):
        if value in graph.placeholders:
            output_names[index] = Namer([*taken_names, *output_names]).name(names[value])
            proto.node.append(helper.make_node("Identity", [names[value]], [output_names[index]]))
    return output_names


def _may_repeat_node_names(graph: Graph) -> bool:
    """Return False if the nodes have distinct names, which is much quicker to tell from them than from the messages."""
    names = [node.name for node in graph.nodes if node.name]
    return not set(map(type, names)) <= {str} or len(set(names)) < len(names)


def _make_node_names_unique(proto: GraphProto) -> None:
    """Give a suffix to each node that has the name of an earlier one. ONNX Runtime refuses a graph with such nodes."""
    names = [node.name for node in proto.node if node.name]
    if len(set(names)) == len(names):
        return
    namer, seen = Namer(names), set()
    for node in proto.node:
        if node.name and node.name in seen:
            node.name = namer.name(decode_text(node.name))
        seen.add(node.name)


def _position_in_file(node: Node) -> float:
    """Return a sort key that keeps the file's initializers in their order, and puts new ones last."""
    return node.source.position if isinstance(node.source, InitializerSource) else math.inf


def _stored_tensor(value: Value) -> Tensor | None:
    """Return the data of a constant or the default of an input, or None for any other value."""
    op = value.node.op
    return op.default if isinstance(op, Parameter) else value.tensor


def _may_be_shape_operand(value: Value, tensor: Tensor) -> bool:
    """Return whether a runtime's shape inference may read the elements of this constant."""
    if tensor.dtype not in (ElementType.INT32, ElementType.INT64) or len(tensor.shape) > 1:
        return False
    if tensor.nbytes > _MAX_SHAPE_OPERAND_BYTES:
        return False
    return any(user.subgraphs or not is_data_input(user.op, index) for user, index in value.uses)
