"""`opgraph cost`, which prints a model's totals of parameters, multiply-accumulates and memory, and where they arise.

Costs are formulas of the input sizes. The breakdown by module, op or node needs numbers, so it takes typical valid
sizes for the symbols that `--set` leaves open. `--set` puts input sizes into the model as it is loaded. The numbers
that it gives to data-dependent sizes, such as a loop's trips, are passed around as `data_sizes`.
"""

import enum
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Annotated

import typer

from opgraph import analysis
from opgraph.analysis import Cost, NodeCost
from opgraph.analysis.costs.amounts import parse_bytes
from opgraph.analysis.costs.counting import walk_node_costs
from opgraph.cli.cost_totals import format_totals, number_or_formula, totals_json
from opgraph.cli.loading import LoadOptions
from opgraph.cli.module_tree import Figures, build_tree, visible_modules
from opgraph.cli.options import Json, Model
from opgraph.cli.output import (
    clip_line,
    format_bar,
    format_bytes,
    format_count,
    format_sizes,
    node_json,
    node_label,
    pluralize,
    print_json,
    print_lines,
    print_table,
    shorten_name,
    wrap_text,
)
from opgraph.dims.keys import NamedSizes
from opgraph.formats.files import naming_file_in_errors
from opgraph.graph import Node

_DEFAULT_TABLE_LINES = 38
_NAME_WIDTH = 52
_FIGURE_TITLES = ("multiply-accumulates", "parameters", "activations", "nodes")  # One for each field of `Figures`.


class _Grouping(enum.StrEnum):
    """The choices of `--by`."""

    MODULE = "module"
    OP = "op"


