"""`opgraph stream`, which turns a model of whole recordings into one step of a stream.

The work is done by `make_streaming`. The command parses the options, checks the result, saves it and reports on it.
"""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from opgraph.cli.checks import distinct_sizes, refuse_unused_check_options, require_same, save_model
from opgraph.cli.loading import LoadOptions
from opgraph.cli.options import Json, Opset, Renames, Runtime, Source, Target, Tolerance
from opgraph.cli.output import print_json, print_lines, wrap_text
from opgraph.cli.renaming import read_renames
from opgraph.comparison import Trial
from opgraph.comparison.padded import compare_with_padded_runs
from opgraph.errors import UsageError
from opgraph.formats.api import check_save_options
from opgraph.formats.files import naming_file_in_errors
from opgraph.transforms import Stream, make_streaming
from opgraph.transforms.cutting import cut_options
from opgraph.transforms.stream.parts import NotStreamableError, Part
from opgraph.transforms.stream.report import with_new_names
from opgraph.wording import pluralize


def stream(
    source: Source,
    target: Target,
    loading: LoadOptions,
    chunk: Annotated[str, typer.Option(metavar="T=8", help="The name of the time axis, and the length of a chunk.")],
    check: Annotated[
        bool, typer.Option("--check", help="Compare the stream with the original at several lengths.")
    ] = False,
    runtime: Runtime = "opgraph",
    tolerance: Tolerance = None,
    renames: Renames = None,
    opset: Opset = None,
    as_json: Json = False,
) -> None:
    """Turn a model that takes a whole recording into one that takes a chunk and a state, and returns the next state.

    The concatenated outputs of all chunks equal those of the original. The model's metadata says how to call it.

    Example: opgraph stream vocoder.onnx step.onnx --chunk T=8 --check
    """
    refuse_unused_check_options(check, runtime, tolerance)
    match = re.fullmatch(r"\s*(.+?)\s*=\s*([0-9]{1,18})\s*", chunk)
    if not match:
        raise UsageError(f"--chunk {chunk}: expected SYMBOL=SIZE, such as T=8")
    check_save_options(target, opset)
    original = loading.load_model(source, name_dims=True)
    if match[1] in loading.fixed_sizes:
        raise UsageError(f"--set gives {match[1]} a fixed size, so the model cannot stream along it")
    new_names = read_renames(original, renames)

    trials: tuple[Trial, ...] = ()  # The runs that --check has compared.
    with naming_file_in_errors(source):
        step = original.clone()
        try:
            report = make_streaming(step, match[1], int(match[2]))
        except NotStreamableError as error:
            if error.part is not None:
                error.add_note(_cut_command(source, loading, error.part))
            raise
        if check:
            tried = _sizes_to_try(report)
            comparison = compare_with_padded_runs(
                original, step, report.run, tried, report.replaced, runtime, tolerance
            )
            require_same(comparison, "in steps", remedy="leave out --check to write it unchecked")
            trials = comparison.trials
    for name in new_names.keys() & {report.count_input, *report.states, *report.step_outputs}:
        if name not in report.original_outputs:
            raise UsageError(f"--rename {name}={new_names[name]}: a new input or output has taken that name")
    new_names |= {x.range_output: f"{new_names[name]}_range" for name, x in report.outputs.items() if name in new_names}
    report = with_new_names(report, new_names)
    save_model(step, target, opset, new_names)

    checked = distinct_sizes(trials)
    if as_json:
        replaced = {name: str(size) for name, size in report.replaced.items()}
        print_json({**report.as_dict(), "replaced": replaced, "checked": checked})
        return
    for line in str(report).splitlines():
        print_lines(*wrap_text(line, max_lines=4, hanging="    "))
    if checked:
        lengths = [sizes[report.symbol] for sizes in checked]
        where = f"{pluralize(len(lengths), 'length')} from {min(lengths)} to {max(lengths)}"
        print_lines(f"It gives the same as a whole run at {where}, with NaN and with other numbers after the end.")


def _cut_command(source: Path, loading: LoadOptions, part: Part) -> str:
    """Return the command that writes a part of the model, as it was loaded."""
    target = source.with_name(f"{source.stem}_part{source.suffix}")
    words = ["opgraph", "cut", str(source), str(target), *loading.as_words()]
    return f"{shlex.join(words)} {cut_options(part.starts, part.ends)}"


def _sizes_to_try(report: Stream) -> list[dict[str, int]]:
    """Return valid sizes with lengths that are shorter than a chunk and the delay, and that end within a later step."""
    valid, chunk = report.valid_sizes, report.chunk
    # The longest recording must outlast all that the states hold, so that some steps are far from both its ends.
    reach = 2 * report.delay + 4 * chunk
    targets = 1, chunk - 1, chunk, report.delay + 1, 2 * chunk + 1, reach + chunk // 2, 2 * reach + 33
    others = valid.typical(batch=2) or {}
    found = []
    for length in sorted({max(target, 1) for target in targets}):
        sizes = valid.nearest(others | {report.symbol: length})
        if sizes is not None and sizes not in found:
            found.append(sizes)
    return found
