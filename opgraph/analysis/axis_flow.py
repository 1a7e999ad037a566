"""A model at given sizes, as steps between numbered tensors, each with the links of its axes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opgraph import ops
from opgraph.errors import UsageError, unknown_name_error
from opgraph.graph import Graph, Link, Node, Op, Value
from opgraph.graph.transformer import Transformer
from opgraph.passes.randomness import is_random
from opgraph.types import TensorType

Shape = tuple[int, ...]


class WiringStep(NamedTuple):
    """One node, or a part of its decomposition. Without `links`, it reads everything, unless it is a view."""

    node: Node
    op: Op
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    links: Sequence[Link]
    is_view: bool
    is_random: bool

    @property
    def reads_only_shapes(self) -> bool:
        return self.op.is_a((ops.Shape, ops.Size))

    def links_of(self, at: int, output: int) -> list[Link]:
        return [link for link in self.links if link.input == at and link.output in (None, output)]


def checked_sizes(graph: Graph, sizes: Mapping[str, int]) -> dict[str, int]:
    for name, size in sizes.items():
        if name not in graph.symbols:
            raise unknown_name_error("symbol", name, graph.symbols)
        if isinstance(size, bool) or not hasattr(size, "__index__") or size < 1:
            raise UsageError(f"{name} must be an integer from 1 on, found {size!r}")
    return {name: int(size) for name, size in sizes.items()}


class Wiring(Transformer[int]):
    """`types` has the type of each tensor, and `holds_data` whether it depends on the contents of the inputs."""

    def __init__(self, model: Graph, sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.sizes = checked_sizes(model, sizes)
        if missing := [name for name in model.symbols if name not in sizes]:
            raise UsageError(f"a size is needed for {', '.join(missing)}")
        self.graph = graph = model.clone()
        for value in (value for inner in graph.walk() for node in inner.nodes for value in node.outputs):
            if value.hint is not None and not value.node.op.reads_hints:
                value.hint = None
        graph.assume(self.sizes)
        graph.infer()
        self.types: list[TensorType] = []
        self.holds_data: list[bool] = []
        self.steps: list[WiringStep] = []
        for value in graph.inputs:
            self.results[value] = self._add(value, value in graph.required_inputs)
        for node, original in zip(graph.nodes, model.nodes):
            self._model_node = original
            self.run([node])
        self.inputs = {value.name: self.results[value] for value in graph.required_inputs}
        self.outputs = [self.results[value] for value in graph.outputs]

    def number(self, name: str) -> int:
        value = self.graph.value(name)
        if value not in self.results:
            raise UsageError(f"{name!r} lies in a subgraph; only the model's own tensors have a field")
        return self.results[value]

    def shape(self, tensor: int) -> Shape:
        """Of a tensor whose shape is static, as those of linked tensors are."""
        return self.types[tensor].static_shape or ()

    def _add(self, value: Value, holds_data: bool) -> int:
        self.types.append(value.tensor_type)
        self.holds_data.append(holds_data)
        return len(self.types) - 1

    def visit(self, node: Node) -> Sequence[int]:
        op, inputs = node.op, tuple(x and self.results[x] for x in node.operands)
        types = [x and x.tensor_type for x in node.operands]
        results = [y.tensor_type for y in node.outputs]
        is_static = not node.subgraphs and all(x is None or x.static_shape is not None for x in (*types, *results))
        links = op.axis_links(types, results) if is_static and inputs else None
        holds_data = any(self.holds_data[x] for x in inputs if x is not None) and not op.is_a((ops.Shape, ops.Size))
        is_view = is_static and op.is_view
        if holds_data and is_static and links is None and not is_view:
            values = self.decompose(node)
            if len(values) >= len(node.outputs):
                return self.run_decomposition(values)
        outputs = tuple(self._add(value, holds_data) for value in node.outputs)
        self.steps.append(
            WiringStep(self._model_node, op, inputs, outputs, links or (), is_view and not links, is_random(node))
        )
        return outputs
