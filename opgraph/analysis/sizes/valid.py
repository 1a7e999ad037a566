"""`ValidSizes`, which says which input sizes a model accepts.

Shape inference gives constraints, which are conditions on the sizes that some node needs, and assumptions, which are
limits past which the shape formulas stop being right. A verdict on given sizes evaluates those directly, along with the
few index checks that can only be made at concrete sizes. For everything else the constraints are solved, on first use,
into a set of sizes for each symbol. The rules describe those sets, and suggested sizes come from searching them.

A symbol's "plain" set leaves out the sizes that only happen to work, such as 733 in a model meant for multiples of 32.
"""

import copy
import numbers
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import attrs

from opgraph.analysis.sizes.assumptions import NearbyLimits, follows_from, oversized_tensors, tightest_assumptions
from opgraph.analysis.sizes.branches import BranchRules, branch_rules, data_dependent_branches
from opgraph.analysis.sizes.constraints import Constraint, Goal, SizeRule, SolvedConstraints, plain_set
from opgraph.analysis.sizes.defaults import DefaultSizes
from opgraph.analysis.sizes.doubts import DeferredCheck
from opgraph.analysis.sizes.metadata import StatedSizes, stated_sizes
from opgraph.analysis.sizes.mixing import Mixing, MixingFinder
from opgraph.analysis.sizes.requirements import ModelRequirements, inference_rounds, with_named_dims
from opgraph.analysis.sizes.unchecked import Unchecked
from opgraph.analysis.sizes.where import read_goals
from opgraph.analysis.value_range import Evaluation
from opgraph.arguments import check_int, check_kind
from opgraph.dims import Condition, Dim, equal
from opgraph.dims.atoms import Symbol
from opgraph.dims.condition_parser import ConditionLike
from opgraph.dims.conditions import all_of, substitute
from opgraph.dims.expr import as_dim, from_atom
from opgraph.dims.facts import Facts
from opgraph.dims.keys import NamedSizes, SymbolLike, by_name, symbol_name, values_by_symbol
from opgraph.dims.magnitude import INT64_SIZES, rewrite_assumptions
from opgraph.dims.parser import parse_formula
from opgraph.dims.polynomial import atom_order
from opgraph.dims.readable import readable_condition
from opgraph.dims.search import NearestSearch, Neighbors
from opgraph.dims.solver import SizeSet
from opgraph.errors import UsageError, unknown_name_error
from opgraph.graph import Graph, Node
from opgraph.graph.argument_checks import check_graph
from opgraph.graph.inference.assumptions import RecordedAssumption
from opgraph.graph.inference.cache import rewrite_limits
from opgraph.graph.inference.session import depends_only_on_inputs
from opgraph.graph.leaves import Parameter
from opgraph.graph.traversal import ancestors
from opgraph.types import TensorType
from opgraph.types.value_types import inner_tensor_type, map_dims


