"""Writes the declared types of a graph: its inputs, its outputs and its `value_info`.

There are two sources for a type: what the file declared, and what opgraph infers. The file's declarations stay unless
they may be out of date, or the user has asked for the inferred shapes to be saved. A file's declaration of a node's
output is called its hint (`Value.hint`).

Some values are *hidden*: their inferred shapes are true, but declaring them could make a runtime refuse the model (see
`hidden_shapes`). They are written as if the user had not asked for shapes, or not at all.
"""

import functools
from collections.abc import Callable, Iterable, Sequence

import attrs
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from onnx import GraphProto, TensorProto, ValueInfoProto

from opgraph.dims import Dim, interval
from opgraph.errors import OpgraphError
from opgraph.formats.onnx.annotations import annotations_of, copy_denotations, says_more_than_a_type
from opgraph.formats.onnx.contrib.base import ContribOp
from opgraph.formats.onnx.sources import GraphSource, InitializerSource, NodeSource, decode_text
from opgraph.formats.onnx.value_types import is_anonymous, read_type, write_type
from opgraph.formats.onnx.writing.hidden_shapes import values_with_hidden_shapes
from opgraph.formats.onnx.writing.node_metadata import write_node_metadata
from opgraph.graph import Graph, Value
from opgraph.graph.graph import is_retyped, is_wrapper
from opgraph.graph.inference.cache import rewrite_limits
from opgraph.graph.inference.reporting import reported_types
from opgraph.graph.leaves import Constant
from opgraph.graph.node import parameter_op
from opgraph.graph.value import type_or_none
from opgraph.ops import Loop, Opaque
from opgraph.types import ElementType, OptionalType, TensorType, ValueType
from opgraph.types.value_types import UNKNOWN_TYPE, inner_tensor_type, without_shape


