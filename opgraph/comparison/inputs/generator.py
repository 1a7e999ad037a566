"""`InputGenerator`, which draws random data that suits each input of a model.

Floats simply follow a `Distribution`. Integers need more care, since most values would make the model fail or take all
the memory there is. What an integer input gets depends on its role:

- Indices into a table, such as token ids, go through all the table's rows in a random order.
- Masks get zeros and ones.
- The real sizes of a static model or a stream are valid ones, which the model's metadata gives.
- Other sizes and counts stay small.
- Any others follow the distribution, rounded.

The roles are guesses. So for each run the generator offers several candidate *feeds* (data for all the inputs, by
name), with ever tamer integers, and the caller takes the first that the model can run.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opgraph.comparison.dependence import size_determining_values
from opgraph.comparison.inputs.distributions import (
    MAX_USUAL_COUNT,
    POSITIVE,
    STANDARD,
    Distribution,
    declared_dtype,
    may_set_sizes,
)
from opgraph.comparison.inputs.real_sizes import real_size_choices
from opgraph.comparison.inputs.tables import ChangedTable, InputUses, find_input_uses
from opgraph.dims import Dim
from opgraph.errors import EvaluationError
from opgraph.graph import Graph, Value
from opgraph.graph.node import parameter_op
from opgraph.ops.common.arrays import finite_range
from opgraph.types import Array, ElementType, MapType, OptionalType, SequenceType, TensorType, ValueType

_TEXTS = ("Hello", "WORLD", "word", "Two Words", " padded ", "a,B;c-d.", "Élan", "")
_UNKNOWN_SIZE = 2  # This stands in for a dim, or a sequence's length, that the given sizes do not determine.
_MAP_SIZE = 16  # The number of entries in a map with integer keys.
_MAX_SHUFFLED_INDICES = 1 << 20
_TABLE_SHARES = (1, 0.5, 0.1, 0)  # These are the values of `table_share` to try, in order.


class _IntegerStrategy(NamedTuple):
    """One guess at the integers that a model can run.

    Attributes:
        table_share: The share of each table's rows, from the first one on, that indices may read.
        fill_mask: Turns random zeros and ones into the contents of an integer input that is no index.
        follows_distribution: Whether such inputs follow the distribution instead of being filled like masks.
    """

    table_share: float
    fill_mask: Callable[[Array], Array]
    follows_distribution: bool = False


def _padding_mask(bits: Array) -> Array:
    """Return an attention mask whose last sample is a quarter shorter, or the bits themselves if they are no matrix."""
    if bits.ndim != 2:
        return bits
    length = bits.shape[1]
    mask = np.ones_like(bits)
    mask[-1:, length - length // 4 :] = 0
    return mask


class InputGenerator:
    """Draws feeds for one graph at one set of sizes.

    Args:
        graph: The model.
        sizes: The size of each symbolic dim.
        tables: The tables in which the compared models differ. Inputs that index one favor its changed rows.
        rng: The source of random numbers.
    """

    def __init__(
        self, graph: Graph, sizes: Mapping[str, int], tables: Sequence[ChangedTable], rng: np.random.Generator
    ) -> None:
        self._graph, self._sizes, self._tables, self._rng = graph, sizes, tables, rng
        self._uses = {value: self._find_uses(value) for value in graph.required_inputs}
        self._real_sizes = itertools.cycle(real_size_choices(graph))
        # For each index input and greatest index, the shuffled indices that no feed has had yet.
        self._unused_indices: dict[tuple[Value, int], Array] = {}
        # For each index input, whether it has been through all its indices.
        self._has_read_all = {value: False for value, uses in self._uses.items() if uses.lookups}
        self._has_other_integers = any(_is_integral(value) and not uses.lookups for value, uses in self._uses.items())

        shares = _TABLE_SHARES if self._has_read_all else (1,)
        fills: list[Callable[[Array], Array]] = [_padding_mask]
        if self._has_other_integers:
            fills += [np.ones_like, np.zeros_like]
        self._strategies = [_IntegerStrategy(share, fill) for share in shares for fill in fills]

    def _find_uses(self, value: Value) -> InputUses:
        """Return an input's uses, without the lookups that no value can satisfy. A mask has no lookups at all."""
        uses = find_input_uses(self._graph, value, self._sizes)
        if _is_mask(value):
            return uses._replace(lookups=[])
        return uses._replace(lookups=[lookup for lookup in uses.lookups if lookup.least_input <= lookup.greatest_input])

    @property
    def has_covered_tables(self) -> bool:
        """Whether each input that indexes a table has taken all its values."""
        return all(self._has_read_all.values())

    def candidate_feeds(self, distribution: Distribution) -> Iterator[dict[str, object]]:
        """Yield feeds with ever tamer integers. The caller must stop at the first that the model can run."""
        if distribution is not STANDARD and self._has_other_integers:
            yield self._draw_feed(distribution, self._strategies[0]._replace(follows_distribution=True))
        for strategy in list(self._strategies):
            # If the caller stops here, this strategy has worked, and should come first the next time.
            self._strategies.remove(strategy)
            self._strategies.insert(0, strategy)
            yield self._draw_feed(distribution, strategy)
        self._strategies.reverse()  # None has worked. Moving each to the front has reversed them, which this undoes.

    def _draw_feed(self, distribution: Distribution, strategy: _IntegerStrategy) -> dict[str, object]:
        feed = {
            value.name: self._draw(value, parameter_op(value).type, distribution, strategy)
            for value in self._graph.required_inputs
        }
        for name, size in next(self._real_sizes).items():
            drawn = feed.get(name)
            if isinstance(drawn, np.ndarray) and drawn.dtype == np.int32 and 0 <= size <= np.iinfo(np.int32).max:
                feed[name] = np.full_like(drawn, size)
        return feed

    def _draw(
        self, value: Value, value_type: ValueType, distribution: Distribution, strategy: _IntegerStrategy
    ) -> object:
        """Draw data for an input, or for an item inside it. `value_type` is the type of what is to be drawn."""
        if isinstance(value_type, OptionalType):
            return self._draw(value, value_type.element, distribution, strategy)
        if isinstance(value_type, SequenceType):
            length = self._evaluate(value_type.length)
            return [self._draw(value, value_type.element, distribution, strategy) for _ in range(length)]
        if isinstance(value_type, MapType):
            keys = self._graph.cached(_vocabulary) if value_type.key is ElementType.STRING else range(_MAP_SIZE)
            items = [self._draw(value, value_type.element, distribution, strategy) for _ in keys]
            return {key: np.asarray(item).item() for key, item in zip(keys, items)}
        if isinstance(value_type, TensorType):
            return self._draw_tensor(value, value_type, distribution, strategy)
        raise EvaluationError(f"cannot make up input {value.name!r} of type {value_type}; give the inputs")

    def _evaluate(self, dim: Dim) -> int:
        size = dim.evaluate(self._sizes)
        return _UNKNOWN_SIZE if size is None else size

    def _draw_tensor(
        self, value: Value, tensor_type: TensorType, distribution: Distribution, strategy: _IntegerStrategy
    ) -> Array:
        dtype, shape = tensor_type.dtype, [self._evaluate(dim) for dim in tensor_type.dims]
        if dtype is ElementType.STRING:
            return self._draw_strings(shape, distribution)

        # Floats that are cast to indices are drawn as indices too, except from the distributions of small numbers.
        if self._uses[value].lookups and (dtype.is_integer or distribution.scale >= 1):
            numbers = self._draw_indices(value, shape, strategy.table_share, distribution.exact_values)
        elif not _is_integral(value):
            is_extreme = distribution.is_large or distribution.has_zero_rows
            if is_extreme and value in self._graph.cached(size_determining_values):
                distribution = POSITIVE  # A large factor, or a small divisor, could take all the memory there is.
            numbers = self._draw_floats(shape, STANDARD if distribution.only_integers else distribution)
        elif strategy.follows_distribution:
            numbers = self._draw_integers(value, shape, distribution)
        elif dtype is ElementType.UINT8 and len(shape) > 2:  # This looks like an image.
            numbers = self._rng.integers(0, 256, shape)
        else:
            numbers = strategy.fill_mask(self._draw_bits(shape))

        if dtype.is_integer:
            least, greatest = finite_range(dtype.numpy)
            numbers = np.clip(numbers, float(least), float(greatest))
        return np.asarray(numbers).astype(dtype.numpy)

    def _draw_bits(self, shape: Sequence[int]) -> Array:
        return np.asarray(self._rng.integers(0, 2, shape))

    def _draw_strings(self, shape: Sequence[int], distribution: Distribution) -> Array:
        words = self._graph.cached(_vocabulary)
        if not distribution.has_mixed_case:
            return np.asarray(self._rng.choice(words, shape)).astype(object)
        recased = [recase(word) for word in words for recase in (str.upper, str.lower, str.title)]
        general_texts, known_words = self._rng.choice(_TEXTS, shape), self._rng.choice(recased, shape)
        return np.where(self._rng.random(shape) < 0.5, general_texts, known_words).astype(object)

    def _draw_floats(self, shape: Sequence[int], distribution: Distribution) -> Array:
        numbers = np.asarray(distribution.draw(self._rng, shape))
        if not distribution.exact_values:
            return numbers
        return np.where(self._rng.random(shape) < 0.5, self._rng.choice(distribution.exact_values, shape), numbers)

    def _draw_integers(self, value: Value, shape: Sequence[int], distribution: Distribution) -> Array:
        """Draw integers that are no indices, following the distribution as far as the input's role allows."""
        if _is_mask(value):
            bits = self._draw_bits(shape)
            if bits.ndim > 1:
                bits[..., :1] = 1  # Attention to no token at all has no agreed result.
            return bits
        sets_sizes = may_set_sizes(self._graph, value, self._uses[value])
        if distribution.has_zero_rows and not sets_sizes:
            return np.asarray(self._draw_floats(shape, distribution) > 0)
        if not distribution.is_large:
            return self._draw_bits(shape)
        if not sets_sizes:
            return np.asarray(np.round(self._draw_floats(shape, distribution)))
        if distribution.count_value:
            return np.full(shape, distribution.count_value)
        return np.asarray(self._rng.integers(1, MAX_USUAL_COUNT, shape, endpoint=True))

    def _draw_indices(self, value: Value, shape: Sequence[int], share: float, exact_values: Sequence[float]) -> Array:
        """Draw indices that go through the valid ones in a random order, continuing where the last feed has stopped."""
        low, high = self._index_range(value, share)
        count = int(np.prod(shape))
        unused = self._unused_indices.get((value, high))
        if unused is None:
            range_size = high + 1 - low
            unused = low + self._rng.choice(range_size, min(range_size, _MAX_SHUFFLED_INDICES), replace=False)
        repeats = self._rng.integers(low, high + 1, max(count - unused.size, 0))
        indices = np.concatenate([unused[:count], repeats])
        if exact_values:
            # Special indices come first: the ends of the table, and thresholds such as a padding token. They push out
            # some of the others, so none of those counts as used.
            special = [low, high, *(int(number) for number in exact_values if low <= number <= high)]
            indices = np.concatenate([self._rng.permutation(np.unique(special)), indices])[:count]
        else:
            unused = unused[count:]
        self._unused_indices[value, high] = unused
        self._has_read_all[value] = not unused.size

        indices = self._aim_at_changed_rows(value, indices, low, high)
        # Indices that come as floats get a fraction, which the model's cast should drop.
        fractions = self._rng.uniform(0.1, 0.4, count) if value.dtype.is_float else 0
        return np.asarray(indices + fractions).reshape(shape)

    def _index_range(self, value: Value, share: float) -> tuple[int, int]:
        """Return the least and greatest index to draw: the first `share` of those that suit all the input's tables."""
        lookups = self._uses[value].lookups
        low = max(0, *(lookup.least_input for lookup in lookups))
        high = min(lookup.greatest_input for lookup in lookups)
        width = max(int((high - low) * share), 1)
        return low, max(min(high, low + width), low)

    def _aim_at_changed_rows(self, value: Value, indices: Array, low: int, high: int) -> Array:
        """Replace about half of the indices by ones from `low` to `high` that read a row in which the models differ."""
        for table in self._tables:
            for lookup in self._uses[value].lookups:
                if lookup.row_count != table.row_count:
                    continue
                targets = lookup.inputs_for(table.changed_rows)
                targets = targets[(low <= targets) & (targets <= high)]
                if targets.size:
                    is_replaced = self._rng.random(indices.size) < 0.5
                    indices = np.where(is_replaced, self._rng.choice(targets, indices.size), indices)
        return indices


def _vocabulary(graph: Graph) -> list[str]:
    """Return the strings that a model may know, such as the categories of an encoder, and then some digits."""
    words: list[str] = []
    for inner in graph.walk():
        for node in inner.nodes:
            for attribute in (node.attributes | node.op.undeclared_attributes()).values():
                if isinstance(attribute, list | tuple):
                    items = (item.decode(errors="replace") if isinstance(item, bytes) else item for item in attribute)
                    words += [item for item in items if isinstance(item, str)]
            for value in node.outputs:
                if value.dtype is ElementType.STRING and value.tensor is not None:
                    words += map(str, value.tensor.numpy().flat)
    return [*dict.fromkeys(words), *map(str, range(9))]


def _is_integral(value: Value) -> bool:
    """Return whether an input holds integers or booleans."""
    dtype = declared_dtype(value)
    return dtype.is_integer or dtype is ElementType.BOOL


def _is_mask(value: Value) -> bool:
    """Return whether an input must hold only 0 and 1, since exporters write masking in ways that agree only for those.

    Nothing but its name marks a mask of integers.
    """
    return value.dtype is ElementType.BOOL or (value.dtype.is_integer and "mask" in value.name.lower())
