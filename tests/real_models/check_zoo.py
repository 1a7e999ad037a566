"""These checks cover every model of the zoo and the largest classic networks. `make real-models` runs them."""

import pytest

from opgraph.cli import main
from tests.models import test_classic_networks as classic, zoo
from tests.support import SHARED, needs_shared

pytestmark = needs_shared


@pytest.mark.parametrize("check", [zoo.check_shapes_and_sizes, zoo.check_evaluation])
@pytest.mark.parametrize("name", zoo.PEERS)
def test_model(name, check):
    check(name)


@pytest.mark.parametrize("name", classic.HEAVY)
def test_classic_network(name, tmp_path):
    classic.check_infer_fold_and_run(name, tmp_path)
    classic.check_random_weights(name)


def test_simplify():
    left = sum(map(zoo.check_simplify, zoo.PEERS))
    best_of_other_tools = sum(min(peer["left"].values()) for peer in zoo.PEERS.values())
    print(f"\n{left} nodes are left, against {best_of_other_tools}")
    assert left <= 5200


@pytest.mark.parametrize("name", sorted(path.name.partition(".")[0] for path in SHARED.glob("zoo/*.onnx.gz")))
def test_screens_and_check(name, tmp_path, capsys, monkeypatch):
    zoo.check_screens(zoo.load(name)[0], tmp_path, capsys, monkeypatch)
    assert main(["simplify", str(tmp_path / "model.onnx"), str(tmp_path / "out.onnx"), "--check"]) == 0
