"""Times `og.evaluate` against ONNX Runtime and `onnx.reference`, on a convolutional network and a transformer."""

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx.reference import ReferenceEvaluator

import opgraph as og
from benchmarks.harness import best_time, ort_session, print_table, time_call
from tests.support import assert_same, light_model


def models():
    """Yield the title, the model and the inputs of each case."""
    rng = np.random.default_rng(0)
    resnet = light_model("resnet50", random_weights=True)
    yield "ResNet-50, one image", resnet, {og.load(resnet).inputs[0].name: rng.standard_normal((1, 3, 224, 224), "f")}
    ids = rng.integers(1000, 9000, (4, 128))
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    yield "MiniLM, 4 x 128 tokens", onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), feed


def measure(model, feed):
    """Check that the evaluator is right on a model, and return the cells of its row: four times and three ratios."""
    original, simplified = og.load(model), og.load(model)
    session, reference = ort_session(model), ReferenceEvaluator(model)
    og.simplify(simplified)
    ort_time = best_time(lambda: session.run(None, feed))
    for graph in original, simplified:
        assert_same(og.evaluate(graph, feed), session.run(None, feed), atol=1e-4)
    original_time = best_time(lambda: og.evaluate(original, feed))
    simplified_time = best_time(lambda: og.evaluate(simplified, feed))
    reference_time = time_call(lambda: reference.run(None, feed))  # It is too slow to repeat.
    milliseconds = [round(seconds * 1e3) for seconds in (original_time, simplified_time, ort_time, reference_time)]
    return [*milliseconds, original_time / ort_time, simplified_time / ort_time, original_time / reference_time]


def main():
    time_headers = ["opgraph", "after simplify", "ONNX Runtime", "onnx.reference"]
    ratio_headers = ["/ ONNX Runtime", "after simplify", "/ reference"]
    rows = [[name, *measure(model, feed)] for name, model, feed in models()]
    print_table("Evaluation, ms", ["model", *time_headers, *ratio_headers], rows)


if __name__ == "__main__":
    main()
