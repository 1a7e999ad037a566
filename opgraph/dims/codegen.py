"""Dims and conditions as Python or C, through sympy's printers. All arithmetic stays in integers."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce

import sympy
from sympy.printing.c import C99CodePrinter
from sympy.printing.pycode import PythonCodePrinter

from opgraph.dims.atoms import Atom, Function, Symbol
from opgraph.dims.conditions import Condition, ConditionKind, sides
from opgraph.dims.expr import Dim, from_atom, from_terms
from opgraph.dims.magnitude import AssumedSizes, greatest_magnitude

FUNCTIONS = {"//": "floor_div", "min": "least", "max": "greatest", "broadcast": "broadcast"}
"""What the code calls each kind of node. Whoever uses it defines them, for two integers each."""
_MAX_INT64 = 2**63 - 1
_OVERFLOW = sympy.Symbol("&overflow")


class _Python(PythonCodePrinter):  # type: ignore[misc]
    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        return str(symbol.name)  # sympy would rename what it takes for a reserved word

    def _print_Function(self, call: sympy.Function) -> str:
        return f"{call.func}({self.stringify(call.args, ', ')})"

    def _print_Relational(self, relation: sympy.Rel) -> str:
        return f"{self.doprint(relation.lhs)} {relation.rel_op} {self.doprint(relation.rhs)}"


class _C(C99CodePrinter):  # type: ignore[misc]
    _print_Symbol = _Python._print_Symbol
    _print_Function = _Python._print_Function

    def _print_BooleanTrue(self, _: sympy.Basic) -> str:
        return "1"

    def _print_BooleanFalse(self, _: sympy.Basic) -> str:
        return "0"

    def _print_Pow(self, power: sympy.Pow) -> str:
        return f"({self.stringify([power.base] * int(power.exp), '*')})"  # not `pow`, which goes through doubles

    def _print_And(self, every: sympy.And) -> str:
        return f"({super()._print_And(every)})"  # compilers warn of a bare `&&` inside `||`


class CodeWriter:
    """`names` has the identifier for each symbol's name, and the code runs only at sizes within `assumed`.

    Arithmetic in C that could overflow there is written as `checked_add(a, b, &overflow)`, or with `checked_mul`.
    """

    def __init__(self, language: str, names: Mapping[str, str], assumed: AssumedSizes) -> None:
        self._printer = _Python() if language == "python" else _C()
        self._names, self._assumed, self._can_overflow = names, assumed, language != "python"
        self.functions_used: set[str] = set()

    def dim(self, dim: Dim) -> str:
        return str(self._printer.doprint(self._expression(dim)))

    def product(self, dims: Sequence[Dim]) -> str:
        """The product of some dims, which is not multiplied out. In C every step of it is checked."""
        factors = list(map(self._expression, dims))
        return str(
            self._printer.doprint(self._checked("checked_mul", factors) if self._can_overflow else sympy.Mul(*factors))
        )

    def condition(self, condition: Condition) -> str:
        return str(self._printer.doprint(self._relation(condition)))

    def _relation(self, condition: Condition) -> sympy.logic.boolalg.Boolean:
        if condition.kind in (ConditionKind.ALL, ConditionKind.ANY):
            return (sympy.And if condition.kind is ConditionKind.ALL else sympy.Or)(
                *map(self._relation, condition.parts)
            )
        left, right = map(from_terms, sides(condition.dim.terms))
        if left.is_static:  # `a + b <= 64` reads better than `0 >= a + b - 64`
            constant = right.terms.get((), 0)
            ends = self._expression(left - constant), self._expression(right - constant)
            return sympy.Rel(*ends, condition.kind.value, evaluate=False).reversed
        return sympy.Rel(self._expression(left), self._expression(right), condition.kind.value, evaluate=False)

    def _expression(self, dim: Dim) -> sympy.Expr:
        if not self._can_overflow or sum(self._reach(atoms, c) for atoms, c in dim.terms.items()) <= _MAX_INT64:
            return sympy.Add(*(sympy.Mul(c, *map(self._atom, atoms)) for atoms, c in dim.terms.items()))
        return self._checked("checked_add", [self._checked_term(atoms, c) for atoms, c in dim.terms.items()])

    def _reach(self, atoms: Sequence[Atom], coefficient: int) -> int:
        """A bound on the absolute value of a term, and of every partial product on the way to it."""
        bounds = (min(greatest_magnitude(from_atom(atom), self._assumed), _MAX_INT64) for atom in atoms)
        return abs(coefficient) * math.prod(max(int(bound), 1) for bound in bounds)

    def _checked_term(self, atoms: Sequence[Atom], coefficient: int) -> sympy.Expr:
        factors = list(map(self._atom, atoms))
        if self._reach(atoms, coefficient) <= _MAX_INT64:
            return sympy.Mul(coefficient, *factors)
        if abs(coefficient) > _MAX_INT64:  # it has no literal, but these factors overflow just where it would
            factors += [sympy.Integer(_MAX_INT64), sympy.Integer(2)]
        elif coefficient != 1:
            factors.append(sympy.Integer(coefficient))
        return self._checked("checked_mul", factors)

    def _checked(self, name: str, operands: Sequence[sympy.Expr]) -> sympy.Expr:
        if len(operands) > 1:
            self.functions_used.add(name)
        return reduce(lambda a, b: sympy.Function(name)(a, b, _OVERFLOW), operands)

    def _atom(self, atom: Atom) -> sympy.Expr:
        if isinstance(atom, Symbol):
            return sympy.Symbol(self._names[atom.name])
        assert isinstance(atom, Function)
        name = FUNCTIONS[atom.label]
        self.functions_used.add(name)
        return reduce(sympy.Function(name), map(self._expression, atom.operands))
