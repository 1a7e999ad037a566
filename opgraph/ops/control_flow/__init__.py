"""Ops that run subgraphs, and ops on sequences and optionals.

A subgraph is closed: an outer value that it uses is a *capture*, which the node takes as an extra input after its own.
The shape rule of such an op infers its subgraphs through `Context.infer_graph`, which gives their output types and the
conditions on sizes that they need. The rule then joins the types over all the ways in which the node can run, and makes
the conditions the node's own, except where the subgraph does not run at all.

    conditional   If
    loops         Loop
    scan          Scan, and its batched form of opset 8
    loop_body     what Loop and Scan share: types that hold in every trip, with a worked example
    trip_count    how often a `while` loop runs
    sequences     the ops on sequences and optionals, including SequenceMap
    subgraphs     what all their shape rules share: reading conditions, passing on requirements, joining types
"""
