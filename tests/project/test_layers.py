"""The shape of the source: imports go downward, layers keep to each other's open names, and types are real."""

import ast
import graphlib
import importlib
import importlib.util
import inspect
import re
import subprocess
import sys
from collections import defaultdict

from tests.support import ROOT

LAYERS = [
    "errors progress",
    "dims",
    "types",
    "graph",
    "ops",
    "passes",
    "conversion",
    "formats analysis",
    "nn builders comparison transforms",
    "cli",
    "__init__ __main__",
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names.split()} | {"__version__": -1}
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text())
    for path in (ROOT / "opgraph").rglob("*.py")
}


def layer_of(name):
    return name.split(".")[1]


def is_private(name):
    return name.startswith("_") and not name.endswith("_")


def imports(module):
    """The full name of all that a module imports, also inside functions and for type checking only."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (f"{base}.{alias.name}" for alias in node.names)


def from_other_layers():
    for module in TREES:
        for name in imports(module):
            assert name.partition(".")[0] not in ("openvino", "torch")
            assert name != "onnxruntime" or module == "opgraph.comparison.model_pair"
            if name.startswith("opgraph.") and layer_of(name) != layer_of(module):
                yield module, name


def test_imports_go_downward():
    assert not [pair for pair in from_other_layers() if LEVELS[layer_of(pair[1])] >= LEVELS[layer_of(pair[0])]]


def test_no_layer_imports_what_another_keeps_private():
    assert not [pair for pair in from_other_layers() if any(map(is_private, pair[1].split(".")))]


def defined_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            yield node.attr


def used_attributes(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and is_private(node.attr):
            yield node.attr
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr", "setattr"):
            yield from (
                name.value for name in node.args[1:2] if isinstance(name, ast.Constant) and is_private(name.value)
            )


def test_no_layer_uses_an_attribute_that_another_keeps_private():
    defined = defaultdict(set)
    for module, tree in TREES.items():
        defined[layer_of(module)].update(defined_names(tree))
    named_tuples = {"_replace", "_make", "_fields"}
    foreign = [
        (module, name)
        for module, tree in TREES.items()
        for name in used_attributes(tree)
        if name not in defined[layer_of(module)] | named_tuples
    ]
    assert not foreign


def test_no_class_overrides_what_another_layer_keeps_private():
    for name in (name.removesuffix(".__init__") for name in TREES if not name.endswith("__main__")):
        for _, kind in inspect.getmembers(importlib.import_module(name), inspect.isclass):
            for base in kind.__mro__[1:] if kind.__module__ == name else ():
                if base.__module__.startswith("opgraph.") and layer_of(base.__module__) != layer_of(name):
                    assert not set(filter(is_private, vars(kind))) & vars(base).keys(), (kind, base)


def test_the_only_import_circle_in_the_graph_layer_is_that_of_node_and_value():
    modules = {name for name in TREES if layer_of(name) == "graph" and not name.endswith("__init__")}
    needs = {
        module: {each for name in imports(module) for each in (name, name.rpartition(".")[0])} & modules
        for module in modules
    }
    needs["opgraph.graph.value"].remove("opgraph.graph.node")
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) == len(modules)


def test_only_the_onnx_format_sees_protos():
    users = {module for module in TREES for name in imports(module) if name.partition(".")[0] in ("onnx", "google")}
    assert {module for module in users if ".formats.onnx." not in module} <= {"opgraph.formats.api"}


def test_any_is_rare():
    text = "".join(path.read_text() for path in (ROOT / "opgraph").rglob("*.py"))
    assert 60 * len(re.findall(r"\bAny\b", text)) < text.count("\n")


def test_import_is_light():
    heavy = {"onnx", "numba", "ml_dtypes", "rich", "typer", "graphviz", "onnxruntime"}
    script = f"import sys; from opgraph import *; print(*{heavy} & sys.modules.keys())"
    assert not subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip()


def test_the_list_of_commands_needs_none_of_the_library():
    heavy = {"numpy", "sympy", "onnx", "rich.table", "opgraph.graph"}
    script = f"import sys, opgraph.cli; opgraph.cli.main(['--help']); print('loaded', *{heavy} & sys.modules.keys())"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, text=True).stdout
    assert "simplify" in printed
    assert printed.splitlines()[-1] == "loaded"


def test_a_plain_import_reaches_every_layer():
    script = "import opgraph as og; print(og.graph.Target, og.types.Tensor, og.dims.prove, og.errors.ShapeError)"
    subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
