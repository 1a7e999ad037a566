"""A program that follows the manual of an earlier release still works.

The Python examples of each released manual are read from the git history and run against today's code. A manual also
names things that no example calls. `released_names.txt` lists those that the released manuals show, with their
signatures, in the form that `surface.py` writes. Add to that file at each release, and remove nothing from it without
an upgrade step in CHANGELOG.md.
"""

import re
import runpy
import shlex
import subprocess
import tarfile

import pytest

from opgraph.cli import main
from tests.project.surface import surface
from tests.support import ROOT, needs_opset

RELEASES = {"0.1.0": "d8bf58d", "0.2.0": "e56e810"}
USAGE_ERROR = 2
# This example takes the Softmax of a thousand huge, equal scores, so its result turns on their last bit, which depends
# on the order of summation in a matrix product. The demo of later releases checks the scores themselves.
DEPENDS_ON_ROUNDING = "0.1.0/examples/demo.py"


@pytest.fixture(params=RELEASES)
def released_manual(request, tmp_path):
    """A folder with the README, docs and examples of a release."""
    archive = tmp_path / "manual.tar"
    command = ["git", "archive", "-o", archive, RELEASES[request.param], "README.md", "docs", "examples"]
    if subprocess.run(command, cwd=ROOT, capture_output=True).returncode:
        pytest.skip(f"the git history does not reach back to release {request.param}")
    with tarfile.open(archive) as files:
        files.extractall(tmp_path / request.param, filter="data")
    return tmp_path / request.param


def test_the_examples_of_a_released_manual_run(released_manual, monkeypatch):
    monkeypatch.chdir(released_manual)
    for example in sorted(released_manual.glob("examples/*.py")):
        if example != released_manual.parent / DEPENDS_ON_ROUNDING:
            runpy.run_path(example)
    pages = [released_manual / "README.md", *sorted(released_manual.glob("docs/*.md"))]
    blocks_run = 0
    for page in pages:
        names = {}
        for language, block in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL):
            if language == "python":
                exec(compile(block, page.name, "exec"), names)
                blocks_run += 1
            elif language == "console":
                run_commands(block)
    assert blocks_run > 10


def run_commands(block):
    """Run the commands for the files that they write. Their wording may have changed, but none may be misunderstood."""
    for command in re.findall(r"^\$ (.*)", block, re.MULTILINE):
        program, *words = shlex.split(command)
        if program == "opgraph":
            assert main(words) != USAGE_ERROR, command


def entries(lines):
    """Map each full name to what follows it: a signature, enum members, what it is another name for, or nothing."""
    rest_by_name, owner = {}, ""
    for line in lines:
        name, rest = re.fullmatch(r"\s*([\w.]+)(.*)", line).groups()
        if name.startswith("."):
            name = owner + name
        else:
            owner = name
        rest_by_name[name] = rest
    return rest_by_name


def parameters(signature):
    return re.findall(r"(?:[^,()]|\([^()]*\))+", signature[1:-1].replace(" ", ""))


def is_compatible(old, new):
    """Whether code that was written for the old entry works with the new one."""
    if not old:
        return True
    if old.startswith(":"):
        return set(old.split()) <= set(new.split())
    if not (old.startswith("(") and new.startswith("(")):
        return old == new
    before, after = parameters(old), parameters(new)
    # A parameter may gain a default.
    kept = [now if "=" in then else now.partition("=")[0] for then, now in zip(before, after)]
    return kept == before and all("=" in added or "*" in added for added in after[len(before) :])


@needs_opset(29)
def test_the_names_that_released_manuals_show_are_unchanged():
    today = entries(surface())
    released = entries((ROOT / "tests/project/released_names.txt").read_text().splitlines())
    assert not [name for name, old in released.items() if name not in today or not is_compatible(old, today[name])]


@pytest.mark.parametrize(
    ("new", "answer"),
    [
        ("(a, b=(1, 2))", True),
        ("(a, b=(1, 2), *, c=0)", True),
        ("(a=0, b=(1, 2))", True),
        ("(a, b=(1, 2), c)", False),
        ("(a, b=(1, 3))", False),
        ("(a, c=0, b=(1, 2))", False),
        ("(x, b=(1, 2))", False),
        ("", False),
    ],
)
def test_only_optional_arguments_may_be_added(new, answer):
    assert is_compatible("(a, b=(1, 2))", new) is answer
