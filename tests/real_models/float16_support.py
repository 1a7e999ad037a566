"""This module judges float16 conversions, ours and two peers', by the shared tool `half`.

That tool has ONNX Runtime round every float16 tensor, as an accelerator would. The shares of float16 nodes are counted
here from the written model, and not taken from our report.
"""

import copy
import logging
import time
import warnings
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime

import opgraph as og
from tests.models import zoo
from tests.support import MODELS, SHARED, corpus, op_counts, session, shared_tool

SMALL = sorted(path.stem for path in SHARED.glob("float16/*.onnxtxt"))
ZOO = sorted(path.name.removesuffix(".onnx.gz") for path in SHARED.glob("zoo/*.onnx.gz"))
TOLERANCE = 0.01
_PRODUCTS = {"MatMul", "Gemm", "Conv", "ConvTranspose"}


@dataclass
class Case:
    """A float32 model, and the feeds to compare at. The converters do not see those."""

    model: onnx.ModelProto
    feeds: list

    @property
    def is_quantized(self):
        return any(word in op for op in op_counts(self.model.graph) for word in ("Quantize", "QLinear", "NBits"))


@dataclass
class Outcome:
    """What a converter did with a model.

    Attributes:
        verdict: "right", "wrong" (it misses the tolerance), "invalid" (it does not load or run), or "refused".
        detail: The reason for the last two.
        errors: The error for each feed.
        nodes: The share of the nodes with a float output that are in float16, leaving out Cast and Constant.
        products: The same share among the matrix products and convolutions.
        size: The size of the file, as a share of the original's.
        seconds: The CPU time of the conversion.
    """

    verdict: str
    detail: str = ""
    errors: list = field(default_factory=list)
    nodes: float = 0
    products: float = 0
    size: float = 1
    seconds: float = 0

    def __str__(self):
        if not self.errors:
            return f"{self.verdict:8}{' '.join(self.detail.split())}"
        shares = f"nodes {self.nodes:4.0%}, products {self.products:4.0%}, size {self.size:5.1%}"
        return f"{self.verdict:8}error {max(self.errors):7.3%}, {shares}, {self.seconds:.1f} s"


def shared_case(name):
    """Return the case for a model of SMALL, ZOO or the corpus."""
    if name in SMALL:
        return next(Case(model, feeds) for stem, model, feeds in shared_tool("half").cases() if stem == name)
    model, entry = corpus(name) if name in MODELS else zoo.load(name)
    return Case(model, shared_tool("oracle").feeds(entry))


def by_opgraph(model):
    graph = og.load(model)
    og.to_float16(graph)
    return og.to_onnx(graph)


def by_onnxconverter(model):
    from onnxconverter_common import float16

    return float16.convert_float_to_float16(copy.deepcopy(model), keep_io_types=True)


def by_onnxruntime(model):
    from onnxruntime.transformers.onnx_model import OnnxModel

    wrapper = OnnxModel(copy.deepcopy(model))
    wrapper.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    wrapper.topological_sort()  # Its own way of saving does that.
    return wrapper.model


PEERS = {"onnxconverter-common": by_onnxconverter, "ONNX Runtime": by_onnxruntime}


def judge(case, convert=by_opgraph):
    """Convert a model, and return the `Outcome`. Only our own result must also pass onnx's full check."""
    is_ours = convert not in PEERS.values()
    refusals = og.OpgraphError if is_ours else Exception
    start = time.process_time()
    try:
        model = convert(case.model) if is_ours else quietly(convert, case.model)
    except refusals as error:
        return Outcome("refused", str(error))
    seconds = time.process_time() - start

    half, original = shared_tool("half"), session(case.model)
    expected = [original.run(None, feed) for feed in case.feeds]
    try:
        if is_ours and _passes_full_check(case.model):
            onnx.checker.check_model(model, full_check=True)
        _load_with_default_options(model)
        rounding = half.strict(model)
        errors = [half.error(rounding.run(None, feed), outputs) for feed, outputs in zip(case.feeds, expected)]
    except Exception as error:  # ONNX Runtime's exceptions have no other common base.
        return Outcome("invalid", str(error))

    counts = count_float_nodes(model)
    return Outcome(
        "right" if max(errors) <= TOLERANCE else "wrong",
        errors=errors,
        nodes=_float16_share(counts, {op for op, _ in counts}),
        products=_float16_share(counts, _PRODUCTS),
        size=model.ByteSize() / case.model.ByteSize(),
        seconds=seconds,
    )


def quietly(convert, model):
    """Run a peer, which warns of each constant that it clips."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return convert(model)
    finally:
        logging.disable(logging.NOTSET)


def _passes_full_check(model):
    """Return whether onnx accepts a model. It refuses some that ONNX Runtime's optimiser has written."""
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def _load_with_default_options(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    onnxruntime.InferenceSession(model.SerializeToString(), options)


def count_float_nodes(model):
    """Count the nodes that give float16 or float32, by their op and whether it is float16. Casts are left out."""
    counts, pending = Counter(), [onnx.shape_inference.infer_shapes(model).graph]
    while pending:
        graph = pending.pop()
        types = {info.name: info.type.tensor_type.elem_type for info in (*graph.value_info, *graph.output)}
        for node in graph.node:
            pending += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
            dtype = types.get(node.output[0])
            if dtype in (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16) and node.op_type not in ("Cast", "Constant"):
                counts[node.op_type, dtype == onnx.TensorProto.FLOAT16] += 1
    return counts


def _float16_share(counts, op_types):
    converted, kept = (sum(counts[op, is_float16] for op in op_types) for is_float16 in (True, False))
    return converted / (converted + kept) if converted + kept else 1