class ValidSizes:
    """The input sizes that a model accepts, as returned by `valid_sizes`.

    The methods take sizes as a mapping from symbols to integers, where a symbol is a name, a dim or a sympy symbol. One
    that is left out may take any value that works. They raise `UsageError` for a symbol that the model does not have,
    and for a size that is not an integer from 0 to 2**63 - 1.

    Sizes at which the model runs only by mixing samples, through a Reshape to fixed sizes, are never suggested.

    If `valid_sizes` was given a condition, then every answer is about the sizes that also meet that.

    Attributes:
        constraints: Every recorded condition, in the order in which the nodes run, and then those of `where`.
        unknowns: A sentence for each reason why sizes that break no rule may still fail.
        branches: What each branch that the data may choose needs beyond `rules`.
    """

    def __init__(self, graph: Graph, where: ConditionLike | None = None) -> None:
        check_graph(graph, "og.valid_sizes(GRAPH)")
        original, graph = graph, with_named_dims(graph)
        rounds = inference_rounds(graph)
        self._model = model = ModelRequirements(graph, rounds)
        self._symbols = model.symbols
        self._shapes = model.shapes
        mixing = MixingFinder(rounds[0])
        self._mixing = mixing if mixing.has_suspects else None  # With None, no sizes count as mixing samples.
        self._metadata = dict(graph.metadata)
        self._goals = [] if where is None else read_goals(original, graph, where)
        self.constraints: tuple[Constraint, ...] = (*model.constraints, *self._goals)
        self.unknowns: tuple[str, ...] = tuple(dict.fromkeys(item.text for item in unchecked(self)))
        self.branches: tuple[BranchRules, ...] = ()
        if any(data_dependent_branches(rounds[-1])) and not self._is_goal_impossible:
            symbols = list(self._symbols.values())
            self.branches = tuple(branch_rules(rounds[-1], symbols, self._input_constraints, self.assumes_nonempty))

    # The rules.

    @property
    def symbols(self) -> tuple[str, ...]:
        """The names of the symbols in the inputs' shapes."""
        return tuple(self._symbols)

    @property
    def rules(self) -> tuple[SizeRule, ...]:
        """The shortest statement for each restricted symbol, then the conditions that tie several symbols together."""
        return self._rules

    @cached_property
    def is_empty(self) -> bool:
        """Whether it is proved that no sizes meet the rules. If it is False, `examples` may still find none."""
        return self._exact.is_contradictory()

    @property
    def _is_goal_impossible(self) -> bool:
        return bool(self._goals) and self.is_empty

    @property
    def assumptions(self) -> tuple[Constraint, ...]:
        """The limits on the sizes that the formulas rest on. Past one, the model may run, but the rules say nothing."""
        recorded = self._model.assumptions
        return tightest_assumptions(limit for limit in recorded if depends_only_on_inputs(limit.condition))

    @property
    def assumes_nonempty(self) -> bool:
        """Whether `rules` cover only sizes from 1 on. `accepts` is exact at 0 either way."""
        return self._reported is not self._exact

    @property
    def fixed(self) -> dict[str, int]:
        """The symbols for which only one size works, each with that size."""
        if self._is_goal_impossible:
            return {}
        return {name: sizes.lower for name, sizes in self._search.sets.items() if sizes.lower == sizes.upper}

    @property
    def doubtful_labels(self) -> tuple[str, ...]:
        """The symbols whose name reads as a formula, such as `past + new`, but is not proved to be their size."""
        if self._is_goal_impossible:
            return ()
        dims = NamedSizes({name: from_atom(symbol) for name, symbol in self._symbols.items()})
        doubtful = []
        for name, dim in dims.items():
            formula = parse_formula(name)
            if formula is not None and name not in formula.symbols and formula.symbols <= dims.keys():
                claim = equal(dim, formula.substitute(dims))
                if not self._reported.facts_about(claim).decide(claim):
                    doubtful.append(name)
        return tuple(doubtful)

    @cached_property
    def _input_constraints(self) -> list[Constraint]:
        """The constraints that involve only the inputs' symbols."""
        input_symbols = set(self._symbols.values())
        return [constraint for constraint in self.constraints if constraint.condition.variables <= input_symbols]

    @cached_property
    def _exact(self) -> SolvedConstraints:
        """The solution over all sizes, including 0."""
        return SolvedConstraints(self._symbols.values(), self._input_constraints)

    @cached_property
    def _reported(self) -> SolvedConstraints:
        """The solution that the rules describe.

        An alternative for empty tensors can hide a simple rule, as in `N == 0 or H % 2 == 0`. So sizes of 0 are left
        out if that changes the conditions that tie symbols together.
        """
        if self._exact.remaining:
            nonempty = SolvedConstraints(self._symbols.values(), self._input_constraints, nonempty=True)
            if not nonempty.is_empty and nonempty.remaining_conditions != self._exact.remaining_conditions:
                return nonempty
        return self._exact

    @cached_property
    def _rules(self) -> tuple[SizeRule, ...]:
        if self._is_goal_impossible:
            wording = " and ".join(dict.fromkeys(goal.reason for goal in self._goals))
            text = f"there is no size at which the model runs and {wording}"
            return (SizeRule(text, self.symbols, self._conflicting_constraints()),)
        return tuple(rule for rule in self._reported.rules() if not self._is_covered_by_branches(rule))

    def _conflicting_constraints(self) -> tuple[Constraint, ...]:
        """Return the constraints that leave some symbol without a size, other than those of `where`."""
        empty = [symbol for symbol, sizes in self._exact.sets.items() if sizes.is_empty]
        sources = self._exact.sources_of(empty[0]) if empty else ()
        return tuple(source for source in sources if not isinstance(source, Goal))

    def _is_covered_by_branches(self, rule: SizeRule) -> bool:
        """Return whether a rule only says that all of one branch's rules hold, or all of another's.

        That reads better in `branches`.
        """
        branching_nodes = {branch.node for branch in self.branches}
        is_nested = any(part.parts for constraint in rule.constraints for part in constraint.condition.parts)
        is_from_branches = all(constraint.node in branching_nodes for constraint in rule.constraints)
        return len(rule.symbols) > 1 and is_nested and is_from_branches

    # Verdicts on given sizes.

    def accepts(self, sizes: Mapping[SymbolLike, int]) -> bool | None:
        """Return whether the model runs at these sizes, and they meet any condition that `valid_sizes` was given.

        Returns:
            True if it is sure to, and False if it is sure not to. None means that not everything could be checked (see
            `unknowns`), that the spec and a runtime disagree, or that the sizes are past one of the `assumptions`.
        """
        sizes = by_name(sizes)
        given = self._validate(sizes)
        complete = given if len(given) == len(self._symbols) else self._search.find(given, fixed=set(given))
        all_sizes = NamedSizes({**sizes, **(complete or given)})
        weak = self._model.weak_constraints

        exceeded = self._exceeded(all_sizes)
        if exceeded:
            broken = self._unaffected_by(exceeded, self._broken(all_sizes))
            return False if broken and broken[0] not in weak else None

        is_sure = not self._model.unknowns
        for constraint in self.constraints:
            holds = constraint.condition.evaluate(all_sizes)
            if holds is False:
                return None if constraint in weak else False
            if holds is None:
                is_sure = False
        if complete is None:
            # The search found no values for the missing symbols, but that does not prove that there are none.
            return False if self._has_no_completion(given) else None
        for _, passes in self._run_checks(complete):
            # If the search chose some of the sizes, then another choice might pass.
            if passes is False and complete == given:
                return False
            if not passes:
                is_sure = False
        return True if is_sure else None

    def violations(self, sizes: Mapping[SymbolLike, int]) -> list[Constraint]:
        """Return the constraints that these sizes break, in running order, then the `exceeded` assumptions."""
        sizes = by_name(sizes)
        given = self._validate(sizes)
        if len(given) < len(self._symbols) and self._search.find(given, fixed=set(given)) is None:
            # No values for the missing symbols work, so some are picked in order to show what breaks.
            given = self._search.snap_to_sets(given) | given
        all_sizes = NamedSizes({**sizes, **given})
        broken = self._broken(all_sizes)
        exceeded = self._exceeded(all_sizes)
        if exceeded:
            return [*self._unaffected_by(exceeded, broken), *tightest_assumptions(exceeded)]
        if broken or len(given) < len(self._symbols):
            return broken
        # A failed check has no formula. All that can be said is that its node needs sizes other than these.
        other_sizes = ~all_of(
            equal(from_atom(self._symbols[name].unrestricted()), size) for name, size in given.items()
        )
        failed = [check for check, passes in self._run_checks(given) if passes is False]
        return [Constraint(other_sizes, check.node, check.doubt.reason) for check in failed]

    def exceeded(self, sizes: Mapping[SymbolLike, int]) -> list[Constraint]:
        """Return the `assumptions` that these sizes do not meet, or else the first tensor too large to exist."""
        sizes = by_name(sizes)
        self._validate(sizes)
        return list(tightest_assumptions(self._exceeded(sizes)))

    def shapes_at(self, node: Node, sizes: Mapping[SymbolLike, int]) -> list[str]:
        """Return the text of a node's input shapes at these sizes, if it is a constrained node of the main graph."""
        check_kind(node, Node, "node", "a Node", "valid.shapes_at(constraint.node, sizes)")
        sizes = {name: check_int(size, name, "{'H': 224}") for name, size in by_name(sizes).items()}
        texts = []
        for value_type in self._model.node_input_types.get(node, ()):
            shape = inner_tensor_type(value_type).shape
            texts.append(str(shape if shape.rank is None else [dim.substitute(sizes) for dim in shape]))
        return texts

    def _validate(self, sizes: Mapping[SymbolLike, int]) -> dict[str, int]:
        """Check a caller's sizes, and return those of the inputs' symbols. Data-dependent sizes are also allowed."""
        sizes = by_name(sizes)
        data_symbols = self._model.data_symbols
        for name, size in sizes.items():
            if name not in self._symbols and name not in data_symbols:
                raise unknown_name_error("symbol", name, [*self._symbols, *data_symbols])
            if not hasattr(size, "__index__") or not 0 <= operator.index(size) < 2**63:
                raise UsageError(f"{name} must be an integer from 0 to 2**63 - 1, found {size!r}")
        return {name: operator.index(size) for name, size in sizes.items() if name in self._symbols}

    def _broken(self, sizes: Mapping[str, int]) -> list[Constraint]:
        return [constraint for constraint in self.constraints if constraint.condition.evaluate(sizes) is False]

    def _exceeded(self, sizes: Mapping[str, int]) -> list[RecordedAssumption]:
        """Return every recorded assumption that fails at these sizes, or else one for the first oversized tensor."""
        # numpy's integers would wrap around.
        sizes = NamedSizes({name: operator.index(size) for name, size in sizes.items()})
        failed = {condition for condition in self._assumed_conditions if condition.evaluate(sizes) is False}
        if not failed:
            return oversized_tensors(self._shapes, sizes)[:1]
        return [assumption for assumption in self._model.assumptions if assumption.condition in failed]

    @cached_property
    def _assumed_conditions(self) -> set[Condition]:
        """The distinct conditions of the assumptions, which many nodes repeat."""
        return {assumption.condition for assumption in self._model.assumptions}

    def _unaffected_by(self, exceeded: Sequence[RecordedAssumption], constraints: list[Constraint]) -> list[Constraint]:
        """Return those of the constraints that can still be trusted although some assumptions are exceeded.

        A constraint of an input rests on no assumption. One from the first round of inference rests only on the nodes
        upstream of its own. Any other may rest on the whole model.
        """
        unreliable_nodes = {assumption.outer_node for assumption in exceeded}

        def is_unaffected(constraint: Constraint) -> bool:
            if isinstance(constraint.node.op, Parameter):
                return True
            is_from_first_round = (constraint.node, constraint.condition) in self._model.first_round_conditions
            return is_from_first_round and unreliable_nodes.isdisjoint(ancestors([constraint.node]))

        return list(filter(is_unaffected, constraints))

    def _has_no_completion(self, given: dict[str, int]) -> bool:
        """Return True if it is proved that the model fails at the given sizes, whatever the other symbols are."""
        given = NamedSizes(given)
        constraints = []
        for constraint in self._input_constraints:
            if constraint not in self._model.weak_constraints:
                values = values_by_symbol(constraint.condition.variables, given)
                condition = substitute(constraint.condition, {symbol: as_dim(size) for symbol, size in values.items()})
                constraints.append(attrs.evolve(constraint, condition=condition))
        return SolvedConstraints(self._symbols.values(), constraints).is_contradictory()

    def _run_checks(self, sizes: Mapping[str, int]) -> Iterator[tuple[DeferredCheck, bool | None]]:
        """Yield each check that needs concrete sizes, with its verdict at these."""
        evaluation = Evaluation(sizes)
        for check in self._model.checks:
            yield check, check.verdict_at(evaluation)

    def _is_refuted(self, sizes: Mapping[str, int]) -> bool:
        """Return whether sizes that meet the rules fail a check, or are too large for the rules to apply."""
        return bool(self._exceeded(sizes)) or any(passes is False for _, passes in self._run_checks(sizes))

    # Suggesting sizes.

    def _mixing_at(self, sizes: Mapping[str, int]) -> Mixing | None:
        """Return where the model mixes samples at valid sizes. If it takes only one batch size, that is its design."""
        mixing = None if self._mixing is None else self._mixing.find(sizes)
        return None if mixing is None or mixing.symbol in self.fixed else mixing

    def _unmixed(
        self, search: NearestSearch, found: dict[str, int] | None, given: Mapping[str, int]
    ) -> dict[str, int] | None:
        """Return the sizes that a search has found or, if they mix samples, others near the given ones that do not."""
        mixing = None if found is None else self._mixing_at(found)
        if mixing is None:
            return found
        for batch in dict.fromkeys([mixing.after[0], 1]):  # The model was most likely exported at one of these.
            found = search.find({**given, mixing.symbol: batch}, fixed={mixing.symbol})
            if found is not None and self._mixing_at(found) is None:
                return found
        return None

    def nearest(self, sizes: Mapping[SymbolLike, int]) -> dict[str, int] | None:
        """Return sizes for the same symbols that break no rule and are near these, or None if none are found."""
        given = self._validate(sizes)
        valid = self._search.find(given, fixed=set(given)) or self._search.find(given, fixed=set())
        valid = self._unmixed(self._search, valid, given)
        if valid is None or self._is_refuted(valid):
            return None
        return {name: valid[name] for name in given}

    def recommended(self, sizes: Mapping[SymbolLike, int]) -> dict[str, int] | None:
        """Return nearby sizes as `nearest` does, but prefer ones that meet the plain rules, such as multiples of 32."""
        given = self._validate(sizes)
        valid = self._unmixed(self._plain_search, self._plain_search.find(given, fixed=set()), given)
        if valid is None or self._is_refuted(valid):
            return self.nearest(given)
        return {name: valid[name] for name in given}

    def neighbours(
        self, sizes: Mapping[SymbolLike, int], symbol: SymbolLike, *, plain: bool = False
    ) -> tuple[int | None, int | None]:
        """Return the nearest valid values of one symbol below and above its given size.

        Args:
            sizes: The size of `symbol`, and those of any other symbols that it has to fit with.
            symbol: The symbol to vary.
            plain: Whether to consider only the values that meet the symbol's plain rule.

        Returns:
            The value below and the value above. Either is None if none is found within the `assumptions`.
        """
        name = symbol_name(symbol)
        return neighbours_of_each(self, sizes, [name], plain)[name]

    def examples(self, count: int = 3) -> list[dict[str, int]]:
        """Return up to `count` different sets of `typical` sizes, small ones first."""
        count = check_int(count, "count", "valid.examples(3)")
        examples: list[dict[str, int]] = []
        max_attempts = 2 * count + 4  # Attempts may fail, or lead to the same valid sizes.
        for attempt in range(max_attempts):
            sizes = self.typical(batch=attempt + 1, scale=1 + attempt / 2, distinct=attempt > 0)
            if sizes is not None and sizes not in examples:
                examples.append(sizes)
            if len(examples) == count:
                break
        return examples

    def typical(
        self, *, batch: int = 1, scale: float = 1, distinct: bool = False, plain: bool = True
    ) -> dict[str, int] | None:
        """Return valid sizes near those that are usual for such inputs, such as 224 for an image.

        If the model's metadata states the sizes, as the entry `imgsz` does, then those are the usual ones.

        Args:
            batch: The batch size to aim at.
            scale: A factor for all the other sizes.
            distinct: Whether different symbols should have different sizes, where the model allows.
            plain: Whether to prefer sizes that meet the plain rules.

        Returns:
            A size for every symbol, or None if no valid sizes are found.
        """
        batch = check_int(batch, "batch", "valid.typical(batch=2)")
        check_kind(scale, numbers.Real, "scale", "a number", "valid.typical(scale=0.5)")
        if self._is_goal_impossible:
            return None
        searches = [self._plain_search, self._search] if plain else [self._search]
        if self._safe_search is not None:
            searches.insert(0, self._safe_search)
        branch_conditions = [
            constraint.condition for branch in self.branches for rule in branch.rules for constraint in rule.constraints
        ]
        # Sizes at which every branch can run are preferred, if there are any.
        preferences = [branch_conditions, []] if branch_conditions else [[]]
        for preferred in preferences:
            for search in searches:
                for candidate in self._defaults.candidates(search, batch, scale, distinct):
                    if batch > 1 and self._mixing_at(candidate) is not None:
                        return self.typical(batch=1, scale=scale, distinct=distinct, plain=plain)
                    sizes = self._unmixed(search, candidate, candidate)
                    if sizes is None:
                        continue
                    if all(condition.evaluate(sizes) for condition in preferred) and not self._is_refuted(sizes):
                        return self._with_stated(sizes) if scale == 1 and not distinct else sizes
        return None

    def _with_stated(self, sizes: dict[str, int]) -> dict[str, int]:
        """Return the sizes with those of the metadata in their place, if these are valid, even though not plain."""
        stated = sizes | self._stated.sizes if self._stated else sizes
        return stated if stated != sizes and not self.violations(stated) else sizes

    @cached_property
    def _input_types(self) -> list[TensorType]:
        # A symbol that can have only one size says as much about an input as that number does, such as 3 channels.
        fixed = NamedSizes(self.fixed)
        return [map_dims(input_type, lambda dim: dim.substitute(fixed)) for input_type in self._model.input_types]

    @cached_property
    def _stated(self) -> StatedSizes | None:
        return stated_sizes(self._metadata, self._input_types) if self._metadata else None

    @cached_property
    def _defaults(self) -> DefaultSizes:
        conditions = [constraint.condition for constraint in self._input_constraints]
        return DefaultSizes(self._input_types, self.symbols, conditions, self._stated.sizes if self._stated else {})

    @cached_property
    def _search(self) -> NearestSearch:
        """A search among all the sizes that the rules allow."""
        return self._make_search(self._reported, self._input_constraints, plain=False)

    @cached_property
    def _plain_search(self) -> NearestSearch:
        """A search among the sizes that the plain rules allow."""
        return self._make_search(self._reported, self._input_constraints, plain=True)

    @cached_property
    def _safe_search(self) -> NearestSearch | None:
        """A search among the plain sizes at which no data can take an index out of range.

        This is None if there is no such risk, or if no sizes avoid it.
        """
        input_symbols = set(self._symbols.values())
        safeguards = [
            Constraint(check.sufficient, check.node, check.doubt.reason)
            for check in self._model.checks
            if check.needs_data and check.sufficient.variables <= input_symbols
        ]
        if not safeguards:
            return None
        constraints = [*self._input_constraints, *safeguards]
        solved = SolvedConstraints(self._symbols.values(), constraints, nonempty=True)
        return None if solved.is_empty else self._make_search(solved, constraints, plain=True)

    def _make_search(self, solved: SolvedConstraints, constraints: list[Constraint], plain: bool) -> NearestSearch:
        sets = {name: solved.sets[symbol] for name, symbol in self._symbols.items()}
        if plain:
            sets = {name: plain_set(sizes) for name, sizes in sets.items()}
        return NearestSearch(self._symbols, sets, [constraint.condition for constraint in constraints])

    def __str__(self) -> str:
        if self.rules or self.branches:
            return "\n".join(map(str, (*self.rules, *self.branches)))
        return "no objection found" if self.unknowns else "any sizes"

    def __repr__(self) -> str:
        return f"<ValidSizes: {'; '.join(str(self).splitlines())}>"


