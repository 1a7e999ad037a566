"""Whether two models compute the same, and where they first part."""

from collections import Counter
from collections.abc import Iterator, Mapping

import attrs

from ..analysis import with_named_inputs
from ..errors import EvaluationError, OpgraphError, UsageError
from ..graph import Constant, Graph, ancestors, declaration
from ..ops import Opaque
from ..progress import track
from ..types import Datum, TensorType
from ._differences import Difference, difference, severity
from ._feeds import Case, cases
from ._interfaces import interface_differences, paired
from ._runtimes import Runner, runner
from ._seeding import seeded


@attrs.frozen
class Trial:
    """One run of both models: the symbols' `sizes`, the `flags` that chose a branch, and how each output compares.

    `failure` is the second model's error, if only the first could run.
    """

    sizes: dict[str, int]
    flags: dict[str, float]
    outputs: tuple[Difference, ...]
    failure: str = ""

    @property
    def passed(self) -> bool:
        """Whether both ran, and agree."""
        return not self.failure and all(output.is_tolerated for output in self.outputs)

    @property
    def where(self) -> str:
        """As in ` at N=2, H=96`; empty if there is nothing to say."""
        texts = [f"{name}={str(value).lower()}" for name, value in (self.flags | self.sizes).items()]
        return f" at {', '.join(texts)}" if texts else ""


@attrs.frozen
class Comparison:
    """The answer of `compare`. It is true if the models are the `same`."""

    interface: tuple[str, ...]
    """How the inputs and outputs differ."""
    op_counts: dict[str, tuple[int, int]]
    """For each op, its nodes in the first model and in the second."""
    trials: tuple[Trial, ...]
    """They end with the first that does not pass. There are none if the inputs differ too much."""
    first: Difference | None
    """In that trial, the first tensor that differs, among those of one name in both that lead to a wrong output."""

    @property
    def same(self) -> bool:
        """Whether the interfaces and the outputs agree. The op counts need not."""
        return not self.interface and all(trial.passed for trial in self.trials)

    @property
    def largest(self) -> Difference | None:
        """The worst among the outputs."""
        return max((output for trial in self.trials for output in trial.outputs), key=severity, default=None)

    def __bool__(self) -> bool:
        return self.same

    def __str__(self) -> str:
        lines = list(self.interface)
        if not self.trials:
            return "\n".join([*lines, "the models were not run, as they cannot take the same inputs"])
        last, worst = self.trials[-1], self.largest
        if last.failure:
            lines.append(f"only the first model runs{last.where}: {last.failure}")
        elif not last.passed:
            lines.append(f"output {worst}{last.where}")
        else:
            agree = f"the outputs agree in {len(self.trials)} of {len(self.trials)} runs"
            if worst is None or not worst.error:
                lines.append(f"{agree}, exactly")
            else:
                lines.append(f"{agree}; at most {worst.error:.3g} apart, {worst.relative:.3g} of the largest element")
        if self.first is not None and self.first != worst:
            lines.append(f"it begins where {self.first}")
        return "\n".join(lines)


def op_counts(graph: Graph) -> Counter[str]:
    return Counter(node.op.name for inner in graph.walk() for node in inner.nodes if not node.op.is_a(Constant))


def compare(
    a: Graph,
    b: Graph,
    inputs: Mapping[str, Datum] | None = None,
    *,
    runtime: str = "opgraph",
    tolerance: float | None = None,
) -> Comparison:
    """Hold two models against each other: their interfaces, their ops, and their outputs on the same inputs.

    Without `inputs`, they run on random ones at a few typical sizes, for each branch that a flag selects. `runtime` may
    be `"onnxruntime"`. `tolerance` is the greatest error, as a share of a tensor's largest element; by default only
    rounding is allowed. It is an error if the first model cannot be run.
    """
    if tolerance is not None and not tolerance >= 0:
        raise UsageError(f"the tolerance must not be negative, found {tolerance}")
    counts = op_counts(a), op_counts(b)
    by_op = {name: (counts[0][name], counts[1][name]) for name in sorted(counts[0] | counts[1])}
    interface = tuple(interface_differences(a, b))
    common = _on_common_inputs(a, b)
    if common is None:
        return Comparison(interface, by_op, (), None)
    if runtime == "opgraph":
        _refuse_unknown_ops(a, b)
    pair = _Pair(*seeded(a, b), runtime, tolerance)
    trials, errors = list[Trial](), list[OpgraphError]()
    for batch in _batches(common, inputs):
        for case in track(batch, "Comparing"):
            if (ran := pair.first_that_runs(case.feeds, errors)) is None:
                continue
            trials.append(trial := pair.trial(case, *ran))
            if not trial.passed:
                return Comparison(interface, by_op, tuple(trials), pair.first_difference(trial, ran[0]))
        if trials:
            return Comparison(interface, by_op, tuple(trials), None)
    raise errors[0] if errors else EvaluationError("no valid input sizes were found; give the inputs")


