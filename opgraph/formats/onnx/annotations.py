"""Keeps what an ONNX model says about a tensor besides its type: denotations, doc strings and quantization annotations.

A file attaches these to a tensor's name. The importer attaches them to the value, as its `source`, so that they follow
the value when it is renamed, copied or replaced, and go when it is removed. The exporter lists them again under the
names that it writes. Another format can carry them along as opaque bytes, through `serialize_annotations`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs
from google.protobuf.message import DecodeError
from onnx import GraphProto, TensorShapeProto, TypeProto, ValueInfoProto

from opgraph.errors import FormatError
from opgraph.formats.onnx.tensors import TensorReader, tensor_proto
from opgraph.graph import Value
from opgraph.graph.names import Namer
from opgraph.graph.value import Annotations
from opgraph.types import Tensor


class QuantizationParameter(NamedTuple):
    """One entry of a quantization annotation, which points to the initializer that holds a scale or a zero point."""

    key: str
    """What the parameter is, such as `SCALE_TENSOR`."""
    name: str
    """The name that the initializer had in the file."""
    tensor: Tensor | None
    """The initializer's data, or None if the file had no initializer of that name."""


@attrs.frozen(eq=False)
class OnnxAnnotations(Annotations):
    """The annotations of one value."""

    info: ValueInfoProto | None = None
    """The value's entry among the file's inputs, outputs or `value_info`."""
    quantization: tuple[QuantizationParameter, ...] = ()
    position: int = 0
    """The place of the value's quantization annotation in the file's list, which keeps its order when it is written."""

    def completed_by(self, other: object) -> OnnxAnnotations:
        """Return these annotations, with `info` and the quantization each taken from `other` if it is missing here."""
        if not isinstance(other, OnnxAnnotations):
            return self
        quantized = self if self.quantization else other
        return attrs.evolve(quantized, info=other.info if self.info is None else self.info)

    def contradicts(self, other: object) -> bool:
        """Return whether both have quantization parameters, and those differ."""
        if not isinstance(other, OnnxAnnotations) or not self.quantization or not other.quantization:
            return False
        return self._comparable_quantization() != other._comparable_quantization()

    def _comparable_quantization(self) -> dict[str, Tensor | str]:
        """Return each parameter's data by key. A parameter whose data is unknown is represented by its name."""
        return {key: name if tensor is None else tensor for key, name, tensor in self.quantization}


_NO_ANNOTATIONS = OnnxAnnotations()


def annotations_of(value: Value) -> OnnxAnnotations:
    """Return the value's annotations, which are empty if it has none."""
    return value.source if isinstance(value.source, OnnxAnnotations) else _NO_ANNOTATIONS


def says_more_than_a_type(info: ValueInfoProto) -> bool:
    """Return whether a declaration has a doc string, metadata, or a denotation on its type or one of its dims."""
    return bool(info.doc_string or info.metadata_props) or _has_denotation(info.type)


def _has_denotation(proto: TypeProto) -> bool:
    return bool(proto.denotation) or any(dim.denotation for dim in proto.tensor_type.shape.dim)


def _described_entries(infos: Iterable[ValueInfoProto]) -> Iterator[ValueInfoProto]:
    """Yield the entries that say more than a type. A model has few distinct types, and each is searched only once."""
    has_denotation: dict[bytes, bool] = {}
    for info in infos:
        key = info.type.SerializeToString()
        if key not in has_denotation:
            has_denotation[key] = _has_denotation(info.type)
        if has_denotation[key] or info.doc_string or info.metadata_props:
            yield info


def attach_annotations(
    proto: GraphProto, values: Mapping[str, Value | None], find_tensor: Callable[[str], Tensor | None]
) -> None:
    """Give the values of a graph that is being read their annotations. `find_tensor` finds an initializer by name."""
    described = _described_entries(proto.value_info)
    for info in (*described, *proto.output, *proto.input):  # If a name has several entries, the last one wins.
        if (value := values.get(info.name)) is not None:
            value.source = OnnxAnnotations(info)
    for position, annotation in enumerate(proto.quantization_annotation):
        if (value := values.get(annotation.tensor_name)) is not None:
            entries = annotation.quant_parameter_tensor_names
            parameters = [QuantizationParameter(entry.key, entry.value, find_tensor(entry.value)) for entry in entries]
            earlier = annotations_of(value)
            value.source = OnnxAnnotations(earlier.info, (*earlier.quantization, *parameters), position)


