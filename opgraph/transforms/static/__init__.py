"""Gives every tensor of a model a fixed shape, while the model stays exact for all smaller inputs.

Each tensor gets the greatest shape that it can have, and holds its real elements and some padding. The real sizes are
formulas of the inputs' sizes, which the new model takes as further inputs. Wherever an op would mix padding into a real
element, a mask first replaces the padding by a number that has no effect. XLA's DynamicPadder works in the same way.

Throughout, *real* means not padding, and *exact* means equal to the original's result up to the rounding of floats.

- `driver` runs the stages. `bounds` and `caches` handle its arguments, and `cut_advice` completes a refusal.
- `report` describes the result and runs it on real inputs, and `overhead` counts what was added.
- `sizes` knows how great each formula can be, and builds the nodes that compute it.
- `padded` says where the real elements of a tensor lie, and what its padding is known to hold.
- `builder` makes masks and moves positions along an axis. `reshaping` does the same for a reshape.
- `sliding` lays the window of a convolution or a pooling over a padded tensor.
- `converter` visits the nodes. Most need only `by_factors`, which reads the op's description of its axes. The ops
  that compute with sizes or positions have `rules`.
- `containers` describes sequences and optionals, and picks between the results of branches and of a loop's trips.
  `harmless` keeps the integers that the old model never computes with from stopping a runtime.
"""
