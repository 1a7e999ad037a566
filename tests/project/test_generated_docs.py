"""The generated parts of the manual, and the public surface, are current. `make docs` rewrites them."""

import os
import re

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import builders, nn, ops
from opgraph.formats.onnx.contrib.table import CONTRIB_OPS
from opgraph.formats.onnx.ml.table import ML_OPS
from opgraph.formats.onnx.op_mapping import OP_CLASSES
from opgraph.formats.onnx.reading.delegation import Delegated
from opgraph.formats.openvino.layers.import_support import supported_layer_types
from opgraph.ops.onnx_defined import OnnxDefined
from tests.formats.onnx.test_conformance import FAILING
from tests.project import api_reference, op_reference
from tests.project.surface import surface
from tests.support import ROOT, needs, node_cases, parse, to_arrays

UPDATING = bool(os.environ.get("OPGRAPH_UPDATE_DOCS"))
same_onnx = pytest.mark.skipif(
    not UPDATING and f"`onnx` {onnx.__version__}" not in (ROOT / "docs/onnx-ops.md").read_text(),
    reason="the tables were generated with another version of onnx",
)

pytestmark = needs(onnx, "1.24", "the ops and conformance cases that the generated pages list")


def assert_current(name, text, part="", whole=False):
    path = ROOT / name
    if path.suffix == ".md" and not whole:
        before, mark, rest = path.read_text().partition(f"<!-- generated{part} -->\n")
        text = f"{before}{mark}{text}\n{rest[rest.index('<!-- end -->') :]}"
    if UPDATING:
        path.write_text(text)
    assert path.read_text() == text


