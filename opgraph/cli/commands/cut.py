"""`opgraph cut`, which extracts the part of a model between some tensors.

The `--from` tensors become inputs and the `--to` tensors the outputs. `Graph.extract` copies the nodes between them.
"""

from typing import Annotated

import typer

from opgraph.cli.checks import baked_json, check_freed_sizes, require_runnable, save_model, warn_of_baked_sizes
from opgraph.cli.loading import LoadOptions
from opgraph.cli.options import Json, Opset, Renames, Source, Target
from opgraph.cli.output import interface_json, print_json
from opgraph.cli.renaming import read_renames
from opgraph.cli.shape_text import print_interface
from opgraph.errors import UsageError
from opgraph.formats.api import check_save_options
from opgraph.formats.files import naming_file_in_errors
from opgraph.graph import Graph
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
    renames: Renames = None,
    opset: Opset = None,
    as_json: Json = False,
) -> None:
    """Extract the part of a model between given tensors. The part keeps the model's inputs that it still needs.

    Example: opgraph cut model.onnx backbone.onnx --to /layer4/Relu_output_0 --rename /layer4/Relu_output_0=features
    """
    check_save_options(target, opset)
    graph = loading.load_model(source)
    with naming_file_in_errors(source):
        graph.infer()
        part = graph
        if starts or ends:
            part = _extract_part(graph, starts or [], ends or [])
        new_names = read_renames(part, renames)
        require_runnable(part, loading)
        baked = check_freed_sizes(part, loading, source)
    save_model(part, target, opset, new_names)
    warn_of_baked_sizes(baked, target)
    if as_json:
        print_json({**interface_json(part), **baked_json(baked)})
    else:
        print_interface(part)


def _extract_part(graph: Graph, starts: list[str], ends: list[str]) -> Graph:
    """Return the part between the `--from` and the `--to` tensors, if a file can declare its inputs."""
    part = graph.extract(starts, ends)
    for value in part.inputs:
        if not value.is_used:
            raise UsageError(f"--from {value.name}: no output needs it, or another --from stands in the way")
        if starts and inner_tensor_type(value.type).dtype is ElementType.DYNAMIC:
            raise UsageError(f"the element type of {value.name!r} is not known, so it cannot be an input")
    return part
