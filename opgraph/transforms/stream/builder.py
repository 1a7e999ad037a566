"""Keeps the history of streamed tensors, and reads runs of positions from them.

Every op gets its inputs through `Builder.read`. A convolution with a kernel of 3 and pads of 1, at 4 positions per
step, reads these in step 0 and step 1:

    Step    From the state    New chunk    Read, after masking    Outputs
    0       -2 -1             0 1 2 3      pad pad 0 1 2 3        -1 0 1 2
    1        2  3             4 5 6 7       2   3  4 5 6 7         3 4 5 6

Its output thus has a delay of 1. Where two branches meet, the earlier one is read from further back in the same way.
"""

from collections.abc import Mapping, Sequence

from opgraph import ops
from opgraph.dims import Dim
from opgraph.dims.expr import as_dim
from opgraph.graph import Value, constant
from opgraph.transforms.batch.batch_dim import reshape_to, with_dim
from opgraph.transforms.static.builder import along_axis, number_as_array, select
from opgraph.transforms.stream.clock import Clock, Span, clamp
from opgraph.transforms.stream.states import States
from opgraph.transforms.stream.streamed import Border, CannotStream, Streamed
from opgraph.transforms.stream.timeline import Timeline

_MAX_NESTED_BORDERS = 8  # Borders are read recursively, so a longer chain of them is broken up.


