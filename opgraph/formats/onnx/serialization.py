"""Parses and serializes a ModelProto in each of ONNX's encodings.

An encoding has the name that `onnx.serialization` gives it: `protobuf` for the usual binary file, or `textproto`,
`json` or `onnxtxt`. The last is ONNX's own text syntax, whose printer and parser cover only a part of the format. So a
text is checked before it is parsed, and a model is refused if its text would not give it back.
"""

import contextlib
import io
import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from google.protobuf import json_format, message, text_format
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, serialization

from opgraph.errors import FormatError, LimitError
from opgraph.formats.model_file import ModelFile
from opgraph.formats.onnx.external_data import external_locations, stored_tensors
from opgraph.formats.onnx.installed import HAS_EXACT_TEXT_SYNTAX, TEXT_SYNTAX_RELEASE, needs_release
from opgraph.formats.onnx.large_tensors import DataSplicer, EmbeddedTensors, split_model
from opgraph.formats.onnx.tensors import TensorReader, dtype_from_code
from opgraph.formats.onnx.text_comments import read_comments, split_comments, walk_parts, write_comments
from opgraph.formats.onnx.wire import MAX_MESSAGE_BYTES, WireError, total_size
from opgraph.progress import track

# For a damaged file, the parsers raise several built-in errors besides their own.
_PARSE_ERRORS = (
    message.DecodeError,
    text_format.ParseError,
    json_format.ParseError,
    onnx.parser.ParseError,
    RecursionError,
    ValueError,
    IndexError,
    RuntimeError,
    TypeError,
    AttributeError,
)
_TEXT_SYNTAX_ERRORS = (onnx.parser.ParseError, ValueError, IndexError, RuntimeError)
_MAX_DETAIL_LENGTH = 300  # A parser's message is cut to this many characters.
_MAX_BRACKET_DEPTH = 200
# Every reference to external data has this key. Searching a file for it is much quicker than visiting every tensor.
_LOCATION_KEY = b"location"
_MIN_SPLIT_BYTES = 1 << 22  # A smaller file is read whole, as its weights take little memory.


def read_file(path: Path, encoding: str, in_place: bool) -> tuple[bytes, EmbeddedTensors]:
    """Return the contents of a file. In a large binary one, stubs take the place of the tensors that come with it.

    `in_place` is as for `ModelFile.keep`.
    """
    if not _is_worth_splitting(path, encoding):
        return path.read_bytes(), {}
    with contextlib.ExitStack() as cleanup:
        file = cleanup.enter_context(contextlib.closing(ModelFile(path)))
        data, embedded = _split(file)
        if not embedded:
            return data, {}
        if not file.keep(in_place):
            return file.read(0, file.size), {}
        cleanup.pop_all()
        return data, embedded


def _is_worth_splitting(path: Path, encoding: str) -> bool:
    return encoding == "protobuf" and path.is_file() and path.stat().st_size >= _MIN_SPLIT_BYTES


def _split(file: ModelFile) -> tuple[bytes, EmbeddedTensors]:
    if file.size > MAX_MESSAGE_BYTES:
        raise FormatError("not an ONNX model, as it is past protobuf's limit of 2 GB")
    try:
        return split_model(file, file.size)
    except WireError as error:
        raise _not_a_model_error(str(error)) from None


def _not_a_model_error(detail: str) -> FormatError:
    one_line = " ".join(detail.split())[:_MAX_DETAIL_LENGTH]
    return FormatError(f"not an ONNX model, or a truncated one ({one_line})")


def parse_model(contents: bytes, encoding: str) -> ModelProto:
    """Return the model in a file's contents, without its external data, or raise `FormatError` if there is none."""
    data: str | bytes
    comments: list[str] = []
    try:
        data = contents if encoding == "protobuf" else io.TextIOWrapper(io.BytesIO(contents), "utf-8-sig").read()
        if encoding == "onnxtxt":
            data, comments = split_comments(str(data))
            _check_bracket_depth(data)
        with warnings.catch_warnings(action="ignore"):  # `onnx` warns that the text syntax is experimental.
            model = serialization.registry.get(encoding).deserialize_proto(data, ModelProto())
    except UnicodeDecodeError:
        raise FormatError("expected text in UTF-8") from None
    except _PARSE_ERRORS as error:
        has_bytes_message = error.args and isinstance(error.args[0], bytes)
        detail = error.args[0].decode(errors="replace") if has_bytes_message else str(error)
        refusal = _not_a_model_error(detail)
        if encoding == "onnxtxt" and not HAS_EXACT_TEXT_SYNTAX:
            raise FormatError(f"{refusal}; some of the text syntax {needs_release(TEXT_SYNTAX_RELEASE)}") from None
        raise refusal from None
    if encoding == "onnxtxt" and not HAS_EXACT_TEXT_SYNTAX:
        _clear_integers_of_floats(model)
    read_comments(model, comments)
    return model


def serialize_model(model: ModelProto, encoding: str) -> bytes:
    """Return the contents of a file that holds the model.

    Raises:
        FormatError: The encoding is the text syntax, and that cannot hold all of the model.
        LimitError: The model is too large for protobuf.
    """
    if encoding == "onnxtxt":
        return _to_text_syntax(model).encode()
    try:
        return serialization.registry.get(encoding).serialize_proto(model)
    except message.EncodeError:
        raise _too_large_error() from None


