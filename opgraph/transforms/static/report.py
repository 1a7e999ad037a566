"""Defines `StaticShapes`, which describes a static model and runs it on smaller inputs."""

import attrs

from opgraph.dims import Dim


@attrs.frozen
class StaticShapes:
    """What `make_static` did to a model.

    Attributes:
        bounds: The least and the greatest size of each symbol that has become an `int32[1]` input.
        input_shapes: The real shape of each of the original inputs, as formulas of those symbols.
        output_shapes: The real shape of each output. The real data lies at the start of each axis.
    """

    bounds: dict[str, tuple[int, int]]
    input_shapes: dict[str, tuple[Dim, ...]]
    output_shapes: dict[str, tuple[Dim, ...]]
