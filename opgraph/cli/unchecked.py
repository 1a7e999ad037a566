"""Words what `opgraph sizes` could not check: one line for each kind of gap, and then what the user can do."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence

from opgraph.analysis.sizes.unchecked import Gap, Unchecked
from opgraph.graph import Node
from opgraph.wording import join_first

_MAX_SENTENCES = 3  # The most lines for the reasons that fit no group.
_TOPICS = {
    Gap.INTEGERS: "whether indices or other integers that come from the data are in range",
    Gap.NEEDS_SIZES: "whether indices or other integers that come from the sizes are in range",
    Gap.DATA_SIZE: "whether sizes that depend on the data suit the nodes that follow",
    Gap.UNKNOWN_SIZE: "whether sizes that have no formula suit the nodes that follow",
}


def unchecked_lines(unchecked: Iterable[Unchecked], command: Sequence[str], example: dict[str, int]) -> list[str]:
    """Return the lines that say what was not checked, or none if everything was.

    Args:
        unchecked: What was not checked.
        command: The words of the user's command, which a suggested one repeats.
        example: A usual size for each symbol that the user has not set.
    """
    groups = defaultdict[Gap, list[Unchecked]](list)
    for item in unchecked:
        groups[item.gap].append(item)
    if not groups:
        return []
    lines = ["opgraph could not check the following, which is no sign of a fault in the model:"]
    op_names = dict.fromkeys(item.node.op.name for item in groups.get(Gap.UNKNOWN_OP, ()) if item.node is not None)
    if op_names:
        lines.append(f"  - what the ops that it does not know need: {', '.join(op_names)}. Define them with --ops.")
    for gap, topic in _TOPICS.items():
        if gap in groups:
            lines.append(f"  - {topic}, at {_name_nodes(item.node for item in groups[gap])}")
    sentences = list(dict.fromkeys(item.text for item in groups.get(Gap.OTHER, ())))
    lines += [f"  - {sentence}" for sentence in sentences[:_MAX_SENTENCES]]
    if len(sentences) > _MAX_SENTENCES:
        lines.append(f"  - {len(sentences) - _MAX_SENTENCES} more, which --json lists")

    if groups.keys() == {Gap.NEEDS_SIZES} and example:
        words = [*command, "--set", ",".join(f"{name}={size}" for name, size in example.items())]
        return [*lines, "  To have that checked, give all the sizes:", f"    {shlex.join(words)}"]
    return [*lines, "  To be sure, run the model on real inputs of the sizes that you need. --json lists each node."]


def _name_nodes(nodes: Iterable[Node | None]) -> str:
    """Return the first of some nodes, and the number of the others."""
    return join_first([str(node) for node in dict.fromkeys(nodes)], 1)
