"""Passes, the pass manager and the pattern rewriter.

A *pass* changes a graph in place and keeps what it computes. `manager` defines `Pass` and runs passes in order, and
`pipelines` arranges the built-in ones into `simplify` and `fold_constants`. Most built-in passes derive from
`scope.ScopedPass`, which visits the graph and each subgraph, and says what can be proved about the sizes there.

- `basic`, `inliner`, `constant_folding`, `cse`, `shape_arithmetic` and `decomposition` hold the passes that are written
  as loops.
- `rewrite` is the pattern rewriter, a pass that applies *rules*. The built-in rules are in `canonicalize` (removing
  and shortening) and `fusion` (merging several nodes into one).
- `pinning` and `randomness` find the nodes that passes must leave alone.
"""

from typing import TYPE_CHECKING

from opgraph import lazy

if TYPE_CHECKING:
    from opgraph.passes.basic import InferShapes, MakePadsExplicit, RemoveDeadNodes
    from opgraph.passes.constant_folding import FoldConstants
    from opgraph.passes.cse import MergeDuplicates
    from opgraph.passes.decomposition import Decompose
    from opgraph.passes.inliner import InlineFunctions, TakeKnownBranches
    from opgraph.passes.manager import Pass, PassManager, PassReport, PassRun
    from opgraph.passes.pipelines import fold_constants, infer_shapes, simplify, simplify_passes
    from opgraph.passes.rewrite.patterns import AnyOf, Const, Maybe, Pattern
    from opgraph.passes.rewrite.rewriter import Rewriter
    from opgraph.passes.rewrite.rules import Match, Rule, rule
    from opgraph.passes.rewrite.search import find_matches
    from opgraph.passes.shape_arithmetic import RebuildShapes

__all__ = [
    "AnyOf",
    "Const",
    "Decompose",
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
    "find_matches",
    "fold_constants",
    "infer_shapes",
    "rule",
    "simplify",
    "simplify_passes",
]

if not TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept any misspelt name.
    __dir__ = lazy.list_public_names(__name__)
    __getattr__ = lazy.import_on_first_use(
        __name__,
        {
            "basic": ["InferShapes", "MakePadsExplicit", "RemoveDeadNodes"],
            "constant_folding": ["FoldConstants"],
            "cse": ["MergeDuplicates"],
            "decomposition": ["Decompose"],
            "inliner": ["InlineFunctions", "TakeKnownBranches"],
            "manager": ["Pass", "PassManager", "PassReport", "PassRun"],
            "pipelines": ["fold_constants", "infer_shapes", "simplify", "simplify_passes"],
            "rewrite.patterns": ["AnyOf", "Const", "Maybe", "Pattern"],
            "rewrite.rewriter": ["Rewriter"],
            "rewrite.rules": ["Match", "Rule", "rule"],
            "rewrite.search": ["find_matches"],
            "shape_arithmetic": ["RebuildShapes"],
        },
    )
