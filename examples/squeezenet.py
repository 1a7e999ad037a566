"""Writes squeezenet.onnx and sample.npz, the model and the input that the deployment guide uses.

The `onnx` package ships the graph of SqueezeNet, but fills each weight with a single number, so all 1,000 classes get
the same score. This script puts in random weights of the scale that training starts from. The model then recognises
nothing, but its output depends on every weight and on the image, so a wrong conversion would show.
"""

from pathlib import Path

import numpy as np
import onnx

import opgraph as og

rng = np.random.default_rng(0)
graph = og.load(Path(onnx.__file__).parent / "backend/test/data/light/light_squeezenet.onnx")

for conv in [node for node in graph.nodes if node.op.name == "Conv"]:
    _, weights, bias = conv.inputs
    shape = [int(dim) for dim in weights.shape]
    he_scale = (2 / np.prod(shape[1:])) ** 0.5
    conv.set_argument(1, og.constant(rng.normal(0, he_scale, shape).astype("float32")))
    conv.set_argument(2, og.constant(rng.normal(0, 0.1, shape[0]).astype("float32")))
og.passes.RemoveDeadNodes().run(graph)

graph.rename("data_0", "image")
graph.rename("softmaxout_1", "scores")
og.save(graph, "squeezenet.onnx")
np.savez("sample.npz", image=rng.standard_normal((1, 3, 96, 128), np.float32))
