"""`opgraph info`, which sums a model up on one screen: its interface, valid input sizes, cost, ops and metadata.

Whatever keeps the model from loading comes first (`opgraph.cli.load_problems`).
The last section lists the problems and notes that `opgraph.cli.findings` collects. Every section is cut short to keep
within the screen, whereas `--json` leaves nothing out.
"""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from opgraph import analysis
from opgraph.analysis import Cost, ValidSizes
from opgraph.analysis.op_counts import count_ops
from opgraph.analysis.short_forms import ShortForms
from opgraph.cli.cost_totals import format_totals, totals_json
from opgraph.cli.data_sizes import TITLE, load_and_measure
from opgraph.cli.findings import Finding, Severity, Subject, collect_findings
from opgraph.cli.input_arrays import SampleInputs
from opgraph.cli.load_problems import LoadReport, parse_file, report_on_graph
from opgraph.cli.loading import LoadOptions
from opgraph.cli.metadata import metadata_lines, origin_of_sizes
from opgraph.cli.options import Json, Model, Runtime
from opgraph.cli.output import SCREEN_WIDTH, clip_line, interface_json, print_json, print_lines, wrap_text
from opgraph.cli.shape_text import notes_on_shapes, wrap_type
from opgraph.cli.size_text import axis_name_lines, format_rule
from opgraph.errors import LimitError, OpgraphError, UsageError
from opgraph.formats.files import naming_file_in_errors
from opgraph.formats.provenance import format_and_producer
from opgraph.graph import Graph
from opgraph.graph.node import parameter_op
from opgraph.graph.printer import shorten_name
from opgraph.types import ValueType
from opgraph.types.value_types import map_dims
from opgraph.wording import pluralize

_SCREEN_LINES = 60
_HEADING_LINES = 2  # A section starts with an empty line and its title.
_MAX_TENSOR_LINES = 7  # The limit for the inputs, and again for the outputs.
_MAX_RULE_LINES = 8
_MAX_DATA_SIZES = 3
_MAX_OP_LINES = 7  # It is the rare ops that a runtime may lack, so nearly every model should have all listed.
_MIN_METADATA_LINES = 2
_MAX_METADATA_LINES = 14
_NAME_WIDTH = 40
_INDENT = "  "


def info(
    model: Model, loading: LoadOptions, arrays: SampleInputs = None, runtime: Runtime = "opgraph", as_json: Json = False
) -> None:
    """Summarise a model on one screen. Start here.

    It shows the inputs and outputs, the input sizes that work, the cost, the ops and the metadata, and then any
    problems, with what to do about each. A symbol is the name of a dynamic axis, such as height; --set gives it a size.

    Example: opgraph info model.onnx --set height=640,width=640
    """
    screen = _Screen()
    try:
        graph, from_data = load_and_measure(model, loading, arrays, runtime)
    except (UsageError, LimitError):
        raise
    except OpgraphError:
        _show_declarations(model, None, screen, as_json)
        raise
    counts = count_ops(graph)
    load_report = report_on_graph(graph, model)
    if not as_json:  # This is printed ahead of inference, so that a faulty model still shows what it is.
        headline = _headline(model, *format_and_producer(graph), _used_opsets(graph), counts.total())
        declared_inputs = [(value.name, parameter_op(value).type) for value in graph.required_inputs]
        _show_opening(screen, headline, load_report, declared_inputs)
        screen.show(axis_name_lines(graph, _INDENT))
    try:
        with naming_file_in_errors(model):
            cost = analysis.cost(graph)
    except OpgraphError:
        _show_declarations(model, load_report, screen, as_json)
        raise
    valid = cost.valid_sizes
    # A `Cost` refuses the data-dependent sizes that do not occur in its totals.
    data_sizes = {name: size for name, size in from_data.numbers.items() if name in cost.data_symbols}
    findings = collect_findings(Subject(graph, model, loading), valid)
    if as_json:
        extra = {"data_sizes": from_data.to_json(), "load_problems": load_report.to_json()}
        print_json(_info_json(graph, cost, data_sizes, findings) | extra)
        return

    screen.show_section("Outputs", _output_lines(graph, valid, from_data.numbers))
    screen.show_section("Valid input sizes", _rule_lines(valid))
    screen.show_section(TITLE, from_data.lines(_MAX_DATA_SIZES))
    example_sizes = (valid.typical() or {}) | data_sizes
    origin = [_INDENT + line for line in origin_of_sizes(valid, example_sizes)]
    screen.show_section("Cost", [*format_totals(cost, model, loading, example_sizes, data_sizes, _INDENT), *origin])
    screen.show_section("Nodes by op, not counting constants", _op_lines(counts))
    # The findings come last, but have the first claim on the lines that are left.
    reserved = _HEADING_LINES + min(len(graph.metadata), _MIN_METADATA_LINES) if graph.metadata else 0
    finding_lines = _finding_lines(findings, screen.lines_left - reserved - _HEADING_LINES)
    room = screen.lines_left - len(finding_lines) - 2 * _HEADING_LINES
    room = min(max(room, _MIN_METADATA_LINES), _MAX_METADATA_LINES)
    screen.show_section("Metadata", metadata_lines(graph.metadata, valid, _INDENT, room))
    screen.show_section("Problems and notes", finding_lines)


