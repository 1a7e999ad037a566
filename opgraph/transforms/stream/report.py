"""Defines `Stream`, which describes a model that streams, and runs it."""

import json
import math
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from opgraph.analysis.sizes.valid import exact_solution
from opgraph.dims import Dim
from opgraph.graph import Graph
from opgraph.graph.interface_records import STREAM_KEY, plain_shape
from opgraph.transforms.stream.interface import StreamedTensor, StreamInterface
from opgraph.transforms.stream.recording import Padding
from opgraph.transforms.stream.runner import StepFunction, StreamRunner, run_whole
from opgraph.types.value_types import inner_tensor_type
from opgraph.wording import format_bytes, format_count, format_sizes, join_first, pluralize

_MAX_LISTED_NAMES = 2


@attrs.frozen
class Stream(StreamInterface):
    """The report that `make_streaming` returns. Print it for a summary, and call `run` or `start` to use the step."""

    replaced: dict[str, Dim]
    """The formula of `symbol` that has taken the place of each other symbol that runs along time."""
    sizes: dict[str, int]
    """The typical sizes of the step's symbols, such as a batch of 1, at which `state_bytes` and `macs` are counted."""
    state_bytes: int
    """The bytes of all states together."""
    macs: int
    """The multiply-accumulates of one step, as `cost` counts them."""

    @property
    def delay(self) -> int:
        """How far the latest output lags behind the input, in positions of the recording, rounded up."""
        return max(math.ceil(x.delay / x.rate) for x in self.outputs.values())

    @property
    def limits(self) -> tuple[str, ...]:
        """What the original needs of the total length. The step does not check that, but `run` and `finish` do.

        A condition on several symbols is left out if it holds whenever they are all at least 1.
        """
        valid = self.valid_sizes
        rules = valid.rules if valid.assumes_nonempty else exact_solution(valid).rules()
        return tuple(rule.text for rule in rules if self.symbol in rule.symbols)

    @property
    def assumptions(self) -> tuple[str, ...]:
        """The limits on the length past which the original may round or wrap its sizes, which the stream never does."""
        assumptions = self.valid_sizes.assumptions
        return tuple(str(limit.condition) for limit in assumptions if self.symbol in limit.condition.symbols)

    def __str__(self) -> str:
        lines = [f"{name!r} is taken to be {size}" for name, size in self.replaced.items()]
        lines += self._describe_tensors("input", self.inputs)
        lines.append(f"new input {self.count_input}: int32[1], how many of the chunk's {self.chunk} positions are real")
        lines += self._describe_tensors("output", self.outputs)
        lines += [f"the whole recording must meet {limit}" for limit in self.limits]
        at_sizes = f", at {format_sizes(self.sizes)}" if self.sizes else ""
        lines += [
            f"delay: {pluralize(self.delay, 'position')} of {self.symbol}",
            f"state: {format_bytes(self.state_bytes)} in {pluralize(len(self.states), 'tensor')}{at_sizes}",
            f"cost of a step: {format_count(self.macs)} multiply-accumulates{at_sizes}",
        ]
        return "\n".join(lines)

    def as_dict(self) -> dict[str, Any]:
        """Return what a caller needs in order to drive the step, as plain data. The model's metadata holds the same."""
        return {
            "symbol": self.symbol,
            "chunk": self.chunk,
            "delay": self.delay,
            "count_input": self.count_input,
            "inputs": {name: _as_plain_tensor(x) for name, x in self.inputs.items()},
            "outputs": {name: _as_plain_tensor(x) for name, x in self.outputs.items()},
            "states": list(map(self._as_plain_state, self.states)),
            "limits": list(self.limits),
            "assumptions": list(self.assumptions),
            "sizes": dict(self.sizes),
            "state_bytes": self.state_bytes,
            "macs": self.macs,
        }

    def run(self, model: StepFunction, feeds: Mapping[str, Any], *, padding: Padding = np.zeros) -> list[Any]:
        """Take whole inputs through the step, a chunk at a time, and join its outputs.

        Args:
            model: A function that takes the step's inputs by name, and returns its outputs in order or by name.
            feeds: The inputs as the original takes them, by name. Entries that are not among the model's inputs are
                passed on unchanged.
            padding: Given a shape and a numpy dtype, it returns a new array for a chunk that is not all real.

        Returns:
            The outputs as the original gives them, in order.

        Raises:
            EvaluationError: An input is missing or has the wrong type, the sizes are outside the `limits` or the
                `assumptions`, or the function's result does not fit the step.
        """
        return run_whole(self, model, feeds, padding)

    def start(self, model: StepFunction) -> StreamRunner:
        """Return a runner for one recording that arrives in pieces. `model` is as for `run`."""
        return StreamRunner(self, model, np.zeros)

    def _describe_tensors(self, role: str, tensors: Mapping[str, StreamedTensor]) -> list[str]:
        """Return a line for each group of inputs, or of outputs, that have the same type and timing."""
        groups: dict[str, list[str]] = {}
        for name, x in tensors.items():
            delay = f"; it lags by {pluralize(x.delay, 'position')}" if x.delay else ""
            text = f"{self.types[name]}, a chunk of axis {x.axis}, whose whole length is {x.length}{delay}"
            groups.setdefault(text, []).append(name)
        return [f"{role} {join_first(names, _MAX_LISTED_NAMES)}: {text}" for text, names in groups.items()]

    def _as_plain_state(self, name: str) -> dict[str, Any]:
        declared = inner_tensor_type(self.types[name])
        shape = plain_shape(declared)
        return {"input": name, "output": self.states[name], "dtype": str(declared.dtype), "shape": shape}


def _as_plain_tensor(x: StreamedTensor) -> dict[str, Any]:
    plain = {"axis": x.axis, "per_step": x.per_step, "delay": x.delay, "length": str(x.length)}
    return plain | {"range_output": x.range_output} if x.range_output else plain


def record_in_metadata(graph: Graph, stream: Stream) -> None:
    """Store in the model how to drive it, for callers that lack opgraph."""
    graph.metadata[STREAM_KEY] = json.dumps(stream.as_dict())


def with_new_names(stream: Stream, names: Mapping[str, str]) -> Stream:
    """Return the report for a step in which some of the original's inputs and outputs, or ranges, have been renamed."""

    def renamed(entries: Mapping[str, Any]) -> dict[str, Any]:
        return {names.get(name, name): entry for name, entry in entries.items()}

    outputs = {
        name: x._replace(range_output=names.get(x.range_output, x.range_output)) for name, x in stream.outputs.items()
    }
    return attrs.evolve(
        stream,
        inputs=renamed(stream.inputs),
        outputs=renamed(outputs),
        types=renamed(stream.types),
        original_inputs=tuple(names.get(name, name) for name in stream.original_inputs),
        original_outputs=tuple(names.get(name, name) for name in stream.original_outputs),
        default_shapes=renamed(stream.default_shapes),
    )
