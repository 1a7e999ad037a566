"""Proves that the samples of a symbolic batch stay apart, whatever their number is.

A symbol on the batch axis may just as well be a sequence length. It is a batch only if each sample's part of every
output is computed from that sample alone, and depends neither on the number of samples nor on the sample's position.

The proof visits the nodes in order, builds nothing, and gives each value one of three states: it has nothing to do with
the batch (None), it is computed from the number of samples (`_FROM_BATCH_SIZE`), or it has a separate part for each
sample (`_PerSample`). For example, with a batch of N:

    x: [N, 6, 4]                  per sample, in axis 0
    s = Shape(x)[0] * 6           from the batch size
    y = Reshape(x, [s, 4])        per sample, in axis 0, since s affects only the shape
    Softmax(y, axis=1)            per sample, since axis 0 is parallel: the op computes its positions separately
    Softmax(y, axis=0)            refused, since the samples meet
    y / s                         refused, since the result depends on N

A sample's position may be used in one way: to index that same sample, as in `x[arange(N), last_token]`. `_SampleIndex`
follows such indices from the Range to the op that uses them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opgraph import ops
from opgraph.analysis.value_range import Frame
from opgraph.dims import Condition, Dim, at_least, symbol
from opgraph.dims.expr import ONE, ZERO, as_dim
from opgraph.errors import AdaptationError, OpgraphError
from opgraph.graph import Graph, Node, Value, parameter
from opgraph.graph.inference.session import depends_only_on_inputs
from opgraph.graph.sub_axes import SubAxis, exact_quotient, locate_sub_axis
from opgraph.graph.transformer import Transformer
from opgraph.transforms.batch.batch_dim import Dims, batched_shape, in_axis
from opgraph.transforms.batch.parallel_axes import ParallelAxis, find_parallel_axes
from opgraph.transforms.common import refusal
from opgraph.types import ElementType
from opgraph.types.value_types import ValueRange

_MAY_MIX_SAMPLES = "the samples are not known to stay apart here"
_MAY_USE_BATCH_SIZE = "its result may depend on the number of samples"

_SLICE_ENDS = 2  # The index of Slice's input `ends`.
_RESIZE_SIZES = 3  # The index of Resize's input `sizes`.


class _SampleIndex(NamedTuple):
    """Says that the elements of sample `i` are `i*stride + offset`. Such a tensor may serve only as indices.

    `arange(N)` has a stride of 1 and an offset of 0.

    Attributes:
        stride: How much the elements grow from one sample to the next.
        offsets: The least and the greatest offset.
        column: The one position on the last axis for which this holds, as in the indices of a GatherND. None if it
            holds for the whole tensor.
        has_shared_offsets: Whether all samples have the same offsets.
    """

    stride: Dim
    offsets: ValueRange
    column: int | None = None
    has_shared_offsets: bool = True


class _PerSample(NamedTuple):
    """The state of a tensor that has a part for each sample, which depends on no other sample.

    Attributes:
        batch: Where the batch lies in the tensor.
        sample_index: How the elements depend on the sample's position in the batch, or None if they do not.
    """

    batch: SubAxis[Dim]
    sample_index: _SampleIndex | None = None

    @property
    def axis(self) -> int:
        """The axis that holds the batch."""
        return self.batch.axis

    def in_axis(self, axis: int) -> "_PerSample":
        """Return this state with the batch at the same place in another axis."""
        return self._replace(batch=self.batch._replace(axis=axis))


class _FromBatchSize:
    """The state of a tensor that is computed from the number of samples, such as a shape."""


_FROM_BATCH_SIZE = _FromBatchSize()
_State = _PerSample | _FromBatchSize | None  # None is the state of a tensor that has nothing to do with the batch.


class _BoundsForAnyInput(Frame):
    """Gives bounds on integer tensors that hold for all inputs. The base class assumes that inputs hold 0 or 1."""

    def is_from_model_inputs(self, value: Value) -> bool:
        return False


def check_independence(graph: Graph, batch_size: Dim, axes: Mapping[Value, int]) -> None:
    """Raise an `AdaptationError` unless the samples stay apart.

    Args:
        graph: The model.
        batch_size: The symbol for the number of samples.
        axes: The batch axis of each input and output that has one. All other outputs must be free of the batch.
    """
    prover = _IndependenceProver(batch_size, _BoundsForAnyInput(graph.infer(hints=False)))
    for value in graph.inputs:
        holds_batch = value in axes and value.shape[axes[value]] == batch_size
        prover.results[value] = _PerSample(SubAxis(axes[value], ONE, batch_size)) if holds_batch else None
    prover.run(graph.nodes)

    for value in graph.outputs:
        state, name = prover.results[value], value.name
        if value not in axes:
            if state is not None:
                raise refusal(value.node, f"the output {name!r} depends on the batch, so it cannot be shared")
        elif state is None:
            raise refusal(value.node, f"the output {name!r} is the same for any batch, but is not named as shared")
        elif not isinstance(state, _PerSample) or state.sample_index is not None:
            raise refusal(value.node, _MAY_USE_BATCH_SIZE)
        elif state != _PerSample(SubAxis(axes[value], ONE, batch_size)):
            raise refusal(value.node, f"the samples of the output {name!r} lie along its axis {state.axis}")


def output_batch_dims(node: Node, layouts: Mapping[int, tuple[Dims, SubAxis[Dim]]]) -> list[SubAxis[Dim]] | None:
    """Return where the batch would lie in each output of a node, or None if its samples might not stay apart.

    Args:
        node: The node, which is not changed.
        layouts: For each input that is to hold a batch, by index, one sample's dims and the place of the batch.
    """
    batch_size = symbol("number of samples", 1)
    prover = _IndependenceProver(batch_size, None)
    inputs = list(node.inputs)
    prover.results.update((value, None) for value in inputs if value is not None)
    for index, (sample_dims, batch_dim) in layouts.items():
        batched_type = node.inputs[index].tensor_type.like(batched_shape(sample_dims, batch_dim, batch_size))
        inputs[index] = parameter(f"input_{index}", batched_type)
        prover.results[inputs[index]] = _PerSample(batch_dim._replace(size=batch_size))
    try:
        batched_node = Node(node.op, inputs, outputs=len(node.outputs))
        prover.run([batched_node])
    except OpgraphError:
        return None

    batch_dims = []
    for state in prover.results_of(batched_node.outputs):
        if not isinstance(state, _PerSample) or state.sample_index is not None:
            return None
        batch_dims.append(in_axis(state.axis, state.batch.outer))
    return batch_dims


class _IndependenceProver(Transformer[_State]):
    """Gives each value its state, and raises an `AdaptationError` at the first node at which the samples may meet.

    The methods take `samples`, which has the states of those operands of a node that hold the batch, by index.

    Args:
        batch_size: The symbol for the number of samples.
        bounds: The source of bounds on the model's integer tensors, or None if none are known.
    """

    def __init__(self, batch_size: Dim, bounds: Frame | None) -> None:
        super().__init__()
        self._batch_size = batch_size
        self._bounds = bounds

    def visit(self, node: Node) -> list[_State]:
        """Return the state of each output of a node."""
        states = []
        for value, state in zip(node.outputs, self._output_states(node), strict=True):
            # A size that is picked from a shape, for example, need not be the batch size.
            is_cleared = state is _FROM_BATCH_SIZE and self._is_free_of_batch_size(value)
            states.append(None if is_cleared else state)
        return states

    def _output_states(self, node: Node) -> Sequence[_State]:
        """Return the states that follow from the op and from the states of its operands."""
        op, states = node.op, self.results_of(node.operands)
        if not node.operands:  # It is a constant, or stands for sizes that are read from the inputs.
            return [_FROM_BATCH_SIZE if self._contains_batch_size(value) else None for value in node.outputs]
        if all(state is None for state in states):
            return [None] * len(node.outputs)
        if node.subgraphs and not op.has_decomposition:
            return self._through_control_flow(node)
        if not op.is_registered and not op.has_decomposition:
            raise refusal(node, "the op is unknown, and so is what it would make of a batch")
        for value in filter(None, (*node.inputs, *node.outputs)):
            if value.tensor_type.known_dims is None:
                raise refusal(node, f"{value.name!r} must be a tensor of known rank, found {value.local_type}")
        if op.is_a((ops.Shape, ops.Size)):
            return [_FROM_BATCH_SIZE]

        samples = {index: state for index, state in enumerate(states) if isinstance(state, _PerSample)}
        if not samples:
            return self._from_batch_size(node)
        indexed = self._through_indexing(node, samples)
        if indexed is not None:
            return [indexed]
        for index, state in enumerate(states):
            if state is _FROM_BATCH_SIZE and not _affects_only_shape(node, index):
                return self._through_decomposition(node, _MAY_USE_BATCH_SIZE)

        outputs = self._through_reshape(node, samples) if op.is_view else self._through_parallel_axis(node, samples)
        if outputs is None:
            return self._through_decomposition(node, _MAY_MIX_SAMPLES)
        if not all(self._has_fixed_sample_shape(value, state) for value, state in zip(node.outputs, outputs)):
            return self._through_decomposition(node, _MAY_MIX_SAMPLES)
        if any(state.sample_index is not None for state in samples.values()):
            return [outputs[0]._replace(sample_index=self._propagate_sample_index(node, samples))]
        return outputs

    def _through_decomposition(self, node: Node, reason: str) -> Sequence[_State]:
        """Prove a node through the simpler ops that it decomposes into, or refuse it for the given reason."""
        outputs = self.decompose(node)
        if len(outputs) < len(node.outputs):
            raise refusal(node, reason)
        try:
            return self.run_decomposition(outputs)[: len(node.outputs)]
        except AdaptationError:
            raise refusal(node, reason) from None

    # Uses of the batch size.

    def _uses_batch_size(self, formula: Dim | Condition) -> bool:
        return not self._batch_size.variables.isdisjoint(formula.variables)

    def _contains_batch_size(self, value: Value) -> bool:
        """Return whether an element of a tensor is known to be a formula of the batch size."""
        elements = value.tensor_type.elements or ()
        return any(isinstance(element, Dim | Condition) and self._uses_batch_size(element) for element in elements)

    def _is_free_of_batch_size(self, value: Value) -> bool:
        """Return whether every element is known to be a number, or a formula of input sizes other than the batch's."""
        elements = value.tensor_type.elements
        if elements is None:
            return False
        for element in elements:
            if isinstance(element, Dim | Condition):
                if self._uses_batch_size(element) or not depends_only_on_inputs(element):
                    return False
            elif not isinstance(element, int | float):
                return False
        return True

    def _has_fixed_sample_shape(self, output: Value, state: _PerSample) -> bool:
        """Return whether one sample's part of an output has the same shape for any number of samples."""
        dims = list(output.tensor_type.dims)
        rest = exact_quotient(dims[state.axis], state.batch.outer * self._batch_size)
        if rest is None:
            return False
        dims[state.axis] = rest
        if any(self._uses_batch_size(dim) for dim in dims):
            return False
        # If the node reads the batch size, a dim that has no formula might depend on it unseen.
        reads_batch_size = any(operand is _FROM_BATCH_SIZE for operand in self.results_of(output.node.inputs))
        return not reads_batch_size or all(depends_only_on_inputs(dim) for dim in dims)

    def _from_batch_size(self, node: Node) -> Sequence[_State]:
        """Return the states for a node that reads the batch size but no samples.

        Most such nodes do arithmetic on shapes. A few create a tensor with a part for each sample, as `zeros([N, 4])`
        and `arange(N)` do.
        """
        op, output = node.op, node.outputs[0]
        all_dims = [dim for value in node.outputs for dim in value.tensor_type.dims]
        if all(depends_only_on_inputs(dim) and not self._uses_batch_size(dim) for dim in all_dims):
            return [_FROM_BATCH_SIZE] * len(node.outputs)

        batch_axes = (axis for axis, dim in enumerate(output.tensor_type.dims) if self._uses_batch_size(dim))
        state = _PerSample(SubAxis(next(batch_axes, 0), ONE, self._batch_size))
        if output.tensor_type.rank and self._has_fixed_sample_shape(output, state):
            has_shared_data = self.results[node.inputs[0]] is None
            if op.is_a(ops.ConstantOfShape) or (op.is_a(ops.Tile) and has_shared_data):
                return [state]
            if op.is_a(ops.Expand) and has_shared_data and _is_broadcast_axis(node, state.axis):
                return [state]
            if op.is_a(ops.Range):
                sample_index = self._sample_index_of_range(node)
                if sample_index is not None:
                    return [state._replace(sample_index=sample_index)]
        return self._through_decomposition(node, _MAY_USE_BATCH_SIZE)

    # Ops that keep the samples apart.

    def _through_reshape(self, node: Node, samples: Mapping[int, _PerSample]) -> list[_PerSample] | None:
        """Return the state after an op that only reshapes, or None if the batch does not lie within one axis."""
        if list(samples) != [0]:
            return None
        batch = locate_sub_axis(samples[0].batch, node.inputs[0].tensor_type.dims, node.outputs[0].tensor_type.dims)
        return None if batch is None else [_PerSample(batch)]

    def _through_parallel_axis(self, node: Node, samples: Mapping[int, _PerSample]) -> list[_PerSample] | None:
        """Return the outputs' states if all inputs have the batch at one place in a parallel axis, or else None."""
        parts = {index: state.batch for index, state in samples.items()}
        for axis in find_parallel_axes(node):
            output_parts = axis.carry(parts)
            if output_parts is not None and _broadcasts_only_shared_inputs(node, axis, samples):
                return [_PerSample(part) for part in output_parts]
        return None

    # Indices that are computed from the position of a sample.

    def _shared_integer(self, value: Value) -> Dim | None:
        """Return the formula for a single integer that has nothing to do with the batch, or None for other values."""
        elements = value.tensor_type.elements or ()
        if self.results[value] is not None or not value.tensor_type.dtype.is_integer or len(elements) != 1:
            return None
        return as_dim(elements[0]) if isinstance(elements[0], int | Dim) else None

    def _value_range(self, value: Value) -> ValueRange | None:
        """Return bounds on the elements of a tensor. None are known inside subgraphs and decompositions."""
        if self._bounds is None or value.node.graph is not self._bounds.inference.graph:
            return None
        return self._bounds.bounds(value)

    def _sample_index_of_range(self, node: Node) -> _SampleIndex | None:
        """Describe the output of a Range whose length is a multiple of the batch size, or return None."""
        start, step = self._shared_integer(node.inputs[0]), self._shared_integer(node.inputs[2])
        if start is None or step is None or step.lower < 0:
            return None
        per_sample = node.outputs[0].tensor_type.dims[0] // self._batch_size
        return _SampleIndex(step * per_sample, ValueRange(start, start + step * (per_sample - 1)))

    def _propagate_sample_index(self, node: Node, samples: Mapping[int, _PerSample]) -> _SampleIndex:
        """Describe the output of a node that computes indices from the samples' positions, or refuse the node."""
        op, output_type = node.op, node.outputs[0].tensor_type
        indexed = [(index, state.sample_index) for index, state in samples.items() if state.sample_index is not None]
        index, source = indexed[0]
        is_index_type = output_type.dtype in (ElementType.INT32, ElementType.INT64)
        if len(indexed) == 1 and source.column is None and is_index_type:
            low, high = source.offsets
            other = 1 - index  # The second operand of a Mul or an Add.
            if index == 0 and (op.is_view or op.is_a((ops.Expand, ops.Transpose, ops.Cast))):
                return source
            if op.is_a(ops.Mul):
                factor = self._shared_integer(node.inputs[other])
                if factor is not None and factor.lower >= 0:
                    offsets = ValueRange(low * factor, high * factor)
                    return source._replace(stride=source.stride * factor, offsets=offsets)
            if op.is_a(ops.Add):
                addend = self._value_range(node.inputs[other])
                if addend is not None:
                    offsets = ValueRange(low + addend.low, high + addend.high)
                    are_shared = source.has_shared_offsets and other not in samples
                    return source._replace(offsets=offsets, has_shared_offsets=are_shared)
            joins_last_axis = isinstance(op, ops.Concat) and op.axis % output_type.rank == output_type.rank - 1
            if joins_last_axis and all(value.tensor_type.dims[-1] == 1 for value in node.inputs):
                return source._replace(column=index)
        raise refusal(node, "its result may depend on a sample's position in the batch")

    def _through_indexing(self, node: Node, samples: Mapping[int, _PerSample]) -> _PerSample | None:
        """Return the state after a Gather, a GatherND or a ScatterND in which each sample indexes only itself.

        The result is None for any other node.
        """
        op, data, indices = node.op, samples.get(0), samples.get(1)
        if data is None or data.sample_index is not None or data.batch.outer != 1:
            return None
        if indices is None or indices.sample_index is None:
            return None
        stride, (low, high), column, has_shared_offsets = indices.sample_index
        data_type = node.inputs[0].tensor_type
        if isinstance(op, ops.Gather) and column is None and op.axis % data_type.rank == data.axis:
            result = _PerSample(indices.batch).in_axis(data.axis + indices.axis)
        elif isinstance(op, ops.GatherND) and not op.batch_dims and column == data.axis:
            result = _PerSample(indices.batch)
        elif op.is_a(ops.ScatterND) and column == data.axis and samples.get(2) == indices._replace(sample_index=None):
            result = data
        else:
            return None

        # Shared offsets need no upper bound. If they reached into the next sample, those of the last sample would be
        # out of range, and the model would fail.
        stays_inside = at_least(low, ZERO)
        if not has_shared_offsets:
            stays_inside = stays_inside & at_least(stride - 1, high)
        if node.outputs[0].facts.decide(stays_inside) and stride * self._batch_size == data_type.dims[data.axis]:
            return result
        return None

    # Control flow.

    def _through_control_flow(self, node: Node) -> Sequence[_State]:
        """Return the states after an If, a Loop or a Scan.

        All samples must take the same path, and the batch must lie in the same place on every path and every trip.
        """
        op, inputs = node.op, self.results_of(node.inputs)
        if op.is_a(ops.If) and inputs == [None]:
            then_states, else_states = (self._through_subgraph(branch, []) for branch in node.subgraphs)
            if then_states == else_states:
                return then_states
        elif op.is_a(ops.Loop) and not any(inputs[:2]):  # Those two are the trip count and the condition.
            carried = inputs[2:]
            condition, *outputs = self._through_subgraph(node.subgraphs[0], [None, None, *carried])
            if condition is None and outputs[: len(carried)] == carried:
                return [*carried, *(_after_stacking(state, 0) for state in outputs[len(carried) :])]
        elif type(op) is ops.Scan:
            scan_outputs = self._through_scan(node, op, inputs)
            if scan_outputs is not None:
                return scan_outputs
        raise refusal(node, "its course may depend on the samples, or they are not known to stay apart in it")

    def _through_scan(self, node: Node, op: ops.Scan, inputs: list[_State]) -> list[_State] | None:
        """Return the states after a Scan, or None if it steps along the batch or moves it in a carried value."""
        carried_count = len(inputs) - op.num_scan_inputs
        carried = inputs[:carried_count]
        slices: list[_State] = []
        for index, scan_axis in enumerate(op.scan_input_axes or [0] * op.num_scan_inputs, carried_count):
            state = inputs[index]
            if isinstance(state, _PerSample) and state.sample_index is None:
                scan_axis %= node.inputs[index].tensor_type.rank
                if scan_axis == state.axis:
                    return None
                if scan_axis < state.axis:  # The body sees a slice, which lacks the scanned axis.
                    state = state.in_axis(state.axis - 1)
            elif state is not None:
                return None
            slices.append(state)

        body = node.subgraphs[0]
        outputs = self._through_subgraph(body, [*carried, *slices])
        if outputs[:carried_count] != carried:
            return None
        if any(isinstance(state, _PerSample) and state.sample_index is not None for state in outputs):
            return None
        for index, scan_axis in enumerate(op.scan_output_axes or [0] * (len(outputs) - carried_count), carried_count):
            if isinstance(outputs[index], _PerSample):
                stacked_rank = body.outputs[index].tensor_type.rank + 1
                outputs[index] = _after_stacking(outputs[index], scan_axis % stacked_rank)
        return outputs[: len(node.outputs)]

    def _through_subgraph(self, graph: Graph, inputs: Sequence[_State]) -> list[_State]:
        """Return the states of a subgraph's outputs, given those of its inputs."""
        self.results.update(zip(graph.placeholders, self.results_of(graph.captures)))
        self.results.update(zip(graph.inputs, inputs))
        self.run(graph.nodes)
        return self.results_of(graph.outputs)


