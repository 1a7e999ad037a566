"""Graph to ModelProto."""

from __future__ import annotations

from operator import attrgetter

from google.protobuf.message import Message
from onnx import FunctionProto, GraphProto, ModelProto, SparseTensorProto, helper

from opgraph import __version__
from opgraph.errors import FormatError, OpgraphError
from opgraph.formats.onnx.annotations import annotations_of, write_quantization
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
from opgraph.formats.onnx.value_types import PRODUCER, mark_formulas
from opgraph.formats.onnx.writing.declarations import Declarations
from opgraph.formats.onnx.writing.node_exporter import NodeWriter, ValueNames
from opgraph.formats.onnx.writing.opset_selection import prepare_for_export
from opgraph.graph import Graph, Node, Value
from opgraph.graph.editing.interface import is_redeclared
from opgraph.graph.garbage_collection import gc_paused
from opgraph.graph.leaves import Parameter
from opgraph.graph.names import Namer
from opgraph.graph.node import parameter_op
from opgraph.graph.op import CUSTOM_OPS
from opgraph.graph.traits import is_data_input
from opgraph.graph.value import type_or_none
from opgraph.types import ElementType, Tensor
from opgraph.types.value_types import inner_tensor_type

# The IR version that brought each of the later element types.
_NEWER_TYPES = {
    "float8": 9,
    "int4": 10,
    "uint4": 10,
    "float4": 11,
    "float8_e8": 12,
    "int2": 13,
    "uint2": 13,
    "float6_": 14,
}
_LARGEST_SHAPE_OPERAND = 1 << 24  # bytes; a longer list of integers is taken for data, such as a table of indices
_REBUILT = {
    "graph",
    "node",
    "initializer",
    "sparse_initializer",
    "input",
    "output",
    "value_info",
    "quantization_annotation",
}


def _copy_other_fields(source: Message, target: Message) -> None:
    for field, value in source.ListFields():
        if field.name not in _REBUILT:
            if isinstance(value, str | bytes):
                setattr(target, field.name, decode_text(value))
            elif isinstance(value, int):
                setattr(target, field.name, value)
            else:
                getattr(target, field.name).MergeFrom(value)


def _is_as_read(graph: Graph) -> bool:
    """Whether one copy of the source will do, as nothing has been edited or renamed since it was read."""
    source = graph.source
    if not isinstance(source, GraphSource) or source.model is None or not source.is_plain:
        return False
    if graph.revision or is_redeclared(graph) or graph.name != source.proto.name:
        return False
    return graph.opsets == read_opsets(source.model.opset_import) and all(map(_keeps_name, graph.nodes))


def _keeps_name(node: Node) -> bool:
    return not isinstance(node.source, NodeSource) or node.source.proto.name == node.name


@gc_paused()
def write_model(graph: Graph, tensors: TensorWriter | None = None, opset: int | None = None) -> ModelProto:
    if graph.placeholders:
        raise FormatError("a subgraph that captures values cannot be saved by itself")
    source = source_model(graph)
    if graph.saves_shapes or source is None:
        graph.infer()
    if source is not None and tensors is None and opset is None and _is_as_read(graph):
        model = _copied(graph, source)
    else:
        model = _rebuilt(graph, source, tensors or TensorWriter(), opset)
    if graph.metadata != read_metadata(model):
        model.ClearField("metadata_props")
        for key, value in graph.metadata.items():
            if not isinstance(key, str) or not isinstance(value, str):
                raise FormatError(f"metadata must be text, found {key!r}: {value!r}")
            model.metadata_props.add(key=key, value=value)
    mark_formulas(graph, model)
    return model


def _copied(graph: Graph, source: ModelProto) -> ModelProto:
    model = ModelProto()
    model.CopyFrom(source)
    if graph.saves_shapes:
        for field in "input", "output", "value_info":
            model.graph.ClearField(field)
        declarations = Declarations(graph, attrgetter("name"), annotate=True, untouched=True, redeclared=False)
        declarations.write(model.graph, [value.name for value in graph.outputs], [])
    return model


def _rebuilt(graph: Graph, source: ModelProto | None, tensors: TensorWriter, wanted: int | None) -> ModelProto:
    graph, opset = prepare_for_export(graph, wanted)
    if source is None and graph.source is not None:
        _require_ranks(graph)
    model = ModelProto()
    if source is not None:
        _copy_other_fields(source, model)
        if not graph.functions:  # they have been inlined
            model.ClearField("functions")
    else:
        model.producer_name, model.producer_version = PRODUCER, __version__
    opsets = graph.opsets | {"": opset} if "" in graph.opsets or wanted else dict(graph.opsets)
    before = {} if source is None else read_opsets(source.opset_import)
    if wanted or opsets != before:
        is_kept = graph.functions or (not wanted and opsets.get("") == before.get(""))
        model.ir_version = max(model.ir_version if is_kept else 0, _least_ir_version(graph, opsets))
    if model.ir_version < 4 and opset < 9 and _needs_inner_initializers(graph):
        model.ir_version = 4
    writer = _GraphWriter(graph, opset, model.ir_version, tensors)
    writer.write(graph, model.graph, {}, set())
    if source is not None:
        _check_training_info(source, model)
    present = {(function.domain, function.name, function.overload) for function in model.functions}
    ours = {key: each.source for key, each in graph.functions.items() if isinstance(each.source, FunctionProto)}
    for key, function in (writer.nodes.functions | ours).items():
        if key not in present:
            model.functions.append(function)
            opsets = read_opsets(function.opset_import) | opsets
    opsets = _with_custom_domains(writer.nodes.domains | opsets, writer.nodes, model)
    if opsets != read_opsets(model.opset_import):
        model.ClearField("opset_import")
        model.opset_import.extend(helper.make_opsetid(*entry) for entry in sorted(opsets.items()))
    return model


