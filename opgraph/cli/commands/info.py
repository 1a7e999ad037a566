"""`opgraph info`."""

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from opgraph import analysis
from opgraph.analysis import Cost, ValidSizes
from opgraph.cli.commands.cost import totals_json, totals_lines
from opgraph.cli.findings import Finding, findings
from opgraph.cli.loading import Loading
from opgraph.cli.options import Json, Model
from opgraph.cli.output import WIDTH, clipped, counted, print_json, say, shortened, wrapped
from opgraph.comparison.driver import count_ops
from opgraph.formats.files import naming_file_in_errors
from opgraph.formats.provenance import format_and_producer
from opgraph.graph import Graph
from opgraph.graph.node import parameter_op
from opgraph.types import ValueType

_LINES = 60
_INDENT = "  "
_MAX_TENSORS = 7  # lines for the inputs, and for the outputs
_MAX_RULES = 8
_NAME_WIDTH = 40


def info(model: Model, loading: Loading, as_json: Json = False) -> None:
    """Print what there is to know of a model, on one screen.

    Example: opgraph info model.onnx
    """
    graph, given = loading.for_a_report(model)
    counts, screen = count_ops(graph), _Screen()
    if not as_json:  # ahead of inference, so that a model at fault still shows what it is
        screen.show(wrapped(_headline(model, graph, counts.total()), lines=2))
        screen.section("Inputs", _tensor_lines([(x.name, parameter_op(x).type) for x in graph.required_inputs]))
    with naming_file_in_errors(model):
        found = analysis.cost(graph)
    valid, given = found.valid_sizes, {name: size for name, size in given.items() if name in found.data_symbols}
    attention = list(findings(graph, valid, model))
    if as_json:
        return print_json(_report(graph, found, given, attention))
    screen.section("Outputs", _tensor_lines([(value.name, value.type) for value in graph.outputs]))
    screen.section("Sizes", _rule_lines(valid))
    screen.section("Cost", totals_lines(found, (valid.typical() or {}) | given, given, _INDENT))
    screen.section("Ops", wrapped(", ".join(f"{name}:{n}" for name, n in counts.most_common()), _INDENT, lines=3))
    return screen.section("Attention", _finding_lines(attention, screen.lines_left - 2))


class _Screen:
    def __init__(self) -> None:
        self.lines_left = _LINES

    def show(self, lines: Sequence[str]) -> None:
        say(*map(clipped, lines))
        self.lines_left -= len(lines)

    def section(self, title: str, lines: Sequence[str]) -> None:
        self.show(["", title, *lines] if lines else [])


def _headline(path: Path, graph: Graph, nodes: int) -> str:
    form, producer = format_and_producer(graph)
    used = {getattr(node.op, "op_domain", node.op.domain) for inner in graph.walk() for node in inner.nodes}
    opsets = [
        f"{domain or 'opset'} {version}" for domain, version in graph.opsets.items() if not domain or domain in used
    ]
    parts = [
        form,
        *(opsets if form.startswith("ONNX") else ()),
        producer and f"from {producer}",
        counted(nodes, "node"),
    ]
    return f"{path.name}: {', '.join(filter(None, parts))}"


def _tensor_lines(tensors: Sequence[tuple[str, ValueType]]) -> list[str]:
    """Tensors of one type whose names differ only in numbers, or in `key` and `value`, share a line."""
    groups = defaultdict[tuple[str, str], list[str]](list)
    for name, kind in tensors:
        pattern = re.sub(r"\d+|(?<![a-z])(key|value)$", "*", name) if len(tensors) > _MAX_TENSORS else name
        groups[pattern, str(kind)].append(name)
    titles = [names[0] if len(names) == 1 else f"{key} ({len(names)})" for (key, _), names in groups.items()]
    width = min(max(map(len, titles), default=0), _NAME_WIDTH)
    lines, left = list[str](), len(tensors)
    for title, ((_, text), names) in zip(titles, groups.items()):
        start = f"{_INDENT}{shortened(title, width):<{width}}  "
        entry = wrapped(text, start, lines=2, hanging=" " * (len(start) + 2))
        if len(lines) + len(entry) + (left > len(names)) > _MAX_TENSORS:
            return [*lines, f"{_INDENT}... and {left} more; --json has all"]
        lines, left = lines + entry, left - len(names)
    return lines


def _rule_lines(valid: ValidSizes) -> list[str]:
    if not valid.symbols:
        return []
    # Most rules only say that a size is not 0.
    filled = [
        rule.symbols[0] for rule in valid.rules if len(rule.symbols) == 1 and rule.text == f"{rule.symbols[0]} >= 1"
    ]
    others = [rule for rule in valid.rules if len(rule.symbols) != 1 or rule.symbols[0] not in filled]
    lines = [rule.plain + ("" if rule.plain == rule.text else "  (and others that happen to work)") for rule in others]
    lines += [f"{branch.when}: {'; '.join(rule.plain for rule in branch.rules)}" for branch in valid.branches]
    lines += [", ".join(f"{name} >= 1" for name in filled)] if filled else []
    if len(lines) > _MAX_RULES:
        lines[_MAX_RULES - 1 :] = [f"... and {len(lines) - _MAX_RULES + 1} more; see opgraph sizes"]
    return [_INDENT + line for line in lines or ["no objection found" if valid.unknowns else "any"]]


def _finding_lines(attention: Sequence[Finding], most: int) -> list[str]:
    lines: list[str] = []
    for at, finding in enumerate(attention):
        entry = [*wrapped(finding.text, _INDENT, lines=2), *_command_lines(finding.words)]
        if len(lines) + len(entry) + (at + 1 < len(attention)) > most:
            return [*lines, f"{_INDENT}... and {len(attention) - at} more; --json has all"]
        lines += entry
    return lines


def _command_lines(words: Sequence[str]) -> list[str]:
    """Continued as a shell reads it."""
    lines = [f"{_INDENT * 2}opgraph"]
    for word in map(shlex.quote, words):
        if len(lines[-1]) + len(word) + 3 > WIDTH:
            lines[-1:] = [f"{lines[-1]} \\", _INDENT * 3]
        lines[-1] += f" {word}"
    return lines


def _report(graph: Graph, found: Cost, given: Mapping[str, int], attention: Sequence[Finding]) -> dict[str, object]:
    form, producer = format_and_producer(graph)
    return {
        "format": form,
        "producer": producer,
        "opsets": graph.opsets,
        "inputs": {value.name: str(value.type) for value in graph.required_inputs},
        "outputs": {value.name: str(value.type) for value in graph.outputs},
        "rules": [rule.text for rule in found.valid_sizes.rules],
        "branches": list(map(str, found.valid_sizes.branches)),
        **totals_json(found, given),
        "ops": dict(count_ops(graph).most_common()),
        "attention": [{"text": each.text, "command": each.command} for each in attention],
    }
