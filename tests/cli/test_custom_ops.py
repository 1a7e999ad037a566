"""The commands load custom ops from a file given by `--ops`, or from an installed package.

Each test uses an op domain of its own, because an op stays registered for the rest of the process.
"""

from pathlib import Path

import onnx
import pytest

from opgraph.cli import main
from tests.cli.test_commands import COMMANDS
from tests.support import parse

# This is the source of a file that defines one custom op. A test expects `decompose` to return on line 10.
SOURCE = """
from __future__ import annotations
import opgraph as og

class Twice(og.Op):
    domain = "{domain}"
    axis: int = 0

    def decompose(self, x):
        return og.ops.Concat(axis=self.axis)(x, x)
"""


@pytest.fixture
def domain(request, tmp_path, monkeypatch):
    """Write `my ops.py` and a `model.onnx` that uses its op, and return their domain, which is the test's name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    name = request.node.originalname
    onnx.save(parse(f"(float[N] x) => (y) {{ y = {name}.Twice(x) }}", domains=f', "{name}": 1'), "model.onnx")
    Path("my ops.py").write_text(SOURCE.format(domain=name), "utf-8-sig")
    return name


def install_plugin(name, module):
    """Make the current folder look as if it held a package whose `opgraph.ops` entry point is `module`."""
    Path(f"{name}-1.dist-info").mkdir()
    Path(f"{name}-1.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    Path(f"{name}-1.dist-info/entry_points.txt").write_text(f"[opgraph.ops]\n{name} = {module}\n")


def test_ops_from_a_file(domain, capsys):
    assert main(["shapes", "model.onnx"]) == 0 and "unknown op" in capsys.readouterr().err
    assert main(["shapes", "model.onnx", "--ops", "my ops.py"]) == 0
    out, err = capsys.readouterr()
    assert "[2*N]" in out and not err


def test_a_package_beside_a_broken_one(domain, capsys):
    Path("my ops.py").rename("twice_plugin.py")
    install_plugin("broken", "no_such_module")
    install_plugin("twice", "twice_plugin")
    assert main(["shapes", "model.onnx"]) == 0
    out, err = capsys.readouterr()
    assert "[2*N]" in out and "'broken'" in err and "unknown op" not in err


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "no such file"), ("def (", "SyntaxError"), ("\n1 / 0", "line 2: ZeroDivisionError"), ("\0", "null")],
)
def test_a_bad_file(domain, capsys, text, message):
    if text is not None:
        Path("bad.py").write_text(text)
    assert main(["shapes", "model.onnx", "--ops", "bad.py"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "--ops bad.py" in line and message in line


def test_a_fault_in_an_op(domain, capsys):
    Path("my ops.py").write_text(SOURCE.format(domain=domain).replace("self.axis", "self.axes"))
    assert main(["shapes", "model.onnx", "--ops", "my ops.py"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "my ops.py, line 10: AttributeError" in line


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_takes_the_ops_option(command, capsys):
    assert main([command, "--help"]) == 0 and "--ops FILE.py" in capsys.readouterr().out
