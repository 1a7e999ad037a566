"""Keeps the integers that the old model never computes with from stopping a runtime.

Such integers lie in the padding, and in the branches and trips of loops that the old model skips. `by_factors` masks
the padding of indices and divisors. The other cases are handled here, for every op.
"""

from collections.abc import Sequence

import numpy as np

from opgraph import ops
from opgraph.dims.expr import product
from opgraph.graph import Node, Value, constant
from opgraph.graph.traits import is_data_input
from opgraph.ops.building.constants import int64_constant
from opgraph.transforms.static.builder import Builder, number_as_array, select
from opgraph.transforms.static.padded import Padded
from opgraph.types import ElementType

_INDEX_TYPES = ElementType.INT32, ElementType.INT64


def make_harmless(
    builder: Builder, node: Node, inputs: Sequence[Padded | None], runs: Value | None
) -> list[Padded | None]:
    """Return a node's inputs, changed only where the old model does not use them.

    Args:
        builder: Builds masks.
        node: The old node.
        inputs: Its padded inputs.
        runs: A bool scalar that says whether the old model runs the node, or None if it always does.
    """
    results = list(inputs)
    if runs is not None:
        for index, x in enumerate(inputs):
            if x is not None and _may_stop_runtime(node, index, x.value):
                harmless = constant(number_as_array(int(node.op.is_elementwise), x.value.dtype))
                results[index] = Padded(select(runs, x.value, harmless), x.layout)
    if node.op.is_a((ops.Div, ops.Mod)):
        dividend, divisor = results
        assert dividend is not None and divisor is not None
        if divisor.value.dtype.is_integer and not divisor.value.tensor_type.is_constant:
            results[1] = _one_if_unused(builder, divisor, dividend)
        # Dividing the least integer by -1 overflows, which stops the processor as dividing by 0 does.
        if dividend.value.dtype in _INDEX_TYPES and may_hold_minus_one(divisor.value):
            results[0] = builder.mask(dividend, dividend.padded_axes, 0)
    return results


def _one_if_unused(builder: Builder, divisor: Padded, dividend: Padded) -> Padded:
    """Make a divisor 1 at the sizes at which the dividend has nothing but padding. There the real one may be 0."""
    may_be_zero = [size for size in dividend.dims if not builder.sizes.is_at_least(size, 1)]
    if not may_be_zero:
        return divisor
    is_used = ops.Greater()(builder.sizes.tensor([product(may_be_zero)], ()), int64_constant(0))
    one = constant(number_as_array(1, divisor.value.dtype))
    return Padded(select(is_used, divisor.value, one), divisor.layout)


def _may_stop_runtime(node: Node, index: int, x: Value) -> bool:
    """Return whether an input is an index, a size or a divisor whose elements inference has not checked."""
    is_index_or_divisor = x.dtype in _INDEX_TYPES or (x.dtype.is_integer and node.op.is_elementwise)
    return is_index_or_divisor and not is_data_input(node.op, index) and not x.tensor_type.is_constant


def may_hold_minus_one(x: Value) -> bool:
    """Return whether a tensor is not known to be free of -1."""
    return x.constant is None or bool(np.any(x.constant == -1))
