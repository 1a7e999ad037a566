"""Ops, nodes, values and graphs; attribute visitors; inference and the evaluator."""

from opgraph.graph.attributes import Attribute, AttributeKind, AttributeVisitor
from opgraph.graph.axes import Link, Reach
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
    "parameter",
]
