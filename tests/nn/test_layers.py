"""Tests the interface of the layers that follow Paddle's: their arguments, attributes and errors.

`tests/ops/test_pooling_cases.py` compares their results with Paddle's own.
"""

import math

import numpy as np
import pytest

import opgraph as og
from opgraph import nn

# This is a batch of images in NCHW layout.
X = np.random.default_rng(0).standard_normal((2, 3, 6, 7), "f")


def test_padding_forms_and_layouts_agree():
    expected = nn.MaxPool2D(3, 2, [1, 0, 2, 1])(X)
    assert np.array_equal(nn.MaxPool2D(3, 2, [[0, 0], [0, 0], [1, 0], [2, 1]]).forward(X), expected)
    channels_last = nn.MaxPool2D(3, 2, [[0, 0], [1, 0], [2, 1], [0, 0]], data_format="NHWC")
    assert np.array_equal(channels_last(X.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2), expected)
    assert str(channels_last(og.parameter("x", "float32", ["N", "H", 7, 3])).shape) == "[N, H//2, 4, 3]"


def test_unpool_restores_the_maxima():
    values, mask = nn.MaxPool2D(2, return_mask=True)(X)
    restored = nn.MaxUnPool2D(2, output_size=X.shape)(values, indices=mask)
    assert np.count_nonzero(restored) == values.size and np.all((restored == X) | (restored == 0))


def test_attributes_and_repr():
    layer = nn.LPPool1D(math.inf, 2)
    assert repr(layer) == "LPPool1D(norm_type=inf, kernel_size=2, stride=None, padding=0)"
    layer.stride = 1
    assert layer(np.float32([[[1, -5, 2]]])).tolist() == [[[1, 2]]]


@pytest.mark.parametrize(
    "settings",
    [
        {"padding": "FULL"},
        {"padding": [1, 1, 1]},
        {"padding": [[1, 0]] * 4},
        {"stride": [1]},
        {"data_format": "NCL"},
        {"padding": "VALID", "ceil_mode": True},
    ],
)
def test_bad_arguments(settings):
    # The message must name the first of the settings.
    with pytest.raises(og.errors.InvalidAttributeError, match=next(iter(settings))):
        nn.AvgPool2D(2, **settings)(X)


@pytest.mark.parametrize(("layer_class", "rank"), [(nn.AvgPool2D, 2), (nn.AvgPool3D, 3)])
def test_the_divisor_can_be_read_and_set(layer_class, rank):
    layer, x = layer_class(2, divisor_override=2), np.ones([1, 1] + [2] * rank, np.float32)
    assert layer.divisor == 2 and layer(x).item() == 2**rank / 2
    layer.divisor = 1
    assert layer.divisor_override == 1 and layer(x).item() == 2**rank


def test_inputs_by_keyword():
    x, layer = np.float32([[[1, 4, 3, 2]]]), nn.MaxPool1D(2, return_mask=True)
    for values, mask in layer.forward(x=x), layer(x=x), layer(input=x):
        assert nn.MaxUnPool1D(2).forward(indices=mask, x=values).tolist() == [[[0, 4, 3, 0]]]
    for call in lambda: layer(banana=x), lambda: layer(x, x=x), lambda: layer.forward(), lambda: layer(x, x):
        with pytest.raises(TypeError, match="MaxPool1D"):
            call()


@pytest.mark.parametrize("layer_class", [nn.MaxPool2D, nn.AvgPool2D])
def test_ksize_can_be_set(layer_class):
    layer = layer_class(2)
    layer.ksize = 3
    assert layer.kernel_size == 3 and np.array_equal(layer(X), layer_class(3)(X))


def test_attributes_that_paddle_converts_or_keeps_under_other_names():
    norm = nn.LPPool2D(2, 2)
    norm.ksize = 3
    assert repr(norm) == "LPPool2D(norm_type=2.0, kernel_size=3, stride=2, padding=0)"
    mean, peak = nn.AdaptiveAvgPool2D(1), nn.AdaptiveMaxPool2D(1)
    mean._output_size, mean._data_format, peak._return_mask = [2, 3], "NHWC", True
    assert mean(X).shape == (2, 2, 3, 7) and len(peak(X)) == 2


def test_a_size_from_a_graph_makes_the_result_a_value():
    assert nn.AdaptiveAvgPool2D(og.constant([2, 3]))(X).shape == (2, 3, 2, 3)
    size = og.parameter("size", "int32", [])
    y = nn.AdaptiveAvgPool2D(size)(X)
    assert y.shape[2] == y.shape[3]
    (result,) = og.evaluate(og.Graph([size], [y]), {"size": np.int32(1)}).values()
    assert np.allclose(result, X.mean((2, 3), keepdims=True), atol=1e-6)