def _needs_inner_initializers(graph: Graph) -> bool:
    """Before opset 9 a Constant holds only floats, and before IR version 4 a subgraph has no initializers."""
    nodes = (node for inner in graph.walk() if inner is not graph for node in inner.nodes)
    tensors = (value.tensor for node in nodes if node.source is None for value in node.outputs)
    return any(tensor is not None and not tensor.dtype.is_float for tensor in tensors)


def _least_ir_version(graph: Graph, opsets: dict[str, int]) -> int:
    """The oldest that has these opsets, and the graph's element types."""
    needed = helper.find_min_ir_version_for([helper.make_opsetid(*entry) for entry in opsets.items()], True)
    values = (value for inner in graph.walk() for node in inner.nodes for value in node.outputs)
    kinds = (*map(type_or_none, values), *(parameter_op(value).type for value in graph.inputs))
    dtypes = {inner_tensor_type(kind).dtype for kind in kinds if kind is not None}
    later = (since for dtype in dtypes for prefix, since in _NEWER_TYPES.items() if dtype.startswith(prefix))
    return max(4, needed, *later)


def _require_ranks(graph: Graph) -> None:
    """Another format may leave the rank of an input or an output open, but a valid ONNX model may not."""
    for side, values in ("input", graph.inputs), ("output", graph.outputs):
        for value in values:
            if value.shape.rank is None:
                advice = "; give its shape with `reshape` or --input" if side == "input" else ""
                raise FormatError(f"ONNX needs the rank of the {side} {value.name!r}, which is not known{advice}")


def _with_custom_domains(opsets: dict[str, int], nodes: NodeWriter, model: ModelProto) -> dict[str, int]:
    """A domain has one version in a model. Each op of a user's must be what its name means at that version."""
    raised = dict(opsets)
    for kind in nodes.custom:
        raised[kind.domain] = max(raised.get(kind.domain, 0), kind.version)
    functions = {(function.domain, function.name) for function in model.functions if not function.overload}
    for kind, node in nodes.custom.items():
        domain, version = kind.domain, raised[kind.domain]
        if (domain, node.op.name) in functions:
            raise node.attach_location(
                FormatError("the model has a function of the same name, which would take its place")
            )
        if version == opsets.get(domain) and isinstance(node.source, NodeSource):
            continue
        meant = CUSTOM_OPS.find(domain, node.op.name, version) or kind
        if meant.version != kind.version or nodes.domains.get(domain, version) != version:
            raise node.attach_location(FormatError(f"the graph mixes several versions of the domain {domain!r}"))
    return raised


