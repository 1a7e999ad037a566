"""How far two results are apart, and how far they may be."""

import math
import zlib
from typing import NamedTuple

import attrs
import numpy as np

from opgraph.types import Array
from opgraph.types.element_type import element_type_from_numpy

_RELATIVE_ERROR = 1e-3  # of the element itself
_ABSOLUTE_ERROR = 1e-5  # of the tensor's scale
_NARROW_FLOAT_FACTOR = 100  # for floats of 16 bits or fewer
_FLOAT16_RELATIVE_ERROR = 0.02
_OUTLIER_FACTOR = 100


@attrs.frozen
class Difference:
    """How one tensor differs between two models.

    `error` is the greatest difference between two elements, and `relative` is the greatest as a share of the first
    result's largest element. Outliers, such as the -1e9 of a mask, do not count as the largest for the other elements.

    `mismatch` says how the results differ if their numbers cannot be compared; both figures are then infinite.
    `is_ill_conditioned` means that the difference is tolerated only because the first model's own result changes as
    much when its inputs change by a rounding error.
    """

    tensor: str
    error: float
    relative: float
    is_tolerated: bool
    mismatch: str = ""
    is_ill_conditioned: bool = False

    def __str__(self) -> str:
        if self.mismatch:
            return f"{self.tensor!r} differs: {self.mismatch}"
        return f"{self.tensor!r} differs by up to {self.error:.3g}, a relative error of {self.relative:.3g}"


def severity(found: Difference) -> tuple[bool, bool, float]:
    """A key that sorts the difference most worth reporting last."""
    return not found.is_tolerated, not found.is_ill_conditioned, found.relative


class Result(NamedTuple):
    """A tensor, a sequence or a map in one form: a description of its type and shape, and its elements in a row."""

    form: str
    elements: Array
    scales: Array | float
    """The size against which each element's error is measured: one number for each tensor of a sequence."""

    @property
    def is_float(self) -> bool:
        return self.elements.dtype.kind == "c" or element_type_from_numpy(self.elements.dtype).is_float

    @property
    def is_text(self) -> bool:
        return bool(self.elements.dtype == object)

    def numbers(self) -> Array:
        """The elements in double precision. Each string becomes a number that stands for it."""
        if self.is_text:
            return np.array([zlib.crc32(str(text).encode()) for text in self.elements], np.float64)
        return self.elements.astype(np.complex128 if self.elements.dtype.kind == "c" else np.float64)

    def allowed_error(self, tolerance: float | None, scales: Array | float | None = None) -> Array:
        """By how much another result may differ in each element. `scales` replaces the result's own."""
        if self.is_text or (tolerance is None and not self.is_float):
            return np.zeros(self.elements.shape)
        sizes = np.nan_to_num(np.abs(self.numbers()), nan=0, posinf=0)
        scales = self.scales if scales is None else scales
        if tolerance is not None:
            return np.asarray(tolerance * np.maximum(sizes, scales))
        factor = 1 if self.elements.itemsize > 2 else _NARROW_FLOAT_FACTOR
        relative = _FLOAT16_RELATIVE_ERROR if self.elements.dtype == np.float16 else factor * _RELATIVE_ERROR
        return np.asarray(relative * sizes + factor * _ABSOLUTE_ERROR * scales)

    def largest_element(self) -> float:
        return float(_finite_sizes(self.elements).max(initial=0))


def result_of(data: object) -> Result:
    """Bring anything that a runtime returns into one form."""
    if isinstance(data, np.ndarray | np.generic):
        elements = np.asarray(data).ravel()
        elements = elements.astype(object) if elements.dtype.kind in "US" else elements
        return Result(f"{element_type_from_numpy(elements.dtype)}{list(np.shape(data))}", elements, _scale(elements))
    if isinstance(data, dict):
        keys = sorted(data)
        values = result_of(np.array([data[key] for key in keys]))
        return values._replace(form=f"a map with the keys {keys}")
    if not isinstance(data, list):
        return Result("absent" if data is None else repr(data), np.zeros(0), 0)
    items = [result_of(item) for item in data]
    if not items:
        return Result("an empty sequence", np.zeros(0), 0)
    forms = [item.form for item in items]
    contents = f"each {forms[0]}" if len(set(forms)) == 1 else ", ".join(forms)
    scales = np.concatenate([np.broadcast_to(item.scales, item.elements.shape) for item in items])
    return Result(f"a sequence of {len(items)} ({contents})", np.concatenate([x.elements for x in items]), scales)


def _finite_sizes(elements: Array) -> Array:
    if elements.dtype == object:
        return np.zeros(0)
    sizes = np.abs(elements if elements.dtype.kind == "c" else elements.astype(np.float64))
    return np.asarray(sizes[np.isfinite(sizes)])


def _scale(elements: Array) -> float:
    """The size of the largest element, leaving out outliers, beside which any error in the others would look small.

    Elements of size 1 or less are never outliers, since the small values beside them may be mere rounding residue.
    """
    sizes = _finite_sizes(elements)
    largest = float(sizes.max(initial=0))
    if largest <= 1:
        return largest
    sizes = np.sort(sizes[sizes > 0])
    at_least_one = np.maximum(sizes, 1)
    gaps = np.flatnonzero(at_least_one[1:] / _OUTLIER_FACTOR > at_least_one[:-1])
    ordinary = sizes[: gaps[0] + 1] if gaps.size else sizes
    small = float(ordinary[ordinary.size // 10])
    return max(1.0, min(float(ordinary[-1]), _OUTLIER_FACTOR * small))


def distances(a: Result, b: Result) -> Array:
    """How far apart the elements of two results of one form are. It is infinite where only one is NaN or infinite."""
    with np.errstate(all="ignore"):
        are_equal = a.elements == b.elements
        if a.is_text:
            return np.where(are_equal, 0, math.inf)
        x, y = a.numbers(), b.numbers()
        apart = np.abs(x - y)
    if not a.is_float:
        apart = np.maximum(apart, 1)  # a double cannot tell large integers apart
    are_equal |= np.isnan(x) & np.isnan(y)
    return np.where(are_equal, 0, np.where(np.isnan(apart), math.inf, apart))


def difference(name: str, a: Result, b: Result, allowed: Array) -> Difference:
    """Compare two results. `allowed` is the error that is tolerated in each element."""
    if a.form != b.form:
        return Difference(name, math.inf, math.inf, False, f"it is {b.form}, not {a.form}")
    apart = distances(a, b)
    error, is_tolerated = float(apart.max(initial=0)), bool((apart <= allowed).all())
    if not error:
        return Difference(name, 0, 0, True)
    if error == math.inf:
        mismatch = "it has other strings" if a.is_text else "its NaNs or infinities lie elsewhere"
        return Difference(name, error, error, is_tolerated, mismatch)
    differing = apart > 0
    with np.errstate(all="ignore"):
        relative = apart[differing] / np.maximum(np.abs(a.numbers()), a.scales)[differing]
    return Difference(name, error, float(relative.max()), is_tolerated)
