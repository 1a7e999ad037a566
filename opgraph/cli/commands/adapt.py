"""`opgraph batch`, `pad` and `static`, which change the input sizes that a model takes.

The work is done by `opgraph.transforms`. The commands parse the options, check the result, save it and report on it.
"""

import re
from typing import Annotated

import attrs
import typer

from opgraph.cli.checks import (
    baked_json,
    check_freed_sizes,
    distinct_sizes,
    labels_stated_by_user,
    refuse_unused_check_options,
    require_runnable,
    require_same,
    save_model,
    warn_of_baked_sizes,
)
from opgraph.cli.loading import LoadOptions
from opgraph.cli.options import Json, Opset, Renames, Runtime, Source, Target, Tolerance
from opgraph.cli.output import interface_json, print_json, print_lines, wrap_text
from opgraph.cli.renaming import read_renames
from opgraph.cli.shape_text import print_interface
from opgraph.comparison import Trial
from opgraph.comparison.batches import compare_with_single_runs
from opgraph.comparison.padded import compare_with_padded_runs, sizes_to_try
from opgraph.dims import Dim, at_least
from opgraph.errors import UsageError
from opgraph.formats.api import check_save_options
from opgraph.formats.files import naming_file_in_errors
from opgraph.graph import Graph
from opgraph.graph.assumed import assumed_facts
from opgraph.passes.randomness import is_random
from opgraph.transforms import accept_any_size, make_batched, make_static
from opgraph.transforms.batch.interface import find_batch_axes
from opgraph.transforms.static.report import with_new_names
from opgraph.wording import pluralize


def batch(
    source: Source,
    target: Target,
    loading: LoadOptions,
    size: Annotated[str, typer.Option(metavar="N", help="The batch size, as a name or a number.")] = "N",
    axes: Annotated[
        list[str] | None,
        typer.Option("--axis", metavar="NAME=1", help="The batch axis of an input or output, if not 0."),
    ] = None,
    shared: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="An input or output that gets no batch axis.")
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Compare a batch with single runs of the original.")] = False,
    runtime: Runtime = "opgraph",
    tolerance: Tolerance = None,
    renames: Renames = None,
    opset: Opset = None,
    as_json: Json = False,
) -> None:
    """Give the model a batch axis. The result equals running the original on each sample and concatenating.

    Example: opgraph batch model.onnx batched.onnx --check
    """
    refuse_unused_check_options(check, runtime, tolerance)
    check_save_options(target, opset)
    requested_axes = _parse_axes(axes or [])
    original = loading.load_model(source, name_dims=True)
    new_names = read_renames(original, renames)
    is_number = size.strip().lstrip("+-").isdecimal()
    batch_size = int(size) if is_number else size.strip()

    trials: tuple[Trial, ...] = ()  # The runs that --check has compared.
    with naming_file_in_errors(source):
        batched = make_batched(original.clone(), batch_size, axes=requested_axes, shared=shared or ())
        require_runnable(batched, loading)
        baked = check_freed_sizes(original, loading, source, makes_batch=True)
        if check:
            batch_axes = find_batch_axes(original, requested_axes, shared or ())
            axis_by_name = batch_axes.outputs | batch_axes.inputs
            # If the original cannot take a single sample, each of its runs gets several copies of one.
            copies = batch_axes.size.value or _least_batch(original, batch_axes.size)
            labels = labels_stated_by_user(original, loading)
            comparison = compare_with_single_runs(original, batched, axis_by_name, copies, runtime, tolerance, labels)
            require_same(comparison, "in a batch", remedy="leave out --check to write it unchecked")
            trials = comparison.trials
    save_model(batched, target, opset, new_names)
    warn_of_baked_sizes(baked, target)

    if as_json:
        print_json({**interface_json(batched), "checked": distinct_sizes(trials), **baked_json(baked)})
        return
    print_interface(batched)
    if trials:
        proviso = ", with its random ops held fixed" if any(map(is_random, batched.nodes)) else ""
        print_lines(f"A batch gives the same as single runs{proviso}, in {len(trials)} of {len(trials)} tries.")


def _least_batch(graph: Graph, size: Dim) -> int:
    """Return the least number of samples that a model's declarations and assumed conditions allow."""
    facts = assumed_facts(graph).learn(at_least(size, 1))
    return int(facts.bounds(size)[0])


def _parse_axes(texts: list[str]) -> dict[str, int]:
    """Return the axis that each `--axis NAME=AXIS` gives, by the name of the input or output."""
    axes = {}
    for text in texts:
        name, _, axis = text.rpartition("=")
        if not name.strip() or not re.fullmatch(r"\s*-?[0-9]{1,3}\s*", axis):
            raise UsageError(f"--axis {text}: expected NAME=AXIS, such as state=1")
        axes[name.strip()] = int(axis)
    return axes


