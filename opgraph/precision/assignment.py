"""Works out, from the choice for each node, in which float types each float32 tensor has to exist.

Most tensors are *produced* in one type, by their node's choice, and are *wanted* in one or both by their users. Where
the two differ, a Cast is needed. Three kinds of node get by without one:

- A constant, a ConstantOfShape and a Cast to float32 give whichever types their users want.
- Shape and Size, and a Cast to another type, read whichever type is there.
- A Cast from float32 to float32 disappears, and its users read its input.
"""

from typing import NamedTuple

from opgraph import ops
from opgraph.graph import Graph, Node, Value
from opgraph.graph.node import parameter_op
from opgraph.precision.choices import Choices
from opgraph.precision.forms import captured_value, float16_forms, keep_unconvertible
from opgraph.types import ElementType, TensorType

_FLOAT16, _FLOAT32 = ElementType.FLOAT16, ElementType.FLOAT32


class Reader(NamedTuple):
    """A node that reads a tensor, or None for the outputs of a graph, with the graph or subgraph in which that is."""

    node: Node | None
    scope: Graph


class TypeAssignment:
    """The float types of the tensors of a graph and its subgraphs, once it is converted.

    A tensor that has several values, because subgraphs capture it, is listed under its `origin` alone.

    Args:
        graph: The float32 model.
        choices: The nodes that stay. Those that cannot be converted stay too.
        io: The type of the model's float32 inputs and outputs.

    Attributes:
        forms: The form of each node that runs in float16.
        produced: The type in which each float32 tensor is computed. One that follows its users has no entry.
        readers: For each float32 tensor and each type that it is wanted in, those that read it so.
    """

    def __init__(self, graph: Graph, choices: Choices, io: ElementType) -> None:
        choices = choices.copy()
        keep_unconvertible(graph, choices)
        all_forms = graph.cached(float16_forms).items()
        self.forms = {node: form for node, form in all_forms if node not in choices.kept and not isinstance(form, str)}
        self.produced: dict[Value, ElementType] = {}
        self.readers: dict[Value, dict[ElementType, list[Reader]]] = {}
        self._origins: dict[Value, Value] = {}
        self._interface_types = {graph: io}
        for scope in graph.walk():
            self._assign(scope)
        for value in graph.inputs:
            # A default is a weight, and must not be rounded if a node that stays reads it.
            if parameter_op(value).default is not None and _FLOAT32 in self.readers.get(value, ()):
                self.produced[value] = _FLOAT32

    def origin(self, value: Value) -> Value:
        """Return the value that holds the same tensor, and is neither a placeholder nor a Cast that disappears."""
        return self._origins.get(value, value)

    def reading_nodes(self, origin: Value, dtype: ElementType) -> list[Node | None]:
        """Return the nodes that read a tensor in one type, with None for each output of a graph that it is."""
        return [reader.node for reader in self.readers.get(origin, {}).get(dtype, ())]

    def input_type(self, node: Node, index: int) -> ElementType | None:
        """Return the type in which a node reads a float32 input, or None if either will do."""
        if node.op.is_a((ops.Shape, ops.Size)):
            return None
        if is_conversion(node) and node.outputs[0].dtype not in (_FLOAT32, ElementType.STRING):
            return self.produced.get(self.origin(node.inputs[0]), _FLOAT32)
        return _FLOAT16 if node in self.forms and index in self.forms[node].inputs else _FLOAT32

    def output_type(self, scope: Graph, value: Value) -> ElementType:
        """Return the type in which a float32 output leaves a graph or a subgraph."""
        if scope.parent is None and value in self.produced and value.node.op.is_a(ops.Parameter):
            return self.produced[value]
        return self._interface_type(scope, value)

    def _interface_type(self, scope: Graph, value: Value) -> ElementType:
        return self._interface_types[scope] if isinstance(value.local_type, TensorType) else _FLOAT32

    def _assign(self, scope: Graph) -> None:
        for placeholder in scope.placeholders:
            self._origins[placeholder] = self.origin(captured_value(placeholder))
        for value in scope.inputs:
            if value.dtype is _FLOAT32:
                self.produced[value] = self._interface_type(scope, value)
        for node in scope.nodes:
            self._assign_node(node)
        for value in scope.outputs:
            self._want(value, self.output_type(scope, value), Reader(None, scope))

    def _assign_node(self, node: Node) -> None:
        form = self.forms.get(node)
        for subgraph in node.subgraphs:
            self._interface_types[subgraph] = _FLOAT32 if form is None else _FLOAT16
        follows_users = node.op.is_a(ops.Constant)
        if is_conversion(node) and node.outputs[0].dtype is _FLOAT32:
            follows_users = form is not None and node.inputs[0].dtype is not _FLOAT32
            if node.inputs[0].dtype is _FLOAT32 and not node.outputs[0].is_output:
                self._origins[node.outputs[0]] = self.origin(node.inputs[0])
                return
        if follows_users or (form is not None and node.op.is_a(ops.ConstantOfShape)):
            return
        for index, value in enumerate(read_inputs(node)):
            if value is not None and (dtype := self.input_type(node, index)) is not None:
                self._want(value, dtype, Reader(node, node.graph))
        for index, value in enumerate(node.outputs):
            if value.dtype is _FLOAT32:
                self.produced[value] = _FLOAT16 if form is not None and index in form.outputs else _FLOAT32

    def _want(self, value: Value, dtype: ElementType, reader: Reader) -> None:
        origin = self.origin(value)
        if origin.dtype is _FLOAT32:
            self.readers.setdefault(origin, {}).setdefault(dtype, []).append(reader)


def is_conversion(node: Node) -> bool:
    """Return whether a node is a Cast, or a CastLike whose type is known, so that a Cast can take its place."""
    return node.op.is_a((ops.Cast, ops.CastLike)) and node.outputs[0].dtype is not ElementType.DYNAMIC


def read_inputs(node: Node) -> tuple[Value | None, ...]:
    """Return the inputs that a node has after the conversion, in which a CastLike becomes a Cast."""
    return node.inputs[:1] if is_conversion(node) else node.inputs
