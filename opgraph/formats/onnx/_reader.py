"""ModelProto to Graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from ... import ops
from ...dims import symbol
from ...errors import FormatError, GraphError, OpgraphError
from ...graph import (
    IN_ATTRIBUTE,
    Constant,
    Edits,
    Graph,
    Node,
    Op,
    Parameter,
    Value,
    check_nesting,
    constant_op,
    named_dim,
    placeholder,
    raw_graph,
    raw_node,
)
from ...types import Tensor, TensorType, ValueType, dims_in
from . import _microsoft
from ._delegation import Delegated
from ._functions import Definition, FunctionCall, Functions
from ._nodes import Recipe, attribute_values, recipe
from ._sources import GraphSource, InitializerSource, NodeSource
from ._specs import NEWEST_OPSET, OLDEST_OPSET, OpSpec, find_spec, op_spec
from ._tensors import TensorReader
from ._types import read_type
from ._versions import OPS, class_of, lacks_roi

__all__ = ["ModelProto"]
_SMALL = 512  # bytes of attributes, up to which equal nodes share one op


def opsets_of(imports: Iterable[Any]) -> dict[str, int]:
    opsets = {"" if entry.domain == "ai.onnx" else str(entry.domain): entry.version for entry in imports}
    if opsets.get("", 0) > NEWEST_OPSET:
        raise FormatError(f"opset {opsets['']} is newer than {NEWEST_OPSET}, the newest that the installed onnx knows")
    return opsets


def read_model(model: ModelProto, path: Path | None = None) -> Graph:
    if not model.HasField("graph"):
        raise FormatError("not an ONNX model: it holds no graph")
    opsets = opsets_of(model.opset_import)
    tensors = TensorReader(path)

    def read_function(body: GraphProto, imports: Iterable[Any]) -> Graph:
        return Reader(opsets | opsets_of(imports), functions, tensors).graph(body)

    functions = Functions(model.functions, read_function)
    graph = Reader(opsets, functions, tensors, model.ir_version).graph(model.graph, top=True)
    graph._source = graph._source._replace(model=model)
    flat = not any(node._op.subgraphs for node in graph.nodes)
    if flat and model.ir_version >= 4 and not tensors.has_files and _in_order(graph):
        graph._cache["as read"] = (Edits.stamp, graph.name)
    return graph


def _in_order(graph: Graph) -> bool:
    stored = (node._source.proto for node in graph.nodes if type(node._source) is NodeSource)
    return bool(list(stored) == graph._source.proto.node[:])


class _Scope:
    def __init__(self, outer: _Scope | None) -> None:
        self.outer = outer
        self.depth: int = outer.depth + 1 if outer else 0
        self.values: dict[str, Any] = {"": None}
        self.captured: dict[Value, Value] = {}

    def define(self, name: str, value: Value) -> None:
        if not name or type(name) is not str:
            raise GraphError(f"{name!r} is not a valid name for a tensor")
        if self.values.setdefault(name, value) is not value:
            raise GraphError(f"two tensors are named {name!r}")
        value._name = name

    def find(self, name: str) -> Any:
        if name not in self.values:
            if self.outer is None:
                raise GraphError(f"{name!r} is needed, but is no input, initializer or output of a node")
            outer = self.outer.find(name)
            self.values[name] = self.captured[outer] = placeholder(outer)
        return self.values[name]


class Reader:
    def __init__(
        self, opsets: dict[str, int], functions: Functions, tensors: TensorReader, ir_version: int = 4
    ) -> None:
        self._opsets, self._functions, self._tensors, self._ir_version = opsets, functions, tensors, ir_version
        self._recipes: dict[tuple[Any, ...], Recipe] = {}

    def graph(self, proto: GraphProto, outer: _Scope | None = None, top: bool = False) -> Graph:
        scope = _Scope(outer)
        check_nesting(scope.depth)
        inputs, nodes = self._leaves(proto, scope, top)
        # Every output gets its value first, since a file's nodes may be out of order.
        pending, defined = [], scope.values
        for source in proto.node:
            outputs = source.output[:]
            node = raw_node(_PENDING, [], len(outputs), source.name)
            for value, name in zip(node.outputs, outputs):
                if name in defined or type(name) is not str:
                    if name:
                        scope.define(name, value)
                else:
                    defined[name], value._name = value, name
            pending.append((node, source, outputs))
        opset = self._opsets.get("", 1)
        for node, source, outputs in pending:
            names = source.input[:]
            try:
                self._fill(node, source, names, scope)
            except OpgraphError as error:
                named = repr(source.name) if source.name else f"-> {next(iter(outputs), '')!r}"
                raise error.at(f"{source.op_type} {named}") from None
            node._source = tuple.__new__(NodeSource, (source, node._op, opset, (names, outputs, node.name)))
            nodes.append(node)
        results = [scope.find(info.name) for info in proto.output]
        if None in results:
            raise GraphError("an output has no name")
        opaque = {value for node in nodes if isinstance(node._op, ops.Opaque) for value in node.outputs}
        hinted = opaque.union(results)
        for info in (*(proto.value_info if opaque else ()), *proto.output):
            if scope.values.get(info.name) in hinted:
                scope.values[info.name]._hint = read_type(info.type)
        graph = raw_graph(inputs, results, str(proto.name), nodes)
        graph._captured, graph._placeholders = list(scope.captured), list(scope.captured.values())
        graph._source = GraphSource(proto, len(graph.nodes), None, self._opsets)
        return graph

    def _leaves(self, proto: GraphProto, scope: _Scope, top: bool) -> tuple[list[Value], list[Node]]:
        stored = [(tensor.name, self._tensors.read(tensor)) for tensor in proto.initializer]
        stored += [(tensor.values.name, self._tensors.read_sparse(tensor)) for tensor in proto.sparse_initializer]
        tensors = dict(stored)
        if len(tensors) != len(stored):
            names = [name for name, _ in stored]
            raise GraphError(f"two tensors are named {next(name for name in tensors if names.count(name) > 1)!r}")
        # Before IR version 4 every initializer had to be listed as an input, and none could be overridden.
        listed = [info for info in proto.input if info.name not in tensors or (top and self._ir_version >= 4)]
        types = [read_type(info.type) for info in listed]
        positions = {name: at for at, name in enumerate(tensors)}
        inputs, nodes = [], []
        for info, kind in zip(listed, _named(listed, types) if top else types):
            default = tensors.pop(info.name, None)
            if default is not None and isinstance(kind, TensorType) and kind.known_dims is None:
                kind = default.type.like()
            node = raw_node(Parameter(type=kind, default=default), [])
            node._source = InitializerSource(node._op, positions.get(info.name, -1))
            scope.define(info.name, node.outputs[0])
            inputs.append(node.outputs[0])
        for name, tensor in tensors.items():
            nodes.append(node := raw_node(constant_op(tensor), []))
            node._source = InitializerSource(node._op, positions[name])
            scope.define(name, node.outputs[0])
        return inputs, nodes

    def _fill(self, node: Node, source: NodeProto, names: list[str], scope: _Scope) -> None:
        op_type = source.op_type
        attributes = [] if op_type in _HOLD_GRAPHS else [*map(_serialise, source.attribute[:])]
        present = tuple(map(bool, names)) if "" in names else len(names)
        key = (op_type, source.domain, source.overload, len(node.outputs), present, *attributes)
        found = self._recipes.get(key)
        if found is None:
            found = self.recipe(source, scope)
            if not found.op.subgraphs and sum(map(len, attributes)) <= _SMALL and op_type not in _HOLD_GRAPHS:
                self._recipes[key] = found
        op = node._op = found.op
        if type(op) is Constant:
            return
        known = scope.values
        inputs = [known[name] if name in known else scope.find(name) for name in names]
        if found.moved:
            inputs += [tensor and _moved(tensor) for tensor in found.moved]
        if type(op) is ops.Resize and lacks_roi(op_type, self._opsets[""]):
            inputs.insert(1, None)
        node._arity = len(inputs)
        for graph in op.subgraphs:
            inputs += graph._captured
        node._inputs = inputs
        for value in inputs:
            if value is not None:
                value._uses[node] = None
        if op.subgraphs:
            op.check_arity(inputs[: node._arity], len(node.outputs))

    def recipe(self, node: NodeProto, scope: _Scope) -> Recipe:
        op_type, domain = node.op_type, "" if node.domain == "ai.onnx" else node.domain
        if type(op_type) is not str or type(domain) is not str:
            raise FormatError("the op's name is not valid UTF-8")
        if domain not in self._opsets and not domain:
            raise FormatError("the model does not say which opset it uses")
        opset = self._opsets.get(domain, 1)
        spec, function = find_spec(op_type, opset, domain), self._functions.find(node)
        kind = Op._custom.get((domain, op_type)) if domain else class_of(op_type, opset)
        if not domain and spec is None and function is None and op_type in OPS:
            op_spec(op_type, opset)
        if spec is not None:
            if not domain and opset < OLDEST_OPSET and kind and spec.opsets[1] < OLDEST_OPSET and not _same_form(spec):
                raise FormatError(f"opset {opset} is older than {OLDEST_OPSET}; update it with onnx.version_converter")
            spec._check(node, opset)
        if kind is not None and (function is None or domain):
            values = attribute_values(node, self._tensors, lambda graph: self.graph(graph, scope))
            found = recipe(kind, node, values, spec, opset)
            if not found.op.subgraphs and kind is not Constant:
                given = [name or None for name in node.input] + [True] * len(found.moved)
                found.op.check_arity(given[:1] * lacks_roi(op_type, opset) + given, len(node.output))
            return found
        graphs = tuple(self.graph(graph, scope) for a in node.attribute for graph in _graphs_in(a))
        definition = Definition.of(node, opset, self._opsets, self._functions)
        foreign: Any = ops.Opaque
        if function is not None or (spec is not None and definition.has_body):
            foreign = FunctionCall
        elif spec is not None:
            foreign = Delegated
        elif _microsoft.has_rule(domain, op_type):
            foreign = _microsoft.ContribOp
        op = foreign(op_type=op_type, op_domain=domain, payload=definition, graphs=graphs)
        if function is not None:
            op.body([TensorType() if name else None for name in node.input])
        return Recipe(op)


_PENDING = Op()
_serialise = AttributeProto.SerializeToString
_HOLD_GRAPHS = frozenset(["If", "Loop", "Scan"])


def _same_form(spec: OpSpec) -> bool:
    """Whether an op from before opset 7 has only attributes that it kept."""
    return spec.defaults.keys() <= op_spec(spec.name, OLDEST_OPSET).defaults.keys() and spec.name != "PRelu"


def _graphs_in(attribute: AttributeProto) -> Sequence[GraphProto]:
    return [attribute.g] if attribute.type == AttributeProto.GRAPH else attribute.graphs


def _moved(tensor: Tensor) -> Value:
    node = raw_node(constant_op(tensor), [])
    node._source = IN_ATTRIBUTE
    return node.outputs[0]


def _named(infos: list[ValueInfoProto], types: list[ValueType]) -> list[ValueType]:
    """Input types in which every dim is a number or has a name."""
    bare = {name for kind in types for dim in dims_in(kind) if dim.as_atom() for name in dim.symbols}
    taken = {name for kind in types for dim in dims_in(kind) for name in dim.symbols}
    named: list[ValueType] = []
    for info, kind in zip(infos, types):
        if isinstance(kind, TensorType) and kind.known_dims and kind.static_shape is None:
            dims = list(kind.known_dims)
            for axis, dim in enumerate(dims):
                if not dim.is_known:
                    dims[axis] = named_dim(str(info.name), axis, dim, taken)
                elif dim.lower < -(2**31) and not dim.symbols <= bare:  # `batch-size` is a name, not a difference
                    dims[axis] = symbol(info.type.tensor_type.shape.dim[axis].dim_param)
            kind = kind.like(dims)
        named.append(kind)
    return named


def read_node(node: NodeProto, inputs: Sequence[ValueType | None], opset: int = NEWEST_OPSET) -> Node:
    """One standard node, checked against an opset and its inputs' types. `node.op` is its configuration."""
    body = GraphProto(node=[node], input=[ValueInfoProto(name=name) for name in dict.fromkeys(node.input) if name])
    graph = read_model(ModelProto(graph=body, ir_version=4, opset_import=[{"version": opset}]))
    for name, kind in zip(node.input, inputs):
        if name and kind is not None:
            graph.value(name).node._op = Parameter(type=kind)
    graph._infer()
    return graph.nodes[-1]
