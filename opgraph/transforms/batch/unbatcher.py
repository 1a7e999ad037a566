"""Rebuilds a model that was exported for several samples as one for a single sample, if they are independent."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.dims import Dim
from opgraph.dims.expr import ONE, as_dim, product
from opgraph.errors import OpgraphError
from opgraph.graph import Graph, Node, Value, constant
from opgraph.graph.adoption import copy_node
from opgraph.graph.node import as_value
from opgraph.graph.transformer import Transformer
from opgraph.graph.value import propagate_annotations
from opgraph.passes.randomness import is_random
from opgraph.transforms.batch.batch_dim import Dims, Place, place_in, quotient, reshaped
from opgraph.transforms.batch.independence import output_places
from opgraph.transforms.batch.parallel_axes import Lane, lanes_of
from opgraph.transforms.common import refusal, with_sizes


class _Sample(NamedTuple):
    """One sample's part of a tensor, and the place in it at which the whole has the batch."""

    value: Value
    axis: int
    outer: Dim = ONE


class Narrower(Transformer[Value | _Sample]):
    """Maps each value of the model to a copy of it, or to one sample's part if it holds the batch."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self._count = count

    def narrowed(self, graph: Graph, inputs: Mapping[Value, Value], axes: Mapping[Value, int]) -> list[Value]:
        for old, new in inputs.items():
            self.results[old] = _Sample(new, axes[old]) if old in axes else new
        self.run(graph.nodes)
        return [self._output(value, axes.get(value)) for value in graph.outputs]

    def _output(self, value: Value, axis: int | None) -> Value:
        found = self.results[value]
        if isinstance(found, _Sample):
            if found.axis != axis or found.outer != 1:
                raise refusal(value.node, f"the samples of the output {value.name!r} lie along its axis {found.axis}")
            return found.value
        return found if axis is None else self._part(value.node, value, Place(axis))

    def visit(self, node: Node) -> Sequence[Value | _Sample]:
        operands = self.results_of(node.operands)
        samples = {at: x for at, x in enumerate(operands) if isinstance(x, _Sample)}
        whole = [x for x in operands if not isinstance(x, _Sample)]
        results = self._results(node, samples) if samples else copy_node(node, whole).outputs
        for old, new in zip(node.outputs, results):
            propagate_annotations(old, new.value if isinstance(new, _Sample) else new)
        return results

    def _mixing(self, node: Node) -> OpgraphError:
        return refusal(node, f"the model is for {self._count} samples, and they are not known to stay apart here")

    def _one(self, dims: Dims, axis: int) -> Dims:
        return *dims[:axis], dims[axis] // self._count, *dims[axis + 1 :]

    def _results(self, node: Node, samples: Mapping[int, _Sample]) -> list[Value | _Sample]:
        op, first = node.op, samples.get(0)
        if node.subgraphs or any(x.tensor_type.known_dims is None for x in filter(None, (*node.inputs, *node.outputs))):
            raise self._mixing(node)
        if isinstance(op, ops.Shape) and op.is_builtin:
            return [as_value(list(node.inputs[0].tensor_type.dims[op.start : op.end]))]
        if first is not None and len(samples) == 1:
            if op.is_view:
                return [self._viewed(node, first)]
            if op.is_a((ops.Gather, ops.GatherND)) and (taken := self._gathered(node, first)) is not None:
                return [taken]
        for lane in lanes_of(node):
            places = {(at in lane.inputs and lane.inputs[at].axis == x.axis, x.outer) for at, x in samples.items()}
            if len(places) == 1 and (found := places.pop())[0]:
                return self._in_lane(node, samples, lane, found[1])
        return self._decomposed(node) if op.has_exact_decomposition else self._kept_whole(node, samples)

    def _kept_whole(self, node: Node, samples: Mapping[int, _Sample]) -> list[Value | _Sample]:
        """For an op that its decomposition may not replace. That only shows whether the samples stay apart."""
        places = output_places(
            node, {at: (x.value.tensor_type.dims, Place(x.axis, x.outer)) for at, x in samples.items()}
        )
        if places is None:
            raise self._mixing(node)
        operands = [x and self.results[x] for x in node.inputs]
        made = copy_node(node, [x.value if isinstance(x, _Sample) else x for x in operands])
        return [_Sample(new, place.axis or 0, place.outer) for new, place in zip(made.outputs, places)]

    def _decomposed(self, node: Node) -> list[Value | _Sample]:
        values = self.decompose(node)
        if not values:
            raise self._mixing(node)
        try:
            return self.run_decomposition(values)
        except OpgraphError:
            raise self._mixing(node) from None

    def _viewed(self, node: Node, x: _Sample) -> _Sample:
        position, dims = product(node.inputs[0].tensor_type.dims[: x.axis]) * x.outer, node.outputs[0].tensor_type.dims
        for axis in range(len(dims)):
            place = place_in(axis, dims, position)
            if place is not None and quotient(dims[axis], place.outer * self._count) is not None:
                return _Sample(reshaped(x.value, self._one(dims, axis)), axis, place.outer)
        raise self._mixing(node)

    def _gathered(self, node: Node, x: _Sample) -> _Sample | None:
        """Constant indices that take from each sample alike, as those of `mask[samples, positions]` do."""
        op, (data, indices) = node.op, node.inputs
        size, rows = data.tensor_type.dims[x.axis].value, indices.constant
        if rows is None or not size or not x.outer.is_static:
            return None
        if isinstance(op, ops.Gather):
            rows, first = rows[..., None], op.axis % len(data.tensor_type.dims)
        else:
            first = 0 if op == ops.GatherND() else x.axis + 1
        if not first <= x.axis < first + rows.shape[-1]:
            return None
        own, inner = rows.copy(), size // (int(x.outer) * self._count)
        before, sample, after = np.unravel_index(rows[..., x.axis - first] % size, (int(x.outer), self._count, inner))
        own[..., x.axis - first] = before * inner + after
        for at in (at for at, length in enumerate(sample.shape) if length == self._count):
            if np.all(np.moveaxis(sample, at, -1) == np.arange(self._count)) and np.all(
                own == (one := own.take([0], at))
            ):
                return _Sample(op(x.value, one[..., 0] if isinstance(op, ops.Gather) else one), first + at)
        return None

    def _in_lane(self, node: Node, samples: Mapping[int, _Sample], lane: Lane, outer: Dim) -> list[Value | _Sample]:
        inputs: list[Value | None] = []
        for at, value in enumerate(node.inputs):
            link, found = lane.inputs.get(at), value and self.results[value]
            if isinstance(found, _Sample):
                found = found.value
            elif link is not None and not (link.broadcasts and value.tensor_type.dims[link.axis] == 1):
                found = self._part(node, value, Place(link.axis, outer))
            inputs.append(found)
        dims = self._one(node.outputs[0].tensor_type.dims, lane.axes[0])
        inputs = [inputs[0], as_value(list(dims))] if node.op.is_a(ops.Expand) else with_sizes(node, inputs, dims)
        return [_Sample(new, axis, outer) for new, axis in zip(copy_node(node, inputs).outputs, lane.axes)]

    def _part(self, user: Node, value: Value, place: Place) -> Value:
        """One sample's part of a tensor that does not depend on the batch. It must be the same for all."""
        axis, dims, whole = place.axis or 0, value.tensor_type.dims, self.results[value]
        assert isinstance(whole, Value)
        if axis >= len(dims) or quotient(dims[axis], place.outer * self._count) is None:
            raise self._mixing(user)
        one, position = self._one(dims, axis), place.position(dims)
        if (array := value.constant) is not None:
            parts = array.reshape(int(position), self._count, -1)
            if any(parts[:, at].tobytes() != parts[:, 0].tobytes() for at in range(self._count)):
                raise refusal(user, f"{value.name!r} has other numbers for each of the {self._count} samples")
            return constant(parts[:, 0].reshape(list(map(int, one))))
        if not _is_uniform(value, axis):
            raise self._mixing(user)
        return reshaped(reshaped(whole, [position, as_dim(self._count), product(one) // position])[:, 0], one)


def _is_uniform(value: Value, axis: int) -> bool:
    """Whether all slices along an axis are the same, because they are computed alike from what is broadcast."""
    pending, seen = [(value, axis)], set()
    while pending:
        value, axis = entry = pending.pop()
        if entry in seen or value.tensor_type.dims[axis] == 1 or value.made_by(ops.ConstantOfShape):
            continue
        seen.add(entry)
        node = value.node
        if (array := value.constant) is not None:
            if not np.all(array == array.take([0], axis)):
                return False
            continue
        if is_random(node) or any(x and x.tensor_type.known_dims is None for x in node.inputs):
            return False
        links = node.op.axis_links([x and x.tensor_type for x in node.inputs], [y.tensor_type for y in node.outputs])
        own = [link for link in links or () if link.output_axis == axis and link.output in (None, value.index)]
        if any(link.reach for link in own) or not (own or node.op.is_a(ops.Expand)):
            return False
        pending += [(node.inputs[link.input], link.axis) for link in own]
    return True
