"""Runs one op's kernel."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence

import numpy as np

from opgraph.dims.facts import NO_FACTS
from opgraph.errors import EvaluationError, OpgraphError
from opgraph.graph.execution.result_checks import as_results, check_results
from opgraph.graph.inference.context import Context
from opgraph.graph.inference.rules import call_shape_rule, infer_output_types
from opgraph.graph.op import Op, infers_by_decomposition
from opgraph.types import Tensor, ValueType
from opgraph.types.tensor import Datum
from opgraph.types.value_types import type_of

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
        infer_from_arrays(op, inputs, output_count)  # the shape rule usually has the better explanation
        raise EvaluationError(str(error) or type(error).__name__) from error
    results = (result,) if type(result) is np.ndarray else as_results(result, output_count)
    if op.is_builtin and len(results) < output_count:
        infer_from_arrays(op, inputs, output_count)
        raise EvaluationError(f"these inputs give {len(results)} results for its {output_count} outputs")
    if not op.is_builtin and not (infers_by_decomposition(type(op)) and type(op).compute is Op.compute):
        check_results(infer_from_arrays(op, inputs, output_count), results)
    return results


def infer_from_arrays(op: Op, inputs: Sequence[Datum], output_count: int) -> list[ValueType]:
    """Apply the op's shape rule to real arrays. An op with subgraphs gives no types."""
    if op.subgraphs:
        return []
    types = [None if x is None else type_of(x) for x in inputs]
    rule = infer_output_types if op.is_builtin else call_shape_rule  # which does not run the kernel once more
    try:
        return rule(op, types, Context(NO_FACTS, output_count, None))
    except OpgraphError as error:
        shapes = ", ".join(str(kind) for kind in types if kind is not None)
        raise EvaluationError(f"{error} (inputs: {shapes})") from None
