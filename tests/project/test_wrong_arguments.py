"""Every public function, class and method refuses an argument of the wrong kind with one clear error.

The callables are found from the packages' `__all__`. Each is called with right arguments, except that one parameter
takes each of `SAMPLES` in turn. Whatever the sample, only an `OpgraphError` may come out, and its message may not name
a private class. A sample that the parameter's annotation rules out must be refused, unless `is_converted` knows better.

A new required parameter needs an entry in `RIGHT`, unless a sample suits it. A new class that needs more to be built
goes in `INSTANCES`.
"""

import collections.abc
import enum
import functools
import importlib
import inspect
import pathlib
import re
import sys
import types
import typing

import numpy as np
import sympy

import opgraph as og
from opgraph import builders, ops, passes
from tests.project.surface import MODULES
from tests.verifying import stop_verifying


class Scene:
    """A small model and the things around it. Each call gets its own, since a call may edit them."""

    def __getattr__(self, name):
        self.x = og.parameter("x", "float32", [1, 1, "H"])
        self.value = ops.Relu()(self.x)
        self.value.name = "y"
        self.node = self.value.node
        self.graph = og.Graph([self.x], [self.value])
        return self.__dict__[name]


H = og.symbol("H")
ARRAY = np.ones((1, 1, 4), np.float32)
MODEL = og.to_onnx(Scene().graph)
PATTERN = passes.Pattern(ops.Relu, "x")


@functools.cache
def relu_stream():
    return og.make_streaming(Scene().graph, "H", 4)


def echo_step(feeds):
    return [feeds["x"], [0, 4], *(feeds[name] for name in relu_stream().states)]


SAMPLES = {
    "None": lambda s: None,
    "a str": lambda s: "relu",
    "a path": lambda s: pathlib.Path("model.onnx"),
    "a ModelProto": lambda s: MODEL,
    "a graph": lambda s: s.graph,
    "a node": lambda s: s.node,
    "a value": lambda s: s.value,
    "an op": lambda s: ops.Relu(),
    "an op class": lambda s: ops.Relu,
    "an array": lambda s: ARRAY,
    "an int": lambda s: 1,
    "a float": lambda s: 2.5,
    "a dim": lambda s: H + 1,
    "a condition": lambda s: og.dims.at_least(H, 2),
    "a list of ints": lambda s: [2],
    "a list of floats": lambda s: [2.5],
    "a list of names": lambda s: ["x"],
    "a list of values": lambda s: [s.value],
    "a list of arrays": lambda s: [ARRAY],
    "a dict of ints": lambda s: {"H": 4},
    "a dict of floats": lambda s: {"H": 4.5},
    "a set of ints": lambda s: {2},
    "a sympy symbol": lambda s: sympy.Symbol("H"),
    "a dict by value": lambda s: {s.x: ARRAY},
}

