"""ModelProto to Graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from opgraph import ops
from opgraph.errors import FormatError, GraphError, OpgraphError
from opgraph.formats.onnx.adapters import adapter_for
from opgraph.formats.onnx.annotations import attach_annotations
from opgraph.formats.onnx.contrib.table import CONTRIB_OPS
from opgraph.formats.onnx.ml.table import ML_OPS
from opgraph.formats.onnx.op_mapping import find_op_class
from opgraph.formats.onnx.reading.delegation import Delegated
from opgraph.formats.onnx.reading.disputes import Disputed, find_dispute
from opgraph.formats.onnx.reading.functions import ForeignNode, FunctionCall, FunctionTable
from opgraph.formats.onnx.reading.node_importer import ImportedOp, import_op, read_attributes
from opgraph.formats.onnx.schemas import NEWEST_OPSET, OLDEST_OPSET, OpSpec, find_runtime_spec, find_spec, op_spec
from opgraph.formats.onnx.sources import (
    GraphSource,
    InitializerSource,
    NodeSource,
    ReadSettings,
    opset_versions,
    read_metadata,
    read_opsets,
)
from opgraph.formats.onnx.tensors import TensorReader
from opgraph.formats.onnx.value_types import read_plain_labels, read_type
from opgraph.graph import Function, Graph, Node, Op, Value
from opgraph.graph.adoption import make_placeholder
from opgraph.graph.editing.interface import name_anonymous_dim
from opgraph.graph.garbage_collection import gc_paused
from opgraph.graph.graph import raw_graph
from opgraph.graph.inference.session import check_nesting
from opgraph.graph.leaves import IN_ATTRIBUTE, Constant, Parameter, constant_op
from opgraph.graph.node import raw_node
from opgraph.graph.op import CUSTOM_OPS, STANDARD_DOMAIN
from opgraph.ops import RoundingType
from opgraph.ops.foreign import Foreign
from opgraph.ops.onnx_defined import Standard
from opgraph.ops.pooling.sliding import Pool
from opgraph.types import Tensor, TensorType, ValueType
from opgraph.types.value_types import dims_in

__all__ = ["ModelProto"]
_SMALL = 512  # bytes of attributes, up to which equal nodes share one op


@gc_paused()
def read_model(model: ModelProto, path: Path | None = None, overhang: bool = False) -> Graph:
    if not model.HasField("graph"):
        raise FormatError("not an ONNX model: it holds no graph")
    opsets = read_opsets(model.opset_import)
    tensors, reading = TensorReader(path), ReadSettings(model.ir_version, read_plain_labels(model), overhang)
    functions = FunctionTable(model.functions, reading, read_function_body, opsets, tensors)
    graph = GraphReader(opsets, functions, tensors, reading).graph(model.graph, top=True)
    source = graph.source
    assert isinstance(source, GraphSource)
    is_flat = len(list(graph.walk())) == 1
    is_plain = is_flat and source.is_sorted and model.ir_version >= 4 and not tensors.has_files
    graph.source = source._replace(model=model, is_plain=is_plain, path=path and path.absolute())
    graph.metadata = read_metadata(model)
    graph.functions = {
        key: Function(*key, tuple(proto.input), tuple(proto.output), opset_versions(proto.opset_import), proto)
        for key, proto in functions.protos.items()
    }
    return graph


def read_function_body(
    proto: GraphProto, opsets: dict[str, int], functions: FunctionTable, tensors: TensorReader
) -> Graph:
    return GraphReader(opsets, functions, tensors, functions.reading).graph(proto)


class _Scope:
    """The values of one graph by name. A file's nodes may be out of order, so a name may come before its node."""

    def __init__(self, proto: GraphProto, outer: _Scope | None) -> None:
        self._proto, self._outer = proto, outer
        self.depth: int = outer.depth + 1 if outer else 0
        self.values: dict[str, Value | None] = {"": None}
        self.captures: dict[Value, Value] = {}
        self.early: dict[int, Node] = {}  # by position, the nodes that were needed before they were read

    @cached_property
    def _producers(self) -> dict[str, int]:
        return {name: at for at, node in enumerate(self._proto.node) for name in node.output}

    def define(self, name: str, value: Value) -> None:
        if not name or type(name) is not str:
            raise GraphError(f"{name!r} is not a valid name for a tensor")
        if self.values.setdefault(name, value) is not value:
            raise GraphError(f"two tensors are named {name!r}")
        value.name = name

    def define_outputs(self, node: Node, names: Iterable[str]) -> Node:
        for name, value in zip(names, node.outputs):
            if name:
                self.define(name, value)
        return node

    def tensor_named(self, name: str) -> Tensor | None:
        """The data of a constant, or the default of an input, in this graph or one that encloses it."""
        scope: _Scope | None = self
        while scope is not None:
            value = scope.values.get(name)
            if value is not None and value not in scope.captures:
                op = value.node.op
                return op.default if isinstance(op, Parameter) else value.tensor
            scope = scope._outer
        return None

    def find(self, name: str) -> Value | None:
        if name in self.values:
            return self.values[name]
        if (at := self._producers.get(name)) is not None:
            proto = self._proto.node[at]
            self.early[at] = self.define_outputs(raw_node(Op(), [], len(proto.output), proto.name), proto.output)
        elif self._outer is not None and (outer := self._outer.find(name)) is not None:
            inner = self.values[name] = make_placeholder(outer)
            self.captures[inner] = outer
        else:
            raise GraphError(f"{name!r} is needed, but is no input, initializer or output of a node")
        return self.values[name]


