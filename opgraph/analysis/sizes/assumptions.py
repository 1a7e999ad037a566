"""The limits on the inputs' sizes that a model's formulas rest on. See "Assumptions" in docs/limits.md."""

import math
from collections.abc import Iterable, Mapping

import attrs

from opgraph.analysis.sizes.constraints import Constraint
from opgraph.dims import Condition, Dim, at_least
from opgraph.dims.atoms import INF
from opgraph.dims.conditions import ConditionKind, conjuncts
from opgraph.dims.expr import product
from opgraph.dims.facts import NO_FACTS
from opgraph.dims.magnitude import AssumedSizes, stays_within
from opgraph.graph import Node
from opgraph.graph.inference.assumptions import RecordedAssumption
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.session import depends_only_on_inputs
from opgraph.types.value_types import inner_tensor_type

MAX_INT64 = 2**63 - 1


@attrs.frozen
class Assumption(Constraint):
    """A limit on the input sizes past which a node may still run, but its formulas no longer hold."""

    def __str__(self) -> str:
        return f"the formulas for {self.node} assume {self.condition}, as {self.reason}"


def tightest(assumptions: Iterable[RecordedAssumption]) -> tuple[Assumption, ...]:
    """The simplest and lowest limits first, and only those that the earlier ones do not imply."""
    parts: dict[Condition, Assumption] = {}
    for assumption in assumptions:
        for part in conjuncts(assumption.condition):
            parts.setdefault(part, Assumption(part, assumption.node, assumption.reason))
    kept, facts = [], NO_FACTS
    for part in sorted(parts, key=lambda part: (len(part.parts), part.dim.complexity, _constant(part))):
        if not facts.decide(part):
            kept.append(parts[part])
            facts = facts.learn(part)
    return tuple(kept)


def _constant(condition: Condition) -> int:
    return condition.dim.terms.get((), 0)


def follows_from(condition: Condition, assumed: AssumedSizes) -> bool:
    """Whether a limit is met by all sizes within `assumed`."""
    if condition.kind in (ConditionKind.ALL, ConditionKind.ANY):
        return (all if condition.kind is ConditionKind.ALL else any)(
            follows_from(part, assumed) for part in condition.parts
        )
    limit = _constant(condition)
    return condition.kind is ConditionKind.GE and stays_within(condition.dim - limit, -limit, INF, assumed)


def symbolic_shapes(types: Inference) -> dict[tuple[Dim, ...], Node]:
    """Each shape that follows from the inputs' sizes and is not static, with the first node that gives it."""
    shapes: dict[tuple[Dim, ...], Node] = {}
    for result in types.with_nested():
        for value in (*result.graph.leaves, *(value for node in result.graph.nodes for value in node.outputs)):
            kind = result.known_type(value)
            tensor = kind and inner_tensor_type(kind)
            if (
                tensor
                and tensor.static_shape is None
                and tensor.known_dims
                and all(map(depends_only_on_inputs, tensor.dims))
            ):
                shapes.setdefault(tensor.dims, value.node)
    return shapes


def too_large(shapes: Mapping[tuple[Dim, ...], Node], sizes: Mapping[str, int]) -> list[RecordedAssumption]:
    """The tensors that would have 2**63 elements or more at these sizes, or an axis as long."""
    lengths = {dim: dim.evaluate(sizes) or 0 for dim in {dim for dims in shapes for dim in dims}}
    found = []
    for dims, node in shapes.items():
        longest = max(dims, key=lengths.__getitem__)
        if max(lengths[longest], math.prod(lengths[dim] for dim in dims)) > MAX_INT64:
            count = longest if lengths[longest] > MAX_INT64 else product(dims)
            found.append(RecordedAssumption(at_least(MAX_INT64, count), node, "no tensor has more elements", node))
    return found
