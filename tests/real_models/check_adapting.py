"""Real models can be given a batch axis, or be padded to take any size. `make real-models` runs these checks."""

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
    node_counts = support.check_node_count(model, support.check_batch(model, samples))
    print(f"\n{name}: {node_counts} nodes")


@pytest.mark.parametrize("name", sorted(path.stem.removeprefix("light_") for path in LIGHT.glob("*.onnx")))
def test_a_batch_for_the_light_networks(name):
    model = light_model(name, random_weights=True)
    images = np.random.default_rng(0).standard_normal((3, 1, 3, 224, 224), "f")
    samples = [{og.load(model).required_inputs[0].name: image} for image in images]
    support.check_node_count(model, support.check_batch(model, samples))


@needs_shared
@pytest.mark.parametrize(
    ("name", "period"), [("unet_trace", 16), ("unet_dynamo", 16), ("fpn", 32), ("linknet", 32), ("monai_unet", 4)]
)
def test_any_size(name, period):
    """The original model needs its spatial sizes to be multiples of `period`."""
    model = corpus(name)[0] if name.startswith("unet") else zoo.load(name)[0]
    _, channels, *spatial = og.load(model).inputs[0].shape
    # Each spatial axis goes through all these sizes, 7 steps ahead of the axis before it.
    sizes = range(1, 2 * period + 4)
    shapes = []
    for step in range(len(sizes)):
        spatial_sizes = [sizes[(step + 7 * axis) % len(sizes)] for axis in range(len(spatial))]
        shapes.append((1, int(channels), *spatial_sizes))
    support.check_padding(model, shapes, period)
