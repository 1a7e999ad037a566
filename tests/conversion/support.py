"""These helpers check that a model keeps its outputs at another opset, or on its way to or from OpenVINO IR."""

from collections import Counter

import numpy as np
import onnx

import opgraph as og
from tests.fuzzing import openvino_runtime, runtime
from tests.support import assert_same, node_cases, session, to_arrays

# These are the opsets to which whole models are converted.
OPSETS = (11, 13, 15, 18, 21, 23)


def _run_each(model, feeds):
    """Return ONNX Runtime's outputs for each feed."""
    runner = session(model)
    names = {info.name for info in runner.get_inputs()}  # OpenVINO drops the inputs that nothing uses.
    results = []
    for feed in feeds:
        used_inputs = {name: array for name, array in feed.items() if name in names}
        results.append(runner.run(None, used_inputs))
    return results


def _assert_close(actual, expected, tolerance):
    """Assert that two lists of runs agree, to a tolerance relative to the largest element of each output."""
    assert not isinstance(actual, runtime.Failure), actual
    for actual_run, expected_run in zip(actual, expected, strict=True):
        for array, expected_array in zip(actual_run, expected_run, strict=True):
            magnitude = np.abs(expected_array.astype(float)).max(initial=1e-3)
            assert_same([array], [expected_array], tolerance, tolerance * magnitude)


def check_opset(model, feeds, opset):
    """Check that the model is valid at `opset` and gives the same outputs there."""
    converted = og.to_onnx(og.load(model), opset=opset)
    onnx.checker.check_model(converted, full_check=True)
    assert {entry.domain: entry.version for entry in converted.opset_import}[""] == opset
    _assert_close(_run_each(converted, feeds), _run_each(model, feeds), 1e-3)


def check_to_ir(model, feeds, folder, tolerance=1e-3):
    """Check that OpenVINO gives ONNX Runtime's outputs when it runs the IR that opgraph writes."""
    path = folder / "ours.xml"
    og.save(og.load(model), path)
    _assert_close(openvino_runtime.run(path, feeds), _run_each(model, feeds), tolerance)


def check_from_ir(model, feeds, folder, tolerance=1e-3):
    """Check that IR from OpenVINO's own converter gives the same outputs after opgraph converts it to ONNX.

    That IR has float16 weights, so the expected outputs come from it and not from the original model.
    """
    source, path = folder / "model.onnx", folder / "theirs.xml"
    onnx.save(model, source)
    if isinstance(openvino_runtime.convert(source, path), runtime.Crash):
        assert openvino_runtime.convert(source, path, optimise=False) is None
    converted = og.to_onnx(og.load(path))
    onnx.checker.check_model(converted, full_check=True)
    _assert_close(_run_each(converted, feeds), openvino_runtime.run(path, feeds), tolerance)


def _passes_node_test(model, case):
    """Return whether ONNX Runtime gives what a node test expects, or None if it has no kernel for the model."""
    for inputs, outputs in case.data_sets:
        inputs_as_arrays = (np.asarray(x) if isinstance(x, np.generic) else x for x in to_arrays(inputs))
        input_names = [info.name for info in model.graph.input]
        actual = runtime.run(model, dict(zip(input_names, inputs_as_arrays)))
        if isinstance(actual, runtime.Failure):
            return None if "NOT_IMPLEMENTED" in str(actual) else False
        try:
            assert_same(actual, to_arrays(outputs), case.rtol, max(case.atol, 1e-5))
        except (AssertionError, AttributeError):
            return False
    return True


def convert_node_tests(opset, every=1):
    """Convert ONNX's node tests to `opset`, assert that no result is wrong, and count the outcomes.

    Only one test in `every` is taken, and only if ONNX Runtime passes it before the conversion.
    """
    outcomes, wrong = Counter(), []
    for case in list(node_cases().values())[::every]:
        if not _passes_node_test(case.model, case):
            continue
        try:
            converted = og.to_onnx(og.load(case.model), opset=opset)
        except og.errors.FormatError:
            outcomes["refused"] += 1
            continue
        onnx.checker.check_model(converted, full_check=True)
        passes = _passes_node_test(converted, case)
        outcomes["no kernel" if passes is None else "same"] += 1
        if passes is False:
            wrong.append(case.name)
    assert not wrong
    return outcomes