@attrs.frozen
class DeclarationWriter:
    """Writes the inputs, outputs and `value_info` of one graph or subgraph."""

    graph: Graph
    name_of: Callable[[Value], str]
    """Returns the name under which a value is written."""
    writes_all_types: bool
    """Whether every inferred type is written, as it is after `infer_shapes`."""
    is_unchanged: bool
    """Whether the nodes are just as they were read."""
    is_redeclared: bool
    """Whether an edit may have changed the shapes or element types that the nodes compute."""

    def write(self, proto: GraphProto, output_names: list[str], constant_inputs: list[Value]) -> None:
        """Add the declarations to `proto`. `constant_inputs` are initializers that must be listed as inputs too."""
        source = self.graph.source.proto if isinstance(self.graph.source, GraphSource) else GraphProto()
        self._write_inputs(proto, source, constant_inputs)
        hidden = values_with_hidden_shapes(self.graph) if self.writes_all_types else set()
        self._write_outputs(proto, source, output_names, hidden)
        if self.writes_all_types:
            self._write_all_value_info(proto, hidden)
        elif self.is_unchanged:
            proto.value_info.extend(source.value_info)
        else:
            self._write_needed_value_info(proto)

    def _write_inputs(self, proto: GraphProto, source: GraphProto, constant_inputs: list[Value]) -> None:
        positions = {info.name: position for position, info in enumerate(source.input)}
        inputs = [*self.graph.inputs, *constant_inputs]
        if constant_inputs:  # The file may have had them in between the real inputs.
            inputs.sort(key=lambda value: positions.get(self.name_of(value), len(positions)))
        for value in inputs:
            name = self.name_of(value)
            old = _find_old_declaration(value, name, source.input, positions)
            _declare(proto.input, name, old, self._input_type(value, old), annotations_of(value).info)
            if value.tensor is None:
                write_node_metadata(value.node, proto.input[-1])

    def _input_type(self, value: Value, old: ValueInfoProto | None) -> ValueType | None:
        """Return the type to declare for an input, or None if the file's declaration `old` stays."""
        declared = parameter_op(value).type if value.tensor is None else value.tensor.type
        if (self.is_redeclared or self.writes_all_types) and self.graph.parent is not None:
            inferred = type_or_none(value)
            if inferred is not None and self.is_redeclared and not _covers(declared, inferred):
                return inferred
            if (corrected := _with_inferred_dtype(declared, inferred)) is not None:
                return corrected
        source = value.node.source
        has_op_from_file = isinstance(source, InitializerSource) and source.op is value.node.op
        is_as_read = old is not None and has_op_from_file
        # The importer has given names to the anonymous dims, and the inferred shapes refer to those names.
        needs_dim_names = (
            self.writes_all_types
            and isinstance(declared, TensorType)
            and declared.static_shape is None
            and _has_anonymous_dims(old)
        )
        return None if is_as_read and not needs_dim_names else declared

    def _write_outputs(self, proto: GraphProto, source: GraphProto, names: list[str], hidden: set[Value]) -> None:
        positions = {info.name: position for position, info in enumerate(source.output)}
        writer_of_hidden = attrs.evolve(self, writes_all_types=False) if hidden else self
        for value, name in zip(self.graph.outputs, names):
            writer = writer_of_hidden if value in hidden else self
            old = _find_old_declaration(value, name, source.output, positions)
            _declare(proto.output, name, old, writer._output_type(value, old), annotations_of(value).info)
            if is_retyped(self.graph) and proto.output[-1].type.tensor_type.elem_type and _is_float16(value):
                proto.output[-1].type.tensor_type.elem_type = TensorProto.FLOAT16

    def _output_type(self, value: Value, old: ValueInfoProto | None) -> ValueType | None:
        """Return the type to declare for an output, or None if the file's declaration `old` stays."""
        may_keep_old = old is not None and not self.writes_all_types
        if may_keep_old and self.is_unchanged:
            return None
        if may_keep_old and not self.is_redeclared and self._confirms_hint(value):
            return None
        declared, inferred = value.hint, type_or_none(value)
        if may_keep_old and not self.is_redeclared and not _contradicts(declared, inferred):
            return None
        if not self.writes_all_types:
            if isinstance(inferred, TensorType) and value in self._rewrite_safe_types:
                inferred = _drop_unsafe_sizes(inferred, self._rewrite_safe_types[value])
            if inferred is not None and declared == UNKNOWN_TYPE and self.graph.parent is not None:
                # The file left this output of a subgraph untyped. If it is a constant, `onnx` needs its element type.
                return without_shape(inferred)
        if declared is None and old is not None:
            declared = without_shape(read_type(old.type))
        if isinstance(inferred, OptionalType) and value.node.op.is_a(Loop) and type(declared) is type(inferred.element):
            # A Loop of no trips gives its optional input back, but runtimes go by the type of the body's output.
            inferred = inferred.element
        if not isinstance(declared, TensorType) or not isinstance(inferred, TensorType):
            return inferred or declared
        return self._fill_gaps(inferred, declared)

    def _confirms_hint(self, value: Value) -> bool:
        """Return whether the type that passes have worked with has the hint's element type, rank and static sizes.

        `Value.type` cannot contradict the hint then, and need not be worked out from the conditions of the whole model.
        """
        return _confirms(self._local_output_types[value], value.hint)

    @functools.cached_property
    def _local_output_types(self) -> dict[Value, ValueType | None]:
        """The types of the outputs as the nodes upstream give them to a rewrite, or None where inference fails."""
        with rewrite_limits(self.graph):
            return {value: _local_type_or_none(value) for value in self.graph.outputs}

    def _fill_gaps(self, inferred: TensorType, declared: TensorType) -> TensorType:
        """Return the inferred type, with the declared element type, rank and dim names where it knows none."""
        dtype = declared.dtype if inferred.dtype is ElementType.DYNAMIC else inferred.dtype
        if declared.known_dims is None:
            return inferred.like(dtype=dtype)

        def choose(inferred_dim: Dim, declared_dim: Dim) -> Dim:
            # A name that an input has too would claim an equality that has not been proved.
            has_own_name = declared_dim.symbols and declared_dim.symbols.isdisjoint(self._input_symbols)
            return declared_dim if has_own_name and not inferred_dim.is_known else inferred_dim

        dims = inferred.known_dims if inferred.known_dims is not None else [interval() for _ in declared.dims]
        if len(dims) != declared.rank:
            return inferred.like(dims, dtype)
        return inferred.like(map(choose, dims, declared.dims), dtype)

    @functools.cached_property
    def _input_symbols(self) -> frozenset[str]:
        return frozenset(self.graph.symbols)

    @functools.cached_property
    def _rewrite_safe_types(self) -> dict[Value, ValueType | None]:
        """The types that a rewrite may rely on, for those outputs of the model that are also inputs of its nodes.

        Ordinary inference assumes that sizes are small enough to pass through float32 and int32 unchanged. Within
        `rewrite_limits` it assumes less, and so may know fewer sizes. Only those may be declared as numbers, because a
        runtime folds a declared number into the nodes that use it, just as a rewrite would.
        """
        used_outputs = [value for value in self.graph.outputs if value.users] if self.graph.parent is None else []
        with rewrite_limits(self.graph):
            return {value: type_or_none(value) for value in used_outputs}

    def _write_all_value_info(self, proto: GraphProto, hidden: set[Value]) -> None:
        """Declare every intermediate value except those `hidden`. A constant is declared only for its annotations."""
        values: list[Value] = []
        for node in self.graph.nodes:
            if type(node.op) is not Constant or (node.outputs[0].source is not None and _is_described(node.outputs[0])):
                values += node.outputs
        values = self._declarable(values, hidden)
        self._add_value_info(proto, values, reported_types(self.graph, values))

    def _write_needed_value_info(self, proto: GraphProto) -> None:
        """Declare the intermediate values that have annotations, or whose types a runtime could not tell."""
        contrib_operands = self._contrib_operand_types()
        types: dict[Value, ValueType | None] = {}
        for node in self.graph.nodes:
            is_opaque = type(node.op) is Opaque
            for value in node.outputs:
                if value in contrib_operands and not is_opaque:
                    types[value] = contrib_operands[value]
                elif (
                    is_opaque or _is_fixed_contrib_output(value) or (value.source is not None and _is_described(value))
                ):
                    types[value] = None
                elif isinstance(node.op, ContribOp) and _is_float16(value):
                    # Tools that use onnx's inference would otherwise not know which part of the model is in float16.
                    types[value] = TensorType(ElementType.FLOAT16, None)
        values = self._declarable(types, set())
        self._add_value_info(proto, values, [types[value] or type_or_none(value) for value in values])

    def _declarable(self, values: Iterable[Value], hidden: set[Value]) -> list[Value]:
        """Return the values without the hidden ones, the graph's outputs, and the unused ones that the file omitted."""
        skipped = hidden.union(self.graph.outputs)
        return [value for value in values if value not in skipped and (value.is_used or not _was_omitted(value))]

    def _add_value_info(self, proto: GraphProto, values: list[Value], types: list[ValueType | None]) -> None:
        """Declare each value whose element type is known. The entry for each type is built once, and then copied."""
        nameless_entry = functools.cache(_nameless_entry)
        add_entry = proto.value_info.add
        for value, name, value_type in zip(values, map(self.name_of, values), types):
            nameless = nameless_entry(value_type)
            if nameless is None:
                continue
            info = None if value.source is None else annotations_of(value).info
            if info is None:
                entry = add_entry()
                entry.CopyFrom(nameless)
                entry.name = name
            else:
                _declare(proto.value_info, name, None, value_type, info)

    def _contrib_operand_types(self) -> dict[Value, TensorType]:
        """Return types that hold only the static sizes, for the computed inputs of ONNX Runtime's contrib ops.

        The runtime's own inference loses track of some sizes, for example after a Pad by computed amounts. Contrib ops
        such as EmbedLayerNormalization then keep the model from loading, unless the sizes are declared.
        """
        all_nodes = [node for subgraph in self.graph.walk() for node in subgraph.nodes]
        operands = {value for node in all_nodes if isinstance(node.op, ContribOp) for value in node.inputs}
        if not operands:
            return {}
        computed = (value for node in self.graph.nodes if type(node.op) is not Constant for value in node.outputs)
        hidden = values_with_hidden_shapes(self.graph)
        inferred_types = {}
        with rewrite_limits(self.graph):
            for value in computed:
                if value in operands and value not in hidden and type_or_none(value) is not None:
                    inferred_types[value] = value.local_type

        static_types = {}
        for value, inferred in inferred_types.items():
            if isinstance(inferred, TensorType) and any(dim.is_static for dim in inferred.known_dims or ()):
                static_types[value] = inferred.like(dim if dim.is_static else interval() for dim in inferred.dims)
        return static_types


