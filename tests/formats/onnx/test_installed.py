"""Tensors have the same bytes under every release of `onnx`, and what a release lacks is refused by name."""

import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, defs, helper

import opgraph as og
from opgraph import ops
from opgraph.formats.onnx import installed
from opgraph.formats.onnx.schemas import NEWEST_OPSET
from tests.support import is_older, needs_opset, parse, run_ort

# For each type: its code, the first release that has it, three numbers, and their bytes by ONNX's specification.
ENCODINGS = {
    "bool": (9, "1.18", [True, False, True], "01 00 01"),
    "int8": (3, "1.18", [1, -2, 3], "01 fe 03"),
    "float16": (10, "1.18", [1, -2, 0.5], "003c 00c0 0038"),
    "bfloat16": (16, "1.18", [1, -2, 0.5], "803f 00c0 003f"),
    "float8_e4m3fn": (17, "1.18", [1, -2, 0.5], "38 c0 30"),
    "float8_e4m3fnuz": (18, "1.18", [1, -2, 0.5], "40 c8 38"),
    "float8_e5m2": (19, "1.18", [1, -2, 0.5], "3c c0 38"),
    "float8_e5m2fnuz": (20, "1.18", [1, -2, 0.5], "40 c4 3c"),
    "uint4": (21, "1.18", [1, 15, 3], "f1 03"),
    "int4": (22, "1.18", [1, -2, 3], "e1 03"),
    "float4_e2m1fn": (23, "1.18", [1, -2, 0.5], "c2 01"),
    "float8_e8m0fnu": (24, "1.19", [1, 2, 0.5], "7f 80 7e"),
    "uint2": (25, "1.20", [1, 2, 3], "39"),
    "int2": (26, "1.20", [1, -2, -1], "39"),
    "float6_e2m3fn": (27, "1.23", [1, -2, 0.5], "08 4c 00"),
    "float6_e3m2fn": (28, "1.23", [1, -2, 0.5], "0c 8c 00"),
}


def refusal(subject, release):
    """Expect an error that names what is lacking, the release that has it, and the installed one."""
    ending = re.escape(f"needs onnx {release} or later, but onnx {onnx.__version__} is installed")
    return pytest.raises(og.OpgraphError, match=f"(?s){subject}.*{ending}")


def model_of(tensor):
    output = helper.make_tensor_value_info("w", tensor.data_type, tensor.dims)
    return helper.make_model(helper.make_graph([], "g", [], [output], [tensor]))


def int32_entries(dtype, data):
    """Return what `int32_data` holds for three elements with these bytes: one element each, or one byte of packed."""
    bits, number = og.ElementType(dtype).bits, int.from_bytes(data, "little")
    if dtype == "int8":
        return np.frombuffer(data, np.int8).tolist()
    return list(data) if bits < 6 else [number >> (bits * index) & (2**bits - 1) for index in range(3)]


@pytest.mark.parametrize("dtype", ENCODINGS)
def test_a_type_has_the_bytes_of_the_specification_or_is_refused(dtype):
    code, release, numbers, text = ENCODINGS[dtype]
    data = bytes.fromhex(text)
    raw = TensorProto(name="w", data_type=code, dims=[3], raw_data=data)
    typed = TensorProto(name="w", data_type=code, dims=[3], int32_data=int32_entries(dtype, data))
    graph = og.Graph([], [og.constant(numbers, dtype)])
    if is_older(onnx, release):
        x = og.parameter("x", dtype, [3])
        for refused in graph, og.Graph([x], [x]), og.Graph([x], [x.astype("float32")]):
            with refusal(dtype, release):
                og.to_onnx(refused)
        with refusal(dtype, release):
            og.load(model_of(raw))
        return

    (written,) = og.to_onnx(graph).graph.initializer
    assert (written.data_type, written.raw_data) == (code, data)
    arrays = [og.load(model_of(tensor)).outputs[0].constant for tensor in (raw, typed)]
    # In onnx 1.18, `to_array` gives the bits in a stand-in dtype, which a user may pass on.
    theirs, x = onnx.numpy_helper.to_array(raw), og.parameter("x", dtype, [3])
    arrays += [og.constant(theirs).constant, *og.evaluate(og.Graph([x], [x]), {"x": theirs}).values()]
    for array in arrays:
        assert array.dtype.name == dtype and array.astype(np.float32).tolist() == numbers


