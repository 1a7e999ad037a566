"""Turns walks along an axis into its field, and divides an axis that has no single field into parts that have one.

A detector flattens maps of 40 x 40, 20 x 20 and 10 x 10 cells, and concatenates them to one axis of 2100 positions. No
size, stride and offset describe that axis. So it is cut where the positions pass from one input of the Concat to the
next, and each of the three parts is given the shape of its map again, with a field for its rows and its columns.
Where that fails, as for a convolution that runs across the seam, the result names the tensors to ask about instead.
"""

import functools
import itertools
import math
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

import attrs
import numpy as np

from opgraph.analysis.axis_flow import AxisFlow, FlowStep, StaticShape
from opgraph.analysis.receptive_fields.axis_field import AxisField, FieldPart
from opgraph.analysis.receptive_fields.growth import AxisReads, AxisWalk, Flattening, Join
from opgraph.graph.sub_axes import SubAxis
from opgraph.types import Array

# How many positions are followed along an axis. Their reads are periodic, and longer periods are not seen whole.
_SAMPLED_POSITIONS = 4096
_MAX_CUTS = 128  # An axis that needs more cuts than this is not divided.
_CACHED_WALKS = 512


class _Run(NamedTuple):
    """Consecutive positions along an axis of a tensor."""

    tensor: int
    axis: int
    positions: range


