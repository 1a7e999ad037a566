"""`opgraph sizes` and `opgraph explain`, which say what input sizes a model accepts and why a tensor has its shape.

A node may need something of the sizes in order to run, such as two equal dims. That is a constraint, and
`opgraph.analysis.valid_sizes` solves all of them into rules on the symbols of the inputs. A rule has an exact `text`
and a `plain` form, such as `H % 32 == 0`, which leaves out the sizes that only happen to work. An assumption is a limit
on the sizes that the analysis rests on, and past which nothing is known.
"""

from typing import Annotated, NamedTuple

import typer

from opgraph import analysis
from opgraph.analysis import Constraint, SizeRule, ValidSizes
from opgraph.analysis.sizes.assumptions import Assumption
from opgraph.analysis.sizes.constraints import AssumedCondition, Goal
from opgraph.analysis.sizes.valid import assumptions_beyond_rewrites, neighbours_of_each
from opgraph.cli.data_sizes import DataSizeReport, symbols_in
from opgraph.cli.loading import LoadOptions
from opgraph.cli.metadata import origin_of_sizes
from opgraph.cli.options import Json, Model
from opgraph.cli.output import format_sizes, node_json, print_json, print_lines
from opgraph.dims.search import Neighbors
from opgraph.formats.files import naming_file_in_errors

_MAX_CAVEATS = 5  # The most lines for what is not known, and again for the assumptions.


def sizes(
    model: Model,
    loading: LoadOptions,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="CONDITION", help='Keep the sizes that meet a condition, such as "mask[2] == 128".'),
    ] = None,
    as_json: Json = False,
) -> None:
    """Print which input sizes the model accepts; with --set, whether it accepts those.

    Example: opgraph sizes unet.onnx --set H=600 --set W=800
    """
    graph, requested_sizes = loading.load_symbolic(model)
    with naming_file_in_errors(model):
        valid = analysis.valid_sizes(graph, where)
    verdict = _judge_sizes(valid, requested_sizes) if requested_sizes else None
    from_data = DataSizeReport(graph, requested_sizes)
    has_no_solution = bool(where) and valid.is_empty
    if as_json:
        report = _rules_json(valid) | {"data_sizes": from_data.to_json()}
        if verdict is not None:
            report |= _verdict_json(valid, verdict)
        print_json(report)
    else:
        if verdict is None and has_no_solution:
            _print_no_solution(valid)
        elif verdict is None:
            _print_rules(valid)
        else:
            _print_verdict(valid, verdict)
        if not has_no_solution and (verdict is None or verdict.accepts is None):
            print_lines(*(f"Not known: {text}" for text in valid.unknowns[:_MAX_CAVEATS]))
        for label in valid.doubtful_labels:  # These are names like `past + new`, which only look like formulas.
            print_lines(f"The model does not bear out the label {label!r}, so it is only a name.")
        if verdict is None and not has_no_solution:
            print_lines(*from_data.section(can_run=False))
    if has_no_solution or (verdict is not None and verdict.accepts is False):
        raise typer.Exit(1)


def explain(
    model: Model,
    tensor: Annotated[str, typer.Argument(metavar="TENSOR", help="The tensor's name.")],
    loading: LoadOptions,
    as_json: Json = False,
) -> None:
    """Follow each dim of a tensor back to the inputs.

    Example: opgraph explain model.onnx logits
    """
    graph, data_sizes = loading.load_for_report(model)
    with naming_file_in_errors(model):
        explanation = analysis.explain(graph, tensor)
    from_data, names = DataSizeReport(graph, data_sizes), symbols_in([explanation.value.type])
    if not as_json:
        print(explanation)
        print_lines(*from_data.section(names=names, can_run=False))
        return
    axes = []
    for axis_steps in explanation.steps:  # Each axis has a list of the nodes that lead to its size.
        steps_json = []
        for step in axis_steps:
            before = [str(dim) for dim in step.before]
            after = None if step.after is None else str(step.after)
            steps_json.append({**node_json(step.node), "before": before, "after": after, "note": step.note})
        axes.append(steps_json)
    print_json(
        {"tensor": tensor, "type": str(explanation.value.type), "axes": axes, "data_sizes": from_data.to_json(names)}
    )


# The rules for all sizes.


