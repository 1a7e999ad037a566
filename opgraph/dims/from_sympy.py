"""Makes dims and conditions from sympy expressions, including those in which torch.export states sizes.

sympy writes `H//2` as `floor(H/2)`, so each part of an expression is converted to a quotient of two dims, which is
carried along until something rounds it. A symbol keeps the sympy symbol that it was made from, and `to_sympy` gives
that back.

PyTorch has sympy functions of its own, in `torch.utils._sympy.functions`. They are recognized by the names of their
classes, so torch is never imported. Some of them compute in double precision. Those are accepted only where that gives
the same integer as exact arithmetic does.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import sympy

from opgraph.arguments import describe
from opgraph.dims.atoms import INF, AnonymousDummy, Atom, DataSymbol, Symbol, declared_by, name_of_sympy_symbol
from opgraph.dims.conditions import (
    FALSE,
    TRUE,
    Condition,
    all_of,
    any_of,
    at_least,
    convert_to_condition,
    divisible,
    equal,
    indicator,
)
from opgraph.dims.expr import (
    CACHE_SIZE,
    MAX_DEGREE,
    ONE,
    Dim,
    as_dim,
    convert_to_dim,
    from_atom,
    is_torch_size,
    maximum,
    merge_symbols_by_name,
    minimum,
    product,
    static_dim,
    total,
)
from opgraph.dims.facts import NO_FACTS
from opgraph.errors import ArgumentTypeError, LimitError, ShapeError, UsageError

# A float is taken as exact if it is a fraction of integers up to this, as 1.5 is and 0.1 is not. Its product with a
# size below 2**32 then needs no rounding.
_MAX_FLOAT_PART = 2**20
_MAX_SHIFT = 64


class _Quotient(NamedTuple):
    """The exact value `numerator / denominator`."""

    numerator: Dim
    denominator: Dim = ONE

    def floor(self) -> Dim:
        return self.numerator // self.denominator

    def ceiling(self) -> Dim:
        return -(-self.numerator // self.denominator)

    def truncate(self) -> Dim:
        if NO_FACTS.decide(at_least(self.numerator, 0) & at_least(self.denominator, 0)):
            return self.floor()
        return maximum(self.floor(), 0) + minimum(self.ceiling(), 0)

    def round_half_to_even(self) -> Dim:
        """Return `floor(x/2 + 1/4) + ceiling(x/2 - 1/4)`. One term rises at 1.5, and the other just after 0.5."""
        twice, denominator = 2 * self.numerator, self.denominator
        return (twice + denominator) // (4 * denominator) + _Quotient(twice - denominator, 4 * denominator).ceiling()


@convert_to_dim.register(sympy.Basic)
def dim_from_sympy(expression: sympy.Basic) -> Dim:
    """Return the dim that equals a sympy expression. Each symbol is taken to be a size, an integer from 0 on.

    Raises:
        UsageError: If no dim can express the value, or a symbol has assumptions that a dim cannot keep.
        LimitError: If the expression is nested too deeply.
    """
    try:
        _check_symbols(expression)
        return _integer(expression)
    except RecursionError:
        raise LimitError("the sympy expression is nested too deeply") from None


@convert_to_condition.register(sympy.Basic)
def condition_from_sympy(relation: sympy.Basic) -> Condition:
    """Return the condition for a sympy relation, or for a combination of relations by `And`, `Or`, `Not` and the like.

    Raises:
        UsageError: If the argument is no such thing, or `dim_from_sympy` would refuse a part of it.
        LimitError: If it is nested too deeply.
    """
    try:
        _check_symbols(relation)
        return _condition(relation)
    except RecursionError:
        raise LimitError("the sympy relation is nested too deeply") from None


@convert_to_dim.register(object)
def _dim_from_integer(value: Any) -> Dim:
    """Convert an integer of a type other than `int`, such as numpy's or torch's."""
    if is_torch_size(value):
        return dim_from_torch(value)
    try:
        return static_dim(operator.index(value))
    except TypeError:
        raise ArgumentTypeError(f"expected an integer, a dim or a sympy expression, found {describe(value)}") from None


def dim_from_torch(value: Any) -> Dim:
    """Return the formula of a `torch.SymInt`, without adding a guard to torch's program.

    Raises:
        UsageError: If no dim can express it, or one of its symbols may be negative.
    """
    expression = getattr(value.node, "expr", None)
    if not isinstance(expression, sympy.Expr):
        raise UsageError(f"cannot use the torch.SymInt {value} as a dim, since it has no formula")
    # A symbol for the result of `tensor.item()` need not be a size. torch keeps each symbol's range apart from it.
    ranges = getattr(getattr(value.node, "shape_env", None), "var_to_range", {})
    for variable in sorted(expression.free_symbols, key=str):
        if variable in ranges and ranges[variable].lower < 0:
            raise UsageError(f"cannot use {variable} in a dim, since it may be negative; add torch._check(... >= 0)")
    return dim_from_sympy(expression)


# Symbols.


def _check_symbols(expression: sympy.Basic) -> None:
    """Raise if two different symbols have one name, and so could not be told apart by it."""
    atoms = [_symbol(variable) for variable in expression.free_symbols if isinstance(variable, sympy.Symbol)]
    try:
        merge_symbols_by_name(atoms)
    except ShapeError as error:
        raise UsageError(str(error)) from None


@lru_cache(CACHE_SIZE)
def _symbol(variable: sympy.Symbol) -> Symbol:
    if isinstance(variable, Symbol):
        return variable
    if isinstance(variable, AnonymousDummy | DataSymbol):
        return variable.atom
    name = name_of_sympy_symbol(variable)
    if variable == sympy.Symbol(name):
        return Symbol(name, 0, INF)  # This is what `to_sympy` gives for a name, so the two are one symbol.

    # Every assumption must follow from what a dim can keep: that it is a size, its lower bound and its parity.
    lower, parity = declared_by(variable)
    kept = {"integer": True, "positive" if lower else "nonnegative": True}
    if parity is not None:
        kept["odd" if parity else "even"] = True
    if not variable.assumptions0.items() <= sympy.Symbol(name, **kept).assumptions0.items():
        raise UsageError(
            f"cannot keep the assumptions of {sympy.srepr(variable)}: a size is an integer from 0 on, which may also "
            "be declared positive, nonzero, even or odd"
        )
    return Symbol(name, lower, INF, source=variable).with_bounds(lower, INF)


# Numbers.


def _integer(expression: sympy.Basic) -> Dim:
    """Convert an expression whose value must be an integer at all sizes, as `H/2` is if `H` is even."""
    if _is_float(expression):
        raise UsageError(f"{expression} is a float and not an integer; wrap it in floor() or ceiling()")
    numerator, denominator = _quotient(expression)
    if denominator == 1:
        return numerator
    if not NO_FACTS.decide(divisible(numerator, denominator)):
        raise UsageError(
            f"{expression} is not always an integer, as far as can be proved; wrap it in floor() or ceiling()"
        )
    return numerator // denominator


def _is_float(expression: sympy.Basic) -> bool:
    if expression.is_Add or expression.is_Mul:
        return any(map(_is_float, expression.args))
    return bool(expression.is_Float) or _function_name(expression) in ("ToFloat", "TruncToFloat", *_FLOAT_DIVISIONS)


def _function_name(expression: sympy.Basic) -> str:
    return type(expression).__name__


def _quotient(expression: sympy.Basic) -> _Quotient:
    """Convert an expression to its exact value."""
    if isinstance(expression, Atom):
        return _Quotient(from_atom(expression))
    if isinstance(expression, sympy.Symbol):
        return _Quotient(from_atom(_symbol(expression)))
    if expression.is_Rational:
        return _Quotient(as_dim(int(expression.p)), as_dim(int(expression.q)))
    if expression.is_Float:
        return _exact_float(expression)
    if expression.is_Add:
        numerators, denominator = _over_common_denominator(expression.args)
        return _Quotient(total(numerators), denominator)
    if expression.is_Mul:
        above, below = zip(*map(_quotient, expression.args))
        return _Quotient(product(above), product(below))
    if isinstance(expression, sympy.Piecewise):
        return _Quotient(_piecewise(expression))
    return _call(expression)


def _exact_float(number: sympy.Float) -> _Quotient:
    exact = sympy.Rational(number)
    if max(abs(exact.p), exact.q) > _MAX_FLOAT_PART:
        raise UsageError(
            f"cannot use the float {float(number)} in a dim, since the result depends on rounding; "
            "write it as a quotient of integers"
        )
    return _quotient(exact)


def _over_common_denominator(expressions: Sequence[sympy.Basic]) -> tuple[list[Dim], Dim]:
    """Return a numerator for each expression, and the one denominator that they share."""
    quotients = [_quotient(expression) for expression in expressions]
    denominators = dict.fromkeys(quotient.denominator for quotient in quotients)
    static = [denominator.value for denominator in denominators if denominator.value]
    symbolic = [denominator for denominator in denominators if not denominator.is_static]
    common = math.lcm(*static) * product(symbolic)
    return [numerator * (common // denominator) for numerator, denominator in quotients], common


# Functions.


def _call(call: sympy.Basic) -> _Quotient:
    """Convert a call of one of sympy's or torch's functions."""
    name, args = _function_name(call), call.args
    match name, args:
        case _, [operand] if name in _ROUNDINGS:
            return _Quotient(_ROUNDINGS[name](_about_to_be_rounded(operand)))
        case _, [a, b] if name in _INTEGER_OPERATORS:
            return _Quotient(_INTEGER_OPERATORS[name](_integer(a), _integer(b)))
        case "ModularIndexing", [base, divisor, modulus]:
            return _Quotient(_integer(base) // _integer(divisor) % _integer(modulus))
        case "Where", [test, if_true, if_false]:
            return _Quotient(_select(_condition(test), _integer(if_true), _integer(if_false)))
        case "Identity" | "ToFloat" | "UnevaluatedExpr", [operand]:
            return _quotient(operand)
        case "Pow" | "PowByNatural", [base, exponent]:
            return _power(call, _quotient(base), exponent)
        case "Abs", [operand]:
            numerator, denominator = _quotient(operand)
            return _Quotient(maximum(numerator, -numerator), maximum(denominator, -denominator))
        case "Min" | "Max", [_, *_]:
            numerators, denominator = _over_common_denominator(args)
            if denominator.lower < 0:
                raise UsageError(f"cannot use {call} in a dim, since a denominator may be negative")
            return _Quotient((minimum if name == "Min" else maximum)(*numerators), denominator)
        case _, [_, divisor] if name in _FLOAT_DIVISIONS:
            # Only a division by a power of two is exact. After any other, more arithmetic would magnify the error.
            if not all(part.value and part.value.bit_count() == 1 for part in _quotient(divisor)):
                raise UsageError(f"cannot use {call} in a dim unless it is rounded at once, since floats are inexact")
            return _about_to_be_rounded(call)
    raise UsageError(
        f"cannot use {call} in a dim: {name} is not supported; expected + - * /, floor, ceiling, Mod, Min, Max, Abs, "
        "Piecewise, or one of torch's integer functions such as FloorDiv"
    )


def _about_to_be_rounded(expression: sympy.Basic) -> _Quotient:
    """Convert the operand of a rounding, which may be a division of floats.

    Such a division is inexact, but for operands below 2**52 its error is too small to reach an integer or a half.
    """
    if _function_name(expression) not in _FLOAT_DIVISIONS or len(expression.args) != 2:
        return _quotient(expression)
    dividend, divisor = map(_quotient, expression.args)
    return _Quotient(dividend.numerator * divisor.denominator, dividend.denominator * divisor.numerator)


def _power(call: sympy.Basic, base: _Quotient, exponent: sympy.Basic) -> _Quotient:
    if not exponent.is_Integer or abs(exponent) > MAX_DEGREE:
        raise UsageError(f"cannot use {call} in a dim: an exponent must be an integer of at most {MAX_DEGREE}")
    numerator, denominator = (part ** abs(int(exponent)) for part in base)
    return _Quotient(numerator, denominator) if exponent >= 0 else _Quotient(denominator, numerator)


def _piecewise(expression: sympy.Piecewise) -> Dim:
    cases = [(_integer(value), _condition(test)) for value, test in expression.args]
    if not NO_FACTS.decide(any_of(test for _, test in cases)):
        raise UsageError(f"cannot use {expression} in a dim, since it may have no value; end it with (value, True)")
    result, _ = cases.pop()
    for value, test in reversed(cases):
        result = _select(test, value, result)
    return result


def _select(test: Condition, if_true: Dim, if_false: Dim) -> Dim:
    return if_false + (if_true - if_false) * indicator(test)


def _shift_factor(name: str, count: Dim) -> int:
    if count.value is None or not 0 <= count.value <= _MAX_SHIFT:
        raise UsageError(f"cannot use {name} by {count} in a dim: the count must be a number from 0 to {_MAX_SHIFT}")
    return 1 << count.value


def _shared_bits(name: str, a: Dim, b: Dim) -> Dim:
    """Return `a & b`, where one operand must be a number. Each run of ones in that is a difference of remainders."""
    operand, mask = (b, a.value) if a.is_static else (a, b.value)
    if mask is None:
        raise UsageError(f"cannot use {name} of {a} and {b} in a dim: one operand must be a number")
    if mask < 0:
        return operand - _shared_bits(name, operand, as_dim(~mask))
    edges = mask ^ (mask << 1)  # This has a bit where each run starts, and one just past its end.
    powers = [1 << bit for bit in range(edges.bit_length()) if edges >> bit & 1]
    return total(operand % end - operand % start for start, end in zip(powers[::2], powers[1::2]))


_FLOAT_DIVISIONS = ("IntTrueDiv", "FloatTrueDiv")
_ROUNDINGS: dict[str, Callable[[_Quotient], Dim]] = {
    "floor": _Quotient.floor,
    "FloorToInt": _Quotient.floor,
    "ceiling": _Quotient.ceiling,
    "CeilToInt": _Quotient.ceiling,
    "TruncToInt": _Quotient.truncate,
    "TruncToFloat": _Quotient.truncate,
    "RoundToInt": _Quotient.round_half_to_even,
}
_INTEGER_OPERATORS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "CeilDiv": lambda a, b: (a + b - 1) // b,
    "Mod": operator.mod,  # sympy's is Python's. torch's is defined only for operands that are not negative.
    "PythonMod": operator.mod,
    "LShift": lambda a, b: a * _shift_factor("LShift", b),
    "RShift": lambda a, b: a // _shift_factor("RShift", b),
    "BitwiseFn_bitwise_and": lambda a, b: _shared_bits("bitwise_and", a, b),
    "BitwiseFn_bitwise_or": lambda a, b: a + b - _shared_bits("bitwise_or", a, b),
    "BitwiseFn_bitwise_xor": lambda a, b: a + b - 2 * _shared_bits("bitwise_xor", a, b),
}


# Relations.


def _condition(relation: sympy.Basic) -> Condition:
    if relation is sympy.true or relation is sympy.false:
        return TRUE if relation else FALSE
    if isinstance(relation, sympy.Rel):
        return _comparison(relation)
    if isinstance(relation, sympy.Not):
        return ~_condition(relation.args[0])
    if isinstance(relation, sympy.And | sympy.Or):
        join = all_of if isinstance(relation, sympy.And) else any_of
        return join([_condition(part) for part in relation.args])
    if isinstance(relation, sympy.Xor | sympy.Implies | sympy.Equivalent | sympy.ITE):
        return _condition(relation.to_nnf(simplify=False))  # That form has only And, Or and Not.
    raise UsageError(f"expected a relation between sizes, such as H >= 4 or sympy.Eq(H, 4), found {relation}")


def _comparison(relation: sympy.Rel) -> Condition:
    """Convert a comparison. Where a denominator is 0 it has no meaning, and the condition is then false."""
    (left, right), denominator = _over_common_denominator(relation.args)
    if relation.rel_op in ("==", "!="):
        holds = equal(left, right) if relation.rel_op == "==" else ~equal(left, right)
        return holds & ~equal(denominator, 0)
    if relation.rel_op in ("<", "<="):
        left, right = right, left
    gap = 1 if relation.rel_op in ("<", ">") else 0
    if_positive = at_least(denominator, 1) & at_least(left, right + gap)
    return if_positive | (at_least(-1, denominator) & at_least(right, left + gap))
