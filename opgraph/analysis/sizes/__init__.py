"""Works out which input sizes a model accepts, without running it.

Shape inference records with each node the conditions that it needs, such as `H % 2 == 0`. This package gathers those
conditions for the whole model, reduces them to one short rule for each symbol, and answers questions about given sizes.
The entry point is `opgraph.valid_sizes`.

- `valid`: `ValidSizes`, the object that answers the questions.
- `requirements`: gathers from inference all that the model needs.
- `doubts`: examines the ways to fail that depend on tensor values, such as an index that may be out of range.
- `assumptions`: the limits on sizes, such as 2**24 for float32, past which the model's shape formulas do not hold.
- `constraints`: reduces conditions to rules, and words them.
- `reasons`: says why a node needs a condition, such as a table of positions that is too short.
- `unchecked`: the record of something that could not be checked.
- `where`: reads the further condition that a caller may ask the sizes to meet.
- `branches`: the further rules of subgraphs that run only for some data.
- `baked`: tells which sizes are tied to one value by the model's constants.
- `holders`: finds those constants, with `forward_walk`, `blame` and `grown_types` for the search, `growth` for reshapes
  and `shape_sources` for sizes that are computed.
- `mixing`: finds out whether the model runs at some sizes only by mixing the samples of a batch.
- `defaults`: guesses the sizes that people would use, for examples.
- `metadata`: reads those sizes from the model's metadata, where an exporter has recorded them.
"""
