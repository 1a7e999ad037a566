"""The commands that pass a whole model through the library into a file: infer, fold, simplify and convert.

All take the same steps. They check the output's name and opset first, so that a mistake there is reported before any
long work. Then they load the model, make sure that the user's options have left it able to run, change it and save it.

The annotations of the parameters come from `opgraph.cli.options`, and declare the options to Typer. `loading` stands
for those that all commands share, such as `--input` and `--set`.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opgraph import passes
from opgraph.analysis.costs.amounts import parse_bytes
from opgraph.analysis.op_counts import count_ops
from opgraph.cli.checks import (
    advice_if_inconclusive,
    baked_json,
    check_freed_sizes,
    difference_json,
    distinct_sizes,
    labels_stated_by_user,
    require_runnable,
    require_same,
    save_model,
    warn_of_baked_sizes,
)
from opgraph.cli.loading import LoadOptions
from opgraph.cli.options import (
    Dequantize,
    FreezeDefaults,
    InputsFile,
    Json,
    MaxGrowth,
    Opset,
    Renames,
    Runtime,
    Skip,
    Source,
    Target,
    Tolerance,
    read_arrays,
    split_commas,
)
from opgraph.cli.output import print_json, print_lines, print_table, warn_of_unknown_ops
from opgraph.cli.renaming import read_renames
from opgraph.errors import UsageError
from opgraph.formats.api import check_save_options
from opgraph.formats.files import naming_file_in_errors
from opgraph.formats.side_files import stored_bytes
from opgraph.graph import Graph
from opgraph.wording import pluralize

if TYPE_CHECKING:
    from opgraph.comparison import Comparison


def infer(
    source: Source,
    target: Target,
    loading: LoadOptions,
    renames: Renames = None,
    opset: Opset = None,
) -> None:
    """Infer every tensor's shape, and store the shapes in the model.

    Example: opgraph infer model.onnx shaped.onnx
    """
    check_save_options(target, opset)
    graph = loading.load_model(source, keep_names=True)
    new_names = read_renames(graph, renames)
    with naming_file_in_errors(source):
        require_runnable(graph, loading)
        baked = check_freed_sizes(graph, loading, source)
        passes.InferShapes().run(graph)
    warn_of_unknown_ops(graph)
    save_model(graph, target, opset, new_names)
    warn_of_baked_sizes(baked, target)


def fold(
    source: Source,
    target: Target,
    loading: LoadOptions,
    max_growth: MaxGrowth = "1MiB",
    dequantize: Dequantize = False,
    freeze_defaults: FreezeDefaults = False,
    skip: Skip = None,
    renames: Renames = None,
    opset: Opset = None,
    as_json: Json = False,
) -> None:
    """Replace each node whose result is known before the model runs with a constant.

    Example: opgraph fold model.onnx folded.onnx --set N=1
    """
    max_growth_bytes = parse_bytes(max_growth)
    check_save_options(target, opset)
    graph = loading.load_model(source)
    new_names = read_renames(graph, renames)
    ops_before = count_ops(graph)
    run_passes = partial(
        passes.fold_constants,
        skip=split_commas(skip),
        max_growth=max_growth_bytes,
        dequantize=dequantize,
        freeze_defaults=freeze_defaults,
    )
    with naming_file_in_errors(source):
        require_runnable(graph, loading)
        baked = check_freed_sizes(graph, loading, source)
        graph = _optimize_and_convert(graph, run_passes, opset)
    _save_and_report(graph, ops_before, source, target, opset, new_names, as_json, **baked_json(baked))
    warn_of_baked_sizes(baked, target)


def _list_passes(requested: bool) -> None:
    """Handle `--list-passes`, which ends the program before Typer asks for the missing arguments."""
    if requested:
        print_lines(*(graph_pass.name for graph_pass in passes.simplify_passes()))
        raise typer.Exit


def simplify(
    source: Source,
    target: Target,
    loading: LoadOptions,
    check: Annotated[
        bool,
        typer.Option("--check", help="Compare the result with the original, and write it only if they agree."),
    ] = False,
    arrays: InputsFile = None,
    runtime: Runtime = "opgraph",
    tolerance: Tolerance = None,
    keep_shapes: Annotated[bool, typer.Option("--shapes", help="Write every tensor's shape into the file.")] = False,
    skip: Skip = None,
    list_passes: Annotated[
        bool, typer.Option("--list-passes", is_eager=True, callback=_list_passes, help="List the passes and exit.")
    ] = False,
    max_growth: MaxGrowth = "1MiB",
    dequantize: Dequantize = False,
    freeze_defaults: FreezeDefaults = False,
    renames: Renames = None,
    opset: Opset = None,
    as_json: Json = False,
) -> None:
    """Fold constants, and remove or merge nodes. The inputs, outputs and dynamic axes stay as they are.

    Example: opgraph simplify model.onnx small.onnx --check
    """
    max_growth_bytes = parse_bytes(max_growth)
    if not check and (arrays or tolerance is not None or runtime != "opgraph"):
        raise UsageError("--inputs, --runtime and --tolerance are for --check")
    check_save_options(target, opset)
    graph = loading.load_model(source)
    new_names = read_renames(graph, renames)
    user_inputs = None if arrays is None else loading.without_constants(read_arrays(arrays))
    ops_before = count_ops(graph)
    original = graph.clone() if check else None
    run_passes = partial(
        passes.simplify,
        skip=split_commas(skip),
        max_growth=max_growth_bytes,
        dequantize=dequantize,
        freeze_defaults=freeze_defaults,
    )

    comparison = None
    with naming_file_in_errors(source):
        require_runnable(graph, loading)
        baked = check_freed_sizes(graph, loading, source)
        graph = _optimize_and_convert(graph, run_passes, opset)
        if keep_shapes:
            passes.infer_shapes(graph)
        if original is not None:
            from opgraph.comparison.driver import compare_models  # Only `--check` needs it.

            labels = labels_stated_by_user(original, loading)
            comparison = compare_models(
                original, graph, user_inputs, runtime, tolerance, stated_labels=labels, is_rewrite=True
            )
            remedy = f"{advice_if_inconclusive(user_inputs is not None)}, or leave out --check"
            require_same(comparison, "after the change", remedy)

    checked_sizes = [] if comparison is None else distinct_sizes(comparison.trials)
    largest_error = None if comparison is None else difference_json(comparison.largest)
    extra_json = {"checked": checked_sizes, "largest": largest_error, **baked_json(baked)}
    _save_and_report(graph, ops_before, source, target, opset, new_names, as_json, **extra_json)
    if comparison is not None and comparison.trials and not as_json:
        _print_passed_check(comparison, has_user_inputs=user_inputs is not None)
    warn_of_baked_sizes(baked, target)


def convert(
    source: Source,
    target: Target,
    loading: LoadOptions,
    renames: Renames = None,
    opset: Opset = None,
) -> None:
    """Convert between ONNX, its text forms and OpenVINO IR, or to another opset.

    Example: opgraph convert model.onnx old.onnx --opset 13
    """
    check_save_options(target, opset)
    graph = loading.load_model(source)
    new_names = read_renames(graph, renames)
    with naming_file_in_errors(source):
        require_runnable(graph, loading)
        baked = check_freed_sizes(graph, loading, source)
    save_model(graph, target, opset, new_names)
    warn_of_baked_sizes(baked, target)


def _optimize_and_convert(graph: Graph, run_passes: Callable[[Graph], object], opset: int | None) -> Graph:
    """Run the passes on a graph, convert it to `opset` if one is given, and return the result.

    The passes go first, since they may remove nodes that the opset cannot express. They run again on the nodes that the
    conversion adds.
    """
    run_passes(graph)
    if opset is not None:
        # This import loads the `onnx` package, which a model in another format may not need otherwise.
        from opgraph.formats.onnx.writing.opset_selection import convert_to_opset

        graph = convert_to_opset(graph, opset)
        run_passes(graph)
    return graph


def _save_and_report(
    graph: Graph,
    ops_before: Counter[str],
    source: Path,
    target: Path,
    opset: int | None,
    new_names: dict[str, str],
    as_json: bool,
    **extra_json: object,
) -> None:
    """Save a graph, and print the op counts that have changed and the size of the file, before and after."""
    bytes_before = stored_bytes(source)  # This is measured first, as the target may replace the source.
    save_model(graph, target, opset, new_names)
    ops_after = count_ops(graph)
    bytes_after = stored_bytes(target)
    if as_json:
        before = {"ops": ops_before, "nodes": ops_before.total(), "bytes": bytes_before}
        after = {"ops": ops_after, "nodes": ops_after.total(), "bytes": bytes_after}
        print_json({"before": before, "after": after, **extra_json})
        return
    changed = [name for name in sorted(ops_before | ops_after) if ops_before[name] != ops_after[name]]
    rows = [(name, ops_before[name], ops_after[name]) for name in changed]
    rows += [("all nodes", ops_before.total(), ops_after.total()), ("file bytes", bytes_before, bytes_after)]
    print_table(["op", "before", "after"], rows, right_aligned=["before", "after"])


def _print_passed_check(comparison: "Comparison", has_user_inputs: bool) -> None:
    """Print what `simplify --check` has tried, and how closely the outputs agreed.

    Each trial is one run of both models. Its flags are the values that it gave to the inputs that select a branch.
    """
    trials = comparison.trials
    flag_settings = dict.fromkeys(tuple(trial.flags.items()) for trial in trials if trial.flags)
    for setting in flag_settings:
        assignments = ", ".join(f"{name}={str(value).lower()}" for name, value in setting)
        print_lines(f"Tried with {assignments}.")
    largest = comparison.largest
    if largest is not None and largest.error and not largest.is_ill_conditioned:
        print_lines(f"The greatest error is {largest.relative:.3g} of its output's largest value.")
    if any(output.is_ill_conditioned for trial in trials for output in trial.outputs):
        print_lines("Some elements were not compared, as a rounding error in the inputs is enough to change them.")
    if has_user_inputs:
        print_lines("The outputs are the same on these inputs.")
    else:
        print_lines(f"The outputs are the same at {pluralize(len(distinct_sizes(trials)), 'set')} of input sizes.")
