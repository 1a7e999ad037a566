"""A pass that takes a model from NCHW to NHWC. Transposes stay only around the ops that know no other layout."""

import numpy as np

import opgraph as og
from opgraph import ops
from opgraph.passes import Match, MergeDuplicates, Pattern, Rewriter, rule

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def nhwc(x: og.Value) -> og.Value:
    """The same elements with the channels last, at no cost where they have just been put first."""
    if x.node.op == ops.Transpose(perm=TO_NCHW):
        return x.node.inputs[0]
    if 0 < len(x.shape) < 4:
        x = ops.Unsqueeze()(x, range(4 - len(x.shape)))
    return x.transpose(TO_NHWC) if len(x.shape) else x


@rule(Pattern(og.Op, ..., only=lambda op: op.is_elementwise or op.is_a(ops.Concat)))
def sink_transposes(m: Match) -> og.Value | None:
    inputs = m.node.inputs
    if len(m.dims(m.output)) != 4 or not any(x and x.node.op == ops.Transpose(perm=TO_NCHW) for x in inputs):
        return None
    op = m.op.evolve(axis=TO_NCHW[m.op.axis]) if m.op.is_a(ops.Concat) else m.op
    moved: og.Value = op(*(x and nhwc(x) for x in inputs))
    return moved.transpose(TO_NCHW)


@rule(lambda x: x.transpose(TO_NCHW).transpose(TO_NHWC))
def cancel_transposes(x: og.Value) -> og.Value:
    return x


def channels_last(graph: og.Graph) -> og.Graph:
    """A model whose 4-D inputs and outputs are NHWC."""
    inputs = [og.parameter(x.name, nhwc(x).type if x.shape.rank == 4 else x.type) for x in graph.required_inputs]
    made = graph(**{x.name: x.transpose(TO_NCHW) if x.shape.rank == 4 else x for x in inputs})
    results = [made] if len(graph.outputs) == 1 else list(made)
    result = og.Graph(inputs, [nhwc(y) if y.shape.rank == 4 else y for y in results], graph.name)
    for new, old in zip(result.outputs, graph.outputs):
        new.name = old.name
    rewriter = Rewriter([cancel_transposes, sink_transposes], verify=True)
    og.PassManager([rewriter, MergeDuplicates(), og.fold_constants], fixed_point=True).run(result)
    return result


image = og.parameter("image", "float32", ["N", 3, "H", "W"])
normalised = (image - np.array([0.5, 0.4, 0.3])[:, None, None]) / 0.25
features = ops.Conv(pads=[1] * 4)(ops.Concat(axis=1)(normalised, abs(normalised)), np.ones((3, 6, 3, 3), np.float32))
original = og.Graph([image], [ops.Relu()(features + normalised)])
print(channels_last(original))
