"""The three calls that most users need."""

from collections.abc import Iterable
from typing import NamedTuple

from opgraph.errors import OpgraphError, PassError, unknown_name_error
from opgraph.graph import Graph, Value
from opgraph.graph.inference.cache import rewriting
from opgraph.passes.basic import InferShapes, RemoveDeadNodes
from opgraph.passes.canonicalize import chains, no_ops, transposes
from opgraph.passes.constant_folding import MAX_GROWTH, FoldConstants
from opgraph.passes.cse import MergeDuplicates
from opgraph.passes.fusion import composites, linear
from opgraph.passes.fusion.runtime_patterns import FusionPreservingRewriter
from opgraph.passes.inliner import InlineFunctions, TakeKnownBranches
from opgraph.passes.manager import Pass, PassReport, PassRun, timed_run
from opgraph.passes.randomness import is_deterministic
from opgraph.passes.rewrite.rewriter import BuiltinRewriter
from opgraph.passes.scope import ScopedPass
from opgraph.passes.shape_arithmetic import RebuildShapes
from opgraph.progress import track

# What folding and `simplify` lower. As it cannot fall for ever, they end.


class Measure(NamedTuple):
    """Counts over a graph and its subgraphs, compared in this order."""

    run_time_nodes: int  # that depend on an input
    nodes: int  # constants aside
    run_time_operands: int
    depth: int  # for each operand, the longest path to it from an input
    rest: int  # constants, captures and operands


def measure(graph: Graph) -> Measure:
    run_time_nodes = nodes = operands = depth = rest = 0
    depths: dict[Value | None, int] = {}  # of the values that depend on an input
    for inner in graph.walk():
        depths.update(dict.fromkeys(inner.inputs, 1))
        depths.update((x, depths[outer] + 1) for x, outer in zip(inner.placeholders, inner.captures) if outer in depths)
        for node in inner.nodes:
            given = [depths[value] for value in node.operands if value in depths]
            rest += 1 + len(node.operands)
            nodes += 1 if node.operands else 0
            if given or node.subgraphs or not is_deterministic(node):
                depths.update(dict.fromkeys(node.outputs, max(given, default=0) + 1))
                run_time_nodes, operands, depth = run_time_nodes + 1, operands + len(given), depth + sum(given)
    return Measure(run_time_nodes, nodes, operands, depth, rest)


MAX_ROUNDS = 100


def infer_shapes(graph: Graph) -> None:
    """Infer the type of every value, or raise the first fault. A saved model then carries the shapes."""
    InferShapes().run(graph)


def fold_constants(
    graph: Graph,
    *,
    max_growth: int = MAX_GROWTH,
    dequantize: bool = False,
    freeze_defaults: bool = False,
    skip: Iterable[str] = (),
) -> PassReport:
    """Compute ahead of time what can be, in place, and remove dead nodes.

    Left alone unless asked: nodes that add more than `max_growth` bytes, weights that are quantised or stored in a
    narrower type (`dequantize`), and inputs with defaults. `skip` names passes.
    """
    folding = FoldConstants(max_growth=max_growth, dequantize=dequantize)
    passes = [RemoveDeadNodes(), InlineFunctions(only_foldable=True), TakeKnownBranches(), folding]
    return _run(graph, _without(passes, skip), freeze_defaults)


def simplify_passes(*, max_growth: int = MAX_GROWTH, dequantize: bool = False) -> list[Pass]:
    """The passes of `simplify`, in order."""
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
        FusionPreservingRewriter(linear.RULES, "fuse-into-weights", only_fusing=True),
    ]


def simplify(
    graph: Graph,
    *,
    skip: Iterable[str] = (),
    max_growth: int = MAX_GROWTH,
    dequantize: bool = False,
    freeze_defaults: bool = False,
) -> PassReport:
    """Fold and rewrite in place until nothing changes. The arguments are those of `fold_constants`."""
    passes = simplify_passes(max_growth=max_growth, dequantize=dequantize)
    return _run(graph, _without(passes, skip), freeze_defaults)


class _Reinfer(Pass):
    """Rewrites keep the types true, but inferring again may find more. The passes of one round share this."""

    name = "infer-shapes"

    def run(self, graph: Graph) -> bool:
        graph.infer()
        return False


def _without(passes: list[Pass], skip: Iterable[str]) -> list[Pass]:
    by_name = {step.name: step for step in passes}
    for name in dict.fromkeys([skip] if isinstance(skip, str) else skip):
        if by_name.pop(name, None) is None:
            raise unknown_name_error("pass", name, by_name)
    return list(by_name.values())


def _run(graph: Graph, passes: list[Pass], freeze_defaults: bool) -> PassReport:
    """Repeat the passes while a round lowers the measure. Every rewrite keeps the meaning, so any round may be last."""
    if freeze_defaults:
        graph.freeze_defaults()
    at = next((at for at, step in enumerate(passes) if isinstance(step, ScopedPass)), 0)
    merging = [step for step in passes if isinstance(step, MergeDuplicates)]
    # Rewrites make constants, mostly equal ones. Were those left to the next round, it would call for yet another.
    passes = [*passes[:at], _Reinfer(), *passes[at:], *merging]
    runs: list[PassRun] = []
    least = None
    with rewriting(graph):
        for number in range(1, MAX_ROUNDS + 1):
            this_round = [_attempt(step, graph) for step in track(passes, f"Round {number}")]
            runs += this_round
            if not any(run.changed for run in this_round):
                break
            if number == 1:  # most graphs need no third round, and so no measure
                continue
            now = measure(graph)
            # Inlining adds nodes, but can go only as deep as functions are nested.
            has_inlined = any(run.changed and run.name == InlineFunctions().name for run in this_round)
            if least is not None and now >= least and not has_inlined:
                break
            least = now
    return PassReport(tuple(runs))


def _attempt(step: Pass, graph: Graph) -> PassRun:
    try:
        return timed_run(step, graph)
    except OpgraphError as error:
        error.failed_pass = None if isinstance(step, _Reinfer) else step.name
        raise
    except Exception as cause:
        failure = PassError(f"{type(cause).__name__}: {cause}")
        failure.failed_pass = step.name
        raise failure.add_location(f"the pass {step.name} failed") from cause
