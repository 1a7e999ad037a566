"""The models in `../shared/streams` stream exactly at their least chunk. `make real-models` checks more."""

import functools

import onnx
import pytest

import opgraph as og
from tests.real_models import stream_support as support
from tests.support import needs_shared, session


@needs_shared
@pytest.mark.parametrize(("name", "chunk"), support.LEAST_CHUNKS.items())
def test_a_model_streams_exactly_and_wastes_nothing(name, chunk):
    model = onnx.load(support.shared_path(name))
    graph = og.load(model)
    stream = og.make_streaming(graph, "T", chunk)
    runs = support.runs_around_the_edges(model, stream)
    support.assert_exact(stream, functools.partial(session(graph).run, None), runs)
    support.assert_frugal(model, stream)