def _declare(
    entries: RepeatedCompositeFieldContainer[ValueInfoProto],
    name: str,
    old: ValueInfoProto | None,
    value_type: ValueType | None,
    annotations_from: ValueInfoProto | None,
) -> None:
    """Append the declaration of one value.

    Args:
        entries: The graph's inputs, outputs or `value_info`.
        name: The value's written name.
        old: The file's entry in the same list, if any. The new entry starts as a copy of it.
        value_type: The type to declare, or None to keep that of `old`.
        annotations_from: Where the doc string, metadata and denotations come from if there is no `old`.
    """
    info = entries.add(name=name)
    if old is not None:
        info.CopyFrom(old)
        annotations_from = old
    elif annotations_from is not None:
        info.MergeFrom(ValueInfoProto(doc_string=decode_text(annotations_from.doc_string) or None))
        info.metadata_props.extend(annotations_from.metadata_props)
    if value_type == UNKNOWN_TYPE:
        return  # A runtime infers a missing type, but refuses an undefined one.
    if value_type is not None and (old is None or inner_tensor_type(value_type).dtype is not ElementType.DYNAMIC):
        info.type.CopyFrom(write_type(value_type))
        if annotations_from is not None:
            copy_denotations(annotations_from.type, info.type)


def _find_old_declaration(
    value: Value, name: str, entries: Sequence[ValueInfoProto], positions: dict[str, int]
) -> ValueInfoProto | None:
    """Return the file's input or output of this name, unless an edit has given the name to another tensor."""
    own_entry = annotations_of(value).info
    if name not in positions:
        return None
    entry = entries[positions[name]]
    if own_entry is None:  # The inputs and outputs of a wrapper are other tensors, even under the model's names.
        return None if is_wrapper(value.node.graph) else entry
    # The value may come from another model, which has the same names. An input that is an output too has two entries.
    is_own = own_entry == entry or (own_entry.name == name and isinstance(value.node.source, InitializerSource))
    return entry if is_own else None


