"""The `ai.onnx.ml` ops, which exporters of scikit-learn, XGBoost and LightGBM write.

Their spec leaves much open, such as the scores of a binary classifier. The kernels follow ONNX Runtime there.
"""

from ._op import DOMAIN, MlOp
from ._rules import RULES

__all__ = ["DOMAIN", "RULES", "MlOp"]
