"""Tensors to and from protobuf."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from opgraph.errors import FormatError
from opgraph.formats.files import SideFile, WeightLayout, from_bytes, to_bytes
from opgraph.types import Array, ElementType, Tensor
from opgraph.types.element_type import ONNX_ELEMENT_TYPES
from opgraph.types.shape import MAX_RANK

CODES = {dtype: code for code, dtype in ONNX_ELEMENT_TYPES.items()}
_BITS = {code: dtype.bits for code, dtype in ONNX_ELEMENT_TYPES.items()}
MAX_INLINE_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the graph itself
_SMALLEST_EXTERNAL = 1024


def dtype_of(code: object) -> ElementType:
    if not isinstance(code, int) or code not in ONNX_ELEMENT_TYPES:
        raise FormatError(f"unknown element type {code!r}")
    return ONNX_ELEMENT_TYPES[code]


class TensorReader:
    def __init__(self, model: Path | None) -> None:
        self._model = model
        self._files: dict[str, SideFile] = {}

    @property
    def has_files(self) -> bool:
        return bool(self._files)

    def read(self, proto: TensorProto) -> Tensor:
        code, shape = proto.data_type, tuple(proto.dims[:])
        dtype = dtype_of(code or None)
        size = math.prod(shape) if len(shape) <= MAX_RANK else -1
        if size < 0 or (shape and min(shape) < 0) or math.prod(filter(None, shape)) >= 2**58:
            raise FormatError(f"tensor {proto.name!r} has the impossible shape {list(shape[:MAX_RANK])}")
        needed = -(-size * _BITS[code] // 8)
        if proto.data_location == TensorProto.EXTERNAL:
            return self._external(proto, dtype, shape, needed)
        if proto.HasField("raw_data") and dtype is not ElementType.STRING:
            if (found := len(proto.raw_data)) != needed:
                raise FormatError(
                    f"tensor {proto.name!r} of type {dtype}{list(shape)} needs {needed} bytes, found {found}"
                )
            return Tensor.lazy(
                dtype, shape, lambda: from_bytes(np.frombuffer(proto.raw_data, np.uint8), dtype, shape), proto
            )
        found = len(getattr(proto, helper.tensor_dtype_to_field(code)))
        if found != (2 * size if "complex" in dtype else needed if _BITS[code] < 6 else size):
            raise FormatError(f"tensor {proto.name!r} of type {dtype}{list(shape)} cannot be made of {found} values")
        return Tensor.lazy(dtype, shape, lambda: _decode(proto), proto)

    def _external(self, proto: TensorProto, dtype: ElementType, shape: tuple[int, ...], needed: int) -> Tensor:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location = str(entries.get("location", ""))
        if self._model is None:

            def unavailable() -> Array:
                raise FormatError(f"tensor {proto.name!r} is in {location!r}; load the model by its path to read that")

            return Tensor.lazy(dtype, shape, unavailable, UnresolvedData(proto))
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", needed))
        except ValueError:
            raise FormatError(f"tensor {proto.name!r} has a malformed offset or length") from None
        if length != needed or dtype is ElementType.STRING:
            raise FormatError(
                f"tensor {proto.name!r} of type {dtype}{list(shape)} needs {needed} bytes, found {length}"
            )
        if location not in self._files:
            self._files[location] = SideFile(self._model, location)
        region = self._files[location].region(offset, length)
        return Tensor.lazy(dtype, shape, lambda: from_bytes(region(), dtype, shape), proto)

    def read_sparse(self, proto: onnx.SparseTensorProto) -> Tensor:
        values, indices, shape = self.read(proto.values), self.read(proto.indices), tuple(proto.dims)
        if min(shape, default=0) < 0:
            raise FormatError(f"tensor {proto.values.name!r} has the impossible shape {list(shape)}")

        def densify() -> Array:
            try:
                dense, where = np.zeros(shape, values.dtype.numpy), indices.numpy()
                (dense.reshape(-1) if where.ndim == 1 else dense)[tuple(np.atleast_2d(where.T))] = values.numpy()
            except (IndexError, ValueError, MemoryError) as error:
                raise FormatError(f"sparse tensor {proto.values.name!r} is malformed: {error}") from None
            return dense

        return Tensor.lazy(values.dtype, shape, densify, proto)


class UnresolvedData:
    """A reference to external data in a model whose folder is not known. It is written back as it is."""

    def __init__(self, proto: TensorProto) -> None:
        self.proto = proto


def _decode(proto: TensorProto) -> Array:
    try:
        return numpy_helper.to_array(proto).astype(ONNX_ELEMENT_TYPES[proto.data_type].numpy, copy=False)
    except (ValueError, TypeError) as error:
        raise FormatError(f"tensor {proto.name!r} is malformed: {error}") from None


def is_external(tensor: Tensor) -> bool:
    return isinstance(tensor.source, TensorProto) and tensor.source.data_location == TensorProto.EXTERNAL


class TensorWriter:
    """Writes tensors into a model. With `external`, the data of large ones goes to `layout` instead."""

    def __init__(self, external: bool = False) -> None:
        self.external = external
        self.layout = WeightLayout()
        self.has_unresolved = False
        """Whether a reference to data that could not be read has been written."""
        self._kept_inline: dict[int, Tensor] = {}
        self._references: list[tuple[TensorProto, int]] = []  # each external tensor, with its offset in the layout

    def keep_inline(self, tensor: Tensor) -> None:
        """Have this tensor written into the model itself, however large it is."""
        self._kept_inline[id(tensor)] = tensor

    def moves(self, tensor: Tensor) -> bool:
        """Whether the tensor cannot be written as the model held it."""
        return is_external(tensor) or isinstance(tensor.source, UnresolvedData) or self._goes_to_the_side_file(tensor)

    def _goes_to_the_side_file(self, tensor: Tensor) -> bool:
        if not self.external or tensor.dtype is ElementType.STRING or id(tensor) in self._kept_inline:
            return False
        return tensor.nbytes >= _SMALLEST_EXTERNAL

    def write(self, tensor: Tensor, proto: TensorProto) -> None:
        source = tensor.source
        if isinstance(source, UnresolvedData):
            self.has_unresolved = True
            return proto.CopyFrom(source.proto)
        if isinstance(source, TensorProto) and not self.moves(tensor):
            return proto.CopyFrom(source)
        if tensor.dtype is ElementType.STRING:
            return proto.CopyFrom(numpy_helper.from_array(tensor.numpy()))
        proto.data_type = CODES[tensor.dtype]
        proto.dims.extend(tensor.shape)
        if isinstance(source, TensorProto):
            proto.metadata_props.extend(source.metadata_props)
            if source.doc_string:
                proto.doc_string = source.doc_string
        if not self._goes_to_the_side_file(tensor):
            proto.raw_data = to_bytes(tensor).tobytes()
            return None
        proto.data_location = TensorProto.EXTERNAL
        proto.external_data.add(key="location")
        proto.external_data.add(key="offset")
        proto.external_data.add(key="length", value=str(tensor.nbytes))
        self._references.append((proto, self.layout.place(tensor)))
        return None

    def refer_to(self, location: str, start: int) -> None:
        """Fill in the external tensors' references, for a layout that begins at `start` in the file `location`."""
        for proto, offset in self._references:
            proto.external_data[0].value, proto.external_data[1].value = location, str(start + offset)
