"""Changing a graph in place.

There are two kinds of edit. A user's edit may change what the graph computes, so `Graph.replace` is checked and undone
if it breaks a node, and the types that the model's file declares may no longer be trusted. A pass's edit keeps the
meaning, so it needs neither precaution. Every edit collects the nodes that it touches and then *publishes* them to the
graph's results of inference, which infer them again on the next read.

From the bottom up:

- `primitives` has the smallest steps: adding, removing, ordering and naming nodes, and publishing.
- `mutation` combines them into the two structural changes: new operands for a node, and new values for a node's users.
- `interface` has the edits to inputs and outputs, such as `Graph.reshape` and `Graph.add_output`.
- `checked` has a user's edits to nodes: `Graph.replace` and the setters of `Node`.
- `rewriting` has the unchecked edits that passes make.
"""
