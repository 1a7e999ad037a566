"""Questions about a graph: which sizes it accepts, why a tensor has its shape, and what it costs."""

from ._cost import Cost, NodeCost, cost
from ._explain import Explanation, Step, explain
from ._rules import Constraint, SizeRule
from ._sizes import ValidSizes, valid_sizes

# Not public: what the layers above need of this one.
# isort: off
from ._comparison import check_same as check_same
# isort: on

__all__ = [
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
