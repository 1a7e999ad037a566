"""What the importers of layers work with. Their nodes are lazy: shapes are inferred only where a rank is in doubt."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol
from xml.etree.ElementTree import Element

import numpy as np

from opgraph import ops
from opgraph.errors import EvaluationError, MissingAttributeError, OpgraphError
from opgraph.formats.openvino.attributes import parse
from opgraph.graph import AttributeKind, Node, Op, Value, constant
from opgraph.graph.execution.interpreter import Interpreter
from opgraph.graph.node import raw_node
from opgraph.graph.traversal import ancestors
from opgraph.ops.building.constants import int64_constant
from opgraph.types import Array, ElementType, TensorType
from opgraph.types.tensor import Datum

Made = Value | tuple[Value, ...]
_MAX_NUMBERS, _MAX_STEPS = 1024, 32  # of a constant that decides what a layer means
_MAX_FOLDED = 256  # nodes that are searched for an input's data


class UnsupportedError(Exception):
    """This form of a layer has no counterpart, so it stays opaque."""


def need(condition: object) -> None:
    if not condition:
        raise UnsupportedError


def make(op: Op, *inputs: Value | None, outputs: int = 1, kind: type[Node] = Node) -> Any:
    node = raw_node(op, list(inputs), outputs, node_class=kind)
    op.validate()
    op.check_arity(inputs, outputs)
    return node.outputs[0] if outputs == 1 else node.outputs


def _computed(value: Value) -> Array | None:
    seen: set[Node] = set()

    def is_followed(earlier: Value) -> bool:
        seen.add(earlier.node)
        return len(seen) <= _MAX_STEPS

    nodes = ancestors([value.node], is_followed)
    if len(seen) > _MAX_STEPS or not all(map(_is_small_and_fixed, nodes)):
        return None
    try:
        return _SmallTensorInterpreter().run(nodes)[value]
    except OpgraphError:  # A tensor is too large, or a node has an error, which inference will report.
        return None


class _SmallTensorInterpreter(Interpreter):
    """Refuses to run a node unless each of its outputs is known to be small."""

    def run_node(self, node: Node) -> Sequence[Datum]:
        for output in node.outputs:
            size = output.tensor_type.size.value
            if size is None or size > _MAX_NUMBERS:
                raise EvaluationError("it may have too many elements to compute")
        return super().run_node(node)


def follows_from_shapes(value: Value) -> bool:
    """Whether a value is computed from constants and shapes alone, so that OpenVINO may fold it."""
    pending, seen = [value.node], {value.node}
    while pending:
        node = pending.pop()
        if node.op.is_a((ops.Constant, ops.Shape)):
            continue
        if not node.inputs or node.subgraphs or not node.op.deterministic or len(seen) > _MAX_FOLDED:
            return False
        earlier = {x.node for x in node.inputs if x is not None} - seen
        seen |= earlier
        pending += earlier
    return True


def _is_small_and_fixed(node: Node) -> bool:
    if (tensor := node.outputs[0].tensor) is not None:
        return tensor.size <= _MAX_NUMBERS
    return bool(node.inputs) and node.op.deterministic and node.op.has_kernel and not node.subgraphs


class BodyReader(Protocol):
    def __call__(self, body: Element, parameters: Mapping[str, Value]) -> dict[str, tuple[Value, TensorType]]:
        """The value and the declared type of each Result, by layer id, given a value for each Parameter."""


class Layer(NamedTuple):
    type: str
    opset: int
    data: dict[str, str]
    inputs: list[Value]
    ports: list[TensorType]  # as the file declares the inputs
    results: list[TensorType]  # and the outputs
    element: Element
    read_body: BodyReader

    def get(self, name: str, kind: str = "string", default: Any = None) -> Any:
        return attribute(self.data, name, kind, default)

    def dtype(self, at: int = 0) -> ElementType:
        need(self.ports[at].dtype is not ElementType.DYNAMIC)
        return self.ports[at].dtype

    def shaped(self, at: int) -> TensorType:
        """An input's type with its rank. A port without dims is a scalar or of unknown rank; inference may tell."""
        if self.ports[at].known_dims is not None:
            return self.ports[at]
        try:
            kind = self.inputs[at].tensor_type
        except OpgraphError:
            raise UnsupportedError from None
        need(kind.known_dims is not None)
        return kind

    def rank(self, at: int = 0) -> int:
        return self.shaped(at).rank

    def array(self, at: int) -> Array | None:
        """A small constant, also one that a few layers compute from others, as OpenVINO's converter leaves many."""
        return _computed(self.inputs[at])

    def numbers(self, at: int) -> list[Any]:
        array = self.array(at)
        if array is None:
            raise UnsupportedError
        return np.ravel(array).tolist()

    def integers(self, at: int) -> Value:
        return self.converted(at, ElementType.INT64)

    def converted(self, at: int, dtype: ElementType) -> Value:
        return self.inputs[at] if self.ports[at].dtype is dtype else make(ops.Cast(to=dtype), self.inputs[at])

    def vector(self, at: int) -> Value:
        """An input as the 1-D int64 tensor that our ops take."""
        if (array := self.array(at)) is not None:
            is_ready = self.inputs[at].tensor is not None and array.ndim == 1 and array.dtype == np.int64
            return self.inputs[at] if is_ready else int64_constant(np.ravel(array))
        value = self.integers(at)
        return value if self.ports[at].shape.rank == 1 else make(ops.Reshape(), value, int64_constant([-1]))

    def single(self, at: int, dtype: ElementType | None = None) -> Value:
        """An input of one element as a scalar."""
        value = self.inputs[at] if dtype is None else self.converted(at, dtype)
        return make(ops.Reshape(), value, int64_constant([])) if self.ports[at].known_dims else value

    def scalar(self, number: float) -> Value:
        """A number in the first input's element type."""
        with np.errstate(over="ignore"):
            return constant(np.array(number).astype(self.dtype().numpy))

    def as_declared(self, value: Value, name: str = "output_type") -> Value:
        """int64 results in the type that an attribute asks for."""
        dtype = self.get(name, default="i64")
        return value if dtype == "i64" else make(ops.Cast(to=dtype), value)


def attribute(data: Mapping[str, str], name: str, kind: str = "string", default: Any = None) -> Any:
    if name in data:
        found = parse(AttributeKind(kind), name, data[name])
        return found.lower() if isinstance(found, str) else found
    if default is None:
        raise MissingAttributeError(f"the attribute {name!r} is required")
    return default


Importer = Callable[[Layer], Made]
_IMPORTERS: dict[str, tuple[str, Importer]] = {}


def imports(*names: str) -> Callable[[Importer], Importer]:
    """Files differ in the letter case of a layer's type. The importer sees the one that is given here."""

    def register(importer: Importer) -> Importer:
        _IMPORTERS.update({name.lower(): (name, importer) for name in names})
        return importer

    return register


def supported_layer_types() -> list[str]:
    return [name for _, (name, _) in sorted(_IMPORTERS.items())]


def importer_of(layer: Layer) -> tuple[str, Importer]:
    """The usual spelling of the layer's type, and its importer."""
    need(layer.opset and layer.get("auto_broadcast", default="numpy") in ("numpy", "none"))
    need(layer.type.lower() in _IMPORTERS)
    return _IMPORTERS[layer.type.lower()]
