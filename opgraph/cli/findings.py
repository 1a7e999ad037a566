"""What deserves a user's attention in a model, and the command that deals with each."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from opgraph.analysis import ValidSizes
from opgraph.cli.output import counted, unknown_ops
from opgraph.comparison.inputs.flags import find_flags
from opgraph.comparison.inputs.repeated_labels import repeated_labels, separate_shapes
from opgraph.graph import Graph
from opgraph.graph.inference.model import depends_on_data
from opgraph.types import ValueType
from opgraph.types.value_types import dims_in, inner_tensor_type


class Finding(NamedTuple):
    text: str
    words: list[str]  # of the command

    @property
    def command(self) -> str:
        return shlex.join(["opgraph", *self.words])


def findings(graph: Graph, valid: ValidSizes, path: Path) -> Iterator[Finding]:
    model = str(path)
    if unknown := unknown_ops(graph):
        text = f"Unknown ops, in {counted(unknown.total(), 'node')}: {', '.join(unknown)}. Define them in a file:"
        yield Finding(text, ["info", model, "--ops", "ops.py"])
    unshaped = [value.name for value in graph.required_inputs if value.shape.rank is None]
    if unshaped:
        yield Finding(
            f"The input {unshaped[0]!r} has no shape. Declare it:", ["info", model, "--input", f"{unshaped[0]}=N,3,H,W"]
        )
    if repeated := repeated_labels(graph):
        yield _repeated_label(graph, repeated, model)
    flags = find_flags(graph)
    if flags:
        name, (value, *_) = next(iter(flags.items()))
        text = f"The value of {' and '.join(map(repr, flags))} chooses a branch. See one by itself:"
        yield Finding(text, ["info", model, "--value", f"{name}={str(value).lower()}"])
    types = {value: value.type for inner in graph.walk() for node in inner.nodes for value in node.outputs}
    distinct = set(types.values())
    dependent, unknown_types = set(filter(_depends_on_data, distinct)), set(filter(_is_lost, distinct))
    if from_data := [value for value, kind in types.items() if kind in dependent]:
        text = f"The sizes of {counted(len(from_data), 'tensor')} depend on data, from {from_data[0].node} on. Why:"
        yield Finding(text, ["explain", model, from_data[0].name])
    lost = [value for value, kind in types.items() if kind in unknown_types]
    if lost and not unknown and not unshaped:
        text = f"The shapes of {counted(len(lost), 'tensor')} are not all known, from {lost[0].node} on. Why:"
        yield Finding(text, ["explain", model, lost[0].name])
    if fixed := [f"{name}={size}" for name, size in valid.fixed.items()]:
        text = f"Declared dynamic, but only one size works: {', '.join(fixed)}. Make that plain to runtimes:"
        yield Finding(text, ["simplify", model, "out.onnx", "--set", ",".join(fixed)])
    for label in valid.doubtful_labels[:1]:
        text = f"The label {label!r} reads as a formula that the model does not bear out. See what it needs:"
        yield Finding(text, ["sizes", model])
    if defaults := len(graph.inputs) - len(graph.required_inputs):
        text = f"Weights are listed as inputs ({defaults}), which keeps them from being folded. Make them constants:"
        yield Finding(text, ["simplify", model, "out.onnx", "--freeze-defaults"])


def _repeated_label(graph: Graph, repeated: dict[str, str], model: str) -> Finding:
    label, name = next(iter(repeated.items()))
    text = (
        f"The label {label!r} stands twice in the input {name!r}, so those axes are taken to have one size. "
        "If they may differ, name them apart:"
    )
    shapes = separate_shapes(graph, repeated)
    options = [word for name, dims in shapes.items() for word in ("--input", f"{name}={','.join(map(str, dims))}")]
    return Finding(text, ["info", model, *options])


def _depends_on_data(kind: ValueType) -> bool:
    return any(depends_on_data(symbol) for dim in dims_in(kind) for symbol in dim.variables)


def _is_lost(whole: ValueType) -> bool:
    """A branch that cannot run has no types, and does not count."""
    kind = inner_tensor_type(whole)
    return kind.dtype != "dynamic" and (kind.known_dims is None or not all(dim.is_known for dim in kind.dims))
