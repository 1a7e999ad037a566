"""The command that shows a receptive field, and the options for tiles."""

import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from opgraph.analysis.receptive_fields.field import AxisField, receptive_field
from opgraph.cli.loading import Loading
from opgraph.cli.options import Json, Model, listed
from opgraph.cli.output import print_json, print_table, say, warn
from opgraph.errors import UsageError
from opgraph.formats.files import atomic_write, naming_file_in_errors
from opgraph.graph import Graph
from opgraph.transforms.tile.plan import Tiling
from opgraph.transforms.tile.planner import tiling

TileSizes = Annotated[
    list[str] | None, typer.Option("--tile", metavar="H=512", help="The largest tile along a symbol.")
]
Memory = Annotated[str | None, typer.Option(metavar="2GiB", help="Choose tiles that fit this much memory.")]
Approximate = Annotated[bool, typer.Option("--approximate", help="Use tiles even where they cannot be exact.")]


def planned(
    graph: Graph, sizes: Mapping[str, int], tile: list[str] | None, memory: str | None, approximate: bool
) -> Tiling:
    most = {}
    for text in listed(tile):
        if not (found := re.fullmatch(r"(.+?)\s*=\s*([0-9]{1,18})", text)):
            raise UsageError(f"--tile {text}: expected SYMBOL=SIZE, such as H=512")
        most[found[1]] = int(found[2])
    with warnings.catch_warnings(record=True, action="always") as caught:
        plan = tiling(graph, sizes, most, memory=memory, approximate=approximate)
    for warning in caught or ():
        warn(f"warning: {warning.message}")
    return plan


def _is_spatial(axis: AxisField) -> bool:
    return axis.size is not None and (axis.size != 1 or axis.stride != 1)


def _json(axis: AxisField) -> dict[str, object]:
    return {
        "axis": axis.axis,
        "input": axis.input,
        "input_axis": axis.input_axis,
        "size": axis.size,
        "stride": None if axis.stride is None else [axis.stride.numerator, axis.stride.denominator],
        "offset": axis.offset,
        "halo": axis.halo,
        "grid": axis.grid,
        "cause": axis.cause and str(axis.cause),
    }


def _growth(axes: Sequence[AxisField]) -> tuple[str, ...]:
    local = [axis for axis in axes if _is_spatial(axis)]
    columns = zip(*((axis.size, axis.stride, axis.offset) for axis in local))
    return tuple(" x ".join(map(str, column)) for column in columns) if local else ("all", "", "")


def field(
    model: Model,
    loading: Loading,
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
    graph, sizes = loading.symbolic(model)
    with naming_file_in_errors(model):
        found = receptive_field(graph, tensor, sizes=sizes)
        axes, steps = found.axes, found.layers() if layers else []
        batches = {name: 1 for x in graph.required_inputs if x.shape.rank for name in x.shape[0].symbols}
        plan = planned(graph, batches | sizes, tile, memory, approximate) if is_tiled else None
    if plan is not None and draw is not None:
        with naming_file_in_errors(draw), atomic_write(draw) as file:
            file.write(plan.draw().encode())
    if as_json:
        growth = [{"node": str(node), "axes": list(map(_json, own))} for node, own in steps]
        tiles = plan and {"count": len(plan), "tile": plan.tile, "grid": plan.grid, "overhead": plan.overhead}
        return print_json({"tensor": found.tensor, "axes": list(map(_json, axes)), "layers": growth, "tiles": tiles})
    if layers:
        print_table(["node", "size", "stride", "offset"], ((str(node), *_growth(own)) for node, own in steps))
    for axis in axes:
        say(str(axis))
        if axis.halo is not None and _is_spatial(axis):
            grid = axis.grid or "none, as it drifts with the size"
            say(f"  halo {axis.halo[0]} before and {axis.halo[1]} after; grid {grid}")
    if plan is not None:
        say(str(plan))
