"""`og.dim` reads the functions in which torch.export states sizes.

The classes here stand in for torch's, whose names they have. tests/real_models/check_torch_sizes.py uses the real ones.
"""

import itertools
import math
from types import SimpleNamespace

import pytest
import sympy

import opgraph as og
from opgraph.errors import UsageError

A, B = sympy.symbols("s0 s1", integer=True, positive=True)


def call(name, *operands):
    return type(name, (sympy.Function,), {})(*operands)


QUOTIENT = call("IntTrueDiv", A - 7, B)
CASES = [
    (call("FloorDiv", A - 7, B), lambda a, b: (a - 7) // b),
    (call("FloorDiv", A, -3), lambda a, b: a // -3),
    (call("CleanDiv", 4 * A, 2), lambda a, b: 2 * a),
    (call("CeilDiv", A, B), lambda a, b: math.ceil(a / b)),
    (call("Mod", A, B), lambda a, b: a % b),
    (call("PythonMod", A - 7, -B), lambda a, b: (a - 7) % -b),
    (call("Max", 2, A, B), lambda a, b: max(2, a, b)),
    (call("Min", 2, A, B), lambda a, b: min(2, a, b)),
    (call("ModularIndexing", A, 2, B), lambda a, b: a // 2 % b),
    (call("PowByNatural", A, 3), lambda a, b: a**3),
    (2 * call("Identity", A + B), lambda a, b: 2 * (a + b)),
    (call("Where", A > B, A, 2 * B), lambda a, b: a if a > b else 2 * b),
    (call("LShift", A, 3), lambda a, b: a << 3),
    (call("RShift", A - 7, 2), lambda a, b: (a - 7) >> 2),
    (call("BitwiseFn_bitwise_and", A + 7, -8), lambda a, b: (a + 7) & -8),
    (call("BitwiseFn_bitwise_or", 13, A - 7), lambda a, b: 13 | (a - 7)),
    (call("BitwiseFn_bitwise_xor", A, 6), lambda a, b: a ^ 6),
    (call("FloorToInt", QUOTIENT), lambda a, b: math.floor((a - 7) / b)),
    (call("CeilToInt", QUOTIENT), lambda a, b: math.ceil((a - 7) / b)),
    (call("TruncToInt", QUOTIENT), lambda a, b: int((a - 7) / b)),
    (call("RoundToInt", QUOTIENT), lambda a, b: round((a - 7) / b)),
    (call("TruncToInt", 1.5 * call("ToFloat", A)), lambda a, b: int(1.5 * a)),
    (call("CeilToInt", call("FloatTrueDiv", call("ToFloat", A), 3.0)), lambda a, b: math.ceil(a / 3.0)),
    (call("FloorToInt", call("IntTrueDiv", A, 4) + 0.5), lambda a, b: math.floor(a / 4 + 0.5)),
    (call("TruncToInt", 2.0 * call("TruncToFloat", QUOTIENT)), lambda a, b: 2 * int((a - 7) / b)),
]


@pytest.mark.parametrize(("expression", "function"), CASES, ids=[str(expression) for expression, _ in CASES])
def test_a_function_computes_what_python_does(expression, function):
    size = og.dim(expression)
    for a, b in itertools.product(range(1, 20), range(1, 5)):
        assert size.evaluate({A: a, B: b}) == function(a, b)


@pytest.mark.parametrize(
    ("expression", "named"),
    [
        (call("PowByNatural", 2, A), "PowByNatural"),
        (call("LShift", A, B), "LShift"),
        (call("BitwiseFn_bitwise_and", A, B), "bitwise_and"),
        (call("IsNonOverlappingAndDenseIndicator", A, B), "IsNonOverlappingAndDenseIndicator"),
        (call("TruncToInt", call("OpaqueUnaryFn_sqrt", call("ToFloat", A))), "OpaqueUnaryFn_sqrt"),
        (call("TruncToInt", call("FloatPow", call("ToFloat", A), 2.0)), "FloatPow"),
        (call("ToFloat", A), "ToFloat"),
        (call("FloorDiv", A), "FloorDiv"),
        # In floats, 1/49*49 is less than 1, and 0.57*100 is less than 57.
        (call("TruncToInt", 49.0 * call("IntTrueDiv", A, 49)), "IntTrueDiv"),
        (call("TruncToInt", 0.57 * call("ToFloat", A)), "0.57"),
    ],
    ids=str,
)
def test_other_functions_are_refused_by_name(expression, named):
    with pytest.raises(UsageError, match=named):
        og.dim(expression)


class SymInt:
    def __init__(self, expression, least=0):
        ranges = {variable: SimpleNamespace(lower=least) for variable in expression.free_symbols}
        self.node = SimpleNamespace(expr=expression, shape_env=SimpleNamespace(var_to_range=ranges))

    def __index__(self):
        raise AssertionError("this would fix the size at that of the example")


def test_a_symint_is_read_through_its_formula():
    size, half = SymInt(call("FloorDiv", A, 2)), og.dim(A) // 2
    assert og.dim(size) == half and og.PartialShape([size, SymInt(sympy.Integer(3))]) == [half, 3]
    assert og.dim(B) + size == og.dim(B) + half and og.dims.minimum(size, A) == og.dims.minimum(half, A)
    with pytest.raises(UsageError, match="u0 in a dim, since it may be negative"):
        og.dim(SymInt(sympy.Symbol("u0", integer=True), least=-sympy.oo))
