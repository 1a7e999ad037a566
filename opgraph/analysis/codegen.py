"""`shape_code`, which writes a small Python or C function from a model's input sizes to its output shapes.

The function lets an application check sizes and allocate outputs without opgraph. It makes four kinds of check, in an
order in which each may rest on those before it:

1. Each size is in its declared range, and below 2**31. The rest of the code is free of overflow only within that.
2. The *assumptions* hold. These are limits on the sizes past which the formulas stop being right, as when the model
   computes a size in float32.
3. The conditions that the model's nodes need hold, such as `H % 32 == 0`.
4. No tensor has more elements than an int64 can count.

This module decides what to check, and lays out the function. `dims.codegen.CodeWriter` writes the expressions in it.
"""

import keyword
import math
import re
from typing import NamedTuple

from opgraph.analysis.sizes.assumptions import MAX_INT64, follows_from
from opgraph.analysis.sizes.requirements import with_named_dims
from opgraph.analysis.sizes.valid import ValidSizes, exact_solution, symbols_by_name, tensor_shapes
from opgraph.arguments import check_kind
from opgraph.dims import Condition, Dim, at_least
from opgraph.dims.atoms import INF
from opgraph.dims.codegen import CodeWriter
from opgraph.dims.condition_parser import ConditionLike, condition as to_condition, substitute_by_name
from opgraph.dims.conditions import FALSE, conjuncts
from opgraph.dims.expr import product
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.dims.magnitude import AssumedSizes, greatest_magnitude
from opgraph.errors import UsageError
from opgraph.graph import Graph
from opgraph.graph.argument_checks import check_graph
from opgraph.graph.editing.interface import without_dummy_indices
from opgraph.graph.inference.session import depends_only_on_inputs
from opgraph.types import TensorType, ValueType

_MAX_SIZE = 2**31 - 2  # See "Assumptions" in docs/limits.md.
_SIZES_IN_RANGE = AssumedSizes(_MAX_SIZE, INF)  # These are the sizes that pass the first check.
_MAX_LISTED_UNKNOWNS = 3

# The helper functions of two integers `a` and `b` that the expressions may call, as their results in each language.
_PYTHON_HELPERS = {
    "floor_div": "a // b if b else 0",
    "least": "min(a, b)",
    "greatest": "max(a, b)",
    "broadcast": "b if a == 1 else a",
}
_C_HELPERS = {
    "floor_div": "b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0",
    "least": "a < b ? a : b",
    "greatest": "a > b ? a : b",
    "broadcast": "a == 1 ? b : a",
}
# The further helpers in C that detect overflow. Each has the test for an overflow, and the result if there is none.
# No result is ever INT64_MIN, so every number can be negated, and divided by -1.
_CHECKED_C_HELPERS = {
    "checked_add": ("b > 0 ? a > INT64_MAX - b : a < -INT64_MAX - b", "a + b"),
    "checked_mul": ("b != 0 && (a < 0 ? -a : a) > INT64_MAX / (b < 0 ? -b : b)", "a * b"),
}

_C_RESERVED_WORDS = (
    "alignas alignof asm auto bool break case char const constexpr continue default do double else enum extern false "
    "float for goto if inline int linux long nullptr register restrict return short signed sizeof static static_assert "
    "struct switch thread_local true typedef typeof union unix unsigned void volatile while NULL"
)
# Callers of the Python function may pass sizes by name, so the rules that rename a size must not change.
_RESERVED_NAMES = {
    *_PYTHON_HELPERS,
    *_C_RESERVED_WORDS.split(),
    *keyword.kwlist,
    "min",
    "max",
    "ValueError",
    "output_shapes",
}
_STDINT_NAME = r"U?INT\w*|SIZE_MAX|\w+_t"  # The header <stdint.h> defines names of these forms.


class _SizeParameter(NamedTuple):
    """A parameter of the function, with the range that the first check holds it to."""

    name: str
    least: int
    greatest: int


