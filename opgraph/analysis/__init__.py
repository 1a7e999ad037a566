"""Questions about a graph: which sizes it accepts, why a tensor has its shape, and what it costs."""

from ._branches import BranchRules
from ._cost import Cost, cost
from ._counting import BodyCost, NodeCost
from ._explain import Explanation, Step, explain
from ._rules import Constraint, SizeRule
from ._sizes import ValidSizes, valid_sizes

# Not public: what the layers above need of this one.
# isort: off
from ._comparison import check_same as check_same
from ._counting import attribute_holding as attribute_holding

from ._sizes import data_symbols as data_symbols
# isort: on

__all__ = [
    "BodyCost",
    "BranchRules",
    "Constraint",
    "Cost",
    "Explanation",
    "NodeCost",
    "SizeRule",
    "Step",
    "ValidSizes",
    "cost",
    "explain",
    "valid_sizes",
]
