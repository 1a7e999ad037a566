"""Keeps the data of large tensors out of protobuf, which would hold several copies of it.

**Reading.** `split_model` walks a binary file, and returns a small model in which each large tensor is a *stub*: a
TensorProto that says that its data is external, and gives a key in place of a file's name. The key leads to an
`EmbeddedTensor`, which knows where the data lies in the model's own file. Everything else is left to protobuf's parser,
byte for byte, and so is any tensor that is stored in an unusual way.

**Writing.** `DataSplicer` puts a short marker in place of a tensor's data. Once the model has been serialized, it finds
the markers and corrects the lengths of the messages around them. The data is then written piece by piece, and the file
has the very bytes that protobuf would have written.
"""

from __future__ import annotations

import bisect
import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

from google.protobuf.message import DecodeError
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from opgraph.formats.model_file import ByteSource, InMemory, Region
from opgraph.formats.onnx.wire import Field, Payload, WireError, field_header, find_fields, replace_payloads
from opgraph.types.element_type import ONNX_ELEMENT_TYPES
from opgraph.types.shape import MAX_RANK

MIN_LARGE_BYTES = 1 << 15  # Protobuf copies a smaller tensor in less time than it takes to keep the tensor apart.
STUB_KEY = "opgraph.embedded"  # This is the key of the one entry in a stub's `external_data`.

_RAW_DATA = TensorProto.RAW_DATA_FIELD_NUMBER
# The typed fields whose packed form has the same bytes as `raw_data`, for the element types that use them.
_TYPED_FIELDS: dict[int, int] = {
    **dict.fromkeys([TensorProto.FLOAT, TensorProto.COMPLEX64], TensorProto.FLOAT_DATA_FIELD_NUMBER),
    **dict.fromkeys([TensorProto.DOUBLE, TensorProto.COMPLEX128], TensorProto.DOUBLE_DATA_FIELD_NUMBER),
}
_CONTROL_FLOW_OPS = ("If", "Loop", "Scan")
_MAX_SUBGRAPH_DEPTH = 16  # The tensors of deeper subgraphs are left to protobuf.
# So is a message with more fields than this, such as a list of numbers that is not packed. Python would be slow on it.
_MAX_GRAPH_FIELDS = 1 << 22
_MAX_OTHER_FIELDS = 1 << 10
_MAX_HEADER_BYTES = 6  # A longer tag and length have been padded, and protobuf must judge whether they are valid.


class EmbeddedTensor(NamedTuple):
    """The source of a tensor whose data has been left in the model's own file."""

    proto: TensorProto
    """The tensor's message as the file has it, but for the data."""
    field_number: int
    """The field that holds the data: `raw_data`, `float_data` or `double_data`."""
    region: Region

    def restore(self, target: TensorProto) -> None:
        """Make `target` the complete message."""
        target.CopyFrom(self.proto)
        _set_data(target, self.field_number, self.region.read(0, self.region.size))


EmbeddedTensors: TypeAlias = Mapping[str, EmbeddedTensor]  # The tensors of one model, by the keys of their stubs.


def _set_data(proto: TensorProto, field_number: int, data: bytes) -> None:
    """Put bytes into one of the empty data fields of a tensor."""
    if field_number == _RAW_DATA:
        proto.raw_data = data
    else:
        proto.MergeFromString(field_header(field_number, len(data)) + data)


# Reading


def split_model(file: ByteSource, size: int) -> tuple[bytes, EmbeddedTensors]:
    """Return a serialized model with stubs for the large constants of its graph and subgraphs, and those tensors.

    Raises:
        WireError: The file is malformed or truncated. Protobuf's parser finds the faults that this walk does not.
    """
    splitter = _Splitter(file)
    try:
        return splitter.model(size), splitter.tensors
    except DecodeError as error:
        raise WireError(str(error)) from None


