"""Limits the Python calls per node that loading, inference, simplification and writing make.

Unlike a time, a count of calls is the same on every machine and in every run. If a change takes a count past its limit,
see first whether its work can be skipped for the nodes that do not need it.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import opgraph as og
from tests.support import assert_same, run_ort
from tests.verifying import stop_verifying

MAX_CALLS_PER_NODE = {"infer_shapes": 42, "simplify": 150}

PACKAGE_FOLDER = str(Path(og.__file__).parent)
COMPREHENSIONS = {"<listcomp>", "<setcomp>", "<dictcomp>"}  # These are calls only before Python 3.12.
WIDTH, HEADS = 32, 4


class ModelBuilder:
    """Collects nodes and weights. As in PyTorch's exports, each use of a small constant has a node of its own."""

    def __init__(self):
        self.nodes, self.initializers = [], []
        self.random = np.random.default_rng(0)

    def node(self, op_type, *inputs, **attributes):
        name = f"{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [f"{name}_output"], name, **attributes))
        return f"{name}_output"

    def constant(self, data, dtype=np.int64):
        return self.node("Constant", value=numpy_helper.from_array(np.array(data, dtype)))

    def weight(self, *shape):
        name = f"weight_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(self.random.uniform(0.01, 0.1, shape).astype("f"), name))
        return name

    def reshape(self, x, kept_axes, rest):
        """Reshape to the sizes of the first axes, which are read at run time, followed by some fixed sizes."""
        sizes = [self.node("Gather", self.node("Shape", x), self.constant(axis), axis=0) for axis in range(kept_axes)]
        entries = [self.node("Unsqueeze", size, self.constant([0])) for size in sizes]
        return self.node("Reshape", x, self.node("Concat", *entries, *[self.constant([n]) for n in rest], axis=0))

    def convolution_stage(self, x, channels, filters):
        for depth in channels, filters:
            x = self.node("Conv", x, self.weight(filters, depth, 3, 3), kernel_shape=[3, 3], pads=[1, 1, 1, 1])
            x = self.node("Relu", self.node("BatchNormalization", x, *[self.weight(filters) for _ in range(4)]))
        return self.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])

    def linear(self, x, inputs=WIDTH, outputs=WIDTH):
        return self.node("Add", self.node("MatMul", x, self.weight(inputs, outputs)), self.weight(outputs))

    def add_and_normalize(self, x, y):
        return self.node("LayerNormalization", self.node("Add", x, y), self.weight(WIDTH), self.weight(WIDTH))

    def transformer_layer(self, x):
        query, key, value = (
            self.node("Transpose", self.reshape(self.linear(x), 2, [HEADS, WIDTH // HEADS]), perm=perm)
            for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = self.node("Div", self.node("MatMul", query, key), self.constant(8**0.5, np.float32))
        mixed = self.node("MatMul", self.node("Softmax", scores, axis=-1), value)
        merged = self.reshape(self.node("Transpose", mixed, perm=[0, 2, 1, 3]), 2, [WIDTH])
        x = self.add_and_normalize(x, self.linear(merged))
        hidden = self.linear(x, WIDTH, 2 * WIDTH)
        hidden = self.node("Mul", hidden, self.node("Sigmoid", hidden))
        return self.add_and_normalize(x, self.linear(hidden, 2 * WIDTH, WIDTH))


def vision_transformer(shape):
    """Return a model of about 500 nodes: two stages of convolutions, and six layers of a transformer."""
    builder = ModelBuilder()
    x = builder.convolution_stage(builder.convolution_stage("image", 3, 16), 16, WIDTH)
    x = builder.node("Transpose", builder.reshape(x, 2, [-1]), perm=[0, 2, 1])
    for _ in range(6):
        x = builder.transformer_layer(x)
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, shape)
    tokens = helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, [shape[0], None, WIDTH])
    graph = helper.make_graph(builder.nodes, "vision_transformer", [image], [tokens], builder.initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def count_own_calls(work):
    """Return the result of `work`, and how many of opgraph's own functions it calls. Those of libraries vary."""
    count = 0

    def count_event(frame, event, argument):
        nonlocal count
        if event == "call" and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
            count += frame.f_code.co_name not in COMPREHENSIONS

    previous = sys.getprofile()
    sys.setprofile(count_event)
    try:
        result = work()
    finally:
        sys.setprofile(previous)
    return result, count


@pytest.mark.parametrize("name", MAX_CALLS_PER_NODE)
def test_calls_per_node_from_model_to_model(name, monkeypatch):
    stop_verifying(monkeypatch)

    def convert(model):
        graph = og.load(model)
        getattr(og, name)(graph)
        return og.to_onnx(graph)

    # A first run makes the imports and the tables that a process makes once. The model that is counted has symbols
    # that nothing has seen before, so no formula comes from a cache.
    convert(vision_transformer(["N", 3, "H", "W"]))
    model = vision_transformer([f"batch_for_{name}", 3, f"height_for_{name}", f"width_for_{name}"])
    result, calls = count_own_calls(lambda: convert(model))

    calls_per_node = calls / len(model.graph.node)
    assert calls_per_node <= MAX_CALLS_PER_NODE[name]
    feed = {"image": np.random.default_rng(1).random((2, 3, 9, 12), np.float32)}
    assert_same(run_ort(result, feed), run_ort(model, feed), atol=1e-4)
    if name == "simplify":
        assert len(result.graph.node) < len(model.graph.node) / 2
    else:
        assert len(result.graph.value_info) > len(model.graph.node) / 2
