"""Graph to ModelProto."""

from __future__ import annotations

import contextlib
from typing import Any

from onnx import GraphProto, ModelProto, SparseTensorProto, helper

from ... import __version__
from ...errors import FormatError, OpgraphError
from ...graph import Constant, Edits, Graph, Namer, Node, Value
from ...types import Tensor
from ._declarations import declare
from ._node_writer import NodeWriter
from ._preparation import prepared
from ._sources import GraphSource, InitializerSource, NodeSource
from ._tensors import TensorWriter

_NEWER_TYPES = {"float4": 11, "float8_e8": 12, "int2": 13, "uint2": 13, "float6_": 14}  # and the IR version of each
_REBUILT = {"graph", "node", "initializer", "sparse_initializer", "input", "output", "value_info"}


def _copy_other_fields(source: Any, target: Any) -> None:
    for field, value in source.ListFields():
        if field.name not in _REBUILT:
            if isinstance(value, bytes):  # how protobuf gives a string that is not valid UTF-8
                setattr(target, field.name, value.decode(errors="replace"))
            elif isinstance(value, str | int):
                setattr(target, field.name, value)
            else:
                getattr(target, field.name).MergeFrom(value)


def _is_as_read(graph: Graph) -> bool:
    """Whether one copy of the source will do, as nothing has been edited, renamed or reordered since it was read."""
    source = graph._source
    return (
        isinstance(source, GraphSource)
        and graph._cache.get("as read") == (Edits.stamp, graph.name)
        and all(value.node._op is value.node._source.op for value in graph.inputs)
        and all(getattr(node._source, "op", node._op) is node._op and _keeps_name(node) for node in graph.nodes)
    )


def _keeps_name(node: Node) -> bool:
    return type(node._source) is not NodeSource or node._source.names[2] == node.name


def write_model(graph: Graph, tensors: TensorWriter | None = None) -> ModelProto:
    if graph._placeholders:
        raise FormatError("a subgraph that captures values cannot be saved by itself")
    model = ModelProto()
    if tensors is None and _is_as_read(graph):
        model.CopyFrom(graph._source.model)
        if graph._annotated:
            graph._infer()
            for field in "input", "output", "value_info":
                model.graph.ClearField(field)
            names = {value: value._name for node in graph.nodes for value in node.outputs}
            names |= {value: value._name for value in graph.inputs}
            declare(graph, model.graph, names, [value._name for value in graph.outputs], [], True, True)
        return model
    graph, opset = prepared(graph)
    source = graph._source.model if isinstance(graph._source, GraphSource) else None
    if source is not None:
        _copy_other_fields(source, model)
    else:
        model.producer_name, model.producer_version = "opgraph", __version__
        model.opset_import.add(domain="", version=opset)
        dtypes = {
            getattr(v._type, "dtype", "") for inner in graph._walk() for node in inner.nodes for v in node.outputs
        }
        needed = (version for dtype in dtypes for prefix, version in _NEWER_TYPES.items() if dtype.startswith(prefix))
        model.ir_version = max(helper.find_min_ir_version_for(model.opset_import), 4, *needed)
    writer = _GraphWriter(graph, opset, model.ir_version, tensors or TensorWriter())
    writer.write(graph, model.graph, {}, set())
    imported = {"" if entry.domain == "ai.onnx" else entry.domain for entry in model.opset_import}
    for domain, version in writer.nodes.domains.items():
        if domain not in imported:
            model.opset_import.add(domain=domain, version=version)
    present = {(function.domain, function.name, function.overload) for function in model.functions}
    model.functions.extend(function for key, function in writer.nodes.functions.items() if key not in present)
    return model


class _GraphWriter:
    def __init__(self, top: Graph, opset: int, ir_version: int, tensors: TensorWriter) -> None:
        self._top, self._ir_version, self._tensors = top, ir_version, tensors
        self.nodes = NodeWriter(opset, tensors)

    def write(self, graph: Graph, proto: GraphProto, outer: dict[Any, str], visible: set[str]) -> bool:
        """Fill `proto`, and say whether the graph is just as it was read."""
        source = graph._source if isinstance(graph._source, GraphSource) else None
        if source is not None:
            _copy_other_fields(source.proto, proto)
        if source is None or graph.name != source.proto.name:
            proto.name = graph.name or "graph"
        names, taken = self._names(graph, outer, visible)
        untouched = source is not None and source.size == len(graph.nodes) and not graph._redeclared
        stored = [value.node for value in graph.inputs if getattr(value.node._op, "default", None) is not None]
        for node in graph.nodes:
            origin = node._source
            if type(node._op) is Constant:
                untouched &= origin is not None
                if self.nodes.only_feeds_attributes(node.outputs[0]):
                    continue
                if type(origin) is not NodeSource and (self._ir_version >= 4 or graph is self._top):
                    stored.append(node)
                    continue
            elif node._op.subgraphs:
                visible = taken

            def write_subgraph(inner: Graph, target: GraphProto) -> bool:
                return self.write(inner, target, names, visible)  # noqa: B023 - called within this pass of the loop

            try:
                untouched &= self.nodes.write(node, proto, names, write_subgraph)
            except OpgraphError as error:
                raise node.blame(error) from None
        stored.sort(key=_position)
        for node in stored:
            fields = node._op.field_values()
            self._initializer(fields.get("default") or fields["value"], names[node.outputs[0]], proto)
        outputs = [names[value] for value in graph.outputs]
        for at, value in enumerate(graph.outputs):
            if value in graph._placeholders:  # runtimes want a subgraph to make its own outputs
                outputs[at] = Namer([*taken, *outputs]).name(names[value])
                proto.node.append(helper.make_node("Identity", [names[value]], [outputs[at]]))
        if self._top._annotated or not untouched:
            with contextlib.nullcontext() if self._top._annotated or not source else contextlib.suppress(OpgraphError):
                self._top._infer()
        listed = [node.outputs[0] for node in stored if type(node._op) is Constant] if self._ir_version < 4 else []
        declare(graph, proto, names, outputs, listed, annotate=self._top._annotated, untouched=untouched)
        return untouched

    @staticmethod
    def _names(graph: Graph, outer: dict[Any, str], visible: set[str]) -> tuple[dict[Any, str], set[str]]:
        """A name for each value that no other value in scope has. Inputs and outputs choose first."""
        names: dict[Value | None, str] = {None: ""}
        names.update((inner, outer[value]) for inner, value in zip(graph._placeholders, graph._captured))
        taken = set(visible)
        clashing = {}
        for value in (*graph.inputs, *graph.outputs, *(value for node in graph.nodes for value in node.outputs)):
            if value not in names:
                names[value] = name = value._name
                if name in taken:
                    clashing[value] = name
                taken.add(name)
        if clashing:
            namer = Namer(taken)
            names.update((value, namer.name(name)) for value, name in clashing.items())
            taken.update(names.values())
        return names, taken

    def _initializer(self, tensor: Tensor, name: str, proto: GraphProto) -> None:
        if isinstance(tensor.source, SparseTensorProto) and not tensor.source.values.external_data:
            proto.sparse_initializer.append(tensor.source)
            proto.sparse_initializer[-1].values.name = name
        else:
            self._tensors.write(tensor, target := proto.initializer.add())
            target.name = name


def _position(node: Node) -> float:
    return node._source.position if type(node._source) is InitializerSource else float("inf")