class _Output(NamedTuple):
    """An output of the model.

    Attributes:
        name: Its name in the model.
        dims: An expression for each dim, or None for a dim that does not follow from the input sizes. The whole list is
            None if the rank is unknown, or if the output is no tensor.
    """

    name: str
    dims: list[str | None] | None


class _Function(NamedTuple):
    """The contents of the function, with the expressions already in the target language.

    Attributes:
        sizes: The parameters.
        checks: Each test that valid sizes pass, apart from their ranges, with the message for its failure.
        outputs: The shapes to return.
        helpers: The names of the helper functions that the expressions call.
        comments: Lines for the comment at the top.
    """

    sizes: list[_SizeParameter]
    checks: dict[str, str]
    outputs: list[_Output]
    helpers: list[str]
    comments: list[str]


def shape_code(graph: Graph, language: str, where: ConditionLike | None = None) -> str:
    """Return the source of a function `output_shapes`, which checks the input sizes and gives the output shapes.

    It takes one integer for each symbolic dim of the inputs. In Python it returns a dict of shapes, and raises
    `ValueError` for invalid sizes. In C it fills in an array for each output, and returns 1 for invalid sizes.

    Args:
        graph: The model.
        language: `"python"` or `"c"`.
        where: A further condition that valid sizes must meet, as for `valid_sizes`.

    Raises:
        UsageError: If the language is neither of those, or `valid_sizes` refuses the condition.

    Example:
        >>> x = og.parameter("x", "float32", [1, 3, "L"])
        >>> graph = og.Graph([x], [ops.MaxPool(kernel=[2], strides=[2])(x)])
        >>> namespace = {}
        >>> exec(og.analysis.shape_code(graph, "python"), namespace)
        >>> list(namespace["output_shapes"](L=9).values())
        [(1, 3, 4)]
    """
    check_graph(graph, "shape_code(GRAPH, 'c')")
    check_kind(language, str, "language", "a name", "shape_code(graph, 'c')")
    if language not in ("python", "c"):
        raise UsageError(f"the language must be python or c, found {language!r}")
    graph, renamed = without_dummy_indices(graph)
    if renamed and where is not None:
        parts = where if isinstance(where, list | tuple) else [where]
        where = [part if isinstance(part, str) else substitute_by_name(to_condition(part), renamed) for part in parts]
    valid = ValidSizes(graph, where)
    graph = with_named_dims(graph)
    # Headers and compilers define macros of all sorts of names, so in C every name from the model gets a prefix.
    prefix = "dim_" if language == "c" else ""
    taken_names = set(_RESERVED_NAMES)
    identifiers = {name: _claim_identifier(prefix + name, taken_names) for name in valid.symbols}
    sizes = [
        _SizeParameter(identifiers[name], int(symbol.lower), int(min(symbol.upper, _MAX_SIZE)))
        for name, symbol in symbols_by_name(valid).items()
    ]

    writer = CodeWriter(language, identifiers, _SIZES_IN_RANGE)
    outputs = [_Output(value.name, _write_dims(value.type, writer)) for value in graph.outputs]
    checks = _write_checks(valid, writer)
    helpers = [name for name in (*_C_HELPERS, *_CHECKED_C_HELPERS) if name in writer.functions_used]
    comments = [f"{value.name}: {value.type}" for value in graph.required_inputs]
    if valid.unknowns:
        comments.append("Sizes that pass may still fail:")
        comments += [f"  {reason}" for reason in valid.unknowns[:_MAX_LISTED_UNKNOWNS]]

    function = _Function(sizes, checks, outputs, helpers, comments)
    return _format_python(function) if language == "python" else _format_c(function, taken_names)


def _write_dims(value_type: ValueType, writer: CodeWriter) -> list[str | None] | None:
    """Return the `dims` of an `_Output` of this type."""
    if not isinstance(value_type, TensorType) or value_type.known_dims is None:
        return None
    return [writer.dim(dim) if depends_only_on_inputs(dim) else None for dim in value_type.dims]


