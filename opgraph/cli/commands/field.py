"""`opgraph field`, which prints a tensor's receptive field and can plan how to cut a large input into tiles.

Along each axis, position `i` of the tensor reads at most `size` positions of the input, from `offset + i*stride` on.
The halo is how far it reads beyond the inputs that it stands for, which is the margin that a tile needs. Shifting the
input by a multiple of the grid shifts the output alike, so tiles must start at such multiples.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from opgraph.analysis.receptive_fields.field import AxisField, receptive_field
from opgraph.cli.loading import LoadOptions
from opgraph.cli.options import Approximate, Json, Memory, Model, TileSizes, plan_tiles
from opgraph.cli.output import print_json, print_lines, print_table
from opgraph.errors import UsageError
from opgraph.formats.files import atomic_write, naming_file_in_errors
from opgraph.graph import Graph


def field(
    model: Model,
    loading: LoadOptions,
    tensor: Annotated[str | None, typer.Argument(metavar="[TENSOR]", help="By default, the first output.")] = None,
    layers: Annotated[bool, typer.Option("--layers", help="Show how the field grows.")] = False,
    tile: TileSizes = None,
    memory: Memory = None,
    approximate: Approximate = False,
    draw: Annotated[Path | None, typer.Option(metavar="OUT.svg", help="Draw the tiles.")] = None,
    as_json: Json = False,
) -> None:
    """Print what part of the input each output depends on; with --tile and --set, also how to cut an input into tiles.

    Example: opgraph field unet.onnx --set H=2048 --set W=2048 --tile H=512,W=512 --draw tiles.svg
    """
    is_tiled = bool(tile or memory)
    if (draw or approximate) and not is_tiled:
        raise UsageError("--draw and --approximate need --tile or --memory")
    if draw is not None and draw.suffix.lower() != ".svg":
        raise UsageError(f"{draw}: the name must end in .svg")
    graph, sizes = loading.load_symbolic(model)
    with naming_file_in_errors(model):
        result = receptive_field(graph, tensor, sizes=sizes)
        axes = result.axes
        layer_fields = result.layers() if layers else []
        plan = plan_tiles(graph, _batch_of_one(graph) | sizes, tile, memory, approximate) if is_tiled else None
    if plan is not None and draw is not None:
        with naming_file_in_errors(draw), atomic_write(draw) as file:
            file.write(plan.draw().encode())

    if as_json:
        layers_json = [{"node": str(node), "axes": _axes_json(node_axes)} for node, node_axes in layer_fields]
        tiles_json = None
        if plan is not None:
            tiles_json = {"count": len(plan), "tile": plan.tile, "grid": plan.grid, "overhead": plan.overhead}
        print_json({"tensor": result.tensor, "axes": _axes_json(axes), "layers": layers_json, "tiles": tiles_json})
        return
    if layers:
        rows = [(str(node), *_layer_cells(node_axes)) for node, node_axes in layer_fields]
        print_table(["node", "size", "stride", "offset"], rows)
    for axis in axes:
        print_lines(axis)
        if axis.halo is not None and _is_spatial(axis):
            before, after = axis.halo
            grid = axis.grid or "none, as it drifts with the size"
            print_lines(f"  halo {before} before and {after} after; grid {grid}")
    if plan is not None:
        print_lines(plan)


def _batch_of_one(graph: Graph) -> dict[str, int]:
    """Return the size 1 for each symbol on the first axis of an input, so that the user need not set the batch size."""
    sizes: dict[str, int] = {}
    for value in graph.required_inputs:
        if value.shape.rank:
            sizes |= dict.fromkeys(value.shape[0].symbols, 1)
    return sizes


def _is_spatial(axis: AxisField) -> bool:
    """Return whether the field along an axis is bounded and, unlike on a batch axis, not just one to one."""
    return axis.size is not None and (axis.size != 1 or axis.stride != 1)


def _layer_cells(axes: Sequence[AxisField]) -> tuple[str, ...]:
    """Return the size, stride and offset over the spatial axes, each like "3 x 3", for a row of `--layers`."""
    spatial = [axis for axis in axes if _is_spatial(axis)]
    if not spatial:
        return "all", "", ""
    return (
        " x ".join(str(axis.size) for axis in spatial),
        " x ".join(str(axis.stride) for axis in spatial),
        " x ".join(str(axis.offset) for axis in spatial),
    )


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
        }
        for axis in axes
    ]
