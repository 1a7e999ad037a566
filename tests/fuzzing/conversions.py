"""Converts a random model to another opset, and to OpenVINO IR and back, and checks that its results stay the same.

Refusing a conversion is allowed, but a wrong result raises an AssertionError. Each check returns a few words for its
outcome, and those are counted. A "run" is a feed, the outputs that ONNX Runtime gave for it, and all the tensors.
"""

import random
import re
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

import opgraph as og
from tests.fuzzing import openvino_runtime, runtime
from tests.fuzzing.differences import describe_difference
from tests.support import installed_opsets

_OPSETS = installed_opsets(*range(9, 25))
# The errors that show a limitation of a runtime. OpenVINO's CPU plugin wants static ranks and static weights.
_PLUGIN_LIMITS = "^Crash|dynamic rank|dynamic dimension|data.size.. == OC|not implemented for op: .*Convolution"
_RUNTIME_LIMITS = "NOT_IMPLEMENTED|must have the shape set for all outputs|dimension size known"


def check_conversions(model, runs, is_valid, seed):
    """Check both kinds of conversion on some runs, and return the counts of the outcomes.

    If `is_valid`, the model passes ONNX's full check, and so the converted models must pass it too.
    """
    counts = Counter()
    opset = random.Random(seed + model.ByteSize()).choice(_OPSETS)
    try:
        converted = og.to_onnx(og.load(model), opset=opset)
    except og.errors.FormatError:
        counts["opset: refused"] += 1
    else:
        counts[f"opset: {_check_onnx(converted, runs, is_valid, f'at opset {opset}')}"] += 1
    with tempfile.TemporaryDirectory() as folder:
        counts.update(f"IR: {outcome}" for outcome in _check_ir(model, runs, is_valid, Path(folder)))
    return counts


def is_runtime_limitation(outputs):
    """Return whether a run failed only because of something that ONNX Runtime does not implement."""
    return isinstance(outputs, runtime.Failure) and re.search(_RUNTIME_LIMITS, str(outputs))


def _check_onnx(model, runs, is_valid, where):
    """Check that a converted ONNX model repeats the runs. `where` names the conversion in a message."""
    if is_valid:
        try:
            onnx.checker.check_model(model, full_check=True)
        except Exception as error:
            raise AssertionError(f"{where} it is invalid: {error}") from None
    for feed, expected, _ in runs:
        outputs = runtime.run(model, {info.name: feed[info.name] for info in model.graph.input if info.name in feed})
        if is_runtime_limitation(outputs):
            return "ONNX Runtime cannot run it"
        difference = describe_difference(outputs, expected)
        assert not difference, f"{where} it differs: {difference}"
    return "same"


def _check_ir(model, runs, is_valid, folder):
    """Yield the outcomes of running the model as IR in OpenVINO, and of converting that IR back to ONNX."""
    path = folder / "model.xml"
    try:
        og.save(og.load(model), path)
    except og.errors.FormatError:
        yield "refused"
        return
    yield _check_in_openvino(model, runs, path)
    try:
        round_trip = og.to_onnx(og.load(path))
    except og.errors.FormatError:
        yield "back refused"
    else:
        yield f"back {_check_onnx(round_trip, runs, is_valid, 'back from IR')}"


def _is_in_openvino_range(tensor):
    """Return whether a tensor's elements are small enough for OpenVINO to get them right.

    Its CPU plugin computes in 32 bits, often takes integers through floats, and clamps infinities.
    """
    if not isinstance(tensor, np.ndarray) or tensor.dtype.kind not in "fiu":
        return True
    return bool(np.all(np.abs(tensor.astype(np.float64)) < 2**24))


def _difference_in_openvino(path, runs):
    """Describe the first way in which OpenVINO does not repeat the runs on a model file, if there is one."""
    results = openvino_runtime.run(path, [feed for feed, *_ in runs], runtime.TIMEOUT_SECONDS)
    if isinstance(results, runtime.Failure):
        return f"{type(results).__name__}: {results}"
    for outputs, (_, expected, _) in zip(results, runs):
        difference = describe_difference(dict(zip(expected, outputs)), expected)
        if difference:
            return difference
    return ""


def _check_in_openvino(model, runs, path):
    """Check the IR at `path` in OpenVINO. A difference is excused if OpenVINO has one with the ONNX file too."""
    runs = [run for run in runs if all(map(_is_in_openvino_range, run[2].values()))]
    if not runs:
        return "out of OpenVINO's range"
    difference = _difference_in_openvino(path, runs)
    if not difference:
        return "same"
    if re.search(_PLUGIN_LIMITS, difference):
        return "OpenVINO's plugin cannot run it"
    source = path.with_suffix(".onnx")
    onnx.save(model, source)
    difference_from_onnx = _difference_in_openvino(source, runs)
    assert difference_from_onnx, f"in OpenVINO it differs: {difference}"
    return "OpenVINO has the same trouble with the ONNX file"
