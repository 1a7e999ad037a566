"""Single nodes that are known to run, for every op: ONNX's conformance cases, and a table for the other ops."""

import functools
from collections import defaultdict

import numpy as np
from onnx import AttributeProto, TensorProto, helper

from opgraph.formats.onnx.contrib.table import CONTRIB_OPS
from opgraph.formats.onnx.op_mapping import OP_CLASSES
from tests.fuzzing.runtime_samples import SAMPLES, Sample
from tests.support import arrays, node_cases


@functools.cache
def registry():
    """Every op that has a rule of ours."""
    contrib = {f"{domain}.{name}".lstrip(".") for domain, name in CONTRIB_OPS}
    return sorted(OP_CLASSES.keys() | contrib)


def _floats(*shape):
    return np.asarray(np.random.default_rng(0).integers(1, 9, shape) / 4, "f")


def _written():
    f = _floats
    plain = (x for x in SAMPLES if all(array is None or array.dtype.isbuiltin == 1 for array in x.inputs))
    return [
        Sample("Mish", [f(2, 3)], domain=""),
        Sample("Erf", [f(2, 3)], domain=""),
        Sample("GlobalLpPool", [f(2, 3, 4, 5)], {"p": 2}, domain=""),
        Sample("MaxRoiPool", [f(2, 3, 4, 5), np.float32([[0, 0, 0, 2, 2]])], {"pooled_shape": [2, 2]}, domain=""),
        Sample("Multinomial", [f(2, 3)], {"sample_size": 4}, domain=""),
        *(Sample(op, [], {"shape": [2, 3]}, domain="") for op in ("RandomNormal", "RandomUniform")),
        *(Sample(op, [f(2, 3)], domain="") for op in ("RandomNormalLike", "RandomUniformLike")),
        *(sample._replace(outputs=1) if isinstance(sample.outputs, list) else sample for sample in plain),
    ]


def _from_case(case):
    (node, *others), given = case.model.graph.node, arrays(case.data_sets[0][0])
    if others or node.domain or any(a.type == AttributeProto.GRAPH for a in node.attribute):
        return None
    if not all(isinstance(x, np.ndarray | np.generic) and x.dtype.isbuiltin == 1 and x.size < 2000 for x in given):
        return None
    values = dict(zip((info.name for info in case.model.graph.input), map(np.asarray, given)))
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    attributes = {name: value for name, value in attributes.items() if value != []}
    if attributes.get("to", 0) > TensorProto.UINT64 or attributes.get("output_dtype", 0) > TensorProto.UINT64:
        return None  # the runtime cannot hand the result to numpy
    return Sample(node.op_type, [values.get(name) for name in node.input], attributes, len(node.output), "")


@functools.cache
def samples():
    """Lists of samples, by the op's name in the registry."""
    found = defaultdict(list)
    for sample in filter(None, [*map(_from_case, node_cases().values()), *_written()]):
        found[sample.key].append(sample)
    return dict(found)
