"""Sizes beside the typical ones: with other remainders, in other branches, and where two models' shapes part."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

from opgraph.analysis import ValidSizes
from opgraph.analysis.sizes.requirements import with_named_inputs
from opgraph.comparison.model_pair import pair_values
from opgraph.dims import Dim
from opgraph.graph import Graph, Value
from opgraph.types import TensorType

Sizes = dict[str, int]
Wish = tuple[Callable[[Mapping[str, int]], bool | None], frozenset[str]]
"""A test that some run's sizes should pass, and the symbols that it reads."""

_MAX_FORMULAS = 16
_NUMBERS = (*range(1, 66), *(2**power + step for power in range(7, 20) for step in (-1, 0, 1)))


def with_other_remainders(valid: ValidSizes, tried: Sequence[Sizes], divisors: Sequence[int]) -> list[Sizes]:
    """Sizes just above the first that was `tried`, at which each symbol leaves the remainders that it has not yet left.

    Each symbol steps from one valid size to the next, so a model that takes only multiples of 32 may get none.
    """
    found, sizes = list[Sizes](), tried[0]

    def remainder_count(name: str, divisor: int, *more: Sizes) -> int:
        return len({each[name] % divisor for each in (*tried, *found, *more)})

    for _ in range(max(divisors) - 1):
        lacking = [name for name in sizes if any(remainder_count(name, x) < x for x in divisors)]
        above = {name: valid.neighbours(sizes, name)[1] or sizes[name] + 1 for name in lacking}
        if (following := valid.nearest(sizes | above)) is None or following == sizes:
            break
        sizes = following
        if any(remainder_count(name, x, sizes) > remainder_count(name, x) for name in lacking for x in divisors):
            found.append(sizes)
    return found


def branch_conditions(graph: Graph) -> Iterator[Wish]:
    """For each subgraph, the sizes at which it runs."""
    for types in graph.infer().with_nested():
        for node in (node for node in types.graph.nodes if node.subgraphs):
            yield from ((runs.when.evaluate, runs.when.symbols) for runs in types.runs(node).values())


def unequal_shapes(first: Graph, second: Graph) -> list[Wish]:
    """The sizes at which the formulas of two models disagree, for an output or a tensor of one name in both."""
    first, second = with_named_inputs(first), with_named_inputs(second)
    inputs = _paired_dims(pair_values(first.required_inputs, second.required_inputs))
    meanings = {str(theirs): ours for ours, theirs in inputs if theirs.symbols == {str(theirs)}}
    by_name = {value.name: value for node in second.nodes for value in node.outputs}
    namesakes = [(x, by_name[x.name]) for node in first.nodes for x in node.outputs if x.name in by_name]
    formulas: dict[tuple[str, str], Wish] = {}
    for ours, theirs in _paired_dims([*pair_values(first.outputs, second.outputs), *namesakes]):
        if ours.is_known and theirs.is_known and theirs.symbols <= meanings.keys():
            renamed = theirs.substitute({name: meanings[name] for name in theirs.symbols})
            if str(ours) != str(renamed):
                formulas[str(ours), str(renamed)] = _inequality(ours, renamed)
    return list(formulas.values())[:_MAX_FORMULAS]


def _paired_dims(values: Sequence[tuple[Value, Value]]) -> Iterator[tuple[Dim, Dim]]:
    for x, y in values:
        if isinstance(x.type, TensorType) and isinstance(y.type, TensorType) and x.type.rank == y.type.rank:
            yield from zip(x.type.known_dims or (), y.type.known_dims or ())


def _inequality(ours: Dim, theirs: Dim) -> Wish:
    def holds(sizes: Mapping[str, int]) -> bool:
        x, y = ours.evaluate(sizes), theirs.evaluate(sizes)
        return x is not None and y is not None and x != y

    return holds, ours.symbols | theirs.symbols


def meeting(wishes: Sequence[Wish], valid: ValidSizes, tried: Sequence[Sizes], near: Sequence[float]) -> list[Sizes]:
    """Small valid sizes for the wishes that none of those `tried` meet. `near` has numbers that may be their bounds."""
    found = list[Sizes]()
    numbers = sorted(x for x in {*_NUMBERS, *(int(x) + step for x in near for step in (-1, 0, 1))} if 0 < x < 2**31)
    start = tried[0]
    nearest = cache(lambda name, number: valid.nearest(start | {name: number}))
    for holds, symbols in wishes:
        if all(holds(sizes) is False for sizes in (*tried, *found)):
            changes = ((name, number) for number in numbers for name in sorted(symbols & start.keys()))
            options = (nearest(name, number) for name, number in changes if holds(start | {name: number}))
            if sizes := next((sizes for sizes in options if sizes is not None and holds(sizes)), None):
                found.append(sizes)
    return found
