"""Ops that are defined by a function body: a model's own functions, and standard ops that ONNX defines so."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import attrs
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto, TypeProto, helper

from opgraph.dims import interval
from opgraph.errors import ArityError, FormatError, LimitError
from opgraph.formats.onnx.reading.node_importer import read_attributes
from opgraph.formats.onnx.schemas import find_spec
from opgraph.formats.onnx.sources import ReadSettings, read_opsets
from opgraph.formats.onnx.tensors import TensorReader
from opgraph.formats.onnx.value_types import write_type
from opgraph.graph import Graph
from opgraph.graph.inference.session import MAX_NESTING, check_nesting
from opgraph.ops.foreign import Call
from opgraph.passes.randomness import is_deterministic
from opgraph.types import ElementType, TensorType, ValueType
from opgraph.types.value_types import inner_tensor_type, map_dims

MAX_EXPANDED_NODES = 2_000_000
_RANDOM = ("Bernoulli",)
BodyReader = Callable[[GraphProto, dict[str, int], "FunctionTable", TensorReader], Graph]


@attrs.frozen
class ForeignNode:
    """A node that has no op class of ours: its attributes as they were, and what is needed to look it up."""

    node_bytes: bytes
    opset: int
    opsets: dict[str, int] = attrs.field(eq=False)
    functions: FunctionTable = attrs.field(repr=False)

    @classmethod
    def of(cls, node: NodeProto, opset: int, opsets: dict[str, int], functions: FunctionTable) -> ForeignNode:
        bare = NodeProto(
            op_type=node.op_type, domain=node.domain, overload=node.overload or None, attribute=node.attribute
        )
        bare.input.extend(f"in{at}" if name else "" for at, name in enumerate(node.input))
        bare.output.extend(f"out{at}" if name else "" for at, name in enumerate(node.output))
        return cls(bare.SerializeToString(), opset, opsets, functions)

    @property
    def node(self) -> NodeProto:
        return NodeProto.FromString(self.node_bytes)

    def attributes(self, graphs: Sequence[Graph]) -> dict[str, Any]:
        """The node's attributes, decoded. `graphs` are those among them, in order."""
        remaining, tensors = iter(graphs), TensorReader(None)
        return read_attributes(self.node, tensors, lambda _: next(remaining))

    @property
    def schema(self) -> Any:
        node = self.node
        spec = find_spec(node.op_type, self.opset, "" if node.domain == "ai.onnx" else node.domain)
        return spec and spec._schema

    @property
    def has_body(self) -> bool:
        return bool(self.schema.has_function or self.schema.has_context_dependent_function)


class FunctionTable:
    """A model's functions, and the bodies that have been made from them."""

    def __init__(
        self,
        protos: Iterable[FunctionProto],
        reading: ReadSettings,
        read_body: BodyReader,
        model_opsets: dict[str, int] | None = None,
        tensors: TensorReader | None = None,
    ) -> None:
        self.protos = {(proto.domain, proto.name, proto.overload): proto for proto in protos}
        self.reading = reading
        self._read_body = read_body
        self._model_opsets = model_opsets
        self._tensors = tensors
        self._bodies: dict[Hashable, tuple[Graph, int, int]] = {}
        self._open: list[str] = []
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[object, ...]:
        return FunctionTable, (list(self.protos.values()), self.reading, self._read_body)

    @property
    def overhang(self) -> bool:
        """Whether the model was loaded so that a pooling's window may overhang its padded input."""
        return self.reading.overhang

    def find(self, node: NodeProto) -> FunctionProto | None:
        return self.protos.get((node.domain, node.op_type, node.overload)) if self.protos else None

    def body(self, call: ForeignNode, key: Hashable, make: Callable[[], tuple[FunctionProto, GraphProto]]) -> Graph:
        with self._lock:
            if key not in self._bodies:
                try:
                    function, proto = make()
                except UnicodeDecodeError:
                    raise FormatError("a name in its function is not valid UTF-8") from None
                if function.name in self._open[:-1] and len(self._open) > MAX_NESTING:
                    raise LimitError(f"the function {function.name!r} calls itself")
                check_nesting(len(self._open))
                self._open.append(function.name)
                try:
                    self._bodies[key] = self._measured(self._graph(call, proto, function.opset_import))
                except LimitError as error:
                    raise error.clear_location() from None  # thirty levels of callers would hide the message
                finally:
                    self._open.pop()
            return self._bodies[key][0]

    def _graph(self, call: ForeignNode, proto: GraphProto, imports: Iterable[OperatorSetIdProto]) -> Graph:
        outer_opsets = call.opsets if self._model_opsets is None else self._model_opsets
        return self._read_body(proto, outer_opsets | read_opsets(imports), self, self._tensors or TensorReader(None))

    def _measured(self, graph: Graph) -> tuple[Graph, int, int]:
        """A body with its size and depth once every call in it is expanded."""
        size = depth = 0
        stack = [(graph, 1)]
        while stack:
            inner, level = stack.pop()
            for node in inner.nodes:
                stack += [(subgraph, level + 1) for subgraph in node.subgraphs]
                _, nodes, below = self._bodies.get(getattr(node.op, "payload", None), (None, 1, 0))
                size, depth = size + nodes, max(depth, level + below)
        check_nesting(depth)
        if size > MAX_EXPANDED_NODES or len(self._bodies) > MAX_EXPANDED_NODES // 200:
            raise LimitError(f"a function expands to more than the limit of {MAX_EXPANDED_NODES} nodes")
        return graph, size, depth