# What to check.


def _write_checks(valid: ValidSizes, writer: CodeWriter) -> dict[str, str]:
    """Return the code of each test that follows the range checks, in order, with the message for its failure."""
    checks = {}
    for assumption in valid.assumptions:
        if not follows_from(assumption.condition, _SIZES_IN_RANGE):
            checks[writer.condition(assumption.condition)] = f"the formulas assume {assumption.condition}"
    for condition in _conditions_to_check(valid):
        checks[writer.condition(condition)] = f"the model needs {condition}"
    for factors in _counts_that_may_overflow(valid):
        checks.setdefault(f"{writer.product(factors)} <= {MAX_INT64}", "a tensor would have too many elements")
    return checks


def _conditions_to_check(valid: ValidSizes) -> list[Condition]:
    """Return the model's conditions on the input sizes, simplest first, without those that the earlier ones imply."""
    solution = exact_solution(valid)
    if valid.is_empty:
        return [FALSE]
    # The few constraints that decide each symbol's own set of sizes come first, as they imply most of the others.
    constraints = [constraint for symbol in solution.sets for constraint in solution.sources_of(symbol)]
    input_symbols = set(valid.symbols)
    constraints += [constraint for constraint in valid.constraints if constraint.condition.symbols <= input_symbols]
    candidates: list[Condition] = []
    for constraint in constraints:
        if depends_only_on_inputs(constraint.condition):
            candidates += conjuncts(constraint.condition)

    checked: Facts = NO_FACTS  # This holds all that the conditions so far establish.
    conditions = []
    for condition in sorted(candidates, key=lambda condition: (len(condition.symbols), len(condition.parts))):
        if not checked.decide(condition):
            conditions.append(checked.reduce(condition))
            checked = checked.learn(condition)
    return conditions


def _counts_that_may_overflow(valid: ValidSizes) -> list[tuple[Dim, ...]]:
    """Return the factors of each tensor's element count, and each length of an axis, that may not fit in an int64.

    A count is left out if another in the list is provably no smaller. The static factors are multiplied into one.
    """
    shapes = tensor_shapes(valid)
    # Single axes count too, since an empty tensor may still have an axis that is too long.
    candidates = {*shapes, *((dim,) for dims in shapes for dim in dims)}
    upper_bounds = {
        dims: math.prod(max(greatest_magnitude(dim, _SIZES_IN_RANGE), 1) for dim in dims) for dims in candidates
    }
    factors_by_count: dict[Dim, tuple[Dim, ...]] = {}
    for dims in sorted(candidates, key=lambda dims: (-upper_bounds[dims], str(dims))):
        count = product(dims)
        if count == 0 or upper_bounds[dims] <= MAX_INT64:
            continue
        if any(NO_FACTS.decide(at_least(larger, count)) for larger in factors_by_count):
            continue
        factors = [dim for dim in dims if not dim.is_static]
        static_factor = product(dim for dim in dims if dim.is_static)
        if static_factor != 1:
            factors.append(static_factor)
        factors_by_count[count] = tuple(factors)
    return list(factors_by_count.values())


# Laying out the source.


def _claim_identifier(name: str, taken_names: set[str]) -> str:
    """Turn a name from the model into an identifier that is valid in both languages, and add it to the taken ones."""
    identifier = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
    if not identifier[:1].isalpha() or re.fullmatch(_STDINT_NAME, identifier):
        identifier = f"x_{identifier}_"
    while identifier in taken_names:
        identifier += "_"
    taken_names.add(identifier)
    return identifier


def _escape_comment(text: str) -> str:
    """Replace everything in a text that could end a comment or continue its line, in either language.

    Those are backslashes, the `?` of a C trigraph, C's comment delimiters, and whatever is not printable ASCII.
    """
    return re.sub(r"[^ -~]|[\\?]", "_", text).replace("*/", "* /").replace("/*", "/ *")