def cost(
    model: Model,
    loading: LoadOptions,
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
    memory_limit = None if fit is None else parse_bytes(fit)
    graph, data_sizes = loading.load_for_report(model)
    with naming_file_in_errors(model):
        report = analysis.cost(graph)
        # A `Cost` refuses the data-dependent sizes that do not occur in its totals.
        data_sizes = {name: size for name, size in data_sizes.items() if name in report.data_symbols}
        largest_fit = None if memory_limit is None else report.fit(memory_limit, data_sizes)
    if as_json:
        print_json(_cost_json(report, data_sizes) | {"fit": largest_fit})
    else:
        sizes = (report.valid_sizes.typical() or {}) | data_sizes
        print_lines(*format_totals(report, sizes, data_sizes))
        if fit is not None:
            answer = f"up to {format_sizes(largest_fit)}" if largest_fit else "no valid size"
            print_lines(f"With the weights, {fit} fits {answer}")
        print_lines("")
        if show_all and by is None and top is None:
            _print_every_node(report, data_sizes)
        else:
            default_lines = sys.maxsize if show_all else _DEFAULT_TABLE_LINES
            # Only --top without --by ranks single nodes, which is a grouping of None.
            grouping = _Grouping.MODULE if by is None and top is None else by
            _print_breakdown(report, sizes, grouping, max_lines=top or default_lines)
        _print_footnotes(report)
    if fit is not None and largest_fit is None:
        raise typer.Exit(1)


def _cost_json(report: Cost, data_sizes: Mapping[str, int]) -> dict[str, object]:
    return {
        **totals_json(report, data_sizes),
        "nodes": [_node_cost_json(row, data_sizes) for row in report.nodes],
        "uncounted": report.uncounted,
        "unsized": [node_json(node) for node in report.unsized],
    }


def _node_cost_json(row: NodeCost, data_sizes: Mapping[str, int]) -> dict[str, object]:
    """Return one node's cost as JSON, with the nodes of any subgraphs under "bodies"."""
    entry: dict[str, object] = {
        **node_json(row.node),
        "parameters": row.parameters,
        "macs": number_or_formula(row.macs_dim, data_sizes),
        "activation_bytes": number_or_formula(row.bytes_dim, data_sizes),
    }
    bodies = []
    for body in row.bodies:
        nodes = [_node_cost_json(inner_row, data_sizes) for inner_row in body.nodes]
        bodies.append({"name": body.name, "runs": number_or_formula(body.runs, data_sizes), "nodes": nodes})
    if bodies:
        entry["bodies"] = bodies
    return entry


def _print_every_node(report: Cost, data_sizes: Mapping[str, int]) -> None:
    """Print a table of all nodes with their exact formulas. A cell is empty if its amount is not known."""
    table = []
    for row in walk_node_costs(report.nodes):
        amounts = [number_or_formula(amount, data_sizes) for amount in (row.macs_dim, row.bytes_dim)]
        cells = ["" if amount is None else amount for amount in amounts]
        table.append([node_label(row.node), row.node.op.name, row.parameters, *cells])
    headers = ["node", "op", "parameters", "multiply-accumulates", "activation bytes"]
    print_table(headers, table, right_aligned=["parameters"])


def _print_breakdown(report: Cost, sizes: Mapping[str, int], grouping: _Grouping | None, max_lines: int) -> None:
    """Print the share of the cost that each module or op has, or each node if `grouping` is None."""
    sizes = NamedSizes(sizes)
    root = build_tree(report.nodes, sizes)
    total = root.figures
    hint = "--top N, --by op and --all show more."
    if grouping is _Grouping.MODULE:
        title = "module"
        rows = [("  " * depth + module.name, module.figures) for depth, module in visible_modules(root, max_lines)]
    else:
        title = "op" if grouping is _Grouping.OP else "node"
        ranking = _rank_by_cost(report, sizes, by_op=grouping is _Grouping.OP)
        rows = ranking[:max_lines]
        if any(row.bodies for row in report.nodes):
            # The model's total counts a loop's body once for each trip, so the shares would not add up to it.
            total = Figures.total(figures for _, figures in ranking)
            hint = "Each branch and body counts once here."
    _print_shares(title, rows, total, hint)


def _rank_by_cost(report: Cost, sizes: Mapping[str, int], by_op: bool) -> list[tuple[str, Figures]]:
    """Return the name and figures of each node, or of each op, from the most expensive down."""
    # The key includes the node, as two nodes may have the same name.
    groups = defaultdict[tuple[Node | None, str], list[Figures]](list)
    for row in walk_node_costs(report.nodes):
        if row.bodies:  # The nodes of its subgraphs have rows of their own.
            continue
        op_name = row.node.op.name
        key = (None, op_name) if by_op else (row.node, f"{op_name} {node_label(row.node)}")
        groups[key].append(Figures.of_node(row, sizes))
    totals = [(name, Figures.total(parts)) for (_, name), parts in groups.items()]
    return sorted(totals, key=itemgetter(1), reverse=True)


def _print_shares(title: str, rows: Sequence[tuple[str, Figures]], total: Figures, hint: str) -> None:
    """Print a table of named figures with a bar for each one's share of `total`, and a footnote that ends in `hint`."""
    # The shares are of the first figure that the model has any of, which is usually the multiply-accumulates.
    share_field = next((index for index, figure in enumerate(total) if figure), 0)
    table = []
    for name, figures in rows:
        share = figures[share_field] / (total[share_field] or 1)
        table.append(
            [
                shorten_name(name, _NAME_WIDTH),
                figures.nodes,
                format_count(figures.parameters),
                format_bytes(figures.activation_bytes),
                format_count(figures.macs),
                f"{share:.1%}",
                format_bar(share),
            ]
        )
    number_headers = ["nodes", "parameters", "activations", "MACs", "share"]
    print_table([title, *number_headers, ""], table, right_aligned=number_headers)
    print_lines("", f"Shares are of the {_FIGURE_TITLES[share_field]}. {hint}")


def _print_footnotes(report: Cost) -> None:
    """Print what the figures include, and which ops and nodes they leave out."""
    print_lines(
        "MACs: convolutions, matrix products, recurrent layers and attention. The peak: inputs and live activations."
    )
    if report.uncounted:
        print_lines(*wrap_text(f"Not counted: {', '.join(report.uncounted)}", max_lines=2))
    if report.unsized:
        count = pluralize(len(report.unsized), "node")
        print_lines(clip_line(f"Of unknown size, so left out: {count}, from {report.unsized[0]} on"))
