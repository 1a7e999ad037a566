"""Writes a random ONNX model node by node, at any opset.

Callers give each op's inputs and attributes as the newest opset has them, and the builder adapts them to the model's.
Tensors are referred to by name. Any input that is not a string is a literal, and becomes a constant.
"""

import contextlib
import random
from typing import NamedTuple

import numpy as np
from onnx import ValueInfoProto, defs, helper, numpy_helper

LOCAL_DOMAIN = "local"
# On inputs that are multiples of 1/4, any runtime gives the same bits for these ops. Only such exact results are given
# to discontinuous ops, such as comparisons, which would turn a rounding error into a large difference.
EXACT_OPS = """
Abs Add Cast Ceil Clip Concat ConcatFromSequence Constant ConstantOfShape DepthToSpace Dropout Expand Flatten
Floor Gather GatherElements GatherND Identity If Loop Max MaxPool Min Neg Pad ReduceMax Relu Reshape Scan SequenceAt
SequenceConstruct SequenceErase SequenceInsert Slice SpaceToDepth Split SplitToSequence Squeeze Sub Tile TopK Transpose
Unsqueeze Where"""
# The inputs that had another name when they were attributes.
_OLD_NAMES = {"K": "k", "constant_value": "value"}


class StepNotApplicable(Exception):
    """Raised when a step cannot be taken with this tensor or at this opset. The generator then drops the step."""


class Input(NamedTuple):
    """An input of the model."""

    dims: list  # Each is a number or the name of a symbol.
    data: np.ndarray | None  # It is repeated to fill the shape. None stands for random floats.


