"""Flattens a model at fixed input sizes into a list of steps that say how axes run from tensor to tensor.

Receptive fields, tiling and padding all ask which input positions an output position reads. An op answers through
`Op.axis_links`: each `Link` ties an axis of an input to an axis of the outputs, position by position or through a
window (a `Reach`). An input axis that has no link is read whole. An op that gives no links is replaced here by the
steps of its decomposition, if it has one.

Tensors are identified by number rather than by `Value`. Two flows of one model at different sizes thus give a tensor
the same number, as long as its ops decompose in the same way, and can be compared step by step.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opgraph import ops
from opgraph.dims.keys import SymbolLike, by_name
from opgraph.errors import UsageError, unknown_name_error
from opgraph.graph import Graph, Link, Node, Op, Value
from opgraph.graph.axis_map import AxisMap, axis_map
from opgraph.graph.transformer import Transformer
from opgraph.passes.randomness import is_random
from opgraph.types import TensorType

StaticShape = tuple[int, ...]

_SHAPE_READERS = (ops.Shape, ops.Size)


class FlowStep(NamedTuple):
    """One node of the model, which may be a Constant, or one node of its decomposition.

    Attributes:
        node: The model's own node, which is the one to name in a report or an error.
        op: The op of this step. Within a decomposition it differs from `node.op`.
        inputs: The numbers of the tensors that the step reads, with None for an omitted input.
        outputs: The numbers of the tensors that it gives.
        axes: The description of its axes. If the op gives none, or a shape is not static, every axis is opaque.
        is_random: Whether it gives other numbers in each run.
    """

    node: Node
    op: Op
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    axes: AxisMap
    is_random: bool

    @property
    def links(self) -> Sequence[Link]:
        """How the axes are linked. If there are none, the step reads all of every input, unless it is a view."""
        return self.axes.links

    @property
    def is_view(self) -> bool:
        """Whether the step has no links and only reshapes its first input, keeping the order of the elements."""
        return self.axes.is_reshape

    @property
    def reads_only_shapes(self) -> bool:
        """Whether the outputs depend on the shape of the input, but not on its elements."""
        return self.op.is_a(_SHAPE_READERS)

    def input_tensor(self, index: int) -> int:
        """Return the number of the tensor at an input that is known not to be omitted."""
        tensor = self.inputs[index]
        assert tensor is not None
        return tensor

    def links_between(self, input_index: int, output_index: int) -> list[Link]:
        """Return the links from one input to one output. A link whose `output` is None is for all outputs."""
        return self.axes.links_between(input_index, output_index)


def validate_sizes(graph: Graph, sizes: Mapping[SymbolLike, int]) -> dict[str, int]:
    """Return the sizes as plain integers. Raise a `UsageError` unless each is positive and names an input symbol."""
    sizes = by_name(sizes)
    symbols = dict.fromkeys(graph.symbols)
    for name, size in sizes.items():
        if name not in symbols:
            raise unknown_name_error("symbol", name, symbols)
        if isinstance(size, bool) or not hasattr(size, "__index__") or size < 1:
            raise UsageError(f"{name} must be an integer from 1 on, found {size!r}")
    return {name: int(size) for name, size in sizes.items()}


class AxisFlow(Transformer[int]):
    """The steps of a model at fixed sizes.

    The constructor walks a private copy of the model. The base class calls `visit` for each node, and keeps what that
    returns in `results`, which thus maps each value of the copy to its tensor number.

    Args:
        model: The model, which is not changed.
        sizes: A size for every symbol of its inputs.

    Attributes:
        sizes: The same sizes, as plain integers.
        steps: The steps, in topological order.
        types: The type of each tensor, by number.
        holds_data: For each tensor, whether it depends on the elements of the inputs. Weights and shapes do not.
        inputs: The number of each required input, by name.
        outputs: The numbers of the model's outputs, in order.
    """

    def __init__(self, model: Graph, sizes: Mapping[SymbolLike, int]) -> None:
        super().__init__()
        self.sizes = validate_sizes(model, sizes)
        missing = [name for name in model.symbols if name not in self.sizes]
        if missing:
            raise UsageError(f"a size is needed for {', '.join(missing)}")
        self._graph = graph = copy_at_sizes(model, self.sizes)
        self.steps: list[FlowStep] = []
        self.types: list[TensorType] = []
        self.holds_data: list[bool] = []

        required_inputs = set(graph.required_inputs)
        for value in graph.inputs:
            self.results[value] = self._add_tensor(value, holds_data=value in required_inputs)
        for node, original in zip(graph.nodes, model.nodes):
            self._model_node = original  # The steps of a decomposition are attributed to it as well.
            self.run([node])
        self.inputs = {value.name: self.results[value] for value in graph.required_inputs}
        self.outputs = [self.results[value] for value in graph.outputs]

    def find_tensor(self, name: str) -> int:
        """Return the number of the model's tensor of this name."""
        value = self._graph.value(name)
        if value not in self.results:
            raise UsageError(f"{name!r} lies in a loop, or in a branch that may not run, and so has no field")
        return self.results[value]

    def shape(self, tensor: int) -> StaticShape:
        """Return the shape of a tensor, or `()` if it is not static. A tensor that has links has a static shape."""
        return self.types[tensor].static_shape or ()

    def visit(self, node: Node) -> Sequence[int]:
        """Add the step or the steps for a node, and return the numbers of its outputs."""
        op, inputs = node.op, tuple(self.results_of(node.operands))
        input_types = [None if value is None else value.tensor_type for value in node.operands]
        output_types = [value.tensor_type for value in node.outputs]
        all_types = (*input_types, *output_types)
        is_static = not node.subgraphs and all(x is None or x.static_shape is not None for x in all_types)
        axes = axis_map(op, input_types, output_types) if is_static and inputs else None
        reads_data = any(self.holds_data[tensor] for tensor in inputs if tensor is not None)
        holds_data = reads_data and not op.is_a(_SHAPE_READERS)

        if holds_data and is_static and axes is None:
            decomposed_outputs = self.decompose(node)  # The list is empty if the op has no decomposition.
            if len(decomposed_outputs) >= len(node.outputs):
                return self.run_decomposition(decomposed_outputs)
        outputs = tuple(self._add_tensor(value, holds_data) for value in node.outputs)
        axes = axes or AxisMap(input_types, output_types, ())
        self.steps.append(FlowStep(self._model_node, op, inputs, outputs, axes, is_random(node)))
        return outputs

    def _add_tensor(self, value: Value, holds_data: bool) -> int:
        """Record a tensor, and return its number."""
        self.types.append(value.tensor_type)
        self.holds_data.append(holds_data)
        return len(self.types) - 1


def copy_at_sizes(model: Graph, sizes: Mapping[str, int]) -> Graph:
    """Return a copy of the model with its symbols fixed, or raise a `ShapeError` if it does not run at these sizes."""
    graph = model.clone()
    # The types that the file declares (the hints) may be for other sizes. They stay only where a shape rule needs them.
    for subgraph in graph.walk():
        for node in subgraph.nodes:
            for value in node.outputs:
                if value.hint is not None and not node.op.reads_hints:
                    value.hint = None
    graph.assume(sizes)
    graph.infer()
    return graph
