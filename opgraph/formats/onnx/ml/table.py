"""The class of each `ai.onnx.ml` op."""

from opgraph.formats.onnx.ml.base import DOMAIN, MlOp
from opgraph.formats.onnx.ml.rules import RULES

ML_OPS: dict[tuple[str, str], type[MlOp]] = {(DOMAIN, name): MlOp for name in RULES}
