"""Every example in the README, the docs and examples/ runs."""

import re
import runpy
import shlex

import pytest

from opgraph.cli import main
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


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
    groups = re.findall(r"^(\w.*):\n((?:  [a-z].*\n)+)", help_of(), re.MULTILINE)
    commands = [line.split()[0] for _, lines in groups for line in lines.splitlines()]
    assert commands == re.findall(r"^\| `(\w+) (?:MODEL|IN|A)\b", text, re.MULTILINE) and "info" in commands
    assert [title for title, _ in groups] == re.findall(r"^### (.*)", text, re.MULTILINE)[: len(groups)]
    for command in commands:
        row = re.search(rf"^\| `{command} .*", text, re.MULTILINE)[0]
        if "those of `fold`" in row:
            row += re.search(r"^\| `fold .*", text, re.MULTILINE)[0]
        options = set(re.findall(r"^  (--[\w-]+)", help_of(command), re.MULTILINE))
        assert set(re.findall(r"--[\w-]+", row)) <= options <= set(re.findall(r"--[\w-]+", row + shared)), command


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(path, capsys, tmp_path):
    runpy.run_path(path)
    assert capsys.readouterr().out or list(tmp_path.glob("*.onnx"))


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_the_pages_for_developers_name_files_that_exist(page):
    paths = re.findall(r"`([a-z]+/[\w/]*(?:\.\w+)?)`", (ROOT / page).read_text())
    assert len(paths) > 15
    assert not [path for path in paths if not (ROOT / "opgraph" / path).exists() and not (ROOT / path).exists()]


def test_contributing_lists_every_make_target():
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"`make ([a-z-]+)", (ROOT / "CONTRIBUTING.md").read_text())) == set(targets)
