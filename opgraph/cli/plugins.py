"""Imports custom ops for the command line, from the files that `--ops` names and from installed packages.

Defining a subclass of `Op` registers it, so importing the code is all that is needed. A package offers its ops through
an entry point in the group `opgraph.ops`.
"""

import atexit
import gc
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
_PACKAGE = __name__.partition(".")[0]


def import_custom_ops(paths: list[Path] | None) -> None:
    """Import the ops of installed packages, and then those of these files, so that a file's op wins over a package's.

    Raises:
        UsageError: One of the files does not exist, or raises an exception when it is run.
    """
    _import_entry_points()
    for path in paths or ():
        if not path.is_file():
            raise UsageError(f"--ops {path}: there is no such file")
        try:
            _import_file(path.resolve())
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines_in_file = [frame.lineno for frame in frames if frame.filename == str(path.resolve())]
            location = f"{path}, line {lines_in_file[-1]}" if lines_in_file else str(path)
            raise UsageError(f"--ops {location}: {type(error).__name__}: {error}") from None


def _import_entry_points() -> None:
    """Import the ops that installed packages offer, with a warning for each package that fails."""
    for entry in importlib.metadata.entry_points(group=_ENTRY_POINT_GROUP):
        _finalize_at_exit()
        try:
            entry.load()
        except Exception as error:
            # A broken package must not stop every command. Its ops stay unknown, which is safe.
            warn(f"the ops of {entry.name!r} ({entry.value}) cannot be loaded: {type(error).__name__}: {error}")


def _import_file(path: Path) -> None:
    """Run a Python file as a module, under a generated name so that it cannot replace another module."""
    loader = importlib.machinery.SourceFileLoader(f"_ops_file_{len(sys.modules)}", str(path))
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(loader.name, loader, origin=str(path)))
    module.__file__ = str(path)
    sys.modules[loader.name] = module  # The annotations of its op classes are resolved through `sys.modules`.
    sys.path.append(str(path.parent))  # The file may import others from its folder.
    _finalize_at_exit()
    loader.exec_module(module)


def _finalize_at_exit() -> None:
    """Undo the short cut that `run_program` takes at exit, as custom code may leave it to Python to close a file."""
    atexit.unregister(gc.unfreeze)
    atexit.register(gc.unfreeze)


def locate_in_custom_op(error: Exception) -> str | None:
    """Return "FILE, line N" for the innermost method of a custom op in an error's traceback, if there is one."""
    location = None
    for frame, line in traceback.walk_tb(error.__traceback__):
        is_built_in = frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE
        if isinstance(frame.f_locals.get("self"), Op) and not is_built_in:
            location = f"{frame.f_code.co_filename}, line {line}"
    return location
