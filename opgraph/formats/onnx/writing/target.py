"""Decides which nodes one ONNX opset can express.

`OpsetTarget` is the conversion target that the legalizer consults. For each node it says why the node is illegal, if it
is. The legalizer then tries lowerings, which are functions that compute the same outputs with other ops, and keeps the
first whose nodes are all legal. The lowerings that only ONNX needs are at the end of this module.

The verdicts come from the `onnx` package's schemas, from each op's adapter (see `op_mapping`), and from the known gaps
in ONNX Runtime (see `runtime_workarounds`).
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnx import SparseTensorProto, TensorProto
from onnx.defs import OpSchema

from opgraph import ops
from opgraph.conversion.lowerings.common import Lowering
from opgraph.conversion.lowerings.elementwise import clip_with_typed_bounds
from opgraph.conversion.lowerings.pooling import dilated_lp_pool_by_gathering
from opgraph.conversion.target import Illegality
from opgraph.errors import FormatError, OpgraphError
from opgraph.formats.onnx.adapters import adapter_for
from opgraph.formats.onnx.installed import MISSING_DTYPES, describe_missing_dtype
from opgraph.formats.onnx.op_mapping import OP_CLASSES, Fields, NodeForm
from opgraph.formats.onnx.reading.disputes import Disputed
from opgraph.formats.onnx.reading.functions import ForeignNode
from opgraph.formats.onnx.schemas import OpSpec, find_spec, formal_types, op_spec
from opgraph.formats.onnx.sources import NodeSource
from opgraph.formats.onnx.tensors import DTYPE_CODES
from opgraph.formats.onnx.writing.node_exporter import has_fixed_attributes, to_standard_form
from opgraph.formats.onnx.writing.runtime_workarounds import (
    OVERHANG_UNCOUNTED_SINCE,
    avg_pool_counting_overhang,
    ceil_pool_as_cropped_floor_pool,
    describe_changed_divisor,
    describe_lost_kernel,
    describe_missing_kernel,
)
from opgraph.graph import Node, Op, Value, constant
from opgraph.graph.editing.rewriting import InheritedSources
from opgraph.graph.leaves import Constant
from opgraph.graph.op_table import OpTable
from opgraph.ops.foreign import Foreign
from opgraph.ops.pooling.sliding import Pool
from opgraph.types import ElementType, OptionalType, SequenceType, Tensor, ValueType
from opgraph.types.value_types import UNKNOWN_TYPE, inner_tensor_type

# What ONNX's schemas call a tensor of each element type, such as "tensor(float)".
_SCHEMA_TYPE_NAMES = {
    dtype: f"tensor({TensorProto.DataType.Name(code).lower()})" for dtype, code in DTYPE_CODES.items()
}
_NEGATIVE_AXES_SINCE = 11
_SPARSE_TENSORS_SINCE = 11


def has_op(op: Op, opset: int, dtype: ElementType | None) -> bool:
    """Return whether the op can be written as one standard node at this opset.

    If `dtype` is given, the node must also accept that element type for its first input.
    """
    if isinstance(op, Foreign):
        return not op.op_domain and find_spec(op.op_type, opset) is not None
    adapter = adapter_for(type(op))
    try:
        spec = op_spec(adapter.op_type(op, opset), opset)
        adapter.to_attributes(op, op.field_values(), spec, NodeForm(opset, spec.inputs[0], op.default_output_count()))
    except FormatError:
        return False
    if dtype is None or dtype is ElementType.DYNAMIC:
        return True
    formal_inputs, _ = _formal_parameters(spec)
    if not formal_inputs:
        return True
    # This searches within each name, so that a sequence or an optional of such tensors counts too.
    return any(_tensor_type_name(dtype) in type_name for type_name in formal_inputs[0].allowed_types)


class OpsetTarget:
    """The conversion target for one opset of ONNX's standard domain.

    Args:
        opset: The opset to write.
        strict: Whether to check every node. Otherwise a node that the file had at this very opset is trusted, since
            runtimes accept more than the schemas say.
    """

    lowerings: OpTable[Lowering] = OpTable()

    def __init__(self, opset: int, strict: bool) -> None:
        self._opset = opset
        self._strict = strict
        self._supported_signatures: set[tuple[object, ...]] = set()
        if opset >= OVERHANG_UNCOUNTED_SINCE:
            self.lowerings = self.lowerings.copy()
            self.lowerings.add([ops.AvgPool], avg_pool_counting_overhang)

    def why_illegal(self, node: Node) -> Illegality | None:
        """Return why the node cannot be written as it is, or None if it can."""
        op, source = node.op, node.source
        if type(op) is Constant:
            return self._check_constant(node)
        is_as_read = isinstance(source, NodeSource) and source.op is op and source.opset == self._opset
        if is_as_read and not self._strict and not isinstance(op, Foreign):
            return None  # The node is simply copied from the file, as most are.
        illegality = self.why_unsupported(node)
        if illegality is not None or not self._needs_check(node):
            return illegality
        if _is_new_gather_of_string_rows(node):
            return Illegality("ONNX Runtime gathers only the first string of a row")
        if self._is_trusted(node) and _has_original_op(node):
            return None
        try:
            reason = adapter_for(type(node.op)).why_illegal(node.op, node, self._opset)
        except OpgraphError:  # The node's inputs have no types, but a model with a shape error can still be saved.
            return None
        if reason is not None:
            return Illegality(reason)
        return None if self._is_from_this_opset(node) else self._check_runtime(node)

    def why_unsupported(self, node: Node) -> Illegality | None:
        """Return why the opset lacks the node's op, attributes or element types, or None if it has them.

        This is the part of `why_illegal` that does not concern the shapes or the contents of the inputs.
        """
        if isinstance(node.op, Foreign):
            return self._check_foreign(node, node.op)
        if node.op.is_a(ops.Constant):
            return self._check_constant(node)
        if not self._needs_check(node):
            return None
        is_trusted = self._is_trusted(node)
        if (node.source is not None and not is_trusted) or not has_fixed_attributes(node.op, self._opset):
            return self._check_standard(node)

        # For a node that is trusted or was built in code, the answer depends on nothing but this signature.
        operands: list[object]
        if is_trusted:  # Its types are not checked.
            operands = [value is not None for value in node.inputs]
        else:
            operands = [None if value is None else _type_or_unknown(value) for value in (*node.inputs, *node.outputs)]
        signature = is_trusted, type(node), node.op, len(node.outputs), *operands
        if signature in self._supported_signatures:
            return None
        illegality = self._check_standard(node)
        if illegality is None:
            self._supported_signatures.add(signature)
        return illegality

    def _needs_check(self, node: Node) -> bool:
        """Return whether the node is of a built-in op, other than Constant, that is not simply copied from the file."""
        op, source = node.op, node.source
        if op.domain or isinstance(op, Foreign) or op.is_a(ops.Constant):
            return False
        is_as_read = isinstance(source, NodeSource) and source.op is op and source.opset == self._opset
        return self._strict or not is_as_read

    def _is_from_this_opset(self, node: Node) -> bool:
        """Return whether the node, or one that it has replaced, was read at the target's opset."""
        return node.source is not None and any(source.opset == self._opset for source in _onnx_sources(node))

    def _is_trusted(self, node: Node) -> bool:
        return not self._strict and self._is_from_this_opset(node)

    def _check_standard(self, node: Node) -> Illegality | None:
        """Check a node of a built-in op against the op's schema."""
        is_trusted = self._is_trusted(node)
        try:
            spec, attributes, inputs = to_standard_form(node, self._opset, for_runtime=is_trusted)
        except FormatError as error:
            return Illegality(str(error))
        if is_trusted:
            return None
        if spec._schema.deprecated:
            return Illegality(f"ONNX has withdrawn its form of opset {self._opset}")
        # A later version of the op may take more element types, so a downgrade has to know them.
        is_downgrade = self._strict and any(source.opset > spec.opsets[1] for source in _onnx_sources(node))
        if is_downgrade and _is_in_untyped_subgraph(node):
            return Illegality("its subgraph would fail if it ran, so its element types are not known", is_final=True)
        return self._check_axes(spec, attributes) or self._check_types(node, spec, inputs)

    def _check_foreign(self, node: Node, op: Foreign) -> Illegality | None:
        """Check an op that is written back as it was read, and so must mean the same at the target's opset."""
        payload = op.payload
        if not isinstance(payload, ForeignNode):
            return Illegality(f"the op {op.op_type} is unknown, so it cannot be converted to ONNX")
        if op.op_domain or payload.functions.find(payload.node) is not None:
            return None  # Other domains and the model's own functions do not depend on the standard opset.
        old_spec = find_spec(op.op_type, payload.opset)
        new_spec = find_spec(op.op_type, self._opset)
        # A strict conversion replaces an op that only a runtime knows, if it can be decomposed.
        should_decompose = self._strict and new_spec is None and op.has_decomposition
        if payload.opset == self._opset and not should_decompose:
            return None
        if isinstance(op, Disputed):
            if new_spec is not None and op.means_the_same_at(new_spec, self._opset):
                return self._check_types(node, new_spec, node.inputs)
        elif old_spec is not None and new_spec is not None and old_spec.opsets == new_spec.opsets:
            return None
        is_final = isinstance(op, Disputed) and op.has_disputed_sizes
        return Illegality(f"it can only be written as it is at opset {payload.opset}", is_final=is_final)

    def _check_constant(self, node: Node) -> Illegality | None:
        tensor, source = node.outputs[0].tensor, node.source
        if tensor is None or (isinstance(source, NodeSource) and source.opset == self._opset):
            return None
        if isinstance(tensor.source, SparseTensorProto) and self._opset < _SPARSE_TENSORS_SINCE:
            return Illegality(f"it cannot be sparse at opset {self._opset}")
        # Only the file's Constant nodes are written as nodes. Any other becomes an initializer, which has no schema.
        if isinstance(source, NodeSource):
            return self._check_types(node, op_spec("Constant", self._opset), [])
        return None

    def _check_axes(self, spec: OpSpec, attributes: Fields) -> Illegality | None:
        """Check that no attribute of axes is empty, or is negative before ONNX allowed that."""
        for name in ("axis", "axes", "scan_input_axes", "scan_output_axes"):
            axes = attributes.get(name)
            if axes == () and spec.name != "Slice":
                return Illegality(f"{name} cannot be empty at opset {self._opset}")
            if self._opset < _NEGATIVE_AXES_SINCE and axes:
                lowest_axis = min(axes) if isinstance(axes, tuple) else axes
                if lowest_axis < 0:
                    return Illegality(f"{name} cannot be negative at opset {self._opset}")
        return None

    def _check_types(self, node: Node, spec: OpSpec, inputs: Sequence[Value | None]) -> Illegality | None:
        """Check the types of `inputs`, which are the node's as they are written, and of the node's outputs."""
        formal_inputs, formal_outputs = _formal_parameters(spec)
        # The inputs of one type parameter, such as `T`, must share a type. Any other input is a group by itself.
        groups: dict[str | int, tuple[frozenset[str], list[Value]]] = {}
        for index, (formal, value) in enumerate(_pair_with_formals(formal_inputs, inputs)):
            if value is not None:
                _, members = groups.setdefault(formal.type_parameter or index, (formal.allowed_types, []))
                members.append(value)
            elif formal.is_required:
                return Illegality(f"it needs the input {formal.name!r} at opset {self._opset}")
        for allowed_types, members in groups.values():
            if illegality := self._check_input_group(node, members, allowed_types):
                return illegality

        for formal, value in _pair_with_formals(formal_outputs, node.outputs):
            assert value is not None
            output_type = _type_or_unknown(value)
            type_name = _schema_type_name(output_type)
            if type_name is not None and type_name not in formal.allowed_types:
                return Illegality(f"it cannot give {_describe_type(output_type)} at opset {self._opset}")
        return None

    def _check_input_group(self, node: Node, values: list[Value], allowed_types: frozenset[str]) -> Illegality | None:
        """Check that these inputs share one of the allowed types. If not, tell the legalizer which casts would help."""
        types_by_name = {}
        for value_type in map(_type_or_unknown, values):
            if type_name := _schema_type_name(value_type):
                types_by_name[type_name] = value_type
        is_mixed = len(types_by_name) > 1
        if not is_mixed and types_by_name.keys() <= allowed_types:
            return None
        reason = f"it cannot take {' with '.join(map(_describe_type, types_by_name.values()))} at opset {self._opset}"
        if missing := MISSING_DTYPES & {inner_tensor_type(value_type).dtype for value_type in types_by_name.values()}:
            reason = describe_missing_dtype(min(missing))
        if is_mixed and node.op.converts_scalars:
            return Illegality(reason)  # Only the scalars should change their type, so casting the group would be wrong.
        indices = tuple(index for index, value in enumerate(node.inputs) if value in values)
        allowed_dtypes = frozenset(dtype for dtype, name in _SCHEMA_TYPE_NAMES.items() if name in allowed_types)
        return Illegality(reason, indices, allowed_dtypes)

    def _check_runtime(self, node: Node) -> Illegality | None:
        """Check that ONNX Runtime can run the node at the target's opset, with the results that it gave before."""
        op_type = node.op.name
        dtype = inner_tensor_type(_type_or_unknown(node.outputs[0])).dtype
        if reason := describe_missing_kernel(op_type, self._opset, dtype):
            return Illegality(reason)
        old_opsets = [source.opset for source in _onnx_sources(node)]
        if reason := describe_lost_kernel(op_type, old_opsets, self._opset):
            return Illegality(reason, is_final=True)  # The lowerings of these ops lead only to one another.
        if reason := describe_changed_divisor(node, old_opsets, self._opset):
            return Illegality(reason)
        return None