def pad(
    source: Source,
    target: Target,
    loading: LoadOptions,
    mode: Annotated[
        str, typer.Option(metavar="edge|reflect|constant", help="How to fill the padding; constant uses zeros.")
    ] = "edge",
    renames: Renames = None,
    opset: Opset = None,
    as_json: Json = False,
) -> None:
    """Let the model take any size, by padding its inputs and cropping its outputs inside it.

    For fixed shapes, use `opgraph static`.

    Example: opgraph pad unet.onnx any_size.onnx
    """
    check_save_options(target, opset)
    graph = loading.load_model(source)
    new_names = read_renames(graph, renames)
    with naming_file_in_errors(source):
        report = accept_any_size(graph, mode=mode)
        require_runnable(graph, loading)
        baked = check_freed_sizes(graph, loading, source)
    save_model(graph, target, opset, new_names)
    warn_of_baked_sizes(baked, target)
    if as_json:
        print_json(
            {
                **interface_json(graph),
                "padded": {name: str(size) for name, size in report.padded.items()},
                "cropped": report.cropped,
                "left": report.left,
                "limits": report.limits,
                "changed": report.changed,
                "assumed": report.assumed,
                **baked_json(baked),
            }
        )
    else:
        print_lines(*str(report).splitlines())


def static(
    source: Source,
    target: Target,
    loading: LoadOptions,
    caches: Annotated[
        list[str] | None,
        typer.Option(
            "--cache",
            metavar="INPUT=OUTPUT",
            help="Give a cache output the shape of its input, so that it can be fed back: 'past.*=present.*'.",
        ),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Compare the result with the original at several sizes.")
    ] = False,
    runtime: Runtime = "opgraph",
    tolerance: Tolerance = None,
    renames: Renames = None,
    opset: Opset = None,
    as_json: Json = False,
) -> None:
    """Give every tensor a fixed shape. Smaller inputs are padded at the end, and masks keep the results exact.

    Give each dynamic axis a size or bounds with --set. For each axis with bounds, the model gets a new input, in which
    you pass the real size.

    Example: opgraph static model.onnx static.onnx --set N=1 --set seq=1..512 --check
    """
    refuse_unused_check_options(check, runtime, tolerance)
    check_save_options(target, opset)
    original, sizes = loading.load_without_sizes(source)
    cache = _parse_caches(caches or [], original)
    new_names = read_renames(original, renames)

    trials: tuple[Trial, ...] = ()  # The runs that --check has compared.
    with naming_file_in_errors(source):
        graph = original.clone()
        report = make_static(graph, sizes, cache=cache)
        if check:
            tried = sizes_to_try(report.valid_sizes, report.bounds)
            comparison = compare_with_padded_runs(
                original, graph, report.run, tried, report.replaced, runtime, tolerance
            )
            require_same(comparison, "with padding", remedy="leave out --check to write it unchecked")
            trials = comparison.trials
    for name in new_names.keys() & report.bounds.keys():
        raise UsageError(f"--rename {name}={new_names[name]}: the input for the size {name} has taken that name")
    report = with_new_names(report, new_names)
    save_model(graph, target, opset, new_names)

    checked = distinct_sizes(trials)
    if as_json:
        replaced = {name: str(size) for name, size in report.replaced.items()}
        details = {"replaced": replaced, "overhead": attrs.asdict(report.overhead), "checked": checked}
        print_json({**interface_json(graph), **report.as_dict(), **details})
        return
    for line in str(report).splitlines():
        print_lines(*wrap_text(line, max_lines=4, hanging="    "))
    if trials:
        where = f"{pluralize(len(checked), 'size')}, with NaN and with other numbers in the padding"
        print_lines(f"It gives the same as the original at {where}.")


def _parse_caches(texts: list[str], graph: Graph) -> dict[str, str]:
    """Return the output's name or pattern for each input's, as the options `--cache INPUT=OUTPUT` give them."""
    caches: dict[str, str] = {}
    for text in texts:
        # An input's name may contain `=`, so the longest name that fits is taken.
        names = [value.name for value in graph.inputs if text.startswith(f"{value.name}=")]
        name = max(names, key=len, default=text.partition("=")[0])
        name, output = name.strip(), text[len(name) + 1 :].strip()
        if not name or not output:
            raise UsageError(f"--cache {text}: expected INPUT=OUTPUT, such as 'past.*=present.*'")
        if caches.setdefault(name, output) != output:
            raise UsageError(f"--cache {text}: {name!r} goes with the output {caches[name]!r} already")
    return caches