class FieldFinder:
    """Works out the fields of the tensors of one flow."""

    def __init__(self, flow: AxisFlow) -> None:
        self._flow = flow
        # One walk serves all the inputs of the model, which are then described one by one.
        self._cached_walk = functools.lru_cache(_CACHED_WALKS)(self._walk_from)
        self._seams = functools.lru_cache(_CACHED_WALKS)(self._find_seams)
        self._mapped_inputs = functools.cache(self._find_mapped_inputs)

    def axis_fields(self, tensor: int) -> tuple[AxisField, ...]:
        """Return the field of each axis of a tensor, in each input that it depends on."""
        fields = []
        for axis, size in enumerate(self._flow.shape(tensor)):
            run = _Run(tensor, axis, range(max(size, 1)))
            fields += [self._axis_field(run, name) for name in self._walk(run)[0].inputs]
        return tuple(fields)

    def _axis_field(self, run: _Run, name: str) -> AxisField:
        """Return the field of a whole axis in one input, with its parts if it has any."""
        whole = attrs.evolve(self._field(run, name), axis=run.axis)
        parts = self._divide(run, name)
        if not parts or all(field.size is None for part in parts for field in part.axes):
            return whole
        if parts[0].positions == run.positions and len(parts[0].shape) == 1:
            return whole
        join = self._join_to_cut(run, name)
        step_index = self._flattenings(run, name)[0].step_index if join is None else join.step_index
        return attrs.evolve(self._irregular(name, self._flow.steps[step_index]), axis=run.axis, parts=tuple(parts))

    # Dividing an axis.

    def _divide(self, whole: _Run, name: str) -> list[FieldPart]:
        """Return the parts of an axis that read an input, or an empty list if there are too many."""
        parts: list[FieldPart] = []
        # Each run comes with the tensors that it lies in, and with whether it starts where they start.
        pending: list[tuple[_Run, tuple[str, ...], bool]] = [(whole, (), True)]
        cut_count = 0
        while pending:
            run, tensors, is_at_start = pending.pop()
            if name not in self._walk(run)[0].inputs:
                continue
            join = self._join_to_cut(run, name)
            if join is None:
                _append_part(parts, self._part(run, name, tensors, is_at_start))
                continue
            positions, _ = self._seams(run)
            sides = np.stack(list(join.sides.values()))
            cuts = [0, *(np.flatnonzero(np.diff(sides).any(axis=0)) + 1)]
            cut_count += len(cuts) - 1
            if cut_count > _MAX_CUTS:
                return []
            step = self._flow.steps[join.step_index]
            stops = [*positions[cuts[1:]], len(run.positions)]
            for cut, stop in reversed(list(zip(cuts, stops))):
                names = self._input_names(step, [index for index, side in join.sides.items() if side[cut] == 0])
                is_at_seam = is_at_start if cut == 0 else not ((sides[:, cut - 1] == 0) & (sides[:, cut] == 0)).any()
                pending.append((run._replace(positions=run.positions[positions[cut] : stop]), names, is_at_seam))
        return parts

    def _join_to_cut(self, run: _Run, name: str) -> Join | None:
        """Return the join at whose seams a run is to be cut, or None if it stays whole.

        A Concat that only pads an axis, or puts the cache of a streaming convolution before it, leaves it one window.
        So a run is cut only if it has no single field, or if each of its positions reads just one of several tensors.
        """
        walk, _ = self._walk(run)
        if not walk.joins:
            return None
        is_regular = self._field(run, name).size is not None
        reads = walk.inputs[name]
        for join in self._seams(run)[1].joins:
            if all((side == side[0]).all() for side in join.sides.values()):
                continue
            if not is_regular:
                return join
            assert isinstance(reads, AxisReads)  # Its route has only the steps with several inputs that hold data.
            is_on_route = any(index == join.step_index for index, _ in reads.route)
            if is_on_route and (np.sum([side == 0 for side in join.sides.values()], axis=0) <= 1).all():
                return join
        return None

    def _find_seams(self, run: _Run) -> tuple[Array, AxisWalk]:
        """Return positions of a run that include both neighbours of every seam, and the walk from them."""
        positions = _sample(len(run.positions))
        while True:
            walk = AxisWalk(self._flow, run.tensor, self._start(run, positions), positions, unread=None)
            changes = np.zeros(len(positions) - 1, bool)
            for join in walk.joins:
                for side in join.sides.values():
                    changes |= np.diff(side) != 0
            gaps = np.flatnonzero(changes & (np.diff(positions) > 1))
            if len(gaps) == 0:
                return positions, walk
            positions = np.union1d(positions, np.linspace(positions[gaps], positions[gaps + 1], 64).astype(np.int64))

    def _part(self, run: _Run, name: str, tensors: tuple[str, ...], is_at_start: bool) -> FieldPart:
        """Describe a run that is not to be cut, as a map if it is a flattened one."""
        length = len(run.positions)
        maps = self._whole_maps(run, name, length)
        if not maps:
            field = self._field(run, name)
            return FieldPart(run.positions, (length,), tensors, (field if is_at_start else _without_halo(field),))

        shape, axis = maps[0].shape, 0
        while axis < len(shape):  # An axis of the map may itself have been flattened, by an earlier reshape.
            inner = self._whole_maps(run, name, shape[axis], (shape, axis))
            if inner:
                shape = (*shape[:axis], *inner[0].shape, *shape[axis + 1 :])
            else:
                axis += 1
        names = [tensor for x in reversed(maps) for tensor in self._input_names(self._flow.steps[x.step_index])]
        axes = tuple(attrs.evolve(self._field(run, name, (shape, axis)), axis=axis) for axis in range(len(shape)))
        return FieldPart(run.positions, shape, tuple(dict.fromkeys(names)), axes)

    # Flattened maps.

    def _flattenings(self, run: _Run, name: str, map_axis: tuple[StaticShape, int] | None = None) -> list[Flattening]:
        """Return the reshapes on the way that flatten a map of an input."""
        return [x for x in self._walk(run, map_axis)[0].flattenings if name in self._mapped_inputs(x)]

    def _whole_maps(
        self, run: _Run, name: str, length: int, map_axis: tuple[StaticShape, int] | None = None
    ) -> list[Flattening]:
        """Return the reshapes whose flattened axes are exactly the followed positions, if a map of an input is in them.

        That map may have been flattened earlier, as when a reshape merges the cells of a detector with its anchors.
        """
        if not self._flattenings(run, name, map_axis):
            return []
        return [x for x in self._walk(run, map_axis)[0].flattenings if x.is_aligned and math.prod(x.shape) == length]

    def _find_mapped_inputs(self, flattening: Flattening) -> set[str]:
        """Return the inputs in which one of the flattened axes, other than the first, has a window of its own.

        In any other input only the first axis matters, and the reshape just upsamples it, as in a pixel shuffle.
        """
        flow, names = self._flow, set()
        tensor = flow.steps[flattening.step_index].input_tensor(0)
        for part in flattening.parts[1:]:
            positions = _sample(part.size)
            for name, reads in AxisWalk(flow, tensor, AxisReads.start(part, positions), positions).inputs.items():
                if isinstance(reads, AxisReads) and reads.part.outer == 1 and reads.part.size > 1:
                    names.add(name)
        return names

    # Measuring one window.

    def _field(self, run: _Run, name: str, map_axis: tuple[StaticShape, int] | None = None) -> AxisField:
        """Return the field of a run in an input that it reads, without parts, and as that of axis 0."""
        walk, positions = self._walk(run, map_axis)
        reads = walk.inputs[name]
        if not isinstance(reads, AxisReads):
            return AxisField(0, name, cause=reads)
        whole = reads.on_whole_axis(self._flow.shape(self._flow.inputs[name]))
        if whole is None:  # A reshape has scattered the reads over the input's axis. The earliest one is named.
            return AxisField(0, name, cause=walk.first_reshape)
        if reads.conflict is not None:
            return self._irregular(name, reads.conflict)
        flattenings = self._flattenings(run, name, None if reads.is_flat else map_axis)
        if flattenings:
            return self._irregular(name, self._flow.steps[flattenings[0].step_index])
        length = len(run.positions) if map_axis is None else map_axis[0][map_axis[1]]
        size_ratio = Fraction(whole.part.size, length)
        stride = whole.stride or _average_stride(whole, positions, size_ratio)
        if stride is not None:
            return _measure(name, whole, positions, stride)
        # A Resize has hidden that two paths differ in stride. The last step that combines paths is named.
        last_fork = max((index for index, _ in reads.route), default=None)
        if last_fork is None:
            return _measure(name, whole, positions, size_ratio)
        return self._irregular(name, self._flow.steps[last_fork])

    def _walk(self, run: _Run, map_axis: tuple[StaticShape, int] | None = None) -> tuple[AxisWalk, Array]:
        """Return what `_walk_from` does. The cache is given both arguments, as it tells an omitted one from None."""
        return self._cached_walk(run, map_axis)

    def _walk_from(self, run: _Run, map_axis: tuple[StaticShape, int] | None) -> tuple[AxisWalk, Array]:
        """Follow a run, or one axis of the map that it is. Return the walk, and the positions that it has followed."""

        def follow(positions: Array, unread: Iterable[tuple[int, int]]) -> AxisWalk:
            return AxisWalk(self._flow, run.tensor, self._start(run, positions), positions, set(unread), map_axis)

        positions = np.arange(_SAMPLED_POSITIONS)
        walk = follow(positions, ())
        if walk.joins and self._seams(run)[1].unread:
            walk = follow(positions, self._seams(run)[1].unread)
        if any(isinstance(reads, AxisReads) and reads.stride is None for reads in walk.inputs.values()):
            # Without a fixed stride the field drifts along the axis, so sample the axis from end to end instead.
            positions = _sample(len(run.positions) if map_axis is None else map_axis[0][map_axis[1]])
            walk = follow(positions, walk.unread)
        return walk, positions

    def _start(self, run: _Run, positions: Array) -> AxisReads:
        size = self._flow.shape(run.tensor)[run.axis]
        return AxisReads.start(SubAxis(run.axis, 1, size), positions + run.positions.start)

    def _irregular(self, name: str, step: FlowStep) -> AxisField:
        """Return the result for an axis that a step leaves without a single field."""
        return AxisField(0, name, cause=step.node, tensors=self._input_names(step))

    def _input_names(self, step: FlowStep, indices: list[int] | None = None) -> tuple[str, ...]:
        """Return the names of the inputs of a step's node that hold data, and are among the step's `indices`."""
        flow = self._flow
        numbers = {value.name: flow.find_tensor(value.name) for value in step.node.operands if value is not None}
        names = [name for name, tensor in numbers.items() if flow.holds_data[tensor]]
        if indices is not None:
            chosen = {step.inputs[index] for index in indices}
            names = [name for name in names if numbers[name] in chosen] or names  # A decomposition's have no names.
        return tuple(names)


