"""Tables, JSON and progress."""

import contextlib
import json
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table
from rich.text import Text

from ..graph import Graph, printable
from ..ops import Opaque
from ..progress import tracker

_PATIENCE = 1.0  # seconds before work counts as long


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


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


def report_unknown_ops(graph: Graph) -> list[str]:
    unknown = (node.op for inner in graph.walk() for node in inner.nodes if type(node.op) is Opaque)
    counts = Counter(f"{getattr(op, 'op_domain', '')}.{op.name}".lstrip(".") for op in unknown)
    for name, count in counts.items():
        warn(f"unknown op {name} ({counted(count, 'node')}); its outputs have only what the file declares")
    return list(counts)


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
