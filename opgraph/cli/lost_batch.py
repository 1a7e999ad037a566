"""Tells the user that the rules allow batch sizes at which the model mixes samples.

An exporter may write the batch size of its sample input into a Reshape that also has a -1. That node runs at any batch
size, so it gives no rule. Its result is right only at the one size, which need not be 1.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from opgraph.analysis.sizes.mixing import Mixing
from opgraph.analysis.sizes.valid import ValidSizes, batches_that_may_mix, mixing_at
from opgraph.cli.baked_sizes import BakedSizes
from opgraph.wording import format_sizes

_TRIED_BATCH_SIZES = range(2, 9)


class LostBatch(NamedTuple):
    """A node that does not follow the batch size.

    Attributes:
        sizes: Valid sizes at which it mixes samples.
        mixing: What it does at those sizes.
        exported_at: The batch size that the model seems to be exported for, if that is known.
    """

    sizes: dict[str, int]
    mixing: Mixing
    exported_at: int | None


def find_lost_batch(valid: ValidSizes, example: Mapping[str, int], ignored: Collection[str] = ()) -> LostBatch | None:
    """Try small batches with the other sizes as in `example`, and return the first that mixes samples, if any does."""
    for name in sorted(batches_that_may_mix(valid).difference(ignored)):
        for size in _TRIED_BATCH_SIZES:
            sizes = {**example, name: size}
            if mixing := mixing_at(valid, sizes):
                return LostBatch(sizes, mixing, _exported_batch(valid, sizes, mixing))
    return None


def examples_and_warning(valid: ValidSizes, baked: BakedSizes) -> tuple[list[dict[str, int]], list[str]]:
    """Return examples of valid sizes, and the lines of a warning if a small batch mixes samples.

    With a warning, the examples keep to the batch size that the model was exported at. A size that `baked` lists gets
    no warning.
    """
    examples = baked.examples(valid)
    listed = {name for holder in baked.holders for name in holder.symbols}
    lost = find_lost_batch(valid, examples[0], listed) if examples else None
    if lost is None:
        return examples, []
    if lost.exported_at:
        moved = [{**example, lost.mixing.symbol: lost.exported_at} for example in examples]
        examples = [x for at, x in enumerate(moved) if x not in moved[:at] and _is_sound(valid, x)]
    heading = f"At some of these sizes the model runs, but mixes samples, as at {format_sizes(lost.sizes)}:"
    return examples, [heading, f"    {lost.mixing}", f"    {advice_on_mixing(valid, lost.sizes, lost.mixing)}"]


def warning_for_accepted_sizes(valid: ValidSizes, given: Mapping[str, int]) -> list[str]:
    """Return the lines of a warning if the model seems to be exported for a batch size that `given` does not have.

    A batch of 1 has no samples to mix, but a Reshape that was written for 2 still cuts it up in the wrong way.
    """
    example = valid.typical() if batches_that_may_mix(valid) else None
    lost = find_lost_batch(valid, example) if example else None
    if lost is None or lost.exported_at in (None, given.get(lost.mixing.symbol)):
        return []
    return [
        f"  But a node does not follow {lost.mixing.symbol}, so the results may be wrong. "
        f"At {format_sizes(lost.sizes)}, for example:",
        f"    {lost.mixing}",
        f"  {advice_on_mixing(valid, lost.sizes, lost.mixing)}",
    ]


def advice_on_mixing(valid: ValidSizes, sizes: Mapping[str, int], mixing: Mixing) -> str:
    """Return a sentence that says what to do about a node that mixes samples at these sizes."""
    batch = _exported_batch(valid, sizes, mixing)
    keep = f"{mixing.symbol}={batch}, which it seems to be" if batch else "the sizes that it was"
    return f"Run the model only at {keep} exported for, or export it again so that this node follows {mixing.symbol}."


def _exported_batch(valid: ValidSizes, sizes: Mapping[str, int], mixing: Mixing) -> int | None:
    """Return the size of the first axis of the node's output, if the model works with that as its batch size."""
    batch = mixing.after[0] if mixing.after else 0
    return batch if batch and _is_sound(valid, {**sizes, mixing.symbol: batch}) else None


def _is_sound(valid: ValidSizes, sizes: Mapping[str, int]) -> bool:
    return not valid.violations(sizes) and mixing_at(valid, sizes) is None
