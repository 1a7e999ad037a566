"""Tells the user why ONNX Runtime will not load a model, and what to do about it.

`info` lists the problems of the file that it is given, and a command that writes a model warns of those in its output.
`opgraph infer` is suggested only after it has been tried in memory, and has left a model without faults.
"""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from opgraph.cli.output import warn, wrap_text
from opgraph.errors import OpgraphError
from opgraph.graph import Graph
from opgraph.wording import pluralize

if TYPE_CHECKING:
    from opgraph.formats.onnx.checking.api import OnnxFile
    from opgraph.formats.onnx.checking.problems import LoadProblem

_MAX_EXAMPLES = 3  # This many problems of each kind are shown.
_INDENT = "  "
# The heading and the remedy for each `ProblemKind`.
_WORDING = {
    "declared_type": (
        "Element types that contradict their declarations",
        "Correct the declaration, or else the node. After a conversion to float16, look for a Cast with the old type.",
    ),
    "declared_shape": ("Shapes that contradict their declarations", "Correct the declaration, or remove its shape."),
    "mixed_types": ("Element types that must be equal, but differ", "Convert one of the two, or put a Cast before it."),
    "unsupported_type": (
        "Inputs of an element type that the op does not take",
        "Put a Cast before the input, or export the model at an opset that has the type.",
    ),
    "invalid_inputs": (
        "Nodes that do not fit the shapes of their inputs",
        "Correct the node, or the shape that the file declares for a tensor before it.",
    ),
    "invalid_node": (
        "Nodes that do not fit the definition of their op",
        "Correct the node, or export the model again. If its opset number was changed by hand, change it back.",
    ),
    "duplicate_node_name": ("Nodes that share a name", "Give each node a name of its own, or none."),
    "duplicate_tensor_name": ("Tensors that share a name", "Rename one of them, also in the nodes that use it."),
    "shadowed_name": ("Names that a subgraph uses again", "Rename the subgraph's tensor."),
    "node_order": ("Subgraphs or functions out of order", "Put each node after those whose outputs it needs."),
    "structure": ("Missing or circular parts", "Export the model again, or undo the edit that broke it."),
    "version": ("Versions", "Set ir_version and opset_import to what the nodes were exported for."),
    "external_data": (
        "External data",
        "Keep the complete data file in the model's folder, under the name that the model gives it.",
    ),
    "external_shape": ("Shape constants in external data", "Store small constants in the model itself."),
    "invalid_tensor": ("Damaged tensors", "Download or export the model again."),
    "custom_op": (
        "Ops that need a custom-op library",
        "Pass the library that defines them to SessionOptions.register_custom_ops_library.",
    ),
}


class LoadReport(NamedTuple):
    """The problems of a file."""

    problems: Sequence[LoadProblem] = ()
    repair: Sequence[str] = ()
    """The words after `opgraph` of a command that writes the model without its faults, if there is one."""

    @property
    def has_faults(self) -> bool:
        """Whether the model is refused even by a runtime that has its custom ops."""
        return any(problem.is_fault for problem in self.problems)

    @property
    def title(self) -> str:
        """The title of the section in `info`."""
        if self.has_faults:
            return f"ONNX Runtime will not load this model ({pluralize(len(self.problems), 'problem')})"
        return "ONNX Runtime loads this model only with a custom-op library"

    def lines(self) -> list[str]:
        """Return the first few problems of each kind, with their remedy. The command for `repair` is to follow."""
        by_kind = defaultdict[str, list["LoadProblem"]](list)
        for problem in self.problems:
            by_kind[problem.kind].append(problem)
        lines = []
        for kind, problems in by_kind.items():
            heading, remedy = _WORDING[kind]
            lines.append(f"{_INDENT}{heading}:")
            examples = _pick_examples(problems)
            for problem in examples:
                lines += wrap_text(str(problem), _INDENT * 2, max_lines=5)
            if len(examples) < len(problems):
                lines.append(f"{_INDENT * 2}... and {len(problems) - len(examples)} more; --json has all")
            if not self.repair or not problems[0].is_fault:
                lines += wrap_text(f"To fix: {remedy}", _INDENT * 2, max_lines=2)
        if self.repair:
            advice = "To fix: the command below writes a copy with the same nodes, but without these faults."
            if "declared_type" in by_kind:
                advice += " An output of the model that is listed above gets the element type that its node gives."
            lines += wrap_text(advice, _INDENT, max_lines=3, hanging=_INDENT)
        return lines

    def to_json(self) -> list[dict[str, object]]:
        """Return every problem, for the key `load_problems`."""
        return [
            {
                "kind": str(problem.kind),
                "text": str(problem),
                "node": problem.node or None,
                "tensor": problem.tensor or None,
                "scope": problem.scope or None,
                "advice": _WORDING[problem.kind][1],
                "command": shlex.join(["opgraph", *self.repair]) if self.repair and problem.is_fault else None,
            }
            for problem in self.problems
        ]


def _pick_examples(problems: Sequence[LoadProblem]) -> Sequence[LoadProblem]:
    """Return the problems to show of one kind. A text that many nodes share, such as an unknown op, comes only once."""
    if len(problems) <= _MAX_EXAMPLES + 1:
        return problems
    first_by_text: dict[str, LoadProblem] = {}
    for problem in problems:
        first_by_text.setdefault(problem.text, problem)
    return list(first_by_text.values())[:_MAX_EXAMPLES]


def report_on_graph(graph: Graph, path: Path) -> LoadReport:
    """Return the problems of the file that a graph was loaded from, whatever options have changed the graph since."""
    if _is_openvino(path):
        return LoadReport()
    from opgraph.formats.onnx.checking.api import source_problems

    report = LoadReport(source_problems(graph))
    return report._replace(repair=_find_repair(path)) if report.has_faults else report


def parse_file(path: Path) -> OnnxFile | None:
    """Return a file's ONNX model, or None if it has none. A pipe, which has been read already, has none."""
    if _is_openvino(path) or not path.is_file():
        return None
    from opgraph.formats.onnx.checking.api import OnnxFile

    try:
        return OnnxFile(path)
    except (OpgraphError, OSError):
        return None


def warn_unless_loadable(path: Path) -> None:
    """Print a warning if a model that has just been written has a fault that keeps it from loading."""
    file = parse_file(path)
    problems = [] if file is None else file.problems(check_data=False)
    if faults := [problem for problem in problems if problem.is_fault]:
        more = f", and {pluralize(len(faults) - 1, 'more problem')}" if len(faults) > 1 else ""
        warn(f"warning: {path} was written, but ONNX Runtime will not load it: {faults[0]}{more}")
        warn(f"to see what to do, run: {shlex.join(['opgraph', 'info', str(path)])}")


def _is_openvino(path: Path) -> bool:
    return path.suffix.lower() == ".xml"


def _find_repair(path: Path) -> list[str]:
    """Return the words of the `infer` command for a file, or none unless the model that it writes has no faults."""
    from opgraph.formats.api import load_path
    from opgraph.formats.onnx.checking.api import problems_when_saved
    from opgraph.passes import InferShapes

    if not path.is_file():
        return []
    try:
        graph = load_path(path, overhang=False, in_place=True)
        InferShapes().run(graph)
        if LoadReport(problems_when_saved(graph)).has_faults:
            return []
    except OpgraphError:
        return []
    return ["infer", str(path), f"{path.stem}_fixed.onnx"]
