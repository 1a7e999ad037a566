"""A back end's memory planner. It shares buffers between tensors once, by proof, and then serves any input size."""

import math

import numpy as np

import opgraph as og
from opgraph import ops
from opgraph.dims import at_least, prove


def size_in_bytes(value: og.Value) -> og.Dim:
    return math.prod(value.shape, start=og.dim(value.dtype.bits // 8))


def plan_buffers(graph: og.Graph) -> tuple[list[og.Dim], dict[str, int]]:
    """Return the size of each buffer as a formula, and the buffer of each computed tensor."""
    nodes = [node for node in graph.nodes if not node.op.is_a(ops.Constant)]
    last_use = {value: node for node in nodes for value in node.operands if value is not None}
    sizes: list[og.Dim] = []
    buffer_of: dict[str, int] = {}
    free: list[int] = []
    for node in nodes:
        for value in node.outputs:
            needed = size_in_bytes(value)
            # A free buffer will do only if it is large enough at every size that the model is meant for.
            buffer = next((i for i in free if prove(at_least(sizes[i], needed), given=graph.assumed)), None)
            if buffer is None:
                buffer = len(sizes)
                sizes.append(needed)
            else:
                free.remove(buffer)
            buffer_of[value.name] = buffer
        for value, user in last_use.items():
            if user is node and value.name in buffer_of and not value.is_output:
                free.append(buffer_of[value.name])
    return sizes, buffer_of


x = image = og.parameter("image", "float32", [1, 3, "H", "W"])
for filters in 8, 16, 32:
    weights = np.ones((filters, int(x.shape[1]), 3, 3), np.float32)
    x = ops.Relu()(ops.Conv(pads_begin=(1, 1), pads_end=(1, 1))(x, weights))
    x = ops.MaxPool(kernel=(2, 2), strides=(2, 2))(x)
graph = og.Graph([image], [x])
graph.assume("H % 8 == 0 and W % 8 == 0")

sizes, buffer_of = plan_buffers(graph)
for buffer, size in enumerate(sizes):
    print(f"buffer {buffer}: {size} bytes, for", ", ".join(name for name in buffer_of if buffer_of[name] == buffer))
print("At 480 x 640 that is", sum(sizes, og.dim(0)).evaluate({"H": 480, "W": 640}), "bytes.")
