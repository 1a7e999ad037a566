"""Finds out whether a model runs at some sizes only by mixing the samples of a batch.

A model that was exported for one image may have `Reshape(x, [1, 64, 8, 8])`. Four images of half the height and width
have as many elements, so the model runs on them, but it treats them as one image. Such sizes must never be suggested.

Where the batch lies in a tensor is given by its *position*, which is the product of the sizes that come before it. A
reshape keeps the position, and other ops move it as their `AxisMap` says. A reshape to fixed sizes that takes the batch
out of its own axis is not yet a fault, since a later one may put it back. It becomes one when an op works along an axis
that now holds several samples, or when an output still has them in the wrong place.

This looks for evidence that samples mix. `transforms/batch/independence.py` does the opposite, and proves that they do
not. A model may have neither, and an op that is meant to combine the samples, such as their mean, is not reported.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opgraph import ops
from opgraph.analysis.sizes.defaults import is_batch_name
from opgraph.dims import Dim
from opgraph.dims.atoms import Symbol
from opgraph.dims.expr import from_atom
from opgraph.dims.keys import NamedSizes
from opgraph.graph import Link, Node, Op, Value
from opgraph.graph.axis_map import axis_map
from opgraph.graph.inference.engine import Inference
from opgraph.graph.sub_axes import axes_spanned
from opgraph.types import TensorType

_Shape = tuple[int, ...]
_RESIZING_OPS = (ops.Reshape, ops.Flatten, ops.Resize)
_SHAPE_READERS = (ops.Shape, ops.Size)
_IMAGE_RANK = 4  # From this rank on, an input's first axis is taken for the batch whatever its name is.


class Mixing(NamedTuple):
    """The place where a model puts several samples together.

    Attributes:
        symbol: The name of the batch size.
        node: The node that has fixed sizes where the batch size belongs.
        before: The shape of its input at the sizes in question.
        after: The shape of its output.
    """

    symbol: str
    node: Node
    before: _Shape
    after: _Shape

    def __str__(self) -> str:
        return f"{self.node} turns {list(self.before)} into {list(self.after)}, so the samples do not stay apart"


class _Step(NamedTuple):
    """A node as it was when the model was inferred, so that later edits to the graph change no answer."""

    node: Node
    op: Op
    inputs: Sequence[Value | None]
    input_types: list[TensorType | None]
    output_types: list[TensorType]


class _Layout(NamedTuple):
    """Where the batch lies in a tensor.

    Attributes:
        position: The product of the sizes that come before the batch, in the order of the elements.
        misplaced_by: The reshape that has taken the batch out of its own axis, if any.
        is_in_fixed_axis: Whether it has been put into an axis of fixed size or into several, rather than into a -1.
    """

    position: int
    misplaced_by: Mixing | None = None
    is_in_fixed_axis: bool = False


class MixingFinder:
    """Tells at which sizes a model mixes samples.

    Args:
        inference: The inference of a model whose input dims all have names.
    """

    def __init__(self, inference: Inference) -> None:
        graph = inference.graph
        self._batch_symbols: set[str] = set()
        for value in graph.required_inputs:
            input_type = inference.type(value)
            if isinstance(input_type, TensorType) and len(input_type.known_dims or ()) > 1:
                first = input_type.dims[0].as_atom()
                if isinstance(first, Symbol) and (is_batch_name(first.name) or input_type.rank >= _IMAGE_RANK):
                    self._batch_symbols.add(first.name)

        # Few models have a node that can lose the batch axis, and only those need to be followed at given sizes.
        self._suspects: dict[Node, set[str]] = {}
        for node in graph.nodes if self._batch_symbols else ():
            step = _step_for(inference, node) if isinstance(node.op, _RESIZING_OPS) else None
            if step is not None and (lost := self._lost_symbols(step)):
                self._suspects[node] = lost
        nodes = [*(value.node for value in graph.inputs), *graph.nodes] if self._suspects else []
        self._steps = [step for node in nodes if (step := _step_for(inference, node))]
        self._outputs = set(graph.outputs)
        self._from_inputs = set(graph.required_inputs)  # The tensors that are computed from the inputs' elements.
        for node in nodes:
            if not node.op.is_a(_SHAPE_READERS) and not self._from_inputs.isdisjoint(node.operands):
                self._from_inputs.update(node.outputs)

    @property
    def has_suspects(self) -> bool:
        """False if `find` finds nothing at any sizes."""
        return bool(self._suspects)

    @property
    def suspect_symbols(self) -> set[str]:
        """The batch sizes that some node may lose."""
        return set().union(*self._suspects.values())

    def _lost_symbols(self, step: _Step) -> set[str]:
        """Return the batch sizes in a node's input that are neither in its target nor a factor of its first axis."""
        data, *others = step.input_types
        assert data is not None
        output_dims = step.output_types[0].dims
        kept = [dim for dim in output_dims if isinstance(dim.as_atom(), Symbol)]
        kept += [item for other in others if other for item in other.elements or () if isinstance(item, Dim)]
        names = {name for dim in data.dims for name in dim.symbols if name in self._batch_symbols}
        for variable in output_dims[0].variables if output_dims else ():
            size = from_atom(variable)
            if variable.name in names and output_dims[0] // size * size == output_dims[0]:  # Unlike `N*H // 16`.
                kept.append(size)
        return names.difference(*(dim.symbols for dim in kept))

    def find(self, sizes: Mapping[str, int]) -> Mixing | None:
        """Return where the model mixes samples at these sizes, at which it must run, or None if it is not seen to."""
        for name in sorted(self.suspect_symbols):
            if sizes.get(name, 0) > 1 and (mixing := self._follow_batch(name, NamedSizes(sizes))):
                return mixing
        return None

    def _follow_batch(self, name: str, sizes: Mapping[str, int]) -> Mixing | None:
        batch = sizes[name]
        layouts: dict[Value, _Layout] = {}
        for step in self._steps:
            inputs = {index: layouts[value] for index, value in enumerate(step.inputs) if value in layouts}
            for index, (value, output_type) in enumerate(zip(step.node.outputs, step.output_types)):
                shape = _shape_at(output_type, sizes)
                if shape is None:
                    continue
                found: list[_Layout] = []
                for input_index, layout in inputs.items():
                    before = _shape_at(step.input_types[input_index], sizes)
                    assert before is not None
                    here = Mixing(name, step.node, before, shape)
                    result = self._through_step(step, input_index, index, layout, here, batch)
                    if isinstance(result, Mixing):
                        return result
                    if result is not None:
                        found.append(result)
                # An axis that has the batch size as its formula is where the trail starts, or is picked up again.
                own_axes = [axis for axis, dim in enumerate(output_type.dims) if _is_symbol(dim, name)]
                if len(own_axes) == 1:
                    layouts[value] = _Layout(math.prod(shape[: own_axes[0]]))
                elif found:
                    layouts[value] = max(found, key=lambda layout: layout.misplaced_by is not None)
                if value in self._outputs and value in layouts and layouts[value].misplaced_by is not None:
                    axes = axes_spanned(layouts[value].position, batch, shape)
                    if len(axes) > 1 or shape[0] == 1:
                        return layouts[value].misplaced_by
        return None

    def _through_step(
        self, step: _Step, input_index: int, output_index: int, layout: _Layout, here: Mixing, batch: int
    ) -> _Layout | Mixing | None:
        """Return the layout that one input gives to one output, or where the samples mix, or None if it is unknown."""
        op, is_suspect = step.op, here.symbol in self._suspects.get(step.node, ())
        if op.is_view and input_index == 0:
            axes = axes_spanned(layout.position, batch, here.after)
            # The 2 of `[1, 2, C/2, H, W]` is no axis for a batch of 2, but that of `[T, 2, C]` is.
            if len(axes) == 1 and (axes[0] == 0 or (here.after[axes[0]] == batch and here.after[0] > 1)):
                return _Layout(layout.position)
            # After one reshape to fixed sizes, the formulas no longer show that a tensor has the batch.
            is_suspect |= op.is_a(ops.Reshape) and step.output_types[0].static_shape is not None
            is_in_fixed_axis = len(axes) > 1 or any(step.output_types[0].dims[axis].is_static for axis in axes)
            if layout.misplaced_by is not None:
                return layout._replace(is_in_fixed_axis=layout.is_in_fixed_axis or is_in_fixed_axis)
            is_misplaced = is_suspect and (is_in_fixed_axis or here.after[0] == 1)
            return _Layout(layout.position, here, is_in_fixed_axis) if is_misplaced else layout

        axes = axes_spanned(layout.position, batch, here.before)
        if op.is_a(ops.Resize) and is_suspect and axes == [0] and here.before[0] != here.after[0]:
            return here
        described = axis_map(op, step.input_types, step.output_types)
        if described is None or not axes:
            return None
        links = described.links_between(input_index, output_index)
        targets = {link.axis: link.output_axis for link in links if link.reach is None}
        if all(axis in targets and here.after[targets[axis]] == here.before[axis] for axis in axes):
            first, last = targets[axes[0]], targets[axes[-1]]
            spanned = [axis for axis in range(first, last + 1) if here.after[axis] > 1]
            if spanned == [targets[axis] for axis in axes]:
                if layout.is_in_fixed_axis and _varies_along(step, described.links, spanned, self._from_inputs):
                    return layout.misplaced_by  # The samples are treated as the parts of one, as under a mask.
                outer = layout.position // math.prod(here.before[: axes[0]])
                return layout._replace(position=outer * math.prod(here.after[:first]))
        # An op such as Gather may well pick each sample's own elements from an axis that holds them all.
        only_moves = op.moved_inputs is not None and not layout.is_in_fixed_axis
        return None if only_moves or output_index > 0 or op.is_a(_SHAPE_READERS) else layout.misplaced_by


