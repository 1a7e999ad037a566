"""A stream takes pieces of any length, and refuses wrong ones without losing its place."""

import numpy as np
import pytest

from opgraph.errors import EvaluationError, UsageError
from tests.support import assert_close, run_ort
from tests.transforms.stream.test_driver import CONV, TWO_RATES, noise, streamed


def test_pieces_of_any_length_in_buffers_that_are_reused():
    model, _, stream, step = streamed(CONV, 4)
    outputs = []

    def step_that_reuses_its_outputs(feeds):
        for array in outputs:
            array.fill(-1)
        outputs[:] = step(feeds)
        return outputs

    x, buffer = noise(2, 1, 23), np.empty((2, 1, 23), np.float32)
    runner, pieces = stream.start(step_that_reuses_its_outputs), []
    for piece in np.split(x, [0, 1, 3, 4, 4, 17], axis=2):
        buffer[..., : piece.shape[2]] = piece
        pieces += runner.push({"x": buffer[..., : piece.shape[2]]})
        buffer.fill(np.nan)
    pieces += runner.finish()
    assert [piece.shape[2] for piece in pieces] == [0, 0, 0, 3, 0, 12, 4, 4]
    assert_close(np.concatenate(pieces, 2), run_ort(model, {"x": x})[0], 1e-4, 1e-4)
    for late_call in runner.finish, lambda: runner.push({"x": x}):
        with pytest.raises(UsageError, match="has finished"):
            late_call()


def test_a_wrong_push_has_no_effect():
    model, _, stream, step = streamed(TWO_RATES, 4, symbol="L")
    x, fast, gain = noise(1, 1, 3), noise(1, 1, 6), noise(1)
    runner = stream.start(step)
    with pytest.raises(EvaluationError, match="'gain' is missing"):
        runner.push({"x": x, "fast": fast})
    assert runner.push({"x": x[..., :0], "fast": fast[..., :1], "gain": gain})[1] is None
    with pytest.raises(EvaluationError, match="does not accept L=1"):
        runner.finish()

    rest = {"x": x, "fast": fast[..., 1:]}
    for change, message in [
        ({"x": x[..., 1:]}, "L//2 = 2 in 'x', L = 6 in 'fast'"),
        ({"x": x.astype(float)}, "must have element type float32"),
        ({"x": noise(1, 2, 3)}, r"must have shape \[1, 1, \?\]"),
        ({"gain": gain + 1}, "must stay as in the first push"),
    ]:
        with pytest.raises(EvaluationError, match=message):
            runner.push(rest | change)
    (first, _), (last, twice) = runner.push(rest), runner.finish()
    expected = run_ort(model, {"x": x, "fast": fast, "gain": gain})
    np.testing.assert_allclose(np.concatenate([first, last], 2), expected[0], 1e-4, 1e-4)
    assert twice == expected[1]


def test_a_failed_step_ends_the_stream():
    runner = streamed(CONV, 4)[2].start(lambda feeds: [feeds["x"]])
    with pytest.raises(EvaluationError, match="expected 5 outputs"):
        runner.push({"x": noise(1, 1, 4)})
    with pytest.raises(UsageError, match="has failed"):
        runner.finish()
