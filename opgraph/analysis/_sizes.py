"""Which input sizes a model accepts."""

import itertools
import operator
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from ..dims import INF, Origin, SizeSet, at_least, holds, substitute, symbol as unbounded, values_of, wrap
from ..errors import UsageError, no_such
from ..graph import Graph, Node, Strength, declared_type, name_anonymous_dims
from ..ops import Call, Foreign
from ..passes import distrusting_hints
from ..types import TensorType, dims_in, tensor_inside
from ._rules import Constraint, Reduction, SizeRule

# How many values near the given ones are tried to satisfy a tie, by the number of symbols changed at once.
_CANDIDATES = {1: 8192, 2: 400, 3: 48}


def with_named_inputs(graph: Graph) -> Graph:
    """The graph, or a copy in which anonymous input dims have names."""
    types = map(declared_type, graph.inputs)
    if all(dim.is_known for kind in types if isinstance(kind, TensorType) for dim in dims_in(kind)):
        return graph
    graph = graph.clone()
    name_anonymous_dims(graph)
    return graph


class ValidSizes:
    """The answer of `valid_sizes`. Sizes are given by symbol; one that is left out may take any value that works."""

    def __init__(self, graph: Graph) -> None:
        graph = with_named_inputs(graph)
        self._symbols = graph._symbols()
        self._weak: set[Constraint] = set()
        self._types: dict[Node, list[Any]] = {}
        found: dict[Any, Constraint] = {}
        with distrusting_hints(graph):
            graph._infer()
            for value in graph.inputs:
                for dim in dims_in(declared_type(value)):
                    if dim.lower < 0:
                        found[dim] = Constraint(at_least(dim, 0), value.node, "a size must not be negative")
            for node in graph.nodes:
                for condition, reason, strength in node._requirements:
                    if (condition, strength) not in found:
                        found[condition, strength] = constraint = Constraint(condition, node, reason)
                        self._types[node] = [value and value._type for value in node.inputs]
                        if strength is not Strength.ALWAYS:
                            self._weak.add(constraint)
            self.unknowns: tuple[str, ...] = tuple(dict.fromkeys(_unknowns(graph)))
            """Why sizes that break no rule may still fail."""
        for symbol in self._symbols.values():
            user = next(v.node for v in graph.inputs if any(symbol in d.variables for d in dims_in(declared_type(v))))
            if symbol.lower or symbol.upper < INF:
                free = unbounded(symbol.name)
                declared = at_least(free, int(symbol.lower)) & at_least(int(min(symbol.upper, 2**63)), free)
                found = {symbol: Constraint(declared, user, "it is declared so"), **found}
        self.constraints: tuple[Constraint, ...] = tuple(found.values())
        """Every recorded condition, in the order in which the nodes run."""

    @property
    def symbols(self) -> tuple[str, ...]:
        """The symbols of the inputs."""
        return tuple(self._symbols)

    @cached_property
    def _checkable(self) -> list[Constraint]:
        known = set(self._symbols.values())
        return [c for c in self.constraints if c.condition.variables <= known]

    @cached_property
    def _exact(self) -> Reduction:
        return Reduction(self._symbols.values(), self._checkable)

    @cached_property
    def _shown(self) -> Reduction:
        """Alternatives for empty tensors can hide a simple rule, so they are left out where they do."""
        if self._exact.ties:
            positive = Reduction(self._symbols.values(), self._checkable, least=1)
            if not positive.is_empty and [tie for tie, _ in positive.ties] != [tie for tie, _ in self._exact.ties]:
                return positive
        return self._exact

    @property
    def rules(self) -> tuple[SizeRule, ...]:
        """The shortest statement for each restricted symbol, then the conditions that tie several together."""
        return tuple(self._shown.rules())

    @property
    def assumes_nonempty(self) -> bool:
        """Whether `rules` speak only of sizes from 1 on. `accepts` is exact at 0 too."""
        return self._shown is not self._exact

    def _checked(self, sizes: Mapping[str, int]) -> dict[str, int]:
        for name, size in sizes.items():
            if name not in self._symbols:
                raise no_such("symbol", name, self._symbols)
            if not hasattr(size, "__index__") or not 0 <= operator.index(size) < 2**63:
                raise UsageError(f"{name} must be an integer from 0 to 2**63 - 1, found {size!r}")
        return {name: operator.index(size) for name, size in sizes.items()}

    def violations(self, sizes: Mapping[str, int]) -> list[Constraint]:
        """The constraints that these sizes break, the first to fail first."""
        given = self._checked(sizes)
        if len(given) < len(self._symbols) and self._search(given, fixed=set(given)) is None:
            given = self._filled(given) | given
        return [constraint for constraint in self.constraints if constraint.condition.evaluate(given) is False]

    def accepts(self, sizes: Mapping[str, int]) -> bool | None:
        """True or False; None if no objection was found, but not everything could be checked."""
        given = self._checked(sizes)
        complete = given if len(given) == len(self._symbols) else self._search(given, fixed=set(given))
        answer: bool | None = None if self.unknowns else True
        for constraint in self.constraints:
            result = constraint.condition.evaluate(complete or given)
            if result is False:
                return None if constraint in self._weak else False
            if result is None:
                answer = None
        if complete is None:
            narrowed = [
                attrs.evolve(c, condition=_at(c.condition, given)) for c in self._checkable if c not in self._weak
            ]
            return False if Reduction(self._symbols.values(), narrowed).is_empty else None
        return answer

    def nearest(self, sizes: Mapping[str, int]) -> dict[str, int] | None:
        """Sizes for the same symbols that break no rule, as near as can be found; None if none are."""
        given = self._checked(sizes)
        found = self._search(given, fixed=set(given)) or self._search(given, fixed=set())
        return None if found is None else {name: found[name] for name in given}

    def neighbours(self, sizes: Mapping[str, int], symbol: str) -> tuple[int | None, int | None]:
        """The nearest valid values of one symbol below and above its own, given the other sizes."""
        given = self._checked(sizes)
        if symbol not in given:
            raise no_such("symbol", symbol, given)
        base = self._filled(given)
        values = np.array(self._around(symbol, given[symbol], _CANDIDATES[1]), np.int64)
        tied = [c for c in self._checkable if symbol in c.condition.symbols and c.condition.symbols <= given.keys()]
        values = values[self._passing(tied, base | {symbol: values}, values.shape)].tolist()
        return max((v for v in values if v < given[symbol]), default=None), min(
            (v for v in values if v > given[symbol]), default=None
        )

    def examples(self, count: int = 3) -> list[dict[str, int]]:
        """Up to `count` different sets of sizes that break no rule, small ones first."""
        found: list[dict[str, int]] = []
        for scale in itertools.islice(itertools.count(1), 2 * count + 4):
            # The symbols differ, so that mixing two of them up shows.
            wanted = {
                name: max(self._set(name).lower, 1) * scale + at % 3 * (scale - 1)
                for at, name in enumerate(self._symbols)
            }
            if (sizes := self._search(wanted, fixed=set())) is not None and sizes not in found:
                found.append(sizes)
            if len(found) == count:
                break
        return found

    def _set(self, name: str) -> SizeSet:
        return self._shown.sets[self._symbols[name]]

    def _around(self, name: str, size: int, count: int) -> list[int]:
        """Members of a symbol's set, nearest first. Ties go up, and 0 comes last."""
        sizes = self._set(name)
        found = []
        for step, sign in (sizes.at_or_above, 1), (sizes.at_or_below, -1):
            at: int | None = size
            for _ in range(count // 2 + 1):
                if at is None or (at := step(at)) is None:
                    break
                found.append(at)
                at += sign
        return sorted(set(found), key=lambda value: (value == 0, abs(value - size), -value))

    def _filled(self, given: dict[str, int]) -> dict[str, int]:
        return {name: next(iter(self._around(name, given.get(name, 1), 2)), 0) for name in self._symbols}

    def _passing(self, constraints: list[Constraint], sizes: dict[str, Any], shape: tuple[int, ...]) -> Any:
        values = {self._symbols[name]: size for name, size in sizes.items()}
        passing = np.ones(shape, bool)
        for constraint in constraints:
            passing &= holds(constraint.condition, values)
        return passing

    def _search(self, given: dict[str, int], fixed: set[str]) -> dict[str, int] | None:
        """Values for all symbols that break no constraint: each one's nearest, then changes that mend the ties."""
        sizes = self._filled(given) | {name: given[name] for name in fixed}
        if any(not self._symbols[name].lower <= sizes[name] <= self._symbols[name].upper for name in fixed):
            return None
        for at, constraint in enumerate(self._checkable):
            if not constraint.condition.evaluate(sizes):
                movable = sorted(constraint.condition.symbols - fixed, key=lambda name: (name in given, name))
                if (mended := self._mend(sizes, movable, self._checkable[: at + 1], given)) is None:
                    return None
                sizes |= mended
        return sizes

    def _mend(self, sizes: dict[str, int], movable: list[str], constraints: list[Constraint], given: Any) -> Any:
        for count, width in _CANDIDATES.items():
            options = []
            for names in itertools.islice(itertools.combinations(movable, count), 12):
                grids = np.meshgrid(
                    *(np.array(self._around(n, sizes[n], width), np.int64) for n in names), indexing="ij"
                )
                passing = self._passing(constraints, sizes | dict(zip(names, grids)), grids[0].shape)
                if passing.any():
                    costs = sum(
                        abs(g - sizes[n]) * (1 if n in given else 1e-6) + 1e12 * (g == 0) for n, g in zip(names, grids)
                    )
                    best = np.where(passing, costs, np.inf).argmin()
                    options.append(
                        (np.ravel(costs)[best], {name: int(grid.flat[best]) for name, grid in zip(names, grids)})
                    )
            if options:
                return min(options, key=lambda option: option[0])[1]
        return None

    def shapes_at(self, node: Node, sizes: Mapping[str, int]) -> list[str]:
        """A constrained node's input shapes at these sizes."""
        shapes = (tensor_inside(kind).shape for kind in self._types.get(node, ()) if kind is not None)
        return [str(shape if shape.rank is None else [dim.substitute(sizes) for dim in shape]) for shape in shapes]

    def __str__(self) -> str:
        return "\n".join(map(str, self.rules)) or ("no objection found" if self.unknowns else "any sizes")

    def __repr__(self) -> str:
        return f"<ValidSizes: {'; '.join(str(self).splitlines())}>"


def _at(condition: Any, sizes: dict[str, int]) -> Any:
    return substitute(condition, {s: wrap(size) for s, size in values_of(condition.variables, sizes).items()})


def _unknowns(graph: Graph) -> Iterator[str]:
    for node in (node for inner in graph._walk() for node in inner.nodes):
        op = node.op
        body = op.body(node._input_types()) if isinstance(op, Call) else None
        if body is not None:
            yield from body._cached(
                "unknown ops", lambda g: list(dict.fromkeys(text for text in _unknowns(g) if text.startswith("the op")))
            )
        elif isinstance(op, Foreign):
            yield f"the op {op.name} is not checked"
    lost: set[Any] = set()
    for node in (*(value.node for value in graph.inputs), *graph.nodes):
        for value in node.outputs:
            if value._type is None or getattr(value._type, "static_shape", None) is not None:
                continue
            kinds = getattr(value._type, "items", None) or [value._type]
            causes: set[Any] = {
                s for kind in kinds for dim in dims_in(kind) for s in dim.variables if s.origin is not Origin.INPUT
            }
            if tensor_inside(value._type).known_dims is None and getattr(value._type, "length", None) != 0:
                causes.add("rank")
            if causes - lost and not isinstance(node.op, Foreign):
                depends = any(getattr(cause, "origin", None) in (Origin.DATA, Origin.VALUE) for cause in causes - lost)
                yield f"{node} gives a size that {'depends on the data' if depends else 'is not known'}"
            lost |= causes


def valid_sizes(graph: Graph) -> ValidSizes:
    """Which sizes of the inputs the graph accepts, worked out without running it."""
    return ValidSizes(graph)