# What the schemas say about inputs and outputs


class _FormalParameter(NamedTuple):
    """One input or output in an op's schema."""

    name: str
    type_parameter: str
    """Such as `T`. It is empty for a variadic parameter whose values may differ in type."""
    allowed_types: frozenset[str]
    """Names such as `tensor(float)` and `seq(tensor(int64))`."""
    is_required: bool


@functools.cache
def _formal_parameters(spec: OpSpec) -> tuple[list[_FormalParameter], list[_FormalParameter]]:
    """Return the inputs and the outputs that the op's schema declares."""

    def convert(formal: OpSchema.FormalParameter) -> _FormalParameter:
        type_parameter = formal.type_str if formal.is_homogeneous else ""
        is_required = formal.option == OpSchema.FormalParameterOption.Single
        return _FormalParameter(formal.name, type_parameter, formal_types(spec, formal), is_required)

    return list(map(convert, spec._schema.inputs)), list(map(convert, spec._schema.outputs))


def _pair_with_formals(
    formals: list[_FormalParameter], values: Sequence[Value | None]
) -> Iterator[tuple[_FormalParameter, Value | None]]:
    """Pair each value with its formal parameter. The last parameter, which may be variadic, takes all the rest."""
    return ((formals[min(index, len(formals) - 1)], value) for index, value in enumerate(values))


