"""The Scan op, and its batched form of ONNX's opset 8.

Scan is a loop with one *trip*, or run of the body, for each position along an axis of its *scanned* inputs. Its
*states* are carried from one trip to the next. The body's other outputs are *stacked* over all trips along a new axis.
The types that hold in every trip come from `loop_body`.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from opgraph.dims import Dim
from opgraph.dims.expr import ONE, product
from opgraph.errors import ArityError
from opgraph.graph import Context, Graph, Op
from opgraph.graph.execution.interpreter import run_graph
from opgraph.graph.inference.session import SubgraphRuns
from opgraph.graph.traits import Prefer
from opgraph.ops.common.checks import ONE_OR_MORE, expect_nonempty
from opgraph.ops.control_flow.loop_body import MAX_EXACT_DEPTH, BodyInference, preferred_input_dtypes, stack_arrays
from opgraph.types import Array, TensorType, ValueType
from opgraph.types.tensor import Datum
from opgraph.types.value_types import inner_tensor_type, without_elements

_T = TypeVar("_T")


class Scan(Op):
    """Runs `body` once for each slice of the scanned inputs, carrying states from one run to the next. The outputs are
    the final states, followed by the body's further outputs, each stacked over all runs.

    The node takes the initial states and then the scanned inputs. The body takes `(*states, *slices)`, and gives the
    next states and any number of outputs to stack.

    Attributes:
        num_scan_inputs: How many of the last inputs are scanned.
        scan_input_axes: The axis along which each of them is sliced. The default is 0.
        scan_input_directions: For each of them, 1 to go from the last slice to the first.
        scan_output_axes: The new axis of each stacked output. The default is 0.
        scan_output_directions: For each stacked output, 1 to put the last result first.
    """

    outputs = ONE_OR_MORE
    takes_non_tensors = True
    infers_subgraphs = True

    body: Graph
    num_scan_inputs: int
    scan_input_axes: tuple[int, ...] = ()
    scan_input_directions: tuple[int, ...] = ()
    scan_output_axes: tuple[int, ...] = ()
    scan_output_directions: tuple[int, ...] = ()

    @property
    def input_dtypes(self) -> tuple[Prefer | None, ...]:  # type: ignore[override]
        return *preferred_input_dtypes(self.body), None  # Any further input may have any type.

    def default_output_count(self) -> int:
        return len(self.body.outputs)

    def check_arity(self, inputs: Sequence[object], outputs: int) -> None:
        state_count = len(inputs) - self.num_scan_inputs
        if len(inputs) != len(self.body.inputs) or None in inputs or not 0 <= state_count < len(inputs):
            raise ArityError(f"the body takes {len(self.body.inputs)} inputs, but the scan has {len(inputs)}")
        if state_count > len(self.body.outputs):
            raise ArityError(f"the body must give its {state_count} states")

    def infer(self, ctx: Context, *inputs: ValueType) -> list[ValueType]:
        return self._infer_scan(ctx, inputs, repeats=ONE)

    def _infer_scan(self, ctx: Context, inputs: Sequence[ValueType], repeats: Dim) -> list[ValueType]:
        """Return the output types of one scan. `repeats` is 1, or the batch size of a `BatchedScan`."""
        states, scanned, captured = self._split_inputs(inputs)
        trips, slices = self._infer_slices(ctx, scanned)
        inference = BodyInference(ctx, self.body, states, inputs)
        outputs = None
        if ctx.depth < MAX_EXACT_DEPTH:  # A deeply nested Scan goes straight to the widest types, to save time.
            outputs = inference.infer_with_fixed_shapes([*slices, *captured])
        if outputs is None:
            outputs = inference.widen_to_fixed_point([], [*slices, *captured])
            if inference.carried != [without_elements(state) for state in states]:
                # The spec forbids this. A doubt leaves the node valid, but `valid_sizes` does not promise that it runs.
                ctx.doubt("a state must keep its shape")

        inference.require_for_all_trips(trips)
        # `cost` sums the body's cost over the trips, for which it needs their number and the sizes that grow steadily.
        steps = inference.linear_sizes() if repeats == 1 else {}
        ctx.record_runs(self.body, SubgraphRuns(trips * repeats, steps=steps))
        expect_nonempty(ctx, [trips], "the scanned axis")
        final_states = inference.final_types(trips)
        to_stack = zip(outputs[len(states) :], _extend_with_zeros(self.scan_output_axes))
        return [*final_states, *(inference.stacked_type(output, trips, axis) for output, axis in to_stack)]

    def _infer_slices(self, ctx: Context, scanned: Sequence[ValueType]) -> tuple[Dim, list[TensorType]]:
        """Require the scanned inputs to have one length. Return that length, and the type of a slice of each."""
        length = ctx.unknown("the scanned inputs have unknown rank")
        slices = []
        for x, axis in zip(map(inner_tensor_type, scanned), _extend_with_zeros(self.scan_input_axes)):
            if x.known_dims is None:
                slices.append(x.like(None))
                continue
            axis = ctx.axis(axis, x.rank)
            length = ctx.same(length, x.dims[axis], "the scanned lengths") if length.is_known else x.dims[axis]
            slices.append(x.like(x.dims[:axis] + x.dims[axis + 1 :]))
        return length, slices

    def compute(self, *inputs: Array) -> tuple[Datum, ...]:
        states, scanned, captured = self._split_inputs(inputs)
        state_count = len(states)
        sequences = []
        input_layouts = zip(_extend_with_zeros(self.scan_input_axes), _extend_with_zeros(self.scan_input_directions))
        for x, (axis, is_reversed) in zip(scanned, input_layouts):
            sequence = np.moveaxis(x, axis, 0)
            sequences.append(sequence[::-1] if is_reversed else sequence)

        stacked_outputs = self.body.outputs[state_count:]
        stacks: list[list[Array]] = [[] for _ in stacked_outputs]
        for slices in zip(*sequences, strict=True):
            results = run_graph(self.body, [*states, *map(np.asarray, slices), *captured])
            states = results[:state_count]
            for stack, item in zip(stacks, results[state_count:]):
                stack.append(item)

        outputs = list(states)
        output_layouts = zip(_extend_with_zeros(self.scan_output_axes), _extend_with_zeros(self.scan_output_directions))
        for stack, output, (axis, is_reversed) in zip(stacks, stacked_outputs, output_layouts):
            outputs.append(stack_arrays(stack[::-1] if is_reversed else stack, output, axis))
        return tuple(outputs)

    def _split_inputs(self, inputs: Sequence[_T]) -> tuple[Sequence[_T], Sequence[_T], Sequence[_T]]:
        """Split a node's inputs into the states, the scanned inputs, and the outer values that the body captures."""
        own_count = len(self.body.inputs)
        state_count = own_count - self.num_scan_inputs
        return inputs[:state_count], inputs[state_count:own_count], inputs[own_count:]

    def max_trip_count(self, inputs: Sequence[ValueType | None]) -> float:
        """Bound the trips by the length of the scanned axes. The body runs even if the slices are empty."""
        _, scanned, _ = self._split_inputs(inputs)
        return min(_max_slice_count(x, [axis]) for x, axis in zip(scanned, _extend_with_zeros(self.scan_input_axes)))