def table(*rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


@same_onnx
def test_op_table():
    groups = {"Our own rule and kernel": [], "Function body": [], "Delegated": []}
    for schema in onnx.defs.get_all_schemas():
        own = not schema.domain and not issubclass(OP_CLASSES.get(schema.name, OnnxDefined), OnnxDefined)
        body = schema.has_function or schema.has_context_dependent_function
        list(groups.values())[0 if own else 1 if body else 2].append(f"{schema.domain}.{schema.name}".lstrip("."))
    groups["Our own rule and kernel, in `ai.onnx.ml`"] = [name for _, name in ML_OPS]
    groups["Delegated"] = [name for name in groups["Delegated"] if name.rpartition(".")[::2] not in ML_OPS]
    for domain, name in CONTRIB_OPS:
        groups.setdefault(f"ONNX Runtime's, in `{domain or 'ai.onnx'}`", []).append(name)
    rows = ([kind, ", ".join(sorted(names))] for kind, names in groups.items())
    assert_current("docs/onnx-ops.md", table(["Handling", f"Ops, with `onnx` {onnx.__version__}"], *rows))


@same_onnx
def test_op_reference_and_stub():
    header = ["Op", "What it does", "Attributes", "Inputs", "Outputs"]
    assert_current("docs/ops.md", table(header, *op_reference.reference_rows()))
    assert_current("opgraph/ops/__init__.pyi", op_reference.stub())


def is_delegated(node):
    if isinstance(node.op, OnnxDefined):
        schema = onnx.defs.get_schema(node.op.name)
        return not (schema.has_function or schema.has_context_dependent_function)
    return type(node.op) is Delegated


@same_onnx
def test_conformance_table():
    failing = {pattern: [name for name in node_cases() if re.search(pattern, name)] for pattern in FAILING}
    passing = [case for name, case in node_cases().items() if not any(name in names for names in failing.values())]
    own = sum(not any(map(is_delegated, og.load(case.model).nodes)) for case in passing)
    assert len(passing) >= 2170 and own >= 1950
    rows = ([f"`{pattern}`", str(len(names)), FAILING[pattern]] for pattern, names in failing.items())
    summary = f"{len(passing):,} of {len(node_cases()):,} pass, {own:,} of them without delegation."
    assert_current("docs/formats.md", f"{summary}\n\n" + table(["Failing", "Cases", "Because"], *rows))


def _goes_to_ir(case, path):
    """With all inputs but the first as constants, as they mostly are in models."""
    graph = og.load(case.model)
    try:
        for value, array in list(zip(graph.inputs, to_arrays(case.data_sets[0][0])))[1:]:
            if isinstance(array, np.ndarray):
                graph.replace(value, og.constant(array))
        og.save(graph, path)
    except og.errors.FormatError:
        return False
    return True


@same_onnx
def test_ir_table(tmp_path):
    cases = {schema.name: [] for schema in onnx.defs.get_all_schemas() if not schema.domain and not schema.deprecated}
    for name, case in sorted(node_cases().items()):
        if len(case.model.graph.node) == 1 and "expanded" not in name:
            cases.get(case.model.graph.node[0].op_type, []).append(case)
    written = [op for op, own in cases.items() if any(_goes_to_ir(case, tmp_path / "a.xml") for case in own)]
    rows = {
        "Layers that are read": supported_layer_types(),
        "ONNX ops that are written": written,
        "ONNX ops that are not": [op for op, own in cases.items() if own and op not in written],
    }
    lines = ([f"{kind} ({len(names)})", ", ".join(sorted(names))] for kind, names in rows.items())
    assert_current("docs/formats.md", table(["What", "Names"], *lines), " from the layers")


def test_pooling_examples():
    x = np.float32([[[6, 12, 18, 24, 30]]])

    def in_onnx(op, kernel, pad, more=""):
        node = f"{op}<kernel_shape=[{kernel}], strides=[2], pads=[{pad}, {pad}], ceil_mode=1{more}>(x)"
        return og.evaluate(og.load(parse(f"(float[1, 1, 5] x) => (y) {{ y = {node} }}", 22)), {"x": x})["y"]

    def in_openvino(kind, kernel, pad, rounding, **more):
        return kind(
            x, strides=[2], pads_begin=[pad], pads_end=[pad], kernel=[kernel], rounding_mode=rounding, **more
        ).evaluate([x])[0]

    def in_builders(kernel, pad, kind, exclude):
        layer = (
            builders.PoolingLayer()
            .set_kernel([kernel])
            .set_strides([2])
            .set_paddings_begin([pad])
            .set_paddings_end([pad])
        )
        return layer.set_pooling_type(kind).set_exclude_pad(exclude)._build(og.constant(x)).node.evaluate([x])[0]

    rows = [
        ["Stride 2, ceil", "ONNX, PyTorch", "OpenVINO `ceil`", "OpenVINO `ceil_torch`", "Inference Engine", "Paddle"]
    ]
    for kind, kernel, pad, exclude in (
        ("max", 2, 0, True),
        ("max", 2, 1, True),
        ("avg", 2, 1, True),
        ("avg", 2, 1, False),
        ("avg", 4, 1, False),
    ):
        more = {} if kind == "max" else {"exclude_pad": exclude}
        results = [
            in_onnx("AveragePool" if more else "MaxPool", kernel, pad, ", count_include_pad=1" * (not exclude)),
            *(
                in_openvino(ops.v14.AvgPool if more else ops.v14.MaxPool, kernel, pad, r, **more)
                for r in ("ceil", "ceil_torch")
            ),
            in_builders(kernel, pad, kind, exclude),
            (nn.AvgPool1D(kernel, 2, pad, exclude, True) if more else nn.MaxPool1D(kernel, 2, pad, ceil_mode=True))(x),
        ]
        title = f"{kind}, kernel {kernel}, pads {pad}" + (" excluded" if exclude else " counted") * bool(more)
        rows.append([title, *(", ".join("lowest" if v < -1e30 else f"{v:g}" for v in y.flat) for y in results)])
    assert_current("docs/pooling.md", table(*rows))
    for rounding in "ceil", "ceil_torch":
        assert_current(
            f"docs/images/{rounding}.svg", ops.Window([2], [2], (), [1], [1], rounding_type=rounding).draw(5)
        )


def test_api_reference():
    assert_current("docs/api.md", api_reference.index_text())
    for key in api_reference.PAGES:
        assert_current(f"docs/api/{key}.md", api_reference.page_text(key), whole=True)
    assert {path.stem for path in (ROOT / "docs/api").iterdir()} == set(api_reference.PAGES)


def test_current_surface():
    """So that a new public name is a choice that shows in the diff."""
    assert_current("tests/project/current_surface.txt", "\n".join(surface()) + "\n")
