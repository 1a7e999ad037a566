"""The ready-made sequences of passes: `infer_shapes`, `fold_constants` and `simplify`.

A pipeline repeats its passes in rounds, since one pass often uncovers work for another. It stops when a round changes
nothing, or fails to reduce the `TerminationMetric`, so rewrites that undo each other cannot keep it running. Every
rewrite keeps what the graph computes, which makes it safe to stop after any round.
"""

from collections.abc import Iterable
from typing import NamedTuple

from opgraph.arguments import check_list
from opgraph.errors import OpgraphError, PassError, unknown_name_error
from opgraph.graph import Graph, Value
from opgraph.graph.argument_checks import check_graph
from opgraph.graph.inference.cache import rewriting
from opgraph.passes.basic import InferShapes, RemoveDeadNodes
from opgraph.passes.canonicalize import chains, no_ops, transposes
from opgraph.passes.constant_folding import MAX_GROWTH, FoldConstants
from opgraph.passes.cse import MergeDuplicates
from opgraph.passes.fusion import composites, linear, padding
from opgraph.passes.fusion.runtime_patterns import FusionPreservingRewriter
from opgraph.passes.inliner import InlineFunctions, TakeKnownBranches
from opgraph.passes.manager import Pass, PassReport, PassRun, timed_run
from opgraph.passes.randomness import is_deterministic
from opgraph.passes.rewrite.rewriter import BuiltinRewriter
from opgraph.passes.scope import ScopedPass
from opgraph.passes.shape_arithmetic import RebuildShapes
from opgraph.progress import track

_MAX_ROUNDS = 100


def infer_shapes(graph: Graph) -> None:
    """Infer the type of every value, and have those types written when the graph is saved.

    Raises:
        OpgraphError: The first error that inference finds, such as a `ShapeError`. It names the node.
    """
    check_graph(graph, "og.infer_shapes(GRAPH)")
    InferShapes().run(graph)


def fold_constants(
    graph: Graph,
    *,
    max_growth: int = MAX_GROWTH,
    dequantize: bool = False,
    freeze_defaults: bool = False,
    skip: Iterable[str] = (),
) -> PassReport:
    """Compute ahead of time whatever can be, take known branches, and remove dead nodes, all in place.

    Args:
        graph: The graph to change.
        max_growth: The most bytes that folding one node may add to the model.
        dequantize: Also fold weights that are quantized or stored in a narrower type, which makes the model larger.
        freeze_defaults: First turn each input that has a default value into a constant.
        skip: The names of passes to leave out, such as "inline-functions".

    Returns:
        A report of every run of a pass. It is truthy if a pass changed the graph.

    Raises:
        OpgraphError: If `skip` has an unknown name, the graph has an error, or a pass fails. In the last case, the
            error's `failed_pass` names the pass.

    Example:
        >>> x = og.parameter("x", "float32", ["N"])
        >>> graph = og.Graph([x], [x * ops.Sqrt()(og.constant(4.0, "float32"))])
        >>> report = og.fold_constants(graph)
        >>> [node.op.name for node in graph.nodes]
        ['Constant', 'Mul']
    """
    check_graph(graph, "og.fold_constants(GRAPH)")
    passes = [
        RemoveDeadNodes(),
        InlineFunctions(only_foldable=True),
        TakeKnownBranches(),
        FoldConstants(max_growth=max_growth, dequantize=dequantize),
    ]
    return _run_pipeline(graph, _without_skipped(passes, skip), freeze_defaults)


def simplify_passes(*, max_growth: int = MAX_GROWTH, dequantize: bool = False) -> list[Pass]:
    """Return new instances of the passes of `simplify`, in order, to run beside your own in a `PassManager`.

    The arguments are those of `simplify`.
    """
    return [
        RemoveDeadNodes(),
        InlineFunctions(),
        TakeKnownBranches(),
        FoldConstants(max_growth=max_growth, dequantize=dequantize),
        FusionPreservingRewriter(no_ops.RULES, "remove-no-ops"),
        MergeDuplicates(),
        FusionPreservingRewriter([*chains.RULES, *transposes.RULES], "shorten-chains"),
        RebuildShapes(),
        BuiltinRewriter(composites.RULES, "fuse-composites", only_fusing=True),
        FusionPreservingRewriter([*linear.RULES, *padding.RULES], "fuse-into-weights", only_fusing=True),
    ]


def simplify(
    graph: Graph,
    *,
    skip: Iterable[str] = (),
    max_growth: int = MAX_GROWTH,
    dequantize: bool = False,
    freeze_defaults: bool = False,
) -> PassReport:
    """Fold constants, and remove, merge and fuse nodes, in place, until the graph gets no smaller.

    Every input that the graph accepted gives the same outputs afterwards, up to float rounding where weights are
    merged. Dynamic axes stay dynamic.

    Args:
        graph: The graph to change.
        skip: The names of passes to leave out, such as "fuse-into-weights". `simplify_passes` lists the passes.
        max_growth: The most bytes that folding one node may add to the model.
        dequantize: Also fold weights that are quantized or stored in a narrower type, which makes the model larger.
        freeze_defaults: First turn each input that has a default value into a constant.

    Returns:
        A report of every run of a pass. It is truthy if a pass changed the graph.

    Raises:
        OpgraphError: If `skip` has an unknown name, the graph has an error, or a pass fails. In the last case, the
            error's `failed_pass` names the pass.

    Example:
        >>> x = og.parameter("x", "float32", ["N", 3])
        >>> graph = og.Graph([x], [ops.Relu()(x.T.T * 1)])
        >>> report = og.simplify(graph)
        >>> [node.op.name for node in graph.nodes]
        ['Relu']
    """
    check_graph(graph, "og.simplify(GRAPH)")
    passes = simplify_passes(max_growth=max_growth, dequantize=dequantize)
    return _run_pipeline(graph, _without_skipped(passes, skip), freeze_defaults)


