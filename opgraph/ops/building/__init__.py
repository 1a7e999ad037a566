"""Code that builds small groups of nodes out of the ops, for the rest of opgraph. It defines no op of its own.

The nodes are detached: they belong to no graph until one adopts them.

    constants    int64 constants, for axes and shapes
    helpers      casts, and shapes that are read at run time, for decompositions and lowerings
    formulas     the nodes that compute a symbolic size such as `(H + 1)//2` from the shapes of tensors
    operators    the nodes behind `x + y`, `x.reshape(...)` and the other numpy-style methods of a `Value`
    reductions   the nodes behind `x.sum()`, `x.mean()`, `x.max()` and `x.min()`
    subscripts   the nodes behind `x[...]`
"""
