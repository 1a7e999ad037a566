"""Defines `StaticShapes`, which describes a static model and runs it on smaller inputs."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from opgraph.analysis import ValidSizes
from opgraph.analysis.sizes.valid import exact_solution
from opgraph.arguments import wrong_kind_error
from opgraph.dims import Dim, symbol
from opgraph.dims.solver import SizeSet
from opgraph.errors import EvaluationError
from opgraph.graph import Graph
from opgraph.graph.argument_checks import check_by_input
from opgraph.graph.execution.input_checks import InputChecker
from opgraph.graph.interface_records import STATIC_KEY
from opgraph.transforms.common import in_output_order
from opgraph.transforms.static.overhead import Overhead
from opgraph.transforms.symbols import complete_sizes
from opgraph.types import Array, TensorType
from opgraph.wording import format_sizes, join_first

_MAX_LISTED_NAMES = 2


@attrs.frozen
class StaticShapes:
    """The report that `make_static` returns. Print it for a summary, and call `run` to use the model on real inputs."""

    bounds: dict[str, tuple[int, int]]
    """The least and the greatest size of each symbol that has become an `int32[1]` input."""
    replaced: dict[str, Dim]
    """The number, or the formula of those symbols, that has taken the place of each other symbol."""
    derived: tuple[str, ...]
    """The symbols in `replaced` for which the caller gave no size."""
    input_shapes: dict[str, tuple[Dim, ...]]
    """The real shape of each of the original inputs, as formulas."""
    output_shapes: dict[str, tuple[Dim, ...]]
    """The real shape of each output, as formulas. The real data lies at the start of each axis."""
    inputs: dict[str, TensorType]
    """The fixed type of each input of the static model."""
    outputs: dict[str, TensorType]
    """The fixed type of each output."""
    cache: dict[str, str]
    """For each input cache, the output that can be fed back into it."""
    overhead: Overhead
    """The nodes that were added, and the extra cost."""
    valid_sizes: ValidSizes = attrs.field(repr=False, eq=False)
    """The sizes within the bounds that the original accepts, and at which the output caches hold all their data."""
    _default_shapes: dict[str, tuple[int, ...]] = attrs.field(repr=False)  # The real shapes of the inputs' defaults.
    _output_order: tuple[str, ...] = attrs.field(repr=False)  # A model may list an output twice.

    @property
    def limits(self) -> tuple[str, ...]:
        """What the real sizes must meet besides the bounds. The static model does not check that, but `run` does."""
        solution = exact_solution(self.valid_sizes)  # Unlike `valid_sizes.rules`, this covers sizes of 0.
        sets = {variable.name: sizes for variable, sizes in solution.sets.items()}
        unrestricted = {(name,) for name, sizes in sets.items() if sizes.equals(SizeSet(*self.bounds[name]))}
        stated = {f"{name} >= {low}" for name, (low, _) in self.bounds.items()}
        stated |= {f"{name} <= {high}" for name, (_, high) in self.bounds.items()}
        rules = [rule.text.split(", ") for rule in solution.rules() if rule.symbols not in unrestricted]
        limits = [", ".join(part for part in parts if part not in stated) for parts in rules]
        # The model's own declaration may have left a symbol only one of the sizes within its bounds.
        narrowed = {name: size for name, size in self.replaced.items() if name in self.bounds}
        return (*filter(None, limits), *(f"{name} == {size}" for name, size in narrowed.items()))

    def __str__(self) -> str:
        lines = [f"new input {name}: int32[1], from {low} to {high}" for name, (low, high) in self.bounds.items()]
        lines += [f"{name!r} is taken to be {self.replaced[name]}" for name in self.derived]
        lines += _describe_tensors("input", self.input_shapes, self.inputs)
        lines += _describe_tensors("output", self.output_shapes, self.outputs)
        if self.cache:
            outputs, inputs = (join_first(list(names), 1) for names in (self.cache.values(), self.cache))
            lines.append(f"{outputs} can be fed back as {inputs}")
        lines += [f"the sizes must also meet {limit}" for limit in self.limits]
        return "\n".join([*lines, str(self.overhead)])

    def as_dict(self) -> dict[str, Any]:
        """Return what a caller needs in order to pad and crop, as plain data. The model's metadata holds the same."""
        return {
            "bounds": {name: list(pair) for name, pair in self.bounds.items()},
            "limits": list(self.limits),
            "input_shapes": _as_plain_shapes(self.input_shapes),
            "output_shapes": _as_plain_shapes(self.output_shapes),
            "cache": dict(self.cache),
        }

    def run(
        self,
        model: Callable[[dict[str, Array]], Sequence[Any] | Mapping[str, Any]],
        feeds: Mapping[str, Any],
        *,
        padding: Callable[[tuple[int, ...], Any], Array] = np.zeros,
    ) -> list[Array]:
        """Pad the inputs, run the static model on them, and crop its outputs.

        Args:
            model: A function that takes the static model's inputs by name, and returns its outputs in order or by name.
            feeds: The inputs as the original takes them, by name. Their shapes give the real sizes. Entries that are
                not among the model's inputs are passed on unchanged.
            padding: Given a shape and a numpy dtype, it returns a new array, whose start an input then overwrites.

        Returns:
            The outputs as the original gives them, in order.

        Raises:
            EvaluationError: An input is missing or has the wrong type, the sizes are outside the `bounds` or the
                `limits`, or the function's result does not fit the model.
        """
        if isinstance(model, Graph) or not callable(model):  # Calling a graph would copy its nodes, not run them.
            call = "report.run(lambda feeds: og.evaluate(graph, feeds), feeds)"
            raise wrong_kind_error(model, "model", "a function that runs the static model", call)
        if not callable(padding):
            raise wrong_kind_error(padding, "padding", "a function", "report.run(model, feeds, padding=np.ones)")
        arrays, sizes = self._read_feeds(feeds)
        self._check_sizes(sizes)

        padded = {**feeds, **{name: np.array([sizes[name]], np.int32) for name in self.bounds}}
        for name, array in arrays.items():
            padded[name] = pad_to(array, self.inputs[name].static_shape or (), padding)
        results = in_output_order(model(padded), self._output_order, "report.run(lambda feeds: [output], feeds)")
        return [self._crop(name, np.asarray(result), sizes) for name, result in zip(self._output_order, results)]

    def _read_feeds(self, feeds: Mapping[str, Any]) -> tuple[dict[str, Array], dict[str, int]]:
        """Return the checked arrays for the original's inputs, and the real size of each bounded symbol."""
        check_by_input(feeds, self.input_shapes, "feeds", "array", "report.run(model, DICT)")
        unbounded = {name: symbol(name) for name in self.bounds}  # The bounds get an error message of their own.
        checker, arrays = InputChecker(), {}
        equations: list[tuple[Dim, int]] = []
        for name, dims in self.input_shapes.items():
            real_type = self.inputs[name].like([dim.substitute(unbounded) for dim in dims])
            if name in feeds:
                array = arrays[name] = np.asarray(checker.check_input(name, real_type, feeds[name]))
            elif name in self._default_shapes:
                array = np.broadcast_to(np.zeros((), real_type.dtype.numpy), self._default_shapes[name])
                checker.check_input(name, real_type, array)
            else:
                raise EvaluationError(f"input {name!r} is missing; expected {real_type}")
            equations += zip(dims, array.shape)
        checker.check_formulas()

        known = complete_sizes(checker.sizes, equations)
        # A symbol that can have only one size is in no shape any more.
        sizes = {name: int(known.get(name, self.replaced.get(name, low))) for name, (low, _) in self.bounds.items()}
        for name in self.bounds.keys() & feeds.keys():
            if np.ravel(feeds[name]).tolist() != [sizes[name]]:
                raise EvaluationError(f"the shapes of the inputs give {name}={sizes[name]}, found {feeds[name]!r}")
        return arrays, sizes

    def _check_sizes(self, sizes: dict[str, int]) -> None:
        for name, (low, high) in self.bounds.items():
            if not low <= sizes[name] <= high:
                raise EvaluationError(f"{name} must be from {low} to {high}, found {sizes[name]}")
        for name in self.cache.values():
            for dim, capacity in zip(self.output_shapes[name], self.outputs[name].static_shape or ()):
                if (dim.evaluate(sizes) or 0) > capacity:
                    needed = f"{dim} = {dim.evaluate(sizes)}"
                    raise EvaluationError(f"the cache {name!r} has room for {capacity} positions, but needs {needed}")
        for violation in self.valid_sizes.violations({name: sizes[name] for name in self.valid_sizes.symbols}):
            raise EvaluationError(f"the original model does not accept {format_sizes(sizes)}: {violation}")

    def _crop(self, name: str, result: Array, sizes: dict[str, int]) -> Array:
        expected = self.outputs[name].static_shape or ()
        if result.shape != expected:
            raise EvaluationError(f"output {name!r} must have the shape {list(expected)}, found {list(result.shape)}")
        return result[(*(slice(dim.evaluate(sizes)) for dim in self.output_shapes[name]), ...)]


