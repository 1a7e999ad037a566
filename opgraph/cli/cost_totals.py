"""Formats the totals of a model's cost, which both `opgraph cost` and `opgraph info` show.

A total, such as the multiply-accumulates, is a formula of the symbols in the input shapes. JSON has the whole formula.
Text has its value at some example sizes, and then the formula, cut down to its leading terms if it is long.

A formula may also have symbols for sizes that depend on the data, such as a loop's number of trips. `data_sizes` holds
the numbers that `--set` gives those, and they are substituted into every formula.

A total is partial if some node's size is unknown, or depends on the data and was not given. It then reads "at least",
and a note says what is left out and how to have it counted.
"""

import re
import shlex
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from opgraph.analysis import Cost
from opgraph.analysis.costs.counting import value_bytes
from opgraph.analysis.costs.report import TOTAL_LABELS
from opgraph.cli.loading import LoadOptions
from opgraph.cli.output import clip_line, wrap_pieces, wrap_text
from opgraph.dims import Dim
from opgraph.graph import Node
from opgraph.graph.leaves import Parameter
from opgraph.ops import Opaque
from opgraph.wording import format_bytes, format_count, join_first, pluralize

_LABEL_WIDTH = 23
_NUMBER = re.compile(r"[\d.]+(e\d+)?")
_MAX_NAMED = 3  # The most ops or symbols that a note lists.


def number_or_formula(amount: Dim | None, data_sizes: Mapping[str, int]) -> int | str | None:
    """Return an amount as an int if it is constant, and otherwise as text. An unknown amount stays None."""
    if amount is None:
        return None
    amount = amount.substitute(data_sizes)
    return int(amount) if amount.is_static else str(amount)


def totals_json(cost: Cost, data_sizes: Mapping[str, int]) -> dict[str, object]:
    """Return the totals by name, each as a number or an exact formula, and under "at_least" the partial ones."""
    numbers = cost.at(data_sizes)
    formulas = cost.texts(data_sizes) if None in numbers.values() else {}
    totals = {name: formulas[name] if number is None else number for name, number in numbers.items()}
    return {
        **totals,
        "at_least": cost.lower_bounds,
        "cache_bytes_per_token": number_or_formula(cost.cache_bytes_per_token, data_sizes),
    }


def format_totals(
    cost: Cost,
    model: Path,
    loading: LoadOptions,
    sizes: Mapping[str, int],
    data_sizes: Mapping[str, int],
    indent: str = "",
) -> list[str]:
    """Return a line for each total, with its value at `sizes` and a short formula, followed by any footnotes.

    `model` and `loading` go into the command that a footnote may suggest.
    """
    summaries = cost.summary(sizes, data_sizes)
    rows = [("parameters", format_count(cost.parameters), f"{format_bytes(cost.parameter_bytes)} of weights")]
    for name, summary in summaries.items():
        figure = format_count(summary.figure) if name == "macs" else format_bytes(summary.figure)
        if not summary.is_complete:
            figure = f"at least {figure}"
        formula = f"{'=' if summary.is_exact else '~'} {summary.text}"
        is_partial = name in cost.lower_bounds
        if _NUMBER.fullmatch(summary.text) and (is_partial or not summary.is_exact):
            formula = ""  # It would only repeat the figure.
        elif is_partial:
            formula += " + what is left out"
        rows.append((TOTAL_LABELS[name], figure, formula))
    if cost.cache_bytes_per_token is not None:  # The model is a decoder with a key-value cache.
        bytes_per_token = cost.cache_bytes_per_token.evaluate(sizes)
        if bytes_per_token is not None:
            rows.append(("cache bytes per token", format_bytes(bytes_per_token), f"= {cost.cache_bytes_per_token}"))
    width = max(len(figure) for _, figure, _ in rows)
    lines = []
    for label, figure, formula in rows:
        lines += _wrap_formula(f"{indent}{label + ':':<{_LABEL_WIDTH}}{figure:>{width}}   ", formula)

    assumed = {name: size for name, size in sizes.items() if name not in data_sizes}
    given = {name: size for name, size in {**loading.fixed_sizes, **sizes}.items() if name not in assumed}
    clauses = [f"{verb} {_list_sizes(part)}" for verb, part in (("are at", given), ("assume", assumed)) if part]
    if clauses:
        hint = " --set chooses other sizes." if assumed else ""
        lines += wrap_text(f"Figures {' and '.join(clauses)}.{hint}", indent, max_lines=3)
    if any(formula.startswith("~") for _, _, formula in rows):
        lines.append(f"{indent}~ marks the leading terms of a formula; --json has all of it.")
    for note in *_missing_size_notes(cost, sizes), *_omitted_node_notes(cost, model, loading):
        # A command stays on one line, so that it can be pasted.
        lines += [indent + note] if note.startswith("  opgraph ") else wrap_text(note, indent, max_lines=3)
    return lines


