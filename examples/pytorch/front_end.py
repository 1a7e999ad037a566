"""A front end that turns a `torch.export` program into a graph. It needs PyTorch, so `make real-models` runs it.

PyTorch describes sizes with sympy, so its symbols go into the graph as they are, and come back in every shape. The
table below has the ATen ops of small convolutional networks and transformers. Any other op is refused by name.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind

import opgraph as og
from opgraph import ops

aten = torch.ops.aten


def window(stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int] = (1, 1)) -> dict[str, Any]:
    """Return the attributes that convolutions and poolings share."""
    return {"strides": stride, "pads_begin": padding, "pads_end": padding, "dilations": dilation}


def conv2d(x, weight, bias=None, stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1):
    return ops.Conv(group=groups, **window(stride, padding, dilation))(x, weight, bias)


def max_pool2d(x, kernel, stride=(), padding=(0, 0), dilation=(1, 1), ceil_mode=False):
    return ops.MaxPool(kernel=kernel, ceil_mode=ceil_mode, **window(stride or kernel, padding, dilation))(x)


def batch_norm(x, weight, bias, mean, variance, training, momentum, epsilon, cudnn_enabled):
    if training or weight is None:
        raise NotImplementedError("batch_norm is converted only in evaluation mode, and with weights")
    return ops.BatchNormalization(epsilon=epsilon)(x, weight, bias, mean, variance)


def layer_norm(x, shape, weight=None, bias=None, epsilon=1e-5, cudnn_enabled=True):
    return ops.LayerNormalization(axis=-len(shape), epsilon=epsilon)(x, 1 if weight is None else weight, bias)


def linear(x, weight, bias=None):
    return x @ weight.T if bias is None else x @ weight.T + bias


def flatten(x, start=0, end=-1):
    start, end = start % x.ndim, end % x.ndim + 1
    return x.reshape(*x.shape[:start], math.prod(x.shape[start:end]), *x.shape[end:])


def transpose(x, first, second):
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return x.transpose(order)


def index_axis(x, axis, index):
    """Apply an integer or a slice to one axis."""
    return x[(slice(None),) * (axis % x.ndim) + (index,)]


# Each converter takes the op's arguments, with Values for tensors and Dims for symbolic integers.
CONVERTERS: dict[Any, Callable[..., Any]] = {
    aten.conv2d.default: conv2d,
    aten.max_pool2d.default: max_pool2d,
    aten.adaptive_avg_pool2d.default: lambda x, size: og.nn.AdaptiveAvgPool2D(size)(x),
    aten.batch_norm.default: batch_norm,
    aten.layer_norm.default: layer_norm,
    aten.linear.default: linear,
    aten.matmul.default: operator.matmul,
    aten.embedding.default: lambda table, ids, padding_idx=-1: ops.Gather()(table, ids),
    aten.relu.default: ops.Relu(),
    aten.gelu.default: lambda x, approximate="none": ops.Gelu(approximate=approximate)(x),
    aten.softmax.int: lambda x, axis: ops.Softmax(axis=axis)(x),
    aten.add.Tensor: operator.add,
    aten.mul.Tensor: operator.mul,
    aten.div.Tensor: lambda x, y: x / y if x.dtype.is_float else x.astype("float32") / y,
    aten.mean.dim: lambda x, axes, keepdim=False: x.mean(tuple(axes) if axes else None, keepdims=keepdim),
    aten.arange.default: lambda end, device=None, pin_memory=False: ops.Range()(0, end, 1),
    aten.cat.default: lambda tensors, axis=0: ops.Concat(axis=axis)(*tensors),
    aten.view.default: lambda x, shape: x.reshape(shape),
    aten.reshape.default: lambda x, shape: x.reshape(shape),
    aten.flatten.using_ints: flatten,
    aten.permute.default: lambda x, order: x.transpose(order),
    aten.transpose.int: transpose,
    aten.slice.Tensor: lambda x, axis=0, start=None, end=None, step=1: index_axis(x, axis, slice(start, end, step)),
    aten.unbind.int: lambda x, axis=0: [index_axis(x, axis, i) for i in range(x.shape[axis])],
    operator.getitem: operator.getitem,
}


def convert_node(node: torch.fx.Node, converted: dict[torch.fx.Node, Any]) -> Any:
    """Return the Value, the list of Values or the Dim that a call gives."""
    example = node.meta.get("val")
    if isinstance(example, torch.SymInt):
        # Arithmetic on sizes needs no converter, because PyTorch has its formula.
        return og.dim(example)
    if node.target not in CONVERTERS:
        raise NotImplementedError(f"node {node.name} calls {node.target}, which has no converter")
    args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), converted.__getitem__)
    result = CONVERTERS[node.target](*args, **kwargs)
    if isinstance(result, og.Value):
        result.name = node.name
    return result


def assume_exported_sizes(graph: og.Graph, program: torch.export.ExportedProgram) -> None:
    """Limit the graph to the sizes that the program was traced for. At others, the module may take another path."""
    for size, bounds in program.range_constraints.items():
        # PyTorch traces as if no size were 0 or 1, but does not enforce a lower bound of 2.
        if bounds.lower > 2:
            graph.assume(size >= bounds.lower)
        if bounds.upper.is_Integer:
            graph.assume(size <= bounds.upper)
    shape_env = torch._guards.detect_fake_mode([node.meta.get("val") for node in program.graph.nodes]).shape_env
    for guard in shape_env.guards:
        graph.assume(shape_env.replace(guard.expr))


def from_exported(program: torch.export.ExportedProgram) -> og.Graph:
    """Return a graph that computes what the program does, with its tensors named as the program's nodes are."""
    signature = program.graph_signature
    if any(spec.kind is not OutputKind.USER_OUTPUT for spec in signature.output_specs):
        raise NotImplementedError("the program changes its inputs or buffers")
    weights = program.state_dict | program.constants
    converted: dict[torch.fx.Node, Any] = {}
    inputs = []
    for node, spec in zip(program.graph.find_nodes(op="placeholder"), signature.input_specs):
        if spec.kind is InputKind.USER_INPUT:
            example = node.meta["val"]
            converted[node] = og.parameter(node.name, str(example.dtype).removeprefix("torch."), list(example.shape))
            inputs.append(converted[node])
        else:
            converted[node] = og.constant(weights[spec.target].detach().numpy())
    for node in program.graph.nodes:
        if node.op not in ("placeholder", "output"):
            converted[node] = convert_node(node, converted)
    graph = og.Graph(inputs, [converted[node] for node in program.graph.output_node().args[0]])
    assume_exported_sizes(graph, program)
    return graph


if __name__ == "__main__":
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3, stride=2), torch.nn.ReLU(), torch.nn.MaxPool2d(2)).eval()
    free = torch.export.Dim.DYNAMIC
    program = torch.export.export(module, (torch.zeros(2, 3, 64, 48),), dynamic_shapes=({0: free, 2: free, 3: free},))
    graph = from_exported(program)
    print(graph)
    print("It accepts:", og.valid_sizes(graph), sep="\n")
    height = graph.inputs[0].shape[2].to_sympy()
    print("A height of 100 gives", graph.outputs[0].shape[2].to_sympy().subs(height, 100))
