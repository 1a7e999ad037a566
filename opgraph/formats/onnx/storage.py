"""Reads and writes ONNX files."""

from collections.abc import Iterator
from pathlib import Path

from onnx import ModelProto

from opgraph.errors import FormatError, LimitError
from opgraph.formats.files import atomic_write, save_with_side_files
from opgraph.formats.onnx.external_data import embed_attached_tensors, external_locations
from opgraph.formats.onnx.reading.importer import read_model
from opgraph.formats.onnx.serialization import may_have_external_data, parse_model, serialize_model
from opgraph.formats.onnx.sources import source_model
from opgraph.formats.onnx.tensors import MAX_INLINE_BYTES, TensorWriter, is_external
from opgraph.formats.onnx.writing.exporter import write_model
from opgraph.formats.provenance import source_path
from opgraph.formats.side_files import choose_onnx_side_files
from opgraph.graph import Graph
from opgraph.types import Tensor


def load_file(path: Path, form: str, overhang: bool) -> Graph:
    """Read a model. `form` is the name that `onnx.serialization` has for the file's format."""
    model = parse_model(path, form)
    if may_have_external_data(path):
        embed_attached_tensors(model, path)
    return read_model(model, path, overhang)


def _tensors(graph: Graph) -> Iterator[Tensor]:
    for inner in graph.walk():
        for node in (*(value.node for value in inner.inputs), *inner.nodes):
            yield from (value for value in node.op.__dict__.values() if isinstance(value, Tensor))


def save_file(graph: Graph, path: Path, form: str, external_data: bool | None, opset: int | None) -> None:
    """Write a model, and its external data if it has any. The arguments are those of `save`."""
    stored = list(_tensors(graph))
    too_large = sum(tensor.nbytes for tensor in stored) > MAX_INLINE_BYTES
    if external_data is False and too_large:
        raise LimitError("the weights are past protobuf's limit of 2 GB, so they must be external")
    if external_data is None:
        external_data = too_large or (form == "protobuf" and any(map(is_external, stored)))
    tensors = TensorWriter(external=external_data)
    model = write_model(graph, tensors, opset)
    is_from_file = source_path(graph) is not None
    may_refer_to_files = tensors.has_unresolved or (source_model(graph) is not None and not is_from_file)
    unresolved = _unresolved_locations(model, path) if may_refer_to_files else []

    if not tensors.layout.size:
        with atomic_write(path) as file:
            file.write(serialize_model(model, form))
        return
    sides = choose_onnx_side_files(path, source_path(graph), unresolved)

    def render(start: int) -> bytes:
        tensors.refer_to(sides[0].name, start)
        return serialize_model(model, form)

    save_with_side_files(path, sides, tensors.layout, render)


def _unresolved_locations(model: ModelProto, path: Path) -> list[str]:
    """The files that a model refers to because it came from a ModelProto whose external data had not been loaded.

    Their data cannot be copied, so the model is whole only in a folder that has them already.
    """
    locations = [name for name in external_locations(model) if name]
    for name in locations:
        if not (path.parent / name).is_file():
            raise FormatError(
                f"some weights are in {name!r}, which is not in this folder; load the model by its path to copy them"
            )
    return locations
