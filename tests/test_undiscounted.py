"""Planning at gamma 1 and over a horizon, against closed forms, enumeration and plain loops."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import jaxlrl as lrl
from jaxlrl import MDP, Tasks, distances, envs, jumpstart, theory
from jaxlrl.planning import PrecisionWarning
from tests.cases import similar_tasks, sparse_arrays

jitted = jax.jit(lrl.value_iteration)


def moves(successors, rewards):
    """A deterministic MDP at gamma 1 whose last state is terminal."""
    states = len(successors) + 1
    transitions = np.eye(states)[[*successors, successors[0]]]
    return MDP.from_arrays(transitions, [*rewards, rewards[0]], 1, terminal=np.arange(states) == states - 1)


def gambler(p, least, goal=100):
    money, stake = np.arange(goal + 1)[:, None], np.arange(goal // 2 + 1)
    successors = np.stack([money + stake, money - stake], axis=-1).clip(0, goal)
    allowed = (stake >= least) & (stake <= np.minimum(money, goal - money))
    ends = money[:, 0] % goal == 0
    return MDP.from_successors(successors, (p, 1 - p), successors == goal, 1, goal // 2, ends, available=allowed)


def test_cliff_walking():
    mdp = envs.from_gymnasium("CliffWalking-v1", 1)
    for solution in (lrl.value_iteration(mdp), jitted(mdp), lrl.policy_evaluation(jitted(mdp).q.argmax(axis=1), mdp)):
        assert mdp.start @ solution.v == -13
        assert solution.error < 1e-3


@pytest.mark.parametrize("least", [0, 1])
def test_the_gambler(least, float64):
    q, v, error = lrl.value_iteration(mdp := gambler(0.4, least))
    assert np.abs(v[25:100:25] - np.array([0.16, 0.4, 0.64])).max() <= error < 1e-12
    assert np.array_equal(q == -np.inf, ~mdp.available)
    assert np.allclose(jitted(mdp).v, v, rtol=1e-14)
    # With the odds in one's favour, the smallest stake is the best.
    _, v, error = lrl.value_iteration(gambler(0.55, least))
    assert np.abs(v[:100] - (1 - (9 / 11) ** np.arange(100)) / (1 - (9 / 11) ** 100)).max() <= error < 1e-11


@pytest.mark.parametrize(("name", "exact"), [("4x4", 14 / 17), ("8x8", 1)])
def test_the_slippery_lake(name, exact, float64):
    _, v, error = lrl.value_iteration(envs.from_gymnasium("FrozenLake-v1", 1, map_name=name))
    assert abs(v[0] - exact) <= error < 1e-11


@pytest.mark.parametrize(
    ("mdp", "exact"),
    [
        (moves([[0, 1], [2, 2]], [[0, 1], [-1, -1]]), [0, -1, 0]),
        (moves([[0, 1]], [[0, -1]]), [0, 0]),
        (moves([[0, 1]], [[-1e-20, -1]]), [-1, 0]),
        (moves([[1, 2], [0, 2]], [[0.1, 5], [-0.1, 5]]), [5.1, 5, 0]),
        (moves([[1, 2], [0, 2]], [[1e-9, -1e9], [-2e-9, -1e9]]), [-1e9, -1e9, 0]),
        (MDP.from_arrays([[[1 - 1e-13, 1e-13]], [[0, 1]]], [[-1], [0]], 1), [-1e13, 0]),
        (MDP.from_successors([[[0, 1, 2]]] * 3, 1 / 3, [[[0.1, 0.2, -0.3]]], 1), [0, 0, 0]),
    ],
)
def test_loops_that_leave_the_values_finite(mdp, exact):
    _, v, error = lrl.value_iteration(mdp)
    assert np.abs(np.float64(v) - exact).max() <= error <= 1e-6 * np.abs(exact).max() + 1e-14


@pytest.mark.parametrize(
    ("mdp", "message"),
    [
        (envs.river_swim(), "unbounded"),
        (moves([[0, 1]], [[1e-30, 1]]), "unbounded: from state 0"),
        (moves([[0, 1, 2], [0, 2, 2]], [[1e-30, 1, 5], [-1, 5, 5]]), "unbounded: from state 0"),
        (moves([[1, 2], [0, 2]], [[1, 5], [-1 + 1e-12, 5]]), "unbounded: from state 0"),
        (moves([[1, 2], [0, 2]], [[2e-9, 1e9], [-1e-9, 1e9]]), "unbounded: from state 0"),
        (moves([[1, 2], [1, 1]], [[0, 0], [-1e-30, -1]]), "from state 1 the episode never ends"),
        (moves([[1], [0]], [[1], [-1]]), "no limit"),
        (moves([[1, 2], [0, 0]], [[1, 0], [-1, -1]]), "has no limit: a loop through state 1"),
    ],
)
def test_values_that_are_not_finite(mdp, message):
    with pytest.raises(ValueError, match=message):
        lrl.value_iteration(mdp)
    assert not np.isfinite(jitted(mdp).error)


def test_a_pool_names_the_task_and_a_policy_can_fail_alone():
    pool = Tasks.from_mdps([moves([[0, 1]], [[-1, 2]]), moves([[0, 1]], [[1, 2]])])
    with pytest.raises(ValueError, match="task 1: at gamma 1"):
        lrl.value_iteration(pool)
    assert np.array_equal(jitted(pool).v[:, 0], [2, np.nan], equal_nan=True)
    assert lrl.policy_evaluation([[0.75, 0.25]] * 2, pool).v[:, 0].tolist() == [-1, 5]
    with pytest.raises(ValueError, match="never ends"):
        lrl.policy_evaluation([0, 0], pool[0])


def test_a_traced_gamma_of_1_does_not_hang():
    def value(gamma):
        return lrl.value_iteration(MDP.from_arrays(np.eye(2)[[[1], [0]]], [[1], [0]], gamma)).v[0]

    for found in jax.vmap(jax.value_and_grad(value))(np.array([0.5, 1])):
        assert np.isnan(found).tolist() == [False, True]


def by_enumeration(mdp):
    """Returns the best gain and total of all deterministic policies, and whether any has rewards that cancel."""
    states, actions = mdp.rewards.shape
    gains, totals, cancels = [], [], False
    for policy in itertools.product(range(actions), repeat=states):
        chain, paid = mdp.transitions[range(states), policy], mdp.rewards[range(states), policy]
        limit = np.linalg.matrix_power((chain + np.eye(states)) / 2, 2**14)
        gains.append(limit @ paid)
        settles = limit @ np.abs(paid) < 1e-9
        cancels |= (~settles & (np.abs(gains[-1]) < 1e-9)).any()
        totals.append(np.where(settles, np.linalg.solve(np.eye(states) - chain + limit, paid), -np.inf))
    return np.max(gains, axis=0), np.max(totals, axis=0), cancels


def test_random_mdps_against_all_their_policies(float64):
    rng, solved = np.random.default_rng(0), 0
    for case in range(250):
        transitions, rewards, terminal = sparse_arrays(rng, (-2, -1, -1, 0, 0, 0, 1), 0.3)
        gain, total, cancels = by_enumeration(MDP.from_arrays(transitions, rewards, 1, terminal=terminal))
        unit, finite = (1.0, 1e-14, 1e12)[case % 3], np.abs(gain).max() < 1e-9 and np.isfinite(total).all()
        try:
            _, v, error = lrl.value_iteration(MDP.from_arrays(transitions, unit * rewards, 1, terminal=terminal))
        except ValueError:
            assert cancels or not finite, case
            continue
        assert finite, case
        assert np.allclose(np.asarray(v) / unit, total, atol=1e-9), case
        assert error < 1e-11 * unit
        solved += 1
    assert 80 < solved < 200


def test_a_gain_that_takes_ages_is_not_passed_over_in_silence():
    """Swimming against the current reaches the prize of 1 in the end, but only after 10^30 steps."""
    state = np.arange(82)[:, None, None]
    successors = np.concatenate([(state + np.array([-1, 1])).clip(0, 80), 81 + 0 * state.repeat(2, 2)], axis=1)
    rewards = np.where(successors == 81, 0.5, successors == 80)
    mdp = MDP.from_successors(successors, (0.7, 0.3), rewards, 1, terminal=state.ravel() >= 80)
    with pytest.warns(PrecisionWarning, match="may be off by"):
        _, v, error = lrl.value_iteration(mdp)
    assert 1 - v[0] <= error


def test_small_values_far_from_the_goal():
    state = np.arange(102)[:, None, None]
    successors = np.concatenate([(state + 1).clip(0, 100), 101 + 0 * state], axis=-1)
    mdp = MDP.from_successors(successors, 0.5, successors == 100, 1, terminal=state.ravel() >= 100)
    assert lrl.value_iteration(mdp).v[0] == 2.0**-100


@pytest.mark.parametrize("what", ["best", "policy", "horizon"])
def test_derivatives_match_differences(what, float64):
    rng = np.random.default_rng(0)

    @jax.jit
    def values(logits, rewards, preferences):
        mdp = MDP.from_arrays(jax.nn.softmax(logits), rewards, 1, terminal=[0, 0, 0, 1])
        if what == "policy":
            return lrl.policy_evaluation(jax.nn.softmax(preferences), mdp)[:2]
        return lrl.value_iteration(mdp, horizon=4 if what == "horizon" else None)[:2]

    check_grads(values, tuple(rng.normal(size=shape) for shape in [(4, 2, 4), (4, 2), (4, 2)]), 1, eps=1e-6)


def test_derivatives_for_the_gambler_in_float32():
    def value(p):
        transitions = p * np.eye(5, k=1) + (1 - p) * np.eye(5, k=-1)
        mdp = MDP.from_arrays(transitions[:, None], p * np.eye(5)[:, 3:4], 1, terminal=[1, 0, 0, 0, 1])
        return lrl.value_iteration(mdp).v[2]

    def exact(p):
        return p**2 / (p**2 + (1 - p) ** 2)

    for derive in (jax.grad, jax.hessian):
        found, expected = (jax.jit(jax.vmap(derive(f)))(np.array([0.4, 0.7])) for f in (value, exact))
        assert np.allclose(found, expected, rtol=1e-4)


def test_a_best_loop_has_no_derivative():
    def value(wait):
        return lrl.value_iteration(
            MDP.from_arrays(np.eye(2)[[[0, 1]] * 2], jnp.array([[wait, 1]] * 2), 1, 0, [0, 1])
        ).v[0]

    assert jax.grad(value)(-1.0) == 0
    with pytest.raises(ValueError, match="no derivative: in state 0"):
        jax.grad(value)(0.0)
    assert np.isnan(jax.jit(jax.grad(value))(0.0))


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_a_horizon_against_a_plain_loop(gamma):
    forbidding = np.array([[0, -np.inf], [-np.inf, 0], [0, 0], [0, 0], [0, 0]])
    drawn = similar_tasks(np.random.default_rng(0), 3, signed=True, terminal=True)
    pool = Tasks.from_mdps(MDP.from_arrays(m.transitions, m.rewards + forbidding, gamma, 0, m.terminal) for m in drawn)
    exact = [np.zeros((3, 5, 2))]
    for _ in range(30):
        exact.insert(0, pool.rewards + gamma * np.einsum("msat,mt->msa", pool.transitions, exact[0].max(axis=-1)))
    exact = np.stack(exact[:-1], axis=1)
    for q, v, error in (
        lrl.value_iteration(pool, horizon=30),
        jax.jit(lambda x: lrl.value_iteration(x, horizon=30))(pool),
    ):
        assert np.allclose(q, exact, rtol=0, atol=error.max())
        assert np.abs(v - exact.max(axis=-1)).max() <= error.max() < 1e-3
    assert np.allclose(lrl.value_iteration(pool[1], horizon=30).q, exact[1], rtol=1e-7, atol=0)


def test_long_horizons_keep_their_digits_or_are_refused():
    mdp = MDP.from_arrays([[[1]]], [[0.1]], 1)
    assert lrl.value_iteration(mdp, horizon=10**6).v[0, 0] == 100_000
    with pytest.raises(MemoryError, match="optimal_return"):
        lrl.value_iteration(envs.grid(100, 100), horizon=10**9)


def test_the_error_over_a_horizon_covers_the_rounding_of_all_its_steps(float64):
    _, v, error = lrl.value_iteration(MDP.from_arrays([[[1]]], [[0.1]], 1), horizon=10**4)
    assert abs(v[0, 0] - 1000) <= error < 1e-7


@pytest.mark.parametrize(
    "use",
    [
        lambda pool: pool.value_bounds,
        lambda pool: distances.local(*pool),
        lambda pool: distances.global_bound(*pool),
        lambda pool: distances.dissimilarity_bound([[1]], [[[1]]], [[1]], gamma=1, epsilon=0),
        lambda pool: theory.rmax_complexity(1, pool[0], 0),
        jax.jit(distances.d_plus),
        distances.pairwise,
        theory.goal_jumpstart_bound,
        jumpstart.action_prior,
        jumpstart.average_policy,
        jumpstart.belief_policy,
        jumpstart.optimized_policy,
    ],
)
def test_what_needs_a_discount_says_so(use):
    with pytest.raises(ValueError, match="needs a discount, but gamma is 1"):
        use(envs.from_map("G.S..G", 1, one_goal_per_task=True))


def test_what_needs_none():
    pool = envs.from_map("G.S..G", 1, one_goal_per_task=True)
    assert jumpstart.expected_value(jumpstart.uniform_policy(pool), pool) == pytest.approx(1)
    assert jumpstart.cumulative_reward([2] * 6, pool, 3).tolist() == [0, 0.5, 0.5]
