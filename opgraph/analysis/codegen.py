"""A small function from the input sizes to the output shapes, in Python or C."""

import keyword
import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from opgraph.analysis.sizes.assumptions import MAX_INT64, follows_from
from opgraph.analysis.sizes.requirements import with_named_inputs
from opgraph.analysis.sizes.valid import ValidSizes
from opgraph.dims import Condition, Dim, at_least
from opgraph.dims.atoms import INF
from opgraph.dims.codegen import CodeWriter
from opgraph.dims.conditions import FALSE, conjuncts
from opgraph.dims.expr import product
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.dims.magnitude import AssumedSizes, greatest_magnitude
from opgraph.errors import UsageError
from opgraph.graph import Graph
from opgraph.graph.inference.session import depends_only_on_inputs
from opgraph.types import TensorType

_LIMIT = 2**31 - 2  # of a size; see "Assumptions" in docs/limits.md
_IN_RANGE = AssumedSizes(_LIMIT, INF)  # the sizes that pass the first check
_HELPERS = {  # for each: in Python, and in C
    "floor_div": ("a // b if b else 0", "b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0"),
    "least": ("min(a, b)", "a < b ? a : b"),
    "greatest": ("max(a, b)", "a > b ? a : b"),
    "broadcast": ("b if a == 1 else a", "a == 1 ? b : a"),
}
_CHECKED = {  # for each C function that notes an overflow: the test for one, and the result otherwise
    "checked_add": ("b > 0 ? a > INT64_MAX - b : a < -INT64_MAX - b", "a + b"),
    "checked_mul": ("b != 0 && (a < 0 ? -a : a) > INT64_MAX / (b < 0 ? -b : b)", "a * b"),
}
_C_WORDS = (
    "alignas alignof asm auto bool break case char const constexpr continue default do double else enum extern false "
    "float for goto if inline int linux long nullptr register restrict return short signed sizeof static static_assert "
    "struct switch thread_local true typedef typeof union unix unsigned void volatile while NULL"
)
# Callers of the Python function may pass sizes by name, so the rules that rename a size must not change.
_RESERVED = {*_HELPERS, *_C_WORDS.split(), *keyword.kwlist, "min", "max", "ValueError", "output_shapes"}


class _Size(NamedTuple):
    """A parameter. Its range is checked first, as the rest of the code is free of overflow only within it."""

    name: str
    least: int
    most: int


class _Output(NamedTuple):
    name: str
    dims: list[str | None] | None  # None for what does not follow from the sizes


def shape_code(graph: Graph, language: str) -> str:
    """Source code, in `"python"` or `"c"`, that checks the inputs' sizes and gives the outputs' shapes."""
    if language not in ("python", "c"):
        raise UsageError(f"the language must be python or c, found {language!r}")
    graph = with_named_inputs(graph)
    valid = ValidSizes(graph)
    # Headers and compilers define macros of all sorts of names, so in C every name from the model gets a prefix.
    prefix, taken = "dim_" if language == "c" else "", set(_RESERVED)
    names = {symbol: _identifier(prefix + symbol, taken) for symbol in valid.symbols}
    writer = CodeWriter(language, names, _IN_RANGE)

    def text(dim: Dim) -> str | None:
        return writer.dim(dim) if depends_only_on_inputs(dim) else None

    kinds = [(value.name, value.type) for value in graph.outputs]
    outputs = [
        _Output(
            name, list(map(text, kind.dims)) if isinstance(kind, TensorType) and kind.known_dims is not None else None
        )
        for name, kind in kinds
    ]
    # For each test, what to say if it fails. The assumptions come first, as the conditions rest on them.
    limits = (each for each in valid.assumptions if not follows_from(each.condition, _IN_RANGE))
    checks = {writer.condition(each.condition): f"the formulas assume {each.condition}" for each in limits}
    checks |= {writer.condition(condition): f"the model needs {condition}" for condition in _conditions(valid)}
    for factors in _largest_counts(valid):
        checks.setdefault(f"{writer.product(factors)} <= {MAX_INT64}", "a tensor would have too many elements")
    notes = [f"{value.name}: {value.type}" for value in graph.required_inputs]
    if valid.unknowns:
        notes += ["Sizes that pass may still fail:", *(f"  {reason}" for reason in valid.unknowns[:3])]
    helpers = [name for name in (*_HELPERS, *_CHECKED) if name in writer.functions_used]
    sizes = [_Size(names[name], int(own.lower), int(min(own.upper, _LIMIT))) for name, own in valid._symbols.items()]
    if language == "python":
        return _python(sizes, checks, outputs, helpers, notes)
    outputs = [each._replace(name=_identifier(f"shape_{each.name}", taken)) for each in outputs]
    return _c(sizes, checks, outputs, helpers, notes)


