"""Tests the builders that follow Inference Engine's: generic layers, validation, and whole networks."""

import pickle

import numpy as np
import pytest

import opgraph as og
from opgraph import builders as b
from tests.support import assert_same, run_openvino


def pooling():
    """Return the builder of a 2x2 average pooling named "pool"."""
    return (
        b.PoolingLayer("pool")
        .set_kernel([2, 2])
        .set_strides([2, 2])
        .set_pooling_type(b.PoolingType.AVG)
        .set_exclude_pad(True)
    )


def test_to_a_generic_layer_and_back():
    layer = pooling().set_rounding_type(b.RoundingType.FLOOR).set_paddings_end([1, 0]).to_layer()
    assert (layer.type, layer.name, layer.parameters["pool-method"]) == ("Pooling", "pool", "avg")
    rebuilt = b.PoolingLayer(layer)
    assert (rebuilt.get_pooling_type(), rebuilt.get_rounding_type(), rebuilt.get_paddings_end()) == (2, 2, [1, 0])
    assert b.PoolingLayer(b.Layer("Pooling", parameters={"kernel": "3,3"})).get_kernel() == [3, 3]
    with pytest.raises(og.OpgraphError, match="expected a layer of type Pooling"):
        b.PoolingLayer(b.Layer("ReLU"))


def test_validate():
    good = pooling().set_input_port(b.Port([1, 3, 5, 5])).set_output_port(b.Port([1, 3, 3, 3]))
    b.PoolingLayer.validate(good.to_layer())
    with pytest.raises(
        og.errors.ShapeError, match=r"'pool'.*declares the shape \[1, 3, 3, 3\], but it is \[1, 3, 2, 2\]"
    ):
        b.PoolingLayer.validate(good.set_rounding_type("floor"))
    with pytest.raises(og.errors.InvalidAttributeError, match="kernel"):
        b.PoolingLayer.validate(b.PoolingLayer())


def test_a_network_runs_in_the_evaluator_and_in_openvino(tmp_path):
    network = b.Network()
    output = network.add_layer(b.OutputLayer("y"))
    x = network.add_layer(b.InputLayer("x").set_port(b.Port([1, 1, 2, "W"])))
    pool = network.add_layer(pooling(), [x])
    square = network.add_layer(b.EltwiseLayer().set_eltwise_type("mul"), [pool, pool])
    concat = network.add_layer(b.ConcatLayer(), [pool, square])
    network.connect(concat, output)
    feed = {"x": np.float32([[[[1, 3, 5], [1, 3, 7]]]])}
    expected = [np.float32([[[[2, 6]], [[4, 36]]]])]
    assert_same(og.evaluate(network.build(), feed), expected)
    og.save(network.build(), tmp_path / "net.xml")
    assert_same(run_openvino(tmp_path / "net.xml", feed), expected)
    network.connect(output, pool)
    with pytest.raises(og.errors.GraphError, match="cycle"):
        network.build()


def test_a_builder_edits_the_layer_that_it_wraps():
    network = b.Network()
    source = network.add_layer(b.InputLayer("x").set_port(b.Port([1, 1, 5])))
    pool = network.add_layer(b.PoolingLayer("pool").set_kernel([2]).set_strides([2]), [source])
    network.add_layer(b.OutputLayer("y"), [pool])
    b.PoolingLayer(network.get_layer(pool)).set_rounding_type(b.PoolingLayer.FLOOR)
    assert network.build().outputs[0].shape == [1, 1, 3]
    wrapper = b.PoolingLayer.wrap(network.get_layer(pool))
    wrapper.set_rounding_type(b.PoolingLayer.FLOOR).set_pooling_type(b.PoolingLayer.AVG)
    assert_same(og.evaluate(network.build(), {"x": [[[1, 3, 5, 7, 9]]]}), [np.float32([[[2, 6]]])])
    window = "kernel=[2], strides=[2], pads_begin=[0], pads_end=[0]"
    assert repr(wrapper) == f"PoolingLayer('pool', {window}, pool-method='avg', rounding_type='floor')"
    assert repr(b.ConstLayer("w").set_data(np.ones((99, 99)))) == "ConstLayer('w', data=float64[99, 99])"
    assert "Pooling layer 'pool'" in repr(network)
    with pytest.raises(og.errors.InvalidAttributeError, match="Pooling layer"):
        b.ReLULayer.wrap(network.get_layer(pool))


