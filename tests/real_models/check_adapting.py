"""Real models get a batch axis, or take any size. Run by `make real-models`."""

import itertools

import numpy as np
import pytest

import opgraph as og
from tests.models import zoo
from tests.support import LIGHT, SHARED, corpus, light_model, needs_shared, shared_tool
from tests.transforms import support


@pytest.mark.parametrize("name", sorted(path.name.partition(".")[0] for path in SHARED.glob("zoo/*_static.onnx.gz")))
def test_a_batch_for_the_zoo(name):
    model, entry = zoo.load(name)
    samples = [shared_tool("oracle").feeds(entry, seed)[0] for seed in range(3)]
    print(f"\n{name}: {support.check_node_count(model, support.check_batch(model, samples))} nodes")


@pytest.mark.parametrize("name", sorted(path.stem.removeprefix("light_") for path in LIGHT.glob("*.onnx")))
def test_a_batch_for_the_light_networks(name):
    model, images = (
        light_model(name, random_weights=True),
        np.random.default_rng(0).standard_normal((3, 1, 3, 224, 224), "f"),
    )
    samples = [{og.load(model).required_inputs[0].name: image} for image in images]
    support.check_node_count(model, support.check_batch(model, samples))


@needs_shared
@pytest.mark.parametrize(
    ("name", "period"), [("unet_trace", 16), ("unet_dynamo", 16), ("fpn", 32), ("linknet", 32), ("monai_unet", 4)]
)
def test_any_size(name, period):
    model = corpus(name)[0] if name.startswith("unet") else zoo.load(name)[0]
    _, channels, *spatial = og.load(model).inputs[0].shape
    sweeps = (itertools.islice(itertools.cycle(range(1, 2 * period + 4)), 7 * at, None) for at in range(len(spatial)))
    shapes = [(1, int(channels), *sizes) for sizes in itertools.islice(zip(*sweeps), 2 * period + 3)]
    support.check_padding(model, shapes, period)
