"""Causal attention with a key-value cache. Its sizes are dims, so there is no Shape node to write."""

import numpy as np

import opgraph as og
from opgraph import ops

WIDTH, HEADS = 32, 4
rng = np.random.default_rng(0)
weights = {name: rng.standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5 for name in "qkvo"}


def attention(x: og.Value, past_keys: og.Value, past_values: og.Value) -> tuple[og.Value, og.Value, og.Value]:
    batch, new, width = x.shape
    past = past_keys.shape[2]

    def heads(name: str) -> og.Value:
        return (x @ weights[name]).reshape(batch, new, HEADS, width // HEADS).transpose(0, 2, 1, 3)

    keys = ops.Concat(axis=2)(past_keys, heads("k"))
    values = ops.Concat(axis=2)(past_values, heads("v"))
    scores = heads("q") @ keys.transpose(0, 1, 3, 2) / int(width // HEADS) ** 0.5
    positions = ops.Range()(0, past + new, 1)
    is_visible = positions[None, :] <= positions[past:, None]
    shares = ops.Softmax()(ops.Where()(is_visible, scores, -np.inf))
    y = (shares @ values).transpose(0, 2, 1, 3).reshape(batch, new, width) @ weights["o"]
    return y, keys, values


x = og.parameter("x", "float32", ["B", "S", WIDTH])
cache = [og.parameter(name, "float32", ["B", HEADS, "P", WIDTH // HEADS]) for name in ("past_keys", "past_values")]
graph = og.Graph([x, *cache], attention(x, *cache), "attention")
for output, name in zip(graph.outputs, ["y", "keys", "values"]):
    graph.rename(output, name)
print(graph)