# Right arguments for required parameters, by the parameter's name or by that of the callable and the parameter.
RIGHT = {
    "sizes": lambda s: {"H": 4},
    "path": lambda s: "out.onnx",
    "draw.path": lambda s: "out.dot",
    "load.source": lambda s: MODEL,
    "evaluate.inputs": lambda s: {"x": ARRAY},
    "compare.inputs": lambda s: {"x": ARRAY},
    "tiling.tile": lambda s: {"H": 2},
    "explain.name": lambda s: "y",
    "shape_code.language": lambda s: "c",
    "op_spec.op_type": lambda s: "Relu",
    "read_node.node": lambda s: MODEL.graph.node[0],
    "read_node.inputs": lambda s: [s.x.type],
    "Graph.inputs": lambda s: [s.x],
    "Graph.outputs": lambda s: [s.value],
    "Graph.add_input.value": lambda s: og.parameter("z"),
    "Graph.bind.values": lambda s: {"x": ARRAY},
    "Graph.reshape.shapes": lambda s: {"x": [3]},
    "Graph.extract.inputs": lambda s: ["x"],
    "Graph.extract.outputs": lambda s: ["y"],
    "Graph.add_output.value": lambda s: "y",
    "Graph.__call__.values": lambda s: s.x,
    "Graph.remove_output.value": lambda s: "y",
    "Backend.run_node.node": lambda s: MODEL.graph.node[0],
    "Backend.run_node.inputs": lambda s: [ARRAY],
    "Decompose.ops": lambda s: [ops.Gelu],
    "Pattern.op": lambda s: ops.Relu,
    "Pattern.inputs": lambda s: "x",
    "rule.more": lambda s: PATTERN,
    "port": lambda s: builders.Port([1]),
    "shapes_at.node": lambda s: s.node,
    "sublayer": lambda s: og.nn.Layer(),
    "Graph.value.name": lambda s: "y",
    "Graph.rename.value": lambda s: "y",
    "Graph.replace.new": lambda s: -s.x,
    "Node.inputs": lambda s: [s.x],
    "inputs": lambda s: [s.x],
    "Node.evaluate.inputs": lambda s: [ARRAY],
    "Node.set_argument.index": lambda s: 0,
    "Node.set_argument.value": lambda s: s.x,
    "visitor": lambda s: og.AttributeVisitor(),
    "dtype": lambda s: "float32",
    "data": lambda s: ARRAY,
    "MapType.key": lambda s: og.ElementType.INT64,
    "MapType.value": lambda s: og.ElementType.FLOAT32,
    "MapSequenceType.element": lambda s: og.MapType(og.ElementType.INT64, og.ElementType.FLOAT32),
    "element": lambda s: s.x.type,
    "tensor_type": lambda s: og.Tensor([1]).type,
    "passes": lambda s: [passes.MergeDuplicates()],
    "rules": lambda s: [],
    "pattern": lambda s: PATTERN,
    "rewrite": lambda s: lambda m: None,
    "symbol": lambda s: "H",
    "opsets": lambda s: {"": 17},
    "kernel": lambda s: [2],
    "arg": lambda s: s.x,
    "region.where": lambda s: {2: range(1)},
    "Tiling.run.model": lambda s: lambda feeds: [feeds["x"]],
    "StaticShapes.run.model": lambda s: lambda feeds: [feeds["x"]],
    **dict.fromkeys(["Stream.run.model", "Stream.start.model"], lambda s: echo_step),
    "feeds": lambda s: {"x": ARRAY},
    "layer": lambda s: builders.ReLULayer("relu"),
    **dict.fromkeys(["opaque.inputs", "reduction.inputs", "scan.inputs", "scan.outputs"], lambda s: [(0, 1)]),
    "Window.sizes": lambda s: [4],
}

# An instance of each class whose constructor is not public, or not the usual way to get one.
INSTANCES = {
    "Condition": lambda s: og.dims.at_least(H, 2),
    "Dim": lambda s: H,
    "Graph": lambda s: s.graph,
    "Node": lambda s: s.node,
    "Op": lambda s: ops.Softmax(),
    "PartialShape": lambda s: s.x.shape,
    "StaticShapes": lambda s: og.make_static(s.graph, {"H": (1, 4)}),
    "Stream": lambda s: relu_stream(),
    "StreamRunner": lambda s: relu_stream().start(echo_step),
    "TensorType": lambda s: s.x.type,
    "Tiling": lambda s: og.tiling(s.graph, {"H": 4}, {"H": 2}),
    "Value": lambda s: s.value,
}

# Only opgraph calls these: the constructors of what it returns, and the methods that a subclass overrides.
CALLED_BY_OPGRAPH = re.compile(
    r"(Condition|Dim|Value|Context|Match|Attribute|OpSpec|Function|TypeInfo|AxisField|BodyCost|BranchRules|Constraint"
    r"|Explanation|NodeCost|SizeRule|Step|Summary|Comparison|Difference|Trial|PassReport|PassRun|Padding|Tile|Tiling)"
    r"|Layer|Layers|Float16Report|StaticShapes|Stream|StreamRunner|FieldPart|KeptNode|Share|Overhead|StreamedTensor"
    r"|Factor|Link|Reach(\.of)?|TensorType\.with_elements|Graph\.cached"
    r"|(Context|Match|Attribute|AttributeVisitor|Pass)\.\w+|main|Node\.attach_location"
    r"|Window\.(?!draw|output_sizes)\w+"
    r"|Op\.(?!is_a|evolve|from_visitor|visit_attributes)\w+"
)


