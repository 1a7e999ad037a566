"""Builds a pooling graph, then shapes, folds and evaluates SqueezeNet."""

from pathlib import Path

import numpy as np
import onnx

import opgraph as og
from opgraph import ops

image = og.parameter("image", "float32", ["N", 3, "H", "W"])
halved = ops.MaxPool(kernel=(3, 3), strides=(2, 2), auto_pad="same_upper")(image)
print(og.Graph([image], [ops.AvgPool(kernel=(2, 2), strides=(2, 2))(halved)], "pooling"))

folder = Path(onnx.__file__).parent / "backend/test/data/light"
graph = og.load(folder / "light_squeezenet.onnx")
graph.reshape({"data_0": ["N", 3, "H", "W"]})
og.infer_shapes(graph)
print("\nSqueezeNet, wherever the spatial size changes:")
previous = None
for node in graph.nodes:
    value = node.outputs[0]
    if not value.shape.is_static and value.shape[2:] != previous:
        print(f"  {node.op.name:18} {value.name:13} {value.shape}")
        previous = value.shape[2:]
print("It accepts:", "; ".join(map(str, og.valid_sizes(graph).rules)))


def count(graph):
    return sum(not isinstance(node.op, ops.Constant) for node in graph.nodes)


before = count(graph)
og.fold_constants(graph, max_growth=8 << 20)
print(f"Folding leaves {count(graph)} of {before} nodes.")

pixels = np.linspace(0, 1, 3 * 224 * 224, dtype=np.float32).reshape(1, 3, 224, 224)
# This copy's weights are all equal, so its 1,000 scores are too, and its Softmax would only magnify their rounding.
before_softmax = graph.extract(["data_0"], graph.outputs[0].node.inputs)
(scores,) = og.evaluate(before_softmax, {"data_0": pixels}).values()
np.testing.assert_allclose(scores, scores.mean(), rtol=1e-5)
print(f"Evaluating gives scores of shape {list(scores.shape)}, each {scores.mean():.4g} before the Softmax.")
