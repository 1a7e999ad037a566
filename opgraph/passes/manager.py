"""The `Pass` base class, the `PassManager` that runs passes in order, and the report that it returns."""

from __future__ import annotations

import inspect
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import NamedTuple, cast

import attrs

from opgraph.arguments import check_kind, check_list, wrong_kind_error
from opgraph.errors import ArgumentTypeError, LimitError, UsageError
from opgraph.graph import Graph, Op
from opgraph.graph.argument_checks import check_graph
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
        return _name_from_class(self)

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
        self._function = function

    @property
    def name(self) -> str:
        return getattr(self._function, "__name__", "function").replace("_", "-")

    def run(self, graph: Graph) -> bool:
        revision_before = graph.revision
        return _has_changed(self.name, self._function(graph), graph, revision_before)

    def __repr__(self) -> str:
        return self.name


def _has_changed(name: str, result: object, graph: Graph, revision_before: object) -> bool:
    """Return whether a pass that has returned `result` has changed the graph. If it does not say, the graph does."""
    if result is None or result is graph:
        return graph.revision != revision_before
    if isinstance(result, Graph):
        raise UsageError(f"the pass {name} returned another graph, but must change the one that it is given")
    return bool(result)


def _name_of(pass_: object) -> str:
    """Return the `name` of a pass. One that does not subclass `Pass` may have none, and is named after its class."""
    return getattr(pass_, "name", None) or _name_from_class(pass_)


def _name_from_class(pass_: object) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "-", type(pass_).__name__).lower()


def _as_pass(item: object) -> Pass | PassManager:
    """Wrap a function as a pass. Any object with a `run` method is one already, whether or not it subclasses `Pass`."""
    call = "PassManager([RemoveDeadNodes(), og.simplify])"
    if isinstance(item, type):
        if hasattr(item, "run"):
            call = f"an instance, as in PassManager([{item.__name__}()])"
    elif hasattr(item, "run"):
        return cast(Pass, item)
    elif hasattr(item, "rewrite"):  # This is a `Rule`, whose module imports this one.
        call = "PassManager([Rewriter([my_rule])])"
    elif isinstance(item, list | tuple):
        call = "PassManager([my_pass, *simplify_passes()])"
    elif callable(item) and not isinstance(item, Op | Graph):
        if takes_one_argument(item):
            return _FunctionPass(item)
        name = getattr(item, "__name__", "function")
        raise ArgumentTypeError(
            f"{name} cannot be called with just a graph, so it is not a pass; write lambda graph: {name}(graph, ...), "
            f"or *{name}() if it returns a list of passes"
        )
    raise wrong_kind_error(item, "each of the passes", "a Pass, a PassManager or a function of a graph", call)


def takes_one_argument(function: Callable[..., object]) -> bool:
    """Return False if the function's signature rules out a call with one positional argument."""
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    except ValueError:  # Some built-in functions have no signature.
        pass
    return True


class PassRun(NamedTuple):
    """The record of one run of one pass.

    Attributes:
        name: The name of the pass.
        changed: Whether the run changed the graph.
        seconds: How long the run took.
    """

    name: str
    changed: bool
    seconds: float


def timed_run(pass_: Pass, graph: Graph) -> PassRun:
    """Run one pass on the graph, and return the record of that run."""
    name, revision_before, start = _name_of(pass_), graph.revision, time.perf_counter()
    changed = _has_changed(name, pass_.run(graph), graph, revision_before)
    return PassRun(name, changed, time.perf_counter() - start)


@attrs.frozen(repr=False)
class PassReport:
    """What a sequence of passes did. The report is truthy if any of them changed the graph.

    It prints as a table with a row for each pass: how often it ran, how many of those runs changed the graph, and how
    long they took.

    Attributes:
        runs: Every run of every pass, in order, including those in nested managers. A pass appears once for each round.

    Example:
        >>> from opgraph.passes import PassReport, PassRun
        >>> print(PassReport((PassRun("fold-constants", True, 0.25), PassRun("fold-constants", False, 0.1))))
        pass            runs  changed  seconds
        fold-constants     2        1    0.350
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

    def __repr__(self) -> str:
        run_counts = Counter(run.name for run in self.runs)
        change_counts = Counter(run.name for run in self.runs if run.changed)
        width = max(map(len, ["pass", *run_counts]))
        lines = [f"{'pass':{width}}  runs  changed  seconds"]
        for name, seconds in self.seconds.items():
            lines.append(f"{name:{width}}  {run_counts[name]:4}  {change_counts[name]:7}  {seconds:7.3f}")
        return "\n".join(lines)


class PassManager:
    """Runs passes in order.

    Args:
        passes: Instances of `Pass`, other managers, or functions that change a graph in place. A function may return
            whether it changed anything. If it returns None, the manager compares the graph's `revision` before and
            after. A nested manager runs to its end in each round, with its own `fixed_point` and `max_rounds`.
        fixed_point: Repeat all the passes, round after round, until a round changes nothing.
        max_rounds: The number of rounds after which to give up on reaching a fixed point.

    Raises:
        UsageError: If one of the passes is none of these, or `max_rounds` is not a positive integer.

    Example:
        >>> x = og.parameter("x", "float32", ["N"])
        >>> graph = og.Graph([x], [ops.Relu()(x) + ops.Relu()(x)])
        >>> og.PassManager([og.passes.MergeDuplicates()]).run(graph).changed
        True
        >>> [node.op.name for node in graph.nodes]
        ['Relu', 'Add']
    """

    def __init__(
        self, passes: Iterable[Pass | PassManager | _GraphFunction], *, fixed_point: bool = False, max_rounds: int = 100
    ) -> None:
        items = check_list(passes, object, "passes", "a list of passes", "PassManager([RemoveDeadNodes()])")
        check_kind(max_rounds, Integral, "max_rounds", "an integer", "max_rounds=100")
        if max_rounds < 1:
            raise UsageError(f"max_rounds must be at least 1, found {max_rounds}")
        self.passes = [_as_pass(item) for item in items]
        self.fixed_point = fixed_point
        self.max_rounds = max_rounds

    def __repr__(self) -> str:
        names = ", ".join(repr(pass_) if isinstance(pass_, PassManager) else _name_of(pass_) for pass_ in self.passes)
        suffix = ", to a fixed point" if self.fixed_point else ""
        return f"<PassManager {names}{suffix}>"

    def run(self, graph: Graph) -> PassReport:
        """Apply the passes to the graph, in place, and return a report of every run.

        Raises:
            LimitError: If a fixed point is asked for, and round `max_rounds` still changes the graph.
        """
        check_graph(graph, "manager.run(GRAPH)")
        runs: list[PassRun] = []
        latest_round: list[PassRun] = []
        for number in range(1, self.max_rounds + 1):
            latest_round = []
            for pass_ in track(self.passes, f"Round {number}"):
                latest_round += pass_.run(graph).runs if isinstance(pass_, PassManager) else [timed_run(pass_, graph)]
            runs += latest_round
            if not self.fixed_point or not any(run.changed for run in latest_round):
                return PassReport(tuple(runs))
        culprits = ", ".join(dict.fromkeys(run.name for run in latest_round if run.changed))
        raise LimitError(f"no fixed point after {self.max_rounds} rounds; still changing the graph: {culprits}")
