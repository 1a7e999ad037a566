"""Loading and saving models, in the format that a file's extension names.

The readers and writers are imported inside the functions, so that a format's library is loaded only when it is needed.
"""

import io
import os
import re
import reprlib
from pathlib import Path
from typing import IO, TYPE_CHECKING

from opgraph.arguments import check_kind, check_path, wrong_kind_error
from opgraph.errors import FormatError, UsageError
from opgraph.formats.files import naming_file_in_errors
from opgraph.formats.provenance import source_path
from opgraph.formats.side_files import ONNX_SERIALIZATIONS, choose_ir_side_files, is_same_file, side_files_of
from opgraph.graph import Graph
from opgraph.graph.argument_checks import check_graph
from opgraph.graph.editing.interface import without_dummy_indices

if TYPE_CHECKING:
    from onnx import ModelProto

_GIT_LFS_HEADER = b"version https://git-lfs"
_GIT_LFS_PROBLEM = "this is a Git LFS pointer, not a model; fetch the model with `git lfs pull`"
# Binary ONNX starts with its IR version, whose tag is a control character. Text has none but white space.
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def load(
    source: "str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | ModelProto",
    *,
    overhang: bool = False,
) -> Graph:
    """Read a model from a file, from bytes or from an `onnx.ModelProto`, without inferring its shapes.

    Args:
        source: A path, a ModelProto, or the bytes of a binary ONNX model or a file object that gives them. A `.xml`
            file is OpenVINO IR, ONNX's text forms have the extensions that `onnx.save` gives them, and any other file
            is binary ONNX. A ModelProto's weights are not copied, so do not change it while the graph is in use. A
            model's own file may be changed or deleted afterwards. Its external data or `.bin` file may be deleted or
            replaced too, but once that is rewritten in place, reading a weight from it may raise `FormatError`.
        overhang: Whether the window of an ONNX pooling may reach past the end of an input that is too short for it, and
            give one output, as in ONNX Runtime. By default such an input is an error, as in the spec.

    Returns:
        The model's graph.

    Raises:
        FormatError: The file cannot be read, or is not a model. Also if a model that is given as bytes or as a file
            object has external data, which can be found only from its path.
        UsageError: `source` is none of these, or is a file object in text mode.

    Example:
        >>> x = og.parameter("x", "float32", ["N", 3])
        >>> model = og.to_onnx(og.Graph([x], [ops.Relu()(x)]))
        >>> print(og.load(model).outputs[0].shape)
        [N, 3]
        >>> og.load(model.SerializeToString())
        <Graph 'graph': 1 nodes>
    """
    if not isinstance(source, str | os.PathLike):
        from opgraph.formats.onnx.reading.importer import ModelProto, read_model
        from opgraph.formats.onnx.storage import load_bytes

        if isinstance(source, ModelProto):
            return read_model(source, overhang=overhang)
        data = _read_bytes(source)
        _check_is_binary(data)
        return load_bytes(data, overhang)
    return load_path(Path(os.fsdecode(source)), overhang=overhang, in_place=False)


def load_path(path: Path, *, overhang: bool, in_place: bool) -> Graph:
    """Read a model from a file, as `load` does.

    With `in_place`, the large weights of an ONNX file are read from the file itself, rather than from a private copy.
    If another program rewrites the file, reading them raises `FormatError`. So that is only for a short-lived graph.
    """
    with naming_file_in_errors(path):
        with path.open("rb") as file:
            header = file.read(len(_GIT_LFS_HEADER))
            piped = None if file.seekable() else header + file.read()  # A pipe cannot be read a second time.
        if not header:
            raise FormatError("the file is empty")
        if header == _GIT_LFS_HEADER:
            raise FormatError(_GIT_LFS_PROBLEM)
        if path.suffix.lower() == ".xml":
            from opgraph.formats.openvino.importer import read_ir

            return read_ir(path)
        from opgraph.formats.onnx.storage import load_file

        return load_file(path, ONNX_SERIALIZATIONS.get(path.suffix.lower(), "protobuf"), overhang, in_place, piped)


