"""Checks the pieces of a recording as they arrive, and holds them until a step takes them."""

import bisect
import copy
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from opgraph.analysis.sizes.assumptions import Assumption
from opgraph.analysis.sizes.valid import exact_solution, symbols_by_name
from opgraph.dims import Dim, dim
from opgraph.dims.atoms import Symbol
from opgraph.errors import EvaluationError
from opgraph.graph.execution.input_checks import InputChecker
from opgraph.transforms.batch.batch_dim import with_dim
from opgraph.transforms.stream.interface import StreamedTensor, StreamInterface
from opgraph.transforms.symbols import complete_sizes
from opgraph.types import Array, TensorType
from opgraph.types.value_types import inner_tensor_type
from opgraph.wording import format_sizes

Padding: TypeAlias = Callable[[tuple[int, ...], Any], Array]
"""Given a shape and a numpy dtype, it returns a new array."""


class Recording:
    """The inputs that have arrived so far.

    Attributes:
        length: The least length that the recording can have, given what has arrived.
        sizes: The sizes of the other symbols, which the first piece settles.
        fixed_feeds: The feeds that do not run along time.
    """

    def __init__(self, interface: StreamInterface) -> None:
        self._interface = interface
        self.length = 0
        self.sizes: dict[str, int] = {}
        self.fixed_feeds: dict[str, Any] = {}
        self._queues: dict[str, _Queue] = {}
        self._types = {name: interface.types[name] for name in interface.original_inputs}
        for name, x in interface.inputs.items():
            self._allow_any_length(name, inner_tensor_type(self._types[name]), x)
        valid = interface.valid_sizes
        self._greatest_length = exact_solution(valid).sets[symbols_by_name(valid)[interface.symbol]].upper

    @property
    def has_started(self) -> bool:
        """Whether a piece has arrived, even an empty one."""
        return bool(self._queues)

    def append(self, feeds: Mapping[str, Any]) -> None:
        """Add a piece of each input that runs along time. After an `EvaluationError`, nothing has been added."""
        checker = InputChecker()
        data = {name: checker.check_input(name, x, feeds[name]) for name, x in self._types.items() if name in feeds}
        self._check_complete(data)
        sizes = self.sizes if self.has_started else self._read_sizes(checker, data)
        pieces = {name: np.asarray(data.pop(name)) for name in self._interface.inputs}
        length = self._length_with(pieces)

        if not self.has_started:
            self.sizes = sizes
            for name, x in self._interface.inputs.items():
                self._queues[name] = _Queue(x, pieces[name])
                self._allow_any_length(name, inner_tensor_type(self._types[name]).like(pieces[name].shape), x)
            self.fixed_feeds = copy.deepcopy(data)
        self.fixed_feeds |= {name: value for name, value in feeds.items() if name not in self._types}
        self.length = length
        for name, piece in pieces.items():
            self._queues[name].append(piece)

    def has_full_chunk(self, step: int) -> bool:
        """Return whether all that a step takes has arrived, and is known to be real."""
        has_data = all(queue.has_chunk(step) for queue in self._queues.values())
        return has_data and self.length >= (step + 1) * self._interface.chunk

    def take_chunks(self, step: int, padding: Padding) -> dict[str, Array]:
        """Remove and return the chunk of each input for the next step, padded where it has no real positions."""
        return {name: queue.take_chunk(step, padding) for name, queue in self._queues.items()}

    def release_buffers(self) -> None:
        """Copy what is left of the newest pieces, so that the caller may write to those arrays again."""
        for queue in self._queues.values():
            queue.copy_newest()

    def final_length(self) -> int:
        """Return the length of a recording that ends here, or raise an `EvaluationError` if the original rejects it."""
        received = {name: queue.received for name, queue in self._queues.items()}
        reasons, length = [], self.length
        # If the inputs have only formulas such as T//2, several lengths fit them, and any that is accepted will do.
        while all(self._positions(name, length) == count for name, count in received.items()):
            reasons.append(self._objection(self.sizes | {self._interface.symbol: length}))
            if reasons[-1] is None:
                return length
            length += 1
        raise EvaluationError(reasons[0]) if reasons else self._disagreement(received)

    def _allow_any_length(self, name: str, declared: TensorType, x: StreamedTensor) -> None:
        self._types[name] = declared.like(with_dim(declared.dims, x.axis, dim(None)))

    def _check_complete(self, data: Mapping[str, Any]) -> None:
        """Raise if an input is missing, or if one that does not run along time has changed."""
        for name, declared in self._types.items():
            is_streamed = name in self._interface.inputs
            if self.has_started and not is_streamed:
                if name in data and not _are_same(data[name], self.fixed_feeds.get(name)):
                    reason = f"does not run along {self._interface.symbol}, so it must stay as in the first push"
                    raise EvaluationError(f"input {name!r} {reason}")
            elif name not in data and name not in self._interface.default_shapes:
                raise EvaluationError(f"input {name!r} is missing; expected {declared}")

    def _read_sizes(self, checker: InputChecker, data: Mapping[str, Any]) -> dict[str, int]:
        """Return the sizes of the symbols other than time, if the original accepts them."""
        equations: list[tuple[Dim, int]] = []
        for name, declared in self._types.items():
            if isinstance(declared, TensorType) and declared.known_dims is not None:
                if name not in data:
                    default = np.broadcast_to(np.zeros((), declared.dtype.numpy), self._interface.default_shapes[name])
                    checker.check_input(name, declared, default)
                shape = data[name].shape if name in data else self._interface.default_shapes[name]
                equations += [(size, found) for size, found in zip(declared.dims, shape) if size.is_known]
        checker.check_formulas()
        sizes = complete_sizes(checker.sizes, equations)
        if reason := self._objection(sizes):
            raise EvaluationError(reason)
        return sizes

    def _objection(self, sizes: dict[str, int]) -> str | None:
        """Return why the original rejects these sizes, if it does. The length may be left out."""
        valid = self._interface.valid_sizes
        broken = [rule for rule in valid.constraints if rule.condition.evaluate(sizes) is False]
        if not broken and sizes.keys() >= set(valid.symbols):  # Some checks, as of indices, have no formula.
            broken = [rule for rule in valid.violations(sizes) if not isinstance(rule, Assumption)]
        return f"the original model does not accept {format_sizes(sizes)}: {broken[0]}" if broken else None

    def _length_with(self, pieces: Mapping[str, Array]) -> int:
        """Return the least length of the recording once these pieces are added, if they agree on one."""
        received = {name: piece.shape[self._interface.inputs[name].axis] for name, piece in pieces.items()}
        for name, queue in self._queues.items():
            received[name] += queue.received
        lengths = {name: self._least_length(name, count) for name, count in received.items()}
        length = max(lengths.values())
        if any(lengths[name] < length and count != self._positions(name, length) for name, count in received.items()):
            raise self._disagreement(received)
        if length > self._greatest_length:
            limit = f"{self._interface.symbol}={self._greatest_length}"
            raise EvaluationError(f"the original model accepts at most {limit}, but the recording reaches {length}")
        return length

    def _positions(self, name: str, length: int) -> int:
        """Return the number of positions that an input has in a recording of this length."""
        return max(self._interface.inputs[name].length.evaluate({self._interface.symbol: length}) or 0, 0)

    def _least_length(self, name: str, count: int) -> int:
        """Return the least length of a recording in which an input has at least so many positions."""
        if isinstance(self._interface.inputs[name].length.as_atom(), Symbol):
            return count
        limit = 1
        while self._positions(name, limit) < count:
            limit *= 2
        return bisect.bisect_left(range(limit), count, key=lambda length: self._positions(name, length))

    def _disagreement(self, received: Mapping[str, int]) -> EvaluationError:
        inputs = self._interface.inputs
        found = ", ".join(f"{inputs[name].length} = {count} in {name!r}" for name, count in received.items())
        return EvaluationError(f"no length {self._interface.symbol} fits the positions given so far: {found}")


