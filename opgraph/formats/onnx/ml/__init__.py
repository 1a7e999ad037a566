"""The `ai.onnx.ml` ops, which exporters of scikit-learn, XGBoost and LightGBM write.

Their spec leaves much open, such as the scores of a binary classifier. The kernels follow ONNX Runtime there.
"""

from opgraph.formats.onnx.ml.base import DOMAIN, MlOp
from opgraph.formats.onnx.ml.rules import RULES

__all__ = ["DOMAIN", "RULES", "MlOp"]
