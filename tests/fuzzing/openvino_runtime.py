"""OpenVINO in a process of its own, since some models crash it."""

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
    return [[np.array(found[port]) for port in compiled.outputs] for found in results]


def _convert(source, target, optimise):
    import openvino

    openvino.save_model((openvino.convert_model if optimise else _core().read_model)(source), target)


def _within(seconds, work, *arguments):
    signal.alarm(seconds)
    try:
        return work(*arguments)
    except Exception as error:
        return Failure(str(error))
    finally:
        signal.alarm(0)


@functools.cache
def _worker():
    no_core_files = (resource.RLIMIT_CORE, (0, 0))
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), resource.setrlimit, no_core_files)


def _call(*arguments):
    try:
        return _worker().submit(_within, *arguments).result()
    except BrokenProcessPool:
        _worker.cache_clear()
        return Crash("OpenVINO died")


def run(path, feeds, seconds=120):
    """For each feed the list of outputs; or one `Failure`, which is returned and not raised."""
    return _call(seconds, _run, path, feeds)


def convert(source, target, optimise=True, seconds=120):
    """Has OpenVINO write its own IR of an ONNX file, with float16 weights. Returns a `Failure` or None."""
    return _call(seconds, _convert, source, target, optimise)
