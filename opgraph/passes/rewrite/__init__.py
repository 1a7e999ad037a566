"""The pattern rewriter: a pass that finds small groups of nodes, and replaces them by equivalent ones.

A *rule* pairs a pattern with a function that builds the replacement. For each node, the rewriter takes the rules that
can start at its op, matches their patterns upstream from it, and calls the function on each match. It checks the
replacement, which is not in the graph yet, and only then edits the graph.

- `patterns` defines the patterns and how they match, with the tests of attributes and constants in `predicates`.
- `normal_forms` lets those tests see that a default or a negative axis equals its explicit form.
- `tracing` makes patterns from a function that builds ops, such as `lambda a, b: a + -b`.
- `rules` defines `Rule`, and the `Match` that a rule's function is given.
- `rewriter` is the pass. `search` lists the matches of a pattern without rewriting.
- `checks` guards against faulty custom rules. It uses `trials` to run the old and the new nodes on random data.
"""
