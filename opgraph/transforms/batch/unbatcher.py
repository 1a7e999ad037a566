"""Rebuilds a model that was exported for a fixed number of samples as one for a single sample.

This is the first step in changing a batch size that is baked into a model. The unbatcher follows the batch from the
inputs, and copies each node with the axis that holds the batch divided by the number of samples. A `[8, 6, 4]` input
for 8 samples that is reshaped to `[24, 2, 4]` becomes a `[1, 6, 4]` input that is reshaped to `[3, 2, 4]`.

That is right only if the samples never meet and are all treated alike. So at each node the batch must lie in a parallel
axis, which is one whose positions the op computes separately, and a constant that runs along that axis must be the same
for each sample. Otherwise the unbatcher tries the op's decomposition, or raises an `AdaptationError`.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.dims import Dim
from opgraph.dims.expr import ONE, as_dim, product
from opgraph.errors import OpgraphError
from opgraph.graph import Graph, Node, Value, constant
from opgraph.graph.adoption import copy_node
from opgraph.graph.axes import FactorKind
from opgraph.graph.node import as_value
from opgraph.graph.sub_axes import SubAxis, exact_quotient, locate_sub_axis
from opgraph.graph.transformer import Transformer
from opgraph.graph.value import propagate_annotations
from opgraph.passes.randomness import is_random
from opgraph.transforms.batch.batch_dim import in_axis, reshape_to, sample_shape
from opgraph.transforms.batch.independence import output_batch_dims
from opgraph.transforms.batch.parallel_axes import ParallelAxis, find_parallel_axes, node_axes, with_output_dims
from opgraph.transforms.common import refusal


class _Sample(NamedTuple):
    """One sample's part of a tensor that holds the batch in the old model.

    Attributes:
        value: The part, as a value of the new model.
        batch: Where the batch lies in the old tensor.
    """

    value: Value
    batch: SubAxis[Dim]


def unbatch(graph: Graph, batch_size: int, inputs: Mapping[Value, Value], axes: Mapping[Value, int]) -> list[Value]:
    """Build the nodes of a model for one sample, and return its outputs.

    Args:
        graph: The old model.
        batch_size: The number of samples that the old model takes.
        inputs: The new input for each old one.
        axes: The batch axis of each old input and output that has one.

    Raises:
        AdaptationError: The samples are not known to stay apart, or are treated differently.
    """
    unbatcher = _Unbatcher(batch_size)
    for old, new in inputs.items():
        unbatcher.results[old] = _Sample(new, SubAxis(axes[old], ONE, as_dim(batch_size))) if old in axes else new
    unbatcher.run(graph.nodes)
    return [unbatcher.new_output(value, axes.get(value)) for value in graph.outputs]


class _Unbatcher(Transformer[Value | _Sample]):
    """Maps each old value to one sample's part of it if it holds the batch, and otherwise to a plain copy.

    The methods take `samples`, which has the results for those operands of a node that hold the batch, by index.
    """

    def __init__(self, batch_size: int) -> None:
        super().__init__()
        self._batch_size = as_dim(batch_size)

    def visit(self, node: Node) -> Sequence[Value | _Sample]:
        """Build the single-sample form of a node."""
        operands = self.results_of(node.operands)
        samples = {index: x for index, x in enumerate(operands) if isinstance(x, _Sample)}
        shared = [x for x in operands if not isinstance(x, _Sample)]
        outputs = self._unbatch_node(node, samples) if samples else copy_node(node, shared).outputs
        for old, new in zip(node.outputs, outputs):
            propagate_annotations(old, new.value if isinstance(new, _Sample) else new)
        return outputs

    def new_output(self, old: Value, axis: int | None) -> Value:
        """Return the new value for an output of the model, whose batch must be on `axis`. None means it is shared."""
        new = self.results[old]
        if isinstance(new, _Sample):
            if new.batch.axis != axis or new.batch.outer != 1:
                raise refusal(old.node, f"the samples of the output {old.name!r} lie along its axis {new.batch.axis}")
            return new.value
        return new if axis is None else self._take_common_part(old.node, old, SubAxis(axis, ONE, self._batch_size))

    def _mixing_error(self, node: Node) -> OpgraphError:
        return refusal(node, f"the model is for {self._batch_size} samples, and they are not known to stay apart here")

    def _unbatch_node(self, node: Node, samples: Mapping[int, _Sample]) -> list[Value | _Sample]:
        """Build and return the new outputs of a node that reads the batch."""
        op = node.op
        tensors = filter(None, (*node.inputs, *node.outputs))
        if node.subgraphs or any(value.tensor_type.known_dims is None for value in tensors):
            raise self._mixing_error(node)
        if isinstance(op, ops.Shape) and op.is_builtin:
            # Like everything that does not hold the batch, a shape keeps the value that it has in the old model.
            return [as_value(list(node.inputs[0].tensor_type.dims[op.start : op.end]))]

        if list(samples) == [0]:
            if op.is_view:
                return [self._unbatch_reshape(node, samples[0])]
            if op.is_a((ops.Gather, ops.GatherND)):
                gathered = self._unbatch_gather(node, samples[0])
                if gathered is not None:
                    return [gathered]

        parts = {index: x.batch for index, x in samples.items()}
        for axis in find_parallel_axes(node):
            output_parts = axis.carry(parts)
            if output_parts is not None:
                return self._unbatch_in_parallel_axis(node, axis, output_parts)
        if op.has_exact_decomposition:
            return self._unbatch_decomposition(node)
        return self._unbatch_without_replacing(node, samples)

    def _unbatch_decomposition(self, node: Node) -> list[Value | _Sample]:
        """Unbatch the simpler ops that a node decomposes into. An error names the node, as the user knows only that."""
        outputs = self.decompose(node)
        if not outputs:
            raise self._mixing_error(node)
        try:
            return self.run_decomposition(outputs)
        except OpgraphError:
            raise self._mixing_error(node) from None

    def _unbatch_without_replacing(self, node: Node, samples: Mapping[int, _Sample]) -> list[Value | _Sample]:
        """Unbatch an op whose decomposition only approximates it, as for a quantized kernel.

        The op itself is kept. Its decomposition serves only to show that the samples stay apart.
        """
        layouts = {
            index: (x.value.tensor_type.dims, in_axis(x.batch.axis, x.batch.outer)) for index, x in samples.items()
        }
        batch_dims = output_batch_dims(node, layouts)
        if batch_dims is None:
            raise self._mixing_error(node)
        copy = copy_node(node, [x.value if isinstance(x, _Sample) else x for x in self.results_of(node.inputs)])
        return [_Sample(new, part._replace(size=self._batch_size)) for new, part in zip(copy.outputs, batch_dims)]

    def _unbatch_reshape(self, node: Node, x: _Sample) -> _Sample:
        """Unbatch an op that only reshapes `x`. The batch must end up whole inside one axis of the output."""
        dims = node.outputs[0].tensor_type.dims
        batch = locate_sub_axis(x.batch, node.inputs[0].tensor_type.dims, dims)
        if batch is None:
            raise self._mixing_error(node)
        return _Sample(reshape_to(x.value, sample_shape(dims, batch, batch.size)), batch)

    def _unbatch_gather(self, node: Node, x: _Sample) -> _Sample | None:
        """Unbatch a Gather or a GatherND whose constant indices take the same elements from each sample in turn.

        An example is `mask[[0, 1, 2], [5, 5, 5]]` for three samples, which becomes `mask[[0], [5]]`. The result is
        None for any other indices.
        """
        op, (data, indices) = node.op, node.inputs
        length, coordinates = data.tensor_type.dims[x.batch.axis].value, indices.constant
        if coordinates is None or not length or not x.batch.outer.is_static:
            return None
        # Treat both ops alike: the last axis of `coordinates` runs over the data's axes from `first_axis` on.
        if isinstance(op, ops.Gather):
            coordinates, first_axis = coordinates[..., None], op.axis % len(data.tensor_type.dims)
        elif op == ops.GatherND():
            first_axis = 0
        else:  # It has `batch_dims`.
            return None
        column = x.batch.axis - first_axis
        if not 0 <= column < coordinates.shape[-1]:
            return None

        # Split each coordinate on the batch's axis into the number of a sample and a position within that sample.
        inner = int(x.batch.rest(data.tensor_type.dims))
        layout = (int(x.batch.outer), int(x.batch.size), inner)
        outer_index, sample_number, inner_index = np.unravel_index(coordinates[..., column] % length, layout)
        within_sample = coordinates.copy()
        within_sample[..., column] = outer_index * inner + inner_index

        # Look for an axis of the indices along which the sample counts up from 0 and nothing else changes.
        for axis, size in enumerate(sample_number.shape):
            if size != self._batch_size or not np.all(np.moveaxis(sample_number, axis, -1) == np.arange(size)):
                continue
            first_sample = within_sample.take([0], axis)
            if np.all(within_sample == first_sample):
                new_indices = first_sample[..., 0] if isinstance(op, ops.Gather) else first_sample
                return _Sample(op(x.value, new_indices), SubAxis(first_axis + axis, ONE, self._batch_size))
        return None

    def _unbatch_in_parallel_axis(
        self, node: Node, axis: ParallelAxis, output_parts: Sequence[SubAxis[Dim]]
    ) -> list[Value | _Sample]:
        """Copy a node for one sample. An input that runs along the axis without holding the batch is cut to match."""
        batch = output_parts[0]
        inputs: list[Value | None] = []
        for index, (old, new) in enumerate(zip(node.inputs, self.results_of(node.inputs))):
            link = axis.input_links.get(index)
            if isinstance(new, _Sample):
                inputs.append(new.value)
            elif link is None or (link.broadcasts and old.tensor_type.dims[link.axis] == 1):
                inputs.append(new)
            else:
                inputs.append(self._take_common_part(node, old, batch._replace(axis=link.axis)))

        output_dims = sample_shape(node.outputs[0].tensor_type.dims, batch, batch.size)
        copy = copy_node(node, with_output_dims(node, inputs, output_dims))
        return [_Sample(new, part) for new, part in zip(copy.outputs, output_parts)]

    def _take_common_part(self, user: Node, old: Value, batch: SubAxis[Dim]) -> Value:
        """Return one sample's part of a tensor that is sized for the batch, but is not computed from the samples.

        An initial state of zeros is an example. All samples must have the same part; if not, the error names `user`.
        """
        axis, dims, whole = batch.axis, old.tensor_type.dims, self.results[old]
        assert isinstance(whole, Value)
        if axis >= len(dims) or exact_quotient(dims[axis], batch.outer * batch.size) is None:
            raise self._mixing_error(user)
        sample_dims, position = sample_shape(dims, batch, batch.size), batch.position(dims)

        array = old.constant
        if array is not None:
            parts = array.reshape(int(position), int(batch.size), -1)
            if any(parts[:, sample].tobytes() != parts[:, 0].tobytes() for sample in range(int(batch.size))):
                raise refusal(user, f"{old.name!r} has other numbers for each of the {self._batch_size} samples")
            return constant(parts[:, 0].reshape(list(map(int, sample_dims))))

        if not _is_uniform_along(old, axis):
            raise self._mixing_error(user)
        by_sample = reshape_to(whole, [position, batch.size, product(sample_dims) // position])
        return reshape_to(by_sample[:, 0], sample_dims)


def _is_uniform_along(value: Value, axis: int) -> bool:
    """Return whether all slices of a tensor along an axis are known to be equal.

    The axis is followed upstream through ops that compute each of its positions alike. Every path must end where the
    axis is broadcast, or at a constant whose slices are equal.
    """
    pending, seen = [(value, axis)], set()
    while pending:
        value, axis = pending.pop()
        if (value, axis) in seen or value.tensor_type.dims[axis] == 1 or value.made_by(ops.ConstantOfShape):
            continue
        seen.add((value, axis))
        array = value.constant
        if array is not None:
            if not np.all(array == array.take([0], axis)):
                return False
            continue

        node = value.node
        if is_random(node) or any(x.tensor_type.known_dims is None for x in filter(None, node.inputs)):
            return False
        whole_axis = SubAxis(axis, ONE, value.tensor_type.dims[axis])
        for passage in node_axes(node).backward(value.index, whole_axis):
            if passage.link is not None and passage.kind is FactorKind.POINTWISE:
                pending.append((node.inputs[passage.link.input], passage.link.axis))
            elif passage.tensor is not None or not node.op.is_a(ops.Expand):  # An Expand may have added the axis.
                return False
    return True
