"""Tests the pooling classes that follow nGraph's: constructors, getters, setters, visitors and versions."""

import numpy as np
import pytest

import opgraph as og
from opgraph import errors, ops
from opgraph.ops import v1, v8, v14, v16


def image(*shape):
    """Return a float32 input named "x" of this shape."""
    return og.parameter("x", "float32", shape)


def test_setters_update_everything_downstream():
    x = image("N", 3, 32, 32)
    pool = v1.MaxPool(x, [1, 1], [0, 0], [0, 0], [2, 2])
    y = ops.Flatten()(pool.outputs[0] + 1)
    pool.set_strides([2, 2])
    pool.set_adding_above([2, 0])
    assert (y.shape, pool.get_strides(), pool.get_pads_end()) == (["N", 3 * 17 * 16], [2, 2], [2, 0])
    pool.set_kernel([3, 3, 3])  # A setter may leave the node inconsistent until the next query.
    for check in pool.validate_and_infer_types, lambda: y.shape:
        with pytest.raises(errors.InvalidAttributeError, match="3 values"):
            check()
    pool.set_kernel([4, 4])
    graph = og.Graph([x], [y])
    assert y.shape == ["N", 3 * 16 * 15]
    graph.reshape({"x": [1, 1, 8, 8]})
    assert y.shape == [1, 4 * 3]


def test_an_edit_infers_only_what_it_changes():
    seen = []

    class Probe(og.Op):
        """Records each run of its rule. With tag 1 its output shape is fixed, so a change stops there."""

        tag: int

        def infer(self, ctx, x):
            seen.append(self.tag)
            return x.like([7]) if self.tag == 1 else x

    x = image(1, 1, 8)
    pool = v1.MaxPool(Probe(tag=0)(x), [1], [0], [0], [2])
    graph = og.Graph([x], [Probe(tag=2)(Probe(tag=1)(pool))])
    graph.infer()
    seen.clear()
    pool.set_strides([2])
    graph.infer()
    assert seen == [1]


def test_auto_pad_getters_give_resolved_pads():
    pool = v1.AvgPool(image(1, 1, 8, "W"), [2, 2], [9, 9], [9, 9], [3, 3], True, auto_pad=v1.PadType.AUTO)
    assert pool.get_pads_begin()[0] == 0 and pool.get_pads_end()[0] == 1
    assert [pool.get_pads_begin()[1].evaluate({"W": w}) for w in (7, 8)] == [1, 0]
    pool.set_auto_pad("Same_Lower")
    assert pool.get_pads_begin()[0] == 1
    assert pool.get_auto_pad() == v1.PadType.SAME_LOWER
    assert v1.PadType.NOTSET == v1.PadType.EXPLICIT


@pytest.mark.parametrize("node_class", [v1.MaxPool, v1.AvgPool, v8.MaxPool, v14.AvgPool, v16.AvgPool])
def test_an_empty_node_is_filled_by_a_visitor(node_class):
    source = node_class(image(1, 1, 5), strides=[2], pads_begin=[1], pads_end=[1], kernel=[2], rounding_mode="CEIL")

    class Filler(og.AttributeVisitor):
        def on_attribute(self, name, value):
            return source.attributes[name]

    node = node_class()
    assert node.visit_attributes(Filler())
    node.set_arguments(source.inputs)
    node.validate_and_infer_types()
    assert node.op == source.op and node.outputs[0].shape == [1, 1, 4]
    clone = node.clone_with_new_inputs([image(1, 1, 9)])
    assert type(clone) is node_class and clone.outputs[0].shape == [1, 1, 6] and clone.has_evaluate()
    assert clone.get_default_value().constant.tolist() == [[[0] * 6]]


def test_each_version_has_its_own_attributes_and_modes():
    pool = v14.MaxPool(image(1, 1, 5), [2], [1], [1], [1], [2], "ceil_torch", index_element_type="i32")
    assert (pool.type_info, pool.get_version()) == (("MaxPool", 14), 14)
    assert [x.tolist() for x in pool.evaluate([np.float32([[[5, 1, 2, 9, 3]]])])] == [[[[5, 2, 9]]], [[[0, 2, 3]]]]
    assert "dilations" not in v1.MaxPool().attributes
    with pytest.raises(errors.InvalidAttributeError, match="version 14"):
        v8.MaxPool(image(1, 1, 5), [2], [1], [1], [1], [2], "ceil_torch")


def test_intervals_come_out_as_intervals():
    pool = v1.MaxPool(image("1..8", "?", (10, 20), "4.."), [2, 2], [0, 0], [0, 0], [2, 2])
    assert str(pool.outputs[0].shape) == "[1..8, ?, 5..10, 2..]"


@pytest.mark.parametrize(
    ("shape", "settings", "error", "message"),
    [
        ((3, 8, 8), {}, errors.ShapeError, "must have rank 4, found rank 3"),
        (
            (1, 3, 8, 8),
            {"strides": (0, 1)},
            errors.InvalidAttributeError,
            r"strides must be at least 1, found \[0, 1\]",
        ),
        ((1, 3, 2, 8), {}, errors.ShapeError, "a window of 3 does not fit size 2"),
    ],
)
def test_mistakes_raise_where_they_are_made(shape, settings, error, message):
    x = image(*shape)
    with pytest.raises(error, match=f"MaxPool 'pool': .*{message}"):
        ops.MaxPool(kernel=(3, 3), **settings)(x, name="pool")
    assert not x.uses
