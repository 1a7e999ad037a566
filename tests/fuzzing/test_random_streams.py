"""Random chains of layers along time stream exactly, and at no extra cost. `make fuzz` runs more seeds."""

import os
from collections import Counter

import onnx
import pytest

from tests.fuzzing.streaming import check_chain_of_layers
from tests.fuzzing.streams import draw_model

BATCH = 4  # A model takes about a third of a second.
SEEDS = max(int(os.environ.get("OPGRAPH_FUZZ", 0)) // 10, BATCH)


@pytest.mark.parametrize("first_seed", range(0, SEEDS, BATCH))
def test_random_streams(first_seed, record_property):
    counts, faults = Counter(), []
    for seed in range(first_seed, first_seed + BATCH):
        try:
            counts += check_chain_of_layers(seed)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{onnx.printer.to_text(draw_model(seed)[1])}")
            faults.append(error)
    if faults:
        raise ExceptionGroup("some random streams show faults", faults)
    record_property("counts", dict(counts))
    assert counts["same"] > BATCH // 2
