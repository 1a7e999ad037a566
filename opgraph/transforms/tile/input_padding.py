"""Chooses what a tile holds where it reaches past the end of an input.

The outputs that read such positions are usually discarded. But if a layer pads the input itself, the tile can hold the
very values that this layer would add, and the layer's outputs are then right up to the end. For example, take a Conv
of kernel 3, stride 2 and pads of 1, on a whole of 101. A tile of 64 that starts at 38 has one position too many. With a
zero there, it gives the same last output as the whole. The same holds for the Pad that `accept_any_size` adds.
"""

from opgraph import ops
from opgraph.analysis.axis_flow import AxisFlow, FlowStep
from opgraph.graph import Reach


class InputPadding:
    """Records the layers that pad the model's inputs directly. The first such layer of an input decides its mode.

    Attributes:
        modes: For each input that has such a layer, by name, `"constant"` for zeros or `"edge"`.
    """

    def __init__(self, flow: AxisFlow) -> None:
        self.modes: dict[str, str] = {}
        # The tensors that hold an input's elements unchanged, each with the name of that input.
        self._input_names = {tensor: name for name, tensor in flow.inputs.items()}

    def follow(self, step: FlowStep) -> None:
        """Note that a step's output holds the elements of an input, if the step only reshapes or transposes one."""
        if (step.is_view or step.op.is_a(ops.Transpose)) and step.inputs[0] in self._input_names:
            self._input_names[step.outputs[0]] = self._input_names[step.input_tensor(0)]

    def matches(self, step: FlowStep, index: int, reach: Reach) -> bool:
        """Return whether a step pads this operand as a tile is padded, and choose the mode so if it is still open."""
        name = self._input_names.get(step.input_tensor(index))
        if name is None or index != 0 or not step.op.is_a((ops.Conv, ops.ConvTranspose, ops.Pad)):
            return False
        if reach.border == "edge" or (reach.border == "constant" and reach.fill == 0):
            return self.modes.setdefault(name, reach.border) == reach.border
        return False
