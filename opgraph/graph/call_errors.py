"""Words the errors for the two calls that apply an op, as in `ops.ReduceMean(keepdims=False)(x, axes=[1])`.

The first call takes the attributes and the second takes the inputs. Other libraries take both at once, and ONNX has
turned many attributes into inputs, so the two are often mixed up. Each error here shows the call that was meant.
"""

import difflib
import enum
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from opgraph.arguments import describe
from opgraph.errors import (
    ArityError,
    CallError,
    InvalidAttributeError,
    MissingAttributeError,
    UnexpectedAttributeError,
)
from opgraph.graph.array_methods import ArrayMethods
from opgraph.graph.attributes import fields_by_name
from opgraph.graph.node import Node
from opgraph.graph.op import Op
from opgraph.types import Tensor

_NODE_KEYWORDS = ("name", "outputs")  # Every op takes these along with its inputs.
_MAX_SHOWN_ITEMS = 8
_MAX_SHOWN_LENGTH = 40


def constructor_error(
    op_class: type[Op], positional: Sequence[object], named: Mapping[str, object], positions: Mapping[str, int]
) -> CallError | InvalidAttributeError:
    """Return the error for a constructor call with positional arguments, an unknown keyword or a missing attribute.

    Args:
        op_class: The class that was called.
        positional: The arguments that were passed by position.
        named: The arguments that were passed by keyword.
        positions: The index of the input that each keyword of the second call stands for.
    """
    op_name, attribute_names = op_class.__name__, _attribute_names(op_class)
    known_names = [*attribute_names, *positions, *_NODE_KEYWORDS]

    if positional:
        signature = op_class.declared_inputs()
        if any(_is_tensor(x) or is_list_of_tensors(x) for x in positional):
            call = _format_call(op_class, named, positions, len(positional), len(positional) - signature.max_count)
        else:  # These may be attributes, or inputs such as axes that were attributes in older opsets.
            call = _format_call(op_class, named, positions, len(signature.names), len(positional))
        return CallError(
            f"{op_name} takes its attributes by keyword and its inputs in a second call, "
            f"found {describe(positional[0])} without a keyword; write {call}"
        )

    unknown = next((name for name in named if name not in known_names), None)
    if unknown is not None:
        message = f"{op_name} has no attribute {unknown!r}; it has {', '.join(attribute_names) or 'none'}"
        if close := difflib.get_close_matches(unknown, [*attribute_names, *positions], n=1, cutoff=0.7):
            message += f"; did you mean {_format_call(op_class, {**named, close[0]: named[unknown]}, positions)}?"
        return UnexpectedAttributeError(message)

    call = _format_call(op_class, named, positions)
    misplaced = next((name for name in named if name not in attribute_names), None)
    if misplaced is not None:
        role = "is an input" if misplaced in positions else "belongs to the node"
        return UnexpectedAttributeError(f"{op_name} has no attribute {misplaced!r}, which {role}; write {call}")
    return MissingAttributeError(f"{op_name} needs the attribute {_missing(op_class, named)[0]!r}, as in {call}")


def misplaced_attribute_error(op: Op, named: Mapping[str, object], positions: Mapping[str, int]) -> CallError | None:
    """Return the error for an attribute that was passed among the inputs, or None if no keyword names one."""
    misplaced = next((name for name in named if name in _attribute_names(type(op)) and name not in positions), None)
    if misplaced is None:
        return None
    call = _format_call(type(op), {**_attributes_of(op), **named}, positions)
    return CallError(f"{misplaced!r} is an attribute of {op.name}, not an input; write {call}")


def packed_inputs_error(op: Op, packed: object) -> CallError:
    """Return the error for several tensors that were passed as one list."""
    call = _format_call(type(op), _attributes_of(op), {})
    message = f"{op.name} takes each input as an argument of its own, found {describe(packed)}; write {call}"
    if isinstance(packed, tuple) and len(packed) > op.declared_inputs().max_count:
        message += ", and pick one of several outputs by its index"
    return CallError(message)


def with_right_call(error: ArityError, op: Op, input_count: int) -> ArityError:
    """Add a right call to the error for too few or too many inputs. Surplus ones may be meant as attributes."""
    surplus = input_count - op.declared_inputs().max_count
    error.args = (f"{error.args[0]}; write {_format_call(type(op), _attributes_of(op), {}, input_count, surplus)}",)
    return error


