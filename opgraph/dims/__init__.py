"""Symbolic integers on sympy: bounds, conditions, proofs, parsing and printing."""

from ._conditions import Condition, at_least, divisible, equal
from ._dim import Dim, broadcast, interval, maximum, minimum, symbol
from ._facts import prove
from ._parsing import dim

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
