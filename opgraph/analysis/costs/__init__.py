"""Counts what running a model costs, as formulas of its input sizes: parameters, multiply-accumulates and memory.

Each op gives its own multiply-accumulates from the inferred types, and the bytes of a tensor follow from its shape.
Those amounts are summed over the nodes, with a loop's body counted for each trip. For the peak of memory, the
evaluator's allocations are replayed with symbolic sizes. The entry point is `opgraph.cost`.

- `report`: `Cost`, the object that answers the questions.
- `counting`: the cost of each node, including the subgraphs that it runs.
- `memory`: what is allocated and freed at each node, and how fast a decoder's cache grows.
- `peak`: the moments at which the most memory may be in use.
- `totals`: sums of many symbolic sizes, and their summaries.
- `leading_terms`: shortens a long formula to the few terms that matter.
- `module_tree`: the cost of each module of the original network, at given sizes.
- `module_paths`: which of those modules each node came from.
- `amounts`: reads a limit such as `2GiB`.
"""
