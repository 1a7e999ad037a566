"""Arithmetic on the set of sizes that a symbol is padded to.

A `SizeSet` holds the sizes from `lower` to `upper` that a model accepts for one symbol. From `start` on it repeats
every `period`. Before that it may have irregular members, so its members up to the end of the first period describe it
fully. The multiples of 16, for example, have the period 16, and a size `H` is padded to `16*((H + 15)//16)`.
"""

from fractions import Fraction

from opgraph.dims import Dim, equal, maximum, minimum, prove, symbol
from opgraph.dims.expr import as_dim
from opgraph.dims.solver import SizeSet

_MAX_LISTED = 16  # The most members of a set that are handled one by one.
_NO_REPEAT = 2**31  # An irregular member is treated as one that repeats with this period, which no size reaches.


def leading_members(sizes: SizeSet, periods: int = 1, extra: int = 0) -> list[int]:
    """Return the members of the set that are below the end of its first `periods` periods plus `extra`."""
    end = int(min(sizes.upper + 1, max(sizes.start, sizes.lower) + periods * sizes.period + extra))
    return [size for size in range(sizes.lower, end) if sizes.has(size)]


def round_up_to_set(size: Dim, sizes: SizeSet) -> Dim | None:
    """Return a formula for the least member of the set that is not below `size`.

    The result is None if no padding is needed, because the set has every size from 1 up to its limit. If the set has
    too many members in a period, the formula rounds up to one of them and its repetitions only.
    """
    members = leading_members(sizes)
    end_of_first_period = min(max(sizes.start, sizes.lower) + sizes.period, sizes.upper + 1)
    has_no_gaps = len(members) == end_of_first_period - sizes.lower
    if sizes.lower <= 1 and has_no_gaps:
        return None
    if sizes.lower == sizes.upper:
        return maximum(size, sizes.lower)

    irregular = [member for member in members if member < sizes.start]
    if len(members) > _MAX_LISTED:
        repeating = [member for member in members if member >= sizes.start]
        members = [repeating[0] if repeating else members[-1]]
        irregular = []
    candidates = [
        _round_up_to_progression(size, member, _NO_REPEAT if member in irregular else sizes.period)
        for member in members
    ]
    rounded = minimum(*candidates)
    if len(irregular) == len(members):  # The set is finite. A size past its end is left for the model to refuse.
        return minimum(rounded, maximum(size, members[-1]))
    return rounded


def _round_up_to_progression(size: Dim, first: int, period: int) -> Dim:
    """Return a formula for the least of `first`, `first + period` and so on that is not below `size`."""
    # Each member is `remainder + period*periods`, for a number of periods from `min_periods` on.
    min_periods, remainder = divmod(first, period)
    periods = (size + (period - 1 - remainder)) // period
    # If the progression has all positive multiples of the period, any size from 1 on gives enough periods already.
    if first > period or remainder:
        periods = maximum(periods, min_periods)
    return remainder + period * periods


def constant_ratio(dim: Dim, name: str, sizes: SizeSet) -> Fraction | None:
    """Return the ratio of a dim to the symbol `name`, if it is proved to be the same for the sizes of the set.

    For `H//2` and the multiples of 16, that is 1/2. For `H//2 + 1` the result is None.
    """
    members = [member for member in leading_members(sizes, extra=1) if member > 0]
    ratio = Fraction(dim.evaluate({name: members[0]}) or 0, members[0])
    for member in members[:_MAX_LISTED]:
        repeats = member >= sizes.start and sizes.lower != sizes.upper
        # In the proof the symbol counts periods, so that `size` stands for all repetitions of the member.
        size = member + sizes.period * symbol(name) if repeats else as_dim(member)
        if not prove(equal(dim.substitute({name: size}) * ratio.denominator, size * ratio.numerator)):
            return None
    return ratio
