"""Defines `Float16Report`, which says what a conversion has kept in float32, and how far the outputs have moved."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from opgraph.precision.choices import Cause
from opgraph.precision.shares import Share
from opgraph.wording import format_count, join_first, pluralize

_MAX_LISTED_OPS = 4
_MAX_LISTED_NODES = 2
_MAX_LISTED_RUNS = 4
_MAX_LISTED_LIMITS = 4
_MAX_NOTES = 4
_MAX_NAME_LENGTH = 50


class KeptNode(NamedTuple):
    """A node that has stayed in float32.

    Attributes:
        name: The node's name, or that of its first output if it has none.
        op: The name of its op.
        cause: The kind of reason.
        detail: What was found at this node. It may be empty.
    """

    name: str
    op: str
    cause: Cause
    detail: str


@attrs.frozen
class Float16Report:
    """The report that `to_float16` returns. Print it for a summary."""

    changed: bool
    """False if the model had nothing in float32 to convert, and so was left as it was."""
    kept: tuple[KeptNode, ...]
    """The nodes that have stayed in float32, in the model's order."""
    weights: Share
    """How many elements of the float constants are in float16."""
    macs: Share
    """How many float multiply-accumulates are in float16, at the sizes of the last run."""
    nodes: Share
    """How many nodes that compute with floats are in float16. Casts are not counted."""
    casts: int
    """How many more casts the model has than before."""
    io: str
    """The type that the float32 inputs and outputs have now."""
    limits: tuple[str, ...]
    """The bounds and conditions on the input sizes that the conversion has relied on, such as `seq <= 512`."""
    tolerance: float
    """The error that was allowed."""
    error: float | None = None
    """The greatest of `output_errors`, or None if the model was not run."""
    output_errors: dict[str, float] = attrs.field(factory=dict)
    """For each output, the RMS of its error over its own RMS, in the worst run."""
    error_apart_from_ties: float | None = None
    """If rounding flips near ties, as in an ArgMax, the error when those are decided as in float32. Otherwise None."""
    runs: tuple[str, ...] = ()
    """A description of each run, with its sizes."""
    inputs_are_generated: bool = False
    """Whether the runs had generated inputs, and none from the caller."""
    notes: tuple[str, ...] = ()
    """Further remarks, as full sentences."""

    def __str__(self) -> str:
        if not self.changed:
            return "\n".join(["Nothing was converted, as no node computes in float32.", *self.notes])
        notes = list(self.notes[:_MAX_NOTES])
        if len(self.notes) > _MAX_NOTES:
            notes.append(f"The report's `notes` have {len(self.notes) - _MAX_NOTES} more remarks.")
        return "\n".join([*self._summary_lines(), *self._kept_lines(), *self._error_lines(), *notes])

    def as_dict(self) -> dict[str, object]:
        """Return the whole report as plain data, for JSON. That has no infinity, so such an error becomes None."""
        shares = {"weights": self.weights, "macs": self.macs, "nodes": self.nodes}
        kept = [
            {"node": node.name, "op": node.op, "cause": node.cause.name.lower(), "detail": node.detail}
            for node in self.kept
        ]
        plain = {name: {"float16": share.float16, "total": share.total} for name, share in shares.items()}
        errors = {
            "error": _finite_or_none(self.error),
            "output_errors": {name: _finite_or_none(error) for name, error in self.output_errors.items()},
        }
        return attrs.asdict(self, recurse=False) | plain | errors | {"kept": kept}

    def _summary_lines(self) -> list[str]:
        shares = {"weights": self.weights, "multiply-accumulates": self.macs, "float nodes": self.nodes}
        parts = [
            f"{_format_share(share)} of {format_count(share.total)} {noun}"
            for noun, share in shares.items()
            if share.total
        ]
        casts = f"{pluralize(abs(self.casts), 'cast')} {'added' if self.casts >= 0 else 'removed'}"
        lines = [f"In float16: {', '.join(parts) or 'nothing'}.", f"Inputs and outputs are {self.io}; {casts}."]
        if self.limits:
            lines.append(f"The conversion holds only where {join_first(self.limits, _MAX_LISTED_LIMITS)}.")
        return lines

    def _kept_lines(self) -> list[str]:
        lines = []
        for cause in Cause:
            nodes = [node for node in self.kept if node.cause is cause]
            if nodes:
                lines += [f"  because {cause.value}: {_count_ops(nodes)}", f"    {_name_examples(nodes)}"]
        return [f"Kept in float32: {pluralize(len(self.kept), 'node')}", *lines] if lines else []

    def _error_lines(self) -> list[str]:
        if self.error is None:
            return ["The error was not measured, so values that overflow or cancel may have been missed."]
        worst = max(self.output_errors, key=self.output_errors.__getitem__, default="")
        place = f" in output {_shorten(worst)}" if len(self.output_errors) > 1 and self.error else ""
        source = "generated inputs" if self.inputs_are_generated else "the given inputs"
        runs = list(dict.fromkeys(filter(None, self.runs)))
        more = "; ..." if len(runs) > _MAX_LISTED_RUNS else ""
        sizes = f": {'; '.join(runs[:_MAX_LISTED_RUNS])}{more}" if runs else ""
        lines = [
            f"Error: {_format_error(self.error)}{place}, where {_format_error(self.tolerance)} is allowed.",
            f"It was measured in {pluralize(len(self.runs), 'run')} on {source}{sizes}.",
        ]
        if self.inputs_are_generated:
            lines.append("Real data may reach other values than generated data, so give real inputs if you have any.")
        return lines


def _finite_or_none(error: float | None) -> float | None:
    return error if error is not None and math.isfinite(error) else None


def _count_ops(nodes: Sequence[KeptNode]) -> str:
    """Return text such as "2 Mul, 1 Cos and 5 other nodes"."""
    common = Counter(node.op for node in nodes).most_common(_MAX_LISTED_OPS)
    others = len(nodes) - sum(count for _, count in common)
    listed = ", ".join(f"{count} {op}" for op, count in common)
    return f"{listed} and {pluralize(others, 'other node')}" if others else listed


def _name_examples(nodes: Sequence[KeptNode]) -> str:
    """Return the names of the first few nodes, with what was found at the first."""
    names = [_shorten(node.name) for node in nodes]
    if nodes[0].detail:
        names[0] += f" ({nodes[0].detail})"
    return join_first(names, _MAX_LISTED_NODES)


def _shorten(name: str) -> str:
    """Cut off the start of a long name, since its end tells the most."""
    return name if len(name) <= _MAX_NAME_LENGTH else f"...{name[3 - _MAX_NAME_LENGTH :]}"


def _format_share(share: Share) -> str:
    """Return a share in percent. It is rounded down, so that 100% means all."""
    return f"{1000 * share.float16 // share.total / 10:g}%"


def _format_error(error: float) -> str:
    return f"{float(f'{100 * error:.2g}'):g}%" if math.isfinite(error) else "infinite"
