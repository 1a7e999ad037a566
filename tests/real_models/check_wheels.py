"""These checks run opgraph on the models that `wheels.py` downloads. `make real-models` runs them."""

import pytest

import opgraph as og
from tests.models.zoo import check_fusions
from tests.real_models import wheels
from tests.support import assert_same, grade_shapes, run_ort, runtime_shapes


@pytest.mark.parametrize("name", wheels.FILES)
def test_model(name):
    model, feeds = wheels.load(name)
    graph, simplified = og.load(model), og.load(model)
    og.simplify(simplified)
    valid = og.valid_sizes(graph)
    assert len(str(valid)) <= 400
    for feed in feeds:
        sizes = {}
        for value in graph.inputs:
            for dim, size in zip(value.shape, feed[value.name].shape):
                if not dim.is_static:
                    sizes[str(dim)] = size
        assert grade_shapes(graph, runtime_shapes(model, feed), sizes) == ([], []) and valid.accepts(sizes)
        assert og.cost(graph).at(sizes)["macs"] > 0
        expected = run_ort(model, feed)
        assert_same(og.evaluate(graph, feed), expected, atol=1e-3)
        assert_same(run_ort(simplified, feed), expected, atol=1e-3)
    check_fusions(model, og.to_onnx(simplified))


def test_rules():
    assert str(og.valid_sizes(og.load(wheels.load("magika")[0]))).endswith(" <= 1000000000")
    assert "when sr == 16000: input_1 >= 192" in str(og.valid_sizes(og.load(wheels.load("silero")[0])))