class Pyramid(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem = nn.MaxPool2D(2)
        self.levels = nn.Layer()
        for size in 1, 2:
            self.levels.add_sublayer(f"to{size}", nn.AdaptiveAvgPool2D(size))

    def forward(self, image, gain=1):
        return [level(self.stem(image)) * gain for level in self.levels.children()]


def test_a_layer_of_ones_own():
    model, x = Pyramid(), og.parameter("x", "float32", X.shape)
    built = og.evaluate(og.Graph([x], model(image=x, gain=2)), {"x": X}).values()
    assert all(np.allclose(a, 2 * b) for a, b in zip(built, model(X), strict=True))
    assert [name for name, _ in model.named_sublayers()] == ["stem", "levels", "levels.to1", "levels.to2"]
    assert repr(model).splitlines()[2:4] == ["  (levels): Layer(", "    (to1): AdaptiveAvgPool2D(output_size=1)"]
    assert model.training and not any(layer.training for layer in model.eval().sublayers(include_self=True))
    visited = []
    assert model.apply(visited.append) is model and visited[0] is model.stem and visited[-1] is model


def test_a_subclass_of_a_pooling_may_take_further_arguments():
    class Scaled(nn.MaxPool2D):
        def __init__(self):
            super().__init__(kernel_size=2)

        def forward(self, data, gain=1):
            return super().forward(data) * gain

    assert isinstance(Scaled(), nn.Layer)
    assert np.array_equal(Scaled()(data=X, gain=2), nn.MaxPool2D(2)(X) * 2)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda x: nn.MaxPool2D(x), "MaxPool2D(kernel_size=2)(x)"),
        (lambda x: nn.AdaptiveAvgPool2D(X), "AdaptiveAvgPool2D(output_size=7)(x)"),
        (lambda x: nn.MaxUnPool2D(x, x), "MaxUnPool2D(kernel_size=2)(x, indices)"),
        (lambda x: nn.MaxUnPool2D(2)(x, x, output_size=[4, 4]), "MaxUnPool2D(..., output_size=...)"),
        (lambda x: nn.MaxPool2D(2)([x]), "MaxPool2D(kernel_size=2)(x)"),
        (lambda x: nn.MaxPool2D(2)(nn.MaxPool2D(2)), "MaxPool2D(kernel_size=2)(x)"),
        (lambda x: nn.MaxPool2D(2)(X[0]), "batch axis"),
        (lambda x: nn.MaxPool2D("2")(x), "kernel_size=[2, 2]"),
        (lambda x: nn.MaxPool2D(x.shape[2])(x), "fixed integer"),
        (lambda x: nn.MaxPool2D(2, ceil_mode="false")(x), "True or False"),
        (lambda x: nn.AvgPool2D(2, divisor_override="2")(x), "divisor_override=2"),
        (lambda x: nn.AdaptiveAvgPool2D("7")(x), "output_size=[7, 7]"),
        (lambda x: nn.AdaptiveAvgPool2D(x.shape)(x), "output_size=[7, 7]"),
        (lambda x: nn.Layer(x), "Layer()(x)"),
        (lambda x: nn.Layer()(x), "define forward"),
        (lambda x: nn.Layer().add_sublayer("pool", X), "nn.MaxPool2D(2)"),
        (lambda x: nn.SparseCooTensor.from_dense(x), "SparseCooTensor(indices, values, shape)"),
    ],
)
def test_a_mistake_is_shown_the_right_call(mistake, advice):
    with pytest.raises(og.OpgraphError) as error:
        mistake(og.parameter("x", "float32", ["N", 3, "H", "W"]))
    assert advice in str(error.value)


def test_a_subclass_may_store_weights_before_it_calls_the_constructor():
    class Weighted(nn.MaxPool2D):
        def __init__(self):
            self.weight = np.full((1, 3, 1, 1), 2, "f")
            super().__init__(2)

        def forward(self, x):
            return super().forward(x) * self.weight

    assert np.array_equal(Weighted()(X), nn.MaxPool2D(2)(X) * 2)


def test_an_argument_may_be_a_generator():
    layer = nn.AdaptiveAvgPool2D(size // 2 for size in X.shape[2:])
    assert layer(X).shape == layer(X).shape == (2, 3, 3, 3)


def test_a_layer_may_refer_to_its_parent():
    parent = nn.Layer()
    child = parent.add_sublayer("child", nn.Layer())
    child.parent = parent
    visited = []
    parent.apply(visited.append)
    assert visited == [child, parent]
    assert "(parent): ..." in repr(parent)
