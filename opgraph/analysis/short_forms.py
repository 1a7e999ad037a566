"""Shortens the formulas in shapes, by assuming the sizes that a model is meant for.

A detector that is meant for multiples of 32 runs at a few other sizes too. So the exact formula of its output is a sum
of products of ceilings, whereas at multiples of 32 it is just `21*H*W//1024`. That is its *short form*. A report that
uses one also says where it holds.
"""

import math
from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING

from opgraph import analysis
from opgraph.dims import Dim
from opgraph.dims.atoms import Origin, Symbol
from opgraph.dims.expr import FloorDiv, from_atom, product, total
from opgraph.dims.facts import Facts
from opgraph.dims.simplify import simplify_dim
from opgraph.dims.solver import SizeSet
from opgraph.errors import OpgraphError
from opgraph.graph import Graph
from opgraph.types import ValueType
from opgraph.types.value_types import dims_in, map_dims
from opgraph.wording import join_words

if TYPE_CHECKING:
    from opgraph.analysis import ValidSizes


class ShortForms:
    """Shortens the shapes of one model, and keeps track of the rules that this has relied on.

    Args:
        graph: The model, with the user's options applied.
        valid: Its valid sizes, if they are at hand. Otherwise they are worked out once a formula has a division.
    """

    def __init__(self, graph: Graph, valid: "ValidSizes | None" = None) -> None:
        self._graph = graph
        self._valid = valid
        self._short_dims: dict[Dim, Dim] = {}
        self._used: set[str] = set()

    def shorten(self, value_type: ValueType) -> ValueType:
        """Return a type with each dim in its short form, if it has one."""
        if all(self.shorten_dim(dim) == dim for dim in dims_in(value_type)):
            return value_type
        return map_dims(value_type, self.shorten_dim)

    def proviso(self) -> str | None:
        """Return a clause such as "H and W are multiples of 32", or None if no type has been shortened so far."""
        if not self._used:
            return None
        names_by_period = defaultdict[int, list[str]](list)
        for name, sizes in self._multiples.items():
            if name in self._used:
                names_by_period[sizes.period].append(name)
        clauses = [
            f"{join_words(names)} {'are multiples' if len(names) > 1 else 'is a multiple'} of {period}"
            for period, names in names_by_period.items()
        ]
        return ", and ".join(clauses)

    @cached_property
    def _multiples(self) -> dict[str, SizeSet]:
        """For each symbol that is meant to be a multiple of some number, all such multiples from its least size on."""
        from opgraph.analysis.sizes.valid import accepted_sets, plain_sets  # Many models have no divisions.

        try:
            valid = self._valid or analysis.valid_sizes(self._graph)
        except OpgraphError:
            return {}
        if valid.is_empty:
            return {}
        multiples = {}
        accepted = accepted_sets(valid)
        for name, plain in plain_sets(valid).items():
            if plain.period > 1 and plain.lower % plain.period == 0:
                multiples[name] = SizeSet(accepted[name].lower, period=plain.period).tightened()
        # A condition on several symbols may rule the multiples out, and so may the sizes in the model's metadata.
        typical = valid.typical() if multiples else None
        return {name: sizes for name, sizes in multiples.items() if typical and sizes.has(typical[name])}

    def shorten_dim(self, dim: Dim) -> Dim:
        """Return a dim's short form if it has one, and otherwise the dim."""
        if dim.value is not None or not dim.is_known:
            return dim
        if dim not in self._short_dims:
            self._short_dims[dim] = self._find_short_form(dim)
        return self._short_dims[dim]

    def _find_short_form(self, dim: Dim) -> Dim:
        if "//" not in str(dim):
            return dim
        inputs = (symbol for symbol in dim.variables if symbol.origin is Origin.INPUT)
        sets = {symbol: self._multiples[symbol.name] for symbol in inputs if symbol.name in self._multiples}
        simplified = simplify_dim(Facts(sets.items(), ()), dim) if sets else dim
        if simplified == dim:
            return dim
        short = min(simplified, _merge_exact_quotients(simplified, sets), key=lambda form: len(str(form)))
        if not short.is_known or len(str(short)) >= len(str(dim)):
            return dim
        self._used.update(symbol.name for symbol in sets)
        return short


def _merge_exact_quotients(dim: Dim, multiples: dict[Symbol, SizeSet]) -> Dim:
    """Give each term one division in place of those that leave no remainder: `(H//8)*(W//8)` becomes `H*W//64`."""
    terms = []
    for atoms, coefficient in dim.terms.items():
        factors, divisors = [], []
        for atom in atoms:
            factor = from_atom(atom)
            if isinstance(atom, FloorDiv):
                symbol, divisor = atom.operands[0].as_atom(), atom.operands[1].value
                period = multiples[symbol].period if isinstance(symbol, Symbol) and symbol in multiples else 1
                if divisor and period % divisor == 0:
                    factor = atom.operands[0]
                    divisors.append(divisor)
            factors.append(factor)
        terms.append(product([coefficient, *factors]) // math.prod(divisors))
    return total(terms)