class GraphReader:
    def __init__(
        self, opsets: dict[str, int], functions: FunctionTable, tensors: TensorReader, reading: ReadSettings
    ) -> None:
        self._opsets, self._functions, self._tensors, self._reading = opsets, functions, tensors, reading
        self._recipes: dict[tuple[object, ...], ImportedOp] = {}

    def graph(self, proto: GraphProto, outer: _Scope | None = None, top: bool = False) -> Graph:
        scope = _Scope(proto, outer)
        check_nesting(scope.depth)
        inputs, nodes = self._leaves(proto, scope, top)
        opset = self._opsets.get("", 1)
        for at, source in enumerate(proto.node):
            names, outputs = source.input[:], source.output[:]
            try:
                op, values = self._op_and_inputs(source, names, len(outputs), scope)
            except OpgraphError as error:
                named = repr(source.name) if source.name else f"-> {next(iter(outputs), '')!r}"
                raise error.add_location(f"{source.op_type} {named}") from None
            if at in scope.early:
                (node := scope.early[at]).rebuild(op, values)
            else:
                node = scope.define_outputs(raw_node(op, values, len(outputs), source.name), outputs)
            node.source = NodeSource(source, op, opset)
            if len(values) > len(names):  # some of its attributes have become constants
                nodes += [value.node for value in values if value is not None and value.node.source is IN_ATTRIBUTE]
            nodes.append(node)
        results = [value for info in proto.output if (value := scope.find(info.name)) is not None]
        if len(results) < len(proto.output):
            raise GraphError("an output has no name")
        opaque = {value for node in nodes if node.op.reads_hints for value in node.outputs}
        hinted = opaque.union(results)
        for info in (*(proto.value_info if opaque else ()), *proto.output):
            if (value := scope.values.get(info.name)) is not None and value in hinted:
                value.hint = read_type(info.type, self._reading.names)
        attach_annotations(proto, scope.values, scope.tensor_named)
        graph = raw_graph(inputs, results, str(proto.name), nodes, scope.captures, not scope.early)
        graph.source, graph.opsets = GraphSource(proto, len(graph.nodes), not scope.early), dict(self._opsets)
        return graph

    def _leaves(self, proto: GraphProto, scope: _Scope, top: bool) -> tuple[list[Value], list[Node]]:
        stored = [(tensor.name, self._tensors.read(tensor)) for tensor in proto.initializer]
        stored += [(tensor.values.name, self._tensors.read_sparse(tensor)) for tensor in proto.sparse_initializer]
        tensors = dict(stored)
        if len(tensors) != len(stored):
            names = [name for name, _ in stored]
            raise GraphError(f"two tensors are named {next(name for name in tensors if names.count(name) > 1)!r}")
        # Before IR version 4 every initializer had to be listed as an input, and none could be overridden.
        listed = [info for info in proto.input if info.name not in tensors or (top and self._reading.ir_version >= 4)]
        types = [read_type(info.type, self._reading.names) for info in listed]
        positions = {name: at for at, name in enumerate(tensors)}
        inputs, nodes = [], []
        for info, kind in zip(listed, _named(listed, types) if top else types):
            default = tensors.pop(info.name, None)
            if default is not None and isinstance(kind, TensorType) and kind.known_dims is None:
                kind = default.type.like()
            node = raw_node(Parameter(type=kind, default=default), [])
            node.source = InitializerSource(node.op, positions.get(info.name, -1))
            scope.define(info.name, node.outputs[0])
            inputs.append(node.outputs[0])
        for name, tensor in tensors.items():
            nodes.append(node := raw_node(constant_op(tensor), []))
            node.source = InitializerSource(node.op, positions[name])
            scope.define(name, node.outputs[0])
        return inputs, nodes

    def _op_and_inputs(
        self, source: NodeProto, names: list[str], outputs: int, scope: _Scope
    ) -> tuple[Op, list[Value | None]]:
        op_type = source.op_type
        attributes = () if op_type in _HOLD_GRAPHS else tuple(map(_serialise, source.attribute[:]))
        present = tuple(map(bool, names)) if "" in names else len(names)
        key = (op_type, source.domain, source.overload, outputs, present, attributes)
        found = self._recipes.get(key)
        if found is None:
            found = self.recipe(source, scope)
            if not found.op.subgraphs and sum(map(len, attributes)) <= _SMALL and op_type not in _HOLD_GRAPHS:
                self._recipes[key] = found
        op = found.op
        if type(op) is Constant:
            return op, []
        inputs = [scope.find(name) for name in names]
        if found.moved:
            inputs += [tensor and _moved(tensor) for tensor in found.moved]
        if type(op) is ops.Resize and _lacks_roi(op_type, self._opsets[""]):
            inputs.insert(1, None)
        if op.subgraphs:
            op.check_arity(inputs, outputs)
        return op, inputs

    def recipe(self, node: NodeProto, scope: _Scope) -> ImportedOp:
        op_type, domain = node.op_type, "" if node.domain == "ai.onnx" else node.domain
        if type(op_type) is not str or type(domain) is not str:
            raise FormatError("the op's name is not valid UTF-8")
        if domain not in self._opsets and not domain:
            raise FormatError("the model does not say which opset it uses")
        opset = self._opsets.get(domain, 1)
        function = self._functions.find(node)
        spec = find_spec(op_type, opset, domain) if domain or function else find_runtime_spec(op_type, opset)
        kind = CUSTOM_OPS.find(domain or STANDARD_DOMAIN, op_type, opset)
        if kind is not None and function is None and not domain:
            return import_op(
                kind, node, read_attributes(node, self._tensors, lambda g: self.graph(g, scope)), None, opset
            )
        kind = kind if domain else find_op_class(op_type, opset)
        if not domain and spec is None and function is None and kind is not None:
            if not issubclass(kind, _NAMED_EARLY):
                op_spec(op_type, opset)
            kind = None
        if spec is not None:
            if not domain and opset < OLDEST_OPSET and kind and spec.opsets[1] < OLDEST_OPSET and not _same_form(spec):
                raise FormatError(f"opset {opset} is older than {OLDEST_OPSET}; update it with onnx.version_converter")
            spec._check(node, opset)
        if kind is not None and function is None:
            values = read_attributes(node, self._tensors, lambda graph: self.graph(graph, scope))
            found = import_op(kind, node, values, spec, opset)
            if not found.op.subgraphs and kind is not Constant:
                given: list[object] = [*(name or None for name in node.input), *found.moved]
                if kind is ops.Resize and _lacks_roi(op_type, opset):
                    given.insert(1, None)
                found.op.check_arity(given, len(node.output))
            return self._as_runtimes_read(found, node, values, opset)
        graphs = tuple(self.graph(graph, scope) for a in node.attribute for graph in _graphs_in(a))
        definition = ForeignNode.of(node, opset, self._opsets, self._functions)
        foreign: type[Foreign] = ops.Opaque
        if function is not None or (spec is not None and definition.has_body):
            foreign = FunctionCall
        elif spec is not None:
            foreign = ML_OPS.get((domain, op_type), Delegated)
        elif (domain, op_type) in CONTRIB_OPS and not graphs:
            foreign = CONTRIB_OPS[domain, op_type]
        op = foreign(op_type=op_type, op_domain=domain, payload=definition, graphs=graphs)
        if isinstance(op, FunctionCall) and function is not None:
            op.body([TensorType() if name else None for name in node.input])
        return ImportedOp(op)

    def _as_runtimes_read(
        self, found: ImportedOp, node: NodeProto, values: dict[str, object], opset: int
    ) -> ImportedOp:
        op = found.op
        if op.is_builtin and (disputed := find_dispute(op, values, opset)):
            definition = ForeignNode.of(node, opset, self._opsets, self._functions)
            return ImportedOp(Disputed(op_type=node.op_type, payload=definition, by_spec=found, dispute=disputed))
        if self._reading.overhang and isinstance(op, Pool) and op.rounding_type is RoundingType.FLOOR:
            return ImportedOp(op.evolve(rounding_type=RoundingType.TRUNCATE))
        return found


