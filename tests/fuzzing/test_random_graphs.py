"""Shapes, verdicts, kernels and rewrites agree with ONNX Runtime on random graphs. `make fuzz` runs more seeds."""

import os
from collections import Counter

import onnx
import pytest

from tests.formats.onnx.test_contrib_kernels import WITHOUT_A_KERNEL
from tests.fuzzing.generator import Generator
from tests.fuzzing.judge import judge
from tests.fuzzing.samples import registered_ops
from tests.support import needs

SEEDS = int(os.environ.get("OPGRAPH_FUZZ", 100))
# The ops that no random graph can contain, each with the reason.
NOT_COVERED = {
    **dict.fromkeys(["Expm1", "Log1p", "DequantizePacked", "GeGLU", "GroupedMatMul"], "ONNX Runtime lacks its opset"),
    **dict.fromkeys(["LogCumSumExp", "Pack", "Unpack"], "ONNX Runtime lacks its opset"),
    **dict.fromkeys(["ImageDecoder", "SwiGLU"], "ONNX Runtime has no kernel"),
    **{case[0].key: "ONNX Runtime has no kernel for the CPU" for case in WITHOUT_A_KERNEL},
    **{op: "its layout depends on the processor" for op in registered_ops() if ".nchwc." in op},
}


def generate(seed):
    """Return the generator for a seed. Consecutive seeds focus on each op in turn."""
    ops = registered_ops()
    return Generator(seed, focus=ops[seed % len(ops)])


@pytest.mark.parametrize("first_seed", range(0, SEEDS, 50))
def test_random_graphs(first_seed, record_property):
    counts, faults = Counter(), []
    for seed in range(first_seed, first_seed + 50):
        generator = generate(seed)
        try:
            # The transforms take as long as all the rest, so a short run checks them on a quarter of the seeds.
            # It streams even fewer, since `test_random_streams` draws models that suit that better.
            is_long = SEEDS > 200
            counts += judge(generator, transforms=is_long or seed % 4 == 0, streaming=is_long or seed % 32 == 0)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{onnx.printer.to_text(generator.finished())}")
            faults.append(error)
    if faults:
        raise ExceptionGroup("some random graphs show faults", faults)
    record_property("counts", dict(counts))
    assert counts["accepts True, runs"] > 50 and counts["accepts False, fails"] > 10


@needs(onnx, "1.24", "a conformance case of every op")
def test_random_graphs_have_every_op():
    """A new op needs a conformance case, an entry in `samples.py`, or a step."""
    missing = set(registered_ops()) - NOT_COVERED.keys()
    for seed in range(2000):
        if missing:
            missing -= Generator(seed, focus=sorted(missing)[seed % len(missing)]).ops_run
    assert not missing
