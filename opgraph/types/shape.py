"""Shapes of which any part may be unknown, and reading them from text.

Each dim of a shape is a `Dim`: an integer, a formula of named symbols such as `2*H + 1`, or an anonymous dim, of which
only an interval is known and which prints as `?` or `1..8`. The first two kinds count as *known* (`Dim.is_known`),
and only an integer is *static*. The rank itself may be unknown too.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeAlias, TypeVar, overload

from opgraph.arguments import wrong_kind_error
from opgraph.dims import Dim, at_least, broadcast, dim, equal, interval, prove, symbol
from opgraph.dims.atoms import INF, Origin
from opgraph.dims.expr import ONE, dim_latex
from opgraph.dims.keys import SymbolLike, by_name
from opgraph.dims.parser import MAX_FORMULA_LENGTH, DimLike, parse_formula
from opgraph.errors import LimitError, ShapeError, UsageError

MAX_RANK = 64  # numpy's limit
_T = TypeVar("_T")
_PARENTHESIS_OR_COMMA = re.compile(r"[(),]")
# A shape may be typed as `1x3x224x224`. Its dims are then numbers, intervals or single capital letters.
_SIMPLE_DIM = r"(?:-?\d+|\?|\d*\.\.\d*|[A-Z])"
_X_SEPARATED_SHAPE = re.compile(rf"{_SIMPLE_DIM}(?:\s*[x\u00d7]\s*{_SIMPLE_DIM})+")
_NAME = re.compile(r"[^\W\d][\w .:/]*")
_INTERVAL = re.compile(r"\?|[0-9]{0,19}\s*\.\.\s*[0-9]{0,19}")
# Text such as `batchx3x224` or `N 3` is a shape with a typing slip, and must not pass for the name of one symbol.
_MISTYPED_SHAPE = re.compile(r"x\d+x|\s\d")

# Given the sizes of the symbols, this tells whether they are past a limit that a shape's formulas assume.
_LimitCheck: TypeAlias = Callable[[Mapping[str, int]], bool]


class UnknownRankError(ShapeError):
    """The dims of a shape of unknown rank were asked for.

    Inference catches this error when a shape rule raises it, and gives the node's outputs an unknown rank. So a rule
    need not test for that case.
    """


class PartialShape:
    """The shape of a tensor: an immutable sequence of dims, or a shape of unknown rank.

    The class and its methods are named after nGraph's. A shape compares equal to a list of anything that `og.dim`
    takes.

    Args:
        dims: The dims, each in any form that `og.dim` takes; or text such as `"[N, 3, ?, 1..8]"` or `"1x3x224x224"`; or
            None for an unknown rank.

    Raises:
        UsageError: If `dims` cannot be read as a shape.
        LimitError: If there are more than 64 dims.

    Attributes:
        known_dims: The dims, or None if the rank is unknown.

    Example:
        >>> shape = og.PartialShape("[N, 3, 2*H]")
        >>> shape.rank, shape == ["N", 3, "2*H"]
        (3, True)
        >>> shape.evaluate({"N": 1, "H": 5})
        (1, 3, 10)
    """

    __slots__ = ("_exceeds_limit", "known_dims")
    known_dims: tuple[Dim, ...] | None
    _exceeds_limit: _LimitCheck | None

    def __init__(self, dims: ShapeLike = None) -> None:
        self._exceeds_limit = None
        if isinstance(dims, str):
            dims = _parse(dims)
        if isinstance(dims, PartialShape):
            self.known_dims = dims.known_dims
        elif dims is None or (isinstance(dims, Iterable) and not isinstance(dims, dict | set)):
            self.known_dims = None if dims is None else tuple(map(dim, dims))
        else:
            raise UsageError(f"expected a list of dims for a shape, found {dims!r}")
        if self.known_dims and len(self.known_dims) > MAX_RANK:
            raise LimitError(f"rank {len(self.known_dims)} is past the limit of {MAX_RANK}")

    @classmethod
    def _of(cls, dims: tuple[Dim, ...] | None, exceeds_limit: _LimitCheck | None = None) -> PartialShape:
        """Make a shape from dims that need no conversion or check, which is faster than the constructor."""
        shape = cls.__new__(cls)
        shape.known_dims, shape._exceeds_limit = dims, exceeds_limit
        return shape

    @property
    def rank(self) -> int | None:
        """The number of dims, or None if that is unknown."""
        return None if self.known_dims is None else len(self.known_dims)

    @property
    def dims(self) -> tuple[Dim, ...]:
        """The dims. Raises `ShapeError` if the rank is unknown."""
        if self.known_dims is None:
            raise UnknownRankError("the rank is unknown")
        return self.known_dims

    @property
    def is_static(self) -> bool:
        """Whether the rank is known and every dim is an integer."""
        return self.known_dims is not None and all(d.value is not None for d in self.known_dims)

    def evaluate(self, sizes: Mapping[SymbolLike, int]) -> tuple[int | None, ...]:
        """Return the dims as integers, for the given sizes of the symbols.

        Args:
            sizes: The size of each symbol. A key is a name, a sympy symbol or a dim that is one symbol.

        Returns:
            One item for each dim, which is None if the dim depends on a symbol that `sizes` lacks. The formulas
            inferred for a value may assume limits on the sizes (see docs/limits.md); past such a limit, every item is
            None.
        """
        if self._exceeds_limit is not None and self._exceeds_limit(by_name(sizes)):
            return (None,) * len(self.dims)
        return tuple(d.evaluate(sizes) for d in self.dims)

    def compatible(self, other: ShapeLike) -> bool:
        """Return False if the ranks differ or some pair of dims provably differs, and True otherwise."""
        other = PartialShape(other)
        if self.known_dims is None or other.known_dims is None:
            return True
        return self.rank == other.rank and all(map(_may_be_equal, self, other))

    def merge(self, other: ShapeLike) -> PartialShape:
        """Return all that is known of a tensor that has both this shape and the other.

        Raises:
            ShapeError: If the shapes are not compatible.

        Example:
            >>> og.PartialShape("[?, 3]").merge("[N, ?]")
            [N, 3]
        """
        other = PartialShape(other)
        if not self.compatible(other):
            raise ShapeError(f"shapes {self} and {other} are not compatible")
        if self.known_dims is None or other.known_dims is None:
            return other if self.known_dims is None else self
        return self._of(tuple(map(_merge, self, other)))

    def refines(self, other: ShapeLike) -> bool:
        """Return whether every tensor of this shape provably has the other shape too, as `[2, 3]` refines `[?, 3]`."""
        other = PartialShape(other)
        if self.known_dims is None or other.known_dims is None:
            return other.known_dims is None
        return self.rank == other.rank and all(map(_refines, self, other))

    def relaxes(self, other: ShapeLike) -> bool:
        """Return whether the other shape refines this one."""
        return PartialShape(other).refines(self)

    def broadcast_merge(self, other: ShapeLike) -> PartialShape:
        """Return the shape that this one and the other broadcast to, by numpy's rules.

        Raises:
            ShapeError: If the shapes provably do not broadcast.
        """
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
        try:
            return self._of(self.dims[index], self._exceeds_limit) if isinstance(index, slice) else self.dims[index]
        except TypeError:
            expected = "an integer or a slice of integers"
            raise wrong_kind_error(index, "an index into a shape", expected, "shape[0] or shape[2:]") from None

    @overload
    def __add__(self, other: PartialShape) -> PartialShape: ...
    @overload
    def __add__(self, other: list[_T]) -> list[Dim | _T]: ...
    @overload
    def __add__(self, other: tuple[_T, ...]) -> tuple[Dim | _T, ...]: ...
    def __add__(self, other: object) -> object:
        """Concatenate. With a list or a tuple, the result is a list or a tuple, whose items stay as they were written.

        So the -1 in `x.shape[:2] + [-1]` is still a -1 when it reaches a Reshape. A shape would make it an unknown dim.
        """
        if isinstance(other, PartialShape):
            checks = [shape._exceeds_limit for shape in (self, other) if shape._exceeds_limit is not None]
            dims = PartialShape(self.dims + other.dims).dims  # The constructor checks the rank.
            return self._of(dims, lambda sizes: any(check(sizes) for check in checks))
        if isinstance(other, list):
            return [*self, *other]
        return (*self, *other) if isinstance(other, tuple) else NotImplemented

    @overload
    def __radd__(self, other: list[_T]) -> list[Dim | _T]: ...
    @overload
    def __radd__(self, other: tuple[_T, ...]) -> tuple[Dim | _T, ...]: ...
    def __radd__(self, other: object) -> object:
        if isinstance(other, list):
            return [*other, *self]
        return (*other, *self) if isinstance(other, tuple) else NotImplemented

    def _key(self) -> tuple[Dim | str, ...] | None:
        """Return the form of the dims that equality and hashing use."""
        return None if self.known_dims is None else tuple(_comparison_key(d) for d in self.known_dims)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, list | tuple):
            try:
                other = PartialShape(other)
            except UsageError:
                return False
        if not isinstance(other, PartialShape):
            return False
        # If the keys differ, the dims themselves are compared. Inside a custom op's shape rule, that raises an error
        # where the answer depends on the sizes, instead of letting the rule take a branch that may be wrong.
        return self._key() == other._key() or (self.rank == other.rank and self.known_dims == other.known_dims)

    def __hash__(self) -> int:
        # An anonymous dim's interval is left out, since a value reports tighter bounds than the equal formula has.
        return hash(tuple(None if isinstance(key, str) else key for key in self._key() or ()))

    def __reduce__(self) -> tuple[object, ...]:
        return PartialShape, (self.known_dims,)  # The limit check is dropped, as it refers to a whole model.

    def __repr__(self) -> str:
        return "[...]" if self.known_dims is None else format_dims(self.known_dims)

    def _repr_latex_(self) -> str:
        inside = r"\ldots" if self.known_dims is None else r",\ ".join(map(dim_latex, self.known_dims))
        return rf"$\left[{inside}\right]$"


ShapeLike: TypeAlias = PartialShape | Iterable[DimLike] | str | None


def limited_shape(dims: tuple[Dim, ...] | None, exceeds_limit: _LimitCheck) -> PartialShape:
    """Return a shape whose formulas are known not to hold at the sizes for which `exceeds_limit` returns True."""
    return PartialShape._of(dims, exceeds_limit)


def format_dims(dims: Iterable[object]) -> str:
    """Return the dims as text, such as `[N, 3]`."""
    return f"[{', '.join(map(str, dims))}]"


def pad_to_same_rank(shapes: list[tuple[Dim, ...]]) -> list[tuple[Dim, ...]]:
    """Return the shapes with leading ones added, so that all have the highest rank among them."""
    rank = max(map(len, shapes))
    return [(ONE,) * (rank - len(dims)) + dims for dims in shapes]


def _comparison_key(size: Dim) -> Dim | str:
    """Return what stands for a dim when shapes are compared.

    As in nGraph, two anonymous dims are equal if their intervals are. A named symbol is compared by its name alone, so
    that a shape with an `N` that is bounded, or is a sympy symbol, still equals `["N"]`.
    """
    if not size.is_known:
        return str(size)
    without_bounds = {}
    for variable in size.variables:
        is_named = variable.origin is Origin.INPUT
        if is_named and (variable.lower != 0 or variable.upper < INF or variable.source is not None):
            without_bounds[variable.name] = symbol(variable.name)
    return size.substitute(without_bounds)


def _may_be_equal(a: Dim, b: Dim) -> bool:
    """Return False if two dims provably differ. A value's dims may have tighter bounds than their formulas show."""
    return a.lower <= b.upper and b.lower <= a.upper and prove(equal(a, b)) is not False


