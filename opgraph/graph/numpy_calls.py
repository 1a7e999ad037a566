"""Turns a call such as `np.reshape(x, shape)` into a call of the value's method, and refuses what has no method.

Left to itself, numpy wraps a value in an array of one object. Many of its functions then give a wrong result without an
error: `np.size(x)` would be 1, and `np.dot(x, y)` would be `x * y`.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from opgraph.errors import ArgumentTypeError, InputTypeError

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

# The method or property of a value that stands for each function.
_MEMBERS: dict[Callable[..., Any], str] = {
    np.shape: "shape",
    np.ndim: "ndim",
    np.reshape: "reshape",
    np.transpose: "transpose",
    np.sum: "sum",
    np.mean: "mean",
    np.max: "max",
    np.amax: "max",
    np.min: "min",
    np.amin: "min",
}
if hasattr(np, "astype"):  # These came with numpy 2.
    _MEMBERS |= {np.astype: "astype", np.matrix_transpose: "mT", np.linalg.matrix_transpose: "mT"}
# `reshape` and `transpose` take these by position. Before numpy 2.1, `shape` is called `newshape`.
_POSITIONAL_ONLY = ("shape", "newshape", "axes")
_NUMPY_KEYWORDS = {"dim": "axis", "dims": "axis", "axes": "axis", "keepdim": "keepdims", "keep_dims": "keepdims"}


def call_numpy_function(
    value: object, function: Callable[..., Any], positional: Sequence[object], named: Mapping[str, object]
) -> Any:
    """Return the result of a numpy function that was called with `value` among its arguments.

    Raises:
        InputTypeError: If values have no method for the function, or `value` is not its first argument.
        ArgumentTypeError: If the method lacks one of the options that were given.
    """
    name = f"{function.__module__}.{function.__name__}"
    if function not in _MEMBERS:
        raise InputTypeError(
            f"{name} cannot take {value!r}, which is part of a graph and not an array; build the node with an "
            "operator or an op from opgraph.ops, or get an array from og.evaluate"
        )
    signature = inspect.signature(function)
    (_, first), *others = signature.bind(*positional, **named).arguments.items()
    if first is not value:
        raise InputTypeError(f"{name} can take {value!r} only as its first argument")
    member = getattr(value, _MEMBERS[function])
    if not inspect.ismethod(member):
        return member

    options = {}
    for key, option in others:
        default = signature.parameters[key].default
        is_default = type(option) is type(default) and option == default
        if not is_default and key != "copy":  # A value never changes, so a copy of it is no different.
            options[key] = option
    leading = [options.pop(key) for key in _POSITIONAL_ONLY if key in options]
    return member(*leading, **options)


def checks_keywords(method: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Make a method of values answer an unknown keyword, such as PyTorch's `dim`, with the call in numpy's spelling."""
    code = method.__code__
    known = code.co_varnames[1 : code.co_argcount]

    @functools.wraps(method)
    def checked(*positional: _Parameters.args, **named: _Parameters.kwargs) -> _Result:
        unknown = [key for key in named if key not in known]
        if unknown:
            call = _format_right_call(method, len(positional) - 1, named)
            raise ArgumentTypeError(f"{method.__name__} has no keyword {unknown[0]!r}; write {call}")
        return method(*positional, **named)

    return checked


def _format_right_call(method: Callable[..., Any], positional_count: int, named: Mapping[str, object]) -> str:
    """Return the call with each keyword as numpy spells it, and without those that the method has no match for."""
    parameters = list(inspect.signature(method).parameters.values())[1:]
    keywords = {_NUMPY_KEYWORDS.get(key, key): option for key, option in named.items()}
    shown = []
    for index, parameter in enumerate(parameters):
        if index < positional_count or parameter.default is parameter.empty:
            shown.append(parameter.name)
        elif parameter.name in keywords:
            option = keywords[parameter.name]
            shown.append(f"{parameter.name}={option if isinstance(option, int | tuple | list) else '...'}")
    return f"x.{method.__name__}({', '.join(shown)})"
