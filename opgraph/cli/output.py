"""Text, tables and JSON."""

import contextlib
import json
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal

from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table
from rich.text import Text

from opgraph.graph import Graph, Node
from opgraph.graph.printer import printable
from opgraph.ops import Opaque
from opgraph.progress import tracker

WIDTH = 120  # of a report that is meant for one screen
_BAR_WIDTH = 16
_PREFIXES = " kMGTPE"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def sizes_text(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def node_json(node: Node) -> dict[str, str]:
    return {"node": node.name or node.outputs[0].name, "op": node.op.name}


def _scaled(number: int) -> tuple[str, str]:
    """Three digits, and the prefix for their power of 1000."""
    rounded = Decimal(f"{Decimal(number):.2e}")
    power = rounded.adjusted() // 3 if number else 0
    if power >= len(_PREFIXES):
        return f"{rounded:.2e}", ""
    return f"{rounded.scaleb(-3 * power):f}" if power else str(number), _PREFIXES[power].strip()


def amount(number: int) -> str:
    return " ".join(_scaled(number)).strip()


def byte_amount(number: int) -> str:
    return " ".join(_scaled(number)) + "B"


def bar(share: float) -> str:
    block = "\N{FULL BLOCK}" if (sys.stdout.encoding or "utf-8").lower().startswith("utf") else "#"
    return block * round(min(share, 1) * _BAR_WIDTH)


def clipped(line: str) -> str:
    line = printable(line)
    return line if len(line) <= WIDTH else f"{line[: WIDTH - 4]} ..."


def shortened(text: str, width: int) -> str:
    """Both ends of a name tell most."""
    text = printable(text)
    return text if len(text) <= width else f"{text[: (width - 3) // 2]}...{text[-((width - 2) // 2) :]}"


def wrapped(text: str, indent: str = "", *, lines: int, hanging: str | None = None) -> list[str]:
    """At most so many lines. Those after the first start with `hanging`, by default a little further in."""
    wrapper = textwrap.TextWrapper(WIDTH, indent, hanging or f"{indent}  ", max_lines=lines, placeholder=" ...")
    return wrapper.wrap(printable(text))


def say(*lines: object) -> None:
    for line in lines:
        print(printable(str(line)))


def warn(text: object) -> None:
    print(f"opgraph: {printable(str(text))}", file=sys.stderr)


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], numbers: Sequence[str] = ()) -> None:
    columns = (Column(name, overflow="fold", justify="right" if name in numbers else "left") for name in headers)
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    # In a pipe a row stays on one line, however long.
    console = Console(width=None if sys.stdout.isatty() else 1_000_000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def unknown_ops(graph: Graph) -> Counter[str]:
    unknown = (node.op for inner in graph.walk() for node in inner.nodes if type(node.op) is Opaque)
    return Counter(f"{op.op_domain}.{op.name}".lstrip(".") for op in unknown if isinstance(op, Opaque))


def report_unknown_ops(graph: Graph) -> list[str]:
    counts = unknown_ops(graph)
    for name, count in counts.items():
        warn(f"unknown op {name} ({counted(count, 'node')}); its outputs have only what the file declares")
    return list(counts)


def interface_of(graph: Graph) -> dict[str, dict[str, str]]:
    """The type of each input and output."""
    sides = {"inputs": graph.required_inputs, "outputs": graph.outputs}
    return {side: {value.name: str(value.type) for value in values} for side, values in sides.items()}


def print_interface(graph: Graph) -> None:
    rows = [(side[:-1], name, kind) for side, types in interface_of(graph).items() for name, kind in types.items()]
    print_table(["", "tensor", "type"], rows)


# Progress bars, for work that takes long, on a terminal.


_PATIENCE = 1.0  # seconds before work counts as long


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    started = time.monotonic()
    progress = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)

    def show(items: Sequence[object], description: str) -> Iterator[object]:
        task = progress.add_task(description, total=len(items))
        for item in items:
            if time.monotonic() - started > _PATIENCE:
                progress.start()
            yield item
            progress.advance(task)
        progress.remove_task(task)
        if not progress.tasks:
            progress.stop()

    token = tracker.set(show if sys.stderr.isatty() else None)
    try:
        yield
    finally:
        tracker.reset(token)
        if progress.live.is_started:
            progress.stop()