def write_quantization(
    proto: GraphProto, named_values: Iterable[tuple[Value, str]], store: Callable[[Tensor, str], str]
) -> None:
    """List the quantization annotations of these values, each of which comes with its written name.

    No node uses the scale or the zero point of an annotation, so a pass may have removed or merged them. The callback
    `store(tensor, old_name)` makes sure that the graph has the tensor as an initializer, and returns its name there.
    """
    quantized = [(annotations_of(value), name) for value, name in named_values if annotations_of(value).quantization]
    for value_annotations, name in sorted(quantized, key=lambda entry: entry[0].position):
        entries = proto.quantization_annotation.add(tensor_name=name).quant_parameter_tensor_names
        for key, old_name, tensor in value_annotations.quantization:
            entries.add(key=key, value=old_name if tensor is None else store(tensor, old_name))


def serialize_annotations(values: Iterable[Value]) -> bytes:
    """Return the annotations of these values as a serialized GraphProto without nodes, for another format to keep."""
    proto = GraphProto()
    annotated = [value for value in values if annotations_of(value) is not _NO_ANNOTATIONS]
    for value in annotated:
        info = annotations_of(value).info
        if info is not None and says_more_than_a_type(info):
            proto.value_info.append(info)
            proto.value_info[-1].name = value.name

    names_by_tensor_id: dict[int, str] = {}
    namer = Namer()

    def store(tensor: Tensor, name: str) -> str:
        if id(tensor) not in names_by_tensor_id:
            if name in names_by_tensor_id.values():
                name = namer.name(name)
            names_by_tensor_id[id(tensor)] = name
            proto.initializer.append(tensor_proto(tensor.read(), name))
        return names_by_tensor_id[id(tensor)]

    write_quantization(proto, [(value, value.name) for value in annotated], store)
    return proto.SerializeToString()


def restore_annotations(data: bytes, values: Mapping[str, Value]) -> None:
    """Attach the annotations that `serialize_annotations` has returned to the values of the same names."""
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
    variant = old.WhichOneof("value")
    if variant != new.WhichOneof("value"):
        return
    if variant in ("sequence_type", "optional_type"):
        copy_denotations(getattr(old, variant).elem_type, getattr(new, variant).elem_type)
    elif variant == "tensor_type":
        old_dims, new_dims = old.tensor_type.shape.dim, new.tensor_type.shape.dim
        if any(dim.denotation for dim in old_dims):
            for dim, old_axis in zip(new_dims, _match_axes(old_dims, new_dims)):
                if old_axis is not None and old_dims[old_axis].denotation:
                    dim.denotation = old_dims[old_axis].denotation


def _match_axes(
    old_dims: Sequence[TensorShapeProto.Dimension], new_dims: Sequence[TensorShapeProto.Dimension]
) -> Sequence[int | None]:
    """Return, for each new axis, the old axis that it stands for, or None where that cannot be told.

    Axes stay in place when sizes are changed. If the sizes were reordered, or the rank has changed, an axis is
    recognized only by a size that no other axis has. So from `[1, 3, 8, 8]` to `[1, 8, 8, 3]`, the result is
    `[0, None, None, 1]`.
    """
    old_sizes = [dim.dim_param or dim.dim_value for dim in old_dims]
    new_sizes = [dim.dim_param or dim.dim_value for dim in new_dims]
    is_reordered = old_sizes != new_sizes and sorted(old_sizes, key=str) == sorted(new_sizes, key=str)
    if len(old_sizes) == len(new_sizes) and not is_reordered:
        return range(len(new_sizes))
    # An anonymous dim has the size 0 here, and identifies nothing.
    unique_sizes = {size for size in new_sizes if size and old_sizes.count(size) == new_sizes.count(size) == 1}
    return [old_sizes.index(size) if size in unique_sizes else None for size in new_sizes]
