"""Converts an ONNX ModelProto to a `Graph`.

`GraphReader` reads one GraphProto at a time: first the inputs and initializers, then the nodes, and last the outputs
and what the file declares about them. Names are resolved through a `_Scope` for each graph. A subgraph in opgraph is
closed, so a name that it takes from an enclosing graph becomes a placeholder, which "captures" the outer value.

Each node is checked against its op's schema, but no shapes are inferred. Nodes and graphs remember the messages that
they came from (see `sources`), so that the exporter can write back whatever has not been edited.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from opgraph import ops
from opgraph.arguments import check_int, check_kind, check_list
from opgraph.errors import FormatError, GraphError, OpgraphError
from opgraph.formats.onnx.adapters import adapter_for
from opgraph.formats.onnx.annotations import attach_annotations
from opgraph.formats.onnx.large_tensors import EmbeddedTensors, restore_stubs
from opgraph.formats.onnx.op_mapping import find_op_class
from opgraph.formats.onnx.reading.delegation import Delegated
from opgraph.formats.onnx.reading.disputes import Disputed, find_dispute
from opgraph.formats.onnx.reading.functions import ForeignNode, FunctionCall, FunctionTable
from opgraph.formats.onnx.reading.node_importer import ImportedOp, import_op, read_attributes
from opgraph.formats.onnx.schemas import (
    NEWEST_OPSET,
    OLDEST_OPSET,
    OpSpec,
    check_node,
    find_runtime_spec,
    find_spec,
    op_spec,
)
from opgraph.formats.onnx.sources import (
    GraphSource,
    InitializerSource,
    NodeSource,
    ReadSettings,
    decode_text,
    opset_versions,
    read_metadata,
    read_opsets,
)
from opgraph.formats.onnx.tensors import TensorReader
from opgraph.formats.onnx.value_types import read_assumptions, read_plain_labels, read_type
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
from opgraph.ops.onnx_defined import OnnxDefined
from opgraph.ops.pooling.sliding import Pool
from opgraph.types import Tensor, TensorType, ValueType
from opgraph.types.value_types import dims_in

# `formats.api` takes ModelProto from here, so that it need not import `onnx` itself.
__all__ = ["ModelProto"]

# Equal nodes share one op, unless their attributes take more bytes than this.
_MAX_CACHED_ATTRIBUTE_BYTES = 512
# These are never cached, so their large attributes need not be serialized for a key.
_OPS_WITH_SUBGRAPHS = frozenset(["If", "Loop", "Scan", "SequenceMap"])
# Runtimes and plugins had ops of their own under some of these names before ONNX did. So at an opset that lacks one of
# them, the node is read as an unknown op and is not an error.
_OPS_WITH_OLDER_NAMESAKES = (ops.MeanVarianceNormalization, ops.SequenceMap, OnnxDefined)

_serialize_attribute = AttributeProto.SerializeToString


@gc_paused()
def read_model(
    model: ModelProto, path: Path | None = None, overhang: bool = False, embedded: EmbeddedTensors | None = None
) -> Graph:
    """Return the model as a graph, without inferring its shapes.

    Args:
        model: The model. The graph keeps referring to it, and decodes its weights only when they are needed.
        path: The file that the model was parsed from. External data is looked for beside it.
        overhang: Whether a pooling gives one window for an input that is too short for it, as in ONNX Runtime.
        embedded: The large tensors that were left in the file, and for which the model has stubs.
    """
    if not model.HasField("graph"):
        raise FormatError("not an ONNX model: it holds no graph")
    opsets = read_opsets(model.opset_import)
    tensors = TensorReader(path, embedded)
    settings = ReadSettings(model.ir_version, read_plain_labels(model), overhang)
    functions = FunctionTable(model.functions, settings, read_function_body, opsets, tensors)
    graph = GraphReader(opsets, functions, tensors).read(model.graph, is_main_graph=True)

    source = graph.source
    assert isinstance(source, GraphSource)
    has_subgraphs = len(list(graph.walk())) > 1
    is_copyable = source.is_sorted and model.ir_version >= 4 and not has_subgraphs and not tensors.has_side_files
    absolute_path = None if path is None else path.absolute()
    graph.source = source._replace(model=model, is_copyable=is_copyable, path=absolute_path, embedded=tensors.embedded)
    graph.metadata = read_metadata(model)
    read_assumptions(model, graph)
    graph.functions = {
        key: Function(*key, tuple(proto.input), tuple(proto.output), opset_versions(proto.opset_import), proto)
        for key, proto in functions.protos.items()
    }
    return graph


def read_node(node: NodeProto, inputs: Sequence[ValueType | None], opset: int = NEWEST_OPSET) -> Node:
    """Read one standard node, and check it against an opset and the types of its inputs.

    Args:
        node: The node to read.
        inputs: The type of each of the node's inputs, or None for one that is omitted or of unknown type.
        opset: The opset whose version of the op the node must fit.

    Returns:
        A node in a graph of its own. Its `op` holds the attributes, and its outputs have their inferred types.

    Raises:
        OpgraphError: The node is invalid. Each kind of fault has its own class in `opgraph.errors`, such as
            `AttributeVersionError` for an attribute that the opset lacks.

    Example:
        >>> from onnx import helper
        >>> proto = helper.make_node("MaxPool", ["x"], ["y"], kernel_shape=[2])
        >>> node = og.formats.onnx.read_node(proto, [og.TensorType("float32", [1, 1, 5])], opset=12)
        >>> node.op == ops.MaxPool(kernel=[2])
        True
        >>> node.outputs[0].type.static_shape
        (1, 1, 4)
    """
    call = "read_node(onnx.helper.make_node('Relu', ['x'], ['y']), [og.TensorType('float32', ['N'])], 17)"
    check_kind(node, NodeProto, "node", "a NodeProto", call)
    inputs = check_list(inputs, ValueType | None, "inputs", "a list of types", call)
    opset = check_int(opset, "opset", call)
    untyped_inputs = [ValueInfoProto(name=name) for name in dict.fromkeys(node.input) if name]
    graph_proto = GraphProto(node=[node], input=untyped_inputs)
    graph = read_model(ModelProto(graph=graph_proto, ir_version=4, opset_import=[{"version": opset}]))
    for name, input_type in zip(node.input, inputs):
        if name and input_type is not None:
            graph.value(name).node.op = Parameter(type=input_type)
    graph.infer()
    return graph.nodes[-1]


def read_function_body(
    proto: GraphProto, opsets: dict[str, int], functions: FunctionTable, tensors: TensorReader
) -> Graph:
    """Read the body of a function. This is the `BodyReader` that a `FunctionTable` is given."""
    return GraphReader(opsets, functions, tensors).read(proto)


class _Scope:
    """The values of one graph by name, while that graph is being read.

    Attributes:
        depth: How many graphs enclose this one.
        values: The value of each name so far. The empty name, which marks an omitted input, maps to None.
        captures: For each placeholder in this graph, the value in the enclosing graph that it stands for.
        forward_nodes: The nodes whose outputs were needed before the nodes were read, by their position in the file.
            A file's nodes may be out of order. Such a node has no op or inputs until the reader reaches it.
    """

    def __init__(self, proto: GraphProto, outer: _Scope | None) -> None:
        self._proto = proto
        self._outer = outer
        self.depth: int = 0 if outer is None else outer.depth + 1
        self.values: dict[str, Value | None] = {"": None}
        self.captures: dict[Value, Value] = {}
        self.forward_nodes: dict[int, Node] = {}

    @cached_property
    def _producer_positions(self) -> dict[str, int]:
        return {name: position for position, node in enumerate(self._proto.node) for name in node.output}

    def define(self, node: Node, names: Iterable[str]) -> None:
        """Give the node's outputs their names, which must be new in this graph. An omitted one has the empty name."""
        for name, value in zip(names, node.outputs):
            if name:
                if type(name) is not str:  # Protobuf gives a name that is not valid UTF-8 as bytes.
                    raise _invalid_name_error(name)
                if self.values.setdefault(name, value) is not value:
                    raise GraphError(f"two tensors are named {name!r}")
                value.name = name

    def add_leaf(self, name: str, source: InitializerSource) -> Node:
        """Return a new node for an input or an initializer, which must have a name."""
        if not name:
            raise _invalid_name_error(name)
        node = raw_node(source.op, [])
        node.source = source
        self.define(node, (name,))
        return node

    def resolve(self, name: str) -> Value | None:
        """Return the value of a name, or None for the empty name. This may add a forward node or a placeholder."""
        if name in self.values:
            return self.values[name]
        if (position := self._producer_positions.get(name)) is not None:
            proto = self._proto.node[position]
            node = raw_node(Op(), [], len(proto.output), proto.name)
            self.define(node, proto.output)
            self.forward_nodes[position] = node
        elif self._outer is not None and (outer_value := self._outer.resolve(name)) is not None:
            placeholder = make_placeholder(outer_value)
            self.values[name] = placeholder
            self.captures[placeholder] = outer_value
        else:
            raise GraphError(f"{name!r} is needed, but is no input, initializer or output of a node")
        return self.values[name]

    def find_tensor(self, name: str) -> Tensor | None:
        """Return the data of the constant, or the default of the input, of this name here or in an enclosing graph."""
        scope: _Scope | None = self
        while scope is not None:
            value = scope.values.get(name)
            if value is not None and value not in scope.captures:
                op = value.node.op
                return op.default if isinstance(op, Parameter) else value.tensor
            scope = scope._outer
        return None


