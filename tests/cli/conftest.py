import json
import runpy

import pytest

from opgraph.cli import main
from tests.support import ROOT


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(ROOT / "examples/unet.py")

    def command(*words, status=0):
        assert main([*words[0].split(), *words[1:]]) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in words[0] else out + err

    return command
