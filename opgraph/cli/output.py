"""Formats and prints what the commands show: lines of text, tables, JSON and progress bars.

Reports go to stdout, and warnings and progress to stderr. Text may contain names from a model file, so it passes
through `printable`, which escapes the control characters that could disturb a terminal.
"""

import contextlib
import json
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

from opgraph.graph import Graph, Node
from opgraph.graph.names import name_of
from opgraph.graph.printer import printable
from opgraph.ops import Opaque
from opgraph.progress import tracker
from opgraph.wording import pluralize

if TYPE_CHECKING:
    from rich.progress import Progress

SCREEN_WIDTH = 120  # The columns of a report that is meant to fit one screen.
_UNLIMITED_WIDTH = 1_000_000
_BAR_WIDTH = 16
_PROGRESS_DELAY_SECONDS = 1.0


# Formatting.


def format_bar(share: float) -> str:
    """Return a bar whose length shows a share from 0 to 1."""
    has_unicode = (sys.stdout.encoding or "utf-8").lower().startswith("utf")
    block = "\N{FULL BLOCK}" if has_unicode else "#"
    return block * round(min(share, 1) * _BAR_WIDTH)


def clip_line(line: str) -> str:
    """Cut off the end of a line that is wider than the screen."""
    line = printable(line)
    return line if len(line) <= SCREEN_WIDTH else f"{line[: SCREEN_WIDTH - 4]} ..."


def wrap_text(text: str, indent: str = "", *, max_lines: int, hanging: str | None = None) -> list[str]:
    """Wrap text to the screen's width, and cut off what does not fit into `max_lines`.

    The first line starts with `indent`. The others start with `hanging`, which by default is two spaces deeper.
    """
    wrapper = textwrap.TextWrapper(
        SCREEN_WIDTH, indent, hanging or f"{indent}  ", max_lines=max_lines, placeholder=" ..."
    )
    return wrapper.wrap(printable(text))


def wrap_pieces(pieces: Sequence[str], prefix: str, hanging: str) -> list[str]:
    """Join pieces of text with spaces, and wrap only between them. A line is longer than the screen if its piece is.

    The first line starts with `prefix`, and the others with `hanging`.
    """
    lines = [prefix + pieces[0]]
    for piece in pieces[1:]:
        if len(lines[-1]) + 1 + len(piece) <= SCREEN_WIDTH:
            lines[-1] += f" {piece}"
        else:
            lines.append(hanging + piece)
    return lines


# Printing.


def print_lines(*lines: object) -> None:
    """Print each argument on a line of its own. Without arguments, print nothing."""
    for line in lines:
        print(printable(str(line)))


def warn(text: object, *details: str) -> None:
    """Print a line on stderr, after the name of the program, and any further lines indented below it."""
    print(f"opgraph: {printable(str(text))}", *(f"  {printable(line)}" for line in details), sep="\n", file=sys.stderr)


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
