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
