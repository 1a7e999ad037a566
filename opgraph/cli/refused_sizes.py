"""Says which rule the sizes of `--set` or `--input` break, and which sizes would work, after a command has failed.

The error itself names only the first node that fails. `opgraph sizes` has the whole story, and this is its summary.
"""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from opgraph.analysis.sizes.baked import baked_symbols
from opgraph.analysis.sizes.valid import ValidSizes, neighbours_of_each
from opgraph.cli.loading import LoadOptions, declared_shapes
from opgraph.cli.size_text import format_rule
from opgraph.dims import Dim
from opgraph.dims.atoms import Symbol
from opgraph.errors import OpgraphError
from opgraph.wording import join_words


def explain_refused_sizes(loading: LoadOptions, path: Path) -> list[str]:
    """Return the lines that give the broken rules and the nearest sizes that meet them.

    There are none unless the options only give numbers to dynamic axes, and those axes do take other sizes. A size
    that is baked into the model is a matter for `opgraph.cli.baked_sizes`.
    """
    as_declared = LoadOptions(values=loading.values, overhang=loading.overhang)
    try:
        graph = as_declared.load_model(path, name_dims=True)
        asked = _numbers_for_symbols(declared_shapes(graph), declared_shapes(loading.load_for_report(path).graph))
        if not asked:
            return []
        valid = ValidSizes(graph)
        involved = {name for constraint in valid.violations(asked) for name in constraint.condition.symbols}
        names = [name for name in asked if name in involved]
        typical = valid.typical()
        if not names or not typical or baked_symbols(valid, typical, names):
            return []
        lines = [line for name in names for line in _advice_on(valid, asked, name)]
    except OpgraphError:  # The model fails without those options too, and the first error says all that is known.
        return []
    sets = [word for name, size in asked.items() for word in ("--set", f"{name}={size}")]
    command = shlex.join(["opgraph", "sizes", str(path), *as_declared.as_words(), *sets])
    return [*dict.fromkeys(lines), f"To see why, run: {command}"]


def _numbers_for_symbols(old: Mapping[str, Sequence[Dim]], new: Mapping[str, Sequence[Dim]]) -> dict[str, int]:
    """Return the number that each symbol of the inputs has become, or nothing if their shapes differ in other ways."""
    numbers: dict[str, int] = {}
    for name, dims in old.items():
        if len(new.get(name, ())) != len(dims):
            return {}
        for before, after in zip(dims, new.get(name, ())):
            atom = before.as_atom()
            if isinstance(atom, Symbol) and after.value is not None:
                if numbers.setdefault(atom.name, after.value) != after.value:
                    return {}
            elif before.is_static and before != after:
                return {}
    return numbers


def _advice_on(valid: ValidSizes, asked: Mapping[str, int], name: str) -> list[str]:
    """Return the rules of one symbol, and its nearest values that meet them."""
    rules = [rule for rule in valid.rules if name in rule.symbols]
    # Unless a rule ties them to this one, the other sizes are ignored, since they may be wrong too.
    sizes = asked if any(len(rule.symbols) > 1 for rule in rules) else {name: asked[name]}
    neighbours = neighbours_of_each(valid, sizes, [name], plain=True)[name]
    nearest = [size for size in neighbours if size not in (None, asked[name])]
    # If the size breaks a rule of its own, the rules that tie it to other sizes are beside the point.
    alone = valid.violations({name: asked[name]})
    own = [rule for rule in rules if len(rule.symbols) == 1 and alone]
    joint = [rule for rule in rules if len(rule.symbols) > 1]
    lines = [
        f"The model {'needs' if rule.plain == rule.text else 'is meant for'} {format_rule(rule)}."
        for rule in own or joint
    ]
    if nearest:
        lines.append(f"Try {join_words([f'{name}={size}' for size in nearest], 'or')}.")
    return lines
