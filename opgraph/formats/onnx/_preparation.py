"""Chooses the opset, and rewrites the nodes that ONNX has no single op for."""

import contextlib
import math
from collections.abc import Hashable, Sequence

from onnx import TensorProto

from ... import ops
from ...errors import FormatError, OpgraphError
from ...graph import DEFAULT_OPSET, Graph, Node, Op, PadType, RoundingType, Value, has_inherited_opset, type_or_none
from ...ops import AdaptivePool, AlongAxis, FixedAxisDFT, Foreign, Pool, Versioned
from ...passes import lowering
from ...types import ElementType, tensor_inside
from ._functions import Definition, FunctionCall
from ._node_writer import onnx_name, spell
from ._sources import NodeSource, model_of, opsets_of
from ._specs import NEWEST_OPSET, OLDEST_OPSET, OpSpec, find_spec, op_spec
from ._tensors import CODES
from ._versions import NAMES, to_attributes


def has_op(op: Op, opset: int, dtype: ElementType | None) -> bool:
    """Whether one standard node at this opset can be this op; if `dtype` is given, on such a first input."""
    if isinstance(op, Foreign):
        return not op.op_domain and find_spec(op.op_type, opset) is not None
    try:
        spec = op_spec(onnx_name(op, opset), opset)
        to_attributes(op, op.field_values(), spec, opset, spec.inputs[0], op.default_output_count())
    except FormatError:
        return False
    return dtype is None or all(_allows(formal.types, dtype) for formal in spec._schema.inputs[:1])


def _allows(types: Sequence[str], dtype: ElementType) -> bool:
    name = TensorProto.DataType.Name(CODES[dtype]).lower()
    return dtype is ElementType.DYNAMIC or any(f"tensor({name})" in allowed for allowed in types)


def prepared(graph: Graph) -> tuple[Graph, int]:
    """The graph, or a copy of it with only ONNX's ops, and the opset to write it at."""
    model, opset = model_of(graph), graph.opsets.get("", 1)
    is_free = opset == DEFAULT_OPSET and model is None
    if is_free or has_inherited_opset(graph):
        first = _opset_of_called_models(graph) if is_free else opset
        for candidate in () if first is None else (first, *range(max(first + 1, OLDEST_OPSET), NEWEST_OPSET + 1)):
            with contextlib.suppress(FormatError):
                return _at_inherited_opset(graph, candidate), candidate
        graph = _lowered(_without_functions(graph), DEFAULT_OPSET, keeps_sources=False)
        return graph, _choose_opset(graph)
    is_changed = model is None or opsets_of(model.opset_import).get("", 1) != opset
    if is_changed and not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        raise FormatError(f"the opset must be from {OLDEST_OPSET} to {NEWEST_OPSET}, found {opset}")
    graph = _lowered(_without_functions(graph) if _has_foreign_calls(graph, opset) else graph, opset)
    if is_changed:
        _check_opset(graph, opset)
    return graph, opset


def _opset_of_called_models(graph: Graph) -> int | None:
    """Nodes from a model stay at its opset if they can, as runtimes lack some ops at the default one."""
    sources = (node.source for node in _all_nodes(graph))
    opsets = [source.opset for source in sources if isinstance(source, NodeSource) and not source.proto.domain]
    return max(opsets) if opsets and OLDEST_OPSET <= max(opsets) < DEFAULT_OPSET else None


def _at_inherited_opset(graph: Graph, opset: int) -> Graph:
    is_other = any(function.opsets.get("", opset) != opset for function in graph.functions.values())
    if (is_other and opset != graph.opsets[""]) or _has_foreign_calls(graph, opset):
        graph = _without_functions(graph)
    graph = _lowered(graph, opset)
    _check_nodes([node for node in _all_nodes(graph) if not _is_as_read(node, opset)], opset)
    return graph


def _is_as_read(node: Node, opset: int) -> bool:
    return isinstance(source := node.source, NodeSource) and source.op is node.op and source.opset == opset


