"""With `exact=True`, every tile has the requested size and the result is a whole run's, or the error says why not."""

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import ops
from opgraph.cli import main
from tests.analysis.field_support import conv, gated_by_pooling, model_of, vocoder
from tests.support import assert_same, run_ort
from tests.transforms.exact_tile_support import ExactTiles, check_random_network


def centered(x):
    return conv(conv(x, pads=[1, 1]), pads=[1, 1])


def downsampled(x):
    return conv(conv(x, pads=[1, 1]), strides=[2], pads=[1, 1])


def small_unet(x):
    pads = [1] * 2 * (x.shape.rank - 2)
    twos = [2] * (x.shape.rank - 2)
    skip = conv(x, pads=pads)
    deep = conv(ops.MaxPool(kernel=twos, strides=twos)(skip), pads=pads)
    return conv(skip + ops.ConvTranspose(strides=twos)(deep, np.ones((2, 2, *twos), "f")), pads=pads)


# Each case has a model, and the least length from which on every length must work with tiles of 16.
ANY_LENGTH = {
    "centered": (centered, 4),
    "causal, with a stride": (lambda x: conv(conv(x, pads=[2, 0]), strides=[3], pads=[2, 0]), 1),
    "looking only ahead": (lambda x: conv(conv(x, pads=[0, 2]), pads=[0, 2]), 1),
    "unpadded, with strides": (lambda x: conv(conv(x, strides=[2]), strides=[2]), 7),
    "a stride in the first layer": (lambda x: conv(conv(x, strides=[2], pads=[1, 1]), pads=[1, 1]), 7),
}


@pytest.mark.parametrize("name", ANY_LENGTH)
def test_every_length_has_tiles_of_one_size(name):
    build, least = ANY_LENGTH[name]
    tiles = ExactTiles(model_of(build, "T"))
    for length in least, least + 1, 15, 16, 17, 18, 19, 41:
        tiles.check({"T": length}, {"T": 16})


@pytest.mark.parametrize("mode", ["edge", "constant"])
def test_a_unet_that_pads_its_input_takes_any_size(mode):
    graph = og.load(model_of(small_unet, "H", "W"))
    og.accept_any_size(graph, mode=mode)
    tiles = ExactTiles(og.to_onnx(graph))
    for height, width in (37, 40), (15, 41):
        tiles.check({"H": height, "W": width}, {"H": 20, "W": 24})


def test_layers_that_pad_one_input_differently_do_not_share_the_padding():
    def build(x):
        return conv(x, strides=[2], pads=[1, 1]) + conv(ops.Pad(mode="edge")(x, [0, 0, 1, 0, 0, 1]), strides=[2])

    assert not ExactTiles(model_of(build, "T")).works({"T": 21}, {"T": 8})


def test_a_batch_is_filled_up():
    x = og.parameter("x", "float32", ["N", 3])
    tiles = ExactTiles(og.to_onnx(og.Graph([x], [ops.Softmax(axis=1)(x)])))
    assert [len(tiles.check({"N": size}, {"N": 4})) for size in (1, 3, 9)] == [1, 1, 3]


@pytest.mark.parametrize(
    ("build", "length", "tile", "expected"),
    [
        (downsampled, 41, 16, r"(?s)multiples of 2.*T=15 or T=17.*pad the input to T=42"),
        (centered, 40, 3, r"(?s)too small.*is T=5\."),
        (centered, 2, 16, r"(?s)shorter than a tile.*is T=2\..*make_static"),
        (small_unet, 40, 21, r"(?s)does not accept that size.*T=20 or T=22"),
        (gated_by_pooling, 40, 16, "'culprit'"),
        (gated_by_pooling, 10, 16, "'culprit'"),
    ],
)
def test_a_refusal_gives_the_reason_and_sizes_that_work(build, length, tile, expected):
    tiles = ExactTiles(model_of(build, "T"))
    with pytest.raises(og.errors.AdaptationError, match=expected):
        og.tiling(tiles.graph, {"T": length}, {"T": tile}, exact=True)
    assert not tiles.works({"T": length}, {"T": tile})


def test_memory_does_not_shrink_an_exact_tile():
    graph = og.load(model_of(centered, "T"))
    assert og.tiling(graph, {"T": 5000}, {"T": 999}, memory="1MB", exact=True).tile == {"T": 999}
    with pytest.raises(og.errors.AdaptationError, match="does not fit in the memory"):
        og.tiling(graph, {"T": 5000}, {"T": 999}, memory="2kB", exact=True)
    with pytest.raises(og.errors.UsageError, match="needs the size of a tile"):
        og.tiling(graph, {"T": 5000}, memory="2kB", exact=True)


def test_random_networks():
    assert sum(check_random_network(seed, tries=2) for seed in range(4)) >= 3


def test_the_commands_take_exact(tmp_path, capsys):
    model, path = model_of(vocoder, "T"), str(tmp_path / "m.onnx")
    onnx.save(model, path)
    x = np.random.default_rng(0).standard_normal((1, 2, 25), "f")
    np.save(tmp_path / "in.npy", x)
    files = ["--inputs", str(tmp_path / "in.npy"), "--output", str(tmp_path / "out.npy")]
    assert main(["run", path, *files, "--tile", "T=32", "--exact"]) == 0
    assert "2 tiles of T=32" in capsys.readouterr().out
    assert_same([np.load(tmp_path / "out.npy")], run_ort(model, {"x": x}), atol=1e-3)
    assert main(["field", path, "--set", "T=70", "--tile", "T=32", "--exact"]) == 0
    assert "3 tiles of T=32" in capsys.readouterr().out
    assert main(["field", path, "--exact"]) != 0
    assert "--exact needs --tile" in capsys.readouterr().err