def _show_opening(
    screen: "_Screen", headline: str, load_report: LoadReport, inputs: Sequence[tuple[str, ValueType]]
) -> None:
    """Print what needs no inference: the first line, what keeps the model from loading, and its inputs."""
    screen.show(wrap_text(headline, max_lines=2))
    repair = _command_lines(load_report.repair) if load_report.repair else []
    screen.show_section(load_report.title, [*load_report.lines(), *repair])
    screen.show_section("Inputs", _tensor_lines(inputs))


def _show_declarations(path: Path, shown: LoadReport | None, screen: "_Screen", as_json: bool) -> None:
    """Print what a file declares, if opgraph has failed on a model that a runtime will refuse too.

    `shown` is the report that has been printed with the opening, or None if the model could not even be read.
    """
    file = parse_file(path) if shown is None or shown.has_faults else None
    if file is None:
        return
    load_report = LoadReport(file.problems()) if shown is None else shown
    if not load_report.has_faults:
        return
    outline = file.outline()
    if as_json:
        print_json({**outline.to_json(), "load_problems": load_report.to_json()})
        return
    if shown is None:
        headline = _headline(path, outline.format, outline.producer, outline.opsets, outline.ops.total())
        _show_opening(screen, headline, load_report, outline.inputs)
    screen.show_section("Outputs, as the file declares them", _tensor_lines(outline.outputs))
    screen.show_section("Nodes by op, not counting constants", _op_lines(outline.ops))
    screen.show(["", "Shapes, valid sizes and cost cannot be worked out until the model is fixed."])


def _info_json(
    graph: Graph, cost: Cost, data_sizes: Mapping[str, int], findings: Sequence[Finding]
) -> dict[str, object]:
    file_format, producer = format_and_producer(graph)
    return {
        "format": file_format,
        "producer": producer,
        "opsets": graph.opsets,
        **interface_json(graph),
        "rules": [rule.text for rule in cost.valid_sizes.rules],
        "branches": [str(branch) for branch in cost.valid_sizes.branches],
        **totals_json(cost, data_sizes),
        "ops": dict(count_ops(graph).most_common()),
        "metadata": graph.metadata,
        "attention": [finding.to_json() for finding in findings],
    }


# The layout of the screen.


class _Screen:
    """Prints lines that are clipped to the screen's width, and counts how many more will fit."""

    def __init__(self) -> None:
        self.lines_left = _SCREEN_LINES

    def show(self, lines: Sequence[str]) -> None:
        print_lines(*map(clip_line, lines))
        self.lines_left -= len(lines)

    def show_section(self, title: str, lines: Sequence[str]) -> None:
        """Print some lines under a title, or nothing if there are none."""
        if lines:
            self.show(["", title, *lines])


def _used_opsets(graph: Graph) -> dict[str, int]:
    """Return the version of the standard domain, and of each other domain that a node has."""
    used_domains: set[str | None] = {""}
    for subgraph in graph.walk():
        # An op that has no class of its own keeps its domain in the attribute `op_domain`.
        used_domains.update(getattr(node.op, "op_domain", node.op.domain) for node in subgraph.nodes)
    return {domain: version for domain, version in graph.opsets.items() if domain in used_domains}


def _headline(path: Path, file_format: str, producer: str, opsets: Mapping[str, int], node_count: int) -> str:
    """Return the first line, with the file's format, its opsets, its producer and its number of nodes."""
    parts = [file_format.replace("ONNX IR", "ONNX, IR version")]  # Plain "IR" suggests OpenVINO's format.
    if file_format.startswith("ONNX"):
        parts += [f"{domain or 'opset'} {version}" for domain, version in opsets.items()]
    if producer:
        parts.append(f"made by {producer}")
    parts.append(pluralize(node_count, "node"))
    return f"{path.name}: {', '.join(filter(None, parts))}"


def _tensor_lines(tensors: Sequence[tuple[str, ValueType]]) -> list[str]:
    """Return the lines that list some tensors by name and type.

    If there are too many, those of one type whose names differ only in numbers, or in a final `key` or `value`, share
    a line. So all of a decoder's cache appears as `past.*.* (24 tensors)`.
    """
    is_crowded = len(tensors) > _MAX_TENSOR_LINES
    groups = defaultdict[tuple[str, str], list[str]](list)
    types = dict(tensors)
    for name, value_type in tensors:
        pattern = re.sub(r"\d+|(?<![a-z])(key|value)$", "*", name) if is_crowded else name
        groups[pattern, str(value_type)].append(name)
    titles = [
        names[0] if len(names) == 1 else f"{pattern} ({len(names)} tensors)" for (pattern, _), names in groups.items()
    ]
    width = min(max(map(len, titles), default=0), _NAME_WIDTH)

    lines: list[str] = []
    unlisted = len(tensors)
    for title, names in zip(titles, groups.values()):
        prefix = f"{_INDENT}{shorten_name(title, width):<{width}}  "
        entry = wrap_type(types[names[0]], prefix, max_lines=3)
        if not _fits(len(lines) + len(entry), _MAX_TENSOR_LINES, is_last=unlisted == len(names)):
            return [*lines, f"{_INDENT}... and {unlisted} more; --json has all"]
        lines += entry
        unlisted -= len(names)
    return lines


