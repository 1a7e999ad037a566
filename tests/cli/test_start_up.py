"""The `opgraph` process imports only what its command uses, and its short cuts lose no output."""

import gc
import inspect
import os
import subprocess
import sys

import attrs
import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph.cli import output
from opgraph.progress import track
from tests.support import ROOT, is_older, parse

# Each name stands for a module and all the modules in it.
NEVER_NEEDED = """
    rich graphviz defusedxml numba onnxruntime concurrent numpy.random onnx.reference sympy.codegen sympy.physics
    opgraph.builders opgraph.nn opgraph.transforms opgraph.comparison.driver opgraph.comparison.comparator
    opgraph.analysis.codegen opgraph.analysis.receptive_fields opgraph.formats.drawing opgraph.formats.openvino
    opgraph.formats.onnx.contrib.table opgraph.formats.onnx.ml
"""
if is_older(np, "2.0"):  # It always imports this module itself.
    NEVER_NEEDED = NEVER_NEEDED.replace("numpy.random", "")
REWRITING = "opgraph.passes.pipelines opgraph.passes.rewrite opgraph.passes.canonicalize opgraph.passes.fusion"
ANALYSES = "opgraph.analysis.sizes opgraph.analysis.costs.counting opgraph.comparison"
WRITING = "opgraph.formats.onnx.writing"
# To save time, the commands of one group share a process. So each may use all that those before it do.
REPORTING_COMMANDS = {
    "sizes m.onnx": f"{REWRITING} {WRITING} opgraph.comparison opgraph.analysis.costs.report",
    "shapes m.onnx": f"{REWRITING} {WRITING} opgraph.comparison",
    "info m.onnx": f"{REWRITING} {WRITING}",
}
WRITING_COMMANDS = {"infer m.onnx out.onnx": f"{REWRITING} {ANALYSES}", "simplify m.onnx small.onnx": ANALYSES}
MODEL = """(float[N, 3, H, W] x) => (y) <int64[1] rest = {-1}> {
    pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
    batch = Shape <end = 1> (pooled)
    target = Concat <axis = 0> (batch, rest)
    y = Reshape(pooled, target)
}"""


@pytest.fixture
def python(tmp_path, monkeypatch):
    """Return a function that runs Python in a folder that holds `m.onnx`."""
    onnx.save(parse(MODEL), tmp_path / "m.onnx")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    return lambda *words: subprocess.run([sys.executable, *words], cwd=tmp_path, capture_output=True, text=True)


@pytest.mark.parametrize("commands", [REPORTING_COMMANDS, WRITING_COMMANDS])
def test_a_command_imports_only_what_it_uses(commands, python):
    script = """
import sys, opgraph.cli
for command in sys.argv[1:]:
    print(opgraph.cli.main(command.split()), *sys.modules, file=sys.stderr)"""
    lines = python("-c", script, *commands).stderr.splitlines()
    for (command, not_needed), line in zip(commands.items(), lines, strict=True):
        status, *modules = line.split()
        assert status == "0" and "onnx" in modules
        unwanted = tuple(f"{name}." for name in f"{NEVER_NEEDED} {not_needed}".split())
        assert not [module for module in modules if f"{module}.".startswith(unwanted)], command


def test_the_process_ends_as_custom_code_expects(python, tmp_path):
    (tmp_path / "my_ops.py").write_text("""
import atexit, attrs, opgraph as og

class Pool(og.ops.MaxPool):
    domain = "my"
    extra: int = 1

    def validate(self):
        log.write("never")

log = open("log.txt", "w")
log.write(" ".join(field.name for field in attrs.fields(Pool)))
atexit.register(print, "goodbye")
""")
    process = python("-m", "opgraph", "sizes", "m.onnx", "--set", "H=1", "--ops", "my_ops.py")
    assert process.returncode == 1 and process.stdout.endswith("goodbye\n")
    fields = [field.name for field in attrs.fields(og.ops.MaxPool)]
    assert "kernel" in fields and (tmp_path / "log.txt").read_text().split() == [*fields, "extra"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("buffering", [[], ["-u"]], ids=["fails at the end", "fails at once"])
def test_output_that_cannot_be_written_gives_no_traceback(buffering):
    def run(**options):
        environment = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": ""}
        command = [sys.executable, *buffering, "-m", "opgraph", "--version"]
        process = subprocess.run(command, stderr=subprocess.PIPE, text=True, env=environment, **options)
        return process.returncode, process.stderr

    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed_pipe, open("/dev/full", "wb") as full_disk:
        assert run(stdout=closed_pipe) == (141, "")
        assert run(stdout=full_disk) == (1, "opgraph: error: the output cannot be written: No space left on device\n")
    assert run(preexec_fn=lambda: os.close(1)) == (0, "")


def test_main_leaves_the_collector_as_it_was(run):
    before, frozen = (gc.isenabled(), gc.get_threshold()), gc.get_freeze_count()
    run("infer unet.onnx out.onnx")
    assert (gc.isenabled(), gc.get_threshold()) == before and gc.get_freeze_count() <= frozen


@pytest.mark.parametrize("package", [og, og.analysis, og.comparison, og.formats, og.passes])
def test_a_lazy_package_has_all_its_public_names(package):
    assert set(package.__all__) <= dict(inspect.getmembers(package)).keys()
    assert not hasattr(package, "misspelt")


def test_a_table_in_a_pipe_looks_as_rich_would_lay_it_out(capsys):
    for name in "cafe", "caf\N{LATIN SMALL LETTER E WITH ACUTE}":  # Only the second goes to Rich.
        rows = [["", name, 1], ["x", "  [N]", 1234567], ["y"]]
        output.print_table(["", "op", "count"], rows, right_aligned=["count"])
        assert capsys.readouterr().out == f"   op       count\n   {name}         1\nx    [N]  1234567\ny\n"


@pytest.mark.parametrize(("delay", "is_shown"), [(-1, True), (3600, False)])
def test_progress_bars_appear_after_a_delay(delay, is_shown, capsys, monkeypatch):
    monkeypatch.setattr(output, "_PROGRESS_DELAY_SECONDS", delay)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with output.showing_progress():
        pairs = [(a, b) for a in track([1, 2], "outer") for b in track([3, 4], "inner")]
    assert pairs == [(1, 3), (1, 4), (2, 3), (2, 4)]
    assert ("inner" in capsys.readouterr().err) == is_shown
