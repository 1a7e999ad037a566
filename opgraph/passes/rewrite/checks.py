"""The checks that a custom rule's rewrite must pass before the graph is edited.

- `check_types` raises if a replacement has another type than the value that it replaces.
- `drops_an_input` finds a match to which the rule should not apply, such as a Gemm with a bias that the rule ignores.
- `verify` raises if the old and the new nodes give different numbers. It runs only if the user asks for it.

Throughout, `replacements` maps each old value to its new one, `pattern_match` holds the matched nodes, and `facts` are
the conditions on sizes that hold whenever the model runs.
"""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from opgraph.dims import Dim, equal
from opgraph.dims.atoms import Origin
from opgraph.dims.conditions import evaluate_condition
from opgraph.dims.facts import Facts, find_example
from opgraph.errors import RewriteError
from opgraph.graph import Node, Value
from opgraph.graph.traversal import ancestors, nodes_upstream
from opgraph.passes.randomness import is_deterministic
from opgraph.passes.rewrite.patterns import PartialMatch
from opgraph.passes.rewrite.trials import RewriteTrial
from opgraph.types import ElementType, TensorType, ValueType
from opgraph.types.element_type import element_type_from_numpy
from opgraph.types.tensor import Datum
from opgraph.types.value_types import UNKNOWN_TYPE, inner_tensor_type

_Replacements = Mapping[Value, Value]

_EXAMPLE_MIN_SIZES = (2, 7, 40)  # Two dims that cannot be proved equal are compared at sizes from each of these on.
_VERIFY_SCALES = (1, -1, 8, -8)  # `verify` multiplies its random data by each of these.
_RELATIVE_TOLERANCE = 1e-3
# The next two tolerances are fractions of a result's largest element.
_ABSOLUTE_TOLERANCE = 1e-5
_APPROXIMATION_TOLERANCE = 0.25  # A rule that has read an input may approximate its effect this roughly.
_NARROW_FLOAT_SLACK = 100  # The first two tolerances are this much wider for floats of 16 bits or fewer.


def check_types(replacements: _Replacements, facts: Facts) -> None:
    """Raise `RewriteError` if a new value can be shown to have another type than the old one."""
    for old, new in replacements.items():
        if _types_differ(old.local_type, new.local_type, facts):
            raise RewriteError(f"{old.name!r} is {old.local_type}, but its replacement is {new.local_type}")


def _types_differ(old: ValueType, new: ValueType, facts: Facts) -> bool:
    """Return whether two types disagree in something that both of them know."""
    if UNKNOWN_TYPE in (old, new):
        return False
    known_dtypes = {inner_tensor_type(old).dtype, inner_tensor_type(new).dtype} - {ElementType.DYNAMIC}
    if type(old) is not type(new) or len(known_dtypes) > 1:
        return True
    if not isinstance(old, TensorType) or not isinstance(new, TensorType):
        return False
    if old.known_dims is None or new.known_dims is None:
        return False
    return old.rank != new.rank or any(_dims_differ(a, b, facts) for a, b in zip(old.dims, new.dims))


def _dims_differ(a: Dim, b: Dim, facts: Facts) -> bool:
    """Return whether two dims provably differ, or differ at some example of input sizes that the model accepts."""
    are_equal = equal(a, b)
    verdict = facts.decide(are_equal)
    if verdict is not None:
        return not verdict
    # Sizes that depend on data cannot be chosen freely. For all that is known, they may always be equal.
    if not all(symbol.origin is Origin.INPUT for symbol in are_equal.variables):
        return False
    for min_size in _EXAMPLE_MIN_SIZES:
        sizes = find_example(facts, are_equal.variables, min_size)
        if sizes is not None and not evaluate_condition(are_equal, sizes):
            return True
    return False


def drops_an_input(
    replacements: _Replacements, pattern_match: PartialMatch, exposed_nodes: Collection[Node], facts: Facts
) -> bool:
    """Return whether the replacement ignores an input that the pattern does not mention, and that matters.

    `Pattern(Gemm, "a", "b")` also matches a Gemm with a bias. A rule that returns `a @ b` is right for a bias of zeros
    and wrong for any other, and running the old and the new nodes tells which it is.

    `exposed_nodes` are the nodes whose inputs the rule may have read. If it drops an input of one, it may have taken
    that input's numbers into account, so only a gross difference counts.
    """
    dropped = _dropped_inputs(replacements, pattern_match)
    if not dropped:
        return False
    may_have_read_them = all(node in exposed_nodes for node in dropped.values())
    tolerance = _APPROXIMATION_TOLERANCE if may_have_read_them else 0

    # Data of zeros shows a dropped bias, however small, and large data shows a dropped bound, such as a Clip's.
    large = _scale_beyond(dropped)
    trial = RewriteTrial(replacements, {matched.node for matched in pattern_match.nodes}, facts)
    runs = trial.runs((1, -1, large, -large, 0)) if trial.can_run else ()
    differences = [_differ_where_finite(before, after, tolerance) for _, before, after in runs]
    if differences:
        return any(differences)
    # Nothing could be run. Trust a rule that may have read the inputs, and leave dropped sizes to `check_types`.
    are_all_sizes = all(value.dtype is ElementType.INT64 for value in dropped)
    return not may_have_read_them and not are_all_sizes


