"""The ops that make tensors, or move their elements about, without doing arithmetic on them.

Their kernels are mostly one call of numpy, and the work is in their shape rules. Many take a shape, axes or indices as
an input. Inference tracks the elements of such small tensors, as numbers or as formulas of the model's input sizes, and
a rule reads them with `ctx.integers`. Where they are not known, the rule still gives what it can, such as the rank. A
size that depends on the data becomes a new symbol, with bounds.

    shapes        Shape and Size, through which sizes become data.
    reshaping     Reshape, Flatten, Squeeze and Unsqueeze, which keep the elements in order.
    rearranging   Transpose, Expand, Tile and the others that reorder or repeat elements.
    slicing       Slice, Concat and Split.
    padding       Pad and Trilu.
    indexing      The gathers and scatters.
    selection     NonZero, TopK and the others that pick elements by their values.
    creation      ConstantOfShape, Range, EyeLike and OneHot.
    random        The random generators, and Dropout.
"""
