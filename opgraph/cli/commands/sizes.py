"""`opgraph sizes`."""

import typer

from opgraph import analysis
from opgraph.analysis.sizes.assumptions import Assumption
from opgraph.analysis.sizes.valid import assumptions_beyond_rewrites
from opgraph.cli.loading import Loading
from opgraph.cli.options import Json, Model
from opgraph.cli.output import node_json, print_json, say, sizes_text
from opgraph.formats.files import naming_file_in_errors

_MAX_UNKNOWNS = 5


def _rule(rule: analysis.SizeRule) -> dict[str, object]:
    nodes = [node_json(each.node) for each in rule.constraints]
    return {"rule": rule.text, "plain": rule.plain, "symbols": rule.symbols, "nodes": nodes}


def _assumption(assumption: analysis.Constraint) -> dict[str, object]:
    return node_json(assumption.node) | {"condition": str(assumption.condition), "reason": assumption.reason}


def sizes(
    model: Model,
    loading: Loading,
    as_json: Json = False,
) -> None:
    """Print which input sizes the model accepts; with --set, whether it accepts those.

    Example: opgraph sizes unet.onnx --set H=600 --set W=800
    """
    graph, given = loading.symbolic(model)
    with naming_file_in_errors(model):
        valid = analysis.valid_sizes(graph)
    answer = valid.accepts(given) if given else None
    violations = valid.violations(given) if given and not answer else []
    exceeded = [each for each in violations if isinstance(each, Assumption)]
    violations = [each for each in violations if each not in exceeded]
    broken = violations[:1]
    blamed = [name for name in given if any(name in each.condition.symbols for each in violations)]
    around = {name: valid.neighbours(given, name) for name in blamed}
    if as_json:
        report: dict[str, object] = {
            "symbols": valid.symbols,
            "rules": list(map(_rule, valid.rules)),
            "branches": [
                node_json(b.node) | {"when": b.when, "rules": list(map(_rule, b.rules))} for b in valid.branches
            ],
            "assumes_nonempty": valid.assumes_nonempty,
            "unknowns": valid.unknowns,
            "examples": _examples(valid),
            "doubtful_labels": valid.doubtful_labels,
            "assumptions": list(map(_assumption, valid.assumptions)),
        }
        if given:
            failures = [
                node_json(c.node) | {"condition": str(c.condition), "shapes": valid.shapes_at(c.node, given)}
                for c in broken
            ]
            report |= {
                "accepts": answer,
                "exceeded": list(map(_assumption, exceeded)),
                "failure": next(iter(failures), None),
                "nearest": valid.nearest(given),
                "recommended": valid.recommended(given),
                "neighbours": around,
            }
        print_json(report)
    elif given:
        undecided = "not guaranteed" if broken or exceeded else "no objection found"
        say(f"{sizes_text(given)}: {undecided if answer is None else 'yes' if answer else 'no'}")
        say(*(f"  {assumption}" for assumption in exceeded[:1] if not broken))
        for constraint in broken:
            say(
                f"  {constraint}",
                f"  its inputs would be {', '.join(valid.shapes_at(constraint.node, given)) or 'none'}",
            )
        for name, sides in around.items():
            plain = valid.neighbours(given, name, plain=True)
            if plain == sides or plain == (None, None):
                say(f"  nearest valid {name}: {_both_sides(sides)}")
            else:
                rule = next((rule.plain for rule in valid.rules if rule.symbols == (name,)), name)
                say(f"  recommended {name}: {_both_sides(plain)} ({rule})")
                say(f"  nearest {name} that happens to work: {_both_sides(sides)}")
    else:
        _print_rules(valid)
    if not as_json and answer is None:
        say(*(f"Not known: {text}" for text in valid.unknowns[:_MAX_UNKNOWNS]))
    for label in () if as_json else valid.doubtful_labels:
        say(f"The model does not bear out the label {label!r}, so it is only a name.")
    if answer is False:
        raise typer.Exit(1)


def _examples(valid: analysis.ValidSizes) -> list[dict[str, int]]:
    return [example for example in valid.examples() if example]


def _both_sides(sides: tuple[int | None, int | None]) -> str:
    below, above = ("none" if size is None else size for size in sides)
    return f"{below} below, {above} above"


def _print_rule(rule: analysis.SizeRule, indent: str) -> None:
    say(indent + rule.plain)
    if rule.plain != rule.text:
        say(f"{indent}    other sizes happen to work; all are: {rule.text}")
    say(*(f"{indent}    {constraint}" for constraint in rule.constraints))


def _print_rules(valid: analysis.ValidSizes) -> None:
    for rule in valid.rules:
        _print_rule(rule, "")
    for branch in valid.branches:
        say(f"{branch.when[0].upper()}{branch.when[1:]}:")
        for rule in branch.rules:
            _print_rule(rule, "  ")
    every_rule = (*valid.rules, *(rule for branch in valid.branches for rule in branch.rules))
    restricted = {name for rule in every_rule for name in rule.symbols}
    if free := [name for name in valid.symbols if name not in restricted]:
        say(f"{', '.join(free)}: {'no objection found' if valid.unknowns else 'any size'}")
    if not valid.symbols:
        say("The inputs have no symbols; declare some with --input.")
    if valid.assumes_nonempty:
        say("These rules are for sizes from 1 on.")
    if assumptions := assumptions_beyond_rewrites(valid):
        say("Nothing is known of sizes past these limits:", *(f"  {each}" for each in assumptions[:_MAX_UNKNOWNS]))
    if examples := _examples(valid):
        say("Examples:", *(f"  {sizes_text(example)}" for example in examples))
