"""Defines `tiling`, which plans the size of the tiles and where they start.

Each symbol is planned separately, and the combination is checked at the end. Along a symbol, all tiles have one length,
which `lengths` chooses unless the caller demands one. `placement` then chooses their starts, at multiples of the grid,
which is the total stride of the model. The range that a tile covers along one symbol is a `Cut`.
"""

import bisect
import warnings
from collections.abc import Mapping, Sequence

from opgraph.analysis import Cost
from opgraph.analysis.axis_flow import validate_sizes
from opgraph.analysis.costs.amounts import parse_bytes
from opgraph.analysis.sizes.requirements import with_named_dims
from opgraph.dims.keys import SymbolLike, by_name
from opgraph.errors import AdaptationError, ShapeError, UsageError
from opgraph.graph import Graph
from opgraph.graph.argument_checks import check_graph
from opgraph.passes.inliner import with_known_branches_taken
from opgraph.transforms.tile.exact import check_exact_length
from opgraph.transforms.tile.lengths import Planner
from opgraph.transforms.tile.placement import place_tiles
from opgraph.transforms.tile.plan import Cut, Tiling
from opgraph.types.value_types import dims_in, without_elements
from opgraph.wording import format_sizes


def tiling(
    graph: Graph,
    sizes: Mapping[SymbolLike, int],
    tile: Mapping[SymbolLike, int] | None = None,
    *,
    memory: str | int | None = None,
    approximate: bool = False,
    exact: bool = False,
) -> Tiling:
    """Plan how to run a large input in tiles, so that the result equals that of one run, with no blending.

    Args:
        graph: The model, which is not changed. The axes to cut along must have symbolic sizes.
        sizes: The size of every symbol in the whole input.
        tile: The largest size of a tile for each symbol to cut along.
        memory: A number of bytes, or text such as `"2GiB"`, in which the weights and a tile's tensors must fit. Without
            `tile`, the input is then cut along all symbols but the batch.
        approximate: Whether to go ahead with a warning where tiles cannot be exact.
        exact: Whether every tile must have precisely the sizes in `tile`, as a model that is compiled for one shape
            needs. A tile that reaches past the input is padded, where that is proved not to change the result.

    Returns:
        The plan. Its method `run` carries it out.

    Raises:
        AdaptationError: Tiles cannot be exact, in which case the error names the node, or the tile is too small.
            With `exact`, also if those sizes do not work for this input. The error then gives some that do.
        ShapeError: The model does not accept the whole input.
        UsageError: The model has no symbols, a size is missing or invalid, or neither `tile` nor `memory` is given.

    Example:
        >>> x = og.parameter("x", "float32", [1, 1, "T"])
        >>> y = ops.Conv(pads=[5, 5])(x, np.ones((1, 1, 11), "float32"))
        >>> plan = og.tiling(og.Graph([x], [y]), {"T": 100}, {"T": 50})
        >>> print(plan)
        3 tiles of T=40; the overlap adds 20%
        >>> [tile.inputs["x"][2].start for tile in plan]
        [0, 30, 60]
        >>> print(og.tiling(og.Graph([x], [y]), {"T": 100}, {"T": 50}, exact=True))
        3 tiles of T=50; the overlap adds 50%
    """
    check_graph(graph, "og.tiling(GRAPH, sizes, tile)")
    graph = with_known_branches_taken(with_named_dims(graph))
    if not graph.symbols:
        raise UsageError(
            "the model's sizes are fixed; declare those to cut along as symbols, with `reshape` or --input"
        )
    tile = by_name({} if tile is None else tile)
    if exact and not tile:
        raise UsageError("`exact` needs the size of a tile")
    if not tile and memory is None:
        raise UsageError("give the size of a tile, or an amount of memory")
    planner = Planner(graph, by_name(sizes), approximate)
    whole = planner.whole

    max_lengths = validate_sizes(graph, tile) if tile else {name: whole.sizes[name] for name in _spatial_symbols(graph)}
    if memory is not None:
        fitting = _fit_in_memory(graph, whole.sizes, max_lengths, parse_bytes(str(memory)))
        if exact and fitting != max_lengths:
            raise AdaptationError(
                f"a tile of exactly {format_sizes(max_lengths)} does not fit in the memory given; "
                f"the largest that does is {format_sizes(fitting)}"
            )
        max_lengths = fitting
    lengths = {}
    for name, max_length in max_lengths.items():
        if exact and max_length != whole.sizes[name]:
            check_exact_length(planner, name, max_length)
            lengths[name] = max_length
        elif max_length < whole.sizes[name]:
            lengths[name] = planner.choose_length(name, max_length)

    checker = planner.check(lengths)
    cuts: dict[str, Sequence[Cut]] = {
        name: place_tiles(whole, checker, name, planner.grid(name)) or () for name in lengths
    }
    if not all(cuts.values()):
        raise AdaptationError(f"tiles work along each of {', '.join(lengths)}, but not along all at once")
    if checker.obstacles:
        more = f", and {len(checker.obstacles) - 1} more" if len(checker.obstacles) > 1 else ""
        warnings.warn(f"the tiles are not exact: {checker.obstacles[0]}{more}", stacklevel=2)

    input_types = {name: without_elements(whole.types[tensor]) for name, tensor in whole.inputs.items()}
    output_types = {
        value.name: without_elements(whole.types[tensor]) for value, tensor in zip(graph.outputs, whole.outputs)
    }
    return Tiling(
        sizes=whole.sizes,
        tile=checker.tile.sizes,
        grid={name: planner.grid(name) for name in lengths},
        inputs=input_types,  # type: ignore[arg-type]
        outputs=output_types,  # type: ignore[arg-type]
        is_exact=not checker.obstacles,
        cuts=cuts,
        tile_shapes=tuple(map(checker.tile.shape, checker.tile.outputs)),
        zero_padded=frozenset(name for name, mode in checker.padding.modes.items() if mode == "constant"),
    )


def _spatial_symbols(graph: Graph) -> Sequence[str]:
    """Return the symbols other than the batch, which is taken to be on axis 0, or all symbols if that leaves none."""
    batch_symbols: set[str] = set()
    for value in graph.required_inputs:
        first_dim = next(iter(dims_in(value.local_type)), None)
        if first_dim is not None:
            batch_symbols |= first_dim.symbols
    return [name for name in graph.symbols if name not in batch_symbols] or graph.symbols


def _fit_in_memory(
    graph: Graph, sizes: Mapping[str, int], max_lengths: Mapping[str, int], max_bytes: int
) -> dict[str, int]:
    """Return the largest tile whose weights and peak memory fit, by capping all its lengths at one common edge."""
    cost = Cost(graph)

    def tile_with_edge(edge: int) -> dict[str, int]:
        return {name: min(edge, length) for name, length in max_lengths.items()}

    def bytes_needed(edge: int) -> int:
        peak = cost.at({**sizes, **tile_with_edge(edge)}, check=False)["peak_bytes"]
        if peak is None or cost.unsized:
            raise ShapeError("some sizes are unknown or depend on the data, so the memory needed is not known")
        return peak + cost.parameter_bytes

    # The edges start at 1, so the number of those that fit is also the largest that does.
    edge = bisect.bisect(range(1, max(max_lengths.values()) + 1), max_bytes, key=bytes_needed)
    if edge == 0:
        raise AdaptationError(f"no tile fits in {max_bytes:,} bytes; the weights alone take {cost.parameter_bytes:,}")
    return tile_with_edge(edge)