def _step_for(inference: Inference, node: Node) -> _Step | None:
    """Return a node with its types, or None unless all are tensors of known rank."""
    inputs = [None if value is None else inference.type(value) for value in node.inputs]
    outputs = [inference.type(value) for value in node.outputs]
    if not all(x is None or (isinstance(x, TensorType) and x.known_dims is not None) for x in (*inputs, *outputs)):
        return None
    return _Step(node, node.op, tuple(node.inputs), inputs, outputs)  # type: ignore[arg-type]


def _varies_along(step: _Step, links: Sequence[Link], axes: Sequence[int], from_inputs: set[Value]) -> bool:
    """Return whether an input that is not computed from the samples has several entries along some output axes."""
    types = {index: x for index, x in enumerate(step.input_types) if x and step.inputs[index] not in from_inputs}
    return any(x.output_axis in axes and x.input in types and types[x.input].dims[x.axis] != 1 for x in links)


def _is_symbol(dim: Dim, name: str) -> bool:
    atom = dim.as_atom()
    return isinstance(atom, Symbol) and atom.name == name


def _shape_at(tensor_type: TensorType | None, sizes: Mapping[str, int]) -> _Shape | None:
    """Return a shape at given sizes, or None if it depends on the data or has no elements."""
    if tensor_type is None:
        return None
    shape = tensor_type.static_shape or tuple(dim.substitute(sizes).value or 0 for dim in tensor_type.dims)
    return None if 0 in shape else shape
