"""Builds the nodes that tell a step where it lies in the recording.

Two counters are enough: the steps before this one, and the positions that have been missing from the chunks since the
input ended. From them follows the length of the input so far, which is its true length once it has ended.

A stream may run for ever, so both counters stop at a limit. That changes no mask, since past the start it only matters
how far a step is from the end.
"""

import functools
from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.dims import Dim
from opgraph.graph import Value
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.formulas import InputFormulas
from opgraph.ops.building.helpers import cast_to
from opgraph.transforms.stream.states import States
from opgraph.transforms.stream.timeline import Timeline
from opgraph.types import ElementType


def divide_up(dividend: int, divisor: int) -> int:
    """Return the quotient, rounded up."""
    return -(-dividend // divisor)


class Span(NamedTuple):
    """A run of positions that moves on with each step. In step `k` it starts at `k*per_step + first`.

    Attributes:
        per_step: How far it moves in one step.
        first: Where it starts in step 0. That is negative if it reaches back before the recording.
        count: How many positions it has.
    """

    per_step: int
    first: int
    count: int

    @property
    def end(self) -> int:
        """The position after the last one, in step 0."""
        return self.first + self.count


class Clock:
    """Builds positions and masks. Equal ones are built once. All results are int64 or bool vectors.

    Args:
        timeline: The lengths.
        real_count: The step's `int32[1]` input that says how many positions of the chunk are real.
        states: Where the counters are kept.
    """

    def __init__(self, timeline: Timeline, real_count: Value, states: States) -> None:
        self._timeline, self._states = timeline, states
        self._steps_state = states.new("steps", ElementType.INT32, [1])
        self._missing_state = states.new("missing", ElementType.INT32, [1])
        self._steps = cast_to(self._steps_state, ElementType.INT64)

        chunk, missing_before = timeline.chunk, cast_to(self._missing_state, ElementType.INT64)
        real = clamp(cast_to(real_count, ElementType.INT64), 0, chunk)
        real = ops.Where()(ops.Less()(missing_before, [1]), real, [0])  # Nothing can follow the end.
        self._missing = missing_before + chunk - real
        length_so_far = (self._steps + 1) * chunk - self._missing
        self._formulas = InputFormulas({timeline.symbol: length_so_far}, timeline.facts)

        self._steps_at_start = 0  # From this step on, no span reaches back before the recording.
        self._irregular_length = 0  # From this length of the recording on, all lengths follow their trends.
        self.start = functools.cache(self._build_start)
        self.positions = functools.cache(self._build_positions)
        self.is_real = functools.cache(self._build_is_real)

    def length(self, length: Dim) -> Value:
        """Return a tensor's length as far as it is known. Use it only together with `start` or `positions`."""
        self._irregular_length = max(self._irregular_length, self._timeline.trend(length).start)
        return self._formulas.vector([length])

    def _build_start(self, span: Span) -> Value:
        """Build the first position of a span in this step."""
        self._steps_at_start = max(self._steps_at_start, divide_up(-span.first, span.per_step) + 1)
        return self._steps * span.per_step + span.first

    def _build_positions(self, span: Span) -> Value:
        return self.start(span) + int64_constant(np.arange(span.count))

    def _build_is_real(self, span: Span, checks_start: bool, length: Dim | None) -> Value:
        """Build a mask of the positions that lie within a tensor. The end is checked if a length is given."""
        positions, tests = self.positions(span), []
        if checks_start:
            tests.append(ops.Less()([-1], positions))
        if length is not None:
            tests.append(ops.Less()(positions, self.length(length)))
        return functools.reduce(ops.And(), tests)

    def real_range(self, span: Span, length: Dim) -> Value:
        """Return the indices at which the real positions of a span start and end, as `int32[2]`."""
        bounds = ops.Concat(axis=0)(int64_constant([0]), self.length(length)) - self.start(span)
        return cast_to(clamp(bounds, 0, span.count), ElementType.INT32)

    def finish(self, steps_to_flush: int) -> None:
        """Give the counters their next values. All outputs must have ended so many steps after the input has."""
        chunk = self._timeline.chunk
        step_limit = max(self._steps_at_start, divide_up(self._irregular_length, chunk)) + steps_to_flush + 1
        for state, value, limit in (
            (self._steps_state, self._steps + 1, step_limit),
            (self._missing_state, self._missing, (steps_to_flush + 1) * chunk),
        ):
            self._states.update(state, cast_to(ops.Min()(value, [limit]), ElementType.INT32))


def clamp(x: Value, least: int, greatest: int) -> Value:
    """Return integers limited to a range."""
    return ops.Min()(ops.Max()(x, least), greatest)
