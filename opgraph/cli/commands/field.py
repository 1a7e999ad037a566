"""`opgraph field`, which prints a tensor's receptive field and can plan how to cut a large input into tiles.

Along each axis, position `i` of the tensor reads at most `size` positions of the input, from `offset + i*stride` on.
The halo is how far it reads beyond the inputs that it stands for, which is the margin that a tile needs. Shifting the
input by a multiple of the grid shifts the output alike, so tiles must start at such multiples.
"""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import attrs
import typer

from opgraph.analysis.receptive_fields.axis_field import AxisField, FieldPart
from opgraph.analysis.receptive_fields.field import receptive_field
from opgraph.cli.field_report import is_spatial, report_lines
from opgraph.cli.loading import LoadOptions
from opgraph.cli.options import Approximate, ExactTile, Json, Memory, Model, TileSizes, plan_tiles
from opgraph.cli.output import print_json, print_lines, print_table
from opgraph.errors import ShapeError, UsageError
from opgraph.formats.files import atomic_write, naming_file_in_errors
from opgraph.graph import Graph, Node


def field(
    model: Model,
    loading: LoadOptions,
    tensor: Annotated[
        str | None, typer.Argument(metavar="[TENSOR]", help="Any tensor; by default, the first output.")
    ] = None,
    layers: Annotated[
        bool, typer.Option("--layers", help="Also list the field after each layer that widens or rescales it.")
    ] = False,
    tile: TileSizes = None,
    exact: ExactTile = False,
    memory: Memory = None,
    approximate: Approximate = False,
    draw: Annotated[Path | None, typer.Option(metavar="OUT.svg", help="Write a picture of the tiles.")] = None,
    as_json: Json = False,
) -> None:
    """Print the receptive field of a tensor: the part of the input that each of its positions depends on.

    Along an axis, position i reads at most `size` input positions, none before offset + i*stride. The halo is the
    margin that a tile needs on each side, and tiles start at multiples of the grid. An axis that joins several maps
    gets a field for each.

    To plan how to run a large input in tiles, give its size with --set, and add --tile or --memory.

    Example: opgraph field unet.onnx --layers

    Example: opgraph field unet.onnx --set H=2048 --set W=2048 --tile H=512,W=512 --draw tiles.svg
    """
    is_tiled = bool(tile or memory)
    if exact and not tile:
        raise UsageError("--exact needs --tile")
    if (draw or approximate) and not is_tiled:
        raise UsageError("--draw and --approximate need --tile or --memory")
    if draw is not None and draw.suffix.lower() != ".svg":
        raise UsageError(f"{draw}: the name must end in .svg")
    graph, sizes = loading.load_symbolic(model)
    loading.warn_of_mixed_samples(graph, sizes)
    with _completing_commands(model, loading), naming_file_in_errors(model):
        # A size that depends on the data cannot be put into the model, and the error for that says what to do.
        sizes = {name: sizes[name] for name in graph.symbols if name in sizes}
        missing = [name for name in graph.symbols if name not in _batch_of_one(graph) | sizes] if is_tiled else []
        if missing:
            options = " ".join(f"--set {shlex.quote(f'{name}=2048')}" for name in missing)
            raise UsageError(f"to plan tiles, also give the size of the whole input, as in {options}")
        result = receptive_field(graph, tensor, sizes=sizes)
        axes = result.axes
        layer_fields = result.layers() if layers else []
        plan = plan_tiles(graph, _batch_of_one(graph) | sizes, tile, memory, approximate, exact) if is_tiled else None
    if plan is not None and draw is not None:
        with naming_file_in_errors(draw), atomic_write(draw) as file:
            file.write(plan.draw().encode())

    if as_json:
        layers_json = [{"node": str(node), "axes": _axes_json(node_axes)} for node, node_axes in layer_fields]
        tiles_json = None
        if plan is not None:
            tiles_json = {"count": len(plan), "tile": plan.tile, "grid": plan.grid, "overhead": plan.overhead}
        tensor_json = {"tensor": result.tensor, "shape": result.shape, "sizes": result.sizes}
        print_json({**tensor_json, "axes": _axes_json(axes), "layers": layers_json, "tiles": tiles_json})
        return
    if layers:
        _print_layers(layer_fields)
    print_lines(*report_lines(result))
    if plan is not None:
        print_lines("", plan)


@contextmanager
def _completing_commands(model: Path, loading: LoadOptions) -> Iterator[None]:
    """Put the model and its options into the commands that an error's notes suggest, so that they can be pasted."""
    try:
        yield
    except ShapeError as error:
        # `cut` would write the sizes of `--set` into the model, and it refuses those that depend on the data.
        for command, options in ("field", loading), ("cut", attrs.evolve(loading, sets=None)):
            words = shlex.join([command, str(model), *options.as_words()])
            error.__notes__ = [x.replace(f"{command} MODEL", words, 1) for x in getattr(error, "__notes__", ())]
        raise


def _batch_of_one(graph: Graph) -> dict[str, int]:
    """Return the size 1 for each symbol on the first axis of an input, so that the user need not set the batch size."""
    sizes: dict[str, int] = {}
    for value in graph.required_inputs:
        if value.shape.rank:
            sizes |= dict.fromkeys(value.shape[0].symbols, 1)
    return sizes


def _print_layers(layers: Sequence[tuple[Node, Sequence[AxisField]]]) -> None:
    """Print a row for each node that widens or rescales the field."""
    if not layers:
        print_lines("No node on the way has a sliding window or changes the scale.", "")
        return
    rows = [(node.outputs[0].name, node.op.name, *_layer_cells(axes)) for node, axes in layers]
    print_table(["tensor", "op", "size", "stride", "offset"], rows)
    print_lines("")


def _layer_cells(axes: Sequence[AxisField]) -> tuple[str, ...]:
    """Return the size, stride and offset over the spatial axes, each like "3 x 3", for a row of `--layers`."""
    by_input: dict[str, list[AxisField]] = {}
    for axis in filter(is_spatial, axes):
        by_input.setdefault(axis.input, []).append(axis)
    if not by_input:
        if any(axis.tensors for axis in axes):
            return "no single field", "", ""
        return "whole input" if any(axis.reads_all for axis in axes) else "1", "", ""

    def cell(figure: str) -> str:
        texts = {name: " x ".join(str(getattr(x, figure)) for x in fields) for name, fields in by_input.items()}
        if len({axis.input for axis in axes}) == 1:
            return "".join(texts.values())
        return ", ".join(f"{text} in {name}" for name, text in texts.items())

    return cell("size"), cell("stride"), cell("offset")


def _axes_json(axes: Sequence[AxisField]) -> list[dict[str, object]]:
    """Return the JSON form of the fields along some axes. A stride is a fraction, so it becomes a pair of integers."""
    return [
        {
            "axis": axis.axis,
            "input": axis.input,
            "input_axis": axis.input_axis,
            "size": axis.size,
            "stride": None if axis.stride is None else [axis.stride.numerator, axis.stride.denominator],
            "offset": axis.offset,
            "halo": axis.halo,
            "grid": axis.grid,
            "cause": None if axis.cause is None else str(axis.cause),
            "parts": [_part_json(part) for part in axis.parts],
            "tensors": axis.tensors,
        }
        for axis in axes
    ]


def _part_json(part: FieldPart) -> dict[str, object]:
    return {
        "start": part.positions.start,
        "stop": part.positions.stop,
        "shape": part.shape,
        "tensors": part.tensors,
        "axes": _axes_json(part.axes),
    }
