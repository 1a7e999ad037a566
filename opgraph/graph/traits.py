"""The optional traits of an op: flags and hooks through which it tells the rest of opgraph what it is like.

`Op` inherits them all, and a subclass sets or overrides those that apply to it. Every default is the safe answer, so an
op that says nothing is not rewritten, is not counted, and is taken to read all of its inputs.

The traits are grouped by who asks for them:

    ConstructionTraits   `Node`, when a node is built in code
    ElementTraits        inference, passes and analyses alike
    InferenceTraits      shape inference
    PassTraits           constant folding and the rewrite rules
    AnalysisTraits       `cost`, `valid_sizes`, batching and tiling

A *hint* is a type that a model file declares for a value. A *doubt* is a note that a node may fail for a reason that no
condition on sizes captures; while one stands, `valid_sizes(graph).accepts(...)` gives None rather than True.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeAlias

from opgraph.dims import Dim
from opgraph.dims.facts import Facts
from opgraph.graph.axes import AxisLinks, broadcast_links
from opgraph.graph.inference.context import Context
from opgraph.graph.window import Window
from opgraph.types import Array, ElementType, TensorType, ValueType
from opgraph.types.element_type import ALL_TYPES
from opgraph.types.value_types import Elements, covering_range


class Prefer(NamedTuple):
    """An entry of `input_dtypes` for an input that may have any element type, but has a preferred one for numbers.

    Attributes:
        source: The element type that Python numbers take if it can hold them, or the index of the input that has it.
    """

    source: ElementType | int


InputDtypes: TypeAlias = Sequence[ElementType | int | Prefer | None]


class ConstructionTraits:
    """What a node's inputs may be, and how Python numbers among them become constants."""

    element_types: ClassVar[frozenset[ElementType]] = ALL_TYPES
    """The element types that the first input may have. `graph.verify()` and `Target.has` check them too."""

    input_dtypes: ClassVar[InputDtypes] = (None,)
    """The element type of each input. The last entry stands for all further inputs.

    An entry is an element type, the index of the input whose type this one shares, a `Prefer`, or None for any type.
    Python numbers take that type. Where the entry is a type, a value may have another of the same family, such as int32
    for int64. So `(BOOL, 1, 1)` asks for a mask, and then for two inputs of one type.
    """

    list_inputs: ClassVar[slice | None] = None
    """The inputs that are lists, such as axes. A single Python number there stands for a list of one."""

    converts_scalars: ClassVar[bool] = False
    """Whether a constant of one element, such as a bound of Clip, may differ from the type that it should share."""

    takes_condition: ClassVar[bool] = False
    """Whether the first input chooses between alternatives, as in If and Where.

    A Python bool is refused there, because it usually comes from using `==` or `not` on dims by mistake.
    """

    takes_non_tensors: ClassVar[bool] = False
    """Whether inputs may also be sequences, maps and optionals."""

    def expand_shorthands(self, inputs: Iterable[object]) -> tuple[Self, Iterable[object]]:
        """Return the op and the inputs for a node that is built in code, before the inputs are converted to values.

        With this an op takes forms of an input that only it can interpret, such as None for one size in a list.
        """
        return self, inputs


class ElementTraits:
    """How the elements of the output come from those of the inputs. The defaults of other traits build on these."""

    is_elementwise: ClassVar[bool] = False
    """Whether each output element comes from the inputs' elements at the same position, after broadcasting."""

    is_view: ClassVar[bool] = False
    """Whether the output is the first input's elements, in the same order and the same memory, as for Reshape."""

    moved_inputs: ClassVar[slice | None] = None
    """The inputs whose elements the kernel only copies or rearranges, such as the first input of Gather.

    Such a kernel works on arrays of symbolic sizes as well as on numbers, which inference makes use of.
    """

    data_inputs: ClassVar[slice | None] = None
    """Further inputs, besides `moved_inputs`, on which the op runs whatever integers they hold.

    Any other integer input may be an index, a count or a divisor. Unless the shape rule checks it, the node is doubted.
    """


