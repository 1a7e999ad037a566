"""Chooses the distributions from which the inputs of a comparison are drawn.

Standard normal data hides many differences. It never reaches the 6 of a Relu6, it makes an epsilon negligible, and it
is never exactly at the threshold that tells `>` from `>=`. So there are distributions of several scales and signs, and
some that are chosen by looking at the models: at their *thresholds*, which are the constants that they compare with or
clip to, and at what they do with their inputs.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.comparison.dependence import size_determining_values
from opgraph.comparison.inputs.tables import InputUses, find_input_uses
from opgraph.graph import Graph, Value
from opgraph.graph.node import parameter_op
from opgraph.ops.common.arrays import finite_range
from opgraph.types import Array, ElementType
from opgraph.types.value_types import inner_tensor_type

MAX_USUAL_COUNT = 6
"""The limit on integer inputs that may serve as sizes or counts, unless a distribution has a `count_value`."""

_MAX_COUNT_PRODUCT = 2048  # The limit on the product of all such integers, if there is a `count_value`.

_THRESHOLD_OPS = (
    ops.Clip, ops.Min, ops.Max, ops.Equal, ops.Less, ops.LessOrEqual, ops.Greater, ops.GreaterOrEqual,
)  # fmt: skip
_MAX_THRESHOLD_SIZE = 64  # A constant with more elements is not searched for thresholds.
_ROUND_NUMBERS = (0, 0.5, -0.5, 1, -1, 1.5, 2, 2.5)  # Sign, Round, Floor and their like jump at these.
_NON_FINITE = (np.nan, np.inf, -np.inf)

_MAX_SCALE = 1e10  # The cube of this still fits in a float32.
_MAX_NARROW_SCALE = 30  # A sum of such squares still fits in a float16.
_SPIKE_SHARE = 0.01
_ZERO_ROW_SHARE = 0.25


class Distribution(NamedTuple):
    """How to draw the elements of inputs.

    A distribution gives floats. If it `is_large`, they are rounded for integer inputs that are neither masks, indices
    nor counts. Otherwise such inputs get 0 or 1.

    Attributes:
        description: What a report calls such inputs. It is empty for the standard normal distribution.
        scale: The rough size of the elements.
        draw: Returns an array of floats, given a random generator and a shape.
        exact_values: Numbers that replace about half of the elements that were drawn.
        only_integers: Whether this is meant for integer inputs only. Float inputs are then standard normal.
        has_zero_rows: Whether whole rows are zero. Integers are then 1 where the floats are positive, and otherwise 0.
        count_value: If not 0, the value of all integers that serve as sizes or counts.
        has_mixed_case: Whether strings vary in case and punctuation. If not, they are digits and the model's own words.
    """

    description: str
    scale: float
    draw: Callable[[np.random.Generator, Sequence[int]], Array]
    exact_values: tuple[float, ...] = ()
    only_integers: bool = False
    has_zero_rows: bool = False
    count_value: int = 0
    has_mixed_case: bool = False

    @property
    def is_large(self) -> bool:
        return self.scale > 1


def _normal(scale: float) -> Distribution:
    return Distribution(f"inputs of size about {scale:g}", scale, lambda rng, shape: rng.normal(0, scale, shape))


def _uniform(low: float, high: float) -> Distribution:
    def draw(rng: np.random.Generator, shape: Sequence[int]) -> Array:
        return rng.uniform(low, high, shape)

    return Distribution(f"inputs from {low:g} to {high:g}", max(-low, high), draw)


STANDARD = _normal(1)._replace(description="")
POSITIVE = _uniform(0.5, 1)


def _draw_spikes(rng: np.random.Generator, shape: Sequence[int]) -> Array:
    """Draw an array in which a few elements dwarf the rest, so that they are still large after a normalisation."""
    numbers = rng.normal(0, 1, shape)
    is_spike = rng.random(shape) < _SPIKE_SHARE
    return np.asarray(numbers * np.where(is_spike, _MAX_NARROW_SCALE, 0.1))


def _draw_zero_rows(rng: np.random.Generator, shape: Sequence[int]) -> Array:
    """Draw an array in which some rows are all zeros, and so is the first sample if there are several."""
    one_per_row = [*shape[:-1], 1] if shape else []
    is_zero_row = rng.random(one_per_row) < _ZERO_ROW_SHARE
    numbers = np.where(is_zero_row, 0, rng.normal(0, 1, shape))
    if len(shape) > 1 and shape[0] > 1:
        numbers[0] = 0
    return numbers


def _draw_large_integers(rng: np.random.Generator, shape: Sequence[int]) -> Array:
    """Draw numbers of either sign and of up to 40 bits, so that some overflow each narrower integer type."""
    return np.asarray(rng.choice([-1, 1], shape) * 2 ** rng.uniform(0, 40, shape))


def choose_distributions(*graphs: Graph) -> list[Distribution]:
    """Return the distributions on which to compare these models besides `STANDARD`, the most ordinary first."""
    distributions = [_uniform(0, 1), _normal(8), _uniform(-4, 0), _normal(0.01)]
    if any(map(has_narrow_floats, graphs)):
        distributions += [_uniform(1, _MAX_NARROW_SCALE), _normal(_MAX_NARROW_SCALE)]
        # Data goes up to a few times the farthest threshold, and must still be finite as a float16.
        max_threshold = finite_range(np.dtype(np.float16))[1] / 8
    else:
        distributions += [_uniform(1, 255), _normal(100), _normal(10_000)]
        max_threshold = _MAX_SCALE

    thresholds = [number for number in find_thresholds(*graphs) if abs(number) <= max_threshold]
    farthest = max(map(abs, thresholds), default=0)
    if farthest > distributions[-1].scale:
        distributions += [_normal(2 * farthest), _uniform(0, 4 * farthest), _uniform(-4 * farthest, 0)]
    distributions.append(Distribution("inputs with a few large elements", _MAX_NARROW_SCALE, _draw_spikes))
    distributions += _special_distributions(graphs)
    distributions.append(Distribution("inputs with rows of zeros", 1, _draw_zero_rows, has_zero_rows=True))
    distributions.append(Distribution("inputs of zeros", 1, lambda _, shape: np.zeros(shape), has_zero_rows=True))

    exact_values = tuple(dict.fromkeys([*_ROUND_NUMBERS, *thresholds]))
    description = "inputs that include round numbers and the models' own thresholds"
    return [*distributions, _normal(2)._replace(description=description, exact_values=exact_values)]


def _special_distributions(graphs: Sequence[Graph]) -> list[Distribution]:
    """Return the distributions that are worth trying only because of what these models do with their inputs."""
    distributions = []
    if len({_casts_of_integer_inputs(graph) for graph in graphs}) > 1:
        distributions.append(Distribution("large integers", _MAX_SCALE, _draw_large_integers, only_integers=True))
    if any(map(_expects_non_finite_inputs, graphs)):
        distributions.append(STANDARD._replace(description="inputs with NaNs and infinities", exact_values=_NON_FINITE))
    if any(declared_dtype(value) is ElementType.STRING for value in graphs[0].required_inputs):
        distributions.append(STANDARD._replace(description="strings in mixed case", has_mixed_case=True))
    count = _count_past_thresholds(graphs)
    if count:
        description = f"counts of {count}"
        distributions.append(_normal(8)._replace(description=description, only_integers=True, count_value=count))
    return distributions


def _count_past_thresholds(graphs: Sequence[Graph]) -> int:
    """Return a value for the inputs that are counts, just past a threshold that only some of the models have.

    If one model caps the trips of a loop at 50 and the other at 100, this gives 101. It gives 0 if there is no such
    threshold that is both affordable and beyond the usual counts.
    """
    thresholds = [set(find_thresholds(graph)) for graph in graphs]
    unshared = set.union(*thresholds) - set.intersection(*thresholds)
    if not unshared:
        return 0
    graph = graphs[0]
    element_count = 0
    for value in graph.required_inputs:
        if value.dtype.is_integer and may_set_sizes(graph, value, find_input_uses(graph, value, {})):
            shape = value.tensor_type.static_shape
            element_count += _MAX_COUNT_PRODUCT if shape is None else math.prod(shape)
    if not element_count:
        return 0
    # The counts may be the dims of one tensor, so it is their product that must stay affordable.
    limit = _MAX_COUNT_PRODUCT ** (1 / element_count)
    return max((int(number) + 1 for number in unshared if MAX_USUAL_COUNT <= number < limit), default=0)


def may_set_sizes(graph: Graph, value: Value, uses: InputUses) -> bool:
    """Return whether the elements of an input may serve as sizes, axes or counts."""
    return uses.sets_sizes or value in graph.cached(size_determining_values)


def declared_dtype(value: Value) -> ElementType:
    """Return the element type of an input, or that of the tensors in it if it is a sequence, a map or an optional."""
    return inner_tensor_type(parameter_op(value).type).dtype


def _casts_of_integer_inputs(graph: Graph) -> frozenset[ElementType]:
    """Return the types that integer inputs are cast to, and in which large ones might not fit."""
    integer_inputs = [value for value in graph.required_inputs if value.dtype.is_integer]
    users = [user for value in integer_inputs for user, _ in value.uses]
    return frozenset(user.outputs[0].dtype for user in users if user.op.is_a(ops.Cast))


def _expects_non_finite_inputs(graph: Graph) -> bool:
    return any(user.op.is_a((ops.IsNaN, ops.IsInf)) for value in graph.required_inputs for user, _ in value.uses)


def find_thresholds(*graphs: Graph) -> list[float]:
    """Return the distinct finite constants that the models compare with or clip to, also in their subgraphs."""
    thresholds: list[float] = []
    for graph in graphs:
        for inner in graph.walk():
            outer_values = dict(zip(inner.placeholders, inner.captures))
            for node in inner.nodes:
                if node.op.is_a(_THRESHOLD_OPS):
                    for value in node.inputs:
                        if value is not None:
                            thresholds += _finite_numbers(outer_values.get(value, value))
    return list(dict.fromkeys(thresholds))


def _finite_numbers(value: Value) -> list[float]:
    """Return the finite elements of a small numeric constant. Any other value has none."""
    tensor = value.tensor
    if tensor is None or tensor.size > _MAX_THRESHOLD_SIZE or tensor.dtype is ElementType.STRING:
        return []
    numbers = tensor.numpy().astype(np.float64)
    return list(numbers[np.isfinite(numbers)].tolist())


def has_narrow_floats(graph: Graph) -> bool:
    """Return whether the model has activations in floats of 16 bits or fewer. Its weights do not count."""
    dtypes = {value.dtype for value in graph.required_inputs}
    for inner in graph.walk():
        dtypes.update(value.dtype for node in inner.nodes if node.operands for value in node.outputs)
    return any(dtype.is_float and dtype.numpy.itemsize <= 2 for dtype in dtypes)
