"""ONNX's backend node tests pass in opgraph's backend, and inference agrees with their outputs."""

import pickle
import re

import numpy as np
import pytest

import opgraph as og
from opgraph.formats.onnx import backend
from tests.support import IS_LONG_RUN, all_node_cases, assert_same, case_marks, node_cases, rebuild_graph, to_arrays

# The expected outputs of the tests that match these patterns are not reproduced, for the reasons given.
FAILING = {
    r"bernoulli": "the expected values are one particular random draw",
    r"logsoftmax_small_log_probability.*expanded(_ver18)?$": "they expect log(1 + x) for an x that the sum loses",
    r"attention_4d_causal_fp16_expanded": "the expected values carry the rounding of a softmax computed in float16",
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts what ceil mode adds past the pads; ONNX Runtime does not"
    ),
}
# These tests cannot be rebuilt node by node, because a branch would be inferred before its If is known not to take it.
NOT_REBUILT = r"affine_grid.*expanded"


def is_failing(name):
    """Return whether a node test is listed in FAILING."""
    return any(re.search(pattern, name) for pattern in FAILING)


def assert_consistent(graph, outputs):
    """Assert that the inferred output types do not contradict the expected arrays."""
    for value, array in zip(graph.outputs, outputs):
        if isinstance(array, np.ndarray | np.generic):
            assert value.shape.compatible(array.shape) and value.dtype in ("dynamic", og.ElementType(array.dtype))


@pytest.mark.parametrize("name", [pytest.param(name, marks=case_marks(name)) for name in all_node_cases()])
def test_node_case(name):
    """Check one node test as it is, with inputs of unknown rank, and with all but the first input constant."""
    case = node_cases()[name]
    inputs, outputs = map(to_arrays, case.data_sets[0])
    graph = og.load(case.model)
    assert og.to_onnx(graph) == case.model
    assert_consistent(graph, outputs)
    if "_expanded" in name and not IS_LONG_RUN:  # Their nodes have tests of their own.
        if not is_failing(name):
            assert_same(backend.run_model(case.model, inputs), outputs, case.rtol, case.atol)
        return
    unranked, with_constants = og.load(case.model), og.load(case.model)
    unranked.reshape({value.name: None for value in unranked.inputs if isinstance(value.type, og.TensorType)})
    assert_consistent(unranked, outputs)
    for value, array in list(zip(with_constants.inputs, inputs))[1:]:
        if isinstance(value.type, og.TensorType):
            with_constants.replace(value, og.constant(array))
    assert_consistent(with_constants, outputs)
    if not is_failing(case.name):
        models = [case.model, pickle.loads(pickle.dumps(graph))]
        if not re.search(NOT_REBUILT, case.name):
            models.append(rebuild_graph(graph))
        og.simplify(with_constants)
        protos = [og.to_onnx(model) if isinstance(model, og.Graph) else model for model in (*models, with_constants)]
        for index, proto in enumerate(protos):
            if proto not in protos[:index]:  # An equal model has already been run.
                assert_same(backend.run_model(proto, inputs), outputs, case.rtol, case.atol)


def test_the_backend_serves_onnx_own_runner():
    import onnx.backend.test

    assert issubclass(backend, onnx.backend.base.Backend)
    cases = onnx.backend.test.BackendTest(backend, __name__).test_cases["OnnxBackendNodeModelTest"]
    pooling_tests = [name for name in node_cases() if "pool" in name and not is_failing(name)]
    for name in pooling_tests:
        getattr(cases(), f"{name}_cpu")()
    assert backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [np.int64([2])])[0] == -2
