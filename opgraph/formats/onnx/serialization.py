"""Guards for ONNX's text syntax (`.onnxtxt`), whose printer and parser cover only a part of the format."""

import mmap
import warnings
from pathlib import Path

import numpy as np
import onnx
from google.protobuf import json_format, message, text_format
from onnx import GraphProto, ModelProto, TensorProto, serialization

from opgraph.errors import FormatError, LimitError
from opgraph.formats.onnx.external_data import external_locations, stored_tensors
from opgraph.formats.onnx.tensors import TensorReader, dtype_of

_MAX_NESTING = 200
_ADVICE = "write .onnx, .textproto or .json instead"


_PARSE_ERRORS = (message.DecodeError, text_format.ParseError, json_format.ParseError, onnx.parser.ParseError)
# Every reference to external data has this key. Searching a file for it is much quicker than visiting every tensor.
_LOCATION_KEY = "location"


def data_locations(path: Path, form: str) -> list[str]:
    """The names of the files that hold the external data of the model in this file."""
    return external_locations(parse_model(path, form)) if may_have_external_data(path) else []


def may_have_external_data(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size:  # a pipe or an empty file cannot be mapped
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return contents.find(_LOCATION_KEY.encode()) >= 0


def parse_model(path: Path, form: str) -> ModelProto:
    try:
        data: str | bytes = path.read_bytes() if form == "protobuf" else path.read_text("utf-8-sig")
        if form == "onnxtxt":
            check_nesting(str(data))
        with warnings.catch_warnings(action="ignore"):  # that the text syntax is experimental
            return serialization.registry.get(form).deserialize_proto(data, ModelProto())
    except UnicodeDecodeError:
        raise FormatError("expected text in UTF-8") from None
    except (*_PARSE_ERRORS, RecursionError, ValueError, IndexError, RuntimeError, TypeError, AttributeError) as error:
        detail = (
            error.args[0].decode(errors="replace") if error.args and isinstance(error.args[0], bytes) else str(error)
        )
        raise FormatError(f"not an ONNX model, or a truncated one ({' '.join(detail.split())[:300]})") from None


def serialize_model(model: ModelProto, form: str) -> bytes:
    if form == "onnxtxt":
        return to_text(model).encode()
    try:
        return serialization.registry.get(form).serialize_proto(model)
    except message.EncodeError:
        raise LimitError("the model is past protobuf's limit of 2 GB; save it with external data") from None


def check_nesting(text: str) -> None:
    """Refuse a text that is nested too deeply. The parser recurses in C++, where that would end the process."""
    codes = np.frombuffer(text.encode(), np.uint8)
    steps = np.isin(codes, list(b"({")).astype(np.int32) - np.isin(codes, list(b")}"))
    if np.cumsum(steps).max(initial=0) > _MAX_NESTING:
        raise LimitError(f"brackets are nested deeper than the limit of {_MAX_NESTING}")


def to_text(model: ModelProto) -> str:
    """Print a model, and refuse it unless parsing the text gives the same tensors back.

    The printer reports nothing when it leaves something out, and what it covers depends on the version of `onnx`.
    """
    if model.graph.quantization_annotation:
        raise FormatError(f"the text syntax cannot hold quantization annotations; {_ADVICE}")
    if model.training_info:
        raise FormatError(f"the text syntax cannot hold training information; {_ADVICE}")
    if _has_denotations(model.graph):
        raise FormatError(f"the text syntax cannot hold denotations; {_ADVICE}")
    tensors = [proto for proto, _ in stored_tensors(model)]
    try:
        text = onnx.printer.to_text(model)
        check_nesting(text)
        parsed = [proto for proto, _ in stored_tensors(onnx.parser.parse_model(text))]
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError):
        lost = next((f"{_describe(proto)}" for proto in tensors if not _survives_alone(proto)), "this model")
        raise FormatError(f"the text syntax cannot hold {lost}; {_ADVICE}") from None
    if len(parsed) != len(tensors):
        raise FormatError(f"the text syntax cannot hold sparse tensors; {_ADVICE}")
    for before, after in zip(tensors, parsed):
        if not _is_same(before, after):
            raise FormatError(f"the text syntax cannot hold {_describe(before)}; {_ADVICE}")
    return text


def _has_denotations(graph: GraphProto) -> bool:
    types = [info.type for info in (*graph.input, *graph.output, *graph.value_info)]
    return any(kind.denotation or any(dim.denotation for dim in kind.tensor_type.shape.dim) for kind in types)


def _describe(proto: TensorProto) -> str:
    return f"the {dtype_of(proto.data_type)} tensor {proto.name!r}"


def _survives_alone(proto: TensorProto) -> bool:
    """Whether a graph that holds only this tensor can be printed and parsed."""
    try:
        onnx.parser.parse_graph(onnx.printer.to_text(GraphProto(name="graph", initializer=[proto])))
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError):
        return False
    return True


def _is_same(before: TensorProto, after: TensorProto) -> bool:
    if before.data_location == TensorProto.EXTERNAL:
        return before.external_data == after.external_data
    if before.data_type == TensorProto.STRING:
        return before.string_data == after.string_data
    first, second = (TensorReader(None).read(proto) for proto in (before, after))
    if first == second:
        return True
    # The text has one spelling for NaN, whatever its bits are.
    return first.dtype.is_float and np.array_equal(first.read(), second.read(), equal_nan=True)
