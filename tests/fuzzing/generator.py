"""Grows random ONNX models with symbolic inputs from a seed.

The generator knows none of opgraph's shape rules. It proposes a few nodes at a time, which is called a step, and keeps
them if ONNX Runtime can run them. A step is a function of the generator, `g`, and the name of a tensor, `x`.
"""

import copy

import numpy as np
from onnx import defs

from tests.fuzzing import bodies, runtime, steps
from tests.fuzzing.builder import Builder, StepNotApplicable, onnx_dtype
from tests.fuzzing.sampled import add_sample
from tests.fuzzing.samples import samples

# The opsets that are common in practice are repeated, to make them likelier.
OPSETS = [*range(7, defs.onnx_opset_version() + 1), 13, 13, 17, 17, 18, 18, 20]
STEP_COUNTS = [1, 2, 3, 5, 8, 12]
LARGE_SYMBOL = "L"  # The symbol of an empty input, which can be large at no cost.
_UNDOABLE_FIELDS = ("sizes", "inputs", "nodes", "initializers", "functions")


class Generator(Builder):
    """Builds a random model as it is constructed. `finished` returns that model.

    `focus` names an op that the model should contain. The other public methods are building blocks for steps.

    Attributes:
        results: The outputs of the steps that were kept, by name, each with its value or None if it failed to run.
        ops_run: The ops that the runtime has run in this model.
    """

    def __init__(self, seed, focus=None):
        super().__init__(seed, [opset for opset in OPSETS if focus and _opset_has_op(opset, focus)] or OPSETS)
        self.ops_run = set()
        # A dim's name is only a name, even if it looks like a formula.
        symbols = ["A", "B", "A + 1" if self.chance(0.2) else "C"]
        self.sizes = {name: self.rng.choice([2, 3, 4, 6, 8]) for name in symbols}
        for _ in range(2):
            self.add_input(self.rng.choices([*symbols, *symbols, 1, 2, 4], k=self.rng.randint(1, 4)))
        self.tensors, self.results = self.feed(self.sizes), {}
        step_count = self.rng.choice(STEP_COUNTS)
        focus_index = self.rng.randrange(step_count)
        for index in range(step_count):
            is_last = index == step_count - 1
            if focus in samples() and index == focus_index:
                for _ in range(3):
                    if self._try(lambda g, x: add_sample(g, focus, x), may_fail=is_last):
                        break
            else:
                self._try(self._any_step(), may_fail=is_last)

    def _any_step(self):
        """Return a random step, as a function that returns a list of tensors."""
        if self.chance(0.1):
            return lambda g, x: add_sample(g, self.rng.choice(list(samples())), x)
        step = self.rng.choice([*steps.STEPS, *bodies.STEPS])
        if not self.chance(0.1):
            return lambda g, x: [step(g, x)]

        def twice(g, x):
            """Take the step twice with the same random numbers, which gives duplicate nodes to merge."""
            state, first = self.rng.getstate(), step(g, x)
            self.rng.setstate(state)
            return [first, step(g, x), *([g.add("Identity", first)] if self.chance(0.5) else [])]

        return twice

    def _try(self, step, may_fail):
        """Take a step on a recent tensor and return True, or undo it and return False if it does not run.

        With `may_fail`, a step that loads but fails to run is kept too, so that some models can never run.
        """
        saved_state = {name: copy.copy(getattr(self, name)) for name in _UNDOABLE_FIELDS}
        try:
            names = step(self, self.rng.choice(list(self.tensors)[-3:]))
            outputs = runtime.run(self.model(dict.fromkeys(names)), self.feed(self.sizes), max_elements=5000)
        except StepNotApplicable:
            outputs = None
        if type(outputs) is runtime.Failure and may_fail:
            self.results |= dict.fromkeys(names)
        elif isinstance(outputs, dict) and all(isinstance(x, np.ndarray) for x in outputs.values()):
            self.results |= outputs
            self.ops_run |= {f"{node.domain}.{node.op_type}".lstrip(".") for node in self.nodes}
            self.tensors |= {name: x for name, x in outputs.items() if _is_ordinary(x)}
            self.inexact -= {name for name, x in outputs.items() if x.dtype.kind != "f"}
        else:
            vars(self).update(saved_state)
            return False
        return True

    def finished(self):
        """Return the model. Its outputs are the results that no node uses, and some of the others."""
        used = {name for node in self.nodes for name in node.input}
        outputs = {name: x for name, x in self.results.items() if name not in used or len(name) % 3 == 0}
        return self.model(outputs or self.tensors)

    def add_symbol(self, size):
        """Return the name of a new symbol, which has this size while the model is built."""
        name = self.name("S")
        self.sizes[name] = size
        return name

    def large_input(self):
        """Add an input of shape `[L, 0]`, which takes no memory however large L is, and return its name."""
        if self.in_function:
            raise StepNotApplicable
        self.sizes[LARGE_SYMBOL] = 1000
        return self.add_input([LARGE_SYMBOL, 0])

    def pick_tensor(self, like=None):
        """Return the name of a random tensor, which has the element type of `like` if that is given."""
        names = [name for name, x in self.tensors.items() if like is None or x.dtype == self.tensors[like].dtype]
        return self.rng.choice(names)

    def require_exact(self, x):
        """Return `x`, or give up the step if `x` may carry rounding errors."""
        if x in self.inexact:
            raise StepNotApplicable
        return x

    def weights(self, x, *shape):
        """Return a random array of this shape, in the element type of `x`."""
        data = np.random.default_rng(self.count).integers(-8, 9, shape)
        return (data / 4 if self.tensors[x].dtype.kind == "f" else data).astype(self.tensors[x].dtype)

    def axis(self, x):
        """Return a random axis of `x`, which may be negative if the opset allows that."""
        rank = self.tensors[x].ndim
        return self.rng.randrange(-rank if self.opset >= 11 else 0, rank)

    def cast(self, x, dtype):
        return self.add("Cast", x, to=onnx_dtype(dtype))

    def dim(self, x, axis):
        """Add nodes that read one dim of `x`, as a vector of one element."""
        if self.opset >= 15 and axis != -1 and self.chance(0.3):
            return self.add("Shape", x, start=axis, end=axis + 1)
        return self.add("Gather", self.add("Shape", x), [axis])

    def size(self, depth=1):
        """Add nodes that compute a vector of one integer from some dims, with up to `depth` levels of arithmetic."""
        rng, x = self.rng, self.pick_tensor()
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
        """Add nodes that compute a scalar integer from some dims."""
        return self.add("Squeeze", self.size(), [0])

    def vector(self, length, literals):
        """Add nodes for a vector in which each element is either computed from dims or one of the `literals`."""
        parts = [self.size() if self.chance(0.5) else [self.rng.choice(literals)] for _ in range(length)]
        return self.add("Concat", *parts, axis=0)

    def indices(self, shape=None):
        """Add nodes that compute indices: a vector of symbolic length, or a tensor of this shape."""
        rng = self.rng
        positions = self.add("Range", 0, self.scalar() if shape is None else int(np.prod(shape)), 1)
        if shape is None and self.chance(0.2):
            positions = self.add("Slice", np.arange(rng.choice([5, 100])), [0], self.size())
        for _ in range(rng.randrange(3)):
            op = rng.choice(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"])
            positions = self.add(op, positions, self.size(0) if self.chance(0.4) else rng.choice([1, 2, 3, -1]))
        return positions if shape is None else self.add("Reshape", positions, list(shape))


def _opset_has_op(opset, op):
    return defs.has(op, opset) and not defs.get_schema(op, opset).deprecated


def _is_ordinary(x):
    """Return whether further steps can build on an array without overflow or too great a loss of precision."""
    return x.size > 0 and 0 < x.ndim < 6 and x.dtype.kind in "biuf" and (abs(x.astype(float)) < 100).all()
