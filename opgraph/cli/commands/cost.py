"""`opgraph cost`."""

import enum
import re
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Annotated

import typer

from opgraph import analysis
from opgraph.analysis import Cost, NodeCost
from opgraph.analysis.costs.counting import walk_node_costs
from opgraph.analysis.costs.memory import parse_bytes
from opgraph.cli.loading import Loading
from opgraph.cli.module_tree import Figures, opened, tree
from opgraph.cli.options import Json, Model
from opgraph.cli.output import (
    amount,
    bar,
    byte_amount,
    clipped,
    counted,
    node_json,
    print_json,
    print_table,
    say,
    shortened,
    sizes_text,
    wrapped,
)
from opgraph.dims import Dim, symbol
from opgraph.formats.files import naming_file_in_errors

_LINES = 38  # of a table that nobody has asked more of
_NAME_WIDTH = 52
_FORMULA_WIDTH = 64
_SHORT_NAME = 5
_TITLES = {"macs": "multiply-accumulates", "activation_bytes": "activation bytes", "peak_bytes": "peak bytes"}


class _Grouping(enum.StrEnum):
    MODULE = "module"
    OP = "op"


def cost(
    model: Model,
    loading: Loading,
    fit: Annotated[
        str | None, typer.Option(metavar="2GiB", help="Find the largest value of the one free symbol that fits.")
    ] = None,
    by: Annotated[
        _Grouping | None, typer.Option(help="How to group the nodes. By module, unless --top is given.")
    ] = None,
    top: Annotated[int | None, typer.Option(min=1, metavar="N", help="Show the N dearest nodes, or groups.")] = None,
    show_all: Annotated[bool, typer.Option("--all", help="Show every node, with its exact formulas.")] = False,
    as_json: Json = False,
) -> None:
    """Print parameters, multiply-accumulates and memory, as formulas or, with --set, as numbers.

    Example: opgraph cost model.onnx --set H=224 --set W=224 --fit 2GiB
    """
    limit = None if fit is None else parse_bytes(fit)
    graph, given = loading.for_a_report(model)
    with naming_file_in_errors(model):
        found = analysis.cost(graph)
        given = {name: size for name, size in given.items() if name in found.data_symbols}
        best = None if limit is None else found.fit(limit, given)
    if as_json:
        print_json(_report(found, given) | {"fit": best})
    else:
        sizes = (found.valid_sizes.typical() or {}) | given
        say(*totals_lines(found, sizes, given))
        if fit is not None:
            say(f"With the weights, {fit} fits " + (f"up to {sizes_text(best)}" if best else "no valid size"))
        say("")
        if show_all and by is None and top is None:
            _print_every_node(found, given)
        else:
            _print_shares(found, sizes, by, top or (sys.maxsize if show_all else None))
        _print_notes(found)
    if fit is not None and best is None:
        raise typer.Exit(1)


def _formula(size: Dim | None, given: Mapping[str, int]) -> int | str | None:
    size = size and size.substitute(given)
    return size if size is None else int(size) if size.is_static else str(size)


def _row_json(row: NodeCost, given: Mapping[str, int]) -> dict[str, object]:
    figures = {"macs": _formula(row.macs_dim, given), "activation_bytes": _formula(row.bytes_dim, given)}
    bodies = [
        {"name": body.name, "runs": _formula(body.runs, given), "nodes": [_row_json(x, given) for x in body.nodes]}
        for body in row.bodies
    ]
    return {**node_json(row.node), "parameters": row.parameters, **figures, **({"bodies": bodies} if bodies else {})}


def totals_json(found: Cost, given: Mapping[str, int]) -> dict[str, object]:
    """Exact: each is a number or a formula."""
    numbers = found.at(given)
    texts = found.texts(given) if None in numbers.values() else {}
    totals = {name: texts[name] if number is None else number for name, number in numbers.items()}
    return {**totals, "cache_bytes_per_token": _formula(found.cache_dim, given)}


def _report(found: Cost, given: Mapping[str, int]) -> dict[str, object]:
    return {
        **totals_json(found, given),
        "nodes": [_row_json(row, given) for row in found.nodes],
        "uncounted": found.uncounted,
        "unsized": list(map(node_json, found.unsized)),
    }


