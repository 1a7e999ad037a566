"""How far two results are apart."""

import math

import attrs
import numpy as np

from ..passes import differ
from ..types import Datum, element_type_of


@attrs.frozen
class Difference:
    """Between two results. `error` is the greatest, and `relative` that over the first result's largest element.

    `mismatch` says how they differ if their numbers cannot be compared; both figures are then infinite.
    """

    tensor: str
    error: float
    relative: float
    is_tolerated: bool
    mismatch: str = ""

    def __str__(self) -> str:
        if self.mismatch:
            return f"{self.tensor!r} differs: {self.mismatch}"
        return f"{self.tensor!r} differs by up to {self.error:.3g}, which is {self.relative:.3g} of its largest element"


def difference(name: str, a: Datum, b: Datum, tolerance: float | None) -> Difference:
    """With a `tolerance`, that bounds `relative`. Without, only rounding is tolerated."""
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        items = (difference(name, x, y, tolerance) for x, y in zip(a, b))
        return max(items, key=severity, default=Difference(name, 0, 0, True))
    if not isinstance(a, np.ndarray) or not isinstance(b, np.ndarray) or _form(a) != _form(b):
        return _without_figures(name, "" if _form(a) == _form(b) else f"it is {_form(b)}, not {_form(a)}")
    if np.array_equal(a, b):
        return Difference(name, 0, 0, True)
    if a.dtype == object:
        return _without_figures(name, "it has other strings")
    wide = np.complex128 if a.dtype.kind == "c" else np.float64
    x, y = a.astype(wide), b.astype(wide)
    finite = np.isfinite(x) & np.isfinite(y)
    if not np.array_equal(x[~finite], y[~finite], equal_nan=True):
        return _without_figures(name, "its NaNs or infinities lie elsewhere")
    with np.errstate(over="ignore"):
        error, largest = (float(np.abs(each).max(initial=0)) for each in (x[finite] - y[finite], x[finite]))
    if not error and element_type_of(a.dtype).is_integer:
        error = 1  # at least, beyond what a double holds
    relative = error / largest if largest else math.inf if error else 0.0
    return Difference(name, error, relative, not differ(a, b) if tolerance is None else relative <= tolerance)


def severity(found: Difference) -> tuple[bool, float]:
    return not found.is_tolerated, found.relative


def _without_figures(name: str, mismatch: str) -> Difference:
    error = math.inf if mismatch else 0.0
    return Difference(name, error, error, not mismatch, mismatch)


def _form(data: Datum) -> str:
    if isinstance(data, np.ndarray):
        return f"{element_type_of(data.dtype)}{list(data.shape)}"
    return f"a sequence of {len(data)}" if isinstance(data, list) else "absent" if data is None else type(data).__name__