def _batches(graph: Graph, inputs: Mapping[str, Datum] | None) -> Iterator[list[Case]]:
    """The cases to try, and then those for a model that can run none of them."""
    if inputs is not None:
        yield [Case({}, {}, iter([dict(inputs)]))]
    else:
        yield list(cases(graph, distinct=True))
        yield list(cases(graph, distinct=False))  # sizes may have to be equal for a reason that inference cannot see


def _refuse_unknown_ops(*graphs: Graph) -> None:
    for node in (node for graph in graphs for inner in graph.walk() for node in inner.nodes):
        if type(node.op) is Opaque:
            advice = "define it in a file for --ops, or try --runtime onnxruntime"
            raise EvaluationError(f"cannot run a model with an unknown op, such as {node}; {advice}")


def _on_common_inputs(a: Graph, b: Graph) -> Graph | None:
    """The first model, with each size fixed that the second fixes; None if no inputs can suit both."""
    a, fixed = with_named_inputs(a), dict[str, int]()
    pairs = paired(a.required_inputs, b.required_inputs)
    if len(pairs) < len(b.required_inputs):
        return None
    for x, y in pairs:
        ours, theirs = declaration(x).type, declaration(y).type
        if type(ours) is not type(theirs) or x.dtype is not y.dtype or not x.shape.compatible(y.shape):
            return None
        for size, other in zip(x.shape, y.shape) if isinstance(ours, TensorType) and x.shape and y.shape else ():
            if other.is_static and size.symbols == {str(size)} and fixed.setdefault(str(size), int(other)) != other:
                return None
    if fixed:
        (a := a.clone()).assume(fixed)
    return a


class _Pair:
    def __init__(self, a: Graph, b: Graph, runtime: str, tolerance: float | None) -> None:
        self._a, self._b, self._runtime, self._tolerance = a, b, runtime, tolerance
        self._inputs = {x.name: y.name for x, y in paired(a.required_inputs, b.required_inputs)}
        self._inputs |= {value.name: value.name for value in b.inputs if value not in b.required_inputs}
        self._outputs = {x.name: y.name for x, y in paired(a.outputs, b.outputs)}
        self._first = runner(a, runtime)
        self._second: Runner | None = None

    def _for_second(self, feed: Mapping[str, Datum]) -> dict[str, Datum]:
        return {self._inputs[name]: data for name, data in feed.items() if name in self._inputs}

    def first_that_runs(
        self, feeds: Iterator[dict[str, Datum]], errors: list[OpgraphError]
    ) -> tuple[dict[str, Datum], dict[str, Datum]] | None:
        """A feed, and the first model's outputs."""
        for feed in feeds:
            try:
                return feed, self._first(feed)
            except EvaluationError as error:
                errors.append(error)
                # A runtime's random ops have moved on, so both start again.
                self._first, self._second = runner(self._a, self._runtime), None
        return None

    def trial(self, case: Case, feed: Mapping[str, Datum], expected: Mapping[str, Datum]) -> Trial:
        try:
            self._second = self._second or runner(self._b, self._runtime)
            found = self._second(self._for_second(feed))
        except EvaluationError as error:
            return Trial(case.sizes, case.flags, (), str(error))
        outputs = (difference(x, expected[x], found[y], self._tolerance) for x, y in self._outputs.items())
        return Trial(case.sizes, case.flags, tuple(outputs))

    def first_difference(self, trial: Trial, feed: Mapping[str, Datum]) -> Difference | None:
        wrong = [output for output in trial.outputs if not output.is_tolerated]
        if not wrong:
            return None
        ours = _leading_to(self._a, [output.tensor for output in wrong])
        theirs = set(_leading_to(self._b, [self._outputs[output.tensor] for output in wrong]))
        names = [name for name in ours if name in theirs]
        try:
            expected = _exposed(self._a, names, self._runtime)(feed)
            found = _exposed(self._b, names, self._runtime)(self._for_second(feed))
        except OpgraphError:
            return wrong[0]
        differences = (difference(name, expected[name], found[name], self._tolerance) for name in names)
        return next((each for each in differences if not each.is_tolerated), wrong[0])


def _leading_to(graph: Graph, outputs: list[str]) -> list[str]:
    """The computed tensors that these outputs come from, in the order in which they are made."""
    needed = set(ancestors(graph.value(name).node for name in outputs))
    nodes = (node for node in graph.nodes if node in needed and not node.op.is_a(Constant))
    return [value.name for node in nodes for value in node.outputs if value.is_used]


def _exposed(graph: Graph, names: list[str], runtime: str) -> Runner:
    copy = graph.clone()
    for name in names:
        copy.add_output(name)
    return runner(copy, runtime)
