"""Formats the totals of a model's cost, which both `opgraph cost` and `opgraph info` show.

A total, such as the multiply-accumulates, is a formula of the symbols in the input shapes. JSON has the whole formula.
Text has its value at some example sizes, and then the formula, cut down to its leading terms if it is long.

A formula may also have symbols for sizes that depend on the data, such as a loop's number of trips. `data_sizes` holds
the numbers that `--set` gives those, and they are substituted into every formula.
"""

import re
from collections.abc import Mapping, Sequence

from opgraph.analysis import Cost
from opgraph.cli.output import clip_line, format_bytes, format_count, format_sizes, wrap_text
from opgraph.dims import Dim, symbol

_MAX_FORMULA_WIDTH = 64  # If a formula is wider, long names of symbols are abbreviated.
_MAX_UNABBREVIATED_LENGTH = 5
_TITLES = {"macs": "multiply-accumulates", "activation_bytes": "activation bytes", "peak_bytes": "peak bytes"}


def number_or_formula(amount: Dim | None, data_sizes: Mapping[str, int]) -> int | str | None:
    """Return an amount as an int if it is constant, and otherwise as text. An unknown amount stays None."""
    if amount is None:
        return None
    amount = amount.substitute(data_sizes)
    return int(amount) if amount.is_static else str(amount)


def totals_json(cost: Cost, data_sizes: Mapping[str, int]) -> dict[str, object]:
    """Return the totals by name, each as a number or an exact formula."""
    numbers = cost.at(data_sizes)
    formulas = cost.texts(data_sizes) if None in numbers.values() else {}
    totals = {name: formulas[name] if number is None else number for name, number in numbers.items()}
    return {**totals, "cache_bytes_per_token": number_or_formula(cost.cache_bytes_per_token, data_sizes)}


def format_totals(cost: Cost, sizes: Mapping[str, int], data_sizes: Mapping[str, int], indent: str = "") -> list[str]:
    """Return a line for each total, with its value at `sizes` and a short formula, followed by any footnotes."""
    abbreviations: dict[str, str] = {}
    summaries = cost.summary(sizes, data_sizes)
    if any(len(summary.text) > _MAX_FORMULA_WIDTH for summary in summaries.values()):
        abbreviations = _abbreviate([name for name in sizes if name not in data_sizes])
        summaries = cost.summary(sizes, data_sizes, abbreviations)

    rows = [("parameters", format_count(cost.parameters), f"{format_bytes(cost.parameter_bytes)} of weights")]
    for name, summary in summaries.items():
        figure = format_count(summary.figure) if name == "macs" else format_bytes(summary.figure)
        if not summary.is_complete:
            figure += " or more"
        relation = "=" if summary.is_exact else "~"
        rows.append((_TITLES[name], figure, f"{relation} {summary.text}"))
    if cost.cache_bytes_per_token is not None:  # The model is a decoder with a key-value cache.
        bytes_per_token = cost.cache_bytes_per_token.evaluate(sizes)
        if bytes_per_token is not None:
            formula = cost.cache_bytes_per_token.substitute(
                {name: symbol(short) for name, short in abbreviations.items()}
            )
            rows.append(("cache bytes per token", format_bytes(bytes_per_token), f"= {formula}"))
    width = max(len(figure) for _, figure, _ in rows)
    lines = [clip_line(f"{indent}{title + ':':<23}{figure:>{width}}   {text}") for title, figure, text in rows]

    if sizes:
        # This line also explains the abbreviations, as in "PSL=past_sequence_length=128".
        labels = {name: f"{short}={name}" for name, short in abbreviations.items()}
        labeled_sizes = {labels.get(name, name): size for name, size in sizes.items()}
        lines += wrap_text(f"Figures are at {format_sizes(labeled_sizes)}.", indent, max_lines=3)
    if not all(summary.is_exact for summary in summaries.values()):
        lines.append(f"{indent}~ marks the leading terms of a formula; --json has all of it.")
    missing = [name for name in cost.data_symbols if name not in data_sizes]
    if missing:
        note = f"Left out until --set gives these sizes from the data: {', '.join(missing)}"
        lines += wrap_text(note, indent, max_lines=1)
    return lines


def _abbreviate(symbols: Sequence[str]) -> dict[str, str]:
    """Return a unique short name for each symbol that has a long one.

    >>> _abbreviate(["batch", "past_sequence_length"])
    {'past_sequence_length': 'PSL'}
    """
    abbreviations: dict[str, str] = {}
    taken = set(symbols)
    for name in symbols:
        if len(name) <= _MAX_UNABBREVIATED_LENGTH:
            continue
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name)
        short = "".join(word[0] for word in words).upper()
        while not short.isidentifier() or short in taken:
            short = f"S{short}"
        abbreviations[name] = short
        taken.add(short)
    return abbreviations