def valid_sizes(graph: Graph, where: ConditionLike | None = None) -> ValidSizes:
    """Work out which input sizes a graph accepts, without running it.

    Args:
        graph: The model. It is not changed. The answer gives names to any anonymous dims of its inputs.
        where: A condition that the sizes must also meet, in any form that `og.condition` takes. In text, `name[i]` is
            a dim of the tensor of that name, as in `"mask[2] == 128"`.

    Raises:
        UsageError: If `where` is no condition, or has a dim that is unknown or depends on the data.

    Example:
        >>> x = og.parameter("x", "float32", [1, 1, "L"])
        >>> graph = og.Graph([x], [ops.MaxPool(kernel=[8])(x)])
        >>> graph.rename(graph.outputs[0], "pooled")
        >>> sizes = og.valid_sizes(graph)
        >>> sizes
        <ValidSizes: L >= 8>
        >>> sizes.accepts({"L": 100}), sizes.nearest({"L": 5})
        (True, {'L': 8})
        >>> og.valid_sizes(graph, where="pooled[-1] == 3")
        <ValidSizes: L == 10>
    """
    return ValidSizes(graph, where)


# The remaining functions serve other parts of opgraph, and so are not methods of the public class.


def symbols_by_name(valid: ValidSizes) -> dict[str, Symbol]:
    """Return the symbols in the inputs' shapes by name. Each has the bounds that were declared for it."""
    return dict(valid._symbols)


