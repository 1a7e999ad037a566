"""Follows a set of a tensor's elements back to the input elements that they read, borders included.

A region is a set of positions for each axis, and stands for all their combinations. The walk goes backward over the
model's steps. Each `Link` of a step maps the positions on an output axis to those on an input axis, through a window (a
`Reach`) if it has one, and an input axis that has no link is read whole. Through a window, output `i` reads the inputs
from `(i*stride + first) // divisor` to `(i*stride + last) // divisor`. Tensors are referred to by number.

Positions are listed one by one, because strides and dilations leave gaps that a later step may or may not fill. Where
a list would be too long, the range that covers it is used instead. So a region may be too large, but never too small.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from opgraph.analysis.axis_flow import AxisFlow, FlowStep, StaticShape
from opgraph.dims.expr import as_dim
from opgraph.graph import Link
from opgraph.graph.sub_axes import reshape_factors
from opgraph.types import Array

_MAX_LISTED_POSITIONS = 1 << 20  # The most positions that are followed one by one.
_MAX_INT64_PRODUCT = 2**60  # Past this, numpy's arithmetic on the positions might overflow.

Positions = range | Array
"""Positions along one axis, in ascending order. Within a region there is at least one."""

Region = list[Positions] | None
"""The positions on each axis of a tensor. None stands for the whole tensor, whose shape need not be known."""


def find_regions_read(flow: AxisFlow, tensor: int, region: Region) -> dict[int, Region]:
    """Return the region of each tensor upstream that can affect the given region of one tensor, by tensor number.

    Tensors that do not depend on the elements of the model's inputs, such as weights, are left out.
    """
    regions = {tensor: region}
    for step in reversed(flow.steps):
        for output_index, output in enumerate(step.outputs):
            if output in regions and not step.reads_only_shapes:
                for source, read in _input_regions(flow, step, output_index, regions[output]):
                    regions[source] = _merge_regions(regions[source], read) if source in regions else read
    return regions


def enclosing_range(positions: Positions) -> range:
    """Return the range from the first of the positions to the last."""
    return range(int(positions[0]), int(positions[-1]) + 1)


def _input_regions(flow: AxisFlow, step: FlowStep, output_index: int, region: Region) -> Iterator[tuple[int, Region]]:
    """Yield each input of a step that a region of one output reads, with the region that is read."""
    for input_index, source in enumerate(step.inputs):
        if source is None or not flow.holds_data[source]:
            continue
        shape = flow.types[source].static_shape
        if shape is None:
            yield source, None
            continue
        read: list[Positions] = [range(size) for size in shape]
        if region is not None:
            if step.is_view and input_index == 0 and 0 not in shape:
                read = _region_before_reshape(region, shape, flow.shape(step.outputs[0]))
            for link in step.links_between(input_index, output_index):
                read[link.axis] = _positions_read(link, region[link.output_axis], shape[link.axis])
        # An input may not be read at all, for example if the region lies in another part of a Concat.
        if all(len(positions) for positions in read):
            yield source, read


def _merge_regions(first: Region, second: Region) -> Region:
    """Return a region that contains both."""
    if first is None or second is None:
        return None
    return list(map(_union, first, second))


def _union(a: Positions, b: Positions) -> Positions:
    if len(a) + len(b) <= _MAX_LISTED_POSITIONS:
        return np.union1d(a, b)
    return range(min(int(a[0]), int(b[0])), max(int(a[-1]), int(b[-1])) + 1)


def _positions_read(link: Link, outputs: Positions, size: int) -> Positions:
    """Return the positions of an input axis of this size that some positions of the linked output axis read."""
    reach = link.reach
    if reach is None:
        return range(1) if link.broadcasts and size == 1 else outputs
    # A window includes both its ends, and rounding them down can widen it by one more position.
    max_width = max((reach.last - reach.first) // reach.divisor + 2, 1)
    largest_product = max(abs(reach.stride) * (int(outputs[-1]) + 1), reach.divisor * size)
    if len(outputs) * max_width > _MAX_LISTED_POSITIONS or largest_product > _MAX_INT64_PRODUCT:
        input_range = reach.of(enclosing_range(outputs))
        return _clip_to_axis(input_range, size, reach.border)

    # Make a row of candidates for each output, and keep those that lie within its window and not in a dilation's gap.
    origins = np.asarray(outputs)[:, None] * reach.stride
    candidates = (origins + reach.first) // reach.divisor + np.arange(max_width)
    distance_to_end = origins + reach.last - candidates * reach.divisor
    read = candidates[(distance_to_end >= 0) & (distance_to_end % reach.dilation == 0)]

    if reach.border == "constant":  # Positions past a border read nothing.
        return np.unique(read[(read >= 0) & (read < size)])
    if reach.border == "reflect":
        read = abs(read)  # Mirror at the first position, and then at the last.
        read = (size - 1) - abs((size - 1) - read)
    return np.unique(read.clip(0, size - 1))


def _clip_to_axis(read: range, size: int, border: str) -> range:
    """Return the positions of an axis that are read for a range which may run past its borders."""
    first, last = read.start, read.stop - 1
    if border == "reflect":  # Include the mirror images of both overhangs.
        first, last = min(first, 2 * (size - 1) - last), max(last, -first)
    if border != "constant":  # Even a range that lies wholly outside reads the edge.
        first, last = min(first, size - 1), max(last, 0)
    return range(max(first, 0), min(last + 1, size))


def _reshape_groups(old: StaticShape, new: StaticShape) -> list[tuple[list[int], list[int]]]:
    """Return the shortest runs of axes that have equally many elements before and after a reshape.

    From `(2, 3, 4)` to `(6, 2, 2)`, these are `(2, 3)` with `(6,)`, and then `(4,)` with `(2, 2)`. Axes of size 1 are
    left out.
    """
    groups: list[tuple[list[int], list[int]]] = []
    for factor in reshape_factors(list(map(as_dim, old)), list(map(as_dim, new))):
        if factor.source[0].outer == factor.target[0].outer == 1:  # Both shapes begin a new axis here.
            groups.append(([], []))
        for axes, parts in zip(groups[-1], (factor.source, factor.target)):
            axes += [part.axis for part in parts if part.outer == 1]
    return groups


def _region_before_reshape(
    region: Sequence[Positions], input_shape: StaticShape, output_shape: StaticShape
) -> list[Positions]:
    """Return the region of a reshape's input that contains the elements of a region of its output."""
    read: dict[int, Positions] = {}
    for input_axes, output_axes in _reshape_groups(input_shape, output_shape):
        positions = [region[axis] for axis in output_axes]
        input_sizes = [input_shape[axis] for axis in input_axes]
        output_sizes = [output_shape[axis] for axis in output_axes]
        if math.prod(map(len, positions)) <= _MAX_LISTED_POSITIONS:
            flat_indices = np.ravel_multi_index(np.ix_(*positions), output_sizes)
            read.update(zip(input_axes, map(np.unique, np.unravel_index(flat_indices, input_sizes))))
        else:
            # Cover everything from the first element to the last. Once the two differ on an axis, the elements between
            # them may have any position on the later axes.
            first = np.unravel_index(np.ravel_multi_index([x[0] for x in positions], output_sizes), input_sizes)
            last = np.unravel_index(np.ravel_multi_index([x[-1] for x in positions], output_sizes), input_sizes)
            for index, (axis, size) in enumerate(zip(input_axes, input_sizes)):
                read[axis] = range(first[index], last[index] + 1) if first[:index] == last[:index] else range(size)
    return [read.get(axis, range(1)) for axis in range(len(input_shape))]