def is_list_of_tensors(argument: object) -> bool:
    """Return whether the argument is a list, a tuple or an iterator that may hold several inputs of an op."""
    if isinstance(argument, list | tuple):
        return bool(argument) and all(map(_is_tensor, argument))
    return isinstance(argument, Iterator)


def _is_tensor(argument: object) -> bool:
    return isinstance(argument, ArrayMethods | Node | Tensor | np.ndarray)


def _attribute_names(op_class: type[Op]) -> list[str]:
    return [*fields_by_name(op_class), *op_class.attribute_aliases]


def _attributes_of(op: Op) -> dict[str, object]:
    """Return the attributes that a call must name to make this op: the required ones, and those not at a default."""
    values = op.field_values()
    return {
        attribute.name: values[attribute.name]
        for attribute in op.declared_attributes()
        if attribute.required or _format_literal(values[attribute.name]) != _format_literal(attribute.default)
    }


def _missing(op_class: type[Op], attributes: Mapping[str, object]) -> list[str]:
    """Return the required attributes that are given neither by their own name nor through an alias."""
    given = set(attributes)
    for name in given & op_class.attribute_aliases.keys():
        try:
            given.update(op_class.attribute_aliases[name].fields(attributes[name]))
        except (TypeError, KeyError, ValueError):
            continue  # The value is wrong too, which the user learns once the call has the right form.
    return [name for name, attribute in fields_by_name(op_class).items() if attribute.required and name not in given]


def _format_call(
    op_class: type[Op],
    named: Mapping[str, object],
    positions: Mapping[str, int],
    input_count: int = 0,
    attribute_count: int = 0,
) -> str:
    """Return the source of both calls, with all the required arguments, such as `Concat(axis=1)(*inputs)`.

    Args:
        op_class: The op's class.
        named: Keywords to show with their values, each in the call that takes it. Unknown ones are left out.
        positions: The index of the input that each keyword of the second call stands for.
        input_count: How many inputs to show, if that is more than the op requires.
        attribute_count: How many attributes to show besides those in `named`, if that is more than the op requires.
    """
    attributes = {name: value for name, value in named.items() if name in _attribute_names(op_class)}
    missing = _missing(op_class, attributes)
    optional = [x.name for x in op_class.declared_attributes() if not x.required and x.name not in attributes]
    attributes |= dict.fromkeys([*missing, *optional][: max(attribute_count, len(missing))], ...)

    signature = op_class.declared_inputs()
    given = {positions[name]: name for name in named if name in positions and name not in attributes}
    inputs: list[str] = []
    keywords: dict[str, object] = {}
    for index, name in enumerate(signature.names):
        is_wanted = index < max(signature.min_count, input_count)
        if is_wanted and not keywords and (index not in given or _is_tensor(named[given[index]])):
            inputs.append(name)
        elif index in given:
            keywords[given[index]] = named[given[index]]
        elif is_wanted:
            keywords[name] = ...
    if signature.variadic is not None and len(inputs) == len(signature.names):
        inputs = ["*inputs"] if len(inputs) <= 1 else [*inputs, f"*{signature.variadic}"]
    keywords |= {name: named[name] for name in _NODE_KEYWORDS if name in named and name not in attributes}
    first, second = _format_keywords(attributes), [*inputs, *_format_keywords(keywords)]
    return f"{op_class.__name__}({', '.join(first)})({', '.join(second)})"


def _format_keywords(keywords: Mapping[str, object]) -> list[str]:
    return [f"{name}={_format_literal(value)}" for name, value in keywords.items()]


def _format_literal(value: object) -> str:
    """Return the source of a short number, text or list of those, and `...` for anything else."""
    if isinstance(value, enum.Enum):
        return repr(value.name.lower())
    if isinstance(value, list | tuple):
        items = list(value) if len(value) <= _MAX_SHOWN_ITEMS else [...]
        text = repr(items) if all(map(_is_plain, items)) else "..."
    else:
        text = repr(value) if _is_plain(value) else "..."
    return text if len(text) <= _MAX_SHOWN_LENGTH else "..."


def _is_plain(value: object) -> bool:
    return value is None or type(value) in (bool, float, str) or (type(value) is int and abs(value) <= 2**64)