def _has_foreign_calls(graph: Graph, opset: int) -> bool:
    """Whether another model's function is called that has another opset, or the name of a different function."""
    functions = {key: function.source for key, function in graph.functions.items()}
    calls = {id(call.functions): call.functions for call in map(_call, _all_nodes(graph)) if call is not None}
    for key, proto in (entry for each in calls.values() for entry in each.protos.items()):
        is_new = key not in functions
        if functions.setdefault(key, proto) != proto or (
            is_new and opsets_of(proto.opset_import).get("", opset) != opset
        ):
            return True
    return False


def _call(node: Node) -> Definition | None:
    return node.op.payload if isinstance(node.op, FunctionCall) and node.op.is_local else None


def _without_functions(graph: Graph) -> Graph:
    """A function has an opset of its own, which must agree with the model's. Its nodes can follow the model's."""
    flat = lowering.lowered(graph, lambda node: lowering.inlined if _call(node) else None)
    if flat.functions:
        flat = flat.clone() if flat is graph else flat
        flat.functions = {}
    return flat


def _lowered(graph: Graph, opset: int, keeps_sources: bool = True) -> Graph:
    def lower(node: Node) -> lowering.Lowering | None:
        if keeps_sources and _is_as_read(node, opset):
            return None
        if isinstance(node.op, Foreign) and isinstance(node.op.payload, Definition):
            return None
        if type(node.op) not in NAMES and not node.op.domain and node.op.has_decomposition:
            return lowering.decomposed
        return _lowering_for(node, opset) if node.op.is_builtin else None

    return lowering.lowered(graph, lower)


def _lowering_for(node: Node, opset: int) -> lowering.Lowering | None:
    op = node.op
    if isinstance(op, Pool) and isinstance(op, ops.MaxPool | ops.AvgPool | ops.LpPool):
        if isinstance(op, Versioned):
            return lowering.unversioned
        return _pool_lowering(node, op)
    if isinstance(op, AdaptivePool):
        return lowering.adaptive_pool
    if isinstance(op, ops.MaxUnpool) and op.axis:
        return lowering.unpool
    if isinstance(op, AlongAxis) and op.flatten and opset >= 13:
        return lowering.decomposed
    if isinstance(op, ops.Reshape) and op.allowzero and opset < 14:
        return lowering.decomposed
    if isinstance(op, FixedAxisDFT) and opset >= 20:
        return lambda node: ops.DFT(inverse=op.inverse, onesided=op.onesided)(node.inputs[0], node.input(1), op.axis)
    if isinstance(op, ops.Split) and opset >= 18 and op.even:
        return lambda node: op.evolve(even=False)(*node.inputs)
    if isinstance(op, ops.Resize) and op.nearest_mode == "simple" and opset >= 11:
        return lowering.simple_resize if op.mode != "nearest" or lowering.only_enlarges(node) else None
    if isinstance(op, ops.Clip | ops.Pad) and opset >= 11:
        at = slice(1, 3) if isinstance(op, ops.Clip) else slice(2, 3)
        dtype = node.inputs[0].dtype
        others = (x for x in node.inputs[at] if x is not None and x.dtype is not dtype)
        if dtype is not ElementType.DYNAMIC and any(x.constant is not None for x in others):
            return lambda node: lowering.with_cast_inputs(node, at)
    return None


def _pool_lowering(node: Node, op: Pool) -> lowering.Lowering | None:
    window, dtype = op.window, node.inputs[0].dtype
    if op.rounding_type is RoundingType.TRUNCATE:
        return lowering.overhanging_pool
    if isinstance(op, ops.LpPool) and not (math.isfinite(op.p) and op.p.is_integer()):
        return lowering.lp_pool
    if not (dtype.is_float or (isinstance(op, ops.MaxPool) and dtype in ("int8", "uint8"))) and dtype != "dynamic":
        return lowering.pool_in_floats
    if isinstance(op, ops.MaxPool) and op.with_indices and (op.axis or op.index_element_type is not ElementType.INT64):
        return lowering.pool_indices
    if (
        isinstance(op, ops.MaxPool)
        and not op.with_indices
        and (op.axis or op.index_element_type is not ElementType.INT64)
    ):
        return lowering.unversioned
    # ONNX Runtime refuses pads as large as the kernel, and has ideas of its own on SAME with dilations or gaps.
    odd_same = window.is_same and (
        max(window.dilations) > 1 or any(s > k for s, k in zip(window.strides, window.kernel))
    )
    wide_pads = any(pad >= k for pads in (window.pads_begin, window.pads_end) for pad, k in zip(pads, window.kernel))
    if op.rounding_type is not RoundingType.FLOOR and op.auto_pad in (PadType.SAME_UPPER, PadType.SAME_LOWER):
        return lambda node: op.evolve(rounding_type="floor")(*node.inputs)
    if isinstance(op, ops.AvgPool) and op.counted_end != "pads_end":
        return lowering.padded_pool
    if op.rounding_type is RoundingType.CEIL:
        return lowering.torch_ceil if lowering.ceils_agree(node) else lowering.padded_pool
    return lowering.padded_pool if odd_same or wide_pads else None