def write_spliced(model: ModelProto, splicer: DataSplicer, file: BinaryIO) -> None:
    """Write a binary model in which `splicer` has put markers, with one tensor at most in memory at a time."""
    parts = splicer.splice(serialize_model(model, "protobuf"))
    if total_size(parts) > MAX_MESSAGE_BYTES:
        raise _too_large_error()
    for part in track(parts, "Writing weights") if len(parts) > 1 else parts:
        file.writelines([part] if isinstance(part, bytes) else part.chunks())


def _too_large_error() -> LimitError:
    return LimitError("the model is past protobuf's limit of 2 GB; save it with external data")


def data_locations(path: Path, encoding: str) -> list[str]:
    """Return the names of the files that hold the external data of the model in this file."""
    if _is_worth_splitting(path, encoding):
        with contextlib.closing(ModelFile(path)) as file:
            contents, _ = _split(file)
    elif path.stat().st_size > MAX_MESSAGE_BYTES:  # Such a text is a data set that lies beside the models.
        return []
    else:
        contents = path.read_bytes()
    return external_locations(parse_model(contents, encoding)) if may_have_external_data(contents) else []


def may_have_external_data(contents: bytes) -> bool:
    """Return False if a quick search, without parsing, shows that a file's contents name no external data."""
    return _LOCATION_KEY in contents


# The text syntax


def _check_bracket_depth(text: str) -> None:
    """Refuse a text that is nested too deeply. The parser recurses in C++, where that would end the process."""
    characters = np.frombuffer(text.encode(), np.uint8)
    opens = np.isin(characters, list(b"({")).astype(np.int32)
    closes = np.isin(characters, list(b")}")).astype(np.int32)
    if np.cumsum(opens - closes).max(initial=0) > _MAX_BRACKET_DEPTH:
        raise LimitError(f"brackets are nested deeper than the limit of {_MAX_BRACKET_DEPTH}")


def _clear_integers_of_floats(model: ModelProto) -> None:
    """Repair attributes such as `alpha: float = 1`. An older parser also sets their integer, which is invalid."""
    for _, _, part in walk_parts(model):
        if isinstance(part, NodeProto):
            for attribute in part.attribute:
                if attribute.type == attribute.FLOAT:
                    attribute.ClearField("i")


def _to_text_syntax(model: ModelProto) -> str:
    """Print a model, and refuse it unless parsing the text gives the same tensors back.

    The printer reports nothing when it leaves something out, and what it covers depends on the version of `onnx`.
    """
    if not HAS_EXACT_TEXT_SYNTAX:
        needs = needs_release(TEXT_SYNTAX_RELEASE)
        raise FormatError(f"writing the text syntax without loss {needs}; write .onnx, .textproto or .json instead")
    if model.graph.quantization_annotation:
        raise _text_syntax_error("quantization annotations")
    if model.training_info:
        raise _text_syntax_error("training information")
    if _has_denotations(model.graph):
        raise _text_syntax_error("denotations")

    tensors = [proto for proto, _ in stored_tensors(model)]
    try:
        text = onnx.printer.to_text(model)
        _check_bracket_depth(text)
        parsed_tensors = [proto for proto, _ in stored_tensors(onnx.parser.parse_model(text))]
    except _TEXT_SYNTAX_ERRORS:
        culprits = (_describe_tensor(proto) for proto in tensors if not _parses_by_itself(proto))
        raise _text_syntax_error(next(culprits, "this model")) from None
    if len(parsed_tensors) != len(tensors):
        raise _text_syntax_error("sparse tensors")
    for original, parsed in zip(tensors, parsed_tensors):
        if not _has_same_data(original, parsed):
            raise _text_syntax_error(_describe_tensor(original))
    return text + write_comments(model)


def _text_syntax_error(lost_part: str) -> FormatError:
    return FormatError(f"the text syntax cannot hold {lost_part}; write .onnx, .textproto or .json instead")


def _describe_tensor(proto: TensorProto) -> str:
    return f"the {dtype_from_code(proto.data_type)} tensor {proto.name!r}"


def _has_denotations(graph: GraphProto) -> bool:
    for info in (*graph.input, *graph.output, *graph.value_info):
        if info.type.denotation or any(dim.denotation for dim in info.type.tensor_type.shape.dim):
            return True
    return False


def _parses_by_itself(proto: TensorProto) -> bool:
    """Return whether a graph that holds only this tensor can be printed and parsed."""
    try:
        onnx.parser.parse_graph(onnx.printer.to_text(GraphProto(name="graph", initializer=[proto])))
    except _TEXT_SYNTAX_ERRORS:
        return False
    return True


def _has_same_data(original: TensorProto, parsed: TensorProto) -> bool:
    """Return whether a tensor has come through printing and parsing unchanged."""
    if original.data_location == TensorProto.EXTERNAL:
        return original.external_data == parsed.external_data
    if original.data_type == TensorProto.STRING:
        return original.string_data == parsed.string_data
    reader = TensorReader(None)
    before, after = reader.read(original), reader.read(parsed)
    if before == after:
        return True
    # The text writes every NaN in the same way, whatever its bits are.
    return before.dtype.is_float and np.array_equal(before.read(), after.read(), equal_nan=True)
