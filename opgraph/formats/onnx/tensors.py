"""Converts between ONNX's TensorProto and opgraph's `Tensor`.

Reading is lazy. `TensorReader` checks at once that a tensor's shape fits its amount of data, but decodes the data only
when it is needed. The tensor keeps its message as its `source`, and `TensorWriter` copies that message back if it can.

A tensor's data may be "external", which means that it lies in a side file beside the model. A large tensor in the
model's own file is read and written in much the same way (see `large_tensors`).
"""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from opgraph.errors import FormatError
from opgraph.formats.onnx.installed import MISSING_DTYPES, describe_missing_dtype
from opgraph.formats.onnx.large_tensors import (
    MIN_LARGE_BYTES,
    DataSplicer,
    EmbeddedTensor,
    EmbeddedTensors,
    find_embedded,
)
from opgraph.formats.weights import RegionLoader, SideFile, TensorBytes, WeightLayout, from_bytes, to_bytes
from opgraph.types import Array, ElementType, Tensor
from opgraph.types.element_type import ONNX_ELEMENT_TYPES
from opgraph.types.shape import MAX_RANK

# ONNX's code for each element type that the installed `onnx` has, as in `TensorProto.data_type`.
DTYPE_CODES = {dtype: code for code, dtype in ONNX_ELEMENT_TYPES.items() if dtype not in MISSING_DTYPES}
_BITS_BY_CODE = {code: dtype.bits for code, dtype in ONNX_ELEMENT_TYPES.items()}
_FIELD_DTYPES = {
    "float_data": "float32",
    "double_data": "float64",
    "int32_data": "int32",
    "int64_data": "int64",
    "uint64_data": "uint64",
}

# The most weights that a model can hold itself. This is protobuf's limit, less some room for the graph.
MAX_INLINE_BYTES = 2**31 - 2**26
# A smaller tensor stays in the model even if the model has external data.
_MIN_EXTERNAL_BYTES = 1024
# A shape is refused if its sizes other than 0 multiply to this or more. Not far above it, numpy cannot make even an
# empty array.
_MAX_ELEMENTS = 2**58


def dtype_from_code(code: object) -> ElementType:
    """Return the element type that has this code in ONNX, or raise `FormatError` if the installed `onnx` has none."""
    if not isinstance(code, int) or code not in ONNX_ELEMENT_TYPES:
        raise FormatError(f"unknown element type {code!r}")
    dtype = ONNX_ELEMENT_TYPES[code]
    if dtype in MISSING_DTYPES:
        raise FormatError(describe_missing_dtype(dtype))
    return dtype


def dtype_code(dtype: ElementType) -> int:
    """Return ONNX's code for an element type, or raise `FormatError` if the installed `onnx` lacks the type."""
    if dtype in MISSING_DTYPES:
        raise FormatError(describe_missing_dtype(dtype))
    return DTYPE_CODES[dtype]


def tensor_proto(array: Array, name: str = "") -> TensorProto:
    """Return a message that holds the array. Unlike `numpy_helper` of onnx 1.18, this takes every element type."""
    proto = TensorProto()
    TensorWriter().write(Tensor.sharing(array), proto)
    if name:
        proto.name = name
    return proto


def is_external(tensor: Tensor) -> bool:
    """Return whether the tensor was read from a side file."""
    return isinstance(tensor.source, TensorProto) and tensor.source.data_location == TensorProto.EXTERNAL


def source_message(tensor: Tensor) -> object:
    """Return the message that a tensor was read from, perhaps without its data, or else whatever its source is."""
    return tensor.source.proto if isinstance(tensor.source, EmbeddedTensor) else tensor.source


class UnresolvedData:
    """The source of an external tensor in a model that has no path, so that its data cannot be found.

    The reference to the side file is written back as it was read.
    """

    def __init__(self, proto: TensorProto) -> None:
        self.proto = proto


