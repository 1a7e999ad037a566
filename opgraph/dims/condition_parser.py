"""Makes conditions from text and from sympy relations.

Text is never run. It is parsed by Python's `ast`, and only comparisons of formulas, joined by `and`, `or` and `not`,
are accepted. The formulas themselves are read by `opgraph.dims.parser`.
"""

import ast
import keyword
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import sympy

from opgraph.dims.conditions import FALSE, TRUE, Condition, all_of, any_of, at_least, equal, substitute
from opgraph.dims.expr import Dim
from opgraph.dims.from_sympy import condition_from_sympy
from opgraph.dims.keys import values_by_symbol
from opgraph.dims.parser import MAX_FORMULA_LENGTH, parse_formula
from opgraph.errors import UsageError

ConditionLike: TypeAlias = Condition | str | sympy.Basic | Sequence[Condition | str | sympy.Basic]
"""Anything that `condition` accepts."""

_MAX_NESTING = 32
_COMPARISONS: dict[type, Callable[[Dim, Dim], Condition]] = {
    ast.Eq: equal,
    ast.NotEq: lambda a, b: ~equal(a, b),
    ast.GtE: at_least,
    ast.Gt: lambda a, b: at_least(a, b + 1),
    ast.LtE: lambda a, b: at_least(b, a),
    ast.Lt: lambda a, b: at_least(b, a + 1),
}


def condition(value: ConditionLike) -> Condition:
    """Convert a value to a condition on sizes.

    Args:
        value: Text, a sympy relation, a condition, or a list of those, which must all hold. Text is written as in
            Python, with comparisons, `and`, `or`, `not`, and `in` before a list of sizes. The name of a symbol needs
            quotes if it is not an identifier, as in `"'batch size' <= 8"`.

    Raises:
        UsageError: If the value is none of those. That includes the bool that `H == 4` gives for a dim or a sympy
            symbol `H`.

    Example:
        >>> og.condition("1 <= N <= 8 and H % 4 == 0")
        N >= 1 and N <= 8 and H % 4 == 0
        >>> import sympy
        >>> og.condition(sympy.Eq(sympy.Symbol("H") / 2, 7))
        H == 14
    """
    if isinstance(value, list | tuple):
        return all_of([_convert(item) for item in value])
    return _convert(value)


def _convert(value: object) -> Condition:
    if isinstance(value, Condition):
        return value
    if isinstance(value, str):
        return parse_condition(value, as_written=value)
    if isinstance(value, bool):
        raise UsageError(
            f"expected a condition, found {value}, because `==` and `!=` compare two formulas at once; "
            'write "H == 4" as text, or og.dims.equal(H, 4), or sympy.Eq(H, 4)'
        )
    # To sympy, a symbol is a Boolean as well as an expression.
    if isinstance(value, sympy.logic.boolalg.Boolean) and not isinstance(value, sympy.Expr):
        return condition_from_sympy(value)
    raise UsageError(f'expected a condition, such as "H % 4 == 0" or sympy.Eq(H, 4), found {value!r:.80}')


def substitute_by_name(stated: Condition, dims: Mapping[str, Dim]) -> Condition:
    """Return a condition with these dims in place of the symbols of those names, whatever bounds the symbols have."""
    return substitute(stated, values_by_symbol(stated.variables, dims))


def parse_condition(text: str, as_written: str) -> Condition:
    """Return the condition in a text, or raise `UsageError`. The message quotes `as_written`, the user's own text."""
    if len(text) > MAX_FORMULA_LENGTH:
        raise UsageError(f"a condition may have {MAX_FORMULA_LENGTH} characters, found {len(text)}")
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns about some odd text, such as bad escapes.
            return _from_ast(ast.parse(text.strip(), mode="eval").body, 0)
    except UsageError as error:
        problem = str(error)
    except (SyntaxError, ValueError):
        problem = "expected Python's syntax, as in H % 4 == 0 and H >= 32, with quotes around a name like 'batch size'"
        if re.search(r"(?<![=!<>])=(?!=)", text):
            problem = "expected Python's syntax, so write == to compare two sizes"
    except (RecursionError, MemoryError):
        problem = "it is nested too deeply"
    raise UsageError(f"cannot read the condition {as_written!r:.200}: {problem}")


def _from_ast(node: ast.expr, depth: int) -> Condition:
    if depth > _MAX_NESTING:
        raise UsageError("it is nested too deeply")
    match node:
        case ast.Constant(value=bool() as truth):
            return TRUE if truth else FALSE
        # A comma means `and`, as it does in the rules that `valid_sizes` prints.
        case ast.BoolOp(op=ast.And(), values=parts) | ast.Tuple(elts=[_, *_] as parts):
            return all_of([_from_ast(part, depth + 1) for part in parts])
        case ast.BoolOp(op=ast.Or(), values=parts):
            return any_of([_from_ast(part, depth + 1) for part in parts])
        case ast.BinOp(left=left, op=ast.BitAnd(), right=right):
            return _from_ast(left, depth + 1) & _from_ast(right, depth + 1)
        case ast.BinOp(left=left, op=ast.BitOr(), right=right):
            return _from_ast(left, depth + 1) | _from_ast(right, depth + 1)
        case ast.UnaryOp(op=ast.Not() | ast.Invert(), operand=operand):
            return ~_from_ast(operand, depth + 1)
        case ast.Compare(left=first, ops=operators, comparators=others):
            return all_of(list(map(_comparison, [first, *others], operators, others)))
    raise UsageError(f"expected a comparison, such as H >= 32, found {ast.unparse(node)}")


def _comparison(left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Condition:
    if type(operator) in _COMPARISONS:
        return _COMPARISONS[type(operator)](_formula(left), _formula(right))
    if isinstance(operator, ast.In | ast.NotIn) and isinstance(right, ast.Tuple | ast.List | ast.Set):
        is_member = any_of([equal(_formula(left), _formula(item)) for item in right.elts])
        return is_member if isinstance(operator, ast.In) else ~is_member
    raise UsageError("expected one of == != < <= > >=, or `in` before a list of sizes")


def _formula(node: ast.expr) -> Dim:
    text = ast.unparse(node)
    formula = None if keyword.iskeyword(text) else parse_formula(text)
    if formula is None:
        raise UsageError(f"expected a formula of integers and symbols with + - * // % min max, found {text}")
    return formula
