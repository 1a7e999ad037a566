"""Stores in a model file what the user has stated of the input sizes, for which neither ONNX nor IR has a field.

A pass may have relied on such a statement, so the model must not be read back without it. The record is a JSON object
in the file's metadata, such as `{"bounds": {"N": [1, 8], "H": [32, null]}, "conditions": ["H % 4 == 0"]}`.
"""

from collections.abc import Mapping

from opgraph.dims import Dim, condition, symbol
from opgraph.dims.atoms import INF
from opgraph.dims.conditions import FALSE
from opgraph.errors import FormatError, OpgraphError
from opgraph.graph import Graph
from opgraph.graph.assumed import are_contradictory, parity_conditions, set_assumed
from opgraph.graph.editing.interface import input_symbols, restore_bounds


def describe_assumptions(graph: Graph, with_bounds: bool) -> dict[str, object]:
    """Return the record for a graph, which is empty if there is nothing to say.

    Args:
        graph: The model.
        with_bounds: Whether to include the bounds of the symbols, which a format may hold in another place.
    """
    bounds = {}
    symbols = input_symbols(graph)
    conditions = [*graph.assumed, *parity_conditions(symbols.values())]
    for name, variable in symbols.items():
        lower, upper = int(max(variable.lower, 0)), None if variable.upper == INF else int(variable.upper)
        if with_bounds and (lower, upper) != (0, None):
            bounds[name] = [lower, upper]
    record = {"bounds": bounds, "conditions": list(dict.fromkeys(map(str, conditions)))}
    return {key: entry for key, entry in record.items() if entry}


def restore_assumptions(graph: Graph, record: object, place: str) -> None:
    """Apply a record to a graph that has just been read. `place` says where the file holds it, for messages.

    Another tool may have changed the inputs since the record was written. What concerns a symbol that no input has any
    more is ignored.

    Raises:
        FormatError: If the record is malformed, or no sizes meet it.
    """
    try:
        if not isinstance(record, Mapping):
            raise FormatError(f"expected a JSON object, found {record!r:.80}")
        texts = record.get("conditions", [])
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            raise FormatError(f"expected a list of conditions, found {texts!r:.80}")
        restore_bounds(graph, _read_bounds(record.get("bounds", {})))
        stated = condition(texts)
        set_assumed(graph, [stated])
        if stated is FALSE or are_contradictory(graph.assumed, input_symbols(graph)):
            raise FormatError("no sizes meet its conditions")
    except OpgraphError as error:
        raise FormatError(f"{place}: {error}") from None


def _read_bounds(bounds: object) -> dict[str, Dim]:
    """Return the bounded symbol for each name in the `bounds` of a record."""
    if not isinstance(bounds, Mapping):
        raise FormatError(f"expected bounds by name, found {bounds!r:.80}")
    symbols = {}
    for name, pair in bounds.items():
        match pair:
            case [int() as lower, int() | None as upper]:
                symbols[name] = symbol(name, lower, upper)
            case _:
                raise FormatError(f"expected a lower and an upper bound for {name!r}, found {pair!r:.80}")
    return symbols
