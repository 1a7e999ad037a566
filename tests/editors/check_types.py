"""Both mypy and pyright accept the examples and `correct.py`, and flag just the marked lines of `mistakes.py`."""

import json
import re
import subprocess
import sys

import pytest

from tests.support import ROOT

HERE = ROOT / "tests/editors"
MISTAKES = HERE / "mistakes.py"
# These are the files that the type checkers read.
FILES = [*sorted(ROOT.glob("examples/*.py")), HERE / "correct.py", MISTAKES]


def output_of(*arguments):
    """Run a Python module on FILES and return what it prints."""
    return subprocess.run([sys.executable, "-m", *arguments, *FILES], cwd=ROOT, capture_output=True, text=True).stdout


def mypy():
    """Return mypy's error messages, by path and line number."""
    report = output_of("mypy", "--config-file=", "--check-untyped-defs", "--strict-equality", "--follow-imports=silent")
    errors = re.findall(r"(?m)^(.+):(\d+): error: (.*)", report)
    return {(ROOT / path, int(line)): text for path, line, text in errors}


def pyright():
    """Return pyright's messages, by path and line number."""
    report = json.loads(output_of("pyright", "--outputjson", "--pythonpath", sys.executable))
    messages = {}
    for diagnostic in report["generalDiagnostics"]:
        line = diagnostic["range"]["start"]["line"] + 1  # pyright counts lines from 0.
        messages[ROOT / diagnostic["file"], line] = diagnostic["message"]
    return messages


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_just_the_mistakes_are_flagged(checker):
    lines = enumerate(MISTAKES.read_text().splitlines(), 1)
    marked = {(MISTAKES, number): line for number, line in lines if line.endswith("# wrong")}
    flagged = checker()
    problems = [f"{path.name}:{line}: {text}" for (path, line), text in flagged.items() if (path, line) not in marked]
    problems += [f"not flagged: {line}" for location, line in marked.items() if location not in flagged]
    assert len(marked) > 25 and not problems, "\n".join(problems)
