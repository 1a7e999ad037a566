"""Real models stay exact with fixed shapes, whatever the padding holds. `make real-models` runs these checks."""

import functools
from collections import Counter

import numpy as np
import onnx
import pytest

import opgraph as og
from tests.real_models import downloads, static_support as support
from tests.support import needs_shared, session


def _tokens(rng, batch_size, sequence_length):
    ids = rng.integers(1000, 9000, (batch_size, sequence_length))
    mask = np.ones_like(ids)
    mask[1:, sequence_length // 2 + 1 :] = 0  # The later sentences are shorter, so they have padding of their own.
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def _latent(rng, batch, frames):
    return {"latent": rng.standard_normal((batch, 192, frames), "f")}


def _audio(rng, batch, samples):
    return {"audio": rng.standard_normal((batch, samples), "f")}


# Each entry is a function that makes a feed, the sizes for `make_static`, and the real sizes to run at, in that order.
TRAINED = {
    "minilm": (_tokens, {"batch_size": (1, 3), "sequence_length": (1, 128)}, [(1, 1), (2, 17), (3, 128)]),
    "piper_decoder": (_latent, {"batch": (1, 2), "frames": (1, 64)}, [(1, 1), (1, 37), (2, 64)]),
    "wav2vec2": (_audio, {"batch": (1, 2), "samples": (400, 16000)}, [(1, 400), (1, 7777), (2, 16000)]),
}


def load_case(name):
    """Return the case for a model in `../shared` or in TRAINED."""
    if name not in TRAINED:
        return support.shared_case(name)
    make_feed, sizes, real_sizes = TRAINED[name]
    rng = np.random.default_rng(0)
    bindings = [dict(zip(sizes, values)) for values in real_sizes]
    runs = [(binding, make_feed(rng, **binding)) for binding in bindings]
    return support.Case(onnx.load(getattr(downloads, name)()), sizes, runs)


@functools.cache
def _outcome(name):
    return support.judge(load_case(name))


@pytest.mark.parametrize("name", support.NAMES)
def test_a_model_is_exact_or_refused(name):
    outcome = _outcome(name)
    assert outcome.verdict in ("exact", "refused"), str(outcome)


@needs_shared
def test_most_models_are_exact():
    print()
    for name in support.NAMES:
        print(f"{name:26}{_outcome(name)}")
    verdicts = Counter(_outcome(name).verdict for name in support.NAMES if name not in support.DEPEND_ON_DATA)
    print(f"Of {verdicts.total()} models whose sizes do not depend on data: {dict(verdicts)}")
    assert verdicts["exact"] >= 0.85 * verdicts.total()


@pytest.mark.parametrize("name", support.NAMES)
def test_openvino_compiles_a_static_model_and_agrees(name):
    outcome = _outcome(name)
    if outcome.verdict != "exact":
        pytest.skip(f"there is no static model: {outcome}")
    assert support.openvino_faults(load_case(name), outcome.static) == {}


@pytest.mark.parametrize("name", TRAINED)
def test_a_trained_model_is_exact(name):
    case = load_case(name)
    outcome = support.judge(case)
    print(f"\n{name}: {outcome}")
    assert outcome.verdict == "exact", str(outcome)
    assert support.openvino_faults(case, outcome.static) == {}


# These are the tokens of "The history of the city begins with".
PROMPT = [464, 2106, 286, 262, 1748, 6140, 351]


def _generate(run, cache, count):
    """Decode greedily after PROMPT, and return the new tokens and the logits that chose them.

    `run(sizes, feed, cache)` returns the logits, followed by the next cache in the order of `cache`.
    """
    tokens, all_logits, past = list(PROMPT), [], 0
    for _ in range(count):
        sizes = {"seq": len(tokens) - past, "past": past, "total": len(tokens)}
        feed = {"input_ids": np.int64([tokens[past:]]), "attention_mask": np.ones((1, len(tokens)), np.int64)}
        logits, *present = run(sizes, feed, cache)
        cache, past = dict(zip(cache, present, strict=True)), len(tokens)
        all_logits.append(logits[0, sizes["seq"] - 1])
        tokens.append(int(all_logits[-1].argmax()))
    return tokens[len(PROMPT) :], np.array(all_logits)


def test_distilgpt2_generates_the_same_tokens_from_a_fixed_cache():
    model, count = onnx.load(downloads.distilgpt2()), 30
    names = [info.name for info in model.graph.input if info.name.startswith("past.")]
    original, empty_cache = session(model), dict.fromkeys(names, np.zeros((1, 12, 0, 64), "f"))
    expected_tokens, expected_logits = _generate(
        lambda _, feed, cache: original.run(None, feed | cache), empty_cache, count
    )

    # The last step fills the cache to its end, while its one token is followed by padding that does not fit.
    capacity = len(PROMPT) + count - 1
    graph = og.load(model)
    sizes = {"batch": 1, "seq": (1, 8), "past": (0, capacity), "total": (1, capacity)}
    og.make_static(graph, sizes, cache={"past.*": "present.*"})
    static = og.to_onnx(graph)
    assert support.why_not_static(static) is None
    runner = session(static)

    def run_static(sizes, feed, cache):
        assert all(array.shape == (1, 12, capacity, 64) for array in cache.values())  # So it goes back as it is.
        return runner.run(None, support.pad_feed(static, sizes, feed | cache))

    tokens, logits = _generate(run_static, dict.fromkeys(names, np.full((1, 12, capacity, 64), np.nan, "f")), count)
    assert tokens == expected_tokens
    assert support.difference([logits], [expected_logits], 1e-4) is None
