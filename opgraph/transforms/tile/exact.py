"""Checks a length that the caller demands for every tile, and explains why it does not work if it does not.

`placement` decides whether such tiles can cover the outputs. This module finds the reason for a refusal, and the
nearest lengths that work for the same whole input. Every length that it suggests has been planned in full.
"""

from collections.abc import Iterable
from itertools import islice

from opgraph.errors import AdaptationError
from opgraph.transforms.tile.lengths import LONGER, SHORTER, Planner
from opgraph.wording import join_words

_MAX_LENGTHS_TRIED = 16  # How many of the closest lengths that the model accepts are planned, in each direction.
_MAX_DISTANCE = 1024  # How far to look for those.
_MAX_TRIED_ON_GRID = 4  # How many are planned after that, of the lengths that let the last tile end at the border.

_STATIC_ADVICE = "`opgraph static` or `og.make_static` gives a model of fixed shapes that takes shorter inputs"


def check_exact_length(planner: Planner, symbol: str, length: int) -> None:
    """Raise an `AdaptationError` unless tiles of precisely this length give the result of a run on the whole."""
    size = planner.whole.sizes[symbol]
    tile_sizes = planner.whole.sizes | {symbol: length}
    node = None
    if problems := planner.valid_sizes.exceeded(tile_sizes) or planner.valid_sizes.violations(tile_sizes):
        reason = f"the model does not accept that size, as {problems[0]}"
        nearest = _nearest_working_lengths(planner, symbol, length)
    else:
        try:
            if planner.cuts_for(symbol, length) is not None:
                return
        except AdaptationError as error:
            nearest = _nearest_working_lengths(planner, symbol, length)
            if nearest == [size] and length < size:  # The model cannot be cut, whatever the length.
                raise
            reason, node = str(error), error.node
        else:
            nearest = _nearest_working_lengths(planner, symbol, length)
            reason = _why_outputs_are_missed(planner, symbol, length, nearest)

    choices = join_words([f"{symbol}={other}" for other in nearest], "or")
    refusal = AdaptationError(f"tiles of exactly {symbol}={length} do not work for {symbol}={size}: {reason}")
    refusal.node = node
    refusal.add_note(f"The nearest size found to work for this input is {choices}.")
    grid = planner.grid(symbol)
    if length > size:
        refusal.add_note(f"To keep {symbol}={length}, {_STATIC_ADVICE}.")
    elif not problems and nearest[0] < length and (missing := (length - size) % grid):
        padding = f"pad the input to {symbol}={size + missing} yourself, which changes the outputs near its end"
        refusal.add_note(f"To keep {symbol}={length}, {padding}.")
    raise refusal


def _why_outputs_are_missed(planner: Planner, symbol: str, length: int, nearest: list[int]) -> str:
    """Return why tiles of a length that the model accepts leave some outputs without a right value."""
    size, grid = planner.whole.sizes[symbol], planner.grid(symbol)
    is_on_grid = (size - length) % grid == 0
    if length > size and is_on_grid:
        return "the input is shorter than a tile, and padding it at either end would change some outputs"
    if length < size and (is_on_grid or nearest[0] >= length + grid):
        return "the tile is too small for the overlap that the model needs"
    return (
        f"tiles start at multiples of {grid}, so none ends where the input does, "
        "and padding the input would change the last outputs"
    )


def _nearest_working_lengths(planner: Planner, symbol: str, length: int) -> list[int]:
    """Return a working length below this one and one above it, as far as they are found. There is at least one."""
    size = planner.whole.sizes[symbol]

    def first_working(lengths: Iterable[int], limit: int) -> int | None:
        accepted = (other for other in lengths if planner.accepts(symbol, other))
        return next((other for other in islice(accepted, limit) if _works(planner, symbol, other)), None)

    below = first_working(range(length - 1, 0, -1)[:_MAX_DISTANCE], _MAX_LENGTHS_TRIED)
    above = first_working(range(length + 1, length + _MAX_DISTANCE), _MAX_LENGTHS_TRIED)
    if length > size:
        below = below or size
    else:
        below = below or first_working(planner.lengths_on_grid(symbol, length - 1, SHORTER), _MAX_TRIED_ON_GRID)
        above = above or first_working(planner.lengths_on_grid(symbol, length + 1, LONGER), _MAX_TRIED_ON_GRID)
        above = above or _least_working_length(planner, symbol, length)
    return [other for other in (below, above) if other is not None]


def _least_working_length(planner: Planner, symbol: str, too_short: int) -> int:
    """Return the least length on the grid that works, or that of the whole, which always does."""
    size = planner.whole.sizes[symbol]
    try:
        least = planner.least_working_length(symbol, too_short)
    except AdaptationError:
        return size
    return least if _works(planner, symbol, least) else size


def _works(planner: Planner, symbol: str, length: int) -> bool:
    if length == planner.whole.sizes[symbol]:
        return True
    if planner.valid_sizes.exceeded(planner.whole.sizes | {symbol: length}):
        return False
    try:
        return planner.cuts_for(symbol, length) is not None
    except AdaptationError:
        return False
