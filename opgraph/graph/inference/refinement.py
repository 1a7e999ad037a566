"""Simplifies inferred types under the conditions of the whole model. These are the types that `Value.type` reports.

A shape rule knows only what the nodes upstream require. So a size `min(seq, 64)` stands even if a later node needs
`seq <= 64`, and what is built on it may grow too long to read, or so long that it is given up as unknown. But whenever
the model runs at all, that size is just `seq`.

`Refinement` therefore solves the conditions of all the nodes, which gives *facts* about the inputs' sizes, and
simplifies each type under those. If a type is still *vague*, meaning long or unknown, it infers the model again with
those facts known from the start. Each such inference of the whole model is a *round*. Shape rules never see the refined
types, so that no node's condition is proved from itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from opgraph.dims import Condition, Dim
from opgraph.dims.bounds import resolve_anonymous
from opgraph.dims.expr import from_atom, replace_symbols
from opgraph.dims.facts import Facts
from opgraph.dims.fixed_point import solve_conditions
from opgraph.dims.simplify import simplify_dim
from opgraph.errors import OpgraphError
from opgraph.graph.inference.assumptions import RecordedAssumption, gather_assumptions
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.model import ModelInference
from opgraph.graph.inference.session import depends_only_on_inputs
from opgraph.graph.traversal import ancestors
from opgraph.graph.value import Value
from opgraph.types import TensorType, ValueType
from opgraph.types.value_types import dims_in, inner_tensor_type, map_dims

_MAX_EXTRA_ROUNDS = 3  # The model is inferred under its own conditions at most this often. The last result stands.
# Up to these numbers of parts, a formula is short enough that inferring the model again is not worth the time.
_MAX_SHORT_COMPLEXITY = 64
_MAX_SHORT_CLAMPED_COMPLEXITY = 16  # For a formula with a min, a max or a broadcast.

InferenceFinder = Callable[[ModelInference], Inference | None]
"""Given an inference of the whole model, returns the one for the graph that a value lies in, or None if it has none."""


class _RefinedType(NamedTuple):
    """A type after simplification, and whether it is still vague."""

    type: ValueType
    is_vague: bool


class Refinement:
    """The types that hold whenever a model runs. They are computed on demand, and are valid until the next edit.

    Args:
        first_round: The model's ordinary inference.
    """

    def __init__(self, first_round: ModelInference) -> None:
        self._first_round = first_round
        self._facts_cache: dict[Inference, Facts] = {}
        self._type_cache: dict[tuple[Inference, ValueType], _RefinedType] = {}
        self._assumption_cache: dict[Inference, dict[Condition, list[RecordedAssumption]]] = {}

    @cached_property
    def facts(self) -> Facts:
        """What holds of the inputs' sizes whenever the model runs, as far as the first inference tells."""
        return solve_conditions(self._first_round.input_conditions(), self._first_round._input_facts)

    @cached_property
    def rounds(self) -> list[ModelInference]:
        """The first round, and any further ones. Each starts from the facts that the rounds before it have found."""
        rounds = [self._first_round]
        facts, previous_facts = self.facts, self._first_round._input_facts
        while (
            _says_more(facts, previous_facts)
            and len(rounds) <= _MAX_EXTRA_ROUNDS
            and _has_vague_types(rounds[-1], facts)
        ):
            next_round = ModelInference(self._first_round.graph, self._first_round._session.trusts_hints, facts)
            try:
                next_round.check()
            except OpgraphError:
                break  # The model runs at no sizes at all. Reporting that is the job of `valid_sizes`.
            rounds.append(next_round)
            facts, previous_facts = solve_conditions(next_round.input_conditions(), facts), facts
        return rounds

    def type(self, value: Value, find_inference: InferenceFinder) -> ValueType:
        """Return a value's refined type. Data-dependent sizes keep the symbols that the first inference gave them."""
        initial = self._refine_type(self._first_round, value, find_inference)
        assert initial is not None
        if not initial.is_vague or len(self.rounds) == 1:
            return initial.type
        final = self._refine_type(self.rounds[-1], value, find_inference)
        if final is None:
            return initial.type
        old, new = initial.type, final.type
        if not isinstance(old, TensorType) or not isinstance(new, TensorType) or new.known_dims is None:
            return old
        # Each round makes its own symbols, so only a formula of the inputs' sizes can be taken from a later one.
        if old.known_dims is None:
            return new if all(map(depends_only_on_inputs, new.dims)) else old
        dim_pairs = zip(old.dims, new.dims)
        return old.like(new_dim if depends_only_on_inputs(new_dim) else old_dim for old_dim, new_dim in dim_pairs)

    def depends_on_local_type_alone(self, value: Value, find_inference: InferenceFinder) -> bool:
        """Return whether all values of a graph that have this one's type in the first round get its refined type."""
        initial = self._refine_type(self._first_round, value, find_inference)
        assert initial is not None
        return not initial.is_vague or len(self.rounds) == 1

    def size(self, dim: Dim) -> Dim:
        """Return the simplest form of a size that comes from the first inference."""
        return _refine_dim(self._facts_for(self._first_round, self._first_round), dim)

    def breaks_assumption(self, value: Value, find_inference: InferenceFinder, sizes: Mapping[str, int]) -> bool:
        """Return whether these sizes exceed an assumed limit on which the value's type may rest."""
        initial = self._refine_type(self._first_round, value, find_inference)
        assert initial is not None
        exceeded: list[RecordedAssumption] = []
        rounds_used = self.rounds if initial.is_vague else [self._first_round]
        for this_round in rounds_used:
            for condition, assumptions in self._assumptions_by_condition(this_round).items():
                if condition.evaluate(sizes) is False:
                    exceeded += assumptions
        if not exceeded:
            return False
        is_in_subgraph = find_inference(self._first_round) is not self._first_round
        if is_in_subgraph or self.type(value, find_inference) != self._first_round.type(value):
            return True  # The type rests on more than the nodes upstream in its own graph, so any limit may matter.
        # An assumption that was made in a subgraph counts as one of the top-level node that contains it.
        exceeded_nodes = {assumption.outer_node for assumption in exceeded}
        return not exceeded_nodes.isdisjoint(ancestors([value.node]))

    def _assumptions_by_condition(self, this_round: ModelInference) -> dict[Condition, list[RecordedAssumption]]:
        if this_round not in self._assumption_cache:
            by_condition: dict[Condition, list[RecordedAssumption]] = {}
            for assumption in gather_assumptions(this_round, extra_assumptions={}):
                by_condition.setdefault(assumption.condition, []).append(assumption)
            self._assumption_cache[this_round] = by_condition
        return self._assumption_cache[this_round]

    def _refine_type(
        self, this_round: ModelInference, value: Value, find_inference: InferenceFinder
    ) -> _RefinedType | None:
        """Return the value's type in one round, simplified; or None if that round has no result for its graph."""
        inference = find_inference(this_round)
        if inference is None:
            return None
        value_type = inference.type(value)
        refined = self._type_cache.get((inference, value_type))
        if refined is None:
            facts = self._facts_for(inference, this_round)
            simplified = value_type
            if any(_refine_dim(facts, dim) is not dim for dim in dims_in(value_type)):
                simplified = map_dims(value_type, lambda dim: _refine_dim(facts, dim))
            refined = self._type_cache[inference, value_type] = _RefinedType(simplified, _is_vague(simplified))
        return refined

    def _facts_for(self, inference: Inference, this_round: ModelInference) -> Facts:
        """Return what holds in one graph of a round: the model's solved conditions, and what the graph requires."""
        if inference not in self._facts_cache:
            if this_round is self._first_round:
                model_facts = self.facts
            else:
                model_facts = solve_conditions(this_round.input_conditions(), this_round._input_facts)
            self._facts_cache[inference] = model_facts.merge(inference.output_facts())
        return self._facts_cache[inference]


