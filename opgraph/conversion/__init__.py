"""The legaliser, which fits a graph to a format, and the lowerings that it may use for any format."""

from opgraph.conversion.lowerings import (
    activations as activations,
    arithmetic as arithmetic,
    attention as attention,
    control_flow as control_flow,
    indexing as indexing,
    pooling as pooling,
    products as products,
    random as random,
    recurrent as recurrent,
    reductions as reductions,
    resampling as resampling,
    sequences as sequences,
    shapes as shapes,
    slicing as slicing,
)

__all__: list[str] = []  # it serves the formats, and is not public
