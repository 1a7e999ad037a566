"""The examples that build models, against ONNX Runtime."""

import runpy

import numpy as np
import onnx
import pytest

import opgraph as og
from tests.support import ROOT, assert_same, grade_shapes, light_model, op_names, run_ort, runtime_shapes


def example(name):
    return runpy.run_path(ROOT / "examples" / name)


def random(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def test_attention_with_a_cache_equals_attention_on_the_whole():
    names = example("kv_cache_attention.py")
    graph, weights, x = names["graph"], names["weights"], random(2, 7, 32)
    q, k, v = ((x @ weights[name]).reshape(2, 7, 4, 8).swapaxes(1, 2) for name in "qkv")
    shares = np.tril(np.exp(q @ k.swapaxes(2, 3) / 8**0.5))
    whole = (shares / shares.sum(-1, keepdims=True) @ v).swapaxes(1, 2).reshape(2, 7, 32) @ weights["o"]
    onnx.checker.check_model(model := og.to_onnx(graph), full_check=True)
    keys = values = np.zeros((2, 4, 0, 8), np.float32)
    for start, stop in (0, 4), (4, 5), (5, 7):
        feed = {"x": x[:, start:stop], "past_keys": keys, "past_values": values}
        _, keys, values = results = run_ort(model, feed)
        assert_same(results, [whole[:, start:stop], k[:, :, :stop], v[:, :, :stop]])
        assert_same(og.evaluate(graph, feed), results)
        assert grade_shapes(graph, runtime_shapes(model, feed), {"B": 2, "S": stop - start, "P": start}) == ([], [])
    assert op_names(graph).count("Shape") == 2


@pytest.mark.parametrize("size", [(8, 8), (37, 21), (32, 50)])
def test_the_unet_runs_at_any_size(size):
    graph, feed = example("unet_any_size.py")["graph"], {"image": 255 * random(2, 3, *size)}
    onnx.checker.check_model(model := og.to_onnx(graph), full_check=True)
    assert_same(og.evaluate(graph, feed), run_ort(model, feed), atol=1e-3)
    assert grade_shapes(graph, runtime_shapes(model, feed), {"N": 2, "H": size[0], "W": size[1]}) == ([], [])


def test_channels_last():
    names = example("channels_last.py")
    convert, small = names["channels_last"], names["original"]
    assert op_names(convert(small)).count("Transpose") == 2
    squeezenet = og.load(light_model("squeezenet", random_weights=True))
    for graph, shape in (
        (small, (2, 3, 5, 6)),
        (example("unet_any_size.py")["graph"], (1, 3, 9, 20)),
        (squeezenet, None),
    ):
        (image,) = graph.required_inputs
        x = random(*shape or map(int, image.shape))
        expected = [y.transpose(0, 2, 3, 1) if y.ndim == 4 else y for y in run_ort(graph, {image.name: x})]
        assert_same(run_ort(convert(graph), {image.name: x.transpose(0, 2, 3, 1)}), expected, atol=1e-4)


def test_each_tensor_fits_its_planned_buffer():
    names = example("plan_buffers.py")
    graph, sizes, buffer_of = names["graph"], names["sizes"], names["buffer_of"]
    assert len(sizes) == 2
    for height, width in (8, 8), (24, 40):
        shapes = runtime_shapes(og.to_onnx(graph), {"image": random(1, 3, height, width)})
        for name, buffer in buffer_of.items():
            assert 4 * np.prod(shapes[name]) <= sizes[buffer].evaluate({"H": height, "W": width})
    for node in graph.nodes:
        assert buffer_of.get(node.outputs[0].name, -1) not in [buffer_of.get(value.name) for value in node.inputs]


def test_the_solved_sizes_give_a_map_of_seven():
    names = example("solve_for_input.py")
    for height in 192, 193, 224, 225:
        (features,) = run_ort(names["graph"], {"image": random(1, 3, height, 200)})
        assert names["sizes"].accepts({names["H"]: height, names["W"]: 200}) is (features.shape[2:] == (7, 7))
    assert names["height"].subs(names["H"], 225) == 8
