"""Defaults must suit any unit of reward, any distance to a goal, any gamma and any length of episode."""

import jax
import numpy as np
import pytest

import jaxlrl as lrl
from jaxlrl import MDP, Tasks, agents, analysis, distances, envs, jumpstart, theory
from jaxlrl.agents import transfer
from jaxlrl.engine import draws
from jaxlrl.planning import PrecisionWarning
from tests.cases import for_many_seeds, line, run, similar_tasks
from tests.reference import equations


def corner(size, reward=1.0, **options):
    return envs.grid(size, size, rewards={(size, size): reward}, terminal=[(size, size)], **options)


def final_share(agent, tasks, episodes, horizon):
    results = run(agent, tasks, episodes=episodes, horizon=horizon)
    return float(results["discounted_return"][..., -10:].mean() / results["optimal_return"].mean())


@pytest.mark.parametrize(
    ("tasks", "episodes", "horizon"),
    [
        (envs.corridor(length=120), 2000, 240),
        (corner(30), 2000, 240),
        (corner(50), 4000, 200),
        (corner(5, 0.001), 200, 20),
        (Tasks.from_mdps([corner(5, 1e-12)], reward_bounds=(0, 1)), 200, 20),
        (corner(5, 1e12), 200, 20),
        (corner(5, gamma=0.999), 200, 20),
    ],
)
def test_default_rmax_ends_at_the_optimal_return(tasks, episodes, horizon):
    assert final_share(agents.rmax(), tasks, episodes, horizon) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("cost", [1.0, 0.04])
def test_rmax_finds_a_far_goal_where_every_step_costs(cost):
    goal = (100, 1)
    mdp = envs.grid(100, 1, rewards={goal: 1}, terminal=[goal], default_reward=-cost, moves=[(-1, 0), (1, 0)])
    last = run(agents.rmax(1), mdp, episodes=100, horizon=300)["reward"][..., -1]
    assert last == pytest.approx(1 - 98 * cost, rel=1e-5)


@pytest.mark.parametrize("mdp", [line(29, 30, gamma=0.7), corner(3, 1e-5)])
def test_default_delayed_q_finds_small_values(mdp):
    assert final_share(agents.delayed_q(1), mdp, 3000, 60) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("make", [agents.ucbvi, agents.mbie_eb, agents.q_ucb, agents.q_learning])
def test_small_rewards_do_not_drown_in_the_assumed_range(make):
    plain, small = (final_share(make(), corner(3, reward), 3000, 6) for reward in (1.0, 2.0**-10))
    assert plain == small > 0.8


def test_transfer_reaches_a_far_goal_at_once():
    oracles = {"pool": transfer.PoolMaximum(), "seen": transfer.SeenMaximum(), "backup": transfer.Backup(0.0)}
    named = {name: agents.rmax(1, transfer=rule) for name, rule in oracles.items()}
    results = run(named, line(99, 100, gamma=0.8), 1, 1, unscored_tasks=1, episodes=300, horizon=200, audit=True)
    assert (results["reward"] == 1).all()
    assert not results["violation_rate"].any()


def family(unit):
    """All agents built on R-Max, and Delayed Q, with their priors in `unit`."""
    return {
        "RMax": agents.rmax(3),
        "LRMax": agents.lrmax(0.3 * unit, 1e-3, n_known=3),
        "LRMaxQInit": agents.lrmaxqinit(0.1 * unit, warmup_tasks=2, n_known=3),
        "online": agents.lrmax(online=True, warmup_tasks=2, n_known=3),
        "Backup": agents.backup_rmax(0.1 * unit, 0.01, n_known=3),
        "Backup online": agents.backup_rmax(warmup_tasks=2, n_known=3),
        "Delayed Q": agents.delayed_q(),
    }


def transformed(pool, unit=1.0, order=slice(None)):
    tables = ((m.transitions[order][..., order], m.transition_rewards[order][..., order], m) for m in pool)
    mdps = (MDP.from_arrays(t, unit * r, m.gamma, m.start[order], m.terminal[order]) for t, r, m in tables)
    return Tasks.from_mdps(mdps, reward_bounds=(-unit, unit))


SIZES = {"num_tasks": 4, "episodes": 40, "horizon": 8, "audit": True}