def sizes_from_metadata(valid: ValidSizes) -> StatedSizes | None:
    """Return the sizes that the model's metadata states, which need not be valid, or None if it states none."""
    return valid._stated


def tensor_shapes(valid: ValidSizes) -> list[tuple[Dim, ...]]:
    """Return the shapes whose numbers of elements must fit in 64 bits for the model to run."""
    return list(valid._shapes)


def exact_solution(valid: ValidSizes) -> SolvedConstraints:
    """Return the constraints as solved over all sizes, including those of 0 that `rules` may leave out."""
    return valid._exact


def accepted_sets(valid: ValidSizes) -> dict[str, SizeSet]:
    """Return the sizes that each symbol's own rule allows."""
    return dict(valid._search.sets)


def plain_sets(valid: ValidSizes) -> dict[str, SizeSet]:
    """Return the sizes that each symbol's plain rule allows."""
    return dict(valid._plain_search.sets)


def size_search(valid: ValidSizes) -> NearestSearch:
    """Return the search among all the sizes that the rules allow, including any that mix samples."""
    return valid._search


def mixing_at(valid: ValidSizes, sizes: Mapping[str, int]) -> Mixing | None:
    """Return where the model mixes samples, if it runs at these sizes only by doing so. Some may be left out."""
    if valid._mixing is None:
        return None
    given = valid._validate(sizes)
    complete = valid._search.find(given, fixed=set(given))
    return None if complete is None else valid._mixing_at(complete)


