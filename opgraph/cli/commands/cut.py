"""`opgraph cut`, which extracts the part of a model between some tensors, and renames tensors.

The `--from` tensors become inputs and the `--to` tensors the outputs. `Graph.extract` copies the nodes between them.
"""

import re
from collections.abc import Container
from typing import Annotated

import typer

from opgraph.cli.checks import require_runnable, save_model
from opgraph.cli.loading import LoadOptions
from opgraph.cli.options import Json, Opset, Source, Target
from opgraph.cli.output import interface_json, print_json
from opgraph.cli.shape_text import print_interface
from opgraph.errors import GraphError, UsageError
from opgraph.formats.api import check_save_options
from opgraph.formats.files import naming_file_in_errors
from opgraph.graph import Graph, Value
from opgraph.types import ElementType
from opgraph.types.value_types import inner_tensor_type


def cut(
    source: Source,
    target: Target,
    loading: LoadOptions,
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
    graph = loading.load_model(source)
    with naming_file_in_errors(source):
        graph.infer()
        part = graph
        if starts or ends:
            part = _extract_part(graph, starts or [], ends or [])
        _rename_tensors(part, renames or [])
        require_runnable(part, loading)
    save_model(part, target, opset)
    if as_json:
        print_json(interface_json(part))
    else:
        print_interface(part)


def _tensor_names(graph: Graph) -> set[str]:
    """Return the names of a graph's inputs and of all node outputs, in subgraphs too."""
    names = {value.name for value in graph.inputs}
    for subgraph in graph.walk():
        for node in subgraph.nodes:
            names.update(value.name for value in node.outputs)
    return names


def _extract_part(graph: Graph, starts: list[str], ends: list[str]) -> Graph:
    """Return the part between the `--from` and the `--to` tensors, if a file can declare its inputs."""
    part = graph.extract(starts, ends)
    for value in part.inputs:
        if not value.is_used:
            raise UsageError(f"--from {value.name}: no output needs it, or another --from stands in the way")
        if starts and inner_tensor_type(value.type).dtype is ElementType.DYNAMIC:
            raise UsageError(f"the element type of {value.name!r} is not known, so it cannot be an input")
    return part


def _rename_tensors(graph: Graph, texts: list[str]) -> None:
    """Apply all the `--rename OLD=NEW` options at once, so that two tensors can swap names."""
    tensor_names = _tensor_names(graph)
    new_names: dict[Value, str] = {}
    for text in texts:
        old, new = _split_rename(text, tensor_names)
        if not old or not new:
            raise UsageError(f"--rename {text}: expected OLD=NEW")
        if new_names.setdefault(graph.value(old), new) != new:
            raise UsageError(f"--rename {text}: {old!r} is renamed twice")
    for value in new_names:
        value.name = ""  # This releases the old name: the graph gives the value an unused one.
    for value, new in new_names.items():
        try:
            graph.rename(value, new)
        except GraphError as error:
            raise UsageError(f"--rename: {error}") from None


def _split_rename(text: str, tensor_names: Container[str]) -> tuple[str, str]:
    """Split `OLD=NEW`, in which both names may contain `=`.

    The split is at the first `=` that follows a tensor's name, or else at the last. Without any, both parts are empty.
    """
    old = new = ""
    for match in re.finditer("=", text):
        old, new = text[: match.start()], text[match.end() :]
        if old in tensor_names:
            break
    return old, new
