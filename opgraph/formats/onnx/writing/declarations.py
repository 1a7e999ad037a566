"""Writes a graph's inputs, outputs and `value_info`."""

import functools
from collections.abc import Callable, Sequence

import attrs
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from onnx import GraphProto, TypeProto, ValueInfoProto

from opgraph.dims import Dim, interval
from opgraph.formats.onnx.annotations import annotations_of, copy_denotations, says_more_than_a_type
from opgraph.formats.onnx.contrib.base import ContribOp
from opgraph.formats.onnx.sources import GraphSource, InitializerSource, NodeSource, decode_text
from opgraph.formats.onnx.value_types import is_anonymous, read_type, write_type
from opgraph.formats.onnx.writing.hidden_shapes import values_with_hidden_shapes
from opgraph.graph import Graph, Value
from opgraph.graph.inference.cache import rewrite_limits
from opgraph.graph.leaves import Constant
from opgraph.graph.node import parameter_op
from opgraph.graph.value import type_or_none
from opgraph.ops import Opaque
from opgraph.types import ElementType, TensorType, ValueType
from opgraph.types.value_types import UNKNOWN_TYPE, inner_tensor_type, without_shape


@attrs.frozen
class Declarations:
    """A file's own declarations stay unless they may be out of date."""

    graph: Graph
    name_of: Callable[[Value], str]
    annotate: bool  # whether every inferred type is written
    untouched: bool  # whether the nodes are as they were read
    redeclared: bool  # whether an edit may have changed what they compute

    def write(self, proto: GraphProto, output_names: list[str], listed: list[Value]) -> None:
        """`listed` are constants that must be inputs too."""
        source = self.graph.source.proto if isinstance(self.graph.source, GraphSource) else GraphProto()
        order = {info.name: at for at, info in enumerate(source.input)}
        leaves = [*self.graph.inputs, *listed]
        for value in sorted(leaves, key=lambda v: order.get(self.name_of(v), len(order))) if listed else leaves:
            old = _old_entry(value, self.name_of(value), source.input, order)
            _add(proto.input, self.name_of(value), old, self._input_type(value, old), annotations_of(value).info)
        hidden = values_with_hidden_shapes(self.graph) if self.annotate else set()
        order = {info.name: at for at, info in enumerate(source.output)}
        for value, name in zip(self.graph.outputs, output_names):
            writer = attrs.evolve(self, annotate=False) if value in hidden else self
            old = _old_entry(value, name, source.output, order)
            _add(proto.output, name, old, writer._output_type(value, old), annotations_of(value).info)
        if self.untouched and not self.annotate:
            proto.value_info.extend(source.value_info)
        else:
            self._write_value_info(proto, hidden)

    @functools.cached_property
    def _sure_types(self) -> dict[Value, ValueType | None]:
        """For the model's outputs that nodes read too, the types that a rewrite may rest on.

        A runtime folds a size that is declared as a number, so such a declaration is as good as a rewrite.
        """
        read = [value for value in self.graph.outputs if value.users] if self.graph.parent is None else []
        with rewrite_limits(self.graph):
            return {value: type_or_none(value) for value in read}

    def _operand_types(self) -> dict[Value, TensorType]:
        """The fixed sizes of the computed tensors that ONNX Runtime's own ops read.

        Its inference loses sizes, as after a Pad by computed amounts. Some of those ops, such as
        EmbedLayerNormalization, then keep the model from loading.
        """
        nodes = (node for inner in self.graph.walk() for node in inner.nodes)
        read = {x for node in nodes if isinstance(node.op, ContribOp) for x in node.inputs}
        if not read:
            return {}
        computed = (x for node in self.graph.nodes if type(node.op) is not Constant for x in node.outputs)
        hidden = values_with_hidden_shapes(self.graph)
        with rewrite_limits(self.graph):
            kinds = {x: x.local_type for x in computed if x in read and x not in hidden and type_or_none(x) is not None}
        return {
            x: kind.like(dim if dim.is_static else interval() for dim in kind.dims)
            for x, kind in kinds.items()
            if isinstance(kind, TensorType) and any(dim.is_static for dim in kind.known_dims or ())
        }

    def _input_type(self, value: Value, old: ValueInfoProto | None) -> ValueType | None:
        """None if the old declaration stays."""
        kind = parameter_op(value).type if value.tensor is None else value.tensor.type
        if self.redeclared and self.graph.parent is not None:
            found = type_or_none(value)
            if found is not None and not _covers(kind, found):
                return found
        source = value.node.source
        is_as_read = old is not None and isinstance(source, InitializerSource) and source.op is value.node.op
        is_renamed = self.annotate and isinstance(kind, TensorType) and kind.static_shape is None and _unnamed(old)
        return None if is_as_read and not is_renamed else kind

    def _output_type(self, value: Value, old: ValueInfoProto | None) -> ValueType | None:
        """The inferred type, with the declared rank and the author's names where nothing else is known."""
        if old is not None and not self.annotate and self.untouched:
            return None
        declared, found = value.hint, type_or_none(value)
        if old is not None and not self.annotate and not self.redeclared and not _contradicts(declared, found):
            return None
        if isinstance(found, TensorType) and not self.annotate and value in self._sure_types:
            found = _without_unsure_sizes(found, self._sure_types[value])
        if found is not None and declared == UNKNOWN_TYPE and not self.annotate and self.graph.parent is not None:
            return without_shape(found)  # `onnx` cannot type a body's constant output without it
        if declared is None and old is not None:
            declared = without_shape(read_type(old.type))
        if not isinstance(declared, TensorType) or not isinstance(found, TensorType):
            return found or declared
        dtype = declared.dtype if found.dtype is ElementType.DYNAMIC else found.dtype
        if declared.known_dims is None:
            return found.like(dtype=dtype)
        symbols = self.graph.symbols

        def size(ours: Dim, theirs: Dim) -> Dim:
            return theirs if not ours.is_known and theirs.symbols and theirs.symbols.isdisjoint(symbols) else ours

        dims = found.known_dims if found.known_dims is not None else [interval() for _ in declared.dims]
        return found.like(map(size, dims, declared.dims) if len(dims) == declared.rank else dims, dtype)

    def _write_value_info(self, proto: GraphProto, hidden: set[Value]) -> None:
        done = hidden.union(self.graph.outputs)
        template, add = functools.cache(_template), proto.value_info.add
        operands = {} if self.annotate else self._operand_types()
        for node in self.graph.nodes:
            # The types of an unknown op's outputs are always written, as nothing else can tell them.
            writes_types = type(node.op) is not Constant and (self.annotate or type(node.op) is Opaque)
            for value in node.outputs:
                info = None if value.source is None else annotations_of(value).info
                is_wanted = writes_types or value in operands or (info is not None and says_more_than_a_type(info))
                if not is_wanted or value in done or (not value.is_used and _was_omitted(value)):
                    continue
                kind = operands[value] if value in operands and not writes_types else type_or_none(value)
                name = self.name_of(value)
                if (written := template(kind)) is None:
                    continue
                if info is None:
                    add(name=name, type=written)
                else:
                    _add(proto.value_info, name, None, kind, info)


