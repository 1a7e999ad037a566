"""Small sizes that fit some facts."""

from collections.abc import Iterable, Iterator

from opgraph.dims.atoms import Symbol
from opgraph.dims.conditions import evaluate_condition
from opgraph.dims.facts import Facts
from opgraph.dims.polynomial import atom_order
from opgraph.dims.solver import SizeSet

_MAX_CANDIDATES = 64  # above the size that is aimed at
_MAX_STEPS = 20_000


def find_example(facts: Facts, wanted: Iterable[Symbol], least: int) -> dict[Symbol, int] | None:
    """A size for each symbol: from `least` on, and all different, where the facts allow. None if none is found."""
    needed = set(wanted)
    while more := {s for each in facts.relations if each.variables & needed for s in each.variables} - needed:
        needed |= more
    symbols = sorted(needed, key=atom_order)
    sizes: dict[Symbol, int] = {}
    choices: list[Iterator[int]] = []
    for _ in range(_MAX_STEPS):
        if len(sizes) == len(symbols):
            return sizes
        symbol = symbols[len(sizes)]
        if len(choices) == len(sizes):
            choices.append(_candidates(facts.sizes(symbol), least + len(sizes)))
        if (size := next(choices[-1], None)) is None:
            choices.pop()
            if not sizes:
                break
            sizes.popitem()
            continue
        sizes[symbol] = size
        settled = (each for each in facts.relations if symbol in each.variables and each.variables <= sizes.keys())
        if not all(evaluate_condition(each, sizes) for each in settled):
            sizes.popitem()
    return None


def _candidates(allowed: SizeSet, aim: int) -> Iterator[int]:
    size = allowed.at_or_above(aim)
    for _ in range(_MAX_CANDIDATES):
        if size is None:
            break
        yield size
        size = allowed.at_or_above(size + 1)
    yield from (size for size in reversed(range(aim)) if allowed.at_or_above(size) == size)
