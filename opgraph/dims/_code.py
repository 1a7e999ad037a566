"""Dims and conditions as Python or C, through sympy's printers. All arithmetic stays in integers."""

from collections.abc import Mapping
from functools import reduce

import sympy
from sympy.printing.c import C99CodePrinter
from sympy.printing.pycode import PythonCodePrinter

from ._atoms import Atom, Function, Symbol
from ._conditions import Condition, Kind, sides
from ._dim import Dim, from_terms

FUNCTIONS = {"//": "floor_div", "min": "least", "max": "greatest", "broadcast": "broadcast"}
"""What the code calls each kind of node. Whoever uses it defines them, for two integers each."""


class _Python(PythonCodePrinter):  # type: ignore[misc]
    def _print_Function(self, call: sympy.Function) -> str:
        return f"{call.func}({self.stringify(call.args, ', ')})"

    def _print_Relational(self, relation: sympy.Rel) -> str:
        return f"{self.doprint(relation.lhs)} {relation.rel_op} {self.doprint(relation.rhs)}"


class _C(C99CodePrinter):  # type: ignore[misc]
    _print_Function = _Python._print_Function

    def _print_Pow(self, power: sympy.Pow) -> str:
        return f"({self.stringify([power.base] * int(power.exp), '*')})"  # not `pow`, which goes through doubles

    def _print_And(self, every: sympy.And) -> str:
        return f"({super()._print_And(every)})"  # compilers warn of a bare `&&` inside `||`


class CodeWriter:
    """`names` has the identifier for each symbol's name."""

    def __init__(self, language: str, names: Mapping[str, str]) -> None:
        self._printer = _Python() if language == "python" else _C()
        self._names = names
        self.functions_used: set[str] = set()

    def dim(self, dim: Dim) -> str:
        return str(self._printer.doprint(self._expression(dim)))

    def condition(self, condition: Condition) -> str:
        return str(self._printer.doprint(self._relation(condition)))

    def _relation(self, condition: Condition) -> sympy.logic.boolalg.Boolean:
        if condition.kind in (Kind.ALL, Kind.ANY):
            return (sympy.And if condition.kind is Kind.ALL else sympy.Or)(*map(self._relation, condition.parts))
        left, right = (self._expression(from_terms(side)) for side in sides(condition.dim.terms))
        if not left.free_symbols:  # `a + b <= 64` reads better than `0 >= a + b - 64`
            constant, rest = right.as_coeff_Add()
            return sympy.Rel(left - constant, rest, condition.kind.value, evaluate=False).reversed
        return sympy.Rel(left, right, condition.kind.value, evaluate=False)

    def _expression(self, dim: Dim) -> sympy.Expr:
        return sympy.Add(*(sympy.Mul(c, *map(self._atom, atoms)) for atoms, c in dim.terms.items()))

    def _atom(self, atom: Atom) -> sympy.Expr:
        if isinstance(atom, Symbol):
            return sympy.Symbol(self._names[atom.name])
        assert isinstance(atom, Function)
        name = FUNCTIONS[atom.label]
        self.functions_used.add(name)
        return reduce(sympy.Function(name), map(self._expression, atom.operands))