def _dropped_inputs(replacements: _Replacements, pattern_match: PartialMatch) -> dict[Value, Node]:
    """Return the inputs that neither the pattern mentions nor the replacement uses, each with its matched user."""
    unmentioned = {}
    for matched in pattern_match.nodes:
        for value in matched.unmentioned_inputs:
            if value is not None:
                unmentioned[value] = matched.node
    if not unmentioned:
        return {}
    matched_nodes = {matched.node for matched in pattern_match.nodes}

    def is_new_or_matched(value: Value) -> bool:
        return value.node.graph is None or value.node in matched_nodes

    still_used: set[Value | None] = set(replacements.values())
    for node in nodes_upstream(replacements.values(), is_new_or_matched):
        still_used.update(node.operands)
    return {value: node for value, node in unmentioned.items() if value not in still_used}


def _scale_beyond(values: Iterable[Value]) -> float:
    """Return a scale at which random data well exceeds every finite number in the float constants among the values."""
    greatest: float = 2
    for value in values:
        if value.tensor is not None and value.dtype.is_float:
            magnitudes = np.abs(value.tensor.numpy().astype(float))
            greatest = max(greatest, float(magnitudes[np.isfinite(magnitudes)].max(initial=0)))
    return 4 * greatest


def verify(replacements: _Replacements, pattern_match: PartialMatch, facts: Facts) -> None:
    """Raise `RewriteError` unless the old and the new values agree on random data."""
    matched_nodes = {matched.node for matched in pattern_match.nodes}
    problem = _find_problem(RewriteTrial(replacements, matched_nodes, facts))
    if problem is None:
        return
    # The rule may rest on where its inputs come from, for example on a Relu giving nothing negative. So it gets a
    # second chance, in which the inputs are computed from further upstream and not made up.
    upstream = ancestors(old.node for old in replacements)
    runnable = {node for node in upstream if node.operands and node.op.has_kernel and is_deterministic(node)}
    if runnable <= matched_nodes:
        raise RewriteError(problem)
    if _find_problem(RewriteTrial(replacements, matched_nodes | runnable, facts)) is not None:
        raise RewriteError(problem)


def _find_problem(trial: RewriteTrial) -> str | None:
    """Return why the trial fails to show that the old and the new values agree, or None if it does show that."""
    if not trial.can_run:
        return "it cannot be verified, as an op has no kernel"
    has_compared = False
    for old, before, after in trial.runs(_VERIFY_SCALES):
        if isinstance(after, Exception):
            return f"the replacement of {old.name!r} fails: {after}"
        # The first comparison also covers infinities and NaNs. In later ones, they may be due to extreme data.
        differs = _differ_where_finite(before, after) if has_compared else _differ(before, after)
        if differs:
            return f"{old.name!r} and its replacement differ on random data{_describe_difference(before, after)}"
        has_compared = True
    return None if has_compared else "it cannot be verified, as no data was found on which the matched nodes run"


# Comparing results.


def _differ(before: Datum, after: Datum, tolerance: float = 0) -> bool:
    """Return whether two results differ by more than rounding, and more than `tolerance` times the largest element."""
    if isinstance(before, list) and isinstance(after, list):
        return len(before) != len(after) or any(_differ(a, b, tolerance) for a, b in zip(before, after))
    if not isinstance(before, np.ndarray) or not isinstance(after, np.ndarray):
        return before is not after
    if before.shape != after.shape or before.dtype != after.dtype:
        return True
    if not element_type_from_numpy(before.dtype).is_float:
        return not np.array_equal(before, after)

    slack = 1 if before.itemsize > 2 else _NARROW_FLOAT_SLACK
    before, after = before.astype(np.float64), after.astype(np.float64)
    largest = np.abs(before[np.isfinite(before)]).max(initial=0)
    absolute = max(tolerance, _ABSOLUTE_TOLERANCE * slack) * largest
    return not np.allclose(after, before, rtol=_RELATIVE_TOLERANCE * slack, atol=absolute, equal_nan=True)


def _differ_where_finite(before: Datum, after: Datum, tolerance: float = 0) -> bool:
    """Compare as `_differ` does, but ignore the elements whose old result is not finite.

    Random data may overflow, or divide by zero, where real data would not.
    """
    if isinstance(before, np.ndarray) and isinstance(after, np.ndarray):
        are_alike = before.shape == after.shape and before.dtype == after.dtype
        if are_alike and before.dtype.kind == "f":
            after = np.where(np.isfinite(before), after, before)
    return _differ(before, after, tolerance)


def _describe_difference(before: Datum, after: Datum) -> str:
    """Return the end of an error message, which shows the two types or the element that differs most."""
    if not isinstance(before, np.ndarray) or not isinstance(after, np.ndarray):
        return ""
    if before.shape != after.shape or before.dtype != after.dtype:
        return f": {before.dtype}{list(before.shape)} becomes {after.dtype}{list(after.shape)}"
    with np.errstate(all="ignore"):
        gaps = np.abs(before.astype(float) - after.astype(float)) if before.dtype.kind == "f" else before != after
    index = int(np.argmax(np.where(before == after, 0, gaps)))
    return f": {before.flat[index]!s} becomes {after.flat[index]!s}"
