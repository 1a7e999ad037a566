"""These checks compare `og.dim` with torch itself, on the size expressions of torch.export.

`make real-models` runs them.
"""

import itertools
import math

import pytest
import sympy
import torch
from torch.nn import functional
from torch.utils._sympy import functions

import opgraph as og
from opgraph.errors import UsageError

A, B = sympy.symbols("s0 s1", integer=True, positive=True)
QUOTIENT = functions.IntTrueDiv(A - 7, B)
ACCEPTED = {
    "FloorDiv": functions.FloorDiv(A - 7, B),
    "CleanDiv": functions.CleanDiv(A * A + A, 2),
    "CeilDiv": functions.CeilDiv(A, B),
    "Mod": functions.Mod(A, B),
    "PythonMod": functions.PythonMod(A - 7, -B),
    "ModularIndexing": functions.ModularIndexing(A - 7, 2, B),
    "Max": functions.Max(2, A, B),
    "Min": functions.Min(3, A, B),
    "Where": functions.Where(sympy.Eq(A, B), A, 2 * B),
    "PowByNatural": functions.PowByNatural(A, 3),
    "LShift": functions.LShift(A, 3),
    "RShift": functions.RShift(A - 7, 2),
    "Identity": 2 * functions.Identity(A + B),
    "FloorToInt": functions.FloorToInt(QUOTIENT),
    "CeilToInt": functions.CeilToInt(QUOTIENT),
    "TruncToInt": functions.TruncToInt(QUOTIENT),
    "RoundToInt": functions.RoundToInt(QUOTIENT),
    "BitwiseFn_bitwise_and": functions.BitwiseFn_bitwise_and(A + 7, -8),
    "BitwiseFn_bitwise_or": functions.BitwiseFn_bitwise_or(A - 7, 13),
    "BitwiseFn_bitwise_xor": functions.BitwiseFn_bitwise_xor(A, 6),
    "IntTrueDiv": functions.FloorToInt(functions.IntTrueDiv(A, 4) + 0.5),
    "FloatTrueDiv": functions.CeilToInt(functions.FloatTrueDiv(functions.ToFloat(A), 3.0)),
    "ToFloat": functions.TruncToInt(1.5 * functions.ToFloat(A)),
    "TruncToFloat": functions.TruncToInt(2.0 * functions.TruncToFloat(QUOTIENT)),
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_a_function_has_the_values_that_torch_gives_it(name):
    expression = ACCEPTED[name]
    size = og.dim(expression)
    for a, b in itertools.product(range(1, 30), range(1, 7)):
        value = expression.xreplace({A: sympy.Integer(a), B: sympy.Integer(b)})
        assert size.evaluate({A: a, B: b}) == value.replace(functions.Identity, lambda operand: operand)


def test_every_other_function_is_refused_by_name():
    classes = {name: item for name, item in vars(functions).items() if isinstance(item, sympy.FunctionClass)}
    others = {name: item for name, item in classes.items() if item.__module__ == functions.__name__}
    names = others.keys() - ACCEPTED.keys()
    assert {"FloatPow", "OpaqueUnaryFn_sqrt", "IsNonOverlappingAndDenseIndicator"} <= names
    for name in names:
        operands = [A] if name.startswith("OpaqueUnaryFn") else [A, B]
        with pytest.raises(UsageError, match=name):
            og.dim(functions.TruncToInt(others[name](*operands)))


class Layers(torch.nn.Module):
    def forward(self, x):
        height, width = x.shape[2:]
        return (
            functional.conv2d(x, torch.ones(1, 1, 3, 3), stride=2).flatten(1),
            functional.max_pool2d(x, 3, 2, ceil_mode=True),
            functional.interpolate(x, scale_factor=1.5),
            functional.interpolate(x, scale_factor=0.5),
            functional.pad(x, (0, -width % 8, 0, (8 - height % 8) % 8)),
            x[:, :, 1::3].unfold(3, 4, 2),
            x.new_zeros(torch.sym_max(height, width), torch.sym_min(height, 20)),
            x.new_zeros(math.ceil(height / 3), round(width / 2), height**2, (width + 3) >> 2),
        )


def test_the_shapes_of_an_exported_program_are_those_of_a_run():
    dynamic = torch.export.Dim.DYNAMIC
    program = torch.export.export(Layers(), (torch.ones(1, 1, 21, 27),), dynamic_shapes=[{2: dynamic, 3: dynamic}])
    (placeholder,) = program.graph.find_nodes(op="placeholder")
    height, width = placeholder.meta["val"].shape[2:]
    guards = list(height.node.shape_env.guards)
    shapes = [og.PartialShape(node.meta["val"].shape) for node in program.graph.output_node().args[0]]
    assert (og.dim(height) + width).to_sympy() == height.node.expr + width.node.expr
    assert height.node.shape_env.guards == guards  # Reading a size has not fixed it.
    for h, w in itertools.product(range(17, 26), range(22, 30)):
        expected = [tuple(output.shape) for output in Layers()(torch.ones(1, 1, h, w))]
        assert [shape.evaluate({og.dim(height): h, width.node.expr: w}) for shape in shapes] == expected


class DataDependent(torch.nn.Module):
    def forward(self, x):
        return x.nonzero(), x.new_zeros(torch.sym_max(x.sum().item(), 0))


def test_a_size_that_depends_on_data_is_a_symbol_unless_it_may_be_negative():
    program = torch.export.export(DataDependent(), (torch.ones(5, dtype=torch.int64),))
    found, clamped = (node.meta["val"].shape[0] for node in program.graph.output_node().args[0])
    assert og.dim(found).to_sympy() == found.node.expr
    with pytest.raises(UsageError, match="may be negative"):
        og.dim(clamped)
