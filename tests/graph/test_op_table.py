"""Tests the order of an `OpTable`'s entries, and what a subclass of an op inherits in each kind of lookup."""

from opgraph import ops
from opgraph.graph import Op
from opgraph.graph.op_table import OpTable


class ScaledRelu(ops.Relu):
    """A custom subclass that adds an attribute, and so need not compute what Relu does."""

    scale: float = 2.0


def filled_table():
    """Return a table with two entries for Relu and, between them, one for every op."""
    table = OpTable()
    table.add([ops.Relu, ops.Tanh], "first")
    table.add([Op], "any")
    table.add([ops.Relu], "second")
    return table


def test_matching_keeps_the_order_of_entries():
    assert filled_table().matching(ops.Relu()) == ["first", "any", "second"]


def test_the_latest_entry_of_a_class_wins():
    table = filled_table()
    assert table.exact(ops.Relu) == table.nearest(ops.Relu) == "second"


def test_what_a_custom_subclass_inherits():
    table = filled_table()
    assert table.matching(ScaledRelu()) == ["any"]
    assert table.nearest(ScaledRelu) == "second"
    assert table.exact(ScaledRelu) is None


def test_extending_a_copy_leaves_the_original_unchanged():
    table = filled_table()
    copy = table.copy()
    assert copy.register(ops.Add)(len) is len
    assert copy.matching(ops.Add()) == ["any", len]
    assert table.matching(ops.Add()) == ["any"]
    assert table.op_classes == (ops.Relu, ops.Tanh, Op)
