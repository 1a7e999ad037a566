"""Collects samples for every op. A sample is a single node, with input arrays on which it is known to run.

Most come from ONNX's conformance cases. Those for ONNX Runtime's own ops are in `runtime_samples`.
"""

import functools
from collections import defaultdict

import numpy as np
from onnx import AttributeProto, TensorProto, helper

from opgraph.formats.onnx.contrib.table import CONTRIB_OPS
from opgraph.formats.onnx.op_mapping import OP_CLASSES
from tests.fuzzing.runtime_samples import SAMPLES, Sample
from tests.support import node_cases, to_arrays


@functools.cache
def registered_ops():
    """Return the name of every op that opgraph has a shape rule for, with its domain unless that is the default."""
    contrib = {f"{domain}.{name}".lstrip(".") for domain, name in CONTRIB_OPS}
    return sorted(OP_CLASSES.keys() | contrib)


def _floats(*shape):
    return np.asarray(np.random.default_rng(0).integers(1, 9, shape) / 4, "f")


def _extra_samples():
    """Return the samples for the ops that have no usable conformance case."""
    with_numpy_types = (x for x in SAMPLES if all(array is None or array.dtype.isbuiltin == 1 for array in x.inputs))
    return [
        Sample("Mish", [_floats(2, 3)], domain=""),
        Sample("Erf", [_floats(2, 3)], domain=""),
        Sample("GlobalLpPool", [_floats(2, 3, 4, 5)], {"p": 2}, domain=""),
        Sample("MaxRoiPool", [_floats(2, 3, 4, 5), np.float32([[0, 0, 0, 2, 2]])], {"pooled_shape": [2, 2]}, domain=""),
        Sample("Multinomial", [_floats(2, 3)], {"sample_size": 4}, domain=""),
        *(Sample(op, [], {"shape": [2, 3]}, domain="") for op in ("RandomNormal", "RandomUniform")),
        *(Sample(op, [_floats(2, 3)], domain="") for op in ("RandomNormalLike", "RandomUniformLike")),
        *(sample._replace(outputs=1) if isinstance(sample.outputs, list) else sample for sample in with_numpy_types),
    ]


def _from_case(case):
    """Return a conformance case as a sample, or None unless it is one plain node on small arrays of numpy types."""
    node, *others = case.model.graph.node
    inputs = to_arrays(case.data_sets[0][0])
    if others or node.domain or any(attribute.type == AttributeProto.GRAPH for attribute in node.attribute):
        return None
    if not all(isinstance(x, np.ndarray | np.generic) and x.dtype.isbuiltin == 1 and x.size < 2000 for x in inputs):
        return None
    values = dict(zip((info.name for info in case.model.graph.input), map(np.asarray, inputs)))
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    attributes = {name: value for name, value in attributes.items() if value != []}
    if attributes.get("to", 0) > TensorProto.UINT64 or attributes.get("output_dtype", 0) > TensorProto.UINT64:
        return None  # The runtime cannot hand the result to numpy.
    return Sample(node.op_type, [values.get(name) for name in node.input], attributes, len(node.output), "")


@functools.cache
def samples():
    """Return the list of samples for each op, by its name as in `registered_ops`."""
    by_op = defaultdict(list)
    for sample in filter(None, [*map(_from_case, node_cases().values()), *_extra_samples()]):
        by_op[sample.key].append(sample)
    return dict(by_op)