class _Splitter:
    """Walks the large messages of one model.

    The methods that are named after a message take its field, and return its new payload, or None to keep the old one.
    """

    def __init__(self, file: ByteSource) -> None:
        self._file = file
        self._key_prefix = os.urandom(16).hex()  # No tensor in the file can pass for a stub, as it cannot know this.
        self.tensors: dict[str, EmbeddedTensor] = {}

    def model(self, size: int) -> bytes:
        whole = Field(0, 0, 0, size)
        graphs = self._large_fields(whole, [ModelProto.GRAPH_FIELD_NUMBER], _MAX_GRAPH_FIELDS)
        return self._rewrite(whole, graphs, lambda graph: self._graph(graph, 0)) or self._file.read(0, size)

    def _graph(self, graph: Field, depth: int) -> bytes | None:
        def rewrite(field: Field) -> bytes | None:
            return self._node(field, depth) if field.number == GraphProto.NODE_FIELD_NUMBER else self._tensor(field)

        numbers = [GraphProto.NODE_FIELD_NUMBER, GraphProto.INITIALIZER_FIELD_NUMBER]
        return self._rewrite(graph, self._large_fields(graph, numbers, _MAX_GRAPH_FIELDS), rewrite)

    def _node(self, node: Field, depth: int) -> bytes | None:
        attributes = self._large_fields(node, [NodeProto.ATTRIBUTE_FIELD_NUMBER])
        if not attributes:
            return None
        proto = NodeProto.FromString(self._without(node, attributes))
        if proto.domain not in ("", "ai.onnx"):
            return None
        if proto.op_type == "Constant":
            return self._rewrite(node, attributes, self._value_attribute)
        if proto.op_type in _CONTROL_FLOW_OPS and depth < _MAX_SUBGRAPH_DEPTH:
            return self._rewrite(node, attributes, lambda attribute: self._graph_attribute(attribute, depth + 1))
        return None

    def _value_attribute(self, attribute: Field) -> bytes | None:
        tensors = self._large_fields(attribute, [AttributeProto.T_FIELD_NUMBER])
        if len(tensors) != 1:  # Protobuf merges several into one.
            return None
        # The exporter writes this attribute anew, which would lose any other field, such as a doc string.
        proto = AttributeProto.FromString(self._without(attribute, tensors))
        is_plain = proto == AttributeProto(name="value", type=AttributeProto.TENSOR)
        return self._rewrite(attribute, tensors, self._tensor) if is_plain else None

    def _graph_attribute(self, attribute: Field, depth: int) -> bytes | None:
        graphs = self._large_fields(attribute, [AttributeProto.G_FIELD_NUMBER])
        if not graphs or AttributeProto.FromString(self._without(attribute, graphs)).type != AttributeProto.GRAPH:
            return None
        return self._rewrite(attribute, graphs, lambda graph: self._graph(graph, depth))

    def _tensor(self, tensor: Field) -> bytes | None:
        fields = self._large_fields(tensor, [_RAW_DATA, *_TYPED_FIELDS.values()])
        if len(fields) != 1:
            return None
        (data,) = fields
        header = self._without(tensor, fields)
        proto = TensorProto.FromString(header)
        if not _is_all_the_data(data, proto):
            return None
        key = f"{self._key_prefix}-{len(self.tensors)}"
        self.tensors[key] = EmbeddedTensor(proto, data.number, Region(self._file, data.start, data.stop - data.start))
        reference = TensorProto(data_location=TensorProto.EXTERNAL, external_data=[{"key": STUB_KEY, "value": key}])
        return header + reference.SerializeToString()  # Protobuf merges messages that follow each other.

    def _large_fields(self, message: Field, numbers: list[int], max_fields: int = _MAX_OTHER_FIELDS) -> list[Field]:
        fields = find_fields(self._file, message.start, message.stop, MIN_LARGE_BYTES, max_fields)
        return [x for x in fields if x.number in numbers and x.start - x.tag_start <= _MAX_HEADER_BYTES]

    def _without(self, message: Field, fields: list[Field]) -> bytes:
        """Return a message without some of its fields."""
        starts = [message.start, *(field.stop for field in fields)]
        stops = [*(field.tag_start for field in fields), message.stop]
        return b"".join(map(self._file.read, starts, stops))

    def _rewrite(self, message: Field, fields: list[Field], rewrite: Callable[[Field], bytes | None]) -> bytes | None:
        """Return a message with some of its fields rewritten, or None if they all stay as they are."""
        replacements: list[tuple[Field, list[bytes]]] = []
        for field in fields:
            if (payload := rewrite(field)) is not None:
                replacements.append((field, [payload]))
        if not replacements:
            return None
        return b"".join(replace_payloads(self._file, message.start, message.stop, replacements))


