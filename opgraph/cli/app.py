"""The commands. One is imported only when it is called, so that listing them needs none of the library."""

import importlib
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import typer

from opgraph import __version__


class _Command(NamedTuple):
    module: str  # which has a function of the command's name
    summary: str


_COMMANDS = {
    "info": _Command("info", "What there is to know of a model, on one screen."),
    "shapes": _Command("shapes", "Every tensor's shape, as formulas of the input sizes."),
    "sizes": _Command("sizes", "Which input sizes the model accepts."),
    "explain": _Command("explain", "Where each dim of a tensor comes from."),
    "cost": _Command("cost", "Parameters, multiply-accumulates and memory."),
    "field": _Command("field", "Receptive fields, and how to cut an input into tiles."),
    "diff": _Command("diff", "Compare two models, and find where they part."),
    "infer": _Command("write", "Write the model with every tensor's shape in it."),
    "fold": _Command("write", "Compute ahead of time whatever is constant."),
    "simplify": _Command("write", "Fold, and remove or merge nodes."),
    "cut": _Command("cut", "Write the part of a model between some tensors."),
    "batch": _Command("adapt", "Give the model a batch axis."),
    "pad": _Command("adapt", "Let the model take any size."),
    "convert": _Command("write", "Convert between ONNX and OpenVINO IR, or to another opset."),
    "run": _Command("run", "Evaluate the model, whole or in tiles."),
    "draw": _Command("write", "Draw the graph."),
}


def app_for(arguments: Sequence[str]) -> typer.Typer:
    """The program, with the real command for any that the arguments may call, and only a line for the others."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})(_options)
    is_called_first = bool(arguments) and arguments[0] in _COMMANDS
    for name in arguments[:1] if is_called_first else _COMMANDS:
        module, summary = _COMMANDS[name]
        if name in arguments:
            from opgraph.cli.loading import with_loading
            from opgraph.cli.output import showing_progress

            command = getattr(importlib.import_module(f"opgraph.cli.commands.{module}"), name)
            app.command(name, short_help=summary)(with_loading(showing_progress()(command)))
        else:
            app.command(name, short_help=summary)(lambda: None)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"opgraph {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", is_eager=True, callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Exact symbolic shapes, valid input sizes and simplification for ONNX and OpenVINO models.

    Exit status: 0 done, 1 the model or the sizes are at fault, 2 wrong usage.
    """
