"""The examples in docstrings run."""

import doctest
import importlib

import numpy as np
import pytest

import opgraph as og
from tests.support import ROOT

MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "opgraph").rglob("*.py"))
    if ">>> " in path.read_text()
]


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(importlib.import_module(name), extraglobs={"og": og, "ops": og.ops, "np": np})
    assert result.attempted
    assert not result.failed
