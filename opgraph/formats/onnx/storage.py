"""Reads and writes ONNX files."""

import mmap
import warnings
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf import json_format, message, text_format
from onnx import ModelProto, serialization

from opgraph.errors import FormatError, LimitError
from opgraph.formats.files import replacing, save_pair
from opgraph.formats.onnx import text_syntax
from opgraph.formats.onnx.exporter import write_model
from opgraph.formats.onnx.external_data import embed_attached_tensors, external_locations
from opgraph.formats.onnx.importer import read_model
from opgraph.formats.onnx.sources import model_of
from opgraph.formats.onnx.tensors import MAX_INLINE_BYTES, TensorWriter, is_external
from opgraph.formats.provenance import path_of
from opgraph.formats.side_files import onnx_side_files
from opgraph.graph import Graph
from opgraph.types import Tensor

_PARSE_ERRORS = (message.DecodeError, text_format.ParseError, json_format.ParseError, onnx.parser.ParseError)
# Every reference to external data has this key. Searching a file for it is much quicker than visiting every tensor.
_LOCATION_KEY = "location"


def load_file(path: Path, form: str, overhang: bool) -> Graph:
    """Read a model. `form` is the name that `onnx.serialization` has for the file's format."""
    model = _parse(path, form)
    if _may_have_external_data(path):
        embed_attached_tensors(model, path)
    return read_model(model, path, overhang)


def data_locations(path: Path, form: str) -> list[str]:
    """The names of the files that hold the external data of the model in this file."""
    return external_locations(_parse(path, form)) if _may_have_external_data(path) else []


def _may_have_external_data(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size:  # a pipe or an empty file cannot be mapped
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return contents.find(_LOCATION_KEY.encode()) >= 0


def _parse(path: Path, form: str) -> ModelProto:
    try:
        data: str | bytes = path.read_bytes() if form == "protobuf" else path.read_text("utf-8-sig")
        if form == "onnxtxt":
            text_syntax.check_nesting(str(data))
        with warnings.catch_warnings(action="ignore"):  # that the text syntax is experimental
            return serialization.registry.get(form).deserialize_proto(data, ModelProto())
    except UnicodeDecodeError:
        raise FormatError("expected text in UTF-8") from None
    except (*_PARSE_ERRORS, RecursionError, ValueError, IndexError, RuntimeError, TypeError, AttributeError) as error:
        detail = (
            error.args[0].decode(errors="replace") if error.args and isinstance(error.args[0], bytes) else str(error)
        )
        raise FormatError(f"not an ONNX model, or a truncated one ({' '.join(detail.split())[:300]})") from None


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
    is_from_file = path_of(graph) is not None
    may_refer_to_files = tensors.has_unresolved or (model_of(graph) is not None and not is_from_file)
    unresolved = _unresolved_locations(model, path) if may_refer_to_files else []

    if not tensors.layout.size:
        with replacing(path) as file:
            file.write(_serialize(model, form))
        return
    sides = onnx_side_files(path, path_of(graph), unresolved)

    def render(start: int) -> bytes:
        tensors.refer_to(sides[0].name, start)
        return _serialize(model, form)

    save_pair(path, sides, tensors.layout, render)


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


def _serialize(model: ModelProto, form: str) -> bytes:
    if form == "onnxtxt":
        return text_syntax.to_text(model).encode()
    try:
        return serialization.registry.get(form).serialize_proto(model)
    except message.EncodeError:
        raise LimitError("the model is past protobuf's limit of 2 GB; save it with external data") from None
