"""The three calls that most users need."""

from collections.abc import Iterable

from ..errors import no_such
from ..graph import Graph, rewriting
from . import _chains, _composites, _fusions, _no_ops
from ._basic import InferShapes, MergeDuplicates, RemoveDeadNodes
from ._folding import MAX_GROWTH, FoldConstants, InlineFunctions, TakeKnownBranches
from ._manager import Pass, PassManager, PassReport
from ._rewriter import Rewriter
from ._shape_arithmetic import RebuildShapes
from ._support import ScopedPass


def infer_shapes(graph: Graph) -> None:
    """Infer the type of every value, or raise the first fault. A saved model then carries the shapes."""
    InferShapes().run(graph)


def fold_constants(
    graph: Graph, *, max_growth: int = MAX_GROWTH, dequantize: bool = False, freeze_defaults: bool = False
) -> PassReport:
    """Compute ahead of time what can be, in place, and remove dead nodes.

    Left alone unless asked: nodes that add more than `max_growth` bytes, DequantizeLinear, and inputs with defaults.
    """
    folding = FoldConstants(max_growth=max_growth, dequantize=dequantize)
    return _run(
        graph, [RemoveDeadNodes(), InlineFunctions(only_foldable=True), TakeKnownBranches(), folding], freeze_defaults
    )


def simplify_passes(*, max_growth: int = MAX_GROWTH, dequantize: bool = False) -> list[Pass]:
    """The passes of `simplify`, in order."""
    return [
        RemoveDeadNodes(),
        InlineFunctions(),
        TakeKnownBranches(),
        FoldConstants(max_growth=max_growth, dequantize=dequantize),
        Rewriter(_no_ops.RULES, "remove-no-ops"),
        MergeDuplicates(),
        Rewriter(_chains.RULES, "shorten-chains"),
        RebuildShapes(),
        Rewriter(_composites.RULES, "fuse-composites"),
        Rewriter(_fusions.RULES, "fuse-into-weights"),
    ]


def simplify(
    graph: Graph,
    *,
    skip: Iterable[str] = (),
    max_growth: int = MAX_GROWTH,
    dequantize: bool = False,
    freeze_defaults: bool = False,
) -> PassReport:
    """Fold and rewrite in place until nothing changes. `skip` names passes; the rest is as in `fold_constants`."""
    passes = {step.name: step for step in simplify_passes(max_growth=max_growth, dequantize=dequantize)}
    for name in dict.fromkeys([skip] if isinstance(skip, str) else skip):
        if passes.pop(name, None) is None:
            raise no_such("pass", name, passes)
    return _run(graph, list(passes.values()), freeze_defaults)


class _Reinfer(Pass):
    """Rewrites keep the types true, but inferring again may find more. The passes of one round share this."""

    name = "infer-shapes"

    def run(self, graph: Graph) -> bool:
        graph.infer()
        return False


def _run(graph: Graph, passes: list[Pass], freeze_defaults: bool) -> PassReport:
    if freeze_defaults:
        graph.freeze_defaults()
    at = next((at for at, step in enumerate(passes) if isinstance(step, ScopedPass)), 0)
    with rewriting(graph):
        return PassManager([*passes[:at], _Reinfer(), *passes[at:]], fixed_point=True).run(graph)
