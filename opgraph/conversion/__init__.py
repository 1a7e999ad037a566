"""The legaliser, which fits a graph to a format, and the lowerings that it may use for any format."""

from opgraph.conversion.lowerings import (
    activations as activations,
    attention as attention,
    control_flow as control_flow,
    elementwise as elementwise,
    indexing as indexing,
    pooling as pooling,
    products as products,
    random as random,
    recurrent as recurrent,
    reductions as reductions,
    resize as resize,
    sequences as sequences,
    shapes as shapes,
    slicing as slicing,
)

__all__: list[str] = []  # it serves the formats, and is not public