def _read_bytes(source: object) -> bytes:
    """Return the contents of a buffer, or the rest of a binary file object, which stays open."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, type) or not hasattr(source, "read"):
        expected = "a path, a ModelProto, bytes or a binary file object"
        raise wrong_kind_error(source, "source", expected, 'og.load("model.onnx")')
    try:
        data = None if isinstance(source, io.TextIOBase) else source.read()
    except (OSError, ValueError, EOFError) as error:  # The file may be closed, open for writing, or a broken archive.
        raise FormatError(f"the file object cannot be read ({type(error).__name__}: {error})") from error
    if not isinstance(data, bytes | bytearray | memoryview):
        raise UsageError('a file object must give bytes; write og.load(open("model.onnx", "rb"))')
    return bytes(data)


def _check_is_binary(data: bytes) -> None:
    """Raise if the bytes are empty or are text, such as a path, which protobuf might take for a message."""
    if not data:
        raise FormatError("there are no bytes to read a model from")
    if data.startswith(_GIT_LFS_HEADER):
        raise FormatError(_GIT_LFS_PROBLEM)
    if not _CONTROL_CHARACTER.search(data):
        raise FormatError(
            f"expected the bytes of a binary ONNX model, found the text {reprlib.repr(data)}; if that is a path, write "
            "og.load(os.fsdecode(path)), and load OpenVINO IR and ONNX's text forms by their paths"
        )


def save(
    graph: Graph, path: str | os.PathLike[str], *, external_data: bool | None = None, opset: int | None = None
) -> None:
    """Write a graph to a file, in the format that its extension names. A failed save leaves the old file whole.

    A save never overwrites the weights of another model. If `<path>.data` belongs to one, ONNX weights get a free name
    instead. The `.bin` file of an OpenVINO IR can have no other name, so there the save is refused.

    Args:
        graph: The model to write.
        path: A name that ends in `.onnx`, in an extension of ONNX's text forms, or in `.xml` for OpenVINO IR.
        external_data: Whether ONNX weights go to `<path>.data`. By default they do if they came from such a file, or
            if the model would exceed 2 GB.
        opset: The ONNX opset to convert to, as for `to_onnx`.

    Raises:
        FormatError: The format cannot express some node, or a file cannot be written or holds another model's weights.
        UsageError: The extension is not known, or an opset is given for OpenVINO IR.
    """
    call = "og.save(graph, 'model.onnx')"
    check_kind(graph, Graph, "graph", "a Graph", call)
    check_path(path, call)
    path = Path(path)
    suffix = path.suffix.lower()
    opset = check_save_options(path, opset)
    source = source_path(graph)  # This is the ONNX file that the graph was loaded from, if any.
    graph, _ = without_dummy_indices(graph)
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
    """Return the graph as an `onnx.ModelProto` that holds all its weights. The graph itself is not changed.

    Args:
        graph: The model to write.
        opset: The opset to convert to, from 9 on. By default, a graph that was read from ONNX keeps its own.

    Raises:
        FormatError: Some nodes cannot be expressed in the opset. The message lists each op that blocks the conversion.

    Example:
        >>> x = og.parameter("x", "float32", ["N", 3])
        >>> model = og.to_onnx(og.Graph([x], [ops.Relu()(x)]), opset=13)
        >>> model.opset_import[0].version, [node.op_type for node in model.graph.node]
        (13, ['Relu'])
    """
    check_graph(graph, "og.to_onnx(GRAPH)")
    from opgraph.formats.onnx.writing.exporter import write_model
    from opgraph.formats.onnx.writing.opset_selection import check_opset

    graph, _ = without_dummy_indices(graph)
    return write_model(graph, opset=None if opset is None else check_opset(opset))


def check_save_options(path: Path, opset: int | None) -> int | None:
    """Raise unless the path's extension names a format, and that format can have this opset. Return the opset.

    Commands call this before their work, so that a wrong option is reported at once.
    """
    if path.suffix.lower() not in (*ONNX_SERIALIZATIONS, ".xml"):
        raise UsageError(f"{path}: the name must end in one of {', '.join(ONNX_SERIALIZATIONS)} or .xml")
    if opset is None:
        return None
    if path.suffix.lower() == ".xml":
        raise UsageError(f"{path}: an opset can be chosen only for ONNX, not for OpenVINO IR")
    from opgraph.formats.onnx.writing.opset_selection import check_opset

    return check_opset(opset)
