"""Seeded random ONNX models with symbolic inputs.

The generator knows no shape rule of ours. It proposes a few nodes at a time, and keeps them if ONNX Runtime runs them.
"""

import random

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

from tests.support import session

END = 2**63 - 1
SYMBOLS = "ABC"


class Generator:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.opset = rng.choice([13, 14, 17, 18, 20, 22])
        self.sizes = {name: rng.choice([2, 3, 4, 6, 8]) for name in SYMBOLS}
        self.inputs = {f"x{at}": rng.choices([*SYMBOLS * 2, 1, 2, 4], k=rng.randint(1, 4)) for at in range(2)}
        self.shapes = {name: array.shape for name, array in self.feed(self.sizes).items()}
        self.nodes, self.count = [], 0
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        for _ in range(rng.randint(3, 14)):
            kept, x = list(self.nodes), rng.choice(list(self.shapes)[-3:])
            try:
                y = rng.choice(steps)(x, len(self.shapes[x]))
                (array,) = session(self.model([y])).run(None, self.feed(self.sizes))
                if not 0 < array.size < 5000 or not 0 < array.ndim < 6 or not np.isfinite(array).all():
                    raise ValueError
                self.shapes[y] = array.shape
            except Exception:
                self.nodes = kept

    def feed(self, sizes):
        rng = np.random.default_rng(0)
        return {name: rng.standard_normal([sizes.get(d, d) for d in dims], "f") for name, dims in self.inputs.items()}

    def model(self, outputs=None):
        used = {name for node in self.nodes for name in node.input}
        inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, dims) for name, dims in self.inputs.items()]
        results = [ValueInfoProto(name=name) for name in outputs or [name for name in self.shapes if name not in used]]
        graph = helper.make_graph(self.nodes, "random", inputs, results)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def add(self, op, *inputs, outputs=1, **attributes):
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.count += 1
        names = [f"t{self.count}_{at}" for at in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return self.rng.choice(names)

    def constant(self, data):
        array = np.asarray(data)
        return self.add("Constant", value=numpy_helper.from_array(array.astype("f") if array.dtype == float else array))

    def weights(self, *shape):
        return np.random.default_rng(self.count).standard_normal(shape)

    def other(self):
        return self.rng.choice(list(self.shapes))

    def axis(self, rank):
        return self.rng.randrange(-rank, rank)

    def size(self, depth=1):
        """A computed vector of one integer."""
        rng, x = self.rng, self.other()
        if depth == 0 or rng.random() < 0.4:
            return self.add("Gather", self.add("Shape", x), [self.axis(len(self.shapes[x]))])
        a, b = self.size(depth - 1), self.size(0) if rng.random() < 0.3 else [rng.choice([1, 2, 3, -2])]
        match rng.randrange(5):
            case 0:
                scaled = self.add(
                    rng.choice(["Mul", "Div", "Sub"]), self.add("Cast", a, to=1), rng.choice([0.5, 3.0, 0.7, 1 / 3])
                )
                return self.add("Cast", self.add(rng.choice(["Floor", "Ceil", "Identity"]), scaled), to=7)
            case 1:
                return self.add("Where", self.add(rng.choice(["Equal", "Less", "Greater"]), a, b), self.size(0), a)
            case 2:
                return self.add(
                    rng.choice(["Div", "Mod"]), self.add("Sub", a, [rng.randrange(4)]), [rng.choice([2, 3, -2])]
                )
        return self.add(rng.choice(["Add", "Sub", "Mul", "Min", "Max"]), a, b)

    def vector(self, length, literals):
        return self.add(
            "Concat",
            *(self.size() if self.rng.random() < 0.5 else [self.rng.choice(literals)] for _ in range(length)),
            axis=0,
        )

    def window(self, rank, dilate=True):
        rng = self.rng
        kernel = rng.choices([1, 2, 3], k=rank)
        found = {"kernel_shape": kernel, "strides": rng.choices([1, 2], k=rank)}
        if rng.random() < 0.25:
            return found | {
                "auto_pad": rng.choice(["SAME_UPPER", "SAME_LOWER"]),
                "strides": list(map(min, kernel, found["strides"])),
            }
        return (
            found
            | {"pads": [rng.randrange(k) for k in kernel * 2]}
            | ({"dilations": rng.choices([1, 2], k=rank)} if dilate else {})
        )

    def step_unary(self, x, rank):
        return self.add(self.rng.choice(["Relu", "Neg", "Identity", "Dropout", "Softmax", "Tanh"]), x)

    def step_binary(self, x, rank):
        other = self.rng.choice([self.other(), self.other(), 1.0, 0.5, self.weights(self.shapes[x][-1])])
        return self.add(self.rng.choice(["Add", "Mul", "Sub", "Max"]), x, other)

    def step_reshape(self, x, rank):
        rng, shape = self.rng, self.add("Shape", x)
        parts = [
            rng.choice([[0], self.add("Gather", shape, [axis]), self.add("Gather", shape, [axis])])
            for axis in range(rank)
        ]
        rng.choice([rng.shuffle, list.pop, list, lambda p: p.append([rng.choice([1, 2])])])(parts)
        parts[rng.randrange(len(parts))] = rng.choice([[-1], [-1], self.size(), parts[0]])
        return self.add("Reshape", x, self.add("Concat", *parts, axis=0))

    def step_restore(self, x, rank):
        return self.add(
            "Reshape", self.add("Relu", self.add("Flatten", x, axis=self.rng.randint(0, rank))), self.add("Shape", x)
        )

    def step_view(self, x, rank):
        if self.rng.random() < 0.4:
            return self.add("Transpose", x, perm=self.rng.sample(range(rank), rank))
        return self.add(self.rng.choice(["Squeeze", "Unsqueeze"]), x, [self.axis(rank)])

    def step_slice(self, x, rank):
        bounds = [self.vector(1, [0, 1, 2, -1, -3, END, -END]) for _ in range(2)]
        return self.add("Slice", x, *bounds, [self.axis(rank)], [self.rng.choice([1, 1, 2, -1, -2])])

    def step_concat(self, x, rank):
        return self.add("Concat", x, self.other(), axis=self.axis(rank))

    def step_split(self, x, rank):
        if self.rng.random() < 0.3:
            return self.add(
                "SequenceAt", self.add("SplitToSequence", x, 2, axis=self.axis(rank)), self.rng.choice([0, -1])
            )
        count = self.rng.choice([2, 3])
        return self.add(
            "Split", x, outputs=count, axis=self.axis(rank), **({"num_outputs": count} if self.opset >= 18 else {})
        )

    def step_expand(self, x, rank):
        return self.add("Expand", x, self.vector(self.rng.randint(1, rank + 1), [1, 1, 2]))

    def step_tile(self, x, rank):
        return self.add("Tile", x, self.vector(rank, [1, 1, 2]))

    def step_pad(self, x, rank):
        pads = [0] * 2 * rank
        pads[rank - 1], pads[-1] = self.rng.choices([0, 1, 2], k=2)
        mode = self.rng.choice(["constant", "constant", "reflect", "edge"])
        return self.add("Pad", x, self.vector(2 * rank, [0, 1]) if rank < 3 and mode == "constant" else pads, mode=mode)

    def step_gather(self, x, rank):
        count = self.add("Squeeze", self.size(), [0])
        indices = self.rng.choice(
            [self.add("Add", self.add("Range", 0, count, 1), self.rng.choice([0, 1])), 1, [0, -2]]
        )
        return self.add("Gather", x, indices, axis=self.axis(rank))

    def step_reduce(self, x, rank):
        return self.add("ReduceSum", x, [self.axis(rank)], keepdims=self.rng.randrange(2))

    def step_matmul(self, x, rank):
        y = self.add("MatMul", x, self.rng.choice([self.other(), self.weights(self.shapes[x][-1], 3)]))
        return self.add("Add", y, self.weights(3)) if self.rng.random() < 0.5 else y

    def step_top_k(self, x, rank):
        self.add("TopK", x, self.vector(1, [1, 2]), outputs=2, axis=self.axis(rank))
        return self.nodes[-1].output[0]

    def step_pool(self, x, rank):
        op, window = self.rng.choice(["MaxPool", "AveragePool"]), self.window(rank - 2, dilate=False)
        return self.add(op, x, **window, ceil_mode=int("pads" in window and self.rng.random() < 0.5))

    def step_conv(self, x, rank):
        window, channels = self.window(rank - 2), self.shapes[x][1]
        y = self.add(
            self.rng.choice(["Conv", "ConvTranspose"]),
            x,
            self.weights(channels, channels, *window["kernel_shape"]),
            **window,
        )
        return (
            self.add("BatchNormalization", y, *(abs(self.weights(channels)) + n for n in range(4)))
            if self.rng.random() < 0.5
            else y
        )

    def step_resize(self, x, rank):
        scales = [1.0] * (rank - 1) + [self.rng.choice([2.0, 0.5, 1.5, 0.6, 1 / 3])]
        return self.add("Resize", x, "", scales, mode=self.rng.choice(["nearest", "linear"]))

    def step_blocks(self, x, rank):
        return self.add(self.rng.choice(["DepthToSpace", "SpaceToDepth"]), x, blocksize=2)

    def step_fill(self, x, rank):
        return self.add("ConstantOfShape", self.vector(self.rng.randint(1, 2), [1, 2]))

    def subgraph(self, inputs, make):
        outer, self.nodes = self.nodes, []
        try:
            outputs = [ValueInfoProto(name=name) for name in make()]
            return helper.make_graph(self.nodes, "body", inputs, outputs)
        finally:
            self.nodes = outer

    def step_if(self, x, rank):
        steps = self.rng.choices([self.step_slice, self.step_concat, self.step_pad, self.step_binary], k=2)
        branches = [self.subgraph([], lambda step=step: [step(x, rank)]) for step in steps]
        return self.add("If", self.add("Greater", self.size(), [2]), then_branch=branches[0], else_branch=branches[1])

    def step_loop(self, x, rank):
        names = [f"{name}{self.count}" for name in ("trip", "going", "carried")]
        inputs = list(map(helper.make_tensor_value_info, names, [7, 9, 1], [[], [], None]))
        other, axis = self.rng.choice([x, names[2]]), self.axis(rank)
        body = self.subgraph(
            inputs, lambda: [self.add("Identity", names[1]), self.add("Concat", names[2], other, axis=axis)]
        )
        return self.add("Loop", self.add("Squeeze", self.add("Min", self.size(), [4]), [0]), True, x, body=body)