def _drop_unsafe_sizes(inferred: TensorType, safe: ValueType | None) -> TensorType:
    """Return the inferred type without the static sizes that the type `safe` does not confirm."""
    if not isinstance(safe, TensorType) or inferred.known_dims is None or safe.known_dims is None:
        return inferred
    return inferred.like(
        interval() if dim.is_static and dim != safe_dim else dim for dim, safe_dim in zip(inferred.dims, safe.dims)
    )


def _nameless_entry(value_type: ValueType | None) -> ValueInfoProto | None:
    """Return a declaration that holds just the type, or None if not even its element type is known."""
    if value_type is None or inner_tensor_type(value_type).dtype is ElementType.DYNAMIC:
        return None
    entry = ValueInfoProto()
    entry.type.CopyFrom(write_type(value_type))
    return entry


def _is_described(value: Value) -> bool:
    """Return whether the file's declaration of the value says more than its type."""
    info = annotations_of(value).info
    return info is not None and says_more_than_a_type(info)


def _local_type_or_none(value: Value) -> ValueType | None:
    try:
        return value.local_type
    except OpgraphError:
        return None


def _is_fixed_contrib_output(value: Value) -> bool:
    """Return whether a contrib op gives a tensor of fixed shape, which onnx finds only if it is declared."""
    if not isinstance(value.node.op, ContribOp):
        return False
    value_type = type_or_none(value)
    return isinstance(value_type, TensorType) and value_type.static_shape is not None


def _is_float16(value: Value) -> bool:
    value_type = _local_type_or_none(value)
    return isinstance(value_type, TensorType) and value_type.dtype is ElementType.FLOAT16


def _was_omitted(value: Value) -> bool:
    """Return whether the file gave this optional output the empty name."""
    source = value.node.source
    if not isinstance(source, NodeSource):
        return False
    names = source.proto.output
    return value.index < len(names) and names[value.index] == ""


def _has_anonymous_dims(info: ValueInfoProto | None) -> bool:
    """Return whether a declaration has a dim that is neither a valid number nor a name."""
    if info is None:
        return False
    return any(
        dim.dim_value < 0 if dim.HasField("dim_value") else is_anonymous(str(dim.dim_param))
        for dim in info.type.tensor_type.shape.dim
    )


def _contradicts(declared: ValueType | None, inferred: ValueType | None) -> bool:
    """Return whether two tensor types differ in their element type, their rank or a static size."""
    if not isinstance(declared, TensorType) or not isinstance(inferred, TensorType):
        return False
    if inferred.dtype not in (declared.dtype, ElementType.DYNAMIC):
        return True
    if declared.known_dims is None or inferred.known_dims is None:
        return False
    pairs = zip(declared.dims, inferred.dims)
    return declared.rank != inferred.rank or any(a.is_static and b.is_static and a != b for a, b in pairs)


def _with_inferred_dtype(declared: ValueType, inferred: ValueType | None) -> TensorType | None:
    """Return a declared tensor type with the inferred element type, or None unless it has another one."""
    if not isinstance(declared, TensorType) or not isinstance(inferred, TensorType):
        return None
    if declared.dtype is inferred.dtype or ElementType.DYNAMIC in (declared.dtype, inferred.dtype):
        return None
    return declared.like(dtype=inferred.dtype)


def _confirms(inferred: ValueType | None, declared: ValueType | None) -> bool:
    """Return whether an inferred tensor type has the declared element type, and any declared rank and static sizes."""
    if not isinstance(declared, TensorType) or not isinstance(inferred, TensorType):
        return False
    if inferred.dtype is not declared.dtype or inferred.dtype is ElementType.DYNAMIC:
        return False
    if declared.known_dims is None:
        return True
    if inferred.known_dims is None or inferred.rank != declared.rank:
        return False
    return all(a == b for a, b in zip(declared.dims, inferred.dims) if a.is_static)


def _covers(declared: ValueType, inferred: ValueType) -> bool:
    """Return whether what is declared of a subgraph's input still fits the type that is inferred for it."""
    declared_tensor, inferred_tensor = inner_tensor_type(declared), inner_tensor_type(inferred)
    if declared_tensor.dtype is ElementType.DYNAMIC:
        return True
    if _contradicts(declared_tensor, inferred_tensor):
        return False
    pairs = zip(declared_tensor.known_dims or (), inferred_tensor.known_dims or ())
    return all(a == b for a, b in pairs if a.is_known and b.is_known)
