"""Dims from text, integers and sympy expressions. Text goes through `ast` and a whitelist, and is never run."""

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import SupportsIndex, TypeAlias

import sympy

from opgraph.dims.expr import (
    CACHE_SIZE,
    MAX_DEGREE,
    ONE,
    Dim,
    as_dim,
    broadcast,
    interval,
    maximum,
    minimum,
    product,
    symbol,
    total,
)
from opgraph.errors import OpgraphError, UsageError

DimLike: TypeAlias = Dim | SupportsIndex | str | Sequence[int | None] | sympy.Expr | None

MAX_FORMULA_LENGTH = 2000
_MAX_NESTING = 64
_INTERVAL = re.compile(r"(\d{0,19})\s*\.\.\s*(\d{0,19})", re.ASCII)
_PLACEHOLDER = re.compile(
    r"""
    [\W_]*  # punctuation alone is a placeholder too: ?, *, -, _
    (?:
        (?:dyn|dynamic|unk|unknown|undef|undefined|unspecified|variable|any|none|null|nan|n/a)
        (?:[\ _-]?(?:dims?|dimensions?|ax[ie]s|sizes?|shape))?
        [\W_]*
    )?
    """,
    re.IGNORECASE | re.VERBOSE,
)
_OPERATORS: dict[type, Callable[[Dim, Dim], Dim]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[..., Dim]] = {"min": minimum, "max": maximum, "broadcast": broadcast}


def dim(value: DimLike) -> Dim:
    """A dim from an integer, a name, a formula, `"1..8"`, a `(lower, upper)` pair or a sympy expression.

    None, -1 and placeholders such as `"?"` or `"dynamic"` give an unknown dim. Any other text that is no formula,
    such as `batch size`, is one symbol.
    """
    if type(value) is Dim:
        return value
    if value is None:
        return interval()
    if isinstance(value, str):
        return _from_text(value)
    if isinstance(value, sympy.Basic):
        return _from_sympy(value)
    try:
        if isinstance(value, tuple | list) and len(value) == 2:
            lower, upper = value
            return interval(operator.index(lower), None if upper is None or upper == -1 else operator.index(upper))  # type: ignore[arg-type]
        number = operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        raise UsageError(f"expected an integer, a name or a formula for a dim, found {value!r}") from None
    if not -1 <= number < 2**63:
        raise UsageError(f"a dim must be from 0 to 2**63 - 1, or -1 for unknown; found {number}")
    return interval() if number == -1 else as_dim(number)


def is_placeholder(label: str) -> bool:
    """Whether a dim's label, such as `?`, `*` or `dynamic`, only says that the size varies, and names no size."""
    return len(label) <= MAX_FORMULA_LENGTH and _PLACEHOLDER.fullmatch(label) is not None


def _from_text(text: str) -> Dim:
    if is_placeholder(text):
        return interval()
    if match := _INTERVAL.fullmatch(text.strip()):
        return interval(int(match[1] or 0), int(match[2]) if match[2] else None)
    parsed = parse_formula(text)
    if parsed is None:
        return symbol(text)
    return parsed if parsed.value is None else dim(parsed.value)


@lru_cache(CACHE_SIZE)
def parse_formula(text: str) -> Dim | None:
    """The formula in `text`, or None if it is not one that we can read."""
    if text.isidentifier():
        return symbol(text)
    if len(text) > MAX_FORMULA_LENGTH:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = _from_ast(ast.parse(text.strip(), mode="eval").body, 0)
    except (SyntaxError, ValueError, RecursionError, MemoryError, OpgraphError):
        return None
    return parsed if parsed.is_known else None


def _from_ast(node: ast.expr, depth: int) -> Dim:
    if depth > _MAX_NESTING:
        raise ValueError("too deep")
    match node:
        case ast.Constant(value=int() as number) if not isinstance(number, bool):
            return as_dim(number)
        case ast.Name(id=name) | ast.Constant(value=str() as name) if name:
            return symbol(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_from_ast(operand, depth + 1)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_from_ast(left, depth + 1), _from_ast(right, depth + 1))
        case ast.Call(func=ast.Name(id=name), args=[_, _, *_] as args, keywords=[]) if name.lower() in _FUNCTIONS:
            return _FUNCTIONS[name.lower()](*(_from_ast(arg, depth + 1) for arg in args))
    raise ValueError("not in the whitelist")


def _from_sympy(expression: sympy.Expr) -> Dim:
    top, bottom = _fraction(expression)
    if bottom != 1:
        raise UsageError(f"{expression} is not always an integer; wrap it in floor() or ceiling()")
    return top


def _fraction(expression: sympy.Expr) -> tuple[Dim, Dim]:
    """Numerator and denominator."""
    if expression.is_Rational:
        return as_dim(expression.p), as_dim(expression.q)
    if expression.is_Symbol:
        return symbol(expression.name, 1 if expression.is_positive else 0), ONE
    parts = [_fraction(arg) for arg in expression.args if isinstance(arg, sympy.Expr)]
    if expression.is_Mul:
        return product(top for top, _ in parts), product(bottom for _, bottom in parts)
    if expression.is_Add:
        bottoms = {bottom for _, bottom in parts}
        common = math.lcm(*(b.value for b in bottoms if b.value)) * product(b for b in bottoms if not b.is_static)
        return total(top * (common // bottom) for top, bottom in parts), common
    if expression.is_Pow and expression.exp.is_Integer and abs(expression.exp) <= MAX_DEGREE:
        top, bottom = (product([part] * abs(int(expression.exp))) for part in parts[0])
        return (top, bottom) if expression.exp > 0 else (bottom, top)
    if isinstance(expression, sympy.floor):
        return parts[0][0] // parts[0][1], ONE
    if isinstance(expression, sympy.ceiling):
        return -(-parts[0][0] // parts[0][1]), ONE
    builders: dict[type, Callable[..., Dim]] = {sympy.Min: minimum, sympy.Max: maximum, sympy.Mod: operator.mod}
    if type(expression) in builders:
        return builders[type(expression)](*map(_from_sympy, expression.args)), ONE
    raise UsageError(f"cannot use {expression} in a dim: expected + - *, floor, ceiling, Mod, Min or Max")
