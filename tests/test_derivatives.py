"""Forward and reverse derivatives, against closed forms and differences of the float64 reference."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlrl as lrl
from jaxlrl import MDP, Tasks, distances, jumpstart
from tests.cases import line, similar_tasks
from tests.reference import equations

MODES = pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])


@MODES
@pytest.mark.parametrize("gamma", [0.9, 0.999999])
def test_two_states_that_stay_put(mode, gamma):
    def value(rewards):
        return lrl.value_iteration(MDP.from_arrays(np.eye(2)[:, None], rewards, gamma)).v[0]

    for function in (mode(value), mode(jax.jit(value))):
        assert np.allclose(function(jnp.ones((2, 1)))[:, 0], [1 / (1 - gamma), 0], rtol=1e-6, atol=0)


@MODES
@pytest.mark.parametrize("constant", [True, False])
def test_the_derivative_by_the_rewards_counts_the_visits(mode, constant):
    @jax.jit
    @jax.vmap
    def derivatives(t, r, policy):
        def values(r):
            mdp = MDP.from_arrays(t, r, 0.99)
            return lrl.value_iteration(mdp).v, lrl.policy_evaluation(policy, mdp).v

        return mode(values)(r)

    rng = np.random.default_rng(0)
    pool, policies = similar_tasks(rng, 8, spread=1.0), rng.dirichlet(np.ones(2), (8, 5))
    rewards = np.ones((8, 5, 2)) if constant else pool.rewards
    for t, r, policy, *found in zip(
        pool.transitions, rewards, policies, *derivatives(pool.transitions, rewards, policies), strict=True
    ):
        best = np.full((5, 2), 0.5) if constant else np.eye(2)[equations.optimal_q(t, r, 0.99).argmax(axis=1)]
        for followed, derivative in zip((best, policy), found, strict=True):
            visits = np.linalg.inv(np.eye(5) - 0.99 * np.einsum("sa,sat->st", followed, t))
            assert np.allclose(derivative, visits[:, :, None] * followed, rtol=1e-4, atol=1e-6)


@MODES
def test_a_far_goal_keeps_its_small_derivative(mode):
    mdp = line(199, 200, gamma=0.9)

    def value(unit):
        return lrl.value_iteration(MDP.from_arrays(mdp.transitions, unit * mdp.rewards, terminal=mdp.terminal)).v[0]

    assert mode(value)(1.0) == pytest.approx(0.9**198, rel=1e-5, abs=0)


def test_second_derivatives():
    def value(gamma):
        return lrl.value_iteration(MDP.from_arrays([[[1]]], [[1]], gamma)).v[0]

    for second in (jax.hessian(value), jax.grad(jax.grad(value))):
        assert second(0.9) == pytest.approx(2 / 0.1**3, rel=1e-4)


def _moved(x):
    """Two tasks and a policy, all of whose numbers and whose gamma move with `x`."""
    rng = np.random.default_rng(0)
    pool, towards = similar_tasks(rng, spread=0.3), similar_tasks(rng, spread=1.0)
    t, r = ((1 - x) * getattr(pool, name) + x * getattr(towards, name) for name in ("transitions", "rewards"))
    policy = (1 - x) * rng.dirichlet(np.ones(2), 5) + x * np.eye(2)[[0, 1, 0, 1, 1]]
    return t, r, policy, 0.8 + x / 10


def _ours(x):
    t, r, policy, gamma = _moved(x)
    one, other = (MDP.from_arrays(t[i], r[i], gamma) for i in range(2))
    pool = Tasks.from_mdps([one, other])
    return {
        "q": lrl.value_iteration(one).q,
        "policy": lrl.policy_evaluation(policy, one).v,
        "expected": jumpstart.expected_value(policy, pool),
        "return": lrl.optimal_return(one, 6),
        "eq1": distances.model_distance(one, other),
        "local": distances.local(one, other),
        "pairwise": distances.pairwise(pool)[1, 0],
        "d_max": distances.d_max(pool),
        "d_plus": distances.d_plus(pool),
    }


def _reference(x):
    t, r, policy, gamma = _moved(x)
    q, ahead = [equations.optimal_q(t[i], r[i], gamma) for i in range(2)], np.zeros(5)
    for _ in range(6):
        ahead = (r[0] + gamma * t[0] @ ahead).max(axis=1)
    eq1 = [equations.eq1(t[0], r[0], t[1], r[1], gamma * q[i].max(axis=1)) for i in range(2)]
    local = np.minimum(*(equations.eq3(t[i], r[i], t[1 - i], r[1 - i], gamma) for i in range(2)))
    followed = [equations.policy_values(t[i], r[i], gamma, policy) for i in range(2)]
    gains = [r[i] - r[1 - i] + gamma * (t[i] - t[1 - i]) @ q[i].max(axis=1) for i in range(2)]
    found = {"q": q[0], "policy": followed[0], "expected": np.mean(followed, axis=0)[0], "return": ahead[0]}
    return found | {
        "eq1": eq1[1],
        "local": local,
        "pairwise": local.max(),
        "d_max": np.max(eq1),
        "d_plus": np.max(gains),
    }


@MODES
def test_derivatives_by_transitions_rewards_policy_and_gamma(mode):
    found, above, below = jax.jit(mode(_ours))(0.25), _reference(0.25 + 1e-5), _reference(0.25 - 1e-5)
    for name, derivative in found.items():
        assert np.allclose(derivative, (above[name] - below[name]) / 2e-5, rtol=1e-3, atol=1e-4), name


@MODES
def test_by_the_policy_of_a_task_with_successor_lists(mode):
    mdp = lrl.envs.grid(6, 6, rewards={(6, 6): 1}, terminal=[(6, 6)], slip=0.1)
    assert mdp.support.successor is not None

    def policy(x):
        return (1 - x) / 4 + x * np.eye(4)[np.arange(36) % 2 * 3]

    above, below = (equations.policy_values(mdp.transitions, mdp.rewards, 0.9, policy(x)) for x in (0.50001, 0.49999))
    found = mode(lambda x: lrl.policy_evaluation(policy(x), mdp).v)(0.5)
    assert np.allclose(found, (above - below) / 2e-5, rtol=1e-3, atol=1e-6)
