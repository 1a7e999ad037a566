"""Follows a set of output elements back to the input elements that they read."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from opgraph.analysis.axis_flow import Shape, Wiring, WiringStep
from opgraph.graph import Link, Reach
from opgraph.types import Array

_MAX_LISTED = 1 << 20  # positions that are followed one by one, which strides and dilations need in order to be tight

Positions = range | Array  # sorted, and not empty
Region = list[Positions] | None  # for each axis; None is all of a tensor whose shape is not known


def regions_read(wiring: Wiring, tensor: int, region: Region) -> dict[int, Region]:
    """For each tensor that has a say in that region of one."""
    regions = {tensor: region}
    for step in reversed(wiring.steps):
        for output, number in enumerate(step.outputs):
            if number in regions and not step.reads_only_shapes:
                for source, read in _read_by(wiring, step, output, regions[number]):
                    regions[source] = _joined(regions[source], read) if source in regions else read
    return regions


def _read_by(wiring: Wiring, step: WiringStep, output: int, region: Region) -> Iterator[tuple[int, Region]]:
    for at, source in enumerate(step.inputs):
        if source is None or not wiring.holds_data[source]:
            continue
        if (shape := wiring.types[source].static_shape) is None:
            yield source, None
            continue
        read: list[Positions] = list(map(range, shape))
        if region is not None and step.is_view and at == 0 and all(shape):
            read = _before_a_view(region, wiring.shape(step.outputs[0]), shape)
        for link in step.links_of(at, output) if region is not None else ():
            assert region is not None
            read[link.axis] = _through(link, region[link.output_axis], shape[link.axis])
        if all(map(len, read)):
            yield source, read


def _hull(positions: Positions) -> range:
    return range(int(positions[0]), int(positions[-1]) + 1)


def _joined(first: Region, second: Region) -> Region:
    if first is None or second is None:
        return None
    return list(map(_union, first, second))


def _union(a: Positions, b: Positions) -> Positions:
    if len(a) + len(b) <= _MAX_LISTED:
        return np.union1d(a, b)
    return range(min(int(a[0]), int(b[0])), max(int(a[-1]), int(b[-1])) + 1)


def _through(link: Link, outputs: Positions, size: int) -> Positions:
    reach = link.reach
    if reach is None:
        return range(1) if link.broadcasts and size == 1 else outputs
    width = max((reach.last - reach.first) // reach.divisor + 2, 1)
    if (
        len(outputs) * width > _MAX_LISTED
        or max(abs(reach.stride) * (int(outputs[-1]) + 1), reach.divisor * size) > 2**60
    ):
        return _inside(reach.of(_hull(outputs)), size, reach)
    origins = np.asarray(outputs)[:, None] * reach.stride
    places = (origins + reach.first) // reach.divisor + np.arange(width)
    rest = origins + reach.last - places * reach.divisor
    read = places[(rest >= 0) & (rest % reach.dilation == 0)]
    if reach.border == "reflect":
        read = size - 1 - abs(size - 1 - abs(read))
    return np.unique(read[(read >= 0) & (read < size)] if reach.border == "constant" else read.clip(0, size - 1))


def _inside(read: range, size: int, reach: Reach) -> range:
    first, last = read.start, read.stop - 1
    if reach.border == "reflect":
        first, last = min(first, 2 * (size - 1) - last), max(last, -first)
    if reach.border != "constant":
        first, last = min(first, size - 1), max(last, 0)
    return range(max(first, 0), min(last + 1, size))


def _groups(old: Shape, new: Shape) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes that have equally many elements before and after a reshape."""
    starts, ends = (0, 0), [0, 0]
    while ends[0] < len(old) or ends[1] < len(new):
        counts = math.prod(old[: ends[0]]), math.prod(new[: ends[1]])
        ends[counts[0] > counts[1] or ends[0] == len(old)] += 1
        if math.prod(old[: ends[0]]) == math.prod(new[: ends[1]]):
            yield slice(starts[0], ends[0]), slice(starts[1], ends[1])
            starts = ends[0], ends[1]


def _before_a_view(region: Sequence[Positions], new: Shape, old: Shape) -> list[Positions]:
    read: list[Positions] = []
    for before, after in _groups(old, new):
        own, sizes = region[after], old[before]
        if math.prod(sizes) == 1:
            read += [range(1)] * len(sizes)
        elif math.prod(map(len, own)) <= _MAX_LISTED:
            flat = np.ravel_multi_index(np.ix_(*own), new[after])
            read += map(np.unique, np.unravel_index(flat, sizes))
        else:
            ends = [np.unravel_index(np.ravel_multi_index([x[end] for x in own], new[after]), sizes) for end in (0, -1)]
            for axis, (first, last) in enumerate(zip(*ends)):
                read.append(range(first, last + 1) if ends[0][:axis] == ends[1][:axis] else range(sizes[axis]))
    return read
