"""Works out which part of a model's inputs an element of a tensor depends on.

Both analyses walk backward over the model's axis flow (`analysis.axis_flow`), which says at fixed sizes how each op's
axes are linked. `growth` follows one axis as if it had no borders, which gives the usual figures: the size, stride and
offset of the field. `parts` measures those, and divides an axis that joins several maps. `regions` follows a given set
of elements, borders included, to the inputs that they read. `field` holds `receptive_field`, which presents both
results, `axis_field` the result for one axis, and `data_sizes` the error for a tensor whose shape depends on the data.
"""
