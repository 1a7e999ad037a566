"""Writes a random ONNX model down, node by node, at any opset."""

import contextlib
import random
from typing import NamedTuple

import numpy as np
from onnx import ValueInfoProto, defs, helper, numpy_helper

LOCAL = "local"
# On inputs that are multiples of 1/4, any runtime gives the same bits for these. Ops with jumps get no other results.
EXACT = """Abs Add Cast Ceil Clip Concat ConcatFromSequence Constant ConstantOfShape DepthToSpace Dropout Expand Flatten
Floor Gather GatherElements GatherND Identity If Loop Max MaxPool Min Neg Pad ReduceMax Relu Reshape Scan SequenceAt
SequenceConstruct SequenceErase SequenceInsert Slice SpaceToDepth Split SplitToSequence Squeeze Sub Tile TopK Transpose
Unsqueeze Where"""
_OLD_NAMES = {"K": "k", "constant_value": "value"}


class Unfit(Exception):
    """A step cannot be taken here."""


class Input(NamedTuple):
    dims: list
    data: np.ndarray | None  # repeated to fill the shape; random floats if None


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Builder:
    def __init__(self, seed, opsets):
        self.rng = random.Random(seed)
        self.opset = self.rng.choice(opsets)
        self.ir_version = 3 if self.opset < 9 and self.chance(0.5) else 10
        self.sizes = {}  # for each symbol, the size at which the model is built
        self.inputs, self.nodes, self.initializers, self.functions = {}, [], [], []
        self.tensors = {}  # those that a step may use, with their values at `sizes`
        self.rough = set()  # the tensors that carry rounding errors
        self.hidden = set()  # those that the runtime cannot hand to numpy
        self.count, self.depth, self.in_function = 0, 0, False

    def chance(self, probability):
        return self.rng.random() < probability

    def name(self, stem="t"):
        self.count += 1
        return f"{stem}{self.count}"

    def add_input(self, dims, data=None):
        name = self.name("x")
        self.inputs[name] = Input(dims, data)
        return name

    def feed(self, sizes):
        rng, feed = np.random.default_rng(0), {}
        for name, (dims, data) in self.inputs.items():
            shape = [sizes.get(dim, dim) for dim in dims]
            feed[name] = np.asarray(rng.integers(-8, 9, shape) / 4, "f") if data is None else np.resize(data, shape)
        return feed

    def model(self, outputs):
        """`outputs` has an array for each name, which gives its element type and rank, or else None."""
        inputs = [
            helper.make_tensor_value_info(name, code("f" if data is None else data.dtype), dims)
            for name, (dims, data) in self.inputs.items()
        ]
        if self.ir_version < 4:
            inputs += [helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in self.initializers]
        results = [
            ValueInfoProto(name=name)
            if x is None
            else helper.make_tensor_value_info(name, code(x.dtype), [None] * x.ndim)
            for name, x in outputs.items()
        ]
        graph = helper.make_graph(self.nodes, "random", inputs, results, self.initializers)
        return helper.make_model(
            graph, opset_imports=self.imports(), ir_version=self.ir_version, functions=self.functions
        )

    def imports(self):
        return [helper.make_opsetid(*entry) for entry in (("", self.opset), (LOCAL, 1), ("com.microsoft", 1))]

    def add(self, op, *inputs, outputs=1, **attributes):
        """One of the outputs of a new node."""
        return self.rng.choice(self.add_all(op, inputs, attributes, outputs))

    def add_all(self, op, inputs, attributes, outputs=1, domain=""):
        """Inputs are names or literals, as the newest opset has them."""
        if not domain and defs.has(op):
            inputs, attributes = self._respelt(op, list(inputs), dict(attributes))
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        names = [self.name() for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, domain=domain, **attributes))
        if op not in ("Shape", "Size") and (op not in EXACT.split() or self.rough.intersection(inputs)):
            self.rough.update(names)
        return names

    def _respelt(self, op, inputs, attributes):
        if not defs.has(op, self.opset):
            raise Unfit
        schema, newest = defs.get_schema(op, self.opset), defs.get_schema(op)
        if op == "Resize" and self.opset < 11:
            del inputs[1:2]
        elif op == "Resize" and self.opset < 13:
            inputs = [np.float32([]) if isinstance(x, str) and not x else x for x in inputs]
        for formal, x in list(zip(newest.inputs, inputs))[schema.max_input :]:
            name = _OLD_NAMES.get(formal.name, formal.name)
            if isinstance(x, str) and x:
                raise Unfit
            if not isinstance(x, str) and not (name == "steps" and np.all(np.equal(x, 1))):
                if name not in schema.attributes or not np.size(x) or np.asarray(x).dtype == np.uint64:
                    raise Unfit
                is_list = schema.attributes[name].type == defs.OpSchema.AttrType.INTS
                attributes[name] = np.ravel(x).tolist() if is_list else np.ravel(x)[0].item()
        return inputs[: schema.max_input], {name: x for name, x in attributes.items() if name in schema.attributes}

    def constant(self, data):
        is_plain_float = not isinstance(data, np.ndarray | np.generic) and np.asarray(data).dtype == float
        array = np.asarray(data, "f" if is_plain_float else None)
        if self.in_function or (self.opset >= 9 and self.chance(0.5)):
            return self.add("Constant", value=numpy_helper.from_array(array))
        self.initializers.append(numpy_helper.from_array(array, self.name("c")))
        return self.initializers[-1].name

    @contextlib.contextmanager
    def scope(self, tensors):
        """Collects the nodes of a subgraph or function, which may use these tensors."""
        outer = self.nodes, self.tensors
        self.nodes, self.tensors = [], tensors
        self.depth += 1
        try:
            yield self.nodes
        finally:
            self.nodes, self.tensors = outer
            self.depth -= 1

    def subgraph(self, inputs, make, tensors=None):
        with self.scope(self.tensors | (tensors or {})) as nodes:
            outputs = [ValueInfoProto(name=self.add("Identity", x) if self.chance(0.2) else x) for x in make()]
            return helper.make_graph(nodes, "body", inputs, outputs)
