"""Random inputs that can tell two models apart: of several scales and signs, at thresholds, and across tables."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.comparison.dependence import sources_of_sizes
from opgraph.comparison.inputs.tables import ChangedTable, InputUses, uses_of
from opgraph.errors import EvaluationError
from opgraph.graph import Graph, Value
from opgraph.graph.node import parameter_op
from opgraph.ops.common.arrays import finite_range
from opgraph.types import Array, ElementType, MapType, OptionalType, SequenceType, TensorType, ValueType
from opgraph.types.value_types import inner_tensor_type

_Shape = Sequence[int]
_THRESHOLD_OPS = (
    ops.Clip, ops.Min, ops.Max, ops.Equal, ops.Less, ops.LessOrEqual, ops.Greater, ops.GreaterOrEqual,
)  # fmt: skip
_MAX_THRESHOLDS = 64
_ROUND_NUMBERS = (0, 0.5, -0.5, 1, -1, 1.5, 2, 2.5)  # where Sign, Round, Floor and their like jump
_NON_FINITE = (np.nan, np.inf, -np.inf)
_MAX_SCALE = 1e10  # its cube is still a float32
_MAX_NARROW_SCALE = 30  # a sum of such squares is still a float16
_MAX_SIZE = 6  # for integers that may serve as sizes or counts
_MAX_COUNT = 2048  # for the product of such integers, in the one run that takes them past the models' constants
_TEXTS = ("Hello", "WORLD", "word", "Two Words", " padded ", "a,B;c-d.", "Élan", "")
_UNKNOWN_SIZE = 2
_MAP_SIZE = 16


class Distribution(NamedTuple):
    """How to draw the elements of inputs.

    Floats come from `draw`, and are about `scale` in size. Integers that are neither masks nor indices are those
    floats rounded, if `scale` is above 1. A share of the elements is then replaced by `exact_values`. With
    `only_integers`, float inputs are standard normal instead. With `has_zero_rows`, such integers are 1 where
    the floats are positive, and otherwise 0.

    `size` is the value for integers that serve as sizes or counts, which are otherwise small. Strings are digits and
    the models' own words, unless `has_mixed_case`.
    """

    description: str
    scale: float
    draw: Callable[[np.random.Generator, _Shape], Array]
    exact_values: tuple[float, ...] = ()
    only_integers: bool = False
    has_zero_rows: bool = False
    size: int = 0
    has_mixed_case: bool = False

    @property
    def is_large(self) -> bool:
        return self.scale > 1


def _normal(scale: float) -> Distribution:
    return Distribution(f"inputs of size about {scale:g}", scale, lambda rng, shape: rng.normal(0, scale, shape))


def _uniform(low: float, high: float) -> Distribution:
    def draw(rng: np.random.Generator, shape: _Shape) -> Array:
        return rng.uniform(low, high, shape)

    return Distribution(f"inputs from {low:g} to {high:g}", max(-low, high), draw)


STANDARD = _normal(1)._replace(description="")
POSITIVE = _uniform(0.5, 1)


def _spikes(rng: np.random.Generator, shape: _Shape) -> Array:
    """A few elements dwarf the rest, so that they are still large after a normalisation."""
    return np.asarray(rng.normal(0, 1, shape) * np.where(rng.random(shape) < 0.01, _MAX_NARROW_SCALE, 0.1))


def _zero_rows(rng: np.random.Generator, shape: _Shape) -> Array:
    """The first sample is all zeros if there are several, and so is a quarter of the rows."""
    numbers = np.where(rng.random([*shape[:-1], 1][: len(shape)]) < 0.25, 0, rng.normal(0, 1, shape))
    if len(shape) > 1 and shape[0] > 1:
        numbers[0] = 0
    return numbers


def _large_integers(rng: np.random.Generator, shape: _Shape) -> Array:
    return np.asarray(rng.choice([-1, 1], shape) * 2 ** rng.uniform(0, 40, shape))


def distributions(*graphs: Graph) -> list[Distribution]:
    """What to try beside standard normal inputs, the most ordinary first."""
    is_narrow = any(map(has_narrow_floats, graphs))
    limit = _MAX_NARROW_SCALE if is_narrow else _MAX_SCALE
    found = [_uniform(0, 1), _normal(8), _uniform(-4, 0), _normal(0.01)]
    found += [_uniform(1, limit), _normal(limit)] if is_narrow else [_uniform(1, 255), _normal(100), _normal(10_000)]
    greatest = finite_range(np.dtype(np.float16))[1] / 8 if is_narrow else _MAX_SCALE
    reachable = [number for number in thresholds(*graphs) if abs(number) <= greatest]
    if (farthest := max(map(abs, reachable), default=0)) > found[-1].scale:
        found += [_normal(2 * farthest), _uniform(0, 4 * farthest), _uniform(-4 * farthest, 0)]
    found.append(Distribution("inputs with a few large elements", _MAX_NARROW_SCALE, _spikes))
    if len({_casts_of_integer_inputs(graph) for graph in graphs}) > 1:
        found.append(Distribution("large integers", _MAX_SCALE, _large_integers, only_integers=True))
    if any(map(_expects_non_finite_inputs, graphs)):
        found.append(STANDARD._replace(description="inputs with NaNs and infinities", exact_values=_NON_FINITE))
    if any(inner_tensor_type(parameter_op(x).type).dtype is ElementType.STRING for x in graphs[0].required_inputs):
        found.append(STANDARD._replace(description="strings in mixed case", has_mixed_case=True))
    if count := _count_past_thresholds(*graphs):
        found.append(_normal(8)._replace(description=f"counts of {count}", only_integers=True, size=count))
    found.append(Distribution("inputs with rows of zeros", 1, _zero_rows, has_zero_rows=True))
    found.append(Distribution("inputs of zeros", 1, lambda _, shape: np.zeros(shape), has_zero_rows=True))
    exact = tuple(dict.fromkeys([*_ROUND_NUMBERS, *reachable]))
    description = "inputs that include round numbers and the models' own thresholds"
    return [*found, _normal(2)._replace(description=description, exact_values=exact)]


def _count_past_thresholds(*graphs: Graph) -> int:
    """A value for inputs that are sizes or counts, beyond the thresholds that not all the models have; or 0."""
    each = [set(thresholds(graph)) for graph in graphs]
    if not (unshared := set.union(*each) - set.intersection(*each)):
        return 0
    graph = graphs[0]
    inputs = [x for x in graph.required_inputs if x.dtype.is_integer and _sets_sizes(graph, x, uses_of(graph, x, {}))]
    shapes = [x.tensor_type.static_shape for x in inputs]
    elements = sum(_MAX_COUNT if shape is None else math.prod(shape) for shape in shapes)
    limit = _MAX_COUNT ** (1 / elements) if elements else 0
    return max((int(number) + 1 for number in unshared if _MAX_SIZE <= number < limit), default=0)


def _sets_sizes(graph: Graph, value: Value, uses: InputUses) -> bool:
    return uses.sets_sizes or value in graph.cached(sources_of_sizes)


def _casts_of_integer_inputs(graph: Graph) -> frozenset[ElementType]:
    """The types that integer inputs are cast to, and in which large ones might not fit."""
    users = (user for value in graph.required_inputs if value.dtype.is_integer for user, _ in value.uses)
    return frozenset(user.outputs[0].dtype for user in users if user.op.is_a(ops.Cast))


def _expects_non_finite_inputs(graph: Graph) -> bool:
    return any(user.op.is_a((ops.IsNaN, ops.IsInf)) for value in graph.required_inputs for user, _ in value.uses)


def thresholds(*graphs: Graph) -> list[float]:
    """The constants that the models compare with or clip to. A model behaves differently on either side of each."""
    found: dict[float, None] = {}
    for inner in (inner for graph in graphs for inner in graph.walk()):
        outer = dict(zip(inner.placeholders, inner.captures))
        for value in (x for node in inner.nodes if node.op.is_a(_THRESHOLD_OPS) for x in node.inputs if x is not None):
            tensor = outer.get(value, value).tensor
            if tensor is not None and tensor.size <= _MAX_THRESHOLDS and tensor.dtype is not ElementType.STRING:
                numbers = tensor.numpy().astype(np.float64)
                found.update(dict.fromkeys(numbers[np.isfinite(numbers)].tolist()))
    return list(found)


def has_narrow_floats(graph: Graph) -> bool:
    """Whether the model has activations in floats of 16 bits or fewer. Weights that are stored so do not count."""
    computed = (x for inner in graph.walk() for node in inner.nodes if node.operands for x in node.outputs)
    dtypes = {value.dtype for value in (*graph.required_inputs, *computed)}
    return any(dtype.is_float and dtype.numpy.itemsize <= 2 for dtype in dtypes)


def _words(graph: Graph) -> list[str]:
    """The strings that the model may know, such as the categories of an encoder."""
    found: dict[str, None] = {}
    for node in (node for inner in graph.walk() for node in inner.nodes):
        for attribute in (node.attributes | node.op.undeclared_attributes()).values():
            items = attribute if isinstance(attribute, list | tuple) else ()
            texts = (item.decode(errors="replace") if isinstance(item, bytes) else item for item in items)
            found.update(dict.fromkeys(text for text in texts if isinstance(text, str)))
        for value in node.outputs:
            if value.dtype is ElementType.STRING and value.tensor is not None:
                found.update(dict.fromkeys(map(str, value.tensor.numpy().flat)))
    return [*found, *map(str, range(9))]


class _Attempt(NamedTuple):
    """One guess at the integers that a model can run: a share of each table's rows, and what fills the masks."""

    table_share: float
    fill_mask: Callable[[Array], Array]