class GraphReader:
    """Reads graphs that share one set of opsets: a model's main graph or a function's body, and its subgraphs."""

    def __init__(self, opsets: dict[str, int], functions: FunctionTable, tensors: TensorReader) -> None:
        self._opsets = opsets
        self._functions = functions
        self._tensors = tensors
        self._settings = functions.settings
        self._op_cache: dict[tuple[object, ...], ImportedOp] = {}
        # Those of the cached ops whose nodes have just the inputs that the file lists, as nearly all do.
        self._plain_ops: dict[tuple[object, ...], Op] = {}
        self._has_opaque_ops = False  # Whether any op so far takes its output types from the file.

    def read(self, proto: GraphProto, outer: _Scope | None = None, is_main_graph: bool = False) -> Graph:
        """Read one graph. If it is a subgraph, `outer` is the scope of the graph that encloses it."""
        scope = _Scope(proto, outer)
        check_nesting(scope.depth)
        initializers = self._read_initializers(proto)
        inputs, nodes = self._read_inputs_and_constants(proto, initializers, scope, is_main_graph)
        nodes += self._read_nodes(proto, scope)

        resolved = [scope.resolve(info.name) for info in proto.output]
        outputs = [value for value in resolved if value is not None]
        if len(outputs) < len(resolved):
            raise GraphError("an output has no name")
        self._attach_hints(proto, nodes, outputs, scope.values)
        attach_annotations(proto, scope.values, scope.find_tensor)

        is_sorted = not scope.forward_nodes
        graph = raw_graph(inputs, outputs, decode_text(proto.name), nodes, scope.captures, is_sorted)
        graph.source = GraphSource(proto, len(graph.nodes), is_sorted)
        graph.opsets = dict(self._opsets)
        return graph

    def _read_initializers(self, proto: GraphProto) -> dict[str, Tensor]:
        """Return the dense and then the sparse initializers by name, in the order of the file."""
        named = [(tensor.name, self._tensors.read(tensor)) for tensor in proto.initializer]
        named += [(tensor.values.name, self._tensors.read_sparse(tensor)) for tensor in proto.sparse_initializer]
        initializers = dict(named)
        if len(initializers) != len(named):
            names = [name for name, _ in named]
            repeated = next(name for name in initializers if names.count(name) > 1)
            raise GraphError(f"two tensors are named {repeated!r}")
        return initializers

    def _read_inputs_and_constants(
        self, proto: GraphProto, initializers: dict[str, Tensor], scope: _Scope, is_main_graph: bool
    ) -> tuple[list[Value], list[Node]]:
        """Return the graph's inputs, and a constant node for each initializer that is not the default of an input."""
        # Before IR version 4 every initializer had to be listed as an input, and none could be overridden.
        allows_defaults = is_main_graph and self._settings.ir_version >= 4
        infos = [info for info in proto.input if allows_defaults or info.name not in initializers]
        input_types = [read_type(info.type, self._settings.plain_labels) for info in infos]
        if is_main_graph:
            input_types = _name_anonymous_dims(infos, input_types)
        positions = {name: position for position, name in enumerate(initializers)}
        remaining = dict(initializers)

        inputs: list[Value] = []
        for info, input_type in zip(infos, input_types):
            default = remaining.pop(info.name, None)
            if default is not None and isinstance(input_type, TensorType) and input_type.known_dims is None:
                input_type = default.type.like()
            op = Parameter(type=input_type, default=default)
            inputs += scope.add_leaf(info.name, InitializerSource(op, positions.get(info.name, -1), info)).outputs

        constants = [
            scope.add_leaf(name, InitializerSource(constant_op(tensor), positions[name]))
            for name, tensor in remaining.items()
        ]
        return inputs, constants

    def _read_nodes(self, proto: GraphProto, scope: _Scope) -> list[Node]:
        """Return the nodes in the order of the file, each after any constants that were made of its attributes.

        Nodes that differ only in names share one op, so only the first of them is decoded and checked.
        """
        opset = self._opsets.get("", 1)
        known_value = scope.values.__getitem__
        nodes = []
        for position, node_proto in enumerate(proto.node):
            name, op_type, attributes = node_proto.name, node_proto.op_type, node_proto.attribute
            input_names, output_names = node_proto.input[:], node_proto.output[:]
            # The op may depend on which inputs are present. Usually none is omitted, and their number says it all.
            present_inputs = tuple(map(bool, input_names)) if "" in input_names else len(input_names)
            attribute_bytes: tuple[bytes, ...] = ()
            if attributes and op_type not in _OPS_WITH_SUBGRAPHS:
                attribute_bytes = tuple(map(_serialize_attribute, attributes[:]))
            key = (op_type, node_proto.domain, node_proto.overload, len(output_names), present_inputs, attribute_bytes)
            try:
                op, inputs = self._plain_ops[key], list(map(known_value, input_names))
            except KeyError:  # The op is new or needs more work, or an input is a later node's or an outer graph's.
                op = None
            if op is None:
                try:
                    op, inputs = self._read_op_and_inputs(node_proto, key, attribute_bytes, input_names, scope)
                except OpgraphError as error:
                    raise error.add_location(describe_node(node_proto)) from None
                if len(inputs) > len(input_names):
                    nodes += [value.node for value in inputs if value is not None and value.node.source is IN_ATTRIBUTE]
            if position in scope.forward_nodes:
                node = scope.forward_nodes[position]
                node.rebuild(op, inputs)
            else:
                node = raw_node(op, inputs, len(output_names), name)
                scope.define(node, output_names)
            node.source = NodeSource(node_proto, op, opset, name)
            nodes.append(node)
        return nodes

    def _attach_hints(
        self, proto: GraphProto, nodes: list[Node], outputs: list[Value], values: Mapping[str, Value | None]
    ) -> None:
        """Keep the file's declared type, as a hint, for the graph's outputs and for the outputs of unknown ops.

        The types of all other values are inferred, so their entries in `value_info` are not read.
        """
        opaque_nodes = [node for node in nodes if node.op.reads_hints] if self._has_opaque_ops else []
        opaque_values = {value for node in opaque_nodes for value in node.outputs}
        hinted = opaque_values.union(outputs)
        infos = [*proto.value_info, *proto.output] if opaque_values else proto.output
        for info in infos:
            value = values.get(info.name)
            if value is not None and value in hinted:
                value.hint = read_type(info.type, self._settings.plain_labels)

    def _read_op_and_inputs(
        self,
        node: NodeProto,
        key: tuple[object, ...],
        attribute_bytes: Sequence[bytes],
        input_names: list[str],
        scope: _Scope,
    ) -> tuple[Op, list[Value | None]]:
        """Return the node's op and its input values, and keep the op for later nodes that have the same `key`."""
        op_type = node.op_type
        imported = self._op_cache.get(key)
        if imported is None:
            imported = self._import_op(node, scope)
            self._has_opaque_ops |= imported.op.reads_hints
            has_subgraphs = imported.op.subgraphs or op_type in _OPS_WITH_SUBGRAPHS
            if not has_subgraphs and sum(map(len, attribute_bytes)) <= _MAX_CACHED_ATTRIBUTE_BYTES:
                self._op_cache[key] = imported

        op = imported.op
        inputs = list(map(scope.resolve, input_names))
        for tensor in imported.constant_inputs:
            inputs.append(None if tensor is None else _constant_from_attribute(tensor))
        if type(op) is ops.Resize and _lacks_roi(op_type, self._opsets[""]):
            inputs.insert(1, None)
        if op.subgraphs:  # For any other op, `_import_op_of_class` has done this.
            op.check_arity(inputs, len(node.output))
        if len(inputs) == len(input_names) and key in self._op_cache:
            self._plain_ops[key] = op
        return op, inputs

    def _import_op(self, node: NodeProto, scope: _Scope) -> ImportedOp:
        """Decide what the node's op type means, check the node, and build its op.

        A function of the model comes first, then a custom op class, then a built-in one, and last a foreign op.
        """
        op_type = node.op_type
        domain = "" if node.domain == "ai.onnx" else node.domain
        if type(op_type) is not str or type(domain) is not str:
            raise FormatError("the op's name is not valid UTF-8")
        if not domain and domain not in self._opsets:
            raise FormatError("the model does not say which opset it uses")
        opset = self._opsets.get(domain, 1)
        calls_function = self._functions.find(node) is not None
        spec = find_spec(op_type, opset, domain) if domain or calls_function else find_runtime_spec(op_type, opset)

        op_class = CUSTOM_OPS.find(domain or STANDARD_DOMAIN, op_type, opset)
        if not domain:
            if op_class is not None and not calls_function:
                # A custom op in the standard domain need not fit any schema that ONNX has under its name.
                restore_stubs(node, self._tensors.embedded)
                return import_op(op_class, node, self._read_attributes(node, scope), None, opset)
            op_class = _find_builtin_class(op_type, opset, spec, calls_function)
        if spec is not None:
            check_node(node, spec, opset)
        if op_class is None or calls_function:
            return ImportedOp(self._import_foreign_op(node, domain, spec, opset, scope))
        return self._import_op_of_class(node, op_class, spec, opset, scope)

    def _read_attributes(self, node: NodeProto, scope: _Scope) -> dict[str, object]:
        return read_attributes(node, self._tensors, lambda subgraph: self.read(subgraph, scope))

    def _import_op_of_class(
        self, node: NodeProto, op_class: type[Op], spec: OpSpec | None, opset: int, scope: _Scope
    ) -> ImportedOp:
        """Build an op of a built-in or custom class, and adjust it where ONNX Runtime departs from the spec."""
        attributes = self._read_attributes(node, scope)
        imported = import_op(op_class, node, attributes, spec, opset)
        if op_class is Constant:  # It has no inputs, and none of what follows concerns it.
            return imported
        op = imported.op
        if not op.subgraphs:
            # Only the presence of the inputs matters here, so names and tensors can stand in for their values.
            inputs: list[object] = [name or None for name in node.input[:]]
            inputs += imported.constant_inputs
            if op_class is ops.Resize and _lacks_roi(node.op_type, opset):
                inputs.insert(1, None)
            op.check_arity(inputs, len(node.output))

        if op.is_builtin and (dispute := find_dispute(op, attributes, opset)):
            restore_stubs(node, self._tensors.embedded)
            payload = ForeignNode.from_proto(node, opset, self._opsets, self._functions)
            return ImportedOp(Disputed(op_type=node.op_type, payload=payload, by_spec=imported, dispute=dispute))
        if self._settings.overhang and isinstance(op, Pool) and op.rounding_type is RoundingType.FLOOR:
            return ImportedOp(op.evolve(rounding_type=RoundingType.TRUNCATE))
        return imported

    def _import_foreign_op(
        self, node: NodeProto, domain: str, spec: OpSpec | None, opset: int, scope: _Scope
    ) -> Foreign:
        """Build an op that keeps the node's attributes as they are, in order to write them back."""
        restore_stubs(node, self._tensors.embedded)
        graphs = tuple(self.read(graph, scope) for attribute in node.attribute for graph in _subgraphs_in(attribute))
        payload = ForeignNode.from_proto(node, opset, self._opsets, self._functions)
        calls_function = self._functions.find(node) is not None
        op_class: type[Foreign] = ops.Opaque
        if calls_function or (spec is not None and payload.has_standard_body):
            op_class = FunctionCall
        elif spec is not None:
            from opgraph.formats.onnx.ml.table import ML_OPS  # Most models need neither this table nor the next.

            op_class = ML_OPS.get((domain, node.op_type), Delegated)
        elif not graphs:
            from opgraph.formats.onnx.contrib.table import CONTRIB_OPS

            op_class = CONTRIB_OPS.get((domain, node.op_type), ops.Opaque)
        op = op_class(op_type=node.op_type, op_domain=domain, payload=payload, graphs=graphs)
        if isinstance(op, FunctionCall) and calls_function:
            # Reading the body now makes a faulty function fail the load, and not some later inference.
            op.body([TensorType() if name else None for name in node.input])
        return op


