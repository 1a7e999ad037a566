"""Runs an op on padded tensors, with only the description of its axes to go by.

Each factor that has padding needs this:

    Kind         What is done
    pointwise    Nothing, except that all inputs must have the same layout.
    window       If the window of a real output can reach past the real input, the padding is made to look like the
                 op's own border.
    reduction    The padding is masked with the neutral element.
    scan         Nothing for a forward scan, since the padding comes last. A backward one is masked like a reduction.
    opaque       Nothing can be done here.

An integer input that the op uses as an index or a divisor is masked as well, so that its padding cannot stop a runtime.
"""

import math
from collections.abc import Sequence

import numpy as np

from opgraph.dims import Dim
from opgraph.graph import Link, Node, Value
from opgraph.graph.adoption import copy_node
from opgraph.graph.axes import Factor, FactorKind, Place
from opgraph.graph.axis_map import AxisMap
from opgraph.graph.traits import is_data_input
from opgraph.transforms.static.builder import Builder, number_as_array
from opgraph.transforms.static.padded import (
    AxisLayout,
    Extent,
    Fill,
    Padded,
    capacity,
    has_padding,
    real_size,
    unpadded_axis,
)
from opgraph.types import Array, ElementType

# To learn what an elementwise op leaves in the padding, its kernel is run, unless a constant input is larger than this.
_MAX_TRIED_CONSTANT = 4096
_SAFE_DIVISOR, _SAFE_INDEX = 1, 0


class PaddingLeaks(Exception):
    """The op cannot be run on padded tensors in this way. The message says why, as a clause about the node."""


def run_by_factors(
    builder: Builder, node: Node, axes: AxisMap, inputs: Sequence[Padded | None]
) -> list[Padded | PaddingLeaks]:
    """Return the outputs of a copy of the node on padded inputs.

    An output that would not be exact, such as the indices of a MaxPool, is given as the reason for that. It matters
    only if the output is used.

    Raises:
        PaddingLeaks: If no output would be exact.
    """
    return _NodeConversion(builder, node, axes, inputs).run()


