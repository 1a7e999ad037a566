"""Real models stay within 1% in float16, converted without real inputs. `make real-models` runs these checks.

The tables that they print show two other converters beside ours.
"""

import functools
from collections import Counter

import numpy as np
import onnx
import pytest

from tests.real_models import downloads, float16_support as support
from tests.support import needs_shared, session, shared_tool


def _tokens(rng, batch, length):
    ids = rng.integers(1000, 9000, (batch, length))
    mask = np.ones_like(ids)
    mask[1:, length // 2 + 1 :] = 0  # The later sentences are shorter.
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def _picture(rng, batch, height, width):
    """Return patches of colour with a little noise, from 0 to 1."""
    patches = rng.random((batch, 3, height // 16, width // 16)).repeat(16, axis=2).repeat(16, axis=3)
    return np.float32(0.9 * patches + 0.1 * rng.random(patches.shape))


# Each entry is a function that makes a feed, and the sizes to run at.
TRAINED = {
    "minilm": (_tokens, [(1, 5), (2, 40), (2, 512)]),
    "resnet50": (lambda *args: {"image": (_picture(*args) - 0.45) / 0.225}, [(2, 224, 224), (1, 640, 480)]),
    "nudenet": (lambda *args: {"images": _picture(*args)}, [(1, 320, 320), (1, 640, 960)]),
}


def load_case(name):
    """Return the case for a model in `../shared` or in TRAINED."""
    if name not in TRAINED:
        return support.shared_case(name)
    make_feed, all_sizes = TRAINED[name]
    rng = np.random.default_rng(0)
    return support.Case(onnx.load(getattr(downloads, name)()), [make_feed(rng, *sizes) for sizes in all_sizes])


@functools.cache
def _outcome(name, convert=support.by_opgraph):
    return support.judge(load_case(name), convert)


@functools.cache
def _float_zoo():
    return [name for name in support.ZOO if not load_case(name).is_quantized]


@pytest.mark.parametrize("name", support.SMALL)
def test_a_small_model_is_right_with_its_products_in_float16(name):
    outcome = _outcome(name)
    assert outcome.verdict == "right" and outcome.products == 1, str(outcome)


@pytest.mark.parametrize("name", support.ZOO)
def test_a_model_of_the_zoo_is_right_and_mostly_float16(name):
    if name not in _float_zoo():
        pytest.skip("the model is quantized")
    if name == "fasterrcnn" and "near ties" in _outcome(name).detail:
        pytest.xfail("with random weights its scores are nearly tied, so it is refused")
    outcome = _outcome(name)
    assert outcome.verdict == "right" and outcome.nodes >= 0.6, str(outcome)


@pytest.mark.parametrize("name", TRAINED)
def test_a_trained_model_is_right_and_shrinks(name):
    outcome = _outcome(name)
    assert outcome.verdict == "right" and outcome.size <= 0.55, str(outcome)


def piper_durations(model, make_session):
    """Return the frames that a piper voice gives each of 1,000 phonemes, which its only Ceil computes."""
    (ceil,) = (node for node in model.graph.node if node.op_type == "Ceil")
    needed, nodes = {ceil.output[0]}, []
    for node in reversed(model.graph.node):  # The rest of the model would take minutes at this length.
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    nodes = [*reversed(nodes), onnx.helper.make_node("Cast", ceil.output, ["durations"], to=onnx.TensorProto.INT64)]
    output = onnx.helper.make_tensor_value_info("durations", onnx.TensorProto.INT64, None)
    graph = onnx.helper.make_graph(nodes, "durations", model.graph.input, [output], model.graph.initializer)
    part = onnx.helper.make_model(graph, ir_version=model.ir_version, opset_imports=model.opset_import)
    phonemes = np.random.default_rng(0).integers(1, 130, (1, 1000))
    feed = {"input": phonemes, "input_lengths": np.int64([1000]), "scales": np.float32([0, 1, 0])}
    return make_session(part).run(None, feed)[0].ravel()


def changed_durations(convert):
    """Return how many of the durations a converter changes, and the size of its file as a share of the original's."""
    original = onnx.load(downloads.piper())
    model = convert(original)
    changed = piper_durations(model, shared_tool("half").strict) != piper_durations(original, session)
    return int(changed.sum()), model.ByteSize() / original.ByteSize()


@needs_shared
def test_piper_keeps_its_durations():
    changed, size = changed_durations(support.by_opgraph)
    print(f"\npiper: {changed} of 1,000 durations change, size {size:.1%}")
    for peer, convert in support.PEERS.items():
        try:
            print(f"  {peer}: {changed_durations(functools.partial(support.quietly, convert))[0]} change")
        except Exception as error:  # ONNX Runtime's exceptions have no other common base.
            print(f"  {peer}: {' '.join(str(error).split()):.100}")
    assert changed == 0


@needs_shared
@pytest.mark.parametrize("group", ["small", "zoo", "trained"])
def test_no_peer_is_right_more_often(group):
    pytest.importorskip("onnxconverter_common")
    names = _float_zoo() if group == "zoo" else support.SMALL if group == "small" else list(TRAINED)
    print(f"\n{'':26}{'opgraph':74}{''.join(f'{peer:24}' for peer in support.PEERS)}")
    for name in names:
        peers = [_outcome(name, convert) for convert in support.PEERS.values()]
        cells = [f"{peer.verdict} {max(peer.errors):.2%}" if peer.errors else peer.verdict for peer in peers]
        print(f"{name:26}{_outcome(name)!s:74.72}{''.join(f'{cell:24}' for cell in cells)}")
    right = {}
    for tool, convert in {"opgraph": None, **support.PEERS}.items():
        verdicts = Counter((_outcome(name, convert) if convert else _outcome(name)).verdict for name in names)
        print(f"{tool}, of {len(names)}: {dict(verdicts)}")
        right[tool] = verdicts["right"]
    assert right["opgraph"] == max(right.values())
