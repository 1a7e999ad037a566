"""Checks that an argument of a public function is of the right kind, such as a graph and not the path of a file.

Each refusal is an `ArgumentTypeError` that says what was expected and found, and shows a right call. A function that
runs once for a model starts with `check_kind` or `check_list`. One that runs for every node or dim raises
`wrong_kind_error` where it would otherwise fail, so that right calls pay nothing.
"""

import contextlib
import inspect
import numbers
import operator
import os
import reprlib
import sys
import traceback
from collections.abc import Iterable, Mapping
from types import UnionType
from typing import Any, TypeAlias

from opgraph.errors import ArgumentTypeError, OpgraphError

Kinds: TypeAlias = "type | UnionType | tuple[Kinds, ...]"
"""What `isinstance` takes as its second argument."""


def check_kind(value: object, kinds: Kinds, name: str, expected: str, call: str) -> None:
    """Raise `ArgumentTypeError` unless an argument is an instance of `kinds`.

    Args:
        value: The argument.
        kinds: The classes that it may have.
        name: The name of the parameter.
        expected: The same as `kinds`, in words.
        call: An example of a right call.

    Example:
        >>> check_kind("model.onnx", og.Graph, "graph", "a Graph", "og.cost(graph)")
        Traceback (most recent call last):
        opgraph.errors.ArgumentTypeError: graph must be a Graph, found the str 'model.onnx'; write og.cost(graph)
    """
    if not isinstance(value, kinds):
        raise wrong_kind_error(value, name, expected, call)


def check_list(values: object, kinds: Kinds, name: str, expected: str, call: str) -> list[Any]:
    """Return the items of an argument that must be a list, or another iterable, of instances of `kinds`.

    Text, a mapping, a matrix and a single item are refused, even though Python may be able to iterate over them. The
    arguments are those of `check_kind`, where `expected` describes the whole list.

    Example:
        >>> check_list(("a", "b"), str, "names", "a list of names", "keep(['a', 'b'])")
        ['a', 'b']
        >>> check_list(["a", 2], str, "names", "a list of names", "keep(['a', 'b'])")
        Traceback (most recent call last):
        opgraph.errors.ArgumentTypeError: names must be a list of names, found the int 2 in it; write keep(['a', 'b'])
    """
    if type(values) is not list and type(values) is not tuple and not _is_list_like(values):
        raise wrong_kind_error(values, name, expected, call)
    items = list(values)  # type: ignore[call-overload]
    for item in items:
        if not isinstance(item, kinds):
            raise ArgumentTypeError(f"{name} must be {expected}, found {describe(item)} in it; write {call}")
    return items


def _is_list_like(values: object) -> bool:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        return False
    try:
        iter(values)
    except TypeError:  # A `Value` and an array without axes have `__iter__`, but refuse.
        return False
    is_matrix = hasattr(values, "__array__") and getattr(values, "ndim", 1) > 1
    return not is_matrix


def check_int(value: object, name: str, call: str) -> int:
    """Return an argument that must be an integer, such as numpy's or a static dim, as an int. A bool is refused."""
    if type(value) is int:
        return value
    if not isinstance(value, bool):
        with contextlib.suppress(TypeError):
            return operator.index(value)  # type: ignore[arg-type]
    raise wrong_kind_error(value, name, "an integer", call)


def check_ints(values: object, name: str, call: str) -> tuple[int, ...]:
    """Return an argument that must be a list of integers as a tuple. A set is refused, since it has no order."""
    if isinstance(values, set | frozenset):
        raise wrong_kind_error(values, name, "a list of integers", call)
    return tuple(map(int, check_list(values, (int, numbers.Integral), name, "a list of integers", call)))


def check_path(path: object, call: str) -> None:
    """Raise `ArgumentTypeError` unless the argument `path` is text or a path object."""
    check_kind(path, str | os.PathLike, "path", "the name of a file", call)


def wrong_kind_error(value: object, name: str, expected: str, call: str) -> ArgumentTypeError:
    """Return the error for an argument of the wrong kind. The arguments are those of `check_kind`."""
    return ArgumentTypeError(f"{name} must be {expected}, found {describe(value)}; write {call}")


def explain_wrong_call(error: Exception, cls: type, instance_name: str) -> ArgumentTypeError | None:
    """Return a clear error if `error` arose within a method of `cls` that code from outside opgraph has called.

    This serves a class whose methods are called too often to check their arguments. Returns None if the error is clear
    already, or arose elsewhere.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    libraries = {__package__, "numpy", "sympy", *sys.stdlib_module_names}
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames]
    outside = [index for index, package in enumerate(packages) if package not in libraries]
    if isinstance(error, OpgraphError) or not outside or outside[-1] == len(frames) - 1:
        return None
    frame = frames[outside[-1] + 1]
    method = getattr(cls, frame.f_code.co_name, None)
    if method is None or getattr(method, "__code__", None) is not frame.f_code:
        return None
    expected: list[str] = []
    found: list[str] = []
    for parameter in list(inspect.signature(method).parameters.values())[1:]:
        if parameter.default is parameter.empty:
            is_variadic = parameter.kind is parameter.VAR_POSITIONAL
            argument: Any = frame.f_locals.get(parameter.name)
            expected.append(str(parameter).replace("'", ""))
            found += map(describe, argument if is_variadic else [argument])
    name = f"{instance_name}.{method.__name__}"
    return ArgumentTypeError(
        f"{name} cannot take these arguments: {', '.join(found)}; write {name}({', '.join(expected)})"
    )


def describe(value: object) -> str:
    """Return a few words that say what kind of thing a value is. They never name a private class.

    Example:
        >>> [describe(x) for x in (None, 2.5, [1], np.zeros(3), ops.Relu, ops.Relu())]
        ['None', 'the float 2.5', 'a list', 'a numpy array', 'the class Relu', 'a Relu']
    """
    if value is None or isinstance(value, bool):
        return repr(value)
    if isinstance(value, type):
        return f"the class {_public_name(value)}"
    if type(value) in (int, float, str):
        is_printable = not isinstance(value, int) or value.bit_length() <= 128
        return f"the {type(value).__name__} {reprlib.repr(value)}" if is_printable else "an int"
    if isinstance(value, os.PathLike):
        return "a path"
    name = _public_name(type(value))
    name = {"ndarray": "numpy array", "bytes": "bytes object"}.get(name, name)
    return f"an {name}" if name[0] in "AEIOaeio" else f"a {name}"


def _public_name(cls: type) -> str:
    """Return the name of a class or, if that is private, of its nearest public base class."""
    return next(base.__name__ for base in cls.__mro__ if not base.__name__.startswith("_"))
