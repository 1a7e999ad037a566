"""What one ONNX opset can write, by the `onnx` package's schemas."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnx import SparseTensorProto, TensorProto

from opgraph import ops
from opgraph.conversion.lowerings.common import Lowering
from opgraph.conversion.lowerings.elementwise import clip_with_typed_bounds
from opgraph.conversion.lowerings.pooling import dilated_lp_pool_by_gathering
from opgraph.conversion.target import Illegality
from opgraph.errors import FormatError, OpgraphError
from opgraph.formats.onnx.adapters import adapter_for
from opgraph.formats.onnx.op_mapping import OP_CLASSES, Fields, NodeForm
from opgraph.formats.onnx.reading.disputes import Disputed
from opgraph.formats.onnx.reading.functions import ForeignNode
from opgraph.formats.onnx.schemas import OpSpec, find_spec, op_spec
from opgraph.formats.onnx.sources import NodeSource
from opgraph.formats.onnx.tensors import CODES
from opgraph.formats.onnx.writing.node_exporter import has_fixed_attributes, to_standard_form
from opgraph.formats.onnx.writing.runtime_workarounds import (
    OVERHANG_UNCOUNTED_SINCE,
    changed_divisor,
    lost_kernel,
    missing_kernel,
    rounded_down_and_cropped,
    with_the_overhang_counted,
)
from opgraph.graph import Node, Op, Value, constant
from opgraph.graph.editing.rewriting import InheritedSources
from opgraph.graph.op_table import OpTable
from opgraph.ops.foreign import Foreign
from opgraph.ops.pooling.sliding import Pool
from opgraph.types import ElementType, OptionalType, SequenceType, Tensor, ValueType
from opgraph.types.value_types import UNKNOWN_TYPE, inner_tensor_type

_TYPE_NAMES = {dtype: f"tensor({TensorProto.DataType.Name(code).lower()})" for dtype, code in CODES.items()}
_NEGATIVE_AXES_SINCE = 11


def has_op(op: Op, opset: int, dtype: ElementType | None) -> bool:
    """Whether one standard node at this opset can be this op; if `dtype` is given, on such a first input."""
    if isinstance(op, Foreign):
        return not op.op_domain and find_spec(op.op_type, opset) is not None
    spelling = adapter_for(type(op))
    try:
        spec = op_spec(spelling.op_type(op, opset), opset)
        spelling.to_attributes(op, op.field_values(), spec, NodeForm(opset, spec.inputs[0], op.default_output_count()))
    except FormatError:
        return False
    if dtype is None or dtype is ElementType.DYNAMIC:
        return True
    return all(any(_TYPE_NAMES[dtype] in name for name in formal.types) for formal in _formals(spec)[0][:1])


class _Formal(NamedTuple):
    name: str
    group: str  # the inputs of one group share their type
    types: frozenset[str]
    is_required: bool


@functools.cache
def _formals(spec: OpSpec) -> tuple[list[_Formal], ...]:
    """Those of the inputs, and those of the outputs."""
    return tuple(
        [
            _Formal(x.name, x.type_str if x.is_homogeneous else "", frozenset(x.types), x.option.name == "Single")
            for x in side
        ]
        for side in (spec._schema.inputs, spec._schema.outputs)
    )


def _paired(formals: list[_Formal], values: Sequence[Value | None]) -> Iterator[tuple[_Formal, Value | None]]:
    return ((formals[min(at, len(formals) - 1)], value) for at, value in enumerate(values))


def _type_of(value: Value) -> ValueType:
    try:
        return value.local_type
    except OpgraphError:  # a model with a fault can still be saved
        return UNKNOWN_TYPE


def _type_name(kind: ValueType) -> str | None:
    if inner_tensor_type(kind).dtype is ElementType.DYNAMIC:
        return None
    if isinstance(kind, SequenceType | OptionalType):
        return f"{'seq' if isinstance(kind, SequenceType) else 'optional'}({_type_name(kind.element)})"
    return _TYPE_NAMES[inner_tensor_type(kind).dtype]


def _shown(kind: ValueType) -> str:
    dtype = inner_tensor_type(kind).dtype
    if isinstance(kind, SequenceType):
        return f"a sequence of {dtype}"
    return f"an optional of {dtype}" if isinstance(kind, OptionalType) else str(dtype)


def _sources(node: Node) -> list[NodeSource]:
    sources = node.source.sources if isinstance(node.source, InheritedSources) else [node.source]
    return [source for source in sources if isinstance(source, NodeSource)]


def _has_its_old_op(node: Node) -> bool:
    """Whether a pass has left the op as the file had it, though perhaps on other inputs."""
    return any(source.op == node.op for source in _sources(node))


def _is_a_new_gather_of_string_rows(node: Node) -> bool:
    if not isinstance(node.op, ops.Gather) or isinstance(node.source, NodeSource):
        return False
    return node.op.may_take_rows_of_strings(inner_tensor_type(_type_of(node.inputs[0])))


def _cannot_run(node: Node) -> bool:
    """Whether it lies in a subgraph that has no types, as that never runs or would fail."""
    graph = node.graph
    if graph is None or any(_type_of(value) != UNKNOWN_TYPE for value in node.outputs):
        return False
    while (outer := graph.parent) is not None:
        holder = next(each for each in outer.nodes if graph in each.subgraphs)
        if holder.op.infers_subgraphs and outer.infer().body(holder, graph) is None:
            return True
        graph = outer
    return False


class OpsetTarget:
    """Unless `strict`, what the file had at this opset is trusted, as runtimes take more than the schemas say."""

    lowerings: OpTable[Lowering] = OpTable()

    def __init__(self, opset: int, strict: bool) -> None:
        self._opset, self._strict = opset, strict
        self._accepted: set[tuple[object, ...]] = set()
        if opset >= OVERHANG_UNCOUNTED_SINCE:
            self.lowerings = self.lowerings.copy()
            self.lowerings.register(ops.AvgPool)(with_the_overhang_counted)

    def why_illegal(self, node: Node) -> Illegality | None:
        if (found := self.lacks_op(node)) is not None or not self._is_checked(node):
            return found
        op = node.op
        if _is_a_new_gather_of_string_rows(node):
            return Illegality("ONNX Runtime gathers only the first string of a row")
        if self._is_trusted(node) and _has_its_old_op(node):
            return None
        try:
            reason = adapter_for(type(op)).why_illegal(op, node, self._opset)
        except OpgraphError:
            return None
        if reason is not None:
            return Illegality(reason)
        return None if self._is_from_this_opset(node) else self._lacks_kernel(node)

    def lacks_op(self, node: Node) -> Illegality | None:
        """The objections that concern the op, its attributes and its element types, but not shapes or contents."""
        if isinstance(node.op, Foreign):
            return self._to_foreign(node, node.op)
        if node.op.is_a(ops.Constant):
            return self._to_constant(node)
        if not self._is_checked(node):
            return None
        if node.source is not None or not has_fixed_attributes(node.op, self._opset):
            return self._to_standard(node)
        # Nodes that were built in code differ in nothing else.
        key = type(node), node.op, len(node.outputs), *[x and _type_of(x) for x in (*node.inputs, *node.outputs)]
        if key in self._accepted:
            return None
        if (found := self._to_standard(node)) is None:
            self._accepted.add(key)
        return found

    def _to_standard(self, node: Node) -> Illegality | None:
        is_trusted = self._is_trusted(node)
        try:
            spec, attributes, inputs = to_standard_form(node, self._opset, for_runtime=is_trusted)
        except FormatError as error:
            return Illegality(str(error))
        if is_trusted:
            return None
        if spec._schema.deprecated:
            return Illegality(f"ONNX has withdrawn its form of opset {self._opset}")
        if self._is_newer(node, spec) and _cannot_run(node):
            return Illegality("its subgraph would fail if it ran, so its element types are not known", is_final=True)
        return self._to_axes(spec, attributes) or self._to_types(node, spec, inputs)

    def _is_newer(self, node: Node, spec: OpSpec) -> bool:
        """Whether the file had a later version of the op, which may take more element types."""
        return self._strict and any(source.opset > spec.opsets[1] for source in _sources(node))

    def _is_from_this_opset(self, node: Node) -> bool:
        return node.source is not None and any(source.opset == self._opset for source in _sources(node))

    def _is_trusted(self, node: Node) -> bool:
        return not self._strict and self._is_from_this_opset(node)

    def _is_checked(self, node: Node) -> bool:
        op, source = node.op, node.source
        if op.domain or isinstance(op, Foreign) or op.is_a(ops.Constant):
            return False
        return self._strict or not (isinstance(source, NodeSource) and source.op is op and source.opset == self._opset)

    def _to_foreign(self, node: Node, op: Foreign) -> Illegality | None:
        definition = op.payload
        if not isinstance(definition, ForeignNode):
            return Illegality(f"the op {op.op_type} is unknown, so it cannot be converted to ONNX")
        if op.op_domain or definition.functions.find(definition.node) is not None:
            return None
        old, new = (find_spec(op.op_type, opset) for opset in (definition.opset, self._opset))
        if definition.opset == self._opset and not (self._strict and new is None and op.has_decomposition):
            return None
        if isinstance(op, Disputed) and new is not None and op.reads_alike_at(new, self._opset):
            return self._to_types(node, new, node.inputs)
        if not isinstance(op, Disputed) and old is not None and new is not None and old.opsets == new.opsets:
            return None
        is_final = isinstance(op, Disputed) and op.has_other_sizes_by_spec
        return Illegality(f"it can only be written as it is at opset {definition.opset}", is_final=is_final)

    def _to_constant(self, node: Node) -> Illegality | None:
        tensor, source = node.outputs[0].tensor, node.source
        if tensor is None or (isinstance(source, NodeSource) and source.opset == self._opset):
            return None
        if isinstance(tensor.source, SparseTensorProto) and self._opset < 11:
            return Illegality(f"it cannot be sparse at opset {self._opset}")
        if isinstance(source, NodeSource):  # any other is an initializer
            return self._to_types(node, op_spec("Constant", self._opset), [])
        return None

    def _to_axes(self, spec: OpSpec, attributes: Fields) -> Illegality | None:
        for name in ("axis", "axes", "scan_input_axes", "scan_output_axes"):
            axes = attributes.get(name)
            if axes == () and spec.name != "Slice":
                return Illegality(f"{name} cannot be empty at opset {self._opset}")
            if self._opset < _NEGATIVE_AXES_SINCE and axes and min(axes if isinstance(axes, tuple) else [axes]) < 0:
                return Illegality(f"{name} cannot be negative at opset {self._opset}")
        return None

    def _to_types(self, node: Node, spec: OpSpec, inputs: Sequence[Value | None]) -> Illegality | None:
        formal_inputs, formal_outputs = _formals(spec)
        groups: dict[object, list[tuple[_Formal, Value]]] = {}
        for at, (formal, value) in enumerate(_paired(formal_inputs, inputs)):
            if value is not None:
                groups.setdefault(formal.group or at, []).append((formal, value))
            elif formal.is_required:
                return Illegality(f"it needs the input {formal.name!r} at opset {self._opset}")
        for members in groups.values():
            allowed, values = members[0][0].types, [value for _, value in members]
            kinds = {_type_name(kind): kind for kind in map(_type_of, values) if _type_name(kind)}
            if len(kinds) > 1 or not kinds.keys() <= allowed:
                reason = f"it cannot take {' with '.join(map(_shown, kinds.values()))} at opset {self._opset}"
                if len(kinds) > 1 and node.op.converts_scalars:
                    return Illegality(reason)
                places = tuple(at for at, value in enumerate(node.inputs) if value in values)
                return Illegality(reason, places, frozenset(x for x, name in _TYPE_NAMES.items() if name in allowed))
        for formal, value in _paired(formal_outputs, node.outputs):
            if value is not None and _type_name(kind := _type_of(value)) not in (None, *formal.types):
                return Illegality(f"it cannot give {_shown(kind)} at opset {self._opset}")
        return None

    def _lacks_kernel(self, node: Node) -> Illegality | None:
        name, dtype = node.op.name, inner_tensor_type(_type_of(node.outputs[0])).dtype
        if reason := missing_kernel(name, self._opset, dtype):
            return Illegality(reason)
        old_opsets = [source.opset for source in _sources(node)]
        if reason := lost_kernel(name, old_opsets, self._opset):
            return Illegality(reason, is_final=True)  # their lowerings lead only to one another
        if reason := changed_divisor(node, old_opsets, self._opset):
            return Illegality(reason)
        return None


@OpsetTarget.lowerings.register(ops.Div, ops.Resize)
def _as_the_standard_op(op: Op, *inputs: Value | None) -> Value | None:
    """These ops have subclasses that compute the same, and differ only in what OpenVINO needs to know."""
    standard = OP_CLASSES.get(op.name, type(op))
    return None if type(op) is standard else standard(**op.field_values())(*inputs)


# This must come before any cast to a wider type, which would change what a missing bound means.
OpsetTarget.lowerings.register(ops.Clip)(clip_with_typed_bounds)
OpsetTarget.lowerings.register(Pool)(rounded_down_and_cropped)
OpsetTarget.lowerings.register(ops.LpPool)(dilated_lp_pool_by_gathering)


@OpsetTarget.lowerings.register(ops.QuantizeLinear)
def _with_a_narrow_division(op: ops.QuantizeLinear, x: Value, scale: Value, zero: Value | None = None) -> Value | None:
    """This too must come before any cast to a wider type, in which the quotient would be rounded otherwise."""
    return op.decompose(x, scale, zero) if op.division_type(scale.dtype).bits < 32 else None


@OpsetTarget.lowerings.register(ops.Gather)
def _along_the_last_axis(op: ops.Gather, x: Value, indices: Value) -> Value | None:
    """Each index then picks one string."""
    if not op.may_take_rows_of_strings(x.tensor_type):
        return None
    rank, axis = len(x.shape), op.axis % len(x.shape)
    picked = ops.Gather(axis=rank - 1)(x.transpose(*range(axis), *range(axis + 1, rank), axis), indices)
    order = [*range(axis), *range(rank - 1, len(picked.shape)), *range(axis, rank - 1)]
    return picked.transpose(*order)


@OpsetTarget.lowerings.register(ops.Constant)
def _as_a_dense_initializer(op: ops.Constant) -> Value:
    return constant(Tensor.sharing(op.value.numpy()))
