"""The commands stay linear in the number of input symbols, and their shortcuts agree with slow, obvious loops."""

import itertools
import random
import sys

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from opgraph.analysis.costs.memory import MemoryChange
from opgraph.analysis.costs.peak import PeakCandidates
from opgraph.cli import main
from opgraph.dims import at_least, equal, prove
from opgraph.dims.solver import SizeSet


def unshuffled(prefix, count):
    """Each input has its own batch size, and two sides that must be even."""
    inputs = [
        og.parameter(f"x{i}", "float32", [f"{prefix}N{i}", 1, f"{prefix}H{i}", f"{prefix}W{i}"]) for i in range(count)
    ]
    return og.Graph(inputs, [ops.DepthToSpace(blocksize=2)(ops.SpaceToDepth(blocksize=2)(x)) for x in inputs])


def tied_to_the_first(prefix, count):
    """All inputs must be as long as the first."""
    inputs = [og.parameter(f"x{i}", "float32", [1, f"{prefix}L{i}"]) for i in range(count)]
    return og.Graph(inputs, [ops.Concat(axis=0)(inputs[0], x) for x in inputs[1:]])


def caches(prefix, count):
    """Each input is a decoder's cache with a length of its own."""
    new = og.parameter("new", "float32", ["batch", f"{prefix}new", 4])
    inputs = [og.parameter(f"x{i}", "float32", ["batch", f"{prefix}past{i}", 4]) for i in range(count)]
    return og.Graph([new, *inputs], [ops.Relu()(ops.Concat(axis=1)(x, new)) for x in inputs])


def count_calls(arguments):
    """Return how many Python functions a command calls."""
    calls = itertools.count()
    sys.setprofile(lambda frame, event, _: event == "call" and next(calls))
    try:
        main(arguments)
    finally:
        sys.setprofile(None)
    return next(calls)


@pytest.mark.parametrize(
    ("command", "build", "count"),
    [
        ("info", unshuffled, 10),
        ("info", tied_to_the_first, 40),
        ("info", caches, 20),
        ("sizes", unshuffled, 6),
        ("sizes --set", unshuffled, 6),
        ("pad", unshuffled, 4),
    ],
)
def test_calls_grow_in_proportion_to_the_symbols(command, build, count, tmp_path, capsys):
    def calls_at(input_count):
        # The symbols get names that no other run has, so that nothing about them is memoized yet.
        graph = build(f"{command[0]}{len(command)}_{input_count}_", input_count)
        og.save(graph, tmp_path / "model.onnx")
        name, *options = command.split()
        if options:
            options.append(",".join(f"{symbol}=7" for symbol in graph.symbols))
        if name == "pad":
            options.append(str(tmp_path / "padded.onnx"))
        return count_calls([name, str(tmp_path / "model.onnx"), *options])

    calls_at(2)  # This imports what the command needs.
    small, large = calls_at(count), calls_at(4 * count)
    assert not capsys.readouterr().err
    assert large < 4.4 * small


def test_distinct_sizes_of_many_symbols_are_valid_and_stay_small():
    valid = og.valid_sizes(unshuffled("", 80))
    sizes = valid.typical(batch=2, distinct=True)
    assert valid.accepts(sizes) and len(set(sizes.values())) == 240
    assert max(sizes.values()) < 4 * 224


def test_the_members_near_a_size_are_those_of_a_plain_search():
    rng = random.Random(0)
    for _ in range(300):
        start, period = rng.randrange(6), rng.randint(1, 5)
        upper = rng.choice([float("inf"), rng.randrange(40)])
        sizes = SizeSet(rng.randrange(9), upper, start, period, rng.getrandbits(start + period)).tightened()
        members = list(filter(sizes.has, range(150)))
        size, count = rng.randrange(45), rng.randint(1, 6)
        below, above = [m for m in members if m <= size][-count:], [m for m in members if m >= size][:count]
        assert sizes.near(size, count).tolist() == sorted({*below, *above})
        outward = sorted(filter(None, members), key=lambda member: (abs(member - size), -member))
        assert list(itertools.islice(sizes.outward_from(size), count)) == outward[:count]


def test_the_members_near_a_size_stay_within_int64():
    assert SizeSet().near(2**63 - 1, 2).tolist() == [2**63 - 2, 2**63 - 1]
    assert SizeSet(period=4).near(2**63 - 1, 1).tolist() == [2**63 - 4]


def test_the_peak_is_that_of_a_replay_at_given_sizes():
    rng = random.Random(0)
    units = [og.symbol(f"S{i}") for i in range(40)]
    for _ in range(10):
        steps, live = [], []
        for _ in range(80):
            allocated = [rng.choice(units) * rng.randint(1, 3) for _ in range(rng.randrange(3))]
            live += allocated
            freed = [live.pop(rng.randrange(len(live))) for _ in range(min(rng.randrange(3), len(live)))]
            steps.append(MemoryChange(allocated, freed))
        candidates = PeakCandidates(steps)
        sizes = {str(unit): rng.choice([1, 10, 1000]) for unit in units}
        in_use = peak = 0
        for allocated, freed in steps:
            in_use += sum(size.evaluate(sizes) for size in allocated)
            peak = max(peak, in_use)
            in_use -= sum(size.evaluate(sizes) for size in freed)
        assert candidates.highest_at(sizes).evaluate(sizes) == peak
        assert max(total.evaluate(sizes) for total in candidates) == peak


def test_a_symbol_without_relations_does_not_hide_what_relations_prove():
    a, b, free = map(og.symbol, ["A", "B", "F"])
    given = [at_least(3, b), at_least(b, a), at_least(free, 8)]
    assert prove(equal(free // 2, a), given) is False
    assert prove(at_least(free // 2, a), given) is True
    assert prove(equal(free // 4, a), given) is None


def test_a_padded_model_with_many_inputs_gives_back_each_input():
    graph = unshuffled("", 6)
    og.accept_any_size(graph)
    arrays = [np.random.default_rng(i).random((1, 1, 1 + i, 7 - i), "f") for i in range(6)]
    results = og.evaluate(graph, {f"x{i}": array for i, array in enumerate(arrays)})
    for array, result in zip(arrays, results.values(), strict=True):
        np.testing.assert_array_equal(result, array)