def _largest_counts(valid: ValidSizes) -> list[tuple[Dim, ...]]:
    """The factors of each tensor's size, and each length of an axis, that may not fit in 64 bits.

    One is left out where another is provably no smaller.
    """
    candidates = {*valid._shapes, *((dim,) for dims in valid._shapes for dim in dims)}
    bounds = {dims: math.prod(max(greatest_magnitude(dim, _IN_RANGE), 1) for dim in dims) for dims in candidates}
    kept: dict[Dim, tuple[Dim, ...]] = {}
    for dims in sorted(candidates, key=lambda dims: (-bounds[dims], str(dims))):
        count = product(dims)
        if count == 0 or bounds[dims] <= MAX_INT64 or any(NO_FACTS.decide(at_least(other, count)) for other in kept):
            continue
        factors = (*(dim for dim in dims if not dim.is_static), product(dim for dim in dims if dim.is_static))
        kept[count] = tuple(factor for factor in factors if factor != 1)
    return list(kept.values())


def _conditions(valid: ValidSizes) -> list[Condition]:
    """The simplest first, and only those that the earlier ones do not imply."""
    exact = valid._exact
    if exact.is_empty:
        return [FALSE]
    needed = [each.condition for symbol in exact.sets for each in exact.sources_of(symbol)]
    known = [each.condition for each in valid.constraints if each.condition.symbols <= set(valid.symbols)]
    parts = [
        part for condition in (*needed, *known) if depends_only_on_inputs(condition) for part in conjuncts(condition)
    ]
    facts: Facts = NO_FACTS
    found = []
    for part in sorted(parts, key=lambda part: (len(part.symbols), len(part.parts))):
        if not facts.decide(part):
            found.append(facts.reduce(part))
            facts = facts.learn(part)
    return found


def _identifier(name: str, taken: set[str]) -> str:
    text = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
    if not text[:1].isalpha() or re.fullmatch(r"U?INT\w*|SIZE_MAX|\w+_t", text):  # <stdint.h> has such names
        text = f"x_{text}_"
    while text in taken:
        text += "_"
    taken.add(text)
    return text


def _comment(text: str) -> str:
    """Nothing that could end a comment, or continue its line."""
    return re.sub(r"[^ -~]|[\\?]", "_", text).replace("*/", "* /").replace("/*", "/ *")


def _python(
    sizes: list[_Size], checks: dict[str, str], outputs: list[_Output], helpers: list[str], notes: list[str]
) -> str:
    lines = [line for name in helpers for line in (f"def {name}(a, b):", f"    return {_HELPERS[name][0]}", "", "")]
    names = [size.name for size in sizes]
    lines += [f"def output_shapes({', '.join(names)}):"]
    lines += ['    """The output shapes, with None where it depends on the data. A ValueError for invalid sizes."""']
    lines += [f"    # {_comment(note)}" for note in notes]
    if sizes:
        lines += [f"    {', '.join(names)} = {', '.join(f'int({name})' for name in names)}  # numpy's integers wrap"]
    ranges = [f"{least} <= {name} <= {most}" for name, least, most in sizes]
    for code, text in ({code: f"the formulas assume {code}" for code in ranges} | checks).items():
        lines += [f"    if not ({code}):", f"        raise ValueError({text!a})"]
    lines += ["    return {", *(f"        {name!a}: {_tuple(dims)}," for name, dims in outputs), "    }"]
    return "\n".join(lines)


def _tuple(items: Iterable[str | None] | None) -> str:
    if items is None:
        return "None"
    texts = list(map(str, items))
    return f"({', '.join(texts)}{',' if len(texts) == 1 else ''})"


def _c(sizes: list[_Size], checks: dict[str, str], outputs: list[_Output], helpers: list[str], notes: list[str]) -> str:
    shaped = [(name, dims) for name, dims in outputs if dims]
    notes = [
        *notes,
        *(f"{name} is {'a scalar' if dims == [] else 'of no known rank'}" for name, dims in outputs if not dims),
    ]
    parameters = [
        *(f"int64_t {size.name}" for size in sizes),
        *(f"int64_t {name}[{len(dims)}]" for name, dims in shaped),
    ]
    lines = ["#include <stdint.h>", ""]
    lines += [line for name in helpers for line in _c_helper(name)]
    lines += [""] if helpers else []
    lines += ["/* Fills in the shape of each output, with -1 where it depends on the data."]
    lines += [" * Returns 0, or 1 if the sizes are not valid or are too large."]
    lines += [*(f" * {_comment(note)}" for note in notes), " */"]
    lines += [f"int output_shapes({', '.join(parameters) or 'void'})", "{"]
    can_overflow = any(name in _CHECKED for name in helpers)
    lines += ["    int overflow = 0;"] if can_overflow else []
    lines += [f"    if ({name} < {least} || {name} > {most}) return 1;" for name, least, most in sizes]
    lines += [f"    if (!({code})) return 1;" for code in checks]
    lines += [f"    {name}[{axis}] = {dim or -1};" for name, dims in shaped for axis, dim in enumerate(dims)]
    return "\n".join([*lines, f"    return {'overflow' if can_overflow else 0};", "}"])


def _c_helper(name: str) -> list[str]:
    if name in _HELPERS:
        return [f"static inline int64_t {name}(int64_t a, int64_t b) {{ return {_HELPERS[name][1]}; }}"]
    # No result is ever INT64_MIN, so every number can be negated, and divided by -1.
    overflows, result = _CHECKED[name]
    return [
        f"static inline int64_t {name}(int64_t a, int64_t b, int *overflow)",
        "{",
        f"    if ({overflows}) {{ *overflow = 1; return 0; }}",
        f"    return {result};",
        "}",
    ]
