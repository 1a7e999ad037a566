"""A small function from the input sizes to the output shapes, in Python or C."""

import keyword
import re
from collections.abc import Iterable
from typing import NamedTuple

from ..dims import FALSE, NO_FACTS, CodeWriter, Condition, Dim, Facts, conjuncts
from ..errors import UsageError
from ..graph import Graph, is_of_inputs
from ..types import TensorType
from ._sizes import ValidSizes, with_named_inputs

_LIMIT = 2**31 - 2  # of a size; see "Assumptions" in docs/limits.md
_HELPERS = {  # for each: in Python, and in C
    "floor_div": ("a // b if b else 0", "b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0"),
    "least": ("min(a, b)", "a < b ? a : b"),
    "greatest": ("max(a, b)", "a > b ? a : b"),
    "broadcast": ("b if a == 1 else a", "a == 1 ? b : a"),
}
_C_WORDS = (
    "alignas alignof asm auto bool break case char const constexpr continue default do double else enum extern false "
    "float for goto if inline int linux long nullptr register restrict return short signed sizeof static static_assert "
    "struct switch thread_local true typedef typeof union unix unsigned void volatile while"
)
_TAKEN = {*_HELPERS, *_C_WORDS.split(), *keyword.kwlist, "min", "max", "ValueError", "output_shapes", "NULL"}


class _Output(NamedTuple):
    name: str
    dims: list[str | None] | None  # None for what does not follow from the sizes


def shape_code(graph: Graph, language: str) -> str:
    """Source code, in `"python"` or `"c"`, that checks the inputs' sizes and gives the outputs' shapes."""
    if language not in ("python", "c"):
        raise UsageError(f"the language must be python or c, found {language!r}")
    graph = with_named_inputs(graph)
    valid, taken = ValidSizes(graph), set(_TAKEN)
    names = {symbol: _identifier(symbol, taken) for symbol in valid.symbols}
    writer = CodeWriter(language, names)

    def text(dim: Dim) -> str | None:
        return writer.dim(dim) if is_of_inputs(dim) else None

    kinds = [(value.name, value.type) for value in graph.outputs]
    outputs = [
        _Output(
            name, list(map(text, kind.dims)) if isinstance(kind, TensorType) and kind.known_dims is not None else None
        )
        for name, kind in kinds
    ]
    checks = {writer.condition(condition): str(condition) for condition in _conditions(valid)}
    notes = [f"{value.name}: {value.type}" for value in graph.required_inputs]
    if valid.unknowns:
        notes += ["Sizes that pass may still fail:", *(f"  {reason}" for reason in valid.unknowns[:3])]
    helpers = [name for name in _HELPERS if name in writer.functions_used]
    if language == "python":
        return _python(list(names.values()), checks, outputs, helpers, notes)
    return _c(
        list(names.values()),
        checks,
        [each._replace(name=_identifier(each.name, taken)) for each in outputs],
        helpers,
        notes,
    )


def _conditions(valid: ValidSizes) -> list[Condition]:
    """The simplest first, and only those that the earlier ones do not imply."""
    exact = valid._exact
    if exact.is_empty:
        return [FALSE]
    needed = [each.condition for symbol in exact.sets for each in exact._needed(symbol)]
    known = [each.condition for each in valid.constraints if each.condition.symbols <= set(valid.symbols)]
    parts = [part for condition in (*needed, *known) if is_of_inputs(condition) for part in conjuncts(condition)]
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
    sizes: list[str], checks: dict[str, str], outputs: list[_Output], helpers: list[str], notes: list[str]
) -> str:
    lines = [line for name in helpers for line in (f"def {name}(a, b):", f"    return {_HELPERS[name][0]}", "", "")]
    lines += [f"def output_shapes({', '.join(sizes)}):"]
    lines += ['    """The output shapes, with None where it depends on the data. A ValueError for invalid sizes."""']
    lines += [f"    # {_comment(note)}" for note in notes]
    ranges = {f"0 <= {size} <= {_LIMIT}": f"0 <= {size} <= {_LIMIT}" for size in sizes}
    for code, text in (ranges | checks).items():
        lines += [f"    if not ({code}):", f"        raise ValueError({f'the model needs {text}'!a})"]
    lines += ["    return {", *(f"        {name!a}: {_tuple(dims)}," for name, dims in outputs), "    }"]
    return "\n".join(lines)


def _tuple(items: Iterable[str | None] | None) -> str:
    if items is None:
        return "None"
    texts = list(map(str, items))
    return f"({', '.join(texts)}{',' if len(texts) == 1 else ''})"


def _c(sizes: list[str], checks: dict[str, str], outputs: list[_Output], helpers: list[str], notes: list[str]) -> str:
    shaped = [(name, dims) for name, dims in outputs if dims]
    notes = [
        *notes,
        *(f"{name} is {'a scalar' if dims == [] else 'of no known rank'}" for name, dims in outputs if not dims),
    ]
    parameters = [*(f"int64_t {size}" for size in sizes), *(f"int64_t {name}[{len(dims)}]" for name, dims in shaped)]
    lines = ["#include <stdint.h>", ""]
    lines += [f"static int64_t {name}(int64_t a, int64_t b) {{ return {_HELPERS[name][1]}; }}" for name in helpers]
    lines += [""] if helpers else []
    lines += ["/* Fills in the shape of each output, with -1 where it depends on the data."]
    lines += [" * Returns 0, or 1 if the sizes are not valid.", *(f" * {_comment(note)}" for note in notes), " */"]
    lines += [f"int output_shapes({', '.join(parameters) or 'void'})", "{"]
    lines += [f"    if ({size} < 0 || {size} > {_LIMIT}) return 1;" for size in sizes]
    lines += [f"    if (!({'0' if code == 'false' else code})) return 1;" for code in checks]
    lines += [f"    {name}[{axis}] = {dim or -1};" for name, dims in shaped for axis, dim in enumerate(dims)]
    return "\n".join([*lines, "    return 0;", "}"])