class _NodeConversion:
    """The state while the factors of one node are handled one by one."""

    def __init__(self, builder: Builder, node: Node, axes: AxisMap, inputs: Sequence[Padded | None]) -> None:
        self._builder, self._sizes = builder, builder.sizes
        self._node, self._axes = node, axes
        self._input_count = len(inputs)
        self._inputs = {index: x for index, x in enumerate(inputs) if x is not None}
        self._masks: dict[int, Fill] = {}  # The mask that each input needs, by its index.
        self._layouts: dict[Place, AxisLayout] = {}  # The output axes that have the layout of an input's axis.
        self._windowed: set[Place] = set()  # The output axes whose capacity follows from the new node.
        self._inexact: dict[int, PaddingLeaks] = {}  # The outputs that would be wrong, by index.

    def run(self) -> list[Padded | PaddingLeaks]:
        for factor in self._axes.factors:
            if any(has_padding(self._layout_at(place)) for place in factor.inputs):
                self._prepare(factor)
        for index, fill in self._masks.items():
            self._inputs[index] = self._builder.mask(self._inputs[index], fill.axes, fill.number)
        self._mask_indices_and_divisors()

        operands = [self._inputs[index].value if index in self._inputs else None for index in range(self._input_count)]
        new_values = copy_node(self._node, operands).outputs
        outputs = [self._describe_output(index, value) for index, value in enumerate(new_values)]
        if isinstance(outputs[0], PaddingLeaks):
            raise outputs[0]
        return outputs

    def _layout_at(self, place: Place) -> AxisLayout:
        return self._inputs[place.tensor].layout[place.axis]

    def _output_size(self, place: Place) -> Dim:
        dims = self._sizes.dims_of(self._node.outputs[place.tensor])
        assert dims is not None
        return dims[place.axis]

    def _leak(self, factor: Factor) -> PaddingLeaks:
        place = next(place for place in factor.inputs if has_padding(self._layout_at(place)))
        size = real_size(self._layout_at(place))
        return PaddingLeaks(
            f"it would read the padding of the size {size}, on axis {place.axis} of input {place.tensor}"
        )

    # The kinds of factors.

    def _prepare(self, factor: Factor) -> None:
        """Make the inputs fit for one factor that has padding, and record what it means for the outputs."""
        needs_neutral = factor.kind is FactorKind.REDUCTION or factor.is_reversed
        if factor.kind is FactorKind.OPAQUE or (needs_neutral and factor.neutral is None):
            raise self._leak(factor)
        if factor.kind is FactorKind.WINDOW:
            self._prepare_window(factor)
        else:
            layout = self._align_inputs(factor)
            self._layouts.update(dict.fromkeys(factor.outputs, layout))

        others = set(range(len(self._node.outputs))) - {place.tensor for place in factor.outputs}
        if factor.neutral is not None and (needs_neutral or others):
            for place in factor.inputs:
                self._require_mask(factor, place, factor.neutral)
        else:
            self._inexact.update({index: self._leak(factor) for index in others})

    def _align_inputs(self, factor: Factor) -> AxisLayout:
        """Give all inputs the same layout along a factor, and return it. An axis that broadcasts is left alone."""
        may_broadcast = {Place(link.input, link.axis) for link in factor.links if link.broadcasts}
        places = [place for place in factor.inputs if self._layout_at(place) != unpadded_axis(1)]
        is_pointwise = factor.kind is FactorKind.POINTWISE
        size = self._output_size(factor.outputs[0]) if is_pointwise else real_size(self._layout_at(places[0]))
        matching = [place for place in places if self._sizes.are_equal(real_size(self._layout_at(place)), size)]

        # The largest input keeps its layout, as it would cost the most to move. The order of the positions matters to
        # a scan, and to a reduction that gives their indices.
        layout = self._sizes.layout_for(size)
        if matching and not size.is_static:
            largest = self._layout_at(max(matching, key=lambda place: math.prod(self._inputs[place.tensor].shape)))
            gives_indices = any(value.dtype is ElementType.INT64 for value in self._node.outputs)
            needs_order = factor.kind is FactorKind.SCAN or (not is_pointwise and gives_indices)
            if len(largest) == 1 or not needs_order:
                layout = largest

        for place in places:
            x = self._inputs[place.tensor]
            if place in matching:
                self._inputs[place.tensor] = self._builder.relayout(x, place.axis, layout)
            elif place in may_broadcast:  # Its real size is either that of the output or 1.
                self._inputs[place.tensor] = self._builder.repeat_last(x, place.axis, layout)
            else:
                raise PaddingLeaks(f"the sizes {real_size(x.layout[place.axis])} and {size} are not proved to be equal")
        return layout

    def _prepare_window(self, factor: Factor) -> None:
        if len(factor.links) != 1:
            raise self._leak(factor)
        (link,) = factor.links
        reach = link.reach
        assert reach is not None
        if not reach.is_regular or reach.stride <= 0:
            raise self._leak(factor)
        x = self._inputs[link.input] = self._builder.compact(self._inputs[link.input], [link.axis])
        self._windowed.update(factor.outputs)
        last_mirrored = -(reach.first // reach.divisor)  # A reflection at the start reads the input up to here.
        if reach.border == "reflect" and not self._sizes.is_at_least(x.dims[link.axis] - 1, last_mirrored):
            raise self._leak(factor)
        if not self._reaches_past_end(link, x.dims[link.axis], self._output_size(factor.outputs[0])):
            return
        if reach.border == "edge":
            self._inputs[link.input] = self._builder.repeat_last(x, link.axis, x.layout[link.axis])
        elif reach.border == "constant" and reach.fill is not None:
            self._require_mask(factor, factor.inputs[0], reach.fill)
        else:
            raise self._leak(factor)

    def _reaches_past_end(self, link: Link, input_size: Dim, output_size: Dim) -> bool:
        """Return False if it is proved that the window of the last real output ends within the real input."""
        assert link.reach is not None
        last_read = ((output_size - 1) * link.reach.stride + link.reach.last) // link.reach.divisor
        return not self._sizes.is_at_least(input_size - 1, last_read)

    # Masks.

    def _require_mask(self, factor: Factor, place: Place, number: float) -> None:
        known = self._masks.get(place.tensor, Fill(frozenset(), number))
        if known.number != number:  # An element that is padding along both axes cannot hold both numbers.
            raise self._leak(factor)
        self._masks[place.tensor] = Fill(known.axes | {place.axis}, number)

    def _mask_indices_and_divisors(self) -> None:
        op = self._node.op
        for index, x in self._inputs.items():
            is_quantized = op.is_builtin and not op.is_elementwise and x.value.dtype.bits <= 8
            if x.value.dtype.is_integer and not is_data_input(op, index) and not is_quantized:
                safe_number = _SAFE_DIVISOR if op.is_elementwise else _SAFE_INDEX
                harmless = self._masks[index].number if index in self._masks else safe_number
                self._inputs[index] = self._builder.mask(x, x.padded_axes, harmless)

    # Outputs.

    def _describe_output(self, index: int, value: Value) -> Padded | PaddingLeaks:
        if index in self._inexact:
            return self._inexact[index]
        dims, shape = self._sizes.dims_of(self._node.outputs[index]), value.tensor_type.static_shape
        if dims is None or shape is None:
            return PaddingLeaks("the shape of its output would not be fixed")
        layouts: list[AxisLayout] = []
        for axis, (size, stored) in enumerate(zip(dims, shape)):
            place = Place(index, axis)
            if place in self._windowed and stored >= self._sizes.greatest(size):
                layouts.append((Extent(size, stored),))
            elif place in self._layouts and stored == capacity(self._layouts[place]):
                layouts.append(self._layouts[place])
            elif size == stored and place not in self._windowed:
                layouts.append(unpadded_axis(stored))
            else:
                return PaddingLeaks(f"it is not known where the {size} real positions of its axis {axis} would lie")
        output = Padded(value, tuple(layouts))
        return output._replace(fill=self._output_fill(output)) if len(self._node.outputs) == 1 else output

    def _output_fill(self, output: Padded) -> Fill | None:
        """Return what the padding of the only output holds, if that follows from the inputs' padding."""
        op = self._node.op
        if not any(x.fill is not None for x in self._inputs.values()):
            return None
        if op.is_elementwise and op.deterministic:
            return self._elementwise_fill(output)
        only_reorders_axes = all(factor.kind is FactorKind.POINTWISE for factor in self._axes.factors)
        fill = self._inputs[0].fill
        if op.moved_inputs is not None and len(self._inputs) == 1 and only_reorders_axes and fill is not None:
            return Fill(frozenset(link.output_axis for link in self._axes.links if link.axis in fill.axes), fill.number)
        return None

    def _elementwise_fill(self, output: Padded) -> Fill | None:
        """Run the op's kernel on the numbers in the inputs' padding. Every other input must be a small constant."""
        axes = output.padded_axes
        arrays: list[Array | None] = [None] * self._input_count
        for index, x in self._inputs.items():
            tensor = x.value.tensor
            if x.fill is not None and math.isfinite(x.fill.number):
                shift = output.rank - x.rank
                axes &= {axis + shift for axis in x.fill.axes & x.padded_axes}
                arrays[index] = number_as_array(x.fill.number, x.value.dtype)
            elif tensor is not None and math.prod(x.shape) <= _MAX_TRIED_CONSTANT:
                arrays[index] = x.value.constant
            else:
                return None
        divides_integers = output.value.dtype.is_integer and not is_data_input(self._node.op, self._input_count - 1)
        if not axes or divides_integers:
            return None
        with np.errstate(all="ignore"):
            numbers = np.unique(np.asarray(self._node.op.compute(*arrays), np.float64))
        # Runtimes agree on 0 and 1, which are the numbers that a later mask may ask for.
        return Fill(axes, float(numbers[0])) if numbers.size == 1 and numbers[0] in (0, 1) else None
