"""Each figure, at a few seeds, against the published numbers."""

import numpy as np
import pytest

from jaxlrl import papers
from jaxlrl.papers import comparison


@pytest.fixture
def table(tmp_path):
    def make(name, seeds):
        found = papers.reproduce(name, tmp_path, seeds)
        assert (tmp_path / f"{name}.png").stat().st_size > 10_000
        return found

    return make


def test_figure_1d(table):
    rates = table("lipschitz-1d", 12).xs(0.01, level="epsilon")
    assert rates["rho_Lip"].tolist() == pytest.approx([0, 0, 16, 82, 100], abs=9)
    assert rates["rho_Return"].tolist() == pytest.approx([1, 1, 1, 46, 152], abs=15)
    assert rates["rho_Speed-up"].loc[0.2] > 5


def test_figure_7(table):
    published = [[100] * 5, [100, 75, 50, 25, 0], [75, 60, 44, 24, 0], [44, 40, 32, 15, 0], [0] * 5]
    assert np.allclose(table("lipschitz-7", 10), published, atol=np.array([[0.01], [0.01], [10], [10], [0.01]]))


def test_negative_transfer(table):
    found = table("negative-transfer", 3)
    assert found.loc["Greedy on the table", "discounted_return"] == 0
    assert found.loc["LRMax", "final_regret"] == pytest.approx(0, abs=1e-5)


def test_maxqinit_figure_2(table):
    found = table("maxqinit-2", 50)
    order = ["belief", "average", "action prior", "uniform"]
    assert found["expected_value"]["Lava World"][order].is_monotonic_decreasing
    assert found["cumulative_reward"]["Octogrid"][order].tolist() == pytest.approx([0.9, 0.08, 0, 0.1], abs=0.02)
    assert found["cumulative_reward"]["Four Rooms", "belief"] == pytest.approx(1)


def test_maxqinit_figures_3_and_4(table):
    reward = table("maxqinit-3", 2)["reward"].unstack("agent")
    assert (reward["MaxQInit"] >= 0.95 * reward["Vmax"]).all()
    assert (reward["UO(M, Q*)"] > reward["Vmax"]).all()
    reward = table("maxqinit-4", 2)["reward"]
    assert (reward.iloc[1:] > 2 * reward["Vmax"]).all()


def test_the_comparison_on_two_families(table, monkeypatch):
    monkeypatch.setattr(
        comparison, "FAMILIES", {name: comparison.FAMILIES[name] for name in ("Corridor", "Random MDPs")}
    )
    regret = table("transfer-comparison", 2)["regret"].unstack("agent")
    assert (regret["Backup(valid)"] < 0.6 * regret["RMax"]).all()
    assert (regret["Backup(online)"] < 0.8 * regret["RMax"]).all()
