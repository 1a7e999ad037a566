"""Passes, the pass manager and the pattern rewriter."""

from . import lowering as lowering
from ._basic import InferShapes, MakePadsExplicit, RemoveDeadNodes
from ._duplicates import MergeDuplicates
from ._folding import FoldConstants
from ._inlining import InlineFunctions, TakeKnownBranches
from ._manager import Pass, PassManager, PassReport, PassRun
from ._patterns import AnyOf, Const, Maybe, Pattern
from ._pinning import nodes_hiding_sizes as nodes_hiding_sizes, nodes_with_misread_sizes as nodes_with_misread_sizes
from ._pipelines import fold_constants, infer_shapes, simplify, simplify_passes
from ._randomness import is_deterministic as is_deterministic, is_random as is_random
from ._rewriter import Rewriter
from ._rules import Match, Rule, rule
from ._sampling import differ as differ, random_datum as random_datum
from ._shape_arithmetic import RebuildShapes
from ._support import uniform as uniform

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