def totals_lines(found: Cost, sizes: Mapping[str, int], given: Mapping[str, int], indent: str = "") -> list[str]:
    """Each total as a figure, at `sizes` if it depends on them, and as a short formula."""
    names: dict[str, str] = {}
    summaries = found.summary(sizes, given)
    if any(len(summary.text) > _FORMULA_WIDTH for summary in summaries.values()):
        names = _initials([name for name in sizes if name not in given])
        summaries = found.summary(sizes, given, names)
    rows = [("parameters", amount(found.parameters), f"{byte_amount(found.parameter_bytes)} of weights")]
    for name, (text, is_exact, figure, is_complete) in summaries.items():
        shown = (amount if name == "macs" else byte_amount)(figure) + ("" if is_complete else " or more")
        rows.append((_TITLES[name], shown, f"= {text}" if is_exact else f"~ {text}"))
    if found.cache_dim is not None and (per_token := found.cache_dim.evaluate(sizes)) is not None:
        formula = found.cache_dim.substitute({name: symbol(short) for name, short in names.items()})
        rows.append(("cache bytes per token", byte_amount(per_token), f"= {formula}"))
    width = max(len(row[1]) for row in rows)
    lines = [clipped(f"{indent}{title + ':':<23}{shown:>{width}}   {text}") for title, shown, text in rows]
    if sizes:
        labelled = {f"{names[name]}={name}" if name in names else name: size for name, size in sizes.items()}
        lines += wrapped(f"Figures are at {sizes_text(labelled)}.", indent, lines=3)
    if not all(summary.is_exact for summary in summaries.values()):
        lines.append(f"{indent}~ marks the leading terms of a formula; --json has all of it.")
    if open_ones := [name for name in found.data_symbols if name not in given]:
        lines += wrapped(
            f"Left out until --set gives these sizes from the data: {', '.join(open_ones)}", indent, lines=1
        )
    return lines


def _initials(symbols: Sequence[str]) -> dict[str, str]:
    """Short names for long ones, as `PSL` for `past_sequence_length`."""
    names: dict[str, str] = {}
    for name in (name for name in symbols if len(name) > _SHORT_NAME):
        short = "".join(word[0] for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name)).upper()
        while not short.isidentifier() or short in symbols or short in names.values():
            short = f"S{short}"
        names[name] = short
    return names


def _print_every_node(found: Cost, given: Mapping[str, int]) -> None:
    rows = (
        (*node_json(row.node).values(), row.parameters, *(_formula(x, given) for x in (row.macs_dim, row.bytes_dim)))
        for row in walk_node_costs(found.nodes)
    )
    cells = (["" if cell is None else cell for cell in row] for row in rows)
    print_table(["node", "op", "parameters", "multiply-accumulates", "activation bytes"], cells, ["parameters"])


def _print_shares(found: Cost, sizes: Mapping[str, int], by: _Grouping | None, most: int | None) -> None:
    root = tree(found.nodes, sizes)
    whole, hint = root.figures, "--top N, --by op and --all show more."
    if by is _Grouping.MODULE or (by is None and most is None):
        title, rows = "module", [("  " * depth + x.name, x.figures) for depth, x in opened(root, most or _LINES)]
    else:
        groups = defaultdict[tuple[object, str], list[Figures]](list)
        for row in (row for row in walk_node_costs(found.nodes) if not row.bodies):
            key = (None, row.node.op.name) if by else (row.node, f"{row.node.op.name} {node_json(row.node)['node']}")
            groups[key].append(Figures.of(row, sizes))
        ranked = sorted(((name, Figures.total(x)) for (_, name), x in groups.items()), key=itemgetter(1), reverse=True)
        title, rows = "op" if by else "node", ranked[: most or _LINES]
        if any(row.bodies for row in found.nodes):
            whole, hint = Figures.total(figures for _, figures in ranked), "Each branch and body counts once here."
    # The bars show the first figure that the model has any of.
    lead = next((at for at, figure in enumerate(whole) if figure), 0)
    cells = (
        [
            shortened(name, _NAME_WIDTH),
            figures.nodes,
            amount(figures.parameters),
            byte_amount(figures.activation_bytes),
            amount(figures.macs),
            f"{(share := figures[lead] / (whole[lead] or 1)):.1%}",
            bar(share),
        ]
        for name, figures in rows
    )
    numbers = ["nodes", "parameters", "activations", "MACs", "share"]
    print_table([title, *numbers, ""], cells, numbers)
    say("", f"Shares are of the {('multiply-accumulates', 'parameters', 'activations', 'nodes')[lead]}. {hint}")


def _print_notes(found: Cost) -> None:
    say("MACs: convolutions, matrix products, recurrent layers and attention. The peak: inputs and live activations.")
    if found.uncounted:
        say(*wrapped(f"Not counted: {', '.join(found.uncounted)}", lines=2))
    if found.unsized:
        say(clipped(f"Of unknown size, so left out: {counted(len(found.unsized), 'node')}, from {found.unsized[0]} on"))
