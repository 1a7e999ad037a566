"""Imports go downward only, and heavy libraries wait until they are needed."""

import ast
import importlib.util
import subprocess
import sys

from tests.support import ROOT

LAYERS = [
    "errors progress",
    "dims",
    "types",
    "graph",
    "ops",
    "passes",
    "formats analysis",
    "nn builders",
    "cli",
    "__init__ __main__",
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names.split()} | {"__version__": -1}


def test_imports_go_downward():
    for path in (ROOT / "opgraph").rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                base = (
                    importlib.util.resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1])) + "."
                    if isinstance(node, ast.ImportFrom)
                    else ""
                )
                for package, layer, *_ in (f"{base}{alias.name}.".split(".") for alias in node.names):
                    assert package not in ("onnxruntime", "openvino", "torch")
                    assert package != "opgraph" or layer == parts[1] or LEVELS[layer] < LEVELS[parts[1]], (path, layer)


def test_import_is_light():
    heavy = {"onnx", "numba", "ml_dtypes", "rich", "typer", "graphviz"}
    script = f"import sys; from opgraph import *; print(*{heavy} & sys.modules.keys())"
    assert not subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip()
