"""Passes, and running them in order."""

import re
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple, cast

import attrs

from opgraph.errors import LimitError, UsageError
from opgraph.graph import Graph
from opgraph.progress import track


class Pass:
    """A change to a graph, made in place, that keeps what the graph computes."""

    @property
    def name(self) -> str:
        """By default the class's name, as in `fold-constants`."""
        return re.sub(r"(?<=.)(?=[A-Z])", "-", type(self).__name__).lower()

    def run(self, graph: Graph) -> bool:
        """Apply the pass, and say whether it changed anything."""
        raise NotImplementedError

    def __repr__(self) -> str:
        settings = (f"{name.lstrip('_')}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({', '.join(settings)})"


class _FunctionPass(Pass):
    def __init__(self, function: Callable[[Graph], object]) -> None:
        if isinstance(function, type) or not callable(function):
            raise UsageError(
                f"expected a pass, such as RemoveDeadNodes(), or a function of a graph, found {function!r}"
            )
        self._function = function

    @property
    def name(self) -> str:
        return getattr(self._function, "__name__", "function").replace("_", "-")

    def run(self, graph: Graph) -> bool:
        before = graph.revision
        answer = self._function(graph)
        if isinstance(answer, Graph) and answer is not graph:
            raise UsageError(f"the pass {self.name} returned another graph, but must change the one that it is given")
        return graph.revision != before if answer is None or answer is graph else bool(answer)

    def __repr__(self) -> str:
        return self.name


_Step = Pass | Callable[[Graph], object]


def _as_pass(step: _Step) -> Pass:
    is_pass = hasattr(step, "run") and not isinstance(step, type)  # a subclass of `Pass` or not
    return cast(Pass, step) if is_pass else _FunctionPass(cast(Callable[[Graph], object], step))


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
    """Runs passes in order; with `fixed_point`, round after round until none of them changes anything.

    A function of a graph is a pass too. It may say whether it changed anything; if not, the graph's revision does.
    """

    def __init__(self, passes: Iterable[_Step], *, fixed_point: bool = False, max_rounds: int = 100) -> None:
        self.passes = [_as_pass(step) for step in passes]
        self.fixed_point, self.max_rounds = fixed_point, max_rounds

    def __repr__(self) -> str:
        return f"<PassManager {', '.join(step.name for step in self.passes)}{', to a fixed point' * self.fixed_point}>"

    def run(self, graph: Graph) -> PassReport:
        """Apply the passes to the graph."""
        runs: list[PassRun] = []
        for number in range(1, self.max_rounds + 1):
            runs += [timed_run(step, graph) for step in track(self.passes, f"Round {number}")]
            if not self.fixed_point or not any(run.changed for run in runs[-len(self.passes) :]):
                return PassReport(tuple(runs))
        busy = dict.fromkeys(run.name for run in runs[-len(self.passes) :] if run.changed)
        raise LimitError(f"no fixed point after {self.max_rounds} rounds; still changing the graph: {', '.join(busy)}")