def pad_to(array: Array, shape: tuple[int, ...], padding: Callable[[tuple[int, ...], Any], Array] = np.zeros) -> Array:
    """Return an array of this shape that starts with the given one. Strings are padded with empty ones."""
    if array.shape == shape:
        return array
    padded = np.full(shape, "", object) if array.dtype == object else padding(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def record_in_metadata(graph: Graph, report: StaticShapes) -> None:
    """Store the bounds and the real shapes in the model, for callers that lack opgraph."""
    if report.bounds:
        graph.metadata[STATIC_KEY] = json.dumps(report.as_dict())


def with_new_names(report: StaticShapes, names: Mapping[str, str]) -> StaticShapes:
    """Return the report for a model some of whose inputs and outputs have been renamed."""

    def renamed(entries: Mapping[str, Any]) -> dict[str, Any]:
        return {names.get(name, name): entry for name, entry in entries.items()}

    return attrs.evolve(
        report,
        input_shapes=renamed(report.input_shapes),
        output_shapes=renamed(report.output_shapes),
        inputs=renamed(report.inputs),
        outputs=renamed(report.outputs),
        cache={name: names.get(output, output) for name, output in renamed(report.cache).items()},
        default_shapes=renamed(report._default_shapes),
        output_order=tuple(names.get(name, name) for name in report._output_order),
    )


def _as_plain_shapes(shapes: Mapping[str, tuple[Dim, ...]]) -> dict[str, list[int | str]]:
    return {name: [int(dim) if dim.is_static else str(dim) for dim in dims] for name, dims in shapes.items()}


def _describe_tensors(role: str, shapes: Mapping[str, tuple[Dim, ...]], types: Mapping[str, TensorType]) -> list[str]:
    """Return a line for each group of inputs, or of outputs, that have the same real and stored shapes."""
    groups: dict[str, list[str]] = {}
    for name, dims in shapes.items():
        stored = types[name]
        real = "" if dims == stored.dims else f", of which [{', '.join(map(str, dims))}] is real"
        groups.setdefault(f"{stored.dtype}{stored.shape}{real}", []).append(name)
    return [f"{role} {join_first(names, _MAX_LISTED_NAMES)}: {text}" for text, names in groups.items()]
