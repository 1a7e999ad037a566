"""Loads and saves ONNX files, together with the side files that hold their external data.

These functions do the work of `opgraph.load` and `opgraph.save` for ONNX. They join the conversion between graphs and
messages (`reading`, `writing`) to the conversion between messages and bytes (`serialization`). An `encoding` is the
name that `onnx.serialization` has for the kind of file, such as `protobuf` or `json`.
"""

from collections.abc import Iterator
from pathlib import Path

from onnx import ModelProto

from opgraph.errors import FormatError, LimitError
from opgraph.formats.files import atomic_write
from opgraph.formats.onnx.external_data import embed_non_graph_tensors, external_locations
from opgraph.formats.onnx.large_tensors import DataSplicer
from opgraph.formats.onnx.reading.importer import read_model
from opgraph.formats.onnx.serialization import (
    may_have_external_data,
    parse_model,
    read_file,
    serialize_model,
    write_spliced,
)
from opgraph.formats.onnx.sources import source_model
from opgraph.formats.onnx.tensors import MAX_INLINE_BYTES, TensorWriter, is_external
from opgraph.formats.provenance import source_path
from opgraph.formats.side_files import choose_onnx_side_files
from opgraph.formats.weights import save_with_side_files
from opgraph.graph import Graph
from opgraph.types import Tensor


def load_file(path: Path, encoding: str, overhang: bool, in_place: bool, piped: bytes | None = None) -> Graph:
    """Read the model in a file.

    Args:
        path: The file.
        encoding: The kind of file.
        overhang: As for `opgraph.load`.
        in_place: Whether large weights are read from the file itself, rather than from a private copy.
        piped: The contents, if the file is a pipe that has been read already.
    """
    contents, embedded = read_file(path, encoding, in_place) if piped is None else (piped, {})
    model = parse_model(contents, encoding)
    if may_have_external_data(contents):
        embed_non_graph_tensors(model, path)
    del contents  # This frees its memory for the graph.
    return read_model(model, path, overhang, embedded)


def load_bytes(data: bytes, overhang: bool) -> Graph:
    """Read a binary model from memory, or raise `FormatError` if it needs a side file, as it has no folder."""
    model = parse_model(data, "protobuf")
    if may_have_external_data(data) and (locations := external_locations(model)):
        raise FormatError(
            f"the model has external data in {locations[0]!r}, which cannot be found from bytes or a file object; "
            "load the model by its path"
        )
    return read_model(model, overhang=overhang)


def save_file(graph: Graph, path: Path, encoding: str, external_data: bool | None, opset: int | None) -> None:
    """Write a model, and its side file if it needs one. `external_data` and `opset` are as for `opgraph.save`."""
    from opgraph.formats.onnx.writing.exporter import write_model  # A program that only loads does without it.

    external = _uses_external_data(graph, encoding, external_data)
    splicer = DataSplicer() if encoding == "protobuf" and not external else None
    tensors = TensorWriter(external, splicer)
    model = write_model(graph, tensors, opset)
    was_read_from_proto = source_model(graph) is not None and source_path(graph) is None
    unresolved_locations = []
    if tensors.has_unresolved or was_read_from_proto:
        unresolved_locations = _check_unresolved_locations(model, path)

    if not tensors.layout.size:
        with atomic_write(path) as file:
            if splicer is None:
                file.write(serialize_model(model, encoding))
            else:
                write_spliced(model, splicer, file)
        return
    side_files = choose_onnx_side_files(path, source_path(graph), unresolved_locations)

    def serialize_for_offset(start: int) -> bytes:
        tensors.set_side_file(side_files[0].name, start)
        return serialize_model(model, encoding)

    save_with_side_files(path, side_files, tensors.layout, serialize_for_offset)


def _uses_external_data(graph: Graph, encoding: str, requested: bool | None) -> bool:
    """Return whether the weights go to a side file.

    Unless the user has chosen, they do if they are too large for the model, or if a binary file is being written and
    some of them came from a side file.
    """
    tensors = list(_all_tensors(graph))
    is_too_large = sum(tensor.nbytes for tensor in tensors) > MAX_INLINE_BYTES
    if requested is None:
        return is_too_large or (encoding == "protobuf" and any(map(is_external, tensors)))
    if requested is False and is_too_large:
        raise LimitError("the weights are past protobuf's limit of 2 GB, so they must be external")
    return requested


def _all_tensors(graph: Graph) -> Iterator[Tensor]:
    """Yield the tensors that the ops of the graph and its subgraphs hold, such as constants and inputs' defaults."""
    for subgraph in graph.walk():
        for node in (*(value.node for value in subgraph.inputs), *subgraph.nodes):
            yield from (field for field in vars(node.op).values() if isinstance(field, Tensor))


def _check_unresolved_locations(model: ModelProto, path: Path) -> list[str]:
    """Return the files that a model refers to because it came from a ModelProto whose external data was not loaded.

    Their data cannot be copied, so the saved model is whole only in a folder that has them already.

    Raises:
        FormatError: One of them is not in the folder of `path`.
    """
    # The references to the new side file have no location yet.
    locations = [name for name in external_locations(model) if name]
    for name in locations:
        if not (path.parent / name).is_file():
            raise FormatError(
                f"some weights are in {name!r}, which is not in this folder; load the model by its path to copy them"
            )
    return locations
