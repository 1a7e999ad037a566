"""Which input sizes a model accepts."""

import operator
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import attrs

from opgraph.analysis.sizes.assumptions import follows_from, symbolic_shapes, tightest, too_large
from opgraph.analysis.sizes.branches import BranchRules, branch_rules, chosen_by_data
from opgraph.analysis.sizes.constraints import Constraint, SizeRule, SolvedConstraints, plain_set
from opgraph.analysis.sizes.defaults import Habits
from opgraph.analysis.sizes.doubts import Check, Doubts
from opgraph.analysis.sizes.search import Search
from opgraph.analysis.value_range import Run
from opgraph.dims import Condition, Dim, at_least, equal, symbol as unbounded
from opgraph.dims.atoms import INF, Symbol
from opgraph.dims.conditions import all_of, substitute
from opgraph.dims.expr import as_dim, from_atom, values_by_symbol
from opgraph.dims.facts import Facts
from opgraph.dims.magnitude import INT64_SIZES, rewrite_assumptions
from opgraph.dims.parser import parse_formula
from opgraph.dims.solver import SizeSet
from opgraph.errors import UsageError, unknown_name_error
from opgraph.graph import Graph, Node
from opgraph.graph.editing.interface import input_symbols, name_anonymous_dims
from opgraph.graph.inference.assumptions import RecordedAssumption, gather_assumptions
from opgraph.graph.inference.cache import rewrite_limits, solution_of
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.model import depends_on_data
from opgraph.graph.inference.session import Requirement, Strength, depends_only_on_inputs
from opgraph.graph.leaves import Parameter
from opgraph.graph.node import parameter_op
from opgraph.graph.traversal import ancestors
from opgraph.types import TensorType, ValueType
from opgraph.types.value_types import dims_in, inner_tensor_type, map_dims

_Need = tuple[Node, Requirement]


def with_named_inputs(graph: Graph) -> Graph:
    """The graph, or a copy in which anonymous input dims have names."""
    types = (parameter_op(value).type for value in graph.inputs)
    if all(dim.is_known for kind in types if isinstance(kind, TensorType) for dim in dims_in(kind)):
        return graph
    graph = graph.clone()
    name_anonymous_dims(graph)
    return graph


def data_dependent_symbols(types: Inference) -> tuple[str, ...]:
    """The names of the sizes, and of the numbers of trips, that depend on the data."""
    sizes: set[Dim] = set()
    for each in types.with_nested():
        sizes.update(dim for kind in each.all_types() for dim in dims_in(kind))
        sizes.update(runs.times for node in each.graph.nodes if node.subgraphs for runs in each.runs(node).values())
    return tuple(sorted({symbol.name for size in sizes for symbol in size.variables if depends_on_data(symbol)}))


