"""What `compare(a, b, layers=True)` adds to its result: a `Layer` for each tensor that both models have."""

import math
from collections.abc import Iterator

import attrs

_JUMP_FACTOR = 3  # An error jumps where it is more than this many times that of the node's inputs.
# A jump is worth showing if it reaches this share of the outputs' error, or of 100% if that is greater.
_MIN_SHARE_OF_OUTPUT_ERROR = 0.01
_MIN_JUMP = 1e-3  # Rounding a few times to float16 stays below this.


@attrs.frozen
class Layer:
    """The error of one tensor in the second model.

    Each error is the root mean square of a difference, over that of the first model's tensor. It is infinite if the
    shapes differ, or if NaNs or infinities lie elsewhere. The fill value of a mask is left out, except in an output.

    Attributes:
        tensor: The tensor's name in the first model.
        op: The op that computes it there, or "input".
        dtype: Its element type in the second model. A quantised tensor is compared by the numbers that it stands for.
        error: Its error.
        input_error: The greatest error among the node's inputs, or among the nearest tensors before them that both
            models have.
        created: The error that the node adds by itself, with its weights: how far the second model's result is from the
            first model's, if both nodes get the second model's inputs. It is None if the first cannot take those.
        inherited: The error that comes from the node's inputs: that of the first model's node when it gets the second
            model's inputs. It is None if it cannot take those.
        is_output: Whether it is an output of the model.
        is_discrete: Whether it holds integers, booleans or strings in the first model.
        note: What has happened to it, such as "3 of 64 elements became infinite". It is empty for ordinary errors.
    """

    tensor: str
    op: str
    dtype: str
    error: float
    input_error: float
    created: float | None
    inherited: float | None
    is_output: bool = False
    is_discrete: bool = False
    note: str = ""

    @property
    def creates_error(self) -> bool:
        """Whether the node is known to create more of the tensor's error than it inherits."""
        return self.created is not None and self.inherited is not None and self.created > self.inherited


@attrs.frozen
class Layers:
    """The errors along the graph in one run of both models. Iterating over it gives each `Layer`.

    Attributes:
        tensors: The tensors that both models have, in the order in which the first computes them.
        where: The inputs of the run, as in `Trial.where`.
        failure: The second model's error, if it did not run to the end. `tensors` then stops there.
    """

    tensors: tuple[Layer, ...]
    where: str = ""
    failure: str = ""

    def __iter__(self) -> Iterator[Layer]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)

    @property
    def jumps(self) -> tuple[Layer, ...]:
        """The tensors whose error is over three times that of their node's inputs, with the greatest rise first.

        Errors below 0.1%, or below a hundredth of the outputs' error, are left out. Any change matters in integers and
        booleans, so the first such tensor that differs counts, and so does each whose error rises at all.
        """
        output_error = max((layer.error for layer in self if layer.is_output), default=math.inf)
        least = max(_MIN_JUMP, _MIN_SHARE_OF_OUTPUT_ERROR * min(output_error, 1))
        first_discrete = next((layer for layer in self if layer.is_discrete and layer.error), None)
        jumps = []
        for layer in self:
            if layer.is_discrete:
                is_jump = layer is first_discrete or layer.error > layer.input_error
            else:
                is_jump = layer.error >= least and layer.error > _JUMP_FACTOR * layer.input_error
            if is_jump:
                jumps.append(layer)
        return tuple(sorted(jumps, key=lambda layer: layer.input_error - layer.error))
