"""Symbolic integers on sympy: bounds, conditions, proofs, parsing and printing."""

from opgraph.dims.conditions import Condition, at_least, divisible, equal
from opgraph.dims.expr import Dim, broadcast, interval, maximum, minimum, symbol
from opgraph.dims.facts import prove
from opgraph.dims.parser import dim

__all__ = [
    "Condition",
    "Dim",
    "at_least",
    "broadcast",
    "dim",
    "divisible",
    "equal",
    "interval",
    "maximum",
    "minimum",
    "prove",
    "symbol",
]
