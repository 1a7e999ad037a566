"""Runs one op's kernel."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence

import numpy as np

from ..dims import NO_FACTS
from ..errors import EvaluationError, OpgraphError
from ..types import Datum, Tensor, type_of
from ._context import Context
from ._op import Op
from ._rules import apply_rule

_is_folding = contextvars.ContextVar("is_folding", default=False)


@contextlib.contextmanager
def folding() -> Iterator[None]:
    """Within it, an op that cannot be folded on its inputs raises an `EvaluationError`, however deep it lies."""
    token = _is_folding.set(True)
    try:
        yield
    finally:
        _is_folding.reset(token)


def run_kernel(op: Op, inputs: Sequence[Datum], output_count: int) -> tuple[Datum, ...]:
    if _is_folding.get() and not op.can_fold(*(Tensor.sharing(x) if isinstance(x, np.ndarray) else x for x in inputs)):
        raise EvaluationError("it is not computed ahead of time on these inputs")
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