def batches_that_may_mix(valid: ValidSizes) -> set[str]:
    """Return the batch sizes for which `mixing_at` may find something. Most models have none."""
    return set() if valid._mixing is None else valid._mixing.suspect_symbols


def including_mixed(valid: ValidSizes) -> ValidSizes:
    """Return a copy that also suggests the sizes that mix samples. They are as good as any for testing a rewrite."""
    if valid._mixing is None:
        return valid
    valid = copy.copy(valid)
    valid._mixing = None
    return valid


def sizes_with_others_fixed(valid: ValidSizes, sizes: Mapping[str, int], name: str) -> SizeSet:
    """Return the sizes that one symbol may have while all the others have the given ones."""
    others = {valid._symbols[other]: as_dim(size) for other, size in sizes.items() if other != name}
    constraints = [
        attrs.evolve(constraint, condition=substitute(constraint.condition, others))
        for constraint in valid._input_constraints
        if name in constraint.condition.symbols
    ]
    return SolvedConstraints([valid._symbols[name]], constraints, nonempty=True).sets[valid._symbols[name]]


def joint_conditions(valid: ValidSizes) -> list[Condition]:
    """Return the conditions that no one symbol's set captures."""
    return list(valid._reported.remaining_conditions)


def unchecked(valid: ValidSizes, sizes: Mapping[str, int] | None = None) -> list[Unchecked]:
    """Return the records behind `valid.unknowns`. With sizes for all symbols, checks that pass there are left out."""
    checks = valid._model.checks
    if sizes is not None and valid._symbols.keys() <= sizes.keys():
        checks = [check for check, passes in valid._run_checks(sizes) if not passes]
    return [*valid._model.unknowns, *(check.describe() for check in checks)]


