"""Grids of an agent's own, and sweeps over rules and learners."""

import numpy as np
import pytest
import xarray as xr

import jaxlrl as lrl
from jaxlrl import agents, analysis
from jaxlrl.agents import learners, transfer
from tests.experiment.folders import AGENTS, results

OWN = {"RMax": {"n_known": [1, 3]}, "LRMax": {"n_known": [3, 5], "d_max": [0.1, 0.2]}}


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_each_agent_runs_its_own_grid(tmp_path, written):
    found = results(2, over=OWN, out=tmp_path)
    assert len(written) == (2 + 4) * 2
    assert found["n_known"].values.tolist() == [1, 3, 5]
    for name, grid in OWN.items():
        own = found.sel(agent=[name], n_known=grid["n_known"])
        own = own if "d_max" in grid else own.sel(d_max=0.2, drop=True)
        xr.testing.assert_equal(own, results(2, agents={name: AGENTS[name]}, over=grid))
    assert found["reward"].sel(agent="RMax", n_known=5).isnull().all()
    xr.testing.assert_equal(lrl.load(tmp_path, lazy=True), found)


def test_tables_and_legends_show_only_the_settings_that_an_agent_has():
    found = results(2, over=OWN)
    table = analysis.summary(found)
    rows = [("RMax", 1, ""), ("RMax", 3, ""), *(("LRMax", n, d) for n in (3, 5) for d in (0.1, 0.2))]
    assert table.index.tolist() == rows
    cell = found["regret"].sel(agent="LRMax", n_known=5, d_max=0.1)
    assert table["regret"][("LRMax", 5, 0.1)] == pytest.approx(cell.mean().item())
    three = found.sel(n_known=3)
    assert legend(lrl.plot.by_task(three)) == ["RMax", "LRMax, d_max=0.1", "LRMax, d_max=0.2"]
    assert len(legend(lrl.plot.by_task(three, relative_to="LRMax"))) == 4, "RMax's ratio depends on LRMax's prior"
    assert len(legend(lrl.plot.by_episode(found))) == 6
    assert len(lrl.plot.overview(found)) == 5


def test_a_setting_that_an_agent_has_keeps_its_rows_even_where_it_changes_nothing():
    values = results(2, over={"d_max": [5.0, 6.0]})
    assert analysis.summary(values).index.tolist() == [("RMax", ""), ("LRMax", 5.0), ("LRMax", 6.0)]
    assert analysis.summary(values.sel(agent="LRMax", drop=True)).index.tolist() == [5.0, 6.0]
    assert analysis.summary(values.sel(agent="RMax")).index.tolist() == [""]


def test_rules_and_learners_can_be_swept(tmp_path, written):
    rules = {"none": None, "Lipschitz": transfer.Lipschitz()}
    over = {"learner": [learners.RMax(), learners.QLearning()], "transfer": rules, "d_max": [0.1, 0.2]}
    found = results(2, agents=agents.rmax(), over=over, out=tmp_path).sel(agent="agent", drop=True)
    assert len(written) == 2 * (1 + 2) * 2
    assert len(analysis.summary(lrl.load(tmp_path))) == 2 * (1 + 2)
    planners, model_free = (found["reward"].isel(learner=i) for i in range(2))
    assert np.array_equal(planners, results(2)["reward"])
    assert np.array_equal(model_free[0, 0], results(2, agents=agents.q_learning(), over={})["reward"][0])
    with pytest.raises(ValueError, match=r"over\.transfer\.Lipschitz\.epsilon is 0\.01 there"):
        results(agents=agents.rmax(), over=over | {"transfer": {"Lipschitz": transfer.Lipschitz(1, 0.5)}}, out=tmp_path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"over": {"RMax": {"d_max": [0.1]}}}, "nothing to sweep is named 'd_max'"),
        ({"over": {"RMax": [1, 2]}}, "the grid of the agent 'RMax' must map"),
        ({"over": {"RMax": {"size": [3]}}, "tasks": lrl.envs.tight}, "all agents meet the same tasks"),
        ({"over": {"transfer": ["Vmax"]}}, "a transfer rule needs"),
    ],
)
def test_bad_grids_are_named(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        results(**options)
