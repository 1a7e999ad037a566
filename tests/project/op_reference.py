"""Writes `opgraph/ops/__init__.pyi` and the table in `docs/ops.md` from the op classes."""

import enum
import inspect
import subprocess
import sys
import textwrap

import opgraph as og
from opgraph import ops
from opgraph.formats.onnx.reading.definitions import input_names
from opgraph.graph.signatures import UNLIMITED
from opgraph.ops.pooling.adaptive import AdaptivePool

CLASSES = {
    name: kind
    for name in sorted(ops.__all__, key=str.lower)
    if isinstance(kind := getattr(ops, name), type) and issubclass(kind, og.Op)
}
_ACCEPTED = {
    "int": "SupportsIndex",
    "float": "SupportsFloat",
    "bool": "bool | int",
    "string": "str",
    "ints": "Iterable[SupportsIndex]",
    "floats": "Iterable[SupportsFloat]",
    "strings": "Iterable[str]",
    "tensor": "Tensor | ArrayLike",
    "graph": "Graph",
    "object": "object",
}
_HEAD = '''"""What type checkers see of the ops. `make docs` writes this file from their classes."""

# mypy: disable-error-code="override, misc, overload-overlap"

from collections.abc import Iterable, Sequence
from typing import Literal, SupportsFloat, SupportsIndex, overload

from numpy.typing import ArrayLike

from opgraph.graph import Graph, Operand, Value
from opgraph.types import Tensor
from opgraph.types.element_type import DTypeLike
from opgraph.ops import v1, v8, v14, v16
from opgraph.ops.pooling import PadType, RoundingType, Window
'''


def _accepted(attribute):
    """All that the constructor converts to the attribute's type."""
    if attribute.type is og.ElementType:
        text = "DTypeLike | int"
    else:
        text = f"{attribute.type.__name__} | str" if attribute.kind == "enum" else _ACCEPTED[attribute.kind]
    return f"{text} | None" if attribute.optional and text != "object" else text


def _supplies(spelling):
    sample = "a" if "str" in spelling.annotation else 1
    return spelling.fields([sample] * 2 if spelling.annotation.startswith("Sequence") else sample).keys()


def _methods(name, signatures):
    mark = "    @overload\n" * (len(signatures) > 1)
    return "".join(f"{mark}    def {name}(self, {parameters}) -> {result}: ...\n" for parameters, result in signatures)


def _constructor(kind):
    """One overload, and one more for each spelling that can stand in for a required attribute."""
    required = {a.name for a in kind.declared_attributes() if a.required}
    types = {a.name: _accepted(a) for a in kind.declared_attributes()}
    types |= {name: spelling.annotation for name, spelling in kind.attribute_aliases.items()}
    if issubclass(kind, AdaptivePool):  # Its constructor also takes a size that is symbolic or a tensor.
        types["output_size"] += " | Operand | None"
    stand_ins = {name: required & _supplies(spelling) for name, spelling in kind.attribute_aliases.items()}
    stand_ins = {name: fields for name, fields in stand_ins.items() if fields}
    signatures = []
    for needed in required, *(required - fields | {name} for name, fields in stand_ins.items()):
        names = [name for name in types if name in needed or name not in {*required, *stand_ins}]
        parameters = [f"{name}: {types[name]}" + " = ..." * (name not in needed) for name in names]
        signatures.append((", ".join(["*", *parameters]) if parameters else "", "None"))
    return _methods("__init__", signatures)


def _result(kind):
    """Where the attributes decide how many outputs there are, one `Value` stands for them: it can be unpacked."""
    if kind is ops.Split:
        return "tuple[Value, ...]"
    try:
        count = kind.default_output_count(kind)
    except AttributeError:
        count = 1
    return f"tuple[{', '.join(['Value'] * count)}]" if count > 1 else "Value"


def _spelt_inputs(kind):
    """Our names for the inputs and, where they differ, ONNX's."""
    ours = list(kind.declared_inputs().names)
    theirs = [*input_names(kind), *ours[len(input_names(kind)) :]][: len(ours)]
    return [ours] if theirs == ours or len(set(theirs)) < len(theirs) else [ours, theirs]