def is_data_input(op: ElementTraits, index: int) -> bool:
    """Return whether the op's traits say that it runs whatever integers this input holds."""
    if op.is_view and index == 0:
        return True
    for inputs in op.moved_inputs, op.data_inputs:
        if inputs is not None and index in range(index + 1)[inputs]:  # This tests whether the slice covers the index.
            return True
    return False


class InferenceTraits(ElementTraits):
    """What shape inference needs to know besides the shape rule."""

    output_dtypes: ClassVar[Sequence[ElementType | int]] = (0,)
    """The outputs' element types, for when the shape rule ends early because an input's rank is unknown.

    Each entry is an element type, or the index of the input that has it. The last stands for all further outputs.
    """

    infers_subgraphs: ClassVar[bool] = False
    """Whether `infer` passes the op's subgraphs to `Context.infer_graph`. If not, each is inferred on its own."""

    is_registered: ClassVar[bool] = True
    """False for an op whose meaning comes from a model file or from the `onnx` package, and not from its class.

    The shape rule of such an op may miss requirements, and passes keep out of its subgraphs.
    """

    reads_hints: ClassVar[bool] = False
    """Whether `infer` uses `Context.hints`, the types that the file declares for the node's outputs."""

    if TYPE_CHECKING:

        def compute(self, *inputs: Any, **_: Any) -> Any: ...  # `Op` defines it.

    def propagate_data(self, ctx: Context, *inputs: Any) -> Array | None:
        """Compute the symbolic elements of a small output, as ONNX's data propagation does.

        This is how the sizes that Shape gives pass through Gather and Concat to reach a Reshape. It is called when all
        inputs are small and some of their elements are known, but not all are constants. By default the kernel is run
        on object arrays for the `moved_inputs`, provided that the other inputs are constants.

        Args:
            ctx: The node's inference context.
            inputs: The `TensorType` of each input, or None for one that is left out.

        Returns:
            An object array with a number, a formula or None for each element; or None if nothing is known.
        """
        if self.moved_inputs is None:
            return None
        moved = range(len(inputs))[self.moved_inputs]
        if not all(index in moved or x is None or x.is_constant for index, x in enumerate(inputs)):
            return None
        arrays: list[Array | None] = []
        for index, x in enumerate(inputs):
            if x is None:
                arrays.append(None)
            else:
                arrays.append(x.to_objects() if index in moved else x.to_array())
        return self.compute(*arrays)

    def pick_elements(self, *inputs: Any) -> Elements | None:
        """Return the elements of the only output by picking them from those of the inputs, or None to use the kernel.

        This is a shortcut for the common cases of an op with `moved_inputs`, which spares inference making arrays. It
        is called when the shape rule has passed and all inputs are small and have `elements`.
        """
        return None


class PassTraits:
    """What passes may do with a node: fold it, merge it with an equal one, remove it, or fuse it with a neighbour."""

    deterministic: ClassVar[bool] = True
    """False keeps the op from being folded or merged. To ask about a node, use `Op.is_deterministic_for`."""

    has_effects: ClassVar[bool] = False
    """Whether the op keeps a state between runs, so that its node stays even if no output needs it."""

    is_commutative: ClassVar[bool] = False
    """Whether the order of the inputs makes no difference, so that patterns and duplicates match in either order."""

    right_identity: ClassVar[int | None] = None
    """The second operand that leaves the first as it is, such as 0 for Add and 1 for Mul."""

    sums_products: ClassVar[bool] = False
    """Whether each output element is a sum of products, as in MatMul, in an order that is up to the runtime."""

    dequantizes: ClassVar[bool] = False
    """Whether the op gives the real numbers that quantised ones stand for.

    Folding leaves such a node in place, so that the weights stay compressed and the runtime can see the pattern.
    """

    def can_fold(self, *inputs: Any) -> bool:
        """Return whether the op may be computed ahead of time on these constant `Tensor`s.

        Return False for inputs on which runtimes and the spec disagree, or on which the kernel would take too long.
        """
        return True

    def max_trip_count(self, inputs: Sequence[ValueType | None]) -> float:
        """Return how often a subgraph of the op can run, at most, on inputs of these types."""
        return math.inf

    def sliding_window(self, inputs: Sequence[TensorType]) -> Window | None:
        """Return the window that slides over the first input's spatial axes, if there is one and the types fix it."""
        return None

    def weight_factors(self, scale: Array, shape: tuple[int, ...]) -> Array | None:
        """Return what to multiply the weights by in order to scale each channel of the output, or None if nothing does.

        With this, a BatchNormalization or a Mul that follows the op is fused into its weights.

        Args:
            scale: One factor for each output channel.
            shape: The shape of the weights, which are the second input. The result must broadcast to it.
        """
        return None


