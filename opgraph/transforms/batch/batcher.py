"""Rebuilds a model of one sample for a batch, by following where the batch lies in each tensor.

The batcher visits the nodes in order, and maps each value either to a shared value, which is the same for all samples,
or to a `Batched` one. A node whose inputs are all shared is copied. For any other node there are three ways:

1. Move the batch into a parallel axis, which is one whose positions the op computes separately, and copy the node.
2. Give the batch an extra axis in front, and rewrite the op by a batching rule.
3. Decompose the op, and batch the simpler ops.

The cheaper of the first two is taken, and the third if neither is possible.

For example, here is a model that subtracts a sample's mean from a softmax over windows, and what it becomes:

    Node                     One sample   N samples     How
    x                        [1, 6, 4]    [N, 6, 4]     The batch is in axis 0.
    w = Reshape(x)           [3, 2, 4]    [3*N, 2, 4]   The batch is still first, now merged with the 3 windows.
    s = Softmax(w, axis=1)   [3, 2, 4]    [3*N, 2, 4]   Axis 0 is parallel and holds the batch: copy the node.
    m = ReduceMean(s)        [1, 1, 1]    [N, 1, 1, 1]  No axis is parallel. Reshape s to [N, 3, 2, 4], and let the
                                                        rule for reductions reduce axes 1 to 3.
    d = Sub(s, m)            [3, 2, 4]    [N, 3, 2, 4]  Axis 0 is parallel, but m would have to be copied for each
                                                        window. The elementwise rule is cheaper: it broadcasts.
    y = Reshape(d)           [1, 24]      [N, 24]       The batch goes into the axis of size 1.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from opgraph import ops
from opgraph.conversion.lowerings.control_flow import scan_as_loop
from opgraph.dims import Dim, interval
from opgraph.dims.atoms import Origin
from opgraph.dims.expr import ONE, from_atom, replace_symbols
from opgraph.dims.facts import Facts
from opgraph.dims.simplify import with_safe_divisors
from opgraph.errors import AdaptationError, OpgraphError
from opgraph.graph import Graph, Node, Op, Value, parameter
from opgraph.graph.adoption import copy_node
from opgraph.graph.inference.places import depends_on_data
from opgraph.graph.inference.session import depends_only_on_inputs
from opgraph.graph.leaves import Sizes
from opgraph.graph.metadata import inherit_metadata
from opgraph.graph.node import as_value
from opgraph.graph.sub_axes import exact_quotient, sub_axis_at
from opgraph.graph.transformer import Transformer
from opgraph.graph.traversal import nodes_between
from opgraph.graph.value import as_values, propagate_annotations
from opgraph.ops.building.constants import int64_constant
from opgraph.passes.randomness import is_random
from opgraph.transforms.batch.batch_dim import (
    FRONT,
    BatchDim,
    Batched,
    Dims,
    batched_shape,
    in_axis,
    sample_shape,
    with_dim,
)
from opgraph.transforms.batch.independence import output_batch_dims
from opgraph.transforms.batch.parallel_axes import ParallelAxis, find_parallel_axes, input_types, with_output_dims
from opgraph.transforms.batch.rules import BATCHING_RULES, MaybeBatched
from opgraph.transforms.common import refusal
from opgraph.types import ElementType, TensorType
from opgraph.types.value_types import without_elements

# The relative costs of the nodes that bring an input into the layout that an op needs.
_RESHAPE_COST = 1
_COPY_COST = 4
_TRANSPOSE_COST = 6

_Operands = Sequence[MaybeBatched | None]  # What a node's operands have become. None is an omitted input.


class _Placement(NamedTuple):
    """A way to carry the batch through a node in one of its parallel axes.

    Attributes:
        cost: The cost of bringing all inputs into that layout.
        axis: The parallel axis.
        outer: The size that comes before the batch within the axis, as for a `SubAxis`.
    """

    cost: int
    axis: ParallelAxis
    outer: Dim


class _ControlCounts(NamedTuple):
    """How many leading inputs of a node, and inputs and outputs of its subgraphs, decide the control flow."""

    node_inputs: int
    body_inputs: int
    body_outputs: int


# An If takes a condition. A Loop takes a trip count and a condition; its body takes the number of the trip and the
# condition, and gives the next condition.
_CONTROL_COUNTS = {ops.If: _ControlCounts(1, 0, 0), ops.Loop: _ControlCounts(2, 2, 1)}


def _cost_to_move(x: Batched, target: BatchDim) -> int:
    """Return the cost of moving the batch of `x` to the target."""
    if target == x.batch_dim:
        return 0
    keeps_element_order = target.position(x.sample_dims) == x.position
    return _RESHAPE_COST if keeps_element_order else _TRANSPOSE_COST


def _pad_to_rank(x: MaybeBatched | None, rank: int) -> MaybeBatched | None:
    """Give the samples of a batched operand leading axes of size 1, up to this rank."""
    if isinstance(x, Batched) and len(x.sample_dims) != rank:
        return x.pad_rank(rank)
    return x


def _has_data_dependent_size(node: Node) -> bool:
    """Return whether the shape of an output depends on the contents of a tensor, as that of NonZero does."""
    dims = (dim for value in node.outputs for dim in value.tensor_type.dims)
    return any(depends_on_data(symbol) for dim in dims for symbol in dim.variables)


def _check_supported(node: Node) -> None:
    """Raise an `AdaptationError` unless the op is known, and all its inputs and outputs are tensors of known rank."""
    if not node.op.is_registered and not node.op.has_decomposition:
        raise refusal(node, "the op is unknown, and so is what it would make of a batch")
    for value in filter(None, (*node.inputs, *node.outputs)):
        if not isinstance(value.local_type, TensorType):
            raise refusal(node, f"only tensors can hold a batch, found {value.local_type}")
        if value.tensor_type.known_dims is None:
            raise refusal(node, f"the rank of {value.name!r} is not known")


class Batcher(Transformer[MaybeBatched]):
    """Builds the nodes of the batched model. `results` maps each old value to a shared value or to a `Batched`.

    The new nodes belong to no graph until the caller makes one from the new inputs and outputs.

    Args:
        batch_size: The number of samples in the new model.
        facts: The conditions on sizes that hold whenever the old model runs.
        inputs: What each input of the old model becomes, in order.
    """

    def __init__(self, batch_size: Dim, facts: Facts, inputs: dict[Value, MaybeBatched]) -> None:
        super().__init__()
        self.results.update(inputs)
        self.new_inputs = [x.value if isinstance(x, Batched) else x for x in inputs.values()]
        self._batch_size = batch_size
        # The old model may divide by a size only behind a guard, but the new nodes compute their sizes without one.
        self._with_safe_divisors = cache(partial(with_safe_divisors, facts))
        # A size that is no formula of the input sizes, such as NonZero's, has other symbols in the new nodes than in
        # the old. This maps the old size to the new.
        self._new_sizes: dict[Dim, Dim] = {}

    def visit(self, node: Node) -> list[MaybeBatched]:
        """Build the batched form of a node, or raise an `AdaptationError` that names the node."""
        try:
            outputs = self._batch_node(node, self.results_of(node.operands))
        except AdaptationError:
            raise
        except OpgraphError as error:
            raise refusal(node, f"it cannot take a batch: {error.clear_location()}") from None
        return [self._finish_output(old, new) for old, new in zip(node.outputs, outputs)]

    def value_with_batch_at(self, old: Value, batch_dim: BatchDim) -> Value:
        """Return the new value for an old one, with the batch in this layout. A shared value is copied per sample."""
        new = self.results[old]
        if isinstance(new, Batched):
            return new.move_batch(batch_dim).value
        return Batched.from_shared(new, self._sample_dims(old), batch_dim, self._batch_size).value

    # Sizes.

    def _sample_dims(self, old: Value) -> Dims:
        """Return the dims of an old value in terms that the new nodes can compute."""
        return tuple(self._translate_dim(dim) for dim in old.shape.dims)

    def _translate_dim(self, dim: Dim) -> Dim:
        """Return an old size in the new model's symbols, or an unknown size if it has no counterpart yet."""
        new_dim = self._find_new_dim(dim)
        return interval() if new_dim is None else self._with_safe_divisors(new_dim)

    def _find_new_dim(self, dim: Dim) -> Dim | None:
        """Return an old size in the new model's symbols, or None if one of its symbols has no counterpart yet."""
        if depends_only_on_inputs(dim) or dim in self._new_sizes:
            return self._new_sizes.get(dim, dim)
        inner_symbols = [symbol for symbol in dim.variables if symbol.origin is not Origin.INPUT]
        if all(from_atom(symbol) in self._new_sizes for symbol in inner_symbols):
            return replace_symbols(dim, {symbol: self._new_sizes[from_atom(symbol)] for symbol in inner_symbols})
        return None

    def _introduces_size(self, node: Node) -> bool:
        """Return whether an output has a size that follows from neither the input sizes nor an earlier node."""
        return any(self._find_new_dim(dim) is None for value in node.outputs for dim in value.shape.dims)

    def _finish_output(self, old: Value, new: MaybeBatched) -> MaybeBatched:
        """Give a new value the old one's name and annotations, and record any new sizes that it has."""
        value = new.value if isinstance(new, Batched) else new
        propagate_annotations(old, value)
        if not value.name and value.tensor is None:
            value.name = old.name
            if old.index == 0:
                value.node.name = value.node.name or old.node.name
                inherit_metadata([old.node], [value.node])

        old_dims = old.shape.known_dims or ()
        new_dims = value.tensor_type.known_dims or ()
        if isinstance(new, Batched) and new_dims:
            new_dims = sample_shape(new_dims, new.batch_dim, self._batch_size)
        for old_dim, new_dim in zip(old_dims, new_dims):
            if not depends_only_on_inputs(old_dim):
                self._new_sizes.setdefault(old_dim, new_dim)

        if isinstance(new, Batched):  # Its dims were translated before those sizes were recorded.
            return new._replace(sample_dims=self._sample_dims(old))
        return new

    # Choosing how to batch a node.

    def _batch_node(self, node: Node, operands: _Operands) -> Sequence[MaybeBatched]:
        """Build and return the new outputs of a node."""
        op = node.op
        if is_random(node):
            return self._batch_random(node, operands)
        shared = [x for x in operands if not isinstance(x, Batched)]
        if len(shared) == len(operands):
            if isinstance(op, Sizes):  # This leaf stands for symbolic sizes that are used as an input.
                return Node(op.evolve(dims=tuple(map(self._translate_dim, op.dims)))).outputs
            return copy_node(node, shared).outputs
        _check_supported(node)
        if node.subgraphs and not op.has_decomposition:
            return self._batch_control_flow(node, operands)
        first = operands[0]
        if isinstance(first, Batched) and len(shared) == len(operands) - 1:
            result = self._batch_shape_op(node, first)
            if result is not None:
                return [result]
        return self._batch_directly(node, operands) or self._batch_decomposition(node)

    def _batch_shape_op(self, node: Node, x: Batched) -> MaybeBatched | None:
        """Batch an op that only reads or changes the shape of `x`, its one batched input. Return None for other ops."""
        op, output_dims = node.op, self._sample_dims(node.outputs[0])
        if op.is_a(ops.Shape):
            assert isinstance(op, ops.Shape)
            sizes = x.sample_dims[op.start : op.end]
            return as_value(list(sizes)) if sizes else int64_constant([])
        if op.is_a(ops.EyeLike):
            return op(ops.ConstantOfShape()(list(x.sample_dims)).astype(x.value.dtype))
        if not op.is_view and not op.is_a(ops.Expand):  # A view is an op like Reshape, Squeeze or Flatten.
            return None
        if self._introduces_size(node):
            raise refusal(node, "the shape of its output is not known")
        if op.is_view:
            return x.reshape(output_dims)
        return x.pad_rank(len(output_dims)).expand(output_dims)

    def _batch_random(self, node: Node, operands: _Operands) -> Sequence[MaybeBatched]:
        """Batch a random op so that each sample draws its own numbers, even if all inputs are shared."""
        op = node.op
        if node.subgraphs and not op.has_decomposition:
            return self._batch_control_flow(node, operands)
        if operands:
            first = operands[0]
            if isinstance(first, Value):
                copies = Batched.from_shared(first, self._sample_dims(node.inputs[0]), FRONT, self._batch_size)
                operands = [copies, *operands[1:]]
            _check_supported(node)
            return self._batch_directly(node, operands) or self._batch_decomposition(node)
        if not op.is_a((ops.RandomNormal, ops.RandomUniform)):
            return self._batch_decomposition(node)
        # The attribute `shape` cannot hold a symbolic batch size, so the variant that copies a tensor's shape is used.
        dims = self._sample_dims(node.outputs[0])
        attributes = op.field_values() | {"dtype": node.outputs[0].dtype}
        del attributes["shape"]
        random_like = getattr(ops, f"{op.name}Like")(**attributes)
        numbers = random_like(ops.ConstantOfShape()([self._batch_size, *dims]))
        return [Batched(numbers, dims, FRONT, self._batch_size)]

    def _batch_directly(self, node: Node, operands: _Operands) -> Sequence[MaybeBatched] | None:
        """Batch a node in a parallel axis or by a rule, whichever is cheaper. Return None if neither is possible."""
        if node.op.is_elementwise:
            # With all ranks equal, the batch may also go into an axis that only another input had.
            rank = len(node.outputs[0].tensor_type.dims)
            operands = [_pad_to_rank(x, rank) for x in operands]
        best = min(self._placements(node, operands), key=lambda placement: placement.cost, default=None)
        rule_cost = _RESHAPE_COST + sum(_cost_to_move(x, FRONT) for x in operands if isinstance(x, Batched))
        # A parallel axis may lie behind the axis of a Gather. ONNX Runtime would then lose the strings of all samples
        # but the first.
        gathers_strings = node.op.is_a(ops.Gather) and node.inputs[0].dtype is ElementType.STRING
        if best is None or best.cost > rule_cost or gathers_strings:
            for rule in BATCHING_RULES.matching(node.op):
                outputs = rule(node.op, *operands)
                if outputs is not None:
                    return [self._wrap_rule_output(old, new) for old, new in zip(node.outputs, as_values(outputs))]
        return None if best is None else self._batch_in_parallel_axis(node, operands, best)

    def _wrap_rule_output(self, old: Value, new: Value) -> Batched:
        """Describe an output of a batching rule, and remove any extra axes of size 1 that the rule has left in it."""
        dims = self._sample_dims(old)
        result = Batched(new, dims, FRONT, self._batch_size)
        return result if len(new.tensor_type.dims) == len(dims) + 1 else result.reshape(dims, FRONT)

    # Parallel axes.

    def _axis_length(self, node: Node, axis: ParallelAxis) -> Dim:
        """Return the length of a parallel axis in one sample of the node's output."""
        return self._translate_dim(node.outputs[0].shape.dims[axis.output_axes[0]])

    def _placements(self, node: Node, operands: _Operands) -> Iterator[_Placement]:
        """Yield the ways to carry the batch through a node in a parallel axis that all its batched inputs have."""
        batched = {index: x for index, x in enumerate(operands) if isinstance(x, Batched)}
        types = input_types(node)
        for index, x in batched.items():
            old_type = types[index]
            if old_type is not None and old_type.rank < len(x.sample_dims):  # Its rank has been padded.
                leading_ones = [1] * (len(x.sample_dims) - old_type.rank)
                types[index] = old_type.like([*leading_ones, *old_type.dims])

        for axis in find_parallel_axes(node, types):
            if not batched.keys() <= axis.input_links.keys():
                continue
            length = self._axis_length(node, axis)
            # Try each place in the axis that some input reaches by a mere reshape, and then the start of the axis.
            outers = []
            for index, x in batched.items():
                batch_dim = sub_axis_at(x.position, ONE, x.sample_dims, axis.input_links[index].axis)
                if batch_dim is not None:
                    outers.append(batch_dim.outer)
            for outer in dict.fromkeys([*outers, ONE]):
                costs = [self._input_cost(node, index, operands[index], axis, outer) for index in axis.input_links]
                if None not in costs and exact_quotient(length, outer) is not None:
                    yield _Placement(sum(filter(None, costs)), axis, outer)

    def _input_cost(self, node: Node, index: int, x: MaybeBatched | None, axis: ParallelAxis, outer: Dim) -> int | None:
        """Return the cost of bringing one input into a parallel axis, or None if it may or may not broadcast there."""
        link, output_length = axis.input_links[index], self._axis_length(node, axis)
        if isinstance(x, Batched):
            length = x.sample_dims[link.axis]
        else:
            length = self._translate_dim(node.inputs[index].shape.dims[link.axis])
        if link.broadcasts and length != output_length and length != 1:
            return None
        if not isinstance(x, Batched):
            return 0 if link.broadcasts and length == 1 else _COPY_COST
        if link.broadcasts and length != output_length:
            return _COPY_COST + _TRANSPOSE_COST
        return _cost_to_move(x, in_axis(link.axis, outer))

    def _batch_in_parallel_axis(self, node: Node, operands: _Operands, placement: _Placement) -> list[Batched]:
        """Move the batch of every input into a parallel axis, and copy the node."""
        length = self._axis_length(node, placement.axis)
        inputs: list[Value | None] = []
        for index, x in enumerate(operands):
            link = placement.axis.input_links.get(index)
            if link is None:
                assert not isinstance(x, Batched)
                inputs.append(x)
                continue
            batch_dim = in_axis(link.axis, placement.outer)
            if isinstance(x, Batched):
                if link.broadcasts:  # The op cannot broadcast an axis that holds the batch.
                    x = x.expand(with_dim(x.sample_dims, link.axis, length))
                inputs.append(x.move_batch(batch_dim).value)
            elif link.broadcasts and self._sample_dims(node.inputs[index])[link.axis] == 1:
                inputs.append(x)  # The op broadcasts it over the samples.
            else:
                inputs.append(self.value_with_batch_at(node.inputs[index], batch_dim))

        batch_dims = [in_axis(axis, placement.outer) for axis in placement.axis.output_axes]
        output_dims = batched_shape(self._sample_dims(node.outputs[0]), batch_dims[0], self._batch_size)
        copy = copy_node(node, with_output_dims(node, inputs, output_dims))
        return self._wrap_outputs(node, copy.outputs, batch_dims)

    def _wrap_outputs(self, node: Node, new_outputs: Sequence[Value], batch_dims: Sequence[BatchDim]) -> list[Batched]:
        """Describe the new outputs of an old node, given where the batch lies in each."""
        return [
            Batched(new, self._sample_dims(old), batch_dim, self._batch_size)
            for old, new, batch_dim in zip(node.outputs, new_outputs, batch_dims)
        ]

    # Decompositions.

    def _batch_decomposition(self, node: Node) -> Sequence[MaybeBatched]:
        """Batch the simpler ops that a node decomposes into. An error names the node, as the user knows only that."""
        if not node.op.has_exact_decomposition:
            return self._batch_without_replacing(node)
        outputs = self.decompose(node)
        if not outputs:
            if self._introduces_size(node) and _has_data_dependent_size(node):
                reason = "the size of its output depends on the data, so it may differ from sample to sample"
            elif not node.op.is_builtin and type(node.op).axis_links is Op.axis_links and not node.op.is_elementwise:
                reason = "the op does not describe its axes, so it may mix the samples; define its axis_links"
            else:
                reason = "it is not known to keep the samples apart on the axes that hold the batch"
            raise refusal(node, reason)
        try:
            return self.run_decomposition(outputs)
        except AdaptationError as error:
            raise refusal(node, str(error.clear_location())) from None

    def _batch_without_replacing(self, node: Node) -> list[Batched]:
        """Batch an op whose decomposition only approximates it, as for a quantized kernel.

        The op itself is kept. Its decomposition serves only to find an axis in which the samples stay apart.
        """
        operands = self.results_of(node.inputs)
        batched = {index: x for index, x in enumerate(operands) if isinstance(x, Batched)}
        least_rank = min((len(x.sample_dims) for x in batched.values()), default=0)
        for axis in range(least_rank):
            batch_dim = in_axis(axis)
            layouts = {index: (node.inputs[index].tensor_type.dims, batch_dim) for index in batched}
            batch_dims = output_batch_dims(node, layouts)
            if batch_dims is not None:
                inputs = [x.move_batch(batch_dim).value if isinstance(x, Batched) else x for x in operands]
                return self._wrap_outputs(node, copy_node(node, inputs).outputs, batch_dims)
        raise refusal(node, "it cannot take a batch as it is, and other ops in its place may compute other numbers")

    # Control flow.

    def _batch_control_flow(self, node: Node, operands: _Operands) -> Sequence[MaybeBatched]:
        """Batch an If, a Loop or a Scan. All samples must take the same branch, and the same number of trips.

        The new node and its subgraphs take and give all their other tensors with the batch in front.
        """
        op = node.op
        if type(op) is ops.Scan:
            loop_outputs = as_values(scan_as_loop(op, *filter(None, node.operands)))
            self.run(nodes_between(self.results, loop_outputs))
            return [self.results[value] for value in loop_outputs]
        counts = _CONTROL_COUNTS.get(type(op))
        if counts is None:
            raise refusal(node, "it has subgraphs that cannot take a batch")

        controls = operands[: len(node.inputs)][: counts.node_inputs]
        if any(isinstance(x, Batched) for x in controls):
            raise refusal(node, "its course depends on the data, so it may differ from sample to sample")
        carried = [self.value_with_batch_at(value, FRONT) for value in node.inputs[counts.node_inputs :]]
        new_op = op.map_subgraphs(partial(self._batch_subgraph, node, counts))
        outputs = list(Node(new_op, [*controls, *carried]).outputs)
        if op.is_a(ops.Loop):
            # The outputs after the carried values are stacked over the trips, which puts the batch second.
            for index in range(len(carried), len(outputs)):
                rank = len(outputs[index].tensor_type.dims)
                outputs[index] = outputs[index].transpose(1, 0, *range(2, rank))
        return self._wrap_outputs(node, outputs, [FRONT] * len(outputs))

    def _batch_subgraph(self, parent: Node, counts: _ControlCounts, graph: Graph) -> Graph:
        """Return the batched form of a branch or a loop body of the node `parent`."""
        captured = [self.results[value] for value in graph.captures]
        self.results.update(zip(graph.placeholders, captured))
        inputs = [
            self._add_body_input(value, is_batched=index >= counts.body_inputs)
            for index, value in enumerate(graph.inputs)
        ]
        self.run(graph.nodes)

        controls = [self.results[value] for value in graph.outputs[: counts.body_outputs]]
        if any(isinstance(x, Batched) for x in controls):
            raise refusal(parent, "when it ends depends on the data, so it may differ from sample to sample")
        data = [self.value_with_batch_at(value, FRONT) for value in graph.outputs[counts.body_outputs :]]
        # The model's inputs are captured too, so that the subgraph can read from them the sizes that it needs.
        captures = [x.value if isinstance(x, Batched) else x for x in captured] + self.new_inputs
        distinct_captures = list(dict.fromkeys(captures))
        return Graph(inputs, map(ops.Identity(), [*controls, *data]), graph.name, captures=distinct_captures)

    def _add_body_input(self, old: Value, is_batched: bool) -> Value:
        """Create and return the parameter that replaces an input of a loop body."""
        old_type = without_elements(old.tensor_type)
        assert isinstance(old_type, TensorType)
        if is_batched:
            new = parameter(old.name, old_type.like([self._batch_size, *old_type.dims]))
            self.results[old] = self._finish_output(old, Batched(new, old_type.dims, FRONT, self._batch_size))
        else:
            new = parameter(old.name, old_type)
            self.results[old] = new
        return new
