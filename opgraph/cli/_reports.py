"""The commands that answer questions about a model."""

from typing import Annotated

import typer

from .. import analysis
from ..dims import Dim
from ..formats import about
from ..graph import Node
from ..ops import Constant, Parameter
from ..types import TensorType
from ._options import Inputs, Json, Model, OpFiles, Overhang, Sets, load_model, load_symbolic, parse_bytes
from ._output import print_json, print_table, report_unknown_ops, say

_MAX_UNKNOWNS = 5


def shapes(
    model: Model,
    inputs: Inputs = None,
    sets: Sets = None,
    overhang: Overhang = False,
    op_files: OpFiles = None,
    as_json: Json = False,
) -> None:
    """Print the shape of every tensor, as formulas of the input sizes.

    Example: opgraph shapes model.onnx --input image=N,3,H,W
    """
    graph = load_model(model, inputs, sets, overhang, name_dims=model.suffix.lower() != ".xml")
    with about(model):
        graph.infer()
    unknown = report_unknown_ops(graph)
    needed = graph.required_inputs
    values = [*needed, *(v for node in graph.nodes if not node.op.is_a(Constant) for v in node.outputs)]
    rows = [(v, "input" if isinstance(v.node.op, Parameter) else v.node.op.name) for v in values]
    if as_json:
        tensors = [
            {
                "name": value.name,
                "node": value.node.name,
                "op": op,
                "dtype": str(value.dtype),
                "shape": None
                if value.shape.rank is None
                else [str(d) if d.value is None else d.value for d in value.shape],
                "type": str(value.type),
            }
            for value, op in rows
        ]
        return print_json({"tensors": tensors, "unknown_ops": unknown})
    cells = [
        (v.node.name, op, v.name, v.dtype, v.shape if isinstance(v.type, TensorType) else v.type) for v, op in rows
    ]
    # Exporters name a tensor after its node, or leave nodes unnamed; then one column says it all.
    if all(name.startswith(node) for node, _, name, *_ in cells):
        return print_table(["tensor", "op", "type", "shape"], [(name, op, *rest) for _, op, name, *rest in cells])
    return print_table(["node", "op", "tensor", "type", "shape"], cells)


