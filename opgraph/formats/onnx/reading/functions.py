"""Ops that are defined by a function body: a model's own functions, and the standard ops that ONNX defines that way.

Such a node becomes a `FunctionCall`, which is inferred and evaluated through the function's body. The body depends on
the call, because it refers to the call's attributes and some inputs may be omitted. So each distinct call instantiates
the FunctionProto as a GraphProto, which is read like any other graph and cached in the model's `FunctionTable`.

This module also has `ForeignNode`, in which any op without a class of its own keeps the node that it was read from.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import attrs
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    TensorProto,
    TypeProto,
    helper,
)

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

# Functions that each call another several times can expand to exponentially many nodes, or distinct bodies.
MAX_EXPANDED_NODES = 2_000_000
MAX_BODIES = 10_000
# The standard ops whose bodies draw random numbers.
_RANDOM_OPS = ("Bernoulli",)
_UNKNOWN_DIM = interval()  # An interval without bounds allows any size.

# Reads an instantiated body at the given opsets. The importer supplies it, since it is built on this module.
BodyReader = Callable[[GraphProto, dict[str, int], "FunctionTable", TensorReader], Graph]


@attrs.frozen
class ForeignNode:
    """The payload of a foreign op: the ONNX node as it was read, and what is needed to look up its definition.

    The names of the node and its tensors are left out, so that nodes which do the same thing compare equal.
    """

    node_bytes: bytes
    """The serialized NodeProto. Its inputs are named `in0`, `in1` and so on, and its outputs `out0` and so on."""
    opset: int
    """The version of the node's own domain."""
    opsets: dict[str, int] = attrs.field(eq=False)
    """The version of every domain in the graph that the node came from."""
    functions: FunctionTable = attrs.field(repr=False)
    """The functions of the model that the node came from."""

    @classmethod
    def from_proto(cls, node: NodeProto, opset: int, opsets: dict[str, int], functions: FunctionTable) -> ForeignNode:
        """Return the payload for a node. Inputs and outputs that the node omits keep their empty names."""
        nameless = NodeProto(
            op_type=node.op_type, domain=node.domain, overload=node.overload or None, attribute=node.attribute
        )
        nameless.input.extend(f"in{index}" if name else "" for index, name in enumerate(node.input))
        nameless.output.extend(f"out{index}" if name else "" for index, name in enumerate(node.output))
        return cls(nameless.SerializeToString(), opset, opsets, functions)

    @property
    def node(self) -> NodeProto:
        """A new copy of the node, which the caller may change."""
        return NodeProto.FromString(self.node_bytes)

    def attributes(self, graphs: Sequence[Graph]) -> dict[str, Any]:
        """Return the node's decoded attributes. The op's subgraphs `graphs` take the place of the graphs, in order."""
        remaining_graphs = iter(graphs)
        return read_attributes(self.node, TensorReader(None), lambda _: next(remaining_graphs))

    @property
    def schema(self) -> Any:
        """The `onnx.defs.OpSchema` of the node's op, or None if the `onnx` package does not know the op."""
        node = self.node
        spec = find_spec(node.op_type, self.opset, "" if node.domain == "ai.onnx" else node.domain)
        return None if spec is None else spec._schema

    @property
    def has_standard_body(self) -> bool:
        """Whether the op's schema, which must exist, defines it by a function body."""
        return bool(self.schema.has_function or self.schema.has_context_dependent_function)


class _Body(NamedTuple):
    """An instantiated function, with the size that it would have if all calls in it were inlined."""

    graph: Graph
    node_count: int
    depth: int
    """How deeply its subgraphs and calls are nested. A body that has neither has depth 1."""


