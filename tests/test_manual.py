"""Every example in the README, the docs and examples/ runs."""

import re
import runpy
import shlex

import pytest

from opgraph.cli import main
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")


def run_console(block, capsys):
    for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
        program, *words = shlex.split(command)
        capsys.readouterr()
        runpy.run_path(*words) if program == "python" else main(words)
        out, err = capsys.readouterr()
        assert not err and re.fullmatch(r"(.*\n)*".join(map(re.escape, expected.split("...\n"))), out), out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, capsys):
    text, names = page.read_text(), {}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(compile(block, page.name, "exec"), names)
        elif language == "console":
            run_console(block, capsys)
    assert all((page.parent / link).exists() for link in re.findall(r"\]\(([^)#]+)", text))


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(path, capsys, tmp_path):
    runpy.run_path(path)
    assert capsys.readouterr().out or list(tmp_path.glob("*.onnx"))
