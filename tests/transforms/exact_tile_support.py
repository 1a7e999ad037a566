"""Checks tiles of an exact size against a whole run in ONNX Runtime."""

import re

import numpy as np

import opgraph as og
from tests.analysis.field_support import RandomNetwork
from tests.support import assert_same, session


class ExactTiles:
    """Runs one model in tiles of exact sizes. Symbols that are given no size are 1."""

    def __init__(self, model):
        self.graph, self._runner = og.load(model), session(model)

    def check(self, sizes, tile):
        """Check that each tile has the requested shape and that the result is the whole run's. Return the plan."""
        sizes, rng = dict.fromkeys(self.graph.symbols, 1) | sizes, np.random.default_rng(0)
        plan, inputs = og.tiling(self.graph, sizes, tile, exact=True), self.graph.required_inputs
        feeds = {x.name: rng.standard_normal(x.shape.evaluate(sizes), "f") for x in inputs}
        tile_shapes = {x.name: tuple(x.shape.evaluate(sizes | tile)) for x in inputs}

        def run_tile(feed):
            assert {name: array.shape for name, array in feed.items()} == tile_shapes
            return self._runner.run(None, feed)

        expected = self._runner.run(None, feeds)
        actual = plan.run(run_tile, feeds, out=[np.full_like(y, np.nan) for y in expected])
        assert_same(actual, expected, atol=1e-5 * max(np.abs(y).max(initial=0) for y in expected))
        return plan

    def works(self, sizes, tile):
        """Return whether there is a plan. Check it, or else each size that the refusal suggests."""
        try:
            self.check(sizes, tile)
        except og.errors.AdaptationError as error:
            for note in getattr(error, "__notes__", ()):
                if note.startswith("The nearest"):
                    for symbol, length in re.findall(r"(\w+)=(\d+)", note):
                        self.check(sizes, {symbol: int(length)})
            return False
        return True


def check_random_network(seed, tries):
    """Try a random network at random sizes of the whole and of the tile, and return how many of them had a plan."""
    try:
        network = RandomNetwork(seed)
    except og.errors.ShapeError:
        return 0
    tiles, rng, planned = ExactTiles(network.model), network.rng, 0
    max_size = {1: 90, 2: 50, 3: 24}[len(network.symbols)]
    for _ in range(tries):
        sizes = {name: rng.randint(1, max_size) for name in network.symbols}
        tile = {name: rng.randint(max_size // 4, max_size) for name in network.symbols[-rng.randrange(2) :]}
        if not og.valid_sizes(tiles.graph).violations(sizes) and all(tiles.graph.outputs[0].shape.evaluate(sizes)):
            planned += tiles.works(sizes, tile)
    return planned
