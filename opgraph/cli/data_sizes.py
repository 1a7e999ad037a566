"""The part of a report that is about the sizes which depend on the data: what each is, and what number it has.

A number comes from `--set`, or from one run on the arrays of `--inputs`. Those arrays also give the sizes of the
inputs, since a number from the run holds only at those.
"""

import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from opgraph.cli.input_arrays import read_inputs
from opgraph.cli.loading import LoadOptions
from opgraph.cli.output import node_json, wrap_text
from opgraph.errors import EvaluationError, UsageError, unknown_name_error
from opgraph.formats.files import naming_file_in_errors
from opgraph.graph import Graph
from opgraph.graph.execution.input_checks import InputChecker
from opgraph.graph.inference.places import has_data_sizes
from opgraph.graph.leaves import Parameter
from opgraph.graph.node import parameter_op
from opgraph.ops import If
from opgraph.types import Array, PartialShape, TensorType, ValueType
from opgraph.types.tensor import Datum
from opgraph.types.value_types import dims_in
from opgraph.wording import join_first

if TYPE_CHECKING:
    from opgraph.analysis.data_sizes import DataSize, Measurement

TITLE = "Sizes that are known only at run time"
_INDENT = "  "
_MAX_OUTPUTS_NAMED = 3


class DataSizeReport:
    """A model's data-dependent sizes, and the numbers that are known for them.

    Args:
        graph: The model. It is not inferred until `sizes` is read, or a method is called.
        given: The numbers from `--set`, by name. Any for the sizes of the inputs are ignored.
    """

    def __init__(self, graph: Graph, given: Mapping[str, int]) -> None:
        self._graph = graph
        self._given = {name: number for name, number in given.items() if name not in graph.symbols}
        self._files = ""  # What `--inputs` names, if it is given.
        self._run: Measurement | None = None
        self._outdated: set[str] = set()  # The run's numbers for these rest on one that `--set` overrides.

    @cached_property
    def sizes(self) -> list["DataSize"]:
        """The sizes, with those that decide the outputs first."""
        if not has_data_sizes(self._graph.infer()):
            return []
        from opgraph.analysis.data_sizes import find_data_sizes  # Most models do not get this far.

        return find_data_sizes(self._graph)

    @property
    def numbers(self) -> dict[str, int]:
        """The number for each size that has one. One from `--set` wins over one from the run."""
        measured = {name: number for name, number in self._measured.items() if name not in self._outdated}
        return measured | self._given

    @property
    def _measured(self) -> dict[str, int]:
        return {} if self._run is None else self._run.sizes

    def measure(self, feed: Mapping[str, Array], files: Sequence[str], runtime: str) -> None:
        """Take the numbers from one run on these arrays, which were read from `files`."""
        from opgraph.analysis.data_sizes import measure_data_sizes, sizes_downstream
        from opgraph.comparison.runtimes import check_runtime, make_runner

        def run(part: Graph) -> Mapping[str, Datum]:
            for value in part.required_inputs:
                if value.name not in feed and isinstance(value.local_type, TensorType):
                    raise EvaluationError(f"--inputs lacks the input {value.name!r}; expected {value.local_type}")
            names = {value.name for value in part.inputs}
            return make_runner(part, runtime)({name: array for name, array in feed.items() if name in names})

        check_runtime(runtime)
        self._files = ", ".join(files)
        # A size that `--set` gives is measured only to tell whether the others fit it.
        if any(size.name not in self._given for size in self.sizes):
            self._run = measure_data_sizes(self._graph, self.sizes, run)
            overridden = [name for name, number in self._given.items() if self._measured.get(name, number) != number]
            self._outdated = sizes_downstream(self.sizes, overridden)

    def to_json(self, names: Collection[str] | None = None) -> list[dict[str, object]]:
        """Return an entry for each size, or for those that have these names."""
        numbers = self.numbers
        return [
            {
                "name": size.name,
                **node_json(size.node),
                "meaning": size.meaning,
                "outputs": size.outputs,
                "follows_from_sizes": size.follows_from_sizes,
                "value": numbers.get(size.name),
                "value_from": "set" if size.name in self._given else "run" if size.name in numbers else None,
            }
            for size in self._select(names)
        ]

    def lines(
        self,
        limit: int | None = None,
        names: Collection[str] | None = None,
        can_run: bool = True,
        is_advised: bool = False,
    ) -> list[str]:
        """Return the indented lines that describe the sizes, or none if there are no such sizes.

        Args:
            limit: The most to describe. If there are more, only those that decide an output or that `--set` gives are
                described, or the first ones if there are no such. The rest are counted.
            names: The sizes to describe, if not all.
            can_run: Whether the command takes `--inputs`.
            is_advised: Whether the screen has already said that `--inputs` and `--set` give numbers.
        """
        sizes = shown = self._select(names)
        if not sizes:
            return []
        if limit is not None and len(sizes) > limit:
            shown = ([size for size in sizes if size.outputs or size.name in self._given] or sizes)[:limit]
        lines = []
        for size in shown:
            lines += wrap_text(self._describe(size), _INDENT, max_lines=4)
        shown_names = {size.name for size in shown}
        rest = [size for size in sizes if size.name not in shown_names]
        if rest:
            where = "" if any(size.outputs for size in rest) else " inside the model"
            lines.append(f"{_INDENT}... and {len(rest)} more{where}; opgraph shapes --all and --json list them.")
        return lines + wrap_text(self._advice(sizes, can_run, is_advised), _INDENT, max_lines=4, hanging=_INDENT)

    def section(
        self,
        limit: int | None = None,
        names: Collection[str] | None = None,
        can_run: bool = True,
        is_advised: bool = False,
    ) -> list[str]:
        """Return `lines` after an empty line and a title, or nothing if there are none."""
        lines = self.lines(limit, names, can_run, is_advised)
        return ["", f"{TITLE}:", *lines] if lines else []

    def _select(self, names: Collection[str] | None) -> list["DataSize"]:
        return [size for size in self.sizes if names is None or size.name in names]

    def _describe(self, size: "DataSize") -> str:
        """Return the sentences about one size: what it is, which outputs it decides, and its number."""
        source = f"the input {size.node.outputs[0].name!r}" if size.node.op.is_a(Parameter) else str(size.node)
        text = f"{size.name} is {size.meaning}, from {source}."
        if size.follows_from_sizes:
            text += " The input sizes decide it, but opgraph has no formula for it."
        if size.outputs:
            is_long = len(size.outputs) > _MAX_OUTPUTS_NAMED
            listing = join_first([repr(name) for name in size.outputs], 1 if is_long else _MAX_OUTPUTS_NAMED)
            text += f" It decides the shape of the output{'s' if len(size.outputs) > 1 else ''} {listing}."
        return f"{text} {self._describe_number(size)}".rstrip()

    def _describe_number(self, size: "DataSize") -> str:
        measured, given = self._measured.get(size.name), self._given.get(size.name)
        if given is not None:
            return f"--set makes it {given}{'' if measured in (None, given) else f', though the run gave {measured}'}."
        if self._run is None:
            return ""
        if size.name in self._run.not_taken:
            return "The run did not take its branch."
        if size.varies:
            return "It has no single value in a run."
        if measured is None:
            return "The run does not show it."
        if size.name in self._outdated:
            return f"The run gave {measured}, which is not used, since it may depend on a size that --set changes."
        return f"The run gave {measured}."

    def _advice(self, sizes: Sequence["DataSize"], can_run: bool, is_advised: bool) -> str:
        """Return the sentences that say where the numbers are from, and how to get those that are missing."""
        numbers = self.numbers
        missing = [size for size in sizes if size.name not in numbers]
        if self._run is None:
            if not missing:
                return ""
            if all(size.varies for size in missing):
                return "For figures, give a number with --set."
            if (flag := self._deciding_flag(missing)) is not None:
                return f"For exact shapes, choose a branch, as with --value {shlex.quote(flag)}"
            verb = "add" if can_run else "run opgraph shapes with"
            what = "figures" if len(missing) == len(sizes) else "the others"
            advice = (
                f"For {what}, {verb} --inputs IN.npz (sample inputs, from numpy.savez), or give numbers with --set."
            )
            advice = "" if is_advised else advice
            count = sum(size.follows_from_sizes for size in missing)
            if count and len(missing) > 1 and self._graph.symbols:
                symbols = join_first(list(self._graph.symbols), _MAX_OUTPUTS_NAMED)
                advice += f" Start with --set for {symbols}: the input sizes decide {count} of these."
            return advice.lstrip()
        sentences = [f"The run was on {self._files}, which also gave the input sizes."]
        if not all(size.follows_from_sizes for size in sizes):
            sentences.append("Other data may give other numbers.")
        if self._run.random_nodes:
            sentences.append(f"Runs may differ, as {self._run.random_nodes[0]} draws random numbers.")
        missing = [size for size in missing if size.name not in self._run.not_taken]
        if missing:
            sentences.append(f"To have figures for {join_first([size.name for size in missing], 1)} too, use --set.")
        return " ".join(sentences)

    def _deciding_flag(self, sizes: Sequence["DataSize"]) -> str | None:
        """Return a setting such as `use_cache=false`, if all the sizes come from Ifs that one input switches."""
        if not all(size.node.op.is_a(If) for size in sizes):
            return None
        conditions = {size.node.inputs[0] for size in sizes}
        flag = conditions.pop()
        return f"{flag.name}=false" if not conditions and flag in self._graph.required_inputs else None


