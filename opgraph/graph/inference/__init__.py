"""Shape inference: the type of every value, with symbolic sizes, and the conditions under which the model runs.

Each op has a shape rule, its `infer` method. The rule gets the types of its inputs and a `Context`, through which it
states what it requires of the sizes. Those requirements flow along the edges as *facts*, on which the rules downstream
may rely. A result is kept with its graph and follows edits, by inferring only the affected nodes again.

From one node up to the whole model, the modules are:

    context       `Context`, what a shape rule works with
    session       the records that rules produce, and the state that they share
    limits        which sizes may be assumed to be small, in a report and in a rewrite
    rules         infers one node: calls its rule, and computes the elements of small outputs
    engine        `Inference`, which infers one graph and follows its edits
    places        finds where the sizes that depend on data stand
    stable_names  keeps their names when the inputs are given other sizes or values
    model         `ModelInference`, which also names and shares the sizes that depend on data
    assumptions   collects the limits on sizes that the formulas rest on
    refinement    simplifies the types under the conditions of the whole model
    cache         which results a graph keeps, and the `rewriting` context for passes
    reporting     reads the types of many values at once, for an exporter
"""