_serialise = AttributeProto.SerializeToString
_HOLD_GRAPHS = frozenset(["If", "Loop", "Scan", "SequenceMap"])
# Runtimes and plugins had ops of their own under some of these names before ONNX did.
_NAMED_EARLY = (ops.MeanVarianceNormalization, ops.SequenceMap, Standard)


def _lacks_roi(op_type: str, opset: int) -> bool:
    return op_type == "Upsample" or adapter_for(ops.Resize).lacks_second_input(opset)


def _same_form(spec: OpSpec) -> bool:
    """Whether an op from before opset 7 has only attributes that it kept."""
    return spec.defaults.keys() <= op_spec(spec.name, OLDEST_OPSET).defaults.keys() and spec.name != "PRelu"


def _graphs_in(attribute: AttributeProto) -> Sequence[GraphProto]:
    return [attribute.g] if attribute.type == AttributeProto.GRAPH else attribute.graphs


def _moved(tensor: Tensor) -> Value:
    node = raw_node(constant_op(tensor), [])
    node.source = IN_ATTRIBUTE
    return node.outputs[0]


def _named(infos: list[ValueInfoProto], types: list[ValueType]) -> list[ValueType]:
    """Input types in which every dim is a number or has a name."""
    taken = {name for kind in types for dim in dims_in(kind) for name in dim.symbols}
    named: list[ValueType] = []
    for info, kind in zip(infos, types):
        if isinstance(kind, TensorType) and kind.known_dims and kind.static_shape is None:
            dims = list(kind.known_dims)
            for axis, dim in enumerate(dims):
                if not dim.is_known:
                    dims[axis] = name_anonymous_dim(str(info.name), axis, dim, taken)
            kind = kind.like(dims)
        named.append(kind)
    return named


def read_node(node: NodeProto, inputs: Sequence[ValueType | None], opset: int = NEWEST_OPSET) -> Node:
    """One standard node, checked against an opset and its inputs' types. `node.op` is its configuration."""
    body = GraphProto(node=[node], input=[ValueInfoProto(name=name) for name in dict.fromkeys(node.input) if name])
    graph = read_model(ModelProto(graph=body, ir_version=4, opset_import=[{"version": opset}]))
    for name, kind in zip(node.input, inputs):
        if name and kind is not None:
            graph.value(name).node.op = Parameter(type=kind)
    graph.infer()
    return graph.nodes[-1]
