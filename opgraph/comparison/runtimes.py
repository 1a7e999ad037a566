"""The runtimes that can run a graph: opgraph's own evaluator, and ONNX Runtime.

`make_runner` hides the choice behind a plain function from inputs to outputs. ONNX Runtime is an optional dependency,
and this is the only module that imports it.
"""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from opgraph.errors import EvaluationError, UsageError, unknown_name_error
from opgraph.formats import save
from opgraph.graph import Graph, evaluate
from opgraph.graph.execution.input_checks import InputChecker
from opgraph.graph.node import parameter_op
from opgraph.types.tensor import Datum

Runner = Callable[[Mapping[str, Datum]], dict[str, Datum]]
"""A loaded model: a function from its inputs to its outputs, both by name."""

_LOG_ONLY_FATAL_ERRORS = 4


def make_runner(graph: Graph, runtime: str) -> Runner:
    """Load a graph into a runtime, and return a function that runs it.

    Args:
        graph: The model.
        runtime: `"opgraph"` or `"onnxruntime"`.

    Raises:
        UsageError: If the runtime is unknown or is not installed.
        EvaluationError: If the runtime cannot load the model. The returned function raises it too, if a run fails.
    """
    check_runtime(runtime)
    return _RUNTIMES[runtime](graph)


def check_runtime(runtime: str) -> None:
    """Raise `UsageError` unless `make_runner` knows a runtime of this name."""
    if runtime not in _RUNTIMES:
        raise unknown_name_error("runtime", runtime, _RUNTIMES)


def _evaluator_runner(graph: Graph) -> Runner:
    return lambda feed: evaluate(graph, feed)


class _Session:
    """A graph in ONNX Runtime with its optimisations off, so that it runs the very nodes that the model has.

    The model goes through a temporary folder, because its weights may exceed the 2 GB that one protobuf message can
    hold. ONNX Runtime maps external data into memory, and Windows cannot delete a mapped file, so a folder with such
    data stays until the session is closed. Errors are not chained to ONNX Runtime's, whose traceback holds the session.
    """

    def __init__(self, graph: Graph) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        try:
            import onnxruntime
        except ImportError:
            raise UsageError("onnxruntime is not installed; run `pip install 'opgraph[onnxruntime]'`") from None
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _LOG_ONLY_FATAL_ERRORS

        folder = Path(tempfile.mkdtemp(prefix="opgraph-"))
        path = folder / "model.onnx"
        self._held: list[Any] = []  # This is the only reference to ONNX Runtime's session, which has no `close`.
        weakref.finalize(self, _close_session, self._held, folder)
        try:
            save(graph, path)
            try:
                self._held.append(onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]))
            except Exception as error:  # ONNX Runtime's errors have no common base class.
                message = str(error).replace(str(path), "the model")
        finally:
            if not self._held or list(folder.iterdir()) == [path]:
                shutil.rmtree(folder, ignore_errors=True)
        if not self._held:
            raise EvaluationError(f"ONNX Runtime cannot load it: {message}")

    def run(self, arrays: Mapping[str, Datum]) -> list[Datum]:
        """Return the model's outputs in order."""
        try:
            return list(self._held[0].run(None, arrays))
        except Exception as error:
            message = str(error)
        raise EvaluationError(f"ONNX Runtime failed: {message}")


def _close_session(held: list[Any], folder: Path) -> None:
    held.clear()
    shutil.rmtree(folder, ignore_errors=True)


def _onnxruntime_runner(graph: Graph) -> Runner:
    session = _Session(graph)
    input_types = {value.name: parameter_op(value).type for value in graph.inputs}

    def run(feed: Mapping[str, Datum]) -> dict[str, Datum]:
        for name in feed.keys() - input_types.keys():
            raise unknown_name_error("input", name, input_types)
        checker = InputChecker()
        arrays = {name: checker.check_input(name, input_types[name], data) for name, data in feed.items()}
        checker.check_assumed(graph.assumed)
        return {value.name: result for value, result in zip(graph.outputs, session.run(arrays))}

    return run


_RUNTIMES = {"opgraph": _evaluator_runner, "onnxruntime": _onnxruntime_runner}