@for_many_seeds(4)
def test_the_unit_of_reward_changes_nothing(seed):
    pool = similar_tasks(np.random.default_rng(seed), 3, 8, 3, signed=True)
    plain = run(family(1), transformed(pool), 3, **SIZES)
    for unit in (2.0**-12, 2.0**12):
        scaled = run(family(unit), transformed(pool, unit), 3, **SIZES)
        for name in ("discounted_return", "regret", "violation_depth", "looseness"):
            assert np.array_equal(scaled[name], unit * plain[name]), name
        assert np.array_equal(scaled["violation_rate"], plain["violation_rate"])


def test_the_numbers_of_the_states_change_no_distribution():
    rng = np.random.default_rng(0)
    pool = similar_tasks(rng, 3, 8, 3, spread=0.03, signed=True)
    one, other = (
        analysis.per_seed(run(family(1), transformed(pool, order=order), 400, **SIZES), "regret")
        for order in (slice(None), rng.permutation(8))
    )
    gap = analysis.interval(one - other, 0.999)
    assert ((gap["low"] < 0) & (gap["high"] > 0)).all()
    assert (gap["high"] - gap["low"] < 0.15 * one.mean("seed")).all()
    assert np.allclose(one.std("seed"), other.std("seed"), rtol=0.2)


@pytest.mark.parametrize("unit", [2.0**-40, 2.0**30])
def test_planning_and_distances_follow_the_unit(unit):
    pool = similar_tasks(np.random.default_rng(1), 2, 8, 3, signed=True)
    known = np.arange(24).reshape(8, 3) % 5 > 0

    def figures(unit):
        tasks = transformed(pool, unit)
        q, v, _ = lrl.value_iteration(tasks)
        models = [distances.Model.from_arrays(mdp.transitions, mdp.rewards, known) for mdp in tasks]
        options = {"gamma": 0.9, "epsilon": 0.001, "reward_bounds": (-unit, unit)}
        bound = distances.lipschitz_bound(models[0], v[0], [(models[1], q[1])], d_max=0.1 * unit, **options)
        eq7 = distances.model_distance_bound(*models, v[0], **options)
        eq8 = distances.dissimilarity_bound(eq7, tasks[0].transitions, known, gamma=0.9, epsilon=0.001)
        policy = jumpstart.optimized_policy(tasks, starts=4, steps=20)
        values = q, bound, eq7, eq8, distances.d_plus(tasks), jumpstart.expected_value(policy, tasks)
        counts = jumpstart.action_prior(tasks), theory.rmax_complexity(q[0], tasks[0], 0)
        return [*(np.asarray(x) / unit for x in values), *counts]

    for scaled, plain in zip(figures(unit), figures(1.0), strict=True):
        assert np.allclose(scaled, plain, rtol=1e-5, atol=0)


def test_small_values_far_from_a_goal_are_accurate():
    mdp = corner(100)
    assert lrl.value_iteration(mdp).v[0] == pytest.approx(0.9**197, rel=1e-6, abs=0)
    for make in (jumpstart.average_policy, jumpstart.action_prior):
        assert jumpstart.cumulative_reward(make(mdp), mdp, 198)[-1] == pytest.approx(1)
    endless = envs.grid(100, 100, rewards={(100, 100): 1})
    assert lrl.value_iteration(endless).v[0] == pytest.approx(10 * 0.9**197, rel=1e-6, abs=0)


@pytest.mark.parametrize(("cost", "cells"), [(0, 1000), (1, 200)])
def test_a_precision_that_cannot_tell_actions_apart_says_so(cost, cells):
    goal = (cells, 1)
    mdp = envs.grid(cells, 1, rewards={goal: 1}, terminal=[goal], default_reward=-cost, moves=[(-1, 0), (1, 0)])
    with pytest.warns(PrecisionWarning, match="float32 cannot tell the actions apart"):
        lrl.value_iteration(mdp)
    with pytest.warns(PrecisionWarning):
        run(agents.q_learning(), mdp, episodes=1, horizon=cells)
    assert jumpstart.average_policy(mdp)[:-1, 1].all()


def test_float64_has_its_limit_too():
    mdp = envs.grid(500, 1, rewards={(500, 1): 1}, terminal=[(500, 1)], default_reward=-1)
    with pytest.warns(PrecisionWarning, match="float64 cannot"):
        jumpstart.average_policy(mdp)


