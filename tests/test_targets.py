"""What runs are measured against, checked with linear programmes and plain loops."""

import numpy as np
import pytest
from scipy.optimize import linprog

import jaxlrl as lrl
from jaxlrl import MDP, Tasks, compilation, envs, planning
from jaxlrl.dp import gain
from jaxlrl.tasks import as_pool
from tests.cases import similar_tasks, sparse_arrays


def gain_by_linear_programme(mdp):
    """The multichain programme: the least g with g >= P g and g + h >= r + P h."""
    states, actions = mdp.rewards.shape
    moves = mdp.transitions * ~mdp.terminal + (mdp.transitions @ mdp.terminal)[..., None] * mdp.start
    kept = (mdp.available & ~mdp.terminal[:, None]).ravel()
    own = np.eye(states).repeat(actions, axis=0)[kept]
    drift = moves.reshape(-1, states)[kept] - own
    rows, limits = np.block([[drift, 0 * own], [-own, drift]]), np.append(0 * own[:, 0], -mdp.rewards.ravel()[kept])
    return linprog(np.append(mdp.start, np.zeros(states)), rows, limits, bounds=(None, None)).fun


@pytest.mark.parametrize("sweeps", [True, False])
def test_the_best_gain_solves_the_linear_programme(sweeps, monkeypatch):
    if not sweeps:
        monkeypatch.setattr(gain, "_by_sweeps", lambda *_: None)
    rng = np.random.default_rng(0)
    for case in range(90):
        transitions, rewards, terminal = sparse_arrays(rng)
        start = ~terminal * rng.dirichlet(np.ones(len(terminal))) if case % 2 else np.eye(len(terminal))[0]
        unit = (1.0, 1e-14, 1e12)[case % 3]
        plain, scaled = (MDP.from_arrays(transitions, rewards * u, 1, start / start.sum(), terminal) for u in (1, unit))
        found = planning.best_gain(as_pool(scaled))[0] / unit
        assert found == pytest.approx(gain_by_linear_programme(plain), rel=2e-7, abs=1e-9), case


def test_the_best_gain_of_long_cycles_and_rare_rewards(float64):
    goal = (3000, 1)
    far = envs.grid(*goal, rewards={goal: 1}, terminal=[goal], moves=[(-1, 0), (1, 0)])
    assert planning.best_gain(as_pool(far)) == pytest.approx(1 / 2999, rel=1e-12)
    onward = np.stack([np.zeros(60, int), np.arange(1, 61) % 60], axis=-1)[:, None]
    rare = MDP.from_successors(onward, 0.5, np.eye(60)[:, -1:])
    assert planning.best_gain(as_pool(rare)) == pytest.approx(2.0**-60, rel=1e-6, abs=0)
    nearly = MDP.from_arrays(np.eye(3)[[[0, 1], [2, 2], [0, 0]]], [[1, 0], [0, 0], [3 + 3e-8, 0]])
    assert planning.best_gain(as_pool(nearly)) == pytest.approx(1 + 1e-8, rel=1e-12)


@pytest.mark.parametrize("restart", [False, True])
def test_rewards_to_reach_ignore_the_discount_and_compile_nothing(restart):
    pool = similar_tasks(np.random.default_rng(0), 3, signed=True, terminal=True)
    planning.returns_to_reach(pool, 7, restart)
    programs = compilation._program.cache_info().misses
    found = planning.rewards_to_reach(pool, 7, restart)
    assert compilation._program.cache_info().misses == programs
    for mdp, reached in zip(pool, found, strict=True):
        values = np.zeros(5)
        for _ in range(7):
            values = (mdp.rewards + mdp.transitions @ np.where(mdp.terminal, restart * values[0], values)).max(axis=1)
        assert reached == pytest.approx(values[0], rel=1e-6)
    assert np.array_equal(planning.returns_to_reach(pool, 7, restart), lrl.optimal_return(pool, 7, restart=restart))


@pytest.mark.parametrize("gamma", [0.9, 1.0])
def test_the_rounding_of_a_first_step_covers_a_float32_solve(gamma):
    pool = similar_tasks(np.random.default_rng(1), 2, signed=True, gamma=gamma)
    for mdp, q, own, learned in zip(pool, *planning.optimal_q_and_rounding(pool, 300), strict=True):
        exact, rough = np.zeros((5, 2)), np.zeros((5, 2), np.float32)
        for _ in range(300):
            exact = mdp.rewards + gamma * mdp.transitions @ exact.max(axis=1)
            rough = np.float32(mdp.rewards) + np.float32(gamma * mdp.transitions) @ rough.max(axis=1)
        assert (np.abs(q - exact) <= own).all()
        assert (np.abs(rough - exact) <= learned).all()
        assert own.max() < 3e-7 * np.abs(exact).max()
        assert learned.max() < 1e-4 * np.abs(exact).max()


def test_chains_that_mix_quickly_are_not_factorised(monkeypatch):
    monkeypatch.delattr(gain, "_by_policy_iteration")
    mdp = envs.random_mdp(states=30)
    ending = MDP.from_arrays(mdp.transitions, mdp.rewards, terminal=np.arange(30) > 26)
    for task in (mdp, ending):
        assert planning.best_gain(as_pool(task)) == pytest.approx(gain_by_linear_programme(task), rel=2e-7)


def test_a_loop_is_kept_where_the_way_on_is_risky():
    mdp = MDP.from_successors([[[1, 1], [1, 1]], [[1, 1], [0, 2]], [[2, 2], [2, 2]]], 0.5, [[0, 0], [1, 5], [0, 0]])
    assert planning.best_gain(as_pool(mdp)) == 1


def test_each_task_has_its_own_gain():
    pool = Tasks.from_mdps(MDP.from_arrays([[[1]]], [[reward]]) for reward in (-2, 0, 3))
    assert planning.best_gain(pool).tolist() == [-2, 0, 3]
