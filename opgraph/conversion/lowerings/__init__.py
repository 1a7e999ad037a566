"""The lowerings that serve every format, one module for each family of ops.

A lowering computes an op's outputs with other ops, or with the same op in another form. `common` states the contract,
and holds the table `COMMON_LOWERINGS` and shared helpers. Importing this package fills that table.
"""

# The lowerings of one op are tried in the order of registration, so the order of these imports matters. `shapes`
# renumbers the axes of many ops, which is cheaper than what `reductions` and `slicing` do to the same ops.
# isort: off
from opgraph.conversion.lowerings import (  # noqa: F401
    elementwise,
    quantization,
    neural,
    creation,
    control_flow,
    indexing,
    pooling,
    adaptive_pooling,
    products,
    recurrent,
    shapes,
    reductions,
    resize,
    grid_sampling,
    sequences,
    slicing,
)
