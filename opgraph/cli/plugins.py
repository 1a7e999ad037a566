"""Custom ops for the command line: from files that the user names, and from installed packages."""

import importlib.machinery
import importlib.metadata
import importlib.util
import sys
import traceback
from pathlib import Path

from opgraph.cli.output import warn
from opgraph.errors import UsageError
from opgraph.graph import Op

_ENTRY_POINT_GROUP = "opgraph.ops"


def _import_installed() -> None:
    """A broken package must not stop every command. Its ops stay unknown, which is safe."""
    for entry in importlib.metadata.entry_points(group=_ENTRY_POINT_GROUP):
        try:
            entry.load()
        except Exception as error:
            warn(f"the ops of {entry.name!r} ({entry.value}) cannot be loaded: {type(error).__name__}: {error}")


def import_ops(paths: list[Path] | None) -> None:
    """Defining an op is what registers it. Packages go first, so that a file's op wins over theirs."""
    _import_installed()
    for path in paths or ():
        if not path.is_file():
            raise UsageError(f"--ops {path}: there is no such file")
        try:
            _import(path.resolve())
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path.resolve())]
            raise UsageError(f"--ops {path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from None


def _import(path: Path) -> None:
    loader = importlib.machinery.SourceFileLoader(f"_ops_file_{len(sys.modules)}", str(path))
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(loader.name, loader, origin=str(path)))
    module.__file__ = str(path)
    sys.modules[loader.name] = module  # where its annotations are looked up
    sys.path.append(str(path.parent))  # so that it finds its neighbours
    loader.exec_module(module)


def place_in_a_custom_op(error: Exception) -> str | None:
    """The file and line, if the error arose in a method that a user has written for an op."""
    place = None
    for frame, line in traceback.walk_tb(error.__traceback__):
        is_ours = frame.f_globals.get("__name__", "").partition(".")[0] == __name__.partition(".")[0]
        if isinstance(frame.f_locals.get("self"), Op) and not is_ours:
            place = f"{frame.f_code.co_filename}, line {line}"
    return place
