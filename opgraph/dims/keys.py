"""The ways in which a caller may say which symbol is meant: by its name, as a sympy symbol, or as a dim.

Inside opgraph, sizes are always looked up by name. A public function passes its argument through `by_name` or
`symbol_name` first.
"""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

import sympy

from opgraph.dims.atoms import Origin, Symbol, name_of_sympy_symbol
from opgraph.errors import UsageError

_T = TypeVar("_T")
_ONLY_STR = frozenset([str])

SymbolLike: TypeAlias = Any
"""A symbol's name, a sympy symbol, or a dim that is one symbol.

This is not a union because a mapping's key type is invariant, so that a `dict[str, int]` would be refused.
"""


class NamedSizes(dict[str, _T]):
    """Sizes whose keys are known to be names.

    Evaluating a formula first checks every key of an ordinary mapping, however few symbols the formula has. Code that
    evaluates many formulas at the same sizes wraps them in this class, which is taken on trust. For the same reason it
    is never handed to a user, who might add other keys.
    """


def symbol_name(key: SymbolLike) -> str:
    """Return the name of a symbol that is given as text, as a sympy symbol or as a dim.

    Raises:
        UsageError: If the key is anything else, such as a formula or an anonymous dim.

    Example:
        >>> import sympy
        >>> symbol_name("H"), symbol_name(sympy.Symbol("H", positive=True)), symbol_name(og.symbol("H"))
        ('H', 'H', 'H')
    """
    if isinstance(key, str):
        return key
    atom = key.as_atom() if hasattr(key, "as_atom") else key  # `Dim` imports this module, so it cannot be named here.
    if isinstance(atom, Symbol):
        if atom.origin is not Origin.UNKNOWN:
            return atom.name
    elif isinstance(atom, sympy.Symbol):
        return name_of_sympy_symbol(atom)
    raise UsageError(f"expected a symbol or the name of one, such as 'H', found {key!r}")


def by_name(sizes: Mapping[SymbolLike, _T]) -> dict[str, _T]:
    """Return a caller's mapping with the `symbol_name` of each key, and with Python's integers in place of sympy's.

    Raises:
        UsageError: If `sizes` is not a mapping, a key is not a symbol, or two keys give one symbol different values.
    """
    if not isinstance(sizes, Mapping):
        raise UsageError(f"expected a mapping from symbols to sizes, such as {{'H': 224}}, found {sizes!r}")
    named: dict[str, Any] = {}
    for key, given in sizes.items():
        name = symbol_name(key)
        size = int(given) if isinstance(given, sympy.Integer) else given
        if name in named and named[name] != size:
            raise UsageError(f"{name} is given twice, as {named[name]} and as {size}")
        named[name] = size
    return named


def values_by_symbol(symbols: Iterable[Symbol], sizes: Mapping[SymbolLike, _T]) -> dict[Symbol, _T]:
    """Look symbols up by name. Those that are anonymous, or that are missing from `sizes`, are left out."""
    has_only_names = type(sizes) is NamedSizes or (type(sizes) is dict and _ONLY_STR.issuperset(map(type, sizes)))
    if not has_only_names:
        sizes = by_name(sizes)
    return {
        variable: sizes[variable.name]
        for variable in symbols
        if variable.name in sizes and variable.origin is not Origin.UNKNOWN
    }
