"""`opgraph cost`, which prints a model's totals of parameters, multiply-accumulates and memory, and where they arise.

Costs are formulas of the input sizes. The breakdown by module, op or node needs numbers, so it takes typical valid
sizes for the symbols that `--set` leaves open. `--set` puts input sizes into the model as it is loaded. The numbers
that it gives to data-dependent sizes, such as a loop's trips, are passed around as `data_sizes`.
"""

import enum
import shlex
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated

import typer

from opgraph import analysis
from opgraph.analysis import Cost, NodeCost
from opgraph.analysis.costs.amounts import parse_bytes
from opgraph.analysis.costs.counting import walk_node_costs
from opgraph.analysis.costs.module_tree import Figures, build_tree
from opgraph.analysis.receptive_fields.data_sizes import branch_option
from opgraph.analysis.sizes.defaults import is_batch_name
from opgraph.cli.cost_totals import format_totals, number_or_formula, totals_json
from opgraph.cli.data_sizes import load_and_measure
from opgraph.cli.input_arrays import SampleInputs
from opgraph.cli.loading import LoadOptions
from opgraph.cli.metadata import origin_of_sizes
from opgraph.cli.module_table import visible_modules
from opgraph.cli.options import Json, Model, Runtime
from opgraph.cli.output import format_bar, node_json, node_label, print_json, print_lines, print_table, wrap_text
from opgraph.cli.size_text import axis_name_lines
from opgraph.dims.keys import NamedSizes
from opgraph.errors import UsageError
from opgraph.formats.files import naming_file_in_errors
from opgraph.graph import Graph, Node
from opgraph.graph.printer import shorten_name
from opgraph.wording import format_count, format_sizes

_DEFAULT_TABLE_LINES = 38
_MIN_TABLE_LINES = 12
_LINES_BEFORE_FOOTNOTES = 52  # The table shrinks after long notes, so that the whole report fits in 60 lines.
_MAX_DATA_SIZES = 3
_NAME_WIDTH = 52
_SHARE_HEADERS = {"macs": "share", "parameters": "of parameters", "activation_bytes": "of bytes", "nodes": "of nodes"}


class _Grouping(enum.StrEnum):
    """The choices of `--by`."""

    MODULE = "module"
    OP = "op"


def cost(
    model: Model,
    loading: LoadOptions,
    fit: Annotated[
        str | None,
        typer.Option(metavar="2GiB", help="Find the largest size of the one unset axis that fits this memory."),
    ] = None,
    by: Annotated[
        _Grouping | None, typer.Option(help="How to group the nodes. By module, unless --top is given.")
    ] = None,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Show the N most expensive nodes or groups.")
    ] = None,
    show_all: Annotated[bool, typer.Option("--all", help="Show every node, with its exact formulas.")] = False,
    arrays: SampleInputs = None,
    runtime: Runtime = "opgraph",
    as_json: Json = False,
) -> None:
    """Count parameters, multiply-accumulates and memory, as formulas of the input sizes. Use --set to get numbers.

    Example: opgraph cost model.onnx --set H=224 --set W=224 --fit 2GiB
    """
    memory_limit = None if fit is None else parse_bytes(fit)
    graph, from_data = load_and_measure(model, loading, arrays, runtime)
    with naming_file_in_errors(model):
        report = analysis.cost(graph)
        # A `Cost` refuses the data-dependent sizes that do not occur in its totals.
        data_sizes = {name: size for name, size in from_data.numbers.items() if name in report.data_symbols}
        report.at(data_sizes)  # This refuses sizes at which the formulas do not hold.
        if memory_limit is not None:
            _require_one_free_size(graph, report)
        largest_fit = None if memory_limit is None else report.fit(memory_limit, data_sizes)
    if as_json:
        print_json(_cost_json(report, data_sizes) | {"fit": largest_fit, "data_sizes": from_data.to_json()})
    else:
        sizes = (report.valid_sizes.typical() or {}) | data_sizes
        lines = format_totals(report, model, loading, sizes, data_sizes)
        lines += [*origin_of_sizes(report.valid_sizes, sizes), *axis_name_lines(graph)]
        if fit is not None:
            answer = f"up to {format_sizes(largest_fit)}" if largest_fit else "no valid size"
            proviso = f", as long as {format_sizes(data_sizes)}" if data_sizes else ""
            lines.append(f"With the weights, {fit} fits {answer}{proviso}")
        missing = report.missing_sizes(sizes)  # If there are any, the note on the totals says how to get them.
        if show_all or arrays:
            lines += from_data.section(None if show_all else _MAX_DATA_SIZES, is_advised=bool(missing))
        else:  # Only the sizes that a figure lacks are described, and those that were given but enter no figure.
            names = {*missing, *(from_data.numbers.keys() - data_sizes.keys())}
            lines += from_data.section(_MAX_DATA_SIZES, names, is_advised=bool(missing))
        print_lines(*lines, "")
        if show_all and by is None and top is None:
            _print_every_node(report, data_sizes)
        else:
            room = max(_LINES_BEFORE_FOOTNOTES - len(lines), _MIN_TABLE_LINES)
            default_lines = sys.maxsize if show_all else min(room, _DEFAULT_TABLE_LINES)
            # Only --top without --by ranks single nodes, which is a grouping of None.
            grouping = _Grouping.MODULE if by is None and top is None else by
            _print_breakdown(report, sizes, grouping, max_lines=top or default_lines)
        _print_footnotes(report, show_all)
    if fit is not None and largest_fit is None:
        raise typer.Exit(1)


