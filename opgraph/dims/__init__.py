"""Symbolic integers for tensor sizes, conditions on them, and a prover for those conditions.

A `Dim` is a polynomial with integer coefficients. Its variables are called atoms: an atom is a symbol, such as `H`, or
a floor division, min, max or broadcast of other dims. Arithmetic keeps dims in a normal form, but two dims that are
equal at all sizes can still have different forms. To compare sizes, build a `Condition` and ask the prover, which
answers True, False, or None if it cannot tell.

    >>> from opgraph.dims import divisible, equal, prove, symbol
    >>> H = symbol("H")
    >>> (H - 3) // 2 + 1
    (H - 1)//2
    >>> prove(equal(H // 2 * 2, H), given=[divisible(H, 4)])
    True

The modules, each of which imports only from those listed before it:

- `atoms`, `polynomial` and `printer`: symbols, tables of coefficients over atoms, and their text.
- `keys`: the name of a symbol that a caller gives as text, as a sympy symbol or as a dim.
- `equality`: what `==` on dims means inside a custom shape rule.
- `expr`: `Dim`, the atoms that have dims as operands, and the arithmetic.
- `declarations`: `symbol` and `interval`, which make the sizes of inputs.
- `conditions`: `Condition` and its normal form.
- `condition_parser`: conditions from text and from sympy.
- `readable`: the shortest form of a condition, for printing.
- `solver`: the exact set of sizes at which a condition in one symbol holds.
- `search`: concrete sizes that satisfy some conditions.
- `prover` and `periodicity`: reasoning from bounds, and from remainders.
- `facts`: `Facts`, a set of conditions taken as true, which uses all of the above to decide other conditions.
- `simplify`: shorter dims and conditions, found case by case.
- `fixed_point` and `elimination`: solving many conditions together, and removing a symbol from them.
- `from_sympy` and `parser`: dims from sympy expressions, including torch's, and from text.
- `bounds` and `narrowed`: the bounds of a size under some facts, and the dims that report them.
- `magnitude`, `ratio` and `codegen`: how large a dim can get, sizes that pass through floats, and dims as Python or C.
"""

from opgraph.dims.condition_parser import condition
from opgraph.dims.conditions import Condition, at_least, divisible, equal
from opgraph.dims.declarations import interval, symbol
from opgraph.dims.expr import Dim, broadcast, maximum, minimum
from opgraph.dims.facts import prove
from opgraph.dims.parser import dim

__all__ = [
    "Condition",
    "Dim",
    "at_least",
    "broadcast",
    "condition",
    "dim",
    "divisible",
    "equal",
    "interval",
    "maximum",
    "minimum",
    "prove",
    "symbol",
]