# These are accepted although the annotation rules them out, and give no wrong result.
HARMLESS = {
    ("limit", "a float"),  # 2e9 is a number of bytes too.
    ("max_growth", "a float"),
    ("index", "a float"),  # The node has no such input.
    ("classes", "a ModelProto"),  # Python's own `issubclass` takes it.
    ("parameters", "a dict by value"),  # A generic layer's parameters are checked when its network is built.
}
# These parameters exist only because another library's interface has them.
IGNORED_PARAMETERS = {"Backend.prepare.device", "Backend.run_node.device", "opgraph.nn.Layer.dtype"}


def public_callables():
    """Return the function and the owning class of each callable by name. An inherited method is listed once."""
    found, seen = {}, set()
    for module in map(importlib.import_module, ("opgraph", *(f"opgraph.{name}" for name in MODULES.split()))):
        for thing in (getattr(module, name) for name in module.__all__):
            if inspect.isfunction(thing):
                members = {thing.__name__: (thing, None)}
            elif inspect.isclass(thing) and not issubclass(thing, enum.Enum | Exception):
                if issubclass(thing, og.Op) and thing is not og.Op:
                    continue  # tests/graph/test_call_errors.py has the calls of ops.
                members = {thing.__name__: (thing, None)}
                for name, method in inspect.getmembers(thing, inspect.isroutine):
                    if isinstance(method, functools.cached_property):  # `isroutine` accepts those too.
                        continue
                    if not name.startswith("_") or name in ("__call__", "__getitem__"):
                        members[f"{thing.__name__}.{name}"] = (getattr(method, "__func__", method), thing)
            else:
                continue
            for name, (function, owner) in members.items():
                if function not in seen and getattr(function, "__module__", "").startswith("opgraph"):
                    seen.add(function)
                    if not CALLED_BY_OPGRAPH.fullmatch(name):
                        found[name if name not in found else f"{module.__name__}.{name}"] = function, owner
    return found


def parameters_of(function, owner):
    """Return the parameters that a caller passes, with their annotations evaluated where that is possible."""
    parameters = list(inspect.signature(function).parameters.values())
    names = vars(og) | {"Graph": og.Graph, "ModelProto": type(MODEL)} | vars(sys.modules[function.__module__])
    for parameter in parameters:
        annotation = parameter.annotation
        try:
            while isinstance(annotation, str):
                annotation = eval(annotation, names)
        except (NameError, TypeError):
            annotation = object
        if parameter.name not in ("self", "cls") and parameter.kind is not parameter.VAR_KEYWORD:
            yield parameter.replace(annotation=annotation)


def fits(value, annotation):
    """Return False if the annotation rules the value out."""
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return any(fits(value, option) for option in arguments)
    if not isinstance(origin, type) or origin in (typing.Any, inspect.Parameter.empty):
        return True
    if origin is float:
        return isinstance(value, int | float)
    if origin is type:
        return isinstance(value, type)
    if not isinstance(value, (list, tuple) if origin in (list, tuple) else origin):
        return False
    if isinstance(value, dict) and len(arguments) == 2:
        return all(fits(key, arguments[0]) and fits(item, arguments[1]) for key, item in value.items())
    if issubclass(origin, collections.abc.Iterable) and arguments and origin is not np.ndarray:
        return isinstance(value, list | set) and all(fits(item, arguments[0]) for item in value)
    return True


def is_converted(value, parameter):
    """Return whether a value that the annotation rules out has one obvious meaning for this parameter."""
    annotation = parameter.annotation
    return (
        (value is None and (parameter.default is not parameter.empty or parameter.name == "name"))
        or (isinstance(value, og.Node) and fits(value.outputs[0], annotation))
        or (not isinstance(value, list | dict) and fits([value], annotation))
        or (type(value) is int and any(isinstance(x, enum.EnumType) for x in typing.get_args(annotation)))
        or (isinstance(value, int | str | sympy.Symbol) and fits(og.dim(value), annotation))
    )


