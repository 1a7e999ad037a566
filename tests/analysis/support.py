"""Small models written as text, with ONNX Runtime as their judge."""

import numpy as np
import onnx

import opgraph as og
from tests.fuzzing import runtime
from tests.support import assert_same, grade_shapes, parse


def feed_for(model, sizes):
    rng, feed = np.random.default_rng(0), {}
    for info in model.graph.input:
        tensor = info.type.tensor_type
        shape = [sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        numbers = rng.integers(-8, 9, shape)
        feed[info.name] = np.asarray(numbers / 4 if dtype.kind == "f" else numbers, dtype)
    return feed


def runs(model, sizes):
    found = runtime.run(model, feed_for(model, sizes))
    assert not isinstance(found, runtime.LoadFailure), found
    return isinstance(found, dict)


def after(step, model):
    graph = og.load(model)
    step(graph)
    return graph


def assert_sound(model, *bindings, values=None):
    """At sizes that run: no shape is wrong, none is rejected, and every model that we write computes the same."""
    model = parse(model) if isinstance(model, str) else model
    graph = og.load(model)
    written = [og.to_onnx(after(step, model)) for step in (og.infer_shapes, og.fold_constants, og.simplify)]
    for sizes in bindings or [{}]:
        feed = feed_for(model, sizes) | (values or {})
        expected = runtime.run(model, feed)
        assert isinstance(expected, dict), expected
        assert grade_shapes(graph, {name: x.shape for name, x in expected.items()}, sizes)[0] == []
        assert og.valid_sizes(graph).accepts(sizes) is not False
        for result in written:
            found = runtime.run(result, feed)
            assert isinstance(found, dict), found
            assert_same(found, list(expected.values()))
    return written