def test_a_node_or_value_is_refused_as_a_layer_name():
    x = og.parameter("x", "float32", [1])
    for call in lambda: b.PoolingLayer(x), lambda: b.PoolingLayer(x.node), lambda: b.PoolingLayer().set_name(x.node):
        with pytest.raises(og.errors.InputTypeError, match="name must be text"):
            call()


def test_too_many_inputs_are_reported_with_the_greatest_number():
    network = b.Network()
    source = network.add_layer(b.InputLayer("x").set_port(b.Port([1, 1, 5])))
    convolution = network.add_layer(b.ConvolutionLayer("conv").set_kernel([1]), [source] * 4)
    network.add_layer(b.OutputLayer("y"), [convolution])
    with pytest.raises(og.errors.ArityError, match="expected 2 to 3 inputs, found 4"):
        network.build()


def test_a_pooling_is_checked_and_completed_when_it_becomes_a_layer():
    builder = b.PoolingLayer("pool")
    for convert in builder.to_layer, lambda: b.Network().add_layer(builder):
        with pytest.raises(og.errors.InvalidAttributeError, match=r"'pool': it has no kernel.*set_kernel\("):
            convert()
    parameters = b.PoolingLayer(builder).set_kernel([3, 2]).set_paddings_end([1, 0]).to_layer().parameters
    assert [parameters[name] for name in ("strides", "pads_begin", "pads_end")] == [[1, 1], [0, 0], [1, 0]]
    builder.set_kernel([3, 2]).to_layer()
    assert builder.get_strides() == []
    for setter in "set_strides", "set_paddings_begin", "set_paddings_end":
        with pytest.raises(og.errors.InvalidAttributeError, match=r"as long as the kernel \[3, 2\], found \[1\]"):
            getattr(b.PoolingLayer(builder), setter)([1]).to_layer()


def test_ports_hold_the_inferred_types_which_do_not_bind_the_next_build():
    network = b.Network()
    x = network.add_layer(b.InputLayer("x").set_port(b.Port(["N", 3, 8, "W"])))
    pool = network.add_layer(pooling().set_output_port(b.Port([None, 3, None, None])), [x])
    concat = network.add_layer(b.ConcatLayer(), [pool, pool])
    network.add_layer(b.OutputLayer("y"), [concat])
    source, joined = b.InputLayer.wrap(network.get_layer(x)), b.ConcatLayer.wrap(network.get_layer(concat))
    assert joined.get_output_port() == b.Port()
    network.build()
    assert network.get_layer(concat).input_ports == [b.Port(["N", 3, 4, "(W + 1)//2"], "float32")] * 2
    assert joined.get_output_port() == b.Port(["N", 6, 4, "(W + 1)//2"], "float32")

    source.set_port(b.Port([2, 3, 4, 4], "float16"))
    for rebuilt in pickle.loads(pickle.dumps(network)), network:
        rebuilt.build()
        assert rebuilt.get_layers()[-1].input_ports == [b.Port([2, 6, 2, 2], "float16")]
    source.set_port(b.Port([2, 5, 4, 4]))
    with pytest.raises(og.errors.ShapeError, match=r"'pool'.*declares the shape \[\?, 3, \?, \?\]"):
        network.build()

    source.set_port(b.Port([1, 3, 4, 4], "float16"))
    joined.set_output_port(joined.get_output_port())  # A port that is given to a setter is a declaration.
    with pytest.raises(og.errors.ShapeError, match=r"declares the shape \[2, 6, 2, 2\]"):
        network.build()


@pytest.mark.parametrize(
    ("given", "meant"), [("false", False), ("0", False), (0, False), ("True", True), (np.True_, True)]
)
def test_a_flag_means_what_it_says(given, meant):
    assert b.PoolingLayer().set_exclude_pad(given).get_exclude_pad() is meant
    assert b.NormLayer().set_across_maps(given).get_across_maps() is meant
    assert b.PoolingLayer(b.Layer("Pooling", parameters={"exclude-pad": given})).get_exclude_pad() is meant


def test_setters_read_text_as_generic_layers_do():
    layer = b.ConvolutionLayer().set_kernel("11,3").set_group("2").set_strides(np.array([2, 1]))
    assert (layer.get_kernel(), layer.get_group(), layer.get_strides()) == ([11, 3], 2, [2, 1])
    assert b.NormLayer().set_alpha("1e-4").get_alpha() == 1e-4
