"""The core data model: ops, nodes, values and graphs, with their inference and evaluation.

An `Op` is an immutable description of an operation: its attributes, a shape rule and a kernel. Calling it on `Value`s
creates a `Node`, whose outputs are new values with inferred types. A node is *detached* until a `Graph` is built on it
and adopts it. The graph then keeps its nodes in topological order, and keeps their types up to date through edits.
Subgraphs are closed: an outer value that one uses is an extra operand of its parent node, and a parameter inside it.

The graph:

- `node`, `value` and `graph` define the three classes, and `array_methods` gives values numpy's operators.
  `numpy_calls` leads numpy's functions to those methods. `metadata` keeps the keys and values that a node carries.
- `adoption` decides which nodes a graph takes over and which it copies, and `size_inputs` meanwhile turns dims that
  are used as inputs into nodes.
- `traversal` walks graphs and maintains their order. `editing` changes them, `clone` copies them, and `extraction`
  copies a part of one.
- `inheritance` gives a graph the names, opsets and metadata of the models that it calls or is built on.
- `interface_records` keeps the metadata that describes a static or streaming model true through edits.
- `verifier` checks a graph's invariants, and `printer` writes it as text.

Ops:

- `op` defines the base class, with the optional flags and hooks in `traits`. `leaves` has the few ops that the graph
  itself needs, such as `Parameter` and `Constant`.
- `attributes`, `signatures`, `input_dtypes` and `calling` handle an op's attributes and inputs.
- `axes` and `window` describe how ops treat axes and sliding windows, and `decompose` expands an op into simpler ones.
- `registry`, `op_table` and `target` find custom ops, attach rules to op classes, and tell which ops an opset has.

Running over a graph:

- `inference` computes types and the conditions on sizes, and `execution` computes data.
- `transformer` maps each value to a result, decomposing the ops that it has no rule for.
"""

from opgraph.graph.attributes import Attribute, AttributeKind, AttributeVisitor
from opgraph.graph.axes import Factor, Link, Reach, opaque, reduction, scan
from opgraph.graph.execution.interpreter import evaluate
from opgraph.graph.graph import Function, Graph
from opgraph.graph.inference.context import Context
from opgraph.graph.node import Node, Operand, constant, parameter
from opgraph.graph.op import Op, TypeInfo
from opgraph.graph.target import Target
from opgraph.graph.value import Value

__all__ = [
    "Attribute",
    "AttributeKind",
    "AttributeVisitor",
    "Context",
    "Factor",
    "Function",
    "Graph",
    "Link",
    "Node",
    "Op",
    "Operand",
    "Reach",
    "Target",
    "TypeInfo",
    "Value",
    "constant",
    "evaluate",
    "opaque",
    "parameter",
    "reduction",
    "scan",
]
