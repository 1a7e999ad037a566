"""Defines `StreamRunner`, which takes one recording through a step, in pieces of any length."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from opgraph.arguments import wrong_kind_error
from opgraph.errors import EvaluationError, UsageError
from opgraph.graph import Graph
from opgraph.graph.argument_checks import check_by_input
from opgraph.graph.window import ceil_div
from opgraph.transforms.common import in_output_order
from opgraph.transforms.stream.interface import StreamInterface
from opgraph.transforms.stream.recording import Padding, Recording, new_array
from opgraph.types import Array
from opgraph.types.value_types import inner_tensor_type

StepFunction: TypeAlias = Callable[[dict[str, Array]], Sequence[Any] | Mapping[str, Any]]
"""Takes the inputs of a step by name, and returns its outputs in order or by name."""


class StreamRunner:
    """One recording on its way through a stream, as `Stream.start` returns it. Call `push` often, then `finish` once.

    It copies whatever it keeps or returns, so both the caller and the runtime may reuse their arrays.
    """

    def __init__(self, interface: StreamInterface, model: StepFunction, padding: Padding) -> None:
        if isinstance(model, Graph) or not callable(model):  # Calling a graph would copy its nodes, not run them.
            raise wrong_kind_error(model, "model", "a function that runs one step", "lambda x: og.evaluate(graph, x)")
        if not callable(padding):
            raise wrong_kind_error(padding, "padding", "a function", "stream.run(model, feeds, padding=np.ones)")
        self._interface, self._model, self._padding = interface, model, padding
        self._output_names = interface.step_outputs
        self._recording = Recording(interface)
        self._steps = 0
        self._states: dict[str, Array] = {}
        self._ready: dict[str, list[Array]] = {name: [] for name in interface.outputs}
        self._last_results: dict[str, Any] = {}
        self._why_closed = ""

    def push(self, feeds: Mapping[str, Any]) -> list[Any]:
        """Add a piece of the recording, run every step that is then complete, and return the new real outputs.

        Args:
            feeds: A piece of any length, even 0, of each input that runs along time. Other inputs are needed only in
                the first push. Entries that are not among the model's inputs are passed on unchanged.

        Returns:
            The original's outputs, in order. One may be empty. One that does not run along time is None until `finish`.

        Raises:
            EvaluationError: An input is missing or has the wrong type, or the pieces do not cover the same stretch of
                time. The push then has no effect.
            UsageError: The stream has finished, or one of its steps has failed.
        """
        self._append(feeds, "runner.push(DICT)")
        while self._recording.has_full_chunk(self._steps):
            self._run_step(self._interface.chunk)
        self._recording.release_buffers()
        return self._take_ready({})

    def finish(self) -> list[Any]:
        """End the recording, and return the rest of the original's outputs, in order.

        Raises:
            EvaluationError: The original does not accept a recording of this length. More may then still be pushed.
            UsageError: Nothing has been pushed, the stream has finished, or one of its steps has failed.
        """
        self._check_open()
        if not self._recording.has_started:
            raise UsageError("nothing has been pushed, so there is no recording to finish")
        return self._run_to_end(self._recording.final_length())

    def _run_whole(self, feeds: Mapping[str, Any]) -> list[Any]:
        """Do as `push` and `finish` together, but check the sizes before any step runs."""
        self._append(feeds, "stream.run(model, DICT)")
        length, valid = self._recording.final_length(), self._interface.valid_sizes
        for limit in valid.exceeded(self._recording.sizes | {self._interface.symbol: length}):
            raise EvaluationError(f"the original's result is not known at these sizes: {limit}; `start` has no limit")
        return self._run_to_end(length)

    def _append(self, feeds: Mapping[str, Any], call: str) -> None:
        check_by_input(feeds, self._interface.original_inputs, "feeds", "array", call)
        self._check_open()
        self._recording.append(feeds)

    def _check_open(self) -> None:
        if self._why_closed:
            raise UsageError(f"{self._why_closed}; call `start` again for another recording")

    def _run_to_end(self, length: int) -> list[Any]:
        interface = self._interface
        ends = [(x.delay + (x.length.evaluate({interface.symbol: length}) or 0), x) for x in interface.outputs.values()]
        step_count = max(1, *(ceil_div(end, x.per_step) for end, x in ends))
        while self._steps < step_count:
            self._run_step(min(max(length - self._steps * interface.chunk, 0), interface.chunk))
        self._why_closed = "the stream has finished"
        return self._take_ready(self._last_results)

    def _run_step(self, real_count: int) -> None:
        interface = self._interface
        self._why_closed = "a step of this stream has failed"  # This stands unless the end of the method is reached.
        if not self._steps:
            self._states = {name: self._zeros(name) for name in interface.states}
        feeds = self._recording.fixed_feeds | self._recording.take_chunks(self._steps, self._padding) | self._states
        feeds[interface.count_input] = np.array([real_count], np.int32)
        returned = in_output_order(self._model(feeds), self._output_names, "lambda feeds: session.run(None, feeds)")
        results = dict(zip(self._output_names, returned))

        for name, output in interface.states.items():
            self._states[name] = _with_shape(output, np.array(results[output]), self._states[name].shape)
        for name, x in interface.outputs.items():
            start, end = _with_shape(x.range_output, np.asarray(results[x.range_output]), (2,)).tolist()
            chunk = np.asarray(results[name])
            if chunk.shape[x.axis : x.axis + 1] != (x.per_step,):
                expected = f"{x.per_step} positions on axis {x.axis}"
                raise EvaluationError(f"output {name!r} must have {expected}, found the shape {list(chunk.shape)}")
            if start < end:
                self._ready[name].append(chunk[(slice(None),) * x.axis + (slice(start, end),)].copy())
        for name in interface.original_outputs:
            if name not in interface.outputs:
                self._last_results[name] = copy.deepcopy(results[name])
        self._steps += 1
        self._why_closed = ""

    def _take_ready(self, others: Mapping[str, Any]) -> list[Any]:
        """Return the outputs in order: the real positions that have not been returned yet, or the entry in `others`."""
        outputs = dict(others)
        for name, x in self._interface.outputs.items():
            pieces, self._ready[name] = self._ready[name], []
            outputs[name] = np.concatenate(pieces, x.axis) if pieces else self._zeros(name, empty_axis=x.axis)
        return [outputs.get(name) for name in self._interface.original_outputs]

    def _zeros(self, name: str, empty_axis: int | None = None) -> Array:
        """Return zeros of the type of one of the step's inputs or outputs."""
        declared, sizes = inner_tensor_type(self._interface.types[name]), self._recording.sizes
        shape = tuple(0 if axis == empty_axis else dim.evaluate(sizes) or 0 for axis, dim in enumerate(declared.dims))
        return new_array(shape, declared.dtype.numpy)


def run_whole(interface: StreamInterface, model: StepFunction, feeds: Mapping[str, Any], padding: Padding) -> list[Any]:
    """Take a whole recording through a stream. This implements `Stream.run`."""
    return StreamRunner(interface, model, padding)._run_whole(feeds)


def _with_shape(name: str, result: Array, shape: tuple[int, ...]) -> Array:
    """Return an output of a step, or raise an `EvaluationError` if it has another shape."""
    if result.shape != shape:
        raise EvaluationError(f"output {name!r} must have the shape {list(shape)}, found {list(result.shape)}")
    return result
