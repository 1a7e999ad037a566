"""Runs one op's kernel."""

from collections.abc import Sequence

import numpy as np

from ..dims import NO_FACTS
from ..errors import EvaluationError, OpgraphError
from ..types import Datum, type_of
from ._context import Context
from ._op import Op
from ._rules import apply_rule


def run_kernel(op: Op, inputs: Sequence[Datum], output_count: int) -> tuple[Datum, ...]:
    try:
        result = op.compute(*inputs)
    except OpgraphError:
        raise
    except (ValueError, IndexError, ArithmeticError, TypeError, MemoryError) as error:
        check_inputs(op, inputs, output_count)  # the shape rule usually has the better explanation
        raise EvaluationError(str(error) or type(error).__name__) from error
    if type(result) is np.ndarray:
        return (result,)
    results = result[:output_count] if type(result) is tuple else (result,)
    return tuple([x if x is None or isinstance(x, list) else np.asarray(x) for x in results])


def check_inputs(op: Op, inputs: Sequence[Datum], output_count: int) -> None:
    """Apply the op's shape rule to real arrays."""
    if op.subgraphs:
        return
    types = [None if x is None else type_of(x) for x in inputs]
    try:
        apply_rule(op, types, Context(NO_FACTS, output_count, None))
    except OpgraphError as error:
        shapes = ", ".join(str(kind) for kind in types if kind is not None)
        raise EvaluationError(f"{error} (inputs: {shapes})") from None
