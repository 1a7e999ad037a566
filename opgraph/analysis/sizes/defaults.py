"""The sizes that people usually give such inputs. They only choose examples, so a wrong guess makes nothing wrong."""

import re
from collections.abc import Iterator, Sequence

from opgraph.analysis.sizes.search import Search
from opgraph.dims import Condition, symbol
from opgraph.dims.conditions import ConditionKind
from opgraph.types import TensorType

_IMAGE, _VOLUME, _SAMPLES, _TOKENS = 224, 64, 16_000, 128
_BATCH_NAME = re.compile(r"[nb]|bs|.*batch.*", re.IGNORECASE)
_MAX_HALVINGS = 12


class Habits:
    def __init__(self, inputs: Sequence[TensorType], symbols: Sequence[str], conditions: Sequence[Condition]) -> None:
        shapes = [(kind, kind.dims) for kind in inputs if kind.known_dims]
        leading = {name for _, dims in shapes if len(dims) > 1 for name in dims[0].symbols}
        self._batches = set(filter(_BATCH_NAME.fullmatch, symbols)) or leading
        self._lengths = dict.fromkeys(symbols, _TOKENS)
        for kind, dims in reversed(shapes):
            free = [dim for dim in dims if dim.symbols - self._batches]
            for name in (name for dim in free for name in dim.symbols):
                self._lengths[name] = _usual_length(kind, len(free))
        self._twins = dict(_twins(conditions, symbols))
        self._sums = dict(_sums(conditions))

    def candidates(self, search: Search, batch: int, scale: float, distinct: bool) -> Iterator[dict[str, int]]:
        """Valid sizes, the most usual first. Those where one has made room for another come late, any with a 0 last."""
        lopsided, empty = [], []
        for halvings in range(_MAX_HALVINGS):
            aims = search.filled(self._aims(batch, scale / 2**halvings, distinct))
            if (sizes := search.find(aims, fixed=set())) is None:
                continue
            if 0 in sizes.values():
                empty.append(sizes)
            elif any(4 * sizes[name] < aim for name, aim in aims.items()):
                lopsided.append(sizes)
            else:
                yield self._told_apart(search, sizes) if distinct else sizes
        yield from (self._told_apart(search, sizes) if distinct else sizes for sizes in lopsided)
        yield from empty[:1]

    def _aims(self, batch: int, scale: float, distinct: bool) -> dict[str, int]:
        aims: dict[str, int] = {}
        lengths = 0
        for name, usual in self._lengths.items():
            if name in self._twins:
                aims[name] = aims[self._twins[name]]
            elif name in self._batches:
                aims[name] = batch
            else:
                aims[name] = max(round(usual * scale * (1 + lengths / 7 if distinct else 1)), 1)
                lengths += 1
        return aims | {name: sum(aims[part] for part in parts) for name, parts in self._sums.items()}

    def _told_apart(self, search: Search, sizes: dict[str, int]) -> dict[str, int]:
        """So that mixing two symbols up shows."""
        seen: set[int] = set()
        for name in (name for name in self._lengths if name not in self._twins):
            others = search.around(name, sizes[name], 2 * len(sizes) + 2) if sizes[name] in seen else []
            trials = (sizes | {name: size} for size in others if size and size not in sizes.values())
            sizes = next((trial for trial in trials if search.find(trial, fixed=set(trial))), sizes)
            seen.add(sizes[name])
        return sizes


def _usual_length(kind: TensorType, free_axes: int) -> int:
    if not kind.dtype.is_float and kind.rank < 3:
        return _TOKENS
    if kind.rank == 2 or (kind.rank == 3 and kind.dims[1] == 1):
        return _SAMPLES
    if kind.rank == 5 and free_axes > 1:
        return _VOLUME
    has_colours = kind.rank in (3, 4) and any(dim.value in (1, 3) for dim in (kind.dims[-3], kind.dims[-1]))
    return (
        _IMAGE
        if kind.rank in (3, 4) and (free_axes > 1 or has_colours) and kind.dims[-1].value in (None, 1, 3)
        else _TOKENS
    )


def _twins(conditions: Sequence[Condition], symbols: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each symbol that is meant to equal an earlier one, though it may be allowed to be 1 instead."""
    for condition in conditions:
        for part in condition.parts if condition.kind is ConditionKind.ANY else [condition]:
            is_difference = sorted(part.dim.terms.values()) == [-1, 1] and part.dim.complexity == 3
            if part.kind is ConditionKind.EQ and is_difference and len(part.symbols) == 2:
                first, second = sorted(part.symbols, key=symbols.index)
                yield second, first


def _sums(conditions: Sequence[Condition]) -> Iterator[tuple[str, frozenset[str]]]:
    """Each symbol that is meant to be the sum of others, as a mask covers the past and the new tokens."""
    for condition in conditions:
        for part in condition.parts if condition.kind is ConditionKind.ANY else [condition]:
            for name in (
                sorted(part.symbols)
                if part.kind in (ConditionKind.EQ, ConditionKind.GE) and len(part.symbols) > 2
                else ()
            ):
                others = part.symbols - {name}
                rest = part.dim.substitute({name: sum(map(symbol, others))})
                if rest.substitute({other: symbol(other) for other in others}) == 0:
                    yield name, others
