"""Passes, the pass manager and the pattern rewriter."""

from opgraph.passes.basic import InferShapes, MakePadsExplicit, RemoveDeadNodes
from opgraph.passes.constant_folding import FoldConstants
from opgraph.passes.cse import MergeDuplicates
from opgraph.passes.inliner import InlineFunctions, TakeKnownBranches
from opgraph.passes.manager import Pass, PassManager, PassReport, PassRun
from opgraph.passes.pipelines import fold_constants, infer_shapes, simplify, simplify_passes
from opgraph.passes.rewrite.patterns import AnyOf, Const, Maybe, Pattern
from opgraph.passes.rewrite.rewriter import Rewriter
from opgraph.passes.rewrite.rules import Match, Rule, rule
from opgraph.passes.shape_arithmetic import RebuildShapes

__all__ = [
    "AnyOf",
    "Const",
    "FoldConstants",
    "InferShapes",
    "InlineFunctions",
    "MakePadsExplicit",
    "Match",
    "Maybe",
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
