"""Recurrent layers stop at the real length, in both directions."""

import numpy as np
import pytest

from tests.transforms.static.support import check_static, random_feeds

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(op, direction, further_inputs="", further_names="", has_state=True):
    count, rows = 1 + (direction == "bidirectional"), 2 * GATES[op]
    states = ["h", "c"] if op == "LSTM" else ["h"]
    declared = "".join(f", float[?, ?, ?] {name}" for name in states if has_state)
    return f"""(float[T, N, 3] x, float[{count}, {rows}, 3] w, float[{count}, {rows}, 2] r{further_inputs})
        => (float[?, ?, ?, ?] y{declared}) {{
        y, {", ".join(states)} = {op} <hidden_size = 2, direction = "{direction}"> (x, w, r{further_names}) }}"""


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_all_steps_and_last_states(op, direction):
    check_static(layer(op, direction), {"T": (1, 4), "N": (1, 2)})


@pytest.mark.parametrize("op", GATES)
def test_given_lengths_and_initial_state(op):
    def feeds(model, sizes, rng):
        lengths = rng.integers(1, sizes["T"] + 1, sizes["N"]).astype(np.int32)
        return random_feeds(model, sizes, rng) | {"lengths": lengths}

    text = layer(op, "bidirectional", ", int32[N] lengths, float[2, N, 2] initial", ', "", lengths, initial')
    check_static(text, {"T": (1, 3), "N": (1, 3)}, make_feeds=feeds)


def test_a_forward_layer_whose_states_are_unused_stays_as_it_is():
    static = check_static(layer("LSTM", "forward", has_state=False), {"T": (1, 3), "N": 1})
    assert [list(node.input) for node in static.graph.node] == [["x", "w", "r"]]
