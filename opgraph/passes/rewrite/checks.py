"""What is checked of a rewrite before it is made. `pairs` has the new value for each old one."""

from collections.abc import Collection, Mapping

import numpy as np

from opgraph.dims import equal
from opgraph.dims.atoms import Origin
from opgraph.dims.conditions import evaluate_condition
from opgraph.dims.examples import find_example
from opgraph.dims.facts import Facts
from opgraph.errors import RewriteError
from opgraph.graph import Node, Value
from opgraph.graph.traversal import ancestors, nodes_upstream
from opgraph.passes.randomness import is_deterministic
from opgraph.passes.rewrite.patterns import PartialMatch
from opgraph.passes.rewrite.random_data import differ
from opgraph.passes.rewrite.trials import Trial
from opgraph.types import ElementType, TensorType, ValueType
from opgraph.types.tensor import Datum
from opgraph.types.value_types import UNKNOWN_TYPE, inner_tensor_type

_Pairs = Mapping[Value, Value]
_SCALES = (1, -1, 8, -8)
_APPROXIMATE = 0.25  # of a result's largest element: by how much a rule may round the inputs that it has read


def check_types(pairs: _Pairs, facts: Facts) -> None:
    for old, new in pairs.items():
        if _is_another_type(old.local_type, new.local_type, facts):
            raise RewriteError(f"{old.name!r} is {old.local_type}, but its replacement is {new.local_type}")


def _is_another_type(old: ValueType, new: ValueType, facts: Facts) -> bool:
    if UNKNOWN_TYPE in (old, new):
        return False
    if type(old) is not type(new) or len({inner_tensor_type(x).dtype for x in (old, new)} - {ElementType.DYNAMIC}) > 1:
        return True
    if not isinstance(old, TensorType) or not isinstance(new, TensorType) or None in (old.known_dims, new.known_dims):
        return False
    if old.rank != new.rank:
        return True
    for same in map(equal, old.dims, new.dims):
        if (answer := facts.decide(same)) is False:
            return True
        # Two sizes that depend on data may always be equal, for all that we know.
        if answer is None and all(symbol.origin is Origin.INPUT for symbol in same.variables):
            examples = (find_example(facts, same.variables, least) for least in (2, 7, 40))
            if any(sizes is not None and not evaluate_condition(same, sizes) for sizes in examples):
                return True
    return False


def drops_an_input(pairs: _Pairs, found: PartialMatch, seen: Collection[Node], facts: Facts) -> bool:
    """Whether the replacement does without an input that the pattern does not mention, and that makes a difference."""
    unmentioned = {value: hit.node for hit in found.hits for value in hit.unmentioned if value is not None}
    if not unmentioned:
        return False
    inside = {hit.node for hit in found.hits}

    def is_entered(value: Value) -> bool:
        return value.node.graph is None or value.node in inside

    kept = nodes_upstream(pairs.values(), is_entered)
    used = {*pairs.values(), *(x for node in kept for x in node.operands)}
    dropped = {value: node for value, node in unmentioned.items() if value not in used}
    if not dropped:
        return False
    # Zeros show a bias, however small, and large numbers a bound.
    constants = [np.abs(x.tensor.numpy().astype(float)) for x in dropped if x.tensor is not None and x.dtype.is_float]
    reach = 4 * max([2, *(float(x[np.isfinite(x)].max(initial=0)) for x in constants)])
    tolerance = _APPROXIMATE if all(node in seen for node in dropped.values()) else 0
    trial = Trial(pairs, inside, facts)
    runs = trial.runs((1, -1, reach, -reach, 0)) if trial.can_run else ()
    verdicts = [_differ_where_finite(before, after, tolerance) for _, before, after in runs]
    if verdicts:
        return any(verdicts)
    # With nothing to run, let pass what the rule may have read, and sizes, to which the check of types has seen.
    return not tolerance and not all(value.dtype is ElementType.INT64 for value in dropped)


def _differ_where_finite(before: Datum, after: Datum, tolerance: float = 0) -> bool:
    """Made-up data may overflow, or divide by zero, where real data would not."""
    if not isinstance(before, np.ndarray) or not isinstance(after, np.ndarray):
        return differ(before, after, tolerance)
    if before.dtype.kind == "f" and (before.shape, before.dtype) == (after.shape, after.dtype):
        after = np.where(np.isfinite(before), after, before)
    return differ(before, after, tolerance)


def verify(pairs: _Pairs, found: PartialMatch, facts: Facts) -> None:
    """Raise unless the old and the new values agree on the evaluator."""
    matched = {hit.node for hit in found.hits}
    problem = _disagreement(Trial(pairs, matched, facts))
    if problem is None:
        return
    # The rule may rest on where its inputs come from, as that a Relu gives nothing negative.
    upstream = ancestors(old.node for old in pairs)
    computed = {node for node in upstream if node.operands and node.op.has_kernel and is_deterministic(node)}
    if computed <= matched or _disagreement(Trial(pairs, matched | computed, facts)) is not None:
        raise RewriteError(problem)


def _disagreement(trial: Trial) -> str | None:
    if not trial.can_run:
        return "it cannot be verified, as an op has no kernel"
    problem = "it cannot be verified, as no data was found on which the matched nodes run"
    for number, (old, before, after) in enumerate(trial.runs(_SCALES)):
        if isinstance(after, Exception):
            return f"the replacement of {old.name!r} fails: {after}"
        if _differ_where_finite(before, after) if number else differ(before, after):
            return f"{old.name!r} and its replacement differ on random data{_first_difference(before, after)}"
        problem = ""
    return problem or None


def _first_difference(before: Datum, after: Datum) -> str:
    if not isinstance(before, np.ndarray) or not isinstance(after, np.ndarray):
        return ""
    if before.shape != after.shape or before.dtype != after.dtype:
        return f": {before.dtype}{list(before.shape)} becomes {after.dtype}{list(after.shape)}"
    with np.errstate(all="ignore"):
        gaps = np.abs(before.astype(float) - after.astype(float)) if before.dtype.kind == "f" else before != after
    at = int(np.argmax(np.where(before == after, 0, gaps)))
    return f": {before.flat[at]!s} becomes {after.flat[at]!s}"
