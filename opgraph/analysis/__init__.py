"""Questions about a graph: which sizes it accepts, why a tensor has its shape, and what it costs."""

from opgraph.analysis.codegen import shape_code
from opgraph.analysis.costs.counting import BodyCost, NodeCost
from opgraph.analysis.costs.report import Cost, Summary, cost
from opgraph.analysis.explanation import Explanation, Step, explain
from opgraph.analysis.receptive_fields.field import AxisField, ReceptiveField, receptive_field
from opgraph.analysis.sizes.branches import BranchRules
from opgraph.analysis.sizes.constraints import Constraint, SizeRule
from opgraph.analysis.sizes.valid import ValidSizes, valid_sizes

__all__ = [
    "AxisField",
    "BodyCost",
    "BranchRules",
    "Constraint",
    "Cost",
    "Explanation",
    "NodeCost",
    "ReceptiveField",
    "SizeRule",
    "Step",
    "Summary",
    "ValidSizes",
    "cost",
    "explain",
    "receptive_field",
    "shape_code",
    "valid_sizes",
]