class _GraphWriter:
    def __init__(self, top: Graph, opset: int, ir_version: int, tensors: TensorWriter) -> None:
        self._top, self._ir_version, self._tensors = top, ir_version, tensors
        self.nodes = NodeWriter(opset, tensors)

    def write(self, graph: Graph, proto: GraphProto, outer: ValueNames, visible: set[str]) -> bool:
        """Fill `proto`, and say whether the graph is just as it was read."""
        source = graph.source if isinstance(graph.source, GraphSource) else None
        if source is not None:
            _copy_other_fields(source.proto, proto)
        if source is None or graph.name != source.proto.name:
            proto.name = graph.name or "graph"
        names, taken = self._names(graph, outer, visible)
        # A subgraph that has come into a graph built in code may have other inputs there.
        redeclared = is_redeclared(graph) or source_model(self._top) is None
        untouched = source is not None and source.size == len(graph.nodes) and not redeclared
        stored = [(value, tensor) for value in graph.inputs if (tensor := parameter_op(value).default) is not None]

        def write_subgraph(inner: Graph, target: GraphProto) -> bool:
            return self.write(inner, target, names, taken)

        if self._tensors.external:
            self._keep_shape_operands_inline(graph)
        for node in graph.nodes:
            if len(node.outputs) == 1 and (tensor := node.outputs[0].tensor) is not None:
                untouched &= node.source is not None
                if self.nodes.only_feeds_attributes(node.outputs[0]):
                    continue
                if not isinstance(node.source, NodeSource) and (self._ir_version >= 4 or graph is self._top):
                    stored.append((node.outputs[0], tensor))
                    continue
            try:
                untouched &= self.nodes.write(node, proto, names, write_subgraph)
            except OpgraphError as error:
                raise node.attach_location(error) from None
        if not untouched:
            _make_node_names_unique(proto)
        stored.sort(key=lambda entry: _position(entry[0].node))
        for value, tensor in stored:
            self._initializer(tensor, names[value], proto)
        self._write_quantization(graph, proto, names, taken)
        outputs = [names[value] for value in graph.outputs]
        for at, value in enumerate(graph.outputs):
            if value in graph.placeholders:  # runtimes want a subgraph to make its own outputs
                outputs[at] = Namer([*taken, *outputs]).name(names[value])
                proto.node.append(helper.make_node("Identity", [names[value]], [outputs[at]]))
        listed = [value for value, _ in stored if value.tensor is not None] if self._ir_version < 4 else []
        Declarations(graph, names.__getitem__, self._top.saves_shapes, untouched, redeclared).write(
            proto, outputs, listed
        )
        return untouched

    def _keep_shape_operands_inline(self, graph: Graph) -> None:
        for value in (*graph.inputs, *(value for node in graph.nodes for value in node.outputs)):
            if (tensor := _data_of(value)) is not None and _may_be_read_by_shape_inference(value, tensor):
                self._tensors.keep_inline(tensor)

    def _write_quantization(self, graph: Graph, proto: GraphProto, names: ValueNames, taken: set[str]) -> None:
        annotated = [value for value in names if value is not None and annotations_of(value).quantization]
        if not annotated:
            return
        written = {tensor.name for tensor in proto.initializer} | {name for node in proto.node for name in node.output}
        written.update(names[value] for value in graph.inputs)
        present = {value: name for value, name in names.items() if value is not None and name in written}
        constants = {id(_data_of(value)): name for value, name in present.items()}

        def store(tensor: Tensor, name: str) -> str:
            if id(tensor) not in constants:
                in_subgraphs = (value.name for inner in graph.walk() for node in inner.nodes for value in node.outputs)
                in_use = {*taken, *in_subgraphs}
                constants[id(tensor)] = name = Namer(in_use).name(name) if name in in_use else name
                taken.add(name)
                self._initializer(tensor, name, proto)
            return constants[id(tensor)]

        write_quantization(proto, [(value, present[value]) for value in annotated if value in present], store)

    @staticmethod
    def _names(graph: Graph, outer: ValueNames, visible: set[str]) -> tuple[ValueNames, set[str]]:
        """A name for each value that no other value in scope has. Inputs and outputs choose first."""
        names: ValueNames = {None: ""}
        names.update((inner, outer[value]) for inner, value in zip(graph.placeholders, graph.captures))
        taken = set(visible)
        clashing = {}
        for value in (*graph.inputs, *graph.outputs, *(value for node in graph.nodes for value in node.outputs)):
            if value not in names:
                names[value] = name = value.name
                if name in taken:
                    clashing[value] = name
                taken.add(name)
        if clashing:
            namer = Namer(taken)
            names.update((value, namer.name(name)) for value, name in clashing.items())
            taken.update(names.values())
        return names, taken

    def _initializer(self, tensor: Tensor, name: str, proto: GraphProto) -> None:
        if isinstance(tensor.source, SparseTensorProto):
            proto.sparse_initializer.append(tensor.source)
            proto.sparse_initializer[-1].values.name = name
        else:
            self._tensors.write(tensor, target := proto.initializer.add())
            target.name = name


def _data_of(value: Value) -> Tensor | None:
    """The data of a constant, or the default of an input."""
    op = value.node.op
    return op.default if isinstance(op, Parameter) else value.tensor


def _may_be_read_by_shape_inference(value: Value, tensor: Tensor) -> bool:
    """Whether a constant may be an operand such as the sizes of a Split.

    Runtimes infer shapes before they load external data, and refuse a model in which such an operand is external.
    """
    if tensor.dtype not in (ElementType.INT32, ElementType.INT64) or len(tensor.shape) > 1:
        return False
    if tensor.nbytes > _LARGEST_SHAPE_OPERAND:
        return False
    return any(node.subgraphs or not is_data_input(node.op, at) for node, at in value.uses)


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


def _check_training_info(source: ModelProto, model: ModelProto) -> None:
    """Training information refers to the main graph's tensors by name, so it cannot follow an edit that drops one."""
    if not model.training_info:
        return
    lost = _tensor_names(source.graph) - _tensor_names(model.graph)
    for training in model.training_info:
        bound = [entry.key for entry in (*training.initialization_binding, *training.update_binding)]
        used = [name for node in training.algorithm.node for name in node.input]
        for name in lost.intersection([*bound, *used]):
            raise FormatError(f"the model's training information needs the tensor {name!r}, which has been removed")


def _tensor_names(proto: GraphProto) -> set[str]:
    leaves = {entry.name for entries in (proto.input, proto.initializer) for entry in entries}
    return leaves.union(name for node in proto.node for name in node.output if name)


def _position(node: Node) -> float:
    return node.source.position if isinstance(node.source, InitializerSource) else float("inf")
