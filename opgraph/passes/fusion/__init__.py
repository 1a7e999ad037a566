"""Rules that merge several nodes into one, and a guard for the groups of nodes that runtimes merge themselves.

- `composites` finds a standard op that is written out as arithmetic, such as a LayerNormalization or a Gelu.
- `linear` folds constant factors and offsets into the weights of convolutions and matrix products.
- `padding` folds a Pad into the convolution or pooling after it.
- `runtime_patterns` describes what runtimes fuse into one kernel, so that other rules do not break those groups up.

The first three list their rules in `RULES`, in the order in which they are tried. `simplify` runs those of `composites`
as `fuse-composites`, and those of `linear` and `padding` as `fuse-into-weights`.
"""