class FunctionTable:
    """A model's functions, and a cache of the bodies that have been instantiated for its nodes.

    Args:
        protos: The functions that the model defines.
        settings: How the model is being read. Bodies are read in the same way.
        read_body: The function that reads an instantiated body.
        model_opsets: The opsets for the domains that a function does not import. By default they are the call's.
        tensors: The model's tensor reader, which can reach its external data.

    Attributes:
        protos: The model's functions by domain, name and overload.
    """

    def __init__(
        self,
        protos: Iterable[FunctionProto],
        settings: ReadSettings,
        read_body: BodyReader,
        model_opsets: dict[str, int] | None = None,
        tensors: TensorReader | None = None,
    ) -> None:
        self.protos = {(proto.domain, proto.name, proto.overload): proto for proto in protos}
        self.settings = settings
        self._read_body = read_body
        self._model_opsets = model_opsets
        self._tensors = tensors
        self._bodies: dict[Hashable, _Body] = {}
        self._call_stack: list[str] = []  # The names of the functions whose bodies are being read.
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[object, ...]:
        # A pickled table leaves behind its lock, its cache, and the reader with its open files.
        return FunctionTable, (list(self.protos.values()), self.settings, self._read_body)

    @property
    def overhang(self) -> bool:
        """Whether the model was loaded so that a pooling's window may overhang its padded input."""
        return self.settings.overhang

    def find(self, node: NodeProto) -> FunctionProto | None:
        """Return the model's function that the node calls, if any."""
        return self.protos.get((node.domain, node.op_type, node.overload)) if self.protos else None

    def body(
        self, call: ForeignNode, key: Hashable, instantiate: Callable[[], tuple[FunctionProto, GraphProto]]
    ) -> Graph:
        """Return the body that is cached under `key`. The first time, it is read from what `instantiate` returns.

        Raises:
            LimitError: The function is recursive, is nested too deeply, or expands to too many nodes.
        """
        with self._lock:
            if key not in self._bodies:
                try:
                    function, proto = instantiate()
                except UnicodeDecodeError:
                    raise FormatError("a name in its function is not valid UTF-8") from None
                self._bodies[key] = self._read(call, function, proto)
            return self._bodies[key].graph

    def _read(self, call: ForeignNode, function: FunctionProto, proto: GraphProto) -> _Body:
        """Read the instantiated body `proto`. That reads the bodies of the model's functions which it calls, too."""
        # A name may recur without recursion, as in overloads. So it only explains a nesting that is too deep anyway.
        if function.name in self._call_stack[:-1] and len(self._call_stack) > MAX_NESTING:
            raise LimitError(f"the function {function.name!r} calls itself")
        check_nesting(len(self._call_stack))
        self._call_stack.append(function.name)
        try:
            outer_opsets = call.opsets if self._model_opsets is None else self._model_opsets
            opsets = outer_opsets | read_opsets(function.opset_import)
            return self._measure(self._read_body(proto, opsets, self, self._tensors or TensorReader(None)))
        except LimitError as error:
            raise error.clear_location() from None  # Listing every caller would bury the message.
        finally:
            self._call_stack.pop()

    def _measure(self, graph: Graph) -> _Body:
        """Return the body with its size and depth after inlining, or raise `LimitError` if either is too great."""
        node_count = depth = 0
        stack = [(graph, 1)]
        while stack:
            current, level = stack.pop()
            for node in current.nodes:
                stack += [(subgraph, level + 1) for subgraph in node.subgraphs]
                # The body for a call of one of the model's functions is cached under the call's payload.
                callee = self._bodies.get(getattr(node.op, "payload", None))
                if callee is None:
                    node_count += 1
                    depth = max(depth, level)
                else:
                    node_count += callee.node_count
                    depth = max(depth, level + callee.depth)
        check_nesting(depth)
        if node_count > MAX_EXPANDED_NODES or len(self._bodies) > MAX_BODIES:
            raise LimitError(f"a function expands to more than the limit of {MAX_EXPANDED_NODES} nodes")
        return _Body(graph, node_count, depth)


class FunctionCall(Call):
    """An op that is inferred and evaluated through the body of an ONNX function."""

    payload: ForeignNode

    @property
    def is_local(self) -> bool:
        """Whether the function is one of the model's own, rather than ONNX's definition of a standard op."""
        return self.payload.functions.find(self.payload.node) is not None

    @property
    def deterministic(self) -> bool:  # type: ignore[override]
        if not self.is_local:
            return self.op_type not in _RANDOM_OPS and not self.graphs
        body = self.body([TensorType() if name else None for name in self.payload.node.input])
        assert body is not None
        return body.cached(_is_deterministic_body)

    def body(self, inputs: Sequence[ValueType | None]) -> Graph | None:
        """Return the body for inputs of these types, or None if ONNX has none for them.

        The body takes the inputs that are present, followed by the values that the call's subgraphs capture.
        """
        call, node = self.payload, self.payload.node
        captured_names = self._captured_names(capture_count=len(inputs) - len(self.own_inputs(inputs)))
        function = call.functions.find(node)
        if function is None:
            return self._standard_body(node, self.own_inputs(inputs), captured_names)

        def instantiate() -> tuple[FunctionProto, GraphProto]:
            return function, instantiate_function(function, node, (), captured_names)

        return call.functions.body(call, key=call, instantiate=instantiate)

    def _captured_names(self, capture_count: int) -> list[str]:
        """Return the names of the body's inputs for the values that the call's subgraphs capture."""
        # A subgraph has a placeholder for each outer value that it captures, under that value's name.
        names = list(dict.fromkeys(value.name for graph in self.graphs for value in graph.placeholders))
        if len(names) == capture_count:
            return names
        # Several subgraphs capture one name, and each passes its own operand. Trailing spaces keep the inputs apart.
        # The first input of each name keeps that name, since it is the one that the body's subgraphs refer to.
        names = []
        for index, graph in enumerate(self.graphs):
            for value in graph.placeholders:
                suffix = " " * index if value.name in names else ""
                names.append(value.name + suffix)
        return names

    def _standard_body(
        self, node: NodeProto, inputs: Sequence[ValueType | None], captured_names: list[str]
    ) -> Graph | None:
        """Return ONNX's definition of a standard op for inputs of these types, if it has one."""
        call = self.payload
        schema = call.schema
        serialized_types: tuple[bytes, ...] = ()
        if schema.has_context_dependent_function:
            # Such a body may depend on element types, ranks and static sizes.
            present = [input_type for input_type in inputs if input_type is not None]
            if any(inner_tensor_type(input_type).dtype is ElementType.DYNAMIC for input_type in present):
                return None
            serialized_types = tuple(map(_serialize_static_type, inputs))

        def instantiate() -> tuple[FunctionProto, GraphProto]:
            function = _standard_function(call, serialized_types)
            defaults = [attribute.default_value for attribute in schema.attributes.values()]
            defaults = [default for default in defaults if default.name]  # An unnamed one means that there is none.
            return function, instantiate_function(function, node, defaults, captured_names)

        try:
            return call.functions.body(call, key=(call, serialized_types), instantiate=instantiate)
        except _NoBodyError:
            return None


