"""The commands that change which input sizes a model accepts."""

import re
from typing import Annotated

import typer

from opgraph import formats
from opgraph.cli.checks import distinct_sizes, require_same, stated_labels
from opgraph.cli.loading import Loading
from opgraph.cli.options import Json, Opset, Runtime, Source, Target, Tolerance
from opgraph.cli.output import interface_of, print_interface, print_json, say
from opgraph.cli.runnable import require_runnable
from opgraph.comparison import Trial
from opgraph.comparison.batches import compare_with_single_runs
from opgraph.errors import UsageError
from opgraph.formats.api import check_save_options
from opgraph.formats.files import naming_file_in_errors
from opgraph.passes.randomness import is_random
from opgraph.transforms import accept_any_size, make_batched
from opgraph.transforms.batch.interface import find_batch_axes


def _axes(texts: list[str]) -> dict[str, int]:
    found = {}
    for text in texts:
        name, _, axis = text.rpartition("=")
        if not name.strip() or not re.fullmatch(r"\s*-?[0-9]{1,3}\s*", axis):
            raise UsageError(f"--axis {text}: expected NAME=AXIS, such as state=1")
        found[name.strip()] = int(axis)
    return found


def batch(
    source: Source,
    target: Target,
    loading: Loading,
    size: Annotated[str, typer.Option(metavar="N", help="A name for the size of the batch, or a number.")] = "N",
    axes: Annotated[
        list[str] | None,
        typer.Option("--axis", metavar="NAME=1", help="The batch axis of an input or output, if not 0."),
    ] = None,
    shared: Annotated[list[str] | None, typer.Option(metavar="NAME", help="An input that all samples share.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Compare a batch with runs of the original.")] = False,
    runtime: Runtime = "opgraph",
    tolerance: Tolerance = None,
    opset: Opset = None,
    as_json: Json = False,
) -> None:
    """Give the model a batch axis. Its result is then that of a run on each sample, concatenated.

    Example: opgraph batch model.onnx batched.onnx --check
    """
    if not check and (tolerance is not None or runtime != "opgraph"):
        raise UsageError("--runtime and --tolerance are for --check")
    check_save_options(target, opset)
    given, original = _axes(axes or []), loading.model(source, name_dims=True)
    count = int(size) if size.strip().lstrip("+-").isdecimal() else size.strip()
    trials: tuple[Trial, ...] = ()
    with naming_file_in_errors(source):
        graph = make_batched(original.clone(), count, axes=given, shared=shared or ())
        require_runnable(graph, loading)
        if check:
            found = find_batch_axes(original, given, shared or ())
            places, copies = found.outputs | found.inputs, found.size.value or 1
            stated = stated_labels(original, loading)
            checked = compare_with_single_runs(original, graph, places, copies, runtime, tolerance, stated)
            require_same(checked, "in a batch", remedy="leave out --check to write it unchecked")
            trials = checked.trials
    formats.save(graph, target, opset=opset)
    if as_json:
        return print_json({**interface_of(graph), "checked": distinct_sizes(trials)})
    print_interface(graph)
    if trials:
        proviso = ", with its random ops held fixed" if any(map(is_random, graph.nodes)) else ""
        say(f"A batch gives the same as single runs{proviso}, in {len(trials)} of {len(trials)} tries.")


def pad(
    source: Source,
    target: Target,
    loading: Loading,
    mode: Annotated[str, typer.Option(metavar="edge|reflect|constant", help="What to pad with.")] = "edge",
    opset: Opset = None,
    as_json: Json = False,
) -> None:
    """Let the model take any size, by padding its inputs and cropping its outputs inside it.

    Example: opgraph pad unet.onnx any_size.onnx
    """
    check_save_options(target, opset)
    graph = loading.model(source)
    with naming_file_in_errors(source):
        report = accept_any_size(graph, mode=mode)
        require_runnable(graph, loading)
    formats.save(graph, target, opset=opset)
    if as_json:
        padded = {name: str(size) for name, size in report.padded.items()}
        rest = {"cropped": report.cropped, "left": report.left, "limits": report.limits, "changed": report.changed}
        return print_json({**interface_of(graph), "padded": padded, **rest, "assumed": report.assumed})
    for line in str(report).splitlines():
        say(line)
