"""Lets a model that accepts only some sizes take any, by padding its inputs and cropping its outputs inside it.

`padding` holds `accept_any_size`. It asks `analysis.ValidSizes` which sizes each symbol may have, and builds the new
graph. `padded_sizes` turns such a set of sizes into the formula that rounds a size up to it. `cropping` decides which
output axes can be cropped and to what size. It relies on `alignment`, which follows the padded axes through the model
to prove that the padding ends up at the end of an output axis.
"""
