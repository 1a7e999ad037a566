"""Finds input sizes to try besides the typical ones, since two models may differ at some sizes only.

Pools that differ in `ceil_mode` agree at even lengths, so each symbol should leave every remainder by a few small
divisors. Other sizes are sought in order to meet a `SizeGoal`: that a branch runs, or that the two models' formulas for
some dim give different numbers.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from opgraph.analysis import ValidSizes
from opgraph.analysis.sizes.requirements import with_named_dims
from opgraph.analysis.sizes.valid import neighbours_of_each
from opgraph.comparison.model_pair import pair_values
from opgraph.dims import Dim
from opgraph.graph import Graph, Value
from opgraph.types import TensorType

Sizes = dict[str, int]
"""A size for each symbol in the inputs' shapes."""

_MAX_SHAPE_GOALS = 16
_SIZE_LIMIT = 2**31

# The sizes that are tried for a goal are all the small ones, and those around the larger powers of two.
_CANDIDATE_SIZES = (*range(1, 66), *(2**power + step for power in range(7, 20) for step in (-1, 0, 1)))


class SizeGoal(NamedTuple):
    """A condition that the input sizes should meet in at least one run.

    Attributes:
        holds: Says whether given sizes meet the condition, or gives None if the sizes alone do not decide that.
        symbols: The names of the symbols that the condition reads.
    """

    holds: Callable[[Mapping[str, int]], bool | None]
    symbols: frozenset[str]


def sizes_with_other_remainders(valid: ValidSizes, planned: Sequence[Sizes], divisors: Sequence[int]) -> list[Sizes]:
    """Return sizes just above `planned[0]`, at which the symbols leave remainders that they have not left so far.

    If only `L=64` is planned and the divisors are 2, 3 and 4, this gives 65, 66 and 67. Each symbol steps from one
    valid size to the next, so a model that takes only multiples of 32 never gets an odd size.
    """
    new_sizes: list[Sizes] = []

    def remainders_seen(name: str, divisor: int) -> set[int]:
        return {earlier[name] % divisor for earlier in (*planned, *new_sizes)}

    sizes = planned[0]
    for _ in range(max(divisors) - 1):
        names = [name for name in sizes if any(len(remainders_seen(name, divisor)) < divisor for divisor in divisors)]
        neighbours = neighbours_of_each(valid, sizes, names)
        next_larger = {name: next_valid or sizes[name] + 1 for name, (_, next_valid) in neighbours.items()}
        next_sizes = valid.nearest(sizes | next_larger)
        if next_sizes is None or next_sizes == sizes:
            break
        sizes = next_sizes
        pairs = itertools.product(next_larger, divisors)
        if any(sizes[name] % divisor not in remainders_seen(name, divisor) for name, divisor in pairs):
            new_sizes.append(sizes)
    return new_sizes


def branch_goals(graph: Graph) -> Iterator[SizeGoal]:
    """Yield for each subgraph, however deeply nested, the goal that it runs."""
    for inference in graph.infer().with_nested():
        for node in inference.graph.nodes:
            if node.subgraphs:
                for runs in inference.runs(node).values():
                    yield SizeGoal(runs.when.evaluate, runs.when.symbols)


def unequal_shape_goals(first: Graph, second: Graph) -> list[SizeGoal]:
    """Return a goal for each dim that has different formulas in two models: that the formulas give different numbers.

    The dims of the outputs are compared, and those of the tensors that have the same name in both models. The goals are
    in terms of the first model's symbols.
    """
    first, second = with_named_dims(first), with_named_dims(second)
    # For each symbol of the second model, this has the dim that the first model has on the same axis of the input.
    translation = {}
    for first_dim, second_dim in _pair_dims(pair_values(first.required_inputs, second.required_inputs)):
        is_bare_symbol = second_dim.symbols == {str(second_dim)}
        if is_bare_symbol:
            translation[str(second_dim)] = first_dim

    tensor_pairs = pair_values(first.outputs, second.outputs)
    second_by_name = {value.name: value for node in second.nodes for value in node.outputs}
    for node in first.nodes:
        tensor_pairs += [(value, second_by_name[value.name]) for value in node.outputs if value.name in second_by_name]

    goals: dict[tuple[str, str], SizeGoal] = {}
    for first_dim, second_dim in _pair_dims(tensor_pairs):
        if first_dim.is_known and second_dim.is_known and second_dim.symbols <= translation.keys():
            translated = second_dim.substitute({name: translation[name] for name in second_dim.symbols})
            if str(first_dim) != str(translated):
                goals[str(first_dim), str(translated)] = _inequality_goal(first_dim, translated)
    return list(goals.values())[:_MAX_SHAPE_GOALS]


def _pair_dims(pairs: Sequence[tuple[Value, Value]]) -> Iterator[tuple[Dim, Dim]]:
    """Yield the dims axis by axis, for each pair of tensors that have the same rank."""
    for x, y in pairs:
        if isinstance(x.type, TensorType) and isinstance(y.type, TensorType) and x.type.rank == y.type.rank:
            yield from zip(x.type.known_dims or (), y.type.known_dims or ())


def _inequality_goal(first: Dim, second: Dim) -> SizeGoal:
    def holds(sizes: Mapping[str, int]) -> bool:
        x, y = first.evaluate(sizes), second.evaluate(sizes)
        return x is not None and y is not None and x != y

    return SizeGoal(holds, first.symbols | second.symbols)


def sizes_for_goals(
    goals: Sequence[SizeGoal], valid: ValidSizes, planned: Sequence[Sizes], thresholds: Sequence[float]
) -> list[Sizes]:
    """Return small valid sizes for each goal that all the sizes so far are known to miss, where such can be found.

    The search starts from `planned[0]`, and changes one symbol at a time.

    Args:
        goals: The conditions to meet.
        valid: The sizes that the model accepts.
        planned: The sizes that are to be tried anyway.
        thresholds: Numbers that the model compares something with. A goal may begin to hold at one of them.
    """
    near_thresholds = {int(threshold) + step for threshold in thresholds for step in (-1, 0, 1)}
    candidates = sorted(size for size in {*_CANDIDATE_SIZES, *near_thresholds} if 0 < size < _SIZE_LIMIT)
    start = planned[0]

    @cache
    def nearest_valid(name: str, size: int) -> Sizes | None:
        return valid.nearest(start | {name: size})

    def search(goal: SizeGoal) -> Sizes | None:
        names = sorted(goal.symbols & start.keys())
        for size in candidates:
            for name in names:
                # Finding the nearest valid sizes is slow, so the goal is tested before that, and again on the result.
                if goal.holds(start | {name: size}):
                    sizes = nearest_valid(name, size)
                    if sizes is not None and goal.holds(sizes):
                        return sizes
        return None

    new_sizes: list[Sizes] = []
    for goal in goals:
        is_missed = all(goal.holds(sizes) is False for sizes in (*planned, *new_sizes))
        if is_missed and (goal_sizes := search(goal)):
            new_sizes.append(goal_sizes)
    return new_sizes
