"""`opgraph sizes`, which says what input sizes a model accepts.

A node may need something of the sizes in order to run, such as two equal dims. That is a constraint, and
`opgraph.analysis.valid_sizes` solves all of them into rules on the symbols of the inputs. A rule has an exact `text`
and a `plain` form, such as `H % 32 == 0`, which leaves out the sizes that only happen to work. An assumption is a limit
on the sizes that the analysis rests on, and past which nothing is known.
"""

import shlex
from collections.abc import Collection
from typing import Annotated, NamedTuple

import typer

from opgraph import analysis, ops
from opgraph.analysis import Constraint, SizeRule, ValidSizes
from opgraph.analysis.sizes.assumptions import Assumption
from opgraph.analysis.sizes.constraints import AssumedCondition, Goal
from opgraph.analysis.sizes.reasons import reason_clause
from opgraph.analysis.sizes.valid import (
    accepted_sets,
    assumptions_beyond_rewrites,
    condition_under_rule,
    joint_conditions,
    mixing_at,
    neighbours_of_each,
    unchecked,
)
from opgraph.cli.baked_sizes import BakedSizes, find_baked_sizes
from opgraph.cli.data_sizes import DataSizeReport
from opgraph.cli.loading import LoadOptions
from opgraph.cli.lost_batch import advice_on_mixing, examples_and_warning, warning_for_accepted_sizes
from opgraph.cli.metadata import origin_of_sizes
from opgraph.cli.options import Json, Model
from opgraph.cli.output import node_json, print_json, print_lines
from opgraph.cli.size_text import axis_name_lines, format_rule
from opgraph.cli.unchecked import unchecked_lines
from opgraph.dims import Condition, at_least
from opgraph.dims.conditions import all_of, conjuncts
from opgraph.dims.expr import from_atom
from opgraph.dims.facts import NO_FACTS
from opgraph.dims.readable import readable_condition
from opgraph.dims.search import Neighbors
from opgraph.formats.files import naming_file_in_errors
from opgraph.graph import Graph
from opgraph.graph.node import parameter_op
from opgraph.types.value_types import dims_in
from opgraph.wording import format_sizes, join_words

_MAX_ASSUMPTIONS = 5
_MAX_FORMULA = 80  # A longer formula for a condition of `--where` is left out.
_MAX_REPEATED_RULE = 40  # A longer rule is not spelled out again for the node that needs it.


