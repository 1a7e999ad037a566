"""The rules of `fuse-into-weights` that merge a Pad into the convolution or pooling after it.

An op with a sliding window can pad its input itself. Each op pads with one particular value, so a rule applies if the
Pad fills with that value, has constant amounts, and only adds to the spatial axes.
"""

import numpy as np

from opgraph import ops
from opgraph.dims import at_least
from opgraph.graph import Op, Value
from opgraph.graph.window import PadType, RoundingType, Window
from opgraph.passes.rewrite.patterns import Const, Maybe, Pattern
from opgraph.passes.rewrite.predicates import uniform_value
from opgraph.passes.rewrite.rules import Match, rule
from opgraph.types import Array

# An op instance also fixes the attributes, so this matches only the default mode, "constant".
# `Maybe` marks an input that the Pad need not have.
_PAD = Pattern(ops.Pad(), "x", Const("pads"), Maybe("fill_value"), Maybe("axes"))


@rule(Pattern(ops.Conv, _PAD))
def pad_into_conv(match: Match) -> Value | None:
    """Conv(Pad(x, pads, 0), w) -> Conv(x, w, pads=pads), since a convolution pads with zeros."""
    if _fill_value(match) != 0:
        return None
    conv = _op_with_added_pads(match)
    return None if conv is None else conv(match["x"], *match.node.inputs[1:])


@rule(Pattern(ops.LpPool, _PAD))
def pad_into_lp_pool(match: Match) -> Value | None:
    """LpPool(Pad(x, pads, 0)) -> LpPool(x, pads=pads), since zeros add nothing to a norm."""
    if _fill_value(match) != 0:
        return None
    pool = _pool_with_added_pads(match)
    return None if pool is None else pool(match["x"])


@rule(Pattern(ops.AvgPool, _PAD, counted_end="pads_end"))
def pad_into_average_pool(match: Match) -> Value | None:
    """AvgPool(Pad(x, pads, 0)) -> AvgPool(x, pads=pads, exclude_pad=False)

    The Pad's zeros count in each mean, so the pooling must not have pads of its own that it leaves out of the count.
    The pattern asks for ONNX's way of counting, in which zeros count as far as the end pads go (`counted_end`).
    """
    window = match.op.window
    has_own_pads = any((*window.pads_begin, *window.pads_end))
    if _fill_value(match) != 0 or (match.op.exclude_pad and has_own_pads):
        return None
    pool = _pool_with_added_pads(match)
    if pool is None:
        return None
    # Where the window is larger than the input, ONNX Runtime's divisor depends on whether pads count.
    padded_sizes = match.dims(match.node.inputs[0])[2:]
    if not match.proves(window.fits(padded_sizes)):
        return None
    return pool.evolve(exclude_pad=False)(match["x"])


@rule(Pattern(ops.MaxPool, _PAD, with_indices=False))
def pad_into_max_pool(match: Match) -> Value | None:
    """MaxPool(Pad(x, pads, -inf)) -> MaxPool(x, pads=pads), since a MaxPool ignores its own padding.

    Zeros will do too if x comes from a Relu, as they then exceed none of its elements.
    """
    fill = _fill_value(match)
    never_exceeds_input = fill == -np.inf or (fill == 0 and match["x"].made_by(ops.Relu))
    if not never_exceeds_input:
        return None
    pool = _pool_with_added_pads(match)
    return None if pool is None else pool(match["x"])


def _fill_value(match: Match) -> float | None:
    """Return the number that the Pad fills with, or None if it is not known."""
    return uniform_value(match["fill_value"]) if "fill_value" in match else 0


def _spatial_pads(match: Match) -> Array | None:
    """Return the Pad's amounts on the spatial axes, as the two rows `[begins, ends]`.

    Return None if it crops, if it pads the batch or the channels, or if a spatial axis of its input may be empty.
    """
    dims = match.dims(match["x"])
    axes = match["axes"].tensor_type.values if "axes" in match else range(len(dims))
    if not axes:
        return None
    amounts = np.zeros((2, len(dims)), np.int64)
    amounts[:, list(axes)] = np.asarray(match["pads"].constant).reshape(2, -1)
    if amounts.min() < 0 or amounts[:, :2].any():
        return None
    # A window may lie over padding alone, but the axis itself must not be empty.
    if not all(match.proves(at_least(size, 1)) for size in dims[2:]):
        return None
    return amounts[:, 2:]


def _op_with_added_pads(match: Match) -> Op | None:
    """Return the outermost op with the Pad's amounts added to its own pads, or None if they cannot be added."""
    op, amounts = match.op, _spatial_pads(match)
    if amounts is None or op.auto_pad not in (PadType.EXPLICIT, PadType.VALID):
        return None
    if op.auto_pad is PadType.EXPLICIT:
        zeros = (0,) * amounts.shape[1]  # An empty attribute means no padding.
        amounts = amounts + np.array([op.pads_begin or zeros, op.pads_end or zeros])
    return op.evolve(pads_begin=amounts[0], pads_end=amounts[1], auto_pad="explicit")


def _pool_with_added_pads(match: Match) -> Op | None:
    """Return the pooling with the Pad's amounts added, or None if that is not possible.

    Runtimes ask of a pooling that each window covers some of the input.
    """
    pool = _op_with_added_pads(match)
    if pool is None:
        return None
    window = pool.sliding_window([match["x"].tensor_type])
    return pool if window is not None and _always_covers_input(window) else None


def _always_covers_input(window: Window) -> bool:
    """Return whether the window is sure to cover an element of the input at each of its positions."""
    if window.rounding_type is not RoundingType.FLOOR or max(window.dilations) > 1:
        return False
    axes = zip(window.kernel, window.pads_begin, window.pads_end)
    return all(max(pad_begin, pad_end) < kernel_size for kernel_size, pad_begin, pad_end in axes)


RULES = [pad_into_conv, pad_into_lp_pool, pad_into_average_pool, pad_into_max_pool]
