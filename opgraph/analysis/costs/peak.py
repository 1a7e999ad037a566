"""Finds the moments of a run at which the memory in use may be at its peak.

Which moment is the worst may depend on the sizes, so each one is a candidate unless it clearly needs no more than
another. A model with many inputs can have many candidates, each of which is a long sum. So no sum is stored. A moment
is a position in the list of changes to the memory, and two moments are compared by the changes between them.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping

from opgraph.analysis.costs.memory import MemoryChange
from opgraph.analysis.costs.totals import Total, as_multiple
from opgraph.dims import Dim
from opgraph.dims.keys import NamedSizes

_RECENT_PEAKS = 16  # A new candidate is compared with only this many others, to keep the work linear.

_Change = tuple[int, int]  # The number of a unit of `Total`, and how many of it are allocated, or freed if negative.


class PeakCandidates:
    """The memory in use just after each step of a run, without the moments that clearly need less than another.

    Attributes:
        units: The units that the candidates are sums of.
    """

    def __init__(self, steps: Iterable[MemoryChange]) -> None:
        unit_numbers: dict[Dim, int] = {}
        self._changes: list[_Change] = []

        def record(sizes: list[Dim], sign: int) -> None:
            for unit, multiple in map(as_multiple, sizes):
                if multiple:
                    self._changes.append((unit_numbers.setdefault(unit, len(unit_numbers)), sign * multiple))

        candidates: list[_Moment] = []
        for allocated, freed in steps:
            record(allocated, 1)
            recent = candidates[-_RECENT_PEAKS:]
            if not any(moment.covers_present() for moment in reversed(recent)):
                candidates[-_RECENT_PEAKS:] = [moment for moment in recent if not moment.is_covered_by_present()]
                candidates.append(_Moment(self._changes))
            record(freed, -1)
        self.units = list(unit_numbers)
        self._positions = [moment.position for moment in candidates]

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[Total]:
        """Yield each candidate as a sum. That takes long if there are many, which the other methods avoid."""
        in_use = Total()
        for start, end in itertools.pairwise([0, *self._positions]):
            self._apply(self._changes[start:end], in_use)
            yield in_use.copy()

    def highest_at(self, sizes: Mapping[str, int]) -> Total:
        """Return the first candidate that is greatest at some sizes. A unit that needs other symbols counts as 0."""
        sizes = NamedSizes(sizes)
        values = [unit.evaluate(sizes) or 0 for unit in self.units]
        in_use = [0, *itertools.accumulate(values[number] * multiple for number, multiple in self._changes)]
        highest = Total()
        self._apply(self._changes[: max(self._positions, key=in_use.__getitem__)], highest)
        return highest

    def _apply(self, changes: Iterable[_Change], total: Total) -> None:
        for number, multiple in changes:
            total.add_unit(self.units[number], multiple)


class _Moment:
    """A moment of a run, which can be compared with the present one while the list of changes grows.

    One moment *covers* another if at least as many of each unit are in use at it.

    Attributes:
        position: The number of changes before the moment.
    """

    def __init__(self, changes: list[_Change]) -> None:
        self.position = self._counted = len(changes)
        self._changes = changes
        self._growth: dict[int, int] = {}  # How many more of each unit are in use now. No entry is 0.
        self._grown_count = 0  # The number of positive entries.

    def covers_present(self) -> bool:
        self._catch_up()
        return not self._grown_count

    def is_covered_by_present(self) -> bool:
        self._catch_up()
        return self._grown_count == len(self._growth)

    def _catch_up(self) -> None:
        """Count the changes that were made since the last comparison."""
        for number, multiple in self._changes[self._counted :]:
            before = self._growth.pop(number, 0)
            after = before + multiple
            if after:
                self._growth[number] = after
            self._grown_count += (after > 0) - (before > 0)
        self._counted = len(self._changes)
