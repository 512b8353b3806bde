"""Fed the same random numbers, the engine takes the same actions as tests/reference.

It runs in float64 with a tight tolerance, so that only exact ties are ties.
"""

import functools

import numpy as np
import pytest

import jaxlrl as lrl
from jaxlrl import agents
from tests.cases import run, similar_tasks
from tests.reference import learners

ORDER, EPISODES, HORIZON = (0, 1, 2, 1), 12, 6
PER_PAIR = np.linspace(0.05, 0.8, 8).reshape(4, 2)
EXACT = {"n_known": 3, "tol": 1e-10}
CASES = {
    "R-Max": (agents.rmax(**EXACT), lambda: learners.LipschitzRMax(3)),
    "one sample": (agents.rmax(1, tol=1e-10), lambda: learners.LipschitzRMax(1)),
    "MaxQInit": (agents.maxqinit(warmup_tasks=2, **EXACT), lambda: learners.LipschitzRMax(3, warmup=2)),
    "no prior": (agents.lrmax(**EXACT), lambda: learners.LipschitzRMax(3, np.inf, 0.01)),
    "all capped": (agents.lrmax(0.02, **EXACT), lambda: learners.LipschitzRMax(3, 0.02, 0.01)),
    "small prior": (agents.lrmax(0.3, 1e-4, **EXACT), lambda: learners.LipschitzRMax(3, 0.3, 1e-4)),
    "large prior": (agents.lrmax(0.7, 1e-4, **EXACT), lambda: learners.LipschitzRMax(3, 0.7, 1e-4)),
    "prior by pair": (agents.lrmax(PER_PAIR, 1e-4, **EXACT), lambda: learners.LipschitzRMax(3, PER_PAIR, 1e-4)),
    "both": (agents.lrmaxqinit(0.3, 1e-4, warmup_tasks=2, **EXACT), lambda: learners.LipschitzRMax(3, 0.3, 1e-4, 2)),
    "Q-learning": (agents.q_learning(0.3, 0.2), lambda: learners.QLearning(0.3, 0.2)),
    "Delayed Q": (agents.delayed_q(2, 0.2), lambda: learners.DelayedQ(2, 0.2)),
    "Backup": (agents.backup_rmax(0.05, 0.02, **EXACT), lambda: learners.BackupRMax(3, 0.05, 0.02)),
    "UCBVI": (agents.ucbvi(0.1), lambda: learners.UCBVI(0.1)),
    "MBIE-EB": (agents.mbie_eb(0.2, tol=1e-10), lambda: learners.MBIEEB(0.2)),
    "Q with UCB": (agents.q_ucb(0.05), lambda: learners.QUCB(0.05)),
}


@functools.cache
def tasks():
    """Nearly deterministic, so that learned models are close and the prior does not cap their distances."""
    rng = np.random.default_rng(3)
    moves, paid = np.eye(4)[[[1, 2], [0, 2], [1, 3], [3, 3]]], rng.uniform(0.05, 0.4, (4, 2, 4))
    noise = similar_tasks(rng, 3, states=4).transitions
    ends = {"start": [0.7, 0.3, 0, 0], "terminal": [0, 0, 0, 1]}
    return lrl.Tasks.from_mdps(
        lrl.MDP.from_arrays(0.9 * moves + 0.1 * t, paid + 0.02 * rng.random(paid.shape), **ends) for t in noise
    )


@functools.cache
def expected(name, seed, restart):
    return learners.lifetime(CASES[name][1](), tasks(), ORDER, seed, EPISODES, HORIZON, restart)


@pytest.mark.parametrize(
    ("name", "restart"), [*((name, True) for name in CASES), ("R-Max", False), ("Delayed Q", False)]
)
def test_same_actions(name, restart, driver, float64):
    options = {"order": ORDER, "episodes": EPISODES, "horizon": HORIZON, "restart": restart, "driver": driver}
    results = run(CASES[name][0], tasks(), [0, 7], trajectory=True, **options).isel(agent=0)
    for seed in (0, 7):
        actions, returns = expected(name, seed, restart)
        assert np.array_equal(results["step_action"].sel(seed=seed), actions)
        assert np.allclose(results["discounted_return"].sel(seed=seed), returns)


def test_the_cases_differ_but_for_the_missing_prior():
    taken = {name: expected(name, 0, True)[0].tobytes() + expected(name, 7, True)[0].tobytes() for name in CASES}
    assert taken.pop("no prior") == taken["R-Max"]
    assert len(set(taken.values())) == len(taken)


@pytest.mark.parametrize("name", ["small prior", "large prior", "prior by pair", "all capped", "Backup"])
def test_the_shortcuts_give_the_plain_bound(name, float64):
    agent, plain = CASES[name][0], CASES[name][1]()
    learners.lifetime(plain, tasks(), ORDER, 0, 2, HORIZON, True)
    inside = lrl.Inspector(agent, tasks(), order=ORDER, episodes=2, horizon=HORIZON, restart=True).go_to(4, 2)
    assert 0 < inside.known.sum() < 8
    assert np.allclose(inside.q, plain.q, rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    ("make", "plain", "gamma"),
    [
        (agents.ucbvi, learners.UCBVI, 0.9),
        (agents.ucbvi, learners.UCBVI, 1.0),
        (agents.q_ucb, learners.QUCB, 0.9),
        (functools.partial(agents.mbie_eb, tol=1e-10), learners.MBIEEB, 0.9),
    ],
)
def test_optimists_with_negative_rewards_and_a_transferred_bound(make, plain, gamma, float64):
    mdps = (lrl.MDP.from_arrays(x.transitions, x.rewards - 0.2, gamma, x.start, x.terminal) for x in tasks())
    pool, bounds = lrl.Tasks.from_mdps(mdps, reward_bounds=(-0.25, 2)), (-0.25, 2)
    table = np.random.default_rng(0).uniform(0.2, 3, (4, 2))
    agent = make(0.05, transfer=agents.transfer.Table(table))
    found = run(agent, pool, order=ORDER, episodes=30, horizon=HORIZON, trajectory=True)["step_action"].squeeze()
    bounded, free = (learners.lifetime(plain(0.05, x, bounds), pool, ORDER, 0, 30, HORIZON)[0] for x in (table, np.inf))
    assert np.array_equal(found, bounded)
    assert not np.array_equal(found, free)


@pytest.mark.parametrize("name", ["R-Max", "UCBVI"])
def test_continuing(name, float64):
    found = run(CASES[name][0], tasks(), order=ORDER, episodes=EPISODES, horizon=2, continuing=True, trajectory=True)
    actions, _ = learners.lifetime(CASES[name][1](), tasks(), ORDER, 0, EPISODES, 2, restart=True, continuing=True)
    assert np.array_equal(found["step_action"].squeeze(), actions)
