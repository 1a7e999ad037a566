"""Ops, nodes, values and graphs; attribute visitors; the evaluator."""

from ._attributes import Attribute, AttributeKind, AttributeVisitor
from ._context import Context
from ._evaluator import evaluate
from ._graph import Graph
from ._node import Node, Value, constant, parameter
from ._op import Op, TypeInfo

# Not public: what the layers above need of this one.
# isort: off
from ._attributes import collect as collect, to_enum as to_enum
from ._context import Namer as Namer, Requirement as Requirement, Strength as Strength
from ._copying import copy_nodes as copy_nodes
from ._declarations import name_anonymous_dims as name_anonymous_dims, named_dim as named_dim
from ._editing import can_merge as can_merge, discard as discard, placeholder as placeholder, redirect as redirect
from ._evaluator import last_uses as last_uses, run_graph as run_graph
from ._graph import declared_type as declared_type, raw_graph as raw_graph
from ._inference import (
    MAX_NESTING as MAX_NESTING,
    check_nesting as check_nesting,
    infer_ancestors as infer_ancestors,
    infer_node as infer_node,
    infer_subgraph as infer_subgraph,
)
from ._kernels import run as run
from ._leaves import (
    Constant as Constant,
    IN_ATTRIBUTE as IN_ATTRIBUTE,
    Identity as Identity,
    Parameter as Parameter,
    constant_op as constant_op,
)
from ._node import Edits as Edits, as_value as as_value, constant_of as constant_of, raw_node as raw_node
from ._op import MANY as MANY
from ._order import ancestors as ancestors
from ._rules import apply_rule as apply_rule, settle_element as settle_element
from ._text import printable as printable
from ._window import Axis as Axis, PadType as PadType, RoundingType as RoundingType, Taps as Taps, Window as Window
# isort: on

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
