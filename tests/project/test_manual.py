"""Every example in the README, the docs and examples/ runs."""

import re
import runpy
import shlex

import pytest

from opgraph.cli import main
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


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


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("docs/api/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#\s]*)(?:#([^)]+))?\)", re.sub(r"(?s)```.*?```", "", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_manual_has_every_command_and_option(capsys):
    def help_of(*words):
        main([*words, "--help"])
        return capsys.readouterr().out

    text = (ROOT / "docs/commands.md").read_text()
    shared = text[text.index("## Shared options") : text.index("## Shapes")]
    for command in re.findall(r"^  (\w+)", help_of().partition("Commands:")[2], re.MULTILINE):
        row = re.search(rf"^\| `{command} .*", text, re.MULTILINE)[0]
        if "those of `fold`" in row:
            row += re.search(r"^\| `fold .*", text, re.MULTILINE)[0]
        options = set(re.findall(r"^  (--[\w-]+)", help_of(command), re.MULTILINE))
        assert set(re.findall(r"--[\w-]+", row)) <= options <= set(re.findall(r"--[\w-]+", row + shared)), command


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(path, capsys, tmp_path):
    runpy.run_path(path)
    assert capsys.readouterr().out or list(tmp_path.glob("*.onnx"))


def test_the_architecture_page_names_files_that_exist():
    paths = re.findall(r"`([a-z]+/[\w/]*(?:\.\w+)?)`", (ROOT / "docs/architecture.md").read_text())
    assert len(paths) > 30
    assert not [path for path in paths if not (ROOT / "opgraph" / path).exists() and not (ROOT / path).exists()]