def _without_skipped(passes: list[Pass], skip: Iterable[str]) -> list[Pass]:
    """Return the passes that `skip` does not name. A single string counts as one name."""
    by_name = {pass_.name: pass_ for pass_ in passes}
    names = [skip] if isinstance(skip, str) else skip
    for name in dict.fromkeys(check_list(names, str, "skip", "a list of names of passes", "skip=['fold-constants']")):
        if name not in by_name:
            raise unknown_name_error("pass", name, by_name)
        del by_name[name]
    return list(by_name.values())


def _run_pipeline(graph: Graph, passes: list[Pass], freeze_defaults: bool) -> PassReport:
    """Repeat the passes until a round changes nothing, or no longer reduces the termination metric."""
    if freeze_defaults:
        graph.freeze_defaults()
    passes = _passes_of_a_round(passes)
    runs: list[PassRun] = []
    previous_metric = None
    with rewriting(graph):
        for number in range(1, _MAX_ROUNDS + 1):
            this_round = _run_round(graph, track(passes, f"Round {number}"))
            runs += this_round
            if not any(run.changed for run in this_round):
                break
            if number == 1:  # Most graphs stop changing in the second round, and so are never measured.
                continue
            metric = _termination_metric(graph)
            # Inlining adds nodes, but it ends by itself, since functions are nested only so deep.
            has_inlined = any(run.changed and run.name == InlineFunctions().name for run in this_round)
            if previous_metric is not None and metric >= previous_metric and not has_inlined:
                break
            previous_metric = metric
    return PassReport(tuple(runs))


def _run_round(graph: Graph, passes: Iterable[Pass]) -> list[PassRun]:
    """Run the passes in turn. One that comes up twice is skipped if the graph is as it was when it first began."""
    runs = []
    revision_at_start: dict[Pass, int] = {}
    for pass_ in passes:
        if revision_at_start.get(pass_) != graph.revision:
            revision_at_start[pass_] = graph.revision
            runs.append(_run_naming_failures(pass_, graph))
    return runs


def _passes_of_a_round(passes: list[Pass]) -> list[Pass]:
    """Add the two steps that a round has beside the chosen passes: inferring types, and merging once more."""
    first_to_need_types = next((index for index, pass_ in enumerate(passes) if isinstance(pass_, ScopedPass)), 0)
    # Rewrites make constants, mostly equal ones. If those were left to the next round, merging them would count as a
    # change and call for yet another round.
    final_merge = [pass_ for pass_ in passes if isinstance(pass_, MergeDuplicates)]
    return [*passes[:first_to_need_types], _Reinfer(), *passes[first_to_need_types:], *final_merge]


class _Reinfer(Pass):
    """Brings the types up to date, once for all the passes of a round.

    Rewrites leave the old types true, but inferring again may make them more precise.
    """

    name = "infer-shapes"

    def run(self, graph: Graph) -> bool:
        graph.infer()
        return False


def _run_naming_failures(pass_: Pass, graph: Graph) -> PassRun:
    """Run one pass. If it fails, set the error's `failed_pass`, so that the user can be told which pass to skip."""
    try:
        return timed_run(pass_, graph)
    except OpgraphError as error:
        error.failed_pass = None if isinstance(pass_, _Reinfer) else pass_.name  # Inference cannot be skipped.
        raise
    except Exception as cause:
        failure = PassError(f"{type(cause).__name__}: {cause}")
        failure.failed_pass = pass_.name
        raise failure.add_location(f"the pass {pass_.name} failed") from cause


class TerminationMetric(NamedTuple):
    """A metric that each round must reduce, which guarantees that the passes terminate.

    The fields are counts over a graph and its subgraphs, and are compared in order, as in any tuple. A value is
    *run-time* if it depends on an input, on a random node, or on a node with subgraphs.

    Attributes:
        run_time_nodes: The nodes whose outputs are run-time values.
        nodes: The nodes that have operands, which leaves out constants.
        run_time_operands: The uses of run-time values as operands.
        depth: The sum, over those uses, of the longest path to the value from an input.
        total_size: All nodes, constants included, plus all operands, captures included.
    """

    run_time_nodes: int
    nodes: int
    run_time_operands: int
    depth: int
    total_size: int


def _termination_metric(graph: Graph) -> TerminationMetric:
    """Measure the graph and its subgraphs."""
    run_time_nodes = nodes = run_time_operands = depth = total_size = 0
    depths: dict[Value | None, int] = {}  # Only run-time values have an entry.
    for current in graph.walk():
        depths.update(dict.fromkeys(current.inputs, 1))
        for placeholder, captured in zip(current.placeholders, current.captures):
            if captured in depths:
                depths[placeholder] = depths[captured] + 1
        for node in current.nodes:
            total_size += 1 + len(node.operands)
            if node.operands:
                nodes += 1
            operand_depths = [depths[value] for value in node.operands if value in depths]
            if operand_depths or node.subgraphs or not is_deterministic(node):
                depths.update(dict.fromkeys(node.outputs, max(operand_depths, default=0) + 1))
                run_time_nodes += 1
                run_time_operands += len(operand_depths)
                depth += sum(operand_depths)
    return TerminationMetric(run_time_nodes, nodes, run_time_operands, depth, total_size)