class TensorReader:
    """Reads the tensors of one model.

    Args:
        model_path: The model's file, if it has one. It locates external data.
        embedded: The tensors for which the model has stubs.
    """

    def __init__(self, model_path: Path | None, embedded: EmbeddedTensors | None = None) -> None:
        self.embedded = embedded or {}
        self._model_path = model_path
        self._side_files: dict[str, SideFile] = {}

    @property
    def has_side_files(self) -> bool:
        """Whether any tensor so far has had its data in a side file."""
        return bool(self._side_files)

    def read(self, proto: TensorProto) -> Tensor:
        """Return a lazy tensor, or raise `FormatError` if the element type, the shape and the data do not fit."""
        code, shape = proto.data_type, tuple(proto.dims[:])
        dtype = dtype_from_code(code or None)  # The code 0, UNDEFINED, is valid in a type but not in a tensor.
        if len(shape) > MAX_RANK or (shape and min(shape) < 0) or math.prod(filter(None, shape)) >= _MAX_ELEMENTS:
            raise FormatError(f"tensor {proto.name!r} has the impossible shape {list(shape[:MAX_RANK])}")
        element_count, bits = math.prod(shape), _BITS_BY_CODE[code]
        byte_count = (element_count * bits + 7) // 8

        if proto.data_location == TensorProto.EXTERNAL:
            return self._read_external(proto, dtype, shape, byte_count)
        if proto.HasField("raw_data") and dtype is not ElementType.STRING:
            if len(proto.raw_data) != byte_count:
                raise _wrong_length_error(proto, dtype, byte_count, len(proto.raw_data))
            return Tensor.lazy(
                dtype, shape, lambda: from_bytes(np.frombuffer(proto.raw_data, np.uint8), dtype, shape), proto
            )

        # Otherwise the data is in a typed field, such as `float_data`.
        if "complex" in dtype:
            expected_count = 2 * element_count
        elif bits < 6:  # Elements of 2 or 4 bits are packed, with one byte in each entry of the field.
            expected_count = byte_count
        else:
            expected_count = element_count
        count = len(getattr(proto, helper.tensor_dtype_to_field(code)))
        if count != expected_count:
            raise FormatError(f"tensor {proto.name!r} of type {dtype}{list(shape)} cannot be made of {count} values")
        return Tensor.lazy(dtype, shape, lambda: _decode_typed_field(proto), proto)

    def _read_external(self, proto: TensorProto, dtype: ElementType, shape: tuple[int, ...], byte_count: int) -> Tensor:
        if (embedded := find_embedded(proto, self.embedded)) is not None:
            return Tensor.lazy(dtype, shape, RegionLoader(embedded.region, dtype, shape), embedded)
        entries = {entry.key: entry.value for entry in proto.external_data}
        location = str(entries.get("location", ""))
        if self._model_path is None:

            def fail() -> Array:
                raise FormatError(f"tensor {proto.name!r} is in {location!r}; load the model by its path to read that")

            return Tensor.lazy(dtype, shape, fail, UnresolvedData(proto))
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", byte_count))
        except ValueError:
            raise FormatError(f"tensor {proto.name!r} has a malformed offset or length") from None
        if length != byte_count or dtype is ElementType.STRING:
            raise _wrong_length_error(proto, dtype, byte_count, length)
        if location not in self._side_files:
            self._side_files[location] = SideFile(self._model_path, location)
        region = self._side_files[location].region(offset, length)
        return Tensor.lazy(dtype, shape, RegionLoader(region, dtype, shape), proto)

    def read_sparse(self, proto: onnx.SparseTensorProto) -> Tensor:
        """Return a lazy tensor that is expanded to a dense array when its data is needed."""
        values, indices, shape = self.read(proto.values), self.read(proto.indices), tuple(proto.dims)
        if min(shape, default=0) < 0:
            raise FormatError(f"tensor {proto.values.name!r} has the impossible shape {list(shape)}")

        def densify() -> Array:
            try:
                dense, positions = np.zeros(shape, values.dtype.numpy), indices.numpy()
                # The indices are either a vector of flat positions, or a matrix with a row of coordinates per value.
                target = dense.reshape(-1) if positions.ndim == 1 else dense
                target[tuple(np.atleast_2d(positions.T))] = values.numpy()
            except (IndexError, ValueError, MemoryError) as error:
                raise FormatError(f"sparse tensor {proto.values.name!r} is malformed: {error}") from None
            return dense

        return Tensor.lazy(values.dtype, shape, densify, proto)


def _wrong_length_error(proto: TensorProto, dtype: ElementType, expected: int, actual: int) -> FormatError:
    return FormatError(
        f"tensor {proto.name!r} of type {dtype}{list(proto.dims)} needs {expected} bytes, found {actual}"
    )


