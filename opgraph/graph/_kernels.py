"""Runs one node's kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..dims import NO_FACTS
from ..errors import EvaluationError, OpgraphError
from ..types import type_of
from ._context import Context
from ._rules import apply_rule

if TYPE_CHECKING:
    from ._node import Node


def run(node: Node, inputs: list[Any]) -> tuple[Any, ...]:
    try:
        result = node._op.compute(*inputs)
    except OpgraphError as error:
        raise node.blame(error) from None
    except (ValueError, IndexError, ArithmeticError, TypeError, MemoryError) as error:
        check(node, inputs)  # the shape rule usually has the better explanation
        raise node.blame(EvaluationError(str(error) or type(error).__name__)) from error
    if type(result) is np.ndarray:
        return (result,)
    results = result[: len(node.outputs)] if type(result) is tuple else (result,)
    return tuple([x if x is None or isinstance(x, list) else np.asarray(x) for x in results])


def check(node: Node, inputs: list[Any]) -> None:
    """Apply the node's shape rule to real arrays."""
    if node._op.subgraphs:
        return
    types = [None if x is None else type_of(x) for x in inputs]
    try:
        apply_rule(node._op, types, Context(NO_FACTS, len(node.outputs), None))
    except OpgraphError as error:
        shapes = ", ".join(str(kind) for kind in types if kind is not None)
        raise node.blame(EvaluationError(f"{error} (inputs: {shapes})")) from None