def _are_same(first: Any, second: Any) -> bool:
    """Return whether two inputs hold the same data. NaN counts as equal to itself."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.shape == second.shape and bool(np.all((first == second) | ((first != first) & (second != second))))
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_are_same, first, second))
    return type(first) is type(second) and bool(first == second)


class _Queue:
    """The positions of one input that no step has taken yet. The pieces are stored with time as their first axis.

    Attributes:
        received: The number of positions that have arrived in all.
    """

    def __init__(self, tensor: StreamedTensor, example: Array) -> None:
        self._tensor, self._dtype = tensor, example.dtype
        self._chunk_shape = (*example.shape[: tensor.axis], tensor.per_step, *example.shape[tensor.axis + 1 :])
        self._pieces: deque[Array] = deque()
        self._is_newest_borrowed = False
        self.received = 0

    def append(self, piece: Array) -> None:
        count = piece.shape[self._tensor.axis]
        if count:
            self._pieces.append(piece.swapaxes(0, self._tensor.axis))
            self._is_newest_borrowed = True
            self.received += count

    def copy_newest(self) -> None:
        if self._pieces and self._is_newest_borrowed:
            self._pieces[-1] = self._pieces[-1].copy()
        self._is_newest_borrowed = False

    def has_chunk(self, step: int) -> bool:
        return self.received >= (step + 1) * self._tensor.per_step - self._tensor.delay

    def take_chunk(self, step: int, padding: Padding) -> Array:
        per_step, filled = self._tensor.per_step, max(self._tensor.delay - step * self._tensor.per_step, 0)
        is_all_real = not filled and self.has_chunk(step)
        chunk = new_array(self._chunk_shape, self._dtype, np.empty if is_all_real else padding)
        target = chunk.swapaxes(0, self._tensor.axis)
        while self._pieces and filled < per_step:
            piece = self._pieces.popleft()
            count = min(len(piece), per_step - filled)
            target[filled : filled + count] = piece[:count]
            filled += count
            if count < len(piece):
                self._pieces.appendleft(piece[count:])
        return chunk


def new_array(shape: tuple[int, ...], dtype: Any, make: Padding = np.zeros) -> Array:
    """Return a new array from `make`, or else of empty strings if the dtype is that of strings."""
    return np.full(shape, "", object) if dtype == np.dtype(object) else make(shape, dtype)
