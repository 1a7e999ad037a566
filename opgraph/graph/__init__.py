"""Ops, nodes, values and graphs; attribute visitors; the evaluator."""

from ._attributes import Attribute, AttributeKind, AttributeVisitor
from ._context import Context
from ._evaluator import evaluate
from ._graph import Graph
from ._node import Node, Value, constant, parameter
from ._op import Op, TypeInfo

__all__ = [
    "Attribute",
    "AttributeKind",
    "AttributeVisitor",
    "Context",
    "Graph",
    "Node",
    "Op",
    "TypeInfo",
    "Value",
    "constant",
    "evaluate",
    "parameter",
]
