"""The checks that stop a command from writing a file, and helpers for reporting a comparison of two models.

A command writes nothing in three cases:

- The output is a file that the command reads (`refuse_to_overwrite_inputs`).
- The user's `--input`, `--set` or `--value` leave a model that cannot run (`require_runnable`).
- `--check` has not shown that the new model computes the same as the old one (`require_same`).
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from opgraph import analysis
from opgraph.cli.loading import LoadOptions
from opgraph.cli.output import print_json, warn
from opgraph.cli.renaming import apply_renames
from opgraph.dims.conditions import all_of
from opgraph.errors import EvaluationError, InputTypeError, ShapeError, UsageError
from opgraph.formats import save
from opgraph.formats.side_files import is_same_file, side_files_of
from opgraph.graph import Graph

if TYPE_CHECKING:
    from opgraph.cli.baked_sizes import BakedSizes
    from opgraph.comparison import Comparison, Difference, Trial

# The names of the command functions' parameters that hold paths. `source` is missing from the inputs on purpose: a
# command that changes a model (`IN OUT`) may replace that model.
_OUTPUT_PARAMETERS = ("target", "output", "draw")
_INPUT_PARAMETERS = ("model", "arrays", "values", "op_files")
_MODEL_PARAMETERS = ("source", "model")


def refuse_to_overwrite_inputs(arguments: Mapping[str, object]) -> None:
    """Raise a UsageError if a command's output is one of its inputs, or is the external data file of an input model.

    `arguments` holds the command's arguments by the names of its function's parameters.
    """
    outputs = [path for path in _paths_in(arguments, _OUTPUT_PARAMETERS) if os.path.exists(path)]
    if not outputs:
        return
    inputs = list(_paths_in(arguments, _INPUT_PARAMETERS))
    for model in _paths_in(arguments, _MODEL_PARAMETERS):
        inputs += side_files_of(model)
    for output in outputs:
        if any(is_same_file(output, path) for path in inputs):
            raise UsageError(f"{output}: the command reads this file, so it cannot be the output; choose another name")


def _paths_in(arguments: Mapping[str, object], parameters: Sequence[str]) -> Iterator[Path]:
    """Yield every path that the arguments of these parameters may stand for."""
    for parameter in parameters:
        argument = arguments.get(parameter)
        items: Iterable[object] = argument if isinstance(argument, list) else [argument]
        for item in items:
            if isinstance(item, Path):
                yield item
            elif isinstance(item, str):
                # In `NAME=FILE` both parts may contain `=`, so the path may start after any of them.
                yield Path(item)
                for match in re.finditer("=", item):
                    yield Path(item[match.end() :])


def require_runnable(graph: Graph, loading: LoadOptions) -> None:
    """Raise if `--input`, `--set` or `--value` was given, and the graph is certain to fail at every remaining size.

    Without those options nothing is checked, so that a model with a shape error of its own can still be converted.
    """
    options: list[str] = []
    for option, texts in ("--input", loading.inputs), ("--set", loading.sets), ("--value", loading.values):
        options += (f"{option} {text}" for text in texts or ())
    if not options:
        return
    refusal = f"nothing was written, as the model cannot run with {' '.join(options)}"
    try:
        graph.infer()
        valid = analysis.valid_sizes(graph)
    except (ShapeError, InputTypeError) as error:
        raise error.add_location(refusal) from None
    # With no sizes given, the question is whether any sizes work. None means "not sure", which is no reason to refuse.
    if valid.accepts({}) is False:
        violations = valid.violations({})
        if violations:
            raise ShapeError(violations[0].reason).add_location(violations[0].node).add_location(refusal)
        raise ShapeError("no input sizes meet all that its nodes require").add_location(refusal)


def add_baked_sizes(error: ShapeError, loading: LoadOptions, arguments: Mapping[str, object]) -> None:
    """Add to an error that `--input` or `--set` has caused the broken rule, or the places that hold the old sizes.

    With `--json`, the error and the whole list are also printed. `arguments` is as for `refuse_to_overwrite_inputs`.
    """
    path = next(_paths_in(arguments, _MODEL_PARAMETERS), None)
    if path is None or not (loading.inputs or loading.sets):
        return
    from opgraph.cli.baked_sizes import explain_shape_error  # Only a command that fails needs these.
    from opgraph.cli.refused_sizes import explain_refused_sizes

    baked = explain_shape_error(loading, path)
    for line in explain_refused_sizes(loading, path) or baked.lines():
        error.add_note(line)
    if baked.holders and arguments.get("as_json"):
        print_json({"error": str(error), "baked": baked.to_json()})


def check_freed_sizes(graph: Graph, loading: LoadOptions, source: Path, makes_batch: bool = False) -> BakedSizes | None:
    """Return the sizes that `--input` has made symbolic although they are baked in, or None if there are none.

    With `makes_batch`, the command is about to free the batch size, so that is left out.
    """
    if not loading.inputs:
        return None
    from opgraph.cli.baked_sizes import find_freed_baked_sizes  # Without `--input`, no analysis is needed.

    baked = find_freed_baked_sizes(graph, loading, source, makes_batch)
    return baked if baked.limits else None


def warn_of_baked_sizes(baked: BakedSizes | None, target: Path) -> None:
    """Print what `check_freed_sizes` has found, once the model is written."""
    if baked is not None:
        warn(
            f"warning: {target} declares sizes that it cannot take",
            *(f"{limit}." for limit in baked.limits.values()),
            *baked.lines("the original model"),
        )


def baked_json(baked: BakedSizes | None) -> dict[str, object]:
    """Return the key that `--json` has for what `check_freed_sizes` has found, if that is anything."""
    return {} if baked is None else {"baked": baked.to_json()}


def save_model(graph: Graph, target: Path, opset: int | None, renames: Mapping[str, str]) -> None:
    """Rename tensors and save a model. Point out what keeps it from loading, and any conditions that it assumes."""
    from opgraph.cli.load_problems import warn_unless_loadable  # Only the commands that write a model need it.
    from opgraph.graph.interface_records import dropped_records

    apply_renames(graph, renames)
    save(graph, target, opset=opset)
    warn_unless_loadable(target)
    for key in dropped_records(graph):
        warn(f"the metadata {key!r} is left out of {target}, as it no longer describes the inputs and outputs")
    if graph.assumed:
        warn(f"{target} assumes {all_of(graph.assumed)}; its metadata says so, but other runtimes do not check that")


def refuse_unused_check_options(check: bool, runtime: str, tolerance: float | None) -> None:
    """Raise a `UsageError` if --runtime or --tolerance is given without --check, since it would have no effect."""
    if not check and (tolerance is not None or runtime != "opgraph"):
        raise UsageError("--runtime and --tolerance are for --check")


def require_same(comparison: Comparison, context: str, remedy: str) -> None:
    """Raise an EvaluationError unless the comparison for `--check` has shown that two models agree.

    Args:
        comparison: The result of the comparison.
        context: The words that introduce a difference in the message, such as "after the change".
        remedy: What the user can do if the comparison is inconclusive.
    """
    if comparison.same:
        return
    if comparison.verdict == "inconclusive":
        reasons = "; ".join(comparison.inconclusive)
        raise EvaluationError(f"nothing was written, as the check is inconclusive: {reasons}; {remedy}")
    lines = str(comparison).splitlines()
    if comparison.trials and comparison.trials[-1].unequal_labels:  # It gave unequal sizes to axes of one name.
        lines.append("give each axis a name of its own with --input, or one name to those that are always equal")
    raise EvaluationError(f"nothing was written, as {context} {'; '.join(lines)}")


def labels_stated_by_user(graph: Graph, loading: LoadOptions) -> list[str]:
    """Return the labels that the user has put on several axes of one input, by `--input x=N,3,S,S` or `--set W=H`.

    A *label* is the name of a dim. Some exporters put one label on axes whose sizes may differ, so a comparison also
    tries such axes at unequal sizes. It leaves out these labels, because the user has said that their axes are equal.
    """
    from opgraph.comparison.inputs.repeated_labels import repeated_labels  # Few commands need it.

    right_sides = [text.rpartition("=")[2] for text in loading.inputs or ()]
    for text in loading.sets or ():
        right_sides += re.findall(r"=([^=,]*)", text)
        right_sides += re.findall(r"(\w+)\s*==", text)  # Either side of `H == W` may be the symbol that stays.
    words = set(re.findall(r"\w+", " ".join(right_sides)))
    return [label for label in repeated_labels(graph) if label in words]


def distinct_sizes(trials: Sequence[Trial]) -> list[dict[str, int]]:
    """Return the input sizes of each trial, or run of both models, leaving out repeats that differ only in their data.

    A *flag* is an input whose value selects a branch. Trials with different flags are both kept, even at equal sizes.
    """
    by_setting = {(*trial.flags.items(), *trial.sizes.items()): trial.sizes for trial in trials}
    return list(by_setting.values())


def advice_if_inconclusive(has_user_inputs: bool) -> str:
    """Return what the user can do about an inconclusive comparison, depending on whether `--inputs` was given."""
    return "try other --inputs, or none" if has_user_inputs else "give real inputs with --inputs"


def difference_json(difference: Difference | None) -> dict[str, object] | None:
    """Return the JSON form of a difference between two tensors. JSON has no infinity or NaN, so those become null."""
    if difference is None:
        return None
    return {
        "tensor": difference.tensor,
        "error": difference.error if math.isfinite(difference.error) else None,
        "relative": difference.relative if math.isfinite(difference.relative) else None,
        "mismatch": difference.mismatch,
    }
