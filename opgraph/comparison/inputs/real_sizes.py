"""Chooses numbers for the inputs that tell a static model, or the step of a stream, how much of its data is real.

Such a model masks everything beyond those sizes. If they were drawn like other small integers, as 0 or 1, nearly all
the data would be masked, and any two such models would seem to agree. The model's metadata says which inputs they are
and which numbers they may hold. It is only a hint here, so a record that cannot be read is ignored.
"""

import json
from typing import Any

import numpy as np

from opgraph.analysis import valid_sizes
from opgraph.dims import symbol
from opgraph.errors import OpgraphError
from opgraph.graph import Graph, parameter
from opgraph.graph.interface_records import STATIC_KEY, STREAM_KEY

_CHOICE_COUNT = 4


def real_size_choices(graph: Graph) -> list[dict[str, int]]:
    """Return a few valid settings of the size inputs, by name, starting with the one in which most data is real.

    For a model that has no such inputs, the only setting is an empty one.
    """
    choices: list[dict[str, int]] = []
    for key, choose in (STATIC_KEY, _static_choices), (STREAM_KEY, _stream_choices):
        if key in graph.metadata:
            try:
                found = choose(json.loads(graph.metadata[key]))
            except (OpgraphError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
                continue
            # The step of a stream may have been made static too, and then has both kinds of input.
            choices = [first | second for first, second in zip(choices, found)] or choices or found
    return choices or [{}]


def _static_choices(record: dict[str, Any]) -> list[dict[str, int]]:
    """Return the valid sizes that are nearest to the upper bounds, and to a few random points within the bounds."""
    bounds = {name: (int(low), int(high)) for name, (low, high) in record["bounds"].items()}
    # A graph with one axis for each size lets `valid_sizes` solve the limits, such as `H % 16 == 0`.
    axes = parameter("axes", "bool", [symbol(name, low, high) for name, (low, high) in bounds.items()])
    stand_in = Graph([axes], [axes])
    for limit in record["limits"]:
        stand_in.assume(limit)
    valid = valid_sizes(stand_in)

    rng = np.random.default_rng(0)
    targets = [{name: high for name, (_, high) in bounds.items()}]
    while len(targets) < _CHOICE_COUNT:
        targets.append({name: int(rng.integers(low, high, endpoint=True)) for name, (low, high) in bounds.items()})
    choices = []
    for target in targets:
        nearest = valid.nearest({name: target[name] for name in valid.symbols})
        if nearest is not None:
            choices.append(target | nearest)
    return choices


def _stream_choices(record: dict[str, Any]) -> list[dict[str, int]]:
    """Return the count and the two counters for some steps past the delay, and for a first step that is half full."""
    chunk = int(record["chunk"])
    past_delay = int(record["delay"]) // chunk + 1
    steps_input, missing_input = (state["input"] for state in record["states"][:2])
    counts_and_steps = [(chunk, past_delay), (chunk // 2, 0), (chunk, 16 * past_delay), (chunk // 2, 4 * past_delay)]
    return [{record["count_input"]: count, steps_input: steps, missing_input: 0} for count, steps in counts_and_steps]
