"""If."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import TypeVar

from opgraph.dims import Condition, Dim, equal
from opgraph.dims.atoms import Origin
from opgraph.dims.conditions import MAX_CONDITION_PARTS, TRUE, all_of, conjuncts
from opgraph.dims.fixed_point import solve_conditions
from opgraph.dims.simplify import choose_between_branches, simplify_condition
from opgraph.errors import ArityError, InputTypeError, ShapeError
from opgraph.graph import Context, Graph, Op
from opgraph.graph.execution.interpreter import run_graph
from opgraph.graph.inference.rules import simplify_element
from opgraph.graph.inference.session import Requirement, Strength, SubgraphRuns
from opgraph.ops.common.checks import ONE_OR_MORE, require_scalar
from opgraph.ops.control_flow.subgraphs import join_types
from opgraph.ops.elementwise.base import as_condition
from opgraph.types import Array, TensorType, ValueType
from opgraph.types.element_type import BOOLS
from opgraph.types.tensor import Datum

_T = TypeVar("_T")
_NEITHER = "neither branch can run"


def propagate_requirements(ctx: Context, requirements: Iterable[Requirement], unless: Condition) -> None:
    """Record a subgraph's requirements for its node, to hold except where it does not run."""
    for condition, reason, strength in requirements:
        ctx.expect(unless | condition, reason, strength)


def _hard_parts(requirements: Iterable[Requirement]) -> dict[Condition, str]:
    hard = (each for each in requirements if each.strength is Strength.ALWAYS)
    return {part: each.reason for each in hard for part in conjuncts(each.condition)}


def _require_either(ctx: Context, a: Iterable[Requirement], b: Iterable[Requirement], by_size: bool) -> None:
    """What both branches need, the node needs. If the data chooses, it also needs all that one of them does."""
    left, right = _hard_parts(a), _hard_parts(b)
    if by_size:
        for shared in [part for part in left if part in right]:
            ctx.require(shared, left[shared])
        return
    for ours, theirs in (left, right), (right, left):
        others = solve_conditions(theirs, ctx.facts)
        for part, reason in ours.items():
            if simplify_condition(others, part) is TRUE:
                ctx.require(part, reason)
    for symbol in dict.fromkeys(symbol for part in left if len(part.variables) == 1 for symbol in part.variables):
        here, there = (all_of(part for part in parts if part.variables == {symbol}) for parts in (left, right))
        ctx.require(here | there, _NEITHER)
    if (one := ctx.facts.reduce(all_of(left) | all_of(right))).complexity <= MAX_CONDITION_PARTS:
        ctx.require(one, _NEITHER)


def read_condition(ctx: Context, x: ValueType) -> Condition:
    """A boolean scalar as a condition, on a symbol of its own if it depends on data."""
    if isinstance(x, TensorType):
        require_scalar(ctx, x, "the condition")
    if isinstance(x, TensorType) and x.elements and x.elements[0] is not None:
        return ctx.facts.reduce(as_condition(x.elements[0]))
    return equal(ctx.symbol("taken", 0, 1, Origin.VALUE), 1)


class If(Op):
    """The outputs of one of two graphs without inputs."""

    outputs = ONE_OR_MORE
    element_types = BOOLS
    takes_non_tensors = infers_subgraphs = takes_condition = True
    then_branch: Graph
    else_branch: Graph

    def validate(self) -> None:
        if self.then_branch.inputs or self.else_branch.inputs:
            raise ArityError("a branch must have no inputs; it captures what it needs")
        if len(self.then_branch.outputs) != len(self.else_branch.outputs):
            raise ArityError("the branches must have the same number of outputs")

    def default_output_count(self) -> int:
        return len(self.then_branch.outputs)

    def max_trip_count(self, inputs: Sequence[ValueType | None]) -> float:
        return 1

    def _shares(self, captured: Sequence[_T]) -> tuple[Sequence[_T], Sequence[_T]]:
        cut = len(self.then_branch.placeholders)
        return captured[:cut], captured[cut:]

    def infer(self, ctx: Context, condition: ValueType, *captured: ValueType) -> list[ValueType]:
        taken = read_condition(ctx, condition)
        by_size = all(symbol.origin is not Origin.VALUE for symbol in taken.variables)
        results, faults, needs = [], [], []
        for graph, case, types in zip((self.then_branch, self.else_branch), (taken, ~taken), self._shares(captured)):
            if ctx.decide(case) is False:
                continue
            try:
                outputs, requirements = ctx.infer_graph(graph, types, case)
            except (ShapeError, InputTypeError) as error:
                # A branch that cannot run only means that it must not be taken.
                faults.append((error, ~case))
            else:
                results.append(list(outputs))
                needs.append((requirements, ~case))
                ctx.record_runs(graph, SubgraphRuns(when=case))
        if not results:
            raise faults[0][0]
        for fault, avoided in faults:
            ctx.require(avoided, f"a branch would fail: {fault}")
        if len(needs) == 2:
            _require_either(ctx, needs[0][0], needs[1][0], by_size)
        for requirements, unless in needs:
            propagate_requirements(ctx, requirements, unless)
        if len(results) == 1:
            return results[0]

        @cache  # so that equal pairs get one symbol
        def differ(a: Dim, b: Dim) -> Dim:
            if by_size:
                return choose_between_branches(ctx.facts, taken, a, b)
            return ctx.data_size("branch", ctx.maximum(a, b))

        types = [join_types(ctx, a, b, differ, contents=by_size) for a, b in zip(*results)]
        return [_settled(ctx, kind) for kind in types]

    def compute(self, condition: Array, *captured: Datum) -> tuple[Datum, ...]:
        for_then, for_else = self._shares(captured)
        if condition.item():
            return tuple(run_graph(self.then_branch, for_then))
        return tuple(run_graph(self.else_branch, for_else))


def _settled(ctx: Context, kind: ValueType) -> ValueType:
    if isinstance(kind, TensorType) and kind.elements:
        return kind.with_elements(tuple(simplify_element(item, ctx.facts) for item in kind.elements))
    return kind