def _broadcasts_only_shared_inputs(node: Node, axis: ParallelAxis, samples: Mapping[int, _PerSample]) -> bool:
    """Return whether the inputs that hold the batch fill a parallel axis, and the others are broadcast along it."""
    output_length = node.outputs[0].tensor_type.dims[axis.output_axes[0]]
    for index, link in axis.input_links.items():
        length = node.inputs[index].tensor_type.dims[link.axis]
        fits = length == output_length if index in samples else (length == 1 and link.broadcasts)
        if not fits:
            return False
    return True


def _is_broadcast_axis(expand: Node, output_axis: int) -> bool:
    """Return whether an Expand adds this axis of its output, or stretches it from size 1."""
    before, after = expand.inputs[0].tensor_type, expand.outputs[0].tensor_type
    input_axis = output_axis - (after.rank - before.rank)
    return input_axis < 0 or before.dims[input_axis] == 1


def _after_stacking(state: _State, new_axis: int) -> _State:
    """Return the state of a loop body's output once its values from all trips are stacked along a new axis."""
    if isinstance(state, _PerSample) and new_axis <= state.axis:
        return state.in_axis(state.axis + 1)
    return state


def _affects_only_shape(node: Node, index: int) -> bool:
    """Return whether an input has no other effect than on the shape of the output."""
    op = node.op
    if op.is_view or op.is_a((ops.Expand, ops.Tile)):
        return index > 0
    return (op.is_a(ops.Slice) and index == _SLICE_ENDS) or (op.is_a(ops.Resize) and index == _RESIZE_SIZES)
