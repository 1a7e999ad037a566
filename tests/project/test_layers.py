"""The structure of the source: imports go downward, and no layer uses what another keeps private."""

import ast
import graphlib
import importlib
import inspect
import re
import subprocess
import sys
from collections import defaultdict
from typing import NamedTuple

from tests.support import ROOT

LAYERS = [
    "errors lazy progress wording",
    "arguments",
    "dims",
    "types",
    "graph",
    "ops",
    "passes",
    "conversion",
    "analysis",
    "formats",
    "nn builders comparison transforms",
    "precision",
    "cli",
    "__init__ __main__",
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names.split()} | {"__version__": -1}
# Each module that imports from a higher layer, with that layer. docs/architecture.md gives the reasons.
UPWARD_IMPORTS = {
    ("opgraph.graph.array_methods", "ops"),
    ("opgraph.graph.node", "ops"),
    ("opgraph.graph.size_inputs", "ops"),
    ("opgraph.graph.calling", "formats"),
    ("opgraph.graph.graph", "formats"),
    ("opgraph.graph.target", "formats"),
    ("opgraph.ops.onnx_defined", "formats"),
}
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text())
    for path in (ROOT / "opgraph").rglob("*.py")
}


def layer_of(name):
    return name.split(".")[1]


def is_private(name):
    return name.startswith("_") and not name.endswith("_")


class Import(NamedTuple):
    module: str
    name: str  # The full name of what is imported, such as "opgraph.graph.node.Node".
    when: str  # This is "load" at the top of a module, "call" inside a function, or "type checking".


def imports_in(module):
    pending = [(node, "load") for node in TREES[module].body]
    while pending:
        node, when = pending.pop()
        if isinstance(node, ast.Import):
            yield from (Import(module, alias.name, when) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            yield from (Import(module, f"{node.module}.{alias.name}", when) for alias in node.names)
        elif isinstance(node, ast.If) and ast.unparse(node.test) in ("TYPE_CHECKING", "_typing.TYPE_CHECKING"):
            pending += [(child, "type checking") for child in node.body]
            pending += [(child, when) for child in node.orelse]
        else:
            when = "call" if isinstance(node, ast.FunctionDef) else when
            pending += [(child, when) for child in ast.iter_child_nodes(node)]


IMPORTS = [entry for module in TREES for entry in imports_in(module)]
OWN_IMPORTS = [entry for entry in IMPORTS if entry.name.startswith("opgraph.")]
ACROSS_LAYERS = [entry for entry in OWN_IMPORTS if layer_of(entry.name) != layer_of(entry.module)]


def source_of(entry):
    """The module that an import reads from, as a key of TREES; None for a stub."""
    parent = entry.name.rpartition(".")[0]
    candidates = entry.name, f"{entry.name}.__init__", parent, f"{parent}.__init__"
    return next((name for name in candidates if name in TREES), None)


def goes_upward(entry):
    return LEVELS[layer_of(entry.name)] >= LEVELS[layer_of(entry.module)]


def test_imports_go_downward_but_for_a_few_inside_functions():
    upward = [entry for entry in ACROSS_LAYERS if goes_upward(entry)]
    assert not [entry for entry in upward if entry.when == "load"]
    assert {(entry.module, layer_of(entry.name)) for entry in upward} == UPWARD_IMPORTS


def test_of_the_formats_only_drawing_uses_the_analyses():
    users = {entry.module for entry in ACROSS_LAYERS if layer_of(entry.name) == "analysis"}
    assert {module.split(".")[2] for module in users if layer_of(module) == "formats"} == {"drawing"}


def test_no_modules_import_each_other_as_they_load():
    graphlib.TopologicalSorter(dependencies(entry for entry in OWN_IMPORTS if entry.when == "load")).prepare()


def test_only_the_graph_layer_has_an_import_circle_of_any_kind():
    """Op, Node, Value and Graph refer to each other by nature. Nothing else may, even inside a function."""
    elsewhere = [entry for entry in OWN_IMPORTS if layer_of(entry.module) == layer_of(entry.name) != "graph"]
    graphlib.TopologicalSorter(dependencies(elsewhere)).prepare()


def dependencies(imports):
    needs = defaultdict(set)
    for entry in imports:
        if source_of(entry) != entry.module:
            needs[entry.module].add(source_of(entry))
    return needs


def test_an_init_file_holds_no_code():
    definitions = [
        (module, node.name)
        for module, tree in TREES.items()
        for node in tree.body
        if module.endswith("__init__") and isinstance(node, ast.FunctionDef | ast.ClassDef)
    ]
    assert not definitions


def test_every_module_says_what_it_is_for():
    assert not [module for module, tree in TREES.items() if not ast.get_docstring(tree)]


def test_peers_are_not_imported():
    assert not [entry for entry in IMPORTS if entry.name.partition(".")[0] in ("openvino", "torch")]
    assert {layer_of(entry.module) for entry in IMPORTS if entry.name == "onnxruntime"} == {"comparison"}


def test_no_layer_imports_what_another_keeps_private():
    assert not [entry for entry in ACROSS_LAYERS if any(map(is_private, entry.name.split(".")))]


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
                    private = set(filter(is_private, vars(kind))) - {"_abc_impl"}  # Every abstract class has that.
                    assert not private & vars(base).keys(), (kind, base)


def test_only_the_onnx_format_sees_protos():
    users = {entry.module for entry in IMPORTS if entry.name.partition(".")[0] in ("onnx", "google")}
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