def right_arguments(name, parameters, scene):
    arguments = {}
    for parameter in parameters:
        parts = [*name.split("."), parameter.name]
        keys = [".".join(parts[start:]) for start in range(len(parts) - 1)]
        if parameter.default is parameter.empty or parameter.name in ("arg", "kernel"):
            keys += [f"{parts[0]}.{parameter.name}", parameter.name]
        make = next((RIGHT[key] for key in keys if key in RIGHT), None)
        if make is None and parameter.default is parameter.empty:
            make = first_sample_for(parameter.annotation)
        if make is not None:
            arguments[parameter.name] = make(scene)
    return arguments


@functools.cache
def first_sample_for(annotation):
    scene = Scene()
    preferred = [SAMPLES["an int"], *list(SAMPLES.values())[1:]]
    return next((make for make in preferred if fits(make(scene), annotation)), SAMPLES["None"])


def call(function, parameters, arguments):
    is_variadic = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
    by_position = [
        p.name
        for p in parameters
        if p.name in arguments and p.kind is not p.KEYWORD_ONLY and (is_variadic or p.kind is p.POSITIONAL_ONLY)
    ]
    positional = [arguments.pop(name) for name in by_position]
    return function(*positional, **arguments)


def bound(name, function, owner, scene):
    """Return the callable, on an instance if it is a method."""
    if owner is None:
        return function
    method = name.rpartition(".")[2]
    if isinstance(inspect.getattr_static(owner, method), classmethod | staticmethod):
        return getattr(owner, method)
    if owner.__name__ in INSTANCES:
        return getattr(INSTANCES[owner.__name__](scene), method)
    parameters = list(parameters_of(owner, None))
    return getattr(call(owner, parameters, right_arguments(owner.__name__, parameters, scene)), method)


def use(name, result):
    """Put to use what checks its arguments only then: a generator, a decorator, or one of Paddle's layers."""
    if inspect.isgenerator(result):
        next(result, None)
    elif name == "rule":
        result(lambda match: None)
    elif re.search(r"Pool\dD$", name):
        x = np.ones((1,) + (4,) * (int(name[-2]) + 1), np.float32)
        inputs = [og.nn.SparseCooTensor.from_dense(x)] if "sparse" in name else [og.constant(x)]
        result(*inputs, *[og.constant(x, "int64")] * ("UnPool" in name))


def faults_of(name, function, owner):
    parameters = list(parameters_of(function, owner))
    for parameter in parameters:
        if f"{name}.{parameter.name}" in IGNORED_PARAMETERS:
            continue
        if parameter.annotation in (bool, bool | None):
            continue  # As everywhere in Python, anything can be tested for truth.
        for label, make in SAMPLES.items():
            scene = Scene()
            sample = make(scene)
            arguments = right_arguments(name, parameters, scene) | {parameter.name: sample}
            target = bound(name, function, owner, scene)
            try:
                use(name, call(target, parameters, arguments))
            except og.OpgraphError as error:
                private = re.search(r"\b_[A-Z]\w+|<opgraph\.[\w.]+ object|__\w+__", f"{type(error).__name__} {error}")
                fault = private and f"{type(error).__name__}: {error}"
            except Exception as error:
                fault = repr(error)
            else:
                is_right = fits(sample, parameter.annotation) or is_converted(sample, parameter)
                fault = None if is_right or (parameter.name, label) in HARMLESS else "accepted"
            if fault:
                yield parameter.name, label, fault


CALLABLES = public_callables()


def test_wrong_kinds_are_refused_clearly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stop_verifying(monkeypatch)
    faults = [
        f"{name}({parameter}={label}): {fault}"
        for name, (function, owner) in CALLABLES.items()
        for parameter, label, fault in faults_of(name, function, owner)
    ]
    assert not faults, "\n".join(faults)


def test_the_sweep_finds_the_callables_and_their_faults():
    assert {"evaluate", "Graph.replace", "ValidSizes.accepts", "Network.add_layer", "MaxPool2D"} <= CALLABLES.keys()

    def careless(graph: og.Graph, count: int = 1):
        return graph.nodes

    faults = {(parameter, label): fault for parameter, label, fault in faults_of("careless", careless, None)}
    assert faults["graph", "a path"].startswith("AttributeError")
    assert faults["count", "a float"] == "accepted"
    assert ("graph", "a graph") not in faults
