"""Real models keep their results at other opsets and through OpenVINO IR. `make real-models` runs these checks."""

import numpy as np
import onnx
import pytest

from tests.conversion import support
from tests.formats.openvino import test_layers as layers
from tests.models import zoo
from tests.real_models import downloads, wheels
from tests.support import MODELS, SHARED, corpus, corpus_feeds, needs_shared, op_counts, shared_tool

ZOO = sorted(path.name.partition(".")[0] for path in SHARED.glob("zoo/*.onnx.gz"))
# These models cannot be checked from OpenVINO's own IR, for the reasons given.
NOT_FROM_IR = {
    "fasterrcnn": "float16 weights change which boxes are kept",
    "optimum_whisper_merged": "OpenVINO turns its empty outputs into scalars, and cannot run the result",
}
IDS = np.random.default_rng(0).integers(1000, 9000, (3, 17))
TOKENS = {"input_ids": IDS, "attention_mask": np.ones_like(IDS), "token_type_ids": np.zeros_like(IDS)}
# With no noise, the voice is the same in each run.
SPEECH = {"input": np.arange(1, 22)[None], "input_lengths": np.array([21]), "scales": np.float32([0, 1, 0])}
# Each entry is a function that returns the model's path, and a feed.
DOWNLOADS = {
    "minilm": (downloads.minilm, TOKENS),
    "minilm_quantized": (downloads.minilm_quantized, TOKENS),
    "piper": (downloads.piper, SPEECH),
}


@needs_shared
@pytest.mark.parametrize("opset", support.OPSETS)
@pytest.mark.parametrize("name", MODELS)
def test_the_corpus_at_each_opset(name, opset):
    model, truth = corpus(name)
    support.check_opset(model, corpus_feeds(truth), opset)


@pytest.mark.parametrize("opset", [13, 17, 21])
def test_the_node_tests(opset):
    outcomes = support.convert_node_tests(opset)
    print(f"\nopset {opset}: {dict(outcomes)}")
    assert outcomes["same"] >= 0.85 * outcomes.total()


@pytest.mark.parametrize("name", layers.CASES)
def test_layer(name, tmp_path):
    layers.check_layer(name, tmp_path)


def _load(name):
    """Return a model and its feeds, from Hugging Face, a wheel or the zoo."""
    if name in DOWNLOADS:
        download, feed = DOWNLOADS[name]
        return onnx.load(download()), [feed]
    if name in wheels.FILES:
        return wheels.load(name)
    model, entry = zoo.load(name)
    if any(node.domain for node in model.graph.node):
        pytest.skip("it has ONNX Runtime's own ops")
    return model, shared_tool("oracle").feeds(entry)


@pytest.mark.parametrize("check", [support.check_to_ir, support.check_from_ir])
@pytest.mark.parametrize("name", [*ZOO, *wheels.FILES, *DOWNLOADS])
def test_through_ir(name, check, tmp_path):
    if check is support.check_from_ir and name in NOT_FROM_IR:
        pytest.skip(NOT_FROM_IR[name])
    model, feeds = _load(name)
    # OpenVINO's 8-bit kernels round differently, and one different rounding shifts every later value.
    is_quantized = any("Quantize" in op for op in op_counts(model.graph))
    check(model, feeds, tmp_path, 0.1 if is_quantized else 1e-3)
