"""`opgraph cut`."""

import re
from collections import Counter
from typing import Annotated

import typer

from opgraph import formats
from opgraph.cli.loading import Loading
from opgraph.cli.options import Json, Opset, Source, Target
from opgraph.cli.output import interface_of, print_interface, print_json
from opgraph.cli.runnable import require_runnable
from opgraph.errors import GraphError, UsageError
from opgraph.formats.api import check_save_options
from opgraph.formats.files import naming_file_in_errors
from opgraph.graph import Graph, Value
from opgraph.graph.traversal import nodes_between
from opgraph.types import ElementType
from opgraph.types.value_types import inner_tensor_type


def cut(
    source: Source,
    target: Target,
    loading: Loading,
    starts: Annotated[
        list[str] | None, typer.Option("--from", metavar="TENSOR", help="Make this tensor an input.")
    ] = None,
    ends: Annotated[
        list[str] | None,
        typer.Option("--to", metavar="TENSOR", help="Make this tensor an output, in place of the model's."),
    ] = None,
    renames: Annotated[list[str] | None, typer.Option("--rename", metavar="OLD=NEW", help="Rename a tensor.")] = None,
    opset: Opset = None,
    as_json: Json = False,
) -> None:
    """Write the part of a model between some tensors. It keeps those of the model's inputs that it still needs.

    Example: opgraph cut model.onnx backbone.onnx --to /layer4/Relu_output_0 --rename /layer4/Relu_output_0=features
    """
    check_save_options(target, opset)
    graph = loading.model(source)
    with naming_file_in_errors(source):
        graph.infer()
        part = _part(graph, _tensors(graph, starts), _tensors(graph, ends)) if starts or ends else graph
        _rename(part, renames or [])
        require_runnable(part, loading)
    formats.save(part, target, opset=opset)
    if as_json:
        print_json(interface_of(part))
    else:
        print_interface(part)


def _tensor_names(graph: Graph) -> set[str]:
    names = {value.name for inner in graph.walk() for node in inner.nodes for value in node.outputs}
    return names | {value.name for value in graph.inputs}


def _tensors(graph: Graph, names: list[str] | None) -> list[Value]:
    """Viewers show nodes more than tensors, so the name of a node with one output stands for that."""
    tensors = _tensor_names(graph)
    nodes = [node for node in graph.nodes if node.name and node.name not in tensors and len(node.outputs) == 1]
    counts = Counter(node.name for node in nodes)
    by_node = {node.name: node.outputs[0] for node in nodes if counts[node.name] == 1}
    values = list(dict.fromkeys(by_node[name] if name in by_node else graph.value(name) for name in names or ()))
    for value in values:
        if value.node.graph is not graph:
            raise UsageError(f"{value.name!r} lies in a branch or a loop's body, which cannot be cut; try --value")
    return values


def _part(graph: Graph, starts: list[Value], ends: list[Value]) -> Graph:
    ends = ends or list(graph.outputs)
    nodes = nodes_between(starts, ends)
    needed = {*ends, *(value for node in nodes for value in node.operands)}
    for value in starts:
        if value not in needed:
            raise UsageError(f"--from {value.name}: no output needs it, or another --from stands in the way")
        if inner_tensor_type(value.type).dtype is ElementType.DYNAMIC:
            raise UsageError(f"--from {value.name}: its element type is not known, so it cannot be an input")
    return graph.extract([*starts, *(value for value in graph.inputs if value in needed and value not in starts)], ends)


def _rename(graph: Graph, texts: list[str]) -> None:
    """All at once, so that two tensors can change names."""
    names = _tensor_names(graph)
    wanted: dict[Value, str] = {}
    for text in texts:
        splits = [(text[: match.start()], text[match.end() :]) for match in re.finditer("=", text)]
        old, new = next((split for split in splits if split[0] in names), splits[-1] if splits else ("", ""))
        if not old or not new:
            raise UsageError(f"--rename {text}: expected OLD=NEW")
        if wanted.setdefault(graph.value(old), new) != new:
            raise UsageError(f"--rename {text}: {old!r} is renamed twice")
    for value in wanted:
        value.name = ""  # the graph gives it a free one
    for value, new in wanted.items():
        try:
            graph.rename(value, new)
        except GraphError as error:
            raise UsageError(f"--rename: {error}") from None