def _text(sizes: dict[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def _node(node: Node) -> dict[str, str]:
    return {"node": node.name or node.outputs[0].name, "op": node.op.name}


def sizes(
    model: Model,
    inputs: Inputs = None,
    sets: Sets = None,
    overhang: Overhang = False,
    op_files: OpFiles = None,
    as_json: Json = False,
) -> None:
    """Print which input sizes the model accepts; with --set, whether it accepts those.

    Example: opgraph sizes unet.onnx --set H=600 --set W=800
    """
    graph, given = load_symbolic(model, inputs, sets, overhang)
    with about(model):
        valid = analysis.valid_sizes(graph)
    answer = valid.accepts(given) if given else None
    broken = valid.violations(given)[:1] if given and not answer else []
    blamed = [name for name in given if broken and any(name in c.condition.symbols for c in valid.violations(given))]
    around = {name: valid.neighbours(given, name) for name in blamed}
    examples = [example for example in valid.examples() if example]
    if as_json:
        report: dict[str, object] = {
            "symbols": valid.symbols,
            "rules": [
                {"rule": r.text, "symbols": r.symbols, "nodes": [_node(c.node) for c in r.constraints]}
                for r in valid.rules
            ],
            "assumes_nonempty": valid.assumes_nonempty,
            "unknowns": valid.unknowns,
            "examples": examples,
            "doubtful_labels": valid.doubtful_labels,
        }
        if given:
            failures = [
                _node(c.node) | {"condition": str(c.condition), "shapes": valid.shapes_at(c.node, given)}
                for c in broken
            ]
            report |= {
                "accepts": answer,
                "failure": next(iter(failures), None),
                "nearest": valid.nearest(given),
                "neighbours": around,
            }
        print_json(report)
    elif given:
        verdict = {True: "yes", False: "no", None: "not guaranteed" if broken else "no objection found"}[answer]
        say(f"{_text(given)}: {verdict}")
        for constraint in broken:
            say(
                f"  {constraint}",
                f"  its inputs would be {', '.join(valid.shapes_at(constraint.node, given)) or 'none'}",
            )
        for name, sides in around.items():
            below, above = ("none" if size is None else size for size in sides)
            say(f"  nearest valid {name}: {below} below, {above} above")
    else:
        _print_rules(valid, examples)
    if not as_json and answer is None:
        say(*(f"Not known: {text}" for text in valid.unknowns[:_MAX_UNKNOWNS]))
    for label in () if as_json else valid.doubtful_labels:
        say(f"The model does not bear out the label {label!r}, so it is only a name.")
    if answer is False:
        raise typer.Exit(1)


def _print_rules(valid: analysis.ValidSizes, examples: list[dict[str, int]]) -> None:
    for rule in valid.rules:
        say(rule, *(f"    {constraint}" for constraint in rule.constraints))
    restricted = {name for rule in valid.rules for name in rule.symbols}
    if free := [name for name in valid.symbols if name not in restricted]:
        say(f"{', '.join(free)}: {'no objection found' if valid.unknowns else 'any size'}")
    if not valid.symbols:
        say("The inputs have no symbols; declare some with --input.")
    if valid.assumes_nonempty:
        say("These rules are for sizes from 1 on.")
    if examples:
        say("Examples: " + "; ".join(map(_text, examples)))


def explain(
    model: Model,
    tensor: Annotated[str, typer.Argument(metavar="TENSOR", help="The tensor's name.")],
    inputs: Inputs = None,
    sets: Sets = None,
    overhang: Overhang = False,
    op_files: OpFiles = None,
    as_json: Json = False,
) -> None:
    """Follow each dim of a tensor back to the inputs.

    Example: opgraph explain model.onnx logits
    """
    graph = load_model(model, inputs, sets, overhang, name_dims=True)
    with about(model):
        found = analysis.explain(graph, tensor)
    if as_json:
        axes = [
            [
                _node(s.node)
                | {
                    "before": list(map(str, s.before)),
                    "after": s.after if s.after is None else str(s.after),
                    "note": s.note,
                }
                for s in steps
            ]
            for steps in found.steps
        ]
        print_json({"tensor": tensor, "type": str(found.value.type), "axes": axes})
    else:
        print(found)


def cost(
    model: Model,
    inputs: Inputs = None,
    sets: Sets = None,
    overhang: Overhang = False,
    op_files: OpFiles = None,
    fit: Annotated[
        str | None, typer.Option(metavar="2GiB", help="Find the largest value of the one free symbol that fits.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Print parameters, multiply-accumulates and memory, as formulas or, with --set, as numbers.

    Example: opgraph cost model.onnx --set H=224 --set W=224 --fit 2GiB
    """
    limit = None if fit is None else parse_bytes(fit)
    graph = load_model(model, inputs, sets, overhang, name_dims=True)
    with about(model):
        found = analysis.cost(graph)
        best = None if limit is None else found.fit(limit)

    def shown(amount: Dim | None) -> int | str | None:
        return amount if amount is None else int(amount) if amount.is_static else str(amount)

    numbers = found.at({})
    totals = {name: found.texts()[name] if number is None else number for name, number in numbers.items()}
    rows = [
        _node(r.node) | {"parameters": r.parameters, "macs": shown(r.macs_dim), "activation_bytes": shown(r.bytes_dim)}
        for r in found.nodes
    ]
    if as_json:
        print_json(
            {
                **totals,
                "nodes": rows,
                "uncounted": found.uncounted,
                "unsized": list(map(_node, found.unsized)),
                "fit": best,
            }
        )
    else:
        cells = ([("" if x is None else x) for x in row.values()] for row in rows)
        print_table(["node", "op", "parameters", "multiply-accumulates", "activation bytes"], cells, ["parameters"])
        say(
            "",
            *(
                f"{name.replace('macs', 'multiply-accumulates').replace('_', ' ')}: {total}"
                for name, total in totals.items()
            ),
            "",
        )
        say(
            "Counted: convolutions, matrix products, recurrent layers and attention.",
            "The peak holds the inputs and the live activations.",
        )
        say(f"Not counted: {', '.join(found.uncounted) or 'nothing'}")
        if found.unsized:
            say(f"Of unknown size, so left out: {len(found.unsized)} nodes, from {found.unsized[0]} on")
        if fit is not None:
            say(f"With the weights, {fit} fits " + (f"up to {_text(best)}" if best else "no valid size"))
    if fit is not None and best is None:
        raise typer.Exit(1)
