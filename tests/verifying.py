"""Makes every built-in pass verify the graph after it runs. `conftest.py` turns this on for all the tests.

This is `graph.verify()` without its check of the saved model, which would take an export after every pass.
"""

import functools
import inspect

import opgraph as og
from opgraph import passes
from opgraph.graph.verifier import verify


def _pass_classes():
    """Return the public subclasses of `Pass`."""
    members = [getattr(passes, name) for name in passes.__all__]
    classes = [member for member in members if isinstance(member, type)]
    return [pass_class for pass_class in classes if issubclass(pass_class, og.Pass) and pass_class is not og.Pass]


def verify_after_every_pass():
    """Wrap the `run` method of every built-in pass, for the rest of the process."""
    # All the methods are read first, so that a class does not inherit one that is wrapped already.
    original_runs = {pass_class: pass_class.run for pass_class in _pass_classes()}
    for pass_class, run in original_runs.items():
        pass_class.run = _with_verification(run)


def stop_verifying(monkeypatch):
    """Undo the wrapping for one test. Verifying updates all types, which hides a pass that reads old ones."""
    for pass_class in _pass_classes():
        monkeypatch.setattr(pass_class, "run", inspect.unwrap(pass_class.run))


def _is_valid(graph):
    try:
        verify(graph)
    except og.OpgraphError:
        return False
    return True


def _with_verification(run):
    """Wrap a pass's `run` to assert that it keeps a valid graph valid, and reports no change that it did not make."""

    @functools.wraps(run)
    def wrapper(self, graph):
        # Some tests give passes faulty graphs on purpose. The verdict is kept until the next edit.
        was_valid, revision = graph.cached(_is_valid), graph.revision
        changed = run(self, graph)
        assert graph.revision != revision or not changed, f"{self.name} reports a change that it did not make"
        if was_valid and not graph.cached(_is_valid):
            try:
                verify(graph)
            except og.OpgraphError as error:
                raise AssertionError(f"{self.name} broke the graph") from error
        return changed

    return wrapper
