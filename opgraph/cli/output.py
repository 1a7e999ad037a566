"""Formats and prints what the commands show: numbers, lines of text, tables, JSON and progress bars.

Reports go to stdout, and warnings and progress to stderr. Text may contain names from a model file, so it passes
through `printable`, which escapes the control characters that could disturb a terminal.
"""

import contextlib
import json
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import zip_longest
from typing import TYPE_CHECKING

from opgraph.graph import Graph, Node
from opgraph.graph.names import name_of
from opgraph.graph.printer import printable
from opgraph.ops import Opaque
from opgraph.progress import tracker

if TYPE_CHECKING:
    from rich.progress import Progress

SCREEN_WIDTH = 120  # The columns of a report that is meant to fit one screen.
_UNLIMITED_WIDTH = 1_000_000
_BAR_WIDTH = 16
_SI_PREFIXES = ("", "k", "M", "G", "T", "P", "E")
_PROGRESS_DELAY_SECONDS = 1.0


# Formatting.


def pluralize(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 node" or "2 nodes"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def format_sizes(sizes: Mapping[str, int]) -> str:
    """Return the sizes of some symbols as text, such as "H=224, W=224"."""
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def format_count(number: int) -> str:
    """Return a number to three digits, with an SI prefix.

    >>> format_count(999), format_count(1_234_567)
    ('999', '1.23 M')
    """
    digits, prefix = _split_si_prefix(number)
    return f"{digits} {prefix}".strip()


def format_bytes(number: int) -> str:
    """Return a number of bytes to three digits, such as "1.23 MB"."""
    digits, prefix = _split_si_prefix(number)
    return f"{digits} {prefix}B"


def _split_si_prefix(number: int) -> tuple[str, str]:
    """Return a number's three leading digits and its SI prefix, or scientific notation if no prefix is large enough."""
    # Rounding comes first, so that 999,999 becomes 1.00 M and not 1000 k. A float could overflow, unlike a Decimal.
    rounded = Decimal(f"{Decimal(number):.2e}")
    power = rounded.adjusted() // 3 if number else 0
    if power == 0:
        return str(number), ""
    if power >= len(_SI_PREFIXES):
        return f"{rounded:.2e}", ""
    return f"{rounded.scaleb(-3 * power):f}", _SI_PREFIXES[power]


def format_bar(share: float) -> str:
    """Return a bar whose length shows a share from 0 to 1."""
    has_unicode = (sys.stdout.encoding or "utf-8").lower().startswith("utf")
    block = "\N{FULL BLOCK}" if has_unicode else "#"
    return block * round(min(share, 1) * _BAR_WIDTH)


def clip_line(line: str) -> str:
    """Cut off the end of a line that is wider than the screen."""
    line = printable(line)
    return line if len(line) <= SCREEN_WIDTH else f"{line[: SCREEN_WIDTH - 4]} ..."


def shorten_name(name: str, width: int) -> str:
    """Fit a name into `width` columns by leaving out its middle, which says less than its ends.

    >>> shorten_name("/encoder/layer.11/output", 16)
    '/encod.../output'
    """
    name = printable(name)
    if len(name) <= width:
        return name
    head, tail = (width - 3) // 2, (width - 2) // 2
    return f"{name[:head]}...{name[-tail:]}"


def wrap_text(text: str, indent: str = "", *, max_lines: int, hanging: str | None = None) -> list[str]:
    """Wrap text to the screen's width, and cut off what does not fit into `max_lines`.

    The first line starts with `indent`. The others start with `hanging`, which by default is two spaces deeper.
    """
    wrapper = textwrap.TextWrapper(
        SCREEN_WIDTH, indent, hanging or f"{indent}  ", max_lines=max_lines, placeholder=" ..."
    )
    return wrapper.wrap(printable(text))


# Printing.


def print_lines(*lines: object) -> None:
    """Print each argument on a line of its own. Without arguments, print nothing."""
    for line in lines:
        print(printable(str(line)))


def warn(text: object) -> None:
    """Print a line on stderr, after the name of the program."""
    print(f"opgraph: {printable(str(text))}", file=sys.stderr)


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], right_aligned: Sequence[str] = ()) -> None:
    """Print a table without borders. `right_aligned` holds the headers of the columns of numbers."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    # Rich is slow to import and to lay out a table. A pipe has no width to fit, so for ASCII it would only pad.
    if sys.stdout.isatty() or not all(cell.isascii() for row in (headers, *cells) for cell in row):
        lines = _lay_out_with_rich(headers, cells, right_aligned)
    else:
        lines = _pad_columns(headers, cells, right_aligned)
    print("\n".join(line.rstrip() for line in lines))


def _pad_columns(headers: Sequence[str], rows: list[list[str]], right_aligned: Sequence[str]) -> list[str]:
    """Return the lines of a table in which every character is one column wide, and no cell is wrapped."""
    widths = [max(map(len, column)) for column in zip_longest(headers, *rows, fillvalue="")]
    pads = [str.rjust if name in right_aligned else str.ljust for name in headers]
    return ["  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths)) for row in (headers, *rows)]


def _lay_out_with_rich(headers: Sequence[str], rows: list[list[str]], right_aligned: Sequence[str]) -> list[str]:
    """Return the lines of a table that may have wide characters, and that fits the terminal if stdout is one."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(name, overflow="fold", justify="right" if name in right_aligned else "left") for name in headers)
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, row))  # `Text` keeps Rich from reading the brackets of a shape as markup.
    # In a pipe a row stays on one line, however long it is.
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH)
    with console.capture() as captured:
        console.print(table)
    return captured.get().splitlines()


