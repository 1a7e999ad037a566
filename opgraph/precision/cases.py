"""Chooses the inputs on which a conversion is measured: the user's, or else generated ones.

Generated inputs come at a small size, at the usual one and at a longer one, for each branch that an input can select.
They are standard normal where the model can take that. A model that gives NaN on them gets positive numbers instead.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgraph import ops
from opgraph.comparison.dependence import size_determining_values
from opgraph.comparison.inputs import cases as comparison_cases
from opgraph.comparison.inputs.distributions import POSITIVE, STANDARD, Distribution
from opgraph.errors import EvaluationError
from opgraph.graph import Graph, Value
from opgraph.precision.runs import Run, arrays_in
from opgraph.types import Array
from opgraph.wording import format_sizes

_ADVICE = "give real inputs with --inputs (in Python, `inputs=`)"
_MAX_SETTING_SIZE = 8  # A float input with no more elements than this may be a setting, such as a speed.
_MASKED_SHARE = 0.2
_ORDERINGS = (ops.Less, ops.LessOrEqual, ops.Greater, ops.GreaterOrEqual)
_SEQUENCE_LENS = 4  # The index of that input of a recurrent op.


class Case(NamedTuple):
    """One set of inputs, and what the float32 model gives for it.

    Attributes:
        feed: The data of each input, by name.
        sizes: The size of each symbolic dim. It is empty for inputs that the user gave.
        is_generated: Whether the inputs were made up.
        description: What a report calls these inputs, such as "N=1, T=64".
        expected: The outputs of the float32 model, by name.
    """

    feed: dict[str, object]
    sizes: dict[str, int]
    is_generated: bool
    description: str
    expected: dict[str, Any]


def given_cases(graph: Graph, feeds: Sequence[Mapping[str, object]]) -> list[Case]:
    """Return a case for each set of the user's inputs.

    Raises:
        EvaluationError: If the model cannot run on one, or gives an output without a single finite number.
    """
    _reject_unknown_ops(graph)
    cases = []
    for feed in feeds:
        expected = Run(graph).outputs(feed)
        description = ", ".join(
            f"{name} {list(x.shape)}" if isinstance(x, np.ndarray) else name for name, x in feed.items()
        )
        if (name := _unusable_output(expected, allows_nan=True)) is not None:
            raise EvaluationError(
                f"the float32 model gives no finite number in output {name!r} on the given inputs, so the error of "
                "float16 cannot be measured; give other inputs"
            )
        cases.append(Case(dict(feed), {}, False, description or "none are needed", expected))
    return cases


def generate_cases(graph: Graph) -> list[Case]:
    """Make up inputs at a few valid sizes.

    Raises:
        EvaluationError: If the model fails, or gives NaN, on all that were tried.
    """
    _reject_unknown_ops(graph)
    try:
        plans = list(comparison_cases.generate_short_and_long_cases(graph))
    except EvaluationError as error:
        raise EvaluationError(f"{error}, or {_ADVICE}") from None
    if len(plans) == 1:
        plans *= 2  # A model of fixed sizes gets a second draw, as one may be lucky.
    cases, failures = [], []
    for plan in plans:
        try:
            cases.append(_first_usable_case(graph, plan))
        except EvaluationError as error:
            failures.append(str(error))
    if not cases:
        reason = failures[0] if failures else "no valid input sizes were found"
        raise EvaluationError(f"cannot measure the error of float16 on generated inputs ({reason}); {_ADVICE}")
    return cases


def _reject_unknown_ops(graph: Graph) -> None:
    for inner in graph.walk():
        for node in inner.nodes:
            if type(node.op) is ops.Opaque:
                raise EvaluationError(
                    f"cannot measure the error of float16 in a model with an unknown op, such as {node}; "
                    "define the op in a file for --ops"
                )


def _first_usable_case(graph: Graph, plan: comparison_cases.Case) -> Case:
    """Draw inputs until the float32 model gives numbers. Raise the first `EvaluationError` if it never does."""
    failures = []
    for distribution in STANDARD, POSITIVE:
        for feed in _candidate_feeds(graph, plan, distribution):
            try:
                expected = Run(graph).outputs(feed)
            except EvaluationError as error:
                failures.append(error)
                continue
            name = _unusable_output(expected, allows_nan=False)
            if name is None:
                parts = [format_sizes(plan.sizes), *(f"{flag}={number:g}" for flag, number in plan.flags.items())]
                description = ", ".join(filter(None, [*parts, distribution.description]))
                return Case(feed, plan.sizes, True, description or "at the model's fixed sizes", expected)
            failures.append(EvaluationError(f"the float32 model gives NaN or only infinities in output {name!r}"))
    raise failures[0]


def _unusable_output(outputs: Mapping[str, object], *, allows_nan: bool) -> str | None:
    """Return the name of an output on which no error can be measured, if there is one."""
    for name, data in outputs.items():
        for array in arrays_in(data):
            if array.dtype.kind != "f" or not array.size:
                continue
            if not np.isfinite(array).any() or (not allows_nan and np.isnan(array).any()):
                return name
    return None


def _candidate_feeds(
    graph: Graph, plan: comparison_cases.Case, distribution: Distribution
) -> Iterator[dict[str, object]]:
    """Yield the feeds that a comparison would try, each preceded by a more lifelike one if there is such."""
    rng = np.random.default_rng(0)
    for feed in plan.candidate_feeds(distribution):
        arrays = {name: x for name, x in feed.items() if isinstance(x, np.ndarray) and name not in plan.flags}
        longest = max(plan.sizes.values(), default=0) or max(
            (max(x.shape, default=1) for x in arrays.values()), default=1
        )
        lifelike: dict[str, Array] = {}
        for name, array in arrays.items():
            value = graph.value(name)
            if value.dtype.is_integer and array.ndim <= 1 and _is_length(value):
                # A length of 0 or 1 would mask out nearly all the data.
                lifelike[name] = np.full_like(array, min(longest, np.iinfo(array.dtype).max))
            elif value.dtype.is_float and "mask" in name.lower():
                lifelike[name] = np.asarray(rng.random(array.shape) > _MASKED_SHARE, array.dtype)
            elif value.dtype.is_float and _is_size_setting(graph, value, array.shape):
                # A large or negative factor, or a small divisor, could take all the memory there is.
                feed[name] = np.asarray(POSITIVE.draw(rng, array.shape), array.dtype)
        if lifelike:
            yield {**feed, **lifelike}
        yield feed


def _is_size_setting(graph: Graph, value: Value, shape: Sequence[int]) -> bool:
    return math.prod(shape) <= _MAX_SETTING_SIZE and value in graph.cached(size_determining_values)


def _is_length(source: Value) -> bool:
    """Return whether an integer input seems to give the lengths of padded sequences, by its name or by its use."""
    if "len" in source.name.lower():
        return True
    pending = [source]
    for value in pending:  # The list grows while it is read.
        for user, index in value.uses:
            if user.op.is_a((ops.LSTM, ops.GRU, ops.RNN)) and index == _SEQUENCE_LENS:
                return True
            if user.op.is_a(_ORDERINGS) and user.outputs[0].tensor_type.static_shape not in ((), (1,)):
                positions = user.inputs[1 - index].tensor
                return positions is None or positions.size > 1
            if index == 0 and (user.op.is_view or user.op.is_a(ops.Cast)):
                pending.append(user.outputs[0])
    return False
