"""Compares the activation functions of two models directly, over nearly the whole range of their element type.

Relu and Relu6 agree on anything that comes out of a normalisation, so running two whole models may never tell them
apart. But a chain of elementwise nodes with scalar constants is a function of one number. It can be taken out of its
model and evaluated at any points, such as 8, where those two differ.
"""

from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.comparison.dependence import constant_data
from opgraph.comparison.differences import element_errors, flatten_result
from opgraph.errors import OpgraphError
from opgraph.graph import Graph, Node, Value, evaluate, parameter
from opgraph.ops.common.arrays import finite_range
from opgraph.types import Array

_LEAST_EXPONENT = -10  # The smallest points that are tried are 2 to this power, and its negative.


class Activation(NamedTuple):
    """A chain of elementwise nodes that computes one function of a float tensor, such as Relu followed by Min with 6.

    Attributes:
        operand: The tensor that the first node reads.
        nodes: The chain. Each node reads the result of the one before it, and otherwise only scalar constants.
    """

    operand: Value
    nodes: list[Node]

    @property
    def result(self) -> Value:
        return self.nodes[-1].outputs[0]

    def evaluate_at(self, points: Array) -> Array:
        """Return the function's values at these points, by building and running a copy of the chain."""
        x = parameter("x", self.operand.dtype, points.shape)
        result = x
        for node in self.nodes:
            arguments: list[Value | Array | None] = []
            for value in node.inputs:
                scalar = constant_data(value)
                if value is None:
                    arguments.append(None)
                elif scalar is not None:
                    arguments.append(scalar.numpy().reshape(()))
                else:
                    arguments.append(result)
            result = node.op(*arguments)
        return np.asarray(evaluate(Graph([x], [result]), {"x": points})[result.name])


def find_activation(node: Node) -> Activation | None:
    """Return the longest activation that starts at this node, or None if the node cannot be part of one."""
    operand = _sole_operand(node)
    if operand is None:
        return None
    activation = Activation(operand, [node])
    while not activation.result.is_output:
        users = {user for user, _ in activation.result.uses}
        if len(users) != 1:
            break
        (user,) = users
        if _sole_operand(user) is None:
            break
        activation.nodes.append(user)
    return activation


def _sole_operand(node: Node) -> Value | None:
    """Return the one float tensor that an elementwise node reads, if its other inputs are all constant scalars.

    The node must also keep that tensor's element type. For any other node the result is None.
    """
    if not (node.op.is_elementwise or node.op.is_a(ops.Clip)) or not node.outputs[0].dtype.is_float:
        return None
    non_constants = set()
    for value in node.inputs:
        if value is None:
            continue
        tensor = constant_data(value)
        if tensor is None:
            non_constants.add(value)
        elif tensor.size != 1:
            return None
    if len(non_constants) != 1:
        return None
    (operand,) = non_constants
    return operand if operand.dtype is node.outputs[0].dtype else None


def find_differing_point(first: Activation, second: Activation, tolerance: float | None) -> float | None:
    """Return the first of the points ..., 1, -1, 2, -2, 4, ... at which two activations give different finite numbers.

    The result is None if there is no such point, or if an activation cannot be evaluated.
    """
    dtype = first.operand.dtype.numpy
    greatest_exponent = int(np.log2(float(finite_range(dtype)[1])))
    powers = 2.0 ** np.arange(_LEAST_EXPONENT, greatest_exponent - 1)  # These stop a little short of overflow.
    points = np.stack([powers, -powers], axis=1).ravel().astype(dtype)
    try:
        expected, actual = flatten_result(first.evaluate_at(points)), flatten_result(second.evaluate_at(points))
    except OpgraphError:
        return None
    errors = element_errors(expected, actual)
    # A rewrite may multiply the constants in another order. A large operand magnifies the rounding error of that, so
    # errors are measured against the operand.
    scales = np.maximum(np.abs(points.astype(np.float64)), 1)
    is_rounding = errors <= expected.allowed_error(tolerance, scales)
    differing = points[np.isfinite(errors) & ~is_rounding]
    return float(differing[0]) if differing.size else None
