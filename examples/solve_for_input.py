"""Which images give a 7 x 7 feature map? The model is built and questioned with the script's own sympy symbols."""

import numpy as np
import sympy  # type: ignore[import-untyped]

import opgraph as og
from opgraph import ops

H, W = sympy.symbols("H W", integer=True, positive=True)

x = image = og.parameter("image", "float32", [1, 3, H, W])
for _ in range(5):
    weights = np.ones((8, int(x.shape[1]), 3, 3), np.float32)
    x = ops.Conv(strides=(2, 2), pads_begin=(1, 1), pads_end=(1, 1))(x, weights)
graph = og.Graph([image], [x])

# The formulas come back in H and W, so all of sympy applies to them.
height, width = x.shape[2].to_sympy(), x.shape[3].to_sympy()
print(f"The map is {height} high, which is {height.subs(H, 224)} at H = 224.")

sizes = og.valid_sizes(graph, where=sympy.Eq(height, 7) & sympy.Eq(width, 7))
print(sizes)
print("200 x 224 gives 7 x 7:", sizes.accepts({H: 200, W: 224}))
print("The nearest to 256 x 180:", sizes.nearest({H: 256, W: 180}))

# A condition may tie the sizes together, or have no solution.
wide = og.valid_sizes(graph, where=[sympy.Eq(height, 7), sympy.Eq(9 * W, 16 * H)])
print("At 16:9:", wide.typical())
print(og.valid_sizes(graph, where=sympy.Eq(height, 7) & (H < 100)))
