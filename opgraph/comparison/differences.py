"""Measures how far two models' results for one tensor are apart, and how far they may be.

A runtime returns tensors, sequences and maps. `flatten_result` brings them all into one form, a `FlatResult`, so that
the rest is elementwise arithmetic. The first model's result is called `expected`, and the second's `actual`.

By default, integers and strings must be equal. A float may be off by a share of its own magnitude, plus a much smaller
share of the tensor's *scale*, which is the magnitude of its largest element apart from outliers. The second part is
needed because a small element is often the difference of large ones, and has their rounding errors.
"""

import math
import re
import zlib
from typing import NamedTuple

import attrs
import numpy as np

from opgraph.types import Array
from opgraph.types.element_type import element_type_from_numpy

# The default tolerance.
_RELATIVE_ERROR = 1e-3  # As a share of the element itself.
_ABSOLUTE_ERROR = 1e-5  # As a share of the tensor's scale.
_NARROW_FLOAT_FACTOR = 100  # Floats of 16 bits or fewer may be off by this many times as much.
_FLOAT16_RELATIVE_ERROR = 0.02  # float16 is the most precise of those, and has a tighter limit.

_OUTLIER_FACTOR = 100  # An element is an outlier if it is this many times as large as the ordinary ones.

_FLOAT_TYPE_NAME = re.compile(r"\bb?float\d\w*(?=\[)")


