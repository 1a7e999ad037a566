"""Shape inference and simplification against the peers, ModelProto to ModelProto.

Each tool warms up on one small model. Caches are emptied before each timing, so none is a memoised repeat.
"""

import contextlib
import copy
import gc
import logging
import sys
import time

import sympy

import opgraph as og
from benchmarks.harness import geometric_mean, table
from tests.support import MODELS, SHARED, assert_same, corpus, corpus_tool, feeds, parse, run_ort

_CACHING = (
    *("opgraph.dims", "opgraph.types", "opgraph.ops", "opgraph.analysis"),
    *("opgraph.graph._typed_store", "opgraph.formats.onnx._types"),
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


def first_call(tool, model):
    """The least time of some calls on a fresh copy with empty caches, and the result; None if the tool raises."""
    times = []
    while len(times) < 3 and sum(times) < 0.3:
        fresh = copy.deepcopy(model)
        forget()
        start = time.perf_counter()
        try:
            result = tool(fresh)
        except Exception:
            return None
        times.append(time.perf_counter() - start)
    return min(times) * 1e3, result


def compare(tools):
    for tool in tools:
        with contextlib.suppress(Exception):
            tool(parse(WARM_UP))
    gc.collect()
    gc.freeze()
    for name in MODELS:
        model, truth = corpus(name)
        yield name, model, truth, [first_call(tool, model) for tool in tools]


def inference(peers):
    rows, exact, total = [], 0, 0
    for name, _, truth, results in compare([ours(og.infer_shapes), *peers.INFERRERS]):
        verdicts = list(corpus_tool().judge(results[0][1], truth).values())
        assert "wrong" not in verdicts
        exact, total = exact + verdicts.count("exact"), total + len(verdicts) - verdicts.count("data")
        mine, builtin, *others = (result and result[0] for result in results)
        rows.append(
            [name, mine, builtin, *(t or "raises" for t in others), min(filter(None, others)) / mine, mine / builtin]
        )
    means = [geometric_mean(row[at] for row in rows) for at in (-2, -1)]
    headers = ["model", "opgraph", "onnx (C++)", "ONNX Runtime", "onnx-shape-inference", "speed-up", "opgraph / onnx"]
    table(
        f"Shape inference, ms ({exact} of {total} tensors exact)",
        headers,
        [*rows, ["geometric mean", *[""] * 4, *means]],
    )


def simplification(peers):
    rows = []
    for name, model, truth, results in compare([ours(og.simplify), *peers.SIMPLIFIERS]):
        feed, counts = feeds(truth)[0], []
        for result in results:
            try:
                assert_same(run_ort(result[1], feed), run_ort(model, feed), atol=1e-4)
                counts.append(corpus_tool().count_nodes(result[1].graph))
            except Exception:
                if not counts:
                    raise
        times = [result and result[0] for result in results]
        rows.append(
            [name, *(t or "raises" for t in times), counts[0], min(counts[1:]), min(filter(None, times[1:])) / times[0]]
        )
    totals = [sum(row[at] for row in rows) for at in (-3, -2)] + [geometric_mean(row[-1] for row in rows)]
    headers = ["model", "opgraph", "onnxsim", "onnxslim", "onnxscript", "our nodes", "best peer's nodes", "speed-up"]
    table("Simplification, ms", headers, [*rows, ["total, geometric mean", *[""] * 4, *totals]])


def speed_after_simplifying():
    from benchmarks.harness import ort_session, seconds

    rows = []
    for name in MODELS:
        model, truth = corpus(name)
        feed, sessions = feeds(truth)[0], [ort_session(m, 1) for m in (model, ours(og.simplify)(model))]
        times = [[seconds(lambda s=s, feed=feed: s.run(None, feed)) for s in sessions] for _ in range(200)]
        before, after = (min(column) * 1e6 for column in zip(*times))
        rows.append([name, round(before), round(after), after / before])
    last = ["geometric mean", "", "", geometric_mean(row[-1] for row in rows)]
    table("ONNX Runtime before and after simplify, microseconds", ["model", "before", "after", "ratio"], [*rows, last])


def main():
    if not MODELS:
        return print("The corpus benchmarks are skipped: ../shared is absent.")
    sys.path.append(str(SHARED / "tools"))
    import peers

    logging.disable(logging.CRITICAL)
    inference(peers)
    simplification(peers)
    return speed_after_simplifying()


if __name__ == "__main__":
    main()