class BatchedScan(Scan):
    """Runs a Scan for each sample of a batch, as in ONNX's opset 8.

    Every state, scanned input and output has a batch axis in front. There is also an optional first input with the
    length of each sample's sequence, but only full lengths can be evaluated.
    """

    def check_arity(self, inputs: Sequence[object], outputs: int) -> None:
        super().check_arity(inputs[1:], outputs)

    def infer(self, ctx: Context, *inputs: ValueType) -> list[ValueType]:
        batched, captured = self._split_batched(inputs)
        tensors = [inner_tensor_type(x) for x in batched]
        batch_dims = tensors[0].dims[:1]
        for x in tensors[1:]:
            batch_dims = ctx.same_dims(batch_dims, x.dims[:1], "the batch sizes")
        expect_nonempty(ctx, batch_dims, "the batch")
        sample_inputs = [x.like(x.dims[1:]) for x in tensors]
        sample_outputs = self._infer_scan(ctx, [*sample_inputs, *captured], repeats=product(batch_dims))
        return [
            x if x.known_dims is None else x.like(batch_dims + x.dims) for x in map(inner_tensor_type, sample_outputs)
        ]

    def compute(self, *inputs: Array) -> tuple[Datum, ...]:
        lengths = inputs[0]
        batched, captured = self._split_batched(inputs)
        if lengths is not None and np.any(lengths != batched[-1].shape[1]):
            raise ValueError("sequences shorter than the scanned axis are not supported")
        outputs_by_sample = [Scan.compute(self, *sample, *captured) for sample in zip(*batched)]
        return tuple(map(np.stack, zip(*outputs_by_sample)))

    def max_trip_count(self, inputs: Sequence[ValueType | None]) -> float:
        """Bound the trips of all the samples together. Axis 0 is the batch, and axis 1 is scanned."""
        _, scanned, _ = self._split_inputs(inputs[1:])
        return min(_max_slice_count(x, [0, 1]) for x in scanned)

    def _split_batched(self, inputs: Sequence[_T]) -> tuple[Sequence[_T], Sequence[_T]]:
        """Split the inputs after the lengths into those with a batch axis and the values that the body captures."""
        end = 1 + len(self.body.inputs)
        return inputs[1:end], inputs[end:]


def _max_slice_count(x: ValueType | None, axes: Sequence[int]) -> float:
    """Return how many slices a tensor has along these axes at most, which is infinite if its type does not tell."""
    dims = None if x is None else inner_tensor_type(x).known_dims
    if dims is None or not all(-len(dims) <= axis < len(dims) for axis in axes):
        return math.inf
    return product([dims[axis] for axis in axes]).upper


def _extend_with_zeros(values: tuple[int, ...]) -> Iterator[int]:
    """Iterate over an attribute's axes or directions, and then endlessly over their default, which is 0."""
    return itertools.chain(values, itertools.repeat(0))
