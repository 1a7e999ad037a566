"""The commands that write a file."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from opgraph import formats, passes
from opgraph.analysis import valid_sizes
from opgraph.analysis.costs.memory import parse_bytes
from opgraph.analysis.sizes.assumptions import Assumption
from opgraph.cli.checks import advice, distinct_sizes, require_same, stated_labels
from opgraph.cli.commands.diff import difference_json
from opgraph.cli.loading import Loading
from opgraph.cli.options import (
    Arrays,
    Dequantize,
    Freeze,
    Json,
    MaxGrowth,
    Model,
    Opset,
    Runtime,
    Skip,
    Source,
    Target,
    Tolerance,
    listed,
    read_arrays,
)
from opgraph.cli.output import counted, print_json, print_table, report_unknown_ops, say, warn
from opgraph.cli.runnable import require_runnable
from opgraph.comparison.driver import compare_models, count_ops
from opgraph.errors import OpgraphError, UsageError
from opgraph.formats.api import check_save_options
from opgraph.formats.files import naming_file_in_errors
from opgraph.formats.side_files import stored_bytes
from opgraph.graph import Graph


def infer(
    source: Source,
    target: Target,
    loading: Loading,
    opset: Opset = None,
) -> None:
    """Write the model with every tensor's shape in it.

    Example: opgraph infer model.onnx shaped.onnx
    """
    check_save_options(target, opset)
    graph = loading.model(source)
    with naming_file_in_errors(source):
        require_runnable(graph, loading)
        passes.infer_shapes(graph)
    report_unknown_ops(graph)
    formats.save(graph, target, opset=opset)


def _reduced(graph: Graph, reduce: Callable[[Graph], object], opset: int | None) -> Graph:
    """Passes run first, as they may remove what an opset lacks; and again on what the conversion has added."""
    reduce(graph)
    if opset is not None:
        from opgraph.formats.onnx.writing.opset_selection import convert_to_opset

        graph = convert_to_opset(graph, opset)
        reduce(graph)
    return graph


def _save_and_compare(
    graph: Graph, before: Counter[str], source: Path, target: Path, opset: int | None, as_json: bool, **more: object
) -> None:
    old_size = stored_bytes(source)
    formats.save(graph, target, opset=opset)
    after, new_size = count_ops(graph), stored_bytes(target)
    if as_json:
        sides = {"before": (before, old_size), "after": (after, new_size)}
        return print_json(
            {k: {"ops": ops, "nodes": ops.total(), "bytes": size} for k, (ops, size) in sides.items()} | more
        )
    rows = [(name, before[name], after[name]) for name in sorted(before | after)]
    rows += [("all nodes", before.total(), after.total()), ("file bytes", old_size, new_size)]
    return print_table(["op", "before", "after"], rows, numbers=["before", "after"])


def fold(
    source: Source,
    target: Target,
    loading: Loading,
    max_growth: MaxGrowth = "1MiB",
    dequantize: Dequantize = False,
    freeze_defaults: Freeze = False,
    skip: Skip = None,
    opset: Opset = None,
    as_json: Json = False,
) -> None:
    """Compute ahead of time whatever is constant.

    Example: opgraph fold model.onnx folded.onnx --set N=1
    """
    growth = parse_bytes(max_growth)
    check_save_options(target, opset)
    graph = loading.model(source)
    before = count_ops(graph)
    reduce = partial(
        passes.fold_constants,
        skip=listed(skip),
        max_growth=growth,
        dequantize=dequantize,
        freeze_defaults=freeze_defaults,
    )
    with naming_file_in_errors(source):
        require_runnable(graph, loading)
        graph = _reduced(graph, reduce, opset)
    _save_and_compare(graph, before, source, target, opset, as_json)


def _list_passes(wanted: bool) -> None:
    if wanted:
        say(*(step.name for step in passes.simplify_passes()))
        raise typer.Exit


def simplify(
    source: Source,
    target: Target,
    loading: Loading,
    check: Annotated[
        bool,
        typer.Option("--check", help="Compare old and new on random inputs; write only if they are shown to agree."),
    ] = False,
    arrays: Arrays = None,
    runtime: Runtime = "opgraph",
    tolerance: Tolerance = None,
    keep_shapes: Annotated[bool, typer.Option("--shapes", help="Write every tensor's shape into the file.")] = False,
    skip: Skip = None,
    list_passes: Annotated[
        bool, typer.Option("--list-passes", is_eager=True, callback=_list_passes, help="Name the passes.")
    ] = False,
    max_growth: MaxGrowth = "1MiB",
    dequantize: Dequantize = False,
    freeze_defaults: Freeze = False,
    opset: Opset = None,
    as_json: Json = False,
) -> None:
    """Fold, and remove or merge nodes, keeping the inputs, outputs and dynamic axes.

    Example: opgraph simplify model.onnx small.onnx --check
    """
    growth, skipped = parse_bytes(max_growth), listed(skip)
    if not check and (arrays or tolerance is not None or runtime != "opgraph"):
        raise UsageError("--inputs, --runtime and --tolerance are for --check")
    check_save_options(target, opset)
    graph, feed = loading.model(source), read_arrays(arrays)
    before, old = count_ops(graph), graph.clone() if check else None
    reduce = partial(
        passes.simplify, skip=skipped, max_growth=growth, dequantize=dequantize, freeze_defaults=freeze_defaults
    )
    with naming_file_in_errors(source):
        require_runnable(graph, loading)
        graph = _reduced(graph, reduce, opset)
        if keep_shapes:
            passes.infer_shapes(graph)
        found = None
        if old is not None:
            stated = stated_labels(old, loading)
            found = compare_models(old, graph, feed, runtime, tolerance, stated_labels=stated, is_rewrite=True)
            require_same(found, "after the change", remedy=f"{advice(feed is not None)}, or leave out --check")
    trials, worst = ((), None) if found is None else (found.trials, found.largest)
    checked = distinct_sizes(trials)
    _save_and_compare(graph, before, source, target, opset, as_json, checked=checked, largest=difference_json(worst))
    if trials and not as_json:
        for flags in dict.fromkeys(tuple(trial.flags.items()) for trial in trials if trial.flags):
            say(f"Tried with {', '.join(f'{name}={str(value).lower()}' for name, value in flags)}.")
        if worst is not None and worst.error and not worst.is_ill_conditioned:
            say(f"The greatest error is {worst.relative:.3g} of its output's largest value.")
        if any(output.is_ill_conditioned for trial in trials for output in trial.outputs):
            say("Some elements were not compared, as a rounding error in the inputs is enough to change them.")
        where = f"at {counted(len(checked), 'set')} of input sizes" if feed is None else "on these inputs"
        say(f"The outputs are the same {where}.")


def convert(
    source: Source,
    target: Target,
    loading: Loading,
    opset: Opset = None,
) -> None:
    """Convert between ONNX, its text forms and OpenVINO IR, or to another opset.

    Example: opgraph convert model.onnx old.onnx --opset 13
    """
    check_save_options(target, opset)
    graph = loading.model(source)
    with naming_file_in_errors(source):
        require_runnable(graph, loading)
    formats.save(graph, target, opset=opset)


def draw(
    model: Model,
    target: Annotated[Path, typer.Argument(metavar="OUT", help="A .dot, .svg or .png file.")],
    loading: Loading,
    around: Annotated[str | None, typer.Option(metavar="TENSOR", help="Draw only the nodes near this tensor.")] = None,
    depth: Annotated[int, typer.Option(min=0, metavar="K", help="How many steps from it.")] = 3,
    hide_shapes: Annotated[
        bool, typer.Option("--hide-shape-ops", help="Leave out shape arithmetic, which is otherwise dimmed.")
    ] = False,
) -> None:
    """Draw the graph. Nodes that restrict the input sizes are amber; with --set, the one that fails is red.

    Example: opgraph draw unet.onnx unet.svg --set H=600
    """
    graph, given = loading.symbolic(model)
    failing = None
    try:
        violations = valid_sizes(graph).violations(given) if given else []
        failing = next((each.node for each in violations if not isinstance(each, Assumption)), None)
        graph.infer()
    except OpgraphError as error:
        failing = error.node
        warn(f"{model}: {error}")
    formats.draw(graph, target, around=around, depth=depth, sizes=given, failing=failing, shape_ops=not hide_shapes)
