"""Shapes of which any part may be unknown."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeAlias, overload

from opgraph.dims import Dim, at_least, broadcast, dim, equal, interval, prove, symbol
from opgraph.dims.atoms import INF, Origin
from opgraph.dims.expr import ONE
from opgraph.dims.parser import MAX_FORMULA_LENGTH, DimLike, parse_formula
from opgraph.dims.printer import dim_latex
from opgraph.errors import LimitError, ShapeError, UsageError

MAX_RANK = 64  # numpy's limit
_TOP_LEVEL_COMMA = re.compile(r"[(),]")
_TYPED_DIM = r"(?:-?\d+|\?|\d*\.\.\d*|[A-Z])"
_TIMES_FORM = re.compile(rf"{_TYPED_DIM}(?:\s*[x\u00d7]\s*{_TYPED_DIM})+")

_LimitCheck: TypeAlias = Callable[[Mapping[str, int]], bool]


class UnknownRankError(ShapeError):
    """The dims of a shape of unknown rank were asked for. In a shape rule, this gives outputs of unknown rank."""


class PartialShape:
    """A list of dims, or unknown rank.

    Takes dims in any form that `dim` does, text such as `"[N, 3, ?, 1..8]"`, or None for unknown rank.
    """

    __slots__ = ("_is_exceeded", "known_dims")
    known_dims: tuple[Dim, ...] | None
    _is_exceeded: _LimitCheck | None

    def __init__(self, dims: ShapeLike = None) -> None:
        self._is_exceeded = None
        if isinstance(dims, str):
            dims = _parse(dims)
        if isinstance(dims, PartialShape):
            self.known_dims = dims.known_dims
        elif dims is None or isinstance(dims, Iterable):
            self.known_dims = None if dims is None else tuple(map(dim, dims))
        else:
            raise UsageError(f"expected a list of dims for a shape, found {dims!r}")
        if self.known_dims and len(self.known_dims) > MAX_RANK:
            raise LimitError(f"rank {len(self.known_dims)} is past the limit of {MAX_RANK}")

    @classmethod
    def _of(cls, dims: tuple[Dim, ...] | None, is_exceeded: _LimitCheck | None = None) -> PartialShape:
        shape = cls.__new__(cls)
        shape.known_dims, shape._is_exceeded = dims, is_exceeded
        return shape

    @property
    def rank(self) -> int | None:
        """The number of dims, or None if that is unknown."""
        return None if self.known_dims is None else len(self.known_dims)

    @property
    def dims(self) -> tuple[Dim, ...]:
        """The dims. An error if the rank is unknown."""
        if self.known_dims is None:
            raise UnknownRankError("the rank is unknown")
        return self.known_dims

    @property
    def is_static(self) -> bool:
        """Whether the rank is known and every dim is an integer."""
        return self.known_dims is not None and all(d.value is not None for d in self.known_dims)

    def evaluate(self, sizes: Mapping[str, int]) -> tuple[int | None, ...]:
        """The dims at these sizes; None for one that needs a missing symbol.

        For the shape of a value, all are None if the sizes are past a limit that its formulas assume.
        """
        if self._is_exceeded is not None and self._is_exceeded(sizes):
            return (None,) * len(self.dims)
        return tuple(d.evaluate(sizes) for d in self.dims)

    def compatible(self, other: ShapeLike) -> bool:
        """Whether one tensor could have both shapes, as far as can be proved dim by dim."""
        other = PartialShape(other)
        if self.known_dims is None or other.known_dims is None:
            return True
        return self.rank == other.rank and all(prove(equal(a, b)) is not False for a, b in zip(self, other))

    def merge(self, other: ShapeLike) -> PartialShape:
        """All that is known of a tensor that has both shapes. An error if they are not compatible."""
        other = PartialShape(other)
        if not self.compatible(other):
            raise ShapeError(f"shapes {self} and {other} are not compatible")
        if self.known_dims is None or other.known_dims is None:
            return other if self.known_dims is None else self
        return self._of(tuple(map(_merge, self, other)))

    def refines(self, other: ShapeLike) -> bool:
        """Whether every tensor of this shape provably has the other shape too."""
        other = PartialShape(other)
        if self.known_dims is None or other.known_dims is None:
            return other.known_dims is None
        return self.rank == other.rank and all(map(_refines, self, other))

    def relaxes(self, other: ShapeLike) -> bool:
        """Whether the other shape refines this one."""
        return PartialShape(other).refines(self)

    def broadcast_merge(self, other: ShapeLike) -> PartialShape:
        """The shape that the two broadcast to, by numpy's rules. An error if they provably do not."""
        other = PartialShape(other)
        if self.known_dims is None or other.known_dims is None:
            return PartialShape()
        pairs = list(zip(*pad_to_same_rank([self.known_dims, other.known_dims])))
        if any(prove(equal(a, b) | equal(a, 1) | equal(b, 1)) is False for a, b in pairs):
            raise ShapeError(f"shapes {self} and {other} do not broadcast")
        return self._of(tuple(broadcast(a, b) for a, b in pairs))

    def __len__(self) -> int:
        return len(self.dims)

    def __iter__(self) -> Iterator[Dim]:
        return iter(self.dims)

    def __bool__(self) -> bool:
        return bool(self.known_dims)

    @overload
    def __getitem__(self, index: int) -> Dim: ...
    @overload
    def __getitem__(self, index: slice) -> PartialShape: ...
    def __getitem__(self, index: int | slice) -> Dim | PartialShape:
        return self._of(self.dims[index], self._is_exceeded) if isinstance(index, slice) else self.dims[index]

    def _key(self) -> tuple[Dim | str, ...] | None:
        # Symbols compare without their bounds and, as in nGraph, anonymous dims by their intervals.
        return None if self.known_dims is None else tuple(_compared(d) for d in self.known_dims)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, list | tuple):
            try:
                other = PartialShape(other)
            except UsageError:
                return False
        if not isinstance(other, PartialShape):
            return False
        # The dims are compared too, because in a user's shape rule they refuse an answer that depends on the sizes.
        return self._key() == other._key() or (self.rank == other.rank and self.known_dims == other.known_dims)

    def __hash__(self) -> int:
        return hash(self._key())

    def __reduce__(self) -> tuple[object, ...]:
        return PartialShape, (self.known_dims,)  # without the model that it may have come from

    def __repr__(self) -> str:
        return "[...]" if self.known_dims is None else format_dims(self.known_dims)

    def _repr_latex_(self) -> str:
        inside = r"\ldots" if self.known_dims is None else r",\ ".join(map(dim_latex, self.known_dims))
        return rf"$\left[{inside}\right]$"


