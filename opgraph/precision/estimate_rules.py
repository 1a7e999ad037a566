"""How each kind of op changes the estimate of a tensor's magnitude.

Most ops need no rule of their own. Their traits say which inputs they only move, or their decomposition is followed.
The rules here are for arithmetic, for the ops that bound their result, and for sums, whose lengths come from the op's
description of its axes.
"""

import math
from collections.abc import Callable, Sequence

from opgraph import ops
from opgraph.graph import Node, Op, Value
from opgraph.graph.axes import FactorKind
from opgraph.graph.axis_map import axis_map_if_ranked
from opgraph.graph.op_table import OpTable
from opgraph.precision.estimates import (
    MAX_TERMS,
    ORDINARY,
    UNBOUNDED,
    Estimate,
    Origin,
    Source,
    is_pairwise,
    lengths_of,
    strongest,
    tensor_type_of,
)

Rule = Callable[[Node, Sequence[Estimate]], Estimate]
"""Takes a node and an estimate for each input that is present, and returns the estimate for its outputs."""

RULES: OpTable[Rule] = OpTable()

PERIODIC = (ops.Sin, ops.Cos, ops.Tan, ops.Mod)
SOFTMAXES = (ops.Softmax, ops.LogSoftmax)
SATURATING = (ops.Tanh, ops.Sigmoid, ops.HardSigmoid, ops.Erf, ops.Atan, ops.Softsign, ops.Sign, ops.Exp, ops.Expm1)
NORMALIZATIONS = (
    *(ops.LayerNormalization, ops.RMSNormalization, ops.InstanceNormalization, ops.GroupNormalization),
    *(ops.MeanVarianceNormalization, ops.LRN),
)
_MAX_COORDINATES = 3  # A product over so few terms combines coordinates with frequencies, and is not a layer.


def _source(inputs: Sequence[Estimate]) -> Source:
    return max((x.source for x in inputs), default=Source.LAYERS)


def _scalar(value: Value | None) -> float | None:
    """Return the number in a tensor of one element, if it is known."""
    if value is None or not tensor_type_of(value).is_constant:
        return None
    array = tensor_type_of(value).to_array()
    return float(array.item()) if array.size == 1 else None


def _raised(number: float, exponent: float) -> float:
    return math.exp(max(min(math.log(number) * exponent, 200), -200)) if number else 0.0


# Ops whose result is as large as an input.


def any_of(inputs: Sequence[Estimate]) -> Estimate:
    """Return the estimate for a tensor that holds elements of all these."""
    if len(inputs) == 1:
        return inputs[0]
    magnitude = max((x.magnitude for x in inputs), default=1.0)
    epsilons = [x.epsilon for x in inputs if x.epsilon is not None]
    is_exact = bool(inputs) and all(x.is_exact for x in inputs)
    lead = strongest(x for x in inputs if not x.is_small or x.magnitude == magnitude)
    return Estimate(_source(inputs), magnitude, lead.origin, lead.is_tentative, is_exact, min(epsilons, default=None))


