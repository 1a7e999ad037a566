"""Tests the ops on strings and tokens against ONNX Runtime, where `onnx`'s reference evaluator differs from it."""

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from tests.support import op_names, parse, run_ort

# TEXTS is plain ASCII. ACCENTS has characters whose case, class or spacing depends on the implementation.
TEXTS = np.array(["A b", "a", "", "  a  b ", "a,,b", "12"], object)
ACCENTS = np.array(["straße", "é", "٣", "a\tb"], object)
# These are the attributes of a TfIdfVectorizer with two unigrams and two bigrams.
GRAMS = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 1, "ngram_counts": [0, 2]}
GRAMS |= {"pool_int64s": [1, 2, 1, 2, 2, 2], "ngram_indexes": [3, 0, 4, 1], "weights": [0.5, 2.0, 3.0, 7.0]}


def assert_equal(actual, expected):
    """Assert that two lists of arrays are exactly equal in element type, shape and contents."""
    for result, reference in zip(actual, expected, strict=True):
        assert (result.dtype, result.shape, result.tolist()) == (reference.dtype, reference.shape, reference.tolist())


def outputs_of(op, x):
    """Apply an op, and return its outputs as a list, however many there are."""
    results = op(x)
    return list(results) if isinstance(results, tuple) else [results]


@pytest.mark.parametrize(
    ("op", "data", "can_fold"),
    [
        (ops.StringNormalizer(case_change_action="UPPER", stopwords=["A"], locale="C"), TEXTS, True),
        (ops.StringNormalizer(stopwords=["a"], is_case_sensitive=True, locale="C"), TEXTS[None, 1:2], True),
        (ops.StringNormalizer(case_change_action="UPPER", locale="C.UTF-8"), ACCENTS, False),
        (ops.StringSplit(delimiter=","), TEXTS, True),
        *((ops.StringSplit(maxsplit=limit), TEXTS, True) for limit in (None, 0, 1)),
        (ops.StringSplit(), ACCENTS, False),
        (ops.RegexFullMatch(pattern=r"\w+"), np.concatenate([TEXTS, ACCENTS]), False),
        *(
            (ops.TfIdfVectorizer(mode=mode, **GRAMS), np.int64([[1, 2, 2, 1], [2, 0, 2, 0]]), True)
            for mode in ("TF", "IDF", "TFIDF")
        ),
    ],
    ids=lambda x: getattr(x, "name", ""),
)
def test_kernels_and_folding(op, data, can_fold):
    x = og.parameter("x", og.constant(data).dtype, data.shape)
    graph = og.Graph([x], outputs_of(op, x))
    expected = run_ort(graph, {"x": data})
    assert_equal(og.evaluate(graph, {"x": data}).values(), expected)
    fixed = og.Graph([], outputs_of(op, og.constant(data)))
    og.fold_constants(fixed)
    assert op.can_fold(og.constant(data).tensor) == can_fold
    assert_equal(run_ort(fixed, {}), expected)


@pytest.mark.parametrize(("pattern", "text"), [("[[:alpha:]]+", "a"), (r"\pL", "a"), ("a$\n", "a\n"), ("(?i)É", "é")])
def test_a_pattern_that_python_reads_differently_is_refused(pattern, text):
    x = og.parameter("x", "string", [1])
    with pytest.raises(og.errors.EvaluationError, match="RE2"):
        og.evaluate(og.Graph([x], [ops.RegexFullMatch(pattern=pattern)(x)]), {"x": np.array([text], object)})


def test_an_op_of_the_reference_evaluator_is_not_folded():
    text = """() => (float[1] y, float[1] sums) <float rate = {0.5}, int64 step = {0}, float[1] x = {1}> {
        y, sums = ai.onnx.preview.training.Adagrad(rate, step, x, x, x)
    }"""
    graph = og.load(parse(text, domains=', "ai.onnx.preview.training": 1'))
    og.fold_constants(graph)
    assert op_names(graph) == ["Adagrad"]


@pytest.mark.parametrize("rows", ["N", None])
@pytest.mark.parametrize("stopwords", [None, ["a"]])
def test_a_matrix_of_strings_may_have_a_dynamic_first_dim_that_is_one(rows, stopwords):
    x = og.parameter("x", "string", [rows, "C"])
    graph = og.Graph([x], [ops.StringNormalizer(stopwords=stopwords, locale="C")(x)])
    expected = [np.array([[text for text in TEXTS if text not in (stopwords or ())]], object)]
    assert graph.outputs[0].shape[0] == 1
    assert_equal(og.evaluate(graph, {"x": TEXTS[None]}).values(), expected)
    assert_equal(run_ort(graph, {"x": TEXTS[None]}), expected)
    with pytest.raises(og.OpgraphError):
        og.evaluate(graph, {"x": TEXTS.reshape(2, 3)})
    with pytest.raises(Exception, match="Squeeze"):
        run_ort(graph, {"x": TEXTS.reshape(2, 3)})


@pytest.mark.parametrize("shape", [[], [2, "C"], [1, 1, "C"]])
def test_string_normalizer_refuses_other_shapes(shape):
    with pytest.raises(og.errors.ShapeError, match="StringNormalizer"):
        ops.StringNormalizer()(og.parameter("x", "string", shape))