def sizes(
    model: Model,
    loading: LoadOptions,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CONDITION", help='Find the input sizes that meet a condition; "y[2] == 128" is axis 2 of tensor y.'
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Print which input sizes the model accepts. With --set, check the sizes that you give.

    Each rule restricts the model's dynamic axes, and is followed by the nodes that need it.
    Nothing is run. The exit status is 1 if the given sizes fail, or if no sizes meet --where.

    Example: opgraph sizes unet.onnx --set H=600 --set W=800
    """
    graph, requested_sizes = loading.load_symbolic(model)
    with naming_file_in_errors(model):
        valid = analysis.valid_sizes(graph, where)
    verdict = _judge_sizes(valid, requested_sizes) if requested_sizes else None
    mixing = mixing_at(valid, requested_sizes) if verdict is not None and verdict.accepts is not False else None
    is_plain_yes = verdict is not None and verdict.accepts is not False and mixing is None
    baked = BakedSizes() if is_plain_yes or where else find_baked_sizes(graph, valid, loading, model, requested_sizes)
    if verdict is None:
        loading.warn_of_mixed_samples(graph, {})  # `--input` may have given a batch size.
    from_data = DataSizeReport(graph, requested_sizes)
    has_no_solution = bool(where) and valid.is_empty
    if as_json:
        report = _rules_json(valid, examples_and_warning(valid, baked)[0]) | {
            "data_sizes": from_data.to_json(),
            "baked": baked.to_json(),
        }
        if verdict is not None:
            report |= _verdict_json(valid, verdict) | {"mixes_samples": mixing and node_json(mixing.node)}
        print_json(report)
    else:
        if verdict is None and has_no_solution:
            _print_no_solution(valid)
        elif verdict is None:
            _print_rules(valid, graph, baked)
        elif mixing is not None:
            print_lines(f"{format_sizes(requested_sizes)}: the model runs, but mixes samples", f"  {mixing}")
            if not baked.advice:
                print_lines(f"  {advice_on_mixing(valid, requested_sizes, mixing)}")
        else:
            _print_verdict(valid, verdict)
            if is_plain_yes:
                print_lines(*warning_for_accepted_sizes(valid, requested_sizes))
        if not has_no_solution and (verdict is None or verdict.accepts is None):
            _print_unchecked(valid, verdict, ["opgraph", "sizes", str(model), *loading.as_words()])
        print_lines(*baked.lines())
        for label in valid.doubtful_labels:  # These are names like `past + new`, which only look like formulas.
            print_lines(f"{label!r} is only the name of an axis. Its size need not equal that formula.")
        if verdict is None and not has_no_solution:
            print_lines(*from_data.section(can_run=False))
    if has_no_solution or (verdict is not None and verdict.accepts is False):
        raise typer.Exit(1)


# The rules for all sizes.


def _print_rules(valid: ValidSizes, graph: Graph, baked: BakedSizes) -> None:
    """Print the model's rules, those that hold in one branch of an If only, the caveats and some examples."""
    examples, warning = examples_and_warning(valid, baked)
    print_lines(*axis_name_lines(graph))
    for rule in valid.rules:
        _print_rule(valid, rule, indent="")
    all_rules = list(valid.rules)
    for branch in valid.branches:
        print_lines(f"{branch.when[0].upper()}{branch.when[1:]}:")
        for rule in branch.rules:
            _print_rule(valid, rule, indent="  ")
        all_rules += branch.rules

    restricted = {name for rule in all_rules for name in rule.symbols}
    unrestricted = [repr(name) if " " in name else name for name in valid.symbols if name not in restricted]
    if unrestricted:
        print_lines(f"{', '.join(unrestricted)}: {'no rule was found' if valid.unknowns else 'any size'}")
    if not valid.symbols:
        print_lines(f"The inputs have no dynamic axes.{_advice_on_fixed_inputs(graph)}")
    print_lines(*warning)
    if valid.assumes_nonempty:
        print_lines("These rules are for sizes of at least 1.")
    _print_limits(valid)
    if examples:
        print_lines("Examples:", *(f"  {format_sizes(example)}" for example in examples))
        print_lines(*origin_of_sizes(valid, examples[0]))
    elif valid.symbols and not valid.is_empty:
        print_lines("No example was found, so there may be no such sizes.")


def _advice_on_fixed_inputs(graph: Graph) -> str:
    """Return a sentence with the option that frees the first axis of an input, or "" if no input has an axis."""
    for value in graph.required_inputs:
        if dims := dims_in(parameter_op(value).type):
            shape = ",".join(["N", *map(str, list(dims)[1:])])
            return f" To try other sizes, name some axes, as in: --input {shlex.quote(f'{value.name}={shape}')}"
    return ""


def _print_no_solution(valid: ValidSizes) -> None:
    """Print that no sizes meet `--where`, and which needs of the model stand in the way."""
    for rule in valid.rules:
        print_lines(f"{rule.text[0].upper()}{rule.text[1:]}.", *(f"    {source}" for source in rule.constraints))
    _print_limits(valid)


def _print_limits(valid: ValidSizes) -> None:
    assumptions = assumptions_beyond_rewrites(valid)  # Only those that real inputs may well exceed.
    if assumptions:
        print_lines("The rules hold only within these limits, past which the model may still run:")
        print_lines(*(f"  {assumption}" for assumption in assumptions[:_MAX_ASSUMPTIONS]))


def _print_rule(valid: ValidSizes, rule: SizeRule, indent: str) -> None:
    """Print a rule, and under it the constraints that it comes from."""
    is_goal = bool(rule.constraints) and all(isinstance(source, Goal) for source in rule.constraints)
    if is_goal and len(rule.symbols) > 1 and len(rule.text) > _MAX_FORMULA:
        print_lines(f"{indent}{rule.constraints[0].reason}, as you asked; --json has it in terms of the inputs")
        return
    print_lines(indent + format_rule(rule))
    if rule.plain != rule.text:
        print_lines(f"{indent}    other sizes work too; the exact rule is: {format_rule(rule, exact=True)}")
    # Beside a real restriction, it is not worth a line that some node cannot take an empty tensor.
    sources = [source for source in rule.constraints if not _only_excludes_zero(valid, rule, source)]
    needs = (_describe_need(valid, rule, source) for source in sources or rule.constraints)
    print_lines(*dict.fromkeys(f"{indent}    {need}" for need in needs))


def _only_excludes_zero(valid: ValidSizes, rule: SizeRule, constraint: Constraint) -> bool:
    """Return whether all that a node adds to a rule is that some sizes are at least 1."""
    if isinstance(constraint, AssumedCondition | Goal):
        return False
    condition = condition_under_rule(valid, rule, constraint)
    return set(conjuncts(condition)) <= set(conjuncts(_all_nonzero(condition, condition.symbols)))


def _describe_need(valid: ValidSizes, rule: SizeRule, constraint: Constraint) -> str:
    """Return what a node needs and why. What the rules of the other symbols say is taken for granted."""
    if isinstance(constraint, AssumedCondition | Goal):
        return str(constraint)
    condition = condition_under_rule(valid, rule, constraint)
    is_repeated = str(condition) == rule.text and len(rule.text) > _MAX_REPEATED_RULE
    need = f"{constraint.node} needs {'this' if is_repeated else condition}"
    if _only_excludes_zero(valid, rule, constraint):
        return need  # That a tensor must not be empty takes no explaining.
    return ", ".join(filter(None, [need, reason_clause(constraint, condition)]))


def _all_nonzero(condition: Condition, names: Collection[str]) -> Condition:
    """Return the statement that those of a condition's symbols that have these names are at least 1."""
    symbols = sorted((symbol for symbol in condition.variables if symbol.name in names), key=lambda symbol: symbol.name)
    return all_of(at_least(from_atom(symbol), 1) for symbol in symbols)


def _rules_json(valid: ValidSizes, examples: list[dict[str, int]]) -> dict[str, object]:
    branches = []
    for branch in valid.branches:
        rules = [_rule_json(rule) for rule in branch.rules]
        branches.append({**node_json(branch.node), "when": branch.when, "rules": rules})
    return {
        "symbols": valid.symbols,
        "rules": [_rule_json(rule) for rule in valid.rules],
        "is_empty": valid.is_empty,
        "branches": branches,
        "assumes_nonempty": valid.assumes_nonempty,
        "unknowns": valid.unknowns,
        "examples": examples,
        "doubtful_labels": valid.doubtful_labels,
        "assumptions": [_assumption_json(assumption) for assumption in valid.assumptions],
    }


def _rule_json(rule: SizeRule) -> dict[str, object]:
    nodes = [node_json(constraint.node) for constraint in rule.constraints]
    return {"rule": rule.text, "plain": rule.plain, "symbols": rule.symbols, "nodes": nodes}


def _assumption_json(assumption: Constraint) -> dict[str, object]:
    return {**node_json(assumption.node), "condition": str(assumption.condition), "reason": assumption.reason}


# The verdict on the sizes that --set gives.


class _Verdict(NamedTuple):
    """Whether a model accepts some sizes, and if not, why.

    Attributes:
        sizes: The value of each symbol that the user has set.
        accepts: Whether the model runs at those sizes, or None if that is not certain.
        failure: The first constraint, in running order, that the sizes break.
        exceeded: The assumptions that the sizes exceed.
        neighbors: The nearest valid values of each of those symbols that occurs in a broken constraint.
    """

    sizes: dict[str, int]
    accepts: bool | None
    failure: Constraint | None
    exceeded: list[Assumption]
    neighbors: dict[str, Neighbors]


def _judge_sizes(valid: ValidSizes, sizes: dict[str, int]) -> _Verdict:
    accepts = valid.accepts(sizes)
    violations = [] if accepts else valid.violations(sizes)
    exceeded = [violation for violation in violations if isinstance(violation, Assumption)]
    broken = [violation for violation in violations if not isinstance(violation, Assumption)]
    involved = {name for constraint in broken for name in _broken_part(constraint, sizes).symbols}
    # A size that meets every rule about it needs no change, even if a node's condition has it beside one that does not.
    sets = accepted_sets(valid)
    at_fault = {name for name, size in sizes.items() if name in involved and name in sets and not sets[name].has(size)}
    if at_fault:
        tied = (condition for condition in joint_conditions(valid) if condition.evaluate(sizes) is not True)
        involved &= at_fault.union(*(condition.symbols for condition in tied))
    neighbors = neighbours_of_each(valid, sizes, [name for name in sizes if name in involved])
    return _Verdict(sizes, accepts, broken[0] if broken else None, exceeded, neighbors)


def _print_verdict(valid: ValidSizes, verdict: _Verdict) -> None:
    """Print the answer, the reason for it, and the nearest sizes that would work."""
    branch_failures = [] if verdict.accepts is not None else _branch_failures(valid, verdict.sizes)
    if verdict.accepts is not None:
        answer = "yes" if verdict.accepts else "no"
    elif verdict.failure is not None and (names := _zeros_that_would_help(valid, verdict.failure, verdict.sizes)):
        answer = f"no, unless {join_words(names, 'or')} is 0"
    elif verdict.failure is not None or verdict.exceeded or branch_failures:
        answer = "not guaranteed"
    else:
        answer = "no rule is broken"
    print_lines(f"{format_sizes(verdict.sizes)}: {answer}")

    if isinstance(verdict.failure, AssumedCondition | Goal):  # No node fails.
        print_lines(f"  {verdict.failure}")
    elif verdict.failure is not None:
        print_lines(f"  {_describe_failure(verdict.failure, verdict.sizes)}")
        shapes = valid.shapes_at(verdict.failure.node, verdict.sizes)
        if verdict.failure.node.op.is_a((ops.Reshape, ops.Expand)):
            shapes = shapes[:1]  # The shape of the target shape says nothing.
        if shapes:
            print_lines(f"  its {'inputs' if len(shapes) > 1 else 'input'} would be {', '.join(shapes)}")
    elif verdict.exceeded:
        print_lines(f"  {verdict.exceeded[0]}")
    print_lines(*(f"  {failure}" for failure in branch_failures))

    if not verdict.neighbors:
        return
    plain_neighbors = neighbours_of_each(valid, verdict.sizes, list(verdict.neighbors), plain=True)
    plain_rules = {rule.symbols: format_rule(rule) for rule in reversed(valid.rules)}  # A symbol's own comes first.
    # A symbol that cannot set things right on its own is mentioned only if none can.
    helpful = {name: nearest for name, nearest in verdict.neighbors.items() if nearest != (None, None)}
    for name, nearest in (helpful or verdict.neighbors).items():
        recommended = plain_neighbors[name]
        if recommended in (nearest, (None, None)):
            print_lines(f"  nearest valid {name}: {_format_neighbors(nearest)}")
        else:
            plain_rule = plain_rules.get((name,), name)
            print_lines(f"  recommended {name}: {_format_neighbors(recommended)} ({plain_rule})")
            print_lines(f"  nearest valid {name}: {_format_neighbors(nearest)}")


def _describe_failure(constraint: Constraint, sizes: dict[str, int]) -> str:
    """Return what a node needs and does not get at these sizes, and why."""
    condition = _broken_part(constraint, sizes)
    return ", ".join(filter(None, [f"{constraint.node} needs {condition}", reason_clause(constraint, condition)]))


def _broken_part(constraint: Constraint, sizes: dict[str, int]) -> Condition:
    """Return the part of a condition that these sizes break. Sizes that are not given are taken to be at least 1."""
    condition = constraint.condition
    nonzero = _all_nonzero(condition, [name for name in condition.symbols if sizes.get(name) != 0])
    shorter = readable_condition(condition, NO_FACTS.learn(nonzero))
    if not shorter.symbols:  # Nothing but a size of 0 would do, so that has to be said.
        shorter = readable_condition(condition)
    broken = [part for part in conjuncts(shorter) if part.evaluate(sizes) is False]
    return all_of(broken) if broken else shorter


def _zeros_that_would_help(valid: ValidSizes, failure: Constraint, sizes: dict[str, int]) -> list[str]:
    """Return the sizes that are not given, if a node is sure to fail unless one of those is 0."""
    missing = sorted(failure.condition.symbols - sizes.keys())
    if not missing or _broken_part(failure, sizes).evaluate(sizes) is not False:
        return []
    ones = sizes | dict.fromkeys(missing, 1)
    return missing if valid.accepts(ones) is False and valid.violations(ones)[:1] == [failure] else []


def _branch_failures(valid: ValidSizes, sizes: dict[str, int]) -> list[str]:
    """Return a line for each branch that the data may choose, and whose own rules these sizes break."""
    lines = []
    for branch in valid.branches:
        constraints = (constraint for rule in branch.rules for constraint in rule.constraints)
        broken = next((constraint for constraint in constraints if constraint.condition.evaluate(sizes) is False), None)
        if broken is not None:
            lines.append(f"{branch.when}, {_describe_failure(broken, sizes)}")
    return lines


def _print_unchecked(valid: ValidSizes, verdict: _Verdict | None, command: list[str]) -> None:
    """Print what could not be checked, at the given sizes if there are any."""
    given = {} if verdict is None else verdict.sizes
    gaps = unchecked(valid, None if verdict is None else given)
    if gaps:
        missing = {name: size for name, size in (valid.typical() or {}).items() if name not in given}
        print_lines(*unchecked_lines(gaps, command, missing))


def _format_neighbors(neighbors: Neighbors) -> str:
    below, above = ("none" if size is None else size for size in neighbors)
    return f"{below} below, {above} above"


def _verdict_json(valid: ValidSizes, verdict: _Verdict) -> dict[str, object]:
    failure = None
    if verdict.failure is not None:
        failure = {
            **node_json(verdict.failure.node),
            "condition": str(readable_condition(verdict.failure.condition)),
            "reason": verdict.failure.reason,
            "shapes": valid.shapes_at(verdict.failure.node, verdict.sizes),
        }
    return {
        "accepts": verdict.accepts,
        "exceeded": [_assumption_json(assumption) for assumption in verdict.exceeded],
        "failure": failure,
        "nearest": valid.nearest(verdict.sizes),
        "recommended": valid.recommended(verdict.sizes),
        "neighbours": verdict.neighbors,
    }