def _decode_typed_field(proto: TensorProto) -> Array:
    """Decode a field such as `float_data`. What `numpy_helper` makes of one depends on the release of `onnx`."""
    dtype, shape = ONNX_ELEMENT_TYPES[proto.data_type], tuple(proto.dims)
    if proto.HasField("segment"):
        raise FormatError(f"tensor {proto.name!r} is malformed: it holds only a segment of its data")
    if dtype is ElementType.STRING:
        try:
            return np.array([item.decode() for item in proto.string_data], object).reshape(shape)
        except UnicodeDecodeError as error:
            raise FormatError(f"tensor {proto.name!r} is malformed: {error}") from None
    field = helper.tensor_dtype_to_field(proto.data_type)
    entries = np.asarray(getattr(proto, field), _FIELD_DTYPES[field])
    if dtype.bits < 6:  # Each entry is a byte of packed elements.
        return from_bytes(entries.astype(np.uint8), dtype, shape)
    if dtype.is_float and dtype.bits < 32:  # Each entry has the bits of one element.
        entries = (entries & (2**dtype.bits - 1)).astype(f"u{dtype.numpy.itemsize}")
    elif dtype.is_integer or dtype is ElementType.BOOL:
        entries = entries.astype(dtype.numpy, copy=False)
    return entries.view(dtype.numpy).reshape(shape)  # This also pairs the parts of complex numbers.


class TensorWriter:
    """Writes the tensors of one model.

    External data is written in two steps. `write` only reserves a place for it in `layout`. Once the side file has been
    chosen, `set_side_file` completes the references to it, and the caller writes the layout to that file.

    Attributes:
        external: Whether the data of large tensors goes to a side file.
        splicer: If there is one, it gets the data of the large tensors that stay in the model, which get markers.
        layout: The place of each such tensor in the side file.
        has_unresolved: Whether a reference to data that could not be read has been written back.
    """

    def __init__(self, external: bool = False, splicer: DataSplicer | None = None) -> None:
        self.external = external
        self.splicer = splicer
        self.layout = WeightLayout()
        self.has_unresolved = False
        self._inline_tensors: dict[int, Tensor] = {}  # These are by `id`, and are held so that no `id` is used again.
        self._references: list[tuple[TensorProto, int]] = []  # Each external tensor, with its offset in the layout.

    def keep_inline(self, tensor: Tensor) -> None:
        """Have this tensor written into the model itself, however large it is."""
        self._inline_tensors[id(tensor)] = tensor

    def changes_storage(self, tensor: Tensor) -> bool:
        """Return whether the tensor's old message cannot be copied, as it lacks the data or the data must move."""
        lacks_data = is_external(tensor) or isinstance(tensor.source, (UnresolvedData, EmbeddedTensor))
        return lacks_data or self._goes_to_side_file(tensor)

    def _goes_to_side_file(self, tensor: Tensor) -> bool:
        if not self.external or tensor.dtype is ElementType.STRING or id(tensor) in self._inline_tensors:
            return False
        return tensor.nbytes >= _MIN_EXTERNAL_BYTES

    def write(self, tensor: Tensor, proto: TensorProto) -> None:
        """Fill in the empty message `proto`. Setting its name is left to the caller."""
        source = tensor.source
        if isinstance(source, UnresolvedData):
            self.has_unresolved = True
            proto.CopyFrom(source.proto)
        elif isinstance(source, TensorProto) and not self.changes_storage(tensor):
            proto.CopyFrom(source)
        elif isinstance(source, EmbeddedTensor) and not self._goes_to_side_file(tensor):
            if self.splicer is None:
                source.restore(proto)
            else:
                proto.CopyFrom(source.proto)
                self.splicer.mark(proto, source.region, source.field_number)
        elif tensor.dtype is ElementType.STRING:
            proto.CopyFrom(numpy_helper.from_array(tensor.numpy()))
        else:
            self._write_raw(tensor, proto)

    def _write_raw(self, tensor: Tensor, proto: TensorProto) -> None:
        """Write a numeric tensor as `raw_data`, or as a reference to the side file."""
        proto.data_type = dtype_code(tensor.dtype)
        proto.dims.extend(tensor.shape)
        if isinstance(source := source_message(tensor), TensorProto):
            proto.metadata_props.extend(source.metadata_props)
            if source.doc_string:
                proto.doc_string = source.doc_string
        if self._goes_to_side_file(tensor):
            proto.data_location = TensorProto.EXTERNAL
            proto.external_data.add(key="location")
            proto.external_data.add(key="offset")
            proto.external_data.add(key="length", value=str(tensor.nbytes))
            self._references.append((proto, self.layout.place(tensor)))
        elif self.splicer is not None and tensor.nbytes >= MIN_LARGE_BYTES:
            self.splicer.mark(proto, TensorBytes(tensor))
        else:
            proto.raw_data = to_bytes(tensor).tobytes()

    def set_side_file(self, location: str, start: int) -> None:
        """Point the external tensors at the file `location`, in which the layout begins at byte `start`."""
        for proto, offset in self._references:
            location_entry, offset_entry, _ = proto.external_data
            location_entry.value = location
            offset_entry.value = str(start + offset)
