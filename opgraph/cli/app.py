"""The entry point of the command line: picks the command, runs it, and turns errors into an exit status.

Importing the library takes far longer than printing the list of commands. So this module knows each command only by its
name and summary, and imports the rest inside the functions that need it.
"""

import errno
import importlib
import io
import os
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

import typer
from typer.core import TyperGroup

from opgraph import __version__
from opgraph.errors import OpgraphError, UsageError

_EXIT_FAILURE = 1
_EXIT_USAGE = 2
# Shells report a process that a signal has ended as 128 plus the number of the signal, here SIGINT and SIGPIPE.
_EXIT_INTERRUPTED = 130
_EXIT_BROKEN_PIPE = 141


class _Command(NamedTuple):
    """An entry of the table of commands."""

    module: str  # The module in `opgraph.cli.commands` that has a function of the command's name.
    summary: str  # The command's line in `opgraph --help`.


# The groups of `opgraph --help`, in the order in which a deployment uses them.
_GROUPS = {
    "Inspect a model": {
        "info": _Command("info", "Summarise a model and its problems on one screen."),
        "shapes": _Command("shapes", "List each tensor's shape as a formula of the input sizes."),
        "sizes": _Command("sizes", "Show which input sizes the model accepts."),
        "explain": _Command("explain", "Trace each dim of a tensor back to the inputs."),
        "cost": _Command("cost", "Count parameters, multiply-accumulates and memory."),
        "field": _Command("field", "Show receptive fields, and how to cut an input into tiles."),
        "draw": _Command("draw", "Draw the graph."),
    },
    "Simplify the graph": {
        "simplify": _Command("write", "Fold constants, and remove or merge nodes."),
        "fold": _Command("write", "Only fold constants."),
        "infer": _Command("write", "Store every tensor's shape in the model."),
        "cut": _Command("cut", "Extract the part of a model between given tensors."),
    },
    "Adapt the input shapes": {
        "batch": _Command("adapt", "Make a model for one sample take a batch."),
        "pad": _Command("adapt", "Add padding so that the model takes any input size."),
        "static": _Command("adapt", "Fix every shape, with exact results for smaller inputs."),
        "stream": _Command("stream", "Make a model process its input one chunk at a time."),
    },
    "Convert for a runtime": {
        "float16": _Command("float16", "Convert to float16, except for nodes that need float32."),
        "convert": _Command("write", "Convert between ONNX and OpenVINO IR, or to another opset."),
    },
    "Run and compare": {
        "run": _Command("run", "Run the model, whole or in tiles."),
        "diff": _Command("diff", "Run two models, and find the first tensor that differs."),
    },
}
_COMMANDS = {name: command for group in _GROUPS.values() for name, command in group.items()}


class _GroupedCommands(TyperGroup):
    """Lists the commands in `--help` under the titles of their groups."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:  # Their classes differ between releases of Typer.
        width = max(map(len, _COMMANDS))
        for title, group in _GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), command.summary) for name, command in group.items()])


def main(arguments: list[str] | None = None) -> int:
    """Run a command of the `opgraph` program in this process.

    A problem with the model, the arguments or a custom op is reported on stderr rather than raised.

    Args:
        arguments: The words after `opgraph`, such as `["info", "model.onnx"]`. The default is `sys.argv[1:]`.

    Returns:
        The exit status: 0 for success, 1 if the model or the sizes are at fault, and 2 for wrong usage.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A model's names may have characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app = _build_app(sys.argv[1:] if arguments is None else arguments)
            app(arguments, prog_name="opgraph")
        finally:
            sys.stdout.flush()  # A closed pipe must fail here, where the error is handled.
    except SystemExit as stop:
        if isinstance(stop.__context__, BrokenPipeError):  # Typer turns this into 1, which would blame the model.
            return _EXIT_BROKEN_PIPE
        return int(stop.code or 0)
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except BrokenPipeError:
        _discard_unwritten_output()
        return _EXIT_BROKEN_PIPE
    except Exception as error:
        _discard_unwritten_output()
        if not _report_error(error):
            raise
        return _EXIT_USAGE if isinstance(error, UsageError) else _EXIT_FAILURE
    return 0


def _discard_unwritten_output() -> None:
    """If stdout cannot be flushed, point it at the null device. Python flushes it again at exit, and would complain."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _report_error(error: Exception) -> bool:
    """Print an error in one line and return True, or return False for a bug in opgraph, which needs a traceback."""
    from opgraph.cli.output import warn
    from opgraph.cli.plugins import locate_in_custom_op

    if isinstance(error, OpgraphError):
        advice = f"; to go on without that pass, add --skip {error.failed_pass}" if error.failed_pass else ""
        warn(f"error: {error}{advice}", *getattr(error, "__notes__", ()))
        return True
    if isinstance(error, MemoryError):
        warn("error: out of memory")
        return True
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        warn(f"error: the output cannot be written: {error.strerror}")
        return True
    location = locate_in_custom_op(error)
    if location is None:
        return False
    warn(f"error: {location}: {type(error).__name__}: {error}")
    return True


def _build_app(arguments: Sequence[str]) -> typer.Typer:
    """Return a Typer application that has just enough commands to handle these arguments.

    If the first argument names a command, that command is the only one. Otherwise Typer may have to list them all, so
    all are registered. To save their imports, an empty function stands in for those that the arguments do not name.
    """
    app = typer.Typer(
        cls=_GroupedCommands,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})(_global_options)
    starts_with_command = bool(arguments) and arguments[0] in _COMMANDS
    names = arguments[:1] if starts_with_command else _COMMANDS
    for name in names:
        function = _import_command(name) if name in arguments else lambda: None
        app.command(name, short_help=_COMMANDS[name].summary)(function)
    return app


def _import_command(name: str) -> Callable[..., None]:
    """Import a command's function, and wrap it with the shared options and with progress bars."""
    from opgraph.cli.options import with_load_options
    from opgraph.cli.output import showing_progress

    module = importlib.import_module(f"opgraph.cli.commands.{_COMMANDS[name].module}")
    command = getattr(module, name)
    return with_load_options(showing_progress()(command))  # The context manager serves as a decorator.


def _print_version(requested: bool) -> None:
    if requested:
        print(f"opgraph {__version__}")
        raise typer.Exit


# The options that come before a command. The docstring is the text of `opgraph --help`.
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", is_eager=True, callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Exact symbolic shapes, valid input sizes and simplification for ONNX and OpenVINO models.

    Start with `opgraph info model.onnx`. `opgraph COMMAND --help` shows a command's options and an example.

    The exit status is 0 for success, 1 if the model or the sizes are at fault, and 2 for wrong usage.
    """
