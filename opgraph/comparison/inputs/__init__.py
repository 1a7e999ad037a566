"""Makes up inputs on which two models are likely to show any difference that they have.

First the *cases* are chosen: sizes for the symbolic dims, and values for the inputs that select a branch. Then data is
drawn for each case from several *distributions*. All randomness is seeded, so a comparison can be repeated exactly.

- `cases`: typical and affordable sizes for each branch.
- `sizes`: further sizes, such as odd ones, and those at which the two models' shapes differ.
- `flags`: the inputs that select a branch of an If, and values that select each.
- `repeated_labels`: lets axes that have the same name differ in size.
- `distributions`: the scales and signs of data to try.
- `generator`: draws data that suits each input, be it an image, a mask, token ids or a count.
- `real_sizes`: valid numbers for the size inputs of a static model or a stream.
- `tables`: which inputs index lookup tables, and in which rows two models' tables differ.
"""
