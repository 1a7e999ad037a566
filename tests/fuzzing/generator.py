"""Seeded random ONNX models with symbolic inputs.

The generator knows no shape rule of ours. It proposes a few nodes at a time, and keeps them if ONNX Runtime runs them.
"""

import copy

import numpy as np
from onnx import defs

from tests.fuzzing import bodies, runtime, steps
from tests.fuzzing.builder import Builder, Unfit, code
from tests.fuzzing.sampled import add_sample
from tests.fuzzing.samples import samples

OPSETS = [*range(7, defs.onnx_opset_version() + 1), 13, 13, 17, 17, 18, 18, 20]
LENGTHS = [1, 2, 3, 5, 8, 12]  # in steps
LARGE = "L"  # the symbol of an empty input, which can be large at no cost
_STATE = ("sizes", "inputs", "nodes", "initializers", "functions")


class Generator(Builder):
    """`focus` is an op that the model should have."""

    def __init__(self, seed, focus=None):
        super().__init__(seed, [opset for opset in OPSETS if focus and _has(opset, focus)] or OPSETS)
        self.ops_run = set()
        symbols = ["A", "B", "A + 1" if self.chance(0.2) else "C"]  # a label is a name, whatever it looks like
        self.sizes = {name: self.rng.choice([2, 3, 4, 6, 8]) for name in symbols}
        for _ in range(2):
            self.add_input(self.rng.choices([*symbols, *symbols, 1, 2, 4], k=self.rng.randint(1, 4)))
        self.tensors, self.results = self.feed(self.sizes), {}
        count = self.rng.choice(LENGTHS)
        focus_at = self.rng.randrange(count)
        for at in range(count):
            if focus in samples() and at == focus_at:
                any(self._try(lambda g, x: add_sample(g, focus, x), may_fail=at == count - 1) for _ in range(3))
            else:
                self._try(self._any_step(), may_fail=at == count - 1)

    def _any_step(self):
        if self.chance(0.1):
            return lambda g, x: add_sample(g, self.rng.choice(list(samples())), x)
        step = self.rng.choice([*steps.STEPS, *bodies.STEPS])
        if not self.chance(0.1):
            return lambda g, x: [step(g, x)]

        def twice(g, x):
            state, first = self.rng.getstate(), step(g, x)
            self.rng.setstate(state)
            return [first, step(g, x), *([g.add("Identity", first)] if self.chance(0.5) else [])]

        return twice

    def _try(self, step, may_fail):
        """Keeps a step that runs. With `may_fail` also one that only loads, so that there are models that never run."""
        before = {name: copy.copy(getattr(self, name)) for name in _STATE}
        try:
            names = step(self, self.rng.choice(list(self.tensors)[-3:]))
            found = runtime.run(self.model(dict.fromkeys(names)), self.feed(self.sizes), most=5000)
        except Unfit:
            found = None
        if type(found) is runtime.Failure and may_fail:
            self.results |= dict.fromkeys(names)
        elif isinstance(found, dict) and all(isinstance(x, np.ndarray) for x in found.values()):
            self.results |= found
            self.ops_run |= {f"{node.domain}.{node.op_type}".lstrip(".") for node in self.nodes}
            self.tensors |= {name: x for name, x in found.items() if _is_ordinary(x)}
            self.rough -= {name for name, x in found.items() if x.dtype.kind != "f"}
        else:
            vars(self).update(before)
            return False
        return True

    def finished(self):
        used = {name for node in self.nodes for name in node.input}
        outputs = {name: x for name, x in self.results.items() if name not in used or len(name) % 3 == 0}
        return self.model(outputs or self.tensors)

    def add_symbol(self, size):
        name = self.name("S")
        self.sizes[name] = size
        return name

    def large_input(self):
        if self.in_function:
            raise Unfit
        self.sizes[LARGE] = 1000
        return self.add_input([LARGE, 0])

    def other(self, like=None):
        """Any tensor, or one of the same element type."""
        names = [name for name, x in self.tensors.items() if like is None or x.dtype == self.tensors[like].dtype]
        return self.rng.choice(names)

    def exact(self, x):
        if x in self.rough:
            raise Unfit
        return x

    def weights(self, x, *shape):
        data = np.random.default_rng(self.count).integers(-8, 9, shape)
        return (data / 4 if self.tensors[x].dtype.kind == "f" else data).astype(self.tensors[x].dtype)

    def axis(self, x):
        rank = self.tensors[x].ndim
        return self.rng.randrange(-rank if self.opset >= 11 else 0, rank)

    def cast(self, x, dtype):
        return self.add("Cast", x, to=code(dtype))

    def dim(self, x, axis):
        if self.opset >= 15 and axis != -1 and self.chance(0.3):
            return self.add("Shape", x, start=axis, end=axis + 1)
        return self.add("Gather", self.add("Shape", x), [axis])

    def size(self, depth=1):
        """A computed vector of one integer."""
        rng, x = self.rng, self.other()
        if depth == 0 or self.chance(0.4):
            return self.dim(x, self.axis(x))
        a, b = self.size(depth - 1), self.size(0) if self.chance(0.3) else [rng.choice([1, 2, 3, -2])]
        match rng.randrange(5):
            case 0:
                scaled = self.add(
                    rng.choice(["Mul", "Div", "Sub"]), self.cast(a, "f"), rng.choice([0.5, 3.0, 0.7, 1 / 3])
                )
                return self.cast(self.add(rng.choice(["Floor", "Ceil", "Identity"]), scaled), "int64")
            case 1:
                return self.add("Where", self.add(rng.choice(["Equal", "Less", "Greater"]), a, b), self.size(0), a)
            case 2:
                return self.add(rng.choice(["Div", "Mod"]), self.add("Sub", a, [rng.randrange(4)]), b)
        return self.add(rng.choice(["Add", "Sub", "Mul", "Min", "Max"]), a, b)

    def scalar(self):
        return self.add("Squeeze", self.size(), [0])

    def vector(self, length, literals):
        parts = [self.size() if self.chance(0.5) else [self.rng.choice(literals)] for _ in range(length)]
        return self.add("Concat", *parts, axis=0)

    def indices(self, shape=None):
        """Computed positions: a vector of some length, or a tensor of this shape."""
        rng = self.rng
        found = self.add("Range", 0, self.scalar() if shape is None else int(np.prod(shape)), 1)
        if shape is None and self.chance(0.2):
            found = self.add("Slice", np.arange(rng.choice([5, 100])), [0], self.size())
        for _ in range(rng.randrange(3)):
            op = rng.choice(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"])
            found = self.add(op, found, self.size(0) if self.chance(0.4) else rng.choice([1, 2, 3, -1]))
        return found if shape is None else self.add("Reshape", found, list(shape))


def _has(opset, op):
    return defs.has(op, opset) and not defs.get_schema(op, opset).deprecated


def _is_ordinary(x):
    """Whether further steps can build on it without overflow, and without losing what a comparison needs."""
    return x.size > 0 and 0 < x.ndim < 6 and x.dtype.kind in "biuf" and (abs(x.astype(float)) < 100).all()
