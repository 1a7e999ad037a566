"""Changes which input sizes a model accepts: gives it a batch axis, or pads inside it."""

from ._batching import make_batched
from ._padding import Padding, accept_any_size

# Not public: what the layers above need of this one.
# isort: off
from ._interface import BatchAxes as BatchAxes, batch_axes as batch_axes
# isort: on

__all__ = ["Padding", "accept_any_size", "make_batched"]
