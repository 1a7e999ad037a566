"""A few sizes at which some conditions hold. A counterexample among them spares the search for a proof."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from opgraph.dims.atoms import Atom, Symbol
from opgraph.dims.conditions import FALSE, Condition, ConditionKind
from opgraph.dims.expr import Dim, apply_function
from opgraph.dims.solver import SizeSet

_STEP = 97  # between the sizes of a point, and no multiple of a usual stride


class Point:
    """A size for each symbol. It keeps the values of the functions of them that it has worked out."""

    def __init__(self) -> None:
        self.values: dict[Atom, int] = {}

    def value_of(self, dim: Dim) -> int:
        values, total = self.values, 0
        for atoms, term in dim.terms.items():
            for atom in atoms:
                if atom not in values:
                    values[atom] = apply_function(atom, [self.value_of(operand) for operand in atom.operands])
                term *= values[atom]
            total += term
        return total

    def satisfies(self, condition: Condition) -> bool:
        if condition.kind is ConditionKind.ALL:
            return all(map(self.satisfies, condition.parts))
        if condition.kind is ConditionKind.ANY:
            return any(map(self.satisfies, condition.parts))
        value = self.value_of(condition.dim)
        return (
            value >= 0 if condition.kind is ConditionKind.GE else (value == 0) is (condition.kind is ConditionKind.EQ)
        )


def sample_points(sets: Mapping[Symbol, SizeSet], relations: Sequence[Condition]) -> list[Point]:
    """With the least sizes, with rising ones and with falling ones, as far as the relations allow."""
    if FALSE in relations or any(sizes.is_empty for sizes in sets.values()):
        return []
    places = {symbol: at for at, symbol in enumerate(sets)}
    due = defaultdict(list)  # each relation, by the last of its symbols
    for relation in (each for each in relations if each.variables):
        due[max(relation.variables, key=places.__getitem__)].append(relation)
    count = len(sets)
    wishes = [[0] * count, [_STEP * (at + 1) for at in range(count)]]
    if count > 1:
        wishes.append([_STEP * (count - at) + 1 for at in range(count)])
    return [point for wished in wishes if (point := _near(wished, sets, due)) is not None]


def _near(wished: list[int], sets: Mapping[Symbol, SizeSet], due: Mapping[Symbol, list[Condition]]) -> Point | None:
    """Chooses one size after the other, and never goes back."""
    point, chosen = Point(), list[int]()
    for wish, (symbol, sizes) in zip(wished, sets.items()):
        known = len(point.values)
        for size in _candidates(wish, sizes, chosen):
            point.values[symbol] = size
            if all(map(point.satisfies, due.get(symbol, ()))):
                chosen.append(size)
                break
            while len(point.values) > known:  # they rest on this size
                point.values.popitem()
        else:
            return None
    return point


def _candidates(wish: int, sizes: SizeSet, chosen: list[int]) -> Iterator[int]:
    """Relations mostly ask for a size that is small, or large, or the same as another, or the sum of two."""
    yield sizes.lower if wish <= sizes.lower else sizes.at_or_above(wish) or int(sizes.upper)
    others = (1, 0, 2, *chosen[-3:], sum(chosen[-2:]), _STEP**2)
    yield from filter(sizes.has, dict.fromkeys(others))
