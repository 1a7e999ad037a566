"""Tests nested pass managers, their reports, and the messages for arguments of the wrong kind."""

import pytest

import opgraph as og
from opgraph import errors, ops, passes
from opgraph.passes import Const, Decompose, Pattern, Rewriter, Rule, find_matches
from tests.support import op_names


def chain(*op_list):
    value = x = og.parameter("x", "float32", ["N"])
    for op in op_list:
        value = op(value)
    return og.Graph([x], [ops.Abs()(value)])


def drop_last(graph, op_class):
    """Remove the node before the last one, if it is of this class."""
    value = graph.outputs[0].node.inputs[0]
    if value.made_by(op_class):
        graph.replace(value, value.node.inputs[0])


def drop_neg(graph):
    drop_last(graph, ops.Neg)


class DropRelu(og.Pass):
    def run(self, graph):
        drop_last(graph, ops.Relu)  # Returning None must not end the search for a fixed point.


def test_nested_managers_reach_a_fixed_point_and_report_every_run():
    graph = chain(ops.Neg(), ops.Relu(), ops.Neg(), ops.Neg())
    manager = og.PassManager([og.PassManager([drop_neg], fixed_point=True), DropRelu()], fixed_point=True)
    report = manager.run(graph)
    assert op_names(graph) == ["Abs"]
    assert [run.changed for run in report.runs] == [True, True, False, True, True, False, False, False, False]
    rows = [line.split()[:3] for line in str(report).splitlines()]
    assert rows == [["pass", "runs", "changed"], ["drop-neg", "6", "3"], ["drop-relu", "3", "1"]]
    assert not manager.run(graph)
    assert repr(manager) == "<PassManager <PassManager drop-neg, to a fixed point>, drop-relu, to a fixed point>"


@pytest.mark.parametrize("inner_repeats", [True, False])
def test_a_nested_pass_that_never_settles_is_named(inner_repeats):
    class Restless:
        def run(self, graph):
            return True

    inner = og.PassManager([drop_neg, Restless()], fixed_point=inner_repeats, max_rounds=2)
    with pytest.raises(errors.LimitError, match=f"after {2 if inner_repeats else 3} rounds.*: restless$"):
        og.PassManager([inner], fixed_point=True, max_rounds=3).run(chain())


RULE = Rule(Pattern(ops.Neg), lambda match: None)


@pytest.mark.parametrize(
    ("mistake", "right_call"),
    [
        (lambda: og.PassManager([passes.FoldConstants]), "PassManager([FoldConstants()])"),
        (lambda: og.PassManager(passes.FoldConstants()), "PassManager([RemoveDeadNodes()])"),
        (lambda: og.PassManager([RULE]), "Rewriter([my_rule])"),
        (lambda: og.PassManager([passes.simplify_passes()]), "*simplify_passes()"),
        (lambda: og.PassManager([passes.simplify_passes]), "*simplify_passes()"),
        (lambda: og.PassManager([chain()]), "PassManager([RemoveDeadNodes()"),
        (lambda: og.PassManager(["fold-constants"]), "PassManager([RemoveDeadNodes()"),
        (lambda: og.PassManager([], max_rounds=None), "max_rounds=100"),
        (lambda: og.PassManager([]).run("model.onnx"), "og.load("),
        (lambda: og.simplify("model.onnx"), "og.simplify(og.load("),
        (lambda: og.fold_constants(og.to_onnx(chain())), "og.load("),
        (lambda: og.infer_shapes(chain().outputs[0]), "og.infer_shapes("),
        (lambda: og.simplify(chain(), skip=[passes.FoldConstants]), "skip=['fold-constants']"),
        (lambda: og.simplify(chain(), max_growth="1M"), "max_growth="),
        (lambda: Rewriter(RULE), "Rewriter([my_rule])"),
        (lambda: Rewriter([drop_neg]), "@rule(pattern)"),
        (lambda: Rewriter([RULE], RULE), "Rewriter([first_rule, second_rule]"),
        (lambda: Rule(Pattern(ops.Neg), ops.Relu()), "Rule(pattern, lambda match:"),
        (lambda: Rule(Pattern(ops.Add, "a", "b"), drop_last), "def drop_last(match)"),
        (lambda: Pattern("Relu"), "Pattern(ops.Relu"),
        (lambda: Pattern(ops.Add, ops.Neg), "Pattern(ops.Neg"),
        (lambda: Pattern(ops.TopK, bind=["a", "b"]), "bind=("),
        (lambda: Pattern(og.Op, only=ops.Relu), "only=lambda"),
        (lambda: Const(1.0), "Const('weights')"),
        (lambda: find_matches(Pattern(ops.Neg), chain()), "find_matches(og.load(path), pattern)"),
        (lambda: find_matches(chain(), ops.Neg), "Pattern(ops.Relu"),
        (lambda: Decompose(ops.Gelu()), "Decompose([ops.Gelu"),
        (lambda: Decompose(["Gelu"]), "Decompose([ops.Gelu"),
    ],
)
def test_a_wrong_kind_of_argument_gets_the_right_call(mistake, right_call):
    with pytest.raises(errors.ArgumentTypeError) as caught:
        mistake()
    assert right_call in str(caught.value)