def _format_python(function: _Function) -> str:
    lines = []
    for name in function.helpers:
        lines += [f"def {name}(a, b):", f"    return {_PYTHON_HELPERS[name]}", "", ""]

    parameters = ", ".join(size.name for size in function.sizes)
    lines.append(f"def output_shapes({parameters}):")
    lines.append('    """The output shapes, with None where it depends on the data. A ValueError for invalid sizes."""')
    lines += [f"    # {_escape_comment(comment)}" for comment in function.comments]
    if function.sizes:
        conversions = ", ".join(f"int({size.name})" for size in function.sizes)
        lines.append(f"    {parameters} = {conversions}  # numpy's integers wrap")

    ranges = [f"{size.least} <= {size.name} <= {size.greatest}" for size in function.sizes]
    checks = {test: f"the formulas assume {test}" for test in ranges} | function.checks
    for test, message in checks.items():
        lines += [f"    if not ({test}):", f"        raise ValueError({message!a})"]

    lines.append("    return {")
    lines += [f"        {output.name!a}: {_format_python_shape(output.dims)}," for output in function.outputs]
    lines.append("    }")
    return "\n".join(lines)


def _format_python_shape(dims: list[str | None] | None) -> str:
    if dims is None:
        return "None"
    items = ", ".join(map(str, dims))
    return f"({items},)" if len(dims) == 1 else f"({items})"


def _format_c(function: _Function, taken_names: set[str]) -> str:
    # Each output gets an array parameter, except that C has no empty arrays. Those outputs get a comment instead.
    arrays: dict[str, list[str | None]] = {}
    comments = list(function.comments)
    for output in function.outputs:
        name = _claim_identifier(f"shape_{output.name}", taken_names)
        if output.dims:
            arrays[name] = output.dims
        else:
            comments.append(f"{name} is of no known rank" if output.dims is None else f"{name} is a scalar")
    parameters = [f"int64_t {size.name}" for size in function.sizes]
    parameters += [f"int64_t {name}[{len(dims)}]" for name, dims in arrays.items()]

    lines = ["#include <stdint.h>", ""]
    for name in function.helpers:
        lines += _format_c_helper(name)
    if function.helpers:
        lines.append("")
    lines += [
        "/* Fills in the shape of each output, with -1 where it depends on the data.",
        " * Returns 0, or 1 if the sizes are not valid or are too large.",
        *(f" * {_escape_comment(comment)}" for comment in comments),
        " */",
        f"int output_shapes({', '.join(parameters) or 'void'})",
        "{",
    ]

    can_overflow = any(name in _CHECKED_C_HELPERS for name in function.helpers)
    if can_overflow:
        lines.append("    int overflow = 0;")
    lines += [f"    if ({name} < {least} || {name} > {greatest}) return 1;" for name, least, greatest in function.sizes]
    lines += [f"    if (!({test})) return 1;" for test in function.checks]
    for name, dims in arrays.items():
        lines += [f"    {name}[{axis}] = {dim or -1};" for axis, dim in enumerate(dims)]
    lines.append("    return overflow;" if can_overflow else "    return 0;")
    lines.append("}")
    return "\n".join(lines)


def _format_c_helper(name: str) -> list[str]:
    """Return the lines that define a helper function in C."""
    if name in _C_HELPERS:
        return [f"static inline int64_t {name}(int64_t a, int64_t b) {{ return {_C_HELPERS[name]}; }}"]
    overflow_test, result = _CHECKED_C_HELPERS[name]
    return [
        f"static inline int64_t {name}(int64_t a, int64_t b, int *overflow)",
        "{",
        f"    if ({overflow_test}) {{ *overflow = 1; return 0; }}",
        f"    return {result};",
        "}",
    ]