def _padded(like: Array) -> Array:
    """A mask whose last sample is a quarter shorter. Of any other rank, the zeros and ones that were drawn."""
    if like.ndim != 2:
        return like
    mask = np.ones_like(like)
    mask[-1:, mask.shape[1] - mask.shape[1] // 4 :] = 0
    return mask


class InputMaker:
    """Draws feeds for a graph at one set of sizes. `tables` has the rows that indices should read first."""

    def __init__(
        self, graph: Graph, sizes: Mapping[str, int], tables: Sequence[ChangedTable], rng: np.random.Generator
    ) -> None:
        self._graph, self._sizes, self._tables, self._rng = graph, sizes, tables, rng
        self._uses = {value: self._uses_of(value) for value in graph.required_inputs}
        self._unused_indices: dict[tuple[Value, int], Array] = {}
        self._has_read_all = {value: False for value, uses in self._uses.items() if uses.lookups}
        has_masks = any(_is_integral(value) and not uses.lookups for value, uses in self._uses.items())
        shares = (1, 0.5, 0.1, 0) if self._has_read_all else (1,)
        fills: Sequence[Callable[[Array], Array]] = (_padded, np.ones_like, np.zeros_like) if has_masks else (_padded,)
        self._attempts = [_Attempt(share, fill) for share in shares for fill in fills]

    def _uses_of(self, value: Value) -> InputUses:
        uses = uses_of(self._graph, value, self._sizes)
        lookups = [each for each in uses.lookups if each.bounds[0] <= each.bounds[1] and not _is_mask(value)]
        return uses._replace(lookups=lookups)

    @property
    def has_covered_tables(self) -> bool:
        """Whether each input that indexes a table has taken all its values."""
        return all(self._has_read_all.values())

    def feeds(self, distribution: Distribution) -> Iterator[dict[str, object]]:
        """Alternatives with ever tamer integers. Stop at the first that the model can run."""
        inputs = self._graph.required_inputs
        if distribution is not STANDARD and any(_is_integral(x) and not self._uses[x].lookups for x in inputs):
            yield {x.name: self._datum(x, parameter_op(x).type, distribution, self._attempts[0], True) for x in inputs}
        for attempt in list(self._attempts):
            # The last one that is asked for has worked, so it comes first from then on.
            self._attempts.remove(attempt)
            self._attempts.insert(0, attempt)
            yield {x.name: self._datum(x, parameter_op(x).type, distribution, attempt, False) for x in inputs}
        self._attempts.reverse()  # none has worked, so the order is put back

    def _datum(
        self, value: Value, kind: ValueType, distribution: Distribution, attempt: _Attempt, any_integers: bool
    ) -> object:
        if isinstance(kind, OptionalType):
            return self._datum(value, kind.element, distribution, attempt, any_integers)
        if isinstance(kind, SequenceType):
            length = kind.length.evaluate(self._sizes)
            count = _UNKNOWN_SIZE if length is None else length
            return [self._datum(value, kind.element, distribution, attempt, any_integers) for _ in range(count)]
        if isinstance(kind, MapType):
            keys = self._graph.cached(_words) if kind.key is ElementType.STRING else range(_MAP_SIZE)
            items = (self._datum(value, kind.element, distribution, attempt, any_integers) for _ in keys)
            return {key: np.asarray(item).item() for key, item in zip(keys, items)}
        if not isinstance(kind, TensorType):
            raise EvaluationError(f"cannot make up input {value.name!r} of type {kind}; give the inputs")
        shape = [_UNKNOWN_SIZE if (size := dim.evaluate(self._sizes)) is None else size for dim in kind.dims]
        if kind.dtype is ElementType.STRING:
            return self._strings(shape, distribution)
        if self._uses[value].lookups and (kind.dtype.is_integer or distribution.scale == 1 or distribution.is_large):
            numbers = self._indices(value, shape, attempt.table_share, distribution.exact_values)
        elif not _is_integral(value):
            if (distribution.is_large or distribution.has_zero_rows) and value in self._graph.cached(sources_of_sizes):
                distribution = POSITIVE  # a large one could take all the memory there is
            numbers = self._floats(shape, STANDARD if distribution.only_integers else distribution)
        elif kind.dtype is ElementType.UINT8 and len(shape) > 2 and not any_integers:  # an image
            numbers = self._rng.integers(0, 256, shape)
        elif any_integers:
            numbers = self._integers(value, shape, distribution)
        else:
            numbers = attempt.fill_mask(np.asarray(self._rng.integers(0, 2, shape)))
        if kind.dtype.is_integer:
            least, greatest = finite_range(kind.dtype.numpy)
            numbers = np.clip(numbers, float(least), float(greatest))
        return np.asarray(numbers).astype(kind.dtype.numpy)

    def _strings(self, shape: _Shape, distribution: Distribution) -> Array:
        words = self._graph.cached(_words)
        if not distribution.has_mixed_case:
            return np.asarray(self._rng.choice(words, shape)).astype(object)
        recased = [change(word) for word in words for change in (str.upper, str.lower, str.title)]
        texts, known = self._rng.choice(_TEXTS, shape), self._rng.choice(recased, shape)
        return np.where(self._rng.random(shape) < 0.5, texts, known).astype(object)

    def _floats(self, shape: _Shape, distribution: Distribution) -> Array:
        numbers = np.asarray(distribution.draw(self._rng, shape))
        if not distribution.exact_values:
            return numbers
        return np.where(self._rng.random(shape) < 0.5, self._rng.choice(distribution.exact_values, shape), numbers)

    def _integers(self, value: Value, shape: _Shape, distribution: Distribution) -> Array:
        sets_sizes = _sets_sizes(self._graph, value, self._uses[value])
        if distribution.has_zero_rows and not _is_mask(value) and not sets_sizes:
            return np.asarray(self._floats(shape, distribution) > 0)
        if _is_mask(value) or not distribution.is_large:
            bits = np.asarray(self._rng.integers(0, 2, shape))
            if _is_mask(value) and bits.ndim > 1:
                bits[..., :1] = 1  # attention to no token at all has no agreed result
            return bits
        if sets_sizes and distribution.size:
            return np.full(shape, distribution.size)
        if sets_sizes:
            return np.asarray(self._rng.integers(1, _MAX_SIZE, shape, endpoint=True))
        return np.asarray(np.round(self._floats(shape, distribution)))

    def _indices(self, value: Value, shape: _Shape, share: float, exact_values: Sequence[float]) -> Array:
        """Go through the valid indices in a random order, continuing where the last feed has stopped."""
        lookups = self._uses[value].lookups
        low, high = max(each.bounds[0] for each in lookups), min(each.bounds[1] for each in lookups)
        low = max(low, 0)
        high = max(min(high, low + max(int((high - low) * share), 1)), low)
        count = int(np.prod(shape))
        unused = self._unused_indices.get((value, high))
        if unused is None:
            unused = self._rng.choice(high + 1 - low, min(high + 1 - low, 1 << 20), replace=False) + low
        indices = np.concatenate([unused[:count], self._rng.integers(low, high + 1, max(count - unused.size, 0))])
        self._unused_indices[value, high] = unused[count:]
        self._has_read_all[value] = unused.size <= count
        if exact_values:  # such as a padding token, and the ends of the table
            special = [low, high, *(int(number) for number in exact_values if low <= number <= high)]
            indices = np.concatenate([self._rng.permutation(np.unique(special)), indices])[:count]
            self._unused_indices[value, high], self._has_read_all[value] = unused, not unused.size
        for table in self._tables:
            for lookup in (each for each in lookups if each.rows == table.row_count):
                wanted = lookup.inputs_for(table.rows)
                if (wanted := wanted[(low <= wanted) & (wanted <= high)]).size:
                    indices = np.where(self._rng.random(count) < 0.5, self._rng.choice(wanted, count), indices)
        fractions = self._rng.uniform(0.1, 0.4, count) if value.dtype.is_float else 0
        return np.asarray(indices + fractions).reshape(shape)


def _is_integral(value: Value) -> bool:
    dtype = inner_tensor_type(parameter_op(value).type).dtype
    return dtype.is_integer or dtype is ElementType.BOOL


def _is_mask(value: Value) -> bool:
    """Exporters spell masking in ways that agree only for 0 and 1, and only its name marks a mask of integers."""
    return value.dtype is ElementType.BOOL or (value.dtype.is_integer and "mask" in value.name.lower())
