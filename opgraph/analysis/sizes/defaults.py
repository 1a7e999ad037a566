"""Guesses the sizes that people usually give a model's inputs, such as 224 for the side of an image.

The guesses come from the inputs' ranks and element types, and from the symbols' names, unless the model's metadata
states the sizes. They are only targets for a search among the valid sizes, so a bad guess gives an odd example, but
never an invalid one.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from opgraph.dims import Condition, symbol
from opgraph.dims.conditions import ConditionKind, disjuncts
from opgraph.dims.search import NearestSearch
from opgraph.dims.solver import SizeSet
from opgraph.types import TensorType

_IMAGE_SIDE = 224
_VOLUME_SIDE = 64
_AUDIO_SAMPLES = 16_000
_TOKENS = 128
_BATCH_NAME = re.compile(r"[nb]|bs|.*batch.*", re.IGNORECASE)

_MAX_HALVINGS = 12
_LOPSIDED_RATIO = 4  # Sizes are lopsided if one of them is this many times smaller than its target.
_DISTINCT_STEP_DIVISOR = 7  # To make lengths differ, each is a further seventh above its usual value.
_DISTINCT_STEP_COUNT = 16  # After this many lengths the steps start again, so that the tensors stay of a usual size.
_MAX_DISTINCT_TRIES = 64  # How many unused sizes are tried for a symbol that repeats another's size.


def is_batch_name(name: str) -> bool:
    """Return whether a symbol has one of the usual names for a number of samples, such as `N` or `batch_size`."""
    return _BATCH_NAME.fullmatch(name) is not None


class DefaultSizes:
    """The usual size of each symbol of a model, and valid sizes near those.

    Args:
        inputs: The types of the model's inputs.
        symbols: The names of the inputs' symbols.
        conditions: What the model needs of the sizes. These show which symbols are meant to be equal, or to add up.
        stated: The sizes that the model's metadata gives to some symbols, which take the place of guesses.
    """

    def __init__(
        self,
        inputs: Sequence[TensorType],
        symbols: Sequence[str],
        conditions: Sequence[Condition],
        stated: Mapping[str, int],
    ) -> None:
        inputs = [input_type for input_type in inputs if input_type.known_dims]
        self._batch_symbols = set(filter(is_batch_name, symbols))
        if not self._batch_symbols:
            first_dims = [input_type.dims[0] for input_type in inputs if input_type.rank > 1]
            self._batch_symbols = {name for dim in first_dims for name in dim.symbols}
        self._usual_lengths = dict.fromkeys(symbols, _TOKENS)
        for input_type in reversed(inputs):  # In this order, the first input that has a symbol overrides the others.
            free_dims = [dim for dim in input_type.dims if dim.symbols - self._batch_symbols]
            for dim in free_dims:
                self._usual_lengths.update(dict.fromkeys(dim.symbols, _usual_length(input_type, len(free_dims))))
        self._usual_lengths.update(stated)
        self._batch_symbols -= stated.keys()
        self._equal_to = dict(_equal_symbols(conditions, {name: index for index, name in enumerate(symbols)}))
        self._sum_of = dict(_summed_symbols(conditions))

    def candidates(self, search: NearestSearch, batch: int, scale: float, distinct: bool) -> Iterator[dict[str, int]]:
        """Yield valid sizes for all symbols, the most usual first.

        The targets are halved again and again, in case the model has an upper limit. Lopsided sizes, where one symbol
        has shrunk to make room for another, come late, and at most one set of sizes with a 0 in it comes last.

        Args:
            search: Finds valid sizes near a target.
            batch: The target for batch sizes.
            scale: A factor for all the other targets.
            distinct: Whether different symbols should have different sizes, where the model allows.
        """
        lopsided, with_zero = [], []
        for halvings in range(_MAX_HALVINGS):
            targets = search.snap_to_sets(self._targets(batch, scale / 2**halvings, distinct))
            sizes = search.find(targets, fixed=set())
            if sizes is None:
                continue
            if 0 in sizes.values():
                with_zero.append(sizes)
            elif any(_LOPSIDED_RATIO * sizes[name] < target for name, target in targets.items()):
                lopsided.append(sizes)
            elif any(sizes[name] < sum(sizes[part] for part in parts) for name, parts in self._sum_of.items()):
                lopsided.append(sizes)  # An upper limit has cut a sum short, but not its parts.
            else:
                yield self._make_distinct(search, sizes) if distinct else sizes
        for sizes in lopsided:
            yield self._make_distinct(search, sizes) if distinct else sizes
        yield from with_zero[:1]

    def _targets(self, batch: int, scale: float, distinct: bool) -> dict[str, int]:
        """Return the size to aim at for each symbol, whether or not it is valid."""
        targets: dict[str, int] = {}
        length_count = 0
        for name, usual_length in self._usual_lengths.items():
            if name in self._equal_to:
                targets[name] = targets[self._equal_to[name]]
            elif name in self._batch_symbols:
                targets[name] = batch
            else:
                spread = 1 + length_count % _DISTINCT_STEP_COUNT / _DISTINCT_STEP_DIVISOR if distinct else 1
                targets[name] = max(round(usual_length * scale * spread), 1)
                length_count += 1
        sums = {name: sum(targets[part] for part in parts) for name, parts in self._sum_of.items()}
        return targets | sums

    def _make_distinct(self, search: NearestSearch, sizes: dict[str, int]) -> dict[str, int]:
        """Move each symbol that repeats an earlier size to a nearby valid one, so that confusing the two would show."""
        sizes, seen = dict(sizes), set[int]()
        unused = _UnusedSizes(sizes)
        for name in self._usual_lengths:
            if name in self._equal_to:
                continue
            if sizes[name] in seen:
                for size in unused.near(search.sets[name], sizes[name]):
                    if search.allows_change(sizes, name, size):
                        sizes[name] = size
                        unused.take(size)
                        break
            seen.add(sizes[name])
        return sizes


class _UnusedSizes:
    """Finds sizes that no symbol has yet.

    Many symbols may start from one size, such as a batch of 2. Each search goes on from where the last one stopped, so
    that the sizes which have been taken meanwhile are not walked through again.
    """

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._taken = set(sizes.values())
        self._reach = 2 * len(sizes) + 4  # This many members are enough to give every symbol one of its own.
        # For a set and a size in it: the unused members that were found last time, and the members beyond those.
        self._searches: dict[tuple[SizeSet, int], tuple[list[int], Iterator[int]]] = {}

    def near(self, allowed: SizeSet, size: int) -> list[int]:
        """Return some unused members of a set, the nearest to `size` first."""
        if (allowed, size) not in self._searches:
            self._searches[allowed, size] = [], itertools.islice(allowed.outward_from(size), self._reach)
        found, beyond = self._searches[allowed, size]
        unused = itertools.filterfalse(self._taken.__contains__, itertools.chain(found, beyond))
        found[:] = list(itertools.islice(unused, _MAX_DISTINCT_TRIES))
        return found

    def take(self, size: int) -> None:
        self._taken.add(size)


def _usual_length(input_type: TensorType, free_axis_count: int) -> int:
    """Guess whether an input is text, sound, a volume or an image, and return the usual length of such an axis.

    `free_axis_count` is the number of its axes that have a symbol other than the batch size.
    """
    rank, dims = input_type.rank, input_type.dims
    if not input_type.dtype.is_float and rank < 3:
        return _TOKENS
    if rank == 2 or (rank == 3 and dims[1] == 1):
        return _AUDIO_SAMPLES
    if rank == 5 and free_axis_count > 1:
        return _VOLUME_SIDE
    if rank in (3, 4):
        has_color_axis = dims[-3].value in (1, 3) or dims[-1].value in (1, 3)
        ends_in_features = dims[-1].value not in (None, 1, 3)  # An example is [batch, tokens, 768].
        if (free_axis_count > 1 or has_color_axis) and not ends_in_features:
            return _IMAGE_SIDE
    return _TOKENS


def _equal_symbols(conditions: Sequence[Condition], positions: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Yield `(later, earlier)` for each two symbols that are meant to be equal, even if one may also be 1."""
    for condition in conditions:
        for part in disjuncts(condition):
            # The dim `A - B` has a complexity of 3: two symbols, and the coefficient -1.
            is_difference = sorted(part.dim.terms.values()) == [-1, 1] and part.dim.complexity == 3
            if part.kind is ConditionKind.EQ and is_difference and len(part.symbols) == 2:
                earlier, later = sorted(part.symbols, key=positions.__getitem__)
                yield later, earlier


def _summed_symbols(conditions: Sequence[Condition]) -> Iterator[tuple[str, frozenset[str]]]:
    """Yield each symbol that is meant to be the sum of others, together with those others.

    For example, the length of an attention mask is the number of past tokens plus the number of new ones.
    """
    for condition in conditions:
        for part in disjuncts(condition):
            if part.kind not in (ConditionKind.EQ, ConditionKind.GE) or len(part.symbols) < 3:
                continue
            names = part.symbols
            ones = dict.fromkeys(names, 1)
            for name in sorted(names):
                if part.dim.evaluate(ones | {name: len(names) - 1}):
                    continue  # One example rules out most symbols, and is far cheaper than substituting formulas.
                others = names - {name}
                at_sum = part.dim.substitute({name: sum(map(symbol, others))})
                # The other symbols may have bounds. They are replaced by unbounded ones too, so that they cancel.
                if at_sum.substitute({other: symbol(other) for other in others}) == 0:
                    yield name, others
