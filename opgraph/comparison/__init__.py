"""Runs two models side by side, on the evaluator or in ONNX Runtime."""

from ._comparing import compare
from ._differences import Difference
from ._results import Comparison, Trial

# Not public: what the layers above need of this one.
# isort: off
from ._batches import compare_with_single_runs as compare_with_single_runs
from ._comparing import compare_models as compare_models, op_counts as op_counts
from ._interfaces import paired as paired
from ._runtimes import runner as runner
from ._flags import flags_of as flags_of
from ._repeated_labels import repeated_labels as repeated_labels, separate_shapes as separate_shapes
# isort: on

__all__ = ["Comparison", "Difference", "Trial", "compare"]
