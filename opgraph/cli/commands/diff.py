"""`opgraph diff`, which runs two models on the same inputs and reports whether, and where, their results differ.

`opgraph.comparison` chooses the inputs and gives the verdict: "same", "different", or "inconclusive" if the runs do not
settle the question. This module loads the models and prints that result.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from opgraph.cli.checks import advice_if_inconclusive, difference_json, labels_stated_by_user
from opgraph.cli.layer_table import layers_json, print_layers
from opgraph.cli.loading import LoadOptions
from opgraph.cli.options import InputsFile, Json, Runtime, Tolerance, read_arrays
from opgraph.cli.output import print_json, print_lines, print_table, wrap_text
from opgraph.comparison import Comparison, Trial
from opgraph.comparison.driver import compare_models
from opgraph.dims.conditions import all_of
from opgraph.formats.files import naming_file_in_errors
from opgraph.wording import pluralize


def diff(
    first: Annotated[Path, typer.Argument(metavar="A", help="The reference model.", readable=False)],
    second: Annotated[Path, typer.Argument(metavar="B", help="The model to compare with it.", readable=False)],
    loading: LoadOptions,
    arrays: InputsFile = None,
    runtime: Runtime = "opgraph",
    tolerance: Tolerance = None,
    layers: Annotated[
        bool, typer.Option("--layers", help="Show the error along the graph, and the nodes at which it jumps.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Compare two models' interfaces and ops, run both, and name the first tensor that differs.

    Exits with 1 if the models differ, or if the runs are inconclusive.

    Example: opgraph diff model.onnx small.onnx --runtime onnxruntime
    """
    first_graph, second_graph = loading.load_pair(first, second)
    # Each model is inferred by itself first, so that an error names the right file.
    for path, graph in (first, first_graph), (second, second_graph):
        with naming_file_in_errors(path):
            graph.infer()
    user_inputs = None if arrays is None else loading.without_constants(read_arrays(arrays))
    with naming_file_in_errors(first):
        labels = labels_stated_by_user(first_graph, loading)
        comparison = compare_models(
            first_graph, second_graph, user_inputs, runtime, tolerance, layers=layers, stated_labels=labels
        )
    if as_json:
        print_json(_comparison_json(comparison))
    else:
        if comparison.layers is None:  # Both tables would not fit on one screen.
            _print_op_counts(comparison)
        for line in str(comparison).split("\n"):
            print_lines(line[0].upper() + line[1:])
        if user_inputs is None and comparison.trials:
            print_lines(*wrap_text(_describe_inputs(comparison.trials), max_lines=4))
        if first_graph.assumed != second_graph.assumed:
            for path, graph in (first, first_graph), (second, second_graph):
                if graph.assumed:
                    print_lines(f"{path} assumes {all_of(graph.assumed)}, so no other sizes were tried.")
        if comparison.verdict == "inconclusive":
            print_lines(f"To tell whether the models are the same, {advice_if_inconclusive(user_inputs is not None)}.")
        if comparison.layers is not None:
            print_layers(comparison.layers)
    if not comparison.same:
        raise typer.Exit(1)


def _describe_inputs(trials: Sequence[Trial]) -> str:
    """Return the sentences that say at which sizes the generated inputs were, and how to give others."""
    spans = []
    for name in dict.fromkeys(name for trial in trials for name in trial.sizes):
        tried = [trial.sizes[name] for trial in trials if name in trial.sizes]
        least, most = min(tried), max(tried)
        label = name if name.isidentifier() else repr(name)
        spans.append(f"{label}={least}" if least == most else f"{label} from {least} to {most}")
    sizes = f", with {', '.join(spans)}" if spans else ""
    return f"The inputs were random{sizes}. --inputs IN.npz gives your own."


def _print_op_counts(comparison: Comparison) -> None:
    """Print a table of the ops of which the two models have different numbers, or a line that says there are none."""
    rows = [(name, in_first, in_second) for name, (in_first, in_second) in comparison.op_counts.items()]
    changed = [(name, in_first, in_second) for name, in_first, in_second in rows if in_first != in_second]
    first_total = sum(in_first for _, in_first, _ in rows)
    second_total = sum(in_second for _, _, in_second in rows)
    if changed:
        headers = ["op", "first", "second"]
        print_table(headers, [*changed, ("all nodes", first_total, second_total)], right_aligned=headers[1:])
        print_lines("")
    else:
        print_lines(f"Both have the same {pluralize(first_total, 'node')}, op for op.")


def _comparison_json(comparison: Comparison) -> dict[str, object]:
    """Return the JSON report. "largest" is the output with the greatest error, and "first" where the models part."""
    return {
        "same": comparison.same,
        "verdict": comparison.verdict,
        "inconclusive": comparison.inconclusive,
        "interface": comparison.interface,
        "ops": comparison.op_counts,
        "trials": [_trial_json(trial) for trial in comparison.trials],
        "largest": difference_json(comparison.largest),
        "first": difference_json(comparison.first),
        **({} if comparison.layers is None else {"layers": layers_json(comparison.layers)}),
    }


def _trial_json(trial: Trial) -> dict[str, object]:
    """Return the JSON form of one run of both models on the same inputs."""
    return {
        "sizes": trial.sizes,
        "flags": trial.flags,
        "inputs": trial.inputs,
        "passed": trial.passed,
        "failure": trial.failure,
    }
