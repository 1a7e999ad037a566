"""Convolutions stream exactly, at both ends of the recording too."""

import pytest

from tests.transforms.stream.support import check_stream


@pytest.mark.parametrize(("pads", "delay"), [("[2, 0]", 0), ("[1, 1]", 1), ("[0, 0]", 2), ("[4, 5]", 0)])
def test_the_delay_is_what_the_window_reads_ahead(pads, delay):
    text = f"(float[N, 2, T] x, float[3, 2, 3] w) => (float[N, 3, ?] y) {{ y = Conv <pads = {pads}> (x, w) }}"
    assert check_stream(text, [1, 4], others={"N": 2}).outputs["y"].delay == delay


def test_branches_of_unequal_delay_meet_again():
    text = """(float[1, 2, T] x, float[2, 2, 3] w) => (float[1, 2, ?] y) {
        a = Conv <pads = [2, 2], dilations = [2]> (x, w) b = Sigmoid(a)
        c = Conv <pads = [1, 1]> (b, w) sum = Add(c, x)
        y = Conv <pads = [1, 1], strides = [2]> (sum, w) }"""
    check_stream(text, [2, 6])