def _list_sizes(sizes: Mapping[str, int]) -> str:
    """Return sizes as text. A name such as `past+1` is quoted, as in the formulas, lest it be taken for a sum."""
    return ", ".join(f"{name if name.isidentifier() else repr(name)}={size}" for name, size in sizes.items())


def _wrap_formula(prefix: str, formula: str) -> list[str]:
    """Return a formula after its prefix, continued on further lines if it is long."""
    lines = wrap_pieces(re.split(r" (?=[+-] )", formula), prefix, hanging=" " * (len(prefix) + 2))
    return [clip_line(line.rstrip()) for line in lines]


def _missing_size_notes(cost: Cost, sizes: Mapping[str, int]) -> list[str]:
    """Return a note on the sizes that depend on the data and were not given, if there are any."""
    missing = cost.missing_sizes(sizes)
    if not missing:
        return []
    name, example = next(iter(missing.items()))
    option = f"--set {shlex.quote(f'{name}={example}')}"
    return [
        f"Left out: what depends on {join_first(list(missing), _MAX_NAMED)}, known only at run time.",
        f"  For figures, add --inputs IN.npz (sample inputs, from numpy.savez), or give numbers, as in {option}",
    ]


def _omitted_node_notes(cost: Cost, model: Path, loading: LoadOptions) -> list[str]:
    """Return a note on the nodes whose sizes or ops are unknown, if there are any."""
    parts = []
    if cost.omitted_macs:
        counts = Counter(node.op.name for node in cost.omitted_macs)
        ops = join_first([f"{count} {name}" for name, count in counts.most_common()], _MAX_NAMED)
        parts.append(f"any multiply-accumulates of {pluralize(counts.total(), 'node')} ({ops})")
    if cost.unsized:
        parts.append(f"the bytes of {pluralize(len(cost.unsized), 'node')} of unknown size")
    if not parts:
        return []
    first = (cost.unsized or cost.omitted_macs)[0]
    advice = _advice(first, bool(cost.unsized), model, loading)
    return [f"Left out: {', and '.join(parts)}.", *(f"  {line}" for line in advice)]


def _advice(node: Node, is_unsized: bool, model: Path, loading: LoadOptions) -> list[str]:
    """Return what to do about the first node that is left out."""
    if type(node.op) is Opaque:
        return [f"The op of {node} is unknown. To count it, define it in a Python file and pass that with --ops."]
    unsized = next((value for value in node.outputs if value_bytes(value) is None), None)
    if unsized is None:
        if is_unsized:
            return [f"The first is {node}: the sizes in its subgraphs, or how often they run, are not known."]
        return [f"The first is {node}, for which opgraph has no count."]
    if node.op.is_a(Parameter):
        return [f"The size of the input {unsized.name!r} is unknown. If it is a tensor, give its shape with --input."]
    return [
        f"The first is {node}.",
        "Giving the input sizes with --set may get it counted. To see why its size is unknown:",
        shlex.join(["opgraph", "explain", str(model), unsized.name, *loading.as_words()]),
    ]
