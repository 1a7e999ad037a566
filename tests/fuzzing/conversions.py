"""Takes a random model to another opset, and to OpenVINO IR and back. Each is right, or is refused."""

import random
import re
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

import opgraph as og
from tests.fuzzing import openvino_runtime, runtime
from tests.fuzzing.differences import difference_of

_OPSETS = range(9, 25)
# Its CPU plugin wants static ranks and static weights.
_PLUGIN_LIMITS = "^Crash|dynamic rank|dynamic dimension|data.size.. == OC|not implemented for op: .*Convolution"
_RUNTIME_LIMITS = "NOT_IMPLEMENTED|must have the shape set for all outputs|dimension size known"


def check_conversions(model, runs, is_valid, seed):
    """`runs` has feeds, each with the outputs and with all the tensors that ONNX Runtime gave."""
    counts, opset = Counter(), random.Random(seed + model.ByteSize()).choice(_OPSETS)
    try:
        moved = og.to_onnx(og.load(model), opset=opset)
    except og.errors.FormatError:
        counts["opset: refused"] += 1
    else:
        counts[f"opset: {_check_onnx(moved, runs, is_valid, f'at opset {opset}')}"] += 1
    with tempfile.TemporaryDirectory() as folder:
        counts.update(f"IR: {outcome}" for outcome in _check_ir(model, runs, is_valid, Path(folder)))
    return counts


def is_beyond_the_runtime(found):
    return isinstance(found, runtime.Failure) and re.search(_RUNTIME_LIMITS, str(found))


def _check_onnx(model, runs, is_valid, where):
    if is_valid:
        try:
            onnx.checker.check_model(model, full_check=True)
        except Exception as error:
            raise AssertionError(f"{where} it is invalid: {error}") from None
    for feed, expected, _ in runs:
        found = runtime.run(model, {info.name: feed[info.name] for info in model.graph.input if info.name in feed})
        if is_beyond_the_runtime(found):
            return "ONNX Runtime cannot run it"
        assert not (difference := difference_of(found, expected)), f"{where} it differs: {difference}"
    return "same"


def _check_ir(model, runs, is_valid, folder):
    try:
        og.save(og.load(model), path := folder / "model.xml")
    except og.errors.FormatError:
        yield "refused"
        return
    yield _check_in_openvino(model, runs, path)
    try:
        back = og.to_onnx(og.load(path))
    except og.errors.FormatError:
        yield "back refused"
    else:
        yield f"back {_check_onnx(back, runs, is_valid, 'back from IR')}"


def _suits_openvino(tensor):
    """Its CPU plugin computes in 32 bits, often takes integers through floats, and clamps infinities."""
    if not isinstance(tensor, np.ndarray) or tensor.dtype.kind not in "fiu":
        return True
    return bool(np.all(np.abs(tensor.astype(np.float64)) < 2**24))


def _difference_in_openvino(path, runs):
    results = openvino_runtime.run(path, [feed for feed, *_ in runs], runtime.SECONDS)
    if isinstance(results, runtime.Failure):
        return f"{type(results).__name__}: {results}"
    pairs = ((dict(zip(expected, found)), expected) for found, (_, expected, _) in zip(results, runs))
    return next(filter(None, (difference_of(*pair) for pair in pairs)), "")


def _check_in_openvino(model, runs, path):
    runs = [run for run in runs if all(map(_suits_openvino, run[2].values()))]
    if not runs:
        return "out of OpenVINO's range"
    if not (difference := _difference_in_openvino(path, runs)):
        return "same"
    if re.search(_PLUGIN_LIMITS, difference):
        return "OpenVINO's plugin cannot run it"
    onnx.save(model, source := path.with_suffix(".onnx"))
    theirs = _difference_in_openvino(source, runs)
    assert theirs, f"in OpenVINO it differs: {difference}"
    return "OpenVINO has the same trouble with the ONNX file"
