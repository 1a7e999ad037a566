"""`opgraph run`, which evaluates a model on arrays from files and writes its outputs to a file.

With `--tile` or `--memory`, the model runs on one tile of the input at a time. Inputs in `.npy` files are mapped from
disk, and so is a tiled run's `.npy` output, so that the arrays may be larger than the memory.
"""

import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, BinaryIO

import numpy as np
import typer

from opgraph.cli.input_arrays import read_inputs
from opgraph.cli.loading import LoadOptions
from opgraph.cli.options import Approximate, ExactTile, Json, Memory, Model, Runtime, TileSizes, plan_tiles
from opgraph.cli.output import print_json, print_lines, print_table
from opgraph.comparison.runtimes import check_runtime, make_runner
from opgraph.errors import EvaluationError, UsageError
from opgraph.formats.files import atomic_write, naming_file_in_errors
from opgraph.graph import Graph
from opgraph.graph.node import parameter_op
from opgraph.transforms.tile.plan import Tiling
from opgraph.types import Array, ElementType, TensorType
from opgraph.types.element_type import element_type_from_numpy
from opgraph.types.tensor import Datum
from opgraph.types.value_types import dims_in
from opgraph.wording import join_first

_MAX_NAMED = 4
_INPUTS = typer.Option(
    "--inputs",
    metavar="IN.npz",
    help="The input arrays, stored by name. Also takes [NAME=]FILE.npy, which is memory-mapped.",
)
_OUTPUT = typer.Option(metavar="OUT.npz", help="Where to write the outputs. A single one may go to a .npy file.")


def run(
    model: Model,
    loading: LoadOptions,
    arrays: Annotated[list[str] | None, _INPUTS] = None,
    runtime: Runtime = "opgraph",
    output: Annotated[Path | None, _OUTPUT] = None,
    tile: TileSizes = None,
    exact: ExactTile = False,
    memory: Memory = None,
    approximate: Approximate = False,
    as_json: Json = False,
) -> None:
    """Run the model with numpy or in ONNX Runtime. With --tile or --memory, run a large input in tiles.

    Example: opgraph run model.onnx --inputs in.npz --output out.npz
    """
    is_tiled = bool(tile or memory)
    if exact and not tile:
        raise UsageError("--exact needs --tile")
    if approximate and not is_tiled:
        raise UsageError("--approximate is for --tile or --memory")
    if output is not None and _holds_other_data(output):
        raise UsageError(f"{output}: this file exists and holds no arrays; name a .npz or .npy file as the output")
    graph = loading.load_model(model, name_dims=is_tiled)
    feed = loading.without_constants(read_inputs(graph, arrays or ()))
    check_runtime(runtime)
    with naming_file_in_errors(model):
        _require_inputs(graph, feed)
        plan = plan_tiles(graph, _symbol_sizes(graph, feed), tile, memory, approximate, exact) if is_tiled else None
    if output is not None and _is_npy(output):
        _require_one_array(len(graph.outputs), output)

    if plan is not None and output is not None and _is_npy(output) and not _gives_strings(plan):
        results: Mapping[str, Array | _ArrayFile] = _run_tiles_into_file(plan, graph, runtime, feed, output)
    else:
        with naming_file_in_errors(model):
            evaluate = make_runner(graph, runtime)
            outputs = evaluate(feed) if plan is None else dict(zip(plan.outputs, plan.run(evaluate, feed)))
            results = output_arrays = _flatten_outputs(outputs)
        if output is not None:
            _write_arrays(output_arrays, output)

    rows = [(name, str(element_type_from_numpy(array.dtype)), list(array.shape)) for name, array in results.items()]
    if as_json:
        print_json({name: {"dtype": dtype, "shape": shape} for name, dtype, shape in rows})
        return
    print_table(["output", "type", "shape"], rows)
    if plan is not None:
        print_lines(f"Ran {plan}.")


# Inputs.


def _require_inputs(graph: Graph, feed: Mapping[str, Array]) -> None:
    """Raise an EvaluationError that names every missing input and says how to give it."""
    missing = [x for x in graph.required_inputs if x.name not in feed and isinstance(x.local_type, TensorType)]
    # If an array has a name that the model lacks, the runtime's error is better, as it suggests the right one.
    if missing and feed.keys() <= {value.name for value in graph.inputs}:
        first, *others = missing
        error = EvaluationError(f"input {first.name!r} is missing; expected {first.local_type}")
        if others:
            error.add_note(f"Also missing: {join_first([f'{x.name!r} {x.local_type}' for x in others], _MAX_NAMED)}")
        error.add_note(
            f"Save the inputs with numpy.savez('in.npz', **{{{first.name!r}: array}}) and add --inputs in.npz"
        )
        raise error