def onnx_dtype(dtype):
    """Return ONNX's code for a numpy dtype."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Builder:
    """A model under construction, and the random numbers that decide it.

    Attributes:
        sizes: For each symbol, the size at which the model is built. It is later run at others too.
        tensors: The tensors that a step may use, by name, with their values at `sizes`.
        inexact: The names of the tensors that may carry rounding errors.
        unfetchable: The names of the tensors that the runtime cannot hand to numpy.
        count: How many names have been made.
        depth: How many subgraphs or functions enclose the nodes that are being added.
        in_function: Whether one of those is a function, which cannot use the model's inputs or initializers.
    """

    def __init__(self, seed, opsets):
        self.rng = random.Random(seed)
        self.opset = self.rng.choice(opsets)
        self.ir_version = 3 if self.opset < 9 and self.chance(0.5) else 10
        self.sizes = {}
        self.inputs, self.nodes, self.initializers, self.functions = {}, [], [], []
        self.tensors = {}
        self.inexact = set()
        self.unfetchable = set()
        self.count, self.depth, self.in_function = 0, 0, False

    def chance(self, probability):
        """Return True with this probability."""
        return self.rng.random() < probability

    def name(self, stem="t"):
        """Return a new name."""
        self.count += 1
        return f"{stem}{self.count}"

    def add_input(self, dims, data=None):
        """Add an input to the model, and return its name."""
        name = self.name("x")
        self.inputs[name] = Input(dims, data)
        return name

    def feed(self, sizes):
        """Return an array for each input, at these sizes of the symbols."""
        rng, feed = np.random.default_rng(0), {}
        for name, (dims, data) in self.inputs.items():
            shape = [sizes.get(dim, dim) for dim in dims]
            feed[name] = np.asarray(rng.integers(-8, 9, shape) / 4, "f") if data is None else np.resize(data, shape)
        return feed

    def model(self, outputs):
        """Return the model so far.

        `outputs` maps the name of each output to an array that gives its element type and rank, or to None for no type.
        """
        inputs = [
            helper.make_tensor_value_info(name, onnx_dtype("f" if data is None else data.dtype), dims)
            for name, (dims, data) in self.inputs.items()
        ]
        if self.ir_version < 4:  # These versions require every initializer to be an input too.
            inputs += [helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in self.initializers]
        results = [
            ValueInfoProto(name=name)
            if x is None
            else helper.make_tensor_value_info(name, onnx_dtype(x.dtype), [None] * x.ndim)
            for name, x in outputs.items()
        ]
        graph = helper.make_graph(self.nodes, "random", inputs, results, self.initializers)
        return helper.make_model(
            graph, opset_imports=self.imports(), ir_version=self.ir_version, functions=self.functions
        )

    def imports(self):
        return [helper.make_opsetid(*entry) for entry in (("", self.opset), (LOCAL_DOMAIN, 1), ("com.microsoft", 1))]

    def add(self, op, *inputs, outputs=1, **attributes):
        """Add a node, and return the name of a random one of its outputs."""
        return self.rng.choice(self.add_all(op, inputs, attributes, outputs))

    def add_all(self, op, inputs, attributes, outputs=1, domain=""):
        """Add a node, and return the names of all its outputs."""
        if not domain and defs.has(op):
            inputs, attributes = self._adapt_to_opset(op, list(inputs), dict(attributes))
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        names = [self.name() for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, domain=domain, **attributes))
        if op not in ("Shape", "Size") and (op not in EXACT_OPS.split() or self.inexact.intersection(inputs)):
            self.inexact.update(names)
        return names

    def _adapt_to_opset(self, op, inputs, attributes):
        """Return a node's inputs and attributes as the model's opset takes them.

        Inputs that were attributes in that opset, such as the axes of Squeeze, become attributes again. Attributes that
        it lacks are dropped.
        """
        if not defs.has(op, self.opset):
            raise StepNotApplicable
        schema, newest = defs.get_schema(op, self.opset), defs.get_schema(op)
        if op == "Resize" and self.opset < 11:
            del inputs[1:2]
        elif op == "Resize" and self.opset < 13:
            inputs = [np.float32([]) if isinstance(value, str) and not value else value for value in inputs]
        for formal, value in list(zip(newest.inputs, inputs))[schema.max_input :]:
            name = _OLD_NAMES.get(formal.name, formal.name)
            if isinstance(value, str) and value:
                raise StepNotApplicable  # A computed tensor cannot become an attribute.
            if not isinstance(value, str) and not (name == "steps" and np.all(np.equal(value, 1))):
                if name not in schema.attributes or not np.size(value) or np.asarray(value).dtype == np.uint64:
                    raise StepNotApplicable
                is_list = schema.attributes[name].type == defs.OpSchema.AttrType.INTS
                attributes[name] = np.ravel(value).tolist() if is_list else np.ravel(value)[0].item()
        return inputs[: schema.max_input], {
            name: value for name, value in attributes.items() if name in schema.attributes
        }

    def constant(self, data):
        """Add a Constant node or an initializer, and return its name. Python floats become float32."""
        is_plain_float = not isinstance(data, np.ndarray | np.generic) and np.asarray(data).dtype == float
        array = np.asarray(data, "f" if is_plain_float else None)
        if self.in_function or (self.opset >= 9 and self.chance(0.5)):
            return self.add("Constant", value=numpy_helper.from_array(array))
        self.initializers.append(numpy_helper.from_array(array, self.name("c")))
        return self.initializers[-1].name

    @contextlib.contextmanager
    def scope(self, tensors):
        """Collect the nodes of a subgraph or function, which may use these tensors, in the list that is yielded."""
        outer = self.nodes, self.tensors
        self.nodes, self.tensors = [], tensors
        self.depth += 1
        try:
            yield self.nodes
        finally:
            self.nodes, self.tensors = outer
            self.depth -= 1

    def subgraph(self, inputs, make, tensors=None):
        """Return a subgraph whose nodes are added by `make`, which returns the names of its outputs."""
        with self.scope(self.tensors | (tensors or {})) as nodes:
            outputs = [ValueInfoProto(name=self.add("Identity", x) if self.chance(0.2) else x) for x in make()]
            return helper.make_graph(nodes, "body", inputs, outputs)
