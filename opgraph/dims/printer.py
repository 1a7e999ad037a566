"""Dims as Python expressions, as LaTeX and as standard sympy."""

from __future__ import annotations

import keyword
import math
import re
from functools import lru_cache, reduce
from typing import TYPE_CHECKING

import sympy

from opgraph.dims import algebra, polynomial as _terms
from opgraph.dims.atoms import INF, Atom, Broadcast, FloorDiv, Function, Min, Origin, Symbol
from opgraph.dims.polynomial import Terms

if TYPE_CHECKING:
    from opgraph.dims.expr import Dim


_MAX_FACTORED = 256  # terms


def is_identifier(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


@lru_cache(8192)
def dim_text(dim: Dim) -> str:
    if not dim.is_known:
        low = max(dim.lower, 0)
        return "?" if low == 0 and dim.upper == INF else f"{low}..{'' if dim.upper == INF else dim.upper}"
    atom = dim.as_atom()
    return atom.name if isinstance(atom, Symbol) else format_terms(dim.terms)


def format_terms(terms: Terms) -> str:
    """As a sum, or as a product where that is shorter."""
    text = _sum_text(terms)
    if not 1 < len(terms) <= _MAX_FACTORED or (algebra.degree(terms) < 2 and math.gcd(*terms.values()) == 1):
        return text
    shared, sums = algebra.factorize(terms)
    if shared == {(): -1}:
        shared, sums = {(): 1}, [_terms.negate(sums[0]), *sums[1:]]
    parts = sorted(f"({_sum_text(factor)})" for factor in sums)
    if shared != {(): 1}:
        (atoms,) = shared
        is_quotient = len(atoms) == 1 and isinstance(atoms[0], FloorDiv) and shared[atoms] == 1
        parts.insert(0, f"({_sum_text(shared)})" if is_quotient else _sum_text(shared))
    return min(text, "*".join(parts), key=len)


def _sum_text(terms: Terms) -> str:
    if len(terms) == 2 and () in terms:
        # (H + 1)//2 - 1 reads better as (H - 1)//2.
        ((atoms, c),) = (item for item in terms.items() if item[0])
        if c == 1 and len(atoms) == 1 and isinstance(atoms[0], FloorDiv):
            top, bottom = atoms[0].operands
            if () in top.terms and bottom.value:
                return _division_text(_terms.combine(top.terms, 1, {(): terms[()]}, bottom.value), bottom)
    text = ""
    for atoms, c in sorted(terms.items(), key=lambda item: (item[1] < 0, _terms.term_order(item[0]))):
        alone = len(atoms) == 1 and (c == 1 or (c == -1 and bool(text)))
        factors = [f"({_atom_text(a)})" if isinstance(a, FloorDiv) and not alone else _atom_text(a) for a in atoms]
        if abs(c) != 1 or not atoms:
            factors.insert(0, str(abs(c)))
        if text:
            text += " - " if c < 0 else " + "
        elif c < 0:
            text = "-"
        text += "*".join(factors)
    return text or "0"


def _division_text(top: Terms, bottom: Dim) -> str:
    left, right = format_terms(top), format_terms(bottom.terms)
    simple = bottom.value is not None or isinstance(bottom.as_atom(), Symbol)
    return f"{left if len(top) == 1 else f'({left})'}//{right if simple else f'({right})'}"


def _atom_text(atom: Atom) -> str:
    if isinstance(atom, Symbol):
        # Quoted, a name such as `batch size` or `a-b` cannot be read as part of the formula around it.
        return atom.name if is_identifier(atom.name) or atom.origin is Origin.UNKNOWN else repr(atom.name)
    assert isinstance(atom, Function)
    if isinstance(atom, FloorDiv):
        return _division_text(atom.operands[0].terms, atom.operands[1])
    operands = [format_terms(operand.terms) for operand in atom.operands]
    if isinstance(atom, Broadcast):
        return reduce(lambda a, b: f"broadcast({a}, {b})", operands)
    return f"{atom.label}({', '.join(operands)})"


def to_sympy(dim: Dim) -> sympy.Expr:
    return sympy.Add(*(sympy.Mul(c, *map(_standard, atoms)) for atoms, c in dim.terms.items()))


@lru_cache(8192)
def _standard(atom: Atom) -> sympy.Expr:
    if isinstance(atom, Symbol):
        return sympy.Dummy("unknown") if atom.origin is Origin.UNKNOWN else sympy.Symbol(atom.name)
    operands = [to_sympy(operand) for operand in atom.operands]
    if isinstance(atom, FloorDiv):
        return sympy.floor(operands[0] / operands[1])
    if isinstance(atom, Broadcast):
        if len(operands) == 2:
            return sympy.Piecewise((operands[1], sympy.Eq(operands[0], 1)), (operands[0], True))
        cases = [(operand, sympy.Ne(operand, 1)) for operand in operands[:-1]]
        return sympy.Piecewise(*cases, (operands[-1], True), evaluate=False)  # nested, it would double with each
    return (sympy.Min if isinstance(atom, Min) else sympy.Max)(*operands)


def format_latex(expression: sympy.Expr) -> str:
    """LaTeX in which a symbol's name stays text."""

    def name(text: str) -> str:
        escaped = re.sub(r"[^\w .]", "?", text).replace("_", r"\_").replace(" ", r"\ ")
        return escaped if len(escaped) == 1 else rf"\mathit{{{escaped}}}"

    return str(sympy.latex(expression, symbol_names={s: name(s.name) for s in expression.free_symbols}))


def dim_latex(dim: Dim) -> str:
    return format_latex(to_sympy(dim)) if dim.is_known else str(dim)
