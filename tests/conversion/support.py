"""Checks that a model gives the same outputs after conversion to another opset, or to or from OpenVINO IR."""

from collections import Counter

import numpy as np
import onnx

import opgraph as og
from tests.fuzzing import openvino_runtime, runtime
from tests.support import assert_same, node_cases, session, to_arrays

OPSETS = (11, 13, 15, 18, 21, 23)


def _runs(model, feeds):
    runner = session(model)
    names = {info.name for info in runner.get_inputs()}  # OpenVINO drops the inputs that nothing uses
    return [runner.run(None, {name: x for name, x in feed.items() if name in names}) for feed in feeds]


def _assert_close(actual, expected, tolerance):
    assert not isinstance(actual, runtime.Failure), actual
    for actual_run, expected_run in zip(actual, expected, strict=True):
        for array, wanted in zip(actual_run, expected_run, strict=True):
            assert_same([array], [wanted], tolerance, tolerance * np.abs(wanted.astype(float)).max(initial=1e-3))


def check_opset(model, feeds, opset):
    onnx.checker.check_model(moved := og.to_onnx(og.load(model), opset=opset), full_check=True)
    assert {entry.domain: entry.version for entry in moved.opset_import}[""] == opset
    _assert_close(_runs(moved, feeds), _runs(model, feeds), 1e-3)


def check_to_ir(model, feeds, folder, tolerance=1e-3):
    og.save(og.load(model), path := folder / "ours.xml")
    _assert_close(openvino_runtime.run(path, feeds), _runs(model, feeds), tolerance)


def check_from_ir(model, feeds, folder, tolerance=1e-3):
    """OpenVINO's own IR has float16 weights, so the expected outputs come from it and not from the ONNX model."""
    onnx.save(model, source := folder / "model.onnx")
    if isinstance(openvino_runtime.convert(source, path := folder / "theirs.xml"), runtime.Crash):
        assert openvino_runtime.convert(source, path, optimise=False) is None
    onnx.checker.check_model(back := og.to_onnx(og.load(path)), full_check=True)
    _assert_close(_runs(back, feeds), openvino_runtime.run(path, feeds), tolerance)


def _passes(model, case):
    """Return whether ONNX Runtime gives what a node test expects, or None if it has no kernel for the model."""
    for inputs, outputs in case.data_sets:
        inputs_as_arrays = (np.asarray(x) if isinstance(x, np.generic) else x for x in to_arrays(inputs))
        actual = runtime.run(model, dict(zip((info.name for info in model.graph.input), inputs_as_arrays)))
        if isinstance(actual, runtime.Failure):
            return None if "NOT_IMPLEMENTED" in str(actual) else False
        try:
            assert_same(actual, to_arrays(outputs), case.rtol, max(case.atol, 1e-5))
        except (AssertionError, AttributeError):
            return False
    return True


def move_node_tests(opset, every=1):
    """Convert the node tests that ONNX Runtime passes, assert that no result is wrong, and count the outcomes."""
    outcomes, wrong = Counter(), []
    for case in list(node_cases().values())[::every]:
        if not _passes(case.model, case):
            continue
        try:
            moved = og.to_onnx(og.load(case.model), opset=opset)
        except og.errors.FormatError:
            outcomes["refused"] += 1
            continue
        onnx.checker.check_model(moved, full_check=True)
        passes = _passes(moved, case)
        outcomes["no kernel" if passes is None else "same"] += 1
        wrong += [case.name] if passes is False else []
    assert not wrong
    return outcomes
