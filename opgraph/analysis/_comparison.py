"""Checks on random inputs that two graphs compute the same."""

import numpy as np

from ..errors import EvaluationError
from ..graph import Graph, declaration, evaluate
from ..passes import differ, random_datum
from ..types import Datum, ElementType, ValueType, tensor_inside
from ._sizes import ValidSizes, with_named_inputs


def _random(kind: ValueType, sizes: dict[str, int], rng: np.random.Generator, name: str) -> Datum:
    if tensor_inside(kind).known_dims is None or tensor_inside(kind).dtype is ElementType.DYNAMIC:
        raise EvaluationError(f"cannot make up input {name!r} of type {kind}; declare its shape")
    return random_datum(kind, lambda dim: 2 if (size := dim.evaluate(sizes)) is None else size, rng)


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
            if differ(expected[name], found.get(name)):
                where = f" at {sizes}" if sizes else ""
                raise EvaluationError(f"output {name!r} differs after the change{where}")
    return examples