def _schema_type_name(value_type: ValueType) -> str | None:
    """Return what the schemas call this type, or None if its element type is not known."""
    dtype = inner_tensor_type(value_type).dtype
    if dtype is ElementType.DYNAMIC:
        return None
    if isinstance(value_type, SequenceType):
        return f"seq({_schema_type_name(value_type.element)})"
    if isinstance(value_type, OptionalType):
        return f"optional({_schema_type_name(value_type.element)})"
    return _tensor_type_name(dtype)


def _tensor_type_name(dtype: ElementType) -> str:
    """Return what the schemas call a tensor of this type. A type that the installed `onnx` lacks matches no schema."""
    return _SCHEMA_TYPE_NAMES.get(dtype) or f"tensor({dtype})"


def _describe_type(value_type: ValueType) -> str:
    """Return the type without its shape, in words for an error message."""
    dtype = inner_tensor_type(value_type).dtype
    if isinstance(value_type, SequenceType):
        return f"a sequence of {dtype}"
    if isinstance(value_type, OptionalType):
        return f"an optional of {dtype}"
    return str(dtype)


# Questions about a node


def _type_or_unknown(value: Value) -> ValueType:
    try:
        return value.local_type
    except OpgraphError:  # A model with a shape error can still be saved.
        return UNKNOWN_TYPE