def test_cliff_walking_at_the_largest_gamma():
    mdp, exact = envs.from_gymnasium("CliffWalking-v1", 0.999999), -(1 - 0.999999**13) / 1e-6
    for solution in (lrl.value_iteration(mdp), lrl.value_iteration(mdp, 0.01), jax.jit(lrl.value_iteration)(mdp)):
        assert mdp.start @ solution.v == pytest.approx(exact, abs=1e-5)
    assert lrl.value_iteration(mdp).error < 1e-4


@pytest.mark.filterwarnings("ignore:float32 cannot tell")
@pytest.mark.parametrize("gamma", [0.0, 0.9, 0.9999, 0.999999])
@for_many_seeds(6)
def test_the_error_covers_the_true_error_at_any_gamma(gamma, seed):
    rng = np.random.default_rng(seed)
    mdp = similar_tasks(rng, 1, states=4, signed=seed % 2, terminal=seed % 3 == 0, gamma=gamma)[0]
    policy, scale = rng.dirichlet(np.ones(2), 4), 1 / (1 - gamma)
    for followed in (None, policy):
        exact = equations.exact_values(mdp.transitions, mdp.rewards, gamma, followed)
        solve = lrl.value_iteration if followed is None else lambda *args: lrl.policy_evaluation(policy, *args)
        for tol in (None, 1e-3 * scale):
            _, v, error = solve(mdp, tol)
            assert np.abs(v - exact).max() <= error <= (tol or 1e-6 * max(np.abs(exact).max(), 1))
        _, v, error = _traced(mdp, followed)
        assert np.abs(v - exact).max() <= min(error, 1e-5 * scale)


@jax.jit
def _traced(mdp, policy):
    return lrl.value_iteration(mdp) if policy is None else lrl.policy_evaluation(policy, mdp)


def test_chains_that_never_mix_at_the_largest_gamma():
    mdp = MDP.from_arrays(np.eye(2)[:, None], [[0.1], [0.7]], gamma=0.999999)
    other = MDP.from_arrays(np.eye(2)[:, None], [[0.2], [0.8]], gamma=0.999999)
    assert np.allclose(lrl.value_iteration(mdp).v, [1e5, 7e5], rtol=2e-7)
    assert np.allclose(distances.local(mdp, other), 1e5, rtol=1e-6)


def test_eq8_near_gamma_1():
    transitions, known = np.full((3, 1, 3), 1 / 3), np.ones((3, 1), bool)
    d = distances.dissimilarity_bound([[1], [0], [0]], transitions, known, gamma=0.9999, epsilon=0)
    assert np.allclose(d[:, 0], 0.9999 / 3e-4 + np.eye(3)[0], rtol=3e-6)


def test_long_sums():
    mdp, steps = MDP.from_arrays([[[1]]], [[0.1]], gamma=0.999999), 10**6
    discounted = 0.1 * (1 - 0.999999**steps) / 1e-6
    results = run(agents.q_learning(), mdp, episodes=2, horizon=steps)
    assert np.allclose(results["reward"], 100_000, rtol=1e-6)
    assert np.allclose(results["discounted_return"], discounted, rtol=1e-6)
    assert np.allclose(results["optimal_return"], discounted, rtol=1e-6)
    assert jax.jit(lambda mdp: lrl.optimal_return(mdp, steps))(mdp) == pytest.approx(discounted, rel=1e-6)
    assert jumpstart.cumulative_reward([0], mdp, steps)[-1] == pytest.approx(100_000, rel=1e-6)


@pytest.mark.parametrize("agent", [agents.rmax(10**6), agents.delayed_q(10**6, 0.0)])
def test_a_mean_of_many_samples(agent):
    inside = lrl.Inspector(agent, MDP.from_arrays([[[1]]], [[0.1]], gamma=0), episodes=1, horizon=10**6)
    assert inside.go_to(episode=1).q == pytest.approx(0.1, rel=1e-6)


