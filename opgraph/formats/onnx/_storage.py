"""ONNX files."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf import json_format, message, text_format
from onnx import serialization

from ...errors import FormatError, LimitError
from ...graph import Graph
from ...types import Tensor
from .._files import link_side_file, replacing, save_pair
from ._reader import read_model
from ._tensors import TensorWriter, is_external
from ._writer import write_model

MAX_INLINE_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the graph itself
_MAX_TEXT_NESTING = 200
_PARSE_ERRORS = (message.DecodeError, text_format.ParseError, json_format.ParseError, onnx.parser.ParseError)


def load_file(path: Path, form: str, overhang: bool) -> Graph:
    try:
        data: str | bytes = path.read_bytes() if form == "protobuf" else path.read_text("utf-8-sig")
        if form == "onnxtxt":
            _check_nesting(str(data))
        with warnings.catch_warnings(action="ignore"):  # that the text syntax is experimental
            model = serialization.registry.get(form).deserialize_proto(data, onnx.ModelProto())
    except UnicodeDecodeError:
        raise FormatError("expected text in UTF-8") from None
    except (*_PARSE_ERRORS, RecursionError, ValueError, IndexError, RuntimeError, TypeError, AttributeError) as error:
        detail = (
            error.args[0].decode(errors="replace") if error.args and isinstance(error.args[0], bytes) else str(error)
        )
        raise FormatError(f"not an ONNX model, or a truncated one ({' '.join(detail.split())[:300]})") from None
    del data
    return read_model(model, path, overhang)


def _check_nesting(text: str) -> None:
    """The parser of this form recurses in C++, where too deep a text ends the process."""
    codes = np.frombuffer(text.encode(), np.uint8)
    steps = np.isin(codes, list(b"({")).astype(np.int32) - np.isin(codes, list(b")}"))
    if np.cumsum(steps).max(initial=0) > _MAX_TEXT_NESTING:
        raise LimitError(f"brackets are nested deeper than the limit of {_MAX_TEXT_NESTING}")


def _tensors(graph: Graph) -> Iterator[Tensor]:
    for inner in graph.walk():
        for node in (*(value.node for value in inner.inputs), *inner.nodes):
            yield from (value for value in node.op.__dict__.values() if isinstance(value, Tensor))


def _side_file(path: Path) -> tuple[Path, Path]:
    """Where the weights go, as seen from `path` and from what that links to. The model holds one name for both."""
    target = Path(os.path.realpath(path))
    own, shared = (path.with_name(f"{each.name}.data") for each in (path, target))
    is_taken = os.path.lexists(shared) and os.path.realpath(shared) != os.path.realpath(target.with_name(shared.name))
    side = own if is_taken or os.path.lexists(own) else shared
    return side, target.with_name(side.name)


def save_file(graph: Graph, path: Path, form: str, external_data: bool | None, opset: int | None) -> None:
    stored = list(_tensors(graph))
    too_large = sum(tensor.nbytes for tensor in stored) > MAX_INLINE_BYTES
    if external_data is False and too_large:
        raise LimitError("the weights are past protobuf's limit of 2 GB, so they must be external")
    if external_data is None:
        external_data = too_large or (form == "protobuf" and any(map(is_external, stored)))
    side, beside_target = _side_file(path)
    tensors = TensorWriter(side.name, everything=True) if external_data else TensorWriter()
    model = write_model(graph, tensors, opset)

    def render(start: int) -> bytes:
        tensors.start_at(start)
        with warnings.catch_warnings(action="ignore"):
            return serialization.registry.get(form).serialize_proto(model)

    if tensors.layout.size:
        link_side_file(path, side, beside_target)
        save_pair(path, side, tensors.layout, render)
    else:
        with replacing(path) as file:
            file.write(render(0))
