"""Checks on random inputs that two graphs compute the same."""

import numpy as np

from ..errors import EvaluationError
from ..graph import Graph, declaration, evaluate
from ..types import Datum, ElementType, OptionalType, SequenceType, ValueType, element_type_of
from ._sizes import ValidSizes, with_named_inputs

_RELATIVE = 1e-3
_ABSOLUTE = 1e-5  # of an output's largest element


def _random(kind: ValueType, sizes: dict[str, int], rng: np.random.Generator, name: str) -> Datum:
    if isinstance(kind, OptionalType | SequenceType):
        item = _random(kind.element, sizes, rng, name)
        return [item, item] if isinstance(kind, SequenceType) else item
    if kind.known_dims is None or kind.dtype is ElementType.DYNAMIC:
        raise EvaluationError(f"cannot make up input {name!r} of type {kind}; declare its shape")
    shape = [2 if size is None else size for size in kind.shape.evaluate(sizes)]
    if kind.dtype is ElementType.STRING:
        return rng.integers(0, 9, shape).astype(str).astype(object)
    # 0 and 1 are valid as token ids, masks and segment ids alike.
    return np.asarray(rng.standard_normal(shape) if kind.dtype.is_float else rng.integers(0, 2, shape)).astype(
        kind.dtype.numpy
    )


def _differ(a: Datum, b: Datum) -> bool:
    if isinstance(a, list) and isinstance(b, list):
        return len(a) != len(b) or any(map(_differ, a, b))
    if not isinstance(a, np.ndarray) or not isinstance(b, np.ndarray):
        return a is not b
    if a.shape != b.shape or a.dtype != b.dtype or not element_type_of(a.dtype).is_float:
        return a.dtype != b.dtype or not np.array_equal(a, b)
    slack = 1 if a.itemsize > 2 else 100
    a, b = a.astype(np.float64), b.astype(np.float64)
    scale = np.abs(a[np.isfinite(a)]).max(initial=0)
    return not np.allclose(b, a, _RELATIVE * slack, _ABSOLUTE * slack * scale, equal_nan=True)


def check_same(old: Graph, new: Graph, count: int = 3) -> list[dict[str, int]]:
    """The valid sizes at which the two were compared. An error if they differ, or cannot be compared."""
    old = with_named_inputs(old)
    if varying := [n for inner in old.walk() for n in inner.nodes if not n.op.deterministic and n.op.name != "Dropout"]:
        raise EvaluationError(f"cannot check a model with a random or unknown op, such as {varying[0]}")
    rng, examples = np.random.default_rng(0), ValidSizes(old).examples(count)
    if not examples:
        raise EvaluationError("cannot check the model: no valid input sizes were found")
    for sizes in examples:
        needed = old.required_inputs
        feed = {value.name: _random(declaration(value).type, sizes, rng, value.name) for value in needed}
        expected, found = evaluate(old, feed), evaluate(new, feed)
        for name in expected:
            if _differ(expected[name], found.get(name)):
                where = f" at {sizes}" if sizes else ""
                raise EvaluationError(f"output {name!r} differs after the change{where}")
    return examples
