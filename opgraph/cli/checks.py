"""What `diff` and the `--check` options share: the user's word on sizes, and the advice after a comparison."""

import re
from collections.abc import Sequence

from opgraph.cli.loading import Loading
from opgraph.comparison import Comparison, Trial
from opgraph.comparison.inputs.repeated_labels import repeated_labels
from opgraph.errors import EvaluationError
from opgraph.graph import Graph


def stated_labels(graph: Graph, loading: Loading) -> list[str]:
    """The labels that the user has put on several axes of one input, as in `--input x=N,3,S,S` or `--set W=H`."""
    shapes = [text.rpartition("=")[2] for text in loading.inputs or ()]
    formulas = [formula for text in loading.sets or () for formula in re.findall(r"=([^=,]*)", text)]
    words = {word for text in (*shapes, *formulas) for word in re.findall(r"\w+", text)}
    return [label for label in repeated_labels(graph) if label in words]


def distinct_sizes(trials: Sequence[Trial]) -> list[dict[str, int]]:
    """The sizes at which the models were run, once for each setting of the flags."""
    return list({(*trial.flags.items(), *trial.sizes.items()): trial.sizes for trial in trials}.values())


def advice(has_inputs: bool) -> str:
    """What the user can do about an inconclusive comparison."""
    return "try other --inputs, or none" if has_inputs else "give real inputs with --inputs"


def require_same(found: Comparison, where: str, remedy: str) -> None:
    """Raise unless a check has passed. `where` introduces a difference, and `remedy` follows an inconclusive check."""
    if found.same:
        return
    if found.verdict == "inconclusive":
        reasons = "; ".join(found.inconclusive)
        raise EvaluationError(f"nothing was written, as the check is inconclusive: {reasons}; {remedy}")
    lines = str(found).splitlines()
    if found.trials and found.trials[-1].unequal_labels:
        lines.append("give each axis a name of its own with --input, or one name to those that are always equal")
    raise EvaluationError(f"nothing was written, as {where} {'; '.join(lines)}")
