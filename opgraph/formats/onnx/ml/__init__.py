"""The `ai.onnx.ml` ops, which the exporters of scikit-learn, XGBoost and LightGBM write.

Each op is a subclass of `base.MlOp`, and `table` tells the importer which class reads which node. `features` has the
ops that scale, encode and select features, `predictors` the linear models and support vector machines, and `trees` the
tree ensembles. `scores` has what the last two share: post-transforms and the choice of a label.

The spec of these ops leaves much open, such as the scores of a binary classifier. The kernels follow ONNX Runtime
there, and raise `EvaluationError` where the runtime contradicts the spec.
"""