def _symbol_sizes(graph: Graph, feed: Mapping[str, Array]) -> dict[str, int]:
    """Return the value that the shapes of the input arrays give to each symbol that is a dim by itself."""
    sizes: dict[str, int] = {}
    for value in graph.required_inputs:
        declared_type = parameter_op(value).type
        array = feed.get(value.name)
        dims = list(dims_in(declared_type))
        if array is None or array.ndim != len(dims):
            actual = "none" if array is None else list(array.shape)
            raise EvaluationError(f"input {value.name!r} must be {declared_type}, found {actual}")
        for dim, size in zip(dims, array.shape):
            is_plain_symbol = len(dim.symbols) == 1 and dim.as_atom() in dim.variables  # `H`, but not `2*H`.
            if is_plain_symbol:
                (name,) = dim.symbols
                sizes.setdefault(name, size)
    return sizes


# Outputs.


def _is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _require_one_array(count: int, path: Path) -> None:
    if count != 1:
        raise UsageError(f"{path}: a .npy file holds one output, but the model has {count}; use .npz")


def _holds_other_data(path: Path) -> bool:
    """Return whether `path` is a file that no earlier run can have written, such as a model, and so must be kept."""
    if path.suffix.lower() in (".npy", ".npz") or not path.is_file() or not path.stat().st_size:
        return False
    # Under any other name, a run writes a zip archive of `.npy` entries.
    if not zipfile.is_zipfile(path):
        return True
    with naming_file_in_errors(path), zipfile.ZipFile(path) as archive:
        return not all(name.endswith(".npy") for name in archive.namelist())


def _gives_strings(plan: Tiling) -> bool:
    """Return whether an output holds strings. A file for them cannot be laid out until the longest one is known."""
    return any(output_type.dtype is ElementType.STRING for output_type in plan.outputs.values())


class _ArrayFile:
    """A new `.npy` file that is filled by assigning to slices of it.

    The file is mapped only during an assignment. So no map is left, not even in the traceback of an error, when the
    file is renamed or deleted, which Windows would refuse.
    """

    def __init__(self, file: BinaryIO, output_type: TensorType) -> None:
        self.dtype = _to_storable(np.empty(0, output_type.dtype.numpy)).dtype
        self.shape = output_type.static_shape or ()
        header = {"descr": self.dtype.str, "fortran_order": False, "shape": self.shape}
        np.lib.format.write_array_header_1_0(file, header)
        self._file = file
        self._offset = file.tell()
        file.truncate(self._offset + math.prod(self.shape) * self.dtype.itemsize)

    def __setitem__(self, index: tuple[slice, ...], values: Array) -> None:
        np.memmap(self._file, self.dtype, "r+", self._offset, self.shape)[index] = values


def _run_tiles_into_file(
    plan: Tiling, graph: Graph, runtime: str, feed: Mapping[str, Array], path: Path
) -> dict[str, _ArrayFile]:
    """Run a model of one output in tiles, straight into a `.npy` file, and return that output by name."""
    ((name, output_type),) = plan.outputs.items()
    evaluate = make_runner(graph, runtime)
    with naming_file_in_errors(path), atomic_write(path) as file:
        result = _ArrayFile(file, output_type)
        plan.run(evaluate, feed, out=[result])
    return {name: result}


def _flatten_outputs(outputs: Mapping[str, Datum]) -> dict[str, Array]:
    """Return the outputs as arrays. A sequence becomes `name.0`, `name.1` and so on. An empty optional is dropped."""
    arrays: dict[str, Array] = {}
    for name, output in outputs.items():
        if isinstance(output, list):
            for index, item in enumerate(output):
                if item is not None:
                    arrays[f"{name}.{index}"] = _require_array(f"{name}.{index}", item)
        elif output is not None:
            arrays[name] = _require_array(name, output)
    return arrays


def _require_array(name: str, output: object) -> Array:
    """Return an output as an array, or raise an EvaluationError if it is something else, such as a map."""
    if not isinstance(output, np.ndarray | np.generic):
        raise EvaluationError(f"output {name!r} is a {type(output).__name__}, which cannot be stored as an array")
    return np.asarray(output)


def _write_arrays(arrays: Mapping[str, Array], path: Path) -> None:
    """Write the only array to a `.npy` file, or all of them to an `.npz` archive under any other name."""
    if _is_npy(path):
        _require_one_array(len(arrays), path)  # One output may have given several arrays, if it is a sequence.
        (array,) = arrays.values()
        with naming_file_in_errors(path), atomic_write(path) as file:
            np.save(file, _to_storable(array), allow_pickle=False)
        return
    # `numpy.savez` takes the names as keywords, and would mistake an output called `file` for its own argument.
    with naming_file_in_errors(path), atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, _to_storable(array), allow_pickle=False)


def _to_storable(array: Array) -> Array:
    """Convert an array to a dtype that numpy can read back without pickle or `ml_dtypes`."""
    if array.dtype == object:  # ONNX strings are held as Python objects.
        return array.astype(str)
    if array.dtype.isbuiltin == 1:
        return array
    # The rest are narrow types such as int4 and bfloat16.
    return array.astype(np.int8 if element_type_from_numpy(array.dtype).is_integer else np.float32)
