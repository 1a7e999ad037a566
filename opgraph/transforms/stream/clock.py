"""Builds the nodes that tell a step where it lies in the recording.

Two counters are enough: the steps before this one, and the positions that have been missing from the chunks since the
input ended. From them follows the length of the input so far, which is its true length once it has ended.

A stream may run for ever, so both counters stop at a limit. The step then takes the recording for one that is shorter
by whole chunks. That changes no mask, since past the start it only matters how far a step is from the end.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.dims import Dim
from opgraph.dims.atoms import Symbol
from opgraph.dims.expr import Function, from_atom, replace_symbols
from opgraph.dims.facts import NO_FACTS
from opgraph.dims.magnitude import AssumedSizes, magnitude
from opgraph.errors import AdaptationError
from opgraph.graph import Value
from opgraph.graph.window import ceil_div
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.formulas import InputFormulas
from opgraph.ops.building.helpers import cast_to
from opgraph.transforms.stream.states import States
from opgraph.transforms.stream.timeline import Timeline
from opgraph.types import ElementType

_MAX_NUMBER = 2**24  # OpenVINO takes the remainder of integers in float32, which holds every integer up to this one.


class Span(NamedTuple):
    """A run of positions that moves on with each step. In step `k` it starts at `k*per_step + first`.

    Attributes:
        per_step: How far it moves in one step.
        first: Where it starts in step 0. That is negative if it reaches back before the recording.
        count: How many positions it has.
    """

    per_step: int
    first: int
    count: int  # type: ignore[assignment]  # It hides the method `tuple.count`.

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
        # The length so far need not be one that the model accepts, so it gets a symbol of which nothing else is known.
        self._so_far = Symbol(timeline.symbol.name, 0, math.inf)
        self._formulas = InputFormulas({self._so_far: length_so_far}, NO_FACTS)
        self._lengths: set[Dim] = set()
        self._spans: set[Span] = set()

        self.start = functools.cache(self._build_start)
        self.positions = functools.cache(self._build_positions)
        self.is_real = functools.cache(self._build_is_real)

    def length(self, length: Dim) -> Value:
        """Return a tensor's length as far as it is known. Use it only together with `start` or `positions`."""
        self._lengths.add(length)
        return self._formulas.vector([self._in_length_so_far(length)])

    def _in_length_so_far(self, length: Dim) -> Dim:
        return replace_symbols(length, {self._timeline.symbol: from_atom(self._so_far)})

    def _build_start(self, span: Span) -> Value:
        """Build the first position of a span in this step."""
        self._spans.add(span)
        return self._steps * span.per_step + span.first

    def _build_positions(self, span: Span) -> Value:
        return self.start(span) + int64_constant(np.arange(span.count))

    def _build_is_real(self, span: Span, checks_start: bool, length: Dim | None) -> Value:
        """Build a mask of the positions that lie within a tensor. The end is checked if a length is given."""
        # The bounds are moved rather than the positions, which saves a pass over the span.
        start, indices, tests = self.start(span), int64_constant(np.arange(span.count)), []
        if checks_start:
            tests.append(ops.Less()(-1 - start, indices))
        if length is not None:
            tests.append(ops.Less()(indices, self.length(length) - start))
        return tests[0] if len(tests) == 1 else ops.And()(*tests)

    def real_range(self, span: Span, length: Dim) -> Value:
        """Return the indices at which the real positions of a span start and end, as `int32[2]`."""
        end = ops.Max()(self.length(length), 0)  # A formula can be negative for a recording that is too short.
        bounds = ops.Concat(axis=0)(int64_constant([0]), end) - self.start(span)
        return cast_to(clamp(bounds, 0, span.count), ElementType.INT32)

    def finish(self, steps_to_flush: int) -> None:
        """Give the counters their next values, once all positions and masks have been built.

        All outputs must have ended `steps_to_flush` steps after the input has.
        """
        chunk = self._timeline.chunk
        # The count stops only where no span reaches back before the recording, and all lengths follow their trends.
        # It goes on for a flush beyond that, since during a flush the length so far shrinks if the count stands still.
        past_start = [ceil_div(-span.first, span.per_step) + 1 for span in self._spans]
        past_thresholds = [ceil_div(self._timeline.trend(length).start, chunk) for length in self._lengths]
        step_limit = max([0, *past_start, *past_thresholds]) + steps_to_flush + 1
        self._check_numbers(step_limit + 1)
        for state, value, limit in (
            (self._steps_state, self._steps + 1, step_limit),
            (self._missing_state, self._missing, (steps_to_flush + 1) * chunk),
        ):
            self._states.update(state, cast_to(ops.Min()(value, [limit]), ElementType.INT32))

    def _check_numbers(self, steps: int) -> None:
        """Raise an `AdaptationError` if, within so many steps, a position could be too large for some runtime."""
        longest = steps * self._timeline.chunk
        numbers: list[float] = [longest]
        numbers += [steps * span.per_step + abs(span.first) + span.count for span in self._spans]
        for length in self._lengths:
            parts = _with_operands(self._in_length_so_far(length))
            numbers += [magnitude(part, AssumedSizes(longest, longest)) for part in parts]
        if max(numbers) > _MAX_NUMBER:
            raise AdaptationError(
                f"a step would count up to {math.ceil(max(numbers)):,} positions, but some runtimes are exact only up "
                f"to {_MAX_NUMBER:,}; the chunk or the model's delay is too long"
            )


def _with_operands(dim: Dim) -> Iterator[Dim]:
    """Yield a formula, and the operands of its divisions, minima and maxima at any depth."""
    yield dim
    for atoms in dim.terms:
        for atom in atoms:
            for operand in atom.operands if isinstance(atom, Function) else ():
                yield from _with_operands(operand)


def clamp(x: Value, least: int, greatest: int) -> Value:
    """Return integers limited to a range."""
    return ops.Min()(ops.Max()(x, least), greatest)
