"""A dim's label in a file is the name of one symbol, unless the user or opgraph itself made it a formula.

Exporters write labels such as "old + 1" that look like formulas but need not be true.
"""

import json
import sys

import onnx
import pytest

import opgraph as og
from opgraph.cli import main
from tests.analysis.support import assert_sound, load_and_apply
from tests.support import SHARED, grade_shapes, needs_quoted_dims, needs_shared, parse

# The mask of this decoder is labeled "old + 1", but its real length is `old + new`.
DECODER = """(float[new] x, float[old] cache, float["old + 1"] mask) => (float[?] y, int64[1] added) {
    all = Concat<axis=0>(cache, x)  y = Mul(all, mask)
    total = Shape(mask)  before = Shape(cache)  added = Sub(total, before) }"""


@needs_quoted_dims
def test_a_label_is_one_symbol_that_conditions_relate_to_the_others():
    assert_sound(DECODER, {"new": 5, "old": 3, "old + 1": 8}, {"new": 1, "old": 3, "old + 1": 4})
    sizes = og.valid_sizes(og.load(parse(DECODER)))
    assert set(sizes.symbols) == {"new", "old", "old + 1"}
    assert sizes.accepts({"new": 5, "old": 3, "old + 1": 8}) is True
    assert sizes.accepts({"new": 5, "old": 3, "old + 1": 4}) is False


@needs_quoted_dims
def test_sizes_mentions_only_a_label_that_is_not_borne_out(tmp_path, capsys):
    onnx.save(parse(DECODER), tmp_path / "m.onnx")
    assert main(["sizes", str(tmp_path / "m.onnx")]) == 0
    assert "'old + 1' is only the name of an axis" in capsys.readouterr().out
    truthful = (
        """(float[1, a] x, float[1, "2*a"] z) => (y) { twice = Concat<axis=1>(x, x)  y = Concat<axis=0>(twice, z) }"""
    )
    assert og.valid_sizes(og.load(parse(truthful))).doubtful_labels == ()


@pytest.mark.parametrize("producer", ["pytorch", "opgraph"])
@needs_quoted_dims
def test_names_and_formulas_stay_what_they_are_in_a_written_file(producer):
    model = parse(DECODER)
    model.producer_name = producer
    graph = og.load(model)
    assert ("old + 1" in graph.symbols) == (producer != "opgraph")
    assert set(og.load(og.to_onnx(load_and_apply(og.simplify, model))).symbols) == set(graph.symbols)
    graph.reshape({"mask": ["old + new"]})
    reloaded = og.load(og.to_onnx(graph))
    assert set(reloaded.symbols) == {"old", "new"} and reloaded.value("mask").shape == ["old + new"]


@needs_quoted_dims
def test_a_name_and_a_formula_may_look_alike():
    graph = og.load(parse(DECODER))
    graph.reshape({"x": ["old + 1"]})
    reloaded = og.load(og.to_onnx(graph))
    assert [reloaded.value(name).shape.evaluate({"old": 3, "old + 1": 9}) for name in ("x", "mask")] == [(4,), (9,)]


@pytest.mark.parametrize("text", ["old + 1", json.dumps({"a": 1}), json.dumps([1])])
@needs_quoted_dims
def test_a_malformed_list_of_formulas_is_refused(text):
    model = parse(DECODER)
    model.metadata_props.add(key="opgraph.formulas", value=text)
    with pytest.raises(og.errors.FormatError, match="JSON list of labels"):
        og.load(model)


@needs_shared
@pytest.mark.parametrize("name", ["optimum_gpt2", "optimum_llama", "optimum_whisper_merged"])
def test_optimum_decoders(name, monkeypatch):
    monkeypatch.syspath_prepend(SHARED / "tools")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    import oracle
    import zoo

    model, entry = zoo.load(name), zoo.index()[name]
    graph, truth = og.load(model), oracle.truth(model, entry)["shapes"]
    original, simplified = oracle.session(model), oracle.session(og.to_onnx(load_and_apply(og.simplify, model)))
    for index, (binding, feed) in enumerate(zip(entry["bindings"], oracle.feeds(entry))):
        actual_shapes = {tensor: tuple(shapes[index]) for tensor, shapes in truth.items()}
        wrong, _ = grade_shapes(graph, actual_shapes, binding)
        assert wrong == []
        assert oracle.same(simplified.run(None, feed), original.run(None, feed))
