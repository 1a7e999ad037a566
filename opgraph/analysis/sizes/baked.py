"""Tells which input sizes are baked into a model: declared as symbols, but tied to one value by its constants.

A size counts as baked in if it can be neither doubled nor halved, except by mixing samples or by trading it against
another size, as in `H*W == 196`. A size that only has an upper limit, or has to equal another, does not.
"""

from collections.abc import Iterable, Mapping

from opgraph import ops
from opgraph.analysis.sizes.holders import Holder, find_holders
from opgraph.analysis.sizes.valid import ValidSizes, mixing_at, size_search
from opgraph.graph import Graph
from opgraph.graph.leaves import Constant


def baked_symbols(valid: ValidSizes, sizes: Mapping[str, int], names: Iterable[str]) -> list[str]:
    """Return those of the named symbols that are baked in. `sizes` has valid sizes for all the symbols."""
    search = size_search(valid)
    free = {name for name, size in sizes.items() if size == 0}

    def try_sizes(targets: dict[str, int], direction: int) -> None:
        """Look for valid sizes with these, and take each symbol that then moves far enough for free."""
        found = search.find({**sizes, **targets}, fixed=set(targets) if len(targets) == 1 else set())
        if found is None or mixing_at(valid, found) is not None:
            return
        moved = [name for name, size in sizes.items() if max(size, found[name]) >= 2 * min(size, found[name])]
        if any((found[name] - size) * direction < 0 for name, size in sizes.items()):
            # Another size has made room. That is no trade if this one can now go back, as under `past + new <= 64`.
            moved = [name for name in moved if name in targets and search.allows_change(found, name, sizes[name])]
        free.update(moved)

    doubled, halved = {}, {}
    for name, size in sizes.items():
        allowed = search.sets[name]
        if larger := allowed.at_or_above(2 * size):
            doubled[name] = larger
        # A size of 1 by itself proves nothing, as it is broadcast against the size that is baked in.
        smaller = allowed.at_or_below(size // 2) or 0
        if smaller > 1 or (smaller == 1 and size > 2 and allowed.has(2)):
            halved[name] = smaller

    names = list(names)
    for targets, direction in (doubled, 1), (halved, -1):  # For most models, moving all sizes at once settles it.
        if not free.issuperset(names):
            try_sizes(targets, direction)
    for name in names:
        for targets, direction in (doubled, 1), (halved, -1):
            if name not in free and name in targets:
                try_sizes({name: targets[name]}, direction)
    return [name for name in names if name not in free]


def holders_of(graph: Graph, valid: ValidSizes, sizes: Mapping[str, int], wanted: Mapping[str, int]) -> list[Holder]:
    """Return the places in a model that keep some sizes from changing.

    Args:
        graph: The model, whose input dims all have names.
        valid: The sizes that it accepts.
        sizes: Valid sizes for all its symbols, if possible those that it was exported at.
        wanted: The symbols to look for, each with a size that it should be able to reach.
    """
    larger = {name: sizes[name] * max(2, -(-size // sizes[name])) for name, size in wanted.items() if sizes[name]}
    holders = find_holders(graph, sizes, larger)

    # A table that is too short for the positions that are looked up in it shows in no shape.
    listed = {holder.node.outputs[0].name for holder in holders}
    for constraint in valid.constraints:
        node, condition = constraint.node, constraint.condition
        if isinstance(node.op, ops.Gather) and isinstance(node.inputs[0].node.op, Constant):
            names = [name for name in larger if name in condition.symbols]
            names = [name for name in names if condition.evaluate({**sizes, name: larger[name]}) is False]
            if names and node.outputs[0].name not in listed:
                listed.add(node.outputs[0].name)
                table = node.inputs[0].tensor_type
                holders.append(Holder(tuple(names), node, node.inputs[0], table, (node.op.axis % table.rank,)))
    return holders
