"""Makes dims from integers, text and sympy expressions.

Text often comes from a model file, so it is never run. It is parsed by Python's `ast`, and only integers, names, the
operators `+ - * // %`, and calls of `min`, `max` and `broadcast` are accepted. Text that is not such a formula is taken
as the name of one symbol. sympy expressions are converted in `opgraph.dims.from_sympy`.
"""

import ast
import operator
import re
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import SupportsIndex, TypeAlias

import sympy

from opgraph.dims.declarations import interval, symbol
from opgraph.dims.expr import CACHE_SIZE, Dim, as_dim, broadcast, is_torch_size, maximum, minimum
from opgraph.dims.from_sympy import dim_from_sympy, dim_from_torch
from opgraph.errors import OpgraphError, UsageError

DimLike: TypeAlias = Dim | SupportsIndex | str | Sequence[int | None] | sympy.Expr | None
"""Anything that `dim` accepts."""

# A text that is longer or more deeply nested than this is not parsed as a formula. It becomes the name of one symbol.
MAX_FORMULA_LENGTH = 2000
_MAX_NESTING = 64
# An interval such as `1..8` or `2..`. An int64 has at most 19 digits.
_INTERVAL = re.compile(r"(\d{0,19})\s*\.\.\s*(\d{0,19})", re.ASCII)
# A label that only says that a size varies, such as `dynamic`, `unk_dim` or `<unknown>`.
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
    """Convert a value to a dim.

    Args:
        value: An integer, a name, a formula such as `"H//2"`, an interval such as `"1..8"` or `(1, 8)`, a sympy
            expression, a `torch.SymInt`, or a dim. None, -1 and placeholders such as `"?"` or `"dynamic"` give an
            unknown dim. Any other text that is not a formula, such as `"batch size"`, is the name of one symbol.

    Raises:
        UsageError: If the value is of another type, is out of range, or is a sympy expression that no dim can express,
            or whose symbols assume more than being positive, nonzero, even or odd.

    Example:
        >>> og.dim("2*(H + 1) - 2"), og.dim((1, 8)), og.dim(None)
        (2*H, 1..8, ?)
    """
    if isinstance(value, Dim):
        return value
    if value is None:
        return interval()  # An interval without bounds is the unknown dim, `?`.
    if isinstance(value, str):
        return _from_text(value)
    if type(value) is not int and (isinstance(value, sympy.Basic) or is_torch_size(value)):
        formula = dim_from_sympy(value) if isinstance(value, sympy.Basic) else dim_from_torch(value)
        return dim(formula.value) if formula.is_static else formula
    try:
        if isinstance(value, tuple | list) and len(value) == 2:
            lower, upper = value
            is_unbounded = upper is None or upper == -1
            return interval(operator.index(lower), None if is_unbounded else operator.index(upper))  # type: ignore[arg-type]
        number = operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        raise UsageError(f"expected an integer, a name or a formula for a dim, found {value!r}") from None
    if not -1 <= number < 2**63:
        raise UsageError(f"a dim must be from 0 to 2**63 - 1, or -1 for unknown; found {number}")
    return interval() if number == -1 else as_dim(number)


def is_placeholder(label: str) -> bool:
    """Return whether a dim's label, such as `?`, `*` or `dynamic`, says only that the size varies."""
    return len(label) <= MAX_FORMULA_LENGTH and _PLACEHOLDER.fullmatch(label) is not None


def _from_text(text: str) -> Dim:
    if is_placeholder(text):
        return interval()
    if match := _INTERVAL.fullmatch(text.strip()):
        lower, upper = match.groups()
        return interval(int(lower or 0), int(upper) if upper else None)
    parsed = parse_formula(text)
    if parsed is None:
        return symbol(text)
    # Text such as "-1" is treated as that integer would be.
    return dim(parsed.value) if parsed.is_static else parsed


@lru_cache(CACHE_SIZE)
def parse_formula(text: str) -> Dim | None:
    """Return the dim that `text` is the formula of, or None if it is not a formula, or is too long or too complex."""
    if text.isidentifier():
        return symbol(text)
    if len(text) > MAX_FORMULA_LENGTH:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns about some odd text, such as bad escapes.
            parsed = _from_ast(ast.parse(text.strip(), mode="eval").body, 0)
    except (SyntaxError, ValueError, RecursionError, MemoryError, OpgraphError):
        return None
    return parsed if parsed.is_known else None  # A formula that is too complex has become an unknown dim.


def _from_ast(node: ast.expr, depth: int) -> Dim:
    """Convert a syntax tree, and raise ValueError for any syntax that is not allowed. A quoted string is a name."""
    if depth > _MAX_NESTING:
        raise ValueError("too deep")
    match node:
        case ast.Constant(value=int() as number) if not isinstance(number, bool):
            return as_dim(number)
        case ast.Name(id=name) | ast.Constant(value=str() as name) if name:
            return symbol(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_from_ast(operand, depth + 1)
        case ast.BinOp(left=ast.Constant(value=2), op=ast.Pow(), right=ast.Constant(value=int() as bits)) if bits <= 64:
            return as_dim(1 << bits)  # The limits of the integer types are printed like `2**31 - 1`.
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_from_ast(left, depth + 1), _from_ast(right, depth + 1))
        case ast.Call(func=ast.Name(id=name), args=[_, _, *_] as args, keywords=[]) if name.lower() in _FUNCTIONS:
            return _FUNCTIONS[name.lower()](*(_from_ast(arg, depth + 1) for arg in args))
    raise ValueError("not in the whitelist")