def test_rare_outcomes_keep_their_chance():
    chances = np.array([1e-8, 0.5, 1e-8, 0.5 - 3e-8, 1e-8])
    words = np.diff([0, *draws.thresholds(chances).tolist()])
    assert np.allclose(words / 2**32, chances, rtol=0.05, atol=0)
    ends = draws.thresholds(np.array([0, 1, 0]))
    assert [draws.pick(ends, (), np.uint32(word)) for word in (0, 2**32 - 1)] == [1, 1]


@pytest.mark.parametrize(
    ("mdp", "below", "share"),
    [
        (corner(4, gamma=0.999), 0.005, 15 / 16),
        (corner(4, gamma=0.999999), 1e-5, 15 / 16),
        (corner(4, 1e-6), 1e-9, 15 / 16),
        (envs.tight(size=4, gamma=0.999)[0], 0.005, 1),
        (envs.tight(size=4, gamma=0.999)[0], 0, 0),
    ],
)
def test_the_audit_has_no_hidden_allowance(mdp, below, share):
    agent = agents.q_learning(0.0, transfer=transfer.Table(np.float64(lrl.value_iteration(mdp).q) - below))
    results = run(agent, mdp, episodes=1, horizon=1, audit=True)
    assert results["violation_rate"] == share
    assert results["violation_depth"] == pytest.approx(below, rel=0.03)


@pytest.mark.parametrize("gamma", [0.7, 0.999])
def test_rounding_is_no_violation(gamma):
    mdp = envs.grid(6, 6, rewards={(6, 6): 0.3, (3, 3): -0.7}, default_reward=-0.01, gamma=gamma)
    agent = agents.maxqinit(warmup_tasks=1, n_known=1, tol=1e-12)
    results = run(agent, mdp, 1, 2, episodes=300, horizon=20, audit=True).sel(task=2)
    assert results["looseness"] < 1e-4 / (1 - gamma)
    assert results["violation_rate"] == results["q_violation_rate"] == 0


def test_one_next_state_with_two_rewards(driver):
    mdp = MDP.from_successors([[[0, 0, 1]], [[0, 1, 1]]], (0.3, 0.6, 0.1), [[[1, 0, 0]], [[0, 0, 0]]])
    assert mdp.rewards[0, 0] == pytest.approx(0.3)
    pool = Tasks.from_mdps([MDP.from_arrays([[[0, 1]]] * 2, [[0.5]] * 2), mdp], [0, 1])
    found = run(agents.rmax(), pool, episodes=4000, horizon=1, trajectory=True, driver=driver)
    sampled = jumpstart.sampled_reward([0, 0], pool, 1, 4000).values
    for paid in (found["reward"].values, sampled):
        assert set(paid.flat) == {0, 1}
        assert paid.mean() == pytest.approx(0.3, abs=0.025)
    assert found["step_next_state"].mean() == pytest.approx(0.1, abs=0.02)
    assert not (found["step_reward"] * found["step_next_state"]).any()
    assert MDP.from_successors([[[0, 0]]], 0.5, [[[-3, 3]]]).reward_bounds == (-3, 3)


def test_what_cannot_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "8000")
    mdp = envs.grid(200, 200)
    with pytest.raises(MemoryError, match=r"dense \[S, A, S\] array needs 51.2 GB"):
        _ = mdp.transitions
    with pytest.raises(MemoryError, match="a pool of 10,000 such tasks"):
        Tasks.from_mdps([mdp] * 10_000)
    with pytest.raises(MemoryError, match="between 20,000 tasks"):
        distances.pairwise(Tasks.from_mdps([line(1, 2)] * 20_000))


def test_pairwise_works_in_blocks_and_keeps_no_table_for_each_pair(monkeypatch):
    pool, sizes, solve = envs.tight(size=4, pool_size=6), [], distances.exact.map_problems
    whole = distances.pairwise(pool)

    def watched(*args):
        found = solve(*args)
        sizes.append(max(x.size for x in jax.tree.leaves(found)))
        return found

    monkeypatch.setattr(distances.exact, "_BLOCK", 4 * pool.probability[0].size)
    monkeypatch.setattr(distances.exact, "map_problems", watched)
    assert np.allclose(distances.pairwise(pool), whole, rtol=1e-6)
    assert sizes == [4] * 4
    assert whole[4, 2] == whole[2, 4] == pytest.approx(float(distances.local(pool[2], pool[4]).max()), rel=1e-6)
