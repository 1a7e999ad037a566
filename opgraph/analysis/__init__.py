"""Questions about a graph: which sizes it accepts, why a tensor has its shape, and what it costs."""

from ._branches import BranchRules
from ._code import shape_code
from ._cost import Cost, Summary, cost
from ._counting import BodyCost, NodeCost
from ._explain import Explanation, Step, explain
from ._rules import Constraint, SizeRule
from ._sizes import ValidSizes, valid_sizes

# Not public: what the layers above need of this one.
# isort: off
from ._counting import all_rows as all_rows, attribute_holding as attribute_holding
from ._elements import Frame as Frame
from ._amounts import parse_bytes as parse_bytes
from ._assumptions import Assumption as Assumption
from ._sizes import (
    assumptions_beyond_rewrites as assumptions_beyond_rewrites,
    accepted_sets as accepted_sets,
    data_symbols as data_symbols,
    plain_sets as plain_sets,
    ties as ties,
    tolerated_sizes as tolerated_sizes,
    with_named_inputs as with_named_inputs,
)
from ._wiring import Shape as Shape, Wiring as Wiring, WiringStep as WiringStep, checked_sizes as checked_sizes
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
    "Summary",
    "ValidSizes",
    "cost",
    "explain",
    "shape_code",
    "valid_sizes",
]