def _says_more(facts: Facts, previous: Facts) -> bool:
    """Return whether `facts` adds anything to `previous` that another round of inference could use.

    A compound condition, such as the "N == M, or one is 1" of broadcasting, does not count, as it settles nothing.
    """
    if facts.sets != previous.sets:  # These are the sizes that each symbol can have.
        return True
    simple_relations = (relation for relation in facts.relations if not relation.parts)
    return any(relation not in previous.relations for relation in simple_relations)


def _refine_dim(facts: Facts, dim: Dim) -> Dim:
    """Simplify a dim under the facts. An unknown size becomes a number if later nodes accept only that one."""
    if dim.is_known:
        return simplify_dim(facts, dim)
    sizes = (symbol for symbol in dim.variables if symbol.lower >= 0)
    resolved = {symbol: resolve_anonymous(facts, from_atom(symbol)) for symbol in sizes}
    return resolve_anonymous(facts, simplify_dim(facts, replace_symbols(dim, resolved)))


def _is_vague(value_type: ValueType) -> bool:
    """Return whether a type has an unknown rank, or a dim that is not a short formula of the inputs' sizes."""
    return inner_tensor_type(value_type).known_dims is None or not all(map(_is_short_formula, dims_in(value_type)))


def _is_short_formula(dim: Dim) -> bool:
    if dim.value is not None:
        return True
    limit = _MAX_SHORT_CLAMPED_COMPLEXITY if dim.is_clamped else _MAX_SHORT_COMPLEXITY
    return depends_only_on_inputs(dim) and dim.complexity <= limit


def _has_vague_types(this_round: Inference, facts: Facts) -> bool:
    """Return whether any type in the model, subgraphs included, stays vague when it is simplified under the facts."""
    if _is_any_vague(this_round.all_types(), facts):
        return True  # This spares the tracing of the decompositions that shape rules have put off.
    return any(_is_any_vague(body.all_types(), facts) for body in this_round.with_nested()[1:])


def _is_any_vague(types: Iterable[ValueType], facts: Facts) -> bool:
    for value_type in dict.fromkeys(types):
        if _is_vague(value_type) and _is_vague(map_dims(value_type, lambda dim: simplify_dim(facts, dim))):
            return True
    return False
