"""The types that hold whenever the model runs: its conditions are solved first, and its sizes inferred under them.

A shape rule knows only what the nodes upstream need. So `min(seq, 64)` stands until a later node needs `seq <= 64`,
and what is built on it in the meantime may grow past reading, or past the limit of a formula.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

from opgraph.dims import Condition, Dim
from opgraph.dims.atoms import Origin
from opgraph.dims.expr import as_dim, replace_symbols
from opgraph.dims.facts import NO_FACTS, Facts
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

_MAX_ROUNDS = 3
_PLAIN = 16  # parts of a formula with a clamp, up to which inferring again is not worth its time

InferenceFinder = Callable[[ModelInference], Inference | None]  # finds a subgraph's result in that of the model


class _Refined(NamedTuple):
    kind: ValueType
    is_lost: bool


class Refinement:
    """Holds until the next edit. Rules never see these types, so that no node's needs rest on themselves."""

    def __init__(self, first: ModelInference) -> None:
        self._first = first
        self._known: dict[Inference, Facts] = {}
        self._types: dict[tuple[Inference, ValueType], _Refined] = {}
        self._assumed: dict[Inference, dict[Condition, list[RecordedAssumption]]] = {}

    @cached_property
    def facts(self) -> Facts:
        """What holds of the inputs' sizes whenever the model runs, as far as the first inference tells."""
        return solve_conditions(self._first.input_conditions())

    @cached_property
    def rounds(self) -> list[ModelInference]:
        """The first inference, then each further one, under all that those before it need."""
        rounds, facts, before = [self._first], self.facts, NO_FACTS
        while _says_more(facts, before) and len(rounds) <= _MAX_ROUNDS and _has_losses(rounds[-1], facts):
            again = ModelInference(self._first.graph, self._first._session.trusts_hints, facts)
            try:
                again.check()
            except OpgraphError:
                break  # no sizes work, which `valid_sizes` is there to say
            rounds.append(again)
            facts, before = solve_conditions(again.input_conditions(), facts), facts
        return rounds

    def type(self, value: Value, within: InferenceFinder) -> ValueType:
        """A value's type. Sizes that depend on data keep the symbols that the first inference gave them."""
        first = self._refined(self._first, value, within)
        assert first is not None
        kind = first.kind
        if not first.is_lost or len(self.rounds) == 1:
            return kind
        last = self._refined(self.rounds[-1], value, within)
        better = last and last.kind
        if not isinstance(kind, TensorType) or not isinstance(better, TensorType) or better.known_dims is None:
            return kind
        if kind.known_dims is None:
            return better if all(map(depends_only_on_inputs, better.dims)) else kind
        return kind.like(new if depends_only_on_inputs(new) else old for old, new in zip(kind.dims, better.dims))

    def size(self, dim: Dim) -> Dim:
        """The simplest form of a size from the first inference."""
        return _refine(self._facts_in(self._first, self._first), dim)

    def is_exceeded(self, value: Value, within: InferenceFinder, sizes: Mapping[str, int]) -> bool:
        """Whether these sizes break an assumption that the value's type may rest on."""
        first = self._refined(self._first, value, within)
        assert first is not None
        exceeded: list[RecordedAssumption] = []
        for model in self.rounds if first.is_lost else [self._first]:
            for condition, recorded in self._assumptions(model).items():
                if condition.evaluate(sizes) is False:
                    exceeded += recorded
        if not exceeded:
            return False
        if within(self._first) is not self._first or self.type(value, within) != self._first.type(value):
            return True  # the type rests on more than the nodes upstream in its own graph
        return not {each.outer_node for each in exceeded}.isdisjoint(ancestors([value.node]))

    def _assumptions(self, model: ModelInference) -> dict[Condition, list[RecordedAssumption]]:
        if model not in self._assumed:
            by_condition: dict[Condition, list[RecordedAssumption]] = {}
            for each in gather_assumptions(model, {}):
                by_condition.setdefault(each.condition, []).append(each)
            self._assumed[model] = by_condition
        return self._assumed[model]

    def _refined(self, model: ModelInference, value: Value, within: InferenceFinder) -> _Refined | None:
        if (result := within(model)) is None:
            return None
        kind = result.type(value)
        if (refined := self._types.get((result, kind))) is None:
            facts, plainer = self._facts_in(result, model), kind
            if any(_refine(facts, dim) is not dim for dim in dims_in(kind)):
                plainer = map_dims(kind, lambda dim: _refine(facts, dim))
            refined = self._types[result, kind] = _Refined(plainer, _is_lost(plainer))
        return refined

    def _facts_in(self, result: Inference, model: ModelInference) -> Facts:
        if result not in self._known:
            facts = (
                self.facts if model is self._first else solve_conditions(model.input_conditions(), model._input_facts)
            )
            self._known[result] = facts.merge(result.output_facts())
        return self._known[result]


def _says_more(facts: Facts, before: Facts) -> bool:
    """Alternatives alone, as broadcasting gives them, settle nothing."""
    return facts.sets != before.sets or any(not each.parts and each not in before.relations for each in facts.relations)


def _refine(facts: Facts, dim: Dim) -> Dim:
    """A size that nothing was known of is a number if later nodes can take only one."""
    vague = (symbol for symbol in dim.variables if symbol.origin is Origin.UNKNOWN)
    pinned = {s: as_dim(sizes.lower) for s in vague if (sizes := facts.sets.get(s)) and sizes.lower == sizes.upper}
    return simplify_dim(facts, replace_symbols(dim, pinned))


def _is_lost(kind: ValueType) -> bool:
    return inner_tensor_type(kind).known_dims is None or not all(map(_is_plain, dims_in(kind)))


def _is_plain(dim: Dim) -> bool:
    return dim.value is not None or (
        depends_only_on_inputs(dim) and dim.complexity <= (_PLAIN if dim.is_clamped else 4 * _PLAIN)
    )


def _has_losses(result: Inference, facts: Facts) -> bool:
    kinds = {kind for each in result.with_nested() for kind in each.all_types()}
    return any(_is_lost(kind) and _is_lost(map_dims(kind, lambda dim: simplify_dim(facts, dim))) for kind in kinds)