def condition_under_rule(valid: ValidSizes, rule: SizeRule, constraint: Constraint) -> Condition:
    """Return a constraint's condition in its shortest form, given that the other rules of single symbols hold."""
    solved, condition = valid._reported, constraint.condition
    sets = []
    for symbol in sorted(condition.variables & solved.sets.keys(), key=atom_order):
        is_subject = rule.symbols == (symbol.name,)  # To assume the rule itself would leave nothing to say.
        sets.append((symbol, solved.initial_sets[symbol] if is_subject else solved.sets[symbol]))
    if any(sizes.is_empty for _, sizes in sets):
        return readable_condition(condition)
    return readable_condition(condition, Facts(tuple(sets), ()))


def neighbours_of_each(
    valid: ValidSizes, sizes: Mapping[str, int], names: Sequence[str], plain: bool = False
) -> dict[str, Neighbors]:
    """Return `valid.neighbours` for each of some symbols, without doing the work that they share more than once."""
    given = valid._validate(sizes)
    for name in names:
        if name not in given:
            raise unknown_name_error("symbol", name, given)
    if not names or valid._is_goal_impossible:
        return dict.fromkeys(names, (None, None))
    # A constraint such as `A >= B or N == 0` says nothing while N is not given, but its solved form `A >= B` does.
    conditions = [*(constraint.condition for constraint in valid._input_constraints), *joint_conditions(valid)]
    search = NearestSearch(valid._symbols, plain_sets(valid) if plain else accepted_sets(valid), conditions)
    limits = NearbyLimits(valid._assumed_conditions, valid._shapes, given)

    def is_usable(name: str, size: int) -> bool:
        may_mix = valid._mixing is not None
        return not limits.are_exceeded_at(name, size) and not (may_mix and mixing_at(valid, {**given, name: size}))

    neighbours = {}
    for name, nearest in search.neighbors(given, names).items():
        below, above = (size if size is not None and is_usable(name, size) else None for size in nearest)
        neighbours[name] = below, above
    return neighbours


