"""Knows the length of each tensor as a function of the recording's length, and what follows from that for a chunk."""

import math
from fractions import Fraction

import numpy as np

from opgraph.dims import Dim
from opgraph.dims.atoms import Symbol
from opgraph.dims.expr import as_dim, evaluate_dim
from opgraph.dims.facts import Facts
from opgraph.dims.solver import Trend, trend_of
from opgraph.errors import AdaptationError
from opgraph.types import Array

_MAX_TRIED_LENGTHS = 2**22


class ChunkDoesNotFit(Exception):
    """A step would have no whole number of positions somewhere, unless the chunk is `factor` times as long."""

    def __init__(self, factor: int) -> None:
        super().__init__(factor)
        self.factor = factor


def whole_steps(count: int, stride: int) -> int:
    """Return `count / stride`, or raise `ChunkDoesNotFit` if that is not whole."""
    if count % stride:
        raise ChunkDoesNotFit(stride // math.gcd(count, stride))
    return count // stride


class Timeline:
    """Answers questions about lengths, which are formulas of the one symbol along which the model streams.

    Past some threshold, such a formula is a line plus something periodic. So trying every length up to the threshold
    plus a period settles a question for all lengths.

    Attributes:
        symbol: The length of the recording.
        chunk: How much of it one step takes.
        facts: What is known of the sizes whenever the old model runs.
    """

    def __init__(self, symbol: Symbol, chunk: int, facts: Facts) -> None:
        self.symbol, self.chunk, self.facts = symbol, chunk, facts
        self._least_delays: dict[Dim, int] = {}

    def depends_on_time(self, dim: Dim) -> bool:
        """Return whether a size depends on the length of the recording."""
        return self.symbol in dim.variables

    def trend(self, length: Dim) -> Trend:
        """Return how a length behaves in long recordings. It must grow in step with them."""
        trend = trend_of(length) if length.variables == {self.symbol} else None
        if trend is None or trend.slope <= 0:
            raise AdaptationError(f"the size {length} does not grow in proportion to {self.symbol.name} alone")
        return trend

    def per_step(self, length: Dim) -> int:
        """Return how many positions each step adds to a tensor of this length."""
        trend = self.trend(length)
        count = Fraction(trend.slope) * self.chunk
        if count.denominator != 1:
            raise ChunkDoesNotFit(count.denominator)
        # Each further chunk must add the same number, or a step could not tell the end from its counters.
        sizes = self._sizes_to_try(length)[trend.start :]
        if np.any(self._evaluate(length, sizes + self.chunk) - self._evaluate(length, sizes) != int(count)):
            whole_steps(self.chunk, trend.period)
        return int(count)

    def least_delay(self, length: Dim) -> int:
        """Return the least delay with which a step holds no position that the recording's end could still take away.

        `x[:-3]` needs a delay of 3, although it reads nothing ahead: whether a position exists is known only 3 later.
        """
        if length not in self._least_delays:
            sizes = self._sizes_to_try(length)[self.chunk :]
            # A step judges by the length so far, so whole numbers of chunks count too.
            sizes = sizes[self._are_accepted(sizes) | (sizes % self.chunk == 0)]
            produced = sizes // self.chunk * self.per_step(length)
            self._least_delays[length] = int(np.max(produced - self._evaluate(length, sizes)))
        return self._least_delays[length]

    def overhang(self, length: Dim) -> int:
        """Return by how much a length can exceed its share of the recording's length."""
        sizes, slope = self._sizes_to_try(length), Fraction(self.trend(length).slope)
        return int(np.max(self._evaluate(length, sizes) - sizes * slope.numerator // slope.denominator))

    def difference_range(self, a: Dim | int, b: Dim | int) -> tuple[int, int] | None:
        """Return the least and the greatest `a - b` over the accepted lengths, or None if that is not bounded."""
        difference = as_dim(a) - b
        if difference.value is not None:
            return difference.value, difference.value
        trend = trend_of(difference) if difference.variables == {self.symbol} else None
        if trend is None or trend.slope:
            return None
        sizes = self._sizes_to_try(difference)
        values = self._evaluate(difference, sizes[self._are_accepted(sizes)])
        return int(values.min()), int(values.max())

    def are_equal(self, a: Dim, b: Dim) -> bool:
        """Return whether two lengths are equal for every recording that the old model accepts."""
        return self.difference_range(a, b) == (0, 0)

    def _sizes_to_try(self, dim: Dim) -> Array:
        """Return the lengths from 0 to the point where a formula, the chunks and the accepted lengths repeat."""
        trend, accepted = trend_of(dim), self.facts.sizes(self.symbol)
        assert trend is not None
        threshold = max(trend.start, accepted.start, accepted.lower, self.chunk)
        count = threshold + math.lcm(trend.period, accepted.period, self.chunk) + 1
        if count > _MAX_TRIED_LENGTHS:
            raise AdaptationError(f"the size {dim} takes more than {_MAX_TRIED_LENGTHS:,} positions to repeat")
        return np.arange(count)

    def _are_accepted(self, sizes: Array) -> Array:
        accepted = self.facts.sizes(self.symbol)
        return np.fromiter(map(accepted.has, sizes.tolist()), bool, len(sizes))

    def _evaluate(self, dim: Dim, sizes: Array) -> Array:
        return np.asarray(evaluate_dim(dim, {self.symbol: sizes}))
