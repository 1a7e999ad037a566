"""This module defines the fixture with which the tests of the command line run a command."""

import json
import runpy

import pytest

from opgraph.cli import main
from tests.support import ROOT


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command in a folder that holds `unet.onnx`, and checks its exit status.

    The first argument is split into words, and any others are passed as they are. The result is the parsed output of a
    command with `--json`, and otherwise all that it prints.
    """
    monkeypatch.chdir(tmp_path)
    runpy.run_path(ROOT / "examples/unet.py")

    def command(*words, status=0):
        assert main([*words[0].split(), *words[1:]]) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in words[0] else out + err

    return command
