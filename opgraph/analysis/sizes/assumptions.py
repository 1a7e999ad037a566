"""The limits on a model's input sizes past which its shape formulas stop being right.

Formulas use exact integers, but a model may compute a size in float32 or int32, and so round it or wrap it around.
Where that could happen, inference records an assumption such as `H <= 16777216`. Unlike a broken constraint, an
exceeded assumption does not mean that the model fails, only that nothing is known. See "Assumptions" in docs/limits.md.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

import attrs

from opgraph.analysis.sizes.constraints import Constraint
from opgraph.dims import Condition, Dim, at_least
from opgraph.dims.atoms import INF
from opgraph.dims.conditions import ConditionKind, conjuncts
from opgraph.dims.expr import product
from opgraph.dims.facts import NO_FACTS
from opgraph.dims.keys import NamedSizes
from opgraph.dims.magnitude import AssumedSizes, stays_within
from opgraph.graph import Node
from opgraph.graph.inference.assumptions import RecordedAssumption
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.session import depends_only_on_inputs
from opgraph.types.value_types import inner_tensor_type

MAX_INT64 = 2**63 - 1

_LEAST_LIMIT_IN_WORDS = 10**8
_MAX_SHOWN_COMPLEXITY = 24
_NUMBER_WORDS = (
    (10**18, "quintillion"),
    (10**15, "quadrillion"),
    (10**12, "trillion"),
    (10**9, "billion"),
    (10**6, "million"),
)

_Limit = Condition | tuple[Dim, ...]  # An assumed condition, or a shape whose number of elements must fit in int64.


@attrs.frozen
class Assumption(Constraint):
    """A limit on the input sizes past which a node may still run, but its formulas do not hold."""

    def __str__(self) -> str:
        return f"the formulas for {self.node} assume {_describe_limit(self.condition)}, as {self.reason}"


def _describe_limit(condition: Condition) -> str:
    """Return a limit as text. One that is far above any usual size is given roughly, and in words."""
    limit = _limit_of(condition)
    if condition.kind is not ConditionKind.GE or limit < _LEAST_LIMIT_IN_WORDS:
        return str(condition)
    size = limit - condition.dim
    subject = size if size.is_known and size.complexity <= _MAX_SHOWN_COMPLEXITY else "a size that it computes"
    unit, word = next((unit, word) for unit, word in _NUMBER_WORDS if limit >= unit)
    return f"that {subject} is at most about {limit / unit:.3g} {word}"


def tightest_assumptions(recorded: Iterable[RecordedAssumption]) -> tuple[Assumption, ...]:
    """Return the simplest and lowest limits first, and leave out each one that those before it imply."""
    by_condition: dict[Condition, Assumption] = {}
    for assumption in recorded:
        for part in conjuncts(assumption.condition):
            by_condition.setdefault(part, Assumption(part, assumption.node, assumption.reason))
    tightest, facts = [], NO_FACTS
    for part in sorted(by_condition, key=lambda part: (len(part.parts), part.dim.complexity, _limit_of(part))):
        if not facts.decide(part):
            tightest.append(by_condition[part])
            facts = facts.learn(part)
    return tuple(tightest)


def _limit_of(condition: Condition) -> int:
    """Return the constant of a comparison. `H <= 100` is stored as `100 - H >= 0`, so for it that is the limit."""
    return condition.dim.terms.get((), 0)  # The constant term is the one with no factors.


def follows_from(condition: Condition, assumed: AssumedSizes) -> bool:
    """Return True if a condition provably holds at all sizes up to those that `assumed` allows."""
    if condition.kind is ConditionKind.ALL:
        return all(follows_from(part, assumed) for part in condition.parts)
    if condition.kind is ConditionKind.ANY:
        return any(follows_from(part, assumed) for part in condition.parts)
    if condition.kind is not ConditionKind.GE:
        return False
    # The condition is `variable_part + limit >= 0`, such as `-H + 100 >= 0`.
    limit = _limit_of(condition)
    variable_part = condition.dim - limit
    return stays_within(variable_part, low=-limit, high=INF, assumed=assumed)


def symbolic_shapes(inference: Inference) -> dict[tuple[Dim, ...], Node]:
    """Return each shape that is a formula of the input sizes and is not static, with the first node that produces it.

    Subgraphs and called functions are included.
    """
    shapes: dict[tuple[Dim, ...], Node] = {}
    for nested in inference.with_nested():
        node_outputs = [value for node in nested.graph.nodes for value in node.outputs]
        for value in (*nested.graph.leaves, *node_outputs):
            value_type = nested.known_type(value)
            if value_type is None:
                continue
            tensor = inner_tensor_type(value_type)
            if tensor.static_shape is None and tensor.known_dims and all(map(depends_only_on_inputs, tensor.dims)):
                shapes.setdefault(tensor.dims, value.node)
    return shapes


def oversized_tensors(shapes: Mapping[tuple[Dim, ...], Node], sizes: Mapping[str, int]) -> list[RecordedAssumption]:
    """Return an exceeded assumption for each shape that has 2**63 elements or more at these sizes, or an axis as long.

    A dim with a symbol that is missing from `sizes` counts as 0.
    """
    sizes = NamedSizes(sizes)
    distinct_dims = {dim for dims in shapes for dim in dims}
    lengths = {dim: dim.evaluate(sizes) or 0 for dim in distinct_dims}
    exceeded = []
    for dims, node in shapes.items():
        longest = max(dims, key=lengths.__getitem__)
        if lengths[longest] > MAX_INT64:
            count = longest
        elif math.prod(lengths[dim] for dim in dims) > MAX_INT64:
            count = product(dims)
        else:
            continue
        fits_int64 = at_least(MAX_INT64, count)
        exceeded.append(RecordedAssumption(fits_int64, node, reason="no tensor has more elements", outer_node=node))
    return exceeded


class NearbyLimits:
    """Says whether a limit is exceeded at sizes that differ from given ones in a single symbol.

    Only the limits that have that symbol are evaluated again, so asking about every symbol in turn stays cheap.

    Args:
        conditions: The conditions of the assumptions.
        shapes: The model's `symbolic_shapes`, none of which may have 2**63 elements or more.
        sizes: The given sizes.
    """

    def __init__(
        self, conditions: Iterable[Condition], shapes: Iterable[tuple[Dim, ...]], sizes: Mapping[str, int]
    ) -> None:
        self._sizes = NamedSizes(sizes)
        self._limits_of = defaultdict[str, set[_Limit]](set)
        self._exceeded: set[_Limit] = set()
        limits: list[_Limit] = [*conditions, *shapes]
        for limit in limits:
            for formula in limit if isinstance(limit, tuple) else [limit]:
                for symbol in formula.variables:
                    self._limits_of[symbol.name].add(limit)
            if self._is_exceeded(limit):
                self._exceeded.add(limit)

    def are_exceeded_at(self, name: str, size: int) -> bool:
        """Return whether any limit is exceeded if one symbol has this size in place of its given one."""
        affected = self._limits_of[name]
        if not self._exceeded <= affected:
            return True
        given_size, self._sizes[name] = self._sizes[name], size
        is_exceeded = any(map(self._is_exceeded, affected))
        self._sizes[name] = given_size
        return is_exceeded

    def _is_exceeded(self, limit: _Limit) -> bool:
        if isinstance(limit, Condition):
            return limit.evaluate(self._sizes) is False
        lengths = [dim.evaluate(self._sizes) or 0 for dim in limit]
        return max(*lengths, math.prod(lengths)) > MAX_INT64
