"""Passes, the pass manager and the pattern rewriter."""

from ._basic import InferShapes, MakePadsExplicit, MergeDuplicates, RemoveDeadNodes
from ._folding import FoldConstants, InlineFunctions, TakeKnownBranches
from ._manager import Pass, PassManager, PassReport, PassRun
from ._pipelines import fold_constants, infer_shapes, simplify, simplify_passes
from ._rewriter import Const, Match, Pattern, Rewriter, Rule, rule
from ._shape_arithmetic import RebuildShapes

# Not public: what the layers above need of this one.
# isort: off
from ._formulas import ints as ints
from ._lowering import lowered as lowered
from ._support import DEFAULT_OPSET as DEFAULT_OPSET, distrusting_hints as distrusting_hints
# isort: on

__all__ = [
    "Const",
    "FoldConstants",
    "InferShapes",
    "InlineFunctions",
    "MakePadsExplicit",
    "Match",
    "MergeDuplicates",
    "Pass",
    "PassManager",
    "PassReport",
    "PassRun",
    "Pattern",
    "RebuildShapes",
    "RemoveDeadNodes",
    "Rewriter",
    "Rule",
    "TakeKnownBranches",
    "fold_constants",
    "infer_shapes",
    "rule",
    "simplify",
    "simplify_passes",
]