class Builder:
    """Builds nodes of the step.

    All readers of a tensor share one state, which must be as long as the one that looks back furthest needs. That is
    known only at the end, so the model is converted twice.

    Args:
        timeline: The lengths.
        real_count: The step's input that says how many positions of the chunk are real.
        planned_histories: The `histories` of an earlier conversion of the same model, or nothing for the first.

    Attributes:
        histories: How many earlier positions are read of each tensor. Tensors are numbered as they are first read.
        uniform_chunks: The chunks that are the same at every position and in every step, such as zeros as long as the
            recording. They can have any delay without a state.
    """

    def __init__(self, timeline: Timeline, real_count: Value, planned_histories: Mapping[int, int]) -> None:
        self.timeline = timeline
        self.states = States()
        self.clock = Clock(timeline, real_count, self.states)
        self.histories: dict[int, int] = {}
        self.uniform_chunks: set[Value] = set()
        self._planned_histories = planned_histories
        self._numbers: dict[tuple[Value, int], int] = {}
        self._buffers: dict[tuple[int, int], Value] = {}
        self._reads: dict[tuple[Streamed, Span, int], Value] = {}

    def least_delay(self, x: Streamed, per_step: int, length: Dim) -> int:
        """Return a lower limit for the delay of a tensor of this rate and length that is computed from `x`."""
        delay = max(self.timeline.least_delay(length), 0)
        for border in x.borders:
            if border.before > 0 and border.mode in ("edge", "reflect"):
                # The first position cannot be made before the position that it copies has arrived.
                copied = border.before if border.mode == "reflect" else 0
                delay = max(delay, (border.source.delay + copied) // x.per_step * per_step)
        return delay

    def delayed(self, x: Streamed, delay: int = 0) -> Streamed:
        """Return the tensor without a pending border, and with this delay or, if that is too short, the least one."""
        delay = max(delay, x.delay, self.least_delay(x, x.per_step, x.length))
        if self.is_uniform(x):
            return x._replace(delay=delay)
        return x._replace(value=self.read(x, Span(x.per_step, -delay, x.per_step)), delay=delay, border=None)

    def is_uniform(self, x: Streamed) -> bool:
        """Return whether a tensor is the same at every position."""
        return x.border is None and x.value in self.uniform_chunks

    def with_border(
        self, x: Streamed, before: int, length: Dim, mode: str = "constant", fill: float | Value = 0
    ) -> Streamed:
        """Return the tensor with its ends padded or cropped. No node is built until it is read.

        Args:
            x: A tensor whose time has an axis of its own.
            before: How many positions are added at the start, or cut off if it is negative.
            length: The new length. It settles what is added or cut off at the end.
            mode: As for `Border`.
            fill: As for `Border`.
        """
        added = self.timeline.difference_range(length, x.length + before)
        if added is None:
            raise CannotStream(f"it turns the length {x.length} into {length}, which is more than a change at the ends")
        least_delay = self.timeline.least_delay(length)
        if before == 0 and added == (0, 0) and x.delay >= least_delay:
            return x._replace(length=length)
        if len(x.borders) >= _MAX_NESTED_BORDERS:
            x = self.delayed(x)
        delay = max(x.delay - before, least_delay)
        if before <= 0 and added[1] <= 0:
            mode, fill = "constant", 0
        return x._replace(delay=delay, length=length, border=Border(before, max(added[1], 0), mode, fill, x))

    def read(self, x: Streamed, span: Span, extent: int = 1) -> Value:
        """Return the positions of a span, which must not end after the newest chunk does.

        Args:
            x: The tensor.
            span: The positions.
            extent: A promise that each position that matters lies in a window of this many positions, which is within
                both the span and the tensor. A border of copies then needs less history.
        """
        assert span.per_step == x.per_step and span.end <= x.per_step - x.delay
        if (x, span, extent) not in self._reads:
            is_newest_chunk = x.border is None and span == x.newest
            self._reads[x, span, extent] = x.value if is_newest_chunk else self._build_read(x, span, extent)
        return self._reads[x, span, extent]

    def masked(
        self, x: Streamed, span: Span, fill: float | Value, at_start: bool = True, at_end: bool = True, extent: int = 1
    ) -> Value:
        """Read a span of a tensor, with `fill` in the positions before its start, after its end, or both."""
        if not x.has_own_axis:
            return _merge_time(self.masked(_with_own_axis(x), span, fill, at_start, at_end, extent), x, span)
        value = self.read(x, span, extent)
        at_start = at_start and span.first < 0 and not (_is_zero(fill) and _starts_with_zeros(x))
        if not at_start and not at_end:
            return value
        is_real = self.clock.is_real(span, at_start, x.length if at_end else None)
        filler = fill if isinstance(fill, Value) else constant(number_as_array(fill, value.dtype))
        return select(along_axis(is_real, x.axis, value.ndim), value, filler)

    def _build_read(self, x: Streamed, span: Span, extent: int) -> Value:
        if not x.has_own_axis:
            return _merge_time(self.read(_with_own_axis(x), span), x, span)
        if x.border is not None:
            return self._read_with_border(x.border, span._replace(first=span.first - x.border.before), extent)
        buffer, history = self._with_history(x, max(-x.delay - span.first, 0))
        return slice_axis(buffer, x.axis, span.first + x.delay + history, span.count)

    def _read_with_border(self, border: Border, span: Span, extent: int) -> Value:
        """Read a span of the border's source that may reach past its ends."""
        x, fill = border.source, border.fill
        if border.mode in ("edge", "reflect"):
            return self._read_with_copies(border, span, extent)
        if border.mode == "given":
            assert isinstance(fill, Value)
            first = -border.before if border.before else self.clock.length(x.length)
            indices = clamp(self.clock.positions(span) - first, 0, (border.before or border.after) - 1)
            fill = ops.Gather(axis=x.axis)(fill, indices)
        return self.masked(x, span, fill, border.before > 0, border.after > 0, max(extent - border.after, 1))

    def _read_with_copies(self, border: Border, span: Span, extent: int) -> Value:
        """Read all positions that those outside the source may copy, and then pick from them."""
        x = border.source
        furthest_copy = border.after * (2 if border.mode == "reflect" else 1)  # This counts back from the last pad.
        first = span.first - max(furthest_copy - (extent - 1), 0)
        wide = Span(x.per_step, first, x.per_step - x.delay - first)
        positions, last = self.clock.positions(span), self.clock.length(x.length) - 1
        if border.mode == "reflect":
            positions = ops.Max()(positions, 0 - positions)
            copied = ops.Min()(positions, last * 2 - positions)
        else:
            copied = ops.Min()(ops.Max()(positions, 0), last)
        indices = clamp(copied - self.clock.start(wide), 0, wide.count - 1)
        return ops.Gather(axis=x.axis)(self.read(x, wide), indices)

    def _with_history(self, x: Streamed, needed: int) -> tuple[Value, int]:
        """Return the newest chunk with at least so many earlier positions in front, and the number of those."""
        if not needed:
            return x.value, 0
        number = self._numbers.setdefault((x.value, x.axis), len(self._numbers))
        self.histories[number] = max(self.histories.get(number, 0), needed)
        history = max(needed, self._planned_histories.get(number, 0))
        if (number, history) not in self._buffers:
            dims: Sequence[Dim] = with_dim(x.value.tensor_type.dims, x.axis, as_dim(history))
            state = self.states.new("history", x.value.dtype, dims)
            buffer = self._buffers[number, history] = ops.Concat(axis=x.axis)(state, x.value)
            self.states.update(state, slice_axis(buffer, x.axis, x.per_step, history))
        return self._buffers[number, history], history


def _with_own_axis(x: Streamed) -> Streamed:
    """Split an axis in which time is merged with other sizes into the three axes `[outer, time, inner]`."""
    dims = x.value.tensor_type.dims
    split = [*dims[: x.axis], x.outer, as_dim(x.per_step), x.inner, *dims[x.axis + 1 :]]
    return Streamed(reshape_to(x.value, split), x.axis + 1, x.per_step, x.delay, x.length)


def _merge_time(value: Value, x: Streamed, span: Span) -> Value:
    """Merge the three axes again, in a span that was read from `_with_own_axis(x)`."""
    return reshape_to(value, with_dim(x.value.tensor_type.dims, x.axis, x.outer * x.inner * span.count))


def _is_zero(fill: float | Value) -> bool:
    return not isinstance(fill, Value) and fill == 0


def _starts_with_zeros(x: Streamed) -> bool:
    """Return whether reading a tensor before its start gives zeros, as it does from a state that is still new."""
    for border in x.borders:
        if border.mode != "constant" or border.before < 0:
            return False
        if border.before > 0:
            return _is_zero(border.fill)
        x = border.source
    return x.delay == 0


def slice_axis(x: Value, axis: int, start: int, count: int) -> Value:
    """Return a run of positions along an axis, without a node if that is all of them."""
    if start == 0 and x.tensor_type.dims[axis] == count:
        return x
    return ops.Slice()(x, [start], [start + count], [axis])