def _without_unsure_sizes(found: TensorType, sure: ValueType | None) -> TensorType:
    if not isinstance(sure, TensorType) or found.known_dims is None or sure.known_dims is None:
        return found
    return found.like(
        interval() if ours.is_static and ours != dim else ours for ours, dim in zip(found.dims, sure.dims)
    )


def _template(kind: ValueType | None) -> TypeProto | None:
    return None if kind is None or inner_tensor_type(kind).dtype is ElementType.DYNAMIC else write_type(kind)


def _old_entry(
    value: Value, name: str, entries: Sequence[ValueInfoProto], positions: dict[str, int]
) -> ValueInfoProto | None:
    """The file's declaration of an input or an output of this name, unless an edit gave the name to another tensor."""
    own = annotations_of(value).info
    if name not in positions or (own is not None and own.name != name):
        return None
    return entries[positions[name]]


def _was_omitted(value: Value) -> bool:
    source = value.node.source
    return isinstance(source, NodeSource) and "" in source.proto.output[value.index : value.index + 1]


def _unnamed(info: ValueInfoProto | None) -> bool:
    dims = info.type.tensor_type.shape.dim if info else ()
    return any(d.dim_value < 0 if d.HasField("dim_value") else is_anonymous(str(d.dim_param)) for d in dims)


def _add(
    group: RepeatedCompositeFieldContainer[ValueInfoProto],
    name: str,
    old: ValueInfoProto | None,
    kind: ValueType | None,
    described_by: ValueInfoProto | None,
) -> None:
    """Declare a tensor. `old` stays if `kind` is None. `described_by` has the doc string, metadata and denotations."""
    info = group.add(name=name)
    if old is not None:
        info.CopyFrom(old)
        described_by = old
    elif described_by is not None:
        info.MergeFrom(ValueInfoProto(doc_string=decode_text(described_by.doc_string) or None))
        info.metadata_props.extend(described_by.metadata_props)
    if kind == UNKNOWN_TYPE:
        return  # a runtime infers a missing type, but refuses an undefined one
    if kind is not None and (old is None or inner_tensor_type(kind).dtype is not ElementType.DYNAMIC):
        info.type.CopyFrom(write_type(kind))
        if described_by is not None:
            copy_denotations(described_by.type, info.type)


def _contradicts(declared: ValueType | None, found: ValueType | None) -> bool:
    if not isinstance(declared, TensorType) or not isinstance(found, TensorType):
        return False
    if found.dtype not in (declared.dtype, ElementType.DYNAMIC):
        return True
    if declared.known_dims is None or found.known_dims is None:
        return False
    pairs = zip(declared.dims, found.dims)
    return declared.rank != found.rank or any(a.is_static and b.is_static and a != b for a, b in pairs)


def _covers(declared: ValueType, found: ValueType) -> bool:
    """Whether what is declared of a subgraph's input is true of all that it is found to be."""
    theirs, ours = inner_tensor_type(declared), inner_tensor_type(found)
    if theirs.dtype is ElementType.DYNAMIC:
        return True
    pairs = zip(theirs.known_dims or (), ours.known_dims or ())
    return not _contradicts(theirs, ours) and all(a == b or not (a.is_known and b.is_known) for a, b in pairs)
