"""Pooling in numba. One axis at a time, on bands of rows that stay in the first-level cache.

Planes are `[depth, height, width]`. A table holds each output's first input, number of inputs, and step.
Inner loops use unsigned offsets into flat arrays, which is what lets LLVM vectorise them.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from numba.core import event

from opgraph.types import Array

_F = TypeVar("_F", bound=Callable[..., object])


_KERNELS: set[object] = set()


class _Notice(event.Listener):  # type: ignore[misc]
    """Explains the wait to someone at a terminal. numba says nothing to us when its cache has the kernel."""

    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"].py_func in _KERNELS and sys.stderr is not None and sys.stderr.isatty():
            print("opgraph: compiling a pooling kernel, once; OPGRAPH_FAST=0 avoids that", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Notice())


def _kernel(function: _F) -> _F:
    _KERNELS.add(function)
    return numba.njit(cache=True, nogil=True, error_model="numpy")(function)


def _inline(function: _F) -> _F:
    return numba.njit(forceinline=True, error_model="numpy")(function)


_BAND = 2048  # elements
_Index: TypeAlias = np.uint64 | Any
_U: Any = np.uint64  # unsigned indices spare numba its check for negative ones


@_inline
def _combine(a: float, b: float, is_max: bool) -> float:
    if is_max:
        return a if (a > b) | (a != a) else b
    return a + b


@_inline
def _merge_rows(flat: Array, offsets: Array, count: int, row: Array, left: _Index, width: _Index, is_max: bool) -> None:
    """Combine `count` input rows into `row`, up to three in each sweep."""
    a, b, c = offsets[0], offsets[min(1, count - 1)], offsets[min(2, count - 1)]
    if count == 1:
        for at in range(width):
            row[left + at] = flat[a + at]
    elif count == 2:
        for at in range(width):
            row[left + at] = _combine(flat[a + at], flat[b + at], is_max)
    else:
        for at in range(width):
            row[left + at] = _combine(_combine(flat[a + at], flat[b + at], is_max), flat[c + at], is_max)
    for done in range(3, count - 1, 2):
        a, b = offsets[done], offsets[done + 1]
        for at in range(width):
            row[left + at] = _combine(row[left + at], _combine(flat[a + at], flat[b + at], is_max), is_max)
    if count > 3 and count % 2 == 0:
        a = offsets[count - 1]
        for at in range(width):
            row[left + at] = _combine(row[left + at], flat[a + at], is_max)


@_inline
def _slide(row: Array, out: Array, length: _Index, kernel: int, stride: _Index, dilation: int, is_max: bool) -> None:
    one, two = _U(dilation), _U(2 * dilation)
    if kernel == 1:
        for at in range(length):
            out[at] = row[at * stride]
    elif kernel == 2:
        for at in range(length):
            out[at] = _combine(row[at * stride], row[at * stride + one], is_max)
    else:
        for at in range(length):
            first = at * stride
            out[at] = _combine(_combine(row[first], row[first + one], is_max), row[first + two], is_max)
    for tap in range(3, kernel - 1, 2):
        shift = _U(tap * dilation)
        for at in range(length):
            first = at * stride + shift
            out[at] = _combine(out[at], _combine(row[first], row[first + one], is_max), is_max)
    if kernel > 3 and kernel % 2 == 0:
        shift = _U((kernel - 1) * dilation)
        for at in range(length):
            out[at] = _combine(out[at], row[at * stride + shift], is_max)


@_inline
def _row_offsets(
    offsets: Array, shape: Sequence[int], plane: int, depths: Array, z: int, heights: Array, y: int
) -> int:
    count = 0
    for i in range(depths[1, z]):
        layer = plane * shape[1] + depths[0, z] + i * depths[2, z]
        for j in range(heights[1, y]):
            offsets[count] = (layer * shape[2] + heights[0, y] + j * heights[2, y]) * shape[3]
            count += 1
    return count


@_inline
def _pool(
    x: Array, result: Array, divisors: Array, tables: Sequence[Array], regular: Sequence[int], is_max: bool
) -> None:
    (depths, heights, widths), (kernel, stride, dilation, before) = tables, regular
    flat, out = x.reshape(-1), result.reshape(-1)
    (_, depth, height, width), (_, _, rows, length) = x.shape, result.shape
    identity = x.dtype.type(-np.inf if is_max else 0)
    # A row's pitch is a multiple of the stride, so that one long sweep slides the window along a band of rows.
    step = max(stride, 1)
    pitch = -(-max(before + width, length * stride + (kernel - 1) * dilation) // step) * step
    band = max(min(_BAND // pitch, rows), 1)
    merged = np.full((band + 1) * pitch + kernel * dilation, identity)
    slid, layer = np.empty(band * pitch, x.dtype), np.empty(height * width if depth > 1 else 0, x.dtype)
    offsets = np.empty(max(depths[1].max(), heights[1].max()) + 1, np.uint64)
    to = _U(0)
    for plane in range(x.shape[0]):
        start = to
        for z in range(result.shape[1]):
            layers, origin = depths[1, z], (plane * depth + depths[0, z]) * height * width
            if layers > 1:
                for i in range(layers):
                    offsets[i] = origin + i * depths[2, z] * height * width
                _merge_rows(flat, offsets, layers, layer, _U(0), _U(height * width), is_max)
            for first in range(0, rows, band):
                count = min(band, rows - first)
                for y in range(count):
                    taps, left = heights[1, first + y] if layers else 0, _U(y * pitch + before)
                    layer_start = origin if layers == 1 else 0
                    for j in range(taps):
                        offsets[j] = layer_start + (heights[0, first + y] + j * heights[2, 0]) * width
                    if not taps:
                        merged[left : left + _U(width)] = identity
                    elif layers > 1:
                        _merge_rows(layer, offsets, taps, merged, left, _U(width), is_max)
                    else:
                        _merge_rows(flat, offsets, taps, merged, left, _U(width), is_max)
                if stride == 1:  # a constant stride compiles to far better code
                    _slide(merged, slid, _U(count * pitch), kernel, _U(1), dilation, is_max)
                elif stride == 2 and dilation == 1:
                    _slide(merged, slid, _U(count * pitch // 2), kernel, _U(2), 1, is_max)
                elif stride:
                    _slide(merged, slid, _U(count * pitch // stride), kernel, _U(stride), dilation, is_max)
                for y in range(count):
                    source = _U(y * (pitch // step))
                    if stride:
                        for at in range(_U(length)):
                            out[to + at] = slid[source + at]
                    else:
                        _bins(merged, source, out, to, widths, is_max)
                    to += _U(length)
        for at in range(_U(divisors.size)):
            out[start + at] /= divisors[at]


@_inline
def _bins(row: Array, source: _Index, out: Array, to: _Index, widths: Array, is_max: bool) -> None:
    for at in range(widths.shape[1]):
        first = source + _U(widths[0, at])
        total = row[first]
        for tap in range(_U(1), _U(widths[1, at])):
            total = _combine(total, row[first + tap], is_max)
        out[to + _U(at)] = total


@_inline
def _pool_densely(x: Array, result: Array, divisors: Array, heights: Array, widths: Array, is_max: bool) -> None:
    """For small planes and stride 1: both passes are single sweeps over a padded copy of the plane."""
    flat, out = x.reshape(-1), result.reshape(-1)
    (_, _, height, width), (_, _, rows, length) = x.shape, result.shape
    (tall, down, top), (wide, across, left) = heights, widths
    pitch = max(left + width, length + (wide - 1) * across)
    size = (max(top + height, rows + (tall - 1) * down) + 2) * pitch
    padded = np.full(size, x.dtype.type(-np.inf if is_max else 0))
    first, second = padded.copy(), padded.copy()
    source, to = _U(0), _U(0)
    for _ in range(x.shape[0]):
        start = to
        for y in range(height):
            target = _U((top + y) * pitch + left)
            for at in range(_U(width)):
                padded[target + at] = flat[source + at]
            source += _U(width)
        slid, free, spare = padded, first, second
        for kernel, step in (tall, down * pitch), (wide, across):
            # Maxima may overlap, so each sweep triples the span that they cover.
            covered = 1
            while covered < kernel:
                taps = 3 if 3 * covered <= kernel else 2
                taps, gap = (taps, min(covered, kernel - covered)) if is_max else (kernel, 1)
                covered += (taps - 1) * gap
                _slide(slid, free, _U(rows * pitch + (kernel - covered) * step), taps, _U(1), gap * step, is_max)
                slid, free, spare = free, spare, free
        for y in range(rows):
            row = _U(y * pitch)
            for at in range(_U(length)):
                out[to + at] = slid[row + at]
            to += _U(length)
        for at in range(_U(divisors.size)):
            out[start + at] /= divisors[at]


@_kernel
def dense_maxima(x: Array, result: Array, unused: Array, heights: Array, widths: Array) -> None:
    _pool_densely(x, result, unused, heights, widths, True)


@_kernel
def dense_sums(x: Array, result: Array, divisors: Array, heights: Array, widths: Array) -> None:
    _pool_densely(x, result, divisors, heights, widths, False)


@_kernel
def maxima(x: Array, result: Array, unused: Array, depths: Array, heights: Array, widths: Array, *regular: int) -> None:
    _pool(x, result, unused, (depths, heights, widths), regular, True)


@_kernel
def sums(x: Array, result: Array, divisors: Array, depths: Array, heights: Array, widths: Array, *regular: int) -> None:
    _pool(x, result, divisors, (depths, heights, widths), regular, False)


@_kernel
def argmax(x: Array, result: Array, places: Array, depths: Array, heights: Array, widths: Array, *regular: int) -> None:
    """Each column's best row first, then the best column; ties go to the least position, and NaN beats all."""
    flat, out, found = x.reshape(-1), result.reshape(-1), places.reshape(-1)
    width, area = _U(x.shape[3]), x[0].size
    row, rows = np.zeros(x.shape[3], x.dtype), np.zeros(x.shape[3], np.int64)
    offsets = np.empty(depths[1].max() * heights[1].max() + 1, np.uint64)
    to = _U(0)
    for plane in range(x.shape[0]):
        for z in range(result.shape[1]):
            for y in range(result.shape[2]):
                for done in range(_row_offsets(offsets, x.shape, plane, depths, z, heights, y)):
                    offset = offsets[done]
                    place = np.int64(offset) - plane * area
                    for at in range(width):
                        new, old = flat[offset + at], row[at]
                        wins = (done == 0) | (new > old) | ((new != new) & (old == old))
                        row[at], rows[at] = (new if wins else old), (place + np.int64(at) if wins else rows[at])
                for column in range(result.shape[3]):
                    at, step = _U(widths[0, column] if widths[1, column] else 0), _U(widths[2, column])
                    best, where = row[at], rows[at]
                    for _ in range(1, widths[1, column]):
                        at += step
                        new, place = row[at], rows[at]
                        is_nan, was_nan = new != new, best != best
                        wins = (
                            (new > best) | (is_nan > was_nan) | (((new == best) | (is_nan & was_nan)) & (place < where))
                        )
                        best, where = (new if wins else best), where + (place - where) * wins
                    out[to], found[to] = best, where
                    to += _U(1)