def test_complex_numbers_in_a_typed_field():
    tensor = TensorProto(name="w", data_type=TensorProto.COMPLEX64, dims=[2], float_data=[1, 2, 3, -4])
    assert og.load(model_of(tensor)).outputs[0].constant.tolist() == [1 + 2j, 3 - 4j]


@pytest.mark.parametrize(("opset", "release"), installed.RELEASE_BY_OPSET.items())
def test_an_opset_works_or_is_refused(opset, release):
    text = "(float[2] x) => (float[2] y) { y = Neg(x) }"
    for convert in (
        lambda: og.to_onnx(og.load(parse(text, opset))),
        lambda: og.to_onnx(og.load(parse(text)), opset=opset),
    ):
        if is_older(onnx, release):
            with refusal(f"opset {opset}", release):
                convert()
        else:
            assert convert().opset_import[0].version == opset


@pytest.mark.parametrize(
    ("subject", "release", "build"),
    [
        ("Swish", "1.19", lambda x: ops.Swish()(x)),
        ("BitCast", "1.21", lambda x: ops.BitCast(to="int32")(x)),
        ("'alpha' of HammingWindow", "1.24", lambda x: ops.HammingWindow(alpha=0.5)(np.int64(2)) + x),
    ],
)
def test_an_op_or_an_attribute_is_written_or_refused(subject, release, build):
    def write():
        x = og.parameter("x", "float32", [2])
        return og.to_onnx(og.Graph([x], [build(x)]))

    if is_older(onnx, release):
        with refusal(subject, release):
            write()
    else:
        onnx.checker.check_model(write(), full_check=True)


def test_the_reference_evaluator_gives_bfloat16_or_is_refused():
    sizes = [np.int64(2), np.int64(8), np.int64(8192), np.float32(0), np.float32(4096)]
    graph = og.Graph([], [ops.MelWeightMatrix(output_datatype="bfloat16")(*sizes)])
    if is_older(onnx, "1.19"):
        with refusal("bfloat16", "1.19"):
            og.evaluate(graph)
    else:
        assert [array.dtype.name for array in og.evaluate(graph).values()] == ["bfloat16"]


def test_the_text_syntax_keeps_a_float_attribute_or_is_refused(tmp_path):
    model, path = parse("(float[2] x) => (float[2] y) { y = Elu <alpha = 0.123456789> (x) }"), tmp_path / "m.onnxtxt"
    if is_older(onnx, "1.23"):
        with refusal("text syntax", "1.23"):
            og.save(og.load(model), path)
    else:
        og.save(og.load(model), path)
        assert og.load(path).outputs[0].node.op.alpha == float(np.float32(0.123456789))


def test_a_float_attribute_without_a_decimal_point_is_read_from_text(tmp_path):
    path = tmp_path / "m.onnxtxt"
    graph = "g (float[1] x) => (float[1] y) { y = LeakyRelu <alpha: float = 2> (x) }"
    path.write_text(f'<ir_version: 10, opset_import: ["": 18]> {graph}')
    model = og.to_onnx(og.load(path))
    onnx.checker.check_model(model)
    assert run_ort(model, {"x": np.float32([-1])})[0] == -2


@needs_opset(max(installed.RELEASE_BY_OPSET))
def test_the_tables_agree_with_the_schemas():
    since_by_op, since_by_attribute = {}, {}
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        if not schema.domain and schema.since_version <= max(installed.RELEASE_BY_OPSET):
            since_by_op.setdefault(schema.name, schema.since_version)
            for name in schema.attributes:
                since_by_attribute.setdefault((schema.name, name), schema.since_version)
    first = min(installed.RELEASE_BY_OPSET)
    assert {op: since for op, since in since_by_op.items() if since >= first} == installed.OPSET_BY_LATER_OP
    added = {key: since for key, since in since_by_attribute.items() if since >= max(first, since_by_op[key[0]] + 1)}
    assert added == installed.OPSET_BY_LATER_ATTRIBUTE


def test_a_new_graph_fits_the_installed_onnx():
    x = og.parameter("x", "float32", [2])
    model = og.to_onnx(og.Graph([x], [-x]))
    assert model.opset_import[0].version <= NEWEST_OPSET and model.ir_version <= onnx.IR_VERSION