def _find_builtin_class(op_type: str, opset: int, spec: OpSpec | None, calls_function: bool) -> type[Op] | None:
    """Return the built-in class for a node of the standard domain, or None if the node is to be a foreign op.

    Raises:
        FormatError: The op does not exist yet at this opset, or has a form from before the oldest supported opset.
    """
    op_class = find_op_class(op_type, opset)
    if op_class is None:
        return None
    if spec is None:
        if not calls_function and not issubclass(op_class, _OPS_WITH_OLDER_NAMESAKES):
            op_spec(op_type, opset)  # This raises an error that names the opset which the op needs.
        return None
    if opset < OLDEST_OPSET and spec.opsets[1] < OLDEST_OPSET and not _fits_oldest_opset(spec):
        raise FormatError(f"opset {opset} is older than {OLDEST_OPSET}; update it with onnx.version_converter")
    return op_class


def _fits_oldest_opset(spec: OpSpec) -> bool:
    """Return whether a version of an op from before opset 7 can be read as the version of opset 7."""
    if spec.name == "PRelu":  # Its attributes stayed, but opset 7 changed how its slope is broadcast.
        return False
    # It can if that version still has all its attributes, which are the keys of `defaults`.
    return spec.defaults.keys() <= op_spec(spec.name, OLDEST_OPSET).defaults.keys()