def _sample(length: int) -> Array:
    """Return evenly spread positions of an axis, including both its ends."""
    return np.unique(np.linspace(0, length - 1, min(length, _SAMPLED_POSITIONS)).round().astype(np.int64))


def _append_part(parts: list[FieldPart], part: FieldPart) -> None:
    """Add a part to a list, or extend the last one if they are neighbours and neither has a window."""
    if parts and parts[-1].positions.stop == part.positions.start:
        previous = parts[-1]
        fields = [*previous.axes, *part.axes]
        if len(fields) == 2 and all(x.size is None for x in fields) and fields[0].reads_all == fields[1].reads_all:
            positions = range(previous.positions.start, part.positions.stop)
            tensors = tuple(dict.fromkeys(itertools.chain(previous.tensors, part.tensors)))
            parts[-1] = FieldPart(positions, (len(positions),), tensors, previous.axes)
            return
    parts.append(part)


def _without_halo(field: AxisField) -> AxisField:
    return attrs.evolve(field, halo=None)


def _average_stride(reads: AxisReads, positions: Array, size_ratio: Fraction) -> Fraction | None:
    """Return a stride from which drifting reads stray by no more than their own width, or None if there is none.

    `size_ratio` is the length of the input's axis over that of the tensor's, and is preferred.
    """
    slope = Fraction(int(reads.first[-1] - reads.first[0]), max(int(positions[-1]), 1))
    for stride in size_ratio, slope:
        allowed = (
            int((reads.last - reads.first).min()) + math.ceil(abs(stride)) + math.ceil(max(reads.path_strides)) + 1
        )
        expected = positions * stride.numerator // stride.denominator
        if stride and max(np.ptp(reads.first - expected), np.ptp(reads.last - expected)) <= allowed:
            return stride
    return None


def _measure(input_name: str, reads: AxisReads, positions: Array, stride: Fraction) -> AxisField:
    """Return the size, offset and so on of a field, given what some positions along the axis read of the input."""
    # Position `i` stands for the inputs from `floor(i*stride)` to `ceil((i + 1)*stride) - 1`.
    own_first = positions * stride.numerator // stride.denominator
    own_last = ((positions + 1) * stride.numerator - 1) // stride.denominator
    offset = int((reads.first - own_first).min())
    look_ahead = int((reads.last - own_last).max())
    grid = None
    if reads.stride:
        # A shift of the input must move every tensor on the way by a whole number of positions. A shift of 1
        # moves a tensor by `path_stride / stride`, so the shift must be a multiple of each such denominator.
        grid = math.lcm(*((path_stride / stride).denominator for path_stride in reads.path_strides))
    return AxisField(
        0,
        input_name,
        input_axis=reads.part.axis,
        size=int((reads.last - reads.first).max()) + 1,
        stride=stride,
        offset=offset,
        halo=(max(-offset, 0), max(look_ahead, 0)) if stride > 0 else None,
        grid=grid,
    )
