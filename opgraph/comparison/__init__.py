"""Decides whether two models compute the same, by running them side by side.

Take `compare(a, b)`, where both models have an input `x: float32[N, 16]`, `a` is `Relu(x)` and `b` is `Clip(x, 0, 6)`.
The inputs and outputs of the two are paired by name, and any random ops are given equal seeds. Then a few valid values
of `N` are chosen, and both models run on standard normal data at each. Such a run of both models is a *trial*. These
trials pass, since no element reaches 6. Further ones draw from other distributions, and on inputs of magnitude 8 the
outputs are further apart than the tolerance. That could still be rounding, so `a` runs again on very slightly changed
inputs. Its output hardly moves, so the difference is real, and the verdict is "different". Last, the failed trial is
repeated with the inner tensors as outputs, to find the first one that differs.

Had every trial passed, the question would be whether the trials could have shown a difference at all. They could not if
an output was always NaN or never varied, or if the models differ in a part that no input reached. The verdict is then
"inconclusive", and otherwise "same".

- `driver`: `compare`, which takes the steps above.
- `schedule`: which trials to run, when to stop, and whether they were enough.
- `inputs`: the sizes and the random data for the trials.
- `comparator`: runs one trial, and tells rounding from a real difference.
- `differences`: how far two results are apart, and the tolerance.
- `coverage`: what the trials that passed may have missed.
- `model_pair`, `runtimes`: run two models on one set of inputs, on opgraph's evaluator or in ONNX Runtime.
- `float_types`: the tolerance and the inputs for models that differ in their float types.
- `layers`, `layer_results`: the error of each inner tensor, and how much of it the tensor's node creates.
- `counterparts`: which inner tensors correspond, also if one model is quantised.
- `seeding`: makes random ops agree.
- `dependence`: which tensors depend on the inputs' elements.
- `batches`: compares a batched model with single runs of its original.
- `padded`: compares a static model on padded inputs with its original.
- `results`: `Comparison` and `Trial`, which the caller gets back.
"""

from typing import TYPE_CHECKING

from opgraph import lazy

if TYPE_CHECKING:
    from opgraph.comparison.differences import Difference
    from opgraph.comparison.driver import compare
    from opgraph.comparison.layer_results import Layer, Layers
    from opgraph.comparison.results import Comparison, Trial

__all__ = ["Comparison", "Difference", "Layer", "Layers", "Trial", "compare"]

if not TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept any misspelt name.
    __dir__ = lazy.list_public_names(__name__)
    __getattr__ = lazy.import_on_first_use(
        __name__,
        {
            "differences": ["Difference"],
            "driver": ["compare"],
            "layer_results": ["Layer", "Layers"],
            "results": ["Comparison", "Trial"],
        },
    )