def _all_nodes(graph: Graph) -> list[Node]:
    return [node for inner in graph.walk() for node in inner.nodes]


def _standard_forms(nodes: list[Node]) -> list[Node]:
    """One node for each way in which one of our standard ops is used."""
    return list({_form(node): node for node in nodes if type(node.op) in NAMES}.values())


def _definitions(nodes: list[Node]) -> list[tuple[Node, Definition]]:
    """The standard nodes that have no class of ours, and so can only be written as they were read."""
    found = ((node, node.op.payload) for node in nodes if isinstance(node.op, Foreign) and not node.op.op_domain)
    return [(node, payload) for node, payload in found if isinstance(payload, Definition)]


def _check_opset(graph: Graph, opset: int) -> None:
    """Refuse an opset that the user has set unless every node keeps its meaning there."""
    for function in graph.functions.values():
        if function.opsets.get("", opset) != opset:
            raise FormatError(f"the function {function.name!r} is written for opset {function.opsets['']}")
    _check_nodes(_all_nodes(graph), opset)


def _check_nodes(nodes: list[Node], opset: int) -> None:
    for node, definition in _definitions(nodes):
        old, new = (find_spec(node.op.name, version) for version in (definition.opset, opset))
        if old is None or new is None or old.opsets != new.opsets:
            raise node.blame(FormatError(f"it can only be written as it is at opset {definition.opset}"))
    for node in nodes:
        is_initializer = node.op.is_a(ops.Constant) and not isinstance(node.source, NodeSource)
        if type(node.op) in NAMES and not is_initializer and (objection := _objection(node, opset, check_types=True)):
            raise objection


def _choose_opset(graph: Graph) -> int:
    """The opset nearest the default, preferring newer ones, at which every node can be written."""
    nodes = _all_nodes(graph)
    standard = _standard_forms(nodes)
    first = max((definition.opset for _, definition in _definitions(nodes)), default=DEFAULT_OPSET)
    failures: list[OpgraphError] = []
    for check_types in True, False:
        for opset in (*range(first, NEWEST_OPSET + 1), *range(first - 1, OLDEST_OPSET - 1, -1)):
            failure = next(filter(None, (_objection(node, opset, check_types) for node in standard)), None)
            if failure is None:
                return opset
            failures.append(failure)
    raise failures[0]


def _dtype_of(value: Value | None) -> ElementType:
    kind = value and type_or_none(value)
    return ElementType.DYNAMIC if kind is None else tensor_inside(kind).dtype


def _form(node: Node) -> Hashable:
    op = ops.Constant if node.op.is_a(ops.Constant) else node.op
    return op, len(node.inputs), *(value and _dtype_of(value) for value in (*node.inputs, *node.outputs))


def _objection(node: Node, opset: int, check_types: bool) -> OpgraphError | None:
    try:
        spec, _, inputs = spell(node, opset)
    except FormatError as error:
        return node.blame(error)
    dtype = _refused_dtype(spec, inputs, node.outputs) if check_types else None
    return None if dtype is None else node.blame(FormatError(f"it cannot take {dtype} at opset {opset}"))


def _refused_dtype(spec: OpSpec, inputs: Sequence[Value | None], outputs: Sequence[Value]) -> ElementType | None:
    pairs = (*zip(spec._schema.inputs, map(_dtype_of, inputs)), *zip(spec._schema.outputs, map(_dtype_of, outputs)))
    return next((dtype for formal, dtype in pairs if not _allows(formal.types, dtype)), None)