def symbols_in(types: Iterable[ValueType]) -> set[str]:
    """Return the names of the symbols in the shapes of some types."""
    return {name for value_type in set(types) for dim in dims_in(value_type) for name in dim.symbols}


def load_and_measure(
    path: Path, loading: LoadOptions, files: Sequence[str] | None, runtime: str, name_dims: bool = True
) -> tuple[Graph, DataSizeReport]:
    """Load a model for a report. With `--inputs`, fix its input sizes, and measure its data-dependent ones.

    Args:
        path: The model's file.
        loading: The options that say how to load it.
        files: The text of each `--inputs`.
        runtime: The runtime that runs the model.
        name_dims: As for `LoadOptions.load_for_report`.

    Raises:
        UsageError: If `--runtime` comes without `--inputs`, or the arrays contradict `--set` or `--input`.
        EvaluationError: If the arrays do not suit the model, or the run fails.
    """
    if not files and runtime != "opgraph":
        raise UsageError("--runtime is for --inputs, without which nothing is run")
    graph, given = loading.load_for_report(path, name_dims)
    if not files:
        return graph, DataSizeReport(graph, given)
    from opgraph.analysis.data_sizes import resolve_data_sizes  # Most reports do not get this far.

    feed = loading.without_constants(read_inputs(graph, files))
    with naming_file_in_errors(path):
        _fix_input_sizes(graph, feed, loading)
        graph.infer()
    report = DataSizeReport(graph, resolve_data_sizes(graph, given))
    with naming_file_in_errors(path):
        report.measure(feed, files, runtime)
    return graph, report


def _fix_input_sizes(graph: Graph, feed: Mapping[str, Array], loading: LoadOptions) -> None:
    """Give the model's inputs the shapes of these arrays, after checking that they may have them."""
    types = {value.name: parameter_op(value).type for value in graph.inputs}
    for name in feed:
        if name not in types:
            raise unknown_name_error("input", name, types)
    checker = InputChecker()
    try:
        for name, array in feed.items():
            checker.check_input(name, types[name], array)
        checker.check_formulas()
        checker.check_assumed(graph.assumed)
    except EvaluationError as error:
        options = [f"--input {text}" for text in loading.inputs or ()] + [f"--set {x}" for x in loading.sets or ()]
        if not options:
            raise
        advice = "--inputs gives the sizes of the inputs, so they need no other option"
        raise UsageError(f"with {' '.join(options)}, {error}; {advice}") from None
    if checker.sizes:  # An input that the arrays leave out may share these symbols.
        graph.assume(checker.sizes)
    still_open = {
        value.name: PartialShape(feed[value.name].shape)
        for value in graph.inputs
        if value.name in feed and isinstance(types[value.name], TensorType) and not value.shape.is_static
    }
    if still_open:
        graph.reshape(still_open)
