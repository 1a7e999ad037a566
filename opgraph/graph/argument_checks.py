"""Checks of the two arguments that many public functions share: a graph, and a dict with an entry for some inputs.

They build on `opgraph.arguments`, and fit the right call that they show to what the caller has passed.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from opgraph.arguments import describe, wrong_kind_error
from opgraph.errors import ArgumentTypeError
from opgraph.graph.array_methods import ArrayMethods
from opgraph.graph.attributes import GraphMarker

if TYPE_CHECKING:
    from opgraph.graph.value import Value

_MAX_SHOWN_INPUTS = 4


def check_graph(graph: object, call: str, name: str = "graph") -> None:
    """Raise `ArgumentTypeError` unless an argument is a `Graph`.

    Args:
        graph: The argument.
        call: A right call, with `GRAPH` in the place of the argument. The message shows there how to get a graph.
        name: The name of the parameter.

    Example:
        >>> check_graph("a.onnx", "og.cost(GRAPH)")
        Traceback (most recent call last):
        opgraph.errors.ArgumentTypeError: graph must be a Graph, found the str 'a.onnx'; write og.cost(og.load(path))
    """
    if isinstance(graph, GraphMarker):
        return
    if isinstance(graph, ArrayMethods | list | tuple) or hasattr(graph, "op"):  # These are outputs, or a node.
        source = "og.Graph(inputs, outputs)"
    else:
        source = "og.load(model)" if type(graph).__name__ in ("ModelProto", "bytes") else "og.load(path)"
    raise wrong_kind_error(graph, name, "a Graph", call.replace("GRAPH", source))


def check_by_input(entries: object, inputs: Iterable[Value | str], name: str, item: str, call: str) -> None:
    """Raise `ArgumentTypeError` unless an argument is a mapping whose keys are names.

    Args:
        entries: The argument.
        inputs: The inputs of the graph, or their names, to show as the keys of a right argument.
        name: The name of the parameter.
        item: What the mapping holds for an input, such as "array".
        call: A right call, with `DICT` in the place of the argument.
    """
    if not isinstance(entries, Mapping):
        found = describe(entries)
    elif all(isinstance(key, str) for key in entries):
        return
    else:
        found = f"{describe(next(key for key in entries if not isinstance(key, str)))} as a key"
    shown = [f"{x if isinstance(x, str) else x.name!r}: {item}" for x in inputs]
    if len(shown) > _MAX_SHOWN_INPUTS:
        shown[_MAX_SHOWN_INPUTS:] = ["..."]
    right_call = call.replace("DICT", f"{{{', '.join(shown)}}}")
    raise ArgumentTypeError(f"{name} must be a dict by input name, found {found}; write {right_call}")