class _NoBodyError(Exception):
    """The `onnx` package has returned an empty function, because it has no body for such inputs."""


def _standard_function(call: ForeignNode, serialized_types: tuple[bytes, ...]) -> FunctionProto:
    """Ask the `onnx` package for the function of a standard op, in the newest version that the call's opset allows."""
    schema = call.schema
    depends_on_types = schema.has_context_dependent_function
    versions = schema.context_dependent_function_opset_versions if depends_on_types else schema.function_opset_versions
    version = max((version for version in versions if version <= call.opset), default=min(versions))
    try:
        if depends_on_types:
            data = schema.get_context_dependent_function_with_opset_version(
                version, call.node_bytes, list(serialized_types)
            )
        else:
            data = schema.get_function_with_opset_version(version)
    except (ValueError, RuntimeError, IndexError) as error:
        raise FormatError(f"ONNX cannot define it for these inputs: {error}") from None
    function = FunctionProto.FromString(data)
    if not function.node:
        raise _NoBodyError
    return function


def _serialize_static_type(input_type: ValueType | None) -> bytes:
    """Return a serialized TypeProto without symbolic dims, so that calls which differ only in those share a body."""
    if input_type is None:
        return TypeProto().SerializeToString()
    return write_type(map_dims(input_type, lambda dim: dim if dim.is_static else _UNKNOWN_DIM)).SerializeToString()


def instantiate_function(
    function: FunctionProto, call: NodeProto, defaults: Iterable[AttributeProto], captured_names: list[str]
) -> GraphProto:
    """Return the function's nodes as a graph, with the call's attributes filled in and its omitted inputs left out.

    `defaults` are the attributes' defaults in the op's schema. `captured_names` become further inputs of the graph.
    """
    if len(call.input) > len(function.input) or len(call.output) > len(function.output):
        raise ArityError(f"the function takes {len(function.input)} inputs and gives {len(function.output)} outputs")
    # Of several attributes with one name, the last wins.
    attributes = {attribute.name: attribute for attribute in (*defaults, *function.attribute_proto, *call.attribute)}
    present_inputs = [formal for formal, actual in zip(function.input, call.input) if actual]
    graph = GraphProto(name=function.name, node=function.node)
    _bind_arguments(graph, attributes, omitted_inputs=set(function.input) - set(present_inputs))

    for name in (*present_inputs, *captured_names):
        graph.input.add().name = name
    defined_names = {name for node in function.node for name in node.output} | set(present_inputs)
    for formal, actual in zip(function.output, call.output):
        if actual or formal in defined_names:
            graph.output.add().name = formal
        else:
            # The call omits this output and the body does not compute it, so an empty tensor holds its position.
            filler_name = f"{formal} (absent)"
            empty = helper.make_tensor("", TensorProto.FLOAT, [0], [])
            graph.node.append(helper.make_node("Constant", [], [filler_name], value=empty))
            graph.output.add().name = filler_name
    return graph


def _bind_arguments(graph: GraphProto, attributes: dict[str, AttributeProto], omitted_inputs: set[str]) -> None:
    """Blank out the omitted inputs and resolve the references to attributes, in the graph and its subgraphs."""
    stack = [graph]
    while stack:
        for node in stack.pop().node:
            node.input[:] = ["" if name in omitted_inputs else name for name in node.input]
            for attribute in list(node.attribute):
                reference = attribute.ref_attr_name
                if not reference:
                    if attribute.type == AttributeProto.GRAPH:
                        stack.append(attribute.g)
                elif reference in attributes:
                    own_name = attribute.name
                    attribute.CopyFrom(attributes[reference])
                    attribute.name = own_name
                else:
                    node.attribute.remove(attribute)


def _is_deterministic_body(body: Graph) -> bool:
    """Return whether no node in the body is random.

    A custom op may decompose into a random one. If too little is known of its inputs to tell, it counts as random.
    """
    nodes = (node for subgraph in body.walk() for node in subgraph.nodes)
    return all(node.op.deterministic if node.op.is_builtin else is_deterministic(node) for node in nodes)
