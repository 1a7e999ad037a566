"""The `Pass` base class, the `PassManager` that runs passes in order, and the report that it returns."""

import re
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple, cast

import attrs

from opgraph.errors import LimitError, UsageError
from opgraph.graph import Graph
from opgraph.progress import track


class Pass:
    """A change to a graph that is made in place and keeps what the graph computes. Subclasses implement `run`.

    Example:
        >>> class RemoveIdentities(og.Pass):
        ...     def run(self, graph):
        ...         identities = [node for node in graph.nodes if node.op.is_a(ops.Identity)]
        ...         for node in identities:
        ...             graph.replace(node.outputs[0], node.inputs[0])
        ...         return bool(identities)
        >>> RemoveIdentities().name
        'remove-identities'
    """

    @property
    def name(self) -> str:
        """The name in reports and in the `skip` argument of `simplify` and `fold_constants`.

        By default it follows the class: `FoldConstants` is `fold-constants`.
        """
        return re.sub(r"(?<=.)(?=[A-Z])", "-", type(self).__name__).lower()

    def run(self, graph: Graph) -> bool:
        """Apply the pass to the graph, and return whether it changed anything."""
        raise NotImplementedError

    def __repr__(self) -> str:
        settings = (f"{name.lstrip('_')}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({', '.join(settings)})"


_GraphFunction = Callable[[Graph], object]


class _FunctionPass(Pass):
    """Makes a pass of a plain function that changes a graph in place."""

    def __init__(self, function: _GraphFunction) -> None:
        # A class is callable too, but is surely a pass that someone forgot to instantiate.
        if isinstance(function, type) or not callable(function):
            raise UsageError(
                f"expected a pass, such as RemoveDeadNodes(), or a function of a graph, found {function!r}"
            )
        self._function = function

    @property
    def name(self) -> str:
        return getattr(self._function, "__name__", "function").replace("_", "-")

    def run(self, graph: Graph) -> bool:
        revision_before = graph.revision
        result = self._function(graph)
        if result is None or result is graph:
            return graph.revision != revision_before
        if isinstance(result, Graph):
            raise UsageError(f"the pass {self.name} returned another graph, but must change the one that it is given")
        return bool(result)

    def __repr__(self) -> str:
        return self.name


def _as_pass(pass_or_function: Pass | _GraphFunction) -> Pass:
    """Wrap a function as a pass. Any object with a `run` method is one already, whether or not it subclasses `Pass`."""
    if hasattr(pass_or_function, "run") and not isinstance(pass_or_function, type):
        return cast(Pass, pass_or_function)
    return _FunctionPass(cast(_GraphFunction, pass_or_function))


class PassRun(NamedTuple):
    """The record of one run of one pass: the pass's name, whether it changed the graph, and how long it took."""

    name: str
    changed: bool
    seconds: float


def timed_run(pass_: Pass, graph: Graph) -> PassRun:
    """Run one pass on the graph, and return the record of that run."""
    start = time.perf_counter()
    changed = bool(pass_.run(graph))
    return PassRun(pass_.name, changed, time.perf_counter() - start)


@attrs.frozen
class PassReport:
    """What a sequence of passes did. The report is truthy if any of them changed the graph.

    Attributes:
        runs: Every run of every pass, in order. A pass appears once for each round.
    """

    runs: tuple[PassRun, ...]

    @property
    def changed(self) -> bool:
        """Whether any pass changed the graph."""
        return any(run.changed for run in self.runs)

    @property
    def seconds(self) -> dict[str, float]:
        """The total time of each pass over all rounds, by the pass's name."""
        totals: dict[str, float] = {}
        for run in self.runs:
            totals[run.name] = totals.get(run.name, 0) + run.seconds
        return totals

    def __bool__(self) -> bool:
        return self.changed


class PassManager:
    """Runs passes in order.

    Args:
        passes: Instances of `Pass`, or functions that change a graph in place. A function may return whether it changed
            anything. If it returns None, the manager compares the graph's `revision` before and after.
        fixed_point: Repeat all the passes, round after round, until a round changes nothing.
        max_rounds: The number of rounds after which to give up on reaching a fixed point.

    Example:
        >>> x = og.parameter("x", "float32", ["N"])
        >>> graph = og.Graph([x], [ops.Relu()(x) + ops.Relu()(x)])
        >>> og.PassManager([og.passes.MergeDuplicates()]).run(graph).changed
        True
        >>> [node.op.name for node in graph.nodes]
        ['Relu', 'Add']
    """

    def __init__(
        self, passes: Iterable[Pass | _GraphFunction], *, fixed_point: bool = False, max_rounds: int = 100
    ) -> None:
        self.passes = [_as_pass(pass_) for pass_ in passes]
        self.fixed_point = fixed_point
        self.max_rounds = max_rounds

    def __repr__(self) -> str:
        names = ", ".join(pass_.name for pass_ in self.passes)
        suffix = ", to a fixed point" if self.fixed_point else ""
        return f"<PassManager {names}{suffix}>"

    def run(self, graph: Graph) -> PassReport:
        """Apply the passes to the graph, in place, and return a report of every run.

        Raises:
            LimitError: If a fixed point is asked for, and round `max_rounds` still changes the graph.
        """
        runs: list[PassRun] = []
        latest_round: list[PassRun] = []
        for number in range(1, self.max_rounds + 1):
            latest_round = [timed_run(pass_, graph) for pass_ in track(self.passes, f"Round {number}")]
            runs += latest_round
            if not self.fixed_point or not any(run.changed for run in latest_round):
                return PassReport(tuple(runs))
        culprits = ", ".join(dict.fromkeys(run.name for run in latest_round if run.changed))
        raise LimitError(f"no fixed point after {self.max_rounds} rounds; still changing the graph: {culprits}")
