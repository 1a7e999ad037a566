"""`opgraph float16`, which converts a model with `opgraph.precision`, saves it, and reports on it."""

from typing import Annotated

import typer

from opgraph.cli.checks import baked_json, check_freed_sizes, require_runnable, save_model, warn_of_baked_sizes
from opgraph.cli.input_arrays import read_runs
from opgraph.cli.loading import LoadOptions
from opgraph.cli.options import Json, Opset, Renames, Source, Target, split_commas
from opgraph.cli.output import interface_json, print_json, print_lines, wrap_text
from opgraph.cli.renaming import read_renames
from opgraph.errors import AdaptationError, UsageError
from opgraph.formats.api import check_save_options
from opgraph.formats.files import naming_file_in_errors
from opgraph.formats.side_files import stored_bytes
from opgraph.graph import Graph
from opgraph.precision import to_float16
from opgraph.precision.requests import read_io, read_tolerance
from opgraph.precision.shares import all_nodes
from opgraph.wording import format_bytes

_DEFAULT_TOLERANCE = 0.01


def float16(
    source: Source,
    target: Target,
    loading: LoadOptions,
    io: Annotated[
        str, typer.Option(metavar="float32|float16", help="The type of float inputs and outputs.")
    ] = "float32",
    arrays: Annotated[
        list[str] | None,
        typer.Option(
            "--inputs",
            metavar="IN.npz",
            help="Real inputs to measure the error on; repeat for more runs. Also takes [NAME=]FILE.npy.",
        ),
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(metavar="0.01", help="The largest RMS error allowed, relative to an output's RMS.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A node, tensor or op to keep in float32, such as '/head/*'."),
    ] = None,
    allow_ties: Annotated[
        bool, typer.Option("--allow-ties", help="Let near ties flip in an ArgMax, TopK or NMS.")
    ] = False,
    no_measure: Annotated[
        bool, typer.Option("--no-measure", help="Convert without running the model; its error is then unknown.")
    ] = False,
    renames: Renames = None,
    opset: Opset = None,
    as_json: Json = False,
) -> None:
    """Convert to float16, and keep in float32 what would overflow or lose precision at any size that the model accepts.

    Bounds from --set may let more nodes be converted. They are saved with the model, which is right only within them.

    Example: opgraph float16 model.onnx half.onnx --inputs real.npz
    """
    if no_measure and (arrays or allow_ties or tolerance is not None):
        raise UsageError("--inputs, --tolerance and --allow-ties are for measuring, which --no-measure turns off")
    io_type, tolerance = read_io(io), read_tolerance(_DEFAULT_TOLERANCE if tolerance is None else tolerance)
    check_save_options(target, opset)
    graph = loading.load_model(source)
    new_names = read_renames(graph, renames)
    feeds = [loading.without_constants(feed) for feed in read_runs(graph, arrays or ())]
    bytes_before = stored_bytes(source)  # This is measured first, as the target may replace the source.

    with naming_file_in_errors(source):
        require_runnable(graph, loading)
        baked = check_freed_sizes(graph, loading, source)
        if opset is not None:  # Which ops have a float16 form depends on the opset.
            from opgraph.formats.onnx.writing.opset_selection import convert_to_opset

            graph = convert_to_opset(graph, opset)
        try:
            report = to_float16(
                graph,
                inputs=feeds or None,
                io=io_type,
                keep=_read_keep(graph, keep or []),
                tolerance=tolerance,
                allow_ties=allow_ties,
                measure=not no_measure,
            )
        except AdaptationError as error:
            raise error.add_location("nothing was written") from None
    save_model(graph, target, opset, new_names)
    warn_of_baked_sizes(baked, target)

    bytes_after = stored_bytes(target)
    if as_json:
        file_sizes = {"bytes": {"before": bytes_before, "after": bytes_after}}
        print_json({**interface_json(graph), **report.as_dict(), **file_sizes, **baked_json(baked)})
        return
    for line in str(report).splitlines():
        indent = line[: len(line) - len(line.lstrip())]
        print_lines(*wrap_text(line.lstrip(), indent, max_lines=2 if indent else 4, hanging=f"{indent}    "))
    if bytes_before:  # A pipe has no size.
        change = f"{format_bytes(bytes_before)} -> {format_bytes(bytes_after)} ({bytes_after / bytes_before:.0%})"
        print_lines(f"File: {change}.")


def _read_keep(graph: Graph, texts: list[str]) -> list[str]:
    """Return the patterns of the `--keep` options. Commas separate them, unless they are part of a name."""
    names = {name for node in all_nodes(graph) for name in (node.name, *(value.name for value in node.outputs))}
    return [pattern for text in texts for pattern in ([text] if text in names else split_commas([text]))]
