"""The command that evaluates a model, whole or in tiles."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from opgraph.cli.commands.field import Approximate, Memory, TileSizes, planned
from opgraph.cli.loading import Loading
from opgraph.cli.options import Json, Model, Runtime, read_arrays
from opgraph.cli.output import print_json, print_table, say
from opgraph.comparison.runtimes import make_runner
from opgraph.errors import EvaluationError, FormatError, UsageError
from opgraph.formats.files import atomic_write, naming_file_in_errors
from opgraph.graph import Graph
from opgraph.graph.node import parameter_op
from opgraph.transforms.tile.plan import Tiling
from opgraph.types import Array
from opgraph.types.element_type import element_type_from_numpy
from opgraph.types.tensor import Datum
from opgraph.types.value_types import dims_in

_INPUTS = typer.Option(
    "--inputs", metavar="IN.npz", help="The inputs, by name. Or [NAME=]FILE.npy for each, which is mapped from disk."
)
_OUTPUT = typer.Option(metavar="OUT.npz", help="Where to write the outputs. A single one may go to a .npy file.")


def run(
    model: Model,
    loading: Loading,
    arrays: Annotated[list[str] | None, _INPUTS] = None,
    runtime: Runtime = "opgraph",
    output: Annotated[Path | None, _OUTPUT] = None,
    tile: TileSizes = None,
    memory: Memory = None,
    approximate: Approximate = False,
    as_json: Json = False,
) -> None:
    """Evaluate the model on the host, or in ONNX Runtime; with --tile or --memory, in tiles.

    Example: opgraph run model.onnx --inputs in.npz --output out.npz
    """
    is_tiled = bool(tile or memory)
    if approximate and not is_tiled:
        raise UsageError("--approximate is for --tile or --memory")
    if output is not None and _holds_something_else(output):
        raise UsageError(f"{output}: this file exists and holds no arrays; name a .npz or .npy file as the output")
    graph = loading.model(model, name_dims=is_tiled)
    feed = {name: array for text in arrays or () for name, array in _read(graph, text).items()}
    with naming_file_in_errors(model):
        plan = planned(graph, _sizes(graph, feed), tile, memory, approximate) if is_tiled else None
    if output is not None and _is_npy(output):
        _require_one_array(len(graph.outputs), output)
    if plan is not None and output is not None and _is_npy(output):
        flat = _into_a_mapped_file(plan, graph, runtime, feed, output)
    else:
        with naming_file_in_errors(model):
            evaluate = make_runner(graph, runtime)
            flat = _flattened(evaluate(feed) if plan is None else dict(zip(plan.outputs, plan.run(evaluate, feed))))
        if output is not None:
            _write(flat, output)
    rows = [(name, str(element_type_from_numpy(array.dtype)), list(array.shape)) for name, array in flat.items()]
    if as_json:
        return print_json({name: {"dtype": dtype, "shape": shape} for name, dtype, shape in rows})
    print_table(["output", "type", "shape"], rows)
    if plan is not None:
        say(f"Ran {plan}.")


def _read(graph: Graph, text: str) -> dict[str, Array]:
    names = [value.name for value in graph.inputs if text.startswith(f"{value.name}=")]
    path = Path(text[len(max(names, key=len)) + 1 :] if names else text)
    with naming_file_in_errors(path), path.open("rb") as file:
        is_one_array = file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
    if not is_one_array and not names:
        return read_arrays(path) or {}
    needed = [value.name for value in graph.required_inputs]
    if not names and len(needed) != 1:
        raise UsageError(f"--inputs {text} needs a name, as NAME={text}; the inputs are {', '.join(needed)}")
    with naming_file_in_errors(path):
        try:
            return {max(names or needed, key=len): np.lib.format.open_memmap(path, "r")}
        except (ValueError, EOFError) as error:
            raise FormatError(f"expected an array, as numpy.save writes it ({error})") from None


def _sizes(graph: Graph, feed: Mapping[str, Array]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for value in graph.required_inputs:
        kind = parameter_op(value).type
        if value.name not in feed or feed[value.name].ndim != len(dims := list(dims_in(kind))):
            found = list(feed[value.name].shape) if value.name in feed else "none"
            raise EvaluationError(f"input {value.name!r} must be {kind}, found {found}")
        for dim, size in zip(dims, feed[value.name].shape):
            if len(dim.symbols) == 1 and dim.as_atom() in dim.variables:
                sizes.setdefault(min(dim.symbols), size)
    return sizes


def _is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _require_one_array(count: int, path: Path) -> None:
    if count != 1:
        raise UsageError(f"{path}: a .npy file holds one output, but the model has {count}; use .npz")


def _into_a_mapped_file(
    plan: Tiling, graph: Graph, runtime: str, feed: Mapping[str, Array], path: Path
) -> dict[str, Array]:
    ((name, kind),), evaluate = plan.outputs.items(), make_runner(graph, runtime)
    with naming_file_in_errors(path), atomic_write(path) as file:
        result = np.lib.format.open_memmap(
            file.name, "w+", _portable(np.empty(0, kind.dtype.numpy)).dtype, kind.static_shape
        )
        plan.run(evaluate, feed, out=[result])
        result.flush()
    return {name: result}


def _flattened(results: Mapping[str, Datum]) -> dict[str, Array]:
    flat: dict[str, Array] = {}
    for name, result in results.items():
        items = {f"{name}.{at}": x for at, x in enumerate(result)} if isinstance(result, list) else {name: result}
        flat |= {key: _as_array(key, item) for key, item in items.items() if item is not None}
    return flat


def _holds_something_else(path: Path) -> bool:
    """Whether writing the outputs there would destroy a file that no earlier run can have written, such as a model."""
    if path.suffix.lower() in (".npy", ".npz") or not path.is_file() or not path.stat().st_size:
        return False
    if not zipfile.is_zipfile(path):
        return True
    with naming_file_in_errors(path), zipfile.ZipFile(path) as archive:
        return not all(name.endswith(".npy") for name in archive.namelist())


def _write(arrays: Mapping[str, Array], path: Path) -> None:
    if _is_npy(path):
        _require_one_array(len(arrays), path)  # an output that is a sequence may have given several
        with naming_file_in_errors(path), atomic_write(path) as file:
            np.save(file, _portable(*arrays.values()), allow_pickle=False)
        return
    # Not numpy.savez, which would take an output called `file` for its own argument.
    with naming_file_in_errors(path), atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, _portable(array), allow_pickle=False)


def _as_array(name: str, item: object) -> Array:
    if not isinstance(item, np.ndarray | np.generic):
        raise EvaluationError(f"output {name!r} is a {type(item).__name__}, which cannot be stored as an array")
    return np.asarray(item)


def _portable(array: Array) -> Array:
    """In a type that numpy reads back by itself."""
    if array.dtype == object:
        return array.astype(str)
    return (
        array
        if array.dtype.isbuiltin == 1
        else array.astype(np.int8 if element_type_from_numpy(array.dtype).is_integer else np.float32)
    )
