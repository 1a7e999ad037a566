"""The `opgraph` command."""

import io
import os
import sys
from typing import Annotated

import typer

from .. import __version__
from ..errors import OpgraphError, UsageError
from . import _adapting, _cost, _cut, _diff, _explain, _field, _info, _running, _shapes, _sizes, _transforms
from ._loading import with_loading
from ._output import showing_progress, warn
from ._plugins import place_in_a_custom_op

__all__ = ["main"]

_app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for _command in (
    *(_info.info, _shapes.shapes, _sizes.sizes, _explain.explain, _cost.cost, _field.field, _diff.diff),
    *(_transforms.infer, _transforms.fold, _transforms.simplify, _cut.cut),
    *(_adapting.batch, _adapting.pad),
    *(_transforms.convert, _running.run, _transforms.draw),
):
    _app.command()(with_loading(_command))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"opgraph {__version__}")
        raise typer.Exit


@_app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
def _options(
    version: Annotated[
        bool, typer.Option("--version", is_eager=True, callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Exact symbolic shapes, valid input sizes and simplification for ONNX and OpenVINO models.

    Exit status: 0 done, 1 the model or the sizes are at fault, 2 wrong usage.
    """


def main(arguments: list[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            with showing_progress():
                _app(arguments, prog_name="opgraph")
        finally:
            sys.stdout.flush()
    except SystemExit as stop:
        return int(stop.code or 0)
    except OpgraphError as error:
        advice = f"; to go on without that pass, add --skip {error.failed_pass}" if error.failed_pass else ""
        warn(f"error: {error}{advice}")
        return 2 if isinstance(error, UsageError) else 1
    except MemoryError:
        warn("error: out of memory")
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        return 141
    except Exception as error:
        if (place := place_in_a_custom_op(error)) is None:
            raise
        warn(f"error: {place}: {type(error).__name__}: {error}")
        return 1
    return 0