def _output_lines(graph: Graph, valid: ValidSizes, data_sizes: Mapping[str, int]) -> list[str]:
    """Return the lines that list the outputs, and that explain the notation in their shapes."""
    short_forms = ShortForms(graph, valid)
    outputs = [
        (value.name, short_forms.shorten(map_dims(value.type, lambda dim: dim.substitute(data_sizes))))
        for value in graph.outputs
    ]
    notes = notes_on_shapes([value_type for _, value_type in outputs], short_forms, "--json")
    return _tensor_lines(outputs) + [line for note in notes for line in wrap_text(note, _INDENT, max_lines=2)]


def _op_lines(counts: Counter[str]) -> list[str]:
    """Return the lines that give the number of nodes of each op, or of the most frequent ops if there are many."""
    rows: list[list[str]] = []
    for name, count in counts.most_common():
        entry = f"{count} {shorten_name(name, _NAME_WIDTH)}"
        if rows and len(_INDENT + ", ".join([*rows[-1], entry])) < SCREEN_WIDTH:
            rows[-1].append(entry)
        else:
            rows.append([entry])
    if len(rows) > _MAX_OP_LINES:
        rest = sum(map(len, rows[_MAX_OP_LINES - 1 :]))
        rows[_MAX_OP_LINES - 1 :] = [[f"... and {rest} more kinds of op; --json has all"]]
    return [_INDENT + ", ".join(row) + ("" if row is rows[-1] else ",") for row in rows]


def _fits(line_count: int, max_lines: int, is_last: bool) -> bool:
    """Return whether a list still fits with its next entry. All but the last must leave a line for "... and N more"."""
    return line_count <= (max_lines if is_last else max_lines - 1)


def _rule_lines(valid: ValidSizes) -> list[str]:
    """Return the lines that say which input sizes are valid, or none if the inputs have no symbols."""
    if not valid.symbols:
        return []
    # Most rules only say that a size is not 0. Those share one line at the end.
    nonzero_symbols = dict.fromkeys(
        rule.symbols[0] for rule in valid.rules if len(rule.symbols) == 1 and rule.text == f"{rule.symbols[0]} >= 1"
    )
    lines = []
    for rule in valid.rules:
        if len(rule.symbols) == 1 and rule.symbols[0] in nonzero_symbols:
            continue
        # `text` is the exact rule, and `plain` a simpler one that may leave out some valid sizes.
        remark = "" if rule.plain == rule.text else "  (other sizes work too; see opgraph sizes)"
        lines.append(format_rule(rule) + remark)
    for branch in valid.branches:
        lines.append(f"{branch.when}: {'; '.join(map(format_rule, branch.rules))}")
    if nonzero_symbols:
        lines.append(", ".join(f"{name} >= 1" for name in nonzero_symbols))

    if len(lines) > _MAX_RULE_LINES:
        shown = _MAX_RULE_LINES - 1
        lines[shown:] = [f"... and {len(lines) - shown} more; see opgraph sizes"]
    if quoted := next((name for name in valid.symbols if any(repr(name) in line for line in lines)), None):
        lines.append(f"{quoted!r} in quotes is the name of one axis, and not a formula.")
    if not lines:
        lines = [
            "no rule was found, but not every node could be checked; see opgraph sizes" if valid.unknowns else "any"
        ]
    return [_INDENT + line for line in lines]


def _finding_lines(findings: Sequence[Finding], max_lines: int) -> list[str]:
    """Return the lines of as many findings as fit into `max_lines`. Errors are shown even if they do not fit."""
    lines: list[str] = []
    for index, finding in enumerate(findings):
        entry = wrap_text(f"{finding.severity}: {finding.text}", _INDENT, max_lines=3)
        entry += wrap_text(finding.advice, _INDENT * 2, max_lines=2, hanging=_INDENT * 2)
        if finding.arguments:
            entry += _command_lines(finding.arguments)
        fits = _fits(len(lines) + len(entry), max_lines, is_last=index == len(findings) - 1)
        if not fits and finding.severity is not Severity.ERROR:
            return [*lines, f"{_INDENT}... and {len(findings) - index} more; --json has all"]
        lines += entry
    return lines


def _command_lines(arguments: Sequence[str]) -> list[str]:
    """Return an `opgraph` command that can be pasted into a shell, with a backslash where a line is continued."""
    continuation = " \\"
    lines = [f"{_INDENT * 3}opgraph"]
    for word in map(shlex.quote, arguments):
        if len(f"{lines[-1]} {word}{continuation}") > SCREEN_WIDTH:
            lines[-1] += continuation
            lines.append(_INDENT * 4)
        lines[-1] += f" {word}"
    return lines
