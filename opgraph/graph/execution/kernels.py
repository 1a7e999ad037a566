"""Runs one op's kernel, its `compute` method, and turns whatever goes wrong into an error that the user can act on."""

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
    """Mark the kernels that run within this block as constant folding.

    An op whose `can_fold` refuses its inputs then raises `EvaluationError`, however deep in subgraphs it lies.
    """
    token = _is_folding.set(True)
    try:
        yield
    finally:
        _is_folding.reset(token)


def run_kernel(op: Op, inputs: Sequence[Datum], output_count: int) -> tuple[Datum, ...]:
    """Compute an op on arrays, and return the result for each of its first `output_count` outputs.

    For speed, a built-in op's inputs are checked against its shape rule only if its kernel fails. A custom op's inputs
    and results are always checked.

    Raises:
        EvaluationError: If the kernel fails, or if the op's `can_fold` refuses the inputs within a `folding` block.
        KernelError: If a custom op's results contradict its shape rule.
    """
    if _is_folding.get():
        tensors = [Tensor.sharing(x) if isinstance(x, np.ndarray) else x for x in inputs]
        if not op.can_fold(*tensors):
            raise EvaluationError("it is not computed ahead of time on these inputs")
    try:
        result = op.compute(*inputs)
    except OpgraphError:
        raise
    except (ValueError, IndexError, ArithmeticError, TypeError, MemoryError) as error:
        infer_from_arrays(op, inputs, output_count)  # The shape rule usually raises a better explanation than numpy.
        raise EvaluationError(str(error) or type(error).__name__) from error
    results = (result,) if type(result) is np.ndarray else as_results(result, output_count)
    if op.is_builtin:
        if len(results) < output_count:
            infer_from_arrays(op, inputs, output_count)  # This too is called for the error that it may raise.
            raise EvaluationError(f"these inputs give {len(results)} results for its {output_count} outputs")
        return results
    # If the rule and the kernel both come from the op's decomposition, they cannot disagree.
    is_only_decomposed = infers_by_decomposition(type(op)) and type(op).compute is Op.compute
    if not is_only_decomposed:
        check_results(infer_from_arrays(op, inputs, output_count), results)
    return results


def infer_from_arrays(op: Op, inputs: Sequence[Datum], output_count: int) -> list[ValueType]:
    """Apply the op's shape rule to the types of real arrays, and return the output types.

    An op with subgraphs is not checked, and gives no types.

    Raises:
        EvaluationError: If the rule rejects the inputs.
    """
    if op.subgraphs:
        return []
    types = [None if x is None else type_of(x) for x in inputs]
    # Full inference also computes the elements of small outputs, which would run a custom op's kernel a second time.
    infer = infer_output_types if op.is_builtin else call_shape_rule
    try:
        return infer(op, types, Context(NO_FACTS, output_count, namer=None))
    except OpgraphError as error:
        input_types = ", ".join(str(x) for x in types if x is not None)
        raise EvaluationError(f"{error} (inputs: {input_types})") from None
