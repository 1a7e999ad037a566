"""The commands that write a file."""

import zipfile
import zlib
from collections import Counter
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from .. import formats, passes
from ..analysis import check_same, valid_sizes
from ..errors import FormatError, OpgraphError
from ..formats import about, replacing, stored_bytes
from ..graph import Graph, evaluate
from ..ops import Constant
from ..types import Array, element_type_of
from ._loading import Loading
from ._options import (
    Dequantize,
    Freeze,
    Json,
    MaxGrowth,
    Model,
    Skip,
    Source,
    Target,
    parse_bytes,
    pass_names,
)
from ._output import counted, print_json, print_table, report_unknown_ops, say, warn


def infer(
    source: Source,
    target: Target,
    loading: Loading,
) -> None:
    """Write the model with every tensor's shape in it.

    Example: opgraph infer model.onnx shaped.onnx
    """
    graph = loading.model(source)
    with about(source):
        passes.infer_shapes(graph)
    report_unknown_ops(graph)
    formats.save(graph, target)


def _op_counts(graph: Graph) -> Counter[str]:
    return Counter(node.op.name for inner in graph.walk() for node in inner.nodes if not isinstance(node.op, Constant))


def _save_and_compare(
    graph: Graph, before: Counter[str], source: Path, target: Path, as_json: bool, **more: object
) -> None:
    old_size = stored_bytes(source)
    formats.save(graph, target)
    after, new_size = _op_counts(graph), stored_bytes(target)
    if as_json:
        sides = {"before": (before, old_size), "after": (after, new_size)}
        return print_json(
            {k: {"ops": ops, "nodes": ops.total(), "bytes": size} for k, (ops, size) in sides.items()} | more
        )
    rows = [(name, before[name], after[name]) for name in sorted(before | after)]
    rows += [("all nodes", before.total(), after.total()), ("file bytes", old_size, new_size)]
    return print_table(["op", "before", "after"], rows, numbers=["before", "after"])


def fold(
    source: Source,
    target: Target,
    loading: Loading,
    max_growth: MaxGrowth = "1MiB",
    dequantize: Dequantize = False,
    freeze_defaults: Freeze = False,
    skip: Skip = None,
    as_json: Json = False,
) -> None:
    """Compute ahead of time whatever is constant.

    Example: opgraph fold model.onnx folded.onnx --set N=1
    """
    growth = parse_bytes(max_growth)
    graph = loading.model(source)
    before = _op_counts(graph)
    with about(source):
        passes.fold_constants(
            graph, skip=pass_names(skip), max_growth=growth, dequantize=dequantize, freeze_defaults=freeze_defaults
        )
    _save_and_compare(graph, before, source, target, as_json)


def _list_passes(wanted: bool) -> None:
    if wanted:
        say(*(step.name for step in passes.simplify_passes()))
        raise typer.Exit


def simplify(
    source: Source,
    target: Target,
    loading: Loading,
    check: Annotated[
        bool, typer.Option("--check", help="Compare old and new on random inputs; write nothing if they differ.")
    ] = False,
    skip: Skip = None,
    list_passes: Annotated[
        bool, typer.Option("--list-passes", is_eager=True, callback=_list_passes, help="Name the passes.")
    ] = False,
    max_growth: MaxGrowth = "1MiB",
    dequantize: Dequantize = False,
    freeze_defaults: Freeze = False,
    as_json: Json = False,
) -> None:
    """Fold, and remove or merge nodes, keeping the inputs, outputs and dynamic axes.

    Example: opgraph simplify model.onnx small.onnx --check
    """
    growth, skipped = parse_bytes(max_growth), pass_names(skip)
    graph = loading.model(source)
    before, old = _op_counts(graph), graph.clone() if check else None
    with about(source):
        passes.simplify(graph, skip=skipped, max_growth=growth, dequantize=dequantize, freeze_defaults=freeze_defaults)
        checked = [] if old is None else check_same(old, graph)
    _save_and_compare(graph, before, source, target, as_json, checked=checked)
    if checked and not as_json:
        say(f"The outputs are the same at {counted(len(checked), 'set')} of input sizes.")


def convert(
    source: Source,
    target: Target,
    loading: Loading,
) -> None:
    """Convert between ONNX, its text forms and OpenVINO IR.

    Example: opgraph convert model.onnx model.xml
    """
    formats.save(loading.model(source), target)


def _read_arrays(path: Path) -> dict[str, Array]:
    with about(path), path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return dict(archive)
        except (ValueError, EOFError, NotImplementedError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise FormatError(f"expected plain arrays, as numpy.savez writes them ({error})") from None


def run(
    model: Model,
    loading: Loading,
    arrays: Annotated[Path | None, typer.Option("--inputs", metavar="IN.npz", help="The inputs, by name.")] = None,
    output: Annotated[Path | None, typer.Option(metavar="OUT.npz", help="Where to write the outputs.")] = None,
    as_json: Json = False,
) -> None:
    """Evaluate the model on the host.

    Example: opgraph run model.onnx --inputs in.npz --output out.npz
    """
    graph = loading.model(model)
    feed = {} if arrays is None else _read_arrays(arrays)
    with about(model):
        results = evaluate(graph, feed)
    flat: dict[str, Array] = {}
    for name, result in results.items():
        flat |= {f"{name}.{at}": x for at, x in enumerate(result)} if isinstance(result, list) else {name: result}
    flat = {name: array for name, array in flat.items() if array is not None}
    if output is not None:
        # Not numpy.savez, which would take an output called `file` for its own argument.
        with about(output), replacing(output) as file, zipfile.ZipFile(file, "w") as archive:
            for name, array in flat.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, _portable(array), allow_pickle=False)
    rows = [(name, str(element_type_of(array.dtype)), list(array.shape)) for name, array in flat.items()]
    if as_json:
        print_json({name: {"dtype": dtype, "shape": shape} for name, dtype, shape in rows})
    else:
        print_table(["output", "type", "shape"], rows)


def _portable(array: Array) -> Array:
    """In a type that numpy reads back by itself."""
    if array.dtype == object:
        return array.astype(str)
    return (
        array
        if array.dtype.isbuiltin == 1
        else array.astype(np.int8 if element_type_of(array.dtype).is_integer else np.float32)
    )


def draw(
    model: Model,
    target: Annotated[Path, typer.Argument(metavar="OUT", help="A .dot, .svg or .png file.")],
    loading: Loading,
    around: Annotated[str | None, typer.Option(metavar="TENSOR", help="Draw only the nodes near this tensor.")] = None,
    depth: Annotated[int, typer.Option(min=0, metavar="K", help="How many steps from it.")] = 3,
    hide_shapes: Annotated[
        bool, typer.Option("--hide-shape-ops", help="Leave out shape arithmetic, which is otherwise dimmed.")
    ] = False,
) -> None:
    """Draw the graph. Nodes that restrict the input sizes are amber; with --set, the one that fails is red.

    Example: opgraph draw unet.onnx unet.svg --set H=600
    """
    graph, given = loading.symbolic(model)
    failing = None
    try:
        failing = (
            next((constraint.node for constraint in valid_sizes(graph).violations(given)), None) if given else None
        )
        graph.infer()
    except OpgraphError as error:
        failing = error.node
        warn(f"{model}: {error}")
    formats.draw(graph, target, around=around, depth=depth, sizes=given, failing=failing, shape_ops=not hide_shapes)