class ValidSizes:
    """The answer of `valid_sizes`. Sizes are given by symbol; one that is left out may take any value that works."""

    def __init__(self, graph: Graph) -> None:
        graph = with_named_inputs(graph)
        types = graph.infer(hints=False)
        self._symbols = input_symbols(graph)
        self._inputs = [inner_tensor_type(types.type(value)) for value in graph.required_inputs]
        self._data_symbols = data_dependent_symbols(types)
        self._weak: set[Constraint] = set()
        self._types: dict[Node, list[ValueType]] = {}
        found: dict[Hashable, Constraint] = {}
        for value in graph.inputs:
            for dim in dims_in(types.type(value)):
                if dim.lower < 0:
                    found[dim] = Constraint(at_least(dim, 0), value.node, "a size must not be negative")
        *earlier, last = solution_of(graph, hints=False).rounds if graph.parent is None else [types]
        doubts = Doubts(last)
        # The last inference rests on what the earlier ones need, and says anew all that they could not.
        needs = [need for each in earlier for need in each.requirements() if depends_only_on_inputs(need[1].condition)]
        needs += _in_order(graph, last.requirements(), doubts.requirements)
        self._first_needs = {(node, need.condition) for node, need in types.requirements()}
        for node, (condition, reason, strength) in needs:
            if (condition, strength) not in found:
                found[condition, strength] = constraint = Constraint(condition, node, reason)
                self._note_inputs(node, types)
                if strength is not Strength.ALWAYS:
                    self._weak.add(constraint)
        self._assumed = [found for each in (*earlier, last) for found in gather_assumptions(each, doubts.assumptions)]
        self._shapes, self._limits = symbolic_shapes(last), last.limits
        uncheckable = (each for each in self._assumed if not depends_only_on_inputs(each.condition))
        doubts.unknowns += map(str, tightest(uncheckable))
        self._checks, self._is_sure = doubts.checks, not doubts.unknowns
        for check in self._checks:
            self._note_inputs(check.node, types)
        self.unknowns: tuple[str, ...] = tuple(dict.fromkeys([*doubts.unknowns, *map(str, self._checks)]))
        """Why sizes that break no rule may still fail."""
        for symbol in self._symbols.values():
            if symbol.lower or symbol.upper < INF:
                user = next(v.node for v in graph.inputs if any(symbol in d.variables for d in dims_in(types.type(v))))
                free = unbounded(symbol.name)
                declared = at_least(free, int(symbol.lower)) & at_least(int(min(symbol.upper, 2**63)), free)
                found = {symbol: Constraint(declared, user, "it is declared so"), **found}
        self.constraints: tuple[Constraint, ...] = tuple(found.values())
        """Every recorded condition, in the order in which the nodes run."""
        self.branches: tuple[BranchRules, ...] = ()
        """What each branch that the data may choose needs beyond `rules`."""
        if any(chosen_by_data(last)):
            symbols = list(self._symbols.values())
            self.branches = tuple(branch_rules(last, symbols, self._checkable, int(self.assumes_nonempty)))

    def _note_inputs(self, node: Node, types: Inference) -> None:
        if node.graph is types.graph:
            self._types[node] = [types.type(value) for value in node.inputs if value is not None]

    @property
    def symbols(self) -> tuple[str, ...]:
        """The symbols of the inputs."""
        return tuple(self._symbols)

    @property
    def assumptions(self) -> tuple[Constraint, ...]:
        """The limits on the sizes that the formulas rest on. Past one, the model may run, but the rules say nothing."""
        return tightest(each for each in self._assumed if depends_only_on_inputs(each.condition))

    @cached_property
    def _checkable(self) -> list[Constraint]:
        known = set(self._symbols.values())
        return [c for c in self.constraints if c.condition.variables <= known]

    @cached_property
    def _exact(self) -> SolvedConstraints:
        return SolvedConstraints(self._symbols.values(), self._checkable)

    @cached_property
    def _shown(self) -> SolvedConstraints:
        """Alternatives for empty tensors can hide a simple rule, so they are left out where they do."""
        if self._exact.ties:
            positive = SolvedConstraints(self._symbols.values(), self._checkable, least=1)
            if not positive.is_empty and [tie for tie, _ in positive.ties] != [tie for tie, _ in self._exact.ties]:
                return positive
        return self._exact

    @property
    def rules(self) -> tuple[SizeRule, ...]:
        """The shortest statement for each restricted symbol, then the conditions that tie several together."""
        return self._rules

    @cached_property
    def _rules(self) -> tuple[SizeRule, ...]:
        return tuple(rule for rule in self._shown.rules() if not self._is_told_by_branch(rule))

    def _is_told_by_branch(self, rule: SizeRule) -> bool:
        """That all of one branch's rules, or all of another's, must hold reads better in `branches`."""
        choices = {branch.node for branch in self.branches}
        is_compound = any(part.parts for each in rule.constraints for part in each.condition.parts)
        return len(rule.symbols) > 1 and is_compound and all(each.node in choices for each in rule.constraints)

    @property
    def assumes_nonempty(self) -> bool:
        """Whether `rules` speak only of sizes from 1 on. `accepts` is exact at 0 too."""
        return self._shown is not self._exact

    @property
    def doubtful_labels(self) -> tuple[str, ...]:
        """The symbols whose names read as formulas of other symbols, which the model's conditions do not bear out."""
        symbols = {name: from_atom(symbol) for name, symbol in self._symbols.items()}
        found = []
        for name, size in symbols.items():
            formula = parse_formula(name)
            if formula is not None and formula.symbols <= symbols.keys() - {name}:
                facts = Facts(self._shown.sets.items(), tuple(tie for tie, _ in self._shown.ties))
                if not facts.decide(equal(size, formula.substitute(symbols))):
                    found.append(name)
        return tuple(found)

    @property
    def fixed(self) -> dict[str, int]:
        """The symbols that only one size works for."""
        return {name: sizes.lower for name, sizes in self._search.sets.items() if sizes.lower == sizes.upper}

    def _checked(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """The sizes of the inputs' symbols. Any others must be sizes that depend on the data."""
        for name, size in sizes.items():
            if name not in self._symbols and name not in self._data_symbols:
                raise unknown_name_error("symbol", name, [*self._symbols, *self._data_symbols])
            if not hasattr(size, "__index__") or not 0 <= operator.index(size) < 2**63:
                raise UsageError(f"{name} must be an integer from 0 to 2**63 - 1, found {size!r}")
        return {name: operator.index(size) for name, size in sizes.items() if name in self._symbols}

    def exceeded(self, sizes: Mapping[str, int]) -> list[Constraint]:
        """The `assumptions` that these sizes do not meet, or else the first tensor that would be too large to exist."""
        self._checked(sizes)
        return list(tightest(self._exceeded(sizes)))

    def _exceeded(self, sizes: Mapping[str, int]) -> list[RecordedAssumption]:
        sizes = {name: operator.index(size) for name, size in sizes.items()}  # numpy's integers would wrap
        broken = {each for each in self._assumed_conditions if each.evaluate(sizes) is False}
        if not broken:
            return too_large(self._shapes, sizes)[:1]
        return [each for each in self._assumed if each.condition in broken]

    @cached_property
    def _assumed_conditions(self) -> set[Condition]:
        return {each.condition for each in self._assumed}

    def _unaffected(
        self, constraints: Sequence[Constraint], exceeded: Sequence[RecordedAssumption]
    ) -> list[Constraint]:
        """Those of the constraints that rest on none of the exceeded assumptions.

        A condition from the first inference rests only on the nodes upstream. Any other may rest on the whole model.
        """
        if not exceeded:
            return list(constraints)
        sources = {each.outer_node for each in exceeded}
        return [
            each
            for each in constraints
            if isinstance(each.node.op, Parameter)
            or ((each.node, each.condition) in self._first_needs and sources.isdisjoint(ancestors([each.node])))
        ]

    def violations(self, sizes: Mapping[str, int]) -> list[Constraint]:
        """The constraints that these sizes break, the first to fail first, and then the `exceeded` assumptions."""
        given = self._checked(sizes)
        if len(given) < len(self._symbols) and self._search.find(given, fixed=set(given)) is None:
            given = self._search.filled(given) | given
        broken = [each for each in self.constraints if each.condition.evaluate({**sizes, **given}) is False]
        if exceeded := self._exceeded({**sizes, **given}):
            return [*self._unaffected(broken, exceeded), *tightest(exceeded)]
        if broken or len(given) < len(self._symbols):
            return broken
        others = ~all_of(equal(unbounded(name), size) for name, size in given.items())
        return [Constraint(others, check.node, check.doubt.reason) for check, ok in self._tried(given) if ok is False]

    def _tried(self, sizes: Mapping[str, int]) -> Iterator[tuple[Check, bool | None]]:
        run = Run(sizes)
        return ((check, check.passes(run)) for check in self._checks)

    def _is_refuted(self, sizes: Mapping[str, int]) -> bool:
        """Whether sizes that the rules allow fail a check, or are too large for the rules to speak of."""
        return bool(self._exceeded(sizes)) or any(passes is False for _, passes in self._tried(sizes))

    def accepts(self, sizes: Mapping[str, int]) -> bool | None:
        """True or False; None if not everything could be checked, or if the sizes are past one of the `assumptions`."""
        given = self._checked(sizes)
        complete = given if len(given) == len(self._symbols) else self._search.find(given, fixed=set(given))
        answer: bool | None = True if self._is_sure else None
        known = {**sizes, **(complete or given)}
        if exceeded := self._exceeded(known):
            broken = [each for each in self.constraints if each.condition.evaluate(known) is False]
            first = self._unaffected(broken, exceeded)[:1]
            return False if first and first[0] not in self._weak else None
        for constraint in self.constraints:
            result = constraint.condition.evaluate(known)
            if result is False:
                return None if constraint in self._weak else False
            if result is None:
                answer = None
        if complete is None:
            narrowed = [
                attrs.evolve(c, condition=_at(c.condition, given)) for c in self._checkable if c not in self._weak
            ]
            return False if SolvedConstraints(self._symbols.values(), narrowed).is_empty else None
        for _, passes in self._tried(complete):
            if passes is False and complete == given:
                return False
            if not passes:
                answer = None
        return answer

    def nearest(self, sizes: Mapping[str, int]) -> dict[str, int] | None:
        """Sizes for the same symbols that break no rule, as near as can be found; None if none are."""
        given = self._checked(sizes)
        found = self._search.find(given, fixed=set(given)) or self._search.find(given, fixed=set())
        return None if found is None or self._is_refuted(found) else {name: found[name] for name in given}

    def recommended(self, sizes: Mapping[str, int]) -> dict[str, int] | None:
        """As `nearest`, but by each symbol's plain rule where that can be met, such as a multiple of 32."""
        given = self._checked(sizes)
        found = self._plain_search.find(given, fixed=set())
        return self.nearest(given) if found is None or self._is_refuted(found) else {n: found[n] for n in given}

    def neighbours(
        self, sizes: Mapping[str, int], symbol: str, *, plain: bool = False
    ) -> tuple[int | None, int | None]:
        """The nearest valid values of one symbol below and above its own, given the other sizes.

        With `plain`, only those that meet its plain rule.
        """
        given = self._checked(sizes)
        if symbol not in given:
            raise unknown_name_error("symbol", symbol, given)
        found = (self._plain_search if plain else self._search).neighbours(given, symbol)
        below, above = (None if size is None or self._exceeded(given | {symbol: size}) else size for size in found)
        return below, above

    def examples(self, count: int = 3) -> list[dict[str, int]]:
        """Up to `count` different sets of sizes such as people use, small ones first. They meet the plain rules."""
        found: list[dict[str, int]] = []
        for number in range(2 * count + 4):
            sizes = self.typical(batch=number + 1, scale=1 + number / 2, distinct=number > 0)
            if sizes is not None and sizes not in found:
                found.append(sizes)
            if len(found) == count:
                break
        return found

    def typical(
        self, *, batch: int = 1, scale: float = 1, distinct: bool = False, plain: bool = True
    ) -> dict[str, int] | None:
        """Valid sizes near those that are usual for such inputs, such as 224 for an image; None if none are found.

        `scale` multiplies all but the batch. With `distinct`, different symbols differ where the model allows.
        """
        searches = [self._plain_search, self._search] if plain else [self._search]
        if self._safe_search is not None:
            searches.insert(0, self._safe_search)
        by_branch = [each.condition for branch in self.branches for rule in branch.rules for each in rule.constraints]
        for wanted in (by_branch, []) if by_branch else ([],):  # sizes for every branch, if there are any
            for sizes in (x for search in searches for x in self._habits.candidates(search, batch, scale, distinct)):
                if all(condition.evaluate(sizes) for condition in wanted) and not self._is_refuted(sizes):
                    return sizes
        return None

    @cached_property
    def _habits(self) -> Habits:
        fixed = self.fixed
        inputs = [map_dims(kind, lambda dim: dim.substitute(fixed)) for kind in self._inputs]
        return Habits(inputs, self.symbols, [each.condition for each in self._checkable])

    @cached_property
    def _search(self) -> Search:
        sets = {name: self._shown.sets[symbol] for name, symbol in self._symbols.items()}
        return Search(self._symbols, sets, self._checkable)

    @cached_property
    def _plain_search(self) -> Search:
        sets = {name: plain_set(sizes) for name, sizes in self._search.sets.items()}
        return Search(self._symbols, sets, self._checkable)

    @cached_property
    def _safe_search(self) -> Search | None:
        """For plain sizes at which no data takes an index out of range. None if the rules see to that, or none do."""
        known = set(self._symbols.values())
        checks = (each for each in self._checks if each.needs_data and each.enough.variables <= known)
        further = [Constraint(each.enough, each.node, each.doubt.reason) for each in checks]
        constraints = [*self._checkable, *further]
        if not further or (safe := SolvedConstraints(self._symbols.values(), constraints, least=1)).is_empty:
            return None
        sets = {name: plain_set(safe.sets[symbol]) for name, symbol in self._symbols.items()}
        return Search(self._symbols, sets, constraints)

    def shapes_at(self, node: Node, sizes: Mapping[str, int]) -> list[str]:
        """A constrained node's input shapes at these sizes."""
        shapes = (inner_tensor_type(kind).shape for kind in self._types.get(node, ()))
        return [str(shape if shape.rank is None else [dim.substitute(sizes) for dim in shape]) for shape in shapes]

    def __str__(self) -> str:
        return "\n".join(map(str, (*self.rules, *self.branches))) or (
            "no objection found" if self.unknowns else "any sizes"
        )

    def __repr__(self) -> str:
        return f"<ValidSizes: {'; '.join(str(self).splitlines())}>"


def assumptions_beyond_rewrites(valid: ValidSizes) -> list[Constraint]:
    """The assumptions that real inputs may well exceed, and that a rewrite must therefore not rest on.

    They leave out those that hold for all batches, images and volumes of usual sizes, and other sizes below 2**31.
    """
    usual = rewrite_assumptions(valid._limits)
    batches = {name for kind in valid._inputs if len(kind.known_dims or ()) > 2 for name in kind.dims[0].symbols}
    granted = INT64_SIZES, usual._replace(sides=usual.sides | batches)
    return [each for each in valid.assumptions if not any(follows_from(each.condition, sizes) for sizes in granted)]


def accepted_sets(valid: ValidSizes) -> dict[str, SizeSet]:
    """The sizes that each symbol's own rule allows."""
    return dict(valid._search.sets)


def tolerated_sizes(graph: Graph, names: Iterable[str]) -> dict[str, Iterator[int]]:
    """For each of these symbols, the first sizes that break its rule but at which a runtime may still run the model.

    ONNX Runtime does so where a pooling's window overhangs its input, for example.
    """
    graph = graph.clone()
    with rewrite_limits(graph):  # under which a pooling has the runtime's sizes, and not only the spec's
        valid = ValidSizes(graph)
    certain = [each for each in valid._checkable if each not in valid._weak]
    lenient, strict = (
        SolvedConstraints(valid._symbols.values(), each, least=1) for each in (certain, valid._checkable)
    )
    return {name: _only_in_first(lenient, strict, valid._symbols[name]) for name in names}


def _only_in_first(first: SolvedConstraints, second: SolvedConstraints, symbol: Symbol) -> Iterator[int]:
    sets = first.sets[symbol], second.sets[symbol]
    if first.ties == second.ties and sets[0].equals(sets[1]):
        return
    # Past their starts, both sets repeat.
    end = max(max(each.start, each.lower) + 3 * each.period for each in sets)
    for size in range(sets[0].lower, end):
        if first.allows(symbol, size) and not second.allows(symbol, size):
            yield size


def plain_sets(valid: ValidSizes) -> dict[str, SizeSet]:
    """The sizes that each symbol's plain rule allows."""
    return dict(valid._plain_search.sets)


def joint_conditions(valid: ValidSizes) -> list[Condition]:
    """The conditions that no one symbol's set captures."""
    return [tie for tie, _ in valid._shown.ties]


def _in_order(graph: Graph, own: list[_Need], further: list[_Need]) -> list[_Need]:
    """Both kinds of requirement, by the position of their node; those from subgraphs last."""
    if not further:
        return own
    positions = {node: at for at, node in enumerate(graph.nodes)}
    return sorted([*own, *further], key=lambda need: positions.get(need[0], len(positions)))


def _at(condition: Condition, sizes: dict[str, int]) -> Condition:
    return substitute(condition, {s: as_dim(size) for s, size in values_by_symbol(condition.variables, sizes).items()})


def valid_sizes(graph: Graph) -> ValidSizes:
    """Which sizes of the inputs the graph accepts, worked out without running it."""
    return ValidSizes(graph)
