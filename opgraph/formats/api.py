"""Loading and saving models. Each format's library is imported only when a file needs it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from opgraph.errors import FormatError, UsageError
from opgraph.formats.files import naming_file_in_errors
from opgraph.formats.provenance import source_path
from opgraph.formats.side_files import ONNX_SERIALIZATIONS, choose_ir_side_files, is_same_file, side_files_of
from opgraph.graph import Graph

if TYPE_CHECKING:
    from onnx import ModelProto


def load(source: "str | os.PathLike[str] | ModelProto", *, overhang: bool = False) -> Graph:
    """Read a file or an `onnx.ModelProto`, without inferring shapes.

    `.xml` is OpenVINO IR; ONNX's text forms have the extensions that `onnx.save` gives them; any other file is binary
    ONNX. The graph borrows a ModelProto's weights, so leave that unchanged while the graph is in use.

    With `overhang`, an ONNX pooling gives one window for an input that is too short for it, as in ONNX Runtime.
    """
    if not isinstance(source, str | os.PathLike):
        from opgraph.formats.onnx.reading.importer import ModelProto, read_model

        if not isinstance(source, ModelProto):
            raise UsageError(f"expected a path or a ModelProto, found {type(source).__name__}")
        return read_model(source, overhang=overhang)
    path = Path(source)
    with naming_file_in_errors(path):
        with path.open("rb") as file:
            start = file.read(64)
        if not start:
            raise FormatError("the file is empty")
        if start.startswith(b"version https://git-lfs"):
            raise FormatError("this is a Git LFS pointer, not a model; fetch the model with `git lfs pull`")
        if path.suffix.lower() == ".xml":
            from opgraph.formats.openvino.importer import read_ir

            return read_ir(path)
        from opgraph.formats.onnx.storage import load_file

        return load_file(path, ONNX_SERIALIZATIONS.get(path.suffix.lower(), "protobuf"), overhang)


def save(
    graph: Graph, path: str | os.PathLike[str], *, external_data: bool | None = None, opset: int | None = None
) -> None:
    """Write a file in the format that its extension names. A failed save leaves the old file whole.

    ONNX weights go to `<path>.data` if `external_data` is true; by default, if they came from such a file or the
    model would pass 2 GB. If that file belongs to another model, they get a free name instead. An IR's `.bin` can have
    no other name, so there the save is refused. `opset` is as for `to_onnx`.
    """
    path = Path(path)
    suffix, opset = path.suffix.lower(), check_save_options(path, opset)
    source = source_path(graph)
    with naming_file_in_errors(path):
        if source and path.exists() and any(is_same_file(path, side) for side in side_files_of(source)):
            raise FormatError(f"this file holds the weights of {source.name}; choose another name")
        if suffix == ".xml":
            from opgraph.formats.openvino.exporter import write_ir

            write_ir(graph, path, choose_ir_side_files(path, source))
        else:
            from opgraph.formats.onnx.storage import save_file

            save_file(graph, path, ONNX_SERIALIZATIONS[suffix], external_data, opset)


def to_onnx(graph: Graph, *, opset: int | None = None) -> "ModelProto":
    """The graph as an `onnx.ModelProto` that holds all its weights. One read from ONNX keeps its opset.

    `opset` converts to any other from 9 on, and leaves the graph as it is. The error lists each op that blocks that.
    """
    from opgraph.formats.onnx.writing.exporter import write_model
    from opgraph.formats.onnx.writing.opset_selection import check_opset

    return write_model(graph, opset=None if opset is None else check_opset(opset))


def check_save_options(path: Path, opset: int | None) -> int | None:
    """Raise unless a file of this name can be written, and can have this opset."""
    if path.suffix.lower() not in (*ONNX_SERIALIZATIONS, ".xml"):
        raise UsageError(f"{path}: the name must end in one of {', '.join(ONNX_SERIALIZATIONS)} or .xml")
    if opset is None:
        return None
    if path.suffix.lower() == ".xml":
        raise UsageError(f"{path}: an opset can be chosen only for ONNX, not for OpenVINO IR")
    from opgraph.formats.onnx.writing.opset_selection import check_opset

    return check_opset(opset)
