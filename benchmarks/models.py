"""Inference, simplification and the reports, on the corpus and the zoo. The first two run against the peers.

Each tool warms up on one small model. Caches are emptied before each timing, so none is a memoised repeat.
"""

import contextlib
import copy
import functools
import gc
import io
import logging
import signal
import sys
import tempfile
import time
from pathlib import Path

import onnx
import sympy

import opgraph as og
from benchmarks.harness import geometric_mean, ort_session, seconds, table
from opgraph.cli import main as command_line
from tests.support import MODELS, assert_same, corpus, corpus_tool, feeds, parse, run_ort, shared_tool

PATIENCE = 20  # seconds, after which a tool counts as failing
ROUNDS = 3
_CACHING = (
    *("opgraph.dims", "opgraph.types", "opgraph.ops", "opgraph.analysis"),
    *("opgraph.graph.inference.cache", "opgraph.formats.onnx.value_types"),
)
WARM_UP = """(float[n, 2, 9] x, float[2, 2, 2] w) => (float[?, ?] y) {
    c = Conv(x, w)  s = Shape(c)  r = Reshape(c, s)  y = Flatten(r) }"""


def ours(step):
    def run(model):
        graph = og.load(model)
        step(graph)
        return og.to_onnx(graph)

    run.__name__ = "opgraph"
    return run


def forget():
    """Empty sympy's cache, which the peers use too, and every cache of ours that holds a dim or a type."""
    sympy.core.cache.clear_cache()
    for name, module in list(sys.modules.items()):
        if name.startswith(_CACHING):
            for cached in vars(module).values():
                getattr(cached, "cache_clear", int)()
    gc.collect()


class _TooSlow(BaseException):
    """No `Exception`, which the peers would catch."""


def _give_up(*_):
    raise _TooSlow


def timed(tool, argument):
    """The ms that one call takes with empty caches, and its result; None if the tool fails."""
    forget()
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(PATIENCE)
    start = time.perf_counter()
    try:
        result = tool(argument)
        return (time.perf_counter() - start) * 1e3, result
    except (Exception, _TooSlow):
        return None
    finally:
        signal.alarm(0)


def race(tools, argument):
    """Each tool's least time, and its result. They take turns, so that a slow spell of the machine hits all alike."""
    best = [timed(tool, copy.deepcopy(argument)) for tool in tools]
    for _ in range(ROUNDS - 1):
        for at, tool in enumerate(tools):
            if best[at] is not None and best[at][0] < 1000 and (again := timed(tool, copy.deepcopy(argument))):
                best[at] = min(best[at], again, key=lambda run: run[0])
    return best


def warm_up(tools, argument):
    for tool in tools:
        with contextlib.suppress(Exception):
            tool(copy.deepcopy(argument))
    gc.collect()
    gc.freeze()


def corpus_models():
    for name in MODELS:
        model, truth = corpus(name)
        yield name, model, feeds(truth)[0]


def zoo_models():
    zoo = shared_tool("zoo")
    for name, entry in zoo.index().items():
        yield name, zoo.load(name), next(iter(shared_tool("oracle").feeds(entry)))


def summary(ratios, bound):
    below = sum(ratio < bound for ratio in ratios)
    return (
        f"geometric mean {geometric_mean(ratios):.3g}, least {min(ratios):.3g}, {below} of {len(ratios)} below {bound}"
    )


def inference(title, models):
    tools, rows = [ours(og.infer_shapes), *shared_tool("peers").INFERRERS], []
    warm_up(tools, parse(WARM_UP))
    for name, model, _ in models:
        results = race(tools, model)
        if name in MODELS:
            assert "wrong" not in corpus_tool().judge(results[0][1], corpus(name)[1]).values()
        mine, builtin, *symbolic = (result and result[0] for result in results)
        fastest = min(filter(None, symbolic), default=None)
        rows.append(
            [name, mine, *(each or "fails" for each in (builtin, *symbolic)), fastest / mine if fastest else ""]
        )
    headers = ["model", "opgraph", "onnx (C++)", "ONNX Runtime", "onnx-shape-inference", "speed-up"]
    table(f"Shape inference on {title}, ms", headers, rows)
    print(f"\nSpeed-up: {summary([row[-1] for row in rows if row[-1]], 1)}")


def nodes_if_right(result, feed, expected):
    """None unless the model runs, and computes the same."""
    try:
        assert_same(run_ort(result[1], feed), expected, atol=1e-4)
    except Exception:
        return None
    return corpus_tool().count_nodes(result[1].graph)


def simplification(title, models):
    tools, rows = [ours(og.simplify), *shared_tool("peers").SIMPLIFIERS], []
    warm_up(tools, parse(WARM_UP))
    for name, model, feed in models:
        results, expected = race(tools, model), run_ort(model, feed)
        assert shared_tool("oracle").same(run_ort(results[0][1], feed), expected), name
        own_nodes = corpus_tool().count_nodes(results[0][1].graph)
        counts = filter(None, (nodes_if_right(result, feed, expected) for result in results[1:]))
        fewest = min(counts, default=corpus_tool().count_nodes(model.graph))
        mine, *others = (result and result[0] for result in results)
        speed_up = min(filter(None, others)) / mine
        rows.append([name, mine, *(each or "fails" for each in others), own_nodes, fewest, speed_up])
    headers = ["model", "opgraph", "onnxsim", "onnxslim", "onnxscript", "our nodes", "best peer's nodes", "speed-up"]
    table(f"Simplification of {title}, ms", headers, rows)
    own_nodes, fewest = (sum(row[at] for row in rows) for at in (-3, -2))
    print(f"\nSpeed-up: {summary([row[-1] for row in rows], 0.8)}. Nodes left: {own_nodes} against {fewest}")


def command(name, path):
    arguments = [name, str(path), str(path.with_name("out.onnx"))] if name == "infer" else [name, str(path)]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert command_line(arguments) == 0


def reports():
    """In one process, as starting Python would hide every difference."""
    names, rows = ["infer", "info", "sizes", "cost"], []
    tools = [functools.partial(command, name) for name in names]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        onnx.save(parse(WARM_UP), path)
        warm_up(tools, path)
        for name, model, _ in zoo_models():
            onnx.save(model, path)
            base, *others = (result[0] for result in race(tools, path))
            rows.append([name, base, *(each / base for each in others)])
    columns = list(zip(*rows))[2:]
    rows += [["geometric mean", "", *map(geometric_mean, columns)], ["greatest", "", *map(max, columns)]]
    table("Reports on the zoo, as multiples of `opgraph infer`", ["model", "infer, ms", *names[1:]], rows)


def speed_after_simplifying():
    rows = []
    for name, model, feed in corpus_models():
        sessions = [ort_session(m, 1) for m in (model, ours(og.simplify)(model))]
        times = [[seconds(lambda s=s, feed=feed: s.run(None, feed)) for s in sessions] for _ in range(200)]
        before, after = (min(column) * 1e6 for column in zip(*times))
        rows.append([name, round(before), round(after), after / before])
    last = ["geometric mean", "", "", geometric_mean(row[-1] for row in rows)]
    table("ONNX Runtime before and after simplify, microseconds", ["model", "before", "after", "ratio"], [*rows, last])


def main():
    if not MODELS:
        print("The benchmarks on models are skipped: ../shared is absent.")
        return
    logging.disable(logging.CRITICAL)
    # ONNX Runtime's tool leaves files where it fails.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for work in inference, simplification:
            work("the corpus", corpus_models())
            work("the zoo", zoo_models())
    reports()
    speed_after_simplifying()


if __name__ == "__main__":
    main()
