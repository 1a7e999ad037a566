"""Parts of axes are followed through random reshapes, and compared with where numpy puts labelled elements."""

import itertools
import math
import random

import numpy as np
import pytest

import opgraph as og
from opgraph.graph.sub_axes import SubAxis, axes_spanned, locate_sub_axis, reshape_factors, split_sub_axis


def random_shape(rng, factors):
    """Return a shape that groups these factors in some order, with a few axes of size 1."""
    shape = [1] * rng.randint(1, 4)
    for factor in factors:
        shape[rng.randrange(len(shape))] *= factor
    return tuple(shape)


def random_reshapes(count, is_empty=False):
    rng = random.Random(0)
    for _ in range(count):
        factors = rng.choices([2, 2, 3, 5], k=rng.randint(0, 4)) + [0] * is_empty
        yield random_shape(rng, factors), random_shape(rng, factors)


def parts_of(shape):
    for axis, axis_size in enumerate(shape):
        if axis_size == 0:
            yield SubAxis(axis, 1, 0)
        for outer, size in itertools.product(range(1, axis_size + 1), repeat=2):
            if axis_size % (outer * size) == 0:
                yield SubAxis(axis, outer, size)


def labels(part, shape):
    """Return a tensor in which each element is its own index into the part."""
    axis, outer, size = map(int, part)
    along_axis = np.indices((outer, size, shape[axis] // (outer * size)))[1].ravel()
    return along_axis[np.indices(shape)[axis]]


def holds_same_elements(part, source, other, target):
    return np.array_equal(labels(part, source).reshape(target), labels(other, target))


def test_a_part_is_located_exactly_if_one_axis_holds_it():
    for source, target in random_reshapes(60):
        for part in parts_of(source):
            same_size = [other for other in parts_of(target) if other.size == part.size]
            matches = [other for other in same_size if holds_same_elements(part, source, other, target)]
            if part.size == 1:  # Its labels are all 0, so only the sizes that come before it tell where it is.
                matches = [other for other in matches if other.position(target) == part.position(source)]
            assert locate_sub_axis(part, source, target) in (matches or [None]), (part, source, target)


def test_the_pieces_of_a_part_make_it_up_and_keep_their_elements():
    for source, target in random_reshapes(100):
        for part in parts_of(source):
            index = 0
            for start, end in split_sub_axis(part, source, target):
                index = index * start.size + labels(start, source)
                assert end is None or holds_same_elements(start, source, end, target), (part, source, target)
            assert np.array_equal(index, labels(part, source))


def test_a_part_spans_the_axes_along_which_its_index_changes():
    for source, target in random_reshapes(100):
        for part in parts_of(source):
            index = labels(part, source).reshape(target)
            changing = [axis for axis in range(len(target)) if np.diff(index, axis=axis).any()]
            assert axes_spanned(part.position(source), part.size, target) == changing, (part, source, target)


def test_the_factors_of_a_reshape_cover_both_shapes_and_keep_their_elements():
    for source, target in random_reshapes(200):
        factors = reshape_factors(list(map(og.dim, source)), list(map(og.dim, target)))
        assert math.prod(int(factor.size) for factor in factors) == math.prod(source)
        for factor in factors:
            indices = []
            for parts, shape in (factor.source, source), (factor.target, target):
                sizes = [int(part.size) for part in parts]
                indices.append(np.ravel_multi_index([labels(part, shape).ravel() for part in parts], sizes))
            assert np.array_equal(*indices), (source, target)


def fits(part, shape):
    axis, outer, size = map(int, part)
    return outer * size * int(SubAxis(axis, outer, size).rest(shape)) == shape[axis] and (size == 0) == (
        shape[axis] == 0
    )


def test_in_an_empty_tensor_a_part_goes_only_to_an_axis_that_has_room_for_it():
    for source, target in random_reshapes(200, is_empty=True):
        for part in parts_of(source):
            assert locate_sub_axis(part, source, source) == part
            for start, end in split_sub_axis(part, source, target):
                assert fits(start, source) and (end is None or fits(end, target)), (part, source, target)
        for factor in reshape_factors(list(map(og.dim, source)), list(map(og.dim, target))):
            assert all(fits(part, source) for part in factor.source), (source, target)
            assert all(fits(part, target) for part in factor.target), (source, target)
            assert not factor.is_common or factor.source[0].size == factor.target[0].size


@pytest.mark.parametrize(
    "source, target",
    [
        ("N, T, 6", "N*T, 2, 3"),
        ("2*N, T", "N, 2, T"),
        ("N*T, 4", "N, 2*T, 2"),
        ("N, T, 2", "T, N, 2"),
        ("N, 6", "3*N, 2"),
    ],
)
def test_what_holds_for_formulas_holds_at_all_sizes(source, target):
    source, target = ([og.dim(text) for text in shape.split(", ")] for shape in (source, target))
    for axis, size in enumerate(source):
        pieces = split_sub_axis(SubAxis(axis, og.dim(1), size), source, target)
        for (start, end), n, t in itertools.product(pieces, [1, 2, 3], [1, 2, 5]):
            if end is not None:
                cases = start, source, end, target
                at_sizes = [tuple(og.dim(x).evaluate({"N": n, "T": t}) for x in case) for case in cases]
                assert holds_same_elements(*at_sizes)