def _instantiate(
    function: FunctionProto, call: NodeProto, defaults: Iterable[AttributeProto], captured: list[str]
) -> GraphProto:
    """The function's nodes as a graph, with the call's attributes filled in."""
    if len(call.input) > len(function.input) or len(call.output) > len(function.output):
        raise ArityError(f"the function takes {len(function.input)} inputs and gives {len(function.output)} outputs")
    given = {attribute.name: attribute for attribute in (*defaults, *function.attribute_proto, *call.attribute)}
    present = [name for name, actual in zip(function.input, call.input) if actual]
    absent = set(function.input) - set(present)
    graph = GraphProto(name=function.name, node=function.node)
    stack = [graph]
    while stack:
        for node in stack.pop().node:
            node.input[:] = ["" if name in absent else name for name in node.input]
            for attribute in list(node.attribute):
                if reference := attribute.ref_attr_name:
                    if reference not in given:
                        node.attribute.remove(attribute)
                        continue
                    name = attribute.name
                    attribute.CopyFrom(given[reference])
                    attribute.name = name
                elif attribute.type == AttributeProto.GRAPH:
                    stack.append(attribute.g)
    made = {name for node in function.node for name in node.output} | set(present)
    for name in (*present, *captured):
        graph.input.add().name = name
    for name, actual in zip(function.output, call.output):
        if not actual and name not in made:
            graph.node.append(
                helper.make_node("Constant", [], [name := f"{name} (absent)"], value=helper.make_tensor("", 1, [0], []))
            )
        graph.output.add().name = name
    return graph


class FunctionCall(Call):
    """A node that goes through its function's body."""

    payload: ForeignNode

    @property
    def deterministic(self) -> bool:  # type: ignore[override]
        if not self.is_local:
            return self.op_type not in _RANDOM and not self.graphs
        body = self.body([None if not name else TensorType() for name in self.payload.node.input])
        assert body is not None
        return body.cached(_is_deterministic)

    @property
    def is_local(self) -> bool:
        return self.payload.functions.find(self.payload.node) is not None

    def body(self, inputs: Sequence[ValueType | None]) -> Graph | None:
        call, node = self.payload, self.payload.node
        captured = list(dict.fromkeys(value.name for graph in self.graphs for value in graph.placeholders))
        if len(captured) != len(inputs) - len(self.own_inputs(inputs)):
            captured = [f"{v.name}{' ' * at}" for at, graph in enumerate(self.graphs) for v in graph.placeholders]
        if (local := call.functions.find(node)) is not None:
            return call.functions.body(call, call, lambda: (local, _instantiate(local, node, (), captured)))
        schema = call.schema
        # A body may depend on element types, ranks and static sizes.
        types = [write_type(_coarse(kind)) if kind else TypeProto() for kind in self.own_inputs(inputs)]
        dependent = schema.has_context_dependent_function
        if dependent and any(x and inner_tensor_type(x).dtype is ElementType.DYNAMIC for x in self.own_inputs(inputs)):
            return None
        encoded = tuple(kind.SerializeToString() for kind in types) if dependent else ()

        def make() -> tuple[FunctionProto, GraphProto]:
            known = schema.context_dependent_function_opset_versions if dependent else schema.function_opset_versions
            version = max((v for v in known if v <= call.opset), default=min(known))
            try:
                if dependent:
                    data = schema.get_context_dependent_function_with_opset_version(
                        version, call.node_bytes, list(encoded)
                    )
                else:
                    data = schema.get_function_with_opset_version(version)
            except (ValueError, RuntimeError, IndexError) as error:
                raise FormatError(f"ONNX cannot define it for these inputs: {error}") from None
            function = FunctionProto.FromString(data)
            if not function.node:
                raise _NoBodyError
            defaults = [a.default_value for a in schema.attributes.values() if a.default_value.name]
            return function, _instantiate(function, node, defaults, captured)

        try:
            return call.functions.body(call, (call, encoded), make)
        except _NoBodyError:
            return None


def _is_deterministic(body: Graph) -> bool:
    """A user's op may decompose into a random one. If too little is known of its inputs to tell, it counts as one."""
    nodes = (node for inner in body.walk() for node in inner.nodes)
    return all(node.op.deterministic if node.op.is_builtin else is_deterministic(node) for node in nodes)


class _NoBodyError(Exception):
    pass


def _coarse(kind: ValueType) -> ValueType:
    return map_dims(kind, lambda dim: dim if dim.is_static else _ANY)


_ANY = interval()
