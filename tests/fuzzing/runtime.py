"""ONNX Runtime in a process of its own, since some faulty models crash it or make it run for ever."""

import functools
import multiprocessing
import resource
import signal
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import onnxruntime

SECONDS, BYTES = 5, 4 << 30


class Failure(Exception):
    """The runtime did not give outputs."""


class LoadFailure(Failure):
    pass


class Crash(Failure):
    pass


def _limit():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (BYTES, BYTES))
    onnxruntime.set_default_logger_severity(4)


@functools.lru_cache(4)
def _session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_mem_reuse = options.enable_mem_pattern = False  # these trust onnx's inference, which can be wrong
    return onnxruntime.InferenceSession(model, options)


def _run(model, feed, most):
    signal.alarm(SECONDS)
    try:
        try:
            session = _session(model)
        except Exception as error:
            return LoadFailure(str(error))
        results = dict(zip((info.name for info in session.get_outputs()), session.run(None, feed)))
        if any(getattr(x, "size", 0) > most for x in results.values()):
            return Crash("a result is too large to compare")
        return results
    except Exception as error:
        is_out_of_memory = "alloc" in str(error).lower() or "would require more than" in str(error)
        return (Crash if is_out_of_memory else Failure)(str(error))
    finally:
        signal.alarm(0)


@functools.cache
def _worker():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    return ProcessPoolExecutor(1, context, _limit)


def run(model, feed, most=1_000_000):
    """The outputs by name, or a `Failure`, which is returned and not raised."""
    try:
        return _worker().submit(_run, model.SerializeToString(), feed, most).result()
    except BrokenProcessPool:
        _worker.cache_clear()
        return Crash("the runtime died")
