"""Runs a model so that two runs can be compared, and measures how far their results are apart."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np

from opgraph.comparison.float_types import masked_elements
from opgraph.graph import Graph, Node, evaluate
from opgraph.graph.execution.interpreter import running_nodes_with
from opgraph.graph.execution.kernels import run_kernel
from opgraph.types import Array, ElementType
from opgraph.types.tensor import Datum

_LEAST_NORM = 1e-30  # This stands in for the norm of an expected result that is all zeros.


class Run:
    """One run of a model, in which random ops draw the same numbers as in any other run of it or of its conversion.

    A subclass overrides `run_node` to watch or to change what the nodes compute. That reaches into subgraphs too.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._draw_count = 0

    def outputs(self, feed: Mapping[str, object]) -> dict[str, Any]:
        """Run the model, and return its outputs by name. Arrays for float16 inputs may be given in float32."""
        feed = dict(feed)
        for value in self.graph.inputs:
            data = feed.get(value.name)
            if value.dtype is ElementType.FLOAT16 and is_float32(data):
                with np.errstate(all="ignore"):
                    feed[value.name] = data.astype(np.float16)
        nodes = {node for inner in self.graph.walk() for node in inner.nodes}

        def dispatch(node: Node, inputs: Sequence[Datum]) -> Sequence[Datum]:
            # Any other node is part of an op's decomposition, which is not converted on its own.
            return self.run_node(node, inputs) if node in nodes else Run.run_node(self, node, inputs)

        with running_nodes_with(dispatch):
            return evaluate(self.graph, feed)

    def run_node(self, node: Node, inputs: Sequence[Datum]) -> Sequence[Datum]:
        """Compute a node's outputs from the data of its operands."""
        op = node.op
        if not op.deterministic and op.field_values().get("seed", 0) is None:
            self._draw_count += 1
            op = op.evolve(seed=self._draw_count)
        return run_kernel(op, inputs, len(node.outputs))


def is_float32(data: object) -> TypeGuard[Array]:
    """Return whether something is a float32 array."""
    return isinstance(data, np.ndarray) and data.dtype == np.float32


def rounded(data: Datum) -> Datum:
    """Return float32 data as float16 would hold it, but still typed float32. Other data is returned as it is."""
    if isinstance(data, list):
        return [rounded(item) for item in data]
    return data.astype(np.float16).astype(np.float32) if is_float32(data) else data


def arrays_in(data: object) -> list[Array]:
    """Return the arrays in a tensor, a sequence, a map or an optional."""
    if isinstance(data, list | tuple):
        return [array for item in data for array in arrays_in(item)]
    if isinstance(data, dict):
        return arrays_in(list(data.values()))
    return [] if data is None else [np.asarray(data)]


def relative_error(found: object, expected: object) -> float:
    """Return the root mean square of the difference, as a share of that of the expected data.

    The error is infinite if a shape differs, or if a finite number is lost. Where the expected data is not finite, it
    is not compared. For a sequence, this gives the error of the worst tensor.

    The fill value of a mask, such as -1e9 among logits, would dwarf any error in the other elements. So those are also
    compared on their own, and the greater error counts.
    """
    found_arrays, expected_arrays = arrays_in(found), arrays_in(expected)
    if [x.shape for x in found_arrays] != [x.shape for x in expected_arrays]:
        return math.inf
    return max(map(_array_error, found_arrays, expected_arrays), default=0.0)


def _array_error(found: Array, expected: Array) -> float:
    if expected.dtype.kind in "OSU":
        return 0.0 if np.array_equal(found, expected) else math.inf
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    is_finite = np.isfinite(expected)
    if not is_finite.all():
        found, expected = found[is_finite], expected[is_finite]
    if not np.isfinite(found).all():
        return math.inf
    error = _relative_norm(found, expected)
    is_masked = masked_elements(expected, found)
    return max(error, _relative_norm(found[~is_masked], expected[~is_masked])) if is_masked.any() else error


def _relative_norm(found: Array, expected: Array) -> float:
    return float(np.linalg.norm(found - expected)) / max(float(np.linalg.norm(expected)), _LEAST_NORM)
