"""The sizes that depend on the data: their names under options, what reports say of them, and `--inputs`."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

from opgraph.cli.app import main
from tests.support import SHARED, needs_shared

# As in a speech model, the longest of the predicted durations gives the length of the output.
SPEECH = """
speech (float[N, T] x) => (float[?, ?] audio, int64[?, ?] loud)
<int64[1] last = {1}, int64 zero = {0}, int64 one = {1}> {
    loud = NonZero(x)
    total = ReduceSum <keepdims = 0> (x, last)
    lengths = Cast <to = 7> (total)
    longest = ReduceMax <keepdims = 0> (lengths)
    frames = Range(zero, longest, one)
    times = Cast <to = 1> (frames)
    column = Unsqueeze(total, last)
    audio = Mul(column, times)
}"""
TWO_MASKS = """
masks (float[N] a, float[M] b) => (int64[?, ?] p, int64[?, ?] q) {
    p = NonZero(a)
    q = NonZero(b)
}"""
CHAIN = """
chain (float[N] x) => (float[?] y) <int64[1] first = {0}> {
    where = NonZero(x)
    flat = Squeeze(where, first)
    kept = Gather(x, flat)
    y = Unique(kept)
}"""
BRANCHES = """
branches (bool flag, float[N] x) => (float[?, ?] y) {
    y = If(flag) <
        then_branch = first () => (float[?, ?] t) { found = NonZero(x) t = Cast <to = 1> (found) },
        else_branch = second () => (float[?, ?] e) { up = Relu(x) found = NonZero(up) e = Cast <to = 1> (found) }>
}"""
HALVING = """
halving (float x) => (float y) <bool go = {1}, float two = {2}> {
    y = Loop("", go, x) <body = step (int64 i, bool c, float v) => (bool more, float half) {
        half = Div(v, two)
        more = Greater(half, two)
    }>
}"""
SHAPE_INPUTS = """
fill (int64[1] a, int64[1] b) => (float[?] p, float[?] q) {
    p = ConstantOfShape(a)
    q = ConstantOfShape(b)
}"""
SQUARE_ROOT = """
root (float[N] x) => (float[?] y) {
    shape = Shape(x)
    real = Cast <to = 1> (shape)
    root = Sqrt(real)
    side = Cast <to = 7> (root)
    y = ConstantOfShape(side)
}"""
SPEECH_INPUT = np.array([[1, 0, 2], [3, 4, 0]], np.float32)


@pytest.fixture
def report(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command on a model's text, and gives what it prints. Keywords go into in.npz."""
    monkeypatch.chdir(tmp_path)

    def run(text, command, *options, status=0, **arrays):
        onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]>{text}'), "m.onnx")
        if arrays:
            np.savez("in.npz", **arrays)
            options = (*options, "--inputs", "in.npz")
        assert main([command, "m.onnx", *options]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in options else " ".join((printed.out + printed.err).split())

    return run


def column(result, key):
    return {size["name"]: size[key] for size in result["data_sizes"]}


@pytest.mark.parametrize(
    "options", [[], ["--set", "N=1"], ["--set", "N=2,T=3"], ["--set", "N=1..4"], ["--input", "x=B,5"]]
)
@pytest.mark.parametrize("command", [["info"], ["shapes"], ["cost"], ["sizes"]])
def test_a_size_has_one_name_in_every_command_and_under_every_option(report, command, options):
    assert column(report(SPEECH, *command, *options, "--json"), "node") == {
        "reducemax_0": "longest",
        "nonzero_0": "loud",
    }


@pytest.mark.parametrize("batch", [1, 2])
def test_set_takes_the_name_together_with_input_sizes(report, batch):
    result = report(SPEECH, "shapes", "--set", f"N={batch},reducemax_0=9", "--match", "audio", "--json")
    assert result["tensors"][0]["shape"] == [batch, 9]


@pytest.mark.parametrize("batch", ["N", "2"])
def test_a_name_stays_when_a_size_is_freed(report, batch):
    fixed = SPEECH.replace("[N, T]", "[1, T]")
    assert "cast_0" in report(fixed, "info", "--json")["outputs"]["audio"]
    freed = report(fixed, "info", "--input", f"x={batch},T", "--json")
    assert column(freed, "node")["cast_0"] == "longest"


@needs_shared
@pytest.mark.parametrize("name", ["detection_filter_dynamo", "detection_filter_trace", "loop_and_if_trace"])
def test_names_in_the_corpus_keep_their_meaning_at_any_input_size(name, capsys):
    def run(command, *options):
        assert main([command, str(SHARED / f"models/{name}.onnx"), *options, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    declared = run("sizes")
    meanings = column(declared, "meaning")
    assert meanings
    for symbol in declared["symbols"]:
        for size in 20, 33:
            assert column(run("shapes", f"--set={symbol}={size}"), "meaning").items() <= meanings.items()


def test_equal_nodes_still_share_a_size_under_an_option(report):
    text = """g (int64[N] x) => (float[?] a, float[?] b) {
        m = ReduceMax(x) n = ReduceMax(x) a = ConstantOfShape(m) b = ConstantOfShape(n) }"""
    assert column(report(text, "info", "--set=N=3", "--json"), "outputs") == {"reducemax_0": ["a", "b"]}


def test_infer_writes_the_name_that_reports_show(report):
    report(SPEECH, "infer", "out.onnx", "--set", "N=1")
    assert "reducemax_0" in onnx.load("out.onnx").graph.output[0].type.tensor_type.shape.dim[1].dim_param


@pytest.mark.parametrize(
    "p, q, expected",
    [
        ("nonzero_0", "nonzero_1", ["nonzero_0", "nonzero_1"]),
        ("nonzero_1", "nonzero_0", ["nonzero_1", "nonzero_0"]),
        ("nonzero_1", "nonzero_2", ["nonzero_1", "nonzero_2"]),
        ("nonzero_1", "?", ["nonzero_1", "nonzero_0"]),
        ("?", "nonzero_0", ["nonzero_1", "nonzero_0"]),
    ],
)
def test_the_names_in_a_file_stay_even_if_they_look_like_generated_ones(report, p, q, expected):
    text = TWO_MASKS.replace("[?, ?] p", f"[1, {p}] p").replace("[?, ?] q", f"[1, {q}] q")
    for options in [], ["--set=N=5"]:
        assert column(report(text, "shapes", *options, "--json"), "node") == dict(zip(expected, "pq"))


def test_a_number_that_a_size_cannot_have_is_refused(report):
    assert "at N=4, nonzero_0=4 and assume" in report(TWO_MASKS, "cost", "--set=N=4", "--set=nonzero_0=4")
    assert "that size is at most 4" in report(TWO_MASKS, "cost", "--set=N=4", "--set=nonzero_0=5", status=2)


@pytest.mark.parametrize(
    "text, option, expected",
    [
        (TWO_MASKS, "--value=a=[1,0]", {"nonzero_1": "q"}),
        (TWO_MASKS, "--set=N=0", {"nonzero_1": "q"}),
        (SHAPE_INPUTS, "--value=a=[3]", {"parameter_1": "b"}),
        (BRANCHES, "--value=flag=false", {"nonzero_1": "found"}),
    ],
)
def test_a_name_does_not_pass_to_another_size(report, text, option, expected):
    assert expected.items() <= column(report(text, "shapes", "--json"), "node").items()
    assert column(report(text, "shapes", option, "--json"), "node") == expected


def test_a_size_that_has_gone_is_not_taken_for_another(report):
    assert "that size is 1, so leave it out" in report(
        TWO_MASKS, "cost", "--value=a=[1,0]", "--set=nonzero_0=2", status=2
    )
    assert "[1, nonzero_1]" in report(TWO_MASKS, "shapes", "--value=a=[1,0]", "--set=nonzero_0=1")
    assert "no such size" in report(BRANCHES, "cost", "--value=flag=false", "--set=nonzero_0=2", status=2)
    assert "[1, 5]" in report(BRANCHES, "shapes", "--value=flag=false", "--set=branch_0=5")


@pytest.mark.parametrize("command", [["info"], ["shapes"], ["cost"], ["sizes"], ["explain", "audio"]])
def test_reports_say_what_a_size_is_and_how_to_get_a_figure(report, command):
    text = report(SPEECH, *command)
    assert (
        "reducemax_0 is the largest element of 'lengths', from ReduceMax (output 'longest'). "
        "It decides the shape of the output 'audio'."
    ) in text
    assert "--inputs IN.npz (sample inputs, from numpy.savez), or give numbers" in text


def test_the_size_that_decides_the_output_comes_first(report):
    assert list(column(report(CHAIN, "info", "--json"), "outputs").items()) == [("unique_0", ["y"]), ("nonzero_0", [])]


def test_a_size_that_the_input_sizes_decide_is_not_blamed_on_the_data(report):
    assert "The input sizes decide it" in report(SQUARE_ROOT, "info")
    assert not any(column(report(CHAIN, "info", "--json"), "follows_from_sizes").values())


@pytest.mark.parametrize("runtime", ["opgraph", "onnxruntime"])
def test_a_run_gives_the_shapes_that_onnx_runtime_gives(report, runtime):
    result = report(SPEECH, "shapes", "--runtime", runtime, "--json", x=SPEECH_INPUT)
    shapes = {tensor["name"]: tuple(tensor["shape"]) for tensor in result["tensors"]}
    audio, loud = onnxruntime.InferenceSession("m.onnx").run(None, {"x": SPEECH_INPUT})
    assert (shapes["x"], shapes["audio"], shapes["loud"]) == ((2, 3), audio.shape, loud.shape)
    assert set(column(result, "value_from").values()) == {"run"}


@pytest.mark.parametrize("command", ["info", "cost"])
def test_costs_from_a_run_are_those_at_its_sizes(report, command):
    given = report(SPEECH, command, "--set", "N=2,T=3,reducemax_0=7,nonzero_0=4", "--json")
    assert report(SPEECH, command, "--json", x=SPEECH_INPUT)["activation_bytes"] == given["activation_bytes"]
    text = report(SPEECH, command, x=SPEECH_INPUT)
    assert "The run gave 7." in text and "The run was on in.npz" in text


def test_only_the_nodes_that_are_needed_are_run(report):
    text = "g (float[N] x, int64[2] at) => (int64[?, ?] p, float[2] q) { p = NonZero(x) q = Gather(x, at) }"
    x = np.ones(3, np.float32)
    assert column(report(text, "info", "--json", x=x, at=np.array([0, 99])), "value") == {"nonzero_0": 3}
    assert column(report(text, "info", "--json", x=x), "value") == {"nonzero_0": 3}
    assert "--inputs lacks the input 'x'" in report(text, "info", status=1, at=np.array([0, 1]))


def test_set_wins_over_the_run_and_what_follows_is_not_taken_from_it(report):
    x = np.array([1, 0, 1, 2], np.float32)
    assert column(report(CHAIN, "cost", "--set=nonzero_0=3", "--json", x=x), "value") == {"nonzero_0": 3, "unique_0": 2}
    changed = report(CHAIN, "cost", "--set=nonzero_0=1", "--json", x=x)
    assert column(changed, "value") == {"nonzero_0": 1, "unique_0": None}
    assert "--set makes it 1, though the run gave 3." in report(CHAIN, "cost", "--set=nonzero_0=1", x=x)


def test_options_that_do_not_go_with_the_run_are_refused(report):
    assert "with --set N=5, input 'x' must have" in report(SPEECH, "info", "--set", "N=5", status=2, x=SPEECH_INPUT)
    assert "--runtime is for --inputs" in report(SPEECH, "cost", "--runtime", "onnxruntime", status=2)
    assert "no runtime named" in report(SPEECH, "cost", "--runtime", "tvm", status=2, x=SPEECH_INPUT)
    assert "--emit" in report(SPEECH, "shapes", "--emit", "c", status=2, x=SPEECH_INPUT)


@pytest.mark.parametrize("runtime", ["opgraph", "onnxruntime"])
def test_a_run_measures_in_the_branch_that_it_takes(report, runtime):
    arrays = {"flag": np.array(False), "x": np.array([1, -1, 0, 2], np.float32)}
    result = report(BRANCHES, "shapes", "--runtime", runtime, "--json", **arrays)
    assert column(result, "value") == {"branch_0": 2, "nonzero_0": None, "nonzero_1": 2}


@pytest.mark.parametrize("runtime", ["opgraph", "onnxruntime"])
def test_a_run_counts_the_trips_of_a_loop(report, runtime):
    result = report(HALVING, "cost", "--runtime", runtime, "--json", x=np.float32(32))
    assert column(result, "value") == {"trips_0": 4}  # It halves 32, 16, 8 and 4.


def test_info_puts_a_given_size_into_the_outputs(report):
    assert "audio float32[N, 9]" in report(SPEECH, "info", "--set", "reducemax_0=9")


@pytest.mark.parametrize("command", ["info", "shapes"])
def test_sizes_that_decide_no_output_are_folded(report, command):
    inner = " ".join(f"m{i} = NonZero(x{i}) s{i} = ReduceMax <keepdims = 0> (m{i})" for i in range(5))
    inputs = ", ".join(f"float[N] x{i}" for i in range(6))
    text = f"g ({inputs}) => (int64[?, ?] y) {{ {inner} z = Max(s0, s1, s2, s3, s4) p = NonZero(x5) y = Add(p, z) }}"
    screen = report(text, command)
    assert screen.count("is the number of nonzero") == 1 and "nonzero elements in 'x5'" in screen
    assert "and 5 more inside the model; opgraph shapes --all" in screen
    assert report(text, "shapes", "--all").count("is the number of nonzero") == 6


def test_a_size_that_an_input_switches_points_to_value(report):
    text = """g (bool flag, float[N] x) => (float[?] y) { y = If(flag) <
        then_branch = a () => (float[?] t) { t = Concat <axis = 0> (x, x) },
        else_branch = b () => (float[?] e) { e = Relu(x) }> }"""
    assert "choose a branch, as with --value flag=false" in report(text, "shapes")
    assert "run time" not in report(text, "shapes", "--value", "flag=false")
