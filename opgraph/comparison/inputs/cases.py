"""Chooses the *cases* of a comparison: the input sizes, and the values of the flags, at which to run the models.

A *flag* is an input that selects a branch of an If. Each combination of flags that leads to other branches gets up to
three sets of *typical* sizes from `ValidSizes.typical`. One of them is the *usual* set: a batch of 1, at full scale.
Further sets are added so that each size leaves every remainder when divided by 2, 3 and 4, since strides may round
differently for each, and so that each `SizeGoal`, such as that some branch runs, is met.

Runs must be affordable. The *load* of a run is its work or its memory as `Cost` predicts them, as a share of the most
that one run should take. Sizes are shrunk until the load is at most 1, if the model allows that.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opgraph.analysis import Cost
from opgraph.analysis.sizes.requirements import with_named_dims
from opgraph.analysis.sizes.valid import including_mixed
from opgraph.comparison.inputs.distributions import Distribution, find_thresholds
from opgraph.comparison.inputs.flags import find_flags, flag_combinations
from opgraph.comparison.inputs.generator import InputGenerator
from opgraph.comparison.inputs.sizes import SizeGoal, Sizes, branch_goals, sizes_for_goals, sizes_with_other_remainders
from opgraph.comparison.inputs.tables import ChangedTable
from opgraph.errors import EvaluationError, ShapeError, UsageError
from opgraph.graph import Graph, Value
from opgraph.graph.node import parameter_op
from opgraph.types import Array, ElementType
from opgraph.types.value_types import inner_tensor_type

# A load of 1 is this many multiply-accumulates, or this much memory at the peak.
_MAX_MACS = 2 * 10**10
_MAX_BYTES = 1 << 27
_NODE_LOAD = 1e-4  # The overhead of calling one kernel.
_MAX_LOAD_FOR_ALL_REMAINDERS = 0.1  # A costlier model is only tried at even and odd sizes.
# Sizes that cannot be made affordable give way to the usual ones if they are more than this many times as costly.
_MAX_LOAD_RATIO = 3

_LONG_SCALES = (8, 4, 2)  # A long case has the usual sizes times the first of these that is affordable.
_LONG_BATCHES = (16, 64, 512)
_MAX_LONG_LOAD = 0.25

_SHRINK_FACTOR = 0.6
_MAX_SHRINK_STEPS = 10

# A handful of numbers would show little, so a model that needs less memory than this gets larger batches.
_TINY_MODEL_BYTES = 1024
_TINY_MODEL_BATCH_FACTOR = 37


class _SizeTarget(NamedTuple):
    """The arguments of `ValidSizes.typical` for one set of sizes.

    Attributes:
        batch: The batch size to aim at.
        scale: A factor for the other sizes, relative to the usual ones.
        plain: Whether to prefer the sizes that the model is meant for, such as multiples of 32, to any that it accepts.
    """

    batch: int
    scale: float
    plain: bool


_SMALL_SIZES = _SizeTarget(batch=2, scale=0.5, plain=True)
_USUAL_SIZES = _SizeTarget(batch=1, scale=1.0, plain=True)
# The last target allows odd sizes, which strides and divisions round differently.
_SIZE_TARGETS = (_SMALL_SIZES, _USUAL_SIZES, _SizeTarget(batch=3, scale=0.3, plain=False))


class Case(NamedTuple):
    """One choice of sizes and flags, for which data can be drawn any number of times.

    Attributes:
        sizes: The size of each symbolic dim.
        flags: The value of each flag.
        load: The cost of one run, as a share of the most that a run should take.
        generator: Draws the data for the inputs other than the flags.
        flag_arrays: The flags as arrays of their inputs' types.
    """

    sizes: Sizes
    flags: dict[str, float]
    load: float
    generator: InputGenerator
    flag_arrays: dict[str, Array]

    def candidate_feeds(self, distribution: Distribution) -> Iterator[dict[str, object]]:
        """Yield alternative data for all the inputs. The caller must stop at the first that the model can run."""
        for feed in self.generator.candidate_feeds(distribution):
            yield {**feed, **self.flag_arrays}


def generate_cases(
    graph: Graph, tables: Sequence[ChangedTable], goals: Sequence[SizeGoal], *, distinct: bool
) -> Iterator[Case]:
    """Yield a few cases for each set of branches that the flags can select.

    Args:
        graph: The model whose inputs are to be made up.
        tables: The lookup tables in which the compared models differ. Inputs that index one favor its changed rows.
        goals: Conditions on the sizes. Each is met by some case, if affordable sizes for it are found.
        distinct: Whether different symbols should have different sizes, where the model allows.

    Raises:
        EvaluationError: If the rank or the element type of an input is unknown.
    """
    rng = np.random.default_rng(0)
    for specialized, cost, flags, flag_arrays in _specializations(graph):
        typical = _typical_sizes(cost, distinct)
        for sizes in [*typical, *_further_sizes(specialized, cost, typical, goals)]:
            load = _load(cost, sizes) + _overhead(specialized)
            yield Case(sizes, flags, load, InputGenerator(specialized, sizes, tables, rng), flag_arrays)


def generate_short_and_long_cases(graph: Graph) -> Iterator[Case]:
    """Yield up to three cases for each set of branches: a small one, the usual one, and a longer one if that is cheap.

    Raises:
        EvaluationError: If the rank or the element type of an input is unknown.
    """
    rng = np.random.default_rng(0)
    for specialized, cost, flags, flag_arrays in _specializations(graph):
        chosen = _short_and_long_sizes(cost)
        for index, sizes in enumerate(chosen):
            if sizes not in chosen[:index]:
                load = _load(cost, sizes) + _overhead(specialized)
                yield Case(sizes, flags, load, InputGenerator(specialized, sizes, (), rng), flag_arrays)


def _short_and_long_sizes(cost: Cost) -> list[Sizes]:
    valid = including_mixed(cost.valid_sizes)

    def if_cheap(batch: int, scale: float) -> list[Sizes]:
        """Return typical sizes in a list, or none if their cost is high or depends on the data."""
        sizes = valid.typical(batch=batch, scale=scale)
        if sizes is None or cost.at(sizes, check=False)["macs"] is None or _load(cost, sizes) > _MAX_LONG_LOAD:
            return []
        return [sizes]

    if valid.typical(scale=_LONG_SCALES[0]) == valid.typical():
        # The symbols are taken for batch sizes, but may be lengths, as in `[T, 4]`. So 1 and 2 are a last resort.
        by_batch = [sizes for batch in _LONG_BATCHES for sizes in if_cheap(batch, 1)]
        if len(by_batch) == len(_LONG_BATCHES):
            return by_batch
        longer = by_batch[:1]
    else:
        longer = next(filter(None, (if_cheap(1, scale) for scale in _LONG_SCALES)), [])
    found = [_shrink_until_affordable(cost, target, distinct=False) for target in (_SMALL_SIZES, _USUAL_SIZES)]
    return [*(sizes for sizes in found if sizes is not None), *longer]


def _overhead(graph: Graph) -> float:
    return sum(len(inner.nodes) for inner in graph.walk()) * _NODE_LOAD


def _specializations(graph: Graph) -> Iterator[tuple[Graph, Cost, dict[str, float], dict[str, Array]]]:
    """Yield for each set of branches the model with its flags bound, its cost, and the flags as numbers and arrays."""
    graph = with_named_dims(graph)
    for value in graph.required_inputs:
        tensor_type = inner_tensor_type(parameter_op(value).type)
        if tensor_type.known_dims is None or tensor_type.dtype is ElementType.DYNAMIC:
            raise EvaluationError(f"cannot make up input {value.name!r} of type {tensor_type}; declare its shape")

    seen_branches = set()
    for flags in flag_combinations(find_flags(graph)):
        # With the flags as constants, the valid sizes and the cost are those of the branches that they select.
        specialized = graph.clone() if flags else graph
        try:
            if flags:
                specialized.bind(flags)
            cost = Cost(specialized)
            branches = _reachable_subgraphs(specialized)
        except (ShapeError, UsageError):
            if not flags:
                raise
            continue  # These branches cannot run, or an input cannot hold its flag's value.
        if branches in seen_branches:
            continue
        seen_branches.add(branches)

        flag_arrays = {name: _flag_array(graph.value(name), number) for name, number in flags.items()}
        yield specialized, cost, flags, flag_arrays


def _flag_array(flag: Value, number: float) -> Array:
    return np.full(flag.tensor_type.static_shape or (), number, flag.dtype.numpy)


def _reachable_subgraphs(graph: Graph) -> tuple[tuple[bool, ...], ...]:
    """Return, for the graph and each one nested in it, which of its subgraphs can run. This identifies the branches."""
    reachable = []
    for inference in graph.infer().with_nested():
        bodies = [inference.body(node, subgraph) for node in inference.graph.nodes for subgraph in node.subgraphs]
        reachable.append(tuple(body is not None for body in bodies))
    return tuple(reachable)


def _typical_sizes(cost: Cost, distinct: bool) -> list[Sizes]:
    """Return valid sizes for each of the `_SIZE_TARGETS`, without duplicates."""
    usual_peak = cost.at(cost.valid_sizes.typical() or {}, check=False)["peak_bytes"]
    is_tiny = usual_peak is not None and usual_peak < _TINY_MODEL_BYTES
    typical: list[Sizes] = []
    for target in _SIZE_TARGETS:
        if is_tiny and target.batch > 1:
            target = target._replace(batch=target.batch * _TINY_MODEL_BATCH_FACTOR)
        sizes = _shrink_until_affordable(cost, target, distinct)
        if sizes is None:
            continue
        if _load(cost, sizes) > 1:
            # A model that has sizes baked in may accept odd or distinct sizes only if they are huge.
            usual = _shrink_until_affordable(cost, _USUAL_SIZES, distinct=False)
            if usual is not None and _load(cost, sizes) > _MAX_LOAD_RATIO * max(_load(cost, usual), 1):
                sizes = usual
        if sizes not in typical:
            typical.append(sizes)
    return typical


def _shrink_until_affordable(cost: Cost, target: _SizeTarget, distinct: bool) -> Sizes | None:
    """Return valid sizes near the target or below it with a load of at most 1, or else the cheapest that were seen.

    The result is None if no valid sizes are found.
    """
    too_costly = []
    for step in range(_MAX_SHRINK_STEPS):
        scale = target.scale * _SHRINK_FACTOR**step
        sizes = including_mixed(cost.valid_sizes).typical(
            batch=target.batch, scale=scale, distinct=distinct, plain=target.plain
        )
        if sizes is None:
            break
        if _load(cost, sizes) <= 1:
            return sizes
        too_costly.append(sizes)
    return min(too_costly, key=lambda sizes: _load(cost, sizes), default=None)


def _load(cost: Cost, sizes: Mapping[str, int]) -> float:
    """Return the work or the memory of a run, whichever is the greater share of its limit. An unknown one is 0."""
    totals = cost.at(sizes, check=False)
    return max((totals["macs"] or 0) / _MAX_MACS, (totals["peak_bytes"] or 0) / _MAX_BYTES)


def _further_sizes(graph: Graph, cost: Cost, typical: Sequence[Sizes], goals: Sequence[SizeGoal]) -> list[Sizes]:
    """Return affordable sizes for the remainders, branches and goals that the typical sizes leave out."""
    if not typical or not typical[0]:  # There are no valid sizes, or no symbols.
        return []
    # The searches start from the first of these, which is the cheapest that has no empty axis.
    planned = sorted(typical, key=lambda sizes: (0 in sizes.values(), _load(cost, sizes)))
    divisors = (2, 3, 4) if _load(cost, planned[0]) <= _MAX_LOAD_FOR_ALL_REMAINDERS else (2,)
    further = sizes_with_other_remainders(including_mixed(cost.valid_sizes), planned, divisors)
    all_goals = [*branch_goals(graph), *goals]
    thresholds = find_thresholds(graph)  # These are the constants that the model compares with or clips to.
    further += sizes_for_goals(all_goals, including_mixed(cost.valid_sizes), [*planned, *further], thresholds)
    return [sizes for sizes in further if _load(cost, sizes) <= 1]
