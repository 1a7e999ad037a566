"""Times one step of a stream against one tile that brings as many new positions, and so has the same latency.

Both run in ONNX Runtime on one thread. They take turns, and the time is CPU time, so other work on the machine matters
little. The step is also compared with its share of a run on a whole recording.
"""

import time
from pathlib import Path

import numpy as np

import opgraph as og
from benchmarks.harness import geometric_mean, ort_session, print_table
from tests.real_models import downloads

STREAMS = Path(__file__).parents[2] / "shared/streams"
ROUNDS = 7
SECONDS_PER_ROUND = 0.05
# For each model: its file, its symbol for time, the length of a whole recording, and the chunks.
CASES = {
    "Piper's decoder": (downloads.piper_decoder, "frames", 256, [1, 8, 32]),
    "wav2vec2's convolutions": (downloads.wav2vec2_convs, "samples", 32080, [320, 3200]),
    "A tiny TCN": (lambda: STREAMS / "tcn.onnx", "T", 4096, [1, 32]),
    "A tiny vocoder": (lambda: STREAMS / "vocoder.onnx", "T", 4096, [1, 32]),
}


def load(path, symbol):
    """Return a model with a batch of 1."""
    graph = og.load(path)
    graph.assume({name: 1 for name in graph.symbols if name != symbol})
    return graph


def random_feeds(graph, sizes):
    rng = np.random.default_rng(0)
    return {value.name: rng.standard_normal(value.shape.evaluate(sizes), "f") for value in graph.inputs}


def tile_size(graph, symbol, length, chunk):
    """Return the size of the tiles that start `chunk` apart."""

    def advance(plan):
        first, second = (plan[index].inputs[graph.inputs[0].name][-1].start for index in (1, 2))
        return second - first

    coarse = og.tiling(graph, {symbol: length}, {symbol: length // 4})
    size = chunk + coarse.tile[symbol] - advance(coarse)
    assert advance(og.tiling(graph, {symbol: size + 8 * chunk}, {symbol: size})) == chunk
    return size


def step_function(graph, stream):
    """Return a function that runs the next step of an endless stream, and feeds its states back."""
    session, names = ort_session(og.to_onnx(graph), threads=1), [value.name for value in graph.outputs]
    feeds = random_feeds(graph, {}) | {stream.count_input: np.array([stream.chunk], np.int32)}
    feeds |= {name: np.zeros_like(feeds[name], graph.value(name).dtype.numpy) for name in stream.states}
    positions = {name: names.index(output) for name, output in stream.states.items()}

    def step():
        outputs = session.run(None, feeds)
        for name, position in positions.items():
            feeds[name] = outputs[position]

    return step


def cpu_seconds(function):
    """Return the mean CPU time of a call, over as many calls as fill a round."""
    start, calls = time.process_time(), 0
    while time.process_time() - start < SECONDS_PER_ROUND:
        function()
        calls += 1
    return (time.process_time() - start) / calls


def measure(path, symbol, length, chunk):
    """Return the size of a tile, and the seconds of a step, of a tile, and of a step's share of a whole run."""
    graph, step_graph = load(path, symbol), load(path, symbol)
    stream = og.make_streaming(step_graph, symbol, chunk)
    size = tile_size(graph, symbol, length, chunk)
    og.simplify(graph)
    session = ort_session(og.to_onnx(graph), threads=1)
    tile_feeds, whole_feeds = random_feeds(graph, {symbol: size}), random_feeds(graph, {symbol: length})
    functions = [
        step_function(step_graph, stream),
        lambda: session.run(None, tile_feeds),
        lambda: session.run(None, whole_feeds),
    ]
    step, tile, whole = np.min([[cpu_seconds(function) for function in functions] for _ in range(ROUNDS)], axis=0)
    return size, step, tile, whole * chunk / length


def main():
    rows = []
    for name, (find_file, symbol, length, chunks) in CASES.items():
        for chunk in chunks:
            size, step, tile, share = measure(find_file(), symbol, length, chunk)
            rows.append([name, chunk, size, step * 1000, tile / step, step / share])
    headers = ["Model", "Chunk", "Tile", "Step, ms", "Speed-up over a tile", "Step over its share of a whole run"]
    print_table("Streaming", headers, rows)
    print(f"\nThe mean speed-up is {geometric_mean(row[4] for row in rows):.2g}")


if __name__ == "__main__":
    main()
