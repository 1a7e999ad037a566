"""Defines `to_float16`, which runs the stages of the conversion.

All work is done on a copy, so that a failure leaves the caller's graph as it was. The copy has its functions inlined,
but is not simplified, so its nodes and tensors keep their names. Only arithmetic on sizes may be rebuilt in integers.
"""

from collections.abc import Iterable, Sequence

import attrs

from opgraph import ops
from opgraph.arguments import check_kind
from opgraph.dims.conditions import TRUE, conjuncts, declared_condition
from opgraph.errors import AdaptationError, EvaluationError, FormatError, LimitError, UsageError
from opgraph.graph import Graph, verifier
from opgraph.graph.argument_checks import check_graph
from opgraph.graph.editing.interface import input_symbols
from opgraph.graph.graph import mark_as_retyped_copy, replace_contents
from opgraph.graph.names import name_of
from opgraph.passes.inliner import TakeKnownBranches
from opgraph.passes.shape_arithmetic import RebuildFloatSizes
from opgraph.precision import requests, shares
from opgraph.precision.cases import Case, generate_cases, given_cases
from opgraph.precision.choices import Cause, Choices, has_float32, holds_float32
from opgraph.precision.forms import keep_unconvertible
from opgraph.precision.islands import keep_for_fewer_casts
from opgraph.precision.measuring import keep_by_measurement
from opgraph.precision.notes import notes_on_defaults, notes_on_other_floats, notes_on_unreached_subgraphs
from opgraph.precision.reasoning import keep_by_reasoning
from opgraph.precision.report import Float16Report, KeptNode
from opgraph.precision.requests import Feed, Sizes
from opgraph.precision.retyping import converted
from opgraph.precision.search import meet_tolerance
from opgraph.types import ElementType


def to_float16(
    graph: Graph,
    *,
    inputs: Feed | Sequence[Feed] | None = None,
    io: str | ElementType = "float32",
    keep: Iterable[str] = (),
    tolerance: float = 0.01,
    sizes: Sizes | None = None,
    allow_ties: bool = False,
    measure: bool = True,
) -> Float16Report:
    """Convert a model from float32 to float16, in place, and keep in float32 what float16 would break.

    Arithmetic on sizes and positions, and sums that grow with a size, are found from the graph, by estimating the
    magnitude of each tensor at the largest sizes that the model accepts. What overflows, underflows or cancels is found
    by running it. The converted model is then run too, with every float16 tensor rounded, and more nodes are kept until
    its outputs are within the tolerance.

    Args:
        graph: The model. Its functions are inlined.
        inputs: The arrays to run it on, by input name, or a list of such dicts. By default they are generated.
        io: The type that the float32 inputs and outputs get, "float32" or "float16".
        keep: The names of nodes, tensors or op types that must stay in float32. In a name, `*` stands for any text and
            `?` for one character.
        tolerance: The greatest error of any output, as the RMS of its error over its own RMS.
        sizes: For some symbols: a number, or bounds such as `(1, 512)`. Within bounds, more nodes may be converted.
            The model assumes these sizes from then on, as after `Graph.assume`.
        allow_ties: Accept a model that misses the tolerance only because rounding flips near ties, as in an ArgMax, a
            TopK or a NonMaxSuppression.
        measure: Whether to run the model. Turn this off only for one that opgraph cannot run, as the result is then
            not known to be within the tolerance.

    Returns:
        A report on what has stayed in float32 and why, and on the measured error.

    Raises:
        AdaptationError: The tolerance cannot be met.
        EvaluationError: The model does not run on the inputs.
        UsageError: An argument is not valid for this model. After any error, the graph is as it was.

    Example:
        >>> x = og.parameter("x", "float32", ["T", 4])
        >>> graph = og.Graph([x], [ops.MatMul()(x, np.eye(4, dtype=np.float32))])
        >>> report = og.to_float16(graph)
        >>> [f"{node.op.name}: {node.outputs[0].dtype}" for node in graph.nodes if node.inputs]
        ['Cast: float16', 'MatMul: float16', 'Cast: float32']
        >>> report.weights.fraction, report.error < 0.001
        (1.0, True)
    """
    check_graph(graph, "og.to_float16(GRAPH)")
    feeds, patterns = requests.read_feeds(inputs, graph), requests.read_keep(keep)
    io_type, tolerance = requests.read_io(io), requests.read_tolerance(tolerance)
    check_kind(measure, bool, "measure", "True or False", "og.to_float16(graph, measure=False)")
    check_kind(allow_ties, bool, "allow_ties", "True or False", "og.to_float16(graph, allow_ties=True)")
    if feeds and not measure:
        raise UsageError("the inputs are for measuring, which is turned off")
    if graph.parent is not None or graph.placeholders:
        raise UsageError("a subgraph is converted with the model that holds it, so call `to_float16` on that")

    source, call_names = requests.inlined_copy(graph)
    requests.assume_sizes(source, sizes)
    verifier.verify(source)
    # ONNX Runtime folds no float16 nodes. It might then keep a branch that cannot run, and refuse to load that branch.
    TakeKnownBranches().run(source)
    choices = Choices()
    choices.keep(requests.find_named_nodes(source, patterns, call_names), Cause.REQUESTED)
    if not _has_work(source, io_type):
        report = _describe(source, source, Choices(), [], io_type, tolerance)
        return attrs.evolve(report, changed=False)

    RebuildFloatSizes().run(source)
    cases = _cases_to_measure(source, feeds) if measure else []
    keep_unconvertible(source, choices)
    keep_by_reasoning(source, choices)
    if measure:
        keep_by_measurement(source, choices, cases)
        accuracy = meet_tolerance(source, choices, cases, tolerance, io=io_type, allow_ties=allow_ties)
    else:
        keep_for_fewer_casts(source, choices, io=io_type)
    result = converted(source, choices, io=io_type)
    _check_result(source, result)

    report = _describe(source, result, choices, cases, io_type, tolerance)
    if measure:
        report = attrs.evolve(
            report,
            error=accuracy.error,
            output_errors=accuracy.outputs,
            error_apart_from_ties=accuracy.error_apart_from_ties,
            notes=(*report.notes, *accuracy.notes, *notes_on_unreached_subgraphs(source, choices, cases)),
        )
    replace_contents(graph, result)
    mark_as_retyped_copy(graph, result)
    graph.functions = {}
    return report


