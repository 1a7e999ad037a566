"""What each op says of its axes in `axis_links`, checked against what its kernel does.

The inputs are those of ONNX's conformance cases, and random ones for the attributes and ranks that the cases lack.
"""

import collections
import functools
import itertools
from typing import NamedTuple

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import ops
from opgraph.graph.axes import FactorKind, reduction
from opgraph.graph.axis_map import AxisMap, axis_map
from tests.support import is_older, node_cases, to_arrays

MAX_ELEMENTS = 4096


class Case(NamedTuple):
    """An op with its inputs, the outputs that its kernel gives, and its description of their axes."""

    name: str
    op: og.Op
    inputs: list
    outputs: list
    axes: AxisMap

    def run_with(self, replacements):
        """Return the outputs when some inputs, given by their index, are replaced."""
        return run(self.op, [replacements.get(index, x) for index, x in enumerate(self.inputs)], len(self.outputs))


def run(op, inputs, output_count):
    with np.errstate(all="ignore"):
        results = op.compute(*inputs)
    return [np.asarray(y) for y in (results if isinstance(results, tuple) else [results])][:output_count]


def conformance_calls():
    """Yield the name, op, inputs and number of outputs of each small case that is one node on plain numbers."""
    for name, case in node_cases().items():
        arrays = to_arrays(case.data_sets[0][0])
        is_plain = all(isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biuf" for x in arrays)
        if len(case.model.graph.node) > 1 or not is_plain or any(x.size > MAX_ELEMENTS for x in arrays):
            continue
        graph = og.load(case.model)
        node = graph.outputs[0].node
        if type(node.op).axis_links is og.Op.axis_links or not node.op.deterministic or "training" in name:
            continue
        feeds = dict(zip(graph.inputs, map(np.asarray, arrays)))
        inputs = [None if x is None else feeds.get(x, x.constant) for x in node.inputs]
        yield name, node.op, inputs, len(node.outputs)


def further_calls():
    """Yield ops and inputs that the conformance cases do not cover."""
    random = np.random.default_rng(0)

    def floats(*shape):
        return random.standard_normal(shape).astype(np.float32)

    def uint8s(*shape):
        return random.integers(0, 256, shape).astype(np.uint8)

    for rank, trans_a, trans_b in itertools.product([1, 2, 3, 4], [False, True], [False, True]):
        yield ops.Gemm(trans_a=trans_a, trans_b=trans_b), [floats(*[3] * rank), floats(3, 3), floats(3)]
    for rounding, exclude_pad, counted_end, pads in itertools.product(
        ["floor", "ceil"], [False, True], ["pads_end", "pads_begin", "window"], [[0, 0], [0, 2], [1, 1]]
    ):
        settings = {"rounding_type": rounding, "exclude_pad": exclude_pad, "counted_end": counted_end, "pads": pads}
        yield ops.AvgPool(kernel=[3], strides=[2], **settings), [floats(1, 2, 6)]
    yield ops.Einsum(equation="ij,ij->i"), [floats(1, 3), floats(4, 1)]
    yield ops.Einsum(equation="ii,ij->"), [floats(3, 3), floats(3, 2)]
    yield ops.Conv(group=2, pads=[1, 1]), [floats(2, 4, 5), floats(4, 2, 3)]
    yield ops.ConvTranspose(strides=[3], output_shape=[13]), [floats(2, 2, 4), floats(2, 3, 2)]
    yield ops.MatMulInteger(), [uint8s(2, 3), uint8s(3, 4), np.array(200, np.uint8), np.array(7, np.uint8)]
    yield ops.ConvInteger(pads=[1, 1]), [uint8s(1, 2, 5), uint8s(3, 2, 3), np.array(200, np.uint8)]
    yield ops.Softmax(axis=1, flatten=True), [floats(2, 3, 4)]
    yield ops.ArgMax(select_last_index=True), [np.full([3, 2], -np.inf, np.float32)]
    yield ops.ArgMax(), [np.full([3, 2], -np.inf, np.float32)]
    yield ops.ReduceLogSumExp(), [np.int32([1, 2, 3])]
    yield ops.GlobalLpPool(p=3), [floats(2, 3, 4)]


@functools.cache
def described_cases():
    calls = [*conformance_calls(), *((repr(op), op, inputs, 1) for op, inputs in further_calls())]
    cases = []
    for name, op, inputs, output_count in calls:
        outputs = run(op, inputs, output_count)
        input_types = [None if x is None else og.Tensor(x).type for x in inputs]
        axes = axis_map(op, input_types, [og.Tensor(y).type for y in outputs])
        if axes is not None and all(y.size and y.dtype.kind in "biuf" for y in outputs):
            cases.append(Case(name, op, inputs, outputs, axes))
    return cases


def factors_of_kind(*kinds):
    return [(case, factor) for case in described_cases() for factor in case.axes.factors if factor.kind in kinds]


def are_close(a, b):
    tolerance = 1e-2 if a.dtype == np.float16 else 1e-4
    return np.isclose(a, b, rtol=tolerance, atol=tolerance / 10, equal_nan=True)


def changed_positions(old, new, axis):
    return set(np.nonzero(~are_close(old, new))[axis].tolist())


def with_other_slice(x, axis, position):
    """Return a copy in which one slice holds other numbers. Integers come from a neighbour, and so stay in range."""
    changed = np.moveaxis(x.copy(), axis, 0)
    changed[position] = changed[position] + 1.5 if x.dtype.kind == "f" else changed[position - 1]
    return np.moveaxis(changed, 0, axis)


def with_appended(x, axis, number):
    """Return an array with three more positions along an axis. An infinity stands for the extreme of the type."""
    if np.isinf(number) and x.dtype.kind != "f":
        low, high = (False, True) if x.dtype == bool else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        number = high if number > 0 else low
    shape = [3 if index == axis else size for index, size in enumerate(x.shape)]
    return np.concatenate([x, np.full(shape, number, x.dtype)], axis)


def may_read(reach, output_position, input_position, size):
    if reach is None:
        return output_position == input_position
    window = reach.of(range(output_position, output_position + 1))
    reads_border = reach.border != "constant" and (window.start < 0 or window.stop > size)
    return input_position in window or reads_border


def test_a_linked_position_changes_only_the_outputs_that_read_it():
    random = np.random.default_rng(0)
    tested = set()
    for case in described_cases():
        for link in case.axes.links:
            size = case.inputs[link.input].shape[link.axis]
            if size == 0 or (size == 1 and link.broadcasts):
                continue
            position = int(random.integers(size))
            outputs = case.run_with({link.input: with_other_slice(case.inputs[link.input], link.axis, position)})
            for index in range(len(outputs)) if link.output is None else [link.output]:
                for changed in changed_positions(case.outputs[index], outputs[index], link.output_axis):
                    assert may_read(link.reach, changed, position, size), (case.name, link)
                    tested.add(case.op.name)
    assert {"Attention", "BatchNormalization", "ConvTranspose", "Gemm", "LSTM", "RoiAlign", "STFT"} <= tested


def test_rolling_the_inputs_along_a_pointwise_factor_rolls_the_outputs():
    factors = factors_of_kind(FactorKind.POINTWISE)
    for case, factor in factors:
        rolled = {index: np.roll(case.inputs[index], 1, axis) for index, axis, _ in factor.inputs}
        outputs = case.run_with(rolled)
        for index, axis, _ in factor.outputs:
            assert are_close(np.roll(case.outputs[index], 1, axis), outputs[index]).all(), (case.name, factor)
    assert len(factors) > 500


def test_appending_the_neutral_element_changes_no_result():
    tested = set()
    for case, factor in factors_of_kind(FactorKind.REDUCTION, FactorKind.SCAN):
        if factor.neutral is None:
            continue
        longer = {}
        for index, axis, _ in factor.inputs:
            longer[index] = with_appended(longer.get(index, case.inputs[index]), axis, factor.neutral)
        outputs = case.run_with(longer)
        for index, axis, _ in factor.outputs:
            outputs[index] = outputs[index].take(range(case.outputs[index].shape[axis]), axis)
        for old, new in zip(case.outputs, outputs):
            assert old.shape == new.shape and are_close(old, new).all(), (case.name, factor)
        tested.add(case.op.name)
    assert {"ArgMin", "Conv", "CumSum", "Einsum", "MatMulInteger", "ReduceMax", "Softmax", "TopK"} <= tested


def test_appending_a_windows_fill_changes_no_result():
    tested = set()
    for case in described_cases():
        for link in case.axes.links:
            if link.reach is None or link.reach.fill is None:
                continue
            longer = with_appended(case.inputs[link.input], link.axis, link.reach.fill)
            old, new = case.outputs[0], case.run_with({link.input: longer})[0]
            types = [og.Tensor(longer).type, *case.axes.input_types[1:]]
            if link not in axis_map(case.op, types, [og.Tensor(new).type]).links:
                continue  # The pads are automatic, and are others at the new size.
            assert are_close(old, new.take(range(old.shape[link.output_axis]), link.output_axis)).all(), case.name
            tested.add(case.op.name)
    assert {"AvgPool", "Conv", "ConvInteger", "ConvTranspose", "LRN", "LpPool", "MaxPool", "Pad"} <= tested


def test_a_forward_scan_ignores_later_positions():
    tested = set()
    for case, factor in factors_of_kind(FactorKind.SCAN):
        ((index, axis, _),) = factor.inputs
        last = case.inputs[index].shape[axis] - 1
        outputs = case.run_with({index: with_other_slice(case.inputs[index], axis, last)})
        for output, output_axis, _ in () if factor.is_reversed else factor.outputs:
            assert changed_positions(case.outputs[output], outputs[output], output_axis) <= {last}, case.name
            tested.add(case.op.name)
    assert {"CumSum", "GRU", "LSTM", "RNN"} <= tested
    assert "CumProd" in tested or is_older(onnx, "1.21")


def test_an_axis_is_in_one_factor_and_keeps_its_size_where_it_keeps_its_place():
    for case in described_cases():
        counts = collections.Counter(place for factor in case.axes.factors for place in factor.inputs)
        assert set(counts.values()) <= {1}, case.name
    for case, factor in factors_of_kind(FactorKind.REDUCTION, FactorKind.SCAN, FactorKind.OPAQUE):
        sizes = {case.inputs[index].shape[axis] for index, axis, _ in factor.inputs}
        sizes |= {case.outputs[index].shape[axis] for index, axis, _ in factor.outputs}
        assert len(sizes) == 1, (case.name, factor)


def test_only_the_size_inputs_need_known_elements_for_a_static_shape():
    for case in described_cases():
        values = []
        for index, x in enumerate(case.inputs):
            is_constant = x is None or index in case.op.size_inputs
            values.append(x if is_constant else og.parameter(f"x{index}", x.dtype, x.shape))
        result = case.op(*values)
        first = result[0] if isinstance(result, tuple | list) else result
        assert first.tensor_type.static_shape == case.outputs[0].shape, case.name


WEIGHTS = np.ones([2, 2, 4], np.float32)
WINDOWS = {
    "ConvTranspose": lambda x: ops.ConvTranspose(strides=[2], pads=[1, 0])(x, WEIGHTS),
    "ConvTranspose with automatic pads": lambda x: ops.ConvTranspose(strides=[2], auto_pad="SAME_UPPER")(x, WEIGHTS),
    "Slice": lambda x: x[:, :, 2::3],
    "Pad by a size": lambda x: ops.Pad()(x, [0, 0, 2, 0, 0, x.shape[2]], 1.5),
    "Resize by scales": lambda x: ops.Resize(mode="linear")(x, None, [1.0, 1.0, 3.0]),
    "Resize to half": lambda x: ops.Resize(mode="cubic")(x, None, [1.0, 1.0, 0.5]),
    "Resize to sizes": lambda x: ops.Resize()(x, None, None, [1, 2, 2 * x.shape[2]]),
}


def last_axis_links(build, size):
    node = build(og.parameter("x", "float32", [1, 2, size])).node
    input_types = [None if x is None else x.tensor_type for x in node.inputs]
    links = axis_map(node.op, input_types, [node.outputs[0].tensor_type]).links
    return [link for link in links if (link.input, link.axis) == (0, 2)]


@pytest.mark.parametrize("name", WINDOWS)
def test_a_window_at_a_symbolic_size_is_the_one_at_every_static_size(name):
    (link,) = last_axis_links(WINDOWS[name], "T")
    for size in 3, 4, 9:
        assert last_axis_links(WINDOWS[name], size) == [link]


@pytest.mark.parametrize(
    "build",
    [
        lambda x: ops.ConvTranspose(strides=[2], output_shape=[9])(x, WEIGHTS),
        lambda x: x[:, :, -2:],
        lambda x: ops.Resize(mode="linear", coordinate_transformation_mode="align_corners")(x, None, [1.0, 1.0, 2.0]),
        lambda x: ops.Resize(mode="linear")(x, None, [1.0, 1.0, 1.25]),
    ],
)
def test_a_window_that_depends_on_a_symbolic_size_has_no_link(build):
    assert last_axis_links(build, "T") == []


@pytest.mark.parametrize("axes", [[(0, -1)], [(0, 1, 2)]])
def test_an_axis_of_a_factor_must_be_a_pair_that_counts_from_0(axes):
    with pytest.raises(og.errors.UsageError, match="both counted from 0"):
        reduction(axes, neutral=0)
