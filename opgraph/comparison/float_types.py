"""What a comparison needs if its models use different float types, as a model and its float16 version do.

The second model's inputs are converted to its own types. The tolerance fits the narrowest float type that only one of
the models computes in, even if the outputs are float32 in both. ONNX Runtime is made to round as a GPU would.
"""

import numpy as np

from opgraph import ops
from opgraph.errors import OpgraphError
from opgraph.graph import Graph, Value
from opgraph.passes import InlineFunctions
from opgraph.types import Array, ElementType, TensorType
from opgraph.types.element_type import element_type_from_numpy

# The default tolerance against a wider type. Each is about ten times the type's precision, as errors add up.
_TOLERANCES = {ElementType.FLOAT16: 0.01, ElementType.BFLOAT16: 0.08}

_MASK_LIMIT = -9000  # Masks are filled with about -10,000 or less.
_HUGE_MASK_LIMIT = -1e8  # No activation is as low as this.
_MASK_GAP = 100  # A mask's fill value is at least this many times as large as the other elements.


def narrow_types_upstream(graph: Graph) -> dict[str, frozenset[ElementType]]:
    """Return, for each tensor by name, which of float16 and bfloat16 occur in it or in what it is computed from."""
    found: dict[str, frozenset[ElementType]] = {}
    for node in (*(value.node for value in graph.inputs), *graph.nodes):
        nested = [inner for subgraph in node.subgraphs for inner in subgraph.walk()]
        own_nodes = [node, *(inner_node for inner in nested for inner_node in inner.nodes)]
        own = frozenset(_dtype_of(value) for own_node in own_nodes for value in own_node.outputs)
        upstream = own.intersection(_TOLERANCES).union(*(found[x.name] for x in node.operands if x is not None))
        found.update((value.name, upstream) for value in node.outputs)
    return found


def _dtype_of(value: Value) -> ElementType:
    """Return a value's element type, or DYNAMIC if inference fails, as it may in a branch that cannot run."""
    try:
        return value.dtype
    except OpgraphError:
        return ElementType.DYNAMIC


def narrower_type(first: frozenset[ElementType], second: frozenset[ElementType]) -> ElementType | None:
    """Return the least precise type that is in just one of two results of `narrow_types_upstream`, or None."""
    return max(first ^ second, key=tolerance_for, default=None)


def tolerance_for(dtype: ElementType) -> float:
    """Return the default tolerance for a result of `narrower_type`."""
    return _TOLERANCES[dtype]


def as_float_type(data: object, dtype: ElementType) -> object:
    """Convert an array of floats, or a sequence of them, to another float type. Return any other data as it is."""
    if isinstance(data, list):
        return [as_float_type(item, dtype) for item in data]
    if dtype.is_float and isinstance(data, np.ndarray | np.generic) and element_type_from_numpy(data.dtype).is_float:
        with np.errstate(over="ignore"):
            return np.asarray(data).astype(dtype.numpy, copy=False)
    return data


def masked_elements(expected: Array, actual: Array) -> Array:
    """Return where two inner tensors both hold the fill value of a mask, such as -3.4e38 and -65504.

    A narrow type cannot hold the same fill value, and need not. Both arrays are float32 or float64, and of one shape.
    """
    is_masked = (expected <= _MASK_LIMIT) & (actual <= _MASK_LIMIT)
    if not is_masked.any():
        return np.asarray(is_masked)
    others = np.abs(expected[~is_masked])
    stands_out = others.size > 0 and others.max() <= -expected[is_masked].max() / _MASK_GAP
    return np.asarray(is_masked & ((expected <= _HUGE_MASK_LIMIT) | (stands_out & np.isfinite(actual))))


def with_forced_rounding(graph: Graph) -> Graph:
    """Return a copy in which ONNX Runtime rounds each float16 tensor, or the graph itself if it has none.

    The CPU provider has few float16 kernels. It computes the other nodes in float32, and drops the Casts between them,
    which hides both rounding and overflow. It does have a float16 Identity, but runs a lone one in float32 too. So each
    float16 tensor is passed through two.
    """
    if not graph.functions and not _float16_tensors(graph):
        return graph
    graph = graph.clone()
    while InlineFunctions().run(graph):
        pass
    for value in _float16_tensors(graph):
        uses = [(user, index) for user, index in value.uses if index < len(user.inputs)]
        if uses:
            rounded = ops.Identity()(ops.Identity()(value))
            for user, index in uses:
                user.set_argument(index, rounded)
    return graph


def _float16_tensors(graph: Graph) -> list[Value]:
    """Return the float16 tensors that nodes compute, and those that subgraphs capture."""
    values: list[Value] = []
    for inner in graph.walk():
        values += inner.placeholders
        values += [value for node in inner.nodes if node.operands for value in node.outputs]
    return [value for value in values if _dtype_of(value) is ElementType.FLOAT16 and isinstance(value.type, TensorType)]
