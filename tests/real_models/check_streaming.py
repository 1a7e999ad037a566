"""Real models stream exactly in both runtimes, with no waste of work or state. `make real-models` runs these checks."""

import functools

import onnx
import openvino
import pytest

import opgraph as og
from tests.real_models import downloads, stream_support as support
from tests.support import needs_shared, session

# For each trained model, its symbol for time, and chunks of which the first is the least.
TRAINED = {"piper_decoder": ("frames", [1, 5, 32]), "wav2vec2_convs": ("samples", [320, 960, 3200])}
CASES = [(name, chunk) for name, (_, chunks) in TRAINED.items() for chunk in chunks] + [
    pytest.param(name, least * factor, marks=needs_shared)
    for name, least in support.LEAST_CHUNKS.items()
    for factor in (1, 3, 16, 100)
]
each_case = pytest.mark.parametrize(("name", "chunk"), CASES, scope="module")


@functools.lru_cache(1)
def _convert(name, chunk):
    """Return the original, the step, its report, and runs of the original."""
    model = onnx.load(getattr(downloads, name)() if name in TRAINED else support.shared_path(name))
    graph = og.load(model)
    stream = og.make_streaming(graph, TRAINED[name][0] if name in TRAINED else "T", chunk)
    return model, graph, stream, support.runs_around_the_edges(model, stream)


@each_case
def test_onnx_runtime_is_exact(name, chunk):
    _, graph, stream, runs = _convert(name, chunk)
    onnx.checker.check_model(og.to_onnx(graph), full_check=True)
    difference = support.assert_exact(stream, functools.partial(session(graph).run, None), runs)
    print(f"\n{name} at {chunk}: ONNX Runtime differs by {difference:.1e}")


@each_case
@pytest.mark.parametrize("file", ["step.onnx", "step.xml"])
def test_openvino_is_exact(name, chunk, file, tmp_path):
    _, graph, stream, runs = _convert(name, chunk)
    og.save(graph, tmp_path / file)
    step = openvino.compile_model(tmp_path / file, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    difference = support.assert_exact(stream, lambda feeds: step(feeds).to_tuple(), runs)
    print(f"\n{name} at {chunk}: OpenVINO differs by {difference:.1e} from {file}")


@each_case
def test_nothing_is_wasted(name, chunk):
    model, _, stream, _ = _convert(name, chunk)
    print(f"\n{name} at {chunk}: {support.assert_frugal(model, stream)}")
