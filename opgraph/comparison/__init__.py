"""Runs two models side by side, on the evaluator or in ONNX Runtime."""

from ._comparing import Comparison, Trial, compare
from ._differences import Difference

# Not public: what the layers above need of this one.
# isort: off
from ._batches import compare_with_single_runs as compare_with_single_runs
from ._comparing import op_counts as op_counts
from ._interfaces import paired as paired
from ._runtimes import runner as runner
from ._flags import flags_of as flags_of
# isort: on

__all__ = ["Comparison", "Difference", "Trial", "compare"]
