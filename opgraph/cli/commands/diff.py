"""`opgraph diff`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from opgraph.cli.checks import advice, stated_labels
from opgraph.cli.loading import Loading
from opgraph.cli.options import Arrays, Json, Runtime, Tolerance, read_arrays
from opgraph.cli.output import counted, print_json, print_table, say
from opgraph.comparison import Comparison, Difference
from opgraph.comparison.driver import compare_models
from opgraph.formats.files import naming_file_in_errors


def diff(
    first: Annotated[Path, typer.Argument(metavar="A", help="The model to hold the other against.", readable=False)],
    second: Annotated[Path, typer.Argument(metavar="B", help="The other model.", readable=False)],
    loading: Loading,
    arrays: Arrays = None,
    runtime: Runtime = "opgraph",
    tolerance: Tolerance = None,
    as_json: Json = False,
) -> None:
    """Compare two models' interfaces and ops, run both, and name the first tensor that differs.

    Exits with 1 if the models differ, or if the runs are inconclusive.

    Example: opgraph diff model.onnx small.onnx --runtime onnxruntime
    """
    a, b = loading.pair(first, second)
    for path, graph in (first, a), (second, b):
        with naming_file_in_errors(path):
            graph.infer()
    feed = read_arrays(arrays)
    with naming_file_in_errors(first):
        found = compare_models(a, b, feed, runtime, tolerance, stated_labels=stated_labels(a, loading))
    if as_json:
        print_json(_report(found))
    else:
        changed = [(name, *counts) for name, counts in found.op_counts.items() if counts[0] != counts[1]]
        totals = [sum(counts[at] for counts in found.op_counts.values()) for at in (0, 1)]
        if changed:
            print_table(["op", "A", "B"], [*changed, ("all nodes", *totals)], numbers=["A", "B"])
        say("" if changed else f"Both have the same {counted(totals[0], 'node')}, op for op.")
        say(*(line[0].upper() + line[1:] for line in str(found).split("\n")))
        if found.verdict == "inconclusive":
            say(f"To tell whether the models are the same, {advice(feed is not None)}.")
    if not found.same:
        raise typer.Exit(1)


def difference_json(found: Difference | None) -> dict[str, object] | None:
    """JSON has no infinity, so such a figure is null."""
    if found is None:
        return None
    figures = {name: x if math.isfinite(x := getattr(found, name)) else None for name in ("error", "relative")}
    return {"tensor": found.tensor, **figures, "mismatch": found.mismatch}


def _report(found: Comparison) -> dict[str, object]:
    return {
        "same": found.same,
        "verdict": found.verdict,
        "inconclusive": found.inconclusive,
        "interface": found.interface,
        "ops": found.op_counts,
        "trials": [
            {"sizes": x.sizes, "flags": x.flags, "inputs": x.inputs, "passed": x.passed, "failure": x.failure}
            for x in found.trials
        ],
        "largest": difference_json(found.largest),
        "first": difference_json(found.first),
    }
