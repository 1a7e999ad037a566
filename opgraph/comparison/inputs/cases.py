"""The input sizes, and the values of flags, at which to try a model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opgraph.analysis import Cost
from opgraph.analysis.sizes.requirements import with_named_inputs
from opgraph.comparison.inputs.flags import Setting, find_flags, settings
from opgraph.comparison.inputs.generator import Distribution, InputMaker, thresholds
from opgraph.comparison.inputs.sizes import Sizes, Wish, branch_conditions, meeting, with_other_remainders
from opgraph.comparison.inputs.tables import ChangedTable
from opgraph.errors import EvaluationError, ShapeError, UsageError
from opgraph.graph import Graph, Value
from opgraph.graph.node import parameter_op
from opgraph.types import Array, ElementType
from opgraph.types.value_types import inner_tensor_type

# Each is a batch, a share of the usual sizes, and whether they meet the plain rules; an odd size rounds otherwise.
_TRIALS = ((2, 0.5, True), (1, 1.0, True), (3, 0.3, False))
_MAX_MACS = 2 * 10**10
_MAX_BYTES = 1 << 27
_MAX_EXCESS = 3
_MIN_BYTES = 1024
_MANY = 37
_MAX_SHRINKINGS = 10
_NODE_LOAD = 1e-4  # the time to call one kernel, as a share of what a trial may take
_LOAD_FOR_ALL_REMAINDERS = 0.1


class Case(NamedTuple):
    """Where to try a model. `load` is the cost of a run, as a share of what a trial may take."""

    sizes: dict[str, int]
    flags: Setting
    load: float
    maker: InputMaker
    flag_arrays: dict[str, Array]

    def feeds(self, distribution: Distribution) -> Iterator[dict[str, object]]:
        """Alternatives, of which the first that the model can run will do."""
        return ({**feed, **self.flag_arrays} for feed in self.maker.feeds(distribution))


def cases(
    graph: Graph, tables: Sequence[ChangedTable] = (), wishes: Sequence[Wish] = (), *, distinct: bool
) -> Iterator[Case]:
    """A few for each branch that a flag selects. Indices read the changed rows of `tables` first.

    Each of the `wishes` is met by the sizes of some case, if affordable ones are found.
    """
    graph, rng = with_named_inputs(graph), np.random.default_rng(0)
    for value in graph.required_inputs:
        kind = inner_tensor_type(parameter_op(value).type)
        if kind.known_dims is None or kind.dtype is ElementType.DYNAMIC:
            raise EvaluationError(f"cannot make up input {value.name!r} of type {kind}; declare its shape")
    seen = set()
    for flags in settings(find_flags(graph)):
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
            typical = _sizes(cost, distinct)
            node_count = sum(len(inner.nodes) for inner in bound.walk())
            for sizes in [*typical, *_further_sizes(bound, cost, typical, wishes)]:
                load = _load(cost, sizes) + node_count * _NODE_LOAD
                yield Case(sizes, flags, load, InputMaker(bound, sizes, tables, rng), fixed)


def _filled(flag: Value, number: float) -> Array:
    return np.full(flag.tensor_type.static_shape or (), number, flag.dtype.numpy)


def _course(graph: Graph) -> tuple[tuple[bool, ...], ...]:
    """Which subgraphs can run. Two values of a flag that agree in this need no trial each."""
    results = graph.infer().with_nested()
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


def _further_sizes(graph: Graph, cost: Cost, typical: Sequence[Sizes], wishes: Sequence[Wish]) -> list[Sizes]:
    """Affordable sizes for what the typical ones leave out. Where runs are dear, the only remainders are those by 2."""
    if not typical or not typical[0]:
        return []
    tried = sorted(typical, key=lambda sizes: (0 in sizes.values(), _load(cost, sizes)))
    divisors = (2, 3, 4) if _load(cost, tried[0]) <= _LOAD_FOR_ALL_REMAINDERS else (2,)
    found = with_other_remainders(cost.valid_sizes, tried, divisors)
    found += meeting([*branch_conditions(graph), *wishes], cost.valid_sizes, [*tried, *found], thresholds(graph))
    return [sizes for sizes in found if _load(cost, sizes) <= 1]
