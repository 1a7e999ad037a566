"""These checks infer the shapes of full-size models from Hugging Face. `make real-models` runs them."""

import numpy as np
import onnx
import pytest

import opgraph as og
from tests.real_models import downloads
from tests.support import assert_same, grade_shapes, run_ort, runtime_shapes


def assert_nothing_wrong(graph, shapes, sizes):
    """Assert that no inferred shape contradicts the real `shapes` or lacks a rank. Return the inexact ones."""
    wrong, inexact = grade_shapes(graph, shapes, sizes)
    print(f"\n{len(shapes)} tensors, {len(inexact)} not exact, {len(wrong)} wrong")
    assert not wrong
    assert not [name for name in shapes if graph.value(name).shape.rank is None]
    return inexact


@pytest.mark.parametrize("is_quantized", [False, True], ids=["float", "quantized"])
def test_minilm(is_quantized):
    path = downloads.minilm_quantized() if is_quantized else downloads.minilm()
    model, graph = onnx.load(path), og.load(path)
    og.infer_shapes(graph)
    for batch, length in (1, 1), (3, 17):
        ids = np.random.default_rng(0).integers(1000, 9000, (batch, length))
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        sizes = {"batch_size": batch, "sequence_length": length}
        inexact = assert_nothing_wrong(graph, runtime_shapes(model, feed), sizes)
        assert not inexact
        (actual,), (expected,) = og.evaluate(graph, feed).values(), run_ort(model, feed)
        if not is_quantized:
            assert_same([actual], [expected], atol=1e-4)
        else:  # One different rounding shifts every later value by a quantization step.
            assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.99


def test_piper_voice():
    path = downloads.piper()
    graph = og.load(path)
    og.infer_shapes(graph)
    for length in 3, 21:
        feed = {
            "input": np.arange(1, length + 1)[None],
            "input_lengths": np.array([length]),
            "scales": np.array([0.6, 1, 0.8], "f"),
        }
        shapes, sizes = runtime_shapes(onnx.load(path), feed), {"batch_size": 1, "phonemes": length}
        # A data-dependent symbol takes its value from the first tensor that has it, and must then fit all the others.
        for name, actual in shapes.items():
            for dim, size in zip(graph.value(name).shape.known_dims or (), actual):
                if dim.symbols == {str(dim)}:
                    sizes.setdefault(str(dim), size)
        assert_nothing_wrong(graph, shapes, sizes)
