"""Shapes, verdicts, kernels and rewrites on random graphs, against ONNX Runtime. `make fuzz` runs more."""

import os
from collections import Counter

import onnx
import pytest

from tests.formats.onnx.test_contrib_kernels import WITHOUT_A_KERNEL
from tests.fuzzing.generator import Generator
from tests.fuzzing.judge import judge
from tests.fuzzing.samples import registry

SEEDS = int(os.environ.get("OPGRAPH_FUZZ", 200))
NOT_COVERED = {
    **dict.fromkeys(["Expm1", "Log1p", "DequantizePacked", "GeGLU", "GroupedMatMul"], "ONNX Runtime lacks its opset"),
    **dict.fromkeys(["LogCumSumExp", "Pack", "Unpack"], "ONNX Runtime lacks its opset"),
    **dict.fromkeys(["ImageDecoder", "SwiGLU"], "ONNX Runtime has no kernel"),
    **{case[0].key: "ONNX Runtime has no kernel for the CPU" for case in WITHOUT_A_KERNEL},
    **{op: "its layout depends on the processor" for op in registry() if ".nchwc." in op},
}


def generate(seed):
    ops = registry()
    return Generator(seed, focus=ops[seed % len(ops)])


@pytest.mark.parametrize("first", range(0, SEEDS, 50))
def test_random_graphs(first, record_property):
    counts, faults = Counter(), []
    for seed in range(first, first + 50):
        generator = generate(seed)
        try:
            counts += judge(generator, transforms=SEEDS > 200 or seed % 4 == 0)  # they take as long as all the rest
        except Exception as error:
            error.add_note(f"seed {seed}:\n{onnx.printer.to_text(generator.finished())}")
            faults.append(error)
    if faults:
        raise ExceptionGroup("some random graphs show faults", faults)
    record_property("counts", dict(counts))
    assert counts["accepts True, runs"] > 50 and counts["accepts False, fails"] > 10


def test_random_graphs_have_every_op():
    """A new op needs a conformance case, an entry in `samples.py`, or a step."""
    missing = set(registry()) - NOT_COVERED.keys()
    for seed in range(2000):
        if missing:
            missing -= Generator(seed, focus=sorted(missing)[seed % len(missing)]).ops_run
    assert not missing
