"""Models from their makers' wheels. Run by `make real-models`."""

import pytest

import opgraph as og
from tests.models.zoo import check_fusions
from tests.real_models import wheels
from tests.support import assert_same, grade_shapes, run_ort, runtime_shapes


@pytest.mark.parametrize("name", wheels.FILES)
def test_model(name):
    model, feeds = wheels.load(name)
    graph, simple = og.load(model), og.load(model)
    og.simplify(simple)
    valid = og.valid_sizes(graph)
    assert len(str(valid)) <= 400
    for feed in feeds:
        pairs = (pair for value in graph.inputs for pair in zip(value.shape, feed[value.name].shape))
        sizes = {str(dim): size for dim, size in pairs if not dim.is_static}
        assert grade_shapes(graph, runtime_shapes(model, feed), sizes) == ([], []) and valid.accepts(sizes)
        assert og.cost(graph).at(sizes)["macs"] > 0
        expected = run_ort(model, feed)
        assert_same(og.evaluate(graph, feed), expected, atol=1e-3)
        assert_same(run_ort(simple, feed), expected, atol=1e-3)
    check_fusions(model, og.to_onnx(simple))


def test_rules():
    assert str(og.valid_sizes(og.load(wheels.load("magika")[0]))).endswith(" <= 1000000000")
    assert "when sr == 16000: input_1 >= 192" in str(og.valid_sizes(og.load(wheels.load("silero")[0])))
