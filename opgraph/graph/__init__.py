"""Ops, nodes, values and graphs; attribute visitors; inference and the evaluator."""

from . import _calling as _calling
from ._attributes import Attribute, AttributeKind, AttributeVisitor
from ._context import Context
from ._evaluator import evaluate
from ._graph import Function, Graph
from ._links import Link, Reach
from ._node import Node, Operand, constant, parameter
from ._op import Op, TypeInfo
from ._target import Target
from ._value import Value

# Not public: what the layers above need of this one.
# isort: off
from ._assumptions import RecordedAssumption as RecordedAssumption, gather_assumptions as gather_assumptions
from ._attributes import collect as collect, to_enum as to_enum
from ._building import placeholder as placeholder
from ._claiming import copy_node as copy_node
from ._collector import collector_paused as collector_paused
from ._context import (
    assume as assume,
    assumptions_of as assumptions_of,
    is_for_rewrite as is_for_rewrite,
    may_outgrow_float32 as may_outgrow_float32,
)
from ._copying import copy_nodes as copy_nodes
from ._declarations import (
    input_symbols as input_symbols,
    is_redeclared as is_redeclared,
    name_anonymous_dims as name_anonymous_dims,
    named_dim as named_dim,
)
from ._decomposition import body_of as body_of, call_decompose as call_decompose
from ._evaluator import last_uses as last_uses, run_graph as run_graph
from ._feeding import InputChecker as InputChecker
from ._graph import (
    DEFAULT_OPSET as DEFAULT_OPSET,
    has_inherited_opset as has_inherited_opset,
    raw_graph as raw_graph,
    take_over as take_over,
)
from ._inference import Inference as Inference
from ._kernels import folding as folding, run_kernel as run_kernel
from ._leaves import (
    Constant as Constant,
    IN_ATTRIBUTE as IN_ATTRIBUTE,
    Identity as Identity,
    Parameter as Parameter,
    Sizes as Sizes,
    constant_op as constant_op,
)
from ._limits import image_sides as image_sides
from ._links import (
    broadcast_links as broadcast_links,
    in_place as in_place,
    in_place_but as in_place_but,
    window_links as window_links,
)
from ._model_inference import depends_on_data as depends_on_data
from ._names import Namer as Namer
from ._node import ancestors as ancestors, as_value as as_value, raw_node as raw_node
from ._op import (
    CUSTOM_OPS as CUSTOM_OPS,
    InputDtypes as InputDtypes,
    Prefer as Prefer,
    STANDARD_DOMAIN as STANDARD_DOMAIN,
)
from ._operands import Numbers as Numbers, describe_dtypes as describe_dtypes
from ._rewriting import (
    Inherited as Inherited,
    can_merge as can_merge,
    pass_on_notes as pass_on_notes,
    inline as inline,
    merge_constants as merge_constants,
    remove_dead_captures as remove_dead_captures,
    remove_dead_nodes as remove_dead_nodes,
    restate as restate,
    substitute as substitute,
)
from ._rules import apply_rule as apply_rule, settle_element as settle_element
from ._session import (
    Doubt as Doubt,
    MAX_NESTING as MAX_NESTING,
    Requirement as Requirement,
    Runs as Runs,
    Strength as Strength,
    check_nesting as check_nesting,
)
from ._session import is_of_inputs as is_of_inputs
from ._signatures import MANY as MANY, Spelling as Spelling
from ._store import declaration as declaration, holders_in as holders_in
from ._text import printable as printable
from ._typed_store import (
    rewrite_limits as rewrite_limits,
    rewriting as rewriting,
    solution_of as solution_of,
    working_types as working_types,
)
from ._value import (
    Annotations as Annotations,
    have_clashing_annotations as have_clashing_annotations,
    pass_on_annotations as pass_on_annotations,
    as_operand as as_operand,
    as_values as as_values,
    type_or_none as type_or_none,
)
from ._walks import loose_nodes as loose_nodes, nodes_behind as nodes_behind, nodes_between as nodes_between
from ._window import Axis as Axis, PadType as PadType, RoundingType as RoundingType, Taps as Taps, Window as Window
# isort: on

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
