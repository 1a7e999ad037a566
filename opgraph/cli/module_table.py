"""Chooses the lines of the table of modules in `opgraph cost`.

The whole tree of modules is too long to read, so `visible_modules` folds repeated layers into one line, and opens the
modules level by level until a given number of lines is used up. The result looks like this:

    encoder
      layer.0-11 (sum of 12)
        attention               The attention of all 12 layers.
        (10 more)               The modules that are too small or too many to list.
    (MatMul)                    The nodes of one op that lie in no deeper module.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from fractions import Fraction

from opgraph.analysis.costs.module_tree import Figures, Module

_MAX_CHILD_LINES = 12  # The most lines for the children of a module other than the root.
_SIGNIFICANCE_RATIO = 200  # A module deserves a line if it has at least 1/200 of the model's total.
_EXPANSION_RATIO = 10  # It is opened if it has at least 1/10.
_MAX_INDEX_DIGITS = 9
_MAX_LISTED_INDICES = 4


# Repeated layers.


def fold_repeats(siblings: Sequence[Module]) -> list[Module]:
    """Replace each set of repeated layers with one entry for their sum, in the place of the first.

    Layers are repeats if their names differ only in numbers, and they have the same multiply-accumulates and the same
    number of parameters. A layer without parameters may repeat any, since shared weights count only where first used.
    """
    groups: dict[object, list[Module]] = {}
    first_parameters: dict[object, int] = {}
    for module in siblings:
        figures = module.figures
        if module.is_control_flow or module.name.startswith("("):
            groups[module] = [module]
            continue
        kind = (re.sub(r"_?\d+", "", module.name), figures.macs, figures.unknown_macs)
        first = first_parameters.setdefault(kind, figures.parameters)
        shares_weights = not figures.parameters and (figures.macs or figures.unknown_macs)
        groups.setdefault((kind, first if shares_weights else figures.parameters), []).append(module)
    return [
        group[0] if len(group) == 1 else _overlay(_name_of_repeats([layer.name for layer in group]), group)
        for group in groups.values()
    ]


def _overlay(name: str, layers: Sequence[Module]) -> Module:
    """Return the sum of some layers, in which their children of the same name are summed too."""
    namesakes: dict[object, list[Module]] = {}
    for layer in layers:
        # A layer that is not broken down counts as a child of its own, so that the children still add up.
        for child in layer.children or [layer]:
            child_name = child.name.removeprefix(f"{layer.name}.")  # As in `cv2.0/cv2.0.1`.
            namesakes.setdefault(child if child.is_control_flow else child_name, []).append(child)
    children = []
    if any(layer.children for layer in layers):
        for key, group in namesakes.items():
            children.append(group[0] if len(group) == 1 else _overlay(str(key), group))
    return Module.sum_of(name, layers, children)


def _name_of_repeats(names: Sequence[str]) -> str:
    """Return one name for several that differ only in numbers.

    >>> _name_of_repeats(["layer.0", "layer.1", "layer.2"]), _name_of_repeats(["ffn", "ffn_1"])
    ('layer.0-2 (sum of 3)', 'ffn* (sum of 2)')
    """
    split_names = [re.split(r"(\d+)", name) for name in names]  # The numbers are at the odd positions.
    if len({tuple(parts[::2]) for parts in split_names}) > 1:
        pattern = re.sub(r"_?\d+", "*", max(names, key=len))
    else:
        pattern = "".join(map(_join_numbers, zip(*split_names)))
    return f"{pattern} (sum of {len(names)})"


def _join_numbers(texts: Sequence[str]) -> str:
    """Return what stands for the texts at one place in some names: the common text, a range, a short list or `*`."""
    distinct = sorted(set(texts), key=lambda text: (len(text), text))
    if len(distinct) == 1:
        return distinct[0]
    if len(distinct[-1]) <= _MAX_INDEX_DIGITS and int(distinct[-1]) - int(distinct[0]) == len(distinct) - 1:
        return f"{distinct[0]}-{distinct[-1]}"
    return ",".join(distinct) if len(distinct) <= _MAX_LISTED_INDICES else "*"


# The lines to show.


def visible_modules(root: Module, max_lines: int) -> Iterator[tuple[int, Module]]:
    """Yield the depth and the module for each line of the table, from top to bottom. The root itself has no line."""
    shown_children = _expand_by_level(root, max_lines)
    stack = [(0, child) for child in reversed(shown_children[root])]
    while stack:
        depth, module = stack.pop()
        yield depth, module
        stack += [(depth + 1, child) for child in reversed(shown_children.get(module, ()))]


def _expand_by_level(root: Module, max_lines: int) -> dict[Module, list[Module]]:
    """Choose the modules to open, level by level and the dearest first, and return the children to show for each."""
    shown_children = {root: _merge_minor_children(fold_repeats(root.children), max_lines, root.figures)}
    lines_left = max_lines - len(shown_children[root])
    level = shown_children[root]
    while level:
        next_level = []
        is_level_complete = True
        for module in sorted(level, key=lambda module: _weight(module.figures, root.figures), reverse=True):
            if max_lines < sys.maxsize and _weight(module.figures, root.figures) * _EXPANSION_RATIO < 1:
                break
            children = module.children
            if not module.is_control_flow:
                children = _merge_minor_children(fold_repeats(children), _MAX_CHILD_LINES, root.figures)
            if not _adds_information(children):
                continue
            if len(children) > lines_left:
                is_level_complete = False
                continue
            shown_children[module] = children
            lines_left -= len(children)
            next_level += children
        level = next_level if is_level_complete else []
    return shown_children


def _adds_information(children: list[Module]) -> bool:
    """Return whether listing these children says more than their parent's line.

    A single child that has all the multiply-accumulates and parameters, and nothing inside it, only repeats that line.
    """
    costly = [
        child for child in children if child.figures.macs or child.figures.unknown_macs or child.figures.parameters
    ]
    return len(costly) > 1 or any(child.children for child in costly or children)


def _merge_minor_children(children: list[Module], max_lines: int, total: Figures) -> list[Module]:
    """Return the children in order, with a last entry in place of those that are insignificant or do not fit."""
    significant = [child for child in children if _weight(child.figures, total) * _SIGNIFICANCE_RATIO >= 1]
    significant.sort(key=lambda child: _weight(child.figures, total), reverse=True)
    shows_all = len(significant) == len(children) <= max_lines
    listed = set(significant if shows_all else significant[: max_lines - 1])
    minor = [child for child in children if child not in listed]
    if len(minor) < 2:  # Merging would not save a line.
        return children
    merged = Module.sum_of(f"({len(minor)} more)", minor)
    return [*(child for child in children if child in listed), merged]


def _weight(figures: Figures, total: Figures) -> Fraction:
    """Return how much some nodes matter: their greatest share of the multiply-accumulates or the parameters.

    Their share of the nodes whose multiply-accumulates are unknown counts too. If the model has none of all these, the
    activations and the number of nodes decide.
    """
    shares = [
        (figures.macs, total.macs),
        (figures.parameters, total.parameters),
        (figures.unknown_macs, total.unknown_macs),
    ]
    if not any(whole for _, whole in shares):
        shares = [(figures.activation_bytes, total.activation_bytes), (figures.nodes, total.nodes)]
    return max((Fraction(part, whole) for part, whole in shares if whole), default=Fraction(0))
