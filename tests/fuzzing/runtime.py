"""Runs ONNX Runtime in a worker process, since some faulty models crash it or make it run forever."""

import functools
import multiprocessing
import resource
import signal
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import onnxruntime

TIMEOUT_SECONDS = 5
MAX_BYTES = 4 << 30


class Failure(Exception):
    """The runtime did not give outputs."""


class LoadFailure(Failure):
    """The runtime refused the model before it saw any inputs."""


class Crash(Failure):
    """The runtime died or went past a limit on time or memory, which says nothing about the model's validity."""


def _set_up_worker():
    """Limit the worker's memory, and keep it from writing core files and logs."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    onnxruntime.set_default_logger_severity(4)


@functools.lru_cache(4)
def _session(model, optimize):
    options = onnxruntime.SessionOptions()
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    # These two optimizations trust onnx's shape inference, which can be wrong.
    options.enable_mem_reuse = options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(model, options)


def _run(model, feed, max_elements, optimize):
    """Run a serialized model in the worker. The alarm has no handler, so it ends a worker that takes too long."""
    signal.alarm(TIMEOUT_SECONDS)
    try:
        try:
            session = _session(model, optimize)
        except Exception as error:
            return LoadFailure(str(error))
        results = dict(zip((info.name for info in session.get_outputs()), session.run(None, feed)))
        if any(getattr(x, "size", 0) > max_elements for x in results.values()):
            return Crash("a result is too large to compare")
        return results
    except Exception as error:
        is_out_of_memory = "alloc" in str(error).lower() or "would require more than" in str(error)
        return (Crash if is_out_of_memory else Failure)(str(error))
    finally:
        signal.alarm(0)


@functools.cache
def _worker():
    """Return the pool of one worker. Clearing the cache replaces a worker that has died."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    return ProcessPoolExecutor(1, context, _set_up_worker)


def run(model, feed, max_elements=1_000_000, optimize=False):
    """Return a model's outputs by name, or a `Failure`, which is returned rather than raised.

    An output with more than `max_elements` elements counts as a `Crash`. With `optimize`, the runtime
    optimizes the graph as it does by default.
    """
    try:
        return _worker().submit(_run, model.SerializeToString(), feed, max_elements, optimize).result()
    except BrokenProcessPool:
        _worker.cache_clear()
        return Crash("the runtime died")
