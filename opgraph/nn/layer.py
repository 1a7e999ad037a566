"""`Layer`, the base class of the layers in Paddle's style, both the built-in ones and those that users write."""

import reprlib
import textwrap
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeVar

from opgraph.arguments import check_kind, wrong_kind_error
from opgraph.errors import CallError, UsageError
from opgraph.nn.arguments import describe_argument
from opgraph.types.element_type import DTypeLike

_Sublayer = TypeVar("_Sublayer", bound="Layer")


class Layer:
    """A callable part of a model, as `paddle.nn.Layer` is. Subclass it, and define `forward`.

    Calling a layer passes all the arguments on to `forward`. A layer that is stored in an attribute becomes a
    *sublayer*. Nothing is trained here, so a layer has no parameters: keep its weights as arrays or constants.

    Args:
        name_scope: Paddle's prefix for the names of parameters. It has no effect.
        dtype: Paddle's element type for parameters. It has no effect.

    Attributes:
        training: The flag that `train` and `eval` set, for `forward` to read. It starts as True, as in Paddle.

    Example:
        >>> class Contrast(og.nn.Layer):
        ...     def __init__(self, size):
        ...         super().__init__()
        ...         self.peak = og.nn.MaxPool1D(size)
        ...         self.mean = og.nn.AvgPool1D(size)
        ...
        ...     def forward(self, x, gain=1):
        ...         return (self.peak(x) - self.mean(x)) * gain
        >>> Contrast(2)(np.float32([[[1, 3, 2, 8]]]), gain=2).tolist()
        [[[2.0, 6.0]]]
        >>> Contrast(2)
        Contrast(
          (peak): MaxPool1D(kernel_size=2, stride=None, padding=0)
          (mean): AvgPool1D(kernel_size=2, stride=None, padding=0)
        )
    """

    training: bool = True

    def __init__(self, name_scope: str | None = None, dtype: DTypeLike = "float32") -> None:
        if not isinstance(name_scope, str | None):
            raise input_in_constructor_error(self, name_scope, arguments="")

    def forward(self, *inputs: Any, **named: Any) -> Any:
        """Apply the layer. A subclass defines this, with whatever parameters it needs.

        Raises:
            UsageError: If the subclass has not defined it.
        """
        raise UsageError(f"{type(self).__name__} cannot be called; subclass nn.Layer and define forward(self, x)")

    if TYPE_CHECKING:
        __call__ = forward
    else:

        def __call__(self, /, *inputs: Any, **named: Any) -> Any:
            """Apply the layer; see `forward`."""
            return self.forward(*inputs, **named)

    # Sublayers.

    def add_sublayer(self, name: str, sublayer: _Sublayer) -> _Sublayer:
        """Store a layer in the attribute `name`, and return it. This serves for names that are computed.

        Raises:
            ArgumentTypeError: If `name` is no string, or `sublayer` is no layer.
        """
        call = "layer.add_sublayer('pool', nn.MaxPool2D(2))"
        check_kind(name, str, "name", "a string", call)
        check_kind(sublayer, Layer, "sublayer", "a layer", call)
        setattr(self, name, sublayer)
        return sublayer

    def named_children(self) -> Iterator[tuple[str, "Layer"]]:
        """Yield the name and the layer of each direct sublayer. One that has several names comes under the first."""
        seen = set()
        for name, layer in self._layer_attributes():
            if id(layer) not in seen:
                seen.add(id(layer))
                yield name, layer

    def children(self) -> Iterator["Layer"]:
        """Yield each direct sublayer."""
        return (layer for _, layer in self.named_children())

    def named_sublayers(self, prefix: str = "", include_self: bool = False) -> Iterator[tuple[str, "Layer"]]:
        """Yield each sublayer at any depth once, parents first, after a dotted name such as `"block.pool"`.

        Args:
            prefix: The name of this layer, with which the other names begin.
            include_self: Whether this layer comes first.
        """
        check_kind(prefix, str, "prefix", "text", "layer.named_sublayers('model')")
        seen = set()
        pending: list[tuple[str, Layer]] = [(prefix, self)]
        while pending:
            path, layer = pending.pop()
            if id(layer) in seen:
                continue
            seen.add(id(layer))
            if include_self or layer is not self:
                yield path, layer
            children = [(f"{path}.{name}" if path else name, child) for name, child in layer.named_children()]
            pending += reversed(children)

    def sublayers(self, include_self: bool = False) -> list["Layer"]:
        """Return the layers of `named_sublayers`, without their names."""
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def apply(self, fn: Callable[["Layer"], object]) -> Self:
        """Call `fn` on every sublayer, children before their parents, and then on this layer, which is returned.

        Raises:
            ArgumentTypeError: If `fn` is not callable.
        """
        if not callable(fn):
            raise wrong_kind_error(fn, "fn", "a function", "layer.apply(print), or layer(x) to compute with the layer")
        self._apply_below(fn, ancestors=())
        return self

    def _apply_below(self, fn: Callable[["Layer"], object], ancestors: tuple["Layer", ...]) -> None:
        path = (*ancestors, self)
        for child in self.children():
            if all(child is not layer for layer in path):  # A layer may keep its parent in an attribute.
                child._apply_below(fn, path)
        fn(self)

    def train(self) -> Self:
        """Set `training` to True in this layer and its sublayers, and return this layer."""
        return self._set_training(True)

    def eval(self) -> Self:
        """Set `training` to False in this layer and its sublayers, and return this layer."""
        return self._set_training(False)

    def _set_training(self, training: bool) -> Self:
        for layer in self.sublayers(include_self=True):
            layer.training = training
        return self

    def _layer_attributes(self) -> list[tuple[str, "Layer"]]:
        return [(name, value) for name, value in vars(self).items() if isinstance(value, Layer)]

    # Printing.

    def extra_repr(self) -> str:
        """Return the text that `repr` shows between the parentheses, before the sublayers. It is empty by default."""
        return ""

    @reprlib.recursive_repr()  # A layer may keep its parent in an attribute.
    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        children = [f"({name}): {layer!r}" for name, layer in self._layer_attributes()]
        if len(lines) <= 1 and not children:
            return f"{type(self).__name__}({''.join(lines)})"
        body = textwrap.indent("\n".join([*lines, *children]), "  ")
        return f"{type(self).__name__}(\n{body}\n)"


def input_in_constructor_error(layer: Layer, found: object, arguments: str, inputs: str = "x") -> CallError:
    """Return the error for a constructor that was given an input. `arguments` and `inputs` go into its example."""
    name = type(layer).__name__
    advice = f"create the layer first and then call it, as in {name}({arguments})({inputs})"
    return CallError(f"{name} was given {describe_argument(found)}; {advice}")
