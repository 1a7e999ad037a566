"""Polynomials as Python expressions, as standard sympy expressions, and as LaTeX.

This module lays out the sums and products. Each atom (a symbol, or a function such as `H//2`) supplies its own text and
its own sympy form. The Python text of a dim with named symbols can be read back by `opgraph.dims.parser`.
"""

import math
import re
from functools import lru_cache

import sympy

from opgraph.dims.atoms import Atom
from opgraph.dims.polynomial import Monomial, Terms, degree, factorize, negate, term_order

_MAX_TERMS_TO_FACTOR = 256
_LEAST_TYPE_LIMIT = 2**27  # A smaller number is taken for a real size, and printed in digits.
_MAX_LIMIT_OFFSET = 2**16


def split_type_limit(number: int) -> tuple[str, int] | None:
    """Return a number that comes from the limit of an integer type as a power of 2 and an offset, and else None.

    Models write the greatest int32 or int64 for "no limit". In digits, such a number looks like a size of the model.

    Example:
        >>> split_type_limit(2147483647), split_type_limit(3074457345618258600), split_type_limit(1_000_000_000)
        (('2**31', -1), ('(2**63//3)', -2), None)
    """
    if number < _LEAST_TYPE_LIMIT - _MAX_LIMIT_OFFSET:
        return None
    exponent = round(math.log2(number))
    if exponent <= 64 and abs(number - 2**exponent) <= _MAX_LIMIT_OFFSET:
        return f"2**{exponent}", number - 2**exponent
    bits = 31 if number < 2**31 else 63
    divisor = round(2**bits / number)
    if 1 < divisor <= _MAX_LIMIT_OFFSET and abs(number - 2**bits // divisor) <= _MAX_LIMIT_OFFSET:
        return f"(2**{bits}//{divisor})", number - 2**bits // divisor
    return None


def format_integer(number: int) -> str:
    """Return an integer as it is printed in a formula: in digits, or like `2**31 - 1`."""
    return _format_sum({(): number}) if number else "0"


def format_terms(terms: Terms, in_digits: bool = False) -> str:
    """Return a polynomial as a Python expression: a sum, or a product such as `N*(H + W)` if that is shorter.

    A constant at the limit of an integer type is written like `2**31 - 1`, unless `in_digits` is set.
    """
    as_sum = _format_sum(terms, in_digits)
    if not 1 < len(terms) <= _MAX_TERMS_TO_FACTOR:
        return as_sum
    if degree(terms) < 2 and math.gcd(*terms.values()) == 1:
        return as_sum  # There is no factor to take out.
    return min(as_sum, _format_factored(terms), key=len)


def _format_factored(terms: Terms) -> str:
    """Return the polynomial as its common term, if it has one, times its other factors in parentheses."""
    common, sums = factorize(terms)
    if common == {(): -1}:
        common, sums = {(): 1}, [negate(sums[0]), *sums[1:]]
    factors = sorted(f"({_format_sum(factor)})" for factor in sums)
    if common != {(): 1}:
        ((atoms, coeff),) = common.items()
        is_bare_quotient = coeff == 1 and len(atoms) == 1 and atoms[0].is_quotient
        factors.insert(0, f"({_format_sum(common)})" if is_bare_quotient else _format_sum(common))
    return "*".join(factors)


def _format_sum(terms: Terms, in_digits: bool = False) -> str:
    """Return the polynomial multiplied out, with the added terms before the subtracted ones."""
    if len(terms) == 2 and () in terms:
        ((atoms, coeff),) = (term for term in terms.items() if term[0])
        if coeff == 1 and len(atoms) == 1:
            merged = atoms[0].format_plus(terms[()])
            if merged is not None:
                return merged
    text = ""
    added_first = sorted(terms.items(), key=lambda term: (term[1] < 0, term_order(term[0])))
    for atoms, coeff in added_first:
        is_first = not text
        if not is_first:
            text += " - " if coeff < 0 else " + "
        elif coeff < 0:
            text = "-"
        type_limit = None if atoms or in_digits else split_type_limit(abs(coeff))
        if type_limit is None:
            text += _format_product(atoms, abs(coeff), has_unary_minus=is_first and coeff < 0)
        else:
            power, offset = type_limit
            text += f"{power} {'+' if offset * coeff > 0 else '-'} {abs(offset)}" if offset else power
    return text or "0"


def _format_product(atoms: Monomial, coeff: int, has_unary_minus: bool) -> str:
    """Return one term without its sign."""
    # Python would read `2*H//4` as `(2*H)//4`, and `-H//4` as `(-H)//4`.
    wraps_quotients = len(atoms) > 1 or coeff != 1 or has_unary_minus
    factors = [f"({atom.format()})" if atom.is_quotient and wraps_quotients else atom.format() for atom in atoms]
    if coeff != 1 or not atoms:
        factors.insert(0, str(coeff))
    return "*".join(factors)


def terms_to_sympy(terms: Terms) -> sympy.Expr:
    """Return a polynomial in terms of sympy's standard symbols and functions."""
    return sympy.Add(*(sympy.Mul(coeff, *map(_atom_to_sympy, atoms)) for atoms, coeff in terms.items()))


@lru_cache(8192)
def _atom_to_sympy(atom: Atom) -> sympy.Expr:
    # Besides saving time, the cache makes all occurrences of an anonymous symbol share one `sympy.Dummy`.
    return atom.to_sympy()


def format_latex(expression: sympy.Expr) -> str:
    """Return a sympy expression as LaTeX. Names stay plain text, so the `len` of `seq_len` is not a subscript."""
    names = {symbol: _latex_name(symbol.name) for symbol in expression.free_symbols}
    return str(sympy.latex(expression, symbol_names=names))


def _latex_name(name: str) -> str:
    escaped = re.sub(r"[^\w .]", "?", name).replace("_", r"\_").replace(" ", r"\ ")
    return escaped if len(escaped) == 1 else rf"\mathit{{{escaped}}}"
