"""The table of importers for OpenVINO's layers, and the record and helpers that importers work with.

An *importer* takes a `ParsedLayer`, builds nodes on the layer's inputs, and returns the values of its outputs:

    @register_importer("NotEqual")
    def _import_not_equal(layer):
        return apply_op(ops.Not(), apply_op(ops.Equal(), *layer.inputs))

If it cannot translate this form of the layer, it raises an `UnsupportedLayerError`, and the layer is kept as an opaque
node. It need not check the number of inputs, because the reader reports an `IndexError` or the like as a malformed
layer. The first value that it returns must come from a new node, since that node gets the layer's name.

Importers use `apply_op` instead of calling ops, which would infer each node's type at once. They rely on the types that
the file declares at the layer's ports, and run inference only where those leave a rank open or to compute a constant.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol
from xml.etree.ElementTree import Element

import numpy as np

from opgraph import ops
from opgraph.errors import EvaluationError, OpgraphError
from opgraph.formats.openvino.attributes import read_attribute
from opgraph.graph import Node, Op, Value, constant
from opgraph.graph.execution.interpreter import Interpreter
from opgraph.graph.node import raw_node
from opgraph.graph.traversal import ancestors
from opgraph.ops.building.constants import int64_constant
from opgraph.types import Array, ElementType, TensorType
from opgraph.types.tensor import Datum

Outputs = Value | tuple[Value, ...]
"""A layer's only output, or all of them."""

TypedValue = tuple[Value, TensorType]
"""A value, with the type that the file declares for it."""

# An input that decides what a layer means, such as its axes, is computed on import only within these limits.
_MAX_CONSTANT_ELEMENTS = 1024
_MAX_CONSTANT_NODES = 32
# `is_foldable` gives up after it has seen this many nodes.
_MAX_FOLDABLE_NODES = 256


class UnsupportedLayerError(Exception):
    """Raised by an importer for a form of a layer that it cannot translate. The layer then becomes an opaque node."""


def require_supported(condition: object) -> None:
    """Raise an `UnsupportedLayerError` unless the condition is true."""
    if not condition:
        raise UnsupportedLayerError


def apply_op(op: Op, *inputs: Value | None, outputs: int = 1, node_class: type[Node] = Node) -> Any:
    """Build a node, checking its attributes and its number of inputs but inferring nothing.

    Returns:
        The node's output if `outputs` is 1, and otherwise a tuple of that many values.
    """
    node = raw_node(op, list(inputs), outputs, node_class=node_class)
    op.validate()
    op.check_arity(inputs, outputs)
    return node.outputs[0] if outputs == 1 else node.outputs


class BodyReader(Protocol):
    """The callback that imports a *body*, which is the subgraph of an If, Loop or TensorIterator layer."""

    def __call__(self, body: Element, parameters: Mapping[str, Value]) -> dict[str, TypedValue]:
        """Build the nodes of a body, and return the value that feeds each of its Result layers, by layer id.

        `parameters` has the value that stands for each of the body's Parameter layers, also by layer id.
        """


class ParsedLayer(NamedTuple):
    """One layer of an IR file, as its importer sees it.

    Methods with an `index` work on the input at that position. Those that need something to be known raise an
    `UnsupportedLayerError` if it is not.

    Attributes:
        type: The layer's type, such as "Gather".
        opset: The OpenVINO opset that the layer names, or 0 if it names none, as an extension's layer does.
        attributes: The attributes of the layer's `<data>` element, as text.
        inputs: The values that feed the layer.
        input_types: The types that the file declares for those values. A scalar may have an unknown rank here, because
            the file lists no dims for a scalar, just as for a tensor of unknown rank.
        output_types: The types that the file declares for the layer's outputs.
        element: The `<layer>` element itself.
        read_body: The function that imports a subgraph of this layer.
    """

    type: str
    opset: int
    attributes: dict[str, str]
    inputs: list[Value]
    input_types: list[TensorType]
    output_types: list[TensorType]
    element: Element
    read_body: BodyReader

    def attribute(self, name: str, kind: str = "string", default: Any = None) -> Any:
        """Return an attribute's value. It is required unless it has a default.

        `kind` is "int", "ints", "float", "bool" or "string". A string is returned in lowercase.
        """
        return read_attribute(self.attributes, name, kind, default)

    def input_dtype(self, index: int = 0) -> ElementType:
        """Return an input's element type, which must be known."""
        require_supported(self.input_types[index].dtype is not ElementType.DYNAMIC)
        return self.input_types[index].dtype

    def ranked_type(self, index: int) -> TensorType:
        """Return an input's type, whose rank must be known. If the file does not give the rank, inference may."""
        if self.input_types[index].known_dims is not None:
            return self.input_types[index]
        try:
            inferred_type = self.inputs[index].tensor_type
        except OpgraphError:
            raise UnsupportedLayerError from None
        require_supported(inferred_type.known_dims is not None)
        return inferred_type

    def input_rank(self, index: int = 0) -> int:
        """Return an input's rank, which must be known."""
        return self.ranked_type(index).rank

    def element_count(self, index: int) -> int:
        """Return the number of elements in an input, which must be static."""
        count = self.ranked_type(index).size.value
        if count is None:
            raise UnsupportedLayerError
        return count

    def try_constant(self, index: int) -> Array | None:
        """Return the contents of an input if it is a small constant, and otherwise None.

        A value that a few layers compute from constants counts too, because OpenVINO's converter leaves many unfolded.
        """
        return _evaluate_small_constant(self.inputs[index])

    def constant_list(self, index: int) -> list[Any]:
        """Return the elements of an input, which must be a small constant, as a flat list."""
        array = self.try_constant(index)
        if array is None:
            raise UnsupportedLayerError
        return np.ravel(array).tolist()

    def input_as(self, index: int, dtype: ElementType) -> Value:
        """Return an input, cast to `dtype` unless it has that type."""
        if self.input_types[index].dtype is dtype:
            return self.inputs[index]
        return apply_op(ops.Cast(to=dtype), self.inputs[index])

    def int64_vector(self, index: int) -> Value:
        """Return an input as a 1-D int64 tensor, which is a constant if possible.

        ONNX takes shapes and axes in that form, whereas OpenVINO also takes scalars and other types of integer.
        """
        array = self.try_constant(index)
        if array is not None:
            is_constant_node = self.inputs[index].tensor is not None
            if is_constant_node and array.ndim == 1 and array.dtype == np.int64:
                return self.inputs[index]
            return int64_constant(np.ravel(array))
        value = self.input_as(index, ElementType.INT64)
        if self.input_types[index].shape.rank == 1:
            return value
        return apply_op(ops.Reshape(), value, int64_constant([-1]))

    def scalar_input(self, index: int, dtype: ElementType | None = None) -> Value:
        """Return an input of one element as a scalar, cast to `dtype` if that is given."""
        value = self.inputs[index] if dtype is None else self.input_as(index, dtype)
        if not self.input_types[index].known_dims:  # The file lists no dims, so this is taken for a scalar already.
            return value
        return apply_op(ops.Reshape(), value, int64_constant([]))

    def make_scalar(self, number: float) -> Value:
        """Return a new constant in the element type of the first input."""
        with np.errstate(over="ignore"):
            return constant(np.array(number).astype(self.input_dtype().numpy))

    def cast_to_output_type(self, value: Value) -> Value:
        """Return an int64 result, as ONNX's ops give for sizes and indices, in the layer's `output_type`."""
        dtype = self.attribute("output_type", default="i64")
        return value if dtype == "i64" else apply_op(ops.Cast(to=dtype), value)


