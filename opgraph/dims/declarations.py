"""Declares the sizes of a model's inputs: named ones with `symbol`, and anonymous ones with `interval`."""

from opgraph.arguments import check_int
from opgraph.dims.atoms import INF, Bound, Interval, Symbol
from opgraph.dims.expr import Dim, as_dim, fresh_symbol, from_atom
from opgraph.dims.keys import SymbolLike, symbol_name
from opgraph.errors import UsageError


def symbol(name: SymbolLike, lower: int = 0, upper: int | None = None) -> Dim:
    """Return a named size. Within a graph, symbols with the same name are the same size.

    Args:
        name: Any text, such as `"batch"`, or a sympy symbol, whose assumptions then hold as well as the bounds.
        lower: The least value that the size is assumed to have.
        upper: The greatest value that it is assumed to have, or None for no limit.

    Raises:
        UsageError: Unless `0 <= lower <= upper`.
        ShapeError: If no size within the bounds meets the assumptions of a sympy symbol.

    Example:
        >>> (2 * og.symbol("N", 1, 8)).bounds
        (2, 16)
    """
    bounds = _check_bounds(lower, upper)
    if isinstance(name, str):
        return from_atom(Symbol(name, *bounds))
    symbol_name(name)  # This refuses anything but one named symbol.
    (variable,) = as_dim(name).variables
    return from_atom(variable.with_bounds(*bounds))


def interval(lower: int = 0, upper: int | None = None) -> Dim:
    """Return an anonymous size within bounds, like nGraph's `1..8`. Each call gives a size of its own.

    Args:
        lower: The least possible value.
        upper: The greatest possible value, or None for no limit.

    Raises:
        UsageError: Unless `0 <= lower <= upper`.

    Example:
        >>> og.interval(1, 8) * 2, og.interval()
        (2..16, ?)
    """
    return fresh_symbol("?", *_check_bounds(lower, upper), reason="it is declared without a name")


def _check_bounds(lower: Bound, upper: Bound | None) -> Interval:
    if type(lower) is int and lower >= 0 and upper is None:  # Most sizes have no upper bound.
        return lower, INF
    for name, bound in ("lower", lower), ("upper", 0 if upper is None else upper):
        is_whole_float = isinstance(bound, float) and (bound % 1 == 0 or (name, bound) == ("upper", INF))
        if not is_whole_float:
            check_int(bound, name, "og.symbol('H', 1, 4096) or og.interval(1, 4096)")
    if lower < 0 or (upper is not None and upper < lower):
        raise UsageError(f"bounds must satisfy 0 <= lower <= upper, found {lower}..{upper}")
    return int(lower), INF if upper is None or upper == INF else int(upper)
