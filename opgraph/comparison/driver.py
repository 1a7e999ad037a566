"""Whether two models compute the same, and where they first part."""

from collections import Counter
from collections.abc import Collection, Mapping

from opgraph.analysis.sizes.requirements import with_named_inputs
from opgraph.comparison.comparator import Comparator, Run
from opgraph.comparison.differences import Difference, difference, result_of
from opgraph.comparison.inputs.repeated_labels import repeated_labels, with_separate_axes
from opgraph.comparison.model_pair import ModelPair, interface_differences, pair_values
from opgraph.comparison.results import Comparison
from opgraph.comparison.schedule import reasons_for_doubt, run_on_random_inputs, trials_at_unequal_sizes
from opgraph.comparison.seeding import seeded
from opgraph.errors import EvaluationError, OpgraphError, UsageError
from opgraph.graph import Graph
from opgraph.graph.leaves import Constant
from opgraph.graph.node import parameter_op
from opgraph.graph.traversal import ancestors
from opgraph.ops import Opaque
from opgraph.types import TensorType
from opgraph.types.tensor import Datum


def count_ops(graph: Graph) -> Counter[str]:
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

    Without `inputs`, they run on random ones of several scales and signs, at a few typical sizes, for each branch that
    a flag selects. If the runs could not have shown a difference, as when an output is always NaN, the verdict is
    "inconclusive", and the result is false.

    `runtime` may be `"onnxruntime"`. `tolerance` is the greatest error, as a share of a tensor's largest element other
    than outliers; by default only rounding is allowed. It is an error if the first model cannot be run.
    """
    return compare_models(a, b, inputs, runtime, tolerance)


def compare_models(
    a: Graph,
    b: Graph,
    inputs: Mapping[str, Datum] | None,
    runtime: str,
    tolerance: float | None,
    *,
    stated_labels: Collection[str] = (),
    is_rewrite: bool = False,
) -> Comparison:
    """`compare`, with what the command line knows besides.

    Axes that share one of the `stated_labels` are equal on the user's word, so they are not tried at unequal sizes.
    With `is_rewrite`, `b` was made from `a`, and may give a number where `a` overflows on large inputs.
    """
    if tolerance is not None and not tolerance >= 0:
        raise UsageError(f"the tolerance must not be negative, found {tolerance}")
    counts = count_ops(a), count_ops(b)
    by_op = {name: (counts[0][name], counts[1][name]) for name in sorted(counts[0] | counts[1])}
    interface = tuple(interface_differences(a, b))
    common = _on_common_inputs(a, b)
    if common is None:
        return Comparison(interface, by_op, (), None)
    if runtime == "opgraph":
        _refuse_unknown_ops(a, b)
    labels = [label for label in repeated_labels(common) if label not in stated_labels]
    a, b = seeded(a, b)
    if inputs is not None and labels:  # the caller's arrays need not have equal sizes there
        a, b = with_separate_axes(a, b, labels)
    examination = Comparator(ModelPair(a, b, runtime), tolerance, forgives_overflow=is_rewrite)
    if inputs is None:
        run_on_random_inputs(examination, common)
    else:
        examination.attempt(Run({}, {}, dict(inputs), None))
    if not examination.trials:
        errors = examination.errors
        raise errors[0] if errors else EvaluationError("no valid input sizes were found; give the inputs")
    trials = tuple(examination.trials)
    if examination.has_failed:
        return Comparison(interface, by_op, trials, _first_difference(examination))
    if inputs is None and labels:
        trials += trials_at_unequal_sizes(examination, common, labels)
    is_agreed = trials[-1].passed and not interface
    return Comparison(interface, by_op, trials, None, reasons_for_doubt(examination) if is_agreed else ())


def _refuse_unknown_ops(*graphs: Graph) -> None:
    for node in (node for graph in graphs for inner in graph.walk() for node in inner.nodes):
        if type(node.op) is Opaque:
            advice = "define it in a file for --ops, or try --runtime onnxruntime"
            raise EvaluationError(f"cannot run a model with an unknown op, such as {node}; {advice}")


def _on_common_inputs(a: Graph, b: Graph) -> Graph | None:
    """The first model, with each size fixed that the second fixes; None if no inputs can suit both."""
    a, fixed = with_named_inputs(a), dict[str, int]()
    pairs = pair_values(a.required_inputs, b.required_inputs)
    if len(pairs) < len(b.required_inputs):
        return None
    for x, y in pairs:
        ours, theirs = parameter_op(x).type, parameter_op(y).type
        if type(ours) is not type(theirs) or x.dtype is not y.dtype or not x.shape.compatible(y.shape):
            return None
        for size, other in zip(x.shape, y.shape) if isinstance(ours, TensorType) and x.shape and y.shape else ():
            if other.is_static and size.symbols == {str(size)} and fixed.setdefault(str(size), int(other)) != other:
                return None
    if fixed:
        (a := a.clone()).assume(fixed)
    return a


def _first_difference(examination: Comparator) -> Difference | None:
    """The earliest tensor that differs in the last trial, among those that have one name in both models."""
    pair, feed = examination.pair, examination.runs[-1].feed
    wrong = [output for output in examination.trials[-1].outputs if not output.is_tolerated]
    if not wrong:
        return None
    ours = _leading_to(pair.first, [output.tensor for output in wrong])
    theirs = set(_leading_to(pair.second, [pair.outputs[output.tensor] for output in wrong]))
    names = [name for name in ours if name in theirs]
    if not names:
        return wrong[0]
    try:
        exposed = pair.with_outputs({name: name for name in names})
        expected, found = exposed.run_first(feed), exposed.run_second(feed)
    except OpgraphError:
        return wrong[0]
    for name in names:
        result = result_of(expected[name])
        outcome = difference(name, result, result_of(found[name]), result.allowed_error(examination.tolerance))
        if not outcome.is_tolerated:
            return outcome
    return wrong[0]


def _leading_to(graph: Graph, outputs: list[str]) -> list[str]:
    """The computed tensors that these outputs come from, in the order in which they are made."""
    needed = set(ancestors(graph.value(name).node for name in outputs))
    nodes = (node for node in graph.nodes if node in needed and not node.op.is_a(Constant))
    return [value.name for node in nodes for value in node.outputs if value.is_used]
