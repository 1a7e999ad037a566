"""The bounds of sizes are never wrong, and never looser than OpenVINO's, in short chains of ops on interval shapes.

What is wrong is judged by taking concrete shapes through the chain: all of those that narrow intervals allow, and those
near the ends of wide ones. OpenVINO's own bounds sometimes exclude a size that occurs. They are then not used.
`make fuzz` runs more chains.
"""

import itertools
import math
import os
import random

import pytest

import opgraph as og

openvino = pytest.importorskip("openvino")

from tests.fuzzing.interval_steps import STEPS, ov  # noqa: E402

CHAINS = max(int(os.environ.get("OPGRAPH_FUZZ", 0)) // 10, 200)
BATCHES = 5
HUGE = 2**50  # OpenVINO takes the greatest int64 for a missing bound, and some of its ops divide that.
MAX_SHAPES = 400  # Of the concrete shapes after a step, only so many go on to the next.


def random_intervals(rng, shape):
    """Return the bounds of each dim: intervals around one or two of the sizes, and the others as they are."""
    intervals = [(size, size) for size in shape]
    for axis in rng.sample(range(4), rng.randint(1, 2)):
        upper = shape[axis] + rng.choice([0, 1, 2, 3, 5, 9, 1000, math.inf])
        intervals[axis] = max(shape[axis] - rng.choice([0, 1, 2, 4, 8]), 0), upper
    return intervals


def concrete_shapes(intervals):
    def sizes(lower, upper):
        top = min(upper, lower + 2000)
        return sorted({*range(lower, min(lower + 12, top) + 1), *range(max(top - 2, lower), top + 1)})

    return list(itertools.product(*itertools.starmap(sizes, intervals)))


def parameters(name, intervals, is_named):
    """Return an input with these bounds, for opgraph and for OpenVINO."""
    ours, theirs = [], []
    for axis, (lower, upper) in enumerate(intervals):
        bounds = lower, None if upper == math.inf else upper
        ours.append(og.symbol(f"{name}_{axis}", *bounds) if is_named and lower < upper else bounds)
        theirs.append(openvino.Dimension(lower, -1 if upper == math.inf else upper))
    return og.parameter(name, "float32", ours), ov.parameter(openvino.PartialShape(theirs), openvino.Type.f32).output(0)


def apply_in_openvino(step, inputs):
    """Return OpenVINO's output and the bounds of its dims, or None twice if it refuses the inputs."""
    try:
        output = step.theirs(*inputs)
    except RuntimeError:
        return None, None
    output = output if isinstance(output, openvino.Output) else output.output(0)
    bounds = [(dim.min_length, dim.max_length) for dim in output.get_partial_shape()]
    return output, [(lower, upper if 0 <= upper < HUGE else math.inf) for lower, upper in bounds]


def bounds_of(value):
    return [(dim.lower, dim.upper) for dim in value.shape]


def contains(outer, inner):
    return len(outer) == len(inner) and all(a[0] <= b[0] and b[1] <= a[1] for a, b in zip(outer, inner))


def check_chain(seed):
    """Build one chain, and yield what is found, each as a kind ("wrong", "looser" or "unsound") and a description."""
    rng = random.Random(seed)
    is_named = rng.random() < 0.3
    intervals = random_intervals(rng, [rng.choice([1, 1, 2, 3, 4, 4, 6, 8]) for _ in range(4)])
    ours, theirs = parameters("x", intervals, is_named)
    inputs, shapes, story = [ours], concrete_shapes(intervals), f"seed {seed}: {intervals}"
    last = None
    for index in range(rng.choice([1, 1, 2, 3, 4])):
        step = rng.choice(STEPS)(rng, rng.choice(shapes))
        our_inputs, their_inputs, input_shapes = [ours], [theirs], [shapes]
        story += f" | {step.label}"
        if step.other:
            intervals = random_intervals(rng, step.other)
            our_other, their_other = parameters(f"y{index}", intervals, is_named)
            our_inputs.append(our_other)
            their_inputs.append(their_other)
            input_shapes.append(concrete_shapes(intervals))
            inputs.append(our_other)
            story += f" with {intervals}"
        shapes = sorted({step.concrete(*operands) for operands in itertools.product(*input_shapes)} - {None})
        if not shapes:
            break
        occurring = [(min(sizes), max(sizes)) for sizes in zip(*shapes)]
        shapes = rng.sample(shapes, min(len(shapes), MAX_SHAPES))

        ours = step.ours(*our_inputs)
        theirs, limits = (None, None) if theirs is None else apply_in_openvino(step, their_inputs)
        if limits is not None and not contains(limits, occurring):
            yield "unsound", f"{story}: OpenVINO has {limits}, but {occurring} occur"
            theirs = limits = None
        last = ours, occurring, limits or [(0, math.inf)] * 4, story
        yield from check_bounds(*last)
    if last is not None:
        og.Graph(inputs, [ours])  # The value was detached so far.
        yield from check_bounds(*last)


def check_bounds(value, occurring, limits, story):
    if not contains(bounds_of(value), occurring):
        yield "wrong", f"{story}: we have {bounds_of(value)}, but {occurring} occur"
    if not contains(limits, bounds_of(value)):
        yield "looser", f"{story}: we have {bounds_of(value)}, and OpenVINO has {limits}; {occurring} occur"


@pytest.mark.parametrize("batch", range(BATCHES))
def test_bounds_are_right_and_at_least_as_tight_as_openvinos(batch):
    findings = itertools.chain.from_iterable(map(check_chain, range(batch, CHAINS, BATCHES)))
    assert [finding for finding in findings if finding[0] != "unsound"] == []
