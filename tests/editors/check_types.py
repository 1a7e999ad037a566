"""mypy and pyright pass the examples and `correct.py`, and flag just the marked lines of `mistakes.py`."""

import json
import re
import subprocess
import sys

import pytest

from tests.support import ROOT

HERE = ROOT / "tests/editors"
FILES = [*sorted(ROOT.glob("examples/*.py")), HERE / "correct.py", HERE / "mistakes.py"]


def output_of(*arguments):
    return subprocess.run([sys.executable, "-m", *arguments, *FILES], cwd=ROOT, capture_output=True, text=True).stdout


def mypy():
    report = output_of("mypy", "--config-file=", "--check-untyped-defs", "--strict-equality", "--follow-imports=silent")
    return {(ROOT / path, int(line)): text for path, line, text in re.findall(r"(?m)^(.+):(\d+): error: (.*)", report)}


def pyright():
    found = json.loads(output_of("pyright", "--outputjson", "--pythonpath", sys.executable))["generalDiagnostics"]
    return {(ROOT / each["file"], each["range"]["start"]["line"] + 1): each["message"] for each in found}


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_just_the_mistakes_are_flagged(checker):
    lines = enumerate(FILES[-1].read_text().splitlines(), 1)
    planted = {(FILES[-1], number): line for number, line in lines if line.endswith("# wrong")}
    flagged = checker()
    problems = [f"{path.name}:{line}: {text}" for (path, line), text in flagged.items() if (path, line) not in planted]
    problems += [f"not flagged: {line}" for place, line in planted.items() if place not in flagged]
    assert len(planted) > 25 and not problems, "\n".join(problems)
