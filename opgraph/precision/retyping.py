"""Builds the float16 model from the choice for each node.

Each graph is copied node by node. A float32 tensor gets a *version* for each type that `assignment` wants it in, so it
is cast at most once in a graph, however many nodes read it. The version that its node computes keeps the name, and the
other gets a suffix. At an output of a graph it is the other way round:

    y = Relu(x)    becomes    x_float16 = Cast(x);  y_float16 = Relu(x_float16);  y = Cast(y_float16)
"""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from opgraph import ops
from opgraph.graph import Graph, Node, Op, Value
from opgraph.graph.adoption import make_placeholder
from opgraph.graph.garbage_collection import gc_paused
from opgraph.graph.graph import mark_as_retyped_copy, raw_graph
from opgraph.graph.leaves import constant_op
from opgraph.graph.metadata import has_edited_metadata
from opgraph.graph.names import Namer
from opgraph.graph.node import parameter_op, raw_node
from opgraph.precision.assignment import TypeAssignment, is_conversion, read_inputs
from opgraph.precision.choices import Choices
from opgraph.precision.weights import is_large, rounded_to_float16
from opgraph.types import ElementType, SequenceType, Tensor, TensorType, ValueType

_FLOAT16, _FLOAT32 = ElementType.FLOAT16, ElementType.FLOAT32


@gc_paused()
def converted(graph: Graph, choices: Choices, *, io: ElementType = _FLOAT32) -> Graph:
    """Return a copy of a model in which all nodes run in float16, except those that are kept or have no such form.

    Args:
        graph: The model, with its functions inlined. A call of a function stays as it is.
        choices: The nodes that stay in float32.
        io: The type that the float32 inputs and outputs get. Sequences and optionals among them stay float32.
    """
    return _GraphBuilder(_Conversion(graph, TypeAssignment(graph, choices, io)), graph, None).build()


class _Conversion:
    """What the builders of a model's graph and its subgraphs share.

    Attributes:
        versions: The new values for each old one, by element type. The first is the one that is computed.
        builders: The builder of the graph in which each new value lies.
    """

    def __init__(self, model: Graph, types: TypeAssignment) -> None:
        self.types = types
        self.versions: dict[Value, dict[ElementType, Value]] = {}
        self.builders: dict[Value, _GraphBuilder] = {}
        self._rounded = model.cached(_rounded_tensors)
        self._names = {value.name for scope in model.walk() for value in scope.inputs}
        self._names.update(value.name for scope in model.walk() for node in scope.nodes for value in node.outputs)
        self._namer = Namer(self._names)

    def rounded(self, tensor: Tensor) -> Tensor:
        """Return a tensor of the model in float16."""
        if id(tensor) not in self._rounded:
            self._rounded[id(tensor)] = tensor, rounded_to_float16(tensor)
        return self._rounded[id(tensor)][1]

    def name_of_version(self, value: Value, dtype: ElementType) -> str:
        """Return an unused name for a tensor in another type."""
        name = f"{value.name}_{dtype}"
        if name in self._names:
            name = self._namer.name(name)
        self._names.add(name)
        return name


def _rounded_tensors(model: Graph) -> dict[int, tuple[Tensor, Tensor]]:
    """Return the model's cache of tensors and their roundings, by `id`. A search converts one model many times."""
    return {}


