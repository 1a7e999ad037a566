"""What an ONNX model says about a tensor besides its type: denotations, doc strings and quantization annotations.

A file attaches these to a tensor's name. The reader attaches them to the value, so that they follow it when it is
renamed, copied or replaced, and go when it is removed. The writer lists them again under the names that it writes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import attrs
from google.protobuf.message import DecodeError
from onnx import GraphProto, TensorShapeProto, TypeProto, ValueInfoProto, numpy_helper

from opgraph.errors import FormatError
from opgraph.formats.onnx.tensors import TensorReader
from opgraph.graph import Value
from opgraph.graph.names import Namer
from opgraph.graph.value import Annotations
from opgraph.types import Tensor


class QuantizationParameter(NamedTuple):
    key: str  # such as SCALE_TENSOR
    name: str  # of the initializer that holds the parameter
    tensor: Tensor | None  # None if the file has no initializer of that name


@attrs.frozen(eq=False)
class OnnxAnnotations(Annotations):
    info: ValueInfoProto | None = None
    """The value's entry among the inputs, the outputs or the `value_info`."""
    quantization: tuple[QuantizationParameter, ...] = ()
    position: int = 0
    """The place of its quantization annotation in the file's list."""

    def completed_by(self, other: object) -> OnnxAnnotations:
        if not isinstance(other, OnnxAnnotations):
            return self
        quantized = self if self.quantization else other
        return attrs.evolve(quantized, info=other.info if self.info is None else self.info)

    def contradicts(self, other: object) -> bool:
        if not isinstance(other, OnnxAnnotations) or not self.quantization or not other.quantization:
            return False
        ours, theirs = (
            {x.key: x.name if x.tensor is None else x.tensor for x in each.quantization} for each in (self, other)
        )
        return ours != theirs


def annotations_of(value: Value) -> OnnxAnnotations:
    return value.source if isinstance(value.source, OnnxAnnotations) else _NONE


_NONE = OnnxAnnotations()


def attach_annotations(
    proto: GraphProto, values: Mapping[str, Value | None], tensor_named: Callable[[str], Tensor | None]
) -> None:
    """Give the values of a graph that is being read what the file says about them."""
    described = [info for info in proto.value_info if says_more_than_a_type(info)]
    for info in (*described, *proto.output, *proto.input):
        if (value := values.get(info.name)) is not None:
            value.source = OnnxAnnotations(info)
    for position, annotation in enumerate(proto.quantization_annotation):
        if (value := values.get(annotation.tensor_name)) is not None:
            entries = annotation.quant_parameter_tensor_names
            parameters = [QuantizationParameter(entry.key, entry.value, tensor_named(entry.value)) for entry in entries]
            earlier = annotations_of(value)
            value.source = OnnxAnnotations(earlier.info, (*earlier.quantization, *parameters), position)


def says_more_than_a_type(info: ValueInfoProto) -> bool:
    if info.doc_string or info.metadata_props or info.type.denotation:
        return True
    for dim in info.type.tensor_type.shape.dim:
        if dim.denotation:
            return True
    return False


def write_quantization(
    proto: GraphProto, named: Iterable[tuple[Value, str]], store: Callable[[Tensor, str], str]
) -> None:
    """List the quantization annotations of these values, each of which comes with its written name.

    No node needs a scale or a zero point, so a pass may have removed or merged them. `store(tensor, name)` sees to it
    that the graph has the tensor as an initializer, and returns the name of that.
    """
    quantized = [(annotations_of(value), name) for value, name in named if annotations_of(value).quantization]
    for own, name in sorted(quantized, key=lambda entry: entry[0].position):
        entries = proto.quantization_annotation.add(tensor_name=name).quant_parameter_tensor_names
        for key, old_name, tensor in own.quantization:
            entries.add(key=key, value=old_name if tensor is None else store(tensor, old_name))


def serialize_annotations(values: Iterable[Value]) -> bytes:
    """The annotations of these values for another format to keep, as a GraphProto without nodes."""
    proto, annotated = GraphProto(), [value for value in values if annotations_of(value) is not _NONE]
    for value in annotated:
        if (info := annotations_of(value).info) is not None and says_more_than_a_type(info):
            proto.value_info.append(info)
            proto.value_info[-1].name = value.name
    names: dict[int, str] = {}
    namer = Namer()

    def store(tensor: Tensor, name: str) -> str:
        if id(tensor) not in names:
            names[id(tensor)] = name = namer.name(name) if name in names.values() else name
            proto.initializer.append(numpy_helper.from_array(tensor.read(), name))
        return names[id(tensor)]

    write_quantization(proto, [(value, value.name) for value in annotated], store)
    return proto.SerializeToString()


def restore_annotations(data: bytes, values: Mapping[str, Value]) -> None:
    """Attach what `serialize_annotations` gave to the values of the same names."""
    try:
        proto = GraphProto.FromString(data)
    except DecodeError:
        raise FormatError("its annotations from ONNX are malformed") from None
    reader = TensorReader(None)
    tensors = {tensor.name: reader.read(tensor) for tensor in proto.initializer}
    attach_annotations(proto, values, tensors.get)


def copy_denotations(old: TypeProto, new: TypeProto) -> None:
    """Carry the denotations of a declared type over to the type that is written in its place."""
    if old.denotation:
        new.denotation = old.denotation
    kind = old.WhichOneof("value")
    if kind != new.WhichOneof("value"):
        return
    if kind in ("sequence_type", "optional_type"):
        copy_denotations(getattr(old, kind).elem_type, getattr(new, kind).elem_type)
    elif kind == "tensor_type":
        old_dims, new_dims = old.tensor_type.shape.dim, new.tensor_type.shape.dim
        if any(dim.denotation for dim in old_dims):
            for dim, old_axis in zip(new_dims, _former_axes(old_dims, new_dims)):
                if old_axis is not None and old_dims[old_axis].denotation:
                    dim.denotation = old_dims[old_axis].denotation


def _former_axes(
    old_dims: Sequence[TensorShapeProto.Dimension], new_dims: Sequence[TensorShapeProto.Dimension]
) -> Sequence[int | None]:
    """For each new axis, the old axis that it stands for, or None where that cannot be told.

    Axes stay in place when sizes are changed. If the sizes were reordered, as from NCHW to NHWC, or the rank has
    changed, an axis is recognised only by a size that no other axis has.
    """
    old, new = ([dim.dim_param or dim.dim_value for dim in dims] for dims in (old_dims, new_dims))
    is_reordered = old != new and sorted(old, key=str) == sorted(new, key=str)
    if len(old) == len(new) and not is_reordered:
        return range(len(new))
    return [old.index(size) if size and old.count(size) == new.count(size) == 1 else None for size in new]