# Parts of a model that several commands show.


def node_label(node: Node) -> str:
    """Return a node's name, or that of its first output if it has none."""
    return name_of(node) or node.outputs[0].name


def node_json(node: Node) -> dict[str, str]:
    """Return the keys that identify a node in a JSON report."""
    return {"node": node_label(node), "op": node.op.name}


def count_unknown_ops(graph: Graph) -> Counter[str]:
    """Count the nodes, in subgraphs too, of each op that has no definition. The keys are "domain.Name"."""
    counts = Counter[str]()
    for subgraph in graph.walk():
        for node in subgraph.nodes:
            if type(node.op) is Opaque:
                counts[f"{node.op.op_domain}.{node.op.name}".lstrip(".")] += 1
    return counts


def warn_of_unknown_ops(graph: Graph) -> list[str]:
    """Print a warning for each op that has no definition, and return the names of those ops."""
    counts = count_unknown_ops(graph)
    for name, count in counts.items():
        warn(f"unknown op {name} ({pluralize(count, 'node')}); its outputs have only what the file declares")
    return list(counts)


def interface_json(graph: Graph) -> dict[str, dict[str, str]]:
    """Return the type of each required input and each output, by name, under the keys "inputs" and "outputs"."""
    return {
        "inputs": {value.name: str(value.type) for value in graph.required_inputs},
        "outputs": {value.name: str(value.type) for value in graph.outputs},
    }


# Progress bars.


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    """Show a progress bar for each loop that the library reports through `opgraph.progress`, if stderr is a terminal.

    No bar appears in the first second, so a quick command shows none.
    """
    bars = _ProgressBars()
    token = tracker.set(bars.track if sys.stderr.isatty() else None)
    try:
        yield
    finally:
        tracker.reset(token)
        bars.hide()


class _ProgressBars:
    """The bars of the loops that are running. Rich is imported only when it is time to show one."""

    def __init__(self) -> None:
        self._start_time = time.monotonic()
        self._display: Progress | None = None

    def track(self, items: Sequence[object], description: str) -> Iterator[object]:
        """Yield the items, with a bar for them once the command has run for long enough."""
        task = None
        for done, item in enumerate(items):
            if time.monotonic() - self._start_time > _PROGRESS_DELAY_SECONDS:
                display = self._show()
                if task is None:
                    task = display.add_task(description, total=len(items))
                display.update(task, completed=done)
            yield item
        if task is not None:
            display.remove_task(task)
            if not display.tasks:
                self.hide()

    def hide(self) -> None:
        """Take the bars off the screen."""
        if self._display is not None and self._display.live.is_started:
            self._display.stop()

    def _show(self) -> "Progress":
        if self._display is None:
            from rich.console import Console
            from rich.progress import Progress

            self._display = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._display.start()
        return self._display