def assumptions_beyond_rewrites(valid: ValidSizes) -> list[Constraint]:
    """Return the assumptions that real inputs may well exceed, and that a rewrite must therefore not rest on.

    Those that hold for all batches, images and volumes of usual sizes, and other sizes below 2**31, are left out.
    """
    batch_symbols: set[str] = set()
    for input_type in valid._model.input_types:
        if len(input_type.known_dims or ()) > 2:
            batch_symbols |= input_type.dims[0].symbols
    usual = rewrite_assumptions(valid._model.size_limits)
    granted = INT64_SIZES, usual._replace(sides=usual.sides | batch_symbols)
    return [
        assumption
        for assumption in valid.assumptions
        if not any(follows_from(assumption.condition, assumed) for assumed in granted)
    ]


def tolerated_sizes(graph: Graph, names: Iterable[str]) -> dict[str, Iterator[int]]:
    """Return the first sizes of each named symbol that break its rule, but at which a runtime may run the model.

    ONNX Runtime does so where a pooling's window overhangs its input, for example.
    """
    graph = graph.clone()
    with rewrite_limits(graph):  # Under these, a pooling has the runtime's output sizes as well as the spec's.
        valid = ValidSizes(graph)
    certain = [constraint for constraint in valid._input_constraints if constraint not in valid._model.weak_constraints]
    lenient = SolvedConstraints(valid._symbols.values(), certain, nonempty=True)
    strict = SolvedConstraints(valid._symbols.values(), valid._input_constraints, nonempty=True)
    same_conditions_remain = lenient.remaining == strict.remaining
    tolerated: dict[str, Iterator[int]] = {}
    for name in names:
        symbol = valid._symbols[name]
        solutions_agree = same_conditions_remain and lenient.sets[symbol].equals(strict.sets[symbol])
        tolerated[name] = iter(()) if solutions_agree else _allowed_only_leniently(lenient, strict, symbol)
    return tolerated


def _allowed_only_leniently(lenient: SolvedConstraints, strict: SolvedConstraints, symbol: Symbol) -> Iterator[int]:
    """Yield the first sizes of a symbol that one solution allows and the other does not."""
    lenient_set, strict_set = lenient.sets[symbol], strict.sets[symbol]
    # Past their starts both sets repeat, so three periods give a fair sample.
    end = max(max(sizes.start, sizes.lower) + 3 * sizes.period for sizes in (lenient_set, strict_set))
    for size in range(lenient_set.lower, end):
        if lenient.allows(symbol, size) and not strict.allows(symbol, size):
            yield size
