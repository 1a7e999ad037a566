"""Every model of the zoo that has symbolic sizes. Run by `make real-models`."""

import pytest

from tests import zoo
from tests.support import needs_shared

pytestmark = needs_shared


@pytest.mark.parametrize("check", [zoo.check_shapes_and_sizes, zoo.check_evaluation])
@pytest.mark.parametrize("name", zoo.PEERS)
def test_model(name, check):
    check(name)


def test_simplify():
    left = sum(map(zoo.check_simplify, zoo.PEERS))
    print(f"\n{left} nodes are left, against {sum(min(peer['left'].values()) for peer in zoo.PEERS.values())}")
    assert left <= 5200