def _merge(a: Dim, b: Dim) -> Dim:
    """Return the more informative of two dims that describe one size, or for two intervals their intersection."""
    # An integer is preferred to a formula, and a formula to an anonymous dim.
    if b.is_static and not a.is_static:
        return b
    if a.is_known:
        return a
    if b.is_known:
        return b
    (a_lower, a_upper), (b_lower, b_upper) = a.bounds, b.bounds  # A missing bound is None.
    uppers = [upper for upper in (a_upper, b_upper) if upper is not None]
    return interval(max(a_lower or 0, b_lower or 0, 0), min(uppers, default=None))


def _refines(a: Dim, b: Dim) -> bool:
    """Return whether `a` provably equals `b` or, if `b` is anonymous, lies within its interval."""
    if b.is_known:
        return bool(prove(equal(a, b)))
    lower, upper = b.bounds
    if lower is not None and lower > max(a.lower, 0) and not prove(at_least(a, lower)):
        return False
    return upper is None or a.upper <= upper or bool(prove(at_least(upper, a)))


def _parse(text: str) -> list[str] | None:
    """Return the text of each dim in a shape as users type it, or None for `...`, which is an unknown rank."""
    if len(text) > MAX_RANK * MAX_FORMULA_LENGTH:
        raise LimitError(f"a shape of {len(text)} characters is past the limit of {MAX_RANK * MAX_FORMULA_LENGTH}")
    inside = text.strip()
    ends = inside[:1] + inside[-1:]
    # In `(a + 1), (b + 1)` the outer parentheses belong to the dims, which shows in the comma between them.
    if ends in ("[]", "{}") or (ends == "()" and _split_dims(inside) == [inside]):
        inside = inside[1:-1].strip()
    if inside == "...":
        return None
    if _X_SEPARATED_SHAPE.fullmatch(inside):
        return [part.strip() for part in re.split(r"[x\u00d7]", inside)]
    parts = _split_dims(inside.removesuffix(",")) if inside else []
    for part in parts:
        is_name = _NAME.fullmatch(part) and not _MISTYPED_SHAPE.search(part)
        if not (is_name or _INTERVAL.fullmatch(part) or _is_formula(part)):
            raise UsageError(f"cannot read {part!r} in the shape {text!r}; expected one such as N,3,224,224")
    return ["?" if part == "None" else part for part in parts]


def _is_formula(text: str) -> bool:
    """Return whether the text is a number or a formula. A bare name is not, as `_parse` is stricter with those."""
    return not text.isidentifier() and parse_formula(text) is not None


def _split_dims(text: str) -> list[str]:
    """Split text at the commas that are outside parentheses, so that `N, max(a, b)` has two parts."""
    parts, start, depth = [], 0, 0
    for match in _PARENTHESIS_OR_COMMA.finditer(text):
        depth += {"(": 1, ")": -1, ",": 0}[match[0]]
        if match[0] == "," and not depth:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    return [*parts, text[start:].strip()]
