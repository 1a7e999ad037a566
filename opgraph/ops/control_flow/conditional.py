"""The If op.

The shape rule infers each branch under the assumption that it is taken, and joins the two results. How much it can say
depends on what chooses the branch:

- If the condition is computed from sizes, such as `N == 1`, an output's size is a formula that chooses between those of
  the branches, and each branch's requirements apply at just the sizes that select it.
- If it depends on data, a size on which the branches differ is a new symbol, bounded by the larger of the two.

A *requirement* is a condition on sizes that a node needs in order to run. A branch that can never run is no error; the
node then requires that the other is taken.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

from opgraph.dims import Condition, Dim
from opgraph.dims.atoms import Origin
from opgraph.dims.bounds import size_bounds
from opgraph.dims.conditions import MAX_CONDITION_PARTS, TRUE, all_of, conjuncts
from opgraph.dims.fixed_point import solve_conditions
from opgraph.dims.simplify import choose_between_branches, simplify_condition
from opgraph.errors import ArityError, InputTypeError, ShapeError
from opgraph.graph import Context, Graph, Op
from opgraph.graph.execution.interpreter import run_graph
from opgraph.graph.inference.elements import simplify_element
from opgraph.graph.inference.session import Requirement, Strength, SubgraphRuns
from opgraph.ops.common.checks import ONE_OR_MORE
from opgraph.ops.control_flow.subgraphs import join_types, propagate_requirements, read_condition
from opgraph.types import Array, TensorType, ValueType
from opgraph.types.element_type import BOOLS
from opgraph.types.tensor import Datum

_T = TypeVar("_T")
_NEITHER_CAN_RUN = "neither branch can run"


class _Branch(NamedTuple):
    """The result of inferring a branch that may be taken.

    Attributes:
        is_taken: The condition under which it runs.
        outputs: Its output types.
        requirements: What it needs of the sizes.
    """

    is_taken: Condition
    outputs: Sequence[ValueType]
    requirements: Sequence[Requirement]


class If(Op):
    """Runs `then_branch` if a boolean scalar is true and `else_branch` if it is not, and gives that graph's outputs.

    The branches have no inputs. They capture the outer values that they use, and the node takes those as further
    inputs.

    Example:
        >>> flag, x = og.parameter("flag", "bool", []), og.parameter("x", "float32", ["N"])
        >>> then_branch, else_branch = og.Graph([], [x + 1], captures=[x]), og.Graph([], [-x], captures=[x])
        >>> print(ops.If(then_branch=then_branch, else_branch=else_branch)(flag).shape)
        [N]
    """

    outputs = ONE_OR_MORE
    element_types = BOOLS
    takes_non_tensors = True
    takes_condition = True
    infers_subgraphs = True

    then_branch: Graph
    else_branch: Graph

    def validate(self) -> None:
        if self.then_branch.inputs or self.else_branch.inputs:
            raise ArityError("a branch must have no inputs; it captures what it needs")
        if len(self.then_branch.outputs) != len(self.else_branch.outputs):
            raise ArityError("the branches must have the same number of outputs")

    def default_output_count(self) -> int:
        return len(self.then_branch.outputs)

    def infer(self, ctx: Context, condition: ValueType, *captured: ValueType) -> list[ValueType]:
        is_true = read_condition(ctx, condition)
        depends_on_data = any(symbol.origin is Origin.VALUE for symbol in is_true.variables)
        branches = self._infer_branches(ctx, is_true, captured)
        if len(branches) == 2:
            _require_in_either_branch(ctx, branches[0].requirements, branches[1].requirements, depends_on_data)
        for branch in branches:
            propagate_requirements(ctx, branch.requirements, unless=~branch.is_taken)
        if len(branches) == 1:
            return list(branches[0].outputs)

        @cache  # Equal pairs of sizes get the same symbol.
        def join_dims(then_dim: Dim, else_dim: Dim) -> Dim:
            if depends_on_data:
                least = min(size_bounds(ctx.facts, dim)[0] for dim in (then_dim, else_dim))
                return ctx.data_size("branch", ctx.maximum(then_dim, else_dim), int(least))
            return choose_between_branches(ctx.facts, is_true, then_dim, else_dim)

        pairs = zip(branches[0].outputs, branches[1].outputs)
        outputs = [join_types(ctx, a, b, join_dims, join_elements=not depends_on_data) for a, b in pairs]
        return [_simplify_elements(ctx, output) for output in outputs]

    def _infer_branches(self, ctx: Context, is_true: Condition, captured: Sequence[ValueType]) -> list[_Branch]:
        """Infer the branches that may be taken and can run, and require that no other is taken.

        If that leaves none, the first one's error is raised.
        """
        branches = []
        failures = []
        graphs = self.then_branch, self.else_branch
        for graph, is_taken, captured_types in zip(graphs, (is_true, ~is_true), self._split_captures(captured)):
            if ctx.decide(is_taken) is False:
                continue
            try:
                outputs, requirements = ctx.infer_graph(graph, captured_types, is_taken)
            except (ShapeError, InputTypeError) as error:
                failures.append((error, is_taken))
            else:
                branches.append(_Branch(is_taken, outputs, requirements))
                ctx.record_runs(graph, SubgraphRuns(when=is_taken))
        if not branches:
            first_error, _ = failures[0]
            raise first_error
        for failure, is_taken in failures:
            ctx.require(~is_taken, f"a branch would fail: {failure}")
        return branches

    def compute(self, condition: Array, *captured: Datum) -> tuple[Datum, ...]:
        then_captures, else_captures = self._split_captures(captured)
        if condition.item():
            return tuple(run_graph(self.then_branch, then_captures))
        return tuple(run_graph(self.else_branch, else_captures))

    def _split_captures(self, captured: Sequence[_T]) -> tuple[Sequence[_T], Sequence[_T]]:
        """Split the inputs after the condition into the outer values that each of the two branches uses."""
        then_count = len(self.then_branch.placeholders)
        return captured[:then_count], captured[then_count:]

    def max_trip_count(self, inputs: Sequence[ValueType | None]) -> float:
        return 1


def _require_in_either_branch(
    ctx: Context,
    then_requirements: Iterable[Requirement],
    else_requirements: Iterable[Requirement],
    depends_on_data: bool,
) -> None:
    """Require what the node needs whichever branch is taken.

    These conditions do not mention the If's own condition. So, unlike "taken, or else ...", they tell the nodes
    downstream something about the sizes even if the data chooses the branch.
    """
    then_parts, else_parts = _hard_conditions(then_requirements), _hard_conditions(else_requirements)
    if not depends_on_data:
        for part, reason in then_parts.items():
            if part in else_parts:
                ctx.require(part, reason)
        return

    # Require each condition of one branch that follows from those of the other.
    for parts, other_parts in (then_parts, else_parts), (else_parts, then_parts):
        other_facts = solve_conditions(other_parts, ctx.facts)
        for part, reason in parts.items():
            if simplify_condition(other_facts, part) is TRUE:
                ctx.require(part, reason)

    # Each symbol, taken alone, must suit one of the branches.
    symbols = dict.fromkeys(next(iter(part.variables)) for part in then_parts if len(part.variables) == 1)
    for symbol in symbols:
        suits_then = all_of(part for part in then_parts if part.variables == {symbol})
        suits_else = all_of(part for part in else_parts if part.variables == {symbol})
        ctx.require(suits_then | suits_else, _NEITHER_CAN_RUN)

    # So must all symbols together, but that condition may be too long to be of use.
    one_can_run = ctx.facts.reduce(all_of(then_parts) | all_of(else_parts))
    if one_can_run.complexity <= MAX_CONDITION_PARTS:
        ctx.require(one_can_run, _NEITHER_CAN_RUN)


def _hard_conditions(requirements: Iterable[Requirement]) -> dict[Condition, str]:
    """Return the conditions without which a branch is sure to fail, split at each "and", with their reasons."""
    reasons = {}
    for condition, reason, strength in requirements:
        if strength is Strength.ALWAYS:
            for part in conjuncts(condition):
                reasons[part] = reason
    return reasons


def _simplify_elements(ctx: Context, value_type: ValueType) -> ValueType:
    """Return the type with the formulas for its known elements simplified by what the node has required."""
    if isinstance(value_type, TensorType) and value_type.elements:
        return value_type.with_elements(tuple(simplify_element(element, ctx.facts) for element in value_type.elements))
    return value_type
