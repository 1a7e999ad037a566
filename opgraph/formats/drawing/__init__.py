"""Draws a graph with graphviz, either node by node or with one box for each module.

This is the only part of `formats` that uses `analysis`, from which a picture of modules takes its costs and its shapes.

- `pictures`: `draw` and `to_dot`, which write both kinds of picture.
- `module_boxes`: groups the nodes into the boxes of a picture of modules, and words what each box says.
- `parts`: the boxes and edges of such a picture, and what it has in common with a picture of nodes.
"""
