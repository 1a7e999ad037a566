"""Passes, and running them in order."""

import re
import time
from collections.abc import Iterable
from typing import NamedTuple

import attrs

from ..errors import LimitError
from ..graph import Graph
from ..progress import track


class Pass:
    """A change to a graph, made in place, that keeps what the graph computes."""

    @property
    def name(self) -> str:
        """By default the class's name, as in `fold-constants`."""
        return re.sub(r"(?<=.)(?=[A-Z])", "-", type(self).__name__).lower()

    def run(self, graph: Graph) -> bool:
        """Apply the pass, and say whether it changed anything."""
        raise NotImplementedError


class PassRun(NamedTuple):
    """One run of one pass."""

    name: str
    changed: bool
    seconds: float


def timed_run(step: Pass, graph: Graph) -> PassRun:
    start = time.perf_counter()
    changed = bool(step.run(graph))
    return PassRun(step.name, changed, time.perf_counter() - start)


@attrs.frozen
class PassReport:
    """Every run, in order. True if any changed the graph."""

    runs: tuple[PassRun, ...]

    @property
    def changed(self) -> bool:
        """Whether any pass changed the graph."""
        return any(run.changed for run in self.runs)

    @property
    def seconds(self) -> dict[str, float]:
        """Total time by pass."""
        totals: dict[str, float] = {}
        for run in self.runs:
            totals[run.name] = totals.get(run.name, 0) + run.seconds
        return totals

    def __bool__(self) -> bool:
        return self.changed


class PassManager:
    """Runs passes in order; with `fixed_point`, round after round until none of them changes anything."""

    def __init__(self, passes: Iterable[Pass], *, fixed_point: bool = False, max_rounds: int = 100) -> None:
        self.passes, self.fixed_point, self.max_rounds = list(passes), fixed_point, max_rounds

    def run(self, graph: Graph) -> PassReport:
        """Apply the passes to the graph."""
        runs: list[PassRun] = []
        for number in range(1, self.max_rounds + 1):
            runs += [timed_run(step, graph) for step in track(self.passes, f"Round {number}")]
            if not self.fixed_point or not any(run.changed for run in runs[-len(self.passes) :]):
                return PassReport(tuple(runs))
        busy = dict.fromkeys(run.name for run in runs[-len(self.passes) :] if run.changed)
        raise LimitError(f"no fixed point after {self.max_rounds} rounds; still changing the graph: {', '.join(busy)}")