def _print_rules(valid: ValidSizes) -> None:
    """Print the model's rules, those that hold in one branch of an If only, the caveats and some examples."""
    for rule in valid.rules:
        _print_rule(rule, indent="")
    all_rules = list(valid.rules)
    for branch in valid.branches:
        print_lines(f"{branch.when[0].upper()}{branch.when[1:]}:")
        for rule in branch.rules:
            _print_rule(rule, indent="  ")
        all_rules += branch.rules

    restricted = {name for rule in all_rules for name in rule.symbols}
    unrestricted = [name for name in valid.symbols if name not in restricted]
    if unrestricted:
        print_lines(f"{', '.join(unrestricted)}: {'no objection found' if valid.unknowns else 'any size'}")
    if not valid.symbols:
        print_lines("The inputs have no symbols; declare some with --input.")
    if valid.assumes_nonempty:
        print_lines("These rules are for sizes from 1 on.")
    _print_limits(valid)
    examples = _nonempty_examples(valid)
    if examples:
        print_lines("Examples:", *(f"  {format_sizes(example)}" for example in examples))
        print_lines(*origin_of_sizes(valid, examples[0]))
    elif valid.symbols and not valid.is_empty:
        print_lines("No example was found, so there may be no such sizes.")


def _print_no_solution(valid: ValidSizes) -> None:
    """Print that no sizes meet `--where`, and which needs of the model stand in the way."""
    for rule in valid.rules:
        print_lines(f"{rule.text[0].upper()}{rule.text[1:]}.", *(f"    {source}" for source in rule.constraints))
    _print_limits(valid)


def _print_limits(valid: ValidSizes) -> None:
    assumptions = assumptions_beyond_rewrites(valid)  # Only those that real inputs may well exceed.
    if assumptions:
        print_lines("Nothing is known of sizes past these limits:")
        print_lines(*(f"  {assumption}" for assumption in assumptions[:_MAX_CAVEATS]))


def _print_rule(rule: SizeRule, indent: str) -> None:
    """Print a rule, and under it the constraints that it comes from."""
    print_lines(indent + rule.plain)
    if rule.plain != rule.text:
        print_lines(f"{indent}    other sizes happen to work; all are: {rule.text}")
    print_lines(*dict.fromkeys(f"{indent}    {constraint}" for constraint in rule.constraints))


def _nonempty_examples(valid: ValidSizes) -> list[dict[str, int]]:
    """Return some valid sizes. A model without symbols has nothing to show."""
    return [example for example in valid.examples() if example]


def _rules_json(valid: ValidSizes) -> dict[str, object]:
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
        "examples": _nonempty_examples(valid),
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
    involved = {name for constraint in broken for name in constraint.condition.symbols}
    neighbors = neighbours_of_each(valid, sizes, [name for name in sizes if name in involved])
    return _Verdict(sizes, accepts, broken[0] if broken else None, exceeded, neighbors)


def _print_verdict(valid: ValidSizes, verdict: _Verdict) -> None:
    """Print the answer, the reason for it, and the nearest sizes that would work."""
    if verdict.accepts is not None:
        answer = "yes" if verdict.accepts else "no"
    elif verdict.failure is not None or verdict.exceeded:
        answer = "not guaranteed"
    else:
        answer = "no objection found"
    print_lines(f"{format_sizes(verdict.sizes)}: {answer}")

    if isinstance(verdict.failure, AssumedCondition | Goal):  # No node fails.
        print_lines(f"  {verdict.failure}")
    elif verdict.failure is not None:
        input_shapes = ", ".join(valid.shapes_at(verdict.failure.node, verdict.sizes)) or "none"
        print_lines(f"  {verdict.failure}", f"  its inputs would be {input_shapes}")
    elif verdict.exceeded:
        print_lines(f"  {verdict.exceeded[0]}")

    if not verdict.neighbors:
        return
    plain_neighbors = neighbours_of_each(valid, verdict.sizes, list(verdict.neighbors), plain=True)
    plain_rules = {rule.symbols: rule.plain for rule in reversed(valid.rules)}  # A symbol's own rule comes first.
    for name, nearest in verdict.neighbors.items():
        recommended = plain_neighbors[name]
        if recommended in (nearest, (None, None)):
            print_lines(f"  nearest valid {name}: {_format_neighbors(nearest)}")
        else:
            plain_rule = plain_rules.get((name,), name)
            print_lines(f"  recommended {name}: {_format_neighbors(recommended)} ({plain_rule})")
            print_lines(f"  nearest {name} that happens to work: {_format_neighbors(nearest)}")


def _format_neighbors(neighbors: Neighbors) -> str:
    below, above = ("none" if size is None else size for size in neighbors)
    return f"{below} below, {above} above"


def _verdict_json(valid: ValidSizes, verdict: _Verdict) -> dict[str, object]:
    failure = None
    if verdict.failure is not None:
        failure = {
            **node_json(verdict.failure.node),
            "condition": str(verdict.failure.condition),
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
