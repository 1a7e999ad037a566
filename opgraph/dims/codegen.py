"""Writes dims and conditions as expressions in Python or C, through sympy's code printers.

All the arithmetic stays in integers. Floor division, min, max and broadcast become calls of helper functions, which the
caller must define in the file that it emits. In C, a sum or a product that could overflow int64 becomes a helper call
too, such as `checked_mul(a, b, &overflow)`, which reports an overflow through a variable of that name.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce

import sympy
from sympy.printing.c import C99CodePrinter
from sympy.printing.pycode import PythonCodePrinter

from opgraph.dims.atoms import Atom, Symbol
from opgraph.dims.conditions import COMPOUND_KINDS, Condition, ConditionKind, comparison_sides
from opgraph.dims.expr import Dim, Function, from_atom
from opgraph.dims.magnitude import AssumedSizes, greatest_magnitude

# The helper for each kind of function atom, by its label. Each helper takes two integers.
_HELPER_NAMES = {"//": "floor_div", "min": "least", "max": "greatest", "broadcast": "broadcast"}
_MAX_INT64 = 2**63 - 1
_OVERFLOW_FLAG = sympy.Symbol("&overflow")


class _PythonPrinter(PythonCodePrinter):  # type: ignore[misc]
    """sympy's printer for Python, with names and calls written just as they are given."""

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        return str(symbol.name)  # sympy would rename what it takes for a reserved word.

    def _print_Function(self, call: sympy.Function) -> str:
        return f"{call.func}({self.stringify(call.args, ', ')})"

    def _print_Relational(self, relation: sympy.Rel) -> str:
        return f"{self.doprint(relation.lhs)} {relation.rel_op} {self.doprint(relation.rhs)}"


class _CPrinter(C99CodePrinter):  # type: ignore[misc]
    """sympy's printer for C, restricted to integer arithmetic that needs no headers."""

    _print_Symbol = _PythonPrinter._print_Symbol
    _print_Function = _PythonPrinter._print_Function

    def _print_BooleanTrue(self, _: sympy.Basic) -> str:
        return "1"

    def _print_BooleanFalse(self, _: sympy.Basic) -> str:
        return "0"

    def _print_Pow(self, power: sympy.Pow) -> str:
        return f"({self.stringify([power.base] * int(power.exp), '*')})"  # `pow` would go through doubles.

    def _print_And(self, conjunction: sympy.And) -> str:
        return f"({super()._print_And(conjunction)})"  # Compilers warn about a bare `&&` inside `||`.


class CodeWriter:
    """Writes dims and conditions as expressions, and notes which helper functions those call.

    Args:
        language: `"python"` or `"c"`.
        names: The identifier to use for each symbol's name.
        assumed: The limits on the sizes at which the code will run, which say where C could overflow.

    Attributes:
        functions_used: The names of the helpers that the expressions so far call.
    """

    def __init__(self, language: str, names: Mapping[str, str], assumed: AssumedSizes) -> None:
        self._printer = _PythonPrinter() if language == "python" else _CPrinter()
        self._can_overflow = language != "python"
        self._names = names
        self._assumed = assumed
        self.functions_used: set[str] = set()

    def dim(self, dim: Dim) -> str:
        """Return the code for a dim."""
        return str(self._printer.doprint(self._expression(dim)))

    def product(self, dims: Sequence[Dim]) -> str:
        """Return the code for a product of dims, without multiplying it out. In C, every step of it is checked."""
        factors = list(map(self._expression, dims))
        product = self._checked_chain("checked_mul", factors) if self._can_overflow else sympy.Mul(*factors)
        return str(self._printer.doprint(product))

    def condition(self, condition: Condition) -> str:
        """Return the code for a condition."""
        return str(self._printer.doprint(self._relation(condition)))

    def _relation(self, condition: Condition) -> sympy.logic.boolalg.Boolean:
        if condition.kind in COMPOUND_KINDS:
            join = sympy.And if condition.kind is ConditionKind.ALL else sympy.Or
            return join(*map(self._relation, condition.parts))
        left, right = comparison_sides(condition)
        swaps_sides = left.is_static  # `a + b <= 64` reads better than `0 >= a + b - 64`.
        if swaps_sides:
            constant = right.terms.get((), 0)
            left, right = left - constant, right - constant
        relation = sympy.Rel(self._expression(left), self._expression(right), condition.kind.value, evaluate=False)
        return relation.reversed if swaps_sides else relation

    def _expression(self, dim: Dim) -> sympy.Expr:
        """Return a dim as a sympy expression over the identifiers and helpers, with any overflow checks it needs."""
        terms = dim.terms.items()
        if self._can_overflow and sum(self._term_bound(atoms, coeff) for atoms, coeff in terms) > _MAX_INT64:
            return self._checked_chain("checked_add", [self._checked_term(atoms, coeff) for atoms, coeff in terms])
        return sympy.Add(*(sympy.Mul(coeff, *map(self._atom, atoms)) for atoms, coeff in terms))

    def _term_bound(self, atoms: Sequence[Atom], coeff: int) -> int:
        """Return a bound on the absolute value of a term, and of every partial product on the way to it."""
        bounds = (min(greatest_magnitude(from_atom(atom), self._assumed), _MAX_INT64) for atom in atoms)
        return abs(coeff) * math.prod(max(int(bound), 1) for bound in bounds)

    def _checked_term(self, atoms: Sequence[Atom], coeff: int) -> sympy.Expr:
        """Return one term of a sum, with its multiplications checked if they could overflow."""
        factors = list(map(self._atom, atoms))
        if self._term_bound(atoms, coeff) <= _MAX_INT64:
            return sympy.Mul(coeff, *factors)
        if abs(coeff) > _MAX_INT64:
            # C has no literal for this coefficient. These two factors overflow in the same cases: unless the rest is 0.
            factors += [sympy.Integer(_MAX_INT64), sympy.Integer(2)]
        elif coeff != 1:
            factors.append(sympy.Integer(coeff))
        return self._checked_chain("checked_mul", factors)

    def _checked_chain(self, helper: str, operands: Sequence[sympy.Expr]) -> sympy.Expr:
        """Return nested calls of `checked_add` or `checked_mul` that combine the operands from left to right."""
        if len(operands) > 1:
            self.functions_used.add(helper)
        return reduce(lambda a, b: sympy.Function(helper)(a, b, _OVERFLOW_FLAG), operands)

    def _atom(self, atom: Atom) -> sympy.Expr:
        if isinstance(atom, Symbol):
            return sympy.Symbol(self._names[atom.name])
        assert isinstance(atom, Function)
        helper = _HELPER_NAMES[atom.label]
        self.functions_used.add(helper)
        return reduce(sympy.Function(helper), map(self._expression, atom.operands))
