"""Conditions on the command line: `--set` on every command, and `sizes --where`."""

import pytest

import opgraph as og


def test_where_solves_for_the_input(run):
    report = run("sizes unet.onnx --json", "--where", "mask[2] == 128", "--where", "joined4[-1] <= 4")
    assert [rule["rule"] for rule in report["rules"]] == ["H == 128", "W % 16 == 0, 16 <= W <= 32"]
    assert report["examples"] and all(example["H"] == 128 for example in report["examples"])
    text = run("sizes unet.onnx --set H=64", "--where", "mask[2] >= 100", status=1)
    assert "you asked for mask[2] >= 100" in text and "none below, 112 above" in text
    assert "There is no size at which" in run("sizes unet.onnx", "--where", "mask[2] == 100", status=1)
    assert run("sizes unet.onnx --json", "--where", "mask[2] == 100", status=1)["is_empty"]


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("N=2,H==W", "[2, 3, H, H]"),
        ("H==W,W=32", "[N, 3, 32, 32]"),
        ("N<2,N>0,min(H,W)>=32,H in (16, 48)", "[1, 3, 48, W]"),
        ("H=max(W,64),N=1", "[1, 3, max(W, 64), W]"),
    ],
)
def test_set_takes_conditions_among_assignments(run, text, shape):
    run("convert unet.onnx out.onnx --set", text)
    assert str(og.load("out.onnx").inputs[0].shape) == shape


def test_a_written_model_keeps_the_condition(run):
    assert "assumes H % 64 == 0" in run("simplify unet.onnx out.onnx --set", "H % 64 == 0")
    assert "the model assumes H % 64 == 0" in run("sizes out.onnx --set H=32", status=1)
    assert "no other sizes were tried" in run("diff unet.onnx out.onnx --set N=1,W=16,H<=64")
    assert "rules out H=32" in run("run out.onnx --set H=32", status=2)


def test_sizes_judges_numbers_against_the_condition(run):
    assert "the model assumes H == W" in run("sizes unet.onnx --set H==W --set H=32 --set W=64", status=1)


@pytest.mark.parametrize("text", ["H%16==1", "H>", "Q>1", "H>9,H<9", "H>64,H=32"])
def test_a_bad_condition_is_one_error(run, text):
    assert run("shapes unet.onnx --set", text, status=2).count("\n") == 1


@pytest.mark.parametrize("option", ["--set H==W", "--set W=H", "--input N,3,S,S"])
def test_info_does_not_warn_of_axes_that_the_user_has_made_equal(run, option):
    assert "more than one axis" not in run(f"info unet.onnx {option}")


def test_a_batch_is_checked_against_runs_that_meet_the_condition(run):
    x = og.parameter("x", "float32", ["N", 3])
    og.save(og.Graph([x], [-x]), "small.onnx")
    for text in "N%2==0", "N>=3":
        assert "the same as single runs" in run(f"batch small.onnx out.onnx --check --set {text}")


def test_a_single_equals_sign_gets_the_right_spelling(run):
    assert "write ==" in run("sizes unet.onnx --where mask[2]=128", status=2)
