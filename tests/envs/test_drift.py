"""Tasks that drift: near the one before, distributed as ever, and each seed's own."""

import distributed
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import jaxlrl as lrl
from jaxlrl import MDP, DriftingTasks, agents, envs
from jaxlrl.experiment import files
from tests.cases import run

FAMILIES = [
    envs.tight,
    envs.heat_maps,
    envs.random_tasks,
    envs.river_swims,
    envs.chains,
    envs.deep_seas,
    envs.keys_and_doors,
]
SIZES = {"episodes": 5, "horizon": 10}


def bandit(reward):
    return MDP.from_arrays([[[1]]], [[reward]])


def tables(pool):
    return np.concatenate([x.reshape(len(pool), -1) for x in (pool.transitions, pool.rewards)], axis=1)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_seed_drifts_in_its_own_way(family):
    tasks = family(drift=0.3)
    lifetime = tables(tasks.draw(1, 4))
    assert np.array_equal(tables(family(drift=0.3).draw(1, 2)), lifetime[:2])
    assert (lifetime != lifetime[0]).any()
    for other in (tasks.draw(2, 4), family(1, drift=0.3).draw(1, 4)):
        assert not np.array_equal(tables(other), lifetime)
    still = tables(family(drift=0).draw(1, 3))
    assert np.allclose(still, lifetime[0])


def test_steps_have_their_size_and_leave_the_distribution_as_it_was():
    def lifetime(drift):
        return envs.random_tasks(0, 40, 50, 3, spread=1, drift=drift).draw(0, 12)

    assert np.diff(lifetime(0.01).rewards, axis=0).std() == pytest.approx(0.01, rel=0.03)
    last = lifetime(0.2)[-1]
    assert stats.kstest(last.rewards.ravel(), "uniform").pvalue > 0.01
    assert stats.kstest(last.outcomes()[3], stats.beta(1, 2).cdf).pvalue > 0.01


def test_a_drift_of_ones_own_is_what_a_run_meets():
    halving = DriftingTasks(lambda rng: rng.uniform(), lambda reward, _: reward / 2, bandit)
    paid = run(agents.q_learning(), halving, 3, 4, episodes=1, horizon=1)["reward"].values.reshape(3, 4)
    assert np.allclose(paid, paid[:, :1] / [1, 2, 4, 8])
    assert len(set(paid[:, 0])) == 3
    direct = DriftingTasks(lambda rng: bandit(rng.uniform()), lambda mdp, _: bandit(mdp.rewards[0, 0] / 2))
    assert np.allclose(direct.draw(2, 4).rewards.ravel(), paid[2])


def test_files_folders_and_clusters(tmp_path):
    agent, tasks = agents.q_learning(), envs.river_swims(drift=0.2, gamma=0.9)
    expected = run(agent, tasks, 4, 3, **SIZES)
    run(agent, tasks, 2, 3, out=tmp_path / "kept", **SIZES)
    options = {"n_workers": 1, "processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        xr.testing.assert_equal(run(agent, tasks, 4, 3, out=tmp_path / "kept", client=client, **SIZES), expected)
    with pytest.raises(ValueError, match="tasks"):
        run(agent, envs.river_swims(drift=0.1, gamma=0.9), 5, 3, out=tmp_path / "kept", **SIZES)
    text = (
        'episodes = 5\nhorizon = 10\n[tasks]\ntype = "river_swims"\ndrift = 0.2\ngamma = 0.9\n[agents.a]\ntype = "rmax"'
    )
    (tmp_path / "drift.toml").write_text(text, encoding="utf-8")
    (read,) = files.read(tmp_path / "drift.toml")[0].variants
    assert np.array_equal(tables(read.draw(0, 3)), tables(tasks.draw(0, 3)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: envs.tight(drift=-0.1), "drift must lie in"),
        (lambda: envs.tight(pool_size=8, drift=0.1), "leave out pool_size=8"),
        (lambda: DriftingTasks(lambda rng: 0.5, lambda x, rng: x), "with no build, the result of first must be an MDP"),
        (lambda: DriftingTasks(lambda rng: 0.5, lambda x, rng: None, bandit), "following must return"),
        (lambda: DriftingTasks(lambda rng: 0.3, lambda x, rng: 2 * x, bandit).draw(0, 3), "outside reward_bounds"),
        (lambda: lrl.value_iteration(envs.tight(drift=0.1)), r"tasks.draw\(seed, count\)"),
    ],
)
def test_bad_drifts(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