def _onnx_sources(node: Node) -> list[NodeSource]:
    """Return the ONNX node that this one was read from, or the ONNX nodes that it has replaced in a rewrite."""
    sources = node.source.sources if isinstance(node.source, InheritedSources) else [node.source]
    return [source for source in sources if isinstance(source, NodeSource)]


def _has_original_op(node: Node) -> bool:
    """Return whether the op is still as the file had it, though a pass may have put it on other inputs."""
    return any(source.op == node.op for source in _onnx_sources(node))


def _is_new_gather_of_string_rows(node: Node) -> bool:
    if not isinstance(node.op, ops.Gather) or isinstance(node.source, NodeSource):
        return False
    return node.op.may_take_rows_of_strings(inner_tensor_type(_type_or_unknown(node.inputs[0])))


def _is_in_untyped_subgraph(node: Node) -> bool:
    """Return whether the node lies in a subgraph that has no inferred types, because it never runs or would fail."""
    graph = node.graph
    if graph is None or any(_type_or_unknown(value) != UNKNOWN_TYPE for value in node.outputs):
        return False
    while (outer := graph.parent) is not None:
        parent_node = next(candidate for candidate in outer.nodes if graph in candidate.subgraphs)
        if parent_node.op.infers_subgraphs and outer.infer().body(parent_node, graph) is None:
            return True
        graph = outer
    return False


