"""`--rename OLD=NEW`, which every command that writes a model has.

Tensors are renamed last, just before the model is saved. So every other option takes the old names, and `--check`
compares two models that have the same names. The options are read first, so that a mistake shows before any long work.
"""

import re
from collections.abc import Container, Iterator, Mapping

from opgraph.errors import GraphError, UsageError
from opgraph.graph import Graph, Value


def read_renames(graph: Graph, options: list[str] | None) -> dict[str, str]:
    """Return the new name for each old one that the `--rename` options give. Each old one must be in the graph."""
    if not options:
        return {}
    tensor_names = _tensor_names(graph)
    renames: dict[str, str] = {}
    for text in (text for option in options for text in _split_pairs(option, tensor_names)):
        old, new = _split_rename(text, tensor_names)
        if not old or not new:
            raise UsageError(f"--rename {text}: expected OLD=NEW")
        try:
            name = graph.value(old).name  # The name of a node stands for its output.
        except UsageError as error:
            raise UsageError(f"--rename {text}: {error}") from None
        if renames.setdefault(name, new) != new:
            raise UsageError(f"--rename {text}: {old!r} is renamed twice")
    return renames


def apply_renames(graph: Graph, renames: Mapping[str, str]) -> None:
    """Rename all the tensors at once, so that two can swap names."""
    if not renames:
        return
    tensor_names = _tensor_names(graph)
    new_names: dict[Value, str] = {}
    for old, new in renames.items():
        if old not in tensor_names:
            advice = "only inputs and outputs are sure to stay"
            raise UsageError(f"--rename {old}={new}: this command removes or replaces the tensor {old!r}; {advice}")
        new_names[graph.value(old)] = new
    for value in new_names:
        value.name = ""  # This releases the old name: the graph gives the value an unused one.
    for value, new in new_names.items():
        try:
            graph.rename(value, new)
        except GraphError as error:
            raise UsageError(f"--rename: {error}") from None


def _tensor_names(graph: Graph) -> set[str]:
    """Return the names of a graph's inputs and of all node outputs, in subgraphs too."""
    names = {value.name for value in graph.inputs}
    for subgraph in graph.walk():
        for node in subgraph.nodes:
            names.update(value.name for value in node.outputs)
    return names


def _split_pairs(option: str, tensor_names: Container[str]) -> Iterator[str]:
    """Yield each pair of `a=b,c=d`. A comma that is part of an old name does not separate pairs."""
    pair = ""
    for piece in re.split(r",(?=.*=)", option):
        pair += piece
        if "=" in pair and pair not in tensor_names:
            yield pair
            pair = ""
        else:
            pair += ","
    if pair:
        yield pair[:-1]


def _split_rename(text: str, tensor_names: Container[str]) -> tuple[str, str]:
    """Split `OLD=NEW`, in which both names may contain `=`.

    The split is at the first `=` that follows a tensor's name, or else at the last. Without any, both parts are empty.
    Spaces around the names are dropped, unless they are part of the old one.
    """
    old = new = ""
    for match in re.finditer("=", text):
        old, new = text[: match.start()], text[match.end() :]
        if old in tensor_names:
            return old, new.strip()
    return old.strip(), new.strip()
