"""Progress bars, for work that takes long, on a terminal."""

import contextlib
import sys
import time
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.progress import Progress

from ..progress import tracker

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
