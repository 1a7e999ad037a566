"""Has every pass that a test runs followed by `graph.verify()`."""

import functools
import inspect

import opgraph as og
from opgraph import passes


def _pass_classes():
    kinds = [kind for name in passes.__all__ if isinstance(kind := getattr(passes, name), type)]
    return [kind for kind in kinds if issubclass(kind, og.Pass) and kind is not og.Pass]


def verify_after_every_pass():
    for kind, run in [(kind, kind.run) for kind in _pass_classes()]:
        kind.run = verified(run)


def stop_verifying(monkeypatch):
    """Verifying brings all types up to date, which hides a pass that reads old ones."""
    for kind in _pass_classes():
        monkeypatch.setattr(kind, "run", inspect.unwrap(kind.run))


def is_sound(graph):
    try:
        graph.verify()
    except og.OpgraphError:
        return False
    return True


def verified(run):
    @functools.wraps(run)
    def wrapper(self, graph):
        # Some tests give passes faulty graphs on purpose. The verdict is kept until the next edit.
        was_sound, revision = graph.cached(is_sound), graph.revision
        changed = run(self, graph)
        assert graph.revision != revision or not changed, f"{self.name} reports a change that it did not make"
        if was_sound and not graph.cached(is_sound):
            try:
                graph.verify()
            except og.OpgraphError as error:
                raise AssertionError(f"{self.name} broke the graph") from error
        return changed

    return wrapper