def _require_one_free_size(graph: Graph, report: Cost) -> None:
    """Raise a UsageError that says which options to add, unless `--fit` has exactly one input size to vary."""
    names = graph.symbols
    if not names:
        raise UsageError("--fit varies one input size, but all are fixed. Leave one out of --set, or see --input")
    if len(names) == 1:
        return
    typical = report.valid_sizes.typical() or {}
    varied = next((name for name in names if not is_batch_name(name)), names[0])
    options = [f"--set {shlex.quote(f'{name}={typical.get(name, 1)}')}" for name in names if name != varied]
    raise UsageError(
        f"--fit varies one input size, but {len(names)} are free. "
        f"To find the largest {varied}, fix the rest, as in {' '.join(options)}"
    )


def _cost_json(report: Cost, data_sizes: Mapping[str, int]) -> dict[str, object]:
    return {
        **totals_json(report, data_sizes),
        "nodes": [_node_cost_json(row, data_sizes) for row in report.nodes],
        "uncounted": report.uncounted,
        "omitted_macs": [node_json(node) for node in report.omitted_macs],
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
    """Print a table of all nodes with their exact formulas. An op that does no multiply-accumulates has no entry."""
    table = []
    for row in walk_node_costs(report.nodes):
        cells = []
        for amount, is_partial in (row.macs_dim, row.omits_macs), (row.bytes_dim, row.bytes_dim is None):
            value = number_or_formula(amount, data_sizes)
            if is_partial:
                cells.append(f"at least {value}" if value else "unknown")
            else:
                cells.append("" if value is None else str(value))
        table.append([node_label(row.node), row.node.op.name, row.parameters, *cells])
    headers = ["node", "op", "parameters", "multiply-accumulates", "activation bytes"]
    print_table(headers, table, right_aligned=["parameters"])


def _print_breakdown(report: Cost, sizes: Mapping[str, int], grouping: _Grouping | None, max_lines: int) -> None:
    """Print the share of the cost that each module or op has, or each node if `grouping` is None."""
    sizes = NamedSizes(sizes)
    root = build_tree(report.nodes, sizes)
    total = root.figures
    notes = []
    if grouping is _Grouping.MODULE:
        title = "module"
        rows = [("  " * depth + module.name, module.figures) for depth, module in visible_modules(root, max_lines)]
        costs = walk_node_costs(report.nodes)
        undecided = [row.node for row in costs if any(body.when.evaluate(sizes) is None for body in row.bodies)]
        if undecided:
            option = branch_option(undecided[0])
            notes.append(f"An If counts its costlier branch.{f' To choose one, add {option}' if option else ''}")
        if any(figures.macs and not figures.parameters and name[-1] != ")" for name, figures in rows):
            notes.append("A weight that is shared counts only where it is first used.")
        notes.append("--top N, --by op and --all show more.")
    else:
        title = "op" if grouping is _Grouping.OP else "node"
        ranking = _rank_by_cost(report, sizes, by_op=grouping is _Grouping.OP)
        rows = ranking[:max_lines]
        if any(row.bodies for row in report.nodes):
            # The model's total counts a loop's body once for each trip, so the shares would not add up to it.
            total = Figures.total(figures for _, figures in ranking)
            notes.append("Each branch and body counts once here.")
    _print_shares(title, rows, total, notes)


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
    # What is unknown comes first, since it may be the costliest.
    return sorted(totals, key=lambda entry: (entry[1].unknown_macs > 0, entry[1]), reverse=True)


def _print_shares(title: str, rows: Sequence[tuple[str, Figures]], total: Figures, notes: Sequence[str]) -> None:
    """Print a table of named figures, with each one's share of `total` if all of that is known, and then the notes."""
    basis, whole = _share_basis(total)
    table = []
    for name, figures in rows:
        row = [shorten_name(name, _NAME_WIDTH), figures.nodes, format_count(figures.parameters)]
        row += [figures.bytes_text(), figures.macs_text()]
        if whole:
            share = getattr(figures, basis) / whole
            row += [f"{share:.1%}", format_bar(share)]
        table.append(row)
    headers = ["nodes", "parameters", "activations", "MACs", *([_SHARE_HEADERS[basis], ""] if whole else [])]
    print_table([title, *headers], table, right_aligned=headers[:5])
    print_lines("", *notes)


def _share_basis(total: Figures) -> tuple[str, int | None]:
    """Return the name of the first figure that the model has any of, and its total, or None if that is partial."""
    if total.macs or total.unknown_macs:
        return "macs", None if total.unknown_macs else total.macs
    if total.parameters:
        return "parameters", total.parameters
    if total.activation_bytes or total.unknown_bytes:
        return "activation_bytes", None if total.unknown_bytes else total.activation_bytes
    return "nodes", total.nodes


def _print_footnotes(report: Cost, list_ops: bool) -> None:
    """Print what the figures include, and with `list_ops`, the ops whose work is not among the multiply-accumulates."""
    text = "MACs are the multiply-accumulates of convolutions, matrix products, recurrent layers and attention"
    if list_ops:
        ops = [row.node.op for row in walk_node_costs(report.nodes) if row.macs_dim is None and not row.omits_macs]
        names = sorted({op.name for op in ops if not (op.is_elementwise or op.is_view or op.moved_inputs is not None)})
        text += f", but not of {', '.join(['elementwise ops', *names])} or copies"
    print_lines(*wrap_text(f"{text}.", max_lines=4))
    print_lines("Activations are all nodes' outputs. The peak is the most memory in use at once, without the weights.")