class _GraphBuilder:
    """Builds the converted copy of one graph or subgraph."""

    def __init__(self, conversion: _Conversion, old: Graph, parent: _GraphBuilder | None) -> None:
        self._conversion = conversion
        self._types = conversion.types
        self._old = old
        self._parent = parent
        self._nodes: list[Node] = []
        self._placeholders: dict[Value, Value] = {}  # These are by the new value of the enclosing graph.
        self._widened: dict[Value, Value] = {}

    def build(self) -> Graph:
        old = self._old
        copies = {value: self._add_input(value) for value in dict.fromkeys(old.inputs)}
        for node in old.nodes:
            self._add_node(node)
        outputs = [self._read(value, self._types.output_type(old, value)) for value in old.outputs]
        captures = {placeholder: outer for outer, placeholder in self._placeholders.items()}
        graph = raw_graph([copies[value] for value in old.inputs], outputs, old.name, self._nodes, captures)
        mark_as_retyped_copy(graph, old)
        return graph

    # Reading and recording values.

    def _read(self, value: Value, dtype: ElementType | None) -> Value:
        """Return the new value for an old one. If that was float32, it is the version of `dtype`, or any for None."""
        origin = self._types.origin(value)
        versions = self._conversion.versions[origin]
        if dtype is None or origin.dtype is not _FLOAT32:
            dtype = next(iter(versions))
        if dtype is _FLOAT32 and self._types.produced.get(origin) is _FLOAT16 and origin.node.graph is not self._old:
            return self._widened_capture(origin, versions[_FLOAT16])
        return self._local(versions[dtype])

    def _widened_capture(self, old: Value, outer: Value) -> Value:
        """Return a float16 tensor of an enclosing graph in float32, through a Cast in this subgraph.

        The Cast must not lie outside. Where ONNX Runtime has no float16 kernel it adds casts of its own, removes the
        pairs that cancel, and overlooks that a subgraph reads one of them.
        """
        if old not in self._widened:
            (new,) = self._append(raw_node(ops.Cast(to=_FLOAT32), [self._local(outer)])).outputs
            new.name = self._conversion.name_of_version(old, _FLOAT32)
            self._conversion.builders[new] = self
            self._widened[old] = new
        return self._widened[old]

    def _local(self, new: Value) -> Value:
        """Return a new value itself if it lies in this graph, and otherwise the placeholder that captures it."""
        if self._parent is None or self._conversion.builders[new] is self:
            return new
        outer = self._parent._local(new)
        if outer not in self._placeholders:
            placeholder = self._placeholders[outer] = make_placeholder(outer)
            self._conversion.builders[placeholder] = self
        return self._placeholders[outer]

    def _record(self, old: Value, versions: dict[ElementType, Value]) -> None:
        """Record the new values for an old one, add a Cast if it is wanted in a further type, and name them all."""
        computed = next(iter(versions.values()))
        for dtype, readers in self._types.readers.get(old, {}).items():
            is_read_here = any(reader.scope is self._old for reader in readers)
            if dtype not in versions and (dtype is _FLOAT16 or is_read_here):
                versions[dtype] = self._append(raw_node(ops.Cast(to=dtype), [computed])).outputs[0]
        self._conversion.versions[old] = versions

        name_owner = computed
        if old.dtype is _FLOAT32 and old.is_output:
            name_owner = versions[self._types.output_type(self._old, old)]
        for dtype, new in versions.items():
            if new in self._conversion.builders:  # It is the value of another tensor, and has that one's name.
                continue
            self._conversion.builders[new] = self
            if old.hint is not None:
                new.hint = _retyped(old.hint, dtype) if old.dtype is _FLOAT32 else old.hint
            if new is name_owner:
                new.name, new.source, new.aliases = old.name, old.source, old.aliases
            else:
                new.name = self._conversion.name_of_version(old, dtype)

    # Building nodes.

    def _append(self, node: Node) -> Node:
        self._nodes.append(node)
        return node

    def _copy(self, old: Node, op: Op, inputs: Sequence[Value | None]) -> Node:
        """Add a node that has the name, the source and the metadata of an old one."""
        node = raw_node(op, list(inputs), len(old.outputs), old.name, type(old) if type(op) is type(old.op) else Node)
        node.source = old.source
        if has_edited_metadata(old):
            node.metadata = old.metadata
        return node if op.is_a(ops.Parameter) else self._append(node)

    def _add_input(self, old: Value) -> Value:
        op, dtype = parameter_op(old), self._types.produced.get(old, old.dtype)
        if dtype is not old.dtype:
            default = None if op.default is None else self._conversion.rounded(op.default)
            op = op.evolve(type=_retyped(op.type, dtype), default=default)
        (new,) = self._copy(old.node, op, []).outputs
        self._record(old, {dtype: new})
        return new

    def _add_node(self, node: Node) -> None:
        if len(node.outputs) == 1:
            (output,) = node.outputs
            if self._types.origin(output) is not output:
                return
            if output.dtype is _FLOAT32 and output not in self._types.produced:
                return self._add_for_users(node)
            if is_conversion(node) and _FLOAT32 in (node.inputs[0].dtype, output.dtype):
                dtype = self._types.produced.get(output, output.dtype)
                return self._record(output, {dtype: self._conversion_to(node, dtype)})

        op = node.op
        if op.subgraphs:
            op = op.map_subgraphs(self._build_subgraph)
        elif op.is_a(ops.SequenceEmpty) and node in self._types.forms:
            op = op.evolve(dtype=_FLOAT16)
        elif is_conversion(node):
            op = _as_cast(op, node.outputs[0].dtype)
        for old, new in zip(node.outputs, self._copy(node, op, self._inputs_of(node)).outputs):
            self._record(old, {self._types.produced.get(old, old.dtype): new})
        return None

    def _build_subgraph(self, subgraph: Graph) -> Graph:
        return _GraphBuilder(self._conversion, subgraph, self).build()

    def _inputs_of(self, node: Node) -> list[Value | None]:
        inputs = enumerate(read_inputs(node))
        return [None if x is None else self._read(x, self._types.input_type(node, index)) for index, x in inputs]

    def _add_for_users(self, node: Node) -> None:
        """Add a constant, a ConstantOfShape or a Cast in each type that its users want."""
        (output,) = node.outputs
        wanted = [dtype for dtype in (_FLOAT32, _FLOAT16) if dtype in self._types.readers.get(output, ())]
        if output.tensor is not None and is_large(output.tensor):
            del wanted[1:]  # It is stored once, and cast when the model is loaded or run.
        versions = {}
        for dtype in wanted or [_FLOAT32]:
            if is_conversion(node):
                versions[dtype] = self._conversion_to(node, dtype)
            else:
                op = node.op if dtype is _FLOAT32 else self._with_float16_value(node.op)
                (versions[dtype],) = self._copy(node, op, self._inputs_of(node)).outputs
        self._record(output, versions)

    def _with_float16_value(self, op: Op) -> Op:
        if isinstance(op, ops.Constant):
            return constant_op(self._conversion.rounded(op.value))
        assert isinstance(op, ops.ConstantOfShape)
        return op.evolve(value=Tensor([0], _FLOAT16) if op.value is None else self._conversion.rounded(op.value))

    def _conversion_to(self, node: Node, dtype: ElementType) -> Value:
        """Return the result of a Cast or a CastLike in some type. A Cast from float16 to float16 is left out."""
        (x,) = self._inputs_of(node)
        source_type: ElementType | None = node.inputs[0].dtype
        if source_type is _FLOAT32:
            source_type = self._types.input_type(node, 0)
        if source_type is not _FLOAT16 or dtype is not _FLOAT16:
            return self._copy(node, _as_cast(node.op, dtype), [x]).outputs[0]
        assert x is not None
        return self._copy(node, ops.Identity(), [x]).outputs[0] if node.outputs[0].is_output else x


def _as_cast(op: Op, dtype: ElementType) -> Op:
    """Return a Cast to a type, with the attributes of a Cast or a CastLike."""
    if isinstance(op, ops.Cast) and op.to is dtype:
        return op
    return ops.Cast(to=dtype).evolve(**(op.field_values() | {"to": dtype}))


def _retyped(declared: ValueType, dtype: ElementType) -> ValueType:
    """Return the declared type of a tensor or a sequence with another element type, unless it declares none."""
    if isinstance(declared, SequenceType) and declared.element.dtype not in (dtype, ElementType.DYNAMIC):
        return attrs.evolve(declared, element=declared.element.like(dtype=dtype), items=None)
    if isinstance(declared, TensorType) and declared.dtype not in (dtype, ElementType.DYNAMIC):
        return declared.like(dtype=dtype)
    return declared