def _call(kind):
    declared, signatures = kind.declared_inputs(), []
    for names in _spelt_inputs(kind):
        inputs = [f"{x}: Operand" + " | None = ..." * (at >= declared.min_count) for at, x in enumerate(names)]
        if kind.is_a((ops.Loop, ops.Scan)):
            inputs = [text.replace(": Operand", ": Operand | None") if "None" not in text else text for text in inputs]
        start = ", ".join(
            [*inputs, f"*{declared.variadic}: Operand | None" if declared.variadic else "*", "name: str = ..."]
        )
        if kind.outputs[1] == 1:
            signatures.append((f"{start}, outputs: Literal[1] | None = ...", "Value"))
        elif _result(kind) == "Value":
            signatures.append((f"{start}, outputs: Literal[1] | None = ...", "Value"))
            signatures.append((f"{start}, outputs: int", "tuple[Value, ...]"))
        else:
            signatures.append((f"{start}, outputs: None = ...", _result(kind)))
            signatures += [(f"{start}, outputs: Literal[1]", "Value")] * (kind.outputs[0] <= 1)
            signatures.append((f"{start}, outputs: int", "tuple[Value, ...]"))
    return _methods("__call__", signatures)


def _summary(kind):
    return " ".join(inspect.getdoc(kind).partition("\n\n")[0].split())


def _ruff(text, *arguments):
    command = [sys.executable, "-m", "ruff", *arguments, "--stdin-filename", inspect.getfile(ops) + "i"]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def stub():
    imports, calls, classes = set(), {}, []
    for name, kind in CLASSES.items():
        if name != kind.__name__:
            continue
        package, _, module = kind.__module__.rpartition(".")
        alias = "_" + kind.__module__.removeprefix("opgraph.").removeprefix("ops.").replace(".", "_")
        imports.add(f"from {package} import {module} as {alias}")
        caller = calls.setdefault(_call(kind), f"_CalledLike{name}")
        summary = "\n    ".join(textwrap.wrap(_summary(kind), 110))
        classes.append(f'class {name}({caller}, {alias}.{name}):\n    """{summary}"""\n\n{_constructor(kind)}')
    names = textwrap.indent(textwrap.fill(", ".join(f'"{name}"' for name in ops.__all__) + ",", 116), "    ")
    parts = [
        _HEAD + "\n".join(sorted(imports)) + "\n",
        f"__all__ = [\n{names}\n]  # fmt: skip\n",
        *(f"class {name}:\n{methods}" for methods, name in calls.items()),
        *classes,
        *(f"{name} = {kind.__name__}" for name, kind in CLASSES.items() if name != kind.__name__),
    ]
    return _ruff(_ruff("\n".join(parts), "check", "--fix-only", "--select", "I,F401"), "format")


def _attribute_text(attribute):
    if attribute.required:
        return f"**`{attribute.name}`**: {attribute.kind}"
    default = attribute.default
    if default in (None, ()):
        return f"`{attribute.name}`: {attribute.kind}"
    return f"`{attribute.name}={default.name.lower() if isinstance(default, enum.Enum) else default!r}`"


def reference_rows():
    for name, kind in CLASSES.items():
        if name != kind.__name__:
            yield [name, f"Another name for {kind.__name__}.", "", "", ""]
            continue
        attributes = ", ".join(map(_attribute_text, kind.declared_attributes()))
        if kind.attribute_aliases:
            attributes += f"; also spelt {', '.join(f'`{spelling}`' for spelling in kind.attribute_aliases)}"
        declared = kind.declared_inputs()
        inputs = [f"**`{x}`**" if at < declared.min_count else f"`{x}`" for at, x in enumerate(declared.names)]
        inputs += [f"`*{declared.variadic}`"] * bool(declared.variadic)
        least, most = kind.outputs
        outputs = str(least) if least == most else f"{least} or more" if most == UNLIMITED else f"{least} to {most}"
        yield [name, _summary(kind).replace("|", "\\|"), attributes, ", ".join(inputs), outputs]