@RULES.register(ops.Identity, ops.Cast, ops.CastLike, ops.Neg, ops.Abs, ops.Relu, ops.Floor, ops.Ceil, ops.Round)
@RULES.register(ops.ReduceMax, ops.ReduceMin, ops.TopK, ops.Trilu, ops.Compress, ops.Dropout, ops.Unique)
def _like_first(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    return inputs[0]


@RULES.register(ops.ReduceMean, ops.GlobalAveragePool, ops.AvgPool, ops.AdaptiveAvgPool, ops.ReduceLogSumExp)
@RULES.register(ops.Resize, ops.Upsample, ops.GridSample, ops.RoiAlign, ops.MaxRoiPool, ops.BatchNormalization)
def _average(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    return inputs[0]._replace(is_exact=False, source=max(inputs[0].source, min(_source(inputs), Source.INPUTS)))


@RULES.register(ops.Where)
def _where(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    return any_of(inputs[1:])._replace(source=_source(inputs))


@RULES.register(ops.ScatterElements, ops.ScatterND)
def _scatter(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    result = any_of([inputs[0], inputs[2]])._replace(source=_source(inputs))
    if node.attributes["reduction"] != "add" or result.needs_float32:
        return result
    # All the updates may go to one place, but they are usually spread out.
    return summed(result, max(lengths_of(node.inputs[2]), default=1))._replace(is_tentative=True)


@RULES.register(ops.Add, ops.Sub, ops.Sum)
def _add(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    result = any_of(inputs)
    if result.source <= Source.SIZES or result.is_exact:
        return result._replace(magnitude=sum(x.magnitude for x in inputs))
    return result


@RULES.register(ops.Max, ops.Min)
def _extremum(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    sign = 1 if node.op.is_a(ops.Max) else -1
    reached = [x for x, value in zip(inputs, node.inputs) if not _is_far_limit(value, sign)]
    return any_of(reached or inputs)


def _is_far_limit(limit: Value, sign: int) -> bool:
    """Return whether a lower (1) or upper (-1) limit lies beyond ordinary data, and so makes nothing larger."""
    return (_scalar(limit) or 0) * sign < -1


@RULES.register(ops.Clip)
def _clip(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    x, *limits = inputs
    present = [(value, sign) for value, sign in zip(node.inputs[1:], (1, -1)) if value is not None]
    result = any_of([x, *(limit for limit, (value, sign) in zip(limits, present) if not _is_far_limit(value, sign))])
    if len(limits) == 2 and all(math.isfinite(_scalar(value) or 0) for value, _ in present):
        result = result._replace(magnitude=min(result.magnitude, max(limit.magnitude for limit in limits)))
    return result._replace(is_exact=all(each.is_exact for each in inputs))


# Ops that bound their result.


@RULES.register(*SATURATING, ops.Sin, ops.Cos, ops.Tan, ops.Asin, ops.Acos, ops.Atanh, ops.Hardmax)
def _bounded(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    return Estimate(inputs[0].source)


@RULES.register(ops.Log, ops.Log1p, ops.Asinh, ops.Acosh, ops.ReduceLogSum)
def _logarithm(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    return Estimate(inputs[0].source, max(abs(math.log(inputs[0].magnitude or 1)), 1))


@RULES.register(ops.Mod)
def _remainder(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    is_exact = all(x.is_exact for x in inputs) or node.outputs[0].dtype.is_integer
    return inputs[1]._replace(source=_source(inputs), is_exact=is_exact, epsilon=None)


@RULES.register(*NORMALIZATIONS, ops.LSTM, ops.GRU, ops.RNN)
def _normalized(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    return ORDINARY


@RULES.register(ops.Softmax)
def _softmax(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    # Equal probabilities underflow from about 100,000 positions on. A pooling may get that many. Attention is taken
    # not to, as it would need a score for each pair of positions, or a cache of keys and values for each head.
    output = node.outputs[0]
    is_attention = is_pairwise(output) or len(lengths_of(output)) >= 4
    return Estimate(Source.LAYERS, 1 / count_terms(node), Origin.PROBABILITIES, is_tentative=is_attention)


@RULES.register(ops.Exp)
def _exponential(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    argument = node.inputs[0]
    return _softmax(argument.node, inputs) if argument.made_by(ops.LogSoftmax) else _bounded(node, inputs)


@RULES.register(ops.LogSoftmax)
def _log_softmax(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    return inputs[0]._replace(is_exact=False) if inputs[0].is_large else ORDINARY  # A masked element stays very low.


# Products and powers.


@RULES.register(ops.Mul)
def _multiply(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    a, b = inputs
    lead = strongest([a, b])
    origin, is_tentative = lead.origin, lead.is_tentative
    has_data = any(x.source >= Source.INPUTS and x.origin is not origin and not x.is_exact for x in (a, b))
    if has_data and origin is Origin.POSITION:
        origin = Origin.SCALED  # Data has few digits to begin with, so only the range matters from here on.
    elif has_data and origin is Origin.INTEGER_INPUT:
        others = [x for x in (a, b) if x.origin is not origin]  # The input is a mask, in all likelihood.
        origin, is_tentative = others[0].origin, others[0].is_tentative
    epsilon = None
    for x, factor in (a, b), (b, a):
        if x.epsilon is not None and factor.source is Source.CONSTANTS and factor.magnitude:
            epsilon = x.epsilon * factor.magnitude
    return Estimate(
        _source([a, b]), a.magnitude * b.magnitude, origin, is_tentative, a.is_exact and b.is_exact, epsilon
    )


def _power(x: Estimate, exponent: float, value: Value) -> Estimate:
    """Return the estimate for a power of a value whose estimate is `x`."""
    magnitude = _raised(x.magnitude, exponent)
    if exponent < 0 and x.origin in (Origin.NONE, Origin.CONSTANT) and math.prod(lengths_of(value)) != 1:
        magnitude = 1.0  # The least element would decide, and it is not known.
    epsilon = None if x.epsilon is None else _raised(x.epsilon, exponent)
    return x._replace(magnitude=magnitude, is_exact=False, epsilon=epsilon)


@RULES.register(ops.Sqrt, ops.Reciprocal, ops.Pow)
def _powers(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    exponent = _scalar(node.inputs[1]) if node.op.is_a(ops.Pow) else 0.5 if node.op.is_a(ops.Sqrt) else -1
    if exponent is None or not math.isfinite(exponent):
        return Estimate(_source(inputs))
    return _power(inputs[0], exponent, node.inputs[0])


@RULES.register(ops.Div)
def _divide(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    dividend, divisor = inputs
    if divisor.origin is Origin.INTEGER_INPUT and divisor.magnitude <= MAX_TERMS < dividend.magnitude:
        return Estimate(_source(inputs))  # The input holds the lengths that a sum or a position is divided by.
    result = _multiply(node, [dividend, _power(divisor, -1, node.inputs[1])])
    if node.outputs[0].dtype.is_integer:
        return result._replace(magnitude=max(result.magnitude, 1), is_exact=dividend.is_exact)
    output = node.outputs[0]
    if (
        divisor.is_large
        and result.is_small
        and is_pairwise(output)
        and result.magnitude * max(lengths_of(output)) > 0.1
    ):
        # This is a Softmax, written out.
        return Estimate(result.source, result.magnitude, Origin.PROBABILITIES, is_tentative=True)
    return result


# Sums.


def count_terms(node: Node, kinds: Sequence[FactorKind] = (FactorKind.REDUCTION, FactorKind.SCAN)) -> float:
    """Return how many elements of its first input a node combines into one result, at most."""
    inputs = [None if value is None else tensor_type_of(value) for value in node.inputs]
    axes = axis_map_if_ranked(node.op, inputs, [tensor_type_of(value) for value in node.outputs])
    if axes is None or not (axes.links or any(factor.kind in kinds for factor in axes.factors)):
        # It is not known which axes are combined. In a product, the shortest operand sets a limit.
        operands = node.inputs[:2] if is_product(node.op) else node.inputs[:1]
        return max(min(math.prod(lengths_of(value)) for value in operands), 1)
    count = 1.0
    for factor in axes.factors:
        lengths = [lengths_of(node.inputs[place.tensor])[place.axis] for place in factor.inputs]
        if factor.kind in kinds:
            count *= min((length for length in lengths if length > 1), default=1)  # An axis of 1 may be broadcast.
    return count


def summed(x: Estimate, count: float) -> Estimate:
    """Return the estimate for a sum of `count` elements."""
    magnitude = x.magnitude * count
    if x.origin is Origin.PROBABILITIES:
        return x._replace(magnitude=min(magnitude, 1))
    if x.is_large or (x.origin is Origin.INTEGER_INPUT and magnitude <= MAX_TERMS / 2):
        return x._replace(magnitude=magnitude)
    is_count = x.is_exact or x.origin is Origin.INTEGER_INPUT
    return x._replace(magnitude=magnitude, origin=Origin.POSITION if is_count else Origin.SUM, is_tentative=False)


@RULES.register(ops.ReduceSum, ops.ReduceL1, ops.CumSum)
def _sum(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    return summed(inputs[0], count_terms(node))


@RULES.register(ops.ReduceSumSquare, ops.ReduceL2)
def _sum_of_squares(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    total = summed(_power(inputs[0], 2, node.inputs[0]), count_terms(node))
    return _power(total, 0.5, node.inputs[0]) if node.op.is_a(ops.ReduceL2) else total


@RULES.register(ops.ReduceProd, ops.CumProd)
def _running_product(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    x, count = inputs[0], count_terms(node)
    if x.origin is Origin.POSITION and count <= 8:  # This multiplies the sizes of a shape.
        return x._replace(magnitude=min(_raised(x.magnitude, count), max(x.magnitude, UNBOUNDED)))
    return summed(x._replace(is_exact=False), count)  # Its error grows as that of a sum does, and its range is unknown.


@RULES.register(ops.DFT)
def _fourier_transform(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    x = inputs[0]._replace(is_exact=False, source=Source.LAYERS)
    count = count_terms(node, [FactorKind.OPAQUE])
    if node.attributes["inverse"]:
        return x._replace(magnitude=max(x.magnitude / count, 1))
    return summed(x, count)._replace(is_tentative=not x.needs_float32)


def is_product(op: Op) -> bool:
    """Return whether an op adds up products of its inputs, as MatMul, Conv and Einsum do."""
    return op.sums_products or op.is_a(ops.Einsum)


def is_layer(node: Node, inputs: Sequence[Estimate]) -> bool:
    """Return whether a node is a product that belongs to the network, rather than to arithmetic on positions."""
    if not is_product(node.op) or len(inputs) < 2:
        return False
    has_window = node.op.is_a((ops.Conv, ops.ConvTranspose))
    return has_window or _source(inputs) is Source.LAYERS or count_terms(node) > _MAX_COORDINATES


def product(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    """Return the estimate for the result of a MatMul, a Conv or the like."""
    factors = inputs if node.op.is_a(ops.Einsum) else inputs[:2]
    data = [x for x in factors if x.source is not Source.CONSTANTS]
    if len(data) == 1 < len(factors) and is_layer(node, inputs):
        return _through_weights(data[0])
    term = factors[0]
    for factor in factors[1:]:
        term = _multiply(node, [term, factor])
    count = count_terms(node)
    if not is_layer(node, inputs):
        return summed(term, count) if count > _MAX_COORDINATES else term._replace(magnitude=term.magnitude * count)
    if term.origin is Origin.PROBABILITIES or (count <= MAX_TERMS and not (term.is_large or term.is_small)):
        return ORDINARY
    if count <= MAX_TERMS:
        return term._replace(source=Source.LAYERS, is_exact=False, epsilon=None)
    result = summed(term, count)._replace(source=Source.LAYERS, epsilon=None)
    may_select = not term.needs_float32 and any(is_pairwise(value) for value in node.inputs[:2])
    return result._replace(is_tentative=True) if may_select and _has_long_axis(node.outputs[0]) else result


def _has_long_axis(value: Value) -> bool:
    lengths = lengths_of(value)
    return any(length > MAX_TERMS for length in (lengths[1:] if len(lengths) > 2 else lengths))


def _through_weights(x: Estimate) -> Estimate:
    """Return the estimate after a layer with trained weights, which are taken to preserve the magnitude."""
    if not x.needs_float32:
        return ORDINARY
    # Only a sum is followed through any number of layers. Models seldom feed a layer with the other extremes.
    is_tentative = x.origin is not Origin.SUM or x.is_small
    return Estimate(Source.LAYERS, x.magnitude, Origin.SUM, is_tentative)
