"""The example front end for `torch.export` programs, against PyTorch. `make real-models` runs these checks."""

import runpy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import opgraph as og
from tests.support import ROOT, assert_close, run_ort

EXAMPLE = ROOT / "examples/pytorch/front_end.py"
from_exported = runpy.run_path(EXAMPLE)["from_exported"]
FREE = torch.export.Dim.DYNAMIC


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.Linear(32, 5)

    def forward(self, x):
        y = functional.max_pool2d(functional.relu(self.norm(self.conv(x))), 3, 2, 1)
        scores = self.head(functional.adaptive_avg_pool2d(y, 2).flatten(1))
        return scores, y.flatten(2).mean(-1), functional.adaptive_avg_pool2d(y, (y.shape[2] // 2, 3))


class CachedAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(50, 16), nn.Embedding(64, 16)
        self.norm, self.project = nn.LayerNorm(16), nn.Linear(16, 32)

    def forward(self, ids, past):
        batch, length = ids.shape
        x = self.norm(self.words(ids) + self.positions(torch.arange(length)))
        queries, keys = self.project(x).view(batch, length, 2, 2, 8).permute(2, 0, 3, 1, 4)
        keys = torch.cat([past, keys], 2)
        y = functional.gelu((queries @ keys.transpose(-1, -2) / 8**0.5).softmax(-1) @ keys)
        return y.transpose(1, 2).reshape(batch, length, 16)[:, length // 2 :], keys


class Branching(nn.Module):
    def forward(self, x):
        return (x * 2 if x.shape[0] % 4 == 0 else x + 1,)


def images(batch, height, width):
    return (torch.randn(batch, 3, height, width),)


def tokens(batch, length, past):
    return torch.randint(50, (batch, length)), torch.randn(batch, 2, past, 8)


# Each case has a module, its dynamic axes, a function that makes its inputs, and sizes. It is exported at the first.
CASES = {
    "convolutional": (Convolutional, ({0: FREE, 2: FREE, 3: FREE},), images, [(2, 64, 48), (1, 37, 75), (3, 50, 33)]),
    "attention": (
        CachedAttention,
        ({0: FREE, 1: FREE}, {0: FREE, 2: 2 * torch.export.Dim("half", max=99)}),
        tokens,
        [(2, 7, 6), (1, 12, 4), (3, 5, 20)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_converted_program_computes_what_the_module_does(name):
    make_module, dynamic_shapes, make_inputs, sizes = CASES[name]
    torch.manual_seed(0)
    module = make_module().eval()
    program = torch.export.export(module, make_inputs(*sizes[0]), dynamic_shapes=dynamic_shapes)
    graph = from_exported(program)
    for inputs in (make_inputs(*size) for size in sizes):
        feed = {value.name: tensor.numpy() for value, tensor in zip(graph.inputs, inputs)}
        expected = [tensor.detach().numpy() for tensor in module(*inputs)]
        for results in (og.evaluate(graph, feed).values(), run_ort(graph, feed)):
            for result, wanted in zip(results, expected, strict=True):
                assert_close(result, wanted, atol=1e-5)


def test_shapes_come_back_in_the_symbols_of_the_program():
    program = torch.export.export(Convolutional().eval(), images(2, 64, 48), dynamic_shapes=CASES["convolutional"][1])
    graph = from_exported(program)
    batch, _, height, width = program.graph.find_nodes(op="placeholder")[-1].meta["val"].shape
    sizes = {batch.node.expr: 3, height.node.expr: 37, width.node.expr: 75}
    for node in program.graph.nodes:
        example = node.meta.get("val")
        if node.op == "call_function" and isinstance(example, torch.Tensor):
            expected = [size if isinstance(size, int) else size.node.expr.subs(sizes) for size in example.shape]
            assert [dim.to_sympy().subs(sizes) for dim in graph.value(node.name).shape] == expected


def test_sizes_that_would_take_another_branch_are_refused():
    graph = from_exported(torch.export.export(Branching(), (torch.ones(8),), dynamic_shapes=({0: FREE},)))
    (result,) = og.evaluate(graph, {"x": np.full(12, 3, np.float32)}).values()
    assert result.tolist() == [6] * 12
    with pytest.raises(og.OpgraphError, match="13"):
        og.evaluate(graph, {"x": np.ones(13, np.float32)})


def test_an_op_without_a_converter_is_named():
    with pytest.raises(NotImplementedError, match=r"aten\.tanh"):
        from_exported(torch.export.export(nn.Tanh(), (torch.ones(8),)))


def test_the_example_runs(capsys):
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert "A height of 100 gives 24" in capsys.readouterr().out
