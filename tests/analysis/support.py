"""Helpers that check inference and passes on small ONNX models against ONNX Runtime.

The runtime runs in a worker process, so a crash in it does not end the tests. `sizes` maps symbols to integers.
"""

import numpy as np
import onnx

import opgraph as og
from tests.fuzzing import runtime
from tests.support import assert_same, grade_shapes, parse


def feed_for(model, sizes):
    """Return small random inputs for a `ModelProto` at these sizes. Floats are multiples of 1/4, and so exact."""
    rng, feed = np.random.default_rng(0), {}
    for info in model.graph.input:
        tensor = info.type.tensor_type
        shape = [sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        numbers = rng.integers(-8, 9, shape)
        feed[info.name] = np.asarray(numbers / 4 if dtype.kind == "f" else numbers, dtype)
    return feed


def runs(model, sizes):
    """Return whether ONNX Runtime runs the model at these sizes. The model must at least load."""
    outcome = runtime.run(model, feed_for(model, sizes))
    assert not isinstance(outcome, runtime.LoadFailure), outcome
    return isinstance(outcome, dict)


def load_and_apply(step, model):
    """Load a model, apply `step` (such as `og.simplify`) to the graph in place, and return the graph."""
    graph = og.load(model)
    step(graph)
    return graph


def assert_sound(model, *bindings, values=None):
    """Assert that opgraph is right about a model at sizes where ONNX Runtime runs it.

    No inferred shape may be wrong, `accepts` may not reject the sizes, and every exported model must compute the same.

    Args:
        model: A `ModelProto`, or the text of its graph.
        *bindings: The sizes of the symbols, one dict for each run.
        values: Input arrays by name, to use instead of random ones.

    Returns:
        The models exported after `infer_shapes`, after `fold_constants` and after `simplify`.
    """
    model = parse(model) if isinstance(model, str) else model
    graph = og.load(model)
    written = [og.to_onnx(load_and_apply(step, model)) for step in (og.infer_shapes, og.fold_constants, og.simplify)]
    for sizes in bindings or [{}]:
        feed = feed_for(model, sizes) | (values or {})
        expected = runtime.run(model, feed)
        assert isinstance(expected, dict), expected
        wrong, _ = grade_shapes(graph, {name: x.shape for name, x in expected.items()}, sizes)
        assert wrong == []
        assert og.valid_sizes(graph).accepts(sizes) is not False
        for result in written:
            actual = runtime.run(result, feed)
            assert isinstance(actual, dict), actual
            assert_same(actual, list(expected.values()))
    return written