ShapeLike: TypeAlias = PartialShape | Iterable[DimLike] | str | None


def limited_shape(dims: tuple[Dim, ...] | None, is_exceeded: _LimitCheck) -> PartialShape:
    """A shape whose formulas do not hold at the sizes for which `is_exceeded` is true."""
    return PartialShape._of(dims, is_exceeded)


def format_dims(dims: Iterable[object]) -> str:
    return f"[{', '.join(map(str, dims))}]"


def pad_to_same_rank(shapes: list[tuple[Dim, ...]]) -> list[tuple[Dim, ...]]:
    """The shapes with leading ones added, up to one rank."""
    rank = max(map(len, shapes))
    return [(ONE,) * (rank - len(dims)) + dims for dims in shapes]


def _compared(size: Dim) -> Dim | str:
    if not size.is_known:
        return str(size)
    inputs = (each.name for each in size.variables if each.origin is Origin.INPUT and (each.lower or each.upper < INF))
    return size.substitute({name: symbol(name) for name in inputs})


def _merge(a: Dim, b: Dim) -> Dim:
    if a.is_known or b.is_known:
        return min(a, b, key=lambda d: (not d.is_known, not d.is_static))
    uppers = [upper for upper in (a.bounds[1], b.bounds[1]) if upper is not None]
    return interval(max(a.bounds[0] or 0, b.bounds[0] or 0, 0), min(uppers, default=None))


def _refines(a: Dim, b: Dim) -> bool:
    if b.is_known:
        return bool(prove(equal(a, b)))
    lower, upper = b.bounds
    above = not lower or lower < 0 or prove(at_least(a, lower))
    return bool(above and (upper is None or prove(at_least(upper, a))))


def _parse(text: str) -> list[str] | None:
    if len(text) > MAX_RANK * MAX_FORMULA_LENGTH:
        raise LimitError(f"a shape of {len(text)} characters is past the limit of {MAX_RANK * MAX_FORMULA_LENGTH}")
    inside = text.strip()
    if inside[:1] + inside[-1:] in ("[]", "{}") or (inside[:1] + inside[-1:] == "()" and _split(inside) == [inside]):
        inside = inside[1:-1].strip()
    if inside == "...":
        return None
    if _TIMES_FORM.fullmatch(inside):
        return [part.strip() for part in re.split(r"[x\u00d7]", inside)]
    parts = _split(inside.removesuffix(",")) if inside else []
    for part in parts:
        # A typing slip must not pass for the name of a symbol.
        is_name = re.fullmatch(r"[^\W\d][\w .:/]*", part) and not re.search(r"x\d+x|\s\d", part)
        if not (is_name or re.fullmatch(r"\?|[0-9]{0,19}\s*\.\.\s*[0-9]{0,19}", part) or _is_formula(part)):
            raise UsageError(f"cannot read {part!r} in the shape {text!r}; expected one such as N,3,224,224")
    return ["?" if part == "None" else part for part in parts]


def _is_formula(text: str) -> bool:
    return not text.isidentifier() and parse_formula(text) is not None


def _split(text: str) -> list[str]:
    parts, start, depth = [], 0, 0
    for match in _TOP_LEVEL_COMMA.finditer(text):
        depth += {"(": 1, ")": -1, ",": 0}[match[0]]
        if match[0] == "," and not depth:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    return [*parts, text[start:].strip()]