def _has_work(graph: Graph, io: ElementType) -> bool:
    """Return whether any node computes in float32, or an input or output is to change its type."""
    if io is ElementType.FLOAT16 and any(holds_float32(x.local_type) for x in (*graph.inputs, *graph.outputs)):
        return True
    passive = (ops.Cast, ops.Constant, ops.Shape, ops.Size)
    return any(has_float32(node) for node in shares.all_nodes(graph) if not node.op.is_a(passive))


def _cases_to_measure(graph: Graph, feeds: Sequence[Feed]) -> list[Case]:
    try:
        return given_cases(graph, feeds) if feeds else generate_cases(graph)
    except EvaluationError as error:
        if any(type(node.op) is ops.Opaque for node in shares.all_nodes(graph)):
            error.add_note("--no-measure (in Python, `measure=False`) converts it without running it")
        raise


def _check_result(source: Graph, result: Graph) -> None:
    """Raise an error if the converted graph is not valid, or would not load although the original does."""
    verifier.verify(result)
    faults = _faults_when_saved(result)
    if faults and not _faults_when_saved(source):
        advice = "name that node in `keep` or --keep, so that it stays in float32"
        raise AdaptationError(f"ONNX Runtime would not load the float16 model: {faults[0]}; {advice}")


def _faults_when_saved(graph: Graph) -> list[str]:
    from opgraph.formats.onnx.checking.api import problems_when_saved  # Importing `onnx` takes long.

    try:
        return [str(problem) for problem in problems_when_saved(graph) if problem.is_fault]
    except (FormatError, LimitError):  # A model that ONNX cannot express may still be saved as IR.
        return []


def _describe(
    source: Graph, result: Graph, choices: Choices, cases: Sequence[Case], io: ElementType, tolerance: float
) -> Float16Report:
    """Return the report on a conversion, without its error."""
    kept = [
        KeptNode(name_of(node) or node.outputs[0].name, node.op.name, *choices.kept[node])
        for node in shares.all_nodes(source)
        if node in choices.kept and not node.op.is_a(ops.Constant)
    ]
    return Float16Report(
        changed=True,
        kept=tuple(kept),
        weights=shares.share_of_weights(result),
        macs=shares.share_of_macs(result, cases[-1].feed if cases else {}),
        nodes=shares.share_of_nodes(result),
        casts=shares.count_casts(result) - shares.count_casts(source),
        io=str(io),
        limits=_limits(source),
        tolerance=tolerance,
        runs=tuple(case.description for case in cases),
        inputs_are_generated=bool(cases) and all(case.is_generated for case in cases),
        notes=(*notes_on_defaults(result), *notes_on_other_floats(source, is_converted=result is not source)),
    )


def _limits(graph: Graph) -> tuple[str, ...]:
    """Return the bounds of the input symbols, and the conditions that the graph assumes."""
    conditions = [*map(declared_condition, input_symbols(graph).values()), *graph.assumed]
    parts = [part for condition in conditions for part in conjuncts(condition) if part is not TRUE]
    return tuple(dict.fromkeys(map(str, parts)))
