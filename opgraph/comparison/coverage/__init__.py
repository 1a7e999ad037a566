"""Checks whether trials that have all passed could have missed a difference between two models.

A trial runs both models on the same inputs. Their agreement proves little if the outputs were all NaN, or if the models
differ in a part that the inputs never reached. What is found here makes the verdict "inconclusive" rather than "same".

- `evidence`: whether an output took finite and varied values.
- `upstream`: clears an output that did not, if the tensors that it is computed from did.
- `branches`: forces both models into the branches that no trial took.
- `structure`: finds corresponding nodes that differ, although their results never did.
- `settings`, `activations`: for `structure`, how two nodes differ in their attributes, or in the function they compute.
"""
