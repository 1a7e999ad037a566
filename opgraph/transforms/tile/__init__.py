"""Plans how to run a model on a large input in overlapping tiles, with the same result as one run on the whole.

A tiling is checked, not assumed. `checker` infers the model at the whole input's sizes and at a tile's, and compares
the two step by step. Pads, crops and scales that are computed from the size therefore need no rules of their own, and
any other use of the size is found. The comparison records how the tiled axis changes through the model, from which
`valid_regions` works out which positions of a tile's tensors are right. `planner` holds `tiling`. It chooses the size
of the tiles with `lengths`, or checks a demanded one with `exact`, and chooses their starts with `placement`. `plan`
holds the resulting `Tiling`, which can run and draw them.
"""
