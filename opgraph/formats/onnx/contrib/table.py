"""The class of each of ONNX Runtime's ops."""

from opgraph.formats.onnx.contrib.base import ContribOp
from opgraph.formats.onnx.contrib.registry import ENTRIES

CONTRIB_OPS: dict[tuple[str, str], type[ContribOp]] = dict.fromkeys(ENTRIES, ContribOp)