@attrs.frozen
class Difference:
    """How one tensor differs between two models.

    Attributes:
        tensor: The tensor's name in the first model.
        error: The greatest difference between two corresponding elements.
        relative: The greatest difference as a share of the first result's largest element. Outliers, such as the -1e9
            of a mask, do not count as the largest for the other elements.
        is_tolerated: Whether the two results count as equal.
        mismatch: How the results differ if their numbers cannot be compared, as when their shapes differ. Both `error`
            and `relative` are then infinite.
        is_ill_conditioned: Whether the difference is tolerated only because the first model's own result changes as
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


def severity(difference: Difference) -> tuple[bool, bool, float]:
    """Return a sort key that is greatest for the difference that is most worth reporting."""
    return not difference.is_tolerated, not difference.is_ill_conditioned, difference.relative


class FlatResult(NamedTuple):
    """A tensor, a sequence or a map, with all its elements in one row.

    Attributes:
        type_text: The type and shape in words, such as `float32[2, 3]`.
        elements: A one-dimensional array. Strings have the dtype `object`.
        scales: The scale against which errors are measured. It is one number for a tensor or a map. For a sequence it
            is an array that gives each element the scale of its own tensor.
    """

    type_text: str
    elements: Array
    scales: Array | float

    @property
    def layout(self) -> str:
        """The `type_text` with all float types alike. Results can be compared element by element if this is equal."""
        return _FLOAT_TYPE_NAME.sub("float", self.type_text)

    @property
    def is_float(self) -> bool:
        """Whether the elements are real or complex floats."""
        return _is_complex(self.elements) or element_type_from_numpy(self.elements.dtype).is_float

    @property
    def is_text(self) -> bool:
        return bool(self.elements.dtype == object)

    def numbers(self) -> Array:
        """Return the elements in double precision. Each string becomes its checksum."""
        if self.is_text:
            return np.array([zlib.crc32(str(text).encode()) for text in self.elements], np.float64)
        return self.elements.astype(np.complex128 if _is_complex(self.elements) else np.float64)

    def allowed_error(self, tolerance: float | None, scales: Array | float | None = None) -> Array:
        """Return by how much another result may differ from this one, for each element.

        Args:
            tolerance: The allowed share of the scale, or of the element where that is larger. None gives the default.
            scales: A scale to use in place of the result's own.
        """
        if self.is_text or (tolerance is None and not self.is_float):
            return np.zeros(self.elements.shape)
        magnitudes = np.nan_to_num(np.abs(self.numbers()), nan=0, posinf=0)
        if scales is None:
            scales = self.scales
        if tolerance is not None:
            return np.asarray(tolerance * np.maximum(magnitudes, scales))
        factor = 1 if self.elements.itemsize > 2 else _NARROW_FLOAT_FACTOR
        relative = _FLOAT16_RELATIVE_ERROR if self.elements.dtype == np.float16 else factor * _RELATIVE_ERROR
        return np.asarray(relative * magnitudes + factor * _ABSOLUTE_ERROR * scales)

    def largest_element(self) -> float:
        """Return the greatest finite magnitude, even if it is that of an outlier."""
        return float(_finite_magnitudes(self.elements).max(initial=0))


def flatten_result(data: object, *, with_scales: bool = True) -> FlatResult:
    """Convert anything that a runtime returns: an array, a dict for a map, a list for a sequence, or None.

    Finding a tensor's scale takes a sort. Without `with_scales` that is saved, and the scale is 0.
    """
    if isinstance(data, np.ndarray | np.generic):
        elements = np.asarray(data).ravel()
        if elements.dtype.kind in "US":  # These are numpy's strings of fixed width.
            elements = elements.astype(object)
        type_text = f"{element_type_from_numpy(elements.dtype)}{list(np.shape(data))}"
        return FlatResult(type_text, elements, _scale(elements) if with_scales else 0)
    if isinstance(data, dict):
        keys = sorted(data)
        values = flatten_result(np.array([data[key] for key in keys]))
        return values._replace(type_text=f"a map with the keys {keys}")
    if isinstance(data, list):
        return _flatten_sequence([flatten_result(item) for item in data])
    return FlatResult("absent" if data is None else repr(data), np.zeros(0), 0)


def _flatten_sequence(items: list[FlatResult]) -> FlatResult:
    if not items:
        return FlatResult("an empty sequence", np.zeros(0), 0)
    type_texts = [item.type_text for item in items]
    contents = f"each {type_texts[0]}" if len(set(type_texts)) == 1 else ", ".join(type_texts)
    scales = np.concatenate([np.broadcast_to(item.scales, item.elements.shape) for item in items])
    elements = np.concatenate([item.elements for item in items])
    return FlatResult(f"a sequence of {len(items)} ({contents})", elements, scales)


def _is_complex(elements: Array) -> bool:
    return elements.dtype.kind == "c"


def _finite_magnitudes(elements: Array) -> Array:
    """Return the absolute values of the finite elements. Strings have none."""
    if elements.dtype == object:
        return np.zeros(0)
    magnitudes = np.abs(elements if _is_complex(elements) else elements.astype(np.float64))
    return np.asarray(magnitudes[np.isfinite(magnitudes)])


def _scale(elements: Array) -> float:
    """Return the largest magnitude apart from outliers, which would make the other elements' errors look small.

    The scale of `[0.5, 2, 3, -1e9]` is 3. Elements of magnitude 1 or less are never outliers, since the small values
    beside them may be mere rounding residue.
    """
    magnitudes = _finite_magnitudes(elements)
    largest = float(magnitudes.max(initial=0))
    if largest <= 1:
        return largest
    # All that lies above the first wide gap in the sorted magnitudes is an outlier.
    magnitudes = np.sort(magnitudes[magnitudes > 0])
    at_least_one = np.maximum(magnitudes, 1)
    gaps = np.flatnonzero(at_least_one[1:] / _OUTLIER_FACTOR > at_least_one[:-1])
    ordinary = magnitudes[: gaps[0] + 1] if gaps.size else magnitudes
    # Magnitudes may also spread widely without any gap, so the scale is kept within reach of the small ones.
    tenth_percentile = float(ordinary[ordinary.size // 10])
    return max(1.0, min(float(ordinary[-1]), _OUTLIER_FACTOR * tenth_percentile))


def element_errors(expected: FlatResult, actual: FlatResult) -> Array:
    """Return the absolute difference of each pair of elements, for two results of one `layout`.

    Two NaNs count as equal. The error is infinite for unequal strings, and where only one side is NaN or infinite.
    """
    with np.errstate(all="ignore"):
        if expected.is_text:
            return np.where(expected.elements == actual.elements, 0, math.inf)
        expected_numbers, actual_numbers = expected.numbers(), actual.numbers()
        are_equal = expected_numbers == actual_numbers if expected.is_float else expected.elements == actual.elements
        errors = np.abs(expected_numbers - actual_numbers)
    if not expected.is_float:
        errors = np.maximum(errors, 1)  # Large integers that differ may be equal as doubles.
    are_equal |= np.isnan(expected_numbers) & np.isnan(actual_numbers)
    errors = np.where(np.isnan(errors), math.inf, errors)
    return np.where(are_equal, 0, errors)


def compare_results(name: str, expected: FlatResult, actual: FlatResult, allowed: Array) -> Difference:
    """Return how two results for the named tensor differ. `allowed` is the error that is tolerated in each element."""
    if expected.layout != actual.layout:
        mismatch = f"it is {actual.type_text}, not {expected.type_text}"
        return Difference(name, math.inf, math.inf, is_tolerated=False, mismatch=mismatch)
    errors = element_errors(expected, actual)
    max_error = float(errors.max(initial=0))
    is_tolerated = bool((errors <= allowed).all())
    if not max_error:
        return Difference(name, 0, 0, is_tolerated=True)
    if max_error == math.inf:
        mismatch = "it has other strings" if expected.is_text else "its NaNs or infinities lie elsewhere"
        return Difference(name, math.inf, math.inf, is_tolerated, mismatch)
    differs = errors > 0
    with np.errstate(all="ignore"):
        relative_errors = errors[differs] / np.maximum(np.abs(expected.numbers()), expected.scales)[differs]
    return Difference(name, max_error, float(relative_errors.max()), is_tolerated)
