"""Shapes, verdicts, kernels and rewrites on random graphs, against ONNX Runtime. `make fuzz` runs more."""

import os
from collections import Counter

import onnx
import pytest

from tests.fuzzing.generator import Generator
from tests.fuzzing.judge import judge
from tests.fuzzing.samples import registry

SEEDS = int(os.environ.get("OPGRAPH_FUZZ", 400))


def generate(seed):
    ops = registry()
    return Generator(seed, focus=ops[seed % len(ops)])


@pytest.mark.parametrize("first", range(0, SEEDS, 100))
def test_random_graphs(first):
    counts = Counter()
    for seed in range(first, first + 100):
        generator = generate(seed)
        try:
            counts += judge(generator)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{onnx.printer.to_text(generator.finished())}")
            raise
    assert counts["accepts True, runs"] > 100
