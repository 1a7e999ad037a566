"""Passes, the pass manager and the pattern rewriter."""

from . import lowering as lowering
from ._basic import InferShapes, MakePadsExplicit, MergeDuplicates, RemoveDeadNodes
from ._folding import FoldConstants, InlineFunctions, TakeKnownBranches
from ._manager import Pass, PassManager, PassReport, PassRun
from ._pipelines import fold_constants, infer_shapes, simplify, simplify_passes
from ._rewriter import Const, Match, Pattern, Rewriter, Rule, rule
from ._shape_arithmetic import RebuildShapes
from ._support import uniform as uniform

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
