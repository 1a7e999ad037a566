"""Runs OpenVINO in a worker process, since some models crash it."""

import functools
import multiprocessing
import resource
import signal
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import numpy as np

from tests.fuzzing.runtime import Crash, Failure, LoadFailure

_SETTINGS = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0, "INFERENCE_NUM_THREADS": 1}


@functools.cache
def _core():
    import openvino

    return openvino.Core()


def _run(path, feeds):
    try:
        compiled = _core().compile_model(path, "CPU", _SETTINGS)
    except Exception as error:
        return LoadFailure(str(error))
    names = {name for port in compiled.inputs for name in port.names}
    results = (compiled({name: x for name, x in feed.items() if name in names}) for feed in feeds)
    return [[np.array(result[port]) for port in compiled.outputs] for result in results]


def _dynamic_nodes(path):
    nodes = _core().read_model(path).get_ordered_ops()
    dynamic = [node for node in nodes if any(port.get_partial_shape().is_dynamic for port in node.outputs())]
    return [f"{node.get_type_name()} {node.get_friendly_name()}" for node in dynamic]


def _convert(source, target, optimise):
    import openvino

    openvino.save_model((openvino.convert_model if optimise else _core().read_model)(source), target)


def _call_with_timeout(seconds, work, *arguments):
    """Call `work` in the worker. The alarm has no handler, so it ends a worker that takes too long."""
    signal.alarm(seconds)
    try:
        return work(*arguments)
    except Exception as error:
        return Failure(str(error))
    finally:
        signal.alarm(0)


@functools.cache
def _worker():
    """Return the pool of one worker. Clearing the cache replaces a worker that has died."""
    no_core_files = (resource.RLIMIT_CORE, (0, 0))
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), resource.setrlimit, no_core_files)


def _call_in_worker(*arguments):
    try:
        return _worker().submit(_call_with_timeout, *arguments).result()
    except BrokenProcessPool:
        _worker.cache_clear()
        return Crash("OpenVINO died")


def run(path, feeds, seconds=120):
    """Return the list of outputs for each feed, or a single `Failure`, which is returned rather than raised."""
    return _call_in_worker(seconds, _run, path, feeds)


def dynamic_nodes(path, seconds=120):
    """Return the nodes of a model file for which OpenVINO finds no fixed shape, or a `Failure`."""
    return _call_in_worker(seconds, _dynamic_nodes, path)


def convert(source, target, optimise=True, seconds=120):
    """Have OpenVINO write its own IR of an ONNX file, with float16 weights. Return a `Failure`, or None."""
    return _call_in_worker(seconds, _convert, source, target, optimise)
