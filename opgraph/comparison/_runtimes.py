"""What runs a graph."""

import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from ..errors import EvaluationError, UsageError, no_such
from ..formats import save
from ..graph import Graph, InputChecker, declaration, evaluate
from ..types import Datum

Runner = Callable[[Mapping[str, Datum]], dict[str, Datum]]


def runner(graph: Graph, runtime: str) -> Runner:
    """A function from the inputs to the outputs, both by name."""
    if runtime not in _RUNTIMES:
        raise no_such("runtime", runtime, _RUNTIMES)
    return _RUNTIMES[runtime](graph)


def _evaluator(graph: Graph) -> Runner:
    return lambda feed: evaluate(graph, feed)


def _onnxruntime(graph: Graph) -> Runner:
    """With its optimisations off, so that it runs what the model says."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ImportError:
        raise UsageError("onnxruntime is not installed; run `pip install 'opgraph[onnxruntime]'`") from None
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # a file, as the weights may pass 2 GB
        save(graph, path := Path(folder, "model.onnx"))
        try:
            session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors have no common base
            raise EvaluationError(
                f"ONNX Runtime cannot load it: {str(error).replace(str(path), 'the model')}"
            ) from None
    types = {value.name: declaration(value).type for value in graph.inputs}

    def run(feed: Mapping[str, Datum]) -> dict[str, Datum]:
        for name in feed.keys() - types.keys():
            raise no_such("input", name, types)
        checker = InputChecker()
        arrays = {name: checker.admit(name, types[name], data) for name, data in feed.items()}
        try:
            results = session.run(None, arrays)
        except Exception as error:
            raise EvaluationError(f"ONNX Runtime failed: {error}") from None
        return {value.name: result for value, result in zip(graph.outputs, results)}

    return run


_RUNTIMES = {"opgraph": _evaluator, "onnxruntime": _onnxruntime}