def _is_all_the_data(data: Field, proto: TensorProto) -> bool:
    """Return whether a field holds exactly the elements of a tensor, whose other fields are in `proto`."""
    dtype = ONNX_ELEMENT_TYPES.get(proto.data_type)
    if dtype is None or proto.data_type == TensorProto.STRING or proto.data_location == TensorProto.EXTERNAL:
        return False
    if any(field.name.endswith("_data") for field, _ in proto.ListFields()):  # This finds `external_data` too.
        return False
    if data.number not in (_RAW_DATA, _TYPED_FIELDS.get(proto.data_type)) or len(proto.dims) > MAX_RANK:
        return False
    return data.stop - data.start == (math.prod(proto.dims) * dtype.bits + 7) // 8


def find_embedded(proto: TensorProto, embedded: EmbeddedTensors) -> EmbeddedTensor | None:
    """Return the tensor for which a message is the stub, or None if it is no stub."""
    return embedded.get(proto.external_data[0].value) if proto.external_data else None


def restore_stubs(root: GraphProto | NodeProto, embedded: EmbeddedTensors) -> None:
    """Replace each stub in a graph or a node, and in its subgraphs, by the complete tensor."""
    pending = [root] if embedded else []
    while pending:
        message = pending.pop()
        tensors: Iterable[TensorProto]
        if isinstance(message, GraphProto):
            tensors = message.initializer
            pending += message.node
        elif message.op_type == "Constant":
            tensors = [attribute.t for attribute in message.attribute]
        else:
            tensors = ()
            if message.op_type in _CONTROL_FLOW_OPS:
                pending += [attribute.g for attribute in message.attribute]
        for proto in tensors:
            if (tensor := find_embedded(proto, embedded)) is not None:
                tensor.restore(proto)


# Writing


class DataSplicer:
    """Puts markers in place of the data of tensors, and later the data in place of the markers."""

    def __init__(self) -> None:
        # Each marker is these random bytes, which nothing else in the model contains, and 8 bytes that number it.
        self._prefix = os.urandom(16)
        self._payloads: dict[bytes, Payload] = {}

    def mark(self, proto: TensorProto, payload: Payload, field_number: int = _RAW_DATA) -> None:
        """Fill one of the empty data fields of a tensor with a marker that stands for `payload`."""
        marker = self._prefix + len(self._payloads).to_bytes(8, "little")
        self._payloads[marker] = payload
        _set_data(proto, field_number, marker)

    def splice(self, model: bytes) -> list[bytes | Payload]:
        """Return the parts of the complete model, given the serialized model with markers."""
        if not self._payloads:
            return [model]
        source, marker_size = InMemory(model), len(next(iter(self._payloads)))
        positions = []
        position = model.find(self._prefix)
        while position >= 0:
            positions.append(position)
            position = model.find(self._prefix, position + marker_size)

        def has_marker(field: Field) -> bool:
            return bisect.bisect_left(positions, field.start) < bisect.bisect_left(positions, field.stop)

        def expand(start: int, stop: int) -> list[bytes | Payload]:
            if stop - start == marker_size:
                return [self._payloads[model[start:stop]]]
            fields = filter(has_marker, find_fields(source, start, stop, marker_size, max_fields=stop - start))
            return replace_payloads(source, start, stop, [(field, expand(field.start, field.stop)) for field in fields])

        return expand(0, len(model))