def _lacks_roi(op_type: str, opset: int) -> bool:
    """Return whether a node that becomes `ops.Resize` goes without that op's second input, the region of interest."""
    return op_type == "Upsample" or adapter_for(ops.Resize).lacks_second_input(opset)


def _subgraphs_in(attribute: AttributeProto) -> Sequence[GraphProto]:
    return [attribute.g] if attribute.type == AttributeProto.GRAPH else attribute.graphs


def _constant_from_attribute(tensor: Tensor) -> Value:
    """Return a constant for an input that the file's opset has as an attribute."""
    node = raw_node(constant_op(tensor), [])
    node.source = IN_ATTRIBUTE
    return node.outputs[0]


def _invalid_name_error(name: str | bytes) -> GraphError:
    return GraphError(f"{name!r} is not a valid name for a tensor")


def describe_node(node: NodeProto) -> str:
    """Return the node's op type and name for an error message. A nameless node is shown by its first output."""
    if node.name:
        return f"{node.op_type} {node.name!r}"
    first_output = node.output[0] if node.output else ""
    return f"{node.op_type} (output {first_output!r})"


def _name_anonymous_dims(infos: list[ValueInfoProto], input_types: list[ValueType]) -> list[ValueType]:
    """Return the types of a model's inputs, with a new symbol for each dim that has neither a number nor a name."""
    taken_names: set[str] = set()
    for input_type in input_types:
        taken_names.update(name for dim in dims_in(input_type) for name in dim.symbols)
    named_types: list[ValueType] = []
    for info, input_type in zip(infos, input_types):
        if isinstance(input_type, TensorType) and input_type.known_dims and input_type.static_shape is None:
            dims = list(input_type.known_dims)
            for axis, dim in enumerate(dims):
                if not dim.is_known:
                    dims[axis] = name_anonymous_dim(str(info.name), axis, dim, taken_names)
            input_type = input_type.like(dims)
        named_types.append(input_type)
    return named_types