class AnalysisTraits(ElementTraits):
    """What the analyses and the transforms need to know: an op's cost, its range of values, and how its axes relate."""

    has_exact_decomposition: ClassVar[bool] = True
    """False if a runtime may differ from `decompose` by more than float rounding, as quantised kernels do.

    Batching then keeps the op, and uses its decomposition only to learn how its axes are linked.
    """

    axis_attributes: ClassVar[Sequence[str]] = ()
    """The names of the attributes that hold an axis or a list of axes, such as `("axis",)` for Softmax.

    A transform that gives the op's tensors another axis must renumber these.
    """

    axis_inputs: ClassVar[Sequence[int]] = ()
    """The indices of the inputs that hold an axis or a list of axes, such as `(1,)` for ReduceSum."""

    size_inputs: ClassVar[Sequence[int]] = ()
    """The indices of the inputs whose elements, and not only whose shapes, decide the shape of an output.

    Examples are the target of a Reshape, the axes of a ReduceSum, and the data of a NonZero.
    """

    def macs(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Dim | None:
        """Return the number of multiply-accumulates for these input and output types, for `cost`.

        The default, None, gives no count of the op's own.
        """
        return None

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> AxisLinks | None:
        """Describe how the op treats the axes of its inputs, for batching, tiling, padding and receptive fields.

        It is always safe to say less, because an output is taken to depend on all of an axis that no entry mentions.
        Each entry must hold at every size that the types allow, including symbolic sizes.

        Args:
            inputs: The `TensorType` of each input, or None for one that is left out. All ranks are known.
            outputs: The type of each output.

        Returns:
            A `Link` for each input axis that is read position by position or through a window, and a `reduction`,
            `scan` or `opaque` factor for any other of which more is known. With None, the description is taken from
            `decompose`; if the op has none, each output element is taken to depend on every input element.
        """
        return broadcast_links(inputs, outputs[0].rank) if self.is_elementwise else None

    def element_bounds(self, facts: Facts, inputs: Sequence[TensorType], bounds: Sequence[Any], output: int) -> Any:
        """Return a `ValueRange` that holds every element of an integer output, or None if none is known.

        `valid_sizes` uses it to prove that computed indices are in range.

        Args:
            facts: What is known of the sizes at this node.
            inputs: The type of each input.
            bounds: The `ValueRange` of each input's elements, or None where that is unknown.
            output: The index of the output.
        """
        if self.moved_inputs is None and not self.is_view:
            return None
        return covering_range(facts, bounds[self.moved_inputs or slice(1)])


class Traits(ConstructionTraits, InferenceTraits, PassTraits, AnalysisTraits):
    """All the optional traits of an op."""


KERNEL_TRAITS = (
    *("element_types", "input_dtypes", "list_inputs", "converts_scalars"),
    *("is_elementwise", "is_view", "moved_inputs", "data_inputs", "propagate_data", "pick_elements"),
    *("is_commutative", "right_identity", "sums_products", "dequantizes"),
    *("max_trip_count", "sliding_window", "weight_factors"),
    *("has_exact_decomposition", "axis_attributes", "axis_inputs", "size_inputs", "axis_links", "element_bounds"),
)
"""The traits that describe a kernel. A custom subclass of a built-in op may have another, so it inherits none."""
