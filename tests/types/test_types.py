"""Tests partial shapes, the parsing of shapes from text, element types and tensors."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import ElementType, PartialShape
from opgraph.formats.onnx.installed import MISSING_DTYPES
from opgraph.types.element_type import ONNX_ELEMENT_TYPES, element_type_from_numpy
from tests.support import needs


def test_the_partial_shape_methods_of_ngraph():
    general, specific = PartialShape("[1..8, ?, N]"), PartialShape([4, 3, "N"])
    assert (general.rank, general.is_static, PartialShape().rank, PartialShape([]).is_static) == (3, False, None, True)
    assert general.compatible(specific) and not general.compatible([9, 3, 1]) and not general.compatible([1, 1])
    assert (
        specific.refines(general)
        and general.relaxes(specific)
        and not general.refines(specific)
        and general.refines(None)
    )
    assert general.merge("[5..20, 3, ?]") == PartialShape("[5..8, 3, N]")
    assert str(PartialShape(["N", 1, 3]).broadcast_merge(["M", "K", "L"])) == "[broadcast(M, N), K, 3]"
    for merge in PartialShape([2]).merge, PartialShape([2]).broadcast_merge:
        with pytest.raises(og.errors.ShapeError):
            merge([3])


@pytest.mark.parametrize(
    "text", ["1,3,224,224", "1x3x224x224", "[1, 3, 224, 224]", " (1,3,224,224,) ", "{1,3,224,224}"]
)
def test_shapes_as_people_type_them(text):
    assert PartialShape(text) == [1, 3, 224, 224]


def test_dynamic_dims_as_people_type_them():
    shape = PartialShape("-1, ?, None, 1..8, batch size, max(H, 2), (W + 1)//2")
    assert str(shape) == "[?, ?, ?, 1..8, batch size, max(H, 2), (W + 1)//2]"
    assert PartialShape("Nx3xHxW") == ["N", 3, "H", "W"]


@pytest.mark.parametrize("text", ["1,,3", "1 3 224", "1.5,3", "-2,3", "8..1", "[1,3", "1;3", "batchx3x224x224"])
def test_typing_mistakes_are_not_taken_for_symbols(text):
    with pytest.raises(og.errors.UsageError):
        PartialShape(text)


def test_element_types():
    assert ElementType("bf16").numpy == ml_dtypes.bfloat16 and ElementType(np.int64) == "int64"
    assert [ElementType(name).bits for name in ("int4", "float8_e5m2", "float4_e2m1fn", "bool")] == [4, 8, 4, 8]
    assert og.Tensor([1, 2, 3], "uint4").nbytes == 2
    assert og.Tensor([0.0]) != og.Tensor([-0.0]) and og.Tensor([np.nan]) == og.Tensor([np.nan])


@needs(onnx, "1.19", "the dtypes of ml_dtypes")
def test_onnx_codes_agree_with_the_onnx_package():
    codes = onnx.helper.get_all_tensor_dtypes()
    expected = {code: element_type_from_numpy(onnx.helper.tensor_dtype_to_np_dtype(code)) for code in codes}
    assert {0: "dynamic"} | expected == {code: x for code, x in ONNX_ELEMENT_TYPES.items() if x not in MISSING_DTYPES}
