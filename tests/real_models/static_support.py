"""This module judges `og.make_static` on whole models, against ONNX Runtime's results for the original.

It pads the inputs and crops the outputs itself, so that a fault in the report's `run` cannot hide one in the model.
"""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

import opgraph as og
from tests.fuzzing import openvino_runtime, runtime
from tests.models import zoo
from tests.support import MODELS, corpus, corpus_tool, op_counts, session
from tests.transforms.static.support import why_not_static

# These are the models in `../shared` that have symbolic sizes.
NAMES = [*MODELS, *zoo.PEERS]
DEPEND_ON_DATA = ("detection_filter_dynamo", "detection_filter_trace", *zoo.DEPEND_ON_DATA)


@dataclass
class Case:
    """A model, the `sizes` to give `make_static`, and the runs to compare, each a pair of real sizes and a feed."""

    model: onnx.ModelProto
    sizes: dict
    runs: list


@dataclass
class Outcome:
    """What `make_static` did with a model.

    Attributes:
        verdict: "exact", "refused", "wrong" (a result differs), "invalid" (the model is not static or does not run), or
            "crashed" (an exception other than a refusal).
        detail: The added nodes and cost of an exact result, and otherwise the reason.
        seconds: The CPU time that `make_static` took.
        static: The new model, if it is exact.
    """

    verdict: str
    detail: str
    seconds: float
    static: onnx.ModelProto | None = None

    def __str__(self):
        return f"{self.verdict:8}{self.seconds:5.1f} s  {' '.join(self.detail.split())}"


def shared_case(name):
    """Return the case for one of NAMES. Each symbol is bounded by the least and greatest of its recorded sizes."""
    model, entry = corpus(name) if name in MODELS else zoo.load(name)
    bindings, sizes = entry["bindings"], {}
    for symbol in bindings[0]:
        recorded = [binding[symbol] for binding in bindings]
        sizes[symbol] = (min(recorded), max(recorded)) if len(set(recorded)) > 1 else recorded[0]
    runs = [(binding, corpus_tool().make_inputs(entry["inputs"], binding)) for binding in bindings]
    return Case(model, sizes, runs + _unrecorded_runs(model, entry["inputs"], sizes))


def _unrecorded_runs(model, inputs, sizes):
    """Return up to three more runs that the model accepts, at the greatest sizes and at random ones.

    Many recorded sizes are multiples of every stride, and the recorded attention masks hide nothing. These runs have
    odd sizes, and masks that hide a token.
    """
    rng, valid, original = np.random.default_rng(0), og.valid_sizes(og.load(model)), session(model)
    bounds = {symbol: size for symbol, size in sizes.items() if isinstance(size, tuple)}
    candidates = [_greatest(sizes)]
    for _ in range(100):
        candidates.append(sizes | {symbol: int(rng.integers(low, high + 1)) for symbol, (low, high) in bounds.items()})
    runs = []
    for binding in candidates:
        if len(runs) == 3:
            break
        if not valid.accepts({symbol: binding[symbol] for symbol in valid.symbols}):
            continue
        feed = corpus_tool().make_inputs(inputs, binding, seed=len(runs) + 1)
        if "attention_mask" in feed:
            feed["attention_mask"][0, 1:2] = 0
        try:
            original.run(None, feed)
        except Exception:  # The runtime has limits of its own, which its fused ops do not declare.
            continue
        runs.append((binding, feed))
    return runs


def _greatest(sizes):
    return {symbol: size[1] if isinstance(size, tuple) else size for symbol, size in sizes.items()}


def harmful_padding(shape, dtype):
    """Return NaN, or integers far outside any table, so that any use of the padding shows."""
    return np.full(shape, np.nan if dtype.kind == "f" else np.iinfo(dtype).max if dtype.kind in "iu" else True, dtype)


def plausible_padding(shape, dtype):
    """Return ordinary numbers. They show a leak through a comparison, a maximum or a clamp, which may swallow NaN."""
    rng = np.random.default_rng(0)
    return (100 * rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(0, 2, shape)).astype(dtype)


def pad_feed(static, sizes, feed, padding=harmful_padding):
    """Return the feed for a static model: each array at the start of a padded one, and the real sizes."""
    weights, padded = {tensor.name for tensor in static.graph.initializer}, {}
    for info in static.graph.input:
        if info.name in feed:
            array = feed[info.name]
            padded[info.name] = padding([dim.dim_value for dim in info.type.tensor_type.shape.dim], array.dtype)
            padded[info.name][tuple(map(slice, array.shape))] = array
        elif info.name not in weights:
            padded[info.name] = np.array([sizes[info.name]], np.int32)
    return padded


def difference(padded_outputs, expected_outputs, tolerance):
    """Say how the start of the padded outputs differs from the expected ones, or return None if they agree.

    For floats, the tolerance is relative to the largest element of each output. Other types must be equal.
    """
    for index, (padded, expected) in enumerate(zip(padded_outputs, expected_outputs, strict=True)):
        if padded.ndim != expected.ndim or np.less(padded.shape, expected.shape).any():
            return f"output {index} has shape {padded.shape}, which does not hold {expected.shape}"
        if padded.dtype != expected.dtype:
            return f"output {index} is {padded.dtype} rather than {expected.dtype}"
        actual = _crop(padded, expected.shape)
        if expected.dtype.kind != "f":
            if not np.array_equal(actual, expected):
                return f"output {index} differs in {np.sum(actual != expected)} of {expected.size} elements"
            continue
        assert np.isfinite(expected).all(), "the expected output is not finite, so the comparison would prove nothing"
        error = np.abs(actual - expected).max(initial=0) / np.abs(expected).max(initial=1e-6)
        if not error <= tolerance:
            return f"output {index} is off by {error:.2g} of its largest element"
    return None