# The lowerings that only ONNX needs. The legalizer tries them before the common ones, and before any cast.


@OpsetTarget.lowerings.register(ops.Div, ops.Resize)
def _marker_subclass_as_base_op(op: Op, *inputs: Value | None) -> Value | None:
    """Lower a built-in subclass of Div or Resize, such as `ExactDiv`, to a plain Div or Resize.

    These subclasses compute the same as their bases, and only mark a node that needs special care in OpenVINO. They
    report the name of their base, so that a user never sees the difference, and ONNX has op types for the bases alone.
    """
    base_class = OP_CLASSES.get(op.name)
    if base_class is None or base_class is type(op):
        return None
    return base_class(**op.field_values())(*inputs)


# A cast to a wider type would change what a missing bound means, so this must come before any.
OpsetTarget.lowerings.add([ops.Clip], clip_with_typed_bounds)
OpsetTarget.lowerings.add([Pool], ceil_pool_as_cropped_floor_pool)
OpsetTarget.lowerings.add([ops.LpPool], dilated_lp_pool_by_gathering)


@OpsetTarget.lowerings.register(ops.QuantizeLinear)
def _quantize_with_narrow_division(
    op: ops.QuantizeLinear, x: Value, scale: Value, zero_point: Value | None = None
) -> Value | None:
    """Decompose a QuantizeLinear that divides in a narrow float. In a wider one, the quotient would be different."""
    return op.decompose(x, scale, zero_point) if op.division_type(scale.dtype).bits < 32 else None


@OpsetTarget.lowerings.register(ops.Gather)
def _gather_strings_along_last_axis(op: ops.Gather, x: Value, indices: Value) -> Value | None:
    """Move the gathered axis last, so that each index picks one string. ONNX Runtime gets whole rows of them wrong."""
    if not op.may_take_rows_of_strings(x.tensor_type):
        return None
    rank = len(x.shape)
    axis, last_axis = op.axis % rank, rank - 1
    transposed = x.transpose(*range(axis), *range(axis + 1, rank), axis)
    gathered = ops.Gather(axis=last_axis)(transposed, indices)
    index_axes = range(last_axis, len(gathered.shape))
    return gathered.transpose(*range(axis), *index_axes, *range(axis, last_axis))


@OpsetTarget.lowerings.register(ops.Constant)
def _constant_as_dense_initializer(op: ops.Constant) -> Value:
    """Lower a constant to a copy that has no source in the file, and is therefore written as a dense initializer."""
    return constant(Tensor.sharing(op.value.numpy()))
