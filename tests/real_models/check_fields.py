"""These checks cover the receptive fields and tiled runs of real and random models. `make real-models` runs them."""

import pytest

import opgraph as og
from tests.analysis import field_support
from tests.models import zoo
from tests.support import corpus, needs_shared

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
