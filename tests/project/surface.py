"""Every public name, with its signature or members."""

import enum
import importlib
import inspect
import re

import opgraph as og

MODULES = (
    "analysis builders cli comparison dims errors formats formats.onnx graph nn nn.sparse ops passes transforms types"
)
MODULES += " precision ops.v1 ops.v8 ops.v14 ops.v16"


def signature(function):
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return re.sub(r"<(\w+\.\w+): [^>]*>", r"\1", str(inspect.Signature(bare)))


def describe(name, thing):
    if inspect.ismodule(thing) or not callable(thing):
        return [name]
    assert thing.__doc__, f"{name} has no docstring"
    if not inspect.isclass(thing):
        return [name + signature(thing)]
    if issubclass(thing, enum.Enum):
        return [f"{name}: {' '.join(thing.__members__)}"]
    if issubclass(thing, og.Op) and thing is not og.Op:
        return [
            f"{name}({', '.join(a.name + f'={a.default}' * (not a.required) for a in thing.declared_attributes())})"
        ]
    lines = [name + (signature(thing.__init__) if inspect.isfunction(thing.__init__) else "")]
    for owner in thing.__mro__:
        if owner.__module__.startswith("opgraph") and (owner is thing or owner is not og.Node):
            members = ((key, getattr(thing, key)) for key in vars(owner) if not key.startswith("_"))
            lines += [f"    .{key}{signature(m) if inspect.isroutine(m) and callable(m) else ''}" for key, m in members]
    return [lines[0], *sorted(set(lines[1:]))]


def surface():
    lines, seen = [], {}
    for module in ("opgraph", *(f"opgraph.{name}" for name in MODULES.split())):
        things = {key: getattr(importlib.import_module(module), key) for key in importlib.import_module(module).__all__}
        for key, thing in things.items():
            if key == getattr(thing, "__name__", None):  # its own name goes before an alias
                seen.setdefault(id(thing), f"{module}.{key}")
        for key, thing in sorted(things.items()):
            name = f"{module}.{key}"
            first = seen.setdefault(id(thing), name)
            lines += describe(name, thing) if first == name else [f"{name} = {first}"]
    return lines
