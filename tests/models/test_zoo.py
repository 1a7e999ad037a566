"""These tests run the checks of `zoo.py` on a sample of the zoo. `make real-models` runs them on all of it."""

import pytest

import opgraph as og
from tests.models import zoo
from tests.support import corpus, needs_shared

pytestmark = needs_shared
# These models of the zoo are checked in every test run.
SAMPLE = ["conformer", "optimum_gpt2", "genai_qwen2_int4", "runtime_bert_int4", "runtime_resnet_qlinear"]


@pytest.mark.parametrize("check", [zoo.check_shapes_and_sizes, zoo.check_evaluation, zoo.check_simplify])
@pytest.mark.parametrize("name", SAMPLE)
def test_model(name, check):
    check(name)


def test_rules_as_a_person_would_write_them():
    rules = og.valid_sizes(og.load(zoo.load("swinir")[0])).rules
    assert list(map(str, rules)) == ["N >= 1", "H % 8 == 0, H >= 8", "W % 8 == 0, W >= 8"]


@pytest.mark.parametrize(
    "form", ["bert_fused", "bert_int4", "bert_int8", "resnet_fused", "resnet_qdq", "resnet_qlinear"]
)
def test_a_fused_or_quantized_model_costs_what_its_source_does(form):
    source, truth = corpus(f"{form.partition('_')[0]}_trace")
    cost, source_cost = (og.cost(og.load(model)) for model in (zoo.load(f"runtime_{form}")[0], source))
    assert all(cost.at(sizes)["macs"] == source_cost.at(sizes)["macs"] for sizes in truth["bindings"])


def test_a_decoder_fits_a_screen(tmp_path, capsys, monkeypatch):
    zoo.check_screens(zoo.load("genai_qwen2_int4")[0], tmp_path, capsys, monkeypatch)


def test_typical_sizes_of_a_decoder_are_not_degenerate():
    sizes = og.valid_sizes(og.load(zoo.load("optimum_gpt2")[0])).typical()
    new, past = sizes["sequence_length"], sizes["past_sequence_length"]
    assert min(new, past) >= 16 and sizes["past_sequence_length + 1"] == new + past