Importer = Callable[[ParsedLayer], Outputs]

# Files differ in the letter case of a layer's type. So the key is the type in lowercase, and the entry holds the type
# as it was registered, which is how the importer sees it.
_IMPORTERS: dict[str, tuple[str, Importer]] = {}


def register_importer(*layer_types: str) -> Callable[[Importer], Importer]:
    """Return a decorator that makes a function the importer of these types of layer, in every opset."""

    def register(importer: Importer) -> Importer:
        for layer_type in layer_types:
            _IMPORTERS[layer_type.lower()] = layer_type, importer
        return importer

    return register


def supported_layer_types() -> list[str]:
    """Return the types of layer that have an importer, in alphabetical order."""
    return sorted((layer_type for layer_type, _ in _IMPORTERS.values()), key=str.lower)


def find_importer(layer: ParsedLayer) -> tuple[str, Importer]:
    """Return the layer's type in its registered letter case, and its importer.

    Raises:
        UnsupportedLayerError: If there is no importer, if the layer is from no standard opset, or if it broadcasts by
            other rules than numpy's.
    """
    require_supported(layer.opset != 0)
    require_supported(layer.attribute("auto_broadcast", default="numpy") in ("numpy", "none"))
    require_supported(layer.type.lower() in _IMPORTERS)
    return _IMPORTERS[layer.type.lower()]


def is_foldable(value: Value) -> bool:
    """Return whether a value is computed from constants and shapes alone, so that OpenVINO may fold it.

    That matters because some layers give another result when OpenVINO folds them than when it runs them.
    """
    pending, seen = [value.node], {value.node}
    while pending:
        node = pending.pop()
        if node.op.is_a((ops.Constant, ops.Shape)):
            continue
        if not node.inputs or node.subgraphs or not node.op.deterministic or len(seen) > _MAX_FOLDABLE_NODES:
            return False
        producers = {x.node for x in node.inputs if x is not None} - seen
        seen |= producers
        pending += producers
    return True


def _evaluate_small_constant(value: Value) -> Array | None:
    """Return the contents of a value that a few nodes compute from small constants, or None for any other value."""
    seen: set[Node] = set()

    def is_within_limit(earlier: Value) -> bool:
        seen.add(earlier.node)
        return len(seen) <= _MAX_CONSTANT_NODES

    nodes = ancestors([value.node], is_within_limit)
    if len(seen) > _MAX_CONSTANT_NODES or not all(map(_can_evaluate, nodes)):
        return None
    try:
        return _SmallTensorInterpreter().run(nodes)[value]
    except OpgraphError:  # A tensor is too large, or a node has an error, which inference will report.
        return None


def _can_evaluate(node: Node) -> bool:
    """Return whether a node is a small constant, or has a kernel whose result depends on its inputs alone."""
    tensor = node.outputs[0].tensor
    if tensor is not None:
        return tensor.size <= _MAX_CONSTANT_ELEMENTS
    return bool(node.inputs) and node.op.deterministic and node.op.has_kernel and not node.subgraphs


class _SmallTensorInterpreter(Interpreter):
    """An interpreter that refuses to run a node unless each of its outputs is known to be small."""

    def run_node(self, node: Node) -> Sequence[Datum]:
        for output in node.outputs:
            size = output.tensor_type.size.value
            if size is None or size > _MAX_CONSTANT_ELEMENTS:
                raise EvaluationError("it may have too many elements to compute")
        return super().run_node(node)
