"""Chooses the opset, and rewrites the nodes that ONNX has no single op for."""

import math
from typing import Any

from onnx import TensorProto

from ... import ops
from ...errors import FormatError
from ...graph import Graph, Node
from ...ops import AdaptivePool, AlongAxis, FixedAxisDFT, Foreign, PadType, Pool, RoundingType, Versioned
from ...passes import DEFAULT_OPSET, _lowering
from ...types import ElementType, tensor_inside
from ._functions import Definition
from ._node_writer import spell
from ._sources import GraphSource, NodeSource
from ._specs import NEWEST_OPSET, OLDEST_OPSET
from ._tensors import CODES
from ._versions import NAMES


def prepared(graph: Graph) -> tuple[Graph, int]:
    """The graph, or a copy of it with only ONNX's ops, and the opset to write it at."""
    source = graph._source
    fixed: int | None = source.opset if isinstance(source, GraphSource) and source.model is not None else None

    def lower(node: Node) -> Any:
        source = node._source
        if type(source) is NodeSource and source.op is node._op and source.opset == fixed:
            return None
        return _lowering_for(node, fixed or DEFAULT_OPSET)

    graph = _lowering.lowered(graph, lower)
    return graph, fixed or _choose_opset(graph)


def _lowering_for(node: Node, opset: int) -> Any:
    op = node.op
    if isinstance(op, Pool) and isinstance(op, ops.MaxPool | ops.AvgPool | ops.LpPool):
        if isinstance(op, Versioned):
            return _lowering.unversioned
        return _pool_lowering(node, op)
    if isinstance(op, AdaptivePool):
        return _lowering.adaptive_pool
    if isinstance(op, ops.MaxUnpool) and op.axis:
        return _lowering.unpool
    if isinstance(op, AlongAxis) and op.flatten and opset >= 13:
        return _lowering.flattened_axes
    if isinstance(op, FixedAxisDFT) and opset >= 20:
        return lambda node: ops.DFT(inverse=op.inverse, onesided=op.onesided)(*node._padded_inputs(2), op.axis)
    if isinstance(op, ops.Split) and opset >= 18 and op.even:
        return lambda node: op.evolve(even=False)(*node.inputs)
    if isinstance(op, ops.Resize) and op.nearest_mode == "simple" and opset >= 11:
        return _lowering.simple_resize if op.mode != "nearest" or _lowering.only_enlarges(node) else None
    if isinstance(op, ops.Clip | ops.Pad) and opset >= 11:
        at = slice(1, 3) if isinstance(op, ops.Clip) else slice(2, 3)
        dtype = node.inputs[0].dtype
        if any(x is not None and x.dtype is not dtype and x.constant is not None for x in node.inputs[at]):
            return lambda node: _lowering.with_cast_inputs(node, at)
    return None


def _pool_lowering(node: Node, op: Pool) -> Any:
    window, dtype = op.window, node.inputs[0].dtype
    if isinstance(op, ops.LpPool) and not (math.isfinite(op.p) and op.p.is_integer()):
        return _lowering.lp_pool
    if not (dtype.is_float or (isinstance(op, ops.MaxPool) and dtype in ("int8", "uint8"))) and dtype != "dynamic":
        return _lowering.pool_in_floats
    if isinstance(op, ops.MaxPool) and op.with_indices and (op.axis or op.index_element_type is not ElementType.INT64):
        return _lowering.pool_indices
    if (
        isinstance(op, ops.MaxPool)
        and not op.with_indices
        and (op.axis or op.index_element_type is not ElementType.INT64)
    ):
        return _lowering.unversioned
    # ONNX Runtime refuses pads as large as the kernel, and has ideas of its own on SAME with dilations or gaps.
    odd_same = window.is_same and (
        max(window.dilations) > 1 or any(s > k for s, k in zip(window.strides, window.kernel))
    )
    wide_pads = any(pad >= k for pads in (window.pads_begin, window.pads_end) for pad, k in zip(pads, window.kernel))
    if op.rounding_type is not RoundingType.FLOOR and op.auto_pad in (PadType.SAME_UPPER, PadType.SAME_LOWER):
        return lambda node: op.evolve(rounding_type="floor")(*node.inputs)
    if isinstance(op, ops.AvgPool) and op.counted_end != "pads_end":
        return _lowering.padded_pool
    if op.rounding_type is RoundingType.CEIL:
        return _lowering.torch_ceil if _lowering.ceils_agree(node) else _lowering.padded_pool
    return _lowering.padded_pool if odd_same or wide_pads else None


def _choose_opset(graph: Graph) -> int:
    """The opset nearest the default, preferring newer ones, at which every node can be written."""
    nodes = [node for inner in graph._walk() for node in inner.nodes]
    pinned = [
        n.op.payload.opset
        for n in nodes
        if isinstance(n.op, Foreign) and isinstance(n.op.payload, Definition) and not n.op.op_domain
    ]
    standard = list({_form(node): node for node in nodes if type(node.op) in NAMES}.values())
    first: int = max(pinned, default=DEFAULT_OPSET)
    failures: list[Exception] = []
    for check_types in True, False:
        for opset in (*range(first, NEWEST_OPSET + 1), *range(first - 1, OLDEST_OPSET - 1, -1)):
            failure = next(filter(None, (_objection(node, opset, check_types) for node in standard)), None)
            if failure is None:
                return int(opset)
            failures.append(failure)
    raise failures[0]


def _form(node: Node) -> Any:
    types = (value and value._type and tensor_inside(value._type).dtype for value in (*node.inputs, *node.outputs))
    return type(node.op) if type(node.op) is ops.Constant else node.op, node._arity, *types


def _objection(node: Node, opset: int, check_types: bool) -> Any:
    try:
        spec, _, inputs = spell(node, opset)
    except FormatError as error:
        return node.blame(error)
    schema = spec._schema
    for formals, values in ((schema.inputs, inputs), (schema.outputs, node.outputs)) if check_types else ():
        for formal, value in zip(formals, values):
            if value is not None and value._type is not None and value.dtype is not ElementType.DYNAMIC:
                name = TensorProto.DataType.Name(CODES[value.dtype]).lower()
                if not any(f"tensor({name})" in allowed for allowed in formal.types):
                    return node.blame(FormatError(f"it cannot take {value.dtype} at opset {opset}"))
    return None
