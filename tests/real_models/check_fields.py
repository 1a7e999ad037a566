"""These checks cover the receptive fields and tiled runs of real and random models. `make real-models` runs them."""

import onnx
import pytest

import opgraph as og
from tests.analysis import field_support
from tests.models import zoo
from tests.real_models import downloads
from tests.support import SHARED, corpus, needs_shared
from tests.transforms import exact_tile_support
from tests.transforms.exact_tile_support import ExactTiles

# Each pair holds the sizes of the whole input and the sizes of a tile.
UNET = {"H": 496, "W": 336}, {"H": 300, "W": 200}
ODD_UNET = {"H": 301, "W": 203}, {"H": 130, "W": 110}
# These models can be run in tiles exactly.
TILED = {
    "unet_trace": UNET,
    "unet_dynamo": UNET,
    "unet_padded_trace": ODD_UNET,
    "unet_padded_dynamo": ODD_UNET,
    "esrgan": ({"H": 101, "W": 93}, {"H": 64, "W": 64}),
    "monai_unet": ({"D": 100, "H": 76, "W": 92}, {"D": 66, "H": 64, "W": 70}),
    "linknet": ({"H": 1504, "W": 992}, {"H": 1000, "W": 900}),
}


def _load(name, sizes):
    """Return a model of the corpus or the zoo, and `sizes` completed with 1 for each of its other symbols."""
    model = corpus(name)[0] if name.startswith("unet") else zoo.load(name)[0]
    return model, dict.fromkeys(og.load(model).symbols, 1) | sizes


@needs_shared
@pytest.mark.parametrize("name", TILED)
def test_regions_and_tiles(name):
    sizes, tile = TILED[name]
    model, sizes = _load(name, sizes)
    field_support.check_region(model, sizes, {2: range(40, 41), 3: range(70, 73)})
    print(f"\n{name}: {field_support.check_tiles(model, sizes, tile)}")


@needs_shared
@pytest.mark.parametrize(("name", "why"), [("nafnet", "GlobalAveragePool"), ("fpn", "Resize|InstanceNormalization")])
def test_refusals(name, why):
    model, sizes = _load(name, {"H": 2016, "W": 128})
    with pytest.raises(og.errors.AdaptationError, match=f"cannot be exact: ({why})"):
        og.tiling(og.load(model), sizes, {"H": 1024})


def test_random_networks():
    tiled = sum(map(field_support.check_random_network, range(1000)))
    print(f"\n{tiled} of 1000 were run in tiles")
    assert tiled > 900


@needs_shared
@pytest.mark.parametrize(("name", "tile", "least"), [("tcn", 160, 1), ("vocoder", 64, 20)])
def test_exact_tiles_of_recordings(name, tile, least):
    tiles = ExactTiles(onnx.load(SHARED / f"streams/{name}.onnx"))
    for length in [*range(least, 3 * tile, 7), tile - 1, tile, tile + 1]:
        tiles.check({"T": length}, {"T": tile})


def test_exact_tiles_of_the_piper_decoder():
    tiles = ExactTiles(onnx.load(downloads.piper_decoder()))
    for frames in 26, 40, 63, 64, 65, 100, 107, 129, 203:
        tiles.check({"frames": frames}, {"frames": 64})
    assert not tiles.works({"frames": 10}, {"frames": 64})


def test_exact_tiles_of_the_convolutions_of_wav2vec2():
    tiles = ExactTiles(onnx.load(downloads.wav2vec2_convs()))
    for samples in 400, 3999, 4001, 4240, 7777, 9001:
        tiles.check({"samples": samples}, {"samples": 4000})


@needs_shared
def test_exact_tiles_of_a_unet():
    tiles = ExactTiles(corpus("unet_trace")[0])
    for height in range(208, 480, 48):
        tiles.check({"H": height, "W": 32}, {"H": 256})
    assert not tiles.works({"H": 304, "W": 32}, {"H": 200})


def test_exact_tiles_of_random_networks():
    assert sum(exact_tile_support.check_random_network(seed, tries=5) for seed in range(150)) > 450
