"""The evaluator against ONNX Runtime and `onnx.reference`."""

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx.reference import ReferenceEvaluator

import opgraph as og
from benchmarks.harness import best, ort_session, seconds, table
from tests.support import assert_same, light_model


def models():
    rng = np.random.default_rng(0)
    resnet = light_model("resnet50", random_weights=True)
    yield "ResNet-50, one image", resnet, {og.load(resnet).inputs[0].name: rng.standard_normal((1, 3, 224, 224), "f")}
    ids = rng.integers(1000, 9000, (4, 128))
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    yield "MiniLM, 4 x 128 tokens", onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), feed


def measure(model, feed):
    graph, simple, session, reference = og.load(model), og.load(model), ort_session(model), ReferenceEvaluator(model)
    og.simplify(simple)
    theirs = best(lambda: session.run(None, feed))
    for each in graph, simple:
        assert_same(og.evaluate(each, feed), session.run(None, feed), atol=1e-4)
    ours, simplified = (best(lambda each=each: og.evaluate(each, feed)) for each in (graph, simple))
    slow = seconds(lambda: reference.run(None, feed))
    return [round(t * 1e3) for t in (ours, simplified, theirs, slow)] + [
        ours / theirs,
        simplified / theirs,
        ours / slow,
    ]


def main():
    headers = [
        "model",
        "opgraph",
        "after simplify",
        "ONNX Runtime",
        "onnx.reference",
        "/ ONNX Runtime",
        "after simplify",
        "/ reference",
    ]
    table("Evaluation, ms", headers, [[name, *measure(model, feed)] for name, model, feed in models()])


if __name__ == "__main__":
    main()
