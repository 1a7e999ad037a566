"""Inputs to try a model on."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from .. import ops
from ..analysis import Cost, with_named_inputs
from ..errors import EvaluationError, ShapeError, UsageError
from ..graph import Graph, Value, declaration
from ..passes import random_datum
from ..types import Array, Datum, ElementType, ValueType, tensor_inside
from ._flags import Setting, flags_of, settings

# Each is a batch, a share of the usual sizes, and whether they meet the plain rules; an odd size rounds otherwise.
_TRIALS = ((2, 0.5, True), (1, 1.0, True), (3, 0.3, False))
_MAX_MACS = 2 * 10**10
_MAX_BYTES = 1 << 27
_MAX_EXCESS = 3
_MIN_BYTES = 1024
_MANY = 37
_MAX_SHRINKINGS = 10


class Case(NamedTuple):
    """Where to try a model. `feeds` are alternatives, of which the first that it can run will do."""

    sizes: dict[str, int]
    flags: Setting
    feeds: Iterator[dict[str, Datum]]


def cases(graph: Graph, *, distinct: bool) -> Iterator[Case]:
    """A few for each branch that a flag selects."""
    graph, rng = with_named_inputs(graph), np.random.default_rng(0)
    for value in graph.required_inputs:
        kind = tensor_inside(declaration(value).type)
        if kind.known_dims is None or kind.dtype is ElementType.DYNAMIC:
            raise EvaluationError(f"cannot make up input {value.name!r} of type {kind}; declare its shape")
    seen = set()
    for flags in settings(flags_of(graph)):
        bound = graph.clone() if flags else graph
        try:
            if flags:
                bound.bind(flags)
            cost, course = Cost(bound), _course(bound)
        except (ShapeError, UsageError):
            if not flags:
                raise
            continue  # this branch cannot run, or the input cannot hold the value
        if course not in seen:
            seen.add(course)
            fixed = {name: _filled(graph.value(name), number) for name, number in flags.items()}
            for sizes in _sizes(cost, distinct):
                yield Case(sizes, flags, _feeds(bound, sizes, fixed, rng))


def _filled(flag: Value, number: float) -> Array:
    return np.full(flag.tensor_type.static_shape or (), number, flag.dtype.numpy)


def _course(graph: Graph) -> tuple[tuple[bool, ...], ...]:
    """Which subgraphs can run. Two values of a flag that agree in this need no trial each."""
    results = graph.infer().with_bodies()
    return tuple(
        tuple(types.body(node, x) is None for node in types.graph.nodes for x in node.subgraphs) for types in results
    )


def _sizes(cost: Cost, distinct: bool) -> list[dict[str, int]]:
    found: list[dict[str, int]] = []
    peak = cost.at(cost.valid_sizes.typical() or {})["peak_bytes"]
    is_tiny = peak is not None and peak < _MIN_BYTES
    for batch, scale, plain in _TRIALS:
        if is_tiny and batch > 1:  # a handful of numbers would show little
            batch *= _MANY
        sizes = _affordable(cost, batch, scale, distinct, plain)
        if sizes is not None and _load(cost, sizes) > 1:  # a model with sizes baked in may be odd only at huge ones
            usual = _affordable(cost, 1, 1, False, True)
            if usual is not None and _load(cost, sizes) > _MAX_EXCESS * max(_load(cost, usual), 1):
                sizes = usual
        if sizes is not None and sizes not in found:
            found.append(sizes)
    return found


def _affordable(cost: Cost, batch: int, scale: float, distinct: bool, plain: bool) -> dict[str, int] | None:
    """Shrinks the sizes until a run is cheap. If it never is, the cheapest that were seen."""
    tried = []
    for shrinkings in range(_MAX_SHRINKINGS):
        sizes = cost.valid_sizes.typical(batch=batch, scale=scale * 0.6**shrinkings, distinct=distinct, plain=plain)
        if sizes is None:
            break
        if _load(cost, sizes) <= 1:
            return sizes
        tried.append(sizes)
    return min(tried, key=lambda sizes: _load(cost, sizes), default=None)


def _load(cost: Cost, sizes: Mapping[str, int]) -> float:
    """The work or memory of a run, as a share of what a trial may take."""
    totals = cost.at(sizes)
    return max((totals["macs"] or 0) / _MAX_MACS, (totals["peak_bytes"] or 0) / _MAX_BYTES)


def _feeds(
    graph: Graph, sizes: Mapping[str, int], fixed: Mapping[str, Array], rng: np.random.Generator
) -> Iterator[dict[str, Datum]]:
    """Integers that index a table range over it. Others are first like a padded mask, then all ones, then zeros."""

    def datum(kind: ValueType) -> Datum:
        return random_datum(kind, lambda dim: 2 if (size := dim.evaluate(sizes)) is None else size, rng)

    feed = {value.name: datum(declaration(value).type) for value in graph.required_inputs}
    masks = {}
    for value in graph.required_inputs:
        array = feed[value.name]
        if isinstance(array, np.ndarray) and array.dtype.kind in "biu":
            if (count := _table_size(graph, value, sizes)) is not None:
                most = min(count, int(ops.finite_range(array.dtype)[1]))
                feed[value.name] = np.asarray(rng.integers(0, most, array.shape), array.dtype)
            elif array.dtype == np.uint8 and array.ndim > 2:  # an image
                feed[value.name] = rng.integers(0, 256, array.shape, np.uint8)
            else:
                masks[value.name] = array
    for fill in (_padded, np.ones_like, np.zeros_like) if masks else (_padded,):
        yield {**feed, **{name: fill(array) for name, array in masks.items()}, **fixed}


def _padded(like: Array) -> Array:
    """A mask whose last sample is a quarter shorter. Of any other rank, the zeros and ones that were drawn."""
    if like.ndim != 2:
        return like
    mask = np.ones_like(like)
    mask[-1:, mask.shape[1] - mask.shape[1] // 4 :] = 0
    return mask


def _table_size(graph: Graph, indices: Value, sizes: Mapping[str, int]) -> int | None:
    """The least size of the axes that an input indexes, as it is or only moved about."""
    types, counts, reached = graph.infer(), [], [indices]
    for value in reached:
        for node, at in value.uses:
            if not at and (node.op.is_view or node.op.is_a(ops.Cast)) and node.outputs[0].dtype.is_integer:
                reached.append(node.outputs[0])
            doubts = (
                doubt for doubt in types.of(node).doubts if doubt.subject == value.local_type and not doubt.divisor
            )
            counts += [doubt.high.evaluate(sizes) for doubt in doubts]
    highest = min((count for count in counts if count is not None), default=None)
    return None if highest is None or highest < 0 else highest + 1