def _crop(array, shape):
    return array[tuple(map(slice, shape))]


def _is_quantized(model):
    return any(word in op for op in op_counts(model.graph) for word in ("Quantize", "QLinear", "NBits"))


def _why_wrong(case, static, report):
    """Return how the static model or its report departs from the original in some run, or None if neither does."""
    original, runner = session(case.model), session(static)
    # In a quantized model, one different rounding shifts every later value by a quantization step.
    tolerance = 1e-2 if _is_quantized(case.model) else 1e-4
    for sizes, feed in case.runs:
        expected = original.run(None, feed)
        outputs = runner.run(None, pad_feed(static, sizes, feed))
        if reason := difference(outputs, expected, tolerance):
            return f"{reason} at {sizes}"
        # Rounding is the same whatever the padding holds, so this finds leaks that are smaller than the tolerance.
        cropped = [_crop(padded, array.shape) for padded, array in zip(outputs, expected)]
        if reason := difference(runner.run(None, pad_feed(static, sizes, feed, plausible_padding)), cropped, 1e-6):
            return f"with other padding, {reason} at {sizes}"
        for info, array in zip(case.model.graph.output, expected):
            reported = og.PartialShape(report.output_shapes[info.name]).evaluate(sizes)
            if reported != array.shape:
                return f"the report gives {info.name} the shape {reported} rather than {array.shape} at {sizes}"
    return None


def _describe_growth(case, static):
    """Compare the static model's nodes and work with those of the simplified original at its greatest sizes."""
    simplified = og.load(case.model)
    og.simplify(simplified)
    nodes_before, nodes_after = op_counts(og.to_onnx(simplified).graph).total(), op_counts(static.graph).total()
    text = f"{nodes_before} -> {nodes_after} nodes ({nodes_after - nodes_before:+})"
    greatest = _greatest(case.sizes)
    try:
        before = og.cost(simplified).at({symbol: greatest[symbol] for symbol in simplified.symbols})
    except og.errors.OpgraphError:  # The model does not accept all the greatest sizes at once.
        return text
    after = og.cost(og.load(static)).at({})
    for key, label in ("macs", "multiply-accumulates"), ("activation_bytes", "bytes computed"):
        if before[key] and after[key]:
            text += f", {after[key] / before[key] - 1:+.0%} {label}"
    return text


def judge(case):
    """Make a case's model static, and compare the result with the original in ONNX Runtime."""
    graph = og.load(case.model)
    before, start = og.to_onnx(graph), time.process_time()
    try:
        report = og.make_static(graph, case.sizes)
    except og.errors.AdaptationError as error:
        seconds = time.process_time() - start
        if og.to_onnx(graph) != before:
            return Outcome("wrong", f"the graph was changed before this refusal: {error}", seconds)
        return Outcome("refused", str(error), seconds)
    except Exception as error:
        return Outcome("crashed", f"{type(error).__name__}: {error}", time.process_time() - start)
    seconds = time.process_time() - start
    try:
        static = og.to_onnx(graph)
        if reason := _why_wrong(case, static, report):
            return Outcome("wrong", reason, seconds)
    except Exception as error:
        return Outcome("invalid", f"{type(error).__name__}: {error}", seconds)
    if reason := why_not_static(static):
        return Outcome("invalid", f"its results are exact, but {reason}", seconds)
    return Outcome("exact", _describe_growth(case, static), seconds, static)


def openvino_faults(case, static):
    """Run a static model in OpenVINO, from ONNX and from the IR that opgraph writes. Return what fails, by format."""
    original = session(case.model)
    expected_runs = [original.run(None, feed) for _, feed in case.runs]
    feeds = [pad_feed(static, sizes, feed) for sizes, feed in case.runs]
    tolerance = 0.1 if _is_quantized(case.model) else 1e-3  # OpenVINO's 8-bit kernels round differently.
    faults = {}
    with tempfile.TemporaryDirectory() as folder:
        paths = {"ONNX": Path(folder) / "static.onnx", "IR": Path(folder) / "static.xml"}
        onnx.save(static, paths["ONNX"])
        try:
            og.save(og.load(static), paths["IR"])
        except og.errors.OpgraphError as error:
            faults["IR"] = f"it cannot be written: {error}"
            del paths["IR"]
        for file_format, path in paths.items():
            if reason := _openvino_fault(path, feeds, expected_runs, tolerance):
                faults[file_format] = reason
        if "OpConversionFailure" in faults.get("ONNX", ""):  # That is no fault if it lacks an op of the original too.
            onnx.save(case.model, paths["ONNX"])
            if "OpConversionFailure" in str(openvino_runtime.run(paths["ONNX"], [case.runs[0][1]], seconds=600)):
                del faults["ONNX"]
    return faults


def _openvino_fault(path, feeds, expected_runs, tolerance):
    runs = openvino_runtime.run(path, feeds, seconds=600)
    if isinstance(runs, runtime.Failure):
        return f"OpenVINO fails: {runs}"
    if dynamic := openvino_runtime.dynamic_nodes(path):
        return f"OpenVINO finds no fixed shape for {dynamic}"
    for index, (outputs, expected) in enumerate(zip(runs, expected_runs, strict=True)):
        if reason := difference(outputs, expected, tolerance):
            return f"{reason} in run {index}"
    return None
