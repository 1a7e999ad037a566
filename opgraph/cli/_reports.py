"""The commands that answer questions about a model."""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import typer

from .. import analysis
from ..analysis import attribute_holding
from ..dims import Dim
from ..formats import about
from ..graph import Graph, Node, Value
from ..ops import Constant
from ..types import TensorType, ValueType, map_dims, tensor_inside
from ._loading import Loading
from ._options import Json, Model, parse_bytes
from ._output import print_json, print_table, report_unknown_ops, say

_MAX_UNKNOWNS = 5


def shapes(
    model: Model,
    loading: Loading,
    as_json: Json = False,
) -> None:
    """Print the shape of every tensor, as formulas of the input sizes.

    Example: opgraph shapes model.onnx --input image=N,3,H,W
    """
    graph, given = loading.for_a_report(model, name_dims=model.suffix.lower() != ".xml")
    with about(model):
        graph.infer()
    unknown = report_unknown_ops(graph)
    rows = [_Tensor(value, "input", "", given) for value in graph.required_inputs] + list(_tensors(graph, "", given))
    if as_json:
        return print_json({"tensors": [row.to_json() for row in rows], "unknown_ops": unknown})
    cells: list[tuple[str, ...]]
    cells = [(row.value.node.name, row.op, row.value.name, row.value.dtype, row.shape_text) for row in rows]
    # Exporters name a tensor after its node, or leave nodes unnamed; then one column says it all.
    headers = ["node", "op", "tensor", "type", "shape"]
    if all(name.startswith(node) for node, _, name, *_ in cells):
        headers, cells = ["tensor", "op", "type", "shape"], [(name, op, *rest) for _, op, name, *rest in cells]
    if any(row.inside for row in rows):
        headers, cells = [*headers, "inside"], [(*cell, row.inside) for cell, row in zip(cells, rows)]
    return print_table(headers, cells)


class _Tensor(NamedTuple):
    value: Value
    op: str
    inside: str  # the subgraphs that it lies in
    given: dict[str, int]

    @property
    def kind(self) -> ValueType:
        return map_dims(self.value.type, lambda dim: dim.substitute(self.given))

    @property
    def shape_text(self) -> str:
        return str(kind.shape if isinstance(kind := self.kind, TensorType) else kind)

    def to_json(self) -> dict[str, object]:
        dims = tensor_inside(self.kind).known_dims
        return {
            "name": self.value.name,
            "node": self.value.node.name,
            "op": self.op,
            "dtype": str(self.value.dtype),
            "shape": None if dims is None else [str(dim) if dim.value is None else dim.value for dim in dims],
            "type": str(self.kind),
            "inside": self.inside,
        }


def _tensors(graph: Graph, inside: str, given: dict[str, int]) -> Iterator[_Tensor]:
    for node in (node for node in graph.nodes if not node.op.is_a(Constant)):
        for inner in node.subgraphs:
            place = f"{inside}/{attribute_holding(node, inner)}".lstrip("/")
            yield from (_Tensor(value, "input", place, given) for value in inner.inputs)
            yield from _tensors(inner, place, given)
        yield from (_Tensor(value, node.op.name, inside, given) for value in node.outputs)


def _text(sizes: dict[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def _node(node: Node) -> dict[str, str]:
    return {"node": node.name or node.outputs[0].name, "op": node.op.name}


def _rule(rule: analysis.SizeRule) -> dict[str, object]:
    return {"rule": rule.text, "symbols": rule.symbols, "nodes": [_node(each.node) for each in rule.constraints]}


def sizes(
    model: Model,
    loading: Loading,
    as_json: Json = False,
) -> None:
    """Print which input sizes the model accepts; with --set, whether it accepts those.

    Example: opgraph sizes unet.onnx --set H=600 --set W=800
    """
    graph, given = loading.symbolic(model)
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
            "rules": list(map(_rule, valid.rules)),
            "branches": [_node(b.node) | {"when": b.when, "rules": list(map(_rule, b.rules))} for b in valid.branches],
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
    for branch in valid.branches:
        say(f"{branch.when[0].upper()}{branch.when[1:]}:")
        for rule in branch.rules:
            say(f"  {rule}", *(f"      {constraint}" for constraint in rule.constraints))
    every_rule = (*valid.rules, *(rule for branch in valid.branches for rule in branch.rules))
    restricted = {name for rule in every_rule for name in rule.symbols}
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
    loading: Loading,
    as_json: Json = False,
) -> None:
    """Follow each dim of a tensor back to the inputs.

    Example: opgraph explain model.onnx logits
    """
    graph, _ = loading.for_a_report(model)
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
    loading: Loading,
    fit: Annotated[
        str | None, typer.Option(metavar="2GiB", help="Find the largest value of the one free symbol that fits.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Print parameters, multiply-accumulates and memory, as formulas or, with --set, as numbers.

    Example: opgraph cost model.onnx --set H=224 --set W=224 --fit 2GiB
    """
    limit = None if fit is None else parse_bytes(fit)
    graph, given = loading.for_a_report(model)
    with about(model):
        found = analysis.cost(graph)
        counted = {name: size for name, size in given.items() if name in found.data_symbols}
        best = None if limit is None else found.fit(limit, counted)

    def shown(amount: Dim | None) -> int | str | None:
        amount = amount and amount.substitute(given)
        return amount if amount is None else int(amount) if amount.is_static else str(amount)

    numbers = found.at(counted)
    totals = {name: found.texts(counted)[name] if number is None else number for name, number in numbers.items()}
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
