"""Has every pass that a test runs followed by `graph.verify()`."""

import functools

import opgraph as og
from opgraph import passes


def verify_after_every_pass():
    kinds = [kind for name in passes.__all__ if isinstance(kind := getattr(passes, name), type)]
    for kind, run in [(kind, kind.run) for kind in kinds if issubclass(kind, og.Pass) and kind is not og.Pass]:
        kind.run = verified(run)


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
        was_sound, revision = graph.derived(is_sound), graph.revision
        changed = run(self, graph)
        assert graph.revision != revision or not changed, f"{self.name} reports a change that it did not make"
        if was_sound and not graph.derived(is_sound):
            try:
                graph.verify()
            except og.OpgraphError as error:
                raise AssertionError(f"{self.name} broke the graph") from error
        return changed

    return wrapper
